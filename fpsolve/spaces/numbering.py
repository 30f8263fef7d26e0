"""Moving between a distributed vector and its values cell by cell."""

import dolfinx
import numpy as np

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
