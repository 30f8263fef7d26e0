"""Conforming refinement by cutting edges, for straight and curved meshes and their groups.

A cell's children take its place in the order of the cells, and stay on its rank. Edges are cut, and
new points numbered, in an order that all ranks agree on, so their number does not change the mesh.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.sparse import csgraph, csr_array

from fpsolve.arrays import Bools, Floats, Ints
from fpsolve.exchange import Directory
from fpsolve.meshing.cells import edges
from fpsolve.meshing.rules import changes_sign, crossings
from fpsolve.meshing.triangulation import Triangulation
from fpsolve.parallel import anywhere
from fpsolve.problem.formula import Formula


class _Edges:
    """Those of this rank's cells. `pairs` has their vertices, in rising order."""

    def __init__(self, mesh: Triangulation) -> None:
        ends, base = np.sort(mesh.cells[:, edges(mesh.dim)]), max(len(mesh.points), 1)
        keys, self.of_cell = np.unique(ends[..., 0] * base + ends[..., 1], return_inverse=True)
        self.pairs = np.column_stack(np.divmod(keys, base))
        self._mesh = mesh

    @cached_property
    def copies(self) -> Directory:
        """Joins an edge to itself on other ranks, and to its twins in a periodic mesh."""
        return Directory(self._mesh.comm, *np.sort(self._mesh.glued_numbers[self.pairs]).T)

    def turns(self, classes: Floats) -> Ints:
        """Keys that order the edges by these whole numbers, and then by their vertices."""
        return classes.astype(np.int64) * self.copies.count + self.copies.numbers


def refine(mesh: Triangulation, levels: Ints, metric: Floats) -> tuple[Triangulation, Ints]:
    """Halve each cell `levels` times across its longest edge, with lengths e^T metric e.

    A neighbour that is cut for conformity is cut across its own longest edge first, which keeps
    the angles from closing. Returns the new mesh and each cell's ancestor in the old.
    """
    ancestors = np.arange(len(mesh.cells))
    while True:
        # Rounding would flatten the halves of a cell that is tiny beside its coordinates.
        wanted = levels > 0
        vertices = mesh.points[mesh.cells[wanted, : mesh.dim + 1]]
        wanted[wanted] = (np.ptp(vertices, axis=1) > 1e-11 * np.abs(vertices).max(1) + 1e-90).all(1)
        if not anywhere(mesh.comm, wanted):
            return mesh, ancestors
        found = _Edges(mesh)
        sides = mesh.points[found.pairs[:, 1]] - mesh.points[found.pairs[:, 0]]
        # Rounded, so that equal edges are told apart by their numbers and not by noise.
        lengths = np.fmin(np.fmax(np.einsum("ei,ij,ej->e", sides, metric, sides), 1e-300), 1e300)
        turns = found.turns(found.copies.first(np.rint(-1e5 * np.log(lengths))))
        chosen = _closure(mesh, found, turns, wanted)
        halves = np.full(chosen.sum(), 0.5)
        mesh, parents = _cut_edges(mesh, found.pairs[chosen], halves, turns[chosen])
        levels = (levels * wanted - np.log2(np.bincount(parents)).astype(np.int64))[parents]
        ancestors = ancestors[parents]


def fit(
    mesh: Triangulation, seams: Sequence[Formula], wall_seams: Sequence[Formula] = ()
) -> tuple[Triangulation, Ints]:
    """Cut the edges where the seams cross them; `wall_seams` cut only those on the boundary.

    Returns the new mesh and each cell's parent.
    """
    ancestors = np.arange(len(mesh.cells))
    for number, seam in enumerate([*seams, *wall_seams]):
        found = _Edges(mesh)
        crossed = changes_sign(seam(mesh.points[found.pairs]))
        if number >= len(seams):
            cell, opposite = mesh.boundary_owners
            in_facet = (edges(mesh.dim) != opposite[:, None, None]).all(-1)
            crossed &= np.isin(np.arange(len(crossed)), found.of_cell[cell][in_facet])
        if not anywhere(mesh.comm, crossed):
            continue
        fractions = np.full(len(crossed), np.nan)
        fractions[crossed] = _crossing_fractions(mesh, seam, found, crossed)
        # A vertex this close to the seam serves as it is; cutting beside it would leave a sliver.
        fractions[np.abs(fractions - 0.5) >= 0.5 - 1e-6] = np.nan
        # Twins may run opposite ways.
        turned = np.greater(*mesh.glued_numbers[found.pairs].T)
        agreed = found.copies.combine(np.where(turned, 1 - fractions, fractions), np.fmin)
        turns = found.turns(np.rint(1e6 * np.abs(np.nan_to_num(agreed) - 0.5)))
        fractions = np.where(turned, 1 - agreed, agreed)
        chosen = ~np.isnan(agreed)
        mesh, parents = _cut_edges(mesh, found.pairs[chosen], fractions[chosen], turns[chosen])
        ancestors = ancestors[parents]
    return mesh, ancestors


