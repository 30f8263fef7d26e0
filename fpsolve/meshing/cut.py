"""The finite part of a box that is meshed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from mpi4py import MPI

from fpsolve.arrays import Bools, Floats
from fpsolve.meshing.box import mesh_box
from fpsolve.meshing.cells import Cells
from fpsolve.meshing.cubature import integrate
from fpsolve.meshing.gibbs import RULE_DEGREE, Gibbs
from fpsolve.meshing.guide import Guide, balanced_inverse, covariance, squareness
from fpsolve.meshing.region import Region
from fpsolve.meshing.triangulation import Triangulation

OUTWARD = np.array([-1.0, 1.0])
MOST_SHELLS = 25


@dataclass(frozen=True, eq=False)
class Cut:
    """The points u @ axes, for u in a box. The `open` ends are the solver's, and the rest walls."""

    ends: Floats  # (d, 2)
    open: Bools  # (d, 2)
    axes: Floats

    @classmethod
    def whole(cls, ends: Floats) -> "Cut":
        return cls(ends, np.zeros(ends.shape, bool), np.eye(len(ends)))

    @classmethod
    def around(cls, guide: Guide, ends: Floats, tolerance: float, may_turn: bool) -> "Cut":
        """Close the infinite ends where a Gaussian tail would be far below the tolerance."""
        axes, open_ = np.eye(len(ends)), np.isinf(ends)
        spread = covariance(guide.points)
        if may_turn and open_.all() and min(squareness(spread), squareness(guide.metric)) < 0.5:
            # Axes in which the detail is round, and the cloud lies along the first.
            root = np.linalg.cholesky(guide.metric)
            axes = np.linalg.eigh(root.T @ spread @ root)[1].T @ np.linalg.inv(root)
        inverse = np.linalg.inv(axes)
        variances = np.vecdot(inverse.T @ balanced_inverse(guide.precisions), inverse.T)
        reach = (np.sqrt(2 * np.log(100 / tolerance)) - 0.5) * np.sqrt(variances)
        centres = guide.points @ inverse
        found = np.column_stack([(centres - reach).min(0), (centres + reach).max(0)])
        return cls(np.where(open_, found, ends), open_, axes)

    @property
    def widths(self) -> Floats:
        return self.ends[:, 1] - self.ends[:, 0]

    def mesh(self, counts: Sequence[int]) -> Triangulation:
        mesh = mesh_box(self.ends, counts)
        return Triangulation(mesh.points @ self.axes, mesh.cells)

    def region(self) -> Region:
        return Region.of(self.mesh([1] * len(self.ends)))

    def including(self, points: Floats) -> "Cut":
        inside = np.vstack([self.ends.T, points @ np.linalg.inv(self.axes)])
        return replace(
            self,
            ends=np.where(self.open, np.column_stack([inside.min(0), inside.max(0)]), self.ends),
        )

    def widened(self, sides: Bools) -> "Cut":
        """With these ends moved out by the box's own width."""
        return replace(self, ends=self.ends + sides * OUTWARD * self.widths[:, None])

    def nearness(self, points: Floats) -> Floats:
        """For each open end, a weight that rises smoothly from 0 to 1 across the strip along it."""
        position = (points @ np.linalg.inv(self.axes))[..., None]
        depth = (self.ends - position) * OUTWARD / (0.15 * self.widths[:, None])
        return np.clip(1 - depth[..., self.open], 0, 1) ** 3

    def shell(self) -> Cells:
        """Cells that fill what `widened(open)` adds."""
        mesh = self.widened(self.open).mesh((1 + self.open.sum(1)).tolist())
        position = mesh.geometry.centres() @ np.linalg.inv(self.axes)
        return mesh.geometry[((position < self.ends[:, 0]) | (position > self.ends[:, 1])).any(1)]


def enclose(gibbs: Gibbs, cut: Cut, tolerance: float) -> tuple[Cut, float] | None:
    """Widen a cut that holds mass 1 until the shell around it holds almost none.

    Returns the cut and the mass outside it, or None if the mass does not converge.
    """
    inside, shells = 1.0, [np.inf, np.inf]
    for _ in range(MOST_SHELLS):
        floor = tolerance * inside / 10
        found = integrate(gibbs, cut.shell(), RULE_DEGREE, 0.01, MPI.COMM_SELF, floor)
        shells.append(float(found.integrals.sum()))
        if shells[-1] <= tolerance * inside:
            return cut, 2 * shells[-1] / inside
        if len(shells) > 7 and shells[-1] > 0.9 * shells[-2] > 0.81 * shells[-3]:
            break
        cut, inside = cut.widened(cut.open), inside + shells[-1]
    return None
