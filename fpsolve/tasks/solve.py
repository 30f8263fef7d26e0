"""The finite-element tasks."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import TypedDict, Unpack

from numpy.typing import ArrayLike

from fpsolve.arrays import Floats
from fpsolve.errors import InputError, ToleranceError
from fpsolve.meshing.gibbs import Gibbs
from fpsolve.meshing.guide import Guide
from fpsolve.parallel import Comm, one_thread
from fpsolve.problem.problem import Problem
from fpsolve.problem.values import Number
from fpsolve.solvers.adaptivity import Refiner
from fpsolve.solvers.equilibrium import Equilibrium, SteadyEstimate
from fpsolve.solvers.evolution import Evolution
from fpsolve.solvers.numerics import check_numerics
from fpsolve.tasks.density import Density, Solution, SteadyState
from fpsolve.tasks.setting import Setting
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
    setting = Setting(problem, comm)
    numerics = check_numerics(setting.region.dim, setting.comm, **options)
    clock, formulas, region = setting.times(times), setting.observables(observables), setting.region
    groups: Sequence[tuple[Floats, Guide | None]] = [(clock, None)]
    meshed = region.mesh is not None or (numerics.cells is not None and region.bounded)
    if numerics.adapt or not meshed:
        groups = setting.guides(clock)
    outcomes = []
    # Each group starts from time zero: its mesh need not resolve what diffusion has since erased.
    for group, guide in groups:
        domain = setting.domain(guide, numerics.tolerance, free=numerics.cells is None)
        task = Evolution(setting.start, group, formulas, numerics, guide.earliest if guide else 0.0)
        outcomes.append(
            Refiner(setting.equation, domain, guide, numerics, setting.comm).solve(task)
        )

    @cache
    def gibbs() -> Gibbs | None:
        try:
            support = setting.support(numerics.tolerance)
            return None if support is None else support.gibbs(numerics.tolerance / 10)
        except InputError:  # the energy is unsound somewhere that this density never goes
            return None

    limits = [outcome.limit for outcome in outcomes for _ in outcome.estimates]
    estimates = [estimate for outcome in outcomes for estimate in outcome.estimates]
    pairs = zip(estimates, clock.tolist(), strict=True)
    densities = [Density(setting, estimate, time, gibbs) for estimate, time in pairs]
    for index, density in enumerate(densities if numerics.estimate else []):
        doubt = _unseen_leak(density, numerics.tolerance)
        if doubt > max(numerics.tolerance, density.error_estimate or 0.0):
            error, cause = doubt + (density.error_estimate or 0.0), "leaks too slow to compute"
            doubted = replace(density.estimate, error=error, cause=cause)
            densities[index], limits[index] = (
                Density(setting, doubted, density.time, gibbs),
                "rounding",
            )
    return _judged(Solution(clock, densities), densities, limits, numerics.tolerance)


def _unseen_leak(density: Density, tolerance: float) -> float:
    """The mass that may have crossed barriers at a rate that is lost in rounding, at any degree."""
    most = SLOWEST_RATE * (density.time or 0.0) / density.space.diffusion_time
    return (
        most
        if most <= tolerance
        else min(most, 2.0 if density.gibbs_distance is None else density.gibbs_distance)
    )


@one_thread()
def steady_state(
    problem: Problem,
    *,
    observables: Mapping[str, Number] | None = None,
    comm: Comm | None = None,
    **options: Unpack[Options],
) -> SteadyState:
    """The solution of the stationary equation, to the tolerance; or a `ToleranceError`."""
    setting = Setting(problem, comm)
    numerics = check_numerics(setting.region.dim, setting.comm, **options)
    support = require_support(setting, numerics.tolerance, may_turn=numerics.cells is None)
    formulas = setting.observables(observables)
    refiner = Refiner(setting.equation, support.domain, support.guide, numerics, setting.comm)
    outcome = refiner.solve(Equilibrium(numerics, support.outside))
    (estimate,), limit = outcome.estimates, outcome.limit
    assert isinstance(estimate, SteadyEstimate)
    # The Gibbs density has its tails right, where the finite elements have only rounding.
    for name, formula in formulas.items():
        value, error = support.expectation(estimate.gibbs, formula, numerics.tolerance / 10)
        estimate.observables[name] = value
        if estimate.error is not None and error > estimate.error:
            estimate = replace(estimate, error=error, cause=f"the observable {name}")
            limit = limit or ("the cubature's budget" if error > numerics.tolerance else None)
    steady = SteadyState(setting, estimate)
    return _judged(steady, [steady], [limit], numerics.tolerance)


def require_support(setting: Setting, tolerance: float, may_turn: bool = True) -> Support:
    if (support := setting.support(tolerance, may_turn)) is not None:
        return support
    if (mesh := setting.region.mesh) is not None:
        raise InputError(
            f"steady: the mesh has {mesh.pieces} pieces that share no facet, so there is no single "
            "steady state. If they should touch, merge the nodes that coincide."
        )
    raise InputError(
        "steady: there is no steady state, since exp(-energy/diffusion) has no finite integral "
        "over the domain, or reaches too far for any mesh. Give the box finite ends, or an energy "
        "that confines along every axis."
    )


def _judged[T](
    result: T, densities: Sequence[Density], limits: list[str | None], tolerance: float
) -> T:
    missed = [
        (each.estimate, limit) for each, limit in zip(densities, limits, strict=True) if limit
    ]
    if not missed:
        return result
    worst, limit = max(missed, key=lambda pair: pair[0].error or 0.0)
    raise ToleranceError(
        f"The estimated error is {worst.error:.1e}, above the tolerance {tolerance:g}. Its largest "
        f"part is from {worst.cause}. What stopped refinement: {limit}.",
        result,
    )
