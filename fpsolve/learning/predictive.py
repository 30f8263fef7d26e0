"""What the posterior says about a new row."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from mpi4py import MPI
from numpy.typing import ArrayLike

from fpsolve.arrays import Floats
from fpsolve.errors import InputError, ToleranceError
from fpsolve.learning.annealing import Cloud
from fpsolve.learning.integral import integrate
from fpsolve.learning.likelihood import Likelihood
from fpsolve.learning.target import Target
from fpsolve.problem.sums import blocks, pairs

GRID = 25
AT_ONCE = 500  # rows in one integral


@dataclass(frozen=True, eq=False)
class Forecast:
    """At some rows, the predictive density; or the `moments` of a regression's response."""

    likelihood: Likelihood
    rows: Floats
    moments: bool
    cloud: Cloud

    def sums(self, points: Floats, weights: Floats) -> Floats:
        if not self.moments:
            return weights @ np.exp(pairs(self.likelihood.log, points, self.rows))
        axes = [*points.T.copy(), *self.rows.T[..., None]]
        assert self.likelihood.regression
        mean, noise = self.likelihood.regression
        shifts = mean.broadcast(axes) - self._origin[:, None]
        if noise.constant is None:
            scatter = noise.broadcast(axes) ** 2 @ weights
        else:
            scatter = noise.constant**2 * weights.sum(keepdims=True)
        return np.append(shifts @ weights, shifts**2 @ weights + scatter)

    def values(self, averages: Floats) -> Floats:
        """The densities; or the means, and then the standard deviations."""
        if not self.moments:
            return averages
        shift, square = np.split(averages, 2, axis=-1)
        return np.concatenate([self._origin + shift, np.sqrt(square - shift**2)], axis=-1)

    def measure(self, averages: Floats) -> Floats:
        """In units of the standard deviation, or of the largest density."""
        return self.values(averages) / self._scales

    @cached_property
    def _origin(self) -> Floats:
        assert self.likelihood.regression
        top = self.cloud.points[self.cloud.heights.argmax(), None]
        return pairs(self.likelihood.regression[0], top, self.rows)[0]

    @cached_property
    def _scales(self) -> Floats:
        seen = self.cloud.weights > 1e-12
        points, weights = self.cloud.points[seen], self.cloud.weights[seen]
        parts = [self.sums(points[part], weights[part]) for part in blocks(len(points), 16)]
        rough = self.values(np.sum(parts, axis=0))
        if self.moments:
            return np.tile(rough[len(self.rows) :], 2)
        return rough.max(keepdims=True) + 1e-300


def section(likelihood: Likelihood, rows: Floats) -> tuple[int, Floats]:
    """A column, and rows that run over its range with the others at typical values."""
    inputs, discrete = len(likelihood.inputs), likelihood.levels is not None
    if likelihood.regression and not inputs:
        return 0, rows[:1]
    along_input = inputs and (likelihood.regression or discrete or not likelihood.outcomes)
    column = 0 if along_input else inputs
    typical = np.quantile(rows, 0.5, axis=0, method="nearest")
    if discrete:
        typical[inputs:] = likelihood.ends[:, 1]
    values = np.unique(rows[:, column])
    # A column with few values may take no others.
    if len(values) > GRID // 2 and (along_input or not discrete):
        values = np.linspace(values[0], values[-1], GRID)
    grid = np.tile(typical, (len(values), 1))
    grid[:, column] = values
    return column, grid


@dataclass(frozen=True, eq=False)
class Predictive:
    """The law of a new row. Its values are found to the tolerance, on the calling rank alone.

    `record` has them along one column: its name `along`, its `values`, where the other columns are
    `fixed`, and a regression's `mean` and `std`, or else the `density`.
    """

    likelihood: Likelihood
    target: Target
    cloud: Cloud
    tolerance: float
    record: dict[str, Any]

    def __call__(self, /, **columns: ArrayLike) -> Floats:
        """The density of the outcomes given the inputs, as in `predictive(x=0.5, y=[0, 1])`."""
        return self._at(columns, self.likelihood.columns, False)[0]

    def moments(self, /, **inputs: ArrayLike) -> tuple[Floats, Floats]:
        """The mean and the standard deviation of a regression's response."""
        if self.likelihood.regression is None:
            raise InputError("predictive: only a regression has moments. Ask for the density.")
        mean, std = self._at(inputs, self.likelihood.inputs, True)
        return mean, std

    def _at(self, given: dict[str, ArrayLike], names: tuple[str, ...], moments: bool) -> Floats:
        try:
            arrays = np.broadcast_arrays(0.0, *(np.asarray(given[name], float) for name in names))
        except (KeyError, TypeError, ValueError):
            arrays = (np.array(np.nan),)
        if len(given) != len(names) or not np.isfinite(arrays).all():
            raise InputError(
                "predictive: expected finite numbers, or arrays that broadcast together, for "
                f"{', '.join(names) or 'no column'} and nothing else."
            )
        rows = np.zeros((arrays[0].size, len(self.likelihood.columns)))
        for column, array in enumerate(arrays[1:]):
            rows[:, column] = array.ravel()
        out, error = np.empty((2 if moments else 1, len(rows))), 0.0
        for start in range(0, len(rows), AT_ONCE):
            part = slice(start, start + AT_ONCE)
            forecast = Forecast(self.likelihood, rows[part], moments, self.cloud)
            wanted = forecast.sums, forecast.measure, len(forecast.rows)
            found = integrate(self.target, self.cloud, self.tolerance, MPI.COMM_SELF, *wanted)
            out[:, part] = forecast.values(found.averages).reshape(len(out), -1)
            error = max(error, found.error)
        out = out.reshape(len(out), *arrays[0].shape)
        if error > self.tolerance:
            raise ToleranceError(
                f"The predictive distribution has an estimated error of {error:.1e}, above the "
                f"tolerance {self.tolerance:g}.",
                out if moments else out[0],
            )
        return out
