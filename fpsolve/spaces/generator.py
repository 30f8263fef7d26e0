"""The backward operator A = -L, kept in pieces so that tiny flows can be added up without loss.

For a reversible flow it is the symmetric form with the weight rho = exp(-U),

    (rho D grad u, grad w) + (rho k u, w) + the walls' terms,

in which a committor is smooth, and only the saddles need a fine mesh. Each cell's matrices are for
rho over its own largest value, so that nothing underflows. For other flows A is K transposed.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fpsolve.arrays import Floats, Ints
from fpsolve.meshing.patches import batches
from fpsolve.parallel import maximum, together, total
from fpsolve.spaces import coefficients
from fpsolve.spaces.mesh_operator import MeshOperator
from fpsolve.spaces.operator import KILLED, Solve
from fpsolve.spaces.weak_form import Batch, Form

# How far down log rho is followed in one cell. Below that, the cell's matrix would be lost in
# rounding. Two degrees must differ in it, to show what it does.
DEPTH, DEPTH_PER_DEGREE = 10.0, 0.7


class Piece(NamedTuple):
    """Matrices on some cells. Their rows add up to zero, or else to what goes into the `sink`."""

    cells: Ints
    matrices: Floats
    sink: int | None = None


class Generator:
    """Every method is collective. `floors` has each cell's least U, or zero if not `tilted`."""

    def __init__(self, operator: MeshOperator, tilted: bool) -> None:
        self.operator, self.space, self.tilted = operator, operator.space, tilted
        space = operator.space
        followed = DEPTH + DEPTH_PER_DEGREE * space.degree
        self.floors, self.rises = np.zeros(len(space.weights)), np.zeros(space.weights.shape)
        if tilted:
            heights = self.heights(space.points)
            corners = self.heights(space.partition.cells.vertices)
            corners = np.where(np.isfinite(corners), corners, np.inf)
            self.floors = np.minimum(heights.min(1), corners.min(1))
            self.rises = heights - self.floors[:, None]
        # The quadrature weights times rho. Where that is cut off, the mass still has it whole.
        self.weights = space.weights * np.exp(-self.rises)
        ranges = self.rises.max(1, initial=0)
        self.clipped = ranges > followed
        # In a far steeper cell, few points would bear weight, and it would come loose.
        # So there it is followed less far.
        self.depths = (followed * (followed / np.maximum(ranges, followed)) ** 2)[:, None]

    def heights(self, points: Floats) -> Floats:
        """U."""
        if not self.tilted or (landscape := self.space.equation.landscape) is None:
            return np.zeros(points.shape[:-1])
        return landscape.energy(points) / landscape.temperature

    @cached_property
    def pieces(self) -> list[Piece]:
        space, equation, element = self.space, self.operator.equation, self.space.element
        every, killing = np.arange(len(self.floors)), self.operator.killing
        stiffness = np.empty((len(every), element.size, element.size))
        with together(space.comm):
            for batch in space.matrix_batches():
                stiffness[batch.numbers] = self._stiffness(batch)
        pieces = [Piece(every, stiffness)]
        if killing is not None:
            pieces.append(Piece(every, self._masses(killing, every), KILLED))
        if not self.tilted:
            terms = self.operator.facet_terms
            return pieces + [Piece(cells, a.swapaxes(1, 2), sink) for sink, cells, a in terms]
        with together(space.comm):
            for sink, (cells, facets) in space.facets.items():
                depths = self.depths[cells]
                rises = np.fmin(self.heights(facets.points) - self.floors[cells, None], depths)
                steepness = np.minimum(self.rises[cells].max(1, keepdims=True), depths)
                tilt = np.exp(-np.maximum(rises, -depths)), 1 + steepness / space.degree
                matrices = facets.matrices(equation, equation.exits[sink], tilt)
                pieces.append(Piece(cells, matrices, sink))
        return pieces

    @cached_property
    def levels(self) -> Floats:
        """For each node, the logarithm of A's diagonal; its row is divided by that."""
        diagonals = np.abs(np.diagonal(self.pieces[0].matrices, axis1=1, axis2=2))
        if self.tilted:
            return self._log_sums(diagonals)
        return self.space.ones * np.log(maximum(self.space.comm, diagonals))

    @cached_property
    def balance(self) -> Floats:
        """For each node of each cell, the factor from a *balanced* vector to the cell's own u.

        In those the weighted M has a unit diagonal. A cell's u is the true one times exp(-floor/2).
        """
        levels = self.space.numbering.gather(self.mass_levels)
        return np.exp(-(self.floors[:, None] + levels) / 2)

    @cached_property
    def mass_levels(self) -> Floats:
        """The logarithms of the weighted M's diagonal; a little more where rho is cut off."""
        return self._log_sums(self._kept_weights @ self.space.element.values**2)

    def load(self, by_cell: Floats) -> Floats:
        """From each cell's own, with the rows scaled."""
        return self.space.numbering.scatter(by_cell * self._row_factors)

    def mass(self, nodal: Floats) -> Floats:
        """Each cell's weighted M times its nodal values."""
        table = self.space.element.values
        return nodal @ table.T * self.weights @ table

    def sink_load(self, piece: Piece) -> Floats:
        """The load whose solution is the chance to end in this piece's sink."""
        by_cell = np.zeros(self.space.numbering.cells.shape)
        np.add.at(by_cell, piece.cells, piece.matrices.sum(2))
        return self.load(by_cell)

    @contextmanager
    def fixed_solver(self, fixed: Floats, transposed: bool = False) -> Iterator[Solve]:
        """Solves A u = load, but where `fixed` is 1 the load has the value of u."""
        numbering = self.space.numbering
        held = numbering.gather(fixed) > 0
        shares = np.where(fixed > 0, numbering.scatter(held.astype(float)), 1)

        def matrices() -> Iterator[tuple[Ints, Floats]]:
            for cells, a in self._sums():
                a = (a.swapaxes(1, 2) if transposed else a) * factors[cells, :, None]
                cell, node = np.nonzero(held[cells])
                a[cell, node] = 0
                a[cell, node, node] = 1
                yield cells, a

        factors = self._row_factors
        with self.operator.solver(matrices(), factors_first=True) as solve:
            yield lambda load, accuracy: solve(load * shares, accuracy)

    @contextmanager
    def balanced_inverse(self, shift: float) -> Iterator[Solve]:
        """(M + shift A)^-1 M on balanced vectors."""
        numbering, balance = self.space.numbering, self.balance
        _ = self.pieces  # making them is collective, and `matrices` must not communicate

        def matrices() -> Iterator[tuple[Ints, Floats]]:
            for cells, a in self._sums():
                a = self._masses(1.0, cells) + shift * a
                yield cells, a * balance[cells, :, None] * balance[cells, None]

        def apply(vector: Floats, accuracy: float) -> Floats:
            by_cell = self.mass(numbering.gather(vector) * balance)
            return solve(numbering.scatter(by_cell * balance), accuracy)

        with self.operator.solver(matrices(), factors_first=True) as solve:
            yield apply

    def energies(self, nodal: Floats) -> Floats:
        """The size of u.A u on each cell, in its own scale, for functions (count, cells, nodes)."""
        found = np.zeros(nodal.shape[:2])
        for cells, matrices, _ in self.pieces:
            own = nodal[:, cells].transpose(1, 2, 0)
            np.add.at(found.T, cells, np.abs((own * (matrices @ own)).sum(1)))
        return found

    def added_energies(self, nodal: Floats) -> Floats:
        """The part of one function's `energies` that comes from cutting rho off."""
        space, steep = self.space, self.clipped
        slopes = space.slopes(nodal, space.element.points)[steep]
        fluxes = np.matvec(coefficients.diffusion(space.equation, space.points[steep]), slopes)
        excess = (self._kept_weights - self.weights)[steep]
        added = np.zeros(len(nodal))
        added[steep] = np.vecdot(np.vecdot(slopes, fluxes), excess)
        return added

    def log_conductances(self, logs: Floats) -> Floats:
        """How much too well each cell may conduct a flow that is decided where `logs` is large.

        Only the part of a cell below that height counts, since a flow would go round the rest.
        """
        comm = self.space.comm
        highest = np.max(comm.allgather(logs.max(-1, initial=-1e300)), axis=0)
        weights = np.exp(logs - highest[..., None])
        height = total(comm, weights @ self.floors) / (total(comm, weights.sum(-1)) + 1e-300)
        rises = np.minimum(self.rises.max(1), height[..., None] + 3 - self.floors)
        return np.maximum(rises - self.depths[:, 0], 0)

    @cached_property
    def _kept_weights(self) -> Floats:
        return self.space.weights * np.exp(-np.minimum(self.rises, self.depths))

    @cached_property
    def _row_factors(self) -> Floats:
        return np.exp(-self.floors[:, None] - self.space.numbering.gather(self.levels))

    def _log_sums(self, by_cell: Floats) -> Floats:
        """Of the cells' own values at each node, times exp(-floor)."""
        numbering = self.space.numbering
        logs = np.log(np.maximum(by_cell, 1e-300)) - self.floors[:, None]
        highest = numbering.largest(logs)
        return highest + np.log(numbering.scatter(np.exp(logs - numbering.gather(highest))))

    def _stiffness(self, batch: Batch) -> Floats:
        equation, element = self.operator.equation, batch.element
        if not self.tilted:
            form = Form(equation, batch, 0.0, self.operator.ceiling, self.operator.cut)
            return form.matrices(0, 1).swapaxes(1, 2)
        diffusion = coefficients.diffusion(equation, batch.points)
        metric = batch.inverses @ diffusion @ batch.inverses.swapaxes(-1, -2)
        fluxes = (metric * self._kept_weights[batch.numbers, :, None, None]) @ element.slopes
        slopes = element.slopes.reshape(-1, element.size)
        return slopes.T @ fluxes.reshape(-1, *slopes.shape)

    def _masses(self, factor: Floats | float, cells: Ints) -> Floats:
        table = self.space.element.values
        return table.T * (factor * self.weights[cells])[:, None] @ table

    def _sums(self) -> Iterator[tuple[Ints, Floats]]:
        """A's matrices, a batch of cells at a time."""
        whole, *others = self.pieces
        for rows in batches(len(whole.cells), self.space.element.values.size, 2_000_000):
            matrices = whole.matrices[rows].copy()
            for cells, terms, _ in others:
                here = (cells >= rows.start) & (cells < rows.stop)
                np.add.at(matrices, cells[here] - rows.start, terms[here])
            yield whole.cells[rows], matrices
