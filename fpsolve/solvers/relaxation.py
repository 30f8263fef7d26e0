"""About how fast other densities approach the steady one."""

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.solvers.balance import Balance, tilted_load
from fpsolve.solvers.eigen import dominant
from fpsolve.solvers.reduction import Reduction


def slowest_rate(reduction: Reduction | Balance, steady: Floats, oscillates: bool) -> float:
    """The least real part among the eigenvalues nearest zero; good to some ten percent."""
    space = reduction.space
    if isinstance(reduction, Balance):  # a margin stands for the search, which would cost too much
        return 1 / (reduction.time or np.inf) / (3 if oscillates else 1)
    steady_load = space.mass(steady)

    def inverse(load: Floats) -> Floats:
        vector = reduction.solve(load - space.dot(space.ones, load) * steady_load, 1e-3)
        return vector - space.dot(space.volumes, vector) * steady

    start = inverse(tilted_load(space, steady))
    if not 0 < space.dot(start, start) < np.inf:
        return 0.0
    # An oscillation may die slowly although its eigenvalue is far from zero.
    count, basis = (5, 24) if oscillates else (1, 5)
    times = dominant(space, lambda v: inverse(space.mass(v)), start, count, 0.05, basis, 4)[0]
    rates = (1 / times[np.abs(times) > 1e-9 * np.abs(times).max(initial=0)]).real
    return float(np.abs(rates).min()) if len(rates) else 0.0
