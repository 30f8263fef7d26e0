"""An approximate inverse of M + shift * K, with each factor moving in the others' mean.

That operator is a Kronecker sum, so its exponential is a Kronecker product, and

    1 / x = the integral of exp(-t x) dt

takes a few of those. Fast diagonalisation would need the eigenvectors of a drift, which are far
from orthogonal; it serves for a large factor in which diffusion dominates.
"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from scipy import linalg

from fpsolve.arrays import Floats
from fpsolve.parallel import together
from fpsolve.spaces.product.factor import Factor, Solver
from fpsolve.spaces.product.layout import KroneckerSum, Matrix, transposed
from fpsolve.spaces.product.terms import Term

if TYPE_CHECKING:
    from fpsolve.spaces.product.space import ProductSpace

SQUARINGS = 4  # from one t to the next
LARGEST_DIAGONALISED = 2500
SAMPLES = 64  # of the other factors


def mean_fields(space: "ProductSpace", terms: Sequence[Term], duration: float) -> list[Matrix]:
    """Each factor's operator, averaged over the others, for a solve that spans the `duration`."""
    rng, found = np.random.default_rng(0), []
    # Each factor's points in even steps of its volume, in an order of its own.
    samples = [
        np.searchsorted(
            f.weights.cumsum(), (rng.permutation(SAMPLES) + 0.5) / SAMPLES * f.weights.sum()
        )
        for f in space.factors
    ]
    with together(space.comm):
        for n, factor in enumerate(space.factors):

            def lift(owner: int, array: Floats, n: int = n) -> Floats:
                return array[:, None] if owner == n else array[samples[owner]]

            matrix = 0.0 * factor.mass
            drifts, diffusions = ({a: np.zeros((1, 1)) for a in factor.axes} for _ in range(2))
            for term in terms:
                tables = term.rules[n].tables
                if term.home == n and term.test in tables and term.trial in tables:
                    values = np.atleast_2d(math.prod(block.values(lift) for block in term.blocks))
                    weights = term.rules[n].weights * values.mean(1)
                    matrix = matrix + tables[term.test].T * weights @ tables[term.trial]
                    if term.sink is None and term.trial in (None, term.test):
                        sums = drifts if term.trial is None else diffusions
                        sums[term.test] = sums[term.test] + values  # type: ignore[index]
            for axis in factor.axes if factor.dense else ():
                speed = float(np.sqrt(drifts[axis].var(1).mean()))
                matrix = matrix + _mixing(factor, axis, speed, diffusions[axis].mean(), duration)
            found.append(factor.stored(matrix))
    return found


def _mixing(factor: Factor, axis: int, speed: float, diffusion: float, duration: float) -> Floats:
    """A drift whose sign depends on the others damps a wave as its number, where noise is weak."""
    slopes = factor.rule.tables[axis]
    squares, modes = np.linalg.eigh(slopes.T * factor.weights @ slopes)
    rates = speed * np.sqrt(np.abs(squares))
    rates *= np.clip(duration * rates[1], 0.1, 2)
    return modes * np.maximum(rates - 10 * diffusion * squares, 0) @ modes.T


class Preconditioner:
    def __init__(self, space: "ProductSpace", operators: Sequence[Matrix]) -> None:
        """For M plus the sum of the factors' `operators`."""
        self._layout = space.layout
        fastest = 1 + sum(
            (1 if f.dense else 3) * abs(a).sum(1).max()
            for f, a in zip(space.factors, operators, strict=True)
        )
        # Rounding is amplified by the stiffest mode.
        self._type = np.float32 if fastest < 3e5 else np.float64
        ratio = 2**SQUARINGS
        count = math.ceil(math.log(2 * fastest, ratio)) + 1
        times = 1.5 * float(ratio) ** np.arange(1 - count, 1)
        weights = math.log(ratio) * times * np.exp(-times)
        weights[0] *= ratio / (ratio - 1)  # for all the shorter times
        modes, flows = zip(
            *(_flows(f, a, times) for f, a in zip(space.factors, operators, strict=True)),
            strict=True,
        )
        self._modes = [self._typed(each) for each in modes]
        terms = [
            [self._typed(each * weight if not n else each) for n, each in enumerate(term)]
            for weight, term in zip(weights.tolist(), zip(*flows, strict=True), strict=True)
        ]
        self._sum = KroneckerSum(space.layout, terms)

    def __call__(self, load: Floats) -> Floats:
        layout = self._layout
        # Single precision has too few exponents for SI units.
        size = max(layout.comm.allgather(max(load.max(initial=1e-300), -load.min(initial=0))))
        scaled = np.multiply(load, 1 / size, out=np.empty(len(load), self._type), casting="unsafe")
        found = layout.apply(self._modes, self._sum(layout.apply(transposed(self._modes), scaled)))
        return np.multiply(found.ravel(), size, dtype=float)

    def _typed(self, matrix: Matrix) -> Matrix:
        """Numbers too small for their type would slow every product down."""
        if not isinstance(matrix, np.ndarray):
            return matrix
        return np.where(np.abs(matrix) > 1e-10 * np.abs(matrix).max(), matrix, 0).astype(self._type)


def _flows(factor: Factor, operator: Matrix, times: Floats) -> tuple[Matrix, list[Matrix]]:
    """A basis, if it is not the inner one; and exp(-t M^-1 A) M^-1 in it, for each time."""
    if factor.dense:
        # A mesh that is too coarse for the drift has modes that grow.
        growth = max(0.0, -np.linalg.eigvals(operator).real.min())
        flows = [linalg.expm(-times[0] * (operator + growth * np.eye(len(operator))))]
        for _ in times[1:]:
            flows.append(np.linalg.matrix_power(flows[-1], 2**SQUARINGS))
        return None, flows
    masses, even = factor.inner_mass, (operator + operator.T) / 2
    if factor.size <= LARGEST_DIAGONALISED:
        rates, modes = linalg.eigh(even.toarray(), masses.toarray())
        scaled, trial = modes / np.sqrt(1 + np.abs(rates)), np.ones(factor.size)
        for _ in range(10):  # the power method, for the size of the drift's part
            trial = scaled.T @ ((operator - even) @ (scaled @ trial)) / (np.linalg.norm(trial) or 1)
        if np.linalg.norm(trial) < 3 and rates[0] > -1:
            return modes, [np.exp(-time * np.maximum(rates, 0)) for time in times]
    # (1 + t x)^-2 has the same integral as exp(-t x).
    return None, [Solver(masses + t * operator, masses) for t in times.tolist()]
