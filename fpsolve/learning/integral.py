"""Integrals against a density, by shifted lattices in each part of a mixture, to a tolerance."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fpsolve.arrays import Floats, Ints
from fpsolve.learning import lattice
from fpsolve.learning.annealing import Cloud
from fpsolve.learning.mixture import Mixture
from fpsolve.learning.target import Target
from fpsolve.parallel import Comm, total

SHIFTS = 8
SAFETY = 5.0  # standard errors over the shifts, in an error estimate
AIM = 0.7  # of the tolerance, which other errors share
BLOCK = 4096
MOST_NODES = 40_000_000
MOST_WORK = 2.5e9  # nodes times the terms at each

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
    """The parts that err most get finer lattices. `cost` counts the terms of `sums` at a point.

    Ranks share the lattices, and the result does not depend on how many they are.
    """
    mixture = cloud.mixture
    budget = min(MOST_NODES, MOST_WORK / (target.cost + cost + len(mixture) / 4 + 20))
    levels, stale = levels_for(mixture, 1000 * mixture.dim), np.arange(len(mixture))
    width = 2 + len(sums(cloud.points[:1], np.ones(1)))
    table, spent = np.zeros((len(mixture), SHIFTS, width)), 0

    def one(part: int, shift: int) -> Floats:
        found, level = np.zeros(width), int(levels[part])
        for start in range(0, lattice.size(level), BLOCK):
            block = slice(start, start + BLOCK)
            places, points, logs = nodes(target, mixture, part, level, shift, block)
            seen = logs > cloud.log_mass - 45
            weights, points = np.exp(np.minimum(logs[seen] - cloud.log_mass, 300)), points[seen]
            found[:2] += weights.sum(), weights @ target.chart.at_edge(places[seen], points)
            found[2:] += sums(points, weights)
        return found

    def quantities(totals: Floats) -> Floats:
        return np.column_stack([np.log(totals[:, 0]), measure(totals[:, 2:] / totals[:, :1])])

    while True:
        mine = np.zeros((len(stale), SHIFTS, width))
        for job in range(comm.rank, len(stale) * SHIFTS, comm.size):
            mine[divmod(job, SHIFTS)] = one(int(stale[job // SHIFTS]), job % SHIFTS)
        table[stale] = total(comm, mine)
        sizes = SHIFTS * 2**levels
        spent += int(sizes[stale].sum())
        whole = table.mean(1).sum(0)
        # A small step along each shift's deviation, since a whole one may leave what is defined.
        with np.errstate(all="ignore"):
            moved = [quantities(whole + (part - part.mean(0)) / SHIFTS) for part in table]
            variances = np.nan_to_num(np.var(moved, axis=1, ddof=1) * SHIFTS, nan=1, posinf=1)
        errors = SAFETY * np.sqrt(variances.sum(0))
        if errors.max() <= AIM * tolerance:
            break
        blame = variances[:, errors > AIM * tolerance].sum(1)
        stale = _worst(blame * (levels < lattice.HIGHEST_LEVEL), sizes, blame.sum())
        stride = 1 + int(errors.max() > 3 * tolerance and spent < budget / 8)
        stale = stale[spent + (sizes[stale] << stride).cumsum() <= budget]
        if not len(stale):
            break
        levels[stale] = np.minimum(levels[stale] + stride, lattice.HIGHEST_LEVEL)
    log_mass = cloud.log_mass + float(np.log(whole[0]))
    rounding = 4e-16 * (abs(log_mass) + 10)
    averages, at_edge = whole[2:] / whole[0], float(whole[1] / whole[0])
    return Integral(log_mass, averages, errors + rounding, at_edge, int(sizes.sum()))


def _worst(blame: Floats, sizes: Ints, whole: float) -> Ints:
    """The parts that remove most of the variance for the least work, the best first."""
    order = np.argsort(-blame / sizes, kind="stable")
    if blame.sum() < whole / 4:  # the rest is in parts that are at their finest
        return order[:0]
    return order[: 1 + np.searchsorted(blame[order].cumsum(), 0.85 * blame.sum())]