def _closure(mesh: Triangulation, found: _Edges, turns: Ints, wanted: Bools) -> Bools:
    """The longest edges of the wanted cells, and of every cell with one of the edges found."""
    distinct, places = np.unique(turns, return_inverse=True)
    of_cell, source = places[found.of_cell], len(distinct)
    longest = of_cell.min(1)
    seeds = longest[wanted]
    while True:
        causes = np.append(of_cell, np.full(len(seeds), source))
        effects = np.append(longest.repeat(of_cell.shape[1]), seeds)
        graph = csr_array((np.ones(len(causes)), (causes, effects)), shape=(source + 1,) * 2)
        reached = np.zeros(source + 1, bool)
        reached[csgraph.breadth_first_order(graph, source, return_predecessors=False)] = True
        chosen = found.copies.combine(reached[places], np.logical_or)
        if not anywhere(mesh.comm, chosen != reached[places]):
            return chosen
        seeds = places[chosen]


def _crossing_fractions(
    mesh: Triangulation, seam: Formula, found: _Edges, crossed: Bools
) -> Floats:
    start, end = mesh.points[found.pairs[crossed].T]
    bulges = np.zeros_like(start)
    if mesh.order == 2:
        middles = np.empty(len(crossed), np.int64)
        middles[found.of_cell] = mesh.cells[:, mesh.dim + 1 :]
        bulges = mesh.points[middles[crossed]] - (start + end) / 2

    def along(t: Floats, lines: Ints) -> Floats:
        t = t[:, None]
        return seam(start[lines] + t * (end - start)[lines] + 4 * t * (1 - t) * bulges[lines])

    return crossings(along, len(start))


def _cut_edges(
    mesh: Triangulation, pairs: Ints, fractions: Floats, turns: Ints
) -> tuple[Triangulation, Ints]:
    """Put a vertex on each edge, at that fraction of the way. Twins have the same turn."""
    comm, dim, old = mesh.comm, mesh.dim, len(mesh.points)
    twins = None
    cuts = Directory(comm, turns)
    if mesh.twins is None:
        numbers = mesh.point_count + cuts.numbers
    else:
        apart = Directory(comm, cuts.numbers, *mesh.point_numbers[pairs].T)
        numbers = mesh.point_count + apart.numbers
        twins = np.append(mesh.twins, np.sort(cuts.combine(numbers, np.minimum)))
    order = np.argsort(numbers)
    pairs, fractions = pairs[order], fractions[order]
    labels = np.append(mesh.point_numbers, numbers[order])
    cells, parents = _split(mesh.cells[:, : dim + 1], pairs, old)
    facet_groups = {name: _split(rows, pairs, old)[0] for name, rows in mesh.facet_groups.items()}
    cell_groups = {
        name: np.flatnonzero(np.isin(parents, rows)) for name, rows in mesh.cell_groups.items()
    }
    start, end = mesh.points[pairs.T]
    points = np.vstack([mesh.points, start + fractions[:, None] * (end - start)])
    finer = Triangulation(points, cells, facet_groups, cell_groups, twins, comm, labels)
    if mesh.order == 1:
        return finer, parents
    # Place every node through the parent's map, so that the curved walls stay as they are.
    first, second = np.vstack([np.arange(old).repeat(2).reshape(-1, 2), pairs])[cells].T
    weight = np.append(np.zeros(old), fractions)[cells][..., None]
    others = mesh.cells[parents, None, 1 : dim + 1]
    reference = (1 - weight) * (first.T[..., None] == others)
    reference += weight * (second.T[..., None] == others)
    reference = np.concatenate([reference, reference[:, edges(dim)].mean(2)], axis=1)
    return _bent(finer, mesh.geometry[parents].points(reference)), parents


def _bent(mesh: Triangulation, nodes: Floats) -> Triangulation:
    """Straight cells, with these coordinates for each one's vertices and the nodes on its edges."""
    comm, found = mesh.comm, _Edges(mesh)
    used, cells = np.unique(mesh.cells, return_inverse=True)
    cells = np.hstack([cells, len(used) + found.of_cell])
    vertices = Directory(comm, mesh.point_numbers[used])
    middles = Directory(comm, *mesh.point_numbers[found.pairs].T)
    labels = np.append(vertices.numbers, vertices.count + middles.numbers)
    # The cells at a node differ in their rounding, so the first one places it.
    points = nodes.reshape(-1, mesh.dim)[np.unique(cells, return_index=True)[1]]
    points = np.vstack([vertices.first(points[: len(used)]), middles.first(points[len(used) :])])
    twins = None
    if mesh.twins is not None:
        firsts = Directory(comm, mesh.twins[used]).combine(vertices.numbers, np.minimum)
        twins = np.append(firsts, labels[len(used) :])
    groups = {name: np.searchsorted(used, rows) for name, rows in mesh.facet_groups.items()}
    return Triangulation(points, cells, groups, mesh.cell_groups, twins, comm, labels)


def _split(simplices: Ints, pairs: Ints, first_new: int) -> tuple[Ints, Ints]:
    """All simplices cut their edges in the same order, so shared faces are split alike."""
    local, parents = edges(simplices.shape[1] - 1), np.arange(len(simplices))
    if not len(local) or not len(pairs) or not len(simplices):
        return simplices, parents
    base = first_new + len(pairs)
    keys = pairs[:, 0] * base + pairs[:, 1]
    order = np.argsort(keys)
    keys = keys[order]
    done = []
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
    simplices, parents = map(np.concatenate, zip(*done, strict=True))
    order = np.argsort(parents, kind="stable")
    return simplices[order], parents[order]
