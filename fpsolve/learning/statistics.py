"""All that is averaged over a posterior, in one pass over the nodes."""

from typing import Any

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.learning.likelihood import Likelihood
from fpsolve.learning.losses import Losses
from fpsolve.learning.predictive import Forecast, section
from fpsolve.learning.sample import Sample


class Statistics:
    """The averages are those of the moments, of the forecast and of the losses, in that order."""

    def __init__(self, likelihood: Likelihood, sample: Sample, beta: float, tolerance: float):
        self._likelihood, self._beta, self._size = likelihood, beta, sample.size
        cloud = sample.cloud
        self._centre = cloud.weights @ cloud.points
        self._spread = np.sqrt(cloud.weights @ (cloud.points - self._centre) ** 2) + 1e-300
        self._column, grid = section(likelihood, sample.whole.rows)
        self._forecast = Forecast(likelihood, grid, likelihood.regression is not None, cloud)
        self._losses = Losses(sample.whole, cloud, tolerance)
        dim = len(self._centre)
        forecasts = 2 * len(grid) if self._forecast.moments else len(grid)
        self._breaks = np.cumsum([dim, dim * dim, forecasts])
        self.cost = self._losses.cost + len(grid)

    def sums(self, points: Floats, weights: Floats) -> Floats:
        z = (points - self._centre) / self._spread
        with np.errstate(all="ignore"):
            others = (each.sums(points, weights) for each in (self._forecast, self._losses))
            return np.concatenate([weights @ z, (z.T * weights @ z).ravel(), *others])

    def measure(self, averages: Floats) -> Floats:
        """The moments in standard deviations; WAIC; the fluctuation, relative if above 1."""
        first, second, forecast, losses = np.split(averages, self._breaks, axis=1)
        second = second - (first[:, None] * first[..., None]).reshape(second.shape)
        variance = self._losses.variance(losses)
        waic = self._losses.training_loss(losses, exact=False) + variance / self._size
        fluctuation = variance / max(2 / self._beta, variance.mean())
        return np.column_stack([first, second, self._forecast.measure(forecast), waic, fluctuation])

    def errors(self, errors: Floats) -> dict[str, float]:
        """By name, from those of the log mass and of `measure`."""
        names = "log_evidence", "mean", "covariance", "predictive", "waic", "singular_fluctuation"
        parts = np.split(errors, [1, *(self._breaks + 1), -1])
        found = {name: float(part.max()) for name, part in zip(names, parts, strict=True)}
        return found | {name: found[name] + self._losses.error for name in names[-2:]}

    def moments(self, averages: Floats) -> tuple[Floats, Floats]:
        first, second, *_ = np.split(averages, self._breaks)
        covariance = second.reshape(len(first), -1) - np.outer(first, first)
        covariance = (covariance + covariance.T) / 2 * np.outer(self._spread, self._spread)
        return self._centre + self._spread * first, covariance

    def losses(self, averages: Floats) -> tuple[float, float]:
        """The training loss and the functional variance."""
        own = averages[None, self._breaks[-1] :]
        return float(self._losses.training_loss(own)[0]), float(self._losses.variance(own)[0])

    def section(self, averages: Floats) -> dict[str, Any]:
        """The predictive distribution along one column."""
        forecast, likelihood = self._forecast, self._likelihood
        values = forecast.values(np.split(averages, self._breaks)[2])
        names = likelihood.inputs if forecast.moments else likelihood.columns
        fixed = dict(zip(names, forecast.rows[0].tolist(), strict=False))
        along = names[self._column] if names else None
        fixed.pop(along or "", None)
        keys = ("mean", "std") if forecast.moments else ("density",)
        found = dict(zip(keys, np.split(values, len(keys)), strict=True))
        return {"along": along, "values": forecast.rows[:, self._column], "fixed": fixed} | found
