"""Adaptive integration of a formula over cells, however narrow its peaks are."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.meshing.cells import Cells, quadrature
from fpsolve.meshing.patches import Patches
from fpsolve.meshing.rules import Rule, rules
from fpsolve.parallel import Comm, maximum, together, total
from fpsolve.problem.formula import Formula
from fpsolve.problem.intervals import Interval

MOST_EXTRA_POINTS = 15_000_000
SMALLEST_PATCH = 1e-13  # along an edge, relative to the cell


class Integrand(Protocol):
    def __call__(self, points: Floats) -> Floats: ...

    def bounds(self, hulls: Floats) -> Interval: ...

    def require_finite(self, values: Floats, points: Floats) -> Floats: ...

    @property
    def seams(self) -> list[Formula]: ...


@dataclass(frozen=True, eq=False)
class Cubature:
    """Patches on which the rule of some degree integrates a function, and what it found there."""

    patches: Patches
    integrals: Floats
    errors: Floats
    lowest: Floats  # of the values at the rule's points
    highest: Floats
    volumes: Floats


def integrate(
    function: Integrand, cells: Cells, degree: int, tolerance: float, comm: Comm, floor: float = 0.0
) -> Cubature:
    """Split patches until the errors add up to `tolerance` of the integral, or the budget is spent.

    An error of `floor` is allowed besides. Each rank passes its own cells, and the patches do not
    depend on how those are shared out.
    """
    patches = Patches.whole(cells)
    with together(comm):
        table = _survey(function, patches, degree, 0.0)
    budget = MOST_EXTRA_POINTS // len(quadrature(cells.dim, degree)[1]) // 2
    while budget > 0:
        errors = np.where(patches.fractions > SMALLEST_PATCH**cells.dim, table[1], 0)
        size, error = total(comm, [np.abs(table[0]).sum(), errors.sum()])
        if error <= tolerance * size + floor:
            break
        # Those near the worst go first, so that a spent budget was spent where it counted.
        worst = maximum(comm, errors)
        chosen = errors >= worst / 10
        budget -= 5 + int(total(comm, chosen.sum()))
        if budget < 0:
            break
        halves = patches[chosen].split()
        negligible = (tolerance * size + floor) * 1e-5
        with together(comm):
            table = np.hstack([table[:, ~chosen], _survey(function, halves, degree, negligible)])
        patches = Patches.join([patches[~chosen], halves])
    return Cubature(patches, *table)


def _survey(function: Integrand, patches: Patches, degree: int, negligible: float) -> Floats:
    """The arrays of a `Cubature`, as the rows of a table."""
    table = np.empty((5, len(patches)))
    integrals, errors, lowest, highest, volumes = table

    def apply(rule: Rule) -> tuple[Floats, Floats]:
        values = function.require_finite(function(rule.points), rule.points)
        return values, np.vecdot(values, rule.weights)

    for rule in rules(patches, degree - 2, function.seams):
        errors[rule.patches] = apply(rule)[1]
    for rule in rules(patches, degree, function.seams):
        rows = rule.patches
        values, integrals[rows] = apply(rule)
        least, most, volume = values.min(1), values.max(1), rule.weights.sum(1)
        lowest[rows], highest[rows], volumes[rows] = least, most, volume
        errors[rows] = np.abs(integrals[rows] - errors[rows])
        share = volume / values.shape[1]
        matters = np.maximum(errors[rows], negligible) / share
        errors[rows] += share * _unseen(function, patches[rows], least, most, matters)
    return table


def _unseen(
    function: Integrand, patches: Patches, least: Floats, most: Floats, matters: Floats
) -> Floats:
    """By how much interval bounds promise far more than the points have seen, if that `matters`.

    Both rules can miss a peak or the corner of a step, but the bounds do not. They are loose, so a
    suspect is halved some times: looseness shrinks with the pieces, and a peak stays.
    """
    allowed = 4 * (most - least) + np.maximum(most, -least) / 2
    rows, result = np.arange(len(patches)), np.zeros(len(patches))
    for level in range(2 * patches.cells.dim + 1):
        if level:
            patches, rows = patches.split(), np.tile(rows, 2)
        low, high = function.bounds(patches.hulls())
        with np.errstate(invalid="ignore", over="ignore"):
            excess = np.maximum(high, most[rows]) - np.minimum(low, least[rows]) - allowed[rows]
            suspect = np.isfinite(excess) & (excess > matters[rows])
        patches, rows = patches[suspect], rows[suspect]
        if not len(rows):
            return result
    np.maximum.at(result, rows, excess[suspect])
    return result
