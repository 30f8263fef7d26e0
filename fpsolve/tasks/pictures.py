"""Densities and particles on regular grids, and their plots."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.parallel import total
from fpsolve.spaces.product.field import ProductField
from fpsolve.spaces.product.space import ProductSpace
from fpsolve.spaces.product.voxels import voxel_means
from fpsolve.tasks.events import Committor, Events, Passage, Spectrum
from fpsolve.tasks.marginals import BINS as MARGINAL_BINS
from fpsolve.tasks.marginals import REACH, Marginals, grid_counts

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.image import AxesImage

    from fpsolve.tasks.density import Density
    from fpsolve.tasks.ensemble import Snapshot

PICTURES = 4  # of a transient, in a report
MOST_FIELDS = 4  # of a rare event, that get a picture
PIXELS = {1: 600, 2: 180, 3: 54}
BINS = {1: 60, 2: 60, 3: 36}


@dataclass(frozen=True, eq=False)
class Picture:
    """A density on a regular grid over a window; NaN outside the domain."""

    window: Floats  # (d, 2)
    values: Floats
    variables: tuple[str, ...]

    @classmethod
    def of_density(cls, density: "Density") -> "Picture":
        """Collective. The window is the mesh's box, unless the density fills little of it."""
        lower, upper = density.space.bounds
        window = np.column_stack([lower, upper])
        reach = REACH * np.sqrt(np.abs(np.diag(density.covariance)))
        near = density.mean[:, None] + np.outer(reach, [-1, 1])
        near = np.clip(near, lower[:, None], upper[:, None])
        widths = np.ptp(near, axis=1)
        zoom = widths > 0
        if density.setting.region.bounded:
            zoom &= widths < (upper - lower) / 3
        window = np.where(zoom[:, None], near, window)
        axes = [_centres(ends, PIXELS[len(window)]) for ends in window]
        points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
        flat = points.reshape(-1, len(window))
        values = np.where(density.setting.region.contains(flat), density(flat), np.nan)
        return cls(window, values.reshape(points.shape[:-1]), density.setting.equation.variables)

    def beside(self, snapshot: "Snapshot") -> "Picture":
        """The particles' histogram over the same window. Collective."""
        dim = len(self.window)
        bins = BINS[dim]
        counts = grid_counts(snapshot.local, self.window, bins, {tuple(range(dim)): bins})[0]
        volume = np.prod(np.ptp(self.window, axis=1) / bins)
        values = total(snapshot.setting.comm, counts) / snapshot.run.count / volume
        if dim == 2:
            outside = np.isnan(self.values)
            blank = outside.reshape(bins, -1, bins, len(outside) // bins).all((1, 3))
            values[blank & (values == 0)] = np.nan
        return Picture(self.window, values, self.variables)

    def marginal(self, *kept: int) -> Floats:
        others = tuple(axis for axis in range(len(self.window)) if axis not in kept)
        volume = np.prod([np.ptp(self.window[axis]) / self.values.shape[axis] for axis in others])
        sums = np.nansum(self.values, others) * volume
        return np.where(np.isnan(self.values).all(others), np.nan, sums)


type AnyPicture = Picture | Marginals


def picture_of(density: "Density") -> AnyPicture:
    """Collective."""
    if isinstance(density.space, ProductSpace):
        return Marginals.of_vector(density.space, density.vector)
    return Picture.of_density(density)


def curve(picture: AnyPicture, axis: int) -> tuple[Floats, Floats]:
    values = picture.marginal(axis)
    return _centres(picture.window[axis], len(values)), values


def image(
    picture: AnyPicture,
    axes: "Axes",
    highest: float | None = None,
    lowest: float = 0,
    pair: tuple[int, int] = (0, 1),
) -> "AxesImage":
    """The marginal on a pair of variables."""
    (left, right), (bottom, top) = picture.window[list(pair)]
    axes.set(xlabel=picture.variables[pair[0]], ylabel=picture.variables[pair[1]])
    values = picture.marginal(*sorted(pair))
    return axes.imshow(
        values.T if pair[0] < pair[1] else values,
        origin="lower",
        extent=(left, right, bottom, top),
        aspect="equal" if 1 / 3 < (right - left) / (top - bottom) < 3 else "auto",
        vmin=lowest,
        cmap="RdBu_r" if lowest else None,
        vmax=highest,
        interpolation="nearest",
    )


def plane_values(field: ProductField, axes: tuple[int, int]) -> Floats:
    """Over the cells of a regular grid: a density's marginal, or another function's section."""
    space, bins = field.space, MARGINAL_BINS[2]
    if field.through is None:
        return voxel_means(space, field.vector, axes, bins)
    points, window = np.tile(field.through, (bins, bins, 1)), np.column_stack(space.bounds)
    points[..., axes[0]] = _centres(window[axes[0]], bins)[:, None]
    points[..., axes[1]] = _centres(window[axes[1]], bins)
    return field(points.reshape(bins**2, -1)).reshape(bins, bins)


def event_pictures(found: Events) -> dict[str, Picture]:
    """The main fields, by their titles. In 3D, halfway along the last axis. Collective."""
    window, variables = np.column_stack(found.space.bounds), found.setting.equation.variables[:2]
    if isinstance(found.space, ProductSpace):
        arrays = found.arrays(lambda field: plane_values(field, (0, 1)))
        shown = list(arrays.items())[:MOST_FIELDS]
        return {name: Picture(window[:2], values, variables) for name, values in shown}
    fields: dict[str, Callable[[Floats], Floats]] = {}
    if isinstance(found, Spectrum):
        count = min(len(found.frequencies), MOST_FIELDS)
        fields = {f"mode {n + 1}": partial(found.mode, n) for n in range(count)}
    elif isinstance(found, Passage):
        fields = {"mean time": found.mean_time_at, "its spread": found.std_time_at}
        if len(found.splitting) > 1:
            for name in list(found.splitting)[:2]:
                fields[f"chance of {name}"] = partial(found.splitting_at, name)
    elif isinstance(found, Committor):
        fields = {"forward committor": found, "backward committor": found.backward}
    dim = min(len(window), 2)
    axes = [_centres(ends, PIXELS[dim] if n < 2 else 1) for n, ends in enumerate(window)]
    points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    shape, flat = points.shape[:dim], (-1, len(window))
    return {
        title: Picture(window[:2], field(points.reshape(flat)).real.reshape(shape), variables)
        for title, field in fields.items()
    }


def draw_density(density: "Density", axes: "Axes | None") -> "Axes":
    picture = picture_of(density)
    if axes is None:
        from matplotlib import pyplot

        axes = pyplot.subplots()[1]
    if len(picture.window) == 1:
        axes.plot(*curve(picture, 0))
        axes.set(xlabel=picture.variables[0], ylabel="density")
    else:
        axes.figure.colorbar(image(picture, axes), ax=axes, label="density")
    return axes


def _centres(ends: Floats, count: int) -> Floats:
    return ends[0] + (np.arange(count) + 0.5) * (ends[1] - ends[0]) / count
