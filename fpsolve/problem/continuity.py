"""Finding where a formula jumps, has a pole or stops being defined."""

from collections.abc import Callable

import numpy as np

from fpsolve.arrays import Bools, Floats
from fpsolve.errors import InputError
from fpsolve.problem.formula import Formula

NEWTON_STEPS = 80
GAP = 1e-7  # the wider of the two gaps across which values are compared, relative to the domain


def require_continuous(
    formula: Formula,
    samples: Floats,
    contains: Callable[[Floats], Bools],
    negligible: float,
    may_jump: bool = False,
) -> None:
    """Refuse a pole, and a jump that a derivative would miss; `samples` are spread over the domain.

    Across a jump, the difference of the values does not shrink with the gap between them.
    """
    lower, upper = samples.min(0), samples.max(0)
    size = upper - lower
    gap = max(GAP, 1e4 * np.finfo(float).eps * (np.abs(samples).max(0) / size).max())
    found = [
        _zeros(switch, samples, size, gap / 100)
        for switch in formula.switches
        if not switch.uniform
    ]
    if not found:
        return
    points, normals = (np.concatenate(part) for part in zip(*found, strict=True))
    # Step aside, to pass by isolated singular points such as the origin of polar coordinates.
    if formula.dim > 1:
        aside = np.random.default_rng(0).normal(size=normals.shape)
        aside -= (aside * normals).sum(1, keepdims=True) * normals
        points = points + 10 * gap * size * aside / np.linalg.norm(aside, axis=1, keepdims=True)
    offsets = gap * np.array([-1, 1, -1 / 30, 1 / 30])
    probes = points[:, None] + offsets[:, None] * (normals * size)[:, None]
    probes = probes[contains(probes.reshape(-1, formula.dim)).reshape(-1, 4).all(1)]
    values = formula.require_finite(formula(probes), probes)

    wide, narrow = np.abs(values[:, 1] - values[:, 0]), np.abs(values[:, 3] - values[:, 2])
    far, near = np.abs(values[:, :2]).max(1), np.abs(values[:, 2:]).max(1)
    poles = probes[near > 10 * far + 1e6 * negligible]  # or else pulses narrower than the gap
    formula.require_finite(np.ptp(formula.bounds(poles), axis=0), poles[:, 2])
    jumps = np.flatnonzero((narrow > wide / 2) & (narrow > negligible + 1e-12 * near))
    if len(jumps) and not may_jump:
        worst = jumps[narrow[jumps].argmax()]
        raise InputError(
            f"{formula.key}: it jumps by {narrow[worst]:.3g} at "
            f"{formula.where(probes[worst].mean(0))}, and its gradient would miss that. "
            "Smooth the step, as in tanh(x/width)."
        )


def _zeros(switch: Formula, starts: Floats, size: Floats, within: float) -> tuple[Floats, Floats]:
    """Points where `switch` is zero and its unit normals there, with lengths in units of `size`.

    Newton's method finds small closed surfaces too, which no pair of samples would straddle.
    """
    points, normals = starts.copy(), np.zeros_like(starts)
    moving, arrived = np.arange(len(points)), np.zeros(len(points), bool)
    with np.errstate(all="ignore"):
        for _ in range(NEWTON_STEPS):
            values, slopes = switch(points[moving]), switch.gradient(points[moving]) * size
            steepness = np.linalg.norm(slopes, axis=1)
            distance = np.where(values == 0, 0, values / steepness)
            usable = np.isfinite(distance) & (steepness > 0)
            normals[moving[usable]] = slopes[usable] / steepness[usable, None]
            step = np.clip(distance[usable], -0.25, 0.25)
            points[moving[usable]] -= step[:, None] * normals[moving[usable]] * size
            close = np.abs(distance) <= within / 10
            arrived[moving[close]] = True
            moving = moving[usable & ~close]
            if not len(moving):
                break
    arrived &= normals.any(1)
    return points[arrived], normals[arrived]
