"""Lambda and m from the slope g(t) = -d log Z / dt, where t is log n.

The leading pole gives Z = exp(-lambda t) P(t), with P of degree m - 1, so that

    g = lambda - (m - 1) / (t + c) + O(t^-3).

A second pole, a gap d further on, adds a multiple of d / (exp(d (t + c)) - 1), which looks like
one more in m until t is well beyond 1 / d. Every m, c and d is weighed by its evidence, so that
the uncertainty holds what the data cannot tell apart.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr

from fpsolve.arrays import Floats

BINS = 14
FIRST_DEPTH = 6.0  # before this, many poles matter
CONFIDENCE = 0.99
SAMPLER_BIAS = 1e-3  # relative; of finite populations, and of Newton's last step
SHIFTS = np.sinh(np.linspace(-1, 3.6, 47)) * 4 + 1  # c, from -3.7 to 74
GAPS = np.geomspace(0.015, 1, 15)
TRANSIENTS = np.array([1, 1.5, 2.2, 3.3, 5, 7.5, 11])  # in t, the decay times of all other poles
# The prior. Poles are fractions with small denominators, so very small gaps are rare.
STRENGTHS = np.array([0.6, 0.3, 0.1])  # the chance of each multiple of the second pole's term
USUAL_GAP, USUAL_SHIFT = 0.2, 6.0


@dataclass(frozen=True)
class Curve:
    """The measured slope, averaged over spans of log n, with its standard error and the fit."""

    log_n: Floats
    slope: Floats
    error: Floats
    fitted: Floats


@dataclass(frozen=True)
class Fit:
    value: float
    uncertainty: float
    chances: Floats  # of m = 1, 2, ...
    misfit: float  # the root mean square of the residuals, in standard errors
    curve: Curve


def fit(log_n: Floats, log_z: Floats, slopes: Floats, dim: int) -> Fit:
    """`log_z` and `slopes` have a row for each independent population."""
    depth = log_n - log_n[0]
    means = _binning(depth)
    # Weighted by Z, a stratum that only some of the populations found still counts in full.
    shares = np.exp(log_z - log_z.max(0))
    shares /= shares.sum(0)
    slope = means @ (shares * slopes).sum(0)
    covariance = _covariance(slopes @ means.T, means, 1 / (means @ (shares**2).sum(0)))
    # Where no curve of the family fits, the errors grow until one does.
    misfit = _weigh(depth, means, slope, covariance, dim)[-1]
    chances, centres, spreads, fitted, _ = _weigh(
        depth, means, slope, covariance * max(misfit, 1) ** 2, dim
    )
    best = chances.sum(1).argmax()
    value = max(float(np.average(centres[best], weights=chances[best])), 0.0)
    spreads = np.hypot(spreads, SAMPLER_BIAS * value) + 1e-9

    def surplus(width: float) -> float:
        inside = ndtr((value + width - centres) / spreads) - ndtr(
            (value - width - centres) / spreads
        )
        return float((chances * inside).sum()) - CONFIDENCE

    widest = np.abs(centres - value).max() + 4 * spreads.max()
    curve = Curve(means @ log_n, slope, np.sqrt(np.diag(covariance)), fitted)
    return Fit(value, brentq(surplus, 0, widest), chances.sum(1), misfit, curve)


def _binning(depth: Floats) -> Floats:
    """The matrix that averages levels over spans, which lengthen with the depth."""
    first = max(FIRST_DEPTH, depth[-1] / 20)
    edges = np.linspace(first**0.5, depth[-1] ** 0.5, BINS + 1)[:-1] ** 2
    members = np.searchsorted(edges, depth, side="right") - 1 == np.arange(BINS)[:, None]
    members = members[members.any(1)]
    return members / members.sum(1, keepdims=True)


def _covariance(binned: Floats, means: Floats, populations: Floats) -> Floats:
    """Of the mean. A few populations give a rough variance, so it is pooled over nearby spans."""
    levels, apart = (means > 0).sum(1), np.abs(np.subtract(*np.indices((len(means),) * 2)))
    nearby = np.exp(-((apart / 3) ** 2))
    variance = nearby @ (binned.var(0, ddof=1) * levels) / nearby.sum(1) / levels + 1e-12
    scaled = (binned - binned.mean(0)) / np.sqrt(variance)
    correlation = np.clip((scaled[:, 1:] * scaled[:, :-1]).mean(), 0, 0.8)
    errors = np.sqrt(variance / populations)
    return np.outer(errors, errors) * correlation**apart


def _weigh(
    depth: Floats, means: Floats, slope: Floats, covariance: Floats, dim: int
) -> tuple[Floats, Floats, Floats, Floats, float]:
    """Each model's chance, and its mean and spread of lambda, by m; the best curve; its misfit."""
    t, means = depth[means.any(0)], means[:, means.any(0)]
    # The models lie along the axes (m, transient, gap, strength, shift), and then come the spans.
    orders, times, gaps, strengths, shifts = np.ix_(
        np.arange(dim), TRANSIENTS, GAPS, np.arange(len(STRENGTHS)), SHIFTS
    )
    log_prior = np.log(STRENGTHS[strengths] * gaps / (gaps + USUAL_GAP))
    log_prior = log_prior - np.log1p(((shifts - 2) / USUAL_SHIFT) ** 2) / 2 - np.log(times)
    orders, times, gaps, strengths, shifts = (
        each[..., None] for each in (orders, times, gaps, strengths, shifts)
    )
    second = gaps / np.expm1(gaps * (t + shifts))
    data = slope + orders * ((t + shifts) ** -1 @ means.T) + strengths * (second @ means.T)

    def outer(term: Floats) -> Floats:
        binned = term @ means.T
        return binned[..., :, None] * binned[..., None, :]

    # Terms of unknown size are integrated out, as noise of their shape.
    smooth = np.exp(-(np.subtract.outer(*[np.log(means @ t)] * 2) ** 2) / (2 * 0.3**2))
    noise = (
        covariance
        + smooth * outer(0.5 * np.exp(-t / times))
        + outer(np.minimum(gaps, 0.2) * np.exp(-gaps * t))
        + outer(4 * orders * (orders - 1) * (t + 3) ** -3)
    )
    inverse = np.linalg.inv(noise)
    precision = inverse.sum((-2, -1))
    centres = np.vecdot(inverse.sum(-1), data) / precision
    pulls = np.matvec(inverse, data - centres[..., None])
    square = np.vecdot(pulls, data - centres[..., None])
    evidence = log_prior - (square + np.linalg.slogdet(noise)[1] + np.log(precision)) / 2
    pull = pulls.reshape(-1, len(slope))[evidence.argmax()]
    misfit = float(np.sqrt(square.flat[evidence.argmax()] / (len(slope) - 1)))
    found = np.broadcast_arrays(np.exp(evidence - evidence.max()), centres, precision**-0.5)
    chances, centres, spreads = (each.reshape(dim, -1) for each in found)
    return chances / chances.sum(), centres, spreads, slope - covariance @ pull, misfit
