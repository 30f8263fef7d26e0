"""Grouping and ordering points by recursive bisection."""

import numpy as np

from fpsolve.arrays import Floats, Ints


def bisect(points: Floats, weights: Floats, parts: int) -> Ints:
    """A part for each point, by recursive cuts across the axis of widest spread.

    A part stays empty where one point outweighs its share.
    """
    labels = np.zeros(len(points), np.int64)
    waiting = [(np.arange(len(points)), 0, parts)]
    while waiting:
        members, first, count = waiting.pop()
        labels[members] = first
        if count == 1 or len(members) < 2 or not weights[members].any():
            continue
        offsets = points[members] - np.average(points[members], 0, weights[members])
        spread = weights[members] @ offsets**2
        # Symmetric problems have ties, which the rounding of the weights must not decide.
        axis = np.argmax(spread > 0.99 * spread.max())
        members = members[np.argsort(points[members, axis], kind="stable")]
        below = weights[members].cumsum()
        middles = (below - weights[members] / 2) / below[-1]
        half = count // 2
        cut = np.clip(np.searchsorted(middles, half / count + 1e-7), 1, len(members) - 1)
        waiting += [(members[:cut], first, half), (members[cut:], first + half, count - half)]
    return labels


def compact_order(points: Floats) -> Ints:
    """An order in which any range is compact: halve across the widest axis, again and again."""
    count = len(points)
    places = np.argsort(np.argsort(points, axis=0, kind="stable"), axis=0)
    order, starts = np.arange(count), np.zeros(1, np.int64)
    while count > 2 * len(starts):
        ordered, sizes = points[order], np.diff(starts, append=count)
        widths = np.maximum.reduceat(ordered, starts) - np.minimum.reduceat(ordered, starts)
        keys = starts.repeat(sizes) * count + places[order, widths.argmax(1).repeat(sizes)]
        order = order[np.argsort(keys)]
        starts = np.column_stack([starts, starts + sizes // 2]).ravel()
    return order
