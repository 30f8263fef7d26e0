"""K q = 0, and the rate at which other densities approach its solution."""

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.spaces.space import Solve, Space

POWER_STEPS = 6


def solve_steady(space: Space) -> tuple[Floats, float]:
    """The steady density, and an estimate of the slowest rate of relaxation towards it."""
    pin = space.lowest_vertex()
    with space.pinned_solver(pin) as solve:
        vector = solve(pin)
        vector /= space.dot(space.volumes, vector)
        return vector, _slowest_rate(space, solve, vector)


def _slowest_rate(space: Space, solve: Solve, steady: Floats) -> float:
    """Inverse iteration among the functions with no mass; good to some ten percent."""
    lower, upper = space.partition.bounds
    position = (space.points - lower) / (upper - lower)
    # A disturbance with no symmetry, so that it has a part along the slowest mode.
    tilt = np.exp(position @ np.array([1.0, 0.71, 0.59])[: len(lower)])
    load, steady_load = space.load(space.values(steady) * tilt), space.mass(steady)
    growth = 1.0
    for _ in range(POWER_STEPS):
        vector = solve(load - space.dot(np.ones_like(load), load) * steady_load, 1e-3)
        vector -= space.dot(space.volumes, vector) * steady
        load = space.mass(vector)
        growth = float(np.sqrt(space.dot(load, vector)))
        load /= growth
    return 1 / growth
