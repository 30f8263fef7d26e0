"""Particles against densities: the one place where the two methods meet."""

from dataclasses import dataclass, replace

import numpy as np

from fpsolve.arrays import Floats, Ints
from fpsolve.errors import InputError
from fpsolve.parallel import on_root, one_thread
from fpsolve.spaces.histogram import Binned, Subcells
from fpsolve.spaces.mesh_space import MeshSpace
from fpsolve.spaces.product.space import ProductSpace
from fpsolve.spaces.space import Space
from fpsolve.tasks.density import Density, Solution, SteadyState
from fpsolve.tasks.ensemble import Ensemble, Snapshot
from fpsolve.tasks.events import Passage
from fpsolve.tasks.exits import Exits
from fpsolve.tasks.marginal_tests import FEWEST_FOR_SPREAD, MarginalBins, subcell_count
from fpsolve.validation.chi_square import Mean, Test, Validation, compare

FEWEST_PARTICLES = 100
MOST_GROUPS = 100_000


@dataclass(frozen=True, eq=False)
class Histogram:
    binned: list[Binned]  # on a mesh, or on each factor of a product
    test: Test


@one_thread()
def validate(
    solution: Solution | Density | Passage, particles: Ensemble | Snapshot | Exits
) -> Validation:
    """Test the particles' histograms against the densities, at each of the particles' times."""
    if isinstance(solution, Passage) and isinstance(particles, Exits):
        return Validation([Validator(particles.run.count).exits(solution, particles)])
    if not (
        isinstance(solution, Solution | Density) and isinstance(particles, Ensemble | Snapshot)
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
        self._count = count
        self._subcells: dict[Space, Subcells] = {}
        self._marginals: dict[Space, MarginalBins] = {}

    def exits(self, passage: Passage, exits: Exits) -> Test:
        """Where the particles left, and the mean and variance of when."""
        error, variance = min(passage.error_estimate or 0.0, 1.0), exits.std_time**2
        pairs = [(passage.splitting[name], share) for name, share in exits.splitting.items()]
        pairs.append((passage.killed, exits.killed))
        rows = np.array([(chance, error, round(share * self._count)) for chance, share in pairs])
        means = [
            Mean(passage.mean_time, error * passage.mean_time, exits.mean_time, passage.std_time**2)
        ]
        if self._count >= FEWEST_FOR_SPREAD and variance:
            # In logarithms, the law of a sample's variance is far less skewed.
            kurtosis = exits.fourth_moment / variance**2
            means.append(
                Mean(2 * passage.log_std_time, 2 * error, np.log(variance), max(kurtosis, 9) - 1)
            )
        centres = np.empty((0, passage.setting.region.dim))
        return replace(compare(None, centres, rows, self._count, means), task="passage")

    def histogram(self, density: Density, snapshot: Snapshot) -> Histogram:
        space, comm = density.space, density.space.comm
        if snapshot.local.shape[1] != space.equation.dim:
            raise InputError("validate: the particles and the density differ in dimension.")
        if isinstance(space, ProductSpace):
            if space not in self._marginals:
                self._marginals[space] = MarginalBins(space, self._count)
            others = _losses(density, snapshot), _means(density, snapshot)
            return Histogram(*self._marginals[space].compare(density, snapshot, *others))
        assert isinstance(space, MeshSpace)
        if space not in self._subcells:
            self._subcells[space] = Subcells(space, subcell_count(self._count, space.partition.dim))
        subcells = self._subcells[space]
        chances, counts = subcells.integrals(density.vector), subcells.count(snapshot.local)
        rows = np.column_stack([chances, _errors(density, chances, subcells), counts])
        parts = comm.gather(_in_groups(subcells, rows))

        def judge() -> Test:
            groups, sums = map(np.concatenate, zip(*parts or [], strict=True))
            sums = np.column_stack([np.bincount(groups, column) for column in sums.T])
            centres = sums[:, 4:] / sums[:, 3:4]
            order = np.lexsort(centres.T.astype(np.float32))  # so that rounding decides no tie
            rows = np.vstack([sums[order, :3], *_losses(density, snapshot)])
            means = _means(density, snapshot)
            return compare(snapshot.time, centres[order], rows, self._count, means)

        return Histogram([Binned(subcells, chances, counts / self._count)], on_root(comm, judge))


def _in_groups(subcells: Subcells, rows: Floats) -> tuple[Ints, Floats]:
    """Runs of subcells, which are compact, and few enough for one rank whatever the mesh.

    Gives their numbers, and this rank's sums of the rows, of ones and of the centres.
    """
    partition, each = subcells.space.partition, subcells.per_cell
    numbers = (partition.numbers[:, None] * each + np.arange(each)).ravel()
    length = -(-partition.cell_count * each // MOST_GROUPS)
    groups, starts = np.unique(numbers // length, return_index=True)
    columns = np.column_stack([rows, np.ones(len(rows)), subcells.vertices.mean(1)])
    return groups, np.add.reduceat(columns, starts)


def _losses(density: Density, snapshot: Snapshot) -> list[tuple[float, float, float]]:
    """For each way to be lost for good: its chance, the error of that, and its particles."""
    equation, error = density.setting.equation, min(density.error_estimate or 0.0, 1.0)
    names = [wall.name for wall in equation.exits if wall.reinject is None]
    pairs = [(density.absorbed[name], snapshot.absorbed.get(name, 0.0)) for name in names]
    if equation.kills:
        pairs.append((density.killed, snapshot.killed))
    return [(chance, error, round(share * snapshot.run.count)) for chance, share in pairs]


def _means(density: Density, snapshot: Snapshot) -> list[Mean]:
    """How often particles were reinjected, and how far they went round each period."""
    error, means = min(density.error_estimate or 0.0, 1.0), []
    if (density.time is None) != (snapshot.time is None):
        return []
    for name, (found, variance) in snapshot.passages.items():
        expected = density.flux.get(name, 0.0) * snapshot.window or density.absorbed.get(name, 0.0)
        # Rare passages are like Poisson's, even if none was seen.
        if expected < 0.1:
            variance = max(variance, expected)
        scale = max(expected, 1.0 if density.time else 0.0)
        means.append(Mean(expected, error * scale, found, variance))
    if isinstance(density, SteadyState) and snapshot.window:
        for axis in density.setting.region.periodic:
            expected = density.mean_velocity[axis] * snapshot.window
            means.append(Mean(expected, error * abs(expected), *snapshot.travels[axis]))
    return means


def _errors(density: Density, chances: Floats, subcells: Subcells) -> Floats:
    """The error estimate, spread out: each cell has its part, and the rest goes with the mass."""
    estimate = density.estimate
    if estimate.error is None:
        return np.zeros_like(chances)
    placed = density.space.comm.allreduce(estimate.cell_errors.sum())
    rest = max(0.0, min(estimate.error, 1e3) - placed)
    own = estimate.cell_errors.repeat(subcells.per_cell) / subcells.per_cell
    return own + rest * np.abs(chances)
