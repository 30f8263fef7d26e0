"""Particles as users get them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from fpsolve.arrays import Bools, Field, Floats
from fpsolve.parallel import before
from fpsolve.particles.sums import plain, powers, products, summed
from fpsolve.particles.swarm import ALIVE, FATE, KILLED, PLACE
from fpsolve.problem.formula import Formula
from fpsolve.tasks.density import Series
from fpsolve.tasks.setting import Setting


@dataclass(frozen=True)
class Run:
    count: int
    seed: int
    scheme: str
    step: float
    start: str  # "initial", or "steady" if the particles were drawn from the steady density
    duration: float


class Tally(NamedTuple):
    """The mean of what each particle did, and its variance from one particle to the next."""

    mean: float
    variance: float


class Snapshot:
    """The particles at one time, which is None for the steady state.

    `local` are this rank's living ones, and `mean` and `covariance` are of the living. The other
    numbers are shares of all that were released.
    """

    def __init__(
        self,
        setting: Setting,
        run: Run,
        time: float | None,
        records: tuple[Floats, Floats],
        observables: Mapping[str, Formula],
    ) -> None:
        """`records` are the positions and the ledger."""
        self.setting, self.run, self.time = setting, run, time
        self._points, ledger = records
        comm, count = setting.comm, run.count
        exits, dim = setting.equation.exits, setting.region.dim
        self._alive = ledger[:, FATE] == ALIVE if setting.equation.drains else slice(None)
        self.local = self._points[self._alive]
        living = comm.allreduce(len(self.local))
        self.mass = living / count
        self.mean = self._sum(lambda x: x, plain) / (living or np.nan)
        self.covariance = self._sum(lambda x: x - self.mean, products) / (living or np.nan)
        self.observables = {
            name: float(self._sum(partial(_finite, formula), plain)) / count
            for name, formula in observables.items()
        }

        returning = [wall.name for wall in exits if wall.reinject is not None]
        self.passages = {
            name: self._tally(ledger[:, PLACE + dim + n]) for n, name in enumerate(returning)
        }
        self.absorbed = {
            wall.name: self.passages.get(wall.name, self._tally(ledger[:, FATE] == n)).mean
            for n, wall in enumerate(exits)
        }
        self.killed = self._tally(ledger[:, FATE] == KILLED).mean if setting.equation.kills else 0.0
        self.reinjected = sum((tally.mean for tally in self.passages.values()), 0.0)
        self.travels: list[Tally] = []  # along each axis, in the `window` of a steady run
        self.window = 0.0

    def detached(self) -> "Snapshot":
        """With positions of its own, where they were only lent."""
        if not self._points.flags.owndata:
            self._points = self._points.copy()
            self.local = self._points[self._alive]
        return self

    def measure_rates(self, earlier: tuple[Floats, Floats], later: Floats, window: float) -> None:
        """Count passages and travel only since the `earlier` records; `later` is the ledger now."""
        dim, changes = self.setting.region.dim, later - earlier[1]
        moves = self._points - earlier[0] + changes[:, PLACE : PLACE + dim]
        self.window, self.travels = window, [self._tally(along) for along in moves.T]
        for n, name in enumerate(self.passages):
            self.passages[name] = self._tally(changes[:, PLACE + dim + n])

    @property
    def flux(self) -> dict[str, float]:
        """In the steady state."""
        return {
            name: tally.mean / self.window for name, tally in self.passages.items() if self.window
        }

    @property
    def mean_velocity(self) -> Floats | None:
        """In the steady state, if there are periods or reinjection."""
        if not self.window:
            return None
        return np.array([tally.mean for tally in self.travels]) / self.window

    @property
    def positions(self) -> Floats:
        """(count, d), in particle order, with NaN for the lost. Reading this is collective."""
        return self.first(self.run.count)

    def first(self, count: int) -> Floats:
        """The positions of the first particles, which are a random sample. Collective."""
        comm, points = self.setting.comm, self._points
        wanted = max(count - before(comm, len(points)), 0)
        if not isinstance(self._alive, slice):
            points = np.where(self._alive[:wanted, None], points[:wanted], np.nan)
        return np.concatenate(comm.allgather(points[:wanted]))

    def _sum(self, function: Field, add: Field) -> Floats:
        """Over the living."""

        def terms(points: Floats, rows: slice) -> Floats:
            if isinstance(self._alive, slice):
                return function(points)
            found = function(points[self._alive[rows]])
            every = np.zeros((len(points), *found.shape[1:]))
            every[self._alive[rows]] = found
            return every

        return summed(self.setting.comm, self._points, add, terms)

    def _tally(self, values: Floats | Bools) -> Tally:
        first, second = summed(self.setting.comm, values.astype(float), powers) / self.run.count
        return Tally(float(first), float(max(second - first**2, 0)))


def _finite(formula: Formula, points: Floats) -> Floats:
    return formula.require_finite(formula(points), points)


class Ensemble(Series[Snapshot]):
    def __init__(self, times: Floats, snapshots: Sequence[Snapshot], run: Run) -> None:
        super().__init__(times, snapshots)
        self.run, self.scheme, self.step = run, run.scheme, run.step
