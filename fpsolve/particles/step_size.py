"""Choosing a step whose bias is well below the sampling noise."""

import numpy as np

from fpsolve.arrays import Floats, spread
from fpsolve.errors import InputError
from fpsolve.meshing.boundary import boundary_points, point_labels
from fpsolve.meshing.cells import corners
from fpsolve.parallel import anywhere
from fpsolve.particles.dynamics import BlowUpError, Dynamics
from fpsolve.particles.philox import BLOCK
from fpsolve.particles.schedule import Schedule
from fpsolve.particles.start import Sampler
from fpsolve.particles.stepping import Leg
from fpsolve.particles.swarm import ALIVE, FATE, LIFE, PLACE, Stream, Swarm

BIAS = 0.2  # of the standard error of a mean over all the particles
FURTHEST_GUESS = 8  # the step is at most this many times shorter than one that was tried
MOST_HALVINGS = 60
PILOT_STEPS = 20_000  # the usual `most_steps`
MOST_PAIRS = 150  # of axes whose covariance is watched; beyond that, only neighbours are
LONG_LIFE = 30.0  # such pilots hardly die: their chance of having lived weighs them instead


def choose_step(
    dynamics: Dynamics,
    sampler: Sampler,
    times: Floats,
    schedule: Schedule,
    count: int,
    most_steps: int,
) -> float:
    """Halve the step on pairs of pilot paths that share their noise, until they agree.

    The pilots' own noise hides a bias as small as is wanted, so the last factor is extrapolated:
    at order 1, which walls and kinks leave, unless a higher one shows. Pilots stop after
    `most_steps`.
    """
    # Where one of a pair may leave and the other stay, the pilots are far noisier.
    equation = dynamics.equation
    more = 4 if equation.exits else 1
    blocks = max(16, min(more * count // 32 // BLOCK, 256 * more // (1 + equation.dim // 8)))
    start = dynamics.release(sampler, BLOCK * int(blocks), 0, Stream.PILOT)
    if equation.drains and not equation.homes:
        start.ledger[:, LIFE] = LONG_LIFE
    times = np.array(spread(times[times > 0].tolist(), 12))
    target = BIAS / np.sqrt(count)
    step = 2 * min(schedule.usual / 4, _longest_sensible(dynamics, count))
    previous, failure = None, "the bias does not shrink with the step"
    for _ in range(MOST_HALVINGS):
        step /= 2
        horizon = np.unique(np.minimum(times, most_steps * step))
        try:
            least, most = _bias(dynamics, start, schedule.legs(horizon, step))
        except BlowUpError as error:
            previous, failure = None, str(error)
            continue
        if previous is not None:
            gain = max(previous[0], 1e-300) / max(most, 1e-300)
            order = np.clip(np.log2(gain), 1, 2 if dynamics.heun else 1)
            most = min(most, max(least, previous[1] / 2))
            bias = most / (1 - 2**-order)
            wanted = step * min(1, (target / max(bias, 1e-300)) ** (1 / order))
            if wanted * FURTHEST_GUESS >= step:
                return float(f"{min(wanted, _longest_after_return(dynamics)):.2g}")
        previous = least, most
    raise InputError(f"particles: no step is short enough: {failure}. Is the drift singular there?")


def _longest_sensible(dynamics: Dynamics, count: int) -> float:
    """Steps that cross the domain would leave both paths uniform, and agreeing for that reason."""
    region, equation = dynamics.region, dynamics.equation
    widths = np.ptp(region.ends, axis=1)
    for axes, mesh in (part for part in region.meshes if part.mesh.dim > 1):
        volume = mesh.geometry.measures(corners(mesh.dim).mean(0, keepdims=True)).sum() / mesh.dim
        spans = mesh.boundary.spans
        area = np.sqrt(np.abs(np.linalg.det(spans @ spans.swapaxes(1, 2)))).sum()
        widths[axes] = np.minimum(widths[axes], 2 * mesh.dim * volume / (area + 1e-300))
    diffusivities = dynamics.diffusivities
    speeds = np.nan_to_num(np.abs(equation.velocity(region.scatter(256))), posinf=0).max(0)
    tilted = speeds > diffusivities / np.sqrt(count) / 10 / widths
    tilted |= bool(equation.exits) or equation.kills or equation.isotropic is None or equation.timed
    noisy = tilted & (diffusivities > 0)
    return float(((widths[noisy] / 4) ** 2 / (2 * diffusivities[noisy])).min(initial=np.inf))


def _longest_after_return(dynamics: Dynamics) -> float:
    """The rest of the step after a reinjection must not reach an exit again."""
    equation, region = dynamics.equation, dynamics.region
    homes = equation.homes
    if not homes:
        return np.inf
    points, normals = boundary_points(equation, region)
    numbers = [equation.walls.index(wall) for wall in equation.exits]
    exits = np.isin(point_labels(equation, region, points), numbers)
    offsets = points[exits] - np.array(homes)[:, None]
    # A box's few samples may all be far from the nearest point of their face.
    squares = np.vecdot(offsets, normals[exits]) ** 2
    for axes, _ in region.meshes:
        own = normals[exits][:, axes].any(1)
        squares[:, own] = (offsets[:, own][..., axes] ** 2).sum(-1)
    squares = np.where(squares > 0, squares, np.inf)
    with np.errstate(divide="ignore"):
        return float((squares / (40 * normals[exits] ** 2 @ dynamics.diffusivities)).min())


def _bias(dynamics: Dynamics, start: Swarm, plan: list[list[Leg]]) -> tuple[float, float]:
    """Bounds on the largest change in a mean, in standard deviations, if the step is halved."""
    coarse, fine = start.copy(), start.copy()
    least = most = 0.0
    lives = start.ledger[:, LIFE] if start.ledger.size else np.empty(0)
    weighs = anywhere(dynamics.comm, lives == LONG_LIFE)
    for legs in plan:
        dynamics.complete(coarse, legs, merged=2)
        dynamics.complete(fine, [Leg(leg.time, 2 * leg.steps, leg.length / 2) for leg in legs])
        # Every rank judges the same array, so the step does not depend on how many there are.
        both = np.stack([np.hstack(swarm.records()) for swarm in (coarse, fine)], axis=1)
        records = np.concatenate(dynamics.comm.allgather(both))
        values, squares = _statistics(dynamics, records, weighs)
        deviation = np.sqrt(np.maximum(squares - values[:, 1].mean(0) ** 2, 0))
        varies = deviation > 1e-7 * np.sqrt(squares)
        changes = (values[:, 0] - values[:, 1])[:, varies] / deviation[varies]
        mean, noise = np.abs(changes.mean(0)), changes.std(0) / np.sqrt(len(values))
        least = max(least, (mean - 3 * noise).max(initial=0))
        most = max(most, (mean + noise).max(initial=0))
    return least, most


def _statistics(dynamics: Dynamics, records: Floats, weighs: bool) -> tuple[Floats, Floats]:
    """Of each pilot: its life, first two moments and energy; and what it passed through.

    Also gives the mean of their squares among real particles.
    """
    equation, region = dynamics.equation, dynamics.region
    points, ledger = np.split(records, [region.dim], axis=-1)
    alive = ledger[..., FATE, None] == ALIVE if ledger.size else np.ones(1, bool)
    smooth = points.copy()
    for axis in region.periodic:
        angles = 2 * np.pi * points[..., axis] / region.periods[axis]
        smooth[..., axis] = np.cos(angles)
        smooth = np.concatenate([smooth, np.sin(angles)[..., None]], axis=-1)
    offsets = smooth - smooth[:, 1].mean(0)
    rows, columns = np.triu_indices(smooth.shape[-1])
    near = columns - rows < max(2, MOST_PAIRS // smooth.shape[-1])
    rows, columns = rows[near], columns[near]
    energies = np.nan_to_num(equation.energy(points))[..., None] * (not region.periodic)
    living = [offsets, offsets[..., rows] * offsets[..., columns], energies - energies[:, 1].mean()]
    weights = alive * np.ones_like(energies)
    if weighs:
        weights *= np.exp(np.minimum(ledger[..., LIFE, None] - LONG_LIFE, 0))
    found = np.concatenate([np.ones_like(energies), *living], axis=-1)
    passed = ledger[..., PLACE + region.dim :]
    if ledger.size and not equation.drains:
        travels = points + ledger[..., PLACE : PLACE + region.dim]
        passed = np.concatenate([passed, travels - travels[:, 1].mean(0)], axis=-1)
    # What few particles do is mostly noise to the pilots, and is no surer in the ensemble.
    found[..., 0] *= min(weights.sum(), (1 - weights).sum()) > 100
    found *= weights.sum() > 100
    passed = passed[..., (passed != 0).sum((0, 1)) > 100]
    values, squares = (np.concatenate([weights * found**n, passed**n], axis=-1) for n in (1, 2))
    return values, squares[:, 1].mean(0)
