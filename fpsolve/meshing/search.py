"""Finding where a function is low, anywhere in a box, however far away and narrow that is."""

from itertools import cycle, islice, product
from typing import NamedTuple

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.meshing.region import Region
from fpsolve.problem.formula import Formula
from fpsolve.problem.landscape import Work
from fpsolve.problem.separation import is_polynomial

WIDEST = 35.0  # the search reaches sinh(35) = 8e14 widths
MOST_BOXES = 1000
MOST_TURNS = 300


class Outliers(NamedTuple):
    points: Floats  # a few, far apart
    lowest: float  # the levels beyond which there are any; else infinite, the other way
    highest: float


def outliers(formula: Formula, region: Region) -> Outliers:
    """Where in a bounded region a formula is well beyond the range of most of its values."""
    samples = region.scatter(200)
    found, levels = [], [np.inf, -np.inf]
    used = np.isin(range(region.dim), [*formula.graph.axes_of(formula.root)])
    for axes, _ in region.parts:
        used[axes] = used[axes].any()
    for side, sign in enumerate([] if is_polynomial(formula) or formula.opaque else [1, -1]):
        signed = formula.transformed(f"{sign}*a")
        values = np.nan_to_num(signed(samples), posinf=0, neginf=0)
        low, high = np.quantile(values, [0.03, 0.97])  # a few may hit a small feature by chance
        level = low - (high - low) - 1e-9 * np.abs(values).max() - 1e-100
        ends = np.where(used[:, None], region.ends, samples[0][:, None])
        points = np.where(used, low_points(signed, ends, samples, level, 0), samples[0])
        points = points[region.contains(points) & (signed(points) < level)]
        if len(points):
            levels[side] = sign * level
        for _ in range(3):  # the deepest, and then those that are not near it
            if len(points):
                heights = signed(points)
                deepest = points[heights <= heights.min()]
                near = deepest[(np.abs(deepest - deepest[0]) <= np.ptp(ends, axis=1) / 10).all(1)]
                found.append(near[np.abs(near - near.mean(0)).sum(1).argmin()])
                points = points[(np.abs(points - found[-1]) > np.ptp(ends, axis=1) / 5).any(1)]
    return Outliers(np.reshape(found, (-1, region.dim)), *levels)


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
    # A box has too many corners above three axes, so there one axis is halved at a time.
    free = ends[:, 0] < ends[:, 1]
    if isinstance(energy, Formula):
        free &= (len(ends) <= 3) | np.isin(range(len(ends)), [*energy.graph.axes_of(energy.root)])
    turns = [free] if len(ends) <= 3 else np.eye(len(ends), dtype=bool)[free]
    lower, upper = np.clip(np.arcsinh((ends.T - centre) / width), -WIDEST, WIDEST)
    idle = np.clip(np.zeros(len(ends)), lower, upper)  # where an axis that does not matter is held
    origins, size = np.where(free, lower[None], idle), (upper - lower) * free
    found = [around[:0]]
    for halved in islice(cycle(turns), MOST_TURNS):
        if not len(origins) or size.max() <= 1e-13:
            break
        corners = np.array(list(product(*([0, 1] if each else [0] for each in halved))))
        size = np.where(halved, size / 2, size)
        origins = (origins[:, None] + corners * size).reshape(-1, len(ends))
        reached = corners if len(ends) <= 3 else np.array([[0], [1]])
        hulls = np.clip(centre + width * np.sinh(origins[:, None] + reached * size), *ends.T)
        middles = hulls.mean(1)
        if len(ends) > 3 and isinstance(energy, Formula):
            low, high = energy.box_bounds(hulls[:, 0], hulls[:, 1])
        else:
            low, high = energy.bounds(hulls)
        found.append(middles[(low < level) & (high < level + margin)])
        open_ = np.flatnonzero((low < level) & (high >= level + margin))
        heights = energy(middles[open_])
        found.append(middles[open_[heights < level]])
        origins = origins[open_[np.argsort(heights, kind="stable")[:MOST_BOXES]]]
        if sum(map(len, found)) > 20 * MOST_BOXES:  # the edge of a step never ends
            break
    return np.concatenate(found)
