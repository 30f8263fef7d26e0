"""A problem's domain once it is read: a box, perhaps with infinite ends, or a mesh."""

from dataclasses import dataclass

import numpy as np

from fpsolve.arrays import Bools, Floats
from fpsolve.meshing.cells import barycentric
from fpsolve.meshing.triangulation import Triangulation

SNAP = 2e-3  # a second-order wall strays less from the curve that it stands for


@dataclass(frozen=True, eq=False)
class Region:
    ends: Floats  # (d, 2); for a mesh, of a box around it
    mesh: Triangulation | None = None
    periodic: tuple[int, ...] = ()  # axes

    @classmethod
    def of(cls, mesh: Triangulation, periodic: tuple[int, ...] = ()) -> "Region":
        ends, axes = np.column_stack(mesh.bounds), list(periodic)
        ends[axes] = np.column_stack([mesh.points.min(0), mesh.points.max(0)])[axes]
        return cls(ends, mesh, periodic)

    @property
    def periods(self) -> Floats:
        """Zero along an axis that is not periodic."""
        return np.where(np.isin(range(self.dim), self.periodic), np.ptp(self.ends, axis=1), 0.0)

    @property
    def faces(self) -> list[tuple[int, int]]:
        """The axis and the end of each face of the box that is a wall."""
        finite = np.argwhere(np.isfinite(self.ends)).tolist()
        return [(axis, end) for axis, end in finite if axis not in self.periodic]

    @property
    def nearest_origin(self) -> Floats:
        """The point of the box that is, as one row."""
        return np.clip(np.zeros((1, self.dim)), *self.ends.T)

    def wrap(self, points: Floats) -> Floats:
        """Bring points back into the period."""
        points = points.copy()
        for axis in self.periodic:
            (lower, upper), x = self.ends[axis], points[..., axis]
            outside = (x < lower) | (x > upper)
            x[outside] = np.minimum(lower + (x[outside] - lower) % (upper - lower), upper)
        return points

    @property
    def dim(self) -> int:
        return len(self.ends)

    @property
    def bounded(self) -> bool:
        return bool(np.isfinite(self.ends).all())

    def contains(self, points: Floats) -> Bools:
        if self.mesh is not None:
            return self.mesh.locator.contains(points)
        return ((points >= self.ends[:, 0]) & (points <= self.ends[:, 1])).all(1)

    def snap(self, points: Floats, slack: float = SNAP) -> Floats:
        """Wrap, and move onto a mesh's wall what is outside by less than `slack` of a cell."""
        points = self.wrap(points) if self.periodic else points
        if self.mesh is None:
            return points
        cells, reference = self.mesh.locator(points, slack)
        weights, snapped = barycentric(reference), points.copy()
        near = (cells >= 0) & (weights.min(1) < 0)
        weights = np.maximum(weights[near], 0)
        reference = (weights / weights.sum(1, keepdims=True))[:, None, 1:]
        snapped[near] = self.mesh.geometry[cells[near]].points(reference)[:, 0]
        return snapped

    def scatter(self, count: int) -> Floats:
        """Fixed random points inside. Along an infinite axis they lie at every scale."""
        rng = np.random.default_rng(0)
        if self.mesh is not None:
            cells = self.mesh.geometry[rng.integers(len(self.mesh.cells), size=count)]
            return cells.points(uniform_in_simplex(rng.random((count, 1, self.dim))))[:, 0]
        exponents = rng.uniform(-12, 12, (count, self.dim))
        exponents[::2] = exponents[::2, :1]
        far, (lower, upper) = 10**exponents * rng.normal(size=exponents.shape), self.ends.T
        with np.errstate(invalid="ignore"):
            options = (
                lower + (upper - lower) * rng.random(far.shape),
                lower + abs(far),
                upper - abs(far),
            )
            return np.select(
                [np.isfinite(upper - lower), lower > -np.inf, upper < np.inf], options, far
            )


def uniform_in_simplex(uniforms: Floats) -> Floats:
    """Reference points, from as many uniform numbers as they have coordinates."""
    return np.diff(np.sort(uniforms), prepend=0.0)
