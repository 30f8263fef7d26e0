"""The laws of a model's inputs."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import roots_hermitenorm, roots_legendre

from fpsolve.arrays import Floats
from fpsolve.errors import InputError, shorten, suggest
from fpsolve.problem.values import Parameters, number

_CALL = re.compile(r"\s*(normal|uniform)\s*\((.*)\)\s*", re.I | re.S)


@dataclass(frozen=True)
class Law:
    """centre + width * z, where z is standard normal, or uniform between -1 and 1."""

    normal: bool
    centre: float
    width: float

    @classmethod
    def parse(cls, text: Any, key: str, numbers: Parameters) -> "Law":
        call = _CALL.fullmatch(text) if isinstance(text, str) else None
        inside = call[2] if call else ""
        depths = np.cumsum([(c == "(") - (c == ")") for c in inside])
        commas = [i for i, c in enumerate(inside) if c == "," and not depths[i]]
        if not call or len(commas) != 1:
            raise InputError(
                f'{key}: expected "normal(mean, std)" or "uniform(lower, upper)", not '
                f"{shorten(repr(text))}."
            )
        a, b = (number(x, key, numbers) for x in (inside[: commas[0]], inside[commas[0] + 1 :]))
        normal = call[1].lower() == "normal"
        law = cls(True, a, b) if normal else cls(False, (a + b) / 2, (b - a) / 2)
        if law.width <= 0:
            cure = "Give a deviation above zero" if normal else "Put the lower end first"
            raise InputError(f'{key}: "{shorten(text)}" has no width. {cure}.')
        return law

    @property
    def ends(self) -> tuple[float, float]:
        reach = np.inf if self.normal else self.width
        return self.centre - reach, self.centre + reach

    def rule(self, count: int) -> tuple[Floats, Floats]:
        """Gauss's nodes and weights, without those too faint to matter."""
        nodes, weights = (roots_hermitenorm if self.normal else roots_legendre)(count)
        kept = weights > 1e-22
        return self.centre + self.width * nodes[kept], weights[kept] / weights.sum()

    def draw(self, generator: np.random.Generator, count: int) -> Floats:
        z = generator.standard_normal(count) if self.normal else generator.uniform(-1, 1, count)
        return self.centre + self.width * z

    def log_density(self, values: Floats) -> Floats:
        """Up to a constant."""
        return -(((values - self.centre) / self.width) ** 2) / 2 * self.normal


def parse_laws(given: Any, names: tuple[str, ...], key: str, numbers: Parameters) -> list[Law]:
    """One for each of the inputs `names`."""
    given = {} if given is None else given
    if not isinstance(given, Mapping):
        raise InputError(f'{key}: expected names and laws, as in {{ x = "normal(0, 1)" }}.')
    for name in map(str, given):
        if name not in names:
            cure = suggest(name, names) if names else "It has none."
            raise InputError(f'{key}: "{shorten(name)}" is not an input of the model. {cure}')
    for name in names:
        if name not in given:
            raise InputError(
                f'{key}: the model uses "{name}", which is no parameter and has no law. Add '
                f'{name} = "normal(0, 1)" or "uniform(lower, upper)", or mend the formula.'
            )
    return [Law.parse(given[name], f"{key}.{name}", numbers) for name in names]


def tensor(axes: list[Floats]) -> Floats:
    """Every combination of the values, one a row."""
    if not axes:
        return np.empty((1, 0))
    return np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, len(axes))
