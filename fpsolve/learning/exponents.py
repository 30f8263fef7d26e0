"""The exact learning coefficient, from the exponents of a resolution of singularities."""

from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from fpsolve.errors import InputError, shorten, suggest
from fpsolve.problem.values import Parameters, is_list, vector

EXAMPLE = "[{ k = [1, 1], h = [0, 0] }]"


def exact_coefficient(charts: Any, key: str, numbers: Parameters) -> tuple[Fraction, int]:
    """Lambda and m, where in each chart K = prod u_i^(2 k_i) and the prior is prod |u_i|^(h_i).

    Lambda is the least (h_i + 1) / (2 k_i), and m the most axes of one chart that attain it.
    """
    if not is_list(charts) or not len(charts):
        raise InputError(f"{key}: expected a list of charts, as in {EXAMPLE}.")
    poles = [_poles(chart, f"{key}[{i}]", numbers) for i, chart in enumerate(charts)]
    if not any(poles):
        raise InputError(f"{key}: every k is 0, so K has no zero. Give a chart in which it has.")
    least = min(pole for chart in poles for pole in chart)
    return least, max(chart.count(least) for chart in poles)


def _poles(chart: Any, key: str, numbers: Parameters) -> list[Fraction]:
    if not isinstance(chart, Mapping) or "k" not in chart:
        raise InputError(f"{key}: expected k and h, as in {EXAMPLE}.")
    for name in map(str, chart):
        if name not in ("k", "h"):
            raise InputError(f'{key}: "{shorten(name)}" is no exponent. {suggest(name, "kh")}')
    k = vector(chart["k"], None, f"{key}.k", numbers)
    h = vector(chart.get("h", [0] * len(k)), len(k), f"{key}.h", numbers)
    if (k < 0).any():
        raise InputError(f"{key}.k: {k.min():g} makes K infinite. Give exponents of 0 or more.")
    if (h <= -1).any():
        raise InputError(
            f"{key}.h: with {h.min():g} the prior has no finite integral. Give exponents above -1."
        )
    return [(_exact(b) + 1) / (2 * _exact(a)) for a, b in zip(k, h, strict=True) if a]


def _exact(value: float) -> Fraction:
    """The fraction that was meant, so that 1/3 and 0.1 tie where they should."""
    near = Fraction(value).limit_denominator(10**6)
    return near if abs(near - value) <= 1e-15 * abs(value) else Fraction(value)
