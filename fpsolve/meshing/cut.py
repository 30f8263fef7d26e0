"""The finite part of a box that is meshed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from mpi4py import MPI
from scipy.special import ndtr, ndtri

from fpsolve.arrays import Bools, Floats
from fpsolve.meshing.box import mesh_box
from fpsolve.meshing.cells import Cells
from fpsolve.meshing.guide import Guide, balanced_inverse, covariance, squareness
from fpsolve.meshing.region import Region
from fpsolve.meshing.triangulation import Triangulation
from fpsolve.parallel import Comm
from fpsolve.problem.landscape import Landscape

OUTWARD = np.array([-1.0, 1.0])
STRIP = 0.08  # of the width: the mass in it shows whether an open end is far enough out
FURTHEST = 30.0  # widths by which an end moves at once


@dataclass(frozen=True, eq=False)
class Cut:
    """The points u @ axes, for u in a box. The `open` ends are the solver's, and the rest walls."""

    ends: Floats  # (d, 2)
    open: Bools  # (d, 2)
    axes: Floats
    box: Floats  # the user's ends
    snug: bool = False  # for a product, whose unknowns go as a high power of the widths

    @classmethod
    def whole(cls, box: Floats) -> "Cut":
        return cls(box, np.zeros(box.shape, bool), np.eye(len(box)), box)

    @classmethod
    def around(
        cls,
        guide: Guide,
        box: Floats,
        tolerance: float,
        may_turn: bool,
        shrink: Bools | bool = False,
    ) -> "Cut":
        """Cut the infinite ends where a Gaussian tail would be far below the tolerance.

        With `shrink`, cut these finite ends too, if that leaves out much.
        """
        deviations, axes = tail_reach(tolerance), np.eye(len(box))
        found = _reach(guide, axes, deviations)
        spare = np.where(np.isinf(box) | shrink, (box - found) * OUTWARD, 0)
        open_ = spare > 0.2 * np.ptp(found, axis=1)[:, None]
        straight = cls(np.where(open_, found, box), open_, axes, box)
        unwalled = np.flatnonzero((spare > 0).all(1))
        free = np.ix_(unwalled, unwalled)
        spread, metric = covariance(guide.points)[free], guide.metric[free]
        if not may_turn or len(metric) < 2 or min(squareness(spread), squareness(metric)) > 0.6:
            return straight
        # Axes in which the detail is round, and the cloud lies along the first.
        root = np.linalg.cholesky(metric)
        axes, open_ = axes.copy(), open_.copy()
        axes[free] = np.linalg.eigh(root.T @ spread @ root)[1].T @ np.linalg.inv(root)
        open_[unwalled] = True
        turned = cls(np.where(open_, _reach(guide, axes, deviations), box), open_, axes, box)
        return turned if turned._fits() else straight

    @classmethod
    def snugly_around(
        cls, guide: Guide, box: Floats, tolerance: float, shrink: Bools, landscape: Landscape | None
    ) -> "Cut":
        """The same with no turn, and no wider than the tolerance is likely to need."""
        deviations, axes = snug_reach(tolerance, len(box)), np.eye(len(box))
        # The points of a guide that is no fair sample reach over two deviations themselves.
        found = _reach(guide, axes, deviations if guide.sample else deviations - 1.7)
        if landscape is not None:
            found = _before_steep_walls(found, guide.points, landscape, 0.65 * deviations**2 - 2.5)
        spare = np.where(np.isinf(box) | shrink, (box - found) * OUTWARD, 0)
        open_ = spare > 0.05 * np.ptp(found, axis=1)[:, None]
        return cls(np.where(open_, found, box), open_, axes, box, snug=True)

    @property
    def widths(self) -> Floats:
        return self.ends[:, 1] - self.ends[:, 0]

    def mesh(
        self, counts: Sequence[int], comm: Comm = MPI.COMM_SELF, periodic: Sequence[int] = ()
    ) -> Triangulation:
        mesh = mesh_box(self.ends, counts, comm, periodic)
        # The rounding of a matrix product could depend on which other points a rank has.
        return replace(mesh, points=(mesh.points[:, :, None] * self.axes).sum(1))

    def region(self, whole: Region) -> Region:
        """What it leaves of the user's."""
        if self.snug:
            return replace(whole, ends=self.ends)
        return Region.of(self.mesh([1] * len(self.ends)))

    def including(self, points: Floats) -> "Cut":
        inside = np.vstack([self.ends.T, points @ np.linalg.inv(self.axes)])
        return self._moved(np.column_stack([inside.min(0), inside.max(0)]))

    def widened(self) -> "Cut":
        """With the open ends moved out by the cut's own width."""
        return self._moved(self.ends + self.open * OUTWARD * self.widths[:, None])

    def widened_at(self, chosen: Bools, by: float, least: Floats | float = 0.0) -> "Cut":
        """With the `chosen` open ends moved out `by` a multiple of the width, or by `least`."""
        multiples = np.zeros(self.open.shape)
        by *= 0.3 if self.snug else 1
        multiples[self.open] = chosen * np.maximum(by, np.minimum(least, FURTHEST))
        return self._moved(self.ends + multiples * OUTWARD * self.widths[:, None])

    def _moved(self, ends: Floats) -> "Cut":
        """A cut that would leave the user's box stops at its walls, and is no longer turned."""
        moved = replace(self, ends=np.where(self.open, ends, self.ends))
        if moved._fits():
            return moved
        ends = np.clip(moved._extent(), self.box[:, :1], self.box[:, 1:])
        return Cut(ends, ends != self.box, np.eye(len(ends)), self.box, self.snug)

    def _extent(self) -> Floats:
        reaches = self.ends[:, :, None] * self.axes[:, None]
        return np.column_stack([reaches.min(1).sum(0), reaches.max(1).sum(0)])

    def _fits(self) -> bool:
        return bool(((self.box - self._extent()) * OUTWARD >= 0).all())

    def nearness(self, points: Floats) -> Floats:
        """For each open end, a weight that rises smoothly from 0 to 1 across the strip along it."""
        position = (points @ np.linalg.inv(self.axes))[..., None]
        depth = (self.ends - position) * OUTWARD / (STRIP * self.widths[:, None])
        return np.clip(1 - depth[..., self.open], 0, 1) ** 3

    def opens(self, facets: Floats) -> Bools:
        """For each boundary facet, given by its vertices, whether it lies in each open end."""
        position = (facets @ np.linalg.inv(self.axes))[..., None]
        return (np.abs(self.ends - position) < 1e-9 * self.widths[:, None]).all(1)[:, self.open]

    def outflow(self, points: Floats, drift: Floats) -> Bools:
        """Which points lie near an open end, and are driven towards it."""
        speeds = ((drift @ np.linalg.inv(self.axes))[..., None] * OUTWARD)[..., self.open]
        return ((self.nearness(points) > 0) & (speeds > 0)).any(-1)

    def shell(self) -> Cells:
        """Cells that fill what `widened` adds."""
        mesh = self.widened().mesh((1 + self.open.sum(1)).tolist())
        position = mesh.geometry.centres() @ np.linalg.inv(self.axes)
        return mesh.geometry[((position < self.ends[:, 0]) | (position > self.ends[:, 1])).any(1)]


