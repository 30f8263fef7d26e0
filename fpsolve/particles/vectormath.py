"""Elementary functions as branch-free polynomials.

A call to libm keeps LLVM from vectorising the loop around it; these are inlined instead.
"""

import math
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy.polynomial import Chebyshev, Polynomial

# Fused multiply-adds only: the other fast-math flags would optimise the checks for NaN away.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}}
inline = numba.njit(forceinline=True, **OPTIONS)

LN2_HIGH = float(np.float32(math.log(2)))  # so short that its product with an exponent is exact
LN2_LOW = -1.904654299957768e-09
# (e^r - 1) / r. Chebyshev's economisation saves two of Taylor's terms.
_TAYLOR = Polynomial([1 / math.factorial(n) for n in range(1, 20)])
_SHORT = _TAYLOR.convert([-0.3466, 0.3466], Chebyshev).cutdeg(10).convert(kind=Polynomial)
EXP_EVEN, EXP_ODD = (tuple(_SHORT.coef[n::2][::-1].tolist()) for n in (0, 1))
ATANH_SERIES = tuple(2 / n for n in range(19, 0, -2))
SIN_SERIES = tuple(
    (-1) ** (n // 2) * (2 * math.pi) ** n / math.factorial(n) for n in range(15, 0, -2)
)
COS_SERIES = tuple(
    (-1) ** (n // 2) * (2 * math.pi) ** n / math.factorial(n) for n in range(16, -1, -2)
)
ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))


@intrinsic
def reinterpret(_context: Any, value: Any) -> Any:
    """The bits of a float as an integer, or the reverse."""
    kind = "int" if isinstance(value, types.Float) else "float"
    result = getattr(types, f"{kind}{value.bitwidth}")

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(result))

    return result(value), generate


@intrinsic
def use_widest_vectors(_context: Any) -> Any:
    """In the calling function, which cannot be inlined. LLVM stops at 256 bits on Intel chips."""

    def generate(_context: Any, builder: Any, _signature: Any, _arguments: Any) -> None:
        # llvmlite's own `add` knows no attribute with a value. Inlining would lose this one.
        builder.function.attributes.update(['"prefer-vector-width"="512"', "noinline"])

    return types.void(), generate


@inline
def polynomial(coefficients: tuple[Any, ...], x: Any) -> Any:
    result = coefficients[0]
    for coefficient in coefficients[1:]:
        result = result * x + coefficient
    return result


@inline
def exp(x: float) -> float:
    """Results below 1e-307 are flushed to zero, and those above 1e308 to infinity."""
    # Adding 1.5 * 2^52 rounds to an integer, and leaves that in the low bits.
    shifted = x * (1 / math.log(2)) + 1.5 * 2.0**52
    n = shifted - 1.5 * 2.0**52
    rest = x - n * LN2_HIGH - n * LN2_LOW
    # Two short chains of products overlap in the processor, where one long one would wait.
    square, power = rest * rest, reinterpret((reinterpret(shifted) + 1023) << 52)
    series = polynomial(EXP_EVEN, square) + rest * polynomial(EXP_ODD, square)
    result = (1 + rest * series) * power
    return 0.0 if x < -708.0 else math.inf if x > 709.4 else result


@inline
def _log_of_normal_number(x: float) -> float:
    exponent = (reinterpret(x) - ROOT_HALF_BITS) >> 52
    mantissa = reinterpret(reinterpret(x) - (exponent << 52))  # from sqrt(1/2) to sqrt(2)
    s = (mantissa - 1) / (mantissa + 1)
    return np.int32(exponent) * math.log(2) + s * polynomial(ATANH_SERIES, s * s)


@inline
def log(x: float) -> float:
    tiny = x < 1e-300
    result = _log_of_normal_number(x * 2.0**100 if tiny else x) - tiny * (100 * math.log(2))
    special = -math.inf if x == 0 else x if x > 0 else math.nan
    return result if (x > 0) & (x < math.inf) else special


@inline
def _sin_cos_of_turns(turns: float) -> tuple[float, float]:
    """The sine and cosine of 2 pi `turns`."""
    quarters = np.rint(4 * turns)
    rest = turns - quarters / 4
    sine = rest * polynomial(SIN_SERIES, rest * rest)
    cosine = polynomial(COS_SERIES, rest * rest)
    quadrant = reinterpret(quarters + 1.5 * 2.0**52)
    sine, cosine = (cosine, -sine) if quadrant & 1 else (sine, cosine)
    return (-sine, -cosine) if quadrant & 2 else (sine, cosine)


@inline
def sin(x: float) -> float:
    return _sin_cos_of_turns(x * (0.5 / math.pi))[0]


@inline
def cos(x: float) -> float:
    return _sin_cos_of_turns(x * (0.5 / math.pi))[1]


@inline
def cosh(x: float) -> float:
    grown = exp(abs(x))
    return (grown + 1 / grown) / 2


@inline
def tanh(x: float) -> float:
    series = x * polynomial((-17 / 315, 2 / 15, -1 / 3, 1.0), x * x)
    return series if abs(x) < 0.02 else 1 - 2 / (exp(2 * x) + 1)
