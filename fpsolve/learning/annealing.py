"""Fitting a mixture to a density, however sharp, curved or many-peaked that is."""

from dataclasses import dataclass

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.errors import InputError
from fpsolve.learning.mixture import Mixture
from fpsolve.learning.target import Target
from fpsolve.problem.formula import Formula

MOST_PARTS = 64
MOST_STAGES = 200
MOST_PEAKS = 100
KEPT = 0.4  # of the effective sample, by one step of cooling
WARM = 0.3  # the guard's power, against the present one
SOFT = 0.6  # the mixture is fitted at so much of the power, so that it covers the tails
SCAN_WORK = 2e7  # terms of the energy, in the scan for starts


@dataclass(frozen=True, eq=False)
class Cloud:
    """Points from a mixture, weighted so that they stand for the target."""

    mixture: Mixture
    points: Floats
    heights: Floats  # the log density in the chart
    weights: Floats  # they add up to 1
    log_mass: float  # of the target, roughly


def fit(target: Target) -> Cloud:
    """Cool from a broad law to the target, and then add the peaks that this has lost."""
    dim, generator = target.chart.dim, np.random.default_rng(0)
    scales = np.diag(np.where(target.chart.finite, 1.0, 3.0))
    broad = Mixture(np.ones(1), np.zeros((1, dim)), scales[None])
    scan = broad.draw(generator, int(np.clip(SCAN_WORK / target.cost, 4000, 10_000 * dim)))
    heights = target(scan)[1]
    if not np.isfinite(heights).any():
        raise InputError(
            f"{target.key}: the density is zero at all of {len(scan):,} points spread over the "
            "support. Narrow the support to where it is not, or mend the formulas."
        )
    cloud, mixture, guard = _cool(target, broad, broad, broad, 0.0, generator)
    if isinstance(target.energy, Formula) and target.energy.constant is None:
        count = int(np.clip(2e5 / target.cost, 24, 250))
        order = np.argsort(-heights)[: np.isfinite(heights).sum()]
        starts = scan[np.union1d(order[:count], generator.choice(order, count))]
        if (wider := _with_peaks(mixture, cloud.log_mass, *target.peaks(starts))) is not mixture:
            cloud = _cool(target, broad, wider, guard, 1.0, generator)[0]
    return cloud


def _cool(
    target: Target,
    broad: Mixture,
    mixture: Mixture,
    guard: Mixture,
    power: float,
    generator: np.random.Generator,
) -> tuple[Cloud, Mixture, Mixture]:
    """Follow broad^(1 - power) target^power up to the power 1, and refit there.

    Faint arms of the density are strong when it is warm, so a warmer mixture stays as a `guard`.
    """
    dim = target.chart.dim
    settled, history = 0, []
    for _ in range(MOST_STAGES):
        history.append((power, mixture))
        guard = next((old for warmth, old in reversed(history) if warmth < WARM * power), guard)
        proposal = mixture.evened() + guard.widened(1.2, 0.15) + mixture.merged().widened(2, 0.05)
        places = proposal.draw(generator, 1000 + 500 * dim + 40 * (dim + 2) * len(mixture))
        points, heights = target(places)
        if not (seen := np.isfinite(heights)).any():
            continue
        base, drawn = broad.log_density(places[seen]), proposal.log_density(places[seen])
        count, places, heights = len(places), places[seen], heights[seen]
        logs, gain = base - drawn, heights - base
        weights = _normalised(logs + SOFT * power * gain)
        uneven = weights.max() * count > 4 * 1.15**dim
        poor = power > 0 and (uneven or 1 / (weights @ weights) < 0.75 * 0.93**dim * count)
        if power == 1:
            settled += 1
        if power == 1 and (settled > 8 or (settled > 1 and not poor)):
            break
        if poor and len(mixture) < MOST_PARTS:
            blame = mixture.memberships(places) @ weights**3
            most = min(MOST_PARTS - len(mixture), 1 + len(mixture) // 3)
            mixture = mixture.split(np.argsort(-blame)[:most])
        power = _next_power(logs, SOFT * gain, power)
        weights = _normalised(logs + SOFT * power * gain)
        for _ in range(3):
            mixture = mixture.refitted(places, weights)
        # Parts that a warmer density needed only slow the lattices down.
        single = mixture.merged()
        if (
            len(mixture) > 1
            and weights @ (mixture.log_density(places) - single.log_density(places)) < 0.02 * dim
        ):
            mixture = single
    else:
        if not seen.any():
            raise InputError(
                f"{target.key}: the density is zero on nearly all of the support. Narrow the "
                "support to where it is not."
            )
    logs = heights - drawn
    log_mass = logs.max() + np.log(np.exp(logs - logs.max()).sum() / count)
    cloud = Cloud(proposal, points[seen], heights, _normalised(logs), float(log_mass))
    return cloud, mixture, guard


def _normalised(logs: Floats) -> Floats:
    weights = np.exp(logs - logs.max())
    return weights / weights.sum()


def _next_power(logs: Floats, gain: Floats, power: float) -> float:
    before = _normalised(logs + power * gain)

    def keeps(step: float) -> bool:
        # The overlap of the two laws, which the mixture's own faults do not blur.
        ratios = np.exp(np.minimum(step * (gain - gain[before.argmax()]), 300))
        return bool((before @ ratios) ** 2 >= KEPT * (before @ ratios**2))

    if keeps(1 - power):
        return 1.0
    low, high = -200.0, np.log(1 - power)
    for _ in range(14):
        middle = (low + high) / 2
        low, high = (middle, high) if keeps(np.exp(middle)) else (low, middle)
    return min(1.0, power + max(float(np.exp(low)), power / 10))


def _with_peaks(
    fitted: Mixture, log_mass: float, places: Floats, heights: Floats, factors: Floats
) -> Mixture:
    """The mixture, with a part on each peak that has mass and is seldom drawn."""
    mixture = fitted
    volumes = np.linalg.slogdet(factors)[1] + mixture.dim * np.log(2 * np.pi) / 2
    masses = heights + volumes
    for peak in np.argsort(-masses):
        if masses[peak] < log_mass - 25 or len(mixture) >= len(fitted) + MOST_PEAKS:
            break
        # What the mixture gives to the peak's neighbourhood, against what is due to it.
        given = mixture.log_density(places[peak, None])[0] + volumes[peak]
        if given < min(masses[peak] - log_mass, 0) - 3 - np.log(len(mixture)):
            share = np.array([1 / len(mixture)])
            mixture += Mixture(share, places[peak, None], factors[peak, None])
            log_mass = np.logaddexp(log_mass, masses[peak])
    return mixture
