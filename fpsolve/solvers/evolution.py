"""The transient task: densities at output times, and their errors."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from fpsolve.arrays import Floats, spread
from fpsolve.meshing.cut import OUTWARD, Cut
from fpsolve.meshing.features import hidden_features
from fpsolve.parallel import total
from fpsolve.problem.formula import Formula
from fpsolve.problem.problem import Start
from fpsolve.solvers.adaptivity import Finding, Survey
from fpsolve.solvers.assessment import Assessor, Estimate
from fpsolve.solvers.first_mesh import path_tolerance
from fpsolve.solvers.indicators import detail_metric, predict, relative_shares
from fpsolve.solvers.numerics import Numerics
from fpsolve.solvers.transient import Frame, Watch, integrate_in_time
from fpsolve.spaces.loads import start_load
from fpsolve.spaces.space import Space

SURVEYED_FRAMES = 16


@dataclass(eq=False)
class Evolution:
    start: Start
    times: Floats
    observables: Mapping[str, Formula]
    numerics: Numerics
    earliest: float = 0.0  # from when on the density's way is watched
    _time_share: float = 0.1  # of the tolerance

    def bare(self, space: Space) -> list[Estimate]:
        assessor = Assessor(space, self.observables, self.numerics.tolerance)
        return [
            Estimate(
                space,
                frame,
                assessor.observe(space.values(frame.vector)) if self.observables else {},
            )
            for frame in self._frames(space)[0]
        ]

    def survey(self, space: Space, cut: Cut | None) -> Survey:
        tolerance, last = self.numerics.tolerance, self.times[-1]
        look, on_the_way = _Look(space, cut, last), tolerance / path_tolerance(tolerance)
        watch = None
        if last > 0:
            first = self.earliest or self.times[0] / 8
            between = np.union1d(np.geomspace(first, last, 12), np.linspace(first, last, 8))
            watch = Watch(between, lambda vector: look.at(vector, on_the_way))
        frames, start_errors = self._frames(space, watch)
        for frame in spread(frames, SURVEYED_FRAMES):
            look.at(frame.vector, 1.0, reported=True)
        finding = look.finding(tolerance)
        if not np.isfinite(frames[-1].error):
            finding = replace(finding, error=max(finding.error, 1.0))
        return Survey(finding, lambda: self._verify(frames, start_errors, look, finding))

    def _frames(self, space: Space, watch: Watch | None = None) -> tuple[list[Frame], Floats]:
        tolerance = self.numerics.tolerance
        load, errors = start_load(space, self.start, tolerance / 10)
        in_time = max(tolerance * self._time_share, 1e-13)
        return list(integrate_in_time(space, load, self.times, in_time, watch)), errors

    def _verify(
        self, frames: list[Frame], start_errors: Floats, look: "_Look", predicted: Finding
    ) -> tuple[list[Estimate], Finding]:
        """Solve again at a neighbouring degree: above one that the user chose, and else below."""
        space, tolerance = look.space, self.numerics.tolerance
        above, decay = self.numerics.degree is not None, min(look.decay, 0.9)
        other = space.with_degree(space.degree + (1 if above else -1))
        # The errors of two degrees are nearly orthogonal, and the higher one's is `decay` of the other.
        factor = 1.3 / np.sqrt(1 - decay**2) * (1 if above else np.clip(1.5 * decay, 0.5, 1))
        assessor = Assessor(other if above else space, self.observables, tolerance)
        common = {
            "the start's integrals": float(total(space.comm, start_errors.sum())),
            "the cut across an infinite axis": float(look.cut_errors.sum()),
            "a well or barrier narrower than its cell": look.hidden_mass(),
        }
        estimates, shares = [], np.zeros(len(start_errors))
        for frame, second in zip(frames, self._frames(other)[0], strict=True):
            parts = common | {
                "the time steps": frame.error if np.isfinite(second.error) else np.inf
            }
            estimate, own = assessor.assess(
                space, frame, assessor.values(other, second), factor, parts
            )
            estimates.append(estimate)
            shares = np.maximum(shares, own)
        worst = max(estimates, key=lambda estimate: estimate.error or 0.0)
        error = worst.error or 0.0
        if worst.cause.startswith("the observable"):  # a tail needs more digits in time too
            self._time_share /= min(max(error / tolerance, 1), 1e3)
        shares = _normalised(space, shares + start_errors) + _normalised(space, predicted.shares)
        if error > 5 * predicted.error:  # the error was not made where it shows
            shares = shares + 2 * _normalised(space, look.relative)
        return estimates, replace(predicted, error=error, shares=shares)


class _Look:
    """Gathers, from the densities that it is shown, what refinement needs to know."""

    def __init__(self, space: Space, cut: Cut | None, duration: float) -> None:
        self.space, self.error, self.decay = space, 0.0, 0.0
        self.shares, self.relative, self._masses = np.zeros((3, len(space.partition.cells)))
        self._metrics: list[Floats] = []
        self._cut = cut if cut is not None and cut.open.any() else None
        self._nearness = np.empty((*space.weights.shape, 0))
        self._leaks = np.empty(0)
        if self._cut is not None:
            self._nearness = 2 * self._cut.nearness(space.points) * space.weights[..., None]
            self._leaks = _leak_factors(space, self._cut, duration)
        self.cut_errors, self._cut_noise = np.zeros((2, len(self._leaks)))
        energy, scale = space.equation.energy, space.equation.diffusion / 10
        self._hidden = hidden_features(energy, space.partition.cells, space.element.points, scale)

    def at(self, vector: Floats, weight: float, reported: bool = False) -> None:
        space, values = self.space, self.space.values(vector)
        errors, decay = predict(space, values)
        self.error = max(self.error, weight * errors.total)
        self.shares = np.maximum(self.shares, weight * errors.shares)
        self.relative = np.maximum(self.relative, relative_shares(space, values, errors.shares))
        self._masses = np.maximum(self._masses, np.vecdot(np.abs(values), space.weights))
        if reported:
            self.decay = max(self.decay, decay)
            self._metrics.append(detail_metric(space, values))
        if self._cut is not None:
            noise = errors.l1 / space.weights.sum(1) @ self._nearness.sum(1)
            near, noise = total(space.comm, [np.tensordot(values, self._nearness, 2), noise])
            if reported or errors.total < 0.1:
                self.cut_errors = np.maximum(self.cut_errors, np.abs(near) * self._leaks)
                self._cut_noise = np.maximum(self._cut_noise, noise)

    def hidden_mass(self) -> float:
        return float(total(self.space.comm, self._masses[self._hidden].sum()))

    def finding(self, tolerance: float) -> Finding:
        wider = None
        tight = self.cut_errors > np.maximum(
            tolerance / 4 / max(len(self._leaks), 1), 3 * self._cut_noise
        )
        if self._cut is not None and tight.any() and self.error < 0.1:
            sides = self._cut.open.copy()
            sides[self._cut.open] = tight
            wider = self._cut.widened(sides)
        shares = self.shares + self._masses * self._hidden
        return Finding(
            self.error + self.hidden_mass(), shares, np.mean(self._metrics, axis=0), wider
        )


def _leak_factors(space: Space, cut: Cut, duration: float) -> Floats:
    """By how much the mass that would leave through each open end may exceed the mass near it.

    If the energy falls again beyond an end, what crosses it does not come back.
    """
    energy, diffusion, factors = space.equation.energy, space.equation.diffusion, []
    inside = np.random.default_rng(0).uniform(*cut.ends.T, (2000, len(cut.ends)))
    for axis, end in np.argwhere(cut.open):
        distances = OUTWARD[end] * cut.widths[axis] * np.append(0, np.geomspace(0.02, 100, 30))
        probes = np.repeat(inside[None], len(distances), axis=0)
        probes[..., axis] = cut.ends[axis, end] + distances[:, None]
        lowest = np.fmin.reduce(energy(probes @ cut.axes), axis=1)
        strip = 0.15 * cut.widths[axis] / np.linalg.norm(np.linalg.inv(cut.axes)[:, axis])
        falls = (lowest[1:] < lowest[0] - diffusion).any()
        factors.append(max(1.0, diffusion * duration / strip**2) if falls else 1.0)
    return np.array(factors)


def _normalised(space: Space, shares: Floats) -> Floats:
    return shares / max(float(total(space.comm, shares.sum())), 1e-300)
