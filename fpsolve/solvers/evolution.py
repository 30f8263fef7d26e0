"""The transient task: densities at output times, and their errors."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from fpsolve.arrays import Floats, spread
from fpsolve.meshing.cut import Cut
from fpsolve.parallel import total
from fpsolve.problem.formula import Formula
from fpsolve.problem.problem import Start
from fpsolve.solvers.adaptivity import Finding, Survey
from fpsolve.solvers.assessment import Assessor, Estimate
from fpsolve.solvers.lookout import Lookout
from fpsolve.solvers.numerics import Numerics
from fpsolve.solvers.transient import Frame, Watch, integrate_in_time
from fpsolve.spaces.loads import start_load
from fpsolve.spaces.space import Space

SURVEYED_FRAMES = 12
SAFETY = 1.4


@dataclass(frozen=True, eq=False)
class _Solved:
    frames: list[Frame]
    start_errors: Floats
    lookout: Lookout


@dataclass(eq=False)
class Evolution:
    """Two solves, a degree apart, are compared. The higher is the answer, unless the user chose."""

    start: Start
    times: Floats
    observables: Mapping[str, Formula]
    numerics: Numerics
    earliest: float = 0.0  # from when on the density's way is watched
    _time_share: float = 0.2  # of the tolerance
    _last: _Solved | None = None

    def bare(self, space: Space, cut: Cut | None) -> list[Estimate]:
        assessor = Assessor(space, self.observables, self.numerics.tolerance)
        return [
            Estimate(space, frame, assessor.observe(space.values(frame.vector)))
            for frame in self._frames(space, cut, None, 1.0)[0]
        ]

    def survey(self, space: Space, cut: Cut | None) -> Survey:
        # A solve that is only compared with has a larger error in space to hide its time steps in.
        lower = self._solve(space, cut, slack=3.0 if self.numerics.degree is None else 1.0)
        return Survey(self._finding(lower, self._gain(lower)), lambda: self._verify(lower, cut))

    def _gain(self, solved: _Solved) -> float:
        """The answer's error over that of the lower degree."""
        if self.numerics.degree is not None:
            return 1.0
        return float(np.clip(solved.lookout.decay, 0.25, 1))

    def _finding(self, solved: _Solved, gain: float) -> Finding:
        finding = solved.lookout.finding(gain)
        blown_up = not np.isfinite(solved.frames[-1].error)
        return replace(finding, error=max(finding.error, 1.0)) if blown_up else finding

    def _frames(
        self, space: Space, cut: Cut | None, watch: Watch | None, slack: float
    ) -> tuple[list[Frame], Floats]:
        tolerance = self.numerics.tolerance
        load = start_load(space, self.start, tolerance / 10)
        space = space.confined(
            load.highest_energy, tolerance / (1 + self.times[-1] / space.diffusion_time), cut
        )
        in_time = max(slack * tolerance * self._time_share, 1e-13)
        return list(integrate_in_time(space, load.vector, self.times, in_time, watch)), load.errors

    def _solve(self, space: Space, cut: Cut | None, slack: float = 1.0) -> _Solved:
        if self._last is not None:
            known = self._last.lookout.space
            if known.partition is space.partition and known.degree == space.degree:
                return self._last
        self._last, end = None, self.times[-1]
        lookout, watch = Lookout(space, cut, end, self.numerics.tolerance), None
        if end > 0:
            first = self.earliest or self.times[0] / 8
            between = np.union1d(np.geomspace(first, end, 10), np.linspace(first, end, 6))
            watch = Watch(between[:-1], lookout.see_passing)
        frames, start_errors = self._frames(space, cut, watch, slack)
        for frame in spread(frames, SURVEYED_FRAMES):
            lookout.see(frame.vector)
        self._last = _Solved(frames, start_errors, lookout)
        return self._last

    def _verify(self, lower: _Solved, cut: Cut | None) -> tuple[list[Estimate], Finding]:
        tolerance, space = self.numerics.tolerance, lower.lookout.space
        higher = self._solve(space.with_degree(space.degree + 1), cut)
        answer, other = (higher, lower) if self.numerics.degree is None else (lower, higher)
        # The two errors are nearly orthogonal, and the higher degree's is `decay` of the other.
        decay = min(max(lower.lookout.decay, higher.lookout.decay), 0.9)
        factor = SAFETY * self._gain(higher) / np.sqrt(1 - decay**2)
        assessor = Assessor(higher.lookout.space, self.observables, tolerance)
        common = {
            "the start's integrals": float(total(space.comm, answer.start_errors.sum())),
            "the cut across an infinite axis": float(answer.lookout.cut_errors.sum()),
            "a well or barrier narrower than its cell": answer.lookout.hidden_mass(),
        }
        estimates, shares = [], answer.start_errors
        nearness = higher.lookout.nearness
        tight = np.zeros(nearness.shape[-1], bool)
        for frame, second in zip(answer.frames, other.frames, strict=True):
            opinion = assessor.values(other.lookout.space, second)
            values = assessor.values(answer.lookout.space, frame)
            near, noise = assessor.near_ends(values, opinion, nearness)
            tight |= near > np.maximum(tolerance / 4 / max(len(near), 1), 3 * noise)
            parts = common | {
                "the time steps": frame.error if np.isfinite(second.error) else np.inf,
                "an observable's tail beyond the cut": float(near.sum()),
            }
            estimate, own = assessor.assess(
                answer.lookout.space, frame, values, opinion, factor, parts
            )
            estimates.append(estimate)
            shares = np.maximum(shares, own)
        worst = max(estimates, key=lambda estimate: estimate.error or 0.0)
        error, predicted = worst.error or 0.0, self._finding(answer, 1.0)
        # Many restarts add up, and an observable in a tail needs more digits in time too.
        if (
            worst.cause.startswith(("the observable", "an observable", "the time"))
            and tolerance < error < np.inf
        ):
            self._time_share, self._last = self._time_share / min(2 * error / tolerance, 1e3), None
        if answer.lookout.carried and error > 3 * predicted.error:  # made early on, or in time
            self.earliest, self._time_share, self._last = (
                self.earliest / 3,
                self._time_share / 3,
                None,
            )
        shares = _normalised(space, shares) + _normalised(space, predicted.shares)
        if error > 5 * predicted.error and not answer.lookout.carried:  # made at a barrier, then
            shares = shares + 2 * _normalised(space, answer.lookout.relative)
        wider = cut.widened_at(tight, 0.12) if cut is not None and tight.any() else predicted.wider
        return estimates, replace(predicted, error=error, shares=shares, wider=wider)


def _normalised(space: Space, shares: Floats) -> Floats:
    return shares / max(float(total(space.comm, shares.sum())), 1e-300)
