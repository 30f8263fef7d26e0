"""K on a product: products with it, and solves by preconditioned iterations."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.parallel import together
from fpsolve.spaces.operator import Operator, Solve
from fpsolve.spaces.product.layout import Kronecker
from fpsolve.spaces.product.layout import transposed as turned
from fpsolve.spaces.product.preconditioner import Preconditioner, mean_fields
from fpsolve.spaces.product.stiffness import Shifted, Stiffness
from fpsolve.spaces.product.terms import Term, weak_terms
from fpsolve.spaces.shell import Linear, System, iterations

if TYPE_CHECKING:
    from fpsolve.spaces.product.space import ProductSpace

SHORTEST_RESTART, LONGEST_RESTART = 12, 120
MOST_ITERATIONS = 1200


@dataclass(frozen=True, eq=False)
class ProductOperator(Operator):
    space: "ProductSpace"

    @cached_property
    def lets_out(self) -> bool:
        """A false wall against a drift that is no gradient would make the solve unstable."""
        return self.cut is not None and bool(self.cut.open.any()) and not self.equation.landscape

    @cached_property
    def sinks(self) -> Floats:
        space, rows = self.space, np.zeros((len(self.returning), self.space.owned))
        for sink in sorted({term.sink for term in self._terms if term.sink is not None}):
            own = (term for term in self._terms if term.sink == sink and term.test is None)
            rows[sink] = self._nodal(Stiffness(space, own).shifted(0.0, 1.0, True), space.ones)
        return rows

    def product(self, vector: Floats) -> Floats:
        fluxes = self.space.dot(self._catches, vector)
        return self._nodal(self._plain, vector) - fluxes @ self.returns

    def circulation(self, vector: Floats, axis: int) -> tuple[float, float]:
        space = self.space
        carried, spreading = space.current(vector, axis)
        net, gross = space.integral(carried - spreading), space.integral(np.abs(carried))
        return net, abs(net) + 1e-2 * gross + 1e-300

    @contextmanager
    def shifted_solver(self, shift: float, transposed: bool = False) -> Iterator[Solve]:
        if not shift:
            inverses = [factor.inverse_mass for factor in self.space.factors]
            yield lambda load, _: self.space.layout.apply(inverses, load).ravel()
            return
        with self._solver(self.shifted_system(shift, transposed)) as solve:
            yield solve

    @contextmanager
    def stiffness_solver(self, transposed: bool = False, closed: bool = False) -> Iterator[Solve]:
        """Solves K q = load. If K is `closed`, it has a null space, and q gets no mass."""
        space, catches, loads = self.space, self._catches, self.returns
        shift = space.diffusion_time() / 10
        if closed:  # a death rate for the constant mode alone, which no other mode feels
            catches = np.vstack([catches, space.volumes])
            loads = np.vstack(
                [loads, -space.volumes / space.dot(space.volumes, space.ones) / shift]
            )
        with self._solver(self._system(0.0, shift, catches, loads, transposed)) as solve:
            yield lambda load, accuracy: shift * solve(load, accuracy)

    def shifted_system(self, shift: float, transposed: bool = False) -> System:
        """M + shift K."""
        return self._system(1.0, shift, self._catches, self.returns, transposed)

    def _system(
        self, mass: float, shift: float, catches: Floats, loads: Floats, transposed: bool
    ) -> System:
        """mass * M + shift * K, where K puts what the `catches` take back at the `loads`."""
        space, basis = self.space, [factor.basis for factor in self.space.factors]
        masses = [factor.inner_mass for factor in space.factors]

        def along(matrices: Kronecker) -> Linear:
            return lambda x: space.layout.apply(matrices, x).ravel()

        catches, loads = (loads, catches) if transposed else (catches, loads)
        inner, shifted = along(turned(basis)), self._stiffness.shifted(mass, shift, transposed)
        rows, columns = (np.reshape([*map(inner, each)], each.shape) for each in (catches, loads))

        def apply(x: Floats) -> Floats:
            found = shifted(x)
            if len(rows):
                found -= shift * space.dot(rows, x) @ columns
            return found

        fields = mean_fields(space, self._terms, shift)
        inverse = Preconditioner(space, [shift * (a.T if transposed else a) for a in fields])
        plain = all(factor.dense for factor in space.factors)
        return System(apply, inverse, None if plain else along(masses), inner, along(basis))

    @contextmanager
    def _solver(self, system: System) -> Iterator[Solve]:
        space, iteration = self.space, self.space.iteration
        restart = np.clip(iteration.memory // (16 * space.size), SHORTEST_RESTART, LONGEST_RESTART)
        options = {
            "ksp_type": "fgmres",
            "ksp_gmres_restart": int(restart),
            "ksp_max_it": MOST_ITERATIONS,
            "pc_type": "none",
        }
        with iterations(space, system, options, iteration.overrides) as iterate:

            def solve(load: Floats, accuracy: float = 0.0) -> Floats:
                found, missed = iterate(system.inner(load), accuracy or iteration.accuracy)
                space.unsolved = max(space.unsolved, missed)
                return system.outer(found)

            yield solve

    def _nodal(self, shifted: Shifted, vector: Floats) -> Floats:
        layout, inverses = self.space.layout, [each.inverse_basis for each in self.space.factors]
        return layout.apply(turned(inverses), shifted(layout.apply(inverses, vector))).ravel()

    @cached_property
    def _catches(self) -> Floats:
        """The sinks that have `returns`."""
        return self.sinks[self.returning]

    @cached_property
    def _terms(self) -> list[Term]:
        with together(self.space.comm):
            return list(weak_terms(self.space, self.equation, self.cut if self.lets_out else None))

    @cached_property
    def _stiffness(self) -> Stiffness:
        return Stiffness(self.space, self._terms)

    @cached_property
    def _plain(self) -> Shifted:
        return self._stiffness.shifted(0.0, 1.0, False)
