"""The steady task of a reversible flow: the solved steady state, judged against exp(-E/D) / Z."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.meshing.beyond import look_beyond
from fpsolve.meshing.cut import Cut
from fpsolve.meshing.gibbs import Gibbs
from fpsolve.parallel import minimum, total
from fpsolve.problem.formula import Formula
from fpsolve.problem.landscape import Landscape
from fpsolve.solvers.adaptivity import Finding, Survey
from fpsolve.solvers.assessment import Assessor, Cause, Estimate, SteadyEstimate
from fpsolve.solvers.balance import Balance
from fpsolve.solvers.frames import Frame
from fpsolve.solvers.indicators import measure, predict, relative_shares, tails
from fpsolve.solvers.numerics import Numerics
from fpsolve.solvers.reduction import Reduction
from fpsolve.solvers.relaxation import slowest_rate
from fpsolve.spaces.mesh_operator import MeshOperator
from fpsolve.spaces.product.operator import ProductOperator
from fpsolve.spaces.product.space import ProductSpace
from fpsolve.spaces.space import Space

# The slowest rate times the variance over D. It is near 1 in one well, and this behind 10 D.
ILL_CONDITIONED = 1e-4
# On a product, where a finer mesh at the barrier costs far more, 4 D is too high already.
PRODUCT_MARGIN = 300


@dataclass(eq=False)
class Weighing:
    """Its result is the Gibbs density alone. The mass beyond a snug cut is found on the way."""

    landscape: Landscape
    numerics: Numerics
    outside: float = 0.0  # the mass beyond any other cut

    def bare(self, space: Space, cut: Cut | None) -> list[Gibbs]:
        return [space.normalise(self.landscape, 1.0)[0]]

    def survey(self, space: Space, cut: Cut | None) -> Survey[Gibbs]:
        def verify() -> tuple[list[Gibbs], Finding]:
            gibbs = space.normalise(self.landscape, 0.0)[0]
            return [gibbs], replace(finding, error=gibbs.error + self.outside)

        # A rule of twice the degree errs by about the square of what a polynomial misses.
        finding = self.look(space, cut)
        return Survey(replace(finding, error=finding.error**2), verify)

    def look(self, space: Space, cut: Cut | None) -> Finding:
        """How well the space could hold the density."""
        _, values, missed = space.normalise(self.landscape, 1e-2)
        errors, decay = predict(space, values)
        lost, wider = float(total(space.comm, missed.sum())), None
        error, shares = errors.total, errors.shares
        if lost > 0.03:  # less is this integral's own error
            error, shares = error + lost, shares + missed
        if cut is not None and cut.snug:
            self.outside = 0.0
        if cut is not None and cut.snug and cut.open.any():
            beyond = look_beyond(space.equation, cut, 0.0, np.inf)
            near = tails(space, cut, values) * beyond.factors
            self.outside, allowed = float(near.sum()), self.numerics.tolerance / 5
            if self.outside > allowed and error < 0.5:
                by = 0.25 if self.outside < 30 * allowed else 0.6
                wider = cut.widened_at(near > allowed / len(near), by, beyond.distances)
        return Finding(error, shares, space.detail_metric(values), decay, wider)


@dataclass(eq=False)
class Equilibrium:
    weighing: Weighing
    observables: Mapping[str, Formula]

    def bare(self, space: Space, cut: Cut | None) -> list[Estimate]:
        return [replace(self._verify(space, cut)[0][0], error=None)]

    def survey(self, space: Space, cut: Cut | None) -> Survey[Estimate]:
        """The answer is known, so the mesh can be made for it without any solve."""
        return Survey(self.weighing.look(space, cut), lambda: self._verify(space, cut))

    def _verify(self, space: Space, cut: Cut | None) -> tuple[list[Estimate], Finding]:
        tolerance = self.weighing.numerics.tolerance
        gibbs, exact, missed = space.normalise(self.weighing.landscape, min(tolerance / 30, 1e-6))
        assessor = Assessor(space, self.observables, tolerance)
        near, tight = assessor.near_ends(exact, exact, cut)
        parts: dict[str, float] = {
            Cause.HIDDEN: float(total(space.comm, missed.sum())),
            Cause.LOG_Z: gibbs.error,
            Cause.CUT: self.weighing.outside,
            Cause.TAIL: near,
        }
        vector, rate = self._solve(space)
        space.unsolved = 0.0  # the comparison shows what that cost
        method = "solved"
        best, decay = predict(space, exact)
        estimate, shares = assessor.assess(
            space, Frame.of(vector, np.zeros(2)), space.values(vector), exact, 1.1, parts
        )
        too_large = (estimate.error or 0.0) > tolerance
        if too_large and measure(space, space.values(vector), exact).total > 3 * best.total:
            diffusion = space.equation.diffusivities(space.landmarks).min()
            least = ILL_CONDITIONED * (PRODUCT_MARGIN if isinstance(space, ProductSpace) else 1)
            mixes = rate * _variance(space, exact) > least * diffusion
            if not mixes or best.total < tolerance / 300:
                with space.operator().shifted_solver(0.0) as project:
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
            velocity=np.zeros(space.equation.dim),
        )
        wider = cut.widened_at(tight, 0.25) if cut is not None and tight.any() else None
        shares = space.blame(shares, best.shares)
        metric = space.detail_metric(exact)
        return [steady], Finding(estimate.error or 0.0, shares + missed, metric, decay, wider)

    def _solve(self, space: Space) -> tuple[Floats, float]:
        """The density and the slowest rate; both are zero if nothing joins the mesh's pieces."""
        operator, landscape = space.operator(), self.weighing.landscape
        tolerance = self.weighing.numerics.tolerance
        reduction: Reduction | Balance
        if isinstance(operator, MeshOperator):
            partition = operator.space.partition
            if partition.mesh.pieces > 1:
                return np.zeros(space.owned), 0.0
            lowest = minimum(space.comm, space.sample(landscape))
            heights = landscape.energy(partition.cells.vertices)
            pin = operator.space.peak(np.where(np.isfinite(heights), -heights, np.nan))
            reduction = Reduction(operator.confined(lowest, tolerance), pin[None], None)
        else:
            assert isinstance(operator, ProductOperator)
            reduction = Balance(operator, tolerance / 30, checked=True)
        with reduction:
            vector = reduction.steady()
            return vector, slowest_rate(reduction, vector, oscillates=False)


def _variance(space: Space, values: Floats) -> float:
    """Along the direction in which it is largest."""
    return float(np.linalg.eigvalsh(space.moments(values)[2])[-1])
