"""Metropolis moves that keep a population distributed as exp(-n K) times the prior."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fpsolve.arrays import Bools, Floats, Ints
from fpsolve.learning.volume_charts import FREE, choose, evaluate, locate, nearest
from fpsolve.learning.volume_surface import Surface

ANCHOR_HANDICAP = 8.0  # how much nearer than the first another anchor must be, typically


class Chart(NamedTuple):
    anchors: Floats
    rows: Ints
    coordinates: Floats  # a free axis has its offset from its anchor
    log_volume: Floats  # of a unit cube in the logarithms of the coordinates
    divergences: Floats


# The ratios of new coordinates to old, and the log Jacobian of that map in their logarithms.
type Kick = Callable[[Chart], tuple[Floats, Floats | float]]


class Population:
    """Points of shape (dim, count), drawn from the prior at first."""

    def __init__(self, surface: Surface, count: int, rng: np.random.Generator) -> None:
        self.surface, self.count, self.rng = surface, count, rng
        self.n, self.depth = 0.0, 0.0  # the depth is log n, from where K began to matter
        self.points, logs = surface.scattered(16 * count, rng)
        self.priors, self.divergences = surface.prior(self.points), self._table(self.points)[0]
        self.resample(np.where(np.isfinite(self.divergences), logs, -np.inf))

    def resample(self, logs: Floats) -> float:
        """Systematically, by these log weights. Gives the logarithm of their mean."""
        totals = np.exp(logs - logs.max()).cumsum()
        marks = (np.arange(self.count) + self.rng.random()) * (totals[-1] / self.count)
        kept = np.minimum(np.searchsorted(totals, marks), len(logs) - 1)
        self.points = self.points.take(kept, axis=1)
        self.priors, self.divergences = self.priors[kept], self.divergences[kept]
        return float(logs.max() + np.log(totals[-1] / len(logs)))

    def stir(self) -> float:
        """One round of every kind of move. Gives the mean of n K along the way."""
        total, kicks = 0.0, [self._dilate, self._borrow, self._dilate, self._nudge] * 2
        with np.errstate(all="ignore"):
            self._jump()
            for kick in kicks:
                self._slide(kick)
                total += self.divergences.mean()
        return self.n * total / len(kicks)

    def _jump(self) -> None:
        """Plain steps and changes of sign, which cross between branches of the zero set."""
        rng, shape = self.rng, self.points.shape
        chosen = rng.integers(shape[0], size=self.count) == np.arange(shape[0])[:, None]
        gaps = self.points[:, self._partners()] - self.points[:, self._partners()]
        stepped = self.points + chosen * gaps * rng.uniform(0, 1.2, self.count)
        for flip in (False, True):
            points = np.where(rng.random(shape) < 0.5, -1, 1) * self.points if flip else stepped
            divergences = self._table(points)[0]
            self._take(points, divergences, *self._judge(points, divergences, 0.0))

    def _slide(self, kick: Kick) -> None:
        """A step in the logarithms of a chart's coordinates."""
        compiled, rng = self.surface.compiled, self.rng
        favours = np.exp(rng.normal(size=self.surface.dim + len(compiled.candidates)))
        handicaps = ANCHOR_HANDICAP * np.exp(rng.normal(size=self.surface.dim))
        whims = favours, handicaps, np.exp(rng.uniform(1, 4))
        old = self._chart(self.points, *whims)
        ratios, log_jacobian = kick(old)
        shifts, goals = np.log(np.abs(ratios)), old.coordinates * ratios
        points, valid = locate(compiled, self.points, old.anchors, old.rows, goals, shifts)
        new = self._chart(points, *whims)
        # The move must be its own way back: through the same chart, to the same root.
        free = old.rows == FREE
        valid &= ((new.rows == old.rows) & (~free | (new.anchors == old.anchors))).all(0)
        gain = new.log_volume - old.log_volume + log_jacobian
        priors, taken = self._judge(points, new.divergences, np.where(valid, gain, -np.inf))
        if len(bent := np.flatnonzero(taken & ~free.all(0))):
            way = points, new.anchors, new.rows, old.coordinates, -shifts
            back, found = locate(compiled, *(each.take(bent, axis=1) for each in way))
            start = self.points[:, bent]
            scale = ~free[:, bent] / np.abs(start - old.anchors[:, bent])
            missed, moved = ((np.abs(x - start) * scale).sum(0) for x in (back, points[:, bent]))
            taken[bent] = found & (missed < 0.1 * moved + 1e-9)
        self._take(points, new.divergences, priors, taken)

    def _chart(self, points: Floats, favours: Floats, handicaps: Floats, threshold: float) -> Chart:
        anchors = np.empty_like(points)
        nearest(points, self.surface.anchors, handicaps, anchors)
        offsets, compiled = points - anchors, self.surface.compiled
        rows, coordinates, volumes, found = choose(compiled, points, offsets, favours, threshold)
        log_volume = np.log(volumes) + np.log(np.abs(offsets)).sum(0)
        return Chart(anchors, rows, coordinates, log_volume, found)

    def _dilate(self, chart: Chart) -> tuple[Floats, Floats]:
        """Raise every coordinate to one power, which changes K and keeps the place among scales."""
        spread = 2.4 / np.sqrt(np.clip(self.n * self.divergences.mean(), 0.1, 10))
        powers = self.rng.normal(0, spread / (self.depth + 4), self.count)
        ratios = np.exp(np.expm1(powers) * np.log(np.abs(chart.coordinates)))
        return ratios, self.surface.dim * powers

    def _borrow(self, chart: Chart) -> tuple[Floats, float]:
        """Differential evolution: the gap between two others runs along the zero set."""
        table = np.vstack([self.points, self._table(self.points, candidates=True)[1:]])
        free, dim = chart.rows == FREE, self.surface.dim
        rows = self.count * np.where(free, np.arange(dim)[:, None], dim + chart.rows)
        one, other = (table.take(rows + self._partners()) - free * chart.anchors for _ in range(2))
        lengths = np.exp(self.rng.uniform(-3, 0, self.count))
        return np.exp(lengths * np.log(np.abs(one / other))), 0.0

    def _nudge(self, chart: Chart) -> tuple[Floats, float]:
        """Rescale a few coordinates, each on its own, and perhaps change their signs."""
        rng, dim, shape = self.rng, self.surface.dim, self.points.shape
        draws = rng.random(shape)
        chosen = (draws == draws.max(0)) | (draws < 1 / dim)
        steps = rng.uniform(-1, 1, shape) * np.exp(rng.uniform(-1, 1.5, self.count))
        signs = np.where(chosen & (rng.random(shape) < 0.15), -1.0, 1.0)
        return signs * np.exp(chosen * steps), 0.0

    def _partners(self) -> Ints:
        return self.rng.integers(self.count, size=self.count)

    def _table(self, points: Floats, candidates: bool = False) -> Floats:
        compiled = self.surface.compiled
        out = np.empty((1 + candidates * len(compiled.candidates), points.shape[1]))
        evaluate(compiled, points, out)
        return out

    def _judge(
        self, points: Floats, divergences: Floats, gain: Floats | float
    ) -> tuple[Floats, Bools]:
        priors = self.surface.prior(points)
        logs = gain + priors - self.priors - self.n * (divergences - self.divergences)
        return priors, np.isfinite(logs) & (logs > -self.rng.standard_exponential(self.count))

    def _take(self, points: Floats, divergences: Floats, priors: Floats, taken: Bools) -> None:
        self.points = np.where(taken, points, self.points)
        self.priors = np.where(taken, priors, self.priors)
        self.divergences = np.where(taken, divergences, self.divergences)
