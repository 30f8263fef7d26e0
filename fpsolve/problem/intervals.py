"""Interval arithmetic on arrays. It finds what sample points miss; it does not round outwards."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from fpsolve.arrays import Bools, Field, Floats

type Interval = tuple[Floats, Floats]
type Rule = Callable[..., Interval]


def hull(*values: Floats) -> Interval:
    # fmin and fmax pass over the NaN of 0 * inf.
    return reduce(np.fmin, values), reduce(np.fmax, values)


def rising(function: Callable[..., Floats]) -> Rule:
    """The rule for a function that does not fall with any of its arguments."""
    return lambda *args: (function(*(a[0] for a in args)), function(*(a[1] for a in args)))


def monotone(function: Field, lower: float = -np.inf, upper: float = np.inf) -> Rule:
    """The rule for a function that is defined, and monotone, between two ends."""
    return lambda a: hull(*(function(np.clip(end, lower, upper)) for end in a))


def at_corners(function: Callable[[Floats, Floats], Floats]) -> Rule:
    """The rule for a function that is monotone in each of its two arguments."""

    def ends(a: Interval) -> tuple[Floats, ...]:
        return a[:1] if a[0] is a[1] else a

    return lambda a, b: hull(*(function(x, y) for x in ends(a) for y in ends(b)))


def absolute(a: Interval) -> Interval:
    return np.maximum(np.maximum(a[0], -a[1]), 0), np.maximum(-a[0], a[1])


multiply = at_corners(np.multiply)


def divide(a: Interval, b: Interval) -> Interval:
    across = (b[0] <= 0) & (b[1] >= 0)
    inverse = np.where(across & (b[0] < 0), -np.inf, 1 / b[1]), np.where(across, np.inf, 1 / b[0])
    return multiply(a, inverse)


def power(a: Interval, b: Interval) -> Interval:
    lower, upper = at_corners(np.power)((np.maximum(a[0], 0), np.maximum(a[1], 0)), b)
    signed = (a[0] < 0) & (np.floor(b[1]) >= b[0])  # a negative number has whole powers
    return np.where(signed, -np.inf, lower), np.where(signed, np.inf, upper)


def cosine(a: Interval) -> Interval:
    def reaches(angle: float) -> Bools:
        return np.floor((a[1] - angle) / (2 * np.pi)) >= (a[0] - angle) / (2 * np.pi)

    lower, upper = hull(np.cos(a[0]), np.cos(a[1]))
    return np.where(reaches(np.pi), -1, lower), np.where(reaches(0), 1, upper)


def sine(a: Interval) -> Interval:
    return cosine((a[0] - np.pi / 2, a[1] - np.pi / 2))


def angle(y: Interval, x: Interval) -> Interval:
    lower, upper = at_corners(np.arctan2)(y, x)
    on_cut = (y[0] <= 0) & (y[1] >= 0) & (x[0] <= 0)
    return np.where(on_cut, -np.pi, lower), np.where(on_cut, np.pi, upper)


def is_zero(a: Interval) -> Interval:
    always, maybe = (a[0] == 0) & (a[1] == 0), (a[0] <= 0) & (a[1] >= 0)
    return np.where(always, 1.0, 0.0), np.where(maybe, 1.0, 0.0)


def where(condition: Interval, a: Interval, b: Interval) -> Interval:
    always, never = condition[0] > 0, condition[1] <= 0
    lower, upper = hull(*a, *b)
    return (
        np.where(always, a[0], np.where(never, b[0], lower)),
        np.where(always, a[1], np.where(never, b[1], upper)),
    )
