"""The law at time zero. Each is normalised on the domain."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.errors import InputError, place
from fpsolve.problem.formula import Formula
from fpsolve.problem.values import Number, Parameters, is_list, matrix, vector

MOST_IMAGES = 400
TAIL = 7.5  # the standard deviations beyond which an image adds nothing
NO_MASS = "initial: it has no mass in the domain. Move it, or widen the domain."


class Point:
    """All the mass at one point: `Point(0.3, 0.1)` or `Point([0.3, 0.1])`."""

    def __init__(self, *coordinates: Number | Sequence[Number], point: object = None) -> None:
        lone = coordinates[0] if len(coordinates) == 1 else coordinates
        self.point = lone if point is None else point

    def __repr__(self) -> str:
        return f"Point({self.point!r})"


@dataclass(frozen=True, eq=False)
class Normal(Formula):
    """The density of mean + factor @ (standard normals), up to a constant."""

    mean: Floats
    factor: Floats


@dataclass(frozen=True)
class Gaussian:
    """A normal law, with either `std` (one number, or one an axis) or a `covariance` matrix."""

    mean: Number | Sequence[Number]
    std: Number | Sequence[Number] | None = None
    covariance: Sequence[Sequence[Number]] | None = None

    def formula(self, periods: Floats, lower: Floats, parameters: Parameters) -> Normal:
        """Along an axis with a period, which begins at `lower`, the law is wrapped round."""
        dim = len(periods)
        mean = vector(self.mean, dim, "initial.mean", parameters)
        factor = self._cholesky_factor(dim, parameters)
        inverse = np.tril(np.linalg.inv(factor))
        numbers = {f"w{i}_{j}": float(w) for (i, j), w in np.ndenumerate(inverse) if w}
        terms = []
        for n, image in enumerate(_images(mean, factor, periods, lower)):
            numbers |= {f"m{n}_{j}": m for j, m in enumerate(image)}
            rows = (
                " + ".join(f"w{i}_{j}*(x{j} - m{n}_{j})" for j in np.flatnonzero(row))
                for i, row in enumerate(inverse)
            )
            terms.append("exp(-(" + " + ".join(f"({row})^2" for row in rows) + ")/2)")
        names = [f"x{j}" for j in range(dim)]
        density = Formula.parse(" + ".join(terms), names, numbers, "initial")
        return Normal(density.graph, density.root, dim, density.key, mean, factor)

    def _cholesky_factor(self, dim: int, parameters: Parameters) -> Floats:
        if (self.std is None) == (self.covariance is None):
            raise InputError("initial: give mean with one of std and covariance.")
        if self.covariance is None:
            std = vector(self.std, dim if is_list(self.std) else 1, "initial.std", parameters)
            if (std <= 0).any():
                raise InputError("initial.std: it must be above zero. For no spread, give a point.")
            return np.eye(dim) * std
        covariance = matrix(self.covariance, dim, "initial.covariance", parameters)
        refusal = InputError(
            f"initial.covariance: expected a symmetric, positive definite {dim} x {dim} matrix."
        )
        if len(covariance) != dim or not np.allclose(covariance, covariance.T, rtol=1e-9, atol=0):
            raise refusal
        try:
            return np.linalg.cholesky(covariance)
        except np.linalg.LinAlgError:
            raise refusal from None


def _images(
    mean: Floats, factor: Floats, periods: Floats, lower: Floats
) -> Iterator[tuple[float, ...]]:
    """The copies of the mean, whole periods apart, whose tails reach the domain."""
    reach = TAIL * np.linalg.norm(factor, axis=1)
    along = [[m] for m in mean.tolist()]
    for axis in np.flatnonzero(periods):
        gap = (lower[axis] - mean[axis] + np.array([-1, 1]) * reach[axis]) / periods[axis]
        first, last = math.ceil(gap[0]), math.floor(gap[1] + 1)
        if (last - first + 1) * math.prod(map(len, along)) > MOST_IMAGES:
            raise InputError(
                "initial: the Gaussian wraps round the periodic axes too many times. "
                'For an even start, give density = "1".'
            )
        along[axis] = [float(mean[axis] + n * periods[axis]) for n in range(first, last + 1)]
    return product(*along)


type Initial = Point | Gaussian | str


def require_density(formula: Formula, points: Floats) -> Floats:
    """The values of a formula that must not be negative, beyond rounding."""
    values = formula.require_finite(formula(points), points)
    if values.size and values.min() < -1e-12 * values.max():
        point = points.reshape(-1, formula.dim)[values.argmin()]
        raise InputError(
            f"{formula.key}: it is negative at {place(point)}. To cut that off, write max(..., 0)."
        )
    return np.maximum(values, 0)
