"""Numbers as users give them: plain, or as formulas of the parameters such as "2*pi"."""

import sys
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.errors import InputError, shorten
from fpsolve.problem.formula import Formula

type Number = float | str
type Parameters = Mapping[str, float]


def number(value: Any, key: str, parameters: Parameters | None = None) -> float:
    """A finite number."""
    if isinstance(value, str):
        formula = Formula.parse(value, (), parameters or {}, key)
        value = formula.graph.constants[formula.root]
    if isinstance(value, bool) or not isinstance(value, (float, Real)):
        raise InputError(f"{key}: expected a number, not {shorten(repr(value))}.")
    if not abs(value) <= sys.float_info.max:  # type: ignore[operator]
        raise InputError(f"{key}: expected a finite number, not {shorten(str(value))}.")
    return float(value)


def as_text(value: Any, key: str) -> str:
    """A formula, or a number written as one."""
    if callable(value):
        raise InputError(f'{key}: expected a formula as text, such as "x^2/2".')
    return value if isinstance(value, str) else repr(number(value, key))


def positive(value: Any, key: str, parameters: Parameters | None = None) -> float:
    result = number(value, key, parameters)
    if result <= 0:
        raise InputError(f"{key}: it must be above zero, not {result:g}.")
    return result


def integer(value: Any, key: str, least: int, most: int) -> int:
    """A whole number in a range; 1e6 counts as one."""
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if isinstance(value, bool) or not whole or not least <= int(value) <= most:
        shown = shorten(repr(value))
        raise InputError(f"{key}: expected a whole number from {least} to {most:_}, not {shown}.")
    return int(value)


def random_seed(value: Any, key: str) -> int:
    return integer(value, key, 0, 2**63 - 1)


def is_list(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim > 0
    return isinstance(value, (list, Sequence)) and not isinstance(value, str)


def vector(
    value: Any, length: int | None, key: str, parameters: Parameters | None = None
) -> Floats:
    """A list of finite numbers; one number may stand alone."""
    items = value if is_list(value) else [value]
    if length not in (None, len(items)):
        raise InputError(f"{key}: expected {length} number(s), not {len(items)}.")
    return np.array([number(item, key, parameters) for item in items])


def matrix(value: Any, columns: int, key: str, parameters: Parameters | None = None) -> Floats:
    """A list of rows of finite numbers."""
    if not is_list(value) or (columns > 1 and not all(is_list(row) for row in value)):
        raise InputError(f"{key}: expected a list of lists, each of {columns} number(s).")
    return np.array([vector(row, columns, key, parameters) for row in value]).reshape(-1, columns)
