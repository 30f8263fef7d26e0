"""The model of one row of data."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.errors import InputError, place, shorten
from fpsolve.learning.laws import tensor
from fpsolve.learning.logarithms import without_underflow
from fpsolve.problem.domain import Box
from fpsolve.problem.formula import Formula
from fpsolve.problem.graph import Graph
from fpsolve.problem.parser import KEYWORDS, NAME, names_in
from fpsolve.problem.values import Parameters, as_text, is_list, positive, vector

NORMAL = "-((y - a)/s)^2/2 - log(s) - log(2*pi)/2"


@dataclass(frozen=True, eq=False)
class Likelihood:
    """Its formulas are in the model's parameters, then the inputs, and then the outcomes."""

    log: Formula
    inputs: tuple[str, ...]
    outcomes: tuple[str, ...]  # none, if a log likelihood came without them
    ends: Floats  # of each outcome
    levels: Floats | None = None  # if the outcomes are discrete, each combination of their values
    regression: tuple[Formula, Formula] | None = None  # the mean and the noise

    @property
    def columns(self) -> tuple[str, ...]:
        return self.inputs + self.outcomes

    @property
    def known_noise(self) -> bool:
        """Whether it is a regression whose noise depends on no parameter."""
        if self.regression is None:
            return False
        noise, dim = self.regression[1], self.log.dim - len(self.columns)
        return all(axis >= dim for axis in noise.graph.axes_of(noise.root))

    def require_noise(self, points: Floats) -> None:
        """A noise that depends on no input is above zero at these points of the parameters."""
        assert self.regression
        noise, dim = self.regression[1], points.shape[1]
        if max(noise.graph.axes_of(noise.root), default=0) < dim:
            values = noise(np.pad(points, [(0, 0), (0, len(self.columns))]))
            if not (values > 0).all():
                worst = (values > 0).argmin()
                raise InputError(
                    f"model.noise: it is {values[worst]:.6g} at {place(points[worst])}, inside the "
                    "support. Narrow the support to where it is above zero."
                )

    @classmethod
    def of_regression(
        cls, mean: Any, noise: Any, response: Any, names: tuple[str, ...], numbers: Parameters
    ) -> "Likelihood":
        if noise is None:
            raise InputError(
                "model.noise: it is missing. Give the standard deviation of the response about "
                "the mean, as a number or a formula."
            )
        if not isinstance(response, str) or not response.strip():
            raise InputError('model.response: expected the name of a column, as in "y".')
        given = {"model.mean": mean, "model.noise": noise}
        texts = {key: as_text(text, key) for key, text in given.items()}
        if response in (*names, *numbers, *names_in(" , ".join(texts.values()))):
            raise InputError(
                f'model.response: "{shorten(response)}" is also a parameter, or is used by the '
                "mean or the noise. Give it a name of its own."
            )
        inputs, (centre, spread) = _parse(texts, names, (response,), numbers)
        if spread.constant is not None:
            positive(spread.constant, "model.noise")
        observed = Formula(centre.graph, centre.graph.variable(centre.dim - 1), centre.dim, "")
        log = centre.transformed(NORMAL, s=spread, y=observed)
        line = np.array([[-np.inf, np.inf]])
        return cls(log, inputs, (response,), line, regression=(centre, spread))

    @classmethod
    def of_density(
        cls, text: Any, outcomes: Any, names: tuple[str, ...], numbers: Parameters
    ) -> "Likelihood":
        key = "model.outcomes"
        outcomes = {} if outcomes is None else outcomes
        texts = {"model.log_likelihood": as_text(text, "model.log_likelihood")}
        if not isinstance(outcomes, Mapping):
            raise InputError(f"{key}: expected columns and ranges, as in {{ x = [-inf, inf] }}.")
        for name in outcomes:
            if name in (*names, *numbers) or name not in names_in(*texts.values()):
                raise InputError(
                    f'{key}: "{shorten(str(name))}" is not a column that log_likelihood uses.'
                )
        inputs, (log,) = _parse(texts, names, tuple(outcomes), numbers)
        if not inputs and not outcomes:
            raise InputError("model.log_likelihood: it uses no column of the data. Name one in it.")
        ends, levels = _outcomes(outcomes, numbers)
        return cls(without_underflow(log), inputs, tuple(outcomes), ends, levels)


def ranges(given: Mapping[str, Any], key: str, numbers: Parameters) -> Floats:
    """The two ends for each name: (d, 2)."""
    ends = []
    for name, pair in given.items():
        if not isinstance(name, str) or not re.fullmatch(NAME, name) or name in KEYWORDS:
            raise InputError(
                f'{key}: a formula could not use the name "{shorten(str(name))}". Use letters, '
                'digits and "_", with no digit first.'
            )
        if not is_list(pair) or len(pair) != 2:
            raise InputError(f"{key}.{name}: expected [lower, upper], as in [-1, 1].")
        try:
            ends.append(Box([pair]).ends(numbers)[0])
        except InputError as error:
            cause = str(error).removeprefix("domain.box: ").replace("axis 1", "it")
            raise InputError(f"{key}.{name}: {cause}") from None
    return np.reshape(ends, (-1, 2))


def _parse(
    texts: Mapping[str, str], names: tuple[str, ...], outcomes: tuple[str, ...], numbers: Parameters
) -> tuple[tuple[str, ...], list[Formula]]:
    """The inputs, which are the names that mean nothing else; and the formulas, in one graph."""
    known = (*names, *outcomes, *numbers, "pi")
    inputs = tuple(name for name in names_in(" , ".join(texts.values())) if name not in known)
    variables, graph = (*names, *inputs, *outcomes), Graph()
    return inputs, [
        Formula.parse(text, variables, numbers, key, graph) for key, text in texts.items()
    ]


def _outcomes(given: Mapping[str, Any], numbers: Parameters) -> tuple[Floats, Floats | None]:
    key = "model.outcomes"
    if not any(isinstance(each, Mapping) for each in given.values()):
        return ranges(given, key, numbers), None
    if not all(isinstance(each, Mapping) and list(each) == ["values"] for each in given.values()):
        raise InputError(
            f"{key}: expected a range for every outcome, or else values for every one, as in "
            "{ y = { values = [0, 1] } }."
        )
    axes = [np.unique(vector(each["values"], None, key, numbers)) for each in given.values()]
    if not 2 <= np.prod([float(len(axis)) for axis in axes]) <= 10_000 or min(map(len, axes)) < 1:
        raise InputError(f"{key}: expected from 2 to 10,000 values, or combinations of them.")
    return np.array([axis[[0, -1]] for axis in axes]), tensor(axes)
