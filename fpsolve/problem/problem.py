"""The problem as the user states it, and the equation that it means."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.errors import InputError, shorten
from fpsolve.problem.domain import Box, Domain, Mesh
from fpsolve.problem.formula import Formula
from fpsolve.problem.initial import Gaussian, Initial, Point
from fpsolve.problem.parser import KEYWORDS, NAME
from fpsolve.problem.values import Number, is_list, number, positive, vector

type Start = Floats | Formula  # a point, or a density up to a factor


@dataclass(frozen=True, eq=False)
class Equation:
    """dX = b dt + sqrt(2 D) dW with b = -grad(energy), in a known number of dimensions."""

    variables: tuple[str, ...]
    parameters: dict[str, float]
    energy: Formula
    diffusion: float

    def drift(self, points: Floats) -> Floats:
        return -self.energy.require_finite(self.energy.gradient(points), points, "its gradient")

    def formula(self, text: Number, key: str) -> Formula:
        """Another formula in the same names."""
        return _formula(text, self.variables, self.parameters, key)


@dataclass(frozen=True, eq=False, kw_only=True)
class Problem:
    """dq/dt = div(q grad energy) + diffusion lap q, with no flux through the domain's walls.

    `initial` is a `Point`, a `Gaussian` or a formula; the default is a point mass at the origin.
    `variables` default to x, y and z. `parameters` are named numbers for any formula.
    """

    diffusion: Number
    domain: Domain
    energy: Number = "0"
    initial: Initial | None = None
    variables: Sequence[str] | None = None
    parameters: Mapping[str, Number] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.domain, Box | Mesh):
            raise InputError("domain: expected Box(bounds) or Mesh(path).")
        if not isinstance(self.initial, Point | Gaussian | str | None):
            raise InputError("initial: expected Point(...), Gaussian(...) or a formula as text.")
        if callable(self.energy):
            raise InputError('equation.energy: expected a formula as text, such as "x^2/2".')
        if isinstance(self.domain, Box):  # a mesh's dimension is not known until it is read
            self.equation(len(self.domain.ends(self.numbers())))

    def numbers(self) -> dict[str, float]:
        """The parameters' values; each may be a formula of those before it."""
        values: dict[str, float] = {}
        for name, value in (self.parameters or {}).items():
            _require_name(name, "parameters")
            values[name] = number(value, f"parameters.{name}", values)
        return values

    def equation(self, dim: int) -> Equation:
        key, parameters = "equation.variables", self.numbers()
        given = ["x", "y", "z"][:dim] if self.variables is None else self.variables
        if not is_list(given) or len(given) != dim:
            raise InputError(f"{key}: expected a list of {dim} name(s), one an axis of the domain.")
        variables = tuple(given)
        for name in variables:
            _require_name(name, key)
            if name == "t":
                raise InputError(f'{key}: "t" is time. Choose another name.')
            if variables.count(name) > 1 or name in parameters:
                raise InputError(f'{key}: "{name}" names a second variable or a parameter too.')
        energy = _formula(self.energy, variables, parameters, "equation.energy")
        diffusion = positive(self.diffusion, "equation.diffusion", parameters)
        return Equation(variables, parameters, energy, diffusion)

    def start(self, equation: Equation) -> Start:
        dim = len(equation.variables)
        match self.initial:
            case None:
                return np.zeros(dim)
            case Point():
                return vector(self.initial.point, dim, "initial.point", equation.parameters)
            case Gaussian():
                return self.initial.formula(dim, equation.parameters)
        return equation.formula(self.initial, "initial.density")


def _formula(
    text: Number, variables: Sequence[str], numbers: dict[str, float], key: str
) -> Formula:
    text = text if isinstance(text, str) else repr(number(text, key))
    return Formula.parse(text, variables, numbers, key)


def _require_name(name: object, key: str) -> None:
    if not isinstance(name, str) or not re.fullmatch(NAME, name) or name in KEYWORDS:
        raise InputError(
            f'{key}: a formula could not use the name "{shorten(str(name))}". Use letters, digits '
            'and "_", with no digit first, and not "and", "or" or "not".'
        )
