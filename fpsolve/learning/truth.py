"""The law that makes the data, and the divergence K(w) of the model from it."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.errors import InputError, place, shorten, suggest
from fpsolve.learning.chart import Chart
from fpsolve.learning.laws import parse_laws, tensor
from fpsolve.learning.model import Model
from fpsolve.learning.outcomes import SCAN, log_densities, outcome_rule
from fpsolve.problem.sums import blocks, pairs
from fpsolve.problem.values import number

ACCURACY = 1e-8  # of K, relative
COUNTS = 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024
MOST_INPUTS = 6
MOST_NODES = 5000  # over the inputs
MOST_ROWS = 100_000  # over the inputs and the outcomes
NORMALISED = 1e-3  # by so much a typed density may miss the mass 1
LEAST_CHANCE = 1e-26  # of a row that a rule keeps


def excess(t: Floats) -> Floats:
    """exp(t) - 1 - t, to relative accuracy."""
    series = t * t * (1 / 2 + t * (1 / 6 + t * (1 / 24 + t * (1 / 120 + t / 720))))
    return np.where(np.abs(t) < 1e-2, series, np.expm1(t) - t)


class Truth:
    """The model at one `point`, with a law for each input. `key` names the task in messages."""

    def __init__(self, model: Model, truth: Any, inputs: Any, key: str) -> None:
        self.key, self.likelihood = key, model.likelihood(key)
        likelihood = self.likelihood
        if not likelihood.outcomes:
            raise InputError(
                f"model.outcomes: {key} needs to know of which columns log_likelihood is a "
                "density. Give them with their ranges, as in { x = [-inf, inf] }."
            )
        self.point = parse_point(model, truth, f"{key}.truth")
        self.laws = parse_laws(inputs, likelihood.inputs, f"{key}.inputs", model.numbers())
        continuous = len(likelihood.outcomes) if likelihood.levels is None else 0
        if len(self.laws) > MOST_INPUTS or continuous > max(SCAN):
            raise InputError(
                f"{key}: it integrates over at most {MOST_INPUTS} inputs and {max(SCAN)} "
                "continuous outcomes. Use a model with fewer."
            )
        probes = Chart(model.ends).scatter(24)
        probes = np.vstack([probes, self.point + (probes - self.point) / 10])
        self._refine(probes)
        self._require_density(self.point, self.chances)
        if not likelihood.regression:
            fine = max(self.fine, 2 * SCAN.get(continuous, 0))
            some = self.nodes[len(self.nodes) // 2, None]
            for probe in probes[-3:]:
                self._require_density(probe, outcome_rule(likelihood, probe, some, fine)[1])

    def divergence(self, points: Floats) -> Floats:
        """K at points (n, d). It keeps its relative accuracy where it is tiny."""
        out = np.empty(len(points))
        with np.errstate(all="ignore"):
            for part in blocks(len(points), len(self.weights)):
                residuals = self._residuals(points[part])
                if residuals is not None:
                    out[part] = np.vecdot(residuals, residuals)
                    continue
                logs = pairs(self.likelihood.log, points[part], self.rows) - self._logs
                plain, careful = -logs @ self.weights, excess(logs) @ self.weights
                # They differ by the model's mass less 1, which is zero if the rule sees it all.
                same = np.abs(plain - careful) < 1e-13 + self._slack * (np.abs(logs) @ self.weights)
                out[part] = np.where(same & np.isfinite(plain), careful, np.maximum(plain, 0))
        return out

    def _residuals(self, points: Floats) -> Floats | None:
        """For a regression, (n, m) numbers whose squares add up to K; or else None."""
        if self.likelihood.regression is None:
            return None
        mean, noise = self.likelihood.regression
        scale = np.sqrt(self.weights / 2)
        shifts = pairs(mean, points, self.rows) - self._means
        if self.likelihood.known_noise:
            return shifts * (scale / self._noises)
        with np.errstate(all="ignore"):
            noises = pairs(noise, points, self.rows)
            t = 2 * np.log(self._noises / noises)
            return np.hstack([shifts / noises * scale, np.sign(t) * np.sqrt(excess(t)) * scale])

    def rule(self, count: int, fine: int) -> tuple[Floats, Floats]:
        """Rows and their chances, with so many nodes along each input and along each outcome."""
        nodes, weights = self._input_rule(count)
        rows, chances = outcome_rule(self.likelihood, self.point, nodes, fine)
        chances = weights[:, None] * chances / chances.sum(1, keepdims=True)
        return rows[chances > LEAST_CHANCE], chances[chances > LEAST_CHANCE]

    def _input_rule(self, count: int) -> tuple[Floats, Floats]:
        rules = [law.rule(count) for law in self.laws]
        return tensor([rule[0] for rule in rules]), tensor([rule[1] for rule in rules]).prod(1)

    def _use(self, count: int, fine: int) -> None:
        self.count, self.fine = count, fine
        likelihood = self.likelihood
        self.nodes, weights = self._input_rule(count)
        rows, self.chances = outcome_rule(likelihood, self.point, self.nodes, fine)
        if likelihood.regression:
            self.rows, self.weights = rows[:, 0], weights
            self._means, self._noises = (
                pairs(each, self.point[None], self.rows)[0] for each in likelihood.regression
            )
            sound = np.isfinite(self._means) & np.isfinite(self._noises) & (self._noises > 0)
        else:
            masses = self.chances.sum(1)
            sound = np.isfinite(masses) & (masses > 0)
        if not sound.all():
            at = zip(likelihood.inputs, self.nodes[sound.argmin()], strict=True)
            raise InputError(
                f"{self.key}.truth: the model has no finite density there"
                + "".join(f", with {name} = {x:.6g}" for name, x in at)
                + ". Change the truth, the inputs or the model."
            )
        if not likelihood.regression:
            chances = weights[:, None] * self.chances / masses[:, None]
            self.rows, self.weights = rows[chances > LEAST_CHANCE], chances[chances > LEAST_CHANCE]
            self._logs = log_densities(likelihood, self.point, self.rows)
            self._slack = 1e-8 + 10 * np.abs(masses - 1).max()

    def _refine(self, probes: Floats) -> None:
        """Add nodes along the outcomes, and then along the inputs, until K stays the same."""
        likelihood, inputs = self.likelihood, len(self.laws)
        dense = not likelihood.regression and likelihood.levels is None
        outcomes = len(likelihood.outcomes) if dense else 0

        def converge(ladder: Iterator[tuple[int, int]]) -> None:
            last, previous = None, (0, 0)
            for sizes in ladder:
                self._use(*sizes)
                found = np.append(self.divergence(probes), self.chances.sum(1).max())
                if last is not None:
                    with np.errstate(all="ignore"):
                        changes = np.abs(found - last) / (found + 1e-20)
                    if changes[np.isfinite(changes)].max(initial=0) < ACCURACY:
                        self._use(*previous)
                        break
                last, previous = found, sizes

        least = {1: 12, 2: 6, 3: 3}.get(inputs, 2)
        most = max(48, (MOST_ROWS / (2 * least) ** inputs) ** (1 / max(outcomes, 1)))
        fines = [n for n in COUNTS if 32 <= n <= most] if dense else [1]
        converge((least, fine) for fine in fines)
        fine = self.fine
        room = min(MOST_NODES, MOST_ROWS / self.chances.shape[1])
        counts = [n for n in COUNTS if n >= least and n**inputs <= max(room, (2 * least) ** inputs)]
        converge((n, fine) for n in counts if inputs)

    def _require_density(self, point: Floats, chances: Floats) -> None:
        masses = chances.sum(1)
        mass = masses[np.abs(masses - 1).argmax()]
        if not abs(mass - 1) <= NORMALISED:  # or is NaN
            raise InputError(
                f"model.log_likelihood: over the outcomes, its exponential has the mass {mass:.6g} "
                f"at {place(point)}, and not 1. Include the normalising terms, and check "
                "model.outcomes; for discrete ones write { y = { values = [0, 1] } }."
            )


def parse_point(model: Model, truth: Any, key: str) -> Floats:
    """A point of the support, from a value for each parameter."""
    names = model.names_of_parameters
    if not isinstance(truth, Mapping):
        example = ", ".join(f"{name} = 0" for name in names)
        raise InputError(f"{key}: expected a value for each parameter, as in {{ {example} }}.")
    for name in map(str, truth):
        if name not in names:
            raise InputError(f'{key}: "{shorten(name)}" is no parameter. {suggest(name, names)}')
    point = np.empty(len(names))
    for axis, (name, (lower, upper)) in enumerate(zip(names, model.ends, strict=True)):
        if name not in truth:
            raise InputError(f'{key}: "{name}" has no value. Give one for each parameter.')
        point[axis] = number(truth[name], f"{key}.{name}", model.numbers())
        if not lower <= point[axis] <= upper:
            raise InputError(
                f"{key}.{name}: {point[axis]:g} is outside the support, [{lower:g}, {upper:g}]. "
                "Move it, or widen the support."
            )
    return point
