"""The finite-element tasks."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from fpsolve.arrays import Floats
from fpsolve.errors import InputError, ToleranceError
from fpsolve.meshing.boundary import absorbers_at
from fpsolve.meshing.gibbs import Gibbs
from fpsolve.meshing.guide import Guide
from fpsolve.parallel import Comm, one_thread
from fpsolve.problem.equation import Equation
from fpsolve.problem.formula import Formula
from fpsolve.problem.problem import Problem, Start
from fpsolve.problem.values import Number
from fpsolve.solvers.adaptivity import Refiner, Task
from fpsolve.solvers.assessment import Cause, Estimate, SteadyEstimate
from fpsolve.solvers.comparison import Comparison
from fpsolve.solvers.equilibrium import Equilibrium
from fpsolve.solvers.evolution import Evolution, in_one_ledger
from fpsolve.solvers.frames import ROUNDING
from fpsolve.solvers.numerics import Numerics, check_numerics
from fpsolve.solvers.preparation import Preparation
from fpsolve.solvers.stationary import Stationary
from fpsolve.tasks.density import Density, Solution, SteadyState
from fpsolve.tasks.setting import Setting
from fpsolve.tasks.soundness import require_autonomous, require_mixing
from fpsolve.tasks.support import Support

SLOWEST_RATE = 1e-13  # times that of diffusion across the domain


class Options(TypedDict, total=False):
    """The keys of a case file's [numerics], `memory` for each node, and `estimate`."""

    tolerance: float
    degree: int | None
    cells: Sequence[int] | int | None
    adapt: bool
    estimate: bool
    memory: float | str | None
    petsc: Mapping[str, object] | None


@one_thread()
def evolve(
    problem: Problem,
    times: ArrayLike,
    *,
    observables: Mapping[str, Number] | None = None,
    comm: Comm | None = None,
    **options: Unpack[Options],
) -> Solution:
    """The density at each time, to the tolerance; or a `ToleranceError` with the best there is."""
    setting = Setting.of(problem, comm)
    numerics = check_numerics(setting.region.dim, setting.comm, **options)
    clock, formulas, region = setting.times(times), setting.observables(observables), setting.region
    groups: Sequence[tuple[Floats, Guide | None]] = [(clock, None)]
    meshed = region.mesh is not None or (numerics.cells is not None and region.bounded)
    if numerics.adapt or not meshed:
        groups = setting.guides(clock)
    outcomes, comparison = [], compare_degrees(setting, numerics)
    # Each group starts from time zero: its mesh need not resolve what diffusion has since erased.
    for group, guide in groups:
        timetable = setting.timetable(group[-1], guide)
        domain = setting.domain(guide, numerics.tolerance, numerics.cells is None, timetable)
        earliest = (
            guide.earliest
            if guide and guide.earliest
            else group[group.argmax() if not group[0] else 0] / 8
        )
        task = Evolution(
            *onset(setting, setting.equation),
            group,
            timetable,
            formulas,
            numerics,
            comparison,
            earliest,
        )
        refiner = Refiner(
            Preparation(setting.equation, region, setting.checked_times(timetable)),
            domain,
            guide,
            numerics,
            setting.comm,
        )
        outcomes.append(refiner.solve(task))

    @cache
    def gibbs() -> Gibbs | None:
        try:
            support = setting.equation.gibbs and setting.support(numerics.tolerance)
            return support.gibbs(numerics.tolerance / 10) if support else None
        except InputError:  # the energy is unsound somewhere that this density never goes
            return None

    limits = [outcome.limit for outcome in outcomes for _ in outcome.estimates]
    estimates = [estimate for outcome in outcomes for estimate in outcome.estimates]
    if len(outcomes) > 1 and (setting.equation.exits or setting.equation.kills):
        estimates = in_one_ledger(estimates)
    pairs = zip(estimates, clock.tolist(), strict=True)
    densities = [Density(setting, estimate, time, gibbs) for estimate, time in pairs]
    for index, density in enumerate(densities if numerics.estimate else []):
        doubt = _unseen_leak(density, numerics.tolerance)
        if doubt > max(numerics.tolerance, density.error_estimate or 0.0):
            error = doubt + (density.error_estimate or 0.0)
            doubted = replace(density.estimate, error=error, cause=Cause.LEAKS)
            densities[index] = Density(setting, doubted, density.time, gibbs)
            limits[index] = "rounding"
    return _judged(Solution(clock, densities), densities, limits, numerics)


def compare_degrees(setting: Setting, numerics: Numerics) -> Comparison:
    """Only whole faces of a box, with no slanted noise, are sure to make no singularity."""
    equation, region = setting.equation, setting.region
    slanted = any(
        equation.diffusion[i, j].constant != 0 for i in range(region.dim) for j in range(i)
    )
    plain = all(wall.where is None and wall.reinject is None for wall in equation.walls)
    regular = (
        region.dim == 1 or not equation.exits or (plain and region.mesh is None and not slanted)
    )
    return Comparison(numerics.degree is not None, not regular)


