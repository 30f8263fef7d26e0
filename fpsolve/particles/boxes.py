"""Drawing particles from a formula's density on a product, in any dimension."""

import numpy as np

from fpsolve.arrays import Bools, Floats, Ints
from fpsolve.errors import InputError
from fpsolve.meshing.region import Region
from fpsolve.meshing.search import WIDEST
from fpsolve.particles.start import Sampler, Uniforms, by_rejection
from fpsolve.problem.formula import Formula
from fpsolve.problem.initial import NO_MASS, require_density
from fpsolve.problem.separation import section, separate

MOST_BOXES = 200_000
FEWEST_ACCEPTED = 1e-3


def product_sampler(density: Formula, region: Region) -> Sampler:
    """Exact. Groups of axes that are independent are drawn apart."""
    owners = np.arange(region.dim)
    for axes, _ in region.parts:
        owners[axes] = axes[0]
    trials = region.scatter(50)
    trials = np.where(np.isinf(region.ends).any(1), np.tanh(trials), trials)
    monomials = separate(density, owners.tolist(), trials)
    if not monomials:
        raise InputError(NO_MASS)
    parts = monomials[0] if len(monomials) == 1 else {frozenset(owners.tolist()): density}
    parts = {own or frozenset([0]): part for own, part in parts.items()}
    flat = set(owners.tolist()).difference(*parts)
    samplers = []
    for own, part in (parts | {frozenset([n]): density.transformed("1") for n in flat}).items():
        axes = np.flatnonzero(np.isin(owners, list(own))).tolist()
        # Only the product of the parts has a sign that means something.
        part = section(part.transformed("abs(a)") if len(parts) > 1 else part, axes, trials[0])
        samplers.append((axes, _under_ceilings(part, region.along(axes))))

    def sample(particles: Ints, uniforms: Uniforms) -> Floats:
        points = np.empty((len(particles), region.dim))
        for n, (axes, sampler) in enumerate(samplers):
            points[:, axes] = sampler(particles, _interleaved(uniforms, n, len(samplers)))
        require_density(density, points)
        return points

    return sample


def _interleaved(uniforms: Uniforms, own: int, among: int) -> Uniforms:
    """For one of several samplers, which must not share their numbers."""
    return lambda particles, attempt, count: uniforms(particles, attempt * among + own, count)


def _under_ceilings(density: Formula, region: Region) -> Sampler:
    """Proposals come from interval bounds on boxes, which are halved until enough are accepted."""
    dim, infinite = region.dim, np.isinf(region.ends).any(1)
    probes = np.random.default_rng(0).random((4, 1, dim))

    def placed(x: Floats) -> Floats:  # along an infinite axis, boxes grow with their distance
        return np.clip(np.where(infinite, np.sinh(np.where(infinite, x, 0)), x), *region.ends.T)

    def measured(boxes: Floats) -> Floats:
        """Rows of each box's ceiling, volume, and mean value, roughly."""
        lower, upper = placed(boxes[:, 0]), placed(boxes[:, 1])
        ceilings = np.clip(density.box_bounds(lower, upper)[1], 0, 1e150)
        middles = np.nan_to_num(density(lower + (upper - lower) * probes), posinf=0).mean(0)
        return np.column_stack([ceilings, ((upper - lower) / unit).prod(1), middles])

    ends = np.where(infinite, np.clip(np.arcsinh(region.ends.T), -WIDEST, WIDEST), region.ends.T)
    unit = np.where(infinite, 1, np.ptp(ends, axis=0))
    boxes = ends[None]
    table = measured(boxes)
    while len(boxes) < MOST_BOXES // max(1, dim // 4):
        ceilings, volumes, middles = table.T
        waste = (ceilings - middles) * volumes
        if waste.sum() <= middles @ volumes:
            break
        chosen = waste >= min(waste.max() / 4, np.quantile(waste, 0.9) or np.inf)
        first, second = boxes[chosen], boxes[chosen]
        rows, axes = np.arange(len(first)), ((first[:, 1] - first[:, 0]) / unit).argmax(1)
        first[rows, 1, axes] = second[rows, 0, axes] = first[rows, :, axes].mean(1)
        boxes = np.vstack([boxes[~chosen], first, second])
        table = np.vstack([table[~chosen], measured(np.vstack([first, second]))])
    ceilings, volumes, _ = table.T
    corners = placed(boxes)
    below = (ceilings * volumes).cumsum()
    if not below[-1] > 0:
        raise InputError(NO_MASS)

    def propose(uniforms: Floats) -> tuple[Floats, Bools]:
        chosen = np.searchsorted(below, uniforms[:, dim] * below[-1])
        lower, upper = corners[chosen].swapaxes(0, 1)
        points = lower + (upper - lower) * uniforms[:, :dim]
        accepted = uniforms[:, dim + 1] * ceilings[chosen] < density(points)
        return points, accepted & region.contains(points)

    points, accepted = propose(np.random.default_rng(0).random((20_000, dim + 2)))
    if (np.abs(points[accepted][:, infinite]) > 1e12).any():
        raise InputError(f"{NO_MASS} On an infinite box, it needs a finite integral.")
    if accepted.mean() < FEWEST_ACCEPTED:
        raise InputError(
            f"initial.density: it joins {dim} variables, and fills too little of their domain to "
            "draw particles from. Write it as a product of parts in few variables, or give a "
            "mean and a covariance."
        )
    return by_rejection(propose, dim, dim + 2)
