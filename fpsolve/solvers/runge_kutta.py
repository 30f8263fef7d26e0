"""M dq/dt + K(t) q = 0 by adaptive, L-stable steps.

The scheme is SDIRK4 of Hairer and Wanner (Solving Ordinary Differential Equations II, IV.6). It has
no explicit stage, so it starts from a load, and never evaluates K at the start of a step.
"""

from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.solvers.frames import ROUNDING, Frame, Watch, Waypoint, has_blown_up, size_of
from fpsolve.spaces.operator import Operator, Solve

GAMMA = 1 / 4
STAGES = np.array(
    [
        [GAMMA, 0, 0, 0, 0],
        [1 / 2, GAMMA, 0, 0, 0],
        [17 / 50, -1 / 25, GAMMA, 0, 0],
        [371 / 1360, -137 / 2720, 15 / 544, GAMMA, 0],
        [25 / 24, -49 / 48, 125 / 16, -85 / 12, GAMMA],
    ]
)
NODES, WEIGHTS = STAGES.sum(1), STAGES[-1]
ESTIMATE = WEIGHTS - np.array([59 / 48, -17 / 96, 225 / 32, -85 / 12, 0])
PESSIMISM = 4.0  # the estimate is that of a third-order step, and the step has order four


def take_steps(
    operator: Operator,
    load: Floats,
    begin: Waypoint,
    times: Floats,
    edges: Floats,
    tolerance: float,
    watch: Watch | None,
) -> Iterator[Frame | Waypoint]:
    """The density at each time. No step passes one of the `edges`, or spans the gap between two."""
    space, stops = operator.space, np.union1d(times, edges[edges > begin.time])
    now, wanted, taken = begin.time, begin.step or stops[0] * 1e-3, begin.frame.taken
    with ExitStack() as factors:
        stepper = _Stepper(operator, load, factors, tolerance)
        if now:
            stepper.sound = stepper.vector = begin.frame.vector
        for stop in stops.tolist():
            longest = np.diff(edges)[np.searchsorted(edges, stop) - 1] / 2
            while stop - now > 1e-13 * stop:
                count = np.ceil((stop - now) / min(wanted, longest) - 1e-6)
                step = (stop - now) / count
                vector, gains, error = stepper.attempt(now, step, stop * (1 - 2e-14))
                ratio = error / (PESSIMISM * tolerance)
                # No step resolves all the modes of a point mass, and the next ones damp them.
                if accepted := ratio <= 1 or (not now and step <= 1e-6 * stops[0]):
                    stepper.accept(vector, step)
                    before, now = now, stop if count == 1 else now + step
                    taken = taken + gains
                    if watch is not None and np.diff(np.searchsorted(watch.times, [before, now])):
                        watch.see(vector, tolerance, False)
                if (accepted and has_blown_up(space, vector)) or step < 1e-15 * now:
                    yield from [Frame.of(stepper.sound, taken, np.inf)] * int((times >= stop).sum())
                    return
                best = step * np.clip(0.85 * np.nan_to_num(ratio + 1e-9, nan=1e9) ** -0.25, 0.1, 5)
                # A new length costs a factorisation, so it grows only when it can by much.
                if not accepted or best < 0.9 * step or best > 1.3 * wanted:
                    wanted = best
                if accepted and now < stop:
                    yield Waypoint(now, Frame.of(stepper.vector, taken), wanted)
            frame = Frame.of(stepper.vector, taken, tolerance / 2)
            if stop in times:
                yield frame
            yield Waypoint(now, frame, wanted)


class _Stepper:
    """Solves each stage by corrections, with factors that are renewed when those get slow."""

    def __init__(self, operator: Operator, load: Floats, factors: ExitStack, tolerance: float):
        self._operator, self._space, self._factors = operator, operator.space, factors
        self._load, self._tolerance = load, tolerance
        self.vector, self._slope = np.zeros((2, len(load)))
        self.sound = self.vector  # the last density but one
        self._shift = 0.0  # of the factors, of which there are none yet
        self._solve: Solve

    def attempt(self, now: float, step: float, latest: float) -> tuple[Floats, Floats, float]:
        """The density after the step, what the sinks took, and the relative error."""
        space, shift = self._space, GAMMA * step
        rates, fluxes = np.empty((len(NODES), len(self._load))), []
        slope = self._slope
        for stage, node in enumerate(NODES.tolist()):
            operator = self._operator.at(min(now + node * step, latest))
            load = self._load - step * STAGES[stage, :stage] @ rates[:stage]
            vector = self._stage(operator, shift, load, self.vector + node * step * slope)
            rates[stage] = (load - space.mass(vector)) / shift
            slope = (vector - self.vector) / (node * step)
            fluxes.append(space.dot(operator.sinks, vector))
        # One more solve keeps the stiff modes, which are damped anyway, out of the estimate.
        missed = self._solve(step * ESTIMATE @ rates, 1e-2)
        squares = [space.dot(space.mass(each), each) + 1e-300 for each in (missed, vector)]
        error = np.sqrt(squares[0] / squares[1]) * min(1, size_of(space, vector) / ROUNDING)
        return vector, step * WEIGHTS @ fluxes, float(max(error, *np.abs(step * ESTIMATE @ fluxes)))

    def accept(self, vector: Floats, step: float) -> None:
        self._slope = (vector - self.vector) / step * self.vector.any()
        self.sound, self.vector, self._load = self.vector, vector, self._space.mass(vector)

    def _stage(self, operator: Operator, shift: float, load: Floats, guess: Floats) -> Floats:
        vector, accuracy = None, self._tolerance / 100
        if 0.85 * self._shift < shift < 1.15 * self._shift:
            vector = self._corrected(operator, shift, load, guess, accuracy)
        if vector is None:
            self._factors.close()
            self._shift = shift
            self._solve = self._factors.enter_context(operator.shifted_solver(shift))
            vector = self._solve(load, accuracy / 10)
        return operator.balanced(vector, shift, load)

    def _corrected(
        self, operator: Operator, shift: float, load: Floats, vector: Floats, accuracy: float
    ) -> Floats | None:
        space, last = self._space, np.inf
        for _ in range(6):
            change = self._solve(load - space.mass(vector) - shift * operator.product(vector), 1e-2)
            vector = vector + change
            size = size_of(space, change) / max(size_of(space, vector), ROUNDING)
            contraction = size / last if last < np.inf else 0.3
            if size * contraction <= accuracy and contraction < 0.5:
                return vector
            if not contraction <= 0.3:
                break
            last = size
        return None
