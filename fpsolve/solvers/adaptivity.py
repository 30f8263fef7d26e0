"""The loop that meets a tolerance: solve, estimate, refine. Every task uses it."""

import logging
import math
from bisect import bisect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from fpsolve.arrays import Floats, Ints
from fpsolve.errors import InputError, SolverError
from fpsolve.memory import require_memory
from fpsolve.meshing.cut import Cut
from fpsolve.meshing.guide import Guide
from fpsolve.meshing.periodic import FEWEST_CELLS, glue
from fpsolve.meshing.triangulation import Triangulation
from fpsolve.parallel import Comm
from fpsolve.solvers import first_mesh
from fpsolve.solvers.marking import refine_to_goal
from fpsolve.solvers.numerics import HIGHEST_DEGREE, Numerics
from fpsolve.solvers.preparation import Preparation
from fpsolve.spaces import size
from fpsolve.spaces.partition import Partition
from fpsolve.spaces.space import Space

log = logging.getLogger(__name__)

MOST_ROUNDS = 60
MOST_WIDENINGS = 14
AIM = 0.55  # of the tolerance: a near miss costs a whole round
MOST_GROWTH = 4  # in cells, in one round


@dataclass(frozen=True, eq=False)
class Finding:
    """How wrong a solve is, and what would help."""

    error: float
    shares: Floats  # on this rank's cells
    metric: Floats
    decay: float  # the factor by which one more degree would cut the error
    wider: Cut | None = None  # if the cut is too tight
    order: int | None = None  # the error falls as the cells' size to this plus 1, if not the degree


@dataclass(frozen=True, eq=False)
class Survey[E]:
    """A cheap first look; `verify` finishes the work and estimates its error in earnest."""

    finding: Finding
    verify: Callable[[], tuple[list[E], Finding]]


class Task[E](Protocol):
    def bare(self, space: Space, cut: Cut | None) -> list[E]: ...

    def survey(self, space: Space, cut: Cut | None) -> Survey[E]: ...


@dataclass(frozen=True, eq=False)
class Outcome[E]:
    estimates: list[E]
    limit: str | None = None  # what kept the error above the tolerance


@dataclass(frozen=True, eq=False)
class _Plan:
    mesh: Triangulation
    degree: int
    cut: Cut | None


