"""Functions on a product of meshes: their integrals, loads and point values."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import dolfinx
import numpy as np
from scipy import sparse

from fpsolve.arrays import Bools, Floats
from fpsolve.errors import InputError
from fpsolve.meshing.cut import Cut
from fpsolve.meshing.gibbs import Gibbs
from fpsolve.meshing.patches import batches
from fpsolve.meshing.region import Region
from fpsolve.parallel import Comm, maximum, minimum, share, together, total
from fpsolve.problem.equation import Equation
from fpsolve.problem.formula import Formula
from fpsolve.problem.landscape import Landscape
from fpsolve.problem.separation import factors_of, finite_on_grid, section
from fpsolve.spaces.coefficients import crossed_cells
from fpsolve.spaces.mesh_space import step
from fpsolve.spaces.product.factor import Factor
from fpsolve.spaces.product.layout import Kronecker, Layout, kron
from fpsolve.spaces.product.operator import ProductOperator
from fpsolve.spaces.product.projection import project
from fpsolve.spaces.smoothness import L1_OVER_L2, extrapolate
from fpsolve.spaces.space import Detail, Inspect, Projection, Space


@dataclass(frozen=True)
class Iteration:
    """How linear systems are solved."""

    accuracy: float  # the relative residual of a solve that asks for all that there is
    memory: float  # bytes for the Krylov basis, on all the ranks together
    overrides: Mapping[str, object] = field(default_factory=dict)  # the user's PETSc options


class ProductSpace(Space):
    """Its basis is the product of the factors' bases, and its *cells* are theirs, side by side.

    So a cell's error says which factor to refine, and where. In an integral by cells, each factor
    has an equal part.
    """

    def __init__(
        self,
        equation: Equation,
        region: Region,
        factors: Sequence[Factor],
        iteration: Iteration,
        comm: Comm,
        split: int | None = None,
    ) -> None:
        self.equation, self.region, self.factors = equation, region, factors
        self.iteration, self.comm = iteration, comm
        self.layout = Layout.balanced(tuple(factor.size for factor in factors), comm)
        self.layout = replace(self.layout, split=split or self.layout.split)
        self.grid = self.layout.resized([len(factor.weights) for factor in factors])
        self.size, self.owned = math.prod(self.layout.shape), math.prod(self.layout.local)
        self.degree = max(factor.space.degree for factor in factors)
        self.owners = [n for n, factor in enumerate(factors) for _ in factor.axes]
        self.bounds = tuple(np.hstack([factor.space.bounds for factor in factors]))
        rng = np.random.default_rng(0)
        self.landmarks = np.hstack([rng.choice(factor.points, 200) for factor in factors])
        self.first_cells = np.cumsum([0, *(len(factor.cells) for factor in factors)])

    def with_factors(self, factors: Sequence[Factor]) -> "ProductSpace":
        same = self.iteration, self.comm, self.layout.split
        return ProductSpace(self.equation, self.region, factors, *same)

    def finer(self) -> "ProductSpace":
        return self.with_factors([factor.finer() for factor in self.factors])

    def is_like(self, other: Space) -> bool:
        return isinstance(other, ProductSpace) and all(
            own.space.is_like(each.space)
            for own, each in zip(self.factors, other.factors, strict=True)
        )

    def operator(self, cut: Cut | None = None) -> ProductOperator:
        return ProductOperator(self, cut=cut)

    def mass(self, vector: Floats) -> Floats:
        return self.layout.apply([factor.mass for factor in self.factors], vector).ravel()

    def point_load(self, point: Floats) -> Floats:
        return self.layout.outer([factor.at(point[None])[0] for factor in self.factors]).ravel()

    def evaluate(self, vector: Floats, points: Floats) -> Floats:
        layout, found = self.layout, np.empty(len(points))
        matrix = layout.as_matrix(vector)
        for batch in batches(len(points), math.prod(layout.left) + matrix.shape[1], 2_000_000):
            tables = [factor.at(points[batch]) for factor in self.factors]
            left, right = kron(tables[: layout.split]), kron(tables[layout.split :])
            found[batch] = np.vecdot(left[:, layout.rows], right @ matrix.T)
        return total(self.comm, found)

    def marginal(self, vector: Floats, kept: Mapping[int, object]) -> Floats:
        """With a matrix applied along each of the factors `kept`, and the others integrated out.

        Every rank gets the whole array, with an axis for each of those factors.
        """
        matrices: Kronecker = [
            kept[n] if n in kept else factor.loads.sum(1)[None]
            for n, factor in enumerate(self.factors)
        ]
        whole = self.layout.after(matrices).gathered(self.layout.apply(matrices, vector))
        return whole.reshape([whole.shape[n] for n in sorted(kept)])

    def values(self, vector: Floats) -> Floats:
        return self.layout.apply([factor.values for factor in self.factors], vector)

    def values_on(self, finer: "ProductSpace", vector: Floats) -> Floats:
        pairs = zip(self.factors, finer.factors, strict=True)
        tables = [own.table(other.space.element.points) for own, other in pairs]
        return self.layout.apply(tables, vector)

    @cached_property
    def coordinates(self) -> list[Floats]:
        return [self.grid.lift(n, x) for n, each in enumerate(self.factors) for x in each.points.T]

    def formula_values(self, formula: Formula) -> Floats:
        with together(self.comm):
            return finite_on_grid(formula, self.coordinates)

    def sample(self, landscape: Landscape) -> Floats:
        assert isinstance(landscape.energy, Formula)
        return np.broadcast_to(self.formula_values(landscape.energy), self.grid.local)

    def project(
        self, formula: Formula, tolerance: float, inspect: Inspect | None = None
    ) -> Projection:
        return project(self, formula, tolerance, inspect)

    def normalise(self, landscape: Landscape, tolerance: float) -> tuple[Gibbs, Floats, Floats]:
        """A tolerance below a hundredth takes a second rule, which shows the error."""
        energies, nothing = self.sample(landscape), np.zeros(len(self.cell_volumes))
        lowest = minimum(self.comm, energies)
        gibbs = Gibbs(landscape, -lowest / landscape.temperature)
        values = gibbs.of_energy(energies)
        values /= (z := self.integral(values))
        gibbs = Gibbs(landscape, gibbs.log_z + math.log(z))
        if tolerance >= 1e-2:
            return gibbs, values, nothing
        better = self.finer().normalise(landscape, 1.0)[0].log_z
        error = abs(better - gibbs.log_z) * (self.degree if landscape.energy.seams else 1)
        return Gibbs(landscape, better, error), values * math.exp(gibbs.log_z - better), nothing

    def load(self, values: Floats) -> Floats:
        whole = np.broadcast_to(values, self.grid.local)
        return self.grid.apply([factor.loads for factor in self.factors], whole).ravel()

    def integral(self, values: Floats) -> float:
        left, right = self._weights
        return float(total(self.comm, left @ (self.grid.as_matrix(values) @ right)))

    def masses(self, values: Floats) -> list[Floats]:
        """For each factor, the part of the integral at each of its points. Every rank gets all."""
        grid, matrix, (left, right) = self.grid, self.grid.as_matrix(values), self._weights
        rows = np.zeros(math.prod(grid.left))
        rows[grid.rows] = left * (matrix @ right)
        groups = [
            total(self.comm, rows).reshape(grid.left),
            total(self.comm, right * (left @ matrix)).reshape(grid.right),
        ]
        return [np.einsum(g, range(g.ndim), [n]) for g in groups for n in range(g.ndim)]

    def by_cell(self, values: Floats) -> Floats:
        pairs = zip(self.factors, self.masses(values), strict=True)
        sums = [masses.reshape(len(factor.cells), -1).sum(1) for factor, masses in pairs]
        return self.own(sums) / len(self.factors)

    def blame(self, measured: Floats, predicted: Floats) -> Floats:
        """A difference says where, but not which factor made it."""
        parts = np.split(self.collect(predicted), self.first_cells[1:-1])
        whole = sum(each.sum() for each in parts) + 1e-300
        return measured * self.own(
            [np.full(len(each), len(parts) * each.sum() / whole) for each in parts]
        )

    def own(self, by_factor: Sequence[Floats]) -> Floats:
        """This rank's rows, of an array on each factor's cells."""
        mine = share(int(self.first_cells[-1]), self.comm)
        return np.concatenate(by_factor)[mine.start : mine.stop]

    def collect(self, by_cell: Floats) -> Floats:
        """Numbers on this rank's rows, as one array over the cells of all the factors."""
        return np.concatenate(self.comm.allgather(by_cell))

    @cached_property
    def cell_volumes(self) -> Floats:
        volumes = [factor.space.cell_volumes for factor in self.factors]
        whole = math.prod(each.sum() for each in volumes) / len(volumes)
        return self.own([whole * each / each.sum() for each in volumes])

    def moments(self, values: Floats) -> tuple[float, Floats, Floats]:
        masses, dim = self.masses(values), len(self.owners)
        if not abs(mass := float(masses[0].sum())) > 1e-290:
            return 0.0, np.full(dim, np.nan), np.full((dim, dim), np.nan)
        mean = np.hstack([m @ f.points for m, f in zip(masses, self.factors, strict=True)]) / mass
        # Each axis's offset from the mean, as a function of the row, or else of the column.
        grid, (left, right), first = self.grid, self._weights, self.owners.index(self.grid.split)
        offsets = [x - centre for x, centre in zip(self.coordinates, mean, strict=True)]
        rows = np.array([x.ravel() for x in offsets[:first]])
        columns = np.array([np.broadcast_to(x[0], grid.right).ravel() for x in offsets[first:]])
        matrix = grid.as_matrix(values)
        across = rows * left @ (matrix @ (columns * right).T)
        blocks = [
            [rows * (left * (matrix @ right)) @ rows.T, across],
            [across.T, columns * (right * (left @ matrix)) @ columns.T],
        ]
        second = total(self.comm, np.block(blocks)) / mass
        return mass, mean, (second + second.T) / 2

    def current(self, vector: Floats, axis: int) -> tuple[Floats, Floats]:
        """Along one axis, the values of v q and of D grad q."""
        equation, spreading = self.equation, np.zeros(())
        for other, owner in enumerate(self.owners):
            if (entry := equation.diffusion[axis, other]).constant != 0:
                tables, factor = [each.values for each in self.factors], self.factors[owner]
                tables[owner] = factor.slopes[factor.axes.index(other)]
                slopes = self.layout.apply(tables, vector)
                spreading = spreading + self.formula_values(entry) * slopes
        return self.formula_values(equation.velocity[axis]) * self.values(vector), spreading

    def mean_velocity(self, vector: Floats) -> Floats:
        parts = (self.current(vector, axis) for axis in range(len(self.owners)))
        return np.array([self.integral(carried - spreading) for carried, spreading in parts])

    def function(self, vector: Floats) -> "dolfinx.fem.Function":
        from fpsolve.spaces.product.hexahedra import hexahedral_function  # which imports this file

        if self.region.is_product:
            raise InputError("function: a product has no single mesh. Use marginal_function.")
        return hexahedral_function(self, vector)

    def around(self, vector: Floats, places: Floats) -> Floats:
        inwards = 0.02 * self.region.boxed * (np.mean(self.bounds, axis=0) - places)
        return self.evaluate(vector, places + inwards)

    def detail(self, values: Floats) -> Detail:
        """A factor's top degrees are measured along it, and summed over the others."""
        l1, squares, decays = [], [], []
        scale = maximum(self.comm, np.abs(values), 1e-300)
        for n, factor in enumerate(self.factors):
            element, volumes = factor.space.element, factor.space.cell_volumes
            modes = element.modes[-4:]
            blocks = sparse.kron(sparse.eye_array(len(volumes)), np.hstack(modes).T / scale)
            along = [factor.stored(blocks) if each is factor else None for each in self.factors]
            tops, layout = self.grid.apply(along, values), self.grid.after(along)
            starts = np.cumsum([0, *(each.shape[1] for each in modes[:-1])])
            powers, sums = (
                np.add.reduceat(self._across(layout, n, x).reshape(len(volumes), -1), starts, 1)
                for x in (tops**2, np.abs(tops))
            )
            size, decay = extrapolate(list(np.sqrt(powers.T)))
            counts = np.sqrt([each.shape[1] for each in modes])
            spread = (sums / counts)[:, -2:].sum(1) / (np.sqrt(powers[:, -2:]).sum(1) + 1e-300)
            typical = scale * size / np.sqrt(element.weights.sum())
            l1.append(L1_OVER_L2 * typical * spread * volumes)
            squares.append(typical**2 * volumes)
            decays.append(decay ** step(factor.space.partition.mesh))
        sums = np.array([each.sum() for each in l1])  # the factors' errors are orthogonal
        overlap = np.linalg.norm(sums) / (sums.sum() + 1e-300)
        return Detail(self.own(l1) * overlap, self.own(squares), self.own(decays))

    def detail_metric(self, values: Floats) -> Floats:
        """The factors keep their cells' shapes."""
        return np.eye(len(self.owners))

    def irregular(self, equation: Equation) -> tuple[Bools, Bools]:
        """Unseen features were looked for when the factors were meshed."""
        kinked = [np.zeros(len(factor.cells)) for factor in self.factors]
        for seam in equation.seams:
            for n in (own := factors_of(seam, self.owners)):
                factor = self.factors[n]
                if len(own) == 1:
                    seams = [section(seam, factor.axes, self.landmarks[0])]
                    kinked[n] += crossed_cells(seams, factor.space.element, factor.cells)
                else:  # a seam that joins factors may cross any cell
                    kinked[n] += 1
        crossed = self.own(kinked) > 0
        return np.zeros_like(crossed), crossed

    def near_ends(self, values: Floats, cut: Cut, power: float = 1.0) -> Floats:
        return np.concatenate(self.masses(values)) @ np.vstack(self._nearness(cut)) ** power

    def strips(self, cut: Cut) -> Floats:
        means = []
        for factor, nearness in zip(self.factors, self._nearness(cut), strict=True):
            weights = factor.space.weights / factor.space.cell_volumes[:, None]
            means.append(np.vecmat(weights, nearness.reshape(*weights.shape, -1)))
        return self.own(means)

    def _nearness(self, cut: Cut) -> list[Floats]:
        """At each factor's points; it is zero for the ends of the others."""
        middle, found = np.mean(self.bounds, axis=0), []
        for factor in self.factors:
            points = np.tile(middle, (len(factor.points), 1))
            points[:, factor.axes] = factor.points
            found.append(cut.nearness(points))
        return found

    def _across(self, layout: Layout, factor: int, tensor: Floats) -> Floats:
        """The integrals over all the factors but one."""
        others = [None if n == factor else f.weights[None] for n, f in enumerate(self.factors)]
        return layout.after(others).gathered(layout.apply(others, tensor)).ravel()

    @cached_property
    def _weights(self) -> tuple[Floats, Floats]:
        """Of this rank's rows, and of the columns."""
        weights, split = [factor.weights for factor in self.factors], self.grid.split
        return kron(weights[:split])[self.grid.rows], kron(weights[split:])
