"""Integrals against a density, to a tolerance, by shifted lattices in each part of a mixture."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fpsolve.arrays import Bools, Floats, Ints
from fpsolve.learning import lattice
from fpsolve.learning.annealing import Cloud
from fpsolve.learning.grid import Grid
from fpsolve.learning.mixture import Mixture
from fpsolve.learning.target import Target
from fpsolve.parallel import Comm, total

SHIFTS = 8
SAFETY = 5.0  # standard errors over the shifts, in an error estimate
AIM = 0.7  # of the tolerance, which other errors share
BLOCK = 4096
MOST_WORK = 2.5e9  # nodes times the terms at each
OVERHEAD = 40  # of a node of a lattice, in terms
GRID_FROM = 1e6  # nodes that lattices are expected to need
LIVE = 0.2  # the share of a grid's nodes that have weight, roughly
FLOOR = -45  # the log of the share of the mass below which a lattice's node is dropped

# Points (n, d) and their weights give weighted sums (f,).
type Sums = Callable[[Floats, Floats], Floats]
# Several sets of averages (s, f) give quantities (s, q), in units that the tolerance applies to.
type Measure = Callable[[Floats], Floats]


@dataclass(frozen=True, eq=False)
class Integral:
    log_mass: float
    averages: Floats
    errors: Floats  # of the log mass, and then of each quantity
    at_edge: float  # the share of the mass that is too near an edge to be resolved
    nodes: int

    @property
    def error(self) -> float:
        return float(self.errors.max()) + SAFETY * self.at_edge


def levels_for(mixture: Mixture, count: float) -> Ints:
    """For each part, the lattice that gives it about its share of `count` nodes."""
    return np.log2(np.maximum(mixture.shares * count, 16)).round().astype(np.int64)


def nodes(
    target: Target, mixture: Mixture, part: int, level: int, shift: int, block: slice = slice(None)
) -> tuple[Floats, Floats, Floats]:
    """The places and points of one shifted lattice, and the logarithms of their weights."""
    offset = np.random.default_rng([part, level, shift]).random(mixture.dim)
    places = mixture.place(part, lattice.lattice(level, offset, block))
    points, logs = target(places)
    logs += np.log(mixture.shares[part] / lattice.size(level)) - mixture.log_density(places)
    return places, points, logs


def rule(target: Target, mixture: Mixture, count: float, shift: int = 0) -> tuple[Floats, Floats]:
    """About `count` points over all the parts, and the logarithms of their weights."""
    levels = levels_for(mixture, count).tolist()
    found = [nodes(target, mixture, part, level, shift) for part, level in enumerate(levels)]
    return np.vstack([each[1] for each in found]), np.concatenate([each[2] for each in found])


def integrate(
    target: Target,
    cloud: Cloud,
    tolerance: float,
    comm: Comm,
    sums: Sums = lambda *_: np.empty(0),
    measure: Measure = lambda averages: averages,
    cost: int = 0,
) -> Integral:
    """By lattices, or by a grid where that is faster. `cost` counts the terms of `sums` at a point.

    Ranks share the nodes, and the result does not depend on how many they are.
    """
    job = _Job(target, cloud, tolerance, comm, sums, measure, cost)
    tried = False
    for found in job.on_lattices():
        excess = found.errors.max() / (AIM * tolerance)
        if not tried and excess > 2 and found.nodes * excess > GRID_FROM:
            tried = True
            if better := job.on_grids(found, job.work * excess * 2):
                return better
    return found


@dataclass(eq=False)
class _Job:
    """Its totals are the mass, the mass at the edges, and then the `sums`."""

    target: Target
    cloud: Cloud
    tolerance: float
    comm: Comm
    sums: Sums
    measure: Measure
    cost: int
    work: float = 0.0  # so far

    def on_lattices(self) -> Iterator[Integral]:
        """Ever better ones, up to the tolerance or the budget. The parts that err most refine."""
        mixture, aim, comm = self.cloud.mixture, AIM * self.tolerance, self.comm
        price = self.target.cost + self.cost + len(mixture) / 4 + OVERHEAD
        levels, stale = levels_for(mixture, 1000 * mixture.dim), np.arange(len(mixture))
        table = np.zeros((len(mixture), SHIFTS, self._width))
        while len(stale):
            mine = np.zeros_like(table[stale])
            for job in range(comm.rank, len(stale) * SHIFTS, comm.size):
                index, shift = divmod(job, SHIFTS)
                chosen = int(stale[index])
                mine[index, shift] = self._lattice(chosen, int(levels[chosen]), shift)
            table[stale] = total(comm, mine)
            sizes = SHIFTS * 2**levels
            self.work += price * float(sizes[stale].sum())
            whole = table.mean(1).sum(0)
            # A small step along each shift's deviation: a whole one may leave what is defined.
            with np.errstate(all="ignore"):
                moved = [self._quantities(whole + (part - part.mean(0)) / SHIFTS) for part in table]
                variances = np.nan_to_num(np.var(moved, axis=1, ddof=1) * SHIFTS, nan=1, posinf=1)
            errors = SAFETY * np.sqrt(variances.sum(0))
            yield self._result(whole, errors, int(sizes.sum()))
            if errors.max() <= aim:
                return
            blame = variances[:, errors > aim].sum(1)
            stale = _worst(blame * (levels < lattice.HIGHEST_LEVEL), sizes, blame.sum())
            stride = 2 if errors.max() > 3 * self.tolerance and self.work < MOST_WORK / 8 else 1
            stale = stale[self.work + price * (sizes[stale] << stride).cumsum() <= MOST_WORK]
            levels[stale] = np.minimum(levels[stale] + stride, lattice.HIGHEST_LEVEL)

    def on_grids(self, rough: Integral, worth: float) -> Integral | None:
        """None, if they take more work than they are `worth`, or do not sharpen `rough`."""
        grid = Grid.resolving(self.target, self.cloud, self.tolerance)
        price = self.target.cost + self.cost * LIVE + OVERHEAD / 4
        best: Integral | None = None
        limit = min(self.work + worth, MOST_WORK)
        if grid is None or self.work + price * (grid.size + grid.finer().size) > limit:
            return None
        seen = [np.exp(rough.log_mass - self.cloud.log_mass) * np.array([1, 0, *rough.averages])]
        while self.work + price * grid.size <= MOST_WORK:
            self.work += price * grid.size
            mine = np.zeros((grid.counts[0], self._width))
            for index in range(self.comm.rank, len(mine), self.comm.size):
                # What is dropped has at most 1e-4 of the tolerance, in all.
                floor = np.log(1e-4 * self.tolerance / grid.size)
                mine[index] = sum(self._totals(*block, floor) for block in grid.slab(index))
            whole = total(self.comm, mine).sum(0)
            seen.append(whole)
            if len(seen) > 2:
                # Together, since a relative quantity takes its unit from all that are measured.
                known, *_, last, now = self._quantities(np.array(seen))
                gaps = np.abs(now - last) + 1e-3 * self.tolerance
                agrees = (np.abs(now - known) <= rough.errors + gaps + self.tolerance).all()
                useful = agrees and gaps.max() < rough.errors.max()
                best = self._result(whole, gaps, grid.size) if useful else None
                if gaps.max() <= AIM * self.tolerance:
                    break
            grid = grid.finer()
        return best

    @cached_property
    def _width(self) -> int:
        return 2 + len(self.sums(self.cloud.points[:1], np.ones(1)))

    def _lattice(self, part: int, level: int, shift: int) -> Floats:
        found = np.zeros(self._width)
        for start in range(0, lattice.size(level), BLOCK):
            block = slice(start, start + BLOCK)
            places, points, logs = nodes(self.target, self.cloud.mixture, part, level, shift, block)
            found += self._totals(points, logs, FLOOR, self.target.chart.at_edge(places, points))
        return found

    def _totals(
        self, points: Floats, logs: Floats, floor: float, at_edge: Bools | None = None
    ) -> Floats:
        seen = logs > self.cloud.log_mass + floor
        weights = np.exp(np.minimum(logs[seen] - self.cloud.log_mass, 300))
        edge = 0.0 if at_edge is None else weights @ at_edge[seen]
        return np.concatenate([[weights.sum(), edge], self.sums(points[seen], weights)])

    def _quantities(self, totals: Floats) -> Floats:
        return np.column_stack([np.log(totals[:, 0]), self.measure(totals[:, 2:] / totals[:, :1])])

    def _result(self, whole: Floats, errors: Floats, count: int) -> Integral:
        log_mass = self.cloud.log_mass + float(np.log(whole[0]))
        rounding = 4e-16 * (abs(log_mass) + 10)
        averages, at_edge = whole[2:] / whole[0], float(whole[1] / whole[0])
        return Integral(log_mass, averages, errors + rounding, at_edge, count)


def _worst(blame: Floats, sizes: Ints, whole: float) -> Ints:
    """The parts that remove most of the variance for the least work, the best first."""
    order = np.argsort(-blame / sizes, kind="stable")
    if blame.sum() < whole / 4:  # the rest is in parts that are at their finest
        return order[:0]
    return order[: 1 + np.searchsorted(blame[order].cumsum(), 0.85 * blame.sum())]
