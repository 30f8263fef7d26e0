"""M dq/dt + K q = 0 at the output times, with as few factorisations as the times allow."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import pairwise

import numpy as np

from fpsolve.arrays import Floats, spread
from fpsolve.journal import pause
from fpsolve.problem.timetable import Timetable
from fpsolve.solvers.frames import ROUNDING, Frame, Watch, Waypoint, has_blown_up
from fpsolve.solvers.krylov import LARGEST_BASIS, Krylov
from fpsolve.solvers.runge_kutta import take_steps
from fpsolve.spaces.operator import Operator

WIDEST_WINDOW = 1000  # the ratio of the last time to the first that one Krylov space serves
MOST_RESTARTS = 1000  # between two output times
NOTHING = 1e-120  # less mass than this has squares that underflow


def integrate_in_time(
    operator: Operator,
    load: Floats,
    times: Floats,
    timetable: Timetable,
    tolerance: float,
    watch: Watch | None = None,
    begin: Waypoint | None = None,
) -> Iterator[Frame | Waypoint]:
    """The density at each of the rising times: from the load at time zero, or else from `begin`."""
    space = operator.space
    if begin is None:
        begin = Waypoint(0.0, Frame.of(load, np.zeros(len(operator.returning))))
    else:
        load = space.mass(begin.frame.vector)
    if len(times) and times[0] == 0:
        with operator.at(timetable.samples(1)[0]).shifted_solver(0.0) as project:
            yield Frame.of(project(load, 0.0), begin.frame.taken)
        times = times[1:]
    if not len(times):
        return
    if not timetable.stepwise:
        yield from take_steps(operator, load, begin, times, timetable.edges, tolerance, watch)
        return
    # No piece's own error may be as large as that of all of them.
    tolerance /= np.sqrt(len(timetable.edges) - 1)
    edges, before = timetable.edges, begin.frame
    for start, end in pairwise([begin.time, *edges[edges > begin.time].tolist()]):
        inside, times = times[times <= end] - start, times[times > end]
        # A time that is a rounding error after a switch is not worth a factorisation.
        early = int((inside <= 1e-12 * start).sum())
        yield from [before] * early
        later = None if watch is None else replace(watch, times=watch.times - start)
        spans, frozen = np.union1d(inside[early:], end - start), operator.at((start + end) / 2)
        wanted = len(inside) - early
        for each in _windows(frozen, load, before, spans, tolerance, later):
            if isinstance(each, Waypoint):
                yield replace(each, time=end if each.time == spans[-1] else start + each.time)
            else:
                if wanted > 0:
                    yield each
                before, wanted = each, wanted - 1
        load = space.mass(before.vector)


def _windows(
    operator: Operator,
    load: Floats,
    last: Frame,
    times: Floats,
    tolerance: float,
    watch: Watch | None,
) -> Iterator[Frame | Waypoint]:
    """With constant coefficients. `last` has the sinks' totals and the error so far."""
    space, slowest = operator.space, operator.space.diffusion_time(operator.time)
    now, shift, reach, restarts = 0.0, 0.0, np.inf, 0
    with ExitStack() as factors:
        while len(times):
            if not space.dot(space.ones, np.abs(load)) > NOTHING or np.isinf(last.error):
                yield from [Frame.of(np.zeros_like(load), last.taken, last.error)] * len(times)
                return
            spans, before = times - now, now
            spans = spans[spans <= max(spans[0], min(WIDEST_WINDOW * spans[0], reach))]
            # A shift far beyond the diffusion time would drown M in the rounding of K.
            wanted = min(np.sqrt(spans[0] * spans[-1]) / 7, reach / 30, slowest)
            if not shift / 3 < wanted < 3 * shift:
                factors.close()
                shift = float(wanted)
                solve = factors.enter_context(operator.shifted_solver(shift))
            krylov = Krylov(operator, solve, shift, load, tolerance)
            stride = LARGEST_BASIS if spans[0] > reach else 4 if space.size < 30_000 else 2
            _converge(krylov, spans, tolerance, stride, space.equation.dim)
            found = _judged(krylov, spans, min(stride, 4), tolerance)
            # So late, it is rounding that limits the accuracy, and shorter steps would not help.
            allowed = 1.0 if spans[0] > WIDEST_WINDOW * slowest else tolerance
            if served := int(np.cumprod(found[2] <= allowed).sum()):
                frames = _frames(krylov, last, *(each[:served] for each in found))
                yield from frames
                last, now, times = frames[-1], times[served - 1], times[served:]
                reach, restarts = 4 * reach, 0
            else:  # where the drift dominates, one space does not reach even the first time
                span, last = _furthest(krylov, spans[0], tolerance, last)
                now, restarts = now + span, restarts + 1
                reach = 2 * span or min(spans[0], reach, 30 * shift) / 16
            if watch is not None:
                _show(watch, krylov, before, now, carried=not served)
            hopeless = restarts > MOST_RESTARTS or reach < spans[0] * 1e-9
            if hopeless or has_blown_up(space, last.vector):
                yield from [Frame.of(krylov.basis[0].copy(), last.taken, np.inf)] * len(times)
                return
            if now > before:
                load = space.mass(last.vector)
                yield Waypoint(float(now), last)


