"""Finding where a function is low, anywhere in a box, however far away and narrow that is."""

from itertools import product

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.problem.formula import Formula
from fpsolve.problem.landscape import Work

WIDEST = 35.0  # the search reaches sinh(35) = 8e14 widths
MOST_BOXES = 1000


def low_points(
    energy: Formula | Work, ends: Floats, around: Floats, level: float, margin: float
) -> Floats:
    """Points in each part of a box where the energy is below `level`, by branch and bound.

    Boxes grow with their distance from the points `around`. One is dropped if its bounds are above
    the level, and reported once they are below level + margin. Where bounds are too loose for
    either, those with the lowest centres are followed.
    """
    centre, width = around.mean(0), around.std(0)
    width = np.where(width > 0, width, np.maximum(np.abs(centre), 1))
    corners = np.array(list(product(*([0, 1] if a < b else [0] for a, b in ends))))
    lower, upper = np.clip(np.arcsinh((ends.T - centre) / width), -WIDEST, WIDEST)
    origins, size, found = lower[None], upper - lower, [around[:0]]
    while len(origins) and size.max() > 1e-13:
        size = size / 2
        origins = (origins[:, None] + corners * size).reshape(-1, len(ends))
        hulls = np.clip(centre + width * np.sinh(origins[:, None] + corners * size), *ends.T)
        (low, high), middles = energy.bounds(hulls), hulls.mean(1)
        found.append(middles[(low < level) & (high < level + margin)])
        open_ = np.flatnonzero((low < level) & (high >= level + margin))
        heights = energy(middles[open_])
        found.append(middles[open_[heights < level]])
        origins = origins[open_[np.argsort(heights, kind="stable")[:MOST_BOXES]]]
        if sum(map(len, found)) > 20 * MOST_BOXES:  # the edge of a step never ends
            break
    return np.concatenate(found)
