"""Cells cut into equal subcells, in which particles are counted and densities integrated."""

from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from fpsolve.arrays import Floats, Ints
from fpsolve.meshing.cells import barycentric, quadrature, subdivision
from fpsolve.meshing.patches import batches
from fpsolve.spaces.mesh_space import MeshSpace


class Subcells:
    """Arrays have one entry for each of this rank's subcells, cell by cell."""

    def __init__(self, space: MeshSpace, about: float) -> None:
        self.space, self.about, partition = space, about, space.partition
        self._parts = max(1, round((about / partition.cell_count) ** (1 / partition.dim)))
        self._pieces = subdivision(partition.dim, self._parts)
        self.per_cell = len(self._pieces)
        # Exact for the density, times the Jacobian of a curved cell.
        degree = space.degree + partition.dim * (partition.order - 1)
        local, weights = quadrature(partition.dim, degree)
        reference = (barycentric(local) @ self._pieces).reshape(-1, partition.dim)
        self._table = space.element.values_at(reference).reshape(self.per_cell, len(local), -1)
        self._reference, self._weights = reference, weights / self.per_cell

    @cached_property
    def vertices(self) -> Floats:
        dim = self.space.partition.dim
        corners = self.space.partition.cells.points(self._pieces.reshape(-1, dim))
        return corners.reshape(-1, dim + 1, dim)

    @cached_property
    def volumes(self) -> Floats:
        return self.integrals(np.ones(self.space.owned))

    def integrals(self, vector: Floats) -> Floats:
        by_cell = self.space.numbering.gather(vector)
        result = np.empty((len(by_cell), self.per_cell))
        for numbers, cells in self.space.partition.batches(len(self._reference), 2_000_000):
            measures = cells.measures(self._reference)
            if cells.bulges is None:
                result[numbers] = by_cell[numbers] @ (self._weights @ self._table).T * measures
            else:
                values = np.tensordot(by_cell[numbers], self._table, (1, 2))
                result[numbers] = values * measures.reshape(values.shape) @ self._weights
        return result.ravel()

    def count(self, points: Floats) -> Ints:
        """Each rank passes its own points, which may lie in any rank's cells."""
        partition = self.space.partition
        counts = np.zeros(len(partition.cells) * self.per_cell, np.int64)
        most = max(partition.comm.allgather(len(points)))
        for batch in batches(most, 1, 2**15):
            found = self.locate(partition.deliver(points[batch]))
            np.add.at(counts, found[found >= 0], 1)
        return counts

    def locate(self, points: Floats) -> Ints:
        """The subcell of each point, or -1 if it is in none of this rank's."""
        rows, cells, reference = self.space.partition.locate(points)
        pieces = _lookup(reference.shape[1], self._parts)[_keys(reference, self._parts)]
        found = np.full(len(points), -1)
        found[rows] = cells * self.per_cell + pieces
        return found

    def basis_integrals(self) -> Floats:
        """(cells, their subcells, their nodes)."""
        measures = self.space.partition.cells.measures(self._reference)
        measures = np.broadcast_to(measures, (len(measures), len(self._reference)))
        weights = measures.reshape(len(measures), self.per_cell, -1) * self._weights
        return np.einsum("csk,skn->csn", weights, self._table)


class Binned(NamedTuple):
    """On each subcell: a density's integral, and the share of the particles."""

    subcells: Subcells
    chances: Floats
    shares: Floats


def _keys(reference: Floats, parts: int) -> Ints:
    """Tells subcells apart: they are bounded by the planes x_i + ... + x_j = integer / parts."""
    dim = reference.shape[1]
    # Shrinking moves points on the cell's facets inside it.
    x = (np.maximum(reference.T, 0) + 1e-7) * (parts * (1 - 1e-6))
    keys, whole = np.zeros(len(reference), np.int64), x.astype(np.int64)
    for i in range(dim):
        keys = keys * parts + whole[i]
        partial, floors = x[i], whole[i]
        for j in range(i + 1, dim):
            partial, floors = partial + x[j], floors + whole[j]
            keys = keys * (j - i + 1) + partial.astype(np.int64) - floors
    return keys


@cache
def _lookup(dim: int, parts: int) -> Ints:
    keys = _keys(subdivision(dim, parts).mean(1), parts)
    table = np.zeros(12 * parts**dim, np.int64)
    table[keys] = np.arange(len(keys))
    return table
