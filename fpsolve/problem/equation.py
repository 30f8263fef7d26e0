"""The equation that every convention is reduced to.

dX = b dt + sqrt(2 D) dW        dq/dt = -div(v q - D grad q) - k q,  with  v = b - div D
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.problem.formula import Formula, Stack
from fpsolve.problem.landscape import Landscape
from fpsolve.problem.values import Number, as_text
from fpsolve.problem.walls import Wall


@dataclass(frozen=True, eq=False)
class Equation:
    """Its formulas share one graph."""

    variables: tuple[str, ...]
    parameters: dict[str, float]
    energy: Formula
    kT: float | None
    forces: Stack  # the drift as typed
    noises: Stack  # the diffusion, or the noise, as typed
    diffusion: Stack  # D, (d, d)
    drift: Stack  # b, in Ito's sense
    velocity: Stack  # v
    rest: Stack  # the part of v that does not come from the energy
    killing: Formula
    walls: tuple[Wall, ...] = ()
    landscape: Landscape | None = None  # if the flow between the walls is reversible

    @property
    def dim(self) -> int:
        return len(self.variables)

    def at(self, time: float) -> "Equation":
        """With its coefficients frozen at this time."""
        if not self.timed:
            return self
        names = "energy", "forces", "noises", "diffusion", "drift", "velocity", "rest", "killing"
        walls = tuple(replace(wall, rate=wall.rate and wall.rate.at(time)) for wall in self.walls)
        frozen = {name: getattr(self, name).at(time) for name in names}
        later = replace(self, **frozen, walls=walls)
        vars(later).update(timed=True, isotropic=self.isotropic)  # no need to find these again
        return later

    def once_through(self) -> "Equation":
        """With no reinjection."""
        return replace(self, walls=tuple(replace(wall, reinject=None) for wall in self.walls))

    def formula(self, text: Number, key: str) -> Formula:
        """Another formula in the same names, but for time."""
        return Formula.parse(as_text(text, key), self.variables, self.parameters, key)

    @cached_property
    def coefficients(self) -> list[Formula]:
        """All that the dynamics depend on, but for constants."""
        every = [*self.velocity, *self.diffusion, self.killing, *(w.rate for w in self.walls)]
        return list({f.root: f for f in every if f is not None and f.constant is None}.values())

    @cached_property
    def timed(self) -> bool:
        return any(each.timed for each in self.coefficients)

    @cached_property
    def isotropic(self) -> float | None:
        """D, if it is a number."""
        matrix = self.diffusion.constant
        if matrix is None or (matrix != matrix[0, 0] * np.eye(self.dim)).any():
            return None
        return float(matrix[0, 0])

    @property
    def additive(self) -> bool:
        """Whether the noise is the same everywhere."""
        return all(entry.uniform for entry in self.diffusion)

    @property
    def descends(self) -> bool:
        """Whether this is gradient descent with even noise, for which simpler methods serve."""
        return self.isotropic is not None and self.rest.zero and not self.energy.timed

    @property
    def exits(self) -> tuple[Wall, ...]:
        """The walls through which mass leaves."""
        return tuple(wall for wall in self.walls if wall.kind != "reflecting")

    @property
    def homes(self) -> list[Floats]:
        """The point of each exit that reinjects."""
        return [wall.reinject for wall in self.exits if wall.reinject is not None]

    @property
    def kills(self) -> bool:
        return self.killing.constant != 0

    @property
    def drains(self) -> bool:
        """Whether mass is lost for good."""
        return self.kills or any(wall.reinject is None for wall in self.exits)

    @property
    def gibbs(self) -> Landscape | None:
        """The landscape, if its Gibbs density is the steady state."""
        return None if self.exits or self.kills else self.landscape

    @cached_property
    def seams(self) -> list[Formula]:
        """Formulas that change sign where a coefficient has a step or a kink in space."""
        parts = self.energy, *self.rest, *self.diffusion, self.killing
        found = {seam.root: seam for part in parts for seam in part.seams if not seam.uniform}
        return [found[root] for root in sorted(found)]

    def current(self, points: Floats, values: Floats, slopes: Floats) -> Floats:
        """J = v q - D grad q, with v taken as zero where it is singular."""
        velocity = self.velocity(points)
        carried = np.where(np.isfinite(velocity), velocity, 0) * values[..., None]
        if self.isotropic is not None:
            return carried - self.isotropic * slopes
        return carried - np.nan_to_num(np.einsum("...ij,...j", self.diffusion(points), slopes))

    def diffusivities(self, points: Floats) -> Floats:
        """D's diagonal, averaged over the points at which it is finite."""
        values = Stack.of([self.diffusion[i, i] for i in range(self.dim)])(points)
        finite = np.isfinite(values).all(1)
        return np.abs(values[finite]).sum(0) / max(finite.sum(), 1)
