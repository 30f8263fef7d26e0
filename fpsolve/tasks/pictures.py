"""Densities and particles on regular grids, and their plots."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.parallel import total
from fpsolve.tasks.events import Committor, Events, Passage, Spectrum

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.image import AxesImage

    from fpsolve.tasks.density import Density
    from fpsolve.tasks.ensemble import Snapshot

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
        lower, upper = density.space.partition.bounds
        window = np.column_stack([lower, upper])
        reach = 4.5 * np.sqrt(np.abs(np.diag(density.covariance)))
        near = np.clip(
            density.mean[:, None] + np.outer(reach, [-1, 1]), lower[:, None], upper[:, None]
        )
        widths = np.ptp(near, axis=1)
        zoom = (widths > 0) & (
            (widths < (upper - lower) / 3) | (not density.setting.region.bounded)
        )
        window = np.where(zoom[:, None], near, window)
        axes = [_centres(ends, PIXELS[len(window)]) for ends in window]
        points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
        flat = points.reshape(-1, len(window))
        values = np.where(density.setting.region.contains(flat), density(flat), np.nan)
        return cls(window, values.reshape(points.shape[:-1]), density.setting.equation.variables)

    def beside(self, snapshot: "Snapshot") -> "Picture":
        """The particles' histogram over the same window. Collective."""
        bins = BINS[len(self.window)]
        counts = np.histogramdd(snapshot.local, bins, self.window.tolist())[0]
        volume = np.prod(np.ptp(self.window, axis=1) / bins)
        values = total(snapshot.setting.comm, counts) / snapshot.run.count / volume
        if len(self.window) == 2:
            blank = (
                np.isnan(self.values).reshape(bins, -1, bins, len(self.values) // bins).all((1, 3))
            )
            values[blank & (values == 0)] = np.nan
        return Picture(self.window, values, self.variables)

    def marginal(self, *kept: int) -> Floats:
        others = tuple(axis for axis in range(len(self.window)) if axis not in kept)
        volume = np.prod([np.ptp(self.window[axis]) / self.values.shape[axis] for axis in others])
        sums = np.nansum(self.values, others) * volume
        return np.where(np.isnan(self.values).all(others), np.nan, sums)

    def curve(self, axis: int) -> tuple[Floats, Floats]:
        return _centres(self.window[axis], self.values.shape[axis]), self.marginal(axis)

    def image(self, axes: "Axes", highest: float | None = None, lowest: float = 0) -> "AxesImage":
        """The marginal on the first two variables."""
        (left, right), (bottom, top) = self.window[:2]
        axes.set(xlabel=self.variables[0], ylabel=self.variables[1])
        return axes.imshow(
            self.marginal(0, 1).T,
            origin="lower",
            extent=(left, right, bottom, top),
            aspect="equal" if 1 / 3 < (right - left) / (top - bottom) < 3 else "auto",
            vmin=lowest,
            cmap="RdBu_r" if lowest else None,
            vmax=highest,
            interpolation="nearest",
        )


def event_pictures(found: Events) -> dict[str, Picture]:
    """The main fields, by their titles. In 3D, halfway along the last axis. Collective."""
    fields: dict[str, Callable[[Floats], Floats]] = {}
    if isinstance(found, Spectrum):
        fields = {
            f"mode {n + 1}": partial(found.mode, n) for n in range(min(len(found.frequencies), 4))
        }
    elif isinstance(found, Passage):
        fields = {"mean time": found.mean_time_at, "its spread": found.std_time_at}
        for name in list(found.splitting)[: 2 * (len(found.splitting) > 1)]:
            fields[f"chance of {name}"] = partial(found.splitting_at, name)
    elif isinstance(found, Committor):
        fields = {"forward committor": found, "backward committor": found.backward}
    window = np.column_stack(found.space.partition.bounds)
    axes = [
        _centres(ends, PIXELS[min(len(window), 2)] if n < 2 else 1) for n, ends in enumerate(window)
    ]
    points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    shape, variables = points.shape[: min(len(window), 2)], found.setting.equation.variables[:2]
    return {
        title: Picture(
            window[:2], field(points.reshape(-1, len(window))).real.reshape(shape), variables
        )
        for title, field in fields.items()
    }


def draw_density(density: "Density", axes: "Axes | None") -> "Axes":
    picture = Picture.of_density(density)
    if axes is None:
        from matplotlib import pyplot

        axes = pyplot.subplots()[1]
    if len(picture.window) == 1:
        axes.plot(*picture.curve(0))
        axes.set(xlabel=picture.variables[0], ylabel="density")
    else:
        axes.figure.colorbar(picture.image(axes), ax=axes, label="density")
    return axes


def _centres(ends: Floats, count: int) -> Floats:
    return ends[0] + (np.arange(count) + 0.5) * (ends[1] - ends[0]) / count
