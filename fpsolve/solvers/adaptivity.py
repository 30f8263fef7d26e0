"""The loop that meets a tolerance: solve, estimate, refine. Every task uses it."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from fpsolve.arrays import Floats, Ints
from fpsolve.errors import InputError, SolverError
from fpsolve.memory import require_memory
from fpsolve.meshing.cut import Cut
from fpsolve.meshing.guide import Guide
from fpsolve.meshing.refinement import fit, refine
from fpsolve.meshing.triangulation import Triangulation
from fpsolve.parallel import Comm
from fpsolve.problem.problem import Equation
from fpsolve.solvers import first_mesh
from fpsolve.solvers.assessment import Estimate
from fpsolve.solvers.numerics import HIGHEST_DEGREE, Numerics
from fpsolve.spaces import size
from fpsolve.spaces.linear import Method
from fpsolve.spaces.partition import Partition
from fpsolve.spaces.space import Space

log = logging.getLogger(__name__)

MOST_ROUNDS = 60
AIM = 0.4  # of the tolerance: a near miss costs a whole round
MOST_GROWTH = 4  # in cells, in one round


@dataclass(frozen=True, eq=False)
class Finding:
    """How wrong a solve is, and what would help."""

    error: float
    shares: Floats  # on this rank's cells
    metric: Floats
    wider: Cut | None = None  # if the cut is too tight


@dataclass(frozen=True, eq=False)
class Survey:
    """A first look, which is cheap; `verify` finishes the work and estimates its error in earnest."""

    finding: Finding
    verify: Callable[[], tuple[list[Estimate], Finding]]


class Task(Protocol):
    def bare(self, space: Space) -> list[Estimate]: ...

    def survey(self, space: Space, cut: Cut | None) -> Survey: ...


@dataclass(frozen=True, eq=False)
class Outcome:
    estimates: list[Estimate]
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
        equation: Equation,
        domain: Triangulation | Cut,
        guide: Guide | None,
        numerics: Numerics,
        comm: Comm,
    ) -> None:
        self.equation, self.guide, self.numerics, self.comm = equation, guide, numerics, comm
        self.dim = len(equation.variables)
        self._first = self._begin(domain)

    def solve(self, task: Task) -> Outcome:
        numerics, plan = self.numerics, self._first
        if not numerics.estimate:
            return Outcome(task.bare(self._space(plan)[0]))
        best: tuple[float, list[Estimate]] | None = None
        survey, history = None, []
        for _ in range(MOST_ROUNDS):
            space, ancestors = self._space(plan)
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
            history.append((space.size, finding.error))
            shares = np.bincount(
                ancestors, space.partition.collect(finding.shares), len(plan.mesh.cells)
            )
            following = self._improve(plan, replace(finding, shares=shares))
            if isinstance(following, str) or _has_stalled(history):
                limit = following if isinstance(following, str) else "refining no longer helps"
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
            if counts is None:
                assert guide is not None
                degree = numerics.degree or first_mesh.preferred_degree(dim, tolerance)
                counts = first_mesh.grid_counts(domain, guide, degree, tolerance)
            cells, what = math.prod(counts) * math.factorial(dim), "numerics.cells: these"
        degree = numerics.degree or first_mesh.affordable_degree(dim, tolerance, cells)
        while numerics.degree is None and degree > 2 and cells > self._most_cells(degree):
            degree -= 1
        cure = "Use fewer cells, a lower degree, or more memory."
        require_memory(
            self._bytes(cells, degree), numerics.memory, f"{what}, at degree {degree},", cure
        )
        if isinstance(domain, Triangulation):
            plan = _Plan(domain, degree, None)
        else:
            plan = _Plan(domain.mesh(counts or []), degree, domain)
        if guide is None or not numerics.adapt:
            return plan
        cheap = 4 * first_mesh.CHEAP_UNKNOWNS[dim] / size.unknowns(dim, 1, degree)
        most = min(cheap, self._most_cells(degree) / 2)
        if cells >= most:
            return plan
        return replace(
            plan, mesh=first_mesh.refine_around(plan.mesh, guide, degree, tolerance, most)
        )

    def _space(self, plan: _Plan) -> tuple[Space, Ints]:
        """The space, and for each of its cells the plan's cell that holds it."""
        # Fitting comes last in each round, so that its slivers do not pile up.
        mesh, ancestors = fit(plan.mesh, self.equation.energy.seams if self.numerics.adapt else [])
        degree, memory = self._highest(plan.degree), self.numerics.memory
        direct = size.solves_directly(self.dim, len(mesh.cells), degree, memory, self.comm.size)
        method = Method(direct, self.numerics.petsc)
        return Space(self.equation, Partition(mesh, self.comm), plan.degree, method), ancestors

    def _improve(self, plan: _Plan, finding: Finding) -> _Plan | str:
        """The next plan, or why there is none."""
        numerics, cells = self.numerics, len(plan.mesh.cells)
        if finding.wider is not None:
            return self._begin(finding.wider)
        preferred = first_mesh.preferred_degree(self.dim, numerics.tolerance)
        highest = preferred if numerics.adapt else HIGHEST_DEGREE[self.dim]
        may_raise = numerics.degree is None and plan.degree < highest
        fits = cells <= self._most_cells(plan.degree + 1)
        if not numerics.adapt:
            return replace(plan, degree=plan.degree + 1) if may_raise and fits else "adapt is off"
        goal = max(
            AIM * numerics.tolerance / finding.error, 1 / 30 if finding.error > 0.03 else 1e-3
        )
        rate, most = 0.8 * (plan.degree + 1) / self.dim, self._most_cells(plan.degree)
        if may_raise and fits:
            wanted = (2.0 ** _levels(finding.shares, goal, rate, 2 * self.dim, np.inf)).mean()
            if wanted > (1 + 1 / plan.degree) ** self.dim:
                return replace(plan, degree=plan.degree + 1)
        room = min(MOST_GROWTH * cells, most) - cells
        while room >= 0.05 * cells:  # conformity adds cells, by a number that is not known before
            levels = _levels(finding.shares, goal, rate, 2 * self.dim, room)
            if not levels.any():
                return "refining no longer helps"
            mesh = refine(plan.mesh, levels, finding.metric)
            if len(mesh.cells) <= most:
                return replace(plan, mesh=mesh)
            room /= 2
        return "the memory budget"

    def _highest(self, degree: int) -> int:
        """A degree that the user chose is checked by the next above it."""
        return degree + (self.numerics.degree is not None and self.numerics.estimate)

    def _bytes(self, cells: float, degree: int) -> float:
        return size.least_bytes(self.dim, cells, self._highest(degree), self.comm.size)

    def _most_cells(self, degree: int) -> float:
        counts = np.geomspace(1, 1e10, 400)
        fitting = np.searchsorted(counts, self.numerics.memory / self._bytes(1e3, degree) * 1e3 * 4)
        return max(
            [0.0, *(n for n in counts[:fitting] if self._bytes(n, degree) <= self.numerics.memory)]
        )


