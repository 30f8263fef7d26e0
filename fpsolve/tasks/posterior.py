"""The posterior of a Bayesian model, by quadrature."""

from dataclasses import dataclass, field

import numpy as np
from mpi4py import MPI

from fpsolve.arrays import Floats
from fpsolve.errors import InputError, ToleranceError
from fpsolve.learning.annealing import fit
from fpsolve.learning.integral import SAFETY, Integral, integrate, rule
from fpsolve.learning.model import Model, require_model
from fpsolve.learning.predictive import Predictive
from fpsolve.learning.sample import Sample, mismatch
from fpsolve.learning.statistics import Statistics
from fpsolve.parallel import Comm, on_root, one_thread
from fpsolve.problem.values import number
from fpsolve.solvers.numerics import TOLERANCE

PICTURED = 60_000  # nodes behind the marginals
BINS = 60


@dataclass(frozen=True, eq=False)
class Posterior:
    """prior(w) prod_i p(row_i | w)^beta / Z, with the prior normalised. E is its average."""

    variables: tuple[str, ...]
    size: int  # n, the number of rows
    beta: float
    log_evidence: float  # log Z
    mean: Floats
    covariance: Floats
    training_loss: float  # T = -sum_i log E[p(row_i | w)] / n
    functional_variance: float  # V = sum_i Var[log p(row_i | w)]
    wbic: float | None  # E[-sum_i log p(row_i | w)] with 1 / log n for beta; None for one row
    predictive: Predictive = field(repr=False)
    errors: dict[str, float]  # of each quantity, in the units of the tolerance
    nodes: int
    marginals: list[tuple[Floats, Floats]] = field(repr=False)  # edges and densities, to plot

    @property
    def waic(self) -> float:
        return self.training_loss + self.functional_variance / self.size

    @property
    def singular_fluctuation(self) -> float:
        return self.beta * self.functional_variance / 2

    @property
    def error_estimate(self) -> float:
        return max(self.errors.values())


@one_thread()
def check_posterior(
    model: Model, *, tolerance: float = TOLERANCE, comm: Comm | None = None
) -> Sample:
    """Refuse what `posterior` would. The data that this reads stay with the model."""
    if not 1e-12 <= (tolerance := number(tolerance, "numerics.tolerance")) < 1:
        raise InputError(f"numerics.tolerance: expected 1e-12 to below 1, not {tolerance:g}.")
    return require_model(model).sample("posterior", MPI.COMM_WORLD if comm is None else comm)


@one_thread()
def posterior(model: Model, *, tolerance: float = TOLERANCE, comm: Comm | None = None) -> Posterior:
    """The evidence, the moments and the criteria, to the tolerance; or a `ToleranceError`."""
    comm = MPI.COMM_WORLD if comm is None else comm
    sample = check_posterior(model, tolerance=tolerance, comm=comm)
    tolerance, beta = number(tolerance, "numerics.tolerance"), model.inverse_temperature
    likelihood, cloud = model.likelihood("posterior"), sample.cloud
    target = model.belief.times(sample.total, beta)
    wanted = Statistics(likelihood, sample, beta, tolerance)
    found = integrate(target, cloud, tolerance, comm, wanted.sums, wanted.measure, wanted.cost)
    if found.at_edge > 1e-2:
        raise InputError(
            "model: the posterior has no finite integral, or has its mass too near an edge of the "
            "support to resolve, as when a noise can go to zero and fit every row. Narrow the "
            "support, or add rows."
        )
    log_prior, prior_error = model.prior_mass(tolerance / 4)
    errors = wanted.errors(found.errors)
    errors["log_evidence"] += prior_error
    unresolved = sample.error + SAFETY * found.at_edge
    errors = {name: error + unresolved for name, error in errors.items()}
    wbic = None
    if sample.size > 1:
        # Once the tolerance is missed, there is no use in more work than the rest had.
        wbic, errors["wbic"] = _wbic(model, sample, max(tolerance, found.error), comm)
    result = Posterior(
        model.names_of_parameters,
        sample.size,
        beta,
        found.log_mass - log_prior,
        *wanted.moments(found.averages),
        *wanted.losses(found.averages),
        wbic,
        Predictive(likelihood, target, cloud, tolerance, wanted.section(found.averages)),
        errors,
        found.nodes,
        _marginals(*rule(target, cloud.mixture, min(PICTURED, 1e8 / target.cost))),
    )
    if not result.error_estimate <= tolerance:
        raise _shortfall(result, found, sample, tolerance)
    return result


def _wbic(model: Model, sample: Sample, tolerance: float, comm: Comm) -> tuple[float, float]:
    """Its error is relative to the spread of what it averages, where that is above 1."""
    target = model.belief.times(sample.total, 1 / float(np.log(sample.size)))
    cloud = on_root(comm, lambda: fit(target))
    seen = cloud.weights > 1e-20
    losses, weights = -sample.total(cloud.points[seen]), cloud.weights[seen]
    middle = float(weights @ losses)
    spread = max(1.0, float(np.sqrt(weights @ (losses - middle) ** 2)))

    def sums(points: Floats, weights: Floats) -> Floats:
        return np.array([weights @ (-sample.total(points) - middle) / spread])

    found = integrate(target, cloud, tolerance, comm, sums, cost=target.cost)
    error = found.error + mismatch(sample.whole, sample.total, cloud) / spread
    return middle + spread * float(found.averages[0]), error


def _marginals(points: Floats, logs: Floats) -> list[tuple[Floats, Floats]]:
    weights, found = np.exp(logs - logs.max()), []
    for values in points.T:
        ends = np.quantile(values, [1e-3, 1 - 1e-3], weights=weights, method="inverted_cdf")
        masses, edges = np.histogram(values, BINS, tuple(ends), weights=weights)
        found.append((edges, masses / weights.sum() / np.diff(edges)))
    return found


def _shortfall(
    result: Posterior, found: Integral, sample: Sample, tolerance: float
) -> ToleranceError:
    worst = max(result.errors, key=lambda name: result.errors[name])
    limit = "the quadrature's budget"
    if SAFETY * found.at_edge > tolerance / 2:
        limit = "mass within rounding of an edge of the support"
    elif sample.error > tolerance / 2:
        limit = "the accuracy of the sum over the rows"
    return ToleranceError(
        f"The posterior's estimated error is {result.error_estimate:.1e}, above the tolerance "
        f"{tolerance:g}. Its largest part is in {worst}. What stopped refinement: {limit}.",
        result,
    )
