"""The stiffness operator K at one time, with what it loses and what comes back."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from fpsolve.arrays import Bools, Floats
from fpsolve.meshing.cut import Cut
from fpsolve.problem.equation import Equation
from fpsolve.spaces.space import Space

# (load, the relative residual that would do) -> vector
type Solve = Callable[[Floats, float], Floats]

KILLED, CUT = -2, -1  # the last two sinks; the equation's exits come before them
EXITS = slice(KILLED)


@dataclass(frozen=True, eq=False)
class Operator(ABC):
    """M dq/dt + K q = 0, where the integral of K q is the flux into the sinks that return nothing.

    The sinks are the walls that let mass out, the killing, and the outflow through a cut, which
    returns to the load `home` if there is one. Every method is collective.
    """

    space: Space
    time: float = 0.0
    cut: Cut | None = None
    home: Floats | None = None

    @property
    @abstractmethod
    def sinks(self) -> Floats:
        """Rows whose products with a vector are its fluxes into the sinks."""

    @property
    @abstractmethod
    def lets_out(self) -> bool:
        """Whether the drift may flow out through the cut."""

    @abstractmethod
    def product(self, vector: Floats) -> Floats:
        """K q."""

    @abstractmethod
    def shifted_solver(
        self, shift: float, transposed: bool = False
    ) -> AbstractContextManager[Solve]:
        """Solves (M + shift K) q = load."""

    @abstractmethod
    def circulation(self, vector: Floats, axis: int) -> tuple[float, float]:
        """A steady state's mean velocity round a periodic axis, and the scale of its error."""

    def confined(self, energy: float, chance: float) -> Self:
        """For a density that starts below `energy`, and so climbs far above it only by `chance`."""
        return self

    def balanced(self, vector: Floats, shift: float, load: Floats) -> Floats:
        """A shifted solve's result, scaled so that its residual has no mass."""
        space = self.space
        wanted = space.dot(space.ones, load)
        found = space.dot(space.volumes + shift * self.loss, vector)
        return vector * (wanted / found if abs(wanted - found) < 0.01 * abs(found) else 1.0)

    def at(self, time: float) -> Self:
        return replace(self, time=time) if self.space.equation.timed else self

    @cached_property
    def equation(self) -> Equation:
        return self.space.equation.at(self.time)

    @cached_property
    def returning(self) -> Bools:
        """Which sinks put back what they take."""
        walls = [wall.reinject is not None for wall in self.equation.exits]
        return np.array([*walls, False, self.lets_out and self.home is not None])

    @cached_property
    def returns(self) -> Floats:
        """For each of those, the load at which it does so."""
        rows = list(self.space.reinjections)
        if self.lets_out and self.home is not None:
            rows.append(self.home)
        return np.reshape(rows, (len(rows), self.space.owned))

    @cached_property
    def loss(self) -> Floats:
        """The integral of K q is the product of this with q."""
        return self.sinks[~self.returning].sum(0)
