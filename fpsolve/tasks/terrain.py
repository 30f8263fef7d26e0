"""Where a rare event may happen: all the wells and saddles, and the domain that holds them."""

from dataclasses import dataclass

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.errors import InputError
from fpsolve.meshing.boundary import boundary_points, point_labels
from fpsolve.meshing.cut import OUTWARD, Cut
from fpsolve.meshing.guide import Guide, balanced_inverse, covariance
from fpsolve.meshing.region import Region
from fpsolve.meshing.search import low_points
from fpsolve.meshing.triangulation import Triangulation
from fpsolve.particles.attractors import rest_points, settle_flow
from fpsolve.particles.wells import settle
from fpsolve.problem.equation import Equation
from fpsolve.tasks.reversibility import vanishes_on_boundary
from fpsolve.tasks.soundness import require_smooth
from fpsolve.tasks.support import cut_for

FAINTEST = 1e-300  # a well of an infinite box is looked for down to this weight


@dataclass(frozen=True, eq=False)
class Terrain:
    tilted: bool  # whether the form with the weight exp(-U) serves
    guide: Guide
    domain: Triangulation | Cut
    centres: Floats  # of the attractors
    pace: float  # about the slowest rate that does not come from a barrier
    turning: float  # about the fastest angular velocity

    @classmethod
    def survey(
        cls,
        equation: Equation,
        region: Region,
        places: Floats,
        tolerance: float,
        may_turn: bool,
        task: str,
    ) -> "Terrain":
        """The domain will hold the `places` too."""
        tilted = equation.landscape is not None and not equation.homes
        tilted = tilted and not (equation.exits and vanishes_on_boundary(equation, region))
        guide = _wells(equation, region) if tilted else None
        centres, barrier = places[:0], 0.0
        if guide is None and (settled := settle_flow(equation, region)) is not None:
            guide, centres, barrier = settled
        if guide is None or not (tilted or len(centres)):
            raise InputError(
                f"{task}: the density spreads or runs away for ever, so it has no finite times or "
                "separate rates. Give the box finite ends, or a drift that confines."
            )
        domain = region.mesh or Cut.whole(region.ends)
        # A mode reaches further than the steady state, and an exit may lie far out in a tail.
        shrinks = region.is_product and tilted and not equation.drains
        if shrinks or not region.bounded:
            faint = tolerance * np.exp(-min(barrier, 600)) / (30 if region.is_product else 1)
            free = may_turn and (shrinks or not region.is_product)
            domain = cut_for(guide, region, faint, free, equation.gibbs)
            spread = np.sqrt(np.diag(balanced_inverse(guide.metric)))
            reached = np.vstack([places + 4 * spread, places - 4 * spread])
            domain = domain.including(np.clip(reached, *region.ends.T))
            require_smooth(equation, domain.region(region))
        if region.is_product and tilted and may_turn and equation.exits and not equation.kills:
            domain = _below_exits(equation, region, np.vstack([guide.points, places]), tolerance)
        return cls(tilted, guide, domain, centres, *_rates(equation, region, guide, tilted))


@np.errstate(all="ignore")
def _wells(equation: Equation, region: Region) -> Guide | None:
    """Points in every well, however high it lies, and the saddles."""
    landscape = equation.landscape
    assert landscape is not None
    if (guide := settle(landscape, region, FAINTEST)) is None:
        return None
    rests = rest_points(equation, region)
    curvatures, directions = np.linalg.eigh(np.nan_to_num(landscape.energy.hessian(rests)))
    passable = (curvatures < 0).sum(1) <= 1
    stiffness = directions * np.abs(curvatures[:, None]) @ directions.swapaxes(1, 2)
    # A flat one has no width of its own.
    precisions = stiffness[passable] / landscape.temperature + guide.metric / 4
    points = np.vstack([guide.points, rests[passable]])
    return Guide(points, np.vstack([guide.precisions, precisions]), np.zeros(len(points), bool))


def _below_exits(equation: Equation, region: Region, places: Floats, tolerance: float) -> Cut:
    """The part of the box that is not far above the `places` and the lowest ways out.

    The plain form, which a product uses, is unstable on steep walls where nothing goes.
    """
    landscape, points = equation.landscape, boundary_points(equation, region)[0]
    assert landscape is not None
    energy, unit = landscape.energy, landscape.temperature
    labels = point_labels(equation, region, points)
    outlets = []
    for wall in map(equation.walls.index, equation.exits):
        own = points[labels == wall]
        if equation.walls[wall].where is None:
            # Along the axes that the wall does not fix, try those of each of some places too.
            fixed = (np.ptp(own, axis=0) == 0) | ~region.boxed
            moved = np.where(fixed, own[:100, None], places[:: 1 + len(places) // 50])
            own = np.vstack([own, moved.reshape(-1, region.dim)])
        outlets.append(own[np.nan_to_num(energy(own), nan=np.inf).argmin()])
    heights, margin = energy(np.array(outlets)), unit * (4 - np.log(tolerance))
    needed = heights <= max(heights.min(), np.nanmax(energy(places))) + margin
    kept = np.vstack([places, np.array(outlets)[needed]])
    level = np.nanmax(energy(kept)) + margin
    low = np.vstack([kept, low_points(energy, region.ends, kept, level, 3 * unit)])
    found = np.column_stack([low.min(0), low.max(0)])
    found += 0.1 * np.ptp(found, axis=1)[:, None] * OUTWARD
    felt = np.isin(range(region.dim), [*energy.graph.axes_of(energy.root)])[:, None]  # type: ignore[union-attr]
    open_ = region.shrinkable & felt & ((region.ends - found) * OUTWARD > 0)
    return Cut(np.where(open_, found, region.ends), open_, np.eye(region.dim), region.ends, True)


def _rates(equation: Equation, region: Region, guide: Guide, tilted: bool) -> tuple[float, float]:
    points = guide.points[:: 1 + len(guide.points) // 500]
    spread = balanced_inverse(covariance(points) + balanced_inverse(guide.metric))
    diffusive = equation.diffusivities(points) * np.diag(spread)
    jacobians = np.nan_to_num(equation.drift.jacobian(points), posinf=0, neginf=0)
    eigenvalues = np.linalg.eigvals(jacobians)
    slowest = np.median(np.abs(eigenvalues).min(1))
    pace = max(diffusive[diffusive > 0].min(initial=np.inf), slowest / 3)
    if tilted:
        return float(pace), 0.0
    # Round the cloud's middle, or round a period.
    drift, offsets = np.nan_to_num(equation.drift(points)), points - points.mean(0)
    sweep = np.abs(np.linalg.eigvals(drift.T @ offsets @ spread / len(points)).imag).max()
    laps = [
        2 * np.pi * np.abs(drift[:, axis].mean()) / region.periods[axis] for axis in region.periodic
    ]
    return float(pace), float(max(np.quantile(np.abs(eigenvalues.imag).max(1), 0.8), sweep, *laps))
