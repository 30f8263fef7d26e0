"""A cloud that settles where any drift holds a density, and shows where the steady state lives."""

from typing import NamedTuple

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.meshing.guide import Guide, balanced_inverse, covariance
from fpsolve.meshing.region import Region
from fpsolve.meshing.triangulation import first_linked
from fpsolve.particles.cloud import COUNT, MOST_STEPS
from fpsolve.particles.tracer import LONGEST, Tracer
from fpsolve.problem.equation import Equation

NEWTON_STEPS = 100
LONGEST_ARM = 1e6  # the cloud's extent over its typical detail; no mesh could follow more


class Attractors(NamedTuple):
    guide: Guide
    centres: Floats  # a point on each
    barrier: float  # about how often the density falls by e on the way from one to another


@np.errstate(all="ignore")
def settle_flow(equation: Equation, region: Region) -> Attractors | None:
    """None if the cloud spreads for ever."""
    rests = rest_points(equation, region)
    seeds = np.vstack([*equation.homes, rests])  # but with no noise there, they would never move
    seeds = seeds[np.linalg.norm(equation.diffusion(seeds), axis=(1, 2)) > 1e-40]
    if region.bounded:
        repeated = np.resize(seeds, (COUNT // 4 if len(seeds) else 0, region.dim))
        seeds = np.vstack([repeated, region.scatter(COUNT)])
    elif not len(seeds):
        seeds = region.scatter(COUNT)
        seeds = seeds[np.abs(np.log(np.abs(seeds))).max(1).argsort()[:8]]
    seeds = np.resize(seeds, (max(COUNT, len(seeds)), region.dim))
    cloud = Tracer(equation, region, seeds, np.zeros(1))
    sizes = np.abs(cloud.jacobians).sum((1, 2))
    widths = np.ptp(region.ends, axis=1)
    crossing = (widths**2 / equation.diffusivities(cloud.points)).min()
    steps = np.minimum(0.01 / np.where(sizes > 0, sizes, 1e15), crossing / 100)
    longest = crossing / 20 if region.bounded else 1e100
    extents, clouds = [], []
    for count in range(MOST_STEPS):
        points, local, miss = cloud.propose(steps)
        cloud.move(points, local, miss < 2)
        cloud.linearise(0.0)
        steps = np.minimum(steps * np.where(miss < 0.3, 3, np.where(miss < 2, 1, 1 / 4)), longest)
        extents.append(np.ptp(cloud.points, axis=0))
        if count % 8 == 7:
            clouds.append((cloud.points, cloud.detail))
        if count > 40 and (steps * np.abs(cloud.jacobians).sum((1, 2)) > LONGEST).all():
            # A linear drift has done all that it can, and holds the cloud only if it contracts.
            contracts = cloud.curvatures[:, 0] > 1e-11 * np.abs(cloud.jacobians).sum((1, 2))
            if not (contracts.all() or np.isfinite(region.ends).any()):
                return None
            break
    points, local = (np.concatenate(each) for each in zip(*clouds[-3:], strict=True))
    precisions = balanced_inverse(local) + balanced_inverse(covariance(points))
    detail = np.quantile(np.diagonal(cloud.local, axis1=1, axis2=2), 0.5, axis=0) ** 0.5
    earlier = np.max(extents[: len(extents) * 3 // 4], 0)
    spreads = extents[-1] > np.minimum(1e3 * earlier, LONGEST_ARM * detail)
    if (np.isinf(widths) & (spreads | ~(np.abs(points).max(0) < 1e30))).any():
        return None
    guide = Guide(
        points, np.nan_to_num(precisions), np.zeros(len(points), bool), sample=len(points)
    )
    stable = np.linalg.eigvals(equation.drift.jacobian(rests)).real.max(1) < 0
    centres = _centres(points[-COUNT:], guide.precisions[-COUNT:], rests[stable])
    barrier = 0.0
    if len(centres) > 1:  # a well's own parabola overrates the way up to the next saddle
        offsets = np.vstack([rests[~stable], centres]) - centres[:, None]
        squares = np.vecdot(offsets @ np.median(guide.precisions, axis=0), offsets)
        barrier = float(np.where(squares > 0, squares, np.inf).min(1).max() / 3)
    return Attractors(guide, centres, barrier)


def _centres(points: Floats, precisions: Floats, wells: Floats) -> Floats:
    """The `wells`, and the thickest place of each cluster of points that has none."""
    offsets = np.vstack([points, wells]) - points[:, None]
    squares = np.vecdot(offsets @ precisions, offsets)
    thickness = np.exp(-squares[:, : len(points)] / 2).sum(1)
    clusters = first_linked(squares.shape[1], np.argwhere(squares < 30).T)
    order = np.argsort(-thickness, kind="stable")
    labels, first, sizes = np.unique(clusters[order], return_index=True, return_counts=True)
    others = first[(sizes > 3) & ~np.isin(labels, clusters[len(points) :])]
    return np.vstack([wells, points[order[others if len(others) + len(wells) else [0]]]])


def rest_points(equation: Equation, region: Region, loosely: bool = False) -> Floats:
    """Some of the zeros of the drift, by Newton's method from starts at every scale.

    Taken `loosely`, they need not be isolated, and an axis along which it is uniform is ignored.
    """
    points = region.scatter(min(2 * COUNT, 5000 // region.dim))
    for _ in range(NEWTON_STEPS):
        drift, jacobians = equation.drift(points), equation.drift.jacobian(points)
        finite = np.isfinite(jacobians).all((1, 2)) & np.isfinite(drift).all(1)
        if loosely:  # a slight pull along every axis, on the scale of that axis's own
            pulls = 1e-9 * np.abs(jacobians).max(2) + ~jacobians.any(2)
            drift = drift * jacobians.any(2)
            jacobians = jacobians - pulls[:, None] * np.eye(region.dim)
        regular = finite & (np.linalg.slogdet(jacobians)[1] > -np.inf)
        steps = np.linalg.solve(jacobians[regular], drift[regular, :, None])[..., 0]
        points = region.wrap(points[regular] - steps)
        arrived = (np.abs(steps) <= 1e-9 * np.abs(points).max(1, keepdims=True) + 1e-30).all(1)
        if arrived.all():
            break
    points = points[arrived & np.isfinite(points).all(1)]
    points = points[region.contains(points)]
    scales = np.abs(points).max(0, initial=1e-300)
    return points[np.unique((points / scales).round(6) + 0.0, axis=0, return_index=True)[1]]
