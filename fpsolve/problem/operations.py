"""Every operation that a formula may use, with all that is known of it."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.problem import intervals
from fpsolve.problem.intervals import Rule, monotone, rising


@dataclass(frozen=True)
class Operation:
    """The formulas here are in the arguments a, b and c, and the result r."""

    value: Callable[..., Floats]
    bounds: Rule
    source: str  # scalar code for generated kernels
    derivative: str  # a formula, also in the arguments' derivatives da, db and dc
    switch: str | None = None  # a formula that is zero wherever the result may jump or end
    arity: int = 1


def _erf(a: Floats) -> Floats:
    from scipy.special import erf  # slow to import, and rarely needed

    return erf(a)


def _integer_power(a: Floats, exponent: Floats) -> Floats:
    """Repeated squaring, which is many times faster than `np.power`."""
    n = int(exponent)
    if n == 1:
        return a
    half = _integer_power(a * a, np.asarray(n // 2))
    return half * a if n % 2 else half


def _integer_power_bounds(a: intervals.Interval, b: intervals.Interval) -> intervals.Interval:
    lower, upper = a if b[0] % 2 else intervals.absolute(a)
    return _integer_power(lower, b[0]), _integer_power(upper, b[0])


def _monotone(
    function: Callable[[Floats], Floats],
    name: str,
    derivative: str,
    switch: str | None = None,
    domain: tuple[float, float] = (-math.inf, math.inf),
) -> Operation:
    return Operation(function, monotone(function, *domain), name + "({0})", derivative, switch)


def _binary(
    function: Callable[..., Floats], bounds: Rule, source: str, rule: str, switch: str | None = None
) -> Operation:
    return Operation(function, bounds, source, rule, switch, arity=2)


def _step(function: Callable[[Floats], Floats], source: str, switch: str = "a") -> Operation:
    return Operation(function, monotone(function), source, "0", switch)


# At a kink any one-sided slope will do, but it must be finite: hence the guards on sqrt and power.
# The guard on division keeps 1/(1 + exp(a)) differentiable after exp has overflowed.
OPERATIONS: dict[str, Operation] = {
    "+": _binary(np.add, rising(np.add), "{0} + {1}", "da + db"),
    "-": _binary(np.subtract, lambda a, b: (a[0] - b[1], a[1] - b[0]), "{0} - {1}", "da - db"),
    "*": _binary(np.multiply, intervals.multiply, "{0} * {1}", "da*b + a*db"),
    "/": _binary(
        np.divide, intervals.divide, "{0} / {1}", "(da - where(abs(r) < 1e-250, 0, r*db))/b", "b"
    ),
    "^": _binary(
        np.power, intervals.power, "{0} ** {1}", "where(a == 0, 0, r*(da*b/a + log(a)*db))", "a"
    ),
    "^n": _binary(_integer_power, _integer_power_bounds, "{0} ** {1}", "b*a^(b - 1)*da"),
    "<0": _step(lambda a: (a < 0).astype(float), "1.0 if {0} < 0.0 else 0.0"),
    "<=0": _step(lambda a: (a <= 0).astype(float), "1.0 if {0} <= 0.0 else 0.0"),
    "==0": Operation(
        lambda a: 1.0 * (a == 0), intervals.is_zero, "1.0 if {0} == 0.0 else 0.0", "0", "a"
    ),
    "min": _binary(np.minimum, rising(np.minimum), "min({0}, {1})", "where(a < b, da, db)"),
    "max": _binary(np.maximum, rising(np.maximum), "max({0}, {1})", "where(a < b, db, da)"),
    # The larger exponent, taken out of a sum of exponentials. It cancels, so it counts as fixed.
    "max_exponent": _binary(np.maximum, rising(np.maximum), "max({0}, {1})", "0"),
    "atan2": _binary(
        np.arctan2,
        intervals.angle,
        "math.atan2({0}, {1})",
        "where(a^2 + b^2 == 0, 0, (b*da - a*db)/(a^2 + b^2))",
        "a",
    ),
    "where": Operation(
        lambda a, b, c: np.where(a != 0, b, c),
        intervals.where,
        "{1} if {0} != 0.0 else {2}",
        "where(a, db, dc)",
        arity=3,
    ),
    "negate": _monotone(np.negative, "-", "-da"),
    "abs": Operation(np.abs, intervals.absolute, "abs({0})", "sign(a)*da"),
    "sign": _step(np.sign, "np.sign({0})"),
    "floor": _step(np.floor, "np.floor({0})", "sin(pi*a)"),
    "sqrt": _monotone(np.sqrt, "math.sqrt", "where(a == 0, 0, 0.5/r)*da", "a", (0, math.inf)),
    "exp": _monotone(np.exp, "exp", "r*da"),
    "log": _monotone(np.log, "log", "da/a", "a", (0, math.inf)),
    "log1p": _monotone(np.log1p, "math.log1p", "da/(1 + a)", "1 + a", (-1, math.inf)),
    "expm1": _monotone(np.expm1, "math.expm1", "exp(a)*da"),
    "sin": Operation(np.sin, intervals.sine, "sin({0})", "cos(a)*da"),
    "cos": Operation(np.cos, intervals.cosine, "cos({0})", "-sin(a)*da"),
    "asin": _monotone(np.arcsin, "math.asin", "da/sqrt(1 - a^2)", "1 - a^2", (-1, 1)),
    "acos": _monotone(np.arccos, "math.acos", "-da/sqrt(1 - a^2)", "1 - a^2", (-1, 1)),
    "atan": _monotone(np.arctan, "math.atan", "da/(1 + a^2)"),
    "sinh": _monotone(np.sinh, "math.sinh", "cosh(a)*da"),
    "cosh": Operation(
        np.cosh, lambda a: rising(np.cosh)(intervals.absolute(a)), "cosh({0})", "sinh(a)*da"
    ),
    "tanh": _monotone(np.tanh, "tanh", "(1 - r^2)*da"),
    "asinh": _monotone(np.arcsinh, "math.asinh", "da/sqrt(1 + a^2)"),
    "acosh": _monotone(np.arccosh, "math.acosh", "da/sqrt(a^2 - 1)", "a - 1", (1, math.inf)),
    "atanh": _monotone(np.arctanh, "math.atanh", "da/(1 - a^2)", "1 - a^2", (-1, 1)),
    "erf": _monotone(_erf, "math.erf", "2/sqrt(pi)*exp(-a^2)*da"),
}

STEPS = ("<0", "<=0", "==0", "sign", "floor")
KINKS = {"abs": "a", "min": "a - b", "max": "a - b"}  # each with a formula that is zero there

# Functions that are defined by others: the number of arguments, and the formula.
DEFINITIONS: dict[str, tuple[int, str]] = {
    "tan": (1, "sin(a)/cos(a)"),
    "sech": (1, "1/cosh(a)"),
    "ln": (1, "log(a)"),
    "log2": (1, "log(a)/log(2)"),
    "log10": (1, "log(a)/log(10)"),
    "erfc": (1, "1 - erf(a)"),
    "ceil": (1, "-floor(-a)"),
    "heaviside": (1, "(1 + sign(a))/2"),
    "hypot": (2, "sqrt(a^2 + b^2)"),
    "pow": (2, "a^b"),
    "mod": (2, "a - b*floor(a/b)"),
    "arctan2": (2, "atan2(a, b)"),
} | {f"arc{f}": (1, f"a{f}(a)") for f in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}

FUNCTIONS = [name for name in OPERATIONS if name.isalnum() and name != "negate"] + [*DEFINITIONS]
