"""Z(n), the integral of exp(-n K) against the prior, by sequential Monte Carlo in log n."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.errors import InputError, place
from fpsolve.learning.volume_moves import Population
from fpsolve.learning.volume_surface import Surface

ISLAND, SCOUTS = 1024, 512  # points in a population
WARM_UP = 4  # rounds of moves on the prior
LEVELS = 100
LONGEST_STEP = 2.0
BLUR = 0.002  # the mean square of the rounding in n K at which a descent stops
FLOOR = 1e6  # n K stays near lambda if K has a zero


@dataclass(frozen=True)
class Ladder:
    """The values of log n that every population visits, and a few points from each."""

    log_n: Floats
    samples: list[Floats]
    blurred: bool  # whether rounding ended it


def scout(surface: Surface, rng: np.random.Generator) -> Ladder:
    """Descend with a small population, in steps that keep about two thirds of it."""
    population = _warm(surface, SCOUTS, rng)
    found = population.divergences
    _require_sound(population)
    scale = np.quantile(found[found > 0], 0.5) if (found > 0).any() else 1.0
    logs, samples, log_n = [], [], -np.log(max(scale, 1e-100)) - 1
    while len(logs) < LEVELS:
        _cool(population, log_n, len(logs) and log_n - logs[0])
        population.stir()
        if _blurred(population):
            return Ladder(np.array(logs), samples, True)
        _require_sound(population)
        logs.append(log_n)
        samples.append(population.points[:, :: SCOUTS // 32].T)
        spread = population.n * population.divergences.std()
        log_n += min(LONGEST_STEP, np.log1p(1.4 / (spread + 1e-9)))
    return Ladder(np.array(logs), samples, False)


def descend(surface: Surface, log_n: Floats, rng: np.random.Generator) -> Iterator[Floats]:
    """At each level until rounding in K shows: log Z, and n E[K], which is -d log Z / d log n."""
    population, log_z = _warm(surface, ISLAND, rng), 0.0
    for level in log_n:
        log_z += _cool(population, level, level - log_n[0])
        slope = population.stir()
        if _blurred(population):
            return
        _require_sound(population)
        yield np.array([log_z, slope])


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


def _blurred(population: Population) -> bool:
    surface, points = population.surface, population.points
    noise = population.n * (surface.values(points, population.rng) - population.divergences)
    return bool(np.fmin(noise**2, 1).mean() > BLUR)


def _require_sound(population: Population) -> None:
    surface, lowest = population.surface, population.divergences.argmin()
    least, point = population.divergences[lowest], population.points[:, lowest]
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
