"""The slope -d log Z / d log n over spans of log n, pooled from independent populations."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from fpsolve.arrays import Floats
from fpsolve.learning.volume import Bridge, Descent

FIRST_DEPTH = 6.0  # before this, many poles matter
LEVEL_SPANS, BRIDGE_SPANS = 8, 12
LEAST_CHANCE = 0.03  # of crossing a bridge; below it, the ratio is too noisy to be unbiased
MARGIN = 5.0  # in log n
LEAST_ERROR = 1e-4


class Slopes(NamedTuple):
    means: Floats  # (spans, levels): the weight of each level's slope in each span's
    values: Floats
    covariance: Floats


def measured(log_n: Floats, bridges: list[Bridge], runs: list[Descent]) -> Slopes:
    """From n E[K], which always works, and from the bridges, which are sharper where they do."""
    depth = log_n - log_n[0]
    log_z, slopes, ups, downs = (np.array(each) for each in zip(*runs, strict=True))
    log_z, slopes = log_z[:, : len(depth)], slopes[:, : len(depth)]
    # Weighted by Z, a stratum that only some of the populations found still counts in full.
    shares = np.exp(log_z - log_z.max(0))
    shares /= shares.sum(0)
    crowding = float((shares**2).sum(0).mean())
    levels, values = np.eye(len(depth)), (shares * slopes).sum(0)
    found = [_pooled(levels, values, slopes, depth, LEVEL_SPANS, crowding)]

    crossed = np.minimum(ups.mean(0), downs.mean(0)) > LEAST_CHANCE  # false for NaN
    # Newton's method feels rounding sooner than K does, and then fails more often one way.
    ends = [bridge.upper for bridge in bridges]
    crossed &= np.array(ends) < np.searchsorted(depth, depth[-1] - MARGIN)
    if crossed.any():
        lower, upper, *_, guess = (np.array(each)[crossed] for each in zip(*bridges, strict=True))
        ups, downs, lengths = ups[:, crossed], downs[:, crossed], depth[upper] - depth[lower]
        up, down = (shares[:, lower] * ups).sum(0), (shares[:, upper] * downs).sum(0)
        values = -(guess + np.log(up / down)) / lengths
        each = (downs / down - ups / up) / lengths  # to first order, and up to a constant
        windows = np.array([_trapezoid(depth, i, j) for i, j in zip(lower, upper, strict=True)])
        found.append(_pooled(windows, values, each, depth[lower], BRIDGE_SPANS, crowding))
    means, pooled, covariances = zip(*found, strict=True)
    return Slopes(np.vstack(means), np.concatenate(pooled), block_diag(*covariances))


def _trapezoid(depth: Floats, lower: int, upper: int) -> Floats:
    weights, halves = np.zeros(len(depth)), np.diff(depth[lower : upper + 1]) / 2
    weights[lower:upper] += halves
    weights[lower + 1 : upper + 1] += halves
    return weights / weights.sum()


def _pooled(
    windows: Floats, values: Floats, each: Floats, starts: Floats, spans: int, crowding: float
) -> Slopes:
    """Averages over spans that lengthen with the depth. `each` has each population's own values."""
    edges = np.linspace(FIRST_DEPTH**0.5, max(starts[-1], FIRST_DEPTH) ** 0.5, spans + 1)[:-1] ** 2
    members = np.searchsorted(edges, starts, side="right") - 1 == np.arange(spans)[:, None]
    members = members[members.any(1)]
    if not len(members):
        return Slopes(windows[:0], values[:0], np.empty((0, 0)))
    means = members / members.sum(1, keepdims=True)
    binned = (each - each.mean(0)) @ means.T
    # A few populations give a rough variance. That of single values is known from many more of
    # them, and what their correlation adds is pooled over the nearby spans.
    alone = means**2 @ each.var(0, ddof=1) + 1e-30
    apart = np.abs(np.subtract(*np.indices((len(means),) * 2)))
    nearby = np.exp(-((apart / 3) ** 2))
    variance = alone * np.maximum(nearby @ (binned.var(0, ddof=1) / alone) / nearby.sum(1), 1)
    scaled = binned / np.sqrt(variance)
    correlation = np.clip((scaled[:, 1:] * scaled[:, :-1]).sum() / scaled.size, 0, 0.8)
    errors = np.sqrt(variance * crowding + LEAST_ERROR**2)
    return Slopes(means @ windows, means @ values, np.outer(errors, errors) * correlation**apart)
