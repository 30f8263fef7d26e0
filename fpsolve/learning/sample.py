"""A model's data as the sum of their log likelihoods, and the posterior that this makes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.learning.annealing import Cloud, fit
from fpsolve.learning.chart import Chart
from fpsolve.learning.compression import NEGLIGIBLE, compressed
from fpsolve.learning.data import read_rows
from fpsolve.learning.expansion import POINTS
from fpsolve.learning.likelihood import Likelihood
from fpsolve.learning.target import Target
from fpsolve.parallel import Comm, on_root
from fpsolve.problem.formula import Formula
from fpsolve.problem.sums import Sum

CHECKED = 100  # points at which all rows are evaluated


@dataclass(frozen=True, eq=False)
class Prior:
    """Up to a factor."""

    chart: Chart
    log: Formula

    def possible(self, points: Floats) -> Floats:
        return points[self.log(points) > -np.inf]

    def energy(self, total: Sum, beta: float) -> Formula:
        """-beta total - log prior, in the prior's graph."""
        log = replace(self.log, root=self.log.graph.sum(total), key="model")
        return log.transformed("-b*a - c", b=beta, c=self.log)

    def times(self, total: Sum, beta: float) -> Target:
        return Target(self.chart, self.energy(total, beta), "model", len(total.rows))


@dataclass(frozen=True, eq=False)
class Sample:
    whole: Sum  # over the distinct rows, with their counts
    total: Sum  # the same function of the parameters, from as few rows as will do
    cloud: Cloud  # of the posterior
    error: float  # of beta * total, where the posterior is

    @property
    def size(self) -> int:
        return round(self.whole.weights.sum())

    @classmethod
    def shared(
        cls, data: Any, likelihood: Likelihood, prior: Prior, beta: float, comm: Comm
    ) -> "Sample":
        """Rank 0 reads it, and the others get its arrays."""

        def read() -> tuple[list[tuple[Floats, Floats]], Cloud, float]:
            own = cls._read(data, likelihood, prior, beta)
            return [(s.rows, s.weights) for s in (own.whole, own.total)], own.cloud, own.error

        (whole, total), cloud, error = on_root(comm, read)
        return cls(Sum(likelihood.log, *whole), Sum(likelihood.log, *total), cloud, error)

    @classmethod
    def _read(cls, data: Any, likelihood: Likelihood, prior: Prior, beta: float) -> "Sample":
        survey = prior.possible(prior.chart.survey(POINTS))
        probes = np.vstack([prior.possible(prior.chart.scatter(CHECKED)), survey[:CHECKED]])
        rows, counts = np.unique(read_rows(data, likelihood, probes), axis=0, return_counts=True)
        whole = Sum(likelihood.log, rows, counts.astype(float))
        generator = np.random.default_rng(0)
        # The survey may have missed the very place where the posterior is, so look there too.
        for last in (False, False, True):
            total = whole if last else compressed(whole, survey)
            cloud = fit(prior.times(total, beta))
            if total is whole:
                return cls(whole, whole, cloud, 0.0)
            error = beta * mismatch(whole, total, cloud)
            rounding = 1e-11 * beta * counts.sum() + 1e-11 * abs(cloud.log_mass)
            if error <= NEGLIGIBLE + rounding:
                break
            near = generator.permutation(cloud.points)[: POINTS // 2]
            survey = generator.permutation(np.vstack([survey[:POINTS], near]))
        return cls(whole, total, cloud, error)


def mismatch(whole: Sum, total: Sum, cloud: Cloud) -> float:
    """The largest difference of the two at some points of the cloud."""
    if len(total.rows) == len(whole.rows):
        return 0.0
    typical = np.random.default_rng(0).choice(cloud.points, CHECKED, p=cloud.weights)
    return float(np.abs(total(typical) - whole(typical)).max())
