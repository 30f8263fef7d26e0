"""Errors cell by cell: guessed from one solution's smoothness, or measured between two."""

from dataclasses import dataclass

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.meshing.cells import quadrature
from fpsolve.parallel import total
from fpsolve.solvers.frames import ROUNDING
from fpsolve.spaces.space import Space

GALERKIN_FACTOR = 1.5  # a Galerkin solution's error over the best that its space could do


@dataclass(frozen=True, eq=False)
class Errors:
    """The larger of the relative L1 and L2 errors, and this rank's cells' parts in it."""

    total: float
    shares: Floats
    l1: Floats

    @classmethod
    def of(cls, space: Space, l1: Floats, squares: Floats, values: Floats) -> "Errors":
        """From the integrals of |error| and error^2 on each cell, for a density of mass 1."""
        norm = np.vdot(space.weights * values, values)
        sums = total(space.comm, [l1.sum(), squares.sum(), norm])
        l2 = np.sqrt(sums[1] / sums[2]) if sums[2] > 0 else 1.0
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
    return Errors.of(
        space, np.vecdot(gaps, space.weights), np.vecdot(gaps**2, space.weights), better
    )


def roughness(space: Space, values: Floats) -> tuple[Floats, Floats]:
    """Each cell's typical error, and the factor by which one more degree would cut it.

    The decay of its orthonormal coefficients is extrapolated to the first missing degree.
    """
    heights = np.abs(values).max(1, keepdims=True, initial=1e-300)  # or squares would underflow
    sizes = [np.linalg.norm(values / heights @ modes, axis=1) for modes in space.element.modes[-4:]]
    tiny = np.finfo(float).tiny
    if len(sizes) == 4:  # in pairs, since a symmetric function has only every other degree
        decay = np.minimum(np.sqrt(np.hypot(*sizes[2:]) / (np.hypot(*sizes[:2]) + tiny)), 1)
        last = np.maximum(sizes[-1], decay * sizes[-2])
    else:
        decay, last = sizes[-1] / (np.hypot(*sizes[-2:]) + tiny), sizes[-1]
    typical = GALERKIN_FACTOR * decay * last * heights[:, 0]
    return typical / np.sqrt(space.element.weights.sum()), decay


def predict(space: Space, values: Floats) -> tuple[Errors, float]:
    """The errors that `roughness` suggests, and the decay where they are large."""
    (typical, decay), volumes = roughness(space, values), space.weights.sum(1)
    errors = Errors.of(space, 0.8 * typical * volumes, typical**2 * volumes, values)
    weighted, weight = total(space.comm, [errors.shares @ decay, errors.shares.sum()])
    return errors, float(weighted / weight) if weight > 0 else 0.0


def relative_shares(space: Space, values: Floats, shares: Floats) -> Floats:
    """Shares in the norm with weight 1/q, which sees the barriers that decide the wells' masses."""
    heights = np.abs(values).mean(1)
    peak = max(space.comm.allgather(heights.max(initial=1e-300)))
    return shares / np.sqrt(heights / peak + (1e-30 if space.equation.gibbs else 1e-200))


def slope_shares(space: Space, errors: Errors) -> Floats:
    """Shares in the square of the slope's error, which is what a singular point spreads afar."""
    lower, upper = space.partition.bounds
    volumes = space.weights.sum(1) / np.prod(upper - lower)
    return errors.l1**2 / volumes ** (1 + 2 / space.partition.dim)


def detail_metric(space: Space, values: Floats) -> Floats:
    """The integral of grad q grad q^T over that of q^2: cells should be round in this metric."""
    dim = space.partition.dim
    local, weights = quadrature(dim, min(space.degree, 4))
    slopes = space.slopes(values @ space.element.projector, local)
    scaled = slopes * np.sqrt(np.outer(space.weights.sum(1), weights / weights.sum()))[..., None]
    scaled = scaled.reshape(-1, dim)
    metric = total(space.comm, scaled.T @ scaled) / max(space.integral(values**2), 1e-300)
    # The mesh's extent bounds the cells' length along a direction in which nothing varies.
    lower, upper = space.partition.bounds
    return np.nan_to_num(metric, posinf=0, neginf=0) + np.diag((2 / (upper - lower)) ** 2)
