"""The steady task: the solved steady state, judged against exp(-E/D) / Z."""

from dataclasses import dataclass, replace

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.meshing.cut import Cut
from fpsolve.meshing.gibbs import Gibbs, normalise
from fpsolve.parallel import total
from fpsolve.solvers.adaptivity import Finding, Survey
from fpsolve.solvers.assessment import Assessor, Estimate
from fpsolve.solvers.indicators import detail_metric, measure, predict, relative_shares
from fpsolve.solvers.numerics import Numerics
from fpsolve.solvers.steady import solve_steady
from fpsolve.solvers.transient import Frame
from fpsolve.spaces.space import Space

# The slowest rate times the variance over D. It is near 1 in one well, and this behind 10 D.
ILL_CONDITIONED = 1e-4


@dataclass(frozen=True, eq=False, kw_only=True)
class SteadyEstimate(Estimate):
    method: str
    gibbs: Gibbs
    rate: float  # of the slowest relaxation, roughly


@dataclass(eq=False)
class Equilibrium:
    numerics: Numerics
    outside: float = 0.0  # the mass beyond the cut

    def bare(self, space: Space, cut: Cut | None) -> list[Estimate]:
        return [replace(self._verify(space)[0][0], error=None)]

    def survey(self, space: Space, cut: Cut | None) -> Survey:
        """The answer is known, so the mesh can be made for it without any solve."""
        _, values, missed = self._gibbs(space, 1e-2)
        errors, decay = predict(space, values)
        lost = float(total(space.comm, missed.sum()))
        error = errors.total + (lost if lost > 0.03 else 0.0)  # less is this integral's own error
        shares = errors.shares + (missed if lost > 0.03 else 0.0)
        return Survey(
            Finding(error, shares, detail_metric(space, values), decay), lambda: self._verify(space)
        )

    def _gibbs(self, space: Space, tolerance: float) -> tuple[Gibbs, Floats, Floats]:
        """The density, its values, and the mass that the quadrature points miss in each cell."""
        gibbs, masses = normalise(space.equation, space.partition.cells, tolerance, space.comm)
        values = gibbs(space.points)
        return gibbs, values, np.abs(masses - np.vecdot(values, space.weights))

    def _verify(self, space: Space) -> tuple[list[Estimate], Finding]:
        tolerance = self.numerics.tolerance
        gibbs, exact, missed = self._gibbs(space, min(tolerance / 30, 1e-6))
        assessor = Assessor(space, {}, tolerance)
        parts = {
            "a well or barrier narrower than its cell": float(total(space.comm, missed.sum())),
            "the integral for log Z": gibbs.error,
            "the cut across an infinite axis": self.outside,
        }
        lowest = min(space.comm.allgather(space.equation.energy(space.points).min(initial=np.inf)))
        vector, rate = solve_steady(space.confined(lowest, tolerance))
        method, (best, decay) = "solved", predict(space, exact)
        estimate, shares = assessor.assess(
            space, Frame.of(vector), space.values(vector), exact, 1.1, parts
        )
        if (estimate.error or 0.0) > tolerance and measure(
            space, space.values(vector), exact
        ).total > 3 * best.total:
            mixes = rate * _variance(space, exact) > ILL_CONDITIONED * space.equation.diffusion
            if not mixes or best.total < tolerance / 300:
                with space.shifted_solver(0.0) as project:
                    method, frame = "gibbs", Frame.of(project(space.load(exact)))
                estimate, shares = assessor.assess(
                    space, frame, space.values(frame.vector), exact, 1.1, parts
                )
            else:  # the error was not made where it shows
                shares = relative_shares(space, exact, best.shares)
        steady = SteadyEstimate(**vars(estimate), method=method, gibbs=gibbs, rate=rate)
        return [steady], Finding(
            estimate.error or 0.0, shares + missed, detail_metric(space, exact), decay
        )


def _variance(space: Space, values: Floats) -> float:
    """Along the direction in which it is largest."""
    return float(np.linalg.eigvalsh(space.moments(values)[2])[-1])
