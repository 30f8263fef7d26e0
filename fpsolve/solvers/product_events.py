"""Rates and passage times on a product, by iterations on the plain form.

Without factorisations, a flow far below the solver's residual cannot be had. So high barriers cost
digits here, and what they cost is counted as error.
"""

from dataclasses import dataclass

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.parallel import total
from fpsolve.solvers.eigen import Complexes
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
FINEST = 1e-13  # residual


@dataclass(eq=False, kw_only=True)
class ProductModes(Modes):
    _range: float = 5.0  # the most by which a wanted rate differs from the pace, as a factor
    _quickest: float = 0.0  # the first pace

    def answer(self, operator: Operator) -> Answer:
        assert isinstance(operator, ProductOperator)
        space, equation = operator.space, operator.equation
        wanted, nothing = self.count + (not equation.drains), np.empty((0, space.owned))
        spare = 0 if equation.landscape and not equation.homes else self.count + 2
        self._quickest = self._quickest or self.pace
        for _ in range(MOST_SHIFTS):
            accuracy = max(self.numerics.tolerance / 4 / self._range, 10 * FINEST)
            rates, vectors, order, covered = self.slowest(
                operator, nothing, wanted, wanted + spare, accuracy, accuracy / 2
            )
            order = order[wanted - self.count :]  # the steady state's rate is zero, or rounding
            rates, vectors = rates[order], vectors[order]
            sizes = np.maximum(np.abs(rates.real), accuracy * self.pace)
            needed = float(np.maximum(sizes / self.pace, self.pace / sizes).max(initial=1))
            fields, densities = _normalised(space, rates, vectors)
            shares, decay = _shares(space, densities)
            # Behind a barrier, a small rate is the difference of large terms.
            shares *= max(1, self._quickest / 10 / sizes.min(initial=np.inf))
            resolved = GAIN * total(space.comm, shares.sum()) < 3 * self.numerics.tolerance
            if needed <= self._range or space.unsolved or not resolved:
                break
            self.pace = float(np.sqrt(sizes.min() * sizes.max()))
            self._range = 3 * float(np.sqrt(sizes.max() / sizes.min()))
        outflows, masses = (
            space.dot(np.abs(row), np.abs(vectors).T)
            for row in (operator.sinks[CUT], space.volumes)
        )
        rounding = max(accuracy / 2, space.unsolved) * needed
        return Answer(
            space,
            as_numbers(np.log(sizes), rates.imag, self.count),
            fields,
            shares + (len(rates) < self.count),
            [np.abs(each) for each in densities],
            _evenly(space, {ROUNDING: rounding, FAST: float(not covered)}),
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
            longest = max(space.comm.allgather(np.abs(mean).max(initial=0)))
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
        through = (
            space.moments(occupation)[1] if not isinstance(self.start, np.ndarray) else self.start
        )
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
            shares = (
                shares
                + errors.shares * near / max(space.comm.allgather(near.max(initial=0))) / GAIN / 10
            )
        unseen = _evenly(space, {ROUNDING: 30 * space.unsolved}) | {
            "the start's integrals": start.errors
        }
        return Answer(space, numbers, fields, shares, [occupation], unseen, {}, cut, decay=decay)


def _normalised(
    space: ProductSpace, rates: Complexes, vectors: Complexes
) -> tuple[dict[str, ProductField], list[Floats]]:
    """The modes' real and imaginary parts, with an L1 norm of 1 and a positive peak; their values."""
    fields, densities = {}, []
    for number, (rate, vector) in enumerate(zip(rates, vectors, strict=True)):
        peak = vector[np.abs(vector).argmax()] if len(vector) else 0j
        vector = vector * np.exp(-1j * max(space.comm.allgather((abs(peak), np.angle(peak))))[1])
        parts = [vector.real, vector.imag][: 1 + bool(rate.imag)]
        values = [space.values(part) for part in parts]
        size = space.integral(np.linalg.norm(values, axis=0))
        for name, part, own in zip(("mode", "imaginary"), parts, values, strict=False):
            fields[f"{name} {number}"] = ProductField(space, part / size)
            densities.append(own / size)
    return fields, densities


def _shares(space: ProductSpace, densities: list[Floats]) -> tuple[Floats, float]:
    """A number's error is about the product of a density's and of its adjoint's."""
    found = [predict(space, each) for each in densities]
    shares = [errors.shares * min(errors.total, 1) / GAIN / 5 for errors, _ in found]
    decay = max((decay for _, decay in found), default=0.5)
    return np.max([0 * space.cell_volumes, *shares], axis=0), decay


def _evenly(space: ProductSpace, errors: dict[str, float]) -> dict[str, Floats]:
    each = np.full(len(space.cell_volumes), 1 / space.first_cells[-1])
    return {name: error * each for name, error in errors.items()}