def _converge(krylov: Krylov, spans: Floats, tolerance: float, stride: int, dim: int) -> None:
    """Grow the space, with a check every `stride` vectors."""
    watched, back = np.array(spread(spans.tolist(), 8)), min(stride, 4)
    # A solve's residual acts all through the span, unless even noise wipes it out.
    power = 0.5 if krylov.descends else 1.0
    accuracy, missing = tolerance * min(1, krylov.shift / spans[-1]) ** power, 1.0
    # Residuals are relative to the start, whose norm falls as t^(-d/4) while it diffuses.
    accuracy /= (1 + 28 * krylov.decay / dim) ** (dim / 4)
    while not krylov.exact and krylov.size < LARGEST_BASIS and missing > 0.7 * tolerance:
        pause(krylov.comm)
        # A late vector has a small part in the answer, so an iterative solver may stop early.
        krylov.grow(min(accuracy / missing, 0.1 ** (1 + 2 * power)))
        if krylov.size >= 2 * back + 2 and krylov.size % stride == 0:
            missing = min(1.0, krylov.solutions(watched, back)[2].max())


def _judged(
    krylov: Krylov, spans: Floats, back: int, tolerance: float
) -> tuple[Floats, Floats, Floats]:
    """`Krylov.solutions`, with no relative accuracy asked of what is lost in rounding."""
    coefficients, taken, errors = krylov.solutions(spans, back)
    weights = np.clip(np.nan_to_num(krylov.remains(coefficients) / ROUNDING, nan=1), tolerance, 1)
    return coefficients, taken, errors * weights


def _furthest(krylov: Krylov, span: float, tolerance: float, last: Frame) -> tuple[float, Frame]:
    """The longest part of `span` that the space serves, which may be zero, and the density then."""
    fractions = 2.0 ** -np.arange(0.5, 12, 0.5)
    found = _judged(krylov, span * fractions, 4, tolerance)
    served = np.flatnonzero(found[2] <= tolerance * np.maximum(fractions, 0.005))[:1]
    if not len(served):
        return 0.0, Frame.of(krylov.basis[0], last.taken, last.error)
    return span * fractions[served[0]], _frames(krylov, last, *(each[served] for each in found))[0]


def _frames(
    krylov: Krylov, last: Frame, coefficients: Floats, taken: Floats, errors: Floats
) -> list[Frame]:
    """Keep the densities or the basis, whichever is smaller."""
    basis = krylov.basis[: krylov.size]
    totals = last.taken + taken, (last.error + errors).tolist()
    if len(coefficients) < len(basis):
        return [Frame.of(*each) for each in zip(coefficients @ basis, *totals, strict=True)]
    basis = basis.copy()
    return [Frame(basis, *each) for each in zip(coefficients, *totals, strict=True)]


def _show(watch: Watch, krylov: Krylov, start: float, end: float, carried: bool) -> None:
    """A density that the drift carries far is seen early and often, to leave no gaps."""
    spans = watch.times[(watch.times > start) & (watch.times <= end)] - start
    if carried:
        spans = np.union1d(spans, (end - start) * np.arange(1, 7) / 6)
        spans = spans[start + spans >= watch.times[0] / 8]
    if end > start and len(spans):
        coefficients, _, errors = krylov.solutions(spans, 2)
        for row, error in zip(coefficients, errors.tolist(), strict=True):
            if error < 0.2:
                watch.see(row @ krylov.basis[: krylov.size], error, carried)
