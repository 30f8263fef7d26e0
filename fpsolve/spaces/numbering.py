"""Moving between a distributed vector and its values cell by cell."""

import dolfinx
import numpy as np
from petsc4py import PETSc

from fpsolve.arrays import Floats
from fpsolve.spaces.element import Element
from fpsolve.spaces.partition import Partition


class Numbering:
    """The nodes of an element on a partition. A *vector* has one entry for each node owned here."""

    def __init__(self, partition: Partition, element: Element, glued: bool = True) -> None:
        """If `glued`, the two ends of a periodic mesh have the same nodes."""
        mesh, rows = partition.topology if glued else partition.plain
        self.function_space = dolfinx.fem.functionspace(mesh, element.ufl)
        dofmap = self.function_space.dofmap
        self.cells = dofmap.list.astype(np.int64).reshape(-1, element.size)[rows]
        self.owned: int = dofmap.index_map.size_local
        self.local: int = self.owned + dofmap.index_map.num_ghosts
        self.size: int = dofmap.index_map.size_global
        self._buffer = dolfinx.la.vector(dofmap.index_map)

    def with_ghosts(self, vector: Floats) -> Floats:
        """The vector, then other ranks' entries that these cells use; valid until the next call."""
        self._buffer.array[: self.owned] = vector
        self._buffer.scatter_forward()
        return self._buffer.array

    def gather(self, vector: Floats) -> Floats:
        """(cells, nodes of a cell)."""
        return self.with_ghosts(vector)[self.cells]

    def scatter(self, by_cell: Floats) -> Floats:
        """Add up the cells' contributions to their first `by_cell.shape[1]` nodes."""
        nodes = self.cells[:, : by_cell.shape[1]]
        self._buffer.array[:] = np.bincount(nodes.ravel(), by_cell.ravel(), self.local)
        self._buffer.scatter_reverse(dolfinx.la.InsertMode.add)
        return self._buffer.array[: self.owned].copy()

    def largest(self, by_cell: Floats) -> Floats:
        """The same for the largest of them; a node with none gets minus infinity."""
        nodes, layout = self.cells[:, : by_cell.shape[1]], self._buffer.index_map
        values = np.full(self.local, -np.inf)
        np.maximum.at(values, nodes.ravel(), by_cell.ravel())
        ghosts, comm = layout.ghosts.astype(PETSc.IntType), self.function_space.mesh.comm
        shared = PETSc.Vec().createGhostWithArray(
            ghosts, values, (self.owned, self.size), comm=comm
        )
        shared.ghostUpdate(PETSc.InsertMode.MAX_VALUES, PETSc.ScatterMode.REVERSE)
        shared.destroy()
        return values[: self.owned]
