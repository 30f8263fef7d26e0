"""Conforming refinement by cutting edges, for straight and curved meshes and their groups."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csgraph, csr_array

from fpsolve.arrays import Bools, Floats, Ints
from fpsolve.meshing.cells import corners, edges
from fpsolve.meshing.rules import changes_sign, crossings
from fpsolve.meshing.triangulation import Triangulation, number_rows
from fpsolve.problem.formula import Formula


def refine(mesh: Triangulation, levels: Ints, metric: Floats) -> tuple[Triangulation, Ints]:
    """Halve each cell `levels` times across its longest edge, with lengths e^T metric e.

    A neighbour that is cut for conformity is cut across its own longest edge first, which keeps
    the angles from closing. Returns the new mesh and each cell's ancestor in the old.
    """
    ancestors = np.arange(len(mesh.cells))
    while True:
        vertices = mesh.geometry.vertices
        # Rounding would flatten the halves of a cell that is tiny beside its coordinates.
        levels = levels * (np.ptp(vertices, axis=1) > 1e-11 * np.abs(vertices).max(1) + 1e-90).all(
            1
        )
        if not (levels > 0).any():
            return mesh, ancestors
        pairs, of_cell = _edges(mesh)
        sides = mesh.points[pairs[:, 1]] - mesh.points[pairs[:, 0]]
        # Rounded, so that equal edges are told apart by their numbers and not by noise.
        lengths = np.vecdot(sides @ metric, sides)
        order = np.argsort(-np.round(np.log(np.maximum(lengths, 1e-300)), 5), kind="stable")
        ranks = np.argsort(order)[_first_twins(mesh, pairs)[of_cell]]
        chosen = pairs[order[_closure(ranks, levels > 0)]]
        mesh, parents = _cut_edges(mesh, chosen, np.full(len(chosen), 0.5))
        levels = (levels - np.log2(np.bincount(parents)).astype(np.int64))[parents]
        ancestors = ancestors[parents]


def fit(
    mesh: Triangulation, seams: Sequence[Formula], wall_seams: Sequence[Formula] = ()
) -> tuple[Triangulation, Ints]:
    """Cut the edges where the seams cross them; `wall_seams` cut only those on the boundary.

    Returns the new mesh and each cell's parent.
    """
    ancestors = np.arange(len(mesh.cells))
    for number, seam in enumerate([*seams, *wall_seams]):
        pairs, of_cell = _edges(mesh)
        crossed = np.flatnonzero(changes_sign(seam(mesh.points[pairs])))
        if number >= len(seams):
            cell, opposite = mesh.boundary_owners
            in_facet = (edges(mesh.dim) != opposite[:, None, None]).all(-1)
            crossed = np.intersect1d(crossed, of_cell[cell][in_facet])
        if not len(crossed):
            continue
        fractions = _crossing_fractions(mesh, seam, of_cell, crossed)
        # A vertex this close to the seam serves as it is; cutting beside it would leave a sliver.
        clear = np.abs(fractions - 0.5) < 0.5 - 1e-6
        order = np.argsort(np.abs(fractions[clear] - 0.5).round(6), kind="stable")
        mesh, parents = _cut_edges(mesh, pairs[crossed[clear][order]], fractions[clear][order])
        ancestors = ancestors[parents]
    return mesh, ancestors


def _closure(ranks: Ints, chosen: Bools) -> Ints:
    """The longest edges of the chosen cells, and of every cell with one of the edges found."""
    longest, source = ranks.min(1), ranks.max() + 1
    causes = np.append(ranks, np.full(chosen.sum(), source))
    effects = np.append(longest.repeat(ranks.shape[1]), longest[chosen])
    graph = csr_array((np.ones(len(causes)), (causes, effects)), shape=(source + 1, source + 1))
    return np.sort(csgraph.breadth_first_order(graph, source, return_predecessors=False)[1:])


def _edges(mesh: Triangulation) -> tuple[Ints, Ints]:
    """Each edge's vertices, in rising order, and each cell's edges."""
    ends = np.sort(mesh.cells[:, edges(mesh.dim)])
    keys, of_cell = np.unique(ends[..., 0] * len(mesh.points) + ends[..., 1], return_inverse=True)
    return np.column_stack(np.divmod(keys, len(mesh.points))), of_cell


def _first_twins(mesh: Triangulation, pairs: Ints) -> Ints:
    """For each edge, the first of those that are the same in a periodic mesh."""
    if mesh.twins is None:
        return np.arange(len(pairs))
    numbers = number_rows(np.sort(mesh.twins[pairs]))
    return np.unique(numbers, return_index=True)[1][numbers]


def _with_twins(mesh: Triangulation, pairs: Ints, fractions: Floats) -> tuple[Ints, Floats, Ints]:
    """The same cuts on all twins of these edges; and the `twins` once the cuts are made."""
    assert mesh.twins is not None
    every = np.vstack([pairs, _edges(mesh)[0]])
    source = _first_twins(mesh, every)
    rows = len(pairs) + np.flatnonzero(source[len(pairs) :] < len(pairs))
    rows = rows[np.argsort(source[rows], kind="stable")]
    source = source[rows]
    turned = mesh.twins[every[rows, 0]] != mesh.twins[pairs[source, 0]]
    twins = np.append(mesh.twins, len(mesh.points) + np.searchsorted(source, source))
    return every[rows], np.where(turned, 1 - fractions[source], fractions[source]), twins


def _crossing_fractions(mesh: Triangulation, seam: Formula, of_cell: Ints, crossed: Ints) -> Floats:
    use = np.empty(of_cell.max() + 1, np.int64)
    use[of_cell.ravel()] = np.arange(of_cell.size)
    cell, edge = np.divmod(use[crossed], of_cell.shape[1])
    local = edges(mesh.dim)[edge]
    local = np.take_along_axis(local, mesh.cells[cell[:, None], local].argsort(1), 1)
    start, end = corners(mesh.dim)[local.T][:, :, None]

    def along(t: Floats, lines: Ints) -> Floats:
        reference = start[lines] + t[:, None, None] * (end - start)[lines]
        return seam(mesh.geometry[cell[lines]].points(reference))[:, 0]

    return crossings(along, len(crossed))


def _cut_edges(mesh: Triangulation, pairs: Ints, fractions: Floats) -> tuple[Triangulation, Ints]:
    """Put a vertex on each edge, at that fraction of the way; earlier edges are cut first."""
    dim, old, twins = mesh.dim, len(mesh.points), None
    if mesh.twins is not None:
        pairs, fractions, twins = _with_twins(mesh, pairs, fractions)
    cells, parents = _split(mesh.cells[:, : dim + 1], pairs, old)
    facet_groups = {name: _split(rows, pairs, old)[0] for name, rows in mesh.facet_groups.items()}
    cell_groups = {
        name: np.flatnonzero(np.isin(parents, rows)) for name, rows in mesh.cell_groups.items()
    }
    start, end = mesh.points[pairs.T]
    points = np.vstack([mesh.points, start + fractions[:, None] * (end - start)])
    if mesh.order == 2:
        # Place every node through the parent's map, so that the curved walls stay as they are.
        first, second = np.vstack([np.arange(old).repeat(2).reshape(-1, 2), pairs])[cells].T
        weight = np.append(np.zeros(old), fractions)[cells][..., None]
        others = mesh.cells[parents, None, 1 : dim + 1]
        reference = (1 - weight) * (first.T[..., None] == others)
        reference += weight * (second.T[..., None] == others)
        reference = np.concatenate([reference, reference[:, edges(dim)].mean(2)], axis=1)
        used, cells = np.unique(cells, return_inverse=True)
        facet_groups = {name: np.searchsorted(used, rows) for name, rows in facet_groups.items()}
        middles = number_rows(np.sort(cells[:, edges(dim)]).reshape(-1, 2))
        cells = np.hstack([cells, len(used) + middles.reshape(len(cells), -1)])
        points = np.empty((cells.max() + 1, dim))
        points[cells] = mesh.geometry[parents].points(reference)
        if twins is not None:
            twins = np.append(np.searchsorted(used, twins[used]), np.arange(len(used), len(points)))
    return Triangulation(points, cells, facet_groups, cell_groups, twins), parents


def _split(simplices: Ints, pairs: Ints, first_new: int) -> tuple[Ints, Ints]:
    """All simplices cut their edges in the same order, so shared faces are split alike."""
    local, parents = edges(simplices.shape[1] - 1), np.arange(len(simplices))
    if not len(local) or not len(pairs) or not len(simplices):
        return simplices, parents
    base = first_new + len(pairs)
    keys = pairs[:, 0] * base + pairs[:, 1]
    order = np.argsort(keys)
    keys, done = keys[order], []
    while len(simplices):
        ends = np.sort(simplices[:, local])
        wanted = ends[..., 0] * base + ends[..., 1]
        at = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
        ranks = np.where(keys[at] == wanted, order[at], len(keys))
        whole = ranks.min(1) == len(keys)
        done.append((simplices[whole], parents[whole]))
        halves, ranks = np.stack([simplices[~whole]] * 2), ranks[~whole]
        for half, vertex in zip(halves, local[ranks.argmin(1)].T, strict=True):
            half[np.arange(len(half)), vertex] = first_new + ranks.min(1)
        simplices, parents = np.concatenate(halves), np.tile(parents[~whole], 2)
    return np.concatenate([part[0] for part in done]), np.concatenate([part[1] for part in done])
