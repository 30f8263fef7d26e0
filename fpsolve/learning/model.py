"""A Bayesian model, which is also the problem whose steady state is its posterior."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
from mpi4py import MPI
from numpy.typing import ArrayLike

from fpsolve.arrays import Floats
from fpsolve.errors import InputError, place
from fpsolve.learning.annealing import fit
from fpsolve.learning.chart import Chart
from fpsolve.learning.integral import integrate
from fpsolve.learning.jumps import require_no_jumps
from fpsolve.learning.likelihood import Likelihood, ranges
from fpsolve.learning.logarithms import without_underflow
from fpsolve.learning.sample import Prior, Sample
from fpsolve.learning.target import Target
from fpsolve.parallel import Comm
from fpsolve.problem import conventions
from fpsolve.problem.domain import Box
from fpsolve.problem.equation import Equation
from fpsolve.problem.formula import Formula
from fpsolve.problem.graph import Graph
from fpsolve.problem.initial import Gaussian, Point
from fpsolve.problem.problem import Problem
from fpsolve.problem.values import Number, as_text, positive

if TYPE_CHECKING:
    from fpsolve.problem.spline import Spline

MOST_PARAMETERS = 6
SHARED = "diffusion", "domain", "boundary", "variables", "parameters"
LEARNING = "the equation of learning"
STRAIGHT = 30.0  # a normal posterior within this of zero stays normal in the chart
SAMPLES = 2000
PRIOR_TOLERANCE = 1e-6  # of the constant in the energy, which only log Z shows


@dataclass(frozen=True, eq=False, kw_only=True)
class Model(Problem):
    """A prior on the box `support`, and a model of one row of `data`.

    That is either `response = mean + noise * normal`, or any `log_likelihood`, which is a density
    of the columns `outcomes`. `data` is a file with a header, or a mapping of names to arrays.
    As a problem it has E = -beta sum_i log p(row_i | w) - log prior(w) and D = 1.
    """

    support: Mapping[str, Sequence[Number]] | None = None
    prior: Number = "1"
    mean: Number | None = None
    noise: Number | None = None
    response: str | None = None
    log_likelihood: str | None = None
    outcomes: Mapping[str, Any] | None = None
    data: str | PathLike[str] | Mapping[str, ArrayLike] | None = None
    beta: Number = 1

    # The model decides these.
    energy: Number = field(default="0", init=False)
    drift: None = field(default=None, init=False)
    diffusion: Number = field(default=1.0, init=False)
    kT: None = field(default=None, init=False)
    calculus: str = field(default="ito", init=False)
    killing: Number = field(default=0, init=False)
    domain: Box = field(default=Box(), init=False)
    variables: Sequence[str] = field(default=(), init=False)
    _kept: dict[str | float, Any] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.support, Mapping) or not 1 <= len(self.support) <= MOST_PARAMETERS:
            raise InputError(
                f"model.support: expected 1 to {MOST_PARAMETERS} parameters with their ranges, as "
                "in { a = [0, 3], b = [-1, 1] }."
            )
        for name in self.support:
            if name in ("t", *self.numbers()):
                what = "time" if name == "t" else "also a number under parameters"
                raise InputError(f'model.support: "{name}" is {what}. Choose another name.')
        if not isinstance(self.initial, Point | Gaussian | str | None):
            raise InputError("initial: expected Point(...), Gaussian(...) or a formula as text.")
        object.__setattr__(self, "domain", Box(self.ends.tolist()))
        object.__setattr__(self, "variables", self.names_of_parameters)
        _ = self.log_prior, self.inverse_temperature, self._likelihood

    @property
    def names_of_parameters(self) -> tuple[str, ...]:
        return tuple(self.support or ())

    @cached_property
    def ends(self) -> Floats:
        """Of the support: (d, 2). They may be infinite."""
        return ranges(self.support or {}, "model.support", self.numbers())

    @cached_property
    def inverse_temperature(self) -> float:
        return positive(self.beta, "model.beta", self.numbers())

    @cached_property
    def log_prior(self) -> Formula:
        """The logarithm of the prior as it was typed, so not normalised; -inf where it is zero."""
        key = "model.prior"
        prior = Formula.parse(as_text(self.prior, key), self.variables, self.numbers(), key)
        log = self._log_prior_in(Graph())
        points = Chart(self.ends).scatter(SAMPLES)
        if (bad := ~(log(points) < np.inf)).any():
            point = points[bad.argmax()]
            raise InputError(
                f"{key}: it is {prior(point):.6g} at {place(point)}, inside the support. Give a "
                "density, which is finite and not negative, and not its logarithm."
            )
        if prior.constant == 0:
            raise InputError(f"{key}: it is zero everywhere. Give a density.")
        if prior.constant is not None and np.isinf(self.ends).any():
            raise InputError(
                f"{key}: a flat prior has no finite integral over an infinite support. Give the "
                'support finite ends, or a prior such as "exp(-a^2/2)".'
            )
        return log

    @cached_property
    def belief(self) -> Prior:
        return Prior(Chart(self.ends, STRAIGHT), self.log_prior)

    def prior_mass(self, tolerance: float) -> tuple[float, float]:
        """The logarithm of the typed prior's integral, and its error."""
        if (constant := self.log_prior.constant) is not None:
            return constant + float(np.log(np.ptp(self.ends, axis=1)).sum()), 0.0
        if tolerance not in self._kept:
            target = Target(self.belief.chart, self.log_prior.transformed("-a"), "model.prior", 20)
            found = integrate(target, fit(target), tolerance, MPI.COMM_SELF)
            if found.at_edge > 1e-3:
                raise InputError(
                    "model.prior: it has no finite integral over the support, or has its mass too "
                    "near an edge to resolve. Narrow the support, or give a proper density."
                )
            self._kept[tolerance] = found.log_mass, found.error
        return self._kept[tolerance]

    def sample(self, task: str, comm: Comm = MPI.COMM_SELF) -> Sample:
        """The data, which are read and compressed once: by rank 0 of `comm`, for all its ranks."""
        likelihood = self.likelihood(task)
        if self.data is None:
            raise InputError(
                f"model.data: it is missing, and {task} needs it. Name a file whose header has "
                f"the columns {', '.join(likelihood.columns)}."
            )
        if not all(comm.allgather("sample" in self._kept)):
            self.prior_mass(1e-2)
            beta = self.inverse_temperature
            self._kept["sample"] = Sample.shared(self.data, likelihood, self.belief, beta, comm)
        return self._kept["sample"]

    def read(self, comm: Comm) -> None:
        self.sample(LEARNING, comm)

    def equation(
        self, variables: tuple[str, ...], splines: Mapping[str, "Spline"] | None = None
    ) -> Equation:
        # A problem of its own, since here `noise` is the response's, and not the dynamics'.
        shared = {name: getattr(self, name) for name in SHARED}
        sample, plain = self.sample(LEARNING), Problem(**shared).equation(variables)
        require_no_jumps(self.likelihood(LEARNING), self.belief, sample.whole.rows)
        graph = plain.energy.graph
        prior = Prior(self.belief.chart, self._log_prior_in(graph))
        energy = prior.energy(sample.total, self.inverse_temperature)
        energy = energy.transformed("a + b", b=self.prior_mass(PRIOR_TOLERANCE)[0])
        drift, velocity, rest = conventions.drifts(
            energy, None, plain.forces, plain.diffusion, None
        )
        return replace(plain, energy=energy, drift=drift, velocity=velocity, rest=rest)

    def _log_prior_in(self, graph: Graph) -> Formula:
        key = "model.prior"
        prior = Formula.parse(as_text(self.prior, key), self.variables, self.numbers(), key, graph)
        return without_underflow(prior.transformed("log(a)"))

    def likelihood(self, task: str) -> Likelihood:
        """The model of a row, which this task needs."""
        if self._likelihood is None:
            raise InputError(
                f"{task}: the model has no likelihood. Give model.mean with noise and response, "
                "or model.log_likelihood."
            )
        return self._likelihood

    @cached_property
    def _likelihood(self) -> Likelihood | None:
        shared = self.names_of_parameters, self.numbers()
        regression = {"mean": self.mean, "noise": self.noise, "response": self.response}
        given = [key for key, value in regression.items() if value is not None]
        if self.log_likelihood is not None:
            if given:
                raise InputError(
                    f"model.{given[0]}: log_likelihood takes the place of mean, noise and "
                    "response. Give one kind of model."
                )
            return Likelihood.of_density(self.log_likelihood, self.outcomes, *shared)
        if self.outcomes is not None:
            raise InputError("model.outcomes: it goes with log_likelihood. Leave it out.")
        if not given:
            return None
        if self.mean is None:
            raise InputError('model.mean: it is missing. Give a formula, such as "a*x + b".')
        likelihood = Likelihood.of_regression(self.mean, self.noise, self.response, *shared)
        likelihood.require_noise(self.belief.possible(self.belief.chart.scatter(SAMPLES)))
        return likelihood


def require_model(model: object) -> Model:
    if not isinstance(model, Model):
        raise InputError(f"model: expected a Model, not a {type(model).__name__}.")
    return model
