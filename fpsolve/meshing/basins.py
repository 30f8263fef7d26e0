"""The deep wells of a function that is given at a mesh's vertices."""

import numpy as np

from fpsolve.arrays import Bools, Floats, Ints
from fpsolve.exchange import Directory
from fpsolve.meshing.cells import edges
from fpsolve.meshing.triangulation import Triangulation, first_linked
from fpsolve.parallel import anywhere


def deep_wells(mesh: Triangulation, heights: Floats, drained: Bools, depth: float) -> Ints:
    """The bottom of each well from which any way to a lower or `drained` vertex climbs more.

    A piece of the mesh with no drain has such a well. The arguments are for this rank's points,
    and the result has the `glued` numbers of all the wells.
    """
    comm, vertices = mesh.comm, mesh.cells[:, : mesh.dim + 1]
    numbers, cells = np.unique(mesh.glued, return_inverse=True)
    own, open_ = np.full(len(numbers), np.inf), np.zeros(len(numbers), bool)
    np.minimum.at(own, cells, heights[vertices])  # twins differ in their rounding
    open_[cells[drained[vertices]]] = True
    copies = Directory(comm, numbers)
    heights, drained = copies.combine(own, np.minimum), copies.combine(open_, np.logical_or)
    levels = Directory(comm, np.where(drained, -np.inf, heights)).numbers
    order = Directory(comm, levels, numbers).numbers
    pairs = cells[:, edges(mesh.dim)].reshape(-1, 2)
    pairs = np.vstack([pairs, pairs[:, ::-1]])
    basins = _basins(mesh, copies, order, pairs)

    # Only the bottoms, and the lowest pass between each two basins, go to all ranks.
    across = pairs[basins[pairs[:, 0]] < basins[pairs[:, 1]]]
    lowest = _lowest(basins[across], heights[across].max(1))
    sides, passes = _lowest(*map(np.concatenate, zip(*comm.allgather(lowest), strict=True)))
    columns = (each[basins == order].tolist() for each in (order, numbers, heights, drained))
    everywhere = comm.allgather(list(zip(*columns, strict=True)))
    bottoms = {basin: rest for part in everywhere for basin, *rest in part}

    # Flood the passes from the lowest up. The higher of the two bottoms is then done with.
    joined = {basin: basin for basin in sorted(bottoms)}
    found = []

    def bottom(basin: int) -> int:
        while joined[basin] != basin:
            joined[basin] = joined[joined[basin]]
            basin = joined[basin]
        return basin

    for (a, b), height in zip(sides.tolist(), passes.tolist(), strict=True):
        low, high = sorted([bottom(a), bottom(b)])
        if low != high:
            joined[high] = low
            if height - bottoms[high][1] > depth:
                found.append(high)
    found += [basin for basin in joined if joined[basin] == basin]
    return np.array([number for number, _, dry in map(bottoms.__getitem__, found) if not dry], int)


def _basins(mesh: Triangulation, copies: Directory, order: Ints, pairs: Ints) -> Ints:
    """Each vertex joins the basin of its lowest neighbour. A basin has the order of its bottom."""
    lowest = order.copy()
    np.minimum.at(lowest, pairs[:, 0], order[pairs[:, 1]])
    basins = copies.combine(lowest, np.minimum)
    descents = pairs[order[pairs[:, 1]] == basins[pairs[:, 0]]]
    slopes = first_linked(len(order), descents.T)
    while True:  # once for each border between ranks that a descent crosses
        np.minimum.at(basins, slopes, basins)
        here = basins[slopes]
        basins = copies.combine(here, np.minimum)
        if not anywhere(mesh.comm, basins != here):
            return basins


def _lowest(sides: Ints, passes: Floats) -> tuple[Ints, Floats]:
    """The lowest pass for each pair of sides, from the lowest up."""
    order = np.lexsort([*sides.T, passes])
    order = order[np.sort(np.unique(sides[order], axis=0, return_index=True)[1])]
    return sides[order], passes[order]
