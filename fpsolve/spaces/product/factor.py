"""One mesh of a product: its basis, as matrices from nodal values to quadrature points."""

from copy import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from fpsolve.arrays import Floats, Ints
from fpsolve.meshing.cells import Cells
from fpsolve.spaces.facets import Facets
from fpsolve.spaces.mesh_space import MeshSpace
from fpsolve.spaces.product.layout import Matrix

# Up to so many nodes, BLAS on full matrices beats sparse products; on a line, up to twice as many.
LARGEST_DENSE = 200


@dataclass(frozen=True, eq=False)
class Rule:
    """A quadrature rule on a factor's cells, or on some facets."""

    points: Floats  # (n, the factor's axes)
    weights: Floats
    # From the inner coefficients to the values (None), and to the slope along each of its axes.
    tables: dict[int | None, Matrix]
    normals: Floats | None = None
    penalties: Floats | None = None


class Solver:
    """The inverse of a sparse matrix, as a matrix; or with one `between`, A^-1 between A^-1."""

    ndim = 2

    def __init__(self, matrix: Matrix, between: Matrix = None) -> None:
        from scipy.sparse.linalg import splu  # slow to import, and only for large factors

        self.shape, self._between, self._scale = matrix.shape, between, 1.0
        self._factors = splu(sparse.csc_array(matrix), "MMD_AT_PLUS_A", 0.01)

    def __mul__(self, scale: float) -> "Solver":
        scaled = copy(self)
        scaled._scale *= scale
        return scaled

    def __matmul__(self, loads: Floats) -> Floats:
        found = self._factors.solve(np.asarray(loads, float))
        if self._between is not None:
            found = self._factors.solve(self._between @ found)
        return (self._scale * found).astype(loads.dtype, copy=False)


class Factor:
    """Every rank has the whole of it.

    Operators act on *inner* coefficients, and a vector is `basis` times those. In a small factor
    they are orthonormal, so that its mass matrix costs nothing.
    """

    def __init__(self, space: MeshSpace, axes: list[int]) -> None:
        self.space, self.axes, self.size = space, axes, space.size
        self.cells = space.partition.cells
        self.dense = self.size <= LARGEST_DENSE * (2 if len(axes) == 1 else 1)
        self.points, self.weights = space.points.reshape(-1, len(axes)), space.weights.ravel()
        self.values = self.table(space.element.points)
        self.loads = self.stored(self.values.T * self.weights)
        self.mass = self.stored(self.loads @ self.values)
        self.inner_mass: Matrix
        if self.dense:
            self.inverse_basis = np.linalg.cholesky(self.mass).T
            self.basis, self.inner_mass = np.linalg.inv(self.inverse_basis), None
        else:
            self.basis = self.mass.diagonal() ** -0.5
            self.inverse_basis = 1 / self.basis
            self.inner_mass = self.stored(self.mass * self.basis * self.basis[:, None])

    def finer(self) -> "Factor":
        return Factor(self.space.finer(), self.axes)

    def stored(self, matrix: Matrix) -> Matrix:
        """In the form that is quickest for this size."""
        if not self.dense:
            return sparse.csr_array(matrix)
        return matrix.toarray() if sparse.issparse(matrix) else np.ascontiguousarray(matrix)

    def table(self, reference: Floats) -> Matrix:
        """From a vector to its values at these reference points of each cell."""
        return self.spread(self.space.element.values_at(reference)[None])

    def spread(self, local: Floats, cells: Ints | slice = slice(None)) -> Matrix:
        """One matrix from a block for each of the `cells`: (cells or 1, rows, a cell's nodes)."""
        return self.stored(self.sparse_spread(local, cells))

    def sparse_spread(self, local: Floats, cells: Ints | slice = slice(None)) -> Matrix:
        nodes = self.space.numbering.cells[cells]
        blocks = np.broadcast_to(local, (len(nodes), *local.shape[1:]))
        starts = np.arange(0, blocks.size + 1, blocks.shape[2])
        columns = np.broadcast_to(nodes[:, None], blocks.shape).flatten()
        return sparse.csr_array((blocks.flatten(), columns, starts), (len(starts) - 1, self.size))

    def at(self, points: Floats) -> Floats:
        """`table_at`, for points of the whole product."""
        return self.table_at(points[:, self.axes])

    def table_at(self, points: Floats) -> Floats:
        """The basis at points: (points, nodes), with zeros outside."""
        found, cells, reference = self.space.partition.locate(points)
        table = np.zeros((len(points), self.size))
        nodes = self.space.numbering.cells[cells]
        table[found[:, None], nodes] = self.space.element.values_at(reference)
        return table

    def inner(self, table: Matrix) -> Matrix:
        """The same table, from the inner coefficients."""
        return table @ self.basis if self.dense else self.stored(table * self.basis)

    @cached_property
    def inverse_mass(self) -> Matrix:
        return self.basis @ self.basis.T if self.dense else Solver(self.mass)

    @cached_property
    def slopes(self) -> list[Matrix]:
        """As `values`, for each axis."""
        element = self.space.element
        return self._slopes(self.cells, element.points, element.slopes, slice(None))

    @cached_property
    def rule(self) -> Rule:
        return Rule(self.points, self.weights, self._tables(self.values, self.slopes))

    def facet_rule(self, cells: Ints, opposite: Ints) -> Rule:
        """On the facets that lie opposite these vertices of these cells."""
        facets, dim = Facets(self.space.element, self.cells[cells], opposite), len(self.axes)
        slopes = self._slopes(self.cells[cells], facets.reference, facets.slopes, cells)
        normals, penalties = (
            np.broadcast_to(each, facets.points.shape).reshape(-1, dim)
            for each in (facets.normals, facets.penalties[..., None])
        )
        return Rule(
            facets.points.reshape(-1, dim),
            facets.weights.ravel(),
            self._tables(self.spread(facets.values, cells), slopes),
            normals,
            penalties[:, 0],
        )

    def _slopes(
        self, cells: Cells, reference: Floats, local: Floats, rows: Ints | slice
    ) -> list[Matrix]:
        physical = np.linalg.inv(cells.jacobians(reference)).swapaxes(-1, -2) @ local
        return [self.spread(physical[:, :, axis], rows) for axis in range(len(self.axes))]

    def _tables(self, values: Matrix, slopes: list[Matrix]) -> dict[int | None, Matrix]:
        pairs = zip([None, *self.axes], [values, *slopes], strict=True)
        return {axis: self.inner(table) for axis, table in pairs}
