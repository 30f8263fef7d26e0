"""The training loss and the functional variance, which need a posterior average for each row."""

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.learning.annealing import Cloud
from fpsolve.learning.expansion import POINTS, expand
from fpsolve.problem.sums import Sum, blocks, pairs

WATCHED = 1000  # rows on which the error of the training loss is estimated


class Losses:
    """With f_i(w) = log p(row_i | w) - log p(row_i | top), it averages f_i, f_i^2 and exp(f_i).

    Where the posterior is, these have short expansions, so only a few rows are evaluated.
    """

    def __init__(self, whole: Sum, cloud: Cloud, tolerance: float) -> None:
        self._whole, self._top = whole, cloud.points[cloud.heights.argmax(), None]
        rows, counts = whole.rows, whole.weights
        self._size = counts.sum()
        some = np.random.default_rng(0).permutation(len(cloud.points))
        some = some[cloud.weights[some] > 1e-9][:POINTS]
        # Where there is little mass, more error is allowed.
        allowed = tolerance / 30 / np.minimum(cloud.weights[some] * len(cloud.points), 1)
        finer = allowed / np.sqrt(self._size)  # the variance sums n products with f ~ n^(-1/2)
        self._logs = expand(self._log_ratios, cloud.points[some], finer, rows)
        self._ratios = expand(self._excesses, cloud.points[some], 3 * allowed, rows)
        self.error = tolerance / 10 if self._logs or self._ratios else 0.0
        if self._logs:  # coordinates in which the sum over the rows is a plain square
            self._frame = np.zeros((0, len(self._logs)))
            for part in blocks(len(rows), 8):
                block = self._logs.right(rows[part]) * np.sqrt(counts[part])
                self._frame = np.linalg.qr(np.vstack([self._frame, block.T]), "r")
        self._split = len(self._logs or rows)
        self.cost = self._split + len(self._ratios or rows)
        self._watched = slice(None, None, 1 + len(rows) // WATCHED)

    def sums(self, points: Floats, weights: Floats) -> Floats:
        found, rows = np.zeros(1 + self.cost), self._whole.rows
        for part in blocks(len(points), self.cost // 8):
            some = points[part]
            if self._logs:
                logs = self._logs.left(some) @ self._frame.T
                ratios = self._excesses(some, self._ratios.rows if self._ratios else rows)
            else:
                logs = self._log_ratios(some, rows)
                ratios = self._excesses(some, self._ratios.rows) if self._ratios else np.expm1(logs)
                logs *= np.sqrt(self._whole.weights)
            own = weights[part]
            found += np.concatenate([[own @ np.vecdot(logs, logs)], own @ logs, own @ ratios])
        return found

    def variance(self, averages: Floats) -> Floats:
        """V = sum_i Var[log p(row_i | w)], for each set of averages."""
        means = averages[:, 1 : 1 + self._split]
        return averages[:, 0] - np.vecdot(means, means)

    def training_loss(self, averages: Floats, exact: bool = True) -> Floats:
        """T = -sum_i log E[p(row_i | w)] / n; if not `exact`, from some of the rows."""
        chosen = slice(None) if exact else self._watched
        rows, counts = self._whole.rows[chosen], self._whole.weights[chosen]
        ratios, found = averages[:, 1 + self._split :], np.zeros(len(averages))
        for part in blocks(len(rows), 8):
            if self._ratios is None:
                excess = ratios[:, chosen][:, part]
            else:
                excess = self._ratios.mixed(ratios) @ self._ratios.right(rows[part])
            logs = np.log1p(excess) + pairs(self._whole.term, self._top, rows[part])
            found -= logs @ counts[part]
        return found / counts.sum()

    def _log_ratios(self, points: Floats, rows: Floats) -> Floats:
        return pairs(self._whole.term, points, rows) - pairs(self._whole.term, self._top, rows)

    def _excesses(self, points: Floats, rows: Floats) -> Floats:
        return np.expm1(self._log_ratios(points, rows))
