"""The law at time zero. Each is normalised on the domain."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.errors import InputError, place
from fpsolve.problem.formula import Formula
from fpsolve.problem.values import Number, Parameters, is_list, matrix, vector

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

    def formula(self, dim: int, parameters: Parameters) -> Normal:
        mean = vector(self.mean, dim, "initial.mean", parameters)
        factor = self._cholesky_factor(dim, parameters)
        whitening = np.linalg.inv(factor)
        rows = (" + ".join(f"w{i}{j}*(x{j} - m{j})" for j in range(i + 1)) for i in range(dim))
        text = "exp(-(" + " + ".join(f"({row})^2" for row in rows) + ")/2)"
        numbers = {f"w{i}{j}": float(w) for (i, j), w in np.ndenumerate(whitening)}
        numbers |= {f"m{j}": m for j, m in enumerate(mean.tolist())}
        density = Formula.parse(text, [f"x{j}" for j in range(dim)], numbers, "initial")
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
        if len(covariance) != dim or not np.allclose(covariance, covariance.T, 1e-9, 0):
            raise refusal
        try:
            return np.linalg.cholesky(covariance)
        except np.linalg.LinAlgError:
            raise refusal from None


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
