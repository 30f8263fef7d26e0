"""The meshes and degrees of a product's factors, each refined for the error that it makes."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.errors import InputError
from fpsolve.memory import require_memory
from fpsolve.meshing.cut import Cut
from fpsolve.meshing.guide import Guide
from fpsolve.meshing.region import Region
from fpsolve.parallel import Comm
from fpsolve.problem.equation import Equation
from fpsolve.problem.formula import Formula
from fpsolve.solvers.adaptivity import AIM, NO_ADAPTING, NO_HELP, NO_MEMORY, Finding, Refiner
from fpsolve.solvers.factor_plans import FactorPlan, Planner
from fpsolve.solvers.numerics import USE_LESS, Numerics
from fpsolve.spaces.linear import Method
from fpsolve.spaces.mesh_space import MeshSpace
from fpsolve.spaces.partition import Partition
from fpsolve.spaces.product.factor import Factor
from fpsolve.spaces.product.size import bytes_needed, joined_factors
from fpsolve.spaces.product.space import Iteration, ProductSpace

FIRST_TRY = 0.75  # of the nodes that each axis is expected to need: a short round is cheap
LOOSER = [m * 10.0**n for n in range(-12, 0) for m in (1, 2, 5) if m * 10.0**n <= 0.2]


class ProductRefiner(Refiner):
    """The coefficients are examined at `times`. An error is about the `order`th power of q's."""

    space: ProductSpace

    def __init__(
        self,
        equation: Equation,
        region: Region,
        cut: Cut,
        guide: Guide | None,
        numerics: Numerics,
        comm: Comm,
        times: Sequence[float] = (0.0,),
        order: float = 1.0,
        integrands: Sequence[Formula] = (),
    ) -> None:
        if any(not name.startswith("ksp_") for name in numerics.petsc):
            raise InputError(
                "numerics.petsc: a product has no matrix to factorise, so it takes only the "
                'options that begin with "ksp_".'
            )
        self.equation, self.region, self.numerics, self.comm = equation, region, numerics, comm
        self.cut, self._guide, self._order = cut, guide, order
        self._planner = Planner(equation, region, cut, guide, numerics, times, integrands)
        self._joined = joined_factors(equation, self._planner.groups, region.scatter(50))
        self._error = np.inf  # of the last round
        self._factors: dict[FactorPlan, Factor] = {}
        self._plans = self._planner.first(cut, numerics.tolerance ** (1 / order), FIRST_TRY)

    @property
    def spotted(self) -> bool:
        """Whether a coefficient has a small feature that joins several factors."""
        return bool(self._planner.spots)

    def expected_bytes(self, tolerance: float | None = None) -> float:
        """At the end of refinement, for this tolerance if it is not the user's."""
        cut, guide = self.cut, self._guide
        assert cut is not None
        if tolerance is not None and guide is not None:
            cut = Cut.snugly_around(guide, cut.box, tolerance, cut.open, self.equation.landscape)
        accuracy = (tolerance or self.numerics.tolerance) ** (1 / self._order)
        return self._bytes(self._planner.first(cut, accuracy, 1.0))

    def require_room(self) -> None:
        """Refuse what cannot fit, before any of it is allocated."""
        numerics, needed = self.numerics, self.expected_bytes()
        if needed <= numerics.memory:
            return
        what, cure = "numerics.cells: these", USE_LESS
        if numerics.cells is None:
            what = f"numerics.tolerance: {numerics.tolerance:g} in {self.region.dim} dimensions"
            # The estimate is rough, so the offer leaves room.
            offers = (
                f"A tolerance of {looser:g} would fit."
                for looser in LOOSER
                if looser > numerics.tolerance
                and 2 * self.expected_bytes(looser) <= numerics.memory
            )
            cure = next(offers, "No tolerance would fit, so use coarser meshes, or more nodes.")
        cure += " For particles alone, set numerics.density = false."
        require_memory(needed, numerics.memory, what, cure)

    def make_space(self) -> ProductSpace:
        known, numerics = self._factors, self.numerics
        self._factors = {plan: known.get(plan) or self._factor(plan, known) for plan in self._plans}
        spare = (numerics.memory - self._bytes(self._plans)) / 2
        iteration = Iteration(max(numerics.tolerance / 100, 1e-13), spare, numerics.petsc)
        factors = list(self._factors.values())
        return ProductSpace(self.equation, self.region, factors, iteration, self.comm)

    def improve(self, finding: Finding) -> str | None:
        finding = replace(finding, shares=self.space.collect(finding.shares))
        limit = self._refine(finding) if finding.error > self.numerics.tolerance else None
        if finding.wider is None:
            return limit
        self.cut, self._error = finding.wider, np.inf
        self._plans = [self._planner.widened(plan, self.cut) for plan in self._plans]
        return None if self._bytes(self._plans) <= self.numerics.memory else NO_MEMORY

    def _refine(self, finding: Finding) -> str | None:
        numerics, error, before = self.numerics, finding.error, self._error
        self._error = error
        near = error * min(finding.decay**self._order, 0.55) < 0.8 * numerics.tolerance
        if numerics.degree is None and near:
            plans = [plan.finer() for plan in self._plans]
            if all(map(self._planner.allows, plans)) and self._bytes(plans) <= numerics.memory:
                self._plans = plans
                return None
        boldest = 0.1 if error > 0.05 or self._order > 1 else 1e-2
        goal = max(AIM * numerics.tolerance / error, boldest)
        goal **= 1 / self._order
        # A smooth density's coefficients fall ever faster, so one more degree gains more.
        steps = np.mean([plan.finer().degree - plan.degree for plan in self._plans])
        decay = float(np.clip(0.9 * finding.decay ** (1 / steps), 0.1, 0.85))
        shares = np.nan_to_num(finding.shares, posinf=1e300)
        if error > 0.7 * before:  # the last round refined the wrong factors, then
            counts = [len(factor.cells) for factor in self.space.factors]
            even = np.concatenate([np.full(count, shares.sum() / count) for count in counts])
            shares = shares + even / 10
        gains = self._gains(shares, goal, decay)
        for part in 0.7 ** np.arange(6):
            plans = [
                self._planner.improved(plan, self._factors[plan], part * own, decay)
                for plan, own in zip(self._plans, gains, strict=True)
            ]
            if plans == self._plans:
                return NO_HELP if self.numerics.adapt else NO_ADAPTING
            if self._bytes(plans) <= self.numerics.memory:
                self._plans = plans
                return None
        return NO_MEMORY

    def _gains(self, shares: Floats, goal: float, decay: float) -> list[Floats]:
        """For each cell, the further degrees that meet the goal with the fewest unknowns.

        The factors' errors add as squares, and their sizes multiply.
        """
        factors = self.space.factors
        costs = np.concatenate(
            [np.full(len(f.cells), len(f.axes) / f.space.degree / len(f.cells)) for f in factors]
        )
        shares = shares / shares.sum() if shares.sum() > 0 else costs / costs.sum()
        worth = np.log(np.maximum(shares, 1e-300) / costs)
        for threshold in worth.max() - np.arange(1, 2000) / 20:
            gains = np.maximum(worth - threshold, 0) / (-2 * math.log(decay))
            if shares @ decay ** (2 * gains) <= goal**2:
                break
        return np.split(gains, self.space.first_cells[1:-1])

    def _factor(self, plan: FactorPlan, known: dict[FactorPlan, Factor]) -> Factor:
        """On the same partition, a task can reuse the work of its second opinion."""
        same = (f.space.partition for other, f in known.items() if other.mesh is plan.mesh)
        partition = next(same, None) or Partition(plan.mesh)
        return Factor(MeshSpace(self.equation, partition, plan.degree, Method()), plan.axes)

    def _bytes(self, plans: Sequence[FactorPlan]) -> float:
        sizes = [(plan.finer() if self.numerics.estimate else plan).sizes for plan in plans]
        return bytes_needed(sizes, self._joined, self.comm.size)