class Refiner:
    """`domain` is the user's mesh, or the part of a box to mesh."""

    def __init__(
        self,
        preparation: Preparation,
        domain: Triangulation | Cut,
        guide: Guide | None,
        numerics: Numerics,
        comm: Comm,
    ) -> None:
        self.guide, self.numerics, self.comm = guide, numerics, comm
        self._preparation, self.equation = preparation, preparation.equation
        self.dim, self._periodic = preparation.equation.dim, preparation.region.periodic
        self._first = self._begin(domain)

    def solve[E](self, task: Task[E]) -> Outcome[E]:
        numerics, plan = self.numerics, self._first
        if not numerics.estimate:
            return Outcome(task.bare(self._space(plan)[0], plan.cut))
        best: tuple[float, list[E]] | None = None
        history: list[tuple[int, float, bool]] = []  # unknowns, error, and whether verified
        survey, meshed, widenings = None, None, 0
        for _ in range(MOST_ROUNDS):
            if plan.mesh is not meshed:
                meshed, (space, ancestors) = plan.mesh, self._space(plan)
            elif plan.degree != space.degree:  # on the same partition, a task can reuse its work
                space = space.with_degree(plan.degree)
            try:
                survey = task.survey(space, plan.cut)
                finding = survey.finding
                if finding.error <= numerics.tolerance and finding.wider is None:
                    verify, survey = survey.verify, None
                    estimates, finding = verify()
                    if best is None or finding.error < best[0]:
                        best = finding.error, estimates
            except SolverError as error:
                if best is None and survey is None:
                    raise
                limit = str(error)
                break
            log.info(f"degree {plan.degree}, {space.size:,} unknowns: error {finding.error:.1e}")
            if best is not None and best[0] <= numerics.tolerance:
                return Outcome(best[1])
            history = (
                [] if finding.wider else [*history, (space.size, finding.error, survey is None)]
            )
            shares = np.bincount(
                ancestors, space.partition.collect(finding.shares), len(plan.mesh.cells)
            )
            stalled, finding = _has_stalled(history), replace(finding, shares=shares)
            following = "refining no longer helps" if stalled else self._improve(plan, finding)
            widenings += finding.wider is not None
            if widenings > MOST_WIDENINGS:
                following = "the density reaches beyond every cut that was tried"
            if isinstance(following, str):
                limit = following
                break
            plan = following
        else:
            limit = f"{MOST_ROUNDS} rounds of refinement"
        if survey is not None and (best is None or survey.finding.error < best[0]):
            estimates, finding = survey.verify()
            if best is None or finding.error < best[0]:
                best = finding.error, estimates
        assert best is not None
        return Outcome(best[1], None if best[0] <= numerics.tolerance else limit)

    def _begin(self, domain: Triangulation | Cut) -> _Plan:
        numerics, guide, dim = self.numerics, self.guide, self.dim
        tolerance, counts = numerics.tolerance, numerics.cells
        if isinstance(domain, Triangulation):
            if counts is not None:
                raise InputError("numerics.cells: it is for a box; a mesh file has its own cells.")
            cells, what = len(domain.cells), "domain.mesh: its cells"
        else:
            what = "memory: the first mesh" if counts is None else "numerics.cells: these"
            if counts is None:
                assert guide is not None
                degree = numerics.degree or first_mesh.preferred_degree(dim, tolerance)
                counts = first_mesh.grid_counts(domain, guide, degree, tolerance)
            counts = [max(n, FEWEST_CELLS * (i in self._periodic)) for i, n in enumerate(counts)]
            cells = math.prod(counts) * math.factorial(dim)
        degree = numerics.degree or first_mesh.affordable_degree(dim, tolerance, cells)
        while numerics.degree is None and degree > 2 and cells > self._most_cells(degree):
            degree -= 1
        cure = "Use fewer cells, a lower degree, or more memory."
        require_memory(
            self._bytes(cells, degree), numerics.memory, f"{what}, at degree {degree},", cure
        )
        cut = None if isinstance(domain, Triangulation) else domain
        mesh = domain if isinstance(domain, Triangulation) else domain.mesh(counts or [])
        mesh = mesh if cut is None else glue(mesh, self._periodic)
        cheap = 4 * first_mesh.CHEAP_UNKNOWNS[dim] / size.unknowns(dim, 1, degree)
        most = min(cheap, self._most_cells(degree) / 2)
        if guide is not None and numerics.adapt and cells < most:
            mesh = first_mesh.refine_around(mesh, guide, degree, tolerance, most)
        metric = np.diag(np.ptp(mesh.bounds, axis=0) ** -2.0) if guide is None else guide.metric
        if numerics.estimate:
            room = min(self._most_cells(degree), 4 * (cells + cheap)) if numerics.adapt else 0
            mesh = self._preparation.expose(mesh, metric, degree, tolerance, room)
        if numerics.adapt:
            mesh = self._preparation.grade(mesh, metric, degree, tolerance, most / 3)
        return _Plan(mesh, degree, cut)

    def _space(self, plan: _Plan) -> tuple[Space, Ints]:
        """The space, and for each of its cells the plan's cell that holds it."""
        # Fitting comes last in each round, so that its slivers do not pile up.
        mesh, ancestors = self._preparation.fit(plan.mesh, inside=self.numerics.adapt)
        degree, memory = self._highest(plan.degree), self.numerics.memory
        method = size.choose_method(self.dim, len(mesh.cells), degree, memory, self.comm.size)
        method = replace(method, overrides=self.numerics.petsc)
        if mesh is not plan.mesh:
            method = method.factors_first()
        partition = Partition(mesh, self.comm, self._preparation.outlets(mesh, plan.cut))
        return Space(self.equation, partition, plan.degree, method), ancestors

    def _improve(self, plan: _Plan, finding: Finding) -> _Plan | str:
        """The next plan, or why there is none."""
        numerics, cells = self.numerics, len(plan.mesh.cells)
        if finding.wider is not None:
            return self._begin(finding.wider)
        preferred = first_mesh.preferred_degree(self.dim, numerics.tolerance)
        highest = preferred if numerics.adapt else HIGHEST_DEGREE[self.dim]
        may_raise = numerics.degree is None and plan.degree < highest
        fits = cells <= self._most_cells(plan.degree + 1)
        singular = (
            finding.shares[self._preparation.singular(plan.mesh)].sum() > finding.shares.sum() / 5
        )
        near = finding.error * (0.8 if singular else finding.decay) < 0.8 * numerics.tolerance
        if numerics.degree is None and near and fits and plan.degree <= preferred:
            return replace(plan, degree=plan.degree + 1)
        if not numerics.adapt:
            return replace(plan, degree=plan.degree + 1) if may_raise and fits else "adapt is off"
        goal = max(
            AIM * numerics.tolerance / finding.error, 1 / 30 if finding.error > 0.03 else 1e-3
        )
        most = min(MOST_GROWTH * cells + 50, self._most_cells(plan.degree))
        mesh = refine_to_goal(
            plan.mesh, finding.shares, finding.metric, finding.order or plan.degree, goal, most
        )
        if singular:  # there, the error only halves with the cells' size
            mesh = self._preparation.sharpen(
                mesh, finding.metric, math.ceil(-math.log2(goal)) - 1, most
            )
        growth = len(mesh.cells) / cells
        if (
            may_raise
            and fits
            and not singular
            and finding.decay < 1
            and growth > (1 + 1 / plan.degree) ** self.dim
        ):
            return replace(plan, degree=plan.degree + 1)
        if growth < 1.05 and most < 1.2 * cells:
            return "the memory budget"
        return replace(plan, mesh=mesh) if growth > 1 else "refining no longer helps"

    def _highest(self, degree: int) -> int:
        """A solve is checked by another at the next degree."""
        return degree + self.numerics.estimate

    def _bytes(self, cells: float, degree: int) -> float:
        return size.least_bytes(self.dim, cells, self._highest(degree), self.comm.size)

    def _most_cells(self, degree: int) -> float:
        counts = np.geomspace(1, 1e10, 1000)
        fitting = bisect(counts, self.numerics.memory, key=lambda n: self._bytes(n, degree))
        return float(counts[fitting - 1]) if fitting else 0.0


def _has_stalled(history: list[tuple[int, float, bool]]) -> bool:
    """Whether ten times the unknowns have failed to halve an error that was small, or verified."""
    verified = bool(history) and history[-1][2]
    alike = [(size, error) for size, error, kind in history if kind == verified]
    earlier = [error for size, error in alike if 10 * size <= history[-1][0]]
    later = [error for size, error in alike if 10 * size > history[-1][0]]
    return bool(earlier) and min(earlier) < min(np.inf if verified else 0.03, 2 * min(later))
