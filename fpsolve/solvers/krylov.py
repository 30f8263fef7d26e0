"""Shift-and-invert Arnoldi for exp(-t M^-1 K), with the conserved mass held apart."""

import numpy as np
from scipy.linalg import expm

from fpsolve.arrays import Floats
from fpsolve.spaces.space import Solve, Space

LARGEST_BASIS = 80


class Krylov:
    """The Krylov space of A = (M + shift K)^-1 M, from (M + shift K)^-1 load.

    The first basis vector has all the mass. The others have none, and are orthonormal under M.
    Since A conserves mass, the first coefficient stays 1, and so the mass is exact at any size.
    """

    def __init__(self, space: Space, solve: Solve, shift: float, load: Floats) -> None:
        self._space, self._solve, self.shift = space, solve, shift
        self.basis = np.empty((LARGEST_BASIS + 1, len(load)))
        self._action = np.zeros((LARGEST_BASIS + 1, LARGEST_BASIS))  # A basis = basis action
        self.basis[0] = solve(load, 0.0)  # its mass is that of every solution
        self._first_load = self._last_load = space.mass(self.basis[0])
        self._mass = float(space.dot(space.volumes, self.basis[0]))
        self._overlaps = np.zeros(LARGEST_BASIS + 1)  # of each basis vector with the first
        self._overlaps[0] = space.dot(self._first_load, self.basis[0])
        self.size = 0
        self.exact = False  # whether A maps the space into itself

    def grow(self, accuracy: float) -> None:
        space, n = self._space, self.size + 1
        vector, column = self._solve(self._last_load, accuracy), self._action[:, self.size]
        before = np.sqrt(abs(space.dot(self._last_load, self.basis[n - 1])))
        for _ in range(2):  # the second pass removes the rounding of the first
            part = space.dot(space.volumes, vector) / self._mass
            vector -= part * self.basis[0]
            parts = space.dot(self.basis[1:n], space.mass(vector))
            vector -= parts @ self.basis[1:n]
            column[:n] += np.append(part, parts)
        load = space.mass(vector)
        length = np.sqrt(abs(space.dot(load, vector)))
        self.size = n
        self.exact = bool(length <= 1e-15 * before) or n == space.size
        if not self.exact:
            column[n], self.basis[n], self._last_load = length, vector / length, load / length
            self._overlaps[n] = space.dot(self._first_load, self.basis[n])

    def solutions(self, spans: Floats, back: int) -> tuple[Floats, Floats]:
        """Coefficients after each span of time, and their relative errors.

        The error is taken as half the L2 distance from the solution with `back` fewer vectors.
        """
        if self.size > LARGEST_BASIS // 2:  # convergence is slow, so a few vectors change little
            back = self.size // 5
        best, defects = self._solutions(spans, self.size)
        change = np.zeros_like(best) if self.exact else best.copy()
        with np.errstate(all="ignore"):
            if not self.exact:
                change[:, : self.size - back] -= self._solutions(spans, self.size - back)[0]
            # A leak over a high barrier is too slow to show in the change, but adds up in time.
            errors = np.maximum(self.norms(change) / 2, defects * spans / self.shift / 100)
            errors /= self.norms(best)
        return best, np.where(np.isfinite(self.norms(best) + errors), errors, np.inf)

    def _solutions(self, spans: Floats, size: int) -> tuple[Floats, Floats]:
        """In the first `size` vectors; and how much a solve would take out of their span."""
        action = self._action[:size, :size].copy()
        action[0] = np.eye(size)[0]
        # Give the first vector unit length too, or the units of length would unbalance the matrix.
        length = np.sqrt(self._overlaps[0])
        action[1:, 0] /= length
        inverse = np.linalg.inv(action)
        inverse[0] = action[0]
        generator = (np.eye(size) - inverse) / self.shift
        with np.errstate(all="ignore"):  # a small basis can have growing modes
            result = np.array([expm(span * generator) @ inverse[:, 0] for span in spans]) * length
            defects = np.abs(result[:, -1] * self._action[size, size - 1])
        result[:, 0] = 1
        return result, defects

    def norms(self, coefficients: Floats) -> Floats:
        first, rest = coefficients[:, 0], coefficients[:, 1:]
        with np.errstate(all="ignore"):
            cross = 2 * first * (rest @ self._overlaps[1 : self.size])
            return np.sqrt(np.abs(first**2 * self._overlaps[0] + cross + (rest**2).sum(1)))
