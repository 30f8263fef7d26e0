"""Densities on Lagrange cells, histograms on subcells or voxels, and particles, as VTK's cells."""

import re
from collections.abc import Mapping

import dolfinx
import numpy as np

from fpsolve.arrays import Floats
from fpsolve.meshing.cells import barycentric, determinant
from fpsolve.output.vtk import Piece
from fpsolve.spaces.element import lagrange
from fpsolve.spaces.histogram import Binned
from fpsolve.spaces.mesh_space import MeshSpace
from fpsolve.spaces.numbering import Numbering
from fpsolve.spaces.product.hexahedra import Hexahedra
from fpsolve.tasks.density import Density

LAGRANGE = {1: "VTK_LAGRANGE_CURVE", 2: "VTK_LAGRANGE_TRIANGLE", 3: "VTK_LAGRANGE_TETRAHEDRON"}
SIMPLEX = {1: "line", 2: "triangle", 3: "tetra"}
VOXEL = [(i, j, k) for k in (0, 1) for i, j in ((0, 0), (1, 0), (1, 1), (0, 1))]
MOST_COORDINATES = 24


class LagrangeGrid:
    """VTK takes the nodes of a Lagrange cell to be equispaced, wherever the file puts them.

    It also gives a cell of the other orientation a negative volume.
    """

    def __init__(self, space: MeshSpace) -> None:
        self._space = space
        partition = space.partition
        self._element = lagrange(partition.dim, max(space.degree, partition.order), equispaced=True)
        self.nodes = self._element.nodes
        self._numbering = Numbering(partition, self._element, glued=False)
        cell_type = partition.plain[0].topology.cell_type
        order = np.argsort(dolfinx.io.utils.cell_perm_vtk(cell_type, self._element.size))
        inverted = determinant(partition.cells.spans) < 0
        # Vertices 0 and 1 swap.
        mirrored = barycentric(self.nodes)[:, [0, *range(2, partition.dim + 1)]]
        twins = np.abs(mirrored[:, None] - self.nodes).sum(-1).argmin(1)
        self._cells = self._numbering.cells[:, order]
        self._cells[inverted] = self._numbering.cells[inverted][:, twins[order]]
        self._points = self._at_nodes(partition.cells.points(self.nodes))
        self._neighbours = self._numbering.scatter(np.ones(self._cells.shape))

    def piece(self, density: Density) -> Piece:
        space, vector = self._space, density.vector
        values = self._at_nodes(space.values(vector, self.nodes))
        slopes = self._averaged(space.slopes(space.numbering.gather(vector), self.nodes))
        data = _arrays(density, self._points, values, slopes)
        return Piece(self._points, LAGRANGE[space.partition.dim], self._cells, data)

    def sampled(self, arrays: Mapping[str, Floats]) -> Piece:
        """From values at each cell's `nodes`."""
        data = {
            _safe(name): (self._at_nodes if values.ndim == 2 else self._averaged)(values)
            for name, values in arrays.items()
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


def histogram(binned: Binned) -> Piece:
    vertices, volumes = binned.subcells.vertices, binned.subcells.volumes
    data = {
        "histogram": binned.shares / volumes,
        "density": np.maximum(binned.chances, 0) / volumes,
    }
    data["difference"] = data["histogram"] - data["density"]
    count, corners, dim = vertices.shape
    cells = np.arange(count * corners).reshape(count, corners)
    inverted = determinant(np.diff(vertices, axis=1)) < 0
    cells[inverted, :2] = cells[inverted, 1::-1]
    return Piece(vertices.reshape(-1, dim), SIMPLEX[dim], cells, cell_data=data)


def hexahedra(grid: Hexahedra, density: Density) -> Piece:
    data = _arrays(density, grid.points, *grid.values_and_slopes(density.vector))
    return Piece(grid.points, "VTK_LAGRANGE_HEXAHEDRON", grid.cells, data)


def voxels(window: Floats, data: Mapping[str, Floats]) -> Piece:
    """Arrays over equal cells of a window, without the cells in which the first is NaN."""
    first = next(iter(data.values()))
    axes = [np.linspace(a, b, n + 1) for (a, b), n in zip(window, first.shape, strict=True)]
    nodes = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    steps = np.array(VOXEL[: 2**first.ndim])[:, : first.ndim]
    inside = np.argwhere(~np.isnan(first))
    cells = np.ravel_multi_index(tuple((inside[:, None] + steps).T), nodes.shape[:-1]).T
    values = {_safe(name): np.nan_to_num(each[tuple(inside.T)]) for name, each in data.items()}
    kind = ("line", "quad", "hexahedron")[first.ndim - 1]
    return Piece(nodes.reshape(-1, first.ndim), kind, cells, cell_data=values)


def points(places: Floats, data: dict[str, Floats]) -> Piece:
    """Above three dimensions, each coordinate is an array too, to choose a view from."""
    if places.shape[1] > 3:
        data = data | {f"x{n}": x.copy() for n, x in enumerate(places.T[:MOST_COORDINATES], 1)}
    return Piece(places[:, :3], "vertex", np.arange(len(places))[:, None], data)


def _arrays(density: Density, at: Floats, values: Floats, slopes: Floats) -> dict[str, Floats]:
    current = density.setting.equation.at(density.time or 0.0).current(at, values, slopes)
    data = {"density": np.maximum(values, 0), "current": current}
    if (gibbs := density.gibbs()) is not None:
        data["gibbs"] = np.nan_to_num(gibbs(at))
        data["density_minus_gibbs"] = data["density"] - data["gibbs"]
    return data


def _safe(name: str) -> str:
    return re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)
