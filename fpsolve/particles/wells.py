"""A cloud that settles in the wells of an energy, and shows where exp(-E/D) has its mass."""

import numpy as np

from fpsolve.arrays import Bools, Floats
from fpsolve.meshing.guide import Guide, balanced_inverse, covariance, squareness
from fpsolve.meshing.region import Region
from fpsolve.meshing.search import low_points
from fpsolve.particles.cloud import COUNT, MOST_STEPS, Cloud
from fpsolve.problem.landscape import Landscape

ASTRAY = 1e25


@np.errstate(all="ignore")
def settle(landscape: Landscape, region: Region, tolerance: float) -> Guide | None:
    """Points in each well of exp(-E/D) that matters, or None if that has no finite integral."""
    diffusion, seeds = landscape.temperature, region.scatter(16 * COUNT)
    depth = diffusion * (6 - np.log(tolerance))
    if not np.isfinite(landscape.energy(seeds)).any():
        seeds = low_points(landscape.energy, region.ends, np.zeros((1, region.dim)), 1e300, 1e300)
    if not np.isfinite(landscape.energy(seeds)).any():
        return None
    cloud, steps = _descend(landscape, region, seeds)
    # In a product, no cubature would find a narrow well later.
    if not region.bounded or region.is_product:
        level = cloud.energies.min() + depth
        low = cloud.energies <= level
        if not region.bounded and _spreads_for_ever(cloud, low):
            return None
        found = low_points(landscape.energy, region.ends, cloud.points[low], level, 10 * diffusion)
        found = np.random.default_rng(0).permutation(found[region.contains(found)])
        kept = cloud.points[low]
        cloud, steps = _descend(landscape, region, np.vstack([found, kept]), kept)
    # Along a kink, few arrive. Copies of those take the others' places, and spread out.
    for _ in range(8):
        low = np.flatnonzero(cloud.energies <= cloud.energies.min() + depth)
        if len(low) > COUNT // 2:
            break
        copies = np.resize(low, len(steps))
        cloud = Cloud(landscape, region, cloud.points[copies])
        steps = _wander(cloud, steps[copies], 24)
    low = np.flatnonzero(cloud.energies <= cloud.energies.min() + depth)
    points, slopes = cloud.points[low], cloud.slopes[low] / diffusion
    # At equilibrium all three are the same for a parabola; the slopes also show kinks and walls.
    spread = balanced_inverse(covariance(points)) if len(points) > 4 * region.dim else 0
    precisions = (cloud.stiffness()[low] + slopes.T @ slopes / len(points) + spread) / 2
    return Guide(points, precisions, np.zeros(len(points), bool))


def _descend(
    landscape: Landscape, region: Region, seeds: Floats, kept: Floats | None = None
) -> tuple[Cloud, Floats]:
    """Let some of the seeds, the lowest of them and all that are `kept`, find their wells."""
    seeds = seeds[np.isfinite(landscape.energy(seeds))]
    lowest = seeds[landscape.energy(seeds).argsort()[:32]]
    starts = np.vstack([seeds[:COUNT], lowest, seeds[:0] if kept is None else kept])
    cloud = Cloud(landscape, region, starts)
    size = np.where(np.isinf(region.ends).any(1), np.abs(cloud.points), np.ptp(region.ends, axis=1))
    from_afar = kept is None and not region.bounded
    steps = size.max(1) ** 2 / landscape.temperature / 100
    return cloud, _wander(cloud, steps, MOST_STEPS if from_afar else MOST_STEPS // 4)


def _wander(cloud: Cloud, steps: Floats, count: int) -> Floats:
    """Move each particle by the longest steps that its model allows, and return their lengths."""
    for _ in range(count):
        points, energies, miss = cloud.propose(steps)
        fell = np.isfinite(miss) & (energies < cloud.energies - cloud.landscape.temperature)
        accepted = (miss < 1) | fell
        cloud.move(points, energies, accepted)
        cloud.linearise(0.0)
        steps = steps * np.where(accepted, 3, 1 / 6)
    return steps


def _spreads_for_ever(cloud: Cloud, low: Bools) -> bool:
    astray = np.abs(cloud.points).max(1) > ASTRAY
    further = cloud.points[astray] * np.where(np.isinf(cloud.region.ends).any(1), 1e10, 1)
    rise = cloud.landscape.energy(further) - cloud.energies[astray]
    plateau = (rise < cloud.landscape.temperature * np.log(1e10)).any()
    valley = low.sum() > 4 * cloud.region.dim and squareness(covariance(cloud.points[low])) < 1e-13
    # An arm that narrows as it goes out is far longer than any mesh could follow.
    finest = np.diagonal(cloud.stiffness()[low], axis1=1, axis2=2).max(0)
    arm = (np.ptp(cloud.points[low], axis=0) ** 2 * finest > 1e18).any()
    return bool((astray & low).any() or plateau or valley or arm)
