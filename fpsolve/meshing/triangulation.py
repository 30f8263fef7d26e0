"""A conforming mesh of simplices, and its topology."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from fpsolve.arrays import Floats, Ints
from fpsolve.meshing.cells import Cells, barycentric_slopes, determinant, edges, facet_corners

if TYPE_CHECKING:
    from fpsolve.meshing.locate import Locator


@dataclass(frozen=True, eq=False)
class Triangulation:
    """Intervals, triangles or tetrahedra, of either orientation, that fill a region of R^d.

    A row of `cells` has the d + 1 vertices and, in a curved mesh, then a node on each edge, in the
    order of `edges(d)`. Every point belongs to a cell. Groups may overlap.

    In a periodic mesh, vertices that are one and the same share their number in `twins`, and the
    facets at which the ends meet are no part of the boundary.
    """

    points: Floats  # (n, d)
    cells: Ints
    facet_groups: dict[str, Ints] = field(default_factory=dict)  # each (k, d): facets' vertices
    cell_groups: dict[str, Ints] = field(default_factory=dict)  # each (k,): rows of `cells`
    twins: Ints | None = None  # for each point, the first of those that are the same

    @property
    def dim(self) -> int:
        return self.points.shape[1]

    @property
    def order(self) -> int:
        return 1 if self.cells.shape[1] == self.dim + 1 else 2

    @property
    def glued(self) -> Ints:
        """Each cell's vertices, with one number for all twins."""
        vertices = self.cells[:, : self.dim + 1]
        return vertices if self.twins is None else self.twins[vertices]

    @cached_property
    def geometry(self) -> Cells:
        return Cells.from_nodes(self.points[self.cells], self.dim)

    @cached_property
    def bounds(self) -> tuple[Floats, Floats]:
        """The corners of a box around the mesh."""
        if self.order == 1:
            return self.points.min(0), self.points.max(0)
        lower, upper = self.geometry.boxes()
        return lower.min(0), upper.max(0)

    @cached_property
    def locator(self) -> "Locator":
        from fpsolve.meshing.locate import Locator  # numba is slow to import, and often not needed

        return Locator(self.geometry)

    @cached_property
    def facet_numbers(self) -> Ints:
        """A number for the facet opposite each vertex of each cell, the same from both sides."""
        facets = np.sort(self.glued[:, facet_corners(self.dim)].reshape(-1, self.dim), axis=1)
        return number_rows(facets).reshape(-1, self.dim + 1)

    @cached_property
    def boundary_owners(self) -> tuple[Ints, ...]:
        """For each facet of `boundary`, its cell and that cell's vertex opposite to it."""
        return np.nonzero(np.bincount(self.facet_numbers.ravel())[self.facet_numbers] == 1)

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
        from scipy.sparse import coo_array, csgraph

        count, sides = self.facet_numbers.shape
        links = np.arange(count).repeat(sides), count + self.facet_numbers.ravel()
        size = links[1].max() + 1
        graph = coo_array((np.ones(count * sides, bool), links), shape=(size, size))
        return int(csgraph.connected_components(graph, directed=False)[0])


def number_rows(rows: Ints) -> Ints:
    """Numbers from 0 that are equal for equal rows; several times faster than `np.unique`."""
    order = np.lexsort(rows.T)
    ordered = rows[order]
    numbers = np.empty(len(rows), np.int64)
    numbers[order] = np.concatenate([[0], (ordered[1:] != ordered[:-1]).any(1).cumsum()])[
        : len(rows)
    ]
    return numbers
