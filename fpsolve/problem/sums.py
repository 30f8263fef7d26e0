"""A coefficient that is a weighted sum of one formula over rows of data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.problem.formula import CHUNK, Formula
from fpsolve.problem.intervals import Interval, absolute


def blocks(count: int, width: int) -> Iterator[slice]:
    """Parts of range(count), each so short that `width` numbers for an item stay in the cache."""
    step = max(1, 2 * CHUNK // max(width, 1))
    return (slice(start, start + step) for start in range(0, count, step))


def pairs(term: Formula, points: Floats, rows: Floats) -> Floats:
    """A formula of a point's coordinates and then a row's, at every pair: (points, rows)."""
    out, columns = np.empty((len(points), len(rows))), rows.T.copy()
    for part in blocks(*out.shape):
        if len(rows) < 100:  # NumPy is fast along the last axis only if that is long
            out[part] = term.broadcast([*points[part].T.copy(), *columns[..., None]]).T
        else:
            out[part] = term.broadcast([*points[part].T[..., None], *columns])
    return out


@dataclass(frozen=True, eq=False)
class Sum:
    """sum_i weights_i term(x, rows_i). The variables of `term` are those of x, and then a row's."""

    term: Formula
    rows: Floats
    weights: Floats

    @property
    def dim(self) -> int:
        return self.term.dim - self.rows.shape[1]

    def __call__(self, points: Floats) -> Floats:
        flat = points.reshape(-1, self.dim)
        out = np.empty(len(flat))
        with np.errstate(all="ignore"):
            for part in blocks(len(flat), len(self.rows)):
                out[part] = pairs(self.term, flat[part], self.rows) @ self.weights
        return out.reshape(points.shape[:-1])

    @cached_property
    def partials(self) -> list["Sum"]:
        return [Sum(self.term.partial(axis), self.rows, self.weights) for axis in range(self.dim)]

    @cached_property
    def seams(self) -> list[Formula]:
        """The term's steps and kinks that move with x."""
        return [s for s in self.term.seams if min(s.graph.axes_of(s.root)) < self.dim]

    def bounds(self, axes: Sequence[Interval]) -> Interval:
        lower, upper = (np.stack(np.broadcast_arrays(*end), -1) for end in zip(*axes, strict=True))
        low, high = self._termwise(lower, upper)
        if self.seams:
            return low, high
        # The terms cancel near a minimum, which their own bounds cannot know, but slopes can.
        slopes = np.stack([absolute(each._termwise(lower, upper))[1] for each in self.partials], -1)
        middle, reach = self((lower + upper) / 2), np.vecdot(slopes, upper - lower) / 2
        return np.fmax(low, middle - reach), np.fmin(high, middle + reach)

    def _termwise(self, lower: Floats, upper: Floats) -> Interval:
        ends = np.stack([lower, upper]).reshape(2, -1, self.dim).transpose(2, 0, 1)
        out = np.empty(ends.shape[1:])
        rising = self.weights[:, None] > 0
        columns = [(column[:, None],) * 2 for column in self.rows.T]
        for part in blocks(out.shape[1], len(self.rows)):
            axes = [(a[part].copy(), b[part].copy()) for a, b in ends]
            low, high = self.term.broadcast_bounds([*axes, *columns])
            out[0, part] = self.weights @ np.where(rising, low, high)
            out[1, part] = self.weights @ np.where(rising, high, low)
        return out[0].reshape(lower.shape[:-1]), out[1].reshape(lower.shape[:-1])
