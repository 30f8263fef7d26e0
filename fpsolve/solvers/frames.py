"""What the integrators in time yield, and who watches them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from fpsolve.arrays import Bools, Floats
from fpsolve.spaces.operator import CUT
from fpsolve.spaces.space import Space

ROUNDING = 1e-12  # of the initial mass: no error below this is asked for, however little is left


@dataclass(frozen=True, eq=False)
class Frame:
    """A density as a combination of vectors, which the frames of one window share."""

    basis: Floats
    coefficients: Floats
    taken: Floats  # by each sink, so far
    error: float = 0.0  # relative, from the integration in time

    @classmethod
    def of(cls, vector: Floats, taken: Floats, error: float = 0.0) -> "Frame":
        return cls(vector[None], np.ones(1), taken, error)

    @property
    def vector(self) -> Floats:
        return self.coefficients @ self.basis


@dataclass(frozen=True, eq=False)
class Waypoint:
    """From here an integration can go on. It comes after the frames up to its time."""

    time: float
    frame: Frame
    step: float = 0.0  # the next one, for Runge-Kutta


@dataclass(frozen=True, eq=False)
class Watch:
    """Sees the density on its way, at about these times."""

    times: Floats
    see: Callable[[Floats, float, bool], None]  # the vector, its error, and whether it is carried


def size_of(space: Space, vector: Floats) -> float:
    """About its L1 norm."""
    return float(space.dot(np.abs(space.volumes), np.abs(vector)))


def has_blown_up(space: Space, vector: Floats) -> bool:
    """A Galerkin solution on a mesh that is far too coarse for the drift can grow without bound."""
    return not size_of(space, vector) < 30


def replenished(frame: Frame, space: Space, returning: Bools) -> Frame:
    """Scaled up for what flowed out through the cut, unless that was put back."""
    if returning[CUT] or not frame.taken[CUT]:
        return frame
    lost = frame.taken[:CUT][~returning[:CUT]].sum()
    kept = float(space.dot(space.volumes, frame.vector) + lost)
    scale, gap = 1 / max(kept, ROUNDING), abs(kept + float(frame.taken[CUT]) - 1)
    taken = np.append(scale * frame.taken[:CUT], frame.taken[CUT])
    return Frame(frame.basis, scale * frame.coefficients, taken, frame.error + gap)


def never_rising(frames: Iterable[tuple[Space, Frame]], returning: Bools) -> list[Frame]:
    """The nearest frames in which no sink gives back, and the mass does not rise.

    High-order elements have no maximum principle, so a flux that is zero may come out a little
    below. What this changes, and any gap in the balance, is added to each frame's error.
    """
    mass, taken, mended = 1.0, np.zeros(len(returning)), []
    returning = np.append(returning[:CUT], True)  # the frames are replenished
    for space, frame in frames:
        found = float(space.dot(space.volumes, frame.vector))
        left = min(max(found, 0.0), mass)
        gains = np.maximum(frame.taken - taken, 0)
        lost = np.where(returning, 0, gains)
        if not lost.any():  # there is nowhere for it to have gone
            left = mass if mass > ROUNDING else left
        else:
            gains = np.where(returning, gains, lost * ((mass - left) / lost.sum()))
        mass, taken = left, taken + gains
        change = np.abs(taken - frame.taken).max() + abs(left - found)
        coefficients = frame.coefficients * (left / found if found else 1.0)
        error = frame.error + float(change)
        mended.append(replace(frame, coefficients=coefficients, taken=taken, error=error))
    return mended