def onset(setting: Setting, equation: Equation) -> tuple[Start | None, Floats]:
    """What is left of the start, and what each sink has taken, the moment after time zero."""
    start, exits = setting.start, equation.exits
    taken = np.zeros(len(exits) + 2)
    if isinstance(start, Formula) or not (walls := absorbers_at(equation, setting.region, start)):
        return start, taken
    taken[exits.index(walls[0])] = 1
    return walls[0].reinject, taken


def _unseen_leak(density: Density, tolerance: float) -> float:
    """The mass that may have crossed barriers at a rate that is lost in rounding, at any degree."""
    most = SLOWEST_RATE * (density.time or 0.0) / density.space.diffusion_time()
    if most <= tolerance or density.mass < ROUNDING:
        return min(most, tolerance / 2)
    return min(most, 2.0 if density.gibbs_distance is None else density.gibbs_distance)


@one_thread()
def steady_state(
    problem: Problem,
    *,
    observables: Mapping[str, Number] | None = None,
    comm: Comm | None = None,
    **options: Unpack[Options],
) -> SteadyState:
    """The solution of the stationary equation, to the tolerance; or a `ToleranceError`."""
    setting = Setting.of(problem, comm)
    numerics = check_numerics(setting.region.dim, setting.comm, **options)
    support = require_support(setting, numerics.tolerance, may_turn=numerics.cells is None)
    formulas, region = setting.observables(observables), setting.region
    refiner = Refiner(
        Preparation(setting.equation, region), support.domain, support.guide, numerics, setting.comm
    )
    task: Task[Estimate]
    if support.landscape is None:
        comparison = compare_degrees(setting, numerics)
        task = Stationary(support.centres, formulas, numerics, comparison, region.periodic)
    else:
        task = Equilibrium(support.landscape, numerics, support.outside)
    outcome = refiner.solve(task)
    (estimate,), limit = outcome.estimates, outcome.limit
    assert isinstance(estimate, SteadyEstimate)
    # The Gibbs density has its tails right, where the finite elements have only rounding.
    for name, formula in formulas.items() if (gibbs := estimate.gibbs) else ():
        assert gibbs is not None
        value, error = support.expectation(gibbs, formula, numerics.tolerance / 10)
        estimate.observables[name] = value
        if estimate.error is not None and error > estimate.error:
            estimate = replace(estimate, error=error, cause=f"the observable {name}")
            limit = limit or ("the cubature's budget" if error > numerics.tolerance else None)
    steady = SteadyState(setting, estimate)
    return _judged(steady, [steady], [limit], numerics)


def require_support(setting: Setting, tolerance: float, may_turn: bool = True) -> Support:
    equation, mesh = setting.equation, setting.region.mesh
    require_autonomous(equation, "steady")
    if equation.drains:
        keys = [wall.key for wall in equation.exits if wall.reinject is None] or [
            "equation.killing"
        ]
        raise InputError(
            f"steady: all the mass is lost through {keys[0]} in the end, so there is no steady "
            "state. Let each absorbing or reactive wall reinject, with no killing, "
            "or use [transient]."
        )
    require_mixing(equation, setting.region, "steady")
    if (support := setting.support(tolerance, may_turn)) is not None:
        return support
    if mesh is not None:
        raise InputError(
            f"steady: the mesh has {mesh.pieces} pieces that share no facet, so there is no single "
            "steady state. If they should touch, merge the nodes that coincide."
        )
    reason = "exp(-energy/diffusion) has no finite integral over the domain"
    raise InputError(
        "steady: there is no steady state, since "
        f"{reason if equation.descends else 'the density spreads or runs away for ever'}, or "
        "reaches too far for any mesh. Give the box finite ends, or a drift that confines along "
        "every axis."
    )


def _judged[T](
    result: T, densities: Sequence[Density], limits: list[str | None], numerics: Numerics
) -> T:
    missed = [
        (each.estimate, limit) for each, limit in zip(densities, limits, strict=True) if limit
    ]
    if not missed:
        return result
    worst, limit = max(missed, key=lambda pair: pair[0].error or 0.0)
    raise shortfall(result, worst.error, worst.cause, limit, numerics)


def shortfall(
    result: object, error: float | None, cause: str, limit: str, numerics: Numerics
) -> ToleranceError:
    return ToleranceError(
        f"The estimated error is {error:.1e}, above the tolerance {numerics.tolerance:g}. Its "
        f"largest part is from {cause}. What stopped refinement: {limit}.",
        result,
    )
