"""An equation on a mesh, as the operators that the solvers need."""

from collections.abc import Callable, Iterator
from contextlib import closing
from copy import copy
from functools import cached_property

import dolfinx
import numpy as np
from mpi4py import MPI

from fpsolve.arrays import Floats, Ints
from fpsolve.meshing.cells import transform
from fpsolve.meshing.cut import Cut
from fpsolve.meshing.patches import batches
from fpsolve.parallel import total
from fpsolve.problem.problem import Equation
from fpsolve.spaces.condensation import CondensedSolver
from fpsolve.spaces.element import lagrange
from fpsolve.spaces.linear import Method
from fpsolve.spaces.numbering import Numbering
from fpsolve.spaces.partition import Partition
from fpsolve.spaces.weak_form import cell_matrices

# (load, the relative residual that would do) -> vector
type Solve = Callable[[Floats, float], Floats]


class Space:
    """Continuous Lagrange elements of one degree, for M dq/dt + K q = 0.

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
        self.size, self._ceiling = self.numbering.size, np.inf
        self._cut: Cut | None = None

    def with_degree(self, degree: int) -> "Space":
        return Space(self.equation, self.partition, degree, self.method)

    def confined(self, energy: float, chance: float, cut: Cut | None = None) -> "Space":
        """For a density that starts below `energy`, and so climbs far above it only by `chance`."""
        space = copy(self)
        space._ceiling = energy + self.equation.diffusion * (30 - np.log(chance))
        space._cut = cut
        return space

    @property
    def diffusion_time(self) -> float:
        """About how long diffusion alone takes to cross the domain."""
        lower, upper = self.partition.bounds
        return float(((upper - lower) ** 2).sum() / self.equation.diffusion)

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
    def volumes(self) -> Floats:
        """The load of the constant 1: its product with a vector is that function's mass."""
        return self.mass(np.ones(self.numbering.owned))

    def shifted_solver(self, shift: float) -> closing[CondensedSolver]:
        """Solves (M + shift K) q = load, inside a `with` block."""
        return self._solver(self._matrices(1.0, shift), self.method)

    def pinned_solver(self, pin: Floats) -> closing[CondensedSolver]:
        """Solves (K + c e e^T) q = load, where e is the load `pin`, which is 1 at one vertex.

        The rows of K add up to zero, so the load e gives the steady state, and a load with no mass
        gives a solution of K q = load.
        """
        pinned = self.numbering.gather(pin)

        def matrices() -> Iterator[tuple[Ints, Floats]]:
            for cells, a in self._matrices(0.0, 1.0):
                cell, node = np.nonzero(pinned[cells])
                a[cell, node, node] += np.abs(a[cell]).max((1, 2), initial=0)
                yield cells, a

        return self._solver(
            matrices(), self.method.factors_first() if self.degree > 2 else self.method
        )

    def lowest_vertex(self) -> Floats:
        """The load that is 1 at the vertex of lowest energy, and 0 elsewhere."""
        energies = self.equation.energy(self.partition.cells.vertices)
        energies = np.where(np.isfinite(energies), energies, np.finfo(float).max)
        by_cell = np.zeros_like(energies)
        lowest = energies.min(initial=np.inf), self.comm.rank
        if self.comm.allreduce(lowest, MPI.MIN) == lowest:
            by_cell.flat[energies.argmin()] = 1
        return self.numbering.scatter(by_cell)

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

    def current(self, vector: Floats, reference: Floats) -> Floats:
        """J = b q - D grad q at reference points, with b taken as zero where it is singular."""
        points = self.partition.cells.points(reference)
        force = np.nan_to_num(self.equation.energy.gradient(points), posinf=0, neginf=0)
        slopes = self.slopes(self.numbering.gather(vector), reference)
        return -force * self.values(vector, reference)[..., None] - self.equation.diffusion * slopes

    def integral(self, values: Floats) -> float:
        """Of a function that is given at the quadrature points."""
        return float(total(self.comm, np.vdot(self.weights, values)))

    def moments(self, values: Floats) -> tuple[float, Floats, Floats]:
        """The mass, mean and covariance of a function that is given at the quadrature points."""
        masses, points = (
            (values * self.weights).ravel(),
            self.points.reshape(-1, self.partition.dim),
        )
        mass = float(total(self.comm, masses.sum())) or np.finfo(float).tiny
        mean = total(self.comm, masses @ points) / mass
        offsets = points - mean
        second = total(self.comm, (offsets.T * masses) @ offsets) / mass
        return mass, mean, (second + second.T) / 2

    def load(self, values: Floats) -> Floats:
        """Of a function that is given at the quadrature points."""
        return self.numbering.scatter(values * self.weights @ self.element.values)

    def evaluate(self, vector: Floats, points: Floats) -> Floats:
        """Values at points that are the same on every rank; zero outside the mesh."""
        found, cells, reference = self.partition.locate(points)
        by_cell, sums = self.numbering.gather(vector), np.zeros((2, len(points)))
        for batch in batches(len(found), self.element.size):
            table = self.element.values_at(reference[batch])
            sums[0, found[batch]] = np.vecdot(table, by_cell[cells[batch]])
        sums[1, found] = 1
        values, finders = total(self.comm, sums)
        return values / np.maximum(finders, 1)

    def function(self, vector: Floats) -> "dolfinx.fem.Function":
        function = dolfinx.fem.Function(self.numbering.function_space, name="density")
        function.x.array[:] = self.numbering.with_ghosts(vector)
        return function

    @cached_property
    def _straight_measures(self) -> Floats:
        return np.abs(np.linalg.det(self.partition.cells.spans))[:, None]

    def _matrices(self, mass: float, stiffness: float) -> Iterator[tuple[Ints, Floats]]:
        limit = max(200_000, 8 * self.element.values.size)
        for numbers, cells in self.partition.batches(self.element.values.size, limit):
            yield (
                numbers,
                cell_matrices(
                    self.equation, self.element, cells, mass, stiffness, self._ceiling, self._cut
                ),
            )

    def _solver(
        self, matrices: Iterator[tuple[Ints, Floats]], method: Method
    ) -> closing[CondensedSolver]:
        shared = self.element.shared
        return closing(CondensedSolver(self.numbering, shared, matrices, self.comm, method))
