"""Shift-and-invert Arnoldi for exp(-t M^-1 K), with the balance of mass held apart."""

import numpy as np
from scipy.linalg import expm

from fpsolve.arrays import Floats, spread
from fpsolve.parallel import total
from fpsolve.spaces.operator import CUT, EXITS, Operator, Solve

LARGEST_BASIS = 80
MARGIN = 0.1  # a solve's share of the error allowed in the content, as a space takes many solves
ROUNDING = 1e-12  # of a content, relative to the sum of its terms' sizes


class Krylov:
    """The Krylov space of A = (M + shift K)^-1 M, from (M + shift K)^-1 load.

    Call the integral of (M + shift K) q the content of q. The first basis vector has all the
    content. The others have none, and are orthonormal under M. The residual then has no mass, and
    so what the density loses is what the sinks take, at any size of the basis.
    """

    def __init__(
        self, operator: Operator, solve: Solve, shift: float, load: Floats, tolerance: float
    ) -> None:
        self._operator, self._space, self._solve = operator, operator.space, solve
        self.shift = shift
        space, self._sinks, self._lost = operator.space, operator.sinks, ~operator.returning
        leaks = operator.equation.kills or (operator.lets_out and self._lost[CUT])
        self._conserves = not leaks and not self._lost[EXITS].any()
        self.descends, self.comm = operator.equation.descends, space.comm
        self._contents = space.volumes + shift * operator.loss
        self.basis = np.empty((LARGEST_BASIS + 1, len(load)))
        self._action = np.zeros((LARGEST_BASIS + 1, LARGEST_BASIS))  # A basis = basis action
        self._overlaps = np.zeros(LARGEST_BASIS + 1)  # of each basis vector with the first
        self._fluxes = np.zeros((len(self._sinks), LARGEST_BASIS + 1))
        first = self._solved(load, 0.0, tolerance * abs(float(space.dot(space.ones, load))))
        first = operator.balanced(first, shift, load)
        self._first_load, self._content = space.mass(first), float(space.dot(self._contents, first))
        self._add(0, first, self._first_load)
        # The rate at which the first vector's norm falls, times the shift.
        self.decay = max(float(space.dot(load, first)) / self._overlaps[0] - 1, 0.0)
        self.size = 0
        self.exact = False  # whether A maps the space into itself

    def grow(self, accuracy: float) -> None:
        space, n = self._space, self.size + 1
        before = np.sqrt(abs(space.dot(self._last_load, self.basis[n - 1])))
        # The content of a multiple of the first vector that is as large as the solve's error.
        allowed = accuracy * before * abs(self._content) / np.sqrt(self._overlaps[0])
        vector = self._solved(self._last_load, accuracy, allowed)
        column = self._action[:, self.size]
        for _ in range(2):  # the second pass removes the rounding of the first
            part = space.dot(self._contents, vector) / self._content
            vector -= part * self.basis[0]
            parts = space.dot(self.basis[1:n], space.mass(vector))
            vector -= parts @ self.basis[1:n]
            column[:n] += np.append(part, parts)
        load = space.mass(vector)
        length = np.sqrt(abs(space.dot(load, vector)))
        self.size = n
        self.exact = bool(length <= 1e-15 * before) or n == space.size
        if not self.exact:
            column[n] = length
            self._add(n, vector / length, load / length)

    def solutions(self, spans: Floats, back: int) -> tuple[Floats, Floats, Floats]:
        """After each span of time: the coefficients, what the sinks took, and the relative error.

        The error is taken as half the L2 distance from the solution with `back` fewer vectors.
        """
        if self.size > LARGEST_BASIS // 2:  # convergence is slow, so a few vectors change little
            back = self.size // 5
        best, taken, defects = self._solutions(spans, self.size)
        change, slip = np.zeros_like(best), np.zeros_like(taken)
        with np.errstate(all="ignore"):
            if not self.exact:
                fewer, slip, _ = self._solutions(spans, self.size - back)
                change, slip = best - np.pad(fewer, ((0, 0), (0, back))), slip - taken
            # A leak over a high barrier is too slow to show in the change, but adds up in time.
            distances = self.norms(change) / 2 * self._thinness(best, change)
            errors = np.maximum(distances, defects * spans / self.shift / 100)
            errors /= self.norms(best) + 1e-140 * np.sqrt(self._overlaps[0])
            errors = np.maximum(errors, (np.abs(slip) / np.maximum(np.abs(taken), 1)).max(1) / 2)
        return best, taken, np.where(np.isfinite(self.norms(best) + errors), errors, np.inf)

    def remains(self, coefficients: Floats) -> Floats:
        """About how much of the initial mass these densities have."""
        with np.errstate(all="ignore"):
            return self.norms(coefficients) / np.sqrt(self._overlaps[0]) * abs(self._content)

    def norms(self, coefficients: Floats) -> Floats:
        first, rest = coefficients[:, 0], coefficients[:, 1:]
        with np.errstate(all="ignore"):
            cross = 2 * first * (rest @ self._overlaps[1 : self.size])
            return np.sqrt(np.abs(first**2 * self._overlaps[0] + cross + (rest**2).sum(1)))

    def _thinness(self, best: Floats, change: Floats) -> Floats | float:
        """The relative change in L1 over that in L2, if a flow may have carried it far and wide."""
        if self.descends or self._space.equation.dim > 3:  # there, a fixed factor is allowed for
            return 1.0
        rows = spread(list(range(len(best))), 4)
        pairs = np.vstack([change[rows], best[rows]])
        sizes = self._space.dot(
            np.abs(pairs @ self.basis[: self.size]), np.abs(self._space.volumes)
        )
        ratios = np.divide(*np.split(sizes / self.norms(pairs), 2))
        return np.interp(np.arange(len(best)), rows, np.fmax(ratios, 1))

    def _solved(self, load: Floats, accuracy: float, allowed: float) -> Floats:
        """A solve, corrected once if the error in its content is not well below `allowed`.

        That error is taken out along the first vector, and so acts as a source at the start. In
        many dimensions, a residual that is small everywhere has much mass beside a narrow start.
        """
        space, vector = self._space, self._solve(load, accuracy)
        slip = abs(float(space.dot(self._contents, vector) - space.dot(space.ones, load)))
        if not slip > MARGIN * allowed > 0:
            return vector
        if slip < ROUNDING * space.dot(np.abs(self._contents), np.abs(vector)):
            return vector
        residual = load - space.mass(vector) - self.shift * self._operator.product(vector)
        vector += self._solve(residual, max(MARGIN * allowed / slip / 3, 1e-4))
        return vector

    def _add(self, row: int, vector: Floats, load: Floats) -> None:
        self.basis[row], self._last_load = vector, load
        found = total(self._space.comm, np.append(self._first_load @ vector, self._sinks @ vector))
        self._overlaps[row], self._fluxes[:, row] = found[0], found[1:]

    def _solutions(self, spans: Floats, size: int) -> tuple[Floats, Floats, Floats]:
        """In the first `size` vectors; and how much a solve would take out of their span."""
        action, fluxes = self._action[:size, :size].copy(), self._fluxes[:, :size].copy()
        # The first row is known exactly, and a slow loss would drown in its rounding.
        leaks = self.shift * fluxes[self._lost].sum(0) / self._content
        # Give the first vector unit length too, or the units of length would unbalance the matrix.
        length = np.sqrt(self._overlaps[0])
        action[1:, 0] /= length
        leaks[1:] *= length
        fluxes[:, 1:] *= length
        action[0] = np.eye(size)[0] - leaks
        inverse, sinks = np.linalg.inv(action), np.flatnonzero(fluxes.any(1))
        generator = np.zeros((size + len(sinks),) * 2)
        generator[:size, :size] = (np.eye(size) - inverse) / self.shift
        generator[0, :size], generator[size:, :size] = -leaks @ inverse / self.shift, fluxes[sinks]
        taken = np.zeros((len(spans), len(fluxes)))
        with np.errstate(all="ignore"):  # a small basis can have growing modes
            states = np.array([expm(span * generator)[:, :size] @ inverse[:, 0] for span in spans])
            result, taken[:, sinks] = states[:, :size] * length, states[:, size:]
            defects = np.abs(result[:, -1] * self._action[size, size - 1])
        result[:, 0] = 1 if self._conserves else states[:, 0]
        return result, taken, defects
