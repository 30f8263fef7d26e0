"""Rates and passage times on a product, by iterations on the plain form.

Without factorisations, a flow far below the solver's residual cannot be had. So high barriers cost
digits here, and what they cost is counted as error.
"""

from dataclasses import dataclass

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.parallel import maximum, total
from fpsolve.solvers.assessment import Cause
from fpsolve.solvers.eigen import Complexes, nearest_zero
from fpsolve.solvers.exit_times import ExitTimes
from fpsolve.solvers.indicators import predict
from fpsolve.solvers.modes import FAST, MOST_SHIFTS, Modes, as_numbers
from fpsolve.solvers.rare import GAIN, Answer
from fpsolve.spaces.loads import start_load
from fpsolve.spaces.operator import CUT, Operator
from fpsolve.spaces.product.field import ProductField
from fpsolve.spaces.product.operator import ProductOperator
from fpsolve.spaces.product.space import ProductSpace

ROUNDING = "rounding, behind high barriers"
LEVERAGE = 4.0
FINEST = 1e-13  # residual


@dataclass(eq=False, kw_only=True)
class ProductModes(Modes):
    _size: int = 0  # of the last search
    _slowest: float = np.inf  # the rate that the last solve found

    def search(
        self, operator: Operator, known: Floats, size: int, accuracy: float, transposed: bool
    ) -> tuple[Complexes, Complexes]:
        assert isinstance(operator, ProductOperator)
        space, system = operator.space, operator.shifted_system(1 / self.pace)
        values, inner = nearest_zero(space, system, size, accuracy)
        space.unsolved = max(space.unsolved, float(len(values) < min(size, space.size // 3)))
        vectors = [
            system.outer(each.real.copy()) + 1j * system.outer(each.imag.copy()) for each in inner
        ]
        return (values - 1) * self.pace, np.reshape(vectors, inner.shape)

    def answer(self, operator: Operator) -> Answer:
        assert isinstance(operator, ProductOperator)
        space, equation, tolerance = operator.space, operator.equation, self.numerics.tolerance
        wanted, nothing = self.count + (not equation.drains), np.empty((0, space.owned))
        spare = 1 if equation.landscape and not equation.homes else self.count + 2
        for _ in range(MOST_SHIFTS):
            # A rate is found to about the accuracy times the pace.
            accuracy = max(tolerance / 10 * min(self._slowest / self.pace, 0.2), FINEST)
            rates, vectors, order, covered = self.slowest(
                operator, nothing, wanted, max(self._size, wanted + spare), accuracy
            )
            lowest = space.values(vectors[order[0]].real if len(order) else space.ones)
            self._size = len(rates) - 1
            zero, order = np.split(order, [wanted - self.count])  # the steady state's
            noise = max(
                accuracy * self.pace, np.abs(rates[zero]).max(initial=0) * (not operator.lets_out)
            )
            rates, vectors = rates[order], vectors[order]
            sizes = np.maximum(np.abs(rates.real), noise)
            slowest = float(sizes.min(initial=self.pace))
            fields, densities = _normalised(space, rates, vectors)
            shares, decay = _shares(space, densities)
            # Behind a barrier, a small rate is the difference of large terms.
            shares *= max(1, self.pace / 10 / slowest)
            if GAIN * total(space.comm, shares.sum()) > 3 * tolerance or space.unsolved:
                break
            self._slowest = slowest
            if noise < tolerance / 4 * slowest or accuracy == FINEST:
                break
        outflows, masses = (
            space.dot(np.abs(row), np.abs(vectors).T)
            for row in (operator.sinks[CUT], space.volumes)
        )
        return Answer(
            space,
            as_numbers(np.log(sizes), rates.imag, self.count),
            fields,
            shares + (len(rates) < self.count),
            # A rate feels a tail as often as its adjoint is large there. Signs cancel the noise.
            [
                *(LEVERAGE * each for each in densities),
                3 * LEVERAGE * lowest / space.integral(np.abs(lowest)),
            ],
            _evenly(
                space,
                {ROUNDING: noise / slowest, Cause.SOLVER: space.unsolved, FAST: float(not covered)},
            ),
            {"frequencies": rates.imag},
            float((outflows / masses / sizes).max(initial=0)),
            decay=decay,
        )


@dataclass(eq=False, kw_only=True)
class ProductExitTimes(ExitTimes):
    def answer(self, operator: Operator) -> Answer:
        assert isinstance(operator, ProductOperator)
        space, tolerance = operator.space, self.numerics.tolerance
        start, accuracy = start_load(space, self.start, tolerance / 10), tolerance / 1000
        with operator.stiffness_solver(transposed=True) as solve:
            mean = solve(space.volumes, accuracy)
            square = solve(2 * space.mass(mean), accuracy)
            longest = maximum(space.comm, np.abs(mean))
            accuracy = max(accuracy * min(1, space.diffusion_time() / longest), FINEST)
            used = space.dot(np.abs(operator.sinks), space.ones) > 0
            # The chances add up to 1.
            first, *others = [*np.flatnonzero(used[:-2]), *np.flatnonzero(used[-2:]) - 2]
            ends = {int(sink): solve(operator.sinks[sink], accuracy) for sink in others}
            ends[int(first)] = space.ones - sum(ends.values())
            ends |= {sink: 0 * mean for sink in range(len(used) - 2) if sink not in ends}
        with operator.stiffness_solver() as solve:  # twice, since a point's is singular
            begun = start.vector if self.start is not None else space.volumes
            occupation = space.values(solve(space.mass(solve(begun, 1e-3)), 1e-4))
        occupation /= space.integral(np.abs(occupation))
        through = self.start if isinstance(self.start, np.ndarray) else space.moments(occupation)[1]
        through = through if space.region.contains(through[None])[0] else space.landmarks[0]
        numbers, fields, cut = self.report(
            space,
            lambda vector, _: ProductField(space, vector, through),
            start.vector,
            mean,
            square,
            ends,
            0.0,
        )
        shares, decay = _shares(space, [occupation])
        weights = np.sqrt(np.abs(occupation))
        for vector in [mean, *ends.values()][:3]:
            values = space.values(vector)
            errors = predict(space, values / (space.integral(np.abs(values)) or 1))[0]
            # An error counts where the paths are.
            near = space.by_cell(weights) / space.cell_volumes
            nearest = maximum(space.comm, near)
            shares = shares + errors.shares * near / nearest / GAIN / 10
        unseen = _evenly(space, {ROUNDING: 30 * space.unsolved})
        unseen[str(Cause.START)] = start.errors
        return Answer(space, numbers, fields, shares, [occupation], unseen, {}, cut, decay=decay)


def _normalised(
    space: ProductSpace, rates: Complexes, vectors: Complexes
) -> tuple[dict[str, ProductField], list[Floats]]:
    """The modes' two parts, with an L1 norm of 1 and a positive peak; and their values."""
    fields, densities = {}, []
    for number, (rate, vector) in enumerate(zip(rates, vectors, strict=True)):
        peak = vector[np.abs(vector).argmax()] if len(vector) else 0j
        vector = vector * np.exp(-1j * max(space.comm.allgather((abs(peak), np.angle(peak))))[1])
        parts = [vector.real, vector.imag] if rate.imag else [vector.real]
        values = [space.values(part) for part in parts]
        size = space.integral(np.linalg.norm(values, axis=0))
        for name, part, own in zip(("mode", "imaginary"), parts, values, strict=False):
            fields[f"{name} {number}"] = ProductField(space, part / size)
            densities.append(own / size)
    return fields, densities


def _shares(space: ProductSpace, densities: list[Floats]) -> tuple[Floats, float]:
    """A number's error is about the product of a density's and of its adjoint's."""
    found = [predict(space, each) for each in densities]
    shares = [errors.shares * min(errors.total, 1) / GAIN / 15 for errors, _ in found]
    decay = max((decay for _, decay in found), default=0.5)
    return np.max([0 * space.cell_volumes, *shares], axis=0), decay


def _evenly(space: ProductSpace, errors: dict[str, float]) -> dict[str, Floats]:
    each = np.full(len(space.cell_volumes), 1 / space.first_cells[-1])
    return {name: error * each for name, error in errors.items()}
