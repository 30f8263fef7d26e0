"""The deep wells of a function that is given at a mesh's vertices."""

import numpy as np

from fpsolve.arrays import Bools, Floats, Ints
from fpsolve.meshing.cells import edges
from fpsolve.meshing.periodic import first_linked
from fpsolve.meshing.triangulation import Triangulation


def deep_wells(mesh: Triangulation, heights: Floats, drained: Bools, depth: float) -> Ints:
    """The bottom of each well from which any way to a lower or `drained` vertex climbs more.

    A piece of the mesh with no drain has such a well.
    """
    pairs = mesh.glued[:, edges(mesh.dim)].reshape(-1, 2)
    pairs = np.vstack([pairs, pairs[:, ::-1]])
    order = np.argsort(np.argsort(np.where(drained, -np.inf, heights), kind="stable"))
    # Each vertex joins the basin of its lowest neighbour.
    lowest = order.copy()
    np.minimum.at(lowest, pairs[:, 0], order[pairs[:, 1]])
    vertices = np.argsort(order)
    basins = first_linked(len(order), np.stack([order, lowest]))[order]  # the order of the bottom
    sides, passes = basins[pairs], heights[pairs].max(1)
    across = np.flatnonzero(sides[:, 0] < sides[:, 1])
    across = across[np.argsort(passes[across], kind="stable")]
    across = across[np.sort(np.unique(sides[across], axis=0, return_index=True)[1])]

    # Flood the passes from the lowest up. The higher of the two bottoms is then done with.
    joined, found = {basin: basin for basin in np.unique(sides).tolist()}, []

    def bottom(basin: int) -> int:
        while joined[basin] != basin:
            joined[basin] = joined[joined[basin]]
            basin = joined[basin]
        return basin

    for (a, b), height in zip(sides[across].tolist(), passes[across].tolist(), strict=True):
        low, high = sorted([bottom(a), bottom(b)])
        if low != high:
            joined[high] = low
            found += [high] * bool(height - heights[vertices[high]] > depth)
    wells = vertices[[*found, *(basin for basin in joined if joined[basin] == basin)]]
    return wells[~drained[wells]]
