"""What the solvers may ask of a finite-element space, on one mesh or on a product of meshes."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from fpsolve.arrays import Bools, Floats
from fpsolve.meshing.cut import Cut
from fpsolve.meshing.gibbs import Gibbs
from fpsolve.parallel import Comm, total
from fpsolve.problem.equation import Equation
from fpsolve.problem.formula import Formula
from fpsolve.problem.landscape import Landscape

if TYPE_CHECKING:
    import dolfinx

    from fpsolve.spaces.operator import Operator

# Is shown some points, and each one's share of an integral. It must not communicate.
type Inspect = Callable[[Floats, Floats], None]


@dataclass(frozen=True, eq=False)
class Projection:
    """Values that stand for a formula's in any integral against the space's functions."""

    signed: Floats
    absolute: Floats  # the same for its absolute value; the very same array if that is no other
    errors: Callable[[Floats], Floats]  # on each cell, of the integral against these values


class Detail(NamedTuple):
    """For each cell, what a function's smoothness suggests of its error."""

    l1: Floats
    squares: Floats  # the integral of the error's square
    decay: Floats  # the factor by which the next degree would cut it


class Space(ABC):
    """Continuous Lagrange elements, for an equation.

    A *vector* holds the nodal values of a function, a *load* its integrals against the basis, and
    *values* are at the quadrature points. Each rank has its own part of each, and of the cells.
    Every method is collective.
    """

    equation: Equation
    comm: Comm
    degree: int  # the highest, if they differ
    size: int  # the number of nodes
    owned: int  # by this rank
    bounds: tuple[Floats, Floats]
    landmarks: Floats  # a few points all over, the same on every rank
    unsolved = 0.0  # the largest relative residual at which an iteration had to give up

    @abstractmethod
    def finer(self) -> Self:
        """On the same cells, with the next degree, for a second opinion."""

    @abstractmethod
    def is_like(self, other: "Space") -> bool: ...

    @abstractmethod
    def operator(self, cut: Cut | None = None) -> "Operator": ...

    @abstractmethod
    def mass(self, vector: Floats) -> Floats:
        """M q."""

    @abstractmethod
    def point_load(self, point: Floats) -> Floats:
        """Of a unit mass; zero if the point is outside."""

    @abstractmethod
    def evaluate(self, vector: Floats, points: Floats) -> Floats:
        """At points that are the same on every rank; zero outside."""

    @abstractmethod
    def values(self, vector: Floats) -> Floats: ...

    @abstractmethod
    def values_on(self, finer: Self, vector: Floats) -> Floats:
        """At the quadrature points of another space on the same cells."""

    @property
    @abstractmethod
    def coordinates(self) -> list[Floats]:
        """Of the quadrature points, an axis at a time; they broadcast with values."""

    @abstractmethod
    def sample(self, landscape: Landscape) -> Floats:
        """The energy's values."""

    @abstractmethod
    def project(
        self, formula: Formula, tolerance: float, inspect: Inspect | None = None
    ) -> Projection: ...

    @abstractmethod
    def normalise(self, landscape: Landscape, tolerance: float) -> tuple[Gibbs, Floats, Floats]:
        """The Gibbs density, its values, and the mass that those miss in each cell."""

    @abstractmethod
    def load(self, values: Floats) -> Floats: ...

    @abstractmethod
    def integral(self, values: Floats) -> float: ...

    @abstractmethod
    def by_cell(self, values: Floats) -> Floats:
        """The cells' parts in the integral."""

    @abstractmethod
    def moments(self, values: Floats) -> tuple[float, Floats, Floats]:
        """The mass, mean and covariance."""

    @abstractmethod
    def mean_velocity(self, vector: Floats) -> Floats:
        """The integral of the current."""

    @abstractmethod
    def function(self, vector: Floats) -> "dolfinx.fem.Function": ...

    @abstractmethod
    def around(self, vector: Floats, places: Floats) -> Floats:
        """For each place inside, a measure of the function that is fair even on a wall."""

    @abstractmethod
    def detail(self, values: Floats) -> Detail: ...

    @abstractmethod
    def detail_metric(self, values: Floats) -> Floats:
        """A metric in which cells should be round."""

    @abstractmethod
    def irregular(self, equation: Equation) -> tuple[Bools, Bools]:
        """The cells in which the energy has an unseen feature; those with a step or a kink."""

    @abstractmethod
    def near_ends(self, values: Floats, cut: Cut, power: float = 1.0) -> Floats:
        """For each open end, the integral with a power of `Cut.nearness` as its weight."""

    @abstractmethod
    def strips(self, cut: Cut) -> Floats:
        """The mean of that nearness: (cells, open ends)."""

    @property
    @abstractmethod
    def cell_volumes(self) -> Floats: ...

    @cached_property
    def ones(self) -> Floats:
        """The vector of the constant 1: its product with a load is that load's mass."""
        return np.ones(self.owned)

    @cached_property
    def volumes(self) -> Floats:
        """The load of the constant 1: its product with a vector is that function's mass."""
        return self.mass(self.ones)

    @cached_property
    def reinjections(self) -> list[Floats]:
        """The load of each wall's point of reinjection."""
        return [self.point_load(point) for point in self.equation.homes]

    def blame(self, measured: Floats, predicted: Floats) -> Floats:
        """The cells' shares of a difference, as shares of what refining each could remove."""
        return measured

    def dot(self, rows: Floats, vector: Floats) -> Floats:
        return total(self.comm, rows @ vector)

    def noise(self, seed: int) -> Floats:
        """A vector with no symmetry."""
        return np.random.default_rng([seed, self.comm.rank]).normal(size=self.owned)

    def diffusion_time(self, time: float = 0.0) -> float:
        """About how long diffusion alone takes to cross the domain, along the axes that have it."""
        lower, upper = self.bounds
        rates = self.equation.at(time).diffusivities(self.landmarks) / (upper - lower) ** 2
        return float((1 / rates[rates > 0]).sum()) or np.inf
