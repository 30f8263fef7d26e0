"""The problem as the user states it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.errors import InputError, shorten
from fpsolve.problem import conventions
from fpsolve.problem.domain import Box, Domain, Mesh, Product
from fpsolve.problem.equation import Equation
from fpsolve.problem.formula import Formula
from fpsolve.problem.graph import Graph
from fpsolve.problem.initial import Gaussian, Initial, Point
from fpsolve.problem.parser import KEYWORDS, NAME
from fpsolve.problem.table import Table
from fpsolve.problem.values import Number, as_text, is_list, number, positive, vector
from fpsolve.problem.walls import parse_walls

if TYPE_CHECKING:
    from fpsolve.parallel import Comm
    from fpsolve.problem.spline import Spline

type Start = Floats | Formula  # a point, or a density up to a factor
type Matrix = Number | Sequence[Number] | Sequence[Sequence[Number]]


@dataclass(frozen=True, eq=False, kw_only=True)
class Problem:
    """dX = b dt + sqrt(2 D) dW, with b = -grad(energy) + drift, and death at the rate `killing`.

    Give D as `diffusion`, or sigma as `noise`. With `kT`, b = -D grad(energy) / kT + div D + drift.
    `boundary` maps names to keys, as in {"x_max": {"kind": "absorbing"}}; other walls reflect.
    `initial` is a `Point`, a `Gaussian` or a formula; the default is a point mass at the origin.
    `variables` default to x, y, z, or above three to x1, x2... `parameters` are named numbers.
    """

    energy: Number | Table = "0"
    drift: Number | Sequence[Number] | None = None
    diffusion: Matrix | Table | None = None
    noise: Matrix | None = None
    kT: Number | None = None
    calculus: str = "ito"
    killing: Number = 0
    domain: Domain = Box()  # noqa: RUF009 (it is frozen)
    boundary: Mapping[str, Mapping[str, Any]] | None = None
    initial: Initial | None = None
    variables: Sequence[str] | None = None
    parameters: Mapping[str, Number] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.domain, Box | Mesh | Product):
            raise InputError("domain: expected Box(bounds), Mesh(path) or Product(factors).")
        if not isinstance(self.initial, Point | Gaussian | str | None):
            raise InputError("initial: expected Point(...), Gaussian(...) or a formula as text.")
        if self.diffusion is None and self.noise is None:
            raise InputError("equation.diffusion: it is missing. Give it, or sigma as noise.")
        if self.diffusion is not None and self.noise is not None:
            raise InputError("equation.noise: it takes the place of diffusion. Give one of them.")
        if isinstance(self.domain, Box) and not self.tables:  # files are read only when needed
            if self.domain.bounds is None:
                raise InputError("domain: it is missing. Give one of box, mesh and product.")
            self.equation(self.names(len(self.domain.ends(self.numbers()))))

    @property
    def tables(self) -> dict[str, Table]:
        given = {"equation.energy": self.energy, "equation.diffusion": self.diffusion}
        return {key: value for key, value in given.items() if isinstance(value, Table)}

    def read(self, comm: "Comm") -> None:
        """Read, on one rank, what files a subclass has of its own."""

    def numbers(self) -> dict[str, float]:
        """The parameters' values; each may be a formula of those before it."""
        values: dict[str, float] = {}
        for name, value in (self.parameters or {}).items():
            _require_name(name, "parameters")
            values[name] = number(value, f"parameters.{name}", values)
        return values

    def names(self, dim: int, default: Sequence[str] | None = None) -> tuple[str, ...]:
        """The variables."""
        key = "equation.variables"
        usual = ["x", "y", "z"][:dim] if dim <= 3 else [f"x{n + 1}" for n in range(dim)]
        given = (default or usual) if self.variables is None else self.variables
        if not is_list(given) or len(given) != dim:
            raise InputError(f"{key}: expected a list of {dim} name(s), one an axis of the domain.")
        variables = tuple(given)
        for name in variables:
            _require_name(name, key)
            if name == "t":
                raise InputError(f'{key}: "t" is time. Choose another name.')
            if variables.count(name) > 1 or name in (self.parameters or {}):
                raise InputError(f'{key}: "{name}" names a second variable or a parameter too.')
        return variables

    def equation(
        self, variables: tuple[str, ...], splines: Mapping[str, "Spline"] | None = None
    ) -> Equation:
        """`splines` are those of the `tables`."""
        parameters, graph, dim = self.numbers(), Graph(), len(variables)

        @cache  # a diagonal matrix is mostly zeros
        def parse_text(text: str, key: str) -> Formula:
            return Formula.parse(text, variables, parameters, key, graph)

        def parse(value: Any, key: str) -> Formula:
            if not isinstance(value, Table):
                return parse_text(as_text(value, key), key)
            if splines is None or value is not self.tables.get(key):
                raise InputError(f"{key}: only the energy, or a scalar diffusion, can be a table.")
            return Formula(graph, graph.lookup(splines[key], (0,) * dim), dim, key)

        energy = parse(self.energy, "equation.energy")
        kT = None if self.kT is None else positive(self.kT, "equation.kT", parameters)
        forces = conventions.parse_forces(self.drift, dim, parse)
        is_noise = self.noise is not None
        given = self.noise if is_noise else self.diffusion
        key = "equation.noise" if is_noise else "equation.diffusion"
        typed = conventions.parse_matrix(given, key, dim, not is_noise, parse)
        diffusion = conventions.diffusion_of(typed, is_noise)
        induced = conventions.stratonovich_drift(self.calculus, typed, is_noise, kT is not None)
        equation = Equation(
            variables,
            parameters,
            energy,
            kT,
            forces,
            typed,
            diffusion,
            *conventions.drifts(energy, kT, forces, diffusion, induced),
            killing=parse(self.killing, "equation.killing"),
            walls=parse_walls(self.boundary, parse, dim, parameters),
        )
        if equation.isotropic is not None and not is_noise:
            positive(equation.isotropic, "equation.diffusion")
        return equation

    def start(self, equation: Equation, periods: Floats, lower: Floats) -> Start:
        match self.initial:
            case None:
                return np.zeros(equation.dim)
            case Point():
                return vector(
                    self.initial.point, equation.dim, "initial.point", equation.parameters
                )
            case Gaussian():
                return self.initial.formula(periods, lower, equation.parameters)
        return equation.formula(self.initial, "initial.density")


def _require_name(name: object, key: str) -> None:
    if not isinstance(name, str) or not re.fullmatch(NAME, name) or name in KEYWORDS:
        raise InputError(
            f'{key}: a formula could not use the name "{shorten(str(name))}". Use letters, digits '
            'and "_", with no digit first, and not "and", "or" or "not".'
        )
