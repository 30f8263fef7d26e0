"""Random numbers that depend only on the seed, the particle and the draw.

The generator is Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011). With no state to carry, paths
do not depend on how the particles are shared out.
"""

import math

import numpy as np
from numpy import float32, int32, uint32, uint64
from numpy.typing import NDArray

from fpsolve.arrays import Floats, Ints
from fpsolve.compiling.jit import cached
from fpsolve.particles.vectormath import (
    ATANH_SERIES,
    COS_SERIES,
    OPTIONS,
    SIN_SERIES,
    inline,
    polynomial,
    reinterpret,
    use_widest_vectors,
)

BLOCK = 256  # particles that are stepped together: their arrays stay in the first-level cache
MOST_PARTICLES = 2**40  # the counter's bits above these number the stream
LOW, HALF = uint64(0xFFFFFFFF), uint64(32)
ATANH, SIN, COS = (
    tuple(map(float32, each[-5:])) for each in (ATANH_SERIES, SIN_SERIES, COS_SERIES)
)
ROOT_HALF_BITS = float32(math.sqrt(0.5)).view(int32)


@inline
def philox(low: int, high: int, key: int) -> tuple[np.uint64, np.uint64]:
    """128 random bits for a counter of two 64-bit halves. Words are in little-endian order."""
    a, b = uint64(low), uint64(low) >> HALF
    c, d = uint64(high), uint64(high) >> HALF
    k0, k1 = uint64(key), uint64(key) >> HALF
    # The words lie in 64-bit lanes, whose upper halves are cleared only where they would matter.
    for _ in range(10):
        p, q = uint64(0xD2511F53) * (a & LOW), uint64(0xCD9E8D57) * (c & LOW)
        a, b, c, d = (q >> HALF) ^ b ^ k0, q, (p >> HALF) ^ d ^ k1, p
        k0, k1 = k0 + uint64(0x9E3779B9), k1 + uint64(0xBB67AE85)
    return (a & LOW) | (b << HALF), (c & LOW) | (d << HALF)


@inline
def uniform(bits: np.uint64) -> float:
    """In (0, 1)."""
    return ((bits >> uint64(12)) + 0.5) * 2.0**-52


@inline
def _box_muller(high: np.uint32, low: np.uint32) -> tuple[np.float32, np.float32]:
    """The radius has 40 bits, so the tails are whole out to 7.5 standard deviations.

    Single precision fills twice the lanes. Its rounding changes the variance by under 1e-7.
    """
    fine = (float32(int32(low >> uint32(24))) + float32(0.5)) * float32(2.0**-40)
    word = reinterpret(float32(high) * float32(2.0**-32) + fine)
    exponent = int32(word - ROOT_HALF_BITS) >> int32(23)
    mantissa = reinterpret(int32(word - (exponent << 23)))
    s = (mantissa - float32(1)) / (mantissa + float32(1))
    logarithm = float32(int32(exponent)) * float32(math.log(2)) + s * polynomial(ATANH, s * s)
    radius = np.sqrt(float32(-2) * logarithm)
    # 22 bits give an angle within a quadrant, and two more the quadrant.
    turns = (float32(int32(low & 0x3FFFFF)) + float32(0.5 - 2**21)) * float32(2.0**-24)
    sine, cosine = turns * polynomial(SIN, turns * turns), polynomial(COS, turns * turns)
    sine, cosine = (cosine, -sine) if low & (1 << 22) else (sine, cosine)
    radius = -radius if low & (1 << 23) else radius
    return radius * cosine, radius * sine


@inline
def normal_pair(bits: np.uint64) -> tuple[float, float]:
    first, second = _box_muller(uint32(bits >> HALF), uint32(bits))
    return np.float64(first), np.float64(second)


@cached(**OPTIONS)
def fill_normals(
    normals: NDArray[np.float32], words: NDArray[np.uint32], numbers: Ints, draw: int, seed: int
) -> None:
    """Four normals for each particle of a block, as (4 * BLOCK,); `words` is as much scratch."""
    use_widest_vectors()
    # Two plain loops vectorise better than one, and only the second is all in 32 bits.
    for i in range(BLOCK):
        first, second = philox(numbers[i], draw, seed)
        words[i], words[BLOCK + i] = first >> HALF, second >> HALF
        words[2 * BLOCK + i], words[3 * BLOCK + i] = first, second
    for i in range(2 * BLOCK):
        normals[i], normals[2 * BLOCK + i] = _box_muller(words[i], words[2 * BLOCK + i])


@cached(**OPTIONS)
def uniforms(particles: Ints, attempt: int, count: int, seed: int) -> Floats:
    """`count` numbers in (0, 1) for each particle; `count` is even and at most 256."""
    result = np.empty((len(particles), count))
    for i in range(len(particles)):
        for pair in range(count // 2):
            for half, bits in enumerate(philox(particles[i], 128 * attempt + pair, seed)):
                result[i, 2 * pair + half] = uniform(bits)
    return result
