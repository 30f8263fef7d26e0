"""Pearson's test of one histogram against one density."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import special

from fpsolve.arrays import Floats, Ints
from fpsolve.meshing.bisection import bisect

LEAST_EXPECTED = 20  # particles in a bin, for the chi-square law to hold far into its tail
MOST_BINS = 128  # more would drown a smooth discrepancy in their noise
FALSE_ALARMS = 1e-3  # for all the tests of a run together


@dataclass(frozen=True)
class Test:
    task: str
    time: float | None  # of a transient
    bins: int
    p_value: float
    sampling_p_value: float  # with no allowance for the density's error; uniform if all is right
    total_variation: float


class Mean(NamedTuple):
    """Of a number that each particle has."""

    expected: float
    error: float  # of that
    found: float
    variance: float


def compare(
    time: float | None,
    centres: Floats,
    rows: Floats,
    count: int,
    means: Sequence[Mean] = (),
) -> Test:
    """Each subcell has a centre, and a row: the density's integral, its error, the particles.

    Rows beyond the centres are ways to be lost. The `means` are tested too, by Bonferroni's rule.
    """
    labels = _bins(centres, np.maximum(rows[:, 0], 0), count)
    chances, errors, found = (np.bincount(labels, each) for each in rows.T)
    expected = count * np.maximum(chances, LEAST_EXPECTED / 2 / count)
    statistic = ((found - expected) ** 2 / expected).sum()
    freedom = max(len(found) - 1, 1)
    # A density that is wrong by `errors` makes the law noncentral, by at most this.
    noncentrality = min(((count * errors) ** 2 / expected).sum(), 1e9)
    sampling = special.chdtrc(freedom, statistic)
    allowed = max(sampling, 1 - special.chndtr(statistic, freedom, noncentrality))
    variation = np.abs(found / count - chances).sum() / 2
    for mean in means:
        gap, noise = abs(mean.found - mean.expected), np.sqrt(mean.variance / count) + 1e-300
        sampling = min(sampling, 2 * special.ndtr(-gap / noise))
        allowed = min(allowed, 2 * special.ndtr(-max(gap - mean.error, 0) / noise))
    allowed, sampling = (min(1.0, float(p) * (1 + len(means))) for p in (allowed, sampling))
    task = "steady" if time is None else "transient"
    return Test(task, time, len(found), allowed, sampling, float(variation))


def combined(tests: Sequence[Test]) -> Test:
    """Several of one density as one, by Bonferroni's rule."""
    return replace(
        tests[0],
        bins=sum(test.bins for test in tests),
        p_value=min(1.0, len(tests) * min(test.p_value for test in tests)),
        sampling_p_value=min(1.0, len(tests) * min(test.sampling_p_value for test in tests)),
        total_variation=max(test.total_variation for test in tests),
    )


def _bins(centres: Floats, chances: Floats, count: int) -> Ints:
    """Compact groups of subcells with about equal chances, made without a look at the particles."""
    living, losses = chances[: len(centres)], len(chances) - len(centres)
    parts = int(np.clip(round(count * living.sum()) // (2 * LEAST_EXPECTED), 2, MOST_BINS))
    labels = np.append(bisect(centres, living, parts), parts + np.arange(losses))
    parts += losses
    # Labels that are close in number are close in space, so a thin bin joins the next.
    merged, current, filled = np.zeros(parts, np.int64), 0, 0.0
    for label, chance in enumerate(np.bincount(labels, chances, parts)):
        merged[label] = current
        filled += chance
        if filled * count >= LEAST_EXPECTED:
            current, filled = current + 1, 0.0
    return np.minimum(merged, max(current - 1, 0))[labels]


@dataclass(frozen=True)
class Validation:
    tests: list[Test]

    @property
    def threshold(self) -> float:
        """Bonferroni's bound holds for frames that share their particles too."""
        return FALSE_ALARMS / len(self.tests)

    @property
    def passed(self) -> bool:
        return all(test.p_value >= self.threshold for test in self.tests)
