"""A product of three intervals as a mesh of hexahedra, which ParaView and DOLFINx can take."""

import math
from typing import Any

import dolfinx
import numpy as np

from fpsolve.arrays import Floats, Ints
from fpsolve.parallel import share
from fpsolve.spaces.product.layout import Layout, Matrix, contract
from fpsolve.spaces.product.space import ProductSpace


class Hexahedra:
    """This rank's slab of them, with equispaced nodes of the highest degree that an axis has."""

    def __init__(self, space: ProductSpace) -> None:
        self._space, degree = space, space.degree
        vertices = _vertices(space)
        own = share(len(vertices[0]) - 1, space.comm)
        vertices[0] = vertices[0][own.start : own.stop + 1]
        nodes = [
            np.interp(np.arange((len(each) - 1) * degree + 1) / degree, np.arange(len(each)), each)
            for each in vertices
        ]
        self.points = np.stack(np.meshgrid(*nodes, indexing="ij"), axis=-1).reshape(-1, 3)
        numbers = np.arange(len(self.points)).reshape([len(each) for each in nodes])
        corners = numbers[:-1:degree, :-1:degree, :-1:degree].reshape(-1, 1)
        self.cells = corners + _vtk_order(degree) @ (np.array(numbers.strides) // numbers.itemsize)
        pairs = zip(space.factors, nodes, strict=True)
        self._values = [factor.table_at(x[:, None]) for factor, x in pairs]
        # The slope of a polynomial is one too, so its values at the quadrature points give it.
        self._slopes = [
            np.linalg.lstsq(_dense(factor.values), _dense(factor.slopes[0]))[0]
            for factor in space.factors
        ]

    def values_and_slopes(self, vector: Floats) -> tuple[Floats, Floats]:
        """At the points; the slopes are the nearest continuous ones. Collective."""
        layout = self._space.layout
        slopes = (
            layout.apply([each if axis == n else None for axis in range(3)], vector)
            for n, each in enumerate(self._slopes)
        )
        values, *rest = (_at(layout, self._values, each).ravel() for each in (vector, *slopes))
        return values, np.column_stack(rest)


def hexahedral_function(space: ProductSpace, vector: Floats) -> "dolfinx.fem.Function":
    vertices = _vertices(space)
    counts, kind = [len(each) - 1 for each in vertices], dolfinx.mesh.CellType.hexahedron

    def in_slabs(_comm: Any, parts: int, _types: Any, cells: list[Ints]) -> Any:
        """So that a rank needs few planes. ParMETIS fails with more ranks than cells."""
        corners = np.unravel_index(cells[0][::8], np.add(counts, 1), order="F")
        ranks = np.ravel_multi_index(corners, counts) * parts // math.prod(counts)
        return dolfinx.graph.adjacencylist(ranks.astype(np.int32)[:, None])._cpp_object

    box = [np.zeros(3), np.array(counts, float)]
    partitioner = in_slabs if space.comm.size > 1 else None
    mesh = dolfinx.mesh.create_box(space.comm, box, counts, kind, partitioner=partitioner)
    functions = dolfinx.fem.functionspace(mesh, ("Lagrange", space.degree))
    tables, indices = [], []
    for factor, ends, x in zip(
        space.factors, vertices, functions.tabulate_dof_coordinates().T, strict=True
    ):
        steps, index = np.unique(x.round(11), return_inverse=True)
        tables.append(factor.table_at(np.interp(steps, np.arange(len(ends)), ends)[:, None]))
        indices.append(index)
    function = dolfinx.fem.Function(functions, name="density")
    function.x.array[:] = _at(space.layout, tables, vector)[tuple(indices)]
    for ends, x in zip(vertices, mesh.geometry.x.T, strict=True):
        x[:] = ends[x.round().astype(int)]
    return function


def _vertices(space: ProductSpace) -> list[Floats]:
    return [np.unique(factor.cells.vertices) for factor in space.factors]


def _dense(matrix: Matrix) -> Floats:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def _at(layout: Layout, tables: list[Floats], vector: Floats) -> Floats:
    """Each rank has its own tables, and fetches only the planes that its first one uses."""
    used = np.flatnonzero(abs(tables[0]).sum(0))
    tensor = layout.planes(vector, used)
    for axis, table in enumerate([tables[0][:, used], *tables[1:]]):
        tensor = contract(table, tensor, axis)
    return tensor


def _vtk_order(p: int) -> Ints:
    """The steps (i, j, k) of each node: corners, edges, faces, then the inside.

    The edges along k are in the order of files before version 2.1, which is what meshio writes.
    """
    inner, ring = range(1, p), [(0, 0), (p, 0), (p, p), (0, p)]
    nodes = [(i, j, k) for k in (0, p) for i, j in ring]
    for k in (0, p):
        nodes += [(i, 0, k) for i in inner] + [(p, j, k) for j in inner]
        nodes += [(i, p, k) for i in inner] + [(0, j, k) for j in inner]
    nodes += [(i, j, k) for j in (0, p) for i in (0, p) for k in inner]
    nodes += [(i, j, k) for i in (0, p) for k in inner for j in inner]
    nodes += [(i, j, k) for j in (0, p) for k in inner for i in inner]
    nodes += [(i, j, k) for k in (0, p, *inner) for j in inner for i in inner]
    return np.array(nodes)
