"""A uniform grid that lists the boxes which reach into each of its buckets."""

from typing import NamedTuple

import numpy as np

from fpsolve.arrays import Floats, Ints
from fpsolve.compiling.jit import cached


class Buckets(NamedTuple):
    """Always in three dimensions; the missing ones have a single bucket."""

    origin: Floats
    density: Floats  # buckets per unit length, on each axis
    shape: Ints
    starts: Ints  # bucket b, in C order, lists items[starts[b]:starts[b + 1]]
    items: Ints


def in_three_dimensions(array: Floats) -> Floats:
    """Pad the last axis with zeros."""
    padded = np.zeros((*array.shape[:-1], 3))
    padded[..., : array.shape[-1]] = array
    return padded


def fill_buckets(lower: Floats, upper: Floats, counts: Ints, margin: Floats) -> Buckets:
    """A grid with `counts` buckets along the axes, over boxes that are each widened by `margin`."""
    lower, upper = lower - margin, upper + margin
    origin, shape = lower.min(0), np.ones(3, np.int64)
    shape[: len(counts)] = counts
    density = counts / (upper.max(0) - origin)
    first, last = (
        np.minimum(in_three_dimensions((corner - origin) * density).astype(np.int64), shape - 1)
        for corner in (lower, upper)
    )
    lists = _list_items(first, last, shape)
    return Buckets(in_three_dimensions(origin), in_three_dimensions(density), shape, *lists)


def grid_shape(extent: Floats, buckets: float) -> Ints:
    """About this many cubic buckets, and at least one on each axis."""
    counts = np.ones(len(extent), np.int64)
    axes = np.argsort(extent)
    for done, axis in enumerate(axes):
        rest = extent[axes[done:]] / extent[axis]
        counts[axis] = max(1, round((buckets / counts.prod() / rest.prod()) ** (1 / len(rest))))
    return counts


@cached()
def _list_items(first: Ints, last: Ints, shape: Ints) -> tuple[Ints, Ints]:
    starts = np.zeros(shape[0] * shape[1] * shape[2] + 2, np.int64)
    items = np.empty(0, np.int64)
    for counting in (True, False):
        for item in range(len(first)):
            for i in range(first[item, 0], last[item, 0] + 1):
                for j in range(first[item, 1], last[item, 1] + 1):
                    for k in range(first[item, 2], last[item, 2] + 1):
                        bucket = (i * shape[1] + j) * shape[2] + k
                        if counting:
                            starts[bucket + 2] += 1
                        else:
                            items[starts[bucket + 1]] = item
                            starts[bucket + 1] += 1
        if counting:
            for bucket in range(1, len(starts)):
                starts[bucket] += starts[bucket - 1]
            items = np.empty(starts[-1], np.int64)
    return starts[:-1], items
