"""Metropolis moves that keep a population distributed as exp(-n K) times the prior."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fpsolve.arrays import Bools, Floats, Ints
from fpsolve.learning.resampling import systematic
from fpsolve.learning.volume_charts import CLOSE, FREE, choose, evaluate, locate, nearest
from fpsolve.learning.volume_surface import Surface

ONE_SCALE = 2.0  # the spread of log |x| is 1.1 for a normal x
ANCHOR_HANDICAP = 8.0  # how much nearer than the first another anchor must be, typically


class Whims(NamedTuple):
    """Random preferences among charts, so that no point is always on the border of two."""

    favours: Floats
    handicaps: Floats
    threshold: float

    @classmethod
    def draw(cls, surface: Surface, rng: np.random.Generator) -> "Whims":
        favours = np.exp(rng.normal(size=surface.dim + len(surface.compiled.candidates)))
        handicaps = ANCHOR_HANDICAP * np.exp(rng.normal(size=surface.dim))
        return cls(favours, handicaps, float(np.exp(rng.uniform(1, 4))))


class Chart(NamedTuple):
    anchors: Floats
    rows: Ints
    coordinates: Floats  # a free axis has its offset from its anchor
    log_volume: Floats  # of a unit cube in the logarithms of the coordinates
    divergences: Floats


class Proposal(NamedTuple):
    points: Floats
    divergences: Floats
    priors: Floats
    log_ratios: Floats  # Metropolis's; -inf for a move that cannot be made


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
        # The scale of each axis and candidate, toward which a dilation leaves it alone.
        typical = surface.typical(256)
        sizes = np.vstack([typical - surface.anchors[:, :1], self._table(typical, True)[1:]])
        self.units = np.quantile(np.nan_to_num(np.abs(sizes)), 0.7, axis=1).clip(1e-100, 1e100)

    def resample(self, logs: Floats) -> float:
        """Systematically, by these log weights. Gives the logarithm of their mean."""
        totals = np.exp(logs - logs.max()).cumsum()
        kept = systematic(totals, self.count, self.rng.random())
        self.points = self.points.take(kept, axis=1)
        self.priors, self.divergences = self.priors[kept], self.divergences[kept]
        return float(logs.max() + np.log(totals[-1] / len(logs)))

    @np.errstate(all="ignore")
    def stir(self) -> float:
        """One round of every kind of move. Gives the mean of n K along the way."""
        total, kicks = 0.0, [self._breathe, self._borrow, self._nudge] * 2
        self._jump()
        for kick in kicks:
            bar = -self.rng.standard_exponential(self.count)
            self._take(self._slide(kick, Whims.draw(self.surface, self.rng), self.n, bar), bar)
            total += self.divergences.mean()
        return self.n * total / len(kicks)

    @np.errstate(all="ignore")
    def dilated(self, power: float, shifts: Floats, n: float, whims: Whims) -> Proposal:
        """The move, not made, to another n and to power * log(coordinate) + its kind's shift."""

        def kick(chart: Chart) -> tuple[Floats, Floats | float]:
            ratios, log_jacobian = self._dilation(chart, np.log(power))
            return ratios * np.exp(shifts)[self._kinds(chart)], log_jacobian

        return self._slide(kick, whims, n, -np.inf)

    @np.errstate(all="ignore")
    def log_sizes(self) -> Floats:
        """The mean logarithm of each kind of coordinate, in its unit; NaN if it has many scales."""
        anchors, dim = np.empty_like(self.points), self.surface.dim
        nearest(self.points, self.surface.anchors, np.full(dim, ANCHOR_HANDICAP), anchors)
        sizes = np.vstack([self.points - anchors, self._table(self.points, True)[1:]])
        logs = np.log(np.abs(sizes) / self.units[:, None] + 1e-300)
        return np.where(logs.std(1) < ONE_SCALE, logs.mean(1), np.nan)

    def _jump(self) -> None:
        """Plain steps and changes of sign, which cross between branches of the zero set."""
        rng, shape = self.rng, self.points.shape
        chosen = rng.integers(shape[0], size=self.count) == np.arange(shape[0])[:, None]
        chosen |= rng.random(self.count) < 0.5  # all axes at once suits a regular zero
        gaps = self.points[:, self._partners()] - self.points[:, self._partners()]
        self._try(self.points + chosen * gaps * rng.uniform(0, 1.2, self.count))
        self._try(np.copysign(self.points, rng.random(shape) - 0.5))

    def _try(self, points: Floats) -> None:
        """Metropolis's step, for a symmetric proposal."""
        proposal = self._proposal(points, self._table(points)[0], 0.0, self.n)
        self._take(proposal, -self.rng.standard_exponential(self.count))

    def _slide(self, kick: Kick, whims: Whims, n: float, bar: Floats | float) -> Proposal:
        """A step in the logarithms of a chart's coordinates. Only those above `bar` are checked."""
        compiled, old = self.surface.compiled, self._chart(self.points, whims)
        ratios, log_jacobian = kick(old)
        shifts, goals = np.log(np.abs(ratios)), old.coordinates * ratios
        points, valid = locate(compiled, self.points, old.anchors, old.rows, goals, shifts)
        # The move must be its own way back: through the same chart, to the same root.
        new, free = self._chart(points, whims), old.rows == FREE
        arrived = np.where(free, new.anchors == old.anchors, _agree(new.coordinates, goals))
        valid &= ((new.rows == old.rows) & arrived).all(0)
        gain = np.where(valid, new.log_volume - old.log_volume + log_jacobian, -np.inf)
        proposal = self._proposal(points, new.divergences, gain, n)
        if len(bent := np.flatnonzero((proposal.log_ratios > bar) & ~free.all(0))):
            way = self.points, points, new.anchors, old.coordinates, -shifts
            start, end, anchors, coordinates, shifts = (each.take(bent, axis=1) for each in way)
            rows = old.rows.take(bent, axis=1)
            back, found = locate(compiled, end, anchors, rows, coordinates, shifts)
            # Roots may be very close, but between two of them the coordinates are different.
            halfway = np.take_along_axis(self._table((back + start) / 2, True), 1 + rows, axis=0)
            found &= ((rows == FREE) | _agree(halfway, coordinates)).all(0)
            proposal.log_ratios[bent[~found]] = -np.inf
        return proposal

    def _chart(self, points: Floats, whims: Whims) -> Chart:
        anchors = np.empty_like(points)
        nearest(points, self.surface.anchors, whims.handicaps, anchors)
        offsets = points - anchors
        rows, coordinates, volumes, divergences = choose(
            self.surface.compiled, points, offsets, whims.favours, whims.threshold
        )
        log_volume = np.log(volumes) + np.log(np.abs(offsets)).sum(0)
        return Chart(anchors, rows, coordinates, log_volume, divergences)

    def _dilation(self, chart: Chart, logs: Floats | float) -> tuple[Floats, Floats | float]:
        """Raise all coordinates to the power exp(logs): K changes, and their order stays."""
        sizes = np.abs(chart.coordinates) / self.units[self._kinds(chart)]
        return np.exp(np.expm1(logs) * np.log(sizes)), self.surface.dim * logs

    def _breathe(self, chart: Chart) -> tuple[Floats, Floats | float]:
        """A dilation that changes log K by about its spread."""
        spread = 2.4 / np.sqrt(np.clip(self.n * self.divergences.mean(), 0.1, 10))
        return self._dilation(chart, self.rng.normal(0, spread / (self.depth + 4), self.count))

    def _borrow(self, chart: Chart) -> tuple[Floats, float]:
        """Differential evolution: the gap between two others runs along the zero set."""
        table = np.vstack([self.points, self._table(self.points, True)[1:]])
        rows, anchors = self.count * self._kinds(chart), (chart.rows == FREE) * chart.anchors
        one, other = (table.take(rows + self._partners()) - anchors for _ in range(2))
        lengths = np.exp(self.rng.uniform(-3, 0, self.count))
        return np.exp(lengths * np.log(np.abs(one / other))), 0.0

    def _nudge(self, chart: Chart) -> tuple[Floats, float]:
        """Rescale a few coordinates, each on its own, and perhaps change their signs."""
        rng, dim, shape = self.rng, self.surface.dim, self.points.shape
        draws = rng.random(shape)
        chosen = (draws == draws.max(0)) | (draws < 1 / dim)
        steps = rng.uniform(-1, 1, shape) * np.exp(rng.uniform(-1, 1.5, self.count))
        signs = 1 - 2 * (chosen & (rng.random(shape) < 0.15))
        return signs * np.exp(chosen * steps), 0.0

    def _kinds(self, chart: Chart) -> Ints:
        """What each coordinate is, counting the axes and then the candidates."""
        dim = self.surface.dim
        return np.where(chart.rows == FREE, np.arange(dim)[:, None], dim + chart.rows)

    def _partners(self) -> Ints:
        """Far along the array, since a step that depends on a point's own copies is biased."""
        quarter = self.count // 4
        offsets = self.rng.integers(quarter, 3 * quarter, self.count)
        return (np.arange(self.count) + offsets) % self.count

    def _table(self, points: Floats, candidates: bool = False) -> Floats:
        compiled = self.surface.compiled
        height = 1 + len(compiled.candidates) if candidates else 1
        out = np.empty((height, points.shape[1]))
        evaluate(compiled, points, out)
        return out

    def _proposal(
        self, points: Floats, divergences: Floats, gain: Floats | float, n: float
    ) -> Proposal:
        priors = self.surface.prior(points)
        logs = gain + priors - self.priors + (self.n * self.divergences - n * divergences)
        return Proposal(points, divergences, priors, np.where(np.isfinite(logs), logs, -np.inf))

    def _take(self, proposal: Proposal, bar: Floats) -> None:
        taken = np.flatnonzero(proposal.log_ratios > bar)
        self.points[:, taken] = proposal.points.take(taken, axis=1)
        self.priors[taken] = proposal.priors[taken]
        self.divergences[taken] = proposal.divergences[taken]


def _agree(values: Floats, goals: Floats) -> Bools:
    return np.abs(values - goals) < CLOSE * np.abs(goals)
