"""What ParaView gets: densities on Lagrange cells, histograms on subcells, and particles."""

import re
from collections.abc import Mapping
from functools import cache

import dolfinx
import numpy as np

from fpsolve.arrays import Floats
from fpsolve.meshing.cells import barycentric, determinant
from fpsolve.output.folder import Folder
from fpsolve.output.results import Frame, Particles, Results
from fpsolve.output.vtk import Piece, TimeSeries
from fpsolve.parallel import Comm
from fpsolve.spaces.element import lagrange
from fpsolve.spaces.numbering import Numbering
from fpsolve.spaces.space import Space
from fpsolve.tasks.density import Density
from fpsolve.tasks.events import Sampled

LAGRANGE = {1: "VTK_LAGRANGE_CURVE", 2: "VTK_LAGRANGE_TRIANGLE", 3: "VTK_LAGRANGE_TETRAHEDRON"}
SIMPLEX = {1: "line", 2: "triangle", 3: "tetra"}


def write_paraview(results: Results, folder: Folder, comm: Comm) -> None:
    """Collective."""
    if results.transient:
        _write_frames(results.transient, ("density", "histogram", "particles"), folder, comm)
    if results.steady:
        names = "steady", "steady_histogram", "steady_particles"
        series = _write_frames([results.steady], names, folder, comm)
        if not results.transient:
            series.publish("density")
    for name, event in results.events.items():
        series = TimeSeries(folder, name, comm)
        series.add(0.0, _LagrangeGrid(event.found.space).sampled(event.found.arrays))
        if not results.frames and name == next(iter(results.events)):
            series.publish("density")
    if results.exits:
        times, places, fates = (
            each[: len(each) * (comm.rank == 0)] for each in results.exits.sample
        )
        cells = np.arange(len(times))[:, None]
        TimeSeries(folder, "exits", comm).add(
            0.0, Piece(places, "vertex", cells, {"time": times, "wall": fates})
        )


def _write_frames(
    frames: list[Frame], names: tuple[str, ...], folder: Folder, comm: Comm
) -> TimeSeries:
    series = [TimeSeries(folder, name, comm) for name in names[: 3 if frames[0].particles else 1]]
    grid_for = cache(_LagrangeGrid)
    for frame in frames:
        pieces = [grid_for(frame.density.space).piece(frame.density)]
        if frame.particles:
            pieces += [_histogram(frame.particles), _sample(frame.particles, comm)]
        for each, piece in zip(series, pieces, strict=True):
            each.add(frame.density.time or 0.0, piece)
    for each in series:
        each.publish()
    return series[0]


class _LagrangeGrid:
    """VTK takes the nodes of a Lagrange cell to be equispaced, wherever the file puts them.

    It also gives a cell of the other orientation a negative volume.
    """

    def __init__(self, space: Space) -> None:
        partition = space.partition
        self._element = lagrange(partition.dim, max(space.degree, partition.order), equispaced=True)
        self._numbering = Numbering(partition, self._element, glued=False)
        cell_type = partition.plain[0].topology.cell_type
        order = np.argsort(dolfinx.io.utils.cell_perm_vtk(cell_type, self._element.size))
        nodes, inverted = self._element.nodes, determinant(partition.cells.spans) < 0
        mirrored = barycentric(nodes)[:, [0, *range(2, partition.dim + 1)]]  # vertices 0, 1 swap
        twins = np.abs(mirrored[:, None] - nodes).sum(-1).argmin(1)
        self._cells = self._numbering.cells[:, order]
        self._cells[inverted] = self._numbering.cells[inverted][:, twins[order]]
        self._points = self._at_nodes(partition.cells.points(self._element.nodes))
        self._neighbours = self._numbering.scatter(np.ones(self._cells.shape))

    def piece(self, density: Density) -> Piece:
        space, vector, nodes = density.space, density.vector, self._element.nodes
        data = {
            "density": np.maximum(self._at_nodes(space.values(vector, nodes)), 0),
            "current": self._averaged(space.current(vector, nodes, density.time or 0.0)),
        }
        if (gibbs := density.gibbs()) is not None:
            data["gibbs"] = np.nan_to_num(gibbs(self._points))
            data["density_minus_gibbs"] = data["density"] - data["gibbs"]
        return Piece(self._points, LAGRANGE[space.partition.dim], self._cells, data)

    def sampled(self, arrays: Mapping[str, Sampled]) -> Piece:
        found = {name: values(self._element.nodes) for name, values in arrays.items()}
        data = {
            re.sub(r"[^\w.-]", "_", name, flags=re.ASCII): (
                self._at_nodes if values.ndim == 2 else self._averaged
            )(values)
            for name, values in found.items()
        }
        return Piece(self._points, LAGRANGE[self._points.shape[1]], self._cells, data)

    def _at_nodes(self, by_cell: Floats) -> Floats:
        values = np.empty((self._numbering.local, *by_cell.shape[2:]))
        values[self._numbering.cells] = by_cell
        return values

    def _averaged(self, by_cell: Floats) -> Floats:
        """A vector field that jumps a little from cell to cell."""
        sums = (self._numbering.scatter(axis) for axis in np.moveaxis(by_cell, -1, 0))
        return np.column_stack(
            [self._numbering.with_ghosts(s / self._neighbours).copy() for s in sums]
        )


def _histogram(particles: Particles) -> Piece:
    histogram = particles.histogram
    vertices, volumes = histogram.subcells.vertices, histogram.subcells.volumes
    data = {
        "histogram": histogram.shares / volumes,
        "density": np.maximum(histogram.chances, 0) / volumes,
    }
    data["difference"] = data["histogram"] - data["density"]
    count, corners, dim = vertices.shape
    cells = np.arange(count * corners).reshape(count, corners)
    inverted = determinant(np.diff(vertices, axis=1)) < 0
    cells[inverted, :2] = cells[inverted, 1::-1]
    return Piece(vertices.reshape(-1, dim), SIMPLEX[dim], cells, cell_data=data)


def _sample(particles: Particles, comm: Comm) -> Piece:
    points = particles.sample if comm.rank == 0 else particles.sample[:0]
    numbers = np.flatnonzero(np.isfinite(points).all(1))  # of the living
    cells = np.arange(len(numbers))[:, None]
    return Piece(points[numbers], "vertex", cells, {"particle": numbers.astype(float)})
