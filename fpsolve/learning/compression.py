"""A long sum over rows as a short one: a few of the rows, with other weights."""

from functools import partial

import numpy as np
from scipy.linalg import solve_triangular

from fpsolve.arrays import Floats
from fpsolve.learning.expansion import expand
from fpsolve.problem.sums import Sum, pairs

ACCURACY = 2e-12  # of each term, relative to the largest at that point
NEGLIGIBLE = 1e-7  # in the sum, were all the terms to err alike
FEWEST_ROWS = 16
# If no short sum fits a long one, it may err by a fraction of its depth where that is great.
LONG, DEEP, FAR_ACCURACY = 500, 100.0, 1e-4


def compressed(whole: Sum, points: Floats) -> Sum:
    """It is checked at these points, in random order. If no short sum fits, it is the whole."""
    if len(whole.rows) < FEWEST_ROWS or whole.seams:
        return whole
    table = partial(pairs, whole.term)
    some = np.append(
        np.arange(0, len(whole.rows), 1 + len(whole.rows) // 200), whole.rows.argmax(0)
    )
    sizes = np.abs(table(points, whole.rows[np.append(some, whole.rows.argmin(0))])).max(1)
    usable = sizes < 1e200  # beyond, there is no mass, and sums may overflow
    if usable.mean() < 0.5:
        return whole
    allowed = ACCURACY * (1 + sizes[usable]) + NEGLIGIBLE / whole.weights.sum()
    expansion = expand(table, points[usable], allowed, whole.rows)
    if expansion is None and len(whole.rows) > LONG:
        values = whole(points[usable])
        depths = np.maximum(values.max() - values - DEEP, 0)
        allowed += FAR_ACCURACY * depths / whole.weights.sum()
        expansion = expand(table, points[usable], allowed, whole.rows)
    if expansion is None:
        return whole
    weights = solve_triangular(expansion.upper, expansion.unmixed(whole(expansion.points)))
    return Sum(whole.term, expansion.rows, weights)
