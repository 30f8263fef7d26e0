"""A time integrator for M dq/dt + A q = 0 that an expert would write around a peer's matrices.

`factor(s)` returns a solver for M + s A, `mass` applies M, and `load` is M q(0).
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from cases import Array
from scipy import sparse
from scipy.linalg import expm
from scipy.sparse.linalg import bicgstab, splu

Operator = Callable[[Array], Array]
Factor = Callable[[float], Operator]


@dataclass(frozen=True)
class Krylov:
    """Shift-and-invert Arnoldi: one factorisation and `size` solves give all output times."""

    size: int
    shift: float

    def run(self, factor: Factor, mass: Operator, load: Array, times: Sequence[float]) -> Array:
        m, solve = self.size, factor(self.shift)
        basis, weighted = np.empty((2, m + 1, load.size))
        h = np.zeros((m + 1, m + 1))
        for j in range(m + 1):
            v = solve(weighted[j - 1] if j else load)
            for _ in range(2):
                overlap = weighted[:j] @ v
                v = v - overlap @ basis[:j]
                h[:j, j] += overlap
            mv = mass(v)
            h[j, j] = np.sqrt(v @ mv)
            basis[j], weighted[j] = v / h[j, j], mv / h[j, j]
        inverse = np.linalg.inv(h[:m, 1:])
        generator = (np.eye(m) - inverse) / self.shift
        return np.array([expm(t * generator) @ inverse[:, 0] for t in times]) * h[0, 0] @ basis[:m]


def finite_volume_factor(rates: sparse.spmatrix, rtol: float | None) -> Factor:
    """Solvers for I - s * rates: SuperLU, or Jacobi-BiCGStab when `rtol` is given."""

    def factor(shift: float) -> Operator:
        matrix = sparse.identity(rates.shape[0]) - shift * rates
        if rtol is None:
            return splu(matrix.tocsc(), permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0.0).solve
        scale = 1 / matrix.diagonal()
        scaled = (matrix @ sparse.diags(scale)).todia()
        return lambda b: scale * bicgstab(scaled, b, x0=b / scale, rtol=rtol)[0]

    return factor
