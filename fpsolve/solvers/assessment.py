"""A density's observables and its whole error, from a comparison with a second opinion."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np

from fpsolve.arrays import Bools, Floats
from fpsolve.meshing.beyond import hidden_sizes
from fpsolve.meshing.cut import Cut
from fpsolve.meshing.gibbs import Gibbs
from fpsolve.parallel import total
from fpsolve.problem.formula import Formula
from fpsolve.solvers.frames import Frame
from fpsolve.solvers.indicators import measure, survivors
from fpsolve.spaces.space import Space

SMALLEST_CHANCE = 1e-6  # a smaller one has the absolute error that this would have


class Cause(StrEnum):
    """The parts of an error that do not belong to one observable or wall."""

    MESH = "the mesh"
    START = "the start's integrals"
    TIME = "the time steps"
    CUT = "the cut across an infinite axis"
    TAIL = "an observable's tail beyond the cut"
    HIDDEN = "a well or barrier narrower than its cell"
    LOG_Z = "the integral for log Z"
    WEIGHTS = "the weights of wells behind high barriers"
    LEAKS = "leaks too slow to compute"
    SOLVER = "iterations that did not converge"


@dataclass(frozen=True, eq=False)
class Estimate:
    """A density and what is known of it. `error` is None after a bare solve."""

    space: Space
    frame: Frame
    observables: dict[str, float]
    error: float | None = None
    cause: str = ""  # the largest part of the error
    cell_errors: Floats = field(default_factory=lambda: np.empty(0))  # L1, on this rank's cells
    fluxes: Floats = field(default_factory=lambda: np.zeros(2))  # into each sink


@dataclass(frozen=True, eq=False, kw_only=True)
class SteadyEstimate(Estimate):
    method: str
    gibbs: Gibbs | None
    rate: float  # of the slowest relaxation, roughly
    velocity: Floats  # the integral of the current


class Observable:
    """A formula's integral against densities that are given by their values."""

    def __init__(self, space: Space, formula: Formula, tolerance: float) -> None:
        self._space, self._formula = space, formula
        self._projection = space.project(formula, tolerance / 30)
        is_chance = formula.root in formula.graph.conditions
        self._floor = max(SMALLEST_CHANCE, 1e-11 / tolerance) if is_chance else 0.0
        is_positive = self._projection.signed is self._projection.absolute
        self._range = 0.0 if is_positive else -np.inf, 1.0 if is_chance else np.inf

    def __call__(self, values: Floats) -> float:
        return float(np.clip(self._space.integral(self._projection.signed * values), *self._range))

    def error(self, values: Floats, differences: Floats) -> tuple[float, Floats]:
        """The error relative to the integral of |f| q, and the cells' shares of it."""
        space, changes = self._space, self._projection.signed * differences
        shares, cubature = space.by_cell(np.abs(changes)), self._projection.errors(values)
        spread, rest = total(space.comm, [shares.sum(), cubature.sum()])
        error = (abs(space.integral(changes)) + rest) / self._size(values)
        return float(error), (shares + cubature) * (error / (spread + rest) if error else 0.0)

    def near_ends(self, values: Floats, weighted: Floats, cut: Cut) -> Floats:
        """For each open end, the relative part that `weighted` has near it."""
        parts = self._space.near_ends(self._projection.absolute * weighted, cut)
        if cut.snug and (hidden := hidden_sizes(self._formula, cut)).any():
            parts = np.abs(parts) + hidden * np.abs(self._space.near_ends(weighted, cut))
        return 2 * np.abs(parts) / self._size(values)

    def _size(self, values: Floats) -> float:
        size = abs(self._space.integral(self._projection.absolute * values))
        return max(size, self._floor, 1e-300)


class Assessor:
    """Judges functions that are given at the quadrature points of `space`."""

    def __init__(self, space: Space, observables: Mapping[str, Formula], tolerance: float) -> None:
        self.space, self._tolerance = space, tolerance
        self._observables = {
            name: Observable(space, formula, tolerance) for name, formula in observables.items()
        }

    def values(self, space: Space, frame: Frame) -> Floats:
        return space.values_on(self.space, frame.vector)

    def observe(self, values: Floats) -> dict[str, float]:
        return {name: observable(values) for name, observable in self._observables.items()}

    def near_ends(self, values: Floats, other: Floats, cut: Cut | None) -> tuple[float, Bools]:
        """The observables' largest parts near the open ends, and where they are too large."""
        if cut is None or not cut.open.any():
            return 0.0, np.zeros(0, bool)
        found = [
            [each.near_ends(values, weighted, cut) for weighted in (values, values - other)]
            for each in self._observables.values()
        ]
        near, noise = np.max(found, axis=0) if found else np.zeros((2, cut.open.sum()))
        allowed = self._tolerance / 4 / max(len(near), 1)
        return float(near.sum()), near > np.maximum(allowed, 3 * noise)

    def assess(
        self,
        space: Space,
        frame: Frame,
        values: Floats,
        other: Floats,
        factor: float,
        parts: Mapping[str, float],
        others: Mapping[str, float] | None = None,
    ) -> tuple[Estimate, Floats]:
        """The error in space is `factor` times the distance from `other`; `parts` are added to it.

        `others` are the errors in space of further results, of which the largest counts. Also
        returns the cells' shares of what refinement could remove.
        """
        mass, weight = survivors(self.space, values, self._tolerance)
        errors = measure(self.space, values / mass, other / mass).times(factor)
        negative = self.space.by_cell(np.maximum(-values, 0)) / mass
        # The negative part is within the true error, which therefore is at least that.
        least = float(total(space.comm, negative.sum()))
        found = {str(Cause.MESH): weight * max(errors.total, least), **(others or {})}
        shares = np.maximum(errors.shares, negative)
        for name, observable in self._observables.items():
            error, own = observable.error(values, factor * (values - other))
            found[f"the observable {name}"], shares = weight * error, np.maximum(shares, own)
        worst = max(found, key=lambda name: np.nan_to_num(found[name], nan=np.inf))
        parts = {**parts, worst: found[worst]}
        error = float(sum(parts.values()))
        estimate = Estimate(
            space,
            frame,
            self.observe(values),
            error if np.isfinite(error) else np.inf,
            max(parts, key=lambda name: parts[name]),
            errors.l1 * mass,
        )
        return estimate, weight * shares
