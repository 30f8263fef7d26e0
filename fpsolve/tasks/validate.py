"""Particles against densities: the one place where the two methods meet."""

from dataclasses import dataclass

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.errors import InputError
from fpsolve.parallel import on_root, one_thread
from fpsolve.spaces.histogram import Subcells
from fpsolve.spaces.space import Space
from fpsolve.tasks.density import Density, Solution
from fpsolve.tasks.ensemble import Ensemble, Snapshot
from fpsolve.validation.chi_square import Test, Validation, compare

FEWEST_PARTICLES = 100


@dataclass(frozen=True, eq=False)
class Histogram:
    """On this rank's subcells: the density's integrals, and the shares of the particles."""

    subcells: Subcells
    chances: Floats
    shares: Floats
    test: Test


@one_thread()
def validate(solution: Solution | Density, particles: Ensemble | Snapshot) -> Validation:
    """Test the particles' histograms against the densities, at each of the particles' times."""
    if not isinstance(solution, Solution | Density) or not isinstance(
        particles, Ensemble | Snapshot
    ):
        raise InputError("validate: expected a solution or a density, and then particles.")
    snapshots = list(particles) if isinstance(particles, Ensemble) else [particles]
    validator, tests = Validator(snapshots[0].run.count), []
    for snapshot in snapshots:
        density = solution
        if isinstance(density, Solution):
            density = density[-1] if snapshot.time is None else density.at(snapshot.time)
        tests.append(validator.histogram(density, snapshot).test)
    return Validation(tests)


class Validator:
    def __init__(self, count: int) -> None:
        if count < FEWEST_PARTICLES:
            raise InputError(f"particles.count: a validation needs at least {FEWEST_PARTICLES}.")
        self._count, self._subcells = count, dict[Space, Subcells]()

    def histogram(self, density: Density, snapshot: Snapshot) -> Histogram:
        space, comm = density.space, density.space.comm
        if snapshot.local.shape[1] != space.partition.dim:
            raise InputError("validate: the particles and the density differ in dimension.")
        if space not in self._subcells:
            about = np.clip(self._count / 50, 2000, 20_000) / (
                20 if space.partition.dim == 1 else 1
            )
            self._subcells[space] = Subcells(space, about)
        subcells = self._subcells[space]
        chances, counts = subcells.integrals(density.vector), subcells.count(snapshot.local)
        parts = comm.gather(
            (subcells.vertices.mean(1), chances, _errors(density, chances, subcells), counts)
        )

        def judge() -> Test:
            centres, chances, errors, counts = map(np.concatenate, zip(*parts or [], strict=True))
            order = np.lexsort(centres.T.astype(np.float32))  # as on any other number of ranks
            return compare(
                snapshot.time,
                centres[order],
                chances[order],
                errors[order],
                counts[order],
                self._count,
            )

        return Histogram(subcells, chances, counts / self._count, on_root(comm, judge))


def _errors(density: Density, chances: Floats, subcells: Subcells) -> Floats:
    """The error estimate, spread out: each cell has its part, and the rest goes with the mass."""
    estimate = density.estimate
    if estimate.error is None:
        return np.zeros_like(chances)
    rest = max(
        0.0, min(estimate.error, 1e3) - density.space.comm.allreduce(estimate.cell_errors.sum())
    )
    return estimate.cell_errors.repeat(subcells.per_cell) / subcells.per_cell + rest * np.abs(
        chances
    )
