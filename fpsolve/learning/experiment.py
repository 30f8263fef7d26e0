"""Learning from many data sets of one size, on one set of nodes in the parameters.

With f(w, z) = log p(z | w) - log q(z), where q is the truth, and r(z) = E[exp f(w, z)] over the
posterior, the generalization error is G = -E_q log r, and the training error -sum_i log r(z_i) / n.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fpsolve.arrays import Floats, Ints
from fpsolve.learning.annealing import fit
from fpsolve.learning.compression import compressed
from fpsolve.learning.draws import Source
from fpsolve.learning.expansion import POINTS, expand
from fpsolve.learning.integral import rule
from fpsolve.learning.resampling import systematic
from fpsolve.learning.sample import Prior
from fpsolve.learning.truth import Truth
from fpsolve.problem.sums import Sum, blocks, pairs

BATCH = 64  # replicates with one stream of random numbers, which are computed together
SETS = 4  # independent sets of nodes, whose differences tell the error
WATCHED = 8  # rows of each data set, for the small part of the training error
THINNED = 512  # points of each posterior, for the same
AT_ONCE = 2048  # rows of each data set
DEPTH = 30.0  # below the heaviest node of the average posterior, no data set has mass


@dataclass(frozen=True, eq=False)
class Nodes:
    points: Floats
    logs: Floats  # of the prior's weights
    left: Floats | None  # their factors in the expansion of f, if there is one
    sets: list[slice]
    excesses: Floats  # exp(f) - 1 at each node, and each row of a rule for the truth
    chances: Floats  # of those rows


class Experiment:
    def __init__(self, truth: Truth, source: Source, prior: Prior, beta: float, size: int) -> None:
        self._truth, self._source, self._prior = truth, source, prior
        self._beta, self.size = beta, size
        log = truth.likelihood.log
        count = min(truth.count, max(2, int(200 ** (1 / max(len(truth.laws), 1)))))
        rows, chances = truth.rule(count, 2 if truth.likelihood.regression else min(truth.fine, 64))
        mean = compressed(Sum(log, rows, chances), prior.possible(prior.chart.survey(POINTS)))
        # Posteriors scatter about the truth, so the nodes must cover more than any one of them.
        self._target = prior.times(mean, size * beta / (1 + beta) / 1.3)
        cloud, generator = fit(self._target), np.random.default_rng(0)
        self._mixture = cloud.mixture
        points = generator.permutation(cloud.points[cloud.heights > cloud.heights.max() - DEPTH])
        points, rows = points[:POINTS], source.draw(generator, 20_000)
        with np.errstate(all="ignore"):
            sizes = np.abs(self._log_ratios(points, rows[:500])).max(1)
        allowed = max(1e-4 / size, 1e-11) * (1 + sizes)
        kinked = Sum(log, rows, chances).seams
        self._expansion = None if kinked else expand(self._log_ratios, points, allowed, rows)

    @property
    def cost(self) -> float:
        """For one node and one data set, in evaluations of the likelihood, but for the rule."""
        return WATCHED / 3 if self._expansion else self.size

    @np.errstate(all="ignore")
    def nodes(self, count: float, rows: Floats, chances: Floats) -> Nodes:
        """About so many, to predict the rows of a rule for the truth."""
        parts = []
        for shift in range(SETS):
            points, logs = rule(self._target, self._mixture, count / SETS, shift)
            kept = logs > logs.max() - DEPTH
            points = points[kept]
            parts.append(
                (points, logs[kept] + self._target.energy(points) + self._prior.log(points))
            )
        points, logs = (np.concatenate(each) for each in zip(*parts, strict=True))
        ends = np.cumsum([0, *(len(part[0]) for part in parts)]).tolist()
        # Single precision halves the time, and the excess over 1 keeps its relative accuracy.
        excesses = np.empty((len(points), len(rows)), np.float32)
        for part in blocks(len(points), len(rows) // 8):
            excesses[part] = np.expm1(np.fmin(self._log_ratios(points[part], rows), 50))
        left = self._expansion.left(points) if self._expansion else None
        sets = list(map(slice, ends, ends[1:]))
        return Nodes(points, logs - logs.max(), left, sets, excesses, chances)  # type: ignore[arg-type]

    @np.errstate(all="ignore")
    def run(self, nodes: Nodes, seed: int, batch: int) -> Floats:
        """For each replicate: n G, n times the training error, and n G from each set alone."""
        generator = np.random.default_rng([seed, self.size, batch])
        totals, watched = self._learn(nodes, generator)
        weights, means, drawn = _weigh(totals, self._beta, nodes.logs, generator.random(BATCH))
        masses = np.array([weights[:, each].sum(1, dtype=float) for each in nodes.sets])[..., None]
        sums = np.array([weights[:, each] @ nodes.excesses[each] for each in nodes.sets], float)
        excess = np.concatenate([[sums.sum(0) / masses.sum(0)], sums / (masses + 1e-300)])
        excess = np.maximum(excess, 1e-7 - 1)
        errors = self.size * self._loss(excess, nodes.chances)
        # log r = E f + a remainder of order 1/n, which some rows estimate without bias.
        if self._expansion and nodes.left is not None:
            right = self._expansion.right(np.vstack(list(watched)))
            values = nodes.left[drawn] @ right.reshape(len(right), BATCH, -1).swapaxes(0, 1)
        else:
            values = np.array(list(map(self._log_ratios, nodes.points[drawn], watched)))
        values -= values.mean(1, keepdims=True)
        training = -means - self.size * np.log(np.exp(values).mean(1)).mean(1)
        return np.column_stack([errors[0], training, errors[1:].T])

    @staticmethod
    def _loss(excess: Floats, chances: Floats) -> Floats:
        """-E log r. Where the rule sees all the predictive mass, E[r - 1] is only its error."""
        lost = excess @ chances
        careful = (excess - np.log1p(excess)) @ chances
        return np.where(np.abs(lost) < 1e-7 + 1e-3 * careful, careful, careful - lost)

    def _learn(self, nodes: Nodes, generator: np.random.Generator) -> tuple[Floats, Floats]:
        """sum_i f(w, z_i) for each data set and node; and some rows of each data set."""
        points = self._expansion.points if self._expansion else nodes.points
        totals = np.zeros((BATCH, len(points)))
        for start in range(0, self.size, AT_ONCE):
            count = min(AT_ONCE, self.size - start)
            rows = self._source.draw(generator, BATCH * count).reshape(BATCH, count, -1)
            if not start:
                watched = rows[:, :WATCHED]
            for part in blocks(BATCH, count * len(points) // 8):
                values = self._log_ratios(points, rows[part].reshape(-1, rows.shape[2]))
                totals[part] += values.reshape(len(points), -1, count).sum(2).T
        if self._expansion and nodes.left is not None:
            totals = self._expansion.unmixed(totals.T).T @ nodes.left.T
        return totals, watched

    def _log_ratios(self, points: Floats, rows: Floats) -> Floats:
        log = self._truth.likelihood.log
        return pairs(log, points, rows) - pairs(log, self._truth.point[None], rows)


def _weigh(
    totals: Floats, beta: float, priors: Floats, offsets: Floats
) -> tuple[NDArray[np.float32], Floats, Ints]:
    """For each data set: the nodes' weights, the mean of its total, and a systematic sample."""
    weights, means = np.empty(totals.shape, np.float32), np.empty(len(totals))
    drawn = np.empty((len(totals), THINNED), np.int64)
    for i, total in enumerate(totals):  # one at a time, so that the arrays stay in the cache
        logs = beta * total + priors
        logs -= np.fmax.reduce(logs)
        seen = logs > -50  # false for NaN
        weights[i] = np.exp(np.fmax(logs, -50), dtype=np.float32) * seen
        sums = weights[i].cumsum(dtype=float)
        means[i] = weights[i] @ np.where(seen, total, 0) / sums[-1]
        drawn[i] = systematic(sums, THINNED, offsets[i])
    return weights, means, drawn
