"""The steady task where no formula gives the answer: two solves, a degree apart, are compared."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.errors import SolverError
from fpsolve.meshing.cut import Cut
from fpsolve.parallel import total
from fpsolve.problem.formula import Formula
from fpsolve.solvers.adaptivity import Finding, Survey
from fpsolve.solvers.assessment import Assessor, Cause, Estimate, SteadyEstimate
from fpsolve.solvers.balance import Balance
from fpsolve.solvers.comparison import Comparison, blended, normalised
from fpsolve.solvers.frames import Frame, has_blown_up
from fpsolve.solvers.lookout import Lookout
from fpsolve.solvers.numerics import Numerics
from fpsolve.solvers.reduction import MOST_PINS, Reduction
from fpsolve.solvers.relaxation import slowest_rate
from fpsolve.spaces.mesh_operator import MeshOperator
from fpsolve.spaces.operator import CUT, EXITS
from fpsolve.spaces.product.operator import ProductOperator
from fpsolve.spaces.space import Space

AGREEMENT = 0.02


@dataclass(frozen=True, eq=False)
class _Solved:
    frame: Frame
    fluxes: Floats
    velocity: Floats
    velocity_scale: Floats  # against which its error counts
    rate: float
    lookout: Lookout
    reduction: Reduction | Balance


@dataclass(eq=False)
class Stationary:
    centres: Floats  # a point on each attractor
    observables: Mapping[str, Formula]
    numerics: Numerics
    comparison: Comparison
    periodic: tuple[int, ...]
    _last: _Solved | None = None

    def bare(self, space: Space, cut: Cut | None) -> list[Estimate]:
        solved, assessor = self._solve(space, cut, True), self._assessor(space)
        observed = assessor.observe(space.values(solved.frame.vector))
        return [self._steady(Estimate(space, solved.frame, observed), solved)]

    def survey(self, space: Space, cut: Cut | None) -> Survey[Estimate]:
        lower = self._solve(space, cut, self.comparison.chose)
        finding = lower.lookout.finding(self.comparison.gain(lower.lookout.decay))
        if has_blown_up(space, lower.frame.vector):
            finding = replace(finding, error=max(finding.error, 1.0))
        return Survey(finding, lambda: self._verify(lower, cut))

    def _assessor(self, space: Space) -> Assessor:
        return Assessor(space, self.observables, self.numerics.tolerance)

    def _solve(self, space: Space, cut: Cut | None, final: bool) -> _Solved:
        if self._last is not None and self._last.lookout.space.is_like(space):
            return self._last
        self._last, tolerance = None, self.numerics.tolerance
        operator = space.operator(cut)
        reduction: Reduction | Balance
        if isinstance(operator, MeshOperator):
            pins = operator.space.vertices_near(self.centres[:MOST_PINS])
            reduction = Reduction(operator, pins, tolerance / 1000)
        else:
            assert isinstance(operator, ProductOperator)
            reduction = Balance(operator, tolerance / 100, checked=False)
        with reduction:
            vector = reduction.steady()
            if not np.isfinite(space.dot(vector, vector)):
                raise SolverError("the chance to cross a barrier is too small for a double")
            rate = slowest_rate(reduction, vector, oscillates=final)
        fluxes, relaxation = space.dot(operator.sinks, vector), 1 / max(rate, 1e-100)
        lookout = Lookout(space, cut, relaxation, tolerance, steady=True)
        lookout.see(vector)
        lookout.escaped = abs(fluxes[CUT]) * min(relaxation, space.diffusion_time())
        velocity, scale = space.mean_velocity(vector), np.full(space.equation.dim, np.inf)
        for axis in () if space.reinjections else self.periodic:
            velocity[axis], scale[axis] = operator.circulation(vector, axis)
        self._last = _Solved(
            Frame.of(vector, 0 * fluxes), fluxes, velocity, scale, rate, lookout, reduction
        )
        return self._last

    def _verify(self, lower: _Solved, cut: Cut | None) -> tuple[list[Estimate], Finding]:
        space = lower.lookout.space
        higher = self._solve(space.finer(), cut, not self.comparison.chose)
        answer, other = self.comparison.order(lower, higher)
        factor = self.comparison.factor(lower.lookout, higher.lookout)
        assessor = self._assessor(higher.lookout.space)
        values, opinion = (assessor.values(s.lookout.space, s.frame) for s in (answer, other))
        near, tight = assessor.near_ends(values, opinion, cut)
        parts = answer.lookout.parts() | {Cause.TAIL: near}
        leak, second = (each.reduction.leak for each in (answer, other))
        parts[Cause.CUT] += abs(leak)
        if abs(leak) > self.numerics.tolerance / 3 and abs(leak - second) < abs(leak) / 2:
            tight[:] = True
        others = self._rates(answer, other, factor) | {Cause.WEIGHTS: self._doubt(answer, other)}
        estimate, shares = assessor.assess(
            answer.lookout.space, answer.frame, values, opinion, factor, parts, others
        )
        error, predicted = estimate.error or 0.0, answer.lookout.finding(1.0)
        shares = blended(space, shares, predicted.shares)
        remote = error > max(3 * predicted.error, self.numerics.tolerance)  # from where it shows
        if remote and isinstance(answer.reduction, Balance):
            shares = shares + answer.lookout.remote_shares()
        elif remote and isinstance(answer.reduction, Reduction):
            passages = answer.reduction.passage_shares(answer.frame.vector)
            if len(answer.reduction.pins) == 1:
                shares = shares + answer.lookout.remote_shares()
            weight = 10 * float(total(space.comm, passages.sum())) / error
            shares = shares + min(weight, 4) * normalised(space, passages)
        wider = answer.lookout.wider(predicted, estimate, tight)
        finding = replace(predicted, error=error, shares=shares, wider=wider)
        return [self._steady(estimate, answer)], finding

    def _rates(self, answer: _Solved, other: _Solved, factor: float) -> dict[str, float]:
        """The relative errors of the walls' fluxes, and of the current round the periodic axes."""
        space, fluxes = answer.lookout.space, answer.fluxes[EXITS]
        gaps = np.abs(answer.fluxes - other.fluxes)[EXITS]
        gaps /= np.maximum(np.abs(fluxes), 1e-6 * np.abs(fluxes).max(initial=0) + 1e-300)
        names = [f"the flux through {wall.name}" for wall in space.equation.exits]
        errors = dict(zip(names, (factor * gaps).tolist(), strict=True))
        gaps = np.abs(answer.velocity - other.velocity) / answer.velocity_scale
        return errors | {"the mean velocity": factor * float(gaps.max())}

    def _doubt(self, answer: _Solved, other: _Solved) -> float:
        """Behind an unresolved barrier, both solves may leave a well all but empty, and wrongly.

        So they must agree on each attractor's density, however small.
        """
        pins = [each.reduction.places for each in (answer, other)]
        places = np.vstack([self.centres, *(each for each in pins if len(each) > 1)])
        first, second = (s.lookout.space.around(s.frame.vector, places) for s in (answer, other))
        apart = ~(np.abs(first - second) < AGREEMENT * first) & (len(places) > 1)
        return float(apart.any())

    def _steady(self, estimate: Estimate, solved: _Solved) -> SteadyEstimate:
        found = vars(replace(estimate, fluxes=np.maximum(solved.fluxes, 0)))
        return SteadyEstimate(
            **found, method="solved", gibbs=None, rate=solved.rate, velocity=solved.velocity
        )
