"""M dq/dt + K q = 0 at the output times, with as few factorisations as the times allow."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from fpsolve.arrays import Floats, spread
from fpsolve.solvers.krylov import LARGEST_BASIS, Krylov
from fpsolve.spaces.space import Space

WIDEST_WINDOW = 1000  # the ratio of the last time to the first that one Krylov space serves
MOST_RESTARTS = 200  # between two output times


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
    """Sees the density on its way, at those of these times that the Krylov spaces get about right."""

    times: Floats
    see: Callable[[Floats], None]

    def offer(self, krylov: Krylov, start: float, end: float) -> None:
        spans = self.times[(self.times > start) & (self.times <= end)] - start
        if len(spans):
            coefficients, errors = krylov.solutions(spans, 2)
            for row in coefficients[errors < 0.2]:
                self.see(row @ krylov.basis[: krylov.size])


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
            spans = times - now
            spans = spans[spans <= max(spans[0], min(WIDEST_WINDOW * spans[0], reach))]
            # A shift far beyond the diffusion time would drown M in the rounding of K.
            wanted = min(np.sqrt(spans[0] * spans[-1]) / 7, reach / 20, space.diffusion_time)
            if not shift / 8 < wanted < 8 * shift:
                factors.close()
                shift = float(wanted)
                solve = factors.enter_context(space.shifted_solver(shift))
            krylov = Krylov(space, solve, shift, load)
            coefficients, errors = _converge(krylov, spans, tolerance, space.size)
            before = now
            if len(errors):
                frames = _frames(krylov, coefficients, error + errors)
                yield from frames
                last, now, times = frames[-1], times[len(frames) - 1], times[len(frames) :]
                reach, restarts = 4 * reach, 0
            else:  # where the drift dominates, one space does not reach even the first time
                span, last = _furthest(krylov, spans[0], tolerance, error)
                now, reach, restarts = (
                    now + span,
                    2 * span or min(spans[0], reach) / 16,
                    restarts + 1,
                )
            error = last.error
            if watch is not None:
                watch.offer(krylov, before, now)
            if restarts > MOST_RESTARTS or _has_blown_up(space, last.vector):
                yield from [Frame.of(krylov.basis[0].copy(), np.inf)] * len(times)
                return
            if len(errors) or span:
                load = space.mass(last.vector)


def _converge(krylov: Krylov, spans: Floats, tolerance: float, size: int) -> tuple[Floats, Floats]:
    """Grow the space, and return coefficients and errors for the leading spans that it serves."""
    stride = 4 if size < 30_000 else 2  # a check costs as much as a few small solves
    watched = np.array(spread(spans.tolist(), 8))
    while not krylov.exact and krylov.size < LARGEST_BASIS:
        krylov.grow()
        due = krylov.size >= 8 and krylov.size % stride == 0
        if due and all(krylov.solutions(t[None], stride)[1] <= tolerance / 2 for t in watched):
            break
    coefficients, errors = krylov.solutions(spans, stride)
    served = int(np.cumprod(errors <= tolerance).sum())
    return coefficients[:served], errors[:served]


def _furthest(krylov: Krylov, span: float, tolerance: float, error: float) -> tuple[float, Frame]:
    """The longest part of `span` that the space serves, which may be zero, and the density then."""
    fractions = 2.0 ** -np.arange(0.5, 12, 0.5)
    coefficients, errors = krylov.solutions(span * fractions, 4)
    served = np.flatnonzero(errors <= tolerance * np.maximum(fractions, 0.02))[:1]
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
    return not space.dot(np.abs(space.volumes), np.abs(vector)) < 1e6
