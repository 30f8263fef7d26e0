"""A conforming mesh of simplices, and its topology."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from mpi4py import MPI

from fpsolve.arrays import Floats, Ints
from fpsolve.exchange import Directory
from fpsolve.meshing.cells import Cells, barycentric_slopes, determinant, edges, facet_corners
from fpsolve.parallel import Comm, before

if TYPE_CHECKING:
    from fpsolve.meshing.locate import Locator


@dataclass(frozen=True, eq=False)
class Triangulation:
    """Intervals, triangles or tetrahedra, of either orientation, that fill a region of R^d.

    A row of `cells` has the d + 1 vertices and, in a curved mesh, then a node on each edge, in the
    order of `edges(d)`. Every point belongs to a cell. Groups may overlap.

    In a periodic mesh, vertices that are one and the same share their number in `twins`, and the
    facets at which the ends meet are no part of the boundary.

    Each rank of `comm` holds a range of the cells, with their points and their part of each group,
    and may hold none. What concerns the whole mesh, its boundary included, is collective when it
    is first asked for.
    """

    points: Floats  # (n, d)
    cells: Ints
    facet_groups: dict[str, Ints] = field(default_factory=dict)  # each (k, d): facets' vertices
    cell_groups: dict[str, Ints] = field(default_factory=dict)  # each (k,): rows of `cells`
    twins: Ints | None = None  # for each point, the least number of those that are the same
    comm: Comm = field(default_factory=lambda: MPI.COMM_SELF)
    labels: Ints | None = None  # the points' numbers, rising, if those are not their rows

    @property
    def dim(self) -> int:
        return self.points.shape[1]

    @property
    def order(self) -> int:
        return 1 if self.cells.shape[1] == self.dim + 1 else 2

    @cached_property
    def cell_count(self) -> int:
        return int(self.comm.allreduce(len(self.cells)))

    @cached_property
    def cell_numbers(self) -> Ints:
        return before(self.comm, len(self.cells)) + np.arange(len(self.cells))

    @cached_property
    def point_count(self) -> int:
        return int(self.comm.allreduce(int(self.point_numbers.max(initial=-1)), MPI.MAX)) + 1

    @property
    def point_numbers(self) -> Ints:
        """A point has the same on every rank."""
        return np.arange(len(self.points)) if self.labels is None else self.labels

    @property
    def glued_numbers(self) -> Ints:
        """The same, with one number for all twins."""
        return self.point_numbers if self.twins is None else self.twins

    @property
    def glued(self) -> Ints:
        """Those of each cell's vertices."""
        return self.glued_numbers[self.cells[:, : self.dim + 1]]

    @cached_property
    def geometry(self) -> Cells:
        return Cells.from_nodes(self.points[self.cells], self.dim)

    @cached_property
    def bounds(self) -> tuple[Floats, Floats]:
        """The corners of a box around the mesh."""
        lower, upper = (self.points,) * 2 if self.order == 1 else self.geometry.boxes()
        return extremes(self.comm, lower, upper)

    @cached_property
    def landmarks(self) -> Floats:
        """A few points all over the mesh, the same on every rank and for any number of ranks."""
        some = self.geometry[self.cell_numbers % max(1, self.cell_count // 200) == 0]
        return np.vstack(self.comm.allgather(some.centres()))

    @cached_property
    def locator(self) -> "Locator":
        from fpsolve.meshing.locate import Locator  # numba is slow to import, and often not needed

        return Locator(self.geometry)

    def find(self, points: Floats, slack: float | None = None) -> Ints:
        """For points that all ranks pass: the cell of each, on the one rank that has it; else -1.

        A point on a facet gets the cell that the `locator` of the whole mesh would give it.
        """
        cells, depths = np.full(len(points), -1), np.full(len(points), -np.inf)
        if len(self.cells) and len(points):
            locate = self.locator
            cells, reference = locate(points) if slack is None else locate(points, slack)
            least = np.minimum(reference.min(1), np.subtract.reduce(reference, 1, initial=1))
            depths[cells >= 0] = np.minimum(least, 0)[cells >= 0]
        deepest = depths.copy()
        self.comm.Allreduce(MPI.IN_PLACE, deepest, MPI.MAX)
        ranks = np.where(depths == deepest, self.comm.rank, self.comm.size)
        self.comm.Allreduce(MPI.IN_PLACE, ranks, MPI.MIN)
        return np.where(ranks == self.comm.rank, cells, -1)

    @cached_property
    def facet_numbers(self) -> Ints:
        """A number on this rank for the facet opposite each vertex, the same from both sides."""
        facets = np.sort(self.glued[:, facet_corners(self.dim)].reshape(-1, self.dim), axis=1)
        return number_rows(facets).reshape(-1, self.dim + 1)

    @cached_property
    def _rim(self) -> tuple[Ints, Ints, Directory]:
        """The facets with one cell on this rank, as in `boundary_owners`; and who else has them."""
        counts = np.bincount(self.facet_numbers.ravel())
        cell, opposite = np.nonzero(counts[self.facet_numbers] == 1)
        facets = np.sort(self.glued[cell[:, None], facet_corners(self.dim)[opposite]])
        return cell, opposite, Directory(self.comm, *facets.T)

    @cached_property
    def boundary_owners(self) -> tuple[Ints, ...]:
        """For each facet of `boundary`, its cell and that cell's vertex opposite to it."""
        cell, opposite, copies = self._rim
        alone = copies.combine(np.ones_like(cell), np.add) == 1
        return cell[alone], opposite[alone]

    @cached_property
    def boundary(self) -> Cells:
        """The facets of one cell only, each ordered so that det(outward, its spans) > 0."""
        d = self.dim
        cell, opposite = self.boundary_owners
        local = facet_corners(d)[opposite]
        if d > 1:
            inverted = (determinant(self.geometry.spans[cell]) < 0) ^ (opposite % 2 == 1)
            local[inverted, :2] = local[inverted, 1::-1]
        if self.order == 2:
            node = np.zeros((d + 1, d + 1), np.int64)
            node[tuple(edges(d).T)] = np.arange(d + 1, self.cells.shape[1])
            pairs = local[:, edges(d - 1)]
            local = np.hstack([local, (node + node.T)[pairs[..., 0], pairs[..., 1]]])
        return Cells.from_nodes(self.points[self.cells[cell[:, None], local]], d - 1)

    @cached_property
    def boundary_vertices(self) -> Ints:
        """Those of each facet of `boundary`, in rising order."""
        cell, opposite = self.boundary_owners
        return np.sort(self.cells[cell[:, None], facet_corners(self.dim)[opposite]])

    @cached_property
    def normals(self) -> Floats:
        """The outward unit normal of each facet of `boundary`, as if its cell were straight."""
        cell, opposite = self.boundary_owners
        inverses = np.linalg.inv(self.geometry.spans[cell])
        inward = np.matvec(inverses, barycentric_slopes(self.dim)[opposite])
        return -inward / np.linalg.norm(inward, axis=1, keepdims=True)

    def on_boundary(self, facets: Ints) -> Ints:
        """The row in `boundary` of each facet, given by its vertices; -1 for an inner one."""
        numbers = number_rows(np.vstack([self.boundary_vertices, np.sort(facets)]))
        count = len(self.boundary_vertices)
        rows = np.full(len(numbers), -1)
        rows[numbers[:count]] = np.arange(count)
        return rows[numbers[count:]]

    @cached_property
    def pieces(self) -> int:
        """The number of parts that share no facet."""
        count, sides = self.facet_numbers.shape
        links = np.stack([np.arange(count).repeat(sides), count + self.facet_numbers.ravel()])
        firsts = self.cell_numbers[first_linked(links.max(initial=-1) + 1, links)[:count]]
        # Each rank's own pieces, and those that they meet, make a small graph.
        cell, _, copies = self._rim
        meetings = [firsts[cell], copies.combine(firsts[cell], np.minimum)]
        links = np.unique(np.hstack([meetings, [np.unique(firsts)] * 2]), axis=1)
        parts, links = np.unique(np.hstack(self.comm.allgather(links)), return_inverse=True)
        return len(np.unique(first_linked(len(parts), links)))


def extremes(comm: Comm, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
    """The least of the rows of `lower` and the most of those of `upper`, over all ranks."""
    found = np.stack([lower.min(0, initial=np.inf), -upper.max(0, initial=-np.inf)])
    comm.Allreduce(MPI.IN_PLACE, found, MPI.MIN)
    return found[0], -found[1]


def first_linked(count: int, links: Ints) -> Ints:
    """For each item, the first of those to which a chain of links, of shape (2, n), leads."""
    from scipy.sparse import coo_array, csgraph

    graph = coo_array((np.ones(links.shape[1], bool), tuple(links)), shape=(count, count))
    parts = csgraph.connected_components(graph, directed=False)[1]
    return np.unique(parts, return_index=True)[1][parts]


def number_rows(rows: Ints) -> Ints:
    """Numbers from 0 that are equal for equal rows; several times faster than `np.unique`."""
    order = np.lexsort(rows.T)
    ordered = rows[order]
    numbers = np.zeros(len(rows), np.int64)
    numbers[order[1:]] = (ordered[1:] != ordered[:-1]).any(1).cumsum()
    return numbers
