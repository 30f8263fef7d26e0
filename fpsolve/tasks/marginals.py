"""Pictures in many dimensions: the marginals on each axis, and on each pair of axes."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.meshing.patches import batches
from fpsolve.parallel import total
from fpsolve.spaces.product.space import ProductSpace
from fpsolve.spaces.product.voxels import voxel_means

if TYPE_CHECKING:
    from fpsolve.tasks.ensemble import Snapshot

BINS = {1: 96, 2: 48, 3: 32}  # along each axis, for a marginal on so many; each divides the first
MOST_AXES = 6  # that are shown
REACH = 4.5  # standard deviations from the mean, in a window that holds nearly all the mass


@dataclass(frozen=True, eq=False)
class Marginals:
    """Means over the cells of regular grids, by their axes; NaN outside the domain.

    The first three axes have a joint one too.
    """

    window: Floats  # (d, 2)
    grids: dict[tuple[int, ...], Floats]
    variables: tuple[str, ...]

    @classmethod
    def of_vector(cls, space: ProductSpace, vector: Floats) -> "Marginals":
        """Collective."""
        window = np.column_stack(space.bounds)
        grids = {
            axes: voxel_means(space, vector, axes, BINS[len(axes)]) for axes in _views(len(window))
        }
        return cls(window, grids, space.equation.variables)

    @classmethod
    def of_particles(cls, snapshot: "Snapshot", window: Floats | None = None) -> "Marginals":
        """Collective. The default window holds nearly all of them."""
        setting, points = snapshot.setting, snapshot.local[:, :MOST_AXES]
        if window is None:
            reach = np.nan_to_num(REACH * np.sqrt(np.diag(snapshot.covariance)))
            centres, ends = np.nan_to_num(snapshot.mean), setting.region.ends
            window = np.clip(centres[:, None] + np.outer(reach, [-1, 1]), ends[:, :1], ends[:, 1:])
            window = window[:MOST_AXES]
            window = window + 0.5 * np.outer(np.ptp(window, axis=1) <= 0, [-1, 1])
        views = {axes: BINS[len(axes)] for axes in _views(len(window))}
        widths = np.ptp(window, axis=1)
        grids = {
            axes: total(setting.comm, own)
            * (own.size / widths[list(axes)].prod() / snapshot.run.count)
            for axes, own in zip(views, grid_counts(points, window, BINS[1], views), strict=True)
        }
        return cls(window, grids, setting.equation.variables[:MOST_AXES])

    def beside(self, snapshot: "Snapshot") -> "Marginals":
        """The particles' histograms over the same window. Collective."""
        found = self.of_particles(snapshot, self.window)
        for axes, own in found.grids.items():
            own[np.isnan(self.grids[axes]) & (own == 0)] = np.nan
        return found

    def marginal(self, *kept: int) -> Floats:
        return self.grids[kept]


def grid_counts(
    points: Floats, window: Floats, finest: int, views: Mapping[tuple[int, ...], int]
) -> list[Floats]:
    """Histograms on some axes, with so many bins along each, of the points in a window."""
    counts = [np.zeros((bins,) * len(axes)) for axes, bins in views.items()]
    scales = finest / np.ptp(window, axis=1)
    for batch in batches(len(points), len(window), 100_000):
        position = (points[batch].T.copy() - window[:, :1]) * scales[:, None]
        inside = ((position >= 0) & (position <= finest)).all(0)
        steps = np.minimum(np.compress(inside, position, axis=1).astype(int), finest - 1)
        for axes, own in zip(views, counts, strict=True):
            cells = 0
            for axis in axes:
                cells = cells * len(own) + steps[axis] // (finest // len(own))
            np.add.at(own.reshape(-1), cells, 1.0)
    return counts


def _views(dim: int) -> list[tuple[int, ...]]:
    joint = [(0, 1, 2)] if dim > 2 else []
    return [*combinations(range(dim), 1), *combinations(range(dim), 2), *joint]
