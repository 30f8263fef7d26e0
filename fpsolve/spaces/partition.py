"""A rank's part of a mesh, as the finite elements use it."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import basix.ufl
import dolfinx
import numpy as np

from fpsolve.arrays import Bools, Floats, Ints
from fpsolve.exchange import Directory
from fpsolve.meshing.cells import CELL_TYPES, Cells
from fpsolve.meshing.patches import batches
from fpsolve.meshing.triangulation import Triangulation


class Partition:
    """`cells` are this rank's range of the `mesh`, and `numbers` their places in the whole.

    `outlets` says which facets of this rank's part of the boundary belong to each sink.
    """

    def __init__(self, mesh: Triangulation, outlets: Mapping[int, Bools] | None = None) -> None:
        self.mesh, self.comm, self.dim, self.order = mesh, mesh.comm, mesh.dim, mesh.order
        self.cells, self.numbers = mesh.geometry, mesh.cell_numbers
        self.cell_count, self.bounds = mesh.cell_count, mesh.bounds
        self.landmarks = mesh.landmarks
        # A DOLFINx mesh with no ghost cells, and the row in it of each of `cells`.
        self.topology = self._for_dolfinx(
            mesh.point_numbers[mesh.cells] if mesh.twins is None else mesh.glued
        )
        self.outlets = {sink: self.facets(chosen) for sink, chosen in (outlets or {}).items()}

    @cached_property
    def plain(self) -> tuple["dolfinx.mesh.Mesh", Ints]:
        """The same as `topology`, whose geometry means nothing if periodic ends are glued in it."""
        if self.mesh.twins is None:
            return self.topology
        return self._for_dolfinx(self.mesh.point_numbers[self.mesh.cells])

    def _for_dolfinx(self, cells: Ints) -> tuple["dolfinx.mesh.Mesh", Ints]:
        comm, dim = self.comm, self.dim
        order = 1 if cells.shape[1] == dim + 1 else 2
        shape = basix.ufl.element("Lagrange", CELL_TYPES[dim], order, shape=(dim,))
        points = Directory(comm, self.mesh.point_numbers).kept(self.mesh.points)

        def keep_in_place(_comm: Any, _parts: int, _types: Any, cells: list[Ints]) -> Any:
            here = np.full((len(cells[0]) // (dim + 1), 1), comm.rank, np.int32)
            return dolfinx.graph.adjacencylist(here)._cpp_object

        partitioner = keep_in_place if comm.size > 1 else None
        mesh = dolfinx.mesh.create_mesh(comm, cells, shape, points, partitioner)
        return mesh, np.argsort(mesh.topology.original_cell_index)

    def facets(self, chosen: Bools) -> tuple[Ints, Ints]:
        """The cells of these boundary facets, and the vertices opposite."""
        cells, opposite = self.mesh.boundary_owners
        return cells[chosen], opposite[chosen]

    def batches(self, size_of_each: int, limit: int = 200_000) -> Iterator[tuple[Ints, Cells]]:
        """The cells in groups that fit the cache; straight ones, which cost less, come apart."""
        straight, curved = Cells(self.cells.vertices), self.cells.curved
        for cells, chosen in ((straight, ~curved), (self.cells, curved)):
            numbers = np.flatnonzero(chosen)
            for batch in batches(len(numbers), size_of_each, limit):
                yield numbers[batch], cells[numbers[batch]]

    def locate(self, points: Floats) -> tuple[Ints, Ints, Floats]:
        """Which of the points lie on this rank, their cells, and their reference coordinates."""
        if not len(self.cells) or not len(points):
            return np.empty(0, np.int64), np.empty(0, np.int64), np.empty((0, self.dim))
        cells, reference = self.mesh.locator(points)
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
