"""A smooth interpolant of a table that makes no false wells.

It is the tensor-product cubic spline wherever the data are smooth. Elsewhere its slopes are limited
so that it does not overshoot, which leaves it once differentiable.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np
from scipy import ndimage
from scipy.interpolate import CubicSpline, NdBSpline

from fpsolve.arrays import Floats
from fpsolve.problem.intervals import Interval

SMOOTH_RATIO = 4  # neighbouring curvatures within this factor belong to a true well or peak
WRAP = 30  # nodes after which a spline has forgotten its ends, to rounding


class Spline:
    """B-splines with a double knot at each of the `nodes`, so with two coefficients a node.

    Along an axis with a period, the table is repeated until it covers `ends`.
    """

    def __init__(
        self, axes: Sequence[Floats], values: Floats, periods: Floats, ends: Floats, key: str
    ) -> None:
        self.key = key
        self.nodes: list[Floats] = []
        coefficients = _filled(values, axes, periods)
        for axis, (nodes, period) in enumerate(zip(axes, periods.tolist(), strict=True)):
            lines, kept = np.moveaxis(coefficients, axis, 0), slice(None)
            if period:
                turns, rest = np.divmod(ends[axis] - nodes[0], period)
                first, last = turns * len(nodes) + np.searchsorted(nodes - nodes[0], rest)
                numbers = np.arange(int(first) - 1 - WRAP, int(last) + 1 + WRAP)
                turns, rows = np.divmod(numbers, len(nodes))
                nodes, lines = nodes[rows] + turns * period, lines[rows]
                kept = slice(WRAP, -WRAP)
            slopes = _limited_slopes(nodes, lines)[kept]
            nodes, lines = nodes[kept], lines[kept]
            reach = np.diff(nodes, prepend=nodes[0], append=nodes[-1]) / 3
            reach = reach.reshape(-1, *[1] * (values.ndim - 1))
            pairs = np.stack([lines - reach[:-1] * slopes, lines + reach[1:] * slopes], axis=1)
            coefficients = np.moveaxis(pairs.reshape(-1, *lines.shape[1:]), 0, axis)
            self.nodes.append(nodes)
        self.coefficients = np.ascontiguousarray(coefficients)
        self._knots = tuple(np.pad(nodes.repeat(2), 2, "edge") for nodes in self.nodes)
        self._spline = NdBSpline(self._knots, self.coefficients, 3)
        self._pyramids: dict[tuple[int, ...], list[Floats]] = {}

    def __call__(self, points: Floats, orders: tuple[int, ...]) -> Floats:
        return self._spline(points, nu=orders)

    def bounds(self, box: Sequence[Interval], orders: tuple[int, ...]) -> Interval:
        """Over the table's cells that each box touches, and perhaps as many again."""
        if orders not in self._pyramids:
            self._pyramids[orders] = self._pyramid(orders)
        axes = [(nodes[1:-1], *ends) for nodes, ends in zip(self.nodes, box, strict=True)]
        first = np.array([np.searchsorted(inner, low, "right") for inner, low, _ in axes])
        last = np.array([np.searchsorted(inner, high, "left") for inner, _, high in axes])
        levels = np.ceil(np.log2(np.maximum((last - first).max(0), 1))).astype(np.int64)
        found = np.empty((2, len(levels)))
        for level in np.unique(levels).tolist():
            rows, blocks = levels == level, self._pyramids[orders][level]
            corners = product(*zip(first[:, rows] >> level, last[:, rows] >> level, strict=True))
            found[:, rows] = np.max([blocks[:, *corner] for corner in corners], axis=0)
        return -found[0], found[1]

    def _pyramid(self, orders: tuple[int, ...]) -> list[Floats]:
        """Minus the least, and the largest coefficient on blocks of 1, 2, 4... cells an axis."""
        blocks = np.stack([-self.coefficients, self.coefficients])
        for axis, (knots, order) in enumerate(zip(self._knots, orders, strict=True), start=1):
            blocks = np.moveaxis(blocks, axis, -1)
            for n in range(1, order + 1):
                widths = knots[4:-n] - knots[n:-4]
                blocks = (4 - n) * np.diff(blocks) / np.where(widths > 0, widths, np.inf)
            blocks = np.moveaxis(blocks, -1, axis)
        for axis, order in enumerate(orders, start=1):
            windows = np.lib.stride_tricks.sliding_window_view(blocks, 4 - order, axis)
            blocks = windows[(slice(None),) * axis + (slice(None, None, 2),)].max(-1)
        pyramid = [blocks]
        while max(blocks.shape[1:]) > 1:
            for axis in range(1, blocks.ndim):
                blocks = np.maximum.reduceat(blocks, np.arange(0, blocks.shape[axis], 2), axis)
            pyramid.append(blocks)
        return pyramid


def _limited_slopes(nodes: Floats, lines: Floats) -> Floats:
    """The spline's slopes along the first axis, within Hyman's limit for a monotone cubic.

    That limit would flatten a well whose bottom lies between two nodes. So where the curvature
    varies little, a slope need only lie between the secants on its two sides.
    """
    slopes = CubicSpline(nodes, lines)(nodes, 1)
    others = [(0, 0)] * (lines.ndim - 1)
    widths = np.diff(nodes).reshape(-1, *[1] * len(others))
    secants = np.diff(lines, axis=0) / widths
    secants = np.pad(secants, [(2, 2), *others], "reflect", reflect_type="odd")
    widths = np.pad(widths, [(2, 2), *others], "reflect")
    left, right = secants[1:-2], secants[2:-1]
    most = np.where(left * right > 0, 3 * np.sign(left) * np.minimum(abs(left), abs(right)), 0)
    monotone = np.clip(slopes, np.minimum(most, 0), np.maximum(most, 0))

    bends = np.diff(secants, axis=0) / (widths[1:] + widths[:-1])
    near = np.stack([bends[:-2], bends[1:-1], bends[2:]]) * np.sign(bends[1:-1])
    turns = (secants[:-3] * secants[3:] < 0) & (SMOOTH_RATIO * near.min(0) > near.max(0))
    between = np.clip(slopes, np.minimum(left, right), np.maximum(left, right))
    return np.where(turns, between, monotone)


def _filled(values: Floats, axes: Sequence[Floats], periods: Floats) -> Floats:
    """Forbidden nodes get values that go on from the others, so that no wall bends the spline."""
    known = np.isfinite(values)
    if known.all():
        return values
    values = np.where(known, values, np.nan)
    for _ in range(3):
        guesses = []
        for (axis, nodes), side in product(enumerate(axes), (1, -1)):
            rows = np.arange(len(nodes)) + side * np.arange(3)[:, None]
            turns, rows = np.divmod(rows, len(nodes))
            at = np.where((turns == 0) | (periods[axis] > 0), nodes[rows], np.nan)
            at = at + turns * periods[axis]
            near, far = (np.moveaxis(values.take(each, axis), axis, -1) for each in rows[1:])
            line = near + (near - far) * (at[1] - at[0]) / (at[2] - at[1])
            guesses.append(np.moveaxis(line, -1, axis))
        counts = np.isfinite(guesses).sum(0)
        mean = np.nansum(guesses, axis=0) / np.where(counts > 0, counts, np.nan)
        values = np.where(np.isnan(values), mean, values)
    nearest = ndimage.distance_transform_edt(
        np.isnan(values), return_distances=False, return_indices=True
    )
    return values[tuple(nearest)]
