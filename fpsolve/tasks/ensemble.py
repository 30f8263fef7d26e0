"""Particles as users get them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fpsolve.arrays import Bools, Floats
from fpsolve.parallel import together, total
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
        comm, count, (self._points, ledger) = setting.comm, run.count, records
        exits, dim = setting.equation.exits, setting.region.dim
        self._alive = ledger[:, FATE] == ALIVE if setting.equation.drains else slice(None)
        self.local = local = self._points[self._alive]
        living = comm.allreduce(len(local))
        self.mass, self.mean = living / count, total(comm, local.sum(0)) / (living or np.nan)
        offsets = local - self.mean
        self.covariance = total(comm, offsets.T @ offsets) / (living or np.nan)
        with together(comm):
            sums = [
                formula.require_finite(formula(local), local).sum()
                for formula in observables.values()
            ]
        self.observables = dict(zip(observables, (total(comm, sums) / count).tolist(), strict=True))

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
        return (
            np.array([tally.mean for tally in self.travels]) / self.window if self.window else None
        )

    @property
    def positions(self) -> Floats:
        """(count, d), in particle order, with NaN for the lost. Reading this is collective."""
        return self.first(self.run.count)

    def first(self, count: int) -> Floats:
        """The positions of the first particles, which are a random sample. Collective."""
        comm, points = self.setting.comm, self._points
        wanted = max(count - (comm.scan(len(points)) - len(points)), 0)
        if not isinstance(self._alive, slice):
            points = np.where(self._alive[:wanted, None], points[:wanted], np.nan)
        return np.concatenate(comm.allgather(points[:wanted]))

    def _tally(self, values: Floats | Bools) -> Tally:
        first, second = total(self.setting.comm, [values.sum(), (values**2).sum()]) / self.run.count
        return Tally(float(first), float(max(second - first**2, 0)))


class Ensemble(Series[Snapshot]):
    def __init__(self, times: Floats, snapshots: Sequence[Snapshot], run: Run) -> None:
        super().__init__(times, snapshots)
        self.run, self.scheme, self.step = run, run.scheme, run.step
