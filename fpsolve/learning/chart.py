"""Coordinates in which a box has no edges, so that what is singular there becomes a tail."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from fpsolve.arrays import Bools, Floats

FARTHEST = 20.0  # on a finite axis, where it is 1e-89 of the width from the edge
FARTHEST_OPEN = 80.0  # on an infinite one, where it is at 1e34


@dataclass(frozen=True, eq=False)
class Chart:
    """w(u): the normal distribution function between two ends, exp from one, or else sinh."""

    ends: Floats  # (d, 2)

    @property
    def dim(self) -> int:
        return len(self.ends)

    @property
    def finite(self) -> Bools:
        return np.isfinite(self.ends).all(1)

    @property
    def reach(self) -> Floats:
        """The largest size of u along each axis."""
        return np.where(self.finite, FARTHEST, FARTHEST_OPEN)

    def __call__(self, places: Floats) -> tuple[Floats, Floats]:
        """The points w, strictly inside the box, and log |dw/du|, for u of shape (..., d)."""
        points, logs = np.empty_like(places), np.zeros(places.shape[:-1])
        for axis, (lower, upper) in enumerate(self.ends.tolist()):
            u = np.clip(places[..., axis], -self.reach[axis], self.reach[axis])
            if self.finite[axis]:
                gap = (upper - lower) * ndtr(-np.abs(u))
                w = np.where(u < 0, lower + gap, upper - gap)
                logs += np.log((upper - lower) / np.sqrt(2 * np.pi)) - u * u / 2
            elif np.isinf(lower) and np.isinf(upper):
                w = np.sinh(u)
                logs += np.log(np.cosh(u))
            else:
                w = lower + np.exp(u) if np.isinf(upper) else upper - np.exp(u)
                logs += u
            points[..., axis] = np.clip(w, np.nextafter(lower, upper), np.nextafter(upper, lower))
            logs[u != places[..., axis]] = -np.inf
        return points, logs

    def at_edge(self, places: Floats, points: Floats) -> Bools:
        """Whether a point is so near an end that what lies beyond it cannot be resolved."""
        found = np.zeros(len(points), bool)
        for axis, ends in enumerate(self.ends):
            found |= np.abs(places[:, axis]) > 0.9 * self.reach[axis]
            for end in ends[np.isfinite(ends)]:
                found |= np.abs(points[:, axis] - end) < 1e-14 * abs(end)
        return found

    def scatter(self, count: int, seed: int = 0, spread: float = 1.0) -> Floats:
        """Points that fill a finite box evenly, or crowd its edges with a larger `spread`."""
        normals = np.random.default_rng(seed).normal(size=(count, self.dim))
        return self(normals * spread * np.where(self.finite, 1, 1.5))[0]
