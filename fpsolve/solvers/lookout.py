"""What refinement needs to know of a solve, gathered from the densities that it passes."""

from collections.abc import Iterable

import numpy as np

from fpsolve.arrays import Bools, Floats
from fpsolve.journal import Tree
from fpsolve.meshing.beyond import look_beyond
from fpsolve.meshing.cut import Cut
from fpsolve.parallel import total
from fpsolve.solvers.adaptivity import Finding
from fpsolve.solvers.assessment import Cause, Estimate
from fpsolve.solvers.first_mesh import path_tolerance
from fpsolve.solvers.indicators import predict, relative_shares, slope_shares, survivors
from fpsolve.spaces.space import Space
from fpsolve.spaces.stored import by_cell, cell_keys

BY_CELL = "shares", "relative", "slopes", "masses"


class Lookout:
    """The energy is examined at `times`.

    `escaped` is the mass that flowed out through the cut, and `in_time` the integrator's error.
    """

    def __init__(
        self,
        space: Space,
        cut: Cut | None,
        duration: float,
        tolerance: float,
        times: Iterable[float] = (0.0,),
        steady: bool = False,
    ) -> None:
        self._tolerance, self.carried = tolerance, False
        self.escaped, self.in_time = 0.0, 0.0
        self.space, self.decay, self._error = space, 0.0, 0.0
        cells = space.cell_volumes
        self._shares, self._relative, self._slopes, self._masses = np.zeros((4, len(cells)))
        self._metrics: list[Floats] = []
        self._cut = cut if cut is not None and cut.open.any() else None
        self._leaks = np.empty(0)
        if self._cut is not None:
            self._strips = space.strips(self._cut)
            halfway, reach = space.equation.at(duration / 2), np.inf if steady else duration
            self._leaks, self._distances, _ = look_beyond(halfway, self._cut, duration, reach)
        self.cut_errors, self._cut_noise = np.zeros((2, len(self._leaks)))
        self._hidden, self._kinked = np.zeros((2, len(cells)), bool)
        for equation in map(space.equation.at, times):
            hidden, kinked = space.irregular(equation)
            self._hidden, self._kinked = self._hidden | hidden, self._kinked | kinked

    def state(self) -> Tree:
        """What it has seen."""
        cells = {name: by_cell(self.space, getattr(self, f"_{name}")) for name in BY_CELL}
        seen = self._error, self.decay, self.carried, self._metrics
        return cells | {"seen": seen, "cut": (self.cut_errors, self._cut_noise)}

    def restore(self, state: Tree) -> None:
        for name in BY_CELL:
            setattr(self, f"_{name}", state[name].at(cell_keys(self.space)))
        self._error, self.decay, self.carried, self._metrics = state["seen"]
        self.cut_errors, self._cut_noise = state["cut"]

    def see_passing(self, vector: Floats, in_time: float, carried: bool) -> None:
        """Between output times errors count for less, though those carried along add up."""
        self.carried |= carried
        weight = self._tolerance / path_tolerance(self._tolerance)
        self.see(vector, weight ** (0.5 if carried else 1), in_time)

    def see(self, vector: Floats, weight: float = 1.0, in_time: float | None = None) -> None:
        """`in_time` is the time steps' error in a density that is not reported."""
        reported = in_time is None
        space, values = self.space, self.space.values(vector)
        mass, worth = survivors(space, values, self._tolerance)
        values, weight = values / mass, weight * worth
        errors, decay = predict(space, values)
        self._error = max(self._error, weight * errors.total)
        self._shares = np.maximum(self._shares, weight * errors.shares)
        relative = worth * relative_shares(space, values, errors.shares)
        self._relative = np.maximum(self._relative, relative)
        self._slopes = np.maximum(
            self._slopes, slope_shares(space, errors.times(weight * mass**0.5))
        )
        self._masses = np.maximum(self._masses, worth * space.by_cell(np.abs(values)))
        if reported:
            # A kink in a cell makes the error fall slowly with the degree, however smooth it looks.
            rough = total(space.comm, self._masses[self._kinked].sum()) > self._tolerance
            self.decay = max(self.decay, decay * (worth == 1), 0.9 * float(rough))
            self._metrics.append(space.detail_metric(values))
        if self._cut is not None:
            near = 2 * space.near_ends(values, self._cut)
            noise = total(space.comm, 2 * errors.l1 @ self._strips)
            if in_time is None:
                self._cut_noise = np.maximum(self._cut_noise, noise)
            else:  # only what stands out from the density's own errors
                near = np.maximum(near - 3 * noise - 2 * in_time, 0)
            near = worth * np.abs(near) * self._leaks
            if reported and not space.equation.descends:
                near = near * _leverage(space, self._cut, values)
            self.cut_errors = np.maximum(self.cut_errors, near)

    def parts(self) -> dict[str, float]:
        """Of the error: those that a second solve does not show."""
        cut = float(self.cut_errors.sum()) + 2 * self.escaped  # missed there, and extra elsewhere
        return {
            Cause.CUT: cut,
            Cause.HIDDEN: self._hidden_mass(),
            Cause.SOLVER: self.space.unsolved,
        }

    def remote_shares(self) -> Floats:
        """For an error that shows elsewhere than it is made: at a barrier, or a singular point."""
        kinds = [self._relative, self._slopes if self.space.equation.exits else self._relative]
        sums = total(self.space.comm, np.sum(kinds, axis=1))
        return (1 / np.maximum(sums, 1e-300)) @ kinds

    def wider(self, predicted: Finding, worst: Estimate, tight: Bools) -> Cut | None:
        """The next cut, once the error is known. Others have found some ends `tight`."""
        if (
            worst.cause == Cause.CUT
            and self._tolerance < (worst.error or 0.0) < 10 * self._tolerance
        ):
            tight = np.ones_like(tight)
        if self._cut is None or not tight.any():
            return predicted.wider
        return self._cut.widened_at(tight, 0.12, self._distances * (worst.cause == Cause.CUT))

    def _hidden_mass(self) -> float:
        """In the cells where the energy has a feature that their quadrature points miss."""
        return float(total(self.space.comm, self._masses[self._hidden].sum()))

    def finding(self, gain: float) -> Finding:
        """`gain` is the error of the answer over that of the densities seen."""
        tolerance = self._tolerance
        wider, allowed = None, tolerance / 4 / max(len(self._leaks), 1)
        # A flow carries the errors of the bulk out to the cut.
        carried = 0.0 if self.space.equation.landscape else max(self._error, self.in_time)
        tight = self.cut_errors > np.maximum(max(allowed, carried), 3 * self._cut_noise)
        if self._cut is not None and self._cut.snug:  # each end's share is too little to go by
            tight &= self.cut_errors.sum() > tolerance / 2.5
        if self.escaped > max(tolerance, 30 * self._error) and not tight.any():
            tight = self.cut_errors >= self.cut_errors.max() / 30
        if self._cut is not None and tight.any() and self._error < 0.1:
            by = 0.25 if self.cut_errors.max() + self.escaped < 100 * tolerance else 1.0
            wider = self._cut.widened_at(tight, by, self._distances)
        error = gain * self._error + self._hidden_mass()
        shares = gain * self._shares + self._masses * self._hidden
        return Finding(error, shares, np.mean(self._metrics, axis=0), self.decay, wider)


def _leverage(space: Space, cut: Cut, values: Floats) -> Floats:
    """A noise that grows outwards makes heavy tails, which weigh on the covariance."""
    _, mean, covariance = space.moments(values)
    inverse = np.linalg.inv(cut.axes)
    variances = np.abs(np.vecdot(inverse.T @ covariance, inverse.T))[:, None]
    squares = np.nan_to_num((cut.ends - (mean @ inverse)[:, None]) ** 2 / variances)
    return np.clip(squares[cut.open] / 30, 1, 100)
