"""Random numbers that depend only on the seed, the particle and the draw.

The generator is Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011). With no state to carry, paths
do not depend on how the particles are shared out.
"""

import math

import numpy as np
from numpy import uint32, uint64

from fpsolve.arrays import Floats, Ints
from fpsolve.compiling.jit import cached
from fpsolve.particles.vectormath import OPTIONS, inline, log_of_normal_number, sin_cos_of_turns

BLOCK = 256  # particles that are stepped together: their arrays stay in the first-level cache
MOST_PARTICLES = 2**40  # the counter's bits above these number the stream
LOW, HALF = uint64(0xFFFFFFFF), uint64(32)
RADIUS_BITS, ANGLE_BITS = 40, 24  # of each 64; the tails are whole out to 7.5 standard deviations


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
def normal_pair(bits: np.uint64) -> tuple[float, float]:
    """The Box-Muller transform."""
    uniform = (np.int64(bits >> uint64(ANGLE_BITS)) + 0.5) * 2.0**-RADIUS_BITS
    turns = (np.int32(uint32(bits) & uint32(2**ANGLE_BITS - 1)) + 0.5) * 2.0**-ANGLE_BITS
    radius = math.sqrt(-2 * log_of_normal_number(uniform))
    sine, cosine = sin_cos_of_turns(turns)
    return radius * cosine, radius * sine


@cached(**OPTIONS)
def fill_normals(normals: Floats, bits: Ints, numbers: Ints, draw: int, seed: int) -> None:
    """Four normals for each particle of a block, as (4 * BLOCK,); `bits` is scratch."""
    # Two plain loops vectorise better than one.
    for i in range(BLOCK):
        bits[i], bits[BLOCK + i] = philox(numbers[i], draw, seed)
    for i in range(2 * BLOCK):
        normals[i], normals[2 * BLOCK + i] = normal_pair(uint64(bits[i]))


@cached(**OPTIONS)
def uniforms(particles: Ints, attempt: int, count: int, seed: int) -> Floats:
    """`count` numbers in (0, 1) for each particle; `count` is even and at most 256."""
    result = np.empty((len(particles), count))
    for i in range(len(particles)):
        for pair in range(count // 2):
            for half, bits in enumerate(philox(particles[i], 128 * attempt + pair, seed)):
                result[i, 2 * pair + half] = uniform(bits)
    return result
