"""Products of Gauss's rules, for a smooth density whose thin arms fill a small part of its box.

Lattices in a mixture resolve such a density only as 1 / nodes. A grid needs many nodes before it
resolves it at all, and then converges faster than any power.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, roots_legendre

from fpsolve.arrays import Floats
from fpsolve.learning.annealing import Cloud
from fpsolve.learning.target import Target

LINES = 150  # through points of the cloud, along each axis
COUNTS = 2, 3, 4, 6, 8, 10, 12, 14, 17, 20, 24, 28, 33, 39, 46, 54, 64, 76, 96
FINEST = 128
SMOOTH = 1e-9  # the error of the largest count; a jump, a kink or a singular edge leaves more
MOST_HALVINGS = 6
GROWTH = 1.15
COARSE = 10.0  # lines may err by so many tolerances at first, since their errors cancel
FAINT = 1e-12  # the weight of a point of the cloud that the box need not hold
BLOCK = 16_384

_gauss = cache(roots_legendre)


class Panel(NamedTuple):
    lower: float
    upper: float
    size: int

    def rule(self) -> Floats:
        """The nodes, and the logarithms of their weights."""
        nodes, weights = _gauss(self.size)
        half = (self.upper - self.lower) / 2
        return np.array([self.lower + half * (1 + nodes), np.log(half * weights)])


@dataclass(frozen=True, eq=False)
class Grid:
    target: Target
    axes: list[list[Panel]]

    @classmethod
    @np.errstate(all="ignore")
    def resolving(cls, target: Target, cloud: Cloud, tolerance: float) -> "Grid | None":
        """One that nearly resolves the density; or None, if that is not smooth on a finite box."""
        ends, axes = _box(target, cloud), []
        if not np.isfinite(ends).all():
            return None
        for axis, (lower, upper) in enumerate(ends.tolist()):
            lines = _Lines(target, cloud, axis, Panel(lower, upper, 4 * FINEST), tolerance)
            if not (panels := lines.panels(lower, upper, MOST_HALVINGS)):
                return None
            axes.append(panels)
        return cls(target, axes)

    @property
    def counts(self) -> list[int]:
        return list(map(_size, self.axes))

    @property
    def size(self) -> int:
        return math.prod(self.counts)

    def finer(self) -> "Grid":
        axes = [[p._replace(size=int(GROWTH * p.size + 1.5)) for p in each] for each in self.axes]
        return replace(self, axes=axes)

    def slab(self, index: int) -> Iterator[tuple[Floats, Floats]]:
        """The points with this index along the first axis, and their log weights, in blocks."""
        rules = [np.hstack([panel.rule() for panel in each]) for each in self.axes]
        size = self.size // self.counts[0]
        for start in range(index * size, (index + 1) * size, BLOCK):
            flat = np.arange(start, min(start + BLOCK, (index + 1) * size))
            picks = zip(rules, np.unravel_index(flat, self.counts), strict=True)
            columns = np.array([rule.take(own, axis=1) for rule, own in picks])
            points = columns[:, 0].T
            yield points, columns[:, 1].sum(0) + self.target.heights(points)


@dataclass(frozen=True, eq=False)
class _Lines:
    """The error of a product is about the sum of the mean errors along the lines of each axis."""

    target: Target
    cloud: Cloud
    axis: int
    whole: Panel
    tolerance: float

    def panels(self, lower: float, upper: float, halvings: int) -> list[Panel]:
        """Few nodes that resolve this range. None do, if the density is not smooth there."""
        # Singular arms and the kinks of priors most often lie at zero.
        middle = 0.0 if lower < 0 < upper else (lower + upper) / 2
        halves = (lower, middle), (middle, upper)
        if whole := self._single(lower, upper):
            left, right = (self._single(*half) for half in halves)
            return min(whole, left + right, key=_size) if left and right else whole
        found: list[Panel] = []
        for half in halves:
            if not halvings or not (own := self.panels(*half, halvings - 1)):
                return []
            found += own
        return found

    def _single(self, lower: float, upper: float) -> list[Panel]:
        def shares(count: int) -> Floats:
            return np.exp(self._integrals(Panel(lower, upper, count)) - self._totals)

        def error(count: int) -> float:
            return float(self._chosen[1] @ np.abs(shares(count) - finest))

        finest, fewest = shares(FINEST), self._fewest(lower, upper)
        if fewest > COUNTS[-1] or not error(COUNTS[-1]) < SMOOTH:
            return []
        allowed = min(COARSE * self.tolerance, 0.01)
        count = COUNTS[bisect_left(COUNTS[:-1], True, key=lambda count: error(count) < allowed)]
        return [Panel(lower, upper, max(count, fewest))]

    def _fewest(self, lower: float, upper: float) -> int:
        """With so many nodes, no part that has mass falls between them, however narrow it is."""
        centres, widths = self._parts
        spacings = np.pi * np.sqrt(np.maximum((centres - lower) * (upper - centres), 0))
        return int(np.fmin(spacings / (3 * widths), 1e6).max())

    @cached_property
    def _parts(self) -> tuple[Floats, Floats]:
        cloud, chart = self.cloud, self.target.chart
        masses = cloud.mixture.memberships(chart.inverse(cloud.points)) @ cloud.weights
        parts = cloud.mixture[masses > self.tolerance / 100]
        widths = np.abs(chart.derivatives(parts.means)[0]) * parts.widths
        return chart(parts.means)[0][:, self.axis], widths[:, self.axis]

    @cached_property
    def _chosen(self) -> tuple[Floats, Floats]:
        """Points and their weights. Those far out count for more, as they do in the covariance."""
        points, weights = self.cloud.points, self.cloud.weights
        squares = (points - weights @ points) ** 2
        weights = weights * (1 + (squares / (weights @ squares)).max(1))
        roots = np.sqrt(weights)
        some = np.random.default_rng(0).choice(len(points), LINES, p=roots / roots.sum())
        return points[some], roots[some] / roots[some].sum()

    @cached_property
    def _totals(self) -> Floats:
        return self._integrals(self.whole)

    def _integrals(self, panel: Panel) -> Floats:
        """Their logarithms, along each line."""
        nodes, logs = panel.rule()
        points = self._chosen[0]
        lines = np.repeat(points, len(nodes), axis=0)
        lines[:, self.axis] = np.tile(nodes, len(points))
        return logsumexp(self.target.heights(lines).reshape(len(points), -1) + logs, axis=1)


def _size(panels: list[Panel]) -> int:
    return sum(panel.size for panel in panels)


def _box(target: Target, cloud: Cloud) -> Floats:
    """The support, cut where the cloud goes on and has no weight."""
    lower, upper = target.chart.ends.T
    held = cloud.points[cloud.weights > FAINT]
    low, high = held.min(0), held.max(0)
    margin = (high - low) / 5
    lower = np.where((cloud.points < low).sum(0) >= 5, np.maximum(low - margin, lower), lower)
    upper = np.where((cloud.points > high).sum(0) >= 5, np.minimum(high + margin, upper), upper)
    return np.column_stack([lower, upper])
