"""A rough picture of a density, from which a first mesh is made."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fpsolve.arrays import Bools, Floats


@dataclass(frozen=True, eq=False)
class Guide:
    """Points where the density goes. No error estimate rests on them."""

    points: Floats  # (n, d)
    precisions: Floats  # (n, d, d): the inverse covariance of the finest detail at each point
    reported: Bools  # where a transient is wanted; elsewhere a rougher first mesh will do
    earliest: float = 0.0  # details from before this time are forgotten by the output times
    sample: int = 0  # if not zero, each run of so many points is a fair sample of a density

    @cached_property
    def metric(self) -> Floats:
        """The precision that is typical of the points."""
        return self.precisions[self.reported | ~self.reported.any()].mean(0)

    def thinned(self, count: int) -> "Guide":
        """With up to this many points, half of them reported ones if there are such."""
        rng = np.random.default_rng(0)
        kinds = self.reported, ~self.reported
        rows = np.concatenate([rng.permutation(np.flatnonzero(k))[: count // 2] for k in kinds])
        return Guide(self.points[rows], self.precisions[rows], self.reported[rows], self.earliest)

    def along(self, axes: list[int]) -> "Guide":
        """For one factor of a product, with the others held."""
        precisions = self.precisions[:, axes][:, :, axes]
        return replace(self, points=self.points[:, axes], precisions=precisions)


def balanced_inverse(matrix: Floats) -> Floats:
    """The inverse of a positive semi-definite matrix whose axes may have very different units."""
    scale = np.sqrt(np.maximum(np.diagonal(matrix, axis1=-2, axis2=-1), 1e-150))
    scales = scale[..., None] * scale[..., None, :]
    return np.linalg.inv(matrix / scales + 1e-12 * np.eye(matrix.shape[-1])) / scales


def covariance(points: Floats) -> Floats:
    offsets = points - points.mean(0)
    return offsets.T @ offsets / len(points)


def squareness(matrix: Floats) -> float:
    """The determinant of the correlations: 1 for a diagonal matrix, and 0 for a singular one."""
    scale = np.sqrt(np.maximum(np.diag(matrix), 1e-150))
    return float(np.linalg.det(matrix / np.outer(scale, scale)))
