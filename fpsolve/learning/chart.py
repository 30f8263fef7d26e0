"""Coordinates in which a box has no edges, so that what is singular there becomes a tail."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from fpsolve.arrays import Bools, Floats

FARTHEST = 20.0  # on a finite axis, where it is 1e-89 of the width from the edge
FARTHEST_OPEN = 80.0  # on an infinite one, where it is at 1e34


@dataclass(frozen=True, eq=False)
class Chart:
    """w(u): the normal distribution function between two ends, exp from one, or else sinh."""

    ends: Floats  # (d, 2)
    scale: float = 1.0  # on a whole line, w = scale sinh(u) is nearly straight within this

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
                w = self.scale * np.sinh(u)
                logs += np.log(self.scale * np.cosh(u))
            else:
                w = lower + np.exp(u) if np.isinf(upper) else upper - np.exp(u)
                logs += u
            points[..., axis] = np.clip(w, np.nextafter(lower, upper), np.nextafter(upper, lower))
            logs[u != places[..., axis]] = -np.inf
        return points, logs

    def inverse(self, points: Floats) -> Floats:
        lower, upper = self.ends.T
        with np.errstate(all="ignore"):
            gap = np.minimum(points - lower, upper - points)
            between = ndtri(gap / (upper - lower)) * np.sign((lower + upper) / 2 - points)
            beyond = np.where(
                np.isinf(self.ends).all(1), np.arcsinh(points / self.scale), np.log(gap)
            )
        return np.clip(np.where(self.finite, between, beyond), -self.reach, self.reach)

    def derivatives(self, u: Floats) -> tuple[Floats, Floats, Floats]:
        """dw/du along each axis, and the first two derivatives of the logarithm of its size."""
        line, finite = np.isinf(self.ends).all(1), self.finite
        widths = np.where(finite, np.ptp(self.ends, axis=1), 0)
        half = np.exp(u) * np.where(np.isinf(self.ends[:, 1]), 1, -1)
        between = widths * np.exp(-u * u / 2) / np.sqrt(2 * np.pi)
        return (
            np.where(finite, between, np.where(line, self.scale * np.cosh(u), half)),
            np.where(finite, -u, np.where(line, np.tanh(u), 1)),
            np.where(finite, -1, line / np.cosh(u) ** 2),
        )

    def at_edge(self, places: Floats, points: Floats) -> Bools:
        """Whether a point is so near an end that what lies beyond it cannot be resolved."""
        found = np.zeros(len(points), bool)
        for axis, ends in enumerate(self.ends):
            found |= np.abs(places[:, axis]) > 0.9 * self.reach[axis]
            for end in ends[np.isfinite(ends)]:
                found |= np.abs(points[:, axis] - end) < 1e-14 * abs(end)
        return found

    def scatter(self, count: int) -> Floats:
        """Points that fill a finite box evenly, and lie within a few tens along an open axis."""
        normals = np.random.default_rng(0).normal(size=(count, self.dim))
        return Chart(self.ends)(normals * np.where(self.finite, 1, 1.5))[0]

    def survey(self, count: int) -> Floats:
        """The same, with some coordinates near the edges, and some at all scales around zero."""
        generator, shape = np.random.default_rng(1), (count, self.dim)
        kinds = generator.integers(4, size=shape)
        points = Chart(self.ends)(generator.normal(size=shape) * np.where(kinds == 0, 3, 1))[0]
        smaller = points * 10 ** generator.uniform(-4, 0, shape)
        inside = (self.ends[:, 0] < smaller) & (smaller < self.ends[:, 1])
        return np.where((kinds == 1) & inside, smaller, points)
