"""A problem's domain once it is read: a box, perhaps with infinite ends; a mesh; or a product."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fpsolve.arrays import Bools, Floats
from fpsolve.meshing.cells import barycentric
from fpsolve.meshing.triangulation import Triangulation

SNAP = 2e-3  # a second-order wall strays less from the curve that it stands for


class Part(NamedTuple):
    """A mesh that is a factor of a product."""

    axes: list[int]
    mesh: Triangulation


@dataclass(frozen=True, eq=False)
class Region:
    """In a product, the axes that are in none of the `parts` make a box."""

    ends: Floats  # (d, 2); for a mesh, of a box around it
    mesh: Triangulation | None = None
    periodic: tuple[int, ...] = ()  # axes
    parts: tuple[Part, ...] = ()

    @classmethod
    def of(cls, mesh: Triangulation, periodic: tuple[int, ...] = ()) -> "Region":
        ends, axes = np.column_stack(mesh.bounds), list(periodic)
        ends[axes] = np.column_stack([mesh.points.min(0), mesh.points.max(0)])[axes]
        return cls(ends, mesh, periodic)

    @property
    def is_product(self) -> bool:
        """Whether no single mesh can fill it."""
        return bool(self.parts) or self.dim > 3

    @property
    def meshes(self) -> tuple[Part, ...]:
        """The `parts`, or the one mesh."""
        return self.parts if self.mesh is None else (Part(list(range(self.dim)), self.mesh),)

    @cached_property
    def boxed(self) -> Bools:
        """Which axes are in no mesh."""
        return ~np.isin(range(self.dim), [axis for part in self.meshes for axis in part.axes])

    @property
    def shrinkable(self) -> Bools:
        """Which ends a cut may move in, as a column."""
        return (self.boxed & (self.periods == 0))[:, None]

    @property
    def pieces(self) -> int:
        return math.prod(part.mesh.pieces for part in self.meshes)

    @property
    def periods(self) -> Floats:
        """Zero along an axis that is not periodic."""
        return np.where(np.isin(range(self.dim), self.periodic), np.ptp(self.ends, axis=1), 0.0)

    @property
    def faces(self) -> list[tuple[int, int]]:
        """The axis and the end of each face of the box that is a wall."""
        finite = np.argwhere(np.isfinite(self.ends) & self.boxed[:, None]).tolist()
        return [(axis, end) for axis, end in finite if axis not in self.periodic]

    @property
    def nearest_origin(self) -> Floats:
        """The point of the box that is, as one row."""
        return np.clip(np.zeros((1, self.dim)), *self.ends.T)

    def along(self, axes: list[int]) -> "Region":
        """The product of the factors that have these axes."""
        periodic = tuple(axes.index(axis) for axis in self.periodic if axis in axes)
        own = (part for part in self.parts if part.axes[0] in axes)
        parts = tuple(Part([*map(axes.index, part.axes)], part.mesh) for part in own)
        return Region(self.ends[axes], None, periodic, parts)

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
        inside = ((points >= self.ends[:, 0]) & (points <= self.ends[:, 1]) | ~self.boxed).all(1)
        for axes, mesh in self.meshes:
            inside &= mesh.locator.contains(points[:, axes])
        return inside

    def snap(self, points: Floats, slack: float = SNAP) -> Floats:
        """Wrap, and move onto a mesh's wall what is outside by less than `slack` of a cell."""
        points = self.wrap(points)
        for axes, mesh in self.meshes:
            cells, reference = mesh.locator(points[:, axes], slack)
            weights = barycentric(reference)
            near = (cells >= 0) & (weights.min(1) < 0)
            weights = np.maximum(weights[near], 0)
            reference = (weights / weights.sum(1, keepdims=True))[:, None, 1:]
            points[np.ix_(near, axes)] = mesh.geometry[cells[near]].points(reference)[:, 0]
        return points

    def scatter(self, count: int) -> Floats:
        """Fixed random points inside. Along an infinite axis they lie at every scale."""
        rng = np.random.default_rng(0)
        points = self._in_box(count, rng) if self.mesh is None else np.empty((count, self.dim))
        for axes, mesh in self.meshes:
            cells = mesh.geometry[rng.integers(len(mesh.cells), size=count)]
            reference = uniform_in_simplex(rng.random((count, 1, mesh.dim)))
            points[:, axes] = cells.points(reference)[:, 0]
        return points

    def stirred(self, old: Floats, new: Floats, rng: np.random.Generator) -> Floats:
        """The `new` points; but a long step that left one of the `parts` ends anywhere in that."""
        new = new.copy()
        for axes, mesh in self.parts:
            far = (np.abs(new - old)[:, axes] > np.ptp(self.ends[axes], axis=1) / 4).any(1)
            far[far] = ~mesh.locator.contains(np.nan_to_num(new[np.ix_(far, axes)]))
            new[np.ix_(far, axes)] = rng.choice(self._anywhere, int(far.sum()))[:, axes]
        return new

    @cached_property
    def _anywhere(self) -> Floats:
        return self.scatter(2000)

    def _in_box(self, count: int, rng: np.random.Generator) -> Floats:
        exponents = rng.uniform(-12, 12, (count, self.dim))
        exponents[::2] = exponents[::2, :1]
        far = 10**exponents * rng.normal(size=exponents.shape)
        lower, upper = self.ends.T
        with np.errstate(invalid="ignore"):
            between = lower + (upper - lower) * rng.random(far.shape)
            cases = [np.isfinite(upper - lower), lower > -np.inf, upper < np.inf]
            return np.select(cases, [between, lower + abs(far), upper - abs(far)], far)


def uniform_in_simplex(uniforms: Floats) -> Floats:
    """Reference points, from as many uniform numbers as they have coordinates."""
    return np.diff(np.sort(uniforms), prepend=0.0)
