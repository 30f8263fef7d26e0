"""Products of Gauss's rules, for a smooth density whose thin arms fill a small part of its box.

Lattices in a mixture resolve such a density only as 1 / nodes. A grid needs many nodes before it
resolves it at all, and then converges faster than any power.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy.special import logsumexp, roots_legendre

from fpsolve.arrays import Floats, Ints
from fpsolve.learning.annealing import Cloud
from fpsolve.learning.target import Target

LINES = 100  # through typical points, along each axis
COUNTS = np.geomspace(6, 500, 24).astype(int).tolist()
GROWTH = 1.15
COARSE = 30.0  # lines may err by so many tolerances at first, since their errors cancel
FAINT = 1e-12  # the weight of a point of the cloud that the box need not hold
BLOCK = 16_384

_gauss = cache(roots_legendre)


@dataclass(frozen=True, eq=False)
class Grid:
    target: Target
    ends: Floats  # (d, 2)
    counts: Ints

    @classmethod
    def resolving(cls, target: Target, cloud: Cloud, tolerance: float) -> "Grid | None":
        """One that nearly resolves the density; or None, if that is not smooth on a finite box."""
        ends = _box(target, cloud)
        if not np.isfinite(ends).all():
            return None
        points, counts = np.random.default_rng(0).choice(cloud.points, LINES, p=cloud.weights), []
        for axis in range(len(ends)):
            finest = _lines(target, points, axis, *_rule(ends[axis], 3 * COUNTS[-1] // 2))

            def error(count: int, axis: int = axis, finest: Floats = finest) -> float:
                found = _lines(target, points, axis, *_rule(ends[axis], count))
                return float(np.abs(found - finest).mean())

            # A jump, a kink or a singular edge leaves an error that falls only as a power.
            if not error(COUNTS[-1]) < 1e-8:
                return None
            enough = (count for count in COUNTS if error(count) < min(COARSE * tolerance, 0.01))
            counts.append(next(enough, COUNTS[-1]))
        return cls(target, ends, np.maximum(counts, _fewest(target, cloud, ends, tolerance)))

    @property
    def size(self) -> int:
        return math.prod(self.counts.tolist())

    def finer(self) -> "Grid":
        return replace(self, counts=(GROWTH * self.counts).astype(int) + 2)

    def slab(self, index: int) -> Iterator[tuple[Floats, Floats]]:
        """The points with this index along the first axis, and their log weights, in blocks."""
        rules = list(map(_rule, self.ends, self.counts.tolist()))
        size = self.size // len(rules[0][0])
        for start in range(index * size, (index + 1) * size, BLOCK):
            flat = np.arange(start, min(start + BLOCK, (index + 1) * size))
            picks = zip(rules, np.unravel_index(flat, tuple(self.counts)), strict=True)
            columns = np.array([(nodes[own], logs[own]) for (nodes, logs), own in picks])
            points = columns[:, 0].T
            yield points, columns[:, 1].sum(0) + self.target.heights(points)


def _rule(ends: Floats, count: int) -> tuple[Floats, Floats]:
    (nodes, weights), half = _gauss(count), np.ptp(ends) / 2
    return ends.mean() + half * nodes, np.log(half * weights)


def _lines(target: Target, points: Floats, axis: int, nodes: Floats, logs: Floats) -> Floats:
    """The logarithm of the integral along the axis, through each point."""
    lines = np.repeat(points[:, None], len(nodes), axis=1)
    lines[..., axis] = nodes
    heights = target.heights(lines.reshape(-1, points.shape[1])).reshape(len(points), -1)
    return logsumexp(heights + logs, axis=1)


def _fewest(target: Target, cloud: Cloud, ends: Floats, tolerance: float) -> Ints:
    """The counts with which no part that has mass falls between the nodes, however narrow it is."""
    mixture, chart = cloud.mixture, target.chart
    masses = mixture.memberships(chart.inverse(cloud.points)) @ cloud.weights
    mixture = mixture[masses > tolerance / 100]
    centres = chart(mixture.means)[0]
    widths = np.abs(chart.derivatives(mixture.means)[0]) * mixture.widths
    spacings = np.pi * np.sqrt(np.maximum((centres - ends[:, 0]) * (ends[:, 1] - centres), 0))
    return np.fmin(spacings / (3 * widths), 1e6).max(0).astype(np.int64)


def _box(target: Target, cloud: Cloud) -> Floats:
    """The support, cut where the cloud goes on and has no weight."""
    (lower, upper), held = target.chart.ends.T, cloud.points[cloud.weights > FAINT]
    low, high = held.min(0), held.max(0)
    margin = (high - low) / 5
    lower = np.where((cloud.points < low).sum(0) >= 5, np.maximum(low - margin, lower), lower)
    upper = np.where((cloud.points > high).sum(0) >= 5, np.minimum(high + margin, upper), upper)
    return np.column_stack([lower, upper])
