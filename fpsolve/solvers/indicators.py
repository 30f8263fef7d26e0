"""Errors cell by cell: guessed from one solution's smoothness, or measured between two."""

from dataclasses import dataclass

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.meshing.cells import quadrature
from fpsolve.parallel import total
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


def measure(space: Space, values: Floats, better: Floats) -> Errors:
    """Between two functions at the quadrature points."""
    gaps = np.abs(values - better)
    return Errors.of(
        space, np.vecdot(gaps, space.weights), np.vecdot(gaps**2, space.weights), better
    )


def predict(space: Space, values: Floats) -> tuple[Errors, float]:
    """Extrapolate the decay of each cell's orthonormal coefficients to the first missing degree.

    Also returns the factor by which each further degree cuts the error, where that is large.
    """
    sizes = [np.linalg.norm(values @ modes, axis=1) for modes in space.element.modes[-4:]]
    tiny = np.finfo(float).tiny
    if len(sizes) == 4:  # in pairs, since a symmetric function has only every other degree
        decay = np.minimum(np.sqrt(np.hypot(*sizes[2:]) / (np.hypot(*sizes[:2]) + tiny)), 1)
        last = np.maximum(sizes[-1], decay * sizes[-2])
    else:
        decay, last = sizes[-1] / (np.hypot(*sizes[-2:]) + tiny), sizes[-1]
    typical = GALERKIN_FACTOR * decay * last
    typical /= np.sqrt(space.element.weights.sum())
    volumes = space.weights.sum(1)
    errors = Errors.of(space, 0.8 * typical * volumes, typical**2 * volumes, values)
    weighted, weight = total(space.comm, [errors.shares @ decay, errors.shares.sum()])
    return errors, float(weighted / weight) if weight > 0 else 0.0


def relative_shares(space: Space, values: Floats, shares: Floats) -> Floats:
    """Shares in the norm with weight 1/q, which sees the barriers that decide the wells' masses."""
    heights = np.abs(values).mean(1)
    peak = max(space.comm.allgather(heights.max(initial=0)))
    return shares / np.sqrt(heights / peak + 1e-30)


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
