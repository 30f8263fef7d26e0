"""Functions on a distributed mesh: their integrals, loads and point values."""

from collections.abc import Callable, Iterator
from functools import cached_property

import dolfinx
import numpy as np
from mpi4py import MPI

from fpsolve.arrays import Floats, Ints
from fpsolve.meshing.cells import transform
from fpsolve.meshing.patches import batches
from fpsolve.parallel import total
from fpsolve.problem.equation import Equation
from fpsolve.spaces.element import lagrange
from fpsolve.spaces.facets import Facets
from fpsolve.spaces.linear import Method
from fpsolve.spaces.numbering import Numbering
from fpsolve.spaces.partition import Partition
from fpsolve.spaces.weak_form import Batch


class Space:
    """Continuous Lagrange elements of one degree, for an equation.

    A *vector* holds the nodal values of a function, and a *load* its integrals against the basis;
    each rank has the entries of its own nodes. Every method is collective.
    """

    def __init__(
        self,
        equation: Equation,
        partition: Partition,
        degree: int,
        method: Method,
    ) -> None:
        self.equation, self.partition, self.degree = equation, partition, degree
        self.comm, self.method = partition.comm, method
        self.element = lagrange(partition.dim, degree)
        self.numbering = Numbering(partition, self.element)
        self.size = self.numbering.size

    def with_degree(self, degree: int) -> "Space":
        return Space(self.equation, self.partition, degree, self.method)

    def is_like(self, other: "Space") -> bool:
        return self.partition is other.partition and self.degree == other.degree

    def diffusion_time(self, time: float = 0.0) -> float:
        """About how long diffusion alone takes to cross the domain, along the axes that have it."""
        lower, upper = self.partition.bounds
        rates = (
            self.equation.at(time).diffusivities(self.partition.landmarks) / (upper - lower) ** 2
        )
        return float((1 / rates[rates > 0]).sum()) or np.inf

    @cached_property
    def facets(self) -> dict[int, tuple[Ints, Facets]]:
        """For each sink that has facets on any rank, those on this one, after their cells."""
        cells = self.partition.cells
        return {
            sink: (owners, Facets(self.element, cells[owners], opposite))
            for sink, (owners, opposite) in self.partition.outlets.items()
        }

    @cached_property
    def reinjections(self) -> list[Floats]:
        """The load of each wall's point of reinjection."""
        return [self.point_load(point) for point in self.equation.homes]

    def point_load(self, point: Floats) -> Floats:
        """Of a unit mass; zero if the point is outside the mesh."""
        by_cell, (_, cells, reference) = (
            np.zeros(self.numbering.cells.shape),
            self.partition.locate(point[None]),
        )
        by_cell[cells] = self.element.values_at(reference)
        return self.numbering.scatter(by_cell / max(self.comm.allreduce(len(cells)), 1))

    def batches(self, size_of_each: int, limit: int) -> Iterator[Batch]:
        return (Batch(self.element, *each) for each in self.partition.batches(size_of_each, limit))

    @cached_property
    def kept_batches(self) -> list[Batch]:
        """For products with K, of which a time-dependent problem takes thousands."""
        return list(self.batches(len(self.element.weights), 30_000))

    def dot(self, rows: Floats, vector: Floats) -> Floats:
        return total(self.comm, rows @ vector)

    def mass(self, vector: Floats) -> Floats:
        """M q."""
        by_cell, element = self.numbering.gather(vector), self.element
        products = by_cell @ element.mass * self._straight_measures
        if (curved := self.partition.cells.curved).any():
            weighted = by_cell[curved] @ element.values.T * self.weights[curved]
            products[curved] = weighted @ element.values
        return self.numbering.scatter(products)

    @cached_property
    def ones(self) -> Floats:
        """The vector of the constant 1: its product with a load is that load's mass."""
        return np.ones(self.numbering.owned)

    @cached_property
    def volumes(self) -> Floats:
        """The load of the constant 1: its product with a vector is that function's mass."""
        return self.mass(self.ones)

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
            loads += [load] * (not self.dot(np.array(loads), load).any())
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

    def slopes(self, by_cell: Floats, reference: Floats) -> Floats:
        """Gradients at reference points, from each cell's nodal values: (cells, k, d)."""
        table = self.element.slopes_at(reference)
        slopes = np.empty((len(by_cell), *reference.shape))
        for numbers, cells in self.partition.batches(len(reference)):
            local = np.tensordot(by_cell[numbers], table, (1, 2))
            inverses = np.linalg.inv(cells.jacobians(reference))
            slopes[numbers] = transform(local, inverses)
        return slopes

    def current(self, vector: Floats, reference: Floats, time: float = 0.0) -> Floats:
        """J = v q - D grad q at reference points, with v taken as zero where it is singular."""
        points, equation = self.partition.cells.points(reference), self.equation.at(time)
        velocity = np.nan_to_num(equation.velocity(points), posinf=0, neginf=0)
        slopes = self.slopes(self.numbering.gather(vector), reference)
        carried = velocity * self.values(vector, reference)[..., None]
        return carried - np.nan_to_num(np.matvec(equation.diffusion(points), slopes))

    def mean_velocity(self, vector: Floats) -> Floats:
        """The integral of the current."""
        current = self.current(vector, self.element.points)
        return total(self.comm, np.tensordot(self.weights, current, 2))

    def integral(self, values: Floats) -> float:
        """Of a function that is given at the quadrature points."""
        return float(total(self.comm, np.vdot(self.weights, values)))

    def moments(self, values: Floats) -> tuple[float, Floats, Floats]:
        """The mass, mean and covariance of a function that is given at the quadrature points."""
        masses, points = (
            (values * self.weights).ravel(),
            self.points.reshape(-1, self.partition.dim),
        )
        mass, dim = float(total(self.comm, masses.sum())), self.partition.dim
        if not abs(mass) > 1e-290:
            return 0.0, np.full(dim, np.nan), np.full((dim, dim), np.nan)
        mean = total(self.comm, masses @ points) / mass
        offsets = points - mean
        second = total(self.comm, (offsets.T * masses) @ offsets) / mass
        return mass, mean, (second + second.T) / 2

    def load(self, values: Floats) -> Floats:
        """Of a function that is given at the quadrature points."""
        return self.numbering.scatter(values * self.weights @ self.element.values)

    def shares_of(self, load: Floats) -> Floats:
        """About how much of a load each cell has."""
        counts = self.numbering.scatter(np.ones(self.numbering.cells.shape))
        return self.numbering.gather(np.abs(load) / counts).sum(1)

    def noise(self, seed: int) -> Floats:
        """A vector with no symmetry."""
        return np.random.default_rng([seed, self.comm.rank]).normal(size=self.numbering.owned)

    def evaluate(self, vector: Floats, points: Floats) -> Floats:
        """Values at points that are the same on every rank; zero outside the mesh."""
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
