"""The mesh, the degree and the cut of a space on one mesh, from round to round."""

import math
from bisect import bisect
from dataclasses import dataclass, replace

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.errors import InputError
from fpsolve.exchange import Route
from fpsolve.memory import require_memory
from fpsolve.meshing.cut import Cut
from fpsolve.meshing.guide import Guide
from fpsolve.meshing.periodic import FEWEST_CELLS
from fpsolve.meshing.sharing import balanced, spread
from fpsolve.meshing.triangulation import Triangulation
from fpsolve.parallel import Comm, exact_total, maximum
from fpsolve.solvers import first_mesh
from fpsolve.solvers.adaptivity import AIM, NO_ADAPTING, NO_HELP, NO_MEMORY, Finding, Refiner
from fpsolve.solvers.marking import refine_to_goal
from fpsolve.solvers.numerics import CELLS_NEED_A_BOX, HIGHEST_DEGREE, USE_LESS, Numerics
from fpsolve.solvers.preparation import Preparation
from fpsolve.spaces import size
from fpsolve.spaces.mesh_space import MeshSpace
from fpsolve.spaces.partition import Partition

MOST_GROWTH = 4  # in cells, in one round


@dataclass(frozen=True, eq=False)
class _Plan:
    mesh: Triangulation
    degree: int
    cut: Cut | None


class MeshRefiner(Refiner):
    """`domain` is the user's mesh, or the part of a box to mesh."""

    space: MeshSpace
    _meshed: Triangulation | None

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
        self._plan, self._meshed = self._begin(domain), None
        self.cut = self._plan.cut

    def make_space(self) -> MeshSpace:
        plan = self._plan
        if plan.mesh is self._meshed:  # on the same partition, a task can reuse its work
            return self.space.with_degree(plan.degree)
        # Fitting comes last in each round, so that its slivers do not pile up.
        mesh, self._ancestors = self._preparation.fit(plan.mesh, inside=self.numerics.adapt)
        self._meshed = plan.mesh
        degree, memory = self._highest(plan.degree), self.numerics.memory
        method = size.choose_method(self.dim, mesh.cell_count, degree, memory, self.comm.size)
        method = replace(method, overrides=self.numerics.petsc)
        if mesh is not plan.mesh:
            method = method.factors_first()
            mesh = balanced(mesh)
        partition = Partition(mesh, self._preparation.outlets(mesh, plan.cut))
        return MeshSpace(self.equation, partition, plan.degree, method)

    def improve(self, finding: Finding) -> str | None:
        route = Route.to_ranges(self.comm, len(finding.shares), len(self._ancestors))
        shares = np.bincount(self._ancestors, route.forth(finding.shares))
        following = self._following(self._plan, replace(finding, shares=shares))
        if isinstance(following, str):
            return following
        self._plan, self.cut = following, following.cut
        return None

    def _begin(self, domain: Triangulation | Cut) -> _Plan:
        numerics, guide, dim = self.numerics, self.guide, self.dim
        tolerance, counts = numerics.tolerance, numerics.cells
        if isinstance(domain, Triangulation):
            if counts is not None:
                raise InputError(CELLS_NEED_A_BOX)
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
        needed = self._bytes(cells, degree)
        require_memory(needed, numerics.memory, f"{what}, at degree {degree},", USE_LESS)
        if isinstance(domain, Triangulation):
            cut, mesh = None, spread(domain, self.comm)
        else:
            cut, mesh = domain, domain.mesh(counts or [], self.comm, self._periodic)
        cheap = 4 * first_mesh.CHEAP_UNKNOWNS[dim] / size.unknowns(dim, 1, degree)
        most = min(cheap, self._most_cells(degree) / 2)
        if guide is not None and numerics.adapt and cells < most:
            margin = first_mesh.MARGIN[dim]
            mesh = first_mesh.refine_around(mesh, guide, degree, tolerance, most, margin)
        metric = np.diag(np.ptp(mesh.bounds, axis=0) ** -2.0) if guide is None else guide.metric
        if numerics.estimate:
            room = min(self._most_cells(degree), 4 * (cells + cheap)) if numerics.adapt else 0
            mesh = self._preparation.expose(mesh, metric, degree, tolerance, room)
        if numerics.adapt:
            mesh = self._preparation.grade(mesh, metric, degree, tolerance, most / 3)
        return _Plan(mesh, degree, cut)

    def _following(self, plan: _Plan, finding: Finding) -> _Plan | str:
        """The next plan, or why there is none."""
        numerics, cells = self.numerics, plan.mesh.cell_count
        if finding.wider is not None:
            return self._begin(finding.wider)
        preferred = first_mesh.preferred_degree(self.dim, numerics.tolerance)
        highest = preferred if numerics.adapt else HIGHEST_DEGREE[self.dim]
        may_raise = numerics.degree is None and plan.degree < highest
        fits = cells <= self._most_cells(plan.degree + 1)
        singular = self._is_singular(plan.mesh, finding.shares)
        near = finding.error * (0.8 if singular else finding.decay) < 0.8 * numerics.tolerance
        if numerics.degree is None and near and fits and plan.degree <= preferred:
            return replace(plan, degree=plan.degree + 1)
        if not numerics.adapt:
            return replace(plan, degree=plan.degree + 1) if may_raise and fits else NO_ADAPTING
        boldest = 1 / 30 if finding.error > 0.03 else 1e-3
        goal = max(AIM * numerics.tolerance / finding.error, boldest)
        most = min(MOST_GROWTH * cells + 50, self._most_cells(plan.degree))
        mesh = refine_to_goal(
            plan.mesh, finding.shares, finding.metric, finding.order or plan.degree, goal, most
        )
        if singular:  # there, the error only halves with the cells' size
            halvings = math.ceil(-math.log2(goal)) - 1
            mesh = self._preparation.sharpen(mesh, finding.metric, halvings, most)
        growth = mesh.cell_count / cells
        dearer = growth > (1 + 1 / plan.degree) ** self.dim  # than one more degree
        if may_raise and fits and not singular and finding.decay < 1 and dearer:
            return replace(plan, degree=plan.degree + 1)
        if growth < 1.05 and most < 1.2 * cells:
            return NO_MEMORY
        return replace(plan, mesh=balanced(mesh)) if growth > 1 else NO_HELP

    def _is_singular(self, mesh: Triangulation, shares: Floats) -> bool:
        """Whether much of the error is at the singular points."""
        shares = np.nan_to_num(shares, nan=0, posinf=1e300)
        shares = shares / maximum(self.comm, shares, 1e-300)
        there = exact_total(self.comm, shares[self._preparation.singular(mesh)])
        return there > exact_total(self.comm, shares) / 5

    def _highest(self, degree: int) -> int:
        """A solve is checked by another at the next degree."""
        return degree + self.numerics.estimate

    def _bytes(self, cells: float, degree: int) -> float:
        return size.least_bytes(self.dim, cells, self._highest(degree), self.numerics.estimate)

    def _most_cells(self, degree: int) -> float:
        counts = np.geomspace(1, 1e10, 1000)
        fitting = bisect(counts, self.numerics.memory, key=lambda n: self._bytes(n, degree))
        return float(counts[fitting - 1]) if fitting else 0.0
