"""The visited part of a table, as a mesh."""

from collections.abc import Sequence

import numpy as np

from fpsolve.arrays import Bools, Floats, Ints
from fpsolve.errors import InputError
from fpsolve.meshing.box import diagonal_paths
from fpsolve.meshing.periodic import FEWEST_CELLS
from fpsolve.meshing.triangulation import Triangulation, first_linked


def nearest_nodes(nodes: Floats, period: float, x: Floats) -> Ints:
    if period:
        x, nodes = nodes[0] + (x - nodes[0]) % period, np.append(nodes, nodes[0] + period)
    found = np.searchsorted((nodes[1:] + nodes[:-1]) / 2, x)
    return found % (len(nodes) - 1) if period else found


def mesh_visited(
    axes: Sequence[Floats], visited: Bools, periods: Floats, ends: Floats, periodic: Sequence[int]
) -> Triangulation:
    """The part of a box that is nearer to a visited node than to any other.

    `periods` are the table's, and `periodic` the box's axes. Cells that meet at an edge or a corner
    alone get vertices of their own there, so that nothing leaks between them.
    """
    dim, planes = len(axes), []
    for axis, (nodes, period, (lower, upper)) in enumerate(zip(axes, periods, ends, strict=True)):
        walls = (nodes + np.append(nodes[1:], nodes[0] + period if period else np.inf)) / 2
        if period:
            first, last = np.floor((ends[axis] - nodes[0]) / period)
            walls = np.add.outer(period * np.arange(first - 1, last + 1), walls).ravel()
        if axis in periodic and len(nodes) < 2 * FEWEST_CELLS:
            walls = np.union1d(walls, np.linspace(lower, upper, FEWEST_CELLS + 1))
        margin = 1e-3 * np.diff(nodes).min()
        walls = walls[(walls > lower + margin) & (walls < upper - margin)]
        planes.append(np.r_[lower, walls, upper])
        middles = (planes[-1][1:] + planes[-1][:-1]) / 2
        visited = visited.take(nearest_nodes(nodes, period, middles), axis)
    if not visited.any():
        raise InputError("domain: the table's energy is inf in all of it.")

    count = int(visited.sum())
    corners = np.array(list(np.ndindex((2,) * dim)))
    numbers = np.where(visited, visited.cumsum().reshape(visited.shape) - 1, -1)
    strides = 2 ** np.arange(dim)[::-1]

    def links(axis: int, before: Ints, after: Ints) -> Ints:
        """Between the corners of boxes that share a face."""
        both, shared = (before >= 0) & (after >= 0), np.flatnonzero(corners[:, axis])
        rows = np.stack([before[both], after[both]])[..., None] * len(corners)
        return (rows + np.array([shared, shared - strides[axis]])[:, None]).reshape(2, -1)

    lines = [np.moveaxis(numbers, axis, 0) for axis in range(dim)]
    inner = [links(axis, line[:-1], line[1:]) for axis, line in enumerate(lines)]
    firsts = first_linked(count * len(corners), np.hstack(inner))
    used, vertices = np.unique(firsts, return_inverse=True)
    indices = np.argwhere(visited)[used // len(corners)] + corners[used % len(corners)]
    points = np.column_stack([plane[index] for plane, index in zip(planes, indices.T, strict=True)])
    cells = vertices.reshape(count, -1)[:, diagonal_paths(strides)].reshape(-1, dim + 1)
    outer = [vertices[links(axis, lines[axis][-1:], lines[axis][:1])] for axis in periodic]
    twins = first_linked(len(points), np.hstack(outer)) if periodic else None
    return Triangulation(points, cells, twins=twins)
