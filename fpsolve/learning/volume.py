"""Z(n), the integral of exp(-n K) against the prior, by sequential Monte Carlo in log n."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from fpsolve.arrays import Floats
from fpsolve.errors import InputError, place
from fpsolve.learning.volume_moves import Population, Whims
from fpsolve.learning.volume_surface import Surface

ISLAND, SCOUTS = 1024, 512  # points in a population
WARM_UP = 4  # rounds of moves on the prior
LEVELS = 80
LONGEST_STEP = 2.0
REACH = 0.15  # a bridge's length, as a part of log n
BLUR = 0.002  # the mean square of the rounding in n K at which a descent stops
LEAST_DEPTH = 15.0  # the range of log n in which K can show its order
FLOOR = 1e6  # n K stays near lambda if K has a zero


class Bridge(NamedTuple):
    """Two levels, and the dilation that takes the population of one close to that of the other.

    With Barker's chances of that move and of its reverse, Z(upper) / Z(lower) is
    exp(guess) E[up] / E[down], whatever the guess. The noise in that ratio does not grow with the
    length of the bridge, so it gives the slope of log Z far better than n E[K] does.
    """

    lower: int
    upper: int
    power: float
    shifts: Floats  # of the logarithms of the coordinates, by kind
    guess: float


@dataclass(frozen=True)
class Ladder:
    """The values of log n that every population visits, and a few points from each."""

    log_n: Floats
    bridges: list[Bridge]
    samples: list[Floats]
    slope: float  # n E[K], over the `late` levels


def late(levels: Floats) -> Floats:
    return levels[len(levels) // 4 :]


def deep(log_n: Floats) -> bool:
    return len(log_n) > 0 and log_n[-1] - log_n[0] >= LEAST_DEPTH


class Descent(NamedTuple):
    """NaN stands for a level that rounding kept the population from."""

    log_z: Floats
    slopes: Floats  # n E[K], which is -d log Z / d log n
    ups: Floats  # for each bridge
    downs: Floats


def scout(surface: Surface, rng: np.random.Generator) -> Ladder:
    """Descend with a small population, in steps that keep about two thirds of it."""
    population = _warm(surface, SCOUTS, rng)
    found = population.divergences
    scale = np.median(found[found > 0]) if (found > 0).any() else 1.0
    first = log_n = -np.log(max(scale, 1e-100)) - 1
    levels, sizes, samples, log_z = [], [], [], 0.0
    for _ in range(LEVELS):
        log_z += _cool(population, log_n, log_n - first)
        slope = population.stir()
        if not _resolved(population):
            break
        levels.append((log_n, log_z, _leverage(population), slope))
        sizes.append(population.log_sizes())
        samples.append(population.points[:, :: SCOUTS // 32].T.copy())
        spread = population.n * population.divergences.std()
        log_n += min(LONGEST_STEP, np.log1p(1.4 / (spread + 1e-9)))
    logs, log_zs, leverages, slopes = np.reshape(levels, (-1, 4)).T
    bridges = []
    for i, j in enumerate(np.searchsorted(logs, logs + REACH * leverages).tolist()):
        if j < len(logs) and leverages[i] > 1:
            power = 1 + (logs[j] - logs[i]) / leverages[i]
            shifts = np.nan_to_num(sizes[j] - power * sizes[i])
            bridges.append(Bridge(i, j, power, shifts, log_zs[j] - log_zs[i]))
    return Ladder(logs, bridges, samples, float(late(slopes).mean()) if levels else np.inf)


def descend(surface: Surface, ladder: Ladder, rng: np.random.Generator) -> Descent:
    population = _warm(surface, ISLAND, rng)
    log_z, ns = 0.0, np.exp(ladder.log_n)
    whims = [Whims.draw(surface, rng) for _ in ladder.bridges]
    found = Descent(*np.full((2, len(ns)), np.nan), *np.full((2, len(whims)), np.nan))
    for level, log_n in enumerate(ladder.log_n):
        log_z += _cool(population, log_n, log_n - ladder.log_n[0])
        slope = population.stir()
        if not _resolved(population):
            break
        found.log_z[level], found.slopes[level] = log_z, slope
        for i, (lower, upper, power, shifts, guess) in enumerate(ladder.bridges):
            if level == lower:
                move = population.dilated(power, shifts, ns[upper], whims[i])
                found.ups[i] = expit(move.log_ratios - guess).mean()
            elif level == upper:
                move = population.dilated(1 / power, -shifts / power, ns[lower], whims[i])
                found.downs[i] = expit(move.log_ratios + guess).mean()
    return found


def _leverage(population: Population) -> float:
    """How fast log K falls with the power of a dilation."""
    whims = Whims.draw(population.surface, population.rng)
    move = population.dilated(1.02, np.zeros_like(population.units), population.n, whims)
    valid = (move.log_ratios > -np.inf) & (move.divergences > 0) & (population.divergences > 0)
    falls = np.log(population.divergences[valid] / move.divergences[valid])
    return float(np.median(falls)) / 0.02 if valid.any() else 0.0


def _warm(surface: Surface, count: int, rng: np.random.Generator) -> Population:
    population = Population(surface, count, rng)
    for _ in range(WARM_UP):
        population.stir()
    return population


def _cool(population: Population, log_n: float, depth: float) -> float:
    """Go on to a larger n. Gives the change in log Z."""
    change = np.exp(log_n) - population.n
    population.n, population.depth = np.exp(log_n), depth
    return population.resample(-change * population.divergences)


def _resolved(population: Population) -> bool:
    """Whether K is still well above its rounding. If so, its least value must be zero."""
    surface, points, lowest = population.surface, population.points, population.divergences.argmin()
    noise = population.n * (surface.values(points, population.rng) - population.divergences)
    if np.mean(np.fmin(np.abs(noise), 1) ** 2) > BLUR:
        return False
    least, point = population.divergences[lowest], points[:, lowest]
    if least * population.n < -1:
        raise InputError(
            f"{surface.key}: K is {least:.6g} at {place(point)}, and a divergence is never "
            "negative. Correct it, or subtract its least value."
        )
    if least * population.n > FLOOR:
        raise InputError(
            f"{surface.key}: K has no zero in the region: its least value is about {least:.6g}, "
            f"near {place(point)}. Include a zero, or subtract the least value from a typed K."
        )
    return True
