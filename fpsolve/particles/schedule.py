"""The steps between output times."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.particles.stepping import Leg
from fpsolve.problem.timetable import Timetable

RAMP = 0.5 ** np.arange(36, -1, -1)  # where the pieces of an eased first step end


@dataclass(frozen=True)
class Schedule:
    """No step passes a switch or a pulse. One that was given, not `chosen`, is kept if it can be.

    From a point in a corner, a bounce errs as much at any scale, and the error fades only with the
    ratio of the time to the first step. So that one may be `eased` into.
    """

    timetable: Timetable
    chosen: bool
    eased: bool = False

    @property
    def usual(self) -> float:
        """With a chosen step, a shorter piece of the timetable gets as many steps as this one."""
        return float(self.timetable.edges[-1] / (len(self.timetable.edges) - 1))

    def legs(self, times: Floats, step: float) -> list[list[Leg]]:
        """For each time, those that lead to it from the one before."""
        edges = self.timetable.edges
        usual = self.usual if self.chosen else 4 * step
        if len(edges) == 2:
            edges, usual = np.array([0, np.inf]), 1.0
        elif not self.chosen and not self.timetable.stepwise:
            short = np.diff(edges) < usual
            edges = edges[np.r_[True, short[1:] | short[:-1], True]]
        lengths = step * np.minimum(1, np.diff(edges) / usual)
        if self.eased:
            ramp = RAMP * min(lengths[0], edges[1] / 2)
            edges, lengths = np.r_[0, ramp, edges[1:]], np.r_[ramp, lengths]
        found = []
        for begin, end in pairwise([0.0, *times.tolist()]):
            first, last = np.searchsorted(edges, begin, "right"), np.searchsorted(edges, end)
            spans = pairwise([begin, *edges[first:last].tolist(), end])
            pieces = zip(spans, lengths[first - 1 : last + 1].tolist(), strict=False)
            found.append([leg for span, length in pieces for leg in _legs(*span, length)])
        return found


def _legs(begin: float, end: float, step: float) -> list[Leg]:
    """Whole steps, then a shorter one if they do not fill the span."""
    whole = int((end - begin) / step + 1e-9)
    rest = end - begin - whole * step
    legs = [Leg(begin, whole, step)] if whole > 0 else []
    if rest > 1e-9 * min(step, end - begin):
        legs.append(Leg(begin + whole * step, 1, rest))
    return legs
