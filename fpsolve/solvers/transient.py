"""M dq/dt + K q = 0 at the output times, with as few factorisations as the times allow."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from fpsolve.arrays import Floats, spread
from fpsolve.solvers.krylov import LARGEST_BASIS, Krylov
from fpsolve.spaces.space import Space

WIDEST_WINDOW = 1000  # the ratio of the last time to the first that one Krylov space serves
MOST_RESTARTS = 1000  # between two output times


@dataclass(frozen=True, eq=False)
class Frame:
    """A density as a combination of vectors, which the frames of one window share."""

    basis: Floats
    coefficients: Floats
    error: float = 0.0  # relative, from the integration in time

    @classmethod
    def of(cls, vector: Floats, error: float = 0.0) -> "Frame":
        return cls(vector[None], np.ones(1), error)

    @property
    def vector(self) -> Floats:
        return self.coefficients @ self.basis


@dataclass(frozen=True, eq=False)
class Watch:
    """Sees the density on its way, at those of these times that a Krylov space gets about right."""

    times: Floats
    see: Callable[[Floats, float, bool], None]  # the vector, its error, and whether it is carried

    def offer(self, krylov: Krylov, start: float, end: float, carried: bool) -> None:
        """A density that the drift carries far is seen early and often, to leave no gaps."""
        spans = self.times[(self.times > start) & (self.times <= end)] - start
        if carried:
            spans = np.union1d(spans, (end - start) * np.arange(1, 7) / 6)
            spans = spans[start + spans >= self.times[0] / 8]
        if end > start and len(spans):
            coefficients, errors = krylov.solutions(spans, 2)
            for row, error in zip(coefficients, errors.tolist(), strict=True):
                if error < 0.2:
                    self.see(row @ krylov.basis[: krylov.size], error, carried)


def integrate_in_time(
    space: Space, load: Floats, times: Floats, tolerance: float, watch: Watch | None = None
) -> Iterator[Frame]:
    """The density at each of the rising times, from the load at time zero."""
    if times[0] == 0:
        with space.shifted_solver(0.0) as project:
            yield Frame.of(project(load))
        times = times[1:]
    now, error, shift, reach, restarts = 0.0, 0.0, 0.0, np.inf, 0
    with ExitStack() as factors:
        while len(times):
            spans, before = times - now, now
            spans = spans[spans <= max(spans[0], min(WIDEST_WINDOW * spans[0], reach))]
            # A shift far beyond the diffusion time would drown M in the rounding of K.
            wanted = min(np.sqrt(spans[0] * spans[-1]) / 7, reach / 30, space.diffusion_time)
            if not shift / 3 < wanted < 3 * shift:
                factors.close()
                shift = float(wanted)
                solve = factors.enter_context(space.shifted_solver(shift))
            krylov = Krylov(space, solve, shift, load)
            stride = LARGEST_BASIS if spans[0] > reach else 4 if space.size < 30_000 else 2
            coefficients, errors = _converge(krylov, spans, tolerance, stride)
            # So late, it is rounding that limits the accuracy, and shorter steps would not help.
            allowed = 1.0 if spans[0] > WIDEST_WINDOW * space.diffusion_time else tolerance
            if served := int(np.cumprod(errors <= allowed).sum()):
                frames = _frames(krylov, coefficients[:served], error + errors[:served])
                yield from frames
                last, now, times = frames[-1], times[served - 1], times[served:]
                reach, restarts = 4 * reach, 0
            else:  # where the drift dominates, one space does not reach even the first time
                span, last = _furthest(krylov, spans[0], tolerance, error)
                now, restarts = now + span, restarts + 1
                reach = 2 * span or min(spans[0], reach, 30 * shift) / 16
            error = last.error
            if watch is not None:
                watch.offer(krylov, before, now, carried=not served)
            hopeless = restarts > MOST_RESTARTS or reach < spans[0] * 1e-9
            if hopeless or _has_blown_up(space, last.vector):
                yield from [Frame.of(krylov.basis[0].copy(), np.inf)] * len(times)
                return
            if now > before:
                load = space.mass(last.vector)


def _converge(
    krylov: Krylov, spans: Floats, tolerance: float, stride: int
) -> tuple[Floats, Floats]:
    """Grow the space, with a check every `stride` vectors. Returns coefficients and errors."""
    watched, back = np.array(spread(spans.tolist(), 8)), min(stride, 4)
    accuracy, missing = tolerance * min(1, np.sqrt(krylov.shift / spans[-1])), 1.0
    while not krylov.exact and krylov.size < LARGEST_BASIS and missing > 0.7 * tolerance:
        # A late vector has a small part in the answer, so an iterative solver may stop early.
        krylov.grow(min(accuracy / missing, 1e-2))
        if krylov.size >= 2 * back + 2 and krylov.size % stride == 0:
            missing = min(1.0, krylov.solutions(watched, back)[1].max())
    return krylov.solutions(spans, back)


def _furthest(krylov: Krylov, span: float, tolerance: float, error: float) -> tuple[float, Frame]:
    """The longest part of `span` that the space serves, which may be zero, and the density then."""
    fractions = 2.0 ** -np.arange(0.5, 12, 0.5)
    coefficients, errors = krylov.solutions(span * fractions, 4)
    served = np.flatnonzero(errors <= tolerance * np.maximum(fractions, 0.005))[:1]
    if not len(served):
        return 0.0, Frame.of(krylov.basis[0], error)
    frame = _frames(krylov, coefficients[served], error + errors[served])[0]
    return span * fractions[served[0]], frame


def _frames(krylov: Krylov, coefficients: Floats, errors: Floats) -> list[Frame]:
    """Keep the densities or the basis, whichever is smaller."""
    basis = krylov.basis[: krylov.size]
    if len(coefficients) < len(basis):
        return [Frame.of(*pair) for pair in zip(coefficients @ basis, errors.tolist(), strict=True)]
    basis = basis.copy()
    return [Frame(basis, *pair) for pair in zip(coefficients, errors.tolist(), strict=True)]


def _has_blown_up(space: Space, vector: Floats) -> bool:
    """A Galerkin solution on a mesh that is far too coarse for the drift can grow without bound."""
    return not space.dot(np.abs(space.volumes), np.abs(vector)) < 30
