"""Rank-1 lattice rules, which integrate smooth periodic functions to high order."""

from functools import cache
from math import isqrt

import numpy as np

from fpsolve.arrays import Floats, Ints

HIGHEST_LEVEL = 21


@cache
def size(level: int) -> int:
    """The largest prime below 2^level."""
    return next(n for n in range(2**level - 1, 1, -1) if _prime_factors(n) == [n])


def lattice(level: int, shift: Floats, part: slice = slice(None)) -> Floats:
    """A `part` of the points in the unit cube, moved round by `shift`."""
    count = size(level)
    steps = np.arange(*part.indices(count))[:, None] * _generator(level, len(shift)) % count
    points = steps / count + shift
    return points - np.floor(points)


@cache
def _generator(level: int, dim: int) -> Ints:
    """Each component minimises the worst-case error, given those before it.

    In the order of the powers of a primitive root, the errors of all candidates are a circular
    correlation, which one FFT gives.
    """
    count = size(level)
    factors = _prime_factors(count - 1)
    root = next(
        g for g in range(2, count) if all(pow(g, (count - 1) // p, count) != 1 for p in factors)
    )
    powers = np.ones(1, np.int64)
    while len(powers) < count - 1:
        powers = np.append(powers, powers * pow(root, len(powers), count) % count)
    powers = powers[: count // 2]  # the rest mirror these
    x = powers / count
    kernel = np.pi**2 * (x * x - x + 1 / 6)
    transform, products, found = np.fft.rfft(kernel), 1 + kernel, [1]
    for _ in range(dim - 1):
        best = int(np.fft.irfft(transform * np.fft.rfft(products).conj(), len(x)).argmin())
        found.append(int(powers[best]))
        products *= 1 + np.roll(kernel, -best)
    return np.array(found)


def _prime_factors(n: int) -> list[int]:
    for p in range(2, isqrt(n) + 1):
        if n % p == 0:
            return sorted({p, *_prime_factors(n // p)})
    return [n]
