"""Drawing from weighted points."""

import numpy as np

from fpsolve.arrays import Floats, Ints


def systematic(sums: Floats, count: int, offset: float) -> Ints:
    """Evenly spaced draws, from the running sums of the weights and one uniform number."""
    marks = (np.arange(count) + offset) * (sums[-1] / count)
    return np.minimum(np.searchsorted(sums, marks), len(sums) - 1)