def _levels(shares: Floats, goal: float, rate: float, deepest: int, room: float) -> Ints:
    """How often to halve each cell so that the error falls to `goal` of itself, at least cost.

    A halving divides a cell's share by 2^rate. At most `room` cells are added.
    """
    shares = np.nan_to_num(shares, nan=0, posinf=1e300)
    with np.errstate(divide="ignore"):
        heights = np.log2(shares / max(shares.max(), 1e-300)) / (rate + 1)
    shares, low, high = 2 ** (heights * (rate + 1)), -60.0, 0.0

    def at(level: float) -> Floats:
        return np.maximum(np.ceil(heights - level), 0)

    for _ in range(30):
        middle = (low + high) / 2
        enough = shares @ 2 ** (-rate * at(middle)) <= goal * shares.sum()
        too_many = (2 ** np.minimum(at(middle), deepest) - 1).sum() > room
        low, high = (middle, high) if enough or too_many else (low, middle)
    # A margin keeps cells that are alike by symmetry together, whatever their rounding.
    return np.minimum(at(low - 1e-3), deepest).astype(np.int64)


def _has_stalled(history: list[tuple[int, float]]) -> bool:
    """Whether ten times the unknowns have failed to halve an error that was already small."""
    earlier = [error for unknowns, error in history if 10 * unknowns <= history[-1][0]]
    later = min(error for unknowns, error in history if 10 * unknowns > history[-1][0])
    return bool(earlier) and min(earlier) < min(1e-5, 2 * later)
