"""The finite-element tasks."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from fpsolve import journal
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
from fpsolve.solvers.adaptivity import Outcome, Refiner, Task
from fpsolve.solvers.assessment import Cause, Estimate, SteadyEstimate
from fpsolve.solvers.comparison import Comparison
from fpsolve.solvers.equilibrium import Equilibrium, Weighing
from fpsolve.solvers.evolution import NOTED, Evolution, in_one_ledger
from fpsolve.solvers.frames import ROUNDING
from fpsolve.solvers.mesh_refiner import MeshRefiner
from fpsolve.solvers.numerics import Numerics, check_numerics
from fpsolve.solvers.preparation import Preparation
from fpsolve.solvers.stationary import Stationary
from fpsolve.solvers.stored import pack_estimates, unpack_estimates
from fpsolve.spaces.stored import pack_space, unpack_space
from fpsolve.tasks.density import Density, Solution, SteadyState
from fpsolve.tasks.refiners import (
    box_refiner,
    has_plain_walls,
    product_refiner,
    require_few_dimensions,
    suits_product,
    weigh,
)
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
    numerics = check_numerics(setting.region, setting.comm, **options)
    require_few_dimensions(setting, "transient")
    clock, formulas = setting.times(times), setting.observables(observables)
    outcomes = []
    if setting.region.is_product or suits_product(setting, formulas, numerics):
        outcomes = _solved(setting, clock, formulas, numerics, on_product=True)
    missed = numerics.adapt and any(outcome.limit for outcome in outcomes)
    if not setting.region.is_product and (missed or not outcomes):
        outcomes = _solved(setting, clock, formulas, numerics, on_product=False)

    @cache
    def gibbs() -> Gibbs | None:
        try:
            support = setting.equation.gibbs and setting.support(numerics.tolerance)
            return weigh(setting, support, numerics) if support else None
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


def transient_jobs(
    setting: Setting,
    clock: Floats,
    formulas: Mapping[str, Formula],
    numerics: Numerics,
    on_product: bool,
) -> list[tuple[Refiner, Evolution]]:
    """For each group of times; none if a 3D box is better off with tetrahedra.

    What cannot fit in memory is refused here, before any solve.
    """
    equation, region, tolerance = setting.equation, setting.region, numerics.tolerance
    groups: Sequence[tuple[Floats, Guide | None]] = [(clock, None)]
    meshed = not region.boxed.any() or (numerics.cells is not None and region.bounded)
    if numerics.adapt or not meshed:
        groups = setting.guides(clock, on_product)
    jobs: list[tuple[Refiner, Evolution]] = []
    integrands = [f for f in (setting.start, *formulas.values()) if isinstance(f, Formula)]
    comparison = compare_degrees(setting, numerics)
    # Each group starts from time zero: its mesh need not resolve what diffusion has since erased.
    for group, guide in groups:
        timetable = setting.timetable(group[-1], guide)
        domain = setting.domain(guide, tolerance, numerics.cells is None, timetable, on_product)
        earliest = (guide and guide.earliest) or group[0 if group[0] else -1] / 8
        # A product cannot refine round a start alone. The second degree shows if it was needed.
        if on_product:
            earliest *= 6
        begun, seen = onset(setting, equation), setting.checked_times(timetable)
        refiner: Refiner | None
        if not on_product:
            preparation = Preparation(equation, region, seen)
            refiner = MeshRefiner(preparation, domain, guide, numerics, setting.comm)
        elif region.is_product:
            refiner = product_refiner(
                setting, equation, domain, guide, numerics, seen, integrands=integrands
            )
        elif (refiner := box_refiner(setting, domain, guide, numerics, timetable)) is None:
            return []
        task = Evolution(*begun, group, timetable, formulas, numerics, comparison, earliest)
        jobs.append((refiner, task))
    return jobs


def _solved(
    setting: Setting,
    clock: Floats,
    formulas: Mapping[str, Formula],
    numerics: Numerics,
    on_product: bool,
) -> list[Outcome[Estimate]]:
    """Each job is dropped when it is done, since it holds its last solve."""
    jobs, outcomes = transient_jobs(setting, clock, formulas, numerics, on_product), []

    def solve() -> Outcome[Estimate]:
        outcome = Refiner.solve(*jobs[0])
        journal.forget(*NOTED)
        return outcome

    def pack(outcome: Outcome[Estimate]) -> journal.Tree:
        estimates = outcome.estimates
        return pack_space(estimates[0].space), pack_estimates(estimates), outcome.limit

    def unpack(tree: journal.Tree) -> Outcome[Estimate]:
        space = unpack_space(tree[0], setting.equation, setting.region, setting.comm)
        return Outcome(unpack_estimates(space, tree[1]), tree[2])

    while jobs:
        span = jobs[0][1].times[[0, -1]].tolist()
        name = f"times {span} on a {'product' if on_product else 'mesh'}"
        outcomes.append(journal.remembered(name, solve, pack, unpack))
        del jobs[0]
    return outcomes


def compare_degrees(setting: Setting, numerics: Numerics) -> Comparison:
    """Only whole faces of a box, with no slanted noise, are sure to make no singularity."""
    equation, region = setting.equation, setting.region
    slanted = any(
        equation.diffusion[i, j].constant != 0 for i in range(region.dim) for j in range(i)
    )
    plain = has_plain_walls(equation)
    regular = region.dim == 1 or not equation.exits or (plain and not region.meshes and not slanted)
    return Comparison(numerics.degree is not None, not regular, 0.4 if region.is_product else 0.25)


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
    numerics = check_numerics(setting.region, setting.comm, **options)
    support = require_support(setting, numerics.tolerance, may_turn=numerics.cells is None)
    formulas, region = setting.observables(observables), setting.region
    equation, domain, guide = setting.equation, support.domain, support.guide
    refiner: Refiner
    if region.is_product:
        refiner = product_refiner(
            setting, equation, domain, guide, numerics, integrands=[*formulas.values()]
        )
    else:
        refiner = MeshRefiner(Preparation(equation, region), domain, guide, numerics, setting.comm)
    task: Task[Estimate]
    if support.landscape is None:
        comparison = compare_degrees(setting, numerics)
        task = Stationary(support.centres, formulas, numerics, comparison, region.periodic)
    else:
        weighing = Weighing(support.landscape, numerics, support.outside)
        task = Equilibrium(weighing, formulas if region.is_product else {})
    outcome = refiner.solve(task)
    (estimate,), limit = outcome.estimates, outcome.limit
    assert isinstance(estimate, SteadyEstimate)
    # The Gibbs density has its tails right, where the finite elements have only rounding.
    if (gibbs := estimate.gibbs) is not None and not region.is_product:
        for name, formula in formulas.items():
            value, error = support.expectation(gibbs, formula, numerics.tolerance / 10)
            estimate.observables[name] = value
            if estimate.error is not None and error > estimate.error:
                estimate = replace(estimate, error=error, cause=f"the observable {name}")
                limit = limit or ("the cubature's budget" if error > numerics.tolerance else None)
    steady = SteadyState(setting, estimate)
    return _judged(steady, [steady], [limit], numerics)


def require_steady(setting: Setting) -> None:
    """Refuse what plainly has no single steady state."""
    equation = setting.equation
    require_autonomous(equation, "steady")
    if equation.drains:
        keys = (wall.key for wall in equation.exits if wall.reinject is None)
        key = next(keys, "equation.killing")
        raise InputError(
            f"steady: all the mass is lost through {key} in the end, so there is no steady "
            "state. Let each absorbing or reactive wall reinject, with no killing, "
            "or use [transient]."
        )
    require_mixing(equation, setting.region, "steady")


def require_support(setting: Setting, tolerance: float, may_turn: bool = True) -> Support:
    require_few_dimensions(setting, "steady")
    require_steady(setting)
    equation = setting.equation
    if (support := setting.support(tolerance, may_turn)) is not None:
        return support
    if (pieces := setting.region.pieces) > 1:
        raise InputError(
            f"steady: the mesh has {pieces} pieces that share no facet, so there is no single "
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
