"""The steady task of a reversible flow: the solved steady state, judged against exp(-E/D) / Z."""

from dataclasses import dataclass, replace

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.meshing.cut import Cut
from fpsolve.meshing.gibbs import Gibbs, normalise
from fpsolve.parallel import total
from fpsolve.problem.landscape import Landscape
from fpsolve.solvers.adaptivity import Finding, Survey
from fpsolve.solvers.assessment import Assessor, Cause, Estimate, SteadyEstimate
from fpsolve.solvers.frames import Frame
from fpsolve.solvers.indicators import detail_metric, measure, predict, relative_shares
from fpsolve.solvers.numerics import Numerics
from fpsolve.solvers.reduction import Reduction
from fpsolve.solvers.relaxation import slowest_rate
from fpsolve.spaces.operator import Operator
from fpsolve.spaces.space import Space

# The slowest rate times the variance over D. It is near 1 in one well, and this behind 10 D.
ILL_CONDITIONED = 1e-4


@dataclass(eq=False)
class Equilibrium:
    landscape: Landscape
    numerics: Numerics
    outside: float = 0.0  # the mass beyond the cut

    def bare(self, space: Space, cut: Cut | None) -> list[Estimate]:
        return [replace(self._verify(space)[0][0], error=None)]

    def survey(self, space: Space, cut: Cut | None) -> Survey[Estimate]:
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
        gibbs, masses = normalise(self.landscape, space.partition.cells, tolerance, space.comm)
        values = gibbs(space.points)
        return gibbs, values, np.abs(masses - np.vecdot(values, space.weights))

    def _verify(self, space: Space) -> tuple[list[Estimate], Finding]:
        tolerance = self.numerics.tolerance
        gibbs, exact, missed = self._gibbs(space, min(tolerance / 30, 1e-6))
        assessor = Assessor(space, {}, tolerance)
        parts: dict[str, float] = {
            Cause.HIDDEN: float(total(space.comm, missed.sum())),
            Cause.LOG_Z: gibbs.error,
            Cause.CUT: self.outside,
        }
        vector, rate = self._solve(space)
        method, (best, decay) = "solved", predict(space, exact)
        estimate, shares = assessor.assess(
            space, Frame.of(vector, np.zeros(2)), space.values(vector), exact, 1.1, parts
        )
        if (estimate.error or 0.0) > tolerance and measure(
            space, space.values(vector), exact
        ).total > 3 * best.total:
            diffusion = space.equation.diffusivities(space.partition.landmarks).min()
            mixes = rate * _variance(space, exact) > ILL_CONDITIONED * diffusion
            if not mixes or best.total < tolerance / 300:
                with Operator(space).shifted_solver(0.0) as project:
                    method, frame = "gibbs", Frame.of(project(space.load(exact), 0.0), np.zeros(2))
                estimate, shares = assessor.assess(
                    space, frame, space.values(frame.vector), exact, 1.1, parts
                )
            else:  # the error was not made where it shows
                shares = relative_shares(space, exact, best.shares)
        steady = SteadyEstimate(
            **vars(estimate),
            method=method,
            gibbs=gibbs,
            rate=rate,
            velocity=np.zeros(space.partition.dim),
        )
        return [steady], Finding(
            estimate.error or 0.0, shares + missed, detail_metric(space, exact), decay
        )

    def _solve(self, space: Space) -> tuple[Floats, float]:
        """The density and the slowest rate; both are zero if nothing joins the mesh's pieces."""
        if space.partition.whole.pieces > 1:
            return np.zeros(space.numbering.owned), 0.0
        energy = self.landscape.energy
        lowest = min(space.comm.allgather(energy(space.points).min(initial=np.inf)))
        heights = energy(space.partition.cells.vertices)
        pin = space.peak(np.where(np.isfinite(heights), -heights, np.nan))
        operator = Operator(space).confined(lowest, self.numerics.tolerance)
        with Reduction(operator, pin[None], None) as reduction:
            vector = reduction.steady()
            return vector, slowest_rate(reduction, vector, oscillates=False)


def _variance(space: Space, values: Floats) -> float:
    """Along the direction in which it is largest."""
    return float(np.linalg.eigvalsh(space.moments(values)[2])[-1])
