"""A mesh that is shared out over the ranks."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import basix.ufl
import dolfinx
import numpy as np

from fpsolve.arrays import Bools, Floats, Ints
from fpsolve.meshing.bisection import bisect
from fpsolve.meshing.cells import CELL_TYPES, Cells
from fpsolve.meshing.patches import batches
from fpsolve.meshing.triangulation import Triangulation
from fpsolve.parallel import Comm, share, total

if TYPE_CHECKING:
    from fpsolve.meshing.locate import Locator


class Partition:
    """`cells` are this rank's, and `numbers` their rows in the `whole` mesh.

    `outlets` says which facets of the whole boundary belong to each sink.
    """

    def __init__(
        self, whole: Triangulation, comm: Comm, outlets: Mapping[int, Bools] | None = None
    ) -> None:
        self.whole, self.comm, self.dim, self.order = whole, comm, whole.dim, whole.order
        self.cell_count, self.bounds = len(whole.cells), whole.bounds
        centres = whole.geometry.centres()
        # A few points all over the mesh, the same on every rank.
        self.landmarks = centres[:: max(1, len(centres) // 200)]
        # Coordinate bisection is quick, repeatable, and copes with more ranks than cells.
        self._ranks = bisect(centres, np.ones(self.cell_count), comm.size)
        mesh, self.numbers = self._distribute(whole.cells if whole.twins is None else whole.glued)
        # A DOLFINx mesh with no ghost cells, and the row in it of each of `cells`.
        self.topology = mesh, np.arange(len(self.numbers))
        self.cells = whole.geometry[self.numbers]
        self.outlets = {sink: self.facets(chosen) for sink, chosen in (outlets or {}).items()}

    @cached_property
    def plain(self) -> tuple["dolfinx.mesh.Mesh", Ints]:
        """The same as `topology`, whose geometry means nothing if periodic ends are glued in it."""
        if self.whole.twins is None:
            return self.topology
        mesh, numbers = self._distribute(self.whole.cells)
        return mesh, self._rows(numbers)[self.numbers]

    def _distribute(self, cells: Ints) -> tuple["dolfinx.mesh.Mesh", Ints]:
        """Also returns each local cell's number in the whole mesh."""
        comm, dim, order = self.comm, self.dim, 1 if cells.shape[1] == self.dim + 1 else 2
        shape = basix.ufl.element("Lagrange", CELL_TYPES[dim], order, shape=(dim,))
        points = share(len(self.whole.points), comm)

        def keep_in_place(_comm: Any, _parts: int, _types: Any, cells: list[Ints]) -> Any:
            here = np.full((len(cells[0]) // (dim + 1), 1), comm.rank, np.int32)
            return dolfinx.graph.adjacencylist(here)._cpp_object

        mesh = dolfinx.mesh.create_mesh(
            comm,
            cells[self._ranks == comm.rank],
            shape,
            self.whole.points[points.start : points.stop],
            keep_in_place if comm.size > 1 else None,
        )
        return mesh, np.argsort(self._ranks, kind="stable")[mesh.topology.original_cell_index]

    def _rows(self, numbers: Ints) -> Ints:
        """For each cell of the whole mesh, its place among `numbers`, or -1."""
        rows = np.full(self.cell_count, -1)
        rows[numbers] = np.arange(len(numbers))
        return rows

    def facets(self, chosen: Bools) -> tuple[Ints, Ints]:
        """Of these boundary facets, those on this rank: their cells, and the vertices opposite."""
        cells, opposite = (each[chosen] for each in self.whole.boundary_owners)
        rows = self._rows(self.numbers)[cells]
        return rows[rows >= 0], opposite[rows >= 0]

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
        if not len(self.cells) or not len(points):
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
