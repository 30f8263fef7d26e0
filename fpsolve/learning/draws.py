"""Rows drawn from the truth."""

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.errors import InputError
from fpsolve.learning.annealing import fit
from fpsolve.learning.chart import Chart
from fpsolve.learning.outcomes import joined, log_densities
from fpsolve.learning.target import Target
from fpsolve.learning.truth import Truth

TRIALS = 200_000  # for the bound on the ratio of the density to the mixture
MOST_REJECTIONS = 300  # for each row
AT_ONCE = 1000  # rows whose discrete outcomes are drawn together


class Source:
    """A regression and discrete outcomes are drawn directly, and other densities by rejection."""

    def __init__(self, truth: Truth) -> None:
        self._truth = truth
        likelihood = truth.likelihood
        if likelihood.regression or likelihood.levels is not None:
            return
        chart = Chart(np.vstack([*(law.ends for law in truth.laws), likelihood.ends]))
        self._target = Target(chart, self._energy, "model.log_likelihood")
        cloud = fit(self._target)
        self._mixture = cloud.mixture
        # The truth's own quadrature shows any peak that the mixture has missed.
        known = chart.inverse(truth.rows[truth.weights > 1e-12])
        trials = np.vstack([known, cloud.mixture.draw(np.random.default_rng(0), TRIALS)])
        self._bound = float(self._ratios(trials)[1].max()) + 0.05
        self._rejections = float(np.exp(min(self._bound - cloud.log_mass, 100)))
        if self._rejections > MOST_REJECTIONS:
            raise InputError(
                f"{truth.key}.truth: the density of a row is too intricate there to draw from. "
                "Write a regression with mean and noise, or narrow model.outcomes."
            )

    def draw(self, generator: np.random.Generator, count: int) -> Floats:
        truth, likelihood = self._truth, self._truth.likelihood
        if not likelihood.regression and likelihood.levels is None:
            return self._by_rejection(generator, count)
        rows = np.zeros((count, len(likelihood.columns)))
        for column, law in enumerate(truth.laws):
            rows[:, column] = law.draw(generator, count)
        if likelihood.regression:
            axes = [*truth.point, *rows.T]
            mean, noise = (each.broadcast(axes) for each in likelihood.regression)
            rows[:, -1] = mean + noise * generator.standard_normal(count)
            return rows
        assert likelihood.levels is not None
        for start in range(0, count, AT_ONCE):
            part = rows[start : start + AT_ONCE]
            choices = joined(part[:, : len(truth.laws)], likelihood.levels)
            sums = np.exp(log_densities(likelihood, truth.point, choices)).cumsum(1)
            chosen = (sums < generator.random((len(part), 1)) * sums[:, -1:]).sum(1)
            part[:, len(truth.laws) :] = likelihood.levels[chosen]
        return rows

    def _by_rejection(self, generator: np.random.Generator, count: int) -> Floats:
        found: list[Floats] = []
        while (left := count - sum(map(len, found))) > 0:
            tries = min(int(1.05 * left * self._rejections) + 100, TRIALS)
            rows, logs = self._ratios(self._mixture.draw(generator, tries))
            kept = np.flatnonzero(logs - self._bound > -generator.standard_exponential(tries))
            found.append(rows[generator.permutation(kept)[:left]])
        return np.vstack(found)[generator.permutation(count)]

    def _ratios(self, places: Floats) -> tuple[Floats, Floats]:
        rows, logs = self._target(places)
        return rows, logs - self._mixture.log_density(places)

    def _energy(self, rows: Floats) -> Floats:
        truth = self._truth
        inputs = sum(law.log_density(rows[:, column]) for column, law in enumerate(truth.laws))
        return -log_densities(truth.likelihood, truth.point, rows) - inputs
