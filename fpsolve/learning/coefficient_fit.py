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
from scipy.special import expit, ndtr

from fpsolve.arrays import Floats
from fpsolve.learning.coefficient_slopes import Slopes

CONFIDENCE = 0.99
SAMPLER_BIAS = 1e-3  # relative; of finite populations, and of Newton's last step
SHIFTS = np.sinh(np.linspace(-1, 3.6, 47)) * 4 + 1  # c, from -3.7 to 74
GAPS = np.geomspace(0.015, 1, 15)
TRANSIENTS = np.arange(-30.0, 31, 5)  # the t at which all other poles begin to fade
# The prior. Poles are fractions with small denominators, so very small gaps are rare.
STRENGTHS = np.array([0.6, 0.3, 0.1])  # the chance of each multiple of the second pole's term
ODD = 0.003  # the chance that K is not analytic, beside that of m = 1
TIE = 0.5  # the chance of each m, beside that of the one before
USUAL_GAP, USUAL_SHIFT = 0.15, 6.0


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
    chances: Floats  # of m = 1, 2, ..., and last that no whole m fits
    misfit: float  # the root mean square of the residuals, in standard errors
    curve: Curve


def fit(log_n: Floats, slopes: Slopes, dim: int) -> Fit:
    depth = log_n - log_n[0]
    means, slope, covariance = slopes
    # Where no curve of the family fits, the errors grow until one does.
    misfit = _weigh(depth, means, slope, covariance, dim)[-1]
    chances, centres, spreads, fitted, _ = _weigh(
        depth, means, slope, covariance * max(misfit, 1) ** 2, dim
    )
    best = chances.sum(1).argmax()
    value = max(float(np.average(centres[best], weights=chances[best])), 0.0)
    spreads = np.hypot(spreads, SAMPLER_BIAS * value) + 1e-9

    def surplus(width: float) -> float:
        upper = ndtr((value + width - centres) / spreads)
        lower = ndtr((value - width - centres) / spreads)
        return float((chances * (upper - lower)).sum()) - CONFIDENCE

    widest = np.abs(centres - value).max() + 4 * spreads.max()
    columns = np.array([means @ log_n, slope, np.sqrt(np.diag(covariance)), fitted])
    curve = Curve(*columns[:, columns[0].argsort()])
    return Fit(value, brentq(surplus, 0, widest), chances.sum(1), misfit, curve)


def _weigh(
    depth: Floats, means: Floats, slope: Floats, covariance: Floats, dim: int
) -> tuple[Floats, Floats, Floats, Floats, float]:
    """Each model's chance, and its mean and spread of lambda, by m; the best curve; its misfit."""
    t, means = depth[means.any(0)], means[:, means.any(0)]
    # The models lie along the axes (m, transient, gap, strength, shift), and then come the spans.
    orders, times, gaps, strengths, shifts = np.ix_(
        np.arange(dim + 1), TRANSIENTS, GAPS, np.arange(len(STRENGTHS)), SHIFTS
    )
    usual_gap = np.clip(0.3 * slope[-1], GAPS[0], USUAL_GAP)
    log_prior = np.log(STRENGTHS[strengths] / (1 + (usual_gap / gaps) ** 2))
    spacings = np.gradient(SHIFTS)  # a point of the grid stands for all the shifts around it
    log_prior = log_prior + np.log(spacings / (1 + ((shifts - 2) / USUAL_SHIFT) ** 2))
    # One more kind of model has any power of log n, as for a K that is not analytic.
    odd = orders == dim
    log_prior = log_prior + np.where(odd, np.log(ODD), orders * np.log(TIE))
    odd, orders, times, gaps, strengths, shifts = (
        each[..., None] for each in (odd, orders * ~odd, times, gaps, strengths, shifts)
    )
    second = gaps / np.expm1(gaps * (t + shifts))
    data = slope + orders * ((t + shifts) ** -1 @ means.T) + strengths * (second @ means.T)

    def outer(term: Floats) -> Floats:
        binned = term @ means.T
        return binned[..., :, None] * binned[..., None, :]

    # Terms of unknown size are integrated out, as noise of their shape.
    memory = np.exp(-np.abs(np.subtract.outer(means @ t, means @ t)) / 6)
    faded = np.minimum(gaps, 0.2) * np.exp(-gaps * t) / (1 + t / USUAL_SHIFT) ** orders  # over P
    noise = (
        covariance
        + memory * outer((slope[-1] + 0.1) / 2 * expit(0.3 * (times - t)))
        + outer(faded)
        + outer(0.3 * gaps * t * faded)  # d, between the points of its grid
        + outer(0.3 * orders * (t + 3) ** -2)  # and c
        + sum(outer(odd * 4.0**k / (t + 3) ** (1 + k)) for k in range(2))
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
    chances, centres, spreads = (each.reshape(dim + 1, -1) for each in found)
    return chances / chances.sum(), centres, spreads, slope - covariance @ pull, misfit
