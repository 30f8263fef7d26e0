"""Errors cell by cell: guessed from one solution's smoothness, or measured between two."""

from dataclasses import dataclass

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.meshing.cut import Cut
from fpsolve.parallel import maximum, total
from fpsolve.solvers.frames import ROUNDING
from fpsolve.spaces.space import Space


@dataclass(frozen=True, eq=False)
class Errors:
    """The larger of the relative L1 and L2 errors, and this rank's cells' parts in it."""

    total: float
    shares: Floats
    l1: Floats

    @classmethod
    def of(cls, space: Space, l1: Floats, squares: Floats, values: Floats) -> "Errors":
        """From the integrals of |error| and error^2 on each cell, for a density of mass 1."""
        norm = space.integral(values**2)
        sums = total(space.comm, [l1.sum(), squares.sum()])
        l2 = np.sqrt(sums[1] / norm) if norm > 0 else 1.0
        shares = np.maximum(l1, squares * (l2 / sums[1]) if sums[1] > 0 else 0)
        return cls(float(max(sums[0], l2)), shares, l1)

    def times(self, factor: float) -> "Errors":
        return Errors(factor * self.total, factor * self.shares, factor * self.l1)


def survivors(space: Space, values: Floats, tolerance: float) -> tuple[float, float]:
    """The mass to which errors are relative, and their weight: below 1 if that mass is tiny."""
    if not space.equation.drains:
        return 1.0, 1.0
    mass = min(space.integral(np.abs(values)), 1.0)
    return max(mass, 1e-150), min(1.0, mass * tolerance / ROUNDING)


def measure(space: Space, values: Floats, better: Floats) -> Errors:
    """Between two functions at the quadrature points."""
    gaps = np.abs(values - better)
    return Errors.of(space, space.by_cell(gaps), space.by_cell(gaps**2), better)


def predict(space: Space, values: Floats) -> tuple[Errors, float]:
    """The errors that its smoothness suggests, and the decay where they are large."""
    l1, squares, decay = space.detail(values)
    errors = Errors.of(space, l1, squares, values)
    weighted, weight = total(space.comm, [errors.shares @ decay, errors.shares.sum()])
    return errors, float(weighted / weight) if weight > 0 else 0.0


def relative_shares(space: Space, values: Floats, shares: Floats) -> Floats:
    """Shares in the norm with weight 1/q, which sees the barriers that decide the wells' masses."""
    heights = space.by_cell(np.abs(values)) / space.cell_volumes
    peak = maximum(space.comm, heights, 1e-300)
    return shares / np.sqrt(heights / peak + (1e-30 if space.equation.gibbs else 1e-200))


def tails(space: Space, cut: Cut, density: Floats) -> Floats:
    """For each open end, about the mass beyond it."""
    narrow, broad = np.abs(
        [2 * space.near_ends(density, cut), space.near_ends(density, cut, 1 / 3)]
    )
    # The two are equal for a flat density. A power's tail holds many times what the strip does.
    flatness = np.minimum(narrow, broad) / (np.maximum(narrow, broad) + 1e-300)
    return narrow * (1 + 20 * flatness**8)


def slope_shares(space: Space, errors: Errors) -> Floats:
    """Shares in the square of the slope's error, which is what a singular point spreads afar."""
    lower, upper = space.bounds
    volumes = space.cell_volumes / np.prod(upper - lower)
    return errors.l1**2 / volumes ** (1 + 2 / len(lower))
