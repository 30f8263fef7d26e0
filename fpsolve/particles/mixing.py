"""How long particles must run, found by pilots where no density tells it."""

import math

import numpy as np

from fpsolve.arrays import Floats, Ints
from fpsolve.errors import InputError
from fpsolve.meshing.beyond import NEAREST, look_beyond
from fpsolve.meshing.cut import Cut
from fpsolve.meshing.region import Region
from fpsolve.particles.attractors import rest_points
from fpsolve.particles.dynamics import BlowUpError, Dynamics
from fpsolve.particles.start import Sampler, Uniforms, plain_uniforms
from fpsolve.particles.stepping import Leg
from fpsolve.particles.swarm import ALIVE, FATE, WHEN, Stream, Swarm
from fpsolve.problem.equation import Equation

PILOTS = 4096
MOST_WORK = 6e9  # steps of one coordinate
MEMORY = 0.15  # the correlation below which a pilot has forgotten where it was


def own_time(equation: Equation, region: Region, points: Floats, crossing: float = np.inf) -> float:
    """In which the drift changes, or noise crosses the domain: no step is longer."""
    points = points[:: 1 + len(points) * region.dim**2 // 500_000]
    stiffness = np.abs(np.nan_to_num(equation.drift.jacobian(points))).max((1, 2))
    if np.isinf(crossing):
        widths = np.ptp(region.ends, axis=1)
        diffusivities = np.maximum(equation.diffusivities(points), 1e-300)
        crossing = float((widths**2 / diffusivities).min()) / 10
    found = min(1 / max(np.median(stiffness), 1e-300), crossing)
    return float(found) if found < 1e290 else 1.0


def typical_exit_time(dynamics: Dynamics, sampler: Sampler, step: float) -> float:
    """The mean over a few pilots."""
    swarm, now, steps = dynamics.release(sampler, PILOTS // 16, 0, Stream.PILOT), 0.0, 16
    while steps * PILOTS // 16 * dynamics.region.dim < MOST_WORK / 8:
        dynamics.complete(swarm, [Leg(now, steps, step)])
        now, steps = now + steps * step, 2 * steps
        ledger = np.concatenate(dynamics.comm.allgather(swarm.records()[1]))
        if (ledger[:, FATE] != ALIVE).all():
            return max(float(ledger[:, WHEN].mean()), step / 100)
    raise InputError(
        f"particles: {(ledger[:, FATE] == ALIVE).mean():.0%} of them had not left by "
        f"t = {now:.3g}, so the passage is too slow for particles alone."
    )


def mixing_time(dynamics: Dynamics, sampler: Sampler, step: float | None) -> float:
    """In which pilots forget where they were, and those from other starts become like them.

    The others start at the drift's points of rest, so a barrier that none crosses does not hide.
    """
    equation, region = dynamics.equation, dynamics.region
    starts = sampler(np.arange(PILOTS // 2), plain_uniforms())
    with np.errstate(all="ignore"):
        others = rest_points(equation, region, loosely=True)
        others = others[np.abs(others).max(1) < 1e9]
    if not len(others):
        others = region.scatter(PILOTS // 2) if region.bounded else starts
    points = np.stack([starts, np.resize(others, starts.shape)], axis=1).reshape(PILOTS, -1)

    def both(particles: Ints, _: Uniforms) -> Floats:
        return points[particles % PILOTS]

    length = step or min(own_time(equation, region, each) for each in (starts, others)) / 10
    swarm, steps, before = dynamics.release(both, PILOTS, 0, Stream.PILOT), 8, None
    while steps * PILOTS * region.dim < MOST_WORK / 2:
        try:
            dynamics.complete(swarm, [Leg(0.0, steps, length)])
        except BlowUpError as error:
            if step is not None or length < 1e-6 * own_time(equation, region, starts):
                raise InputError(f"particles.step: {error}. Give a shorter step.") from None
            swarm = dynamics.release(both, PILOTS, 0, Stream.PILOT)
            length, before = length / 4, None
            continue
        now = _features(dynamics, swarm)
        if before is not None and _have_mixed(before, now):
            _require_held(dynamics, swarm)
            return steps * length
        before, steps = now, 2 * steps
    raise InputError(
        f"steady: by t = {steps * length:.3g}, particles had not forgotten their start. A barrier "
        "is too high for particles alone, or there is no steady state. Use [transient]."
    )


def _require_held(dynamics: Dynamics, swarm: Swarm) -> None:
    """A plateau may hold much, or all, although no pilot has climbed onto it."""
    points, ends = _positions(dynamics, swarm), dynamics.region.ends
    reached = np.column_stack([points.min(0), points.max(0)])
    apart = np.abs(reached - ends) > NEAREST * np.ptp(points, axis=0)[:, None]
    sides = dynamics.region.shrinkable & apart
    cut = Cut(np.where(sides, reached, ends), sides, np.eye(len(ends)), ends)
    beyond = look_beyond(dynamics.equation, cut, 0.0, np.inf)
    if beyond.endless or beyond.factors.max(initial=0) > PILOTS / 100:
        raise InputError(
            "steady: far from where the particles settle, the drift no longer holds them, so much "
            "mass lies there, or there is no steady state. Narrow the box, or use [transient]."
        )


def _positions(dynamics: Dynamics, swarm: Swarm) -> Floats:
    """Of the pilots of all ranks."""
    return np.concatenate(dynamics.comm.allgather(swarm.records()[0]))


def _features(dynamics: Dynamics, swarm: Swarm) -> Floats:
    """Of every pilot: its coordinates and their squares, or round a period a cosine and a sine."""
    points = _positions(dynamics, swarm)
    periods = dynamics.region.periods
    angles = 2 * np.pi * points / np.where(periods, periods, 1)
    squares = (points - points.mean(0)) ** 2
    return np.hstack(
        [np.where(periods, np.cos(angles), points), np.where(periods, np.sin(angles), squares)]
    )


def _have_mixed(before: Floats, now: Floats) -> bool:
    scales = np.maximum(before.std(0), now.std(0)) + 1e-300
    first, second = ((each - now.mean(0)) / scales for each in (before, now))
    gaps = [first.mean(0), (second[::2] - second[1::2]).mean(0) / math.sqrt(2)]
    return bool(
        np.abs((first * second).mean(0)).max() < MEMORY
        and np.abs(gaps).max() < 4.5 * math.sqrt(2 / PILOTS)
    )
