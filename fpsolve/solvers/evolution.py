"""The transient task: densities at output times, and their errors."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from fpsolve import journal
from fpsolve.arrays import Floats, spread
from fpsolve.meshing.cut import Cut
from fpsolve.parallel import total
from fpsolve.problem.formula import Formula
from fpsolve.problem.problem import Start
from fpsolve.problem.timetable import Timetable
from fpsolve.solvers.adaptivity import Finding, Survey
from fpsolve.solvers.assessment import Assessor, Cause, Estimate
from fpsolve.solvers.comparison import Comparison, blended
from fpsolve.solvers.course import SURVEY, VERIFICATION, Course
from fpsolve.solvers.frames import ROUNDING, Frame, Watch, never_rising, replenished
from fpsolve.solvers.lookout import Lookout
from fpsolve.solvers.numerics import Numerics
from fpsolve.solvers.transient import integrate_in_time
from fpsolve.spaces.loads import start_load
from fpsolve.spaces.operator import CUT
from fpsolve.spaces.space import Space

SURVEYED_FRAMES = 12
CARE = "care in time"
NOTED = SURVEY, VERIFICATION, CARE  # for checkpoints
SMALLEST_FLUX = 1e-2  # of mass / time: a smaller one has the absolute error that this would have


@dataclass(frozen=True, eq=False)
class _Solved:
    frames: list[Frame]
    fluxes: Floats  # (times, sinks)
    start_errors: Floats
    lookout: Lookout
    course: Course


@dataclass(eq=False)
class Evolution:
    """Two solves, a degree apart, are compared."""

    start: Start | None  # None if all of it is absorbed at once
    taken: Floats  # by each sink, at once
    times: Floats
    timetable: Timetable
    observables: Mapping[str, Formula]
    numerics: Numerics
    comparison: Comparison
    earliest: float  # from when on the density's way is watched
    _time_share: float = 0.2  # of the tolerance
    _last: _Solved | None = None
    _cut: Cut | None = None  # of the last round
    _long: bool = False  # beside the diffusion time of any cut so far

    def bare(self, space: Space, cut: Cut | None) -> list[Estimate]:
        assessor = Assessor(space, self.observables, self.numerics.tolerance)
        frames, fluxes, _ = self._frames(space, cut, None, 1.0, Course(None))
        return [
            Estimate(space, frame, assessor.observe(space.values(frame.vector)), fluxes=flux)
            for frame, flux in zip(frames, np.maximum(fluxes, 0), strict=True)
        ]

    def survey(self, space: Space, cut: Cut | None) -> Survey[Estimate]:
        if self._last is None:
            saved = journal.recall(CARE)
            self._time_share, self.earliest = saved or (self._time_share, self.earliest)
            journal.note(CARE, lambda: (self._time_share, self.earliest))
        # A flow that spreads carries the error in time far out, where it passes for a tail.
        if self._cut is not None and cut is not self._cut and space.equation.landscape is None:
            self._time_share = np.clip(2e-4, self._time_share / 4, self._time_share).item()
        self._cut = cut
        lower = self._solve(space, cut, self._slacks()[0], SURVEY)
        finding = self._finding(lower, self.comparison.gain(lower.lookout.decay))
        return Survey(finding, lambda: self._verify(lower, cut))

    def _slacks(self) -> tuple[float, float]:
        """The factors on the tolerance in time, for the lower degree and the higher."""
        if self.timetable.stepwise:  # a second opinion has a larger error in space to hide one in
            return 1.0 if self.comparison.chose else 3.0, 1.0
        # Runge-Kutta steps know only their local errors. So the comparison must show the rest.
        return (1.0, 1 / 5) if self.comparison.chose else (5.0, 1.0)

    def _finding(self, solved: _Solved, gain: float) -> Finding:
        finding = solved.lookout.finding(gain)
        blown_up = not np.isfinite(solved.frames[-1].error)
        return replace(finding, error=max(finding.error, 1.0)) if blown_up else finding

    def _frames(
        self, space: Space, cut: Cut | None, watch: Watch | None, slack: float, course: Course
    ) -> tuple[list[Frame], Floats, Floats]:
        """Also the fluxes, and the errors of the start's load."""
        tolerance, equation = self.numerics.tolerance, space.equation
        load = start_load(space, self.start, tolerance / 10)
        chance = tolerance / (1 + self.times[-1] / space.diffusion_time())
        # Putting a cut's outflow back keeps a long run stable. In a short one the flux allowed is
        # larger, and would raise a spike at a narrow start.
        self._long |= bool(self.times[-1] > 10 * space.diffusion_time())
        home = load.vector if self._long else None
        operator = replace(space.operator(cut), home=home).confined(
            load.highest_energy, chance * (ROUNDING if equation.drains else 1)
        )
        # The integrators measure in L2. In many dimensions, a widespread error has more L1.
        thinness = 2 * 1.5 ** (equation.dim - 4) if equation.dim > 3 else 1.0
        in_time = max(slack * tolerance * self._time_share / thinness, 1e-13)
        left = self.times[len(course.frames) :]
        for found in integrate_in_time(
            operator, load.vector, left, self.timetable, in_time, watch, course.reached
        ):
            course.add(found)
        frames = [replenished(frame, space, operator.returning) for frame in course.frames]
        frames = [
            replace(frame, taken=frame.taken + self.taken, error=frame.error * thinness)
            for frame in frames
        ]
        fluxes = np.zeros((len(frames), len(self.taken)))
        if equation.exits or equation.kills:
            frames = never_rising(((space, frame) for frame in frames), operator.returning)
            # At a switch, the flux is the one that led up to it.
            for flux, frame, time in zip(fluxes, frames, self.times * (1 - 1e-13), strict=True):
                flux[:] = space.dot(operator.at(time).sinks, frame.vector)
        return frames, fluxes, load.errors

    def _solve(self, space: Space, cut: Cut | None, slack: float, name: str) -> _Solved:
        if self._last and self._last.lookout.space.is_like(space) and self.timetable.stepwise:
            self._last.course.keep(name, slack * self._time_share)
            return self._last
        self._last = None
        end, watch = self.times[-1], None
        lookout = Lookout(space, cut, end, self.numerics.tolerance, self.timetable.samples(3))
        course = Course(lookout)
        course.keep(name, slack * self._time_share)
        if end > 0:
            # In many dimensions, a look costs as much as a step.
            counts = (10, 6) if space.equation.dim <= 3 else (4, 3)
            between = [
                np.geomspace(self.earliest, end, counts[0]),
                np.linspace(self.earliest, end, counts[1]),
            ]
            if space.equation.timed:  # a driven density may sharpen at any time
                between += [
                    self.timetable.samples(30),
                    np.array(spread(self.timetable.edges[1:].tolist(), 30)),
                ]
            times = np.unique(np.concatenate(between))
            watch = Watch(times[times >= self.earliest][:-1], lookout.see_passing)
        frames, fluxes, start_errors = self._frames(space, cut, watch, slack, course)
        for frame in spread(frames, SURVEYED_FRAMES):
            lookout.see(frame.vector)
        lookout.escaped = max(abs(frame.taken[CUT]) for frame in frames)
        lookout.in_time = frames[-1].error
        self._last = _Solved(frames, fluxes, start_errors, lookout, course)
        return self._last

    def _verify(self, lower: _Solved, cut: Cut | None) -> tuple[list[Estimate], Finding]:
        tolerance, space = self.numerics.tolerance, lower.lookout.space
        higher = self._solve(space.finer(), cut, self._slacks()[1], VERIFICATION)
        answer, other = self.comparison.order(lower, higher)
        factor = self.comparison.factor(lower.lookout, higher.lookout)
        assessor = Assessor(higher.lookout.space, self.observables, tolerance)
        common = answer.lookout.parts()
        common[Cause.START] = float(total(space.comm, answer.start_errors.sum()))
        estimates, shares = [], answer.start_errors
        tight = np.zeros(len(higher.lookout.cut_errors), bool)
        for index, (frame, second) in enumerate(zip(answer.frames, other.frames, strict=True)):
            opinion = assessor.values(other.lookout.space, second)
            values = assessor.values(answer.lookout.space, frame)
            near, close = assessor.near_ends(values, opinion, cut)
            in_time = frame.error if np.isfinite(second.error) else np.inf
            parts = common | {Cause.TIME: in_time, Cause.TAIL: near}
            fluxes, others = self._ledger(
                answer, other, index, assessor.space.integral(values), factor
            )
            estimate, own = assessor.assess(
                answer.lookout.space, frame, values, opinion, factor, parts, others
            )
            estimates.append(replace(estimate, fluxes=fluxes))
            shares, tight = np.maximum(shares, own), tight | close
        worst = max(estimates, key=lambda estimate: estimate.error or 0.0)
        error, predicted = worst.error or 0.0, self._finding(answer, 1.0)
        shares = blended(space, shares, predicted.shares)
        if error > tolerance:
            shares = shares + self._look_further(answer, worst, predicted.error)
        wider = answer.lookout.wider(predicted, worst, tight)
        return estimates, replace(predicted, error=error, shares=shares, wider=wider)

    def _ledger(
        self, answer: _Solved, other: _Solved, index: int, mass: float, factor: float
    ) -> tuple[Floats, dict[str, float]]:
        """The fluxes at one time, and the errors of those and of what the sinks took."""
        equation, time, errors = answer.lookout.space.equation, self.times[index], {}
        taken, fluxes = answer.frames[index].taken, answer.fluxes[index]
        slips = np.abs(taken - other.frames[index].taken) / np.maximum(taken, 1)
        # While a wall has all but nothing to take, its flux is hard to get, and of no weight.
        peaks = (np.abs(answer.fluxes) * self.times[:, None]).max(0)
        least = SMALLEST_FLUX * np.maximum(max(mass, ROUNDING / self.numerics.tolerance), peaks)
        gaps = np.abs(fluxes - other.fluxes[index])
        scales = np.maximum(np.abs(fluxes), least / (time or self.times[-1] or np.inf)) + 1e-300
        for sink, wall in enumerate(equation.exits):
            errors[f"what {wall.name} took"] = factor * slips[sink]
            errors[f"the flux through {wall.name}"] = (
                factor * gaps[sink] / scales[sink] * bool(time)
            )
        # At time 0 a start that touches a wall has no finite flux, and the two degrees differ.
        unknown = (gaps > self.numerics.tolerance * scales) & (time == 0)
        return np.where(unknown, np.nan, np.maximum(fluxes, 0)), errors

    def _look_further(self, answer: _Solved, worst: Estimate, predicted: float) -> Floats | float:
        """Tighten what else than the mesh may be at fault, and return further shares."""
        error, lookout = worst.error or 0.0, answer.lookout
        # Many restarts add up, and an observable in a tail, or a flux, needs more digits in time.
        if worst.cause not in (Cause.MESH, Cause.START, Cause.CUT, Cause.HIDDEN) and error < np.inf:
            most = 1e3 if self.timetable.stepwise else 5
            self._time_share /= min(2 * error / self.numerics.tolerance, most)
            self._last = None
        drives = lookout.carried or lookout.space.equation.timed or lookout.space.equation.exits
        if drives and error > 3 * predicted:  # made early on, or in time
            self.earliest, self._time_share = self.earliest / 3, self._time_share / 3
            self._last = None
        # Made at a barrier or a singular point, then.
        return lookout.remote_shares() if error > 5 * predicted and not lookout.carried else 0.0


def in_one_ledger(estimates: list[Estimate]) -> list[Estimate]:
    """Frames that were solved for on different meshes, with no rise in mass between those."""
    returning = estimates[0].space.operator().returning
    frames = never_rising(((each.space, each.frame) for each in estimates), returning)
    return [replace(each, frame=frame) for each, frame in zip(estimates, frames, strict=True)]
