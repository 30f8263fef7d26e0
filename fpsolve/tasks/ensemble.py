"""Particles as users get them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.parallel import together, total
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


class Snapshot:
    """The particles at one time, which is None for the steady state. `local` are this rank's."""

    def __init__(
        self,
        setting: Setting,
        run: Run,
        time: float | None,
        local: Floats,
        observables: Mapping[str, Formula],
    ) -> None:
        self.setting, self.run, self.time, self.local = setting, run, time, local
        comm, count = setting.comm, run.count
        self.mean = total(comm, local.sum(0)) / count
        offsets = local - self.mean
        self.covariance = total(comm, offsets.T @ offsets) / count
        with together(comm):
            sums = [
                formula.require_finite(formula(local), local).sum()
                for formula in observables.values()
            ]
        self.observables = dict(zip(observables, (total(comm, sums) / count).tolist(), strict=True))

    @property
    def positions(self) -> Floats:
        """(count, d), in particle order, on every rank. Reading this is collective."""
        return self.first(self.run.count)

    def first(self, count: int) -> Floats:
        """The positions of the first particles, which are a random sample. Collective."""
        comm = self.setting.comm
        before = comm.scan(len(self.local)) - len(self.local)
        return np.concatenate(comm.allgather(self.local[: max(count - before, 0)]))


class Ensemble(Series[Snapshot]):
    def __init__(self, times: Floats, snapshots: Sequence[Snapshot], run: Run) -> None:
        super().__init__(times, snapshots)
        self.run, self.scheme, self.step = run, run.scheme, run.step
