"""Choosing a step whose bias is well below the sampling noise."""

from collections import deque
from dataclasses import replace

import numpy as np

from fpsolve.arrays import Floats, spread
from fpsolve.errors import InputError
from fpsolve.meshing.cells import corners
from fpsolve.particles.dynamics import BlowUpError, Dynamics, Stream, Swarm, legs
from fpsolve.particles.philox import BLOCK
from fpsolve.particles.start import Sampler

BIAS = 0.2  # of the standard error of a mean over all the particles
FURTHEST_GUESS = 8  # the step is at most this many times shorter than one that was tried
MOST_HALVINGS = 60


def choose_step(
    dynamics: Dynamics, sampler: Sampler, times: Floats, count: int, most_steps: int = 20_000
) -> float:
    """Halve the step on pairs of pilot paths that share their noise, until they agree.

    The pilots' own noise hides a bias as small as is wanted, so the last factor is extrapolated:
    at order 1, which walls and kinks leave, unless a higher one shows. Pilots stop after
    `most_steps`.
    """
    size = BLOCK * int(np.clip(count // 32 // BLOCK, 16, 256))
    start = dynamics.release(sampler, size, 0, Stream.PILOT)
    times = np.array(spread(times[times > 0].tolist(), 12))
    target, step = BIAS / np.sqrt(count), 2 * min(times[-1] / 4, _longest_sensible(dynamics, count))
    previous, failure = None, "the bias does not shrink with the step"
    for _ in range(MOST_HALVINGS):
        step /= 2
        horizon = np.unique(np.minimum(times, most_steps * step))
        try:
            least, most = _bias(dynamics, start, horizon, step)
        except BlowUpError as error:
            previous, failure = None, str(error)
            continue
        if previous is not None:
            order = np.clip(
                np.log2(max(previous[0], 1e-300) / max(most, 1e-300)), 1, 1 + dynamics.heun
            )
            most = min(most, max(least, previous[1] / 2))
            bias = most / (1 - 2**-order)
            wanted = step * min(1, (target / max(bias, 1e-300)) ** (1 / order))
            if wanted * FURTHEST_GUESS >= step:
                return float(f"{wanted:.2g}")
        previous = least, most
    raise InputError(
        f"particles: no step is short enough: {failure}. Is the energy singular there?"
    )


def _longest_sensible(dynamics: Dynamics, count: int) -> float:
    """Steps that cross the domain would leave both paths uniform, and agreeing for that reason."""
    region, equation = dynamics.region, dynamics.equation
    widths = np.ptp(region.ends, axis=1)
    if (mesh := region.mesh) is not None and mesh.dim > 1:
        volume = mesh.geometry.measures(corners(mesh.dim).mean(0, keepdims=True)).sum() / mesh.dim
        spans = mesh.boundary.spans
        area = np.sqrt(np.abs(np.linalg.det(spans @ spans.swapaxes(1, 2)))).sum()
        widths = np.minimum(widths, 2 * mesh.dim * volume / area)
    slopes = np.nan_to_num(np.abs(equation.energy.gradient(region.scatter(256))), posinf=0).max(0)
    tilted = np.isfinite(widths) & (slopes > equation.diffusion / np.sqrt(count) / 10 / widths)
    return float((widths[tilted].min(initial=np.inf) / 4) ** 2 / (2 * equation.diffusion))


def _bias(dynamics: Dynamics, start: Swarm, times: Floats, step: float) -> tuple[float, float]:
    """Bounds on the largest change in a mean, in standard deviations, if the step is halved."""
    coarse, fine = (replace(start, blocks=start.blocks.copy()) for _ in range(2))
    least = most = 0.0
    for span in np.diff(times, prepend=0).tolist():
        schedule = legs(span, step)
        deque(dynamics.run(coarse, schedule, merged=2), 0)
        deque(dynamics.run(fine, [(2 * steps, length / 2) for steps, length in schedule]), 0)
        # Every rank judges the same array, so the step does not depend on how many there are.
        pair = np.concatenate(dynamics.comm.allgather(np.stack([coarse.points, fine.points], 1)))
        offsets = pair - pair[:, 1].mean(0)
        rows, columns = np.triu_indices(pair.shape[-1])
        energies = np.nan_to_num(dynamics.equation.energy(pair))[..., None]
        values = np.concatenate([offsets, offsets[..., rows] * offsets[..., columns], energies], -1)
        deviation = values[:, 1].std(0)
        varies = deviation > 1e-12 * np.abs(values[:, 1]).max(0)
        changes = (values[:, 0] - values[:, 1])[:, varies] / deviation[varies]
        mean, noise = np.abs(changes.mean(0)), changes.std(0) / np.sqrt(len(pair))
        least, most = max(least, (mean - 3 * noise).max()), max(most, (mean + noise).max())
    return least, most
