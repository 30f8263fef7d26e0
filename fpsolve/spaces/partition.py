"""A mesh that is shared out over the ranks."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import basix.ufl
import dolfinx
import numpy as np

from fpsolve.arrays import Floats, Ints
from fpsolve.meshing.bisection import bisect
from fpsolve.meshing.cells import CELL_TYPES, Cells
from fpsolve.meshing.patches import batches
from fpsolve.meshing.triangulation import Triangulation
from fpsolve.parallel import Comm, share, total

if TYPE_CHECKING:
    from fpsolve.meshing.locate import Locator


class Partition:
    """`mesh` is the DOLFINx mesh, with no ghost cells, and `cells` this rank's, in its order."""

    def __init__(self, whole: Triangulation, comm: Comm) -> None:
        self.comm, self.dim, self.order = comm, whole.dim, whole.order
        self.cell_count, self.bounds = len(whole.cells), whole.bounds
        # Coordinate bisection is quick, repeatable, and copes with more ranks than cells.
        ranks = bisect(whole.geometry.centres(), np.ones(self.cell_count), comm.size)
        shape = basix.ufl.element("Lagrange", CELL_TYPES[self.dim], self.order, shape=(self.dim,))
        points = share(len(whole.points), comm)

        def keep_in_place(_comm: Any, _parts: int, _types: Any, cells: list[Ints]) -> Any:
            here = np.full((len(cells[0]) // (self.dim + 1), 1), comm.rank, np.int32)
            return dolfinx.graph.adjacencylist(here)._cpp_object

        self.mesh = dolfinx.mesh.create_mesh(
            comm,
            whole.cells[ranks == comm.rank],
            shape,
            whole.points[points.start : points.stop],
            keep_in_place if comm.size > 1 else None,
        )
        # Each local cell's number in the whole mesh.
        self.numbers = np.argsort(ranks, kind="stable")[self.mesh.topology.original_cell_index]
        geometry = self.mesh.geometry
        self.cells = Cells.from_nodes(geometry.x[:, : self.dim][geometry.dofmaps[0]], self.dim)

    def batches(self, size_of_each: int, limit: int = 200_000) -> Iterator[tuple[Ints, Cells]]:
        """The cells in groups that fit the cache; straight ones, which cost less, come apart."""
        straight, curved = Cells(self.cells.vertices), self.cells.curved
        for cells, chosen in ((straight, ~curved), (self.cells, curved)):
            numbers = np.flatnonzero(chosen)
            for batch in batches(len(numbers), size_of_each, limit):
                yield numbers[batch], cells[numbers[batch]]

    def collect(self, by_cell: Floats) -> Floats:
        """Values on this rank's cells, as one array over the whole mesh."""
        return total(self.comm, np.bincount(self.numbers, by_cell, self.cell_count))

    def locate(self, points: Floats) -> tuple[Ints, Ints, Floats]:
        """Which of the points lie on this rank, their cells, and their reference coordinates."""
        if not len(self.cells):
            return np.empty(0, np.int64), np.empty(0, np.int64), np.empty((0, self.dim))
        cells, reference = self._locator(points)
        found = np.flatnonzero(cells >= 0)
        return found, cells[found], reference[found]

    def deliver(self, points: Floats) -> Floats:
        """Send this rank's points to each rank that may hold them, and return those received."""
        if self.comm.size == 1:
            return points
        parcels = [
            points[((points >= lower) & (points <= upper)).all(1)] for lower, upper in self._reaches
        ]
        return np.concatenate(self.comm.alltoall(parcels))

    @cached_property
    def _reaches(self) -> list[tuple[Floats, Floats]]:
        lower, upper = self.cells.boxes()
        margin = 1e-6 * (upper - lower)
        box = (lower - margin).min(0, initial=np.inf), (upper + margin).max(0, initial=-np.inf)
        return self.comm.allgather(box)

    @cached_property
    def _locator(self) -> "Locator":
        from fpsolve.meshing.locate import Locator  # numba is slow to import, and often not needed

        return Locator(self.cells)
