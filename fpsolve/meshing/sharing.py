"""Sharing a mesh out over the ranks.

The cells have one order, in which neighbours in number are neighbours in space, and each rank holds
a range of it. The order does not depend on the number of ranks.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fpsolve.arrays import Bools, Floats, Ints
from fpsolve.exchange import Route
from fpsolve.meshing.bisection import compact_order
from fpsolve.meshing.cells import Cells, facet_corners
from fpsolve.meshing.triangulation import Triangulation, number_rows
from fpsolve.parallel import Comm, share

BLOCK = 2048  # cells


def from_rows(
    comm: Comm,
    nodes: Ints,
    coordinates: Floats,
    glued: Ints | None = None,
    facet_groups: Mapping[str, Bools] | None = None,
    cell_groups: Mapping[str, Bools] | None = None,
) -> Triangulation:
    """A mesh from a row for each cell of this rank's range.

    `nodes` and `glued` have the numbers that hold on all ranks. A facet group has a flag for the
    facet opposite each vertex.
    """
    dim = coordinates.shape[-1]
    labels, cells = np.unique(nodes, return_inverse=True)
    points, twins = np.empty((len(labels), dim)), None
    points[cells] = coordinates
    if glued is not None:
        twins = labels.copy()
        twins[cells[:, : dim + 1]] = glued

    def facets(flags: Bools) -> Ints:
        cell, opposite = np.nonzero(flags)
        found = np.sort(cells[cell[:, None], facet_corners(dim)[opposite]])
        return found[np.unique(number_rows(found), return_index=True)[1]]

    return Triangulation(
        points,
        cells,
        {name: facets(flags) for name, flags in (facet_groups or {}).items()},
        {name: np.flatnonzero(flags) for name, flags in (cell_groups or {}).items()},
        twins,
        comm,
        labels,
    )


def spread(whole: Triangulation, comm: Comm) -> Triangulation:
    """This rank's part of a mesh that every rank has."""
    order, mine = compact_order(whole.geometry.centres()), share(len(whole.cells), comm)
    return _moved(whole, comm, order[mine.start : mine.stop], lambda rows: rows)


def balanced(mesh: Triangulation, weights: Floats | None = None) -> Triangulation:
    """The same mesh, with as many cells, or as much weight, on each rank."""
    if (comm := mesh.comm).size == 1:
        return mesh
    weights = np.ones(len(mesh.cells)) if weights is None else weights
    sums = np.cumsum([0, *comm.allgather(weights.sum())])
    middles = sums[comm.rank] + weights.cumsum() - weights / 2
    route = Route(comm, np.minimum(comm.size * middles / sums[-1], comm.size - 1).astype(np.int64))
    return _moved(mesh, comm, slice(None), route.forth)


def search_in_blocks(
    comm: Comm, search: Callable[[Cells, Floats], Bools], cells: Cells, values: Floats
) -> Bools:
    """For a search whose effort is limited, so that what it finds depends on the cells' company.

    It sees the same blocks of cells, with their `values`, on any number of ranks.
    """
    count = comm.allreduce(len(cells))
    blocks = share(-(-count // BLOCK), comm)
    wanted = min(BLOCK * blocks.stop, count) - min(BLOCK * blocks.start, count)
    route = Route.to_ranges(comm, len(cells), wanted)
    bulges = None if cells.bulges is None else route.forth(cells.bulges)
    cells, values = Cells(route.forth(cells.vertices), bulges), route.forth(values)
    found = np.zeros(wanted, bool)
    for start in range(0, wanted, BLOCK):
        block = slice(start, start + BLOCK)
        found[block] = search(cells[block], values[block])
    return route.back(found)


def _moved(
    mesh: Triangulation, comm: Comm, rows: Ints | slice, move: Callable[[Any], Any]
) -> Triangulation:
    cells, every = mesh.cells[rows], np.arange(len(mesh.cells))[rows]
    vertices = cells[:, : mesh.dim + 1]
    return from_rows(
        comm,
        move(mesh.point_numbers[cells]),
        move(mesh.points[cells]),
        None if mesh.twins is None else move(mesh.twins[vertices]),
        {name: move(_flags(vertices, facets)) for name, facets in mesh.facet_groups.items()},
        {name: move(np.isin(every, members)) for name, members in mesh.cell_groups.items()},
    )


def _flags(vertices: Ints, facets: Ints) -> Bools:
    """Whether the facet opposite each vertex of each cell is one of these."""
    dim, flags = facets.shape[1], np.zeros(vertices.shape, bool)
    near = np.isin(vertices, facets).sum(1) >= dim
    own = vertices[near][:, facet_corners(dim)].reshape(-1, dim)
    numbers = number_rows(np.sort(np.vstack([own, facets])))
    flags[near] = np.isin(numbers[: len(own)], numbers[len(own) :]).reshape(-1, dim + 1)
    return flags
