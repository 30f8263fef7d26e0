"""Functions on a distributed mesh: their integrals, loads and point values."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property

import dolfinx
import numpy as np
from mpi4py import MPI

from fpsolve.arrays import Bools, Floats, Ints
from fpsolve.meshing.cells import quadrature, transform
from fpsolve.meshing.cut import Cut
from fpsolve.meshing.features import hidden_features
from fpsolve.meshing.gibbs import Gibbs, normalise
from fpsolve.meshing.patches import batches
from fpsolve.meshing.triangulation import Triangulation
from fpsolve.parallel import total
from fpsolve.problem.equation import Equation
from fpsolve.problem.formula import Formula
from fpsolve.problem.landscape import Landscape
from fpsolve.spaces.coefficients import crossed_cells
from fpsolve.spaces.element import lagrange
from fpsolve.spaces.facets import Facets
from fpsolve.spaces.linear import Method
from fpsolve.spaces.loads import project
from fpsolve.spaces.mesh_operator import MeshOperator
from fpsolve.spaces.numbering import Numbering
from fpsolve.spaces.partition import Partition
from fpsolve.spaces.smoothness import L1_OVER_L2, roughness
from fpsolve.spaces.space import Detail, Inspect, Projection, Space
from fpsolve.spaces.weak_form import Batch


def step(mesh: Triangulation) -> int:
    """To the next degree.

    On a line, one more degree is one more mode a cell, and a narrow start may sit at its zero. On a
    grid of few cells with one in the middle, an odd degree adds little to a symmetric density.
    """
    grids = [across**mesh.dim * math.factorial(mesh.dim) for across in (1, 3, 5)]
    return 2 if mesh.dim == 1 or mesh.cell_count in grids else 1


class MeshSpace(Space):
    """Elements of one degree, on one mesh."""

    def __init__(
        self, equation: Equation, partition: Partition, degree: int, method: Method
    ) -> None:
        self.equation, self.partition, self.degree = equation, partition, degree
        self.comm, self.method = partition.comm, method
        self.element = lagrange(partition.dim, degree)
        self.numbering = Numbering(partition, self.element)
        self.size, self.owned = self.numbering.size, self.numbering.owned
        self.bounds, self.landmarks = partition.bounds, partition.landmarks
        self._nearness: tuple[Cut, Floats] | None = None

    def with_degree(self, degree: int) -> "MeshSpace":
        return MeshSpace(self.equation, self.partition, degree, self.method)

    def finer(self) -> "MeshSpace":
        return self.with_degree(self.degree + step(self.partition.mesh))

    def is_like(self, other: Space) -> bool:
        same_cells = isinstance(other, MeshSpace) and self.partition is other.partition
        return same_cells and self.degree == other.degree

    def operator(self, cut: Cut | None = None) -> MeshOperator:
        return MeshOperator(self, cut=cut)

    @cached_property
    def facets(self) -> dict[int, tuple[Ints, Facets]]:
        """For each sink that has facets on any rank, those on this one, after their cells."""
        cells = self.partition.cells
        return {
            sink: (owners, Facets(self.element, cells[owners], opposite))
            for sink, (owners, opposite) in self.partition.outlets.items()
        }

    def point_load(self, point: Floats) -> Floats:
        _, cells, reference = self.partition.locate(point[None])
        by_cell = np.zeros(self.numbering.cells.shape)
        by_cell[cells] = self.element.values_at(reference)
        return self.numbering.scatter(by_cell / max(self.comm.allreduce(len(cells)), 1))

    def matrix_batches(self) -> Iterator[Batch]:
        """For cell matrices, which take a table of the basis for each cell."""
        size = self.element.values.size
        return self._batches(size, max(200_000, 8 * size))

    @cached_property
    def kept_batches(self) -> list[Batch]:
        """For products with K, of which a time-dependent problem takes thousands."""
        return list(self._batches(len(self.element.weights), 30_000))

    def _batches(self, size_of_each: int, limit: int) -> Iterator[Batch]:
        return (Batch(self.element, *each) for each in self.partition.batches(size_of_each, limit))

    def mass(self, vector: Floats) -> Floats:
        by_cell, element = self.numbering.gather(vector), self.element
        products = by_cell @ element.mass * self._straight_measures
        if (curved := self.partition.cells.curved).any():
            weighted = by_cell[curved] @ element.values.T * self.weights[curved]
            products[curved] = weighted @ element.values
        return self.numbering.scatter(products)

    def peak(self, heights: Floats) -> Floats:
        """The load that is 1 at the vertex where `heights`, (cells, vertices), is largest."""
        heights = np.nan_to_num(heights, nan=-np.finfo(float).max)
        by_cell = np.zeros_like(heights)
        highest = heights.max(initial=-np.inf), self.comm.rank
        if self.comm.allreduce(highest, MPI.MAX) == highest:
            by_cell.flat[heights.argmax()] = 1
        return self.numbering.scatter(by_cell)

    def vertices_near(self, points: Floats) -> Floats:
        """Such loads, for the vertices that are nearest to the points; none comes twice."""
        (lower, upper), loads = self.partition.bounds, [0 * self.ones]
        for point in points:
            offsets = (self.partition.cells.vertices - point) / (upper - lower)
            load = self.peak(-np.vecdot(offsets, offsets))
            if not self.dot(np.array(loads), load).any():
                loads.append(load)
        return np.array(loads)[1:]

    def place_of(self, load: Floats) -> Floats:
        """A node at which a load is not zero."""
        cells, nodes = np.nonzero(self.numbering.gather(load))
        found = self.partition.cells[cells[:1]].points(self.element.nodes[nodes[:1], None])[:, 0]
        return np.vstack(self.comm.allgather(found))[0]

    @cached_property
    def points(self) -> Floats:
        """The quadrature points: (cells, k, d)."""
        return self.partition.cells.points(self.element.points)

    @cached_property
    def weights(self) -> Floats:
        """The quadrature weights: (cells, k)."""
        weights = np.empty((len(self.partition.cells), len(self.element.weights)))
        for numbers, cells in self.partition.batches(len(self.element.weights)):
            weights[numbers] = cells.measures(self.element.points) * self.element.weights
        return weights

    def values(self, vector: Floats, reference: Floats | None = None) -> Floats:
        """Values in each cell, at the quadrature points or at these reference points."""
        table = self.element.values if reference is None else self.element.values_at(reference)
        return self.numbering.gather(vector) @ table.T

    def values_on(self, finer: "MeshSpace", vector: Floats) -> Floats:
        return self.values(vector, None if finer is self else finer.element.points)

    @property
    def coordinates(self) -> list[Floats]:
        return list(np.moveaxis(self.points, -1, 0))

    def sample(self, landscape: Landscape) -> Floats:
        return landscape.energy(self.points)

    def project(
        self, formula: Formula, tolerance: float, inspect: Inspect | None = None
    ) -> Projection:
        return project(self, formula, tolerance, inspect)

    def normalise(self, landscape: Landscape, tolerance: float) -> tuple[Gibbs, Floats, Floats]:
        gibbs, masses = normalise(landscape, self.partition.cells, tolerance, self.comm)
        values = gibbs(self.points)
        return gibbs, values, np.abs(masses - self.by_cell(values))

    def slopes(self, by_cell: Floats, reference: Floats) -> Floats:
        """Gradients at reference points, from each cell's nodal values: (cells, k, d)."""
        table = self.element.slopes_at(reference)
        slopes = np.empty((len(by_cell), *reference.shape))
        for numbers, cells in self.partition.batches(len(reference)):
            local = np.tensordot(by_cell[numbers], table, (1, 2))
            inverses = np.linalg.inv(cells.jacobians(reference))
            slopes[numbers] = transform(local, inverses)
        return slopes

    def mean_velocity(self, vector: Floats) -> Floats:
        slopes = self.slopes(self.numbering.gather(vector), self.element.points)
        current = self.equation.current(self.points, self.values(vector), slopes)
        return total(self.comm, np.tensordot(self.weights, current, 2))

    def integral(self, values: Floats) -> float:
        return float(total(self.comm, np.vdot(self.weights, values)))

    def by_cell(self, values: Floats) -> Floats:
        return np.vecdot(values, self.weights)

    @cached_property
    def cell_volumes(self) -> Floats:
        return self.weights.sum(1)

    def around(self, vector: Floats, places: Floats) -> Floats:
        from fpsolve.meshing.locate import NEAR_WALL  # numba is slow to import

        cells, found = self.partition.mesh.find(places, NEAR_WALL), np.zeros((2, len(places)))
        found[0, cells >= 0] = self.by_cell(self.values(vector))[cells[cells >= 0]]
        found[1] = cells >= 0
        masses, inside = total(self.comm, found)
        return masses[inside > 0]

    def detail(self, values: Floats) -> Detail:
        (typical, decay), volumes = roughness(self.element, values), self.cell_volumes
        return Detail(L1_OVER_L2 * typical * volumes, typical**2 * volumes, decay)

    def detail_metric(self, values: Floats) -> Floats:
        """The integral of grad q grad q^T over that of q^2."""
        (lower, upper), dim = self.bounds, self.partition.dim
        local, weights = quadrature(dim, min(self.degree, 4))
        slopes = self.slopes(values @ self.element.projector, local)
        scaled = slopes * np.sqrt(np.outer(self.cell_volumes, weights / weights.sum()))[..., None]
        scaled = scaled.reshape(-1, dim)
        metric = total(self.comm, scaled.T @ scaled) / max(self.integral(values**2), 1e-300)
        # The mesh's extent bounds the cells' length along a direction in which nothing varies.
        return np.nan_to_num(metric, posinf=0, neginf=0) + np.diag((2 / (upper - lower)) ** 2)

    def irregular(self, equation: Equation) -> tuple[Bools, Bools]:
        cells = self.partition.cells
        scale = equation.kT or equation.diffusivities(self.landmarks).max()
        hidden = hidden_features(equation.energy, cells, self.element.points, scale / 10)
        return hidden, crossed_cells(equation.seams, self.element, cells)

    def near_ends(self, values: Floats, cut: Cut, power: float = 1.0) -> Floats:
        nearness = self._nearness_to(cut) if power == 1 else self._nearness_to(cut) ** power
        return total(self.comm, np.tensordot(values * self.weights, nearness, 2))

    def strips(self, cut: Cut) -> Floats:
        return np.vecmat(self.weights / self.cell_volumes[:, None], self._nearness_to(cut))

    def _nearness_to(self, cut: Cut) -> Floats:
        if self._nearness is None or self._nearness[0] is not cut:
            self._nearness = cut, cut.nearness(self.points)
        return self._nearness[1]

    def moments(self, values: Floats) -> tuple[float, Floats, Floats]:
        dim = self.partition.dim
        masses, points = (values * self.weights).ravel(), self.points.reshape(-1, dim)
        mass = float(total(self.comm, masses.sum()))
        if not abs(mass) > 1e-290:
            return 0.0, np.full(dim, np.nan), np.full((dim, dim), np.nan)
        mean = total(self.comm, masses @ points) / mass
        offsets = points - mean
        second = total(self.comm, (offsets.T * masses) @ offsets) / mass
        return mass, mean, (second + second.T) / 2

    def load(self, values: Floats) -> Floats:
        return self.numbering.scatter(values * self.weights @ self.element.values)

    def shares_of(self, load: Floats) -> Floats:
        """About how much of a load each cell has."""
        counts = self.numbering.scatter(np.ones(self.numbering.cells.shape))
        return self.numbering.gather(np.abs(load) / counts).sum(1)

    def evaluate(self, vector: Floats, points: Floats) -> Floats:
        return self.interpolate(self.numbering.gather(vector), points, 0.0)

    def interpolate(
        self,
        nodal: Floats,
        points: Floats,
        outside: float,
        finish: Callable[[Floats, Ints, Floats], Floats] | None = None,
    ) -> Floats:
        """The same from each cell's nodal values. `finish` takes values, their cells and points."""
        found, cells, reference = self.partition.locate(points)
        sums = np.zeros((2, len(points)))
        for batch in batches(len(found), self.element.size):
            table = self.element.values_at(reference[batch])
            sums[0, found[batch]] = np.vecdot(table, nodal[cells[batch]])
        if finish is not None:
            sums[0, found] = finish(sums[0, found], cells, points[found])
        sums[1, found] = 1
        values, finders = total(self.comm, sums)
        return np.where(finders > 0, values / np.maximum(finders, 1), outside)

    def function(self, vector: Floats) -> "dolfinx.fem.Function":
        """On the mesh as it lies in space, with a periodic one's ends apart."""
        plain = Numbering(self.partition, self.element, glued=False)
        function = dolfinx.fem.Function(plain.function_space, name="density")
        function.x.array[plain.cells] = self.numbering.gather(vector)
        function.x.scatter_forward()
        return function

    @cached_property
    def _straight_measures(self) -> Floats:
        return np.abs(np.linalg.det(self.partition.cells.spans))[:, None]
