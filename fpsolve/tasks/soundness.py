"""Refusing coefficients that make no Fokker-Planck equation, and naming the place."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.errors import InputError, place
from fpsolve.meshing.boundary import boundary_points, point_labels
from fpsolve.meshing.region import Region
from fpsolve.meshing.search import low_points
from fpsolve.particles.attractors import rest_points
from fpsolve.problem.continuity import require_continuous
from fpsolve.problem.equation import Equation
from fpsolve.problem.formula import Formula

SAMPLES = 2000


def require_smooth(equation: Equation, region: Region) -> None:
    """Inside a bounded region, all is finite; and the energy and D are continuous."""
    samples, energy = region.scatter(SAMPLES), equation.energy
    energy.require_finite(energy(samples), samples)
    energy.require_finite(energy.gradient(samples), samples, "its gradient")
    scale = equation.kT or equation.diffusivities(samples).max()
    require_continuous(energy, samples, region.contains, 1e-8 * scale)
    smooth, steps = [*equation.noises], [*equation.forces, equation.killing]
    for formula in {each.root: each for each in steps + smooth if each.constant is None}.values():
        size = np.median(np.abs(formula.require_finite(formula(samples), samples)))
        negligible = 1e-8 * (size or np.abs(formula(samples)).max())
        require_continuous(formula, samples, region.contains, negligible, may_jump=True)
    for entry in {each.root: each for each in equation.diffusion if not each.uniform}.values():
        require_continuous(entry, samples, region.contains, 1e-8 * np.abs(entry(samples)).mean())
    equation.drift.finite(samples)


def require_sound(equation: Equation, region: Region, times: Floats, end: float = 0.0) -> None:
    """At these times; but signs are checked at all up to the `end`. The region may be infinite."""
    samples = region.scatter(SAMPLES)
    frozen = [equation.at(time) for time in times.tolist()]
    for each in frozen:
        if region.bounded:
            require_smooth(each, region)
        _require_symmetric(each, samples)
        _require_semidefinite(each, samples)
        _require_periodic(each, region, samples)
    for formula, fault in _never_negative(equation):
        if (found := _negative_point(formula, region, samples, times, end)) is not None:
            where = formula.at(found[1]).where(found[0])
            raise InputError(f"{formula.key}: {fault} at {where}. Change it, or the domain.")
    if not any(np.nan_to_num(each.diffusion(samples)).any() for each in frozen):
        raise InputError(
            f"{equation.noises[0, 0].key}: it is zero everywhere. With no noise at all, integrate "
            "the ordinary differential equation instead."
        )
    if equation.exits or equation.isotropic is None:
        for each in frozen:
            _require_walls(each, region, samples)


def require_autonomous(equation: Equation, task: str) -> None:
    if equation.timed:
        typed = [equation.energy, *equation.forces, *equation.noises, *equation.coefficients]
        raise InputError(
            f"{task}: {next(each.key for each in typed if each.timed)} depends on the time t, so "
            "nothing settles to a steady state or a rate. Use [transient] with a long time."
        )


def require_mixing(equation: Equation, region: Region, task: str) -> None:
    """Refuse a flow that plainly falls into parts, each of which keeps its mass."""
    for axis, name in enumerate(equation.variables):
        if equation.diffusion[axis, axis].constant == 0 == equation.drift[axis].constant:
            raise InputError(f"{task}: {name} never changes, so there is no single steady state.")
    if equation.additive:
        return
    with np.errstate(all="ignore"):
        points = samples = region.scatter(SAMPLES)
        typical = np.nanquantile(np.abs(equation.diffusion(samples)).max((1, 2)), 0.4)
        if region.dim == 1:  # one point is enough to part a line
            rests, (lower, upper) = rest_points(equation, region), region.ends[0]
            margin = 1e-9 * min(upper - lower, 1e-3)
            inside = (rests[:, 0] > lower + margin) & (rests[:, 0] < upper - margin)
            points = np.vstack([rests[inside], samples])
        silent = np.abs(equation.diffusion(points)).max((1, 2)) <= 1e-28 * typical
        at_rest = np.arange(len(points)) < len(points) - SAMPLES
        stuck = silent & (at_rest | ~equation.drift(points).any(1))
        if (landscape := equation.landscape) is not None:  # D may underflow where nothing goes
            heights = landscape.energy(points) / landscape.temperature
            stuck &= ~(heights > np.fmin.reduce(heights) + 1000)
    if stuck.any():
        raise InputError(
            f"{task}: at {place(points[stuck.argmax()])} there is no noise and no drift, so "
            "nothing passes, and there is no single steady state. Keep to one side of it."
        )


def _never_negative(equation: Equation) -> Iterator[tuple[Formula, str]]:
    """D is positive semi-definite if none of its principal minors is negative."""
    d, axes = equation.diffusion, range(equation.dim)
    yield equation.killing, "it is negative"
    if d[0, 0].key == "equation.noise":
        return
    yield from {d[i, i].root: (d[i, i], "it is negative") for i in axes}.values()
    fault, mixed = "it is not positive semi-definite", 0
    # A singular matrix that was typed with ten digits passes.
    for i, j in combinations(axes, 2):
        if d[i, j].constant != 0:
            mixed += 1
            yield d[i, i].transformed("(1 + 1e-9)*a*b - c^2", b=d[j, j], c=d[i, j]), fault
    if mixed > 1 and equation.dim == 3:
        entries = dict(zip("bcpqr", (d[1, 1], d[2, 2], d[1, 2], d[0, 2], d[0, 1]), strict=True))
        rule = "(1 + 1e-8)*a*b*c + 2*p*q*r - a*p^2 - b*q^2 - c*r^2"
        yield d[0, 0].transformed(rule, **entries), fault


def _negative_point(
    formula: Formula, region: Region, samples: Floats, times: Floats, end: float
) -> tuple[Floats, float] | None:
    """A place and a time. Interval bounds find the dips between the samples."""
    if formula.constant is not None:
        return (samples[0], 0.0) if formula.constant < 0 else None
    function = formula.in_spacetime
    ends = np.vstack([region.ends, [0, end if formula.timed else 0.0]])
    points = np.column_stack([samples, np.resize(times, len(samples))])
    values = np.nan_to_num(function(points), posinf=0)
    level = -1e-12 * np.quantile(np.abs(values), 0.9 if region.bounded else 0.3) - 1e-300
    if values.min() >= level:
        around = points if region.bounded else np.clip(np.zeros((1, len(ends))), *ends.T)
        points = low_points(function, ends, around, level, 0)
    points = points[(function(points) < level) & region.contains(points[:, :-1])]
    if not len(points):
        return None
    best = points[function(points).argmin() if region.bounded else _plainest(points[:, :-1])]
    return best[:-1], float(best[-1])


def _plainest(points: Floats) -> int:
    """In an infinite box, the one whose coordinates are nearest 1 in size tells the user most."""
    return int(np.abs(np.log(np.abs(points) + (points == 0))).sum(1).argmin())


def _require_symmetric(equation: Equation, samples: Floats) -> None:
    typed = equation.noises
    if typed[0, 0].key == "equation.noise":
        return
    for i, j in combinations(range(equation.dim), 2):
        if typed[i, j].root == typed[j, i].root:
            continue
        upper, lower = typed[i, j](samples), typed[j, i](samples)
        if not (alike := np.isclose(upper, lower, 1e-9, 0, equal_nan=True)).all():
            raise InputError(
                f"equation.diffusion: it is not symmetric: rows {i + 1} and {j + 1} disagree at "
                f"{typed[i, j].where(samples[alike.argmin()])}. For an SDE's sigma, use noise."
            )


def _require_semidefinite(equation: Equation, samples: Floats) -> None:
    """Above three axes there are too many minors, so eigenvalues at samples stand for them."""
    d = equation.diffusion
    if equation.dim <= 3 or d[0, 0].key == "equation.noise":
        return
    points = samples[: 1 if equation.additive else 10 * SAMPLES // equation.dim]
    matrices = np.nan_to_num(d(points), posinf=0, neginf=0)
    scales = np.sqrt(np.abs(np.diagonal(matrices, axis1=1, axis2=2))) + 1e-150
    lowest = np.linalg.eigvalsh(matrices / scales[:, None] / scales[..., None])[:, 0]
    if lowest.min() < -1e-8:
        raise InputError(
            "equation.diffusion: it is not positive semi-definite at "
            f"{d[0, 0].where(points[lowest.argmin()])}. Change it, or the domain."
        )


def _require_periodic(equation: Equation, region: Region, samples: Floats) -> None:
    """What is typed piecewise may have one more step, or kink, where the ends meet."""
    energy = equation.energy
    for axis in region.periodic:
        formulas = [
            *(f for f in equation.diffusion if not f.uniform),
            *(f for f in (*equation.forces, equation.killing) if not f.steps),
        ]
        if _mismatch(energy, region, samples, axis) is not None or not energy.seams:
            formulas += map(energy.partial, range(region.dim))
        for formula in formulas:
            if (point := _mismatch(formula, region, samples, axis)) is not None:
                what = "its gradient" if formula.key == energy.key else "it"
                raise InputError(
                    f"{formula.key}: {what} is not periodic in {equation.variables[axis]}. At "
                    f"{formula.where(point[0])} it is {formula(point)[0]:.6g}, and at "
                    f"{place(point[1])} it is {formula(point)[1]:.6g}. Change it, or the period."
                )


def _mismatch(formula: Formula, region: Region, samples: Floats, axis: int) -> Floats | None:
    """Two points, a period apart, at which the formula differs; or None."""
    pairs = np.stack([samples, samples], axis=1)
    pairs[:, :, axis] = region.ends[axis]
    pairs = pairs[region.contains(pairs[:, 0])]
    values, sizes = formula(pairs), np.abs(formula(samples))
    typical = np.nan_to_num(np.nanquantile(sizes, 0.6 if region.bounded else 0.3))
    # A period that was typed as 6.2832 passes.
    allowed = 1e-4 * (np.abs(values).max(1) + typical)
    with np.errstate(invalid="ignore"):
        differs = np.ptp(values, axis=1) > allowed + 1e-300
    return pairs[differs.argmax()] if differs.any() else None


def _require_walls(equation: Equation, region: Region, samples: Floats) -> None:
    points, normals = boundary_points(equation, region)
    labels = point_labels(equation, region, points)
    holds = np.array([*(wall.kind == "reflecting" for wall in equation.walls), True])[labels]
    for number, wall in enumerate(equation.walls):
        if wall.rate is not None and (own := labels == number).any():
            rates = wall.rate(points[own])
            if region.bounded:
                wall.rate.require_finite(rates, points[own])
            if (rates < 0).any():
                where = wall.rate.where(points[own][(rates < 0).argmax()])
                raise InputError(f"{wall.key}.rate: it is negative at {where}.")
            holds[own] = rates == 0
    with np.errstate(all="ignore"):
        typical = np.nanmedian(np.diagonal(equation.diffusion(samples), axis1=1, axis2=2), axis=0)
        across = np.vecdot(np.matvec(equation.diffusion(points), normals), normals)
        velocity = equation.velocity(points)
        speed, drift = np.vecdot(velocity, normals), np.vecdot(equation.drift(points), normals)
        usual_speeds = np.nanquantile(np.abs(equation.velocity(samples)), 0.3, axis=0)
        rounding = 1e-9 * np.vecdot(np.abs(velocity), np.abs(normals))
        rounding += 1e-12 * np.abs(normals) @ usual_speeds
        silent = across <= 1e-13 * normals**2 @ typical
        piles = holds & silent & (speed > rounding) & (drift >= -rounding)
    if piles.any():
        shown = np.flatnonzero(piles)[_plainest(points[piles])]
        label = labels[shown]
        raise InputError(
            f"{equation.walls[label].key if label >= 0 else 'domain'}: at "
            f"{place(points[shown])} the drift crosses a reflecting wall with no noise "
            "across it, so mass would pile up on the wall. Make that wall absorbing, or the axis "
            "infinite or periodic."
        )
