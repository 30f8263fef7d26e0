"""K on one mesh: cell matrices, and solvers that factorise them."""

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from fpsolve.arrays import Floats, Ints
from fpsolve.parallel import together, total
from fpsolve.problem.formula import Stack
from fpsolve.spaces.coefficients import sampled
from fpsolve.spaces.condensation import CondensedSolver
from fpsolve.spaces.operator import CUT, KILLED, Operator, Solve
from fpsolve.spaces.weak_form import Batch, Form

if TYPE_CHECKING:
    from fpsolve.spaces.mesh_space import MeshSpace


@dataclass(frozen=True, eq=False)
class MeshOperator(Operator):
    space: "MeshSpace"
    ceiling: float = np.inf

    @property
    def lets_out(self) -> bool:
        return CUT in self.space.facets

    def confined(self, energy: float, chance: float) -> "MeshOperator":
        if (landscape := self.space.equation.landscape) is None:
            return self
        return replace(self, ceiling=energy + landscape.temperature * (30 - np.log(chance)))

    @cached_property
    def sinks(self) -> Floats:
        space, element = self.space, self.space.element
        rows = np.zeros((len(self.equation.exits) + 2, space.owned))
        for sink, cells, matrices in self.facet_terms:
            by_cell = np.zeros(space.numbering.cells.shape)
            np.add.at(by_cell, cells, matrices.sum(1))
            rows[sink] = space.numbering.scatter(by_cell)
        if self.killing is not None:
            rows[KILLED] = space.numbering.scatter(self.killing * space.weights @ element.values)
        return rows

    def product(self, vector: Floats) -> Floats:
        """The coefficients are kept, for the next product."""
        numbering = self.space.numbering
        by_cell = self._cell_products(nodal := numbering.gather(vector))
        for _, owners, terms in self.facet_terms:
            np.add.at(by_cell, owners, np.matvec(terms, nodal[owners]))
        load = numbering.scatter(by_cell)
        if self.returning.any():
            load -= self.space.dot(self.sinks[self.returning], vector) @ self.returns
        return load

    def circulation(self, vector: Floats, axis: int) -> tuple[float, float]:
        """The same flux passes every cross-section. Where q is least, least of it cancels."""
        space, nodal = self.space, self.space.numbering.gather(vector)
        lower, upper = (ends[axis] for ends in space.partition.bounds)
        x = space.partition.cells.points(space.element.nodes)[..., axis]
        sections = lower + (upper - lower) * (np.arange(64) + 0.382) / 64
        crossed = (x.min(1) < sections[:, None]) & (x.max(1) > sections[:, None])
        best = int(space.dot(crossed, np.abs(nodal).max(1)).argmin())
        flows = self._cell_products(nodal)[crossed[best]]
        net, gross = total(
            space.comm, [flows[x[crossed[best]] > sections[best]].sum(), np.abs(flows).sum()]
        )
        return -net * (upper - lower), (abs(net) + 1e-2 * gross + 1e-300) * (upper - lower)

    def _cell_products(self, nodal: Floats) -> Floats:
        by_cell = np.empty_like(nodal)
        for numbers, form in self._kept_forms:
            by_cell[numbers] = form.product(nodal[numbers])
        return by_cell

    @contextmanager
    def shifted_solver(self, shift: float, transposed: bool = False) -> Iterator[Solve]:
        batches = self._matrices(1.0, shift)
        matrices = ((cells, a.swapaxes(1, 2) if transposed else a) for cells, a in batches)
        with self.solver(matrices, factors_first=False) as solve:
            if not len(self.returns) or not shift:
                yield solve
                return
            # Reinjection has low rank, and enters by Woodbury's formula.
            fluxes, dot = shift * self.sinks[self.returning], self.space.dot
            fluxes, loads = (self.returns, fluxes) if transposed else (fluxes, self.returns)
            spread = np.array([solve(load) for load in loads])
            spread = np.linalg.solve(np.eye(len(spread)) - dot(spread, fluxes.T), spread)

            def with_returns(load: Floats, accuracy: float) -> Floats:
                vector = solve(load, accuracy)
                return vector + dot(fluxes, vector) @ spread

            yield with_returns

    def pinned_solver(
        self, pins: Floats, transposed: bool = False
    ) -> tuple[closing[CondensedSolver], Floats]:
        """For K with nothing returned, and with a further sink at each node where `pins` is 1.

        Also gives each node's pace, the size of its entries of K. A pin takes its pace times q.
        """
        numbering = self.space.numbering
        pinned, paces = numbering.gather(pins), np.zeros(numbering.cells.shape)

        def matrices() -> Iterator[tuple[Ints, Floats]]:
            for cells, a in self._matrices(0.0, 1.0):
                paces[cells] = np.abs(a).max(2)
                cell, node = np.nonzero(pinned[cells])
                a[cell, node, node] += paces[cells[cell], node]
                yield cells, a.swapaxes(1, 2) if transposed else a

        return self.solver(matrices(), self.space.degree > 2), numbering.scatter(paces)

    @cached_property
    def killing(self) -> Floats | None:
        """k at the quadrature points, if there is any."""
        if not self.equation.kills:
            return None
        space, rate = self.space, Stack.of([self.equation.killing])
        with together(space.comm):
            return sampled(rate, space.element, space.partition.cells, space.points)[..., 0]

    @cached_property
    def facet_terms(self) -> list[tuple[int, Ints, Floats]]:
        """For each sink with facets: its number, their cells, and their matrices."""
        if not self.space.facets:
            return []
        walls = dict(enumerate(self.equation.exits))
        with together(self.space.comm):
            return [
                (sink, cells, facets.matrices(self.equation, walls.get(sink)))
                for sink, (cells, facets) in self.space.facets.items()
            ]

    @cached_property
    def _kept_forms(self) -> list[tuple[Ints, Form]]:
        forms = self._forms(self.space.kept_batches)
        with together(self.space.comm):
            return list(forms)

    def _forms(self, batches: Iterable[Batch]) -> Iterator[tuple[Ints, Form]]:
        """The call is collective, and what it returns is not."""
        killing = self.killing

        def form(batch: Batch) -> Form:
            rate = 0.0 if killing is None else killing[batch.numbers]
            return Form(self.equation, batch, rate, self.ceiling, self.cut)

        return ((batch.numbers, form(batch)) for batch in batches)

    def _matrices(self, mass: float, stiffness: float) -> Iterator[tuple[Ints, Floats]]:
        """As with `_forms`, only the call is collective."""
        facet_terms = self.facet_terms
        forms = self._forms(self.space.matrix_batches())

        def with_facets() -> Iterator[tuple[Ints, Floats]]:
            for numbers, form in forms:
                matrices = form.matrices(mass, stiffness)
                for _, owners, terms in facet_terms:
                    rows = np.minimum(np.searchsorted(numbers, owners), len(numbers) - 1)
                    here = numbers[rows] == owners
                    np.add.at(matrices, rows[here], stiffness * terms[here])
                yield numbers, matrices

        return with_facets()

    def solver(
        self, matrices: Iterable[tuple[Ints, Floats]], factors_first: bool
    ) -> closing[CondensedSolver]:
        space = self.space
        method = space.method.factors_first() if factors_first else space.method
        return closing(
            CondensedSolver(space.numbering, space.element, matrices, space.comm, method)
        )