def tail_reach(tolerance: float) -> float:
    """The standard deviations beyond which a Gaussian has far less mass than the tolerance."""
    return float(np.sqrt(2 * np.log(100 / tolerance)))


def snug_reach(tolerance: float, dim: int) -> float:
    """The same for a quarter of the tolerance, beyond all the faces of a box together."""
    deviations = float(-ndtri(max(tolerance, 1e-300) / (8 * dim)))
    # Far out, the strip by which an end is judged holds many times the mass beyond it.
    return deviations + max(deviations - 4, 0) / 3


def _reach(guide: Guide, axes: Floats, deviations: float) -> Floats:
    inverse = np.linalg.inv(axes)
    variances = np.vecdot(inverse.T @ balanced_inverse(guide.precisions), inverse.T)
    centres, reach = guide.points @ inverse, (deviations + 0.2) * np.sqrt(variances)
    ends = np.column_stack([(centres - reach).min(0), (centres + reach).max(0)])
    if not guide.sample:
        return ends
    # A nonlinear drift cuts the tails far shorter, which the spacing of two quantiles shows.
    samples = centres.reshape(-1, guide.sample, len(axes))
    outer, inner = (np.quantile(samples, [p, 1 - p], axis=1) for p in ndtr([-2.3, -1.0]))
    far = outer + (outer - inner) * (deviations - 2.0) / 1.3
    far = np.concatenate([*far, centres])
    return np.clip(ends, far.min(0)[:, None], far.max(0)[:, None])


def _before_steep_walls(ends: Floats, points: Floats, landscape: Landscape, rise: float) -> Floats:
    """Move each end in to where the outermost points would have climbed by `rise` temperatures."""
    ends, fractions = ends.copy(), np.linspace(0, 1, 65)
    for axis, end in np.ndindex(ends.shape):
        order = np.argsort(-OUTWARD[end] * points[:, axis])
        # A point's line stays in its well, so take some from each part of the cloud's rim.
        outer = points[order[np.linspace(len(order) // 500, len(order) // 40, 16).astype(int)]]
        lines = np.repeat(outer[:, None], len(fractions), axis=1)
        lines[..., axis] += np.outer(ends[axis, end] - outer[:, axis], fractions)
        heights = landscape.energy(lines) / landscape.temperature
        within = ~(heights - heights[:, :1] > max(rise, 2))
        reached = OUTWARD[end] * np.append(lines[within][:, axis], points[order[0], axis])
        ends[axis, end] = OUTWARD[end] * min(reached.max(), OUTWARD[end] * ends[axis, end])
    return ends
