"""The mesh and the degree of one factor of a product.

An interval is meshed anew each time, with its nodes where they are wanted, since one more node on
each of six axes costs half as much again. A user's mesh is refined.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import pairwise

import numpy as np

from fpsolve.arrays import Bools, Floats, spread
from fpsolve.errors import InputError
from fpsolve.meshing.boundary import boundary_points, point_labels
from fpsolve.meshing.box import mesh_box
from fpsolve.meshing.cells import quadrature
from fpsolve.meshing.cut import Cut
from fpsolve.meshing.features import RESOLVING_HALVINGS, hidden_features, unresolved_features
from fpsolve.meshing.guide import Guide
from fpsolve.meshing.periodic import FEWEST_CELLS, glue
from fpsolve.meshing.refinement import fit, refine
from fpsolve.meshing.region import Region
from fpsolve.meshing.search import outliers
from fpsolve.meshing.triangulation import Triangulation
from fpsolve.problem.equation import Equation
from fpsolve.problem.formula import Formula
from fpsolve.problem.separation import factors_of, is_polynomial, section, separate
from fpsolve.solvers import first_mesh
from fpsolve.solvers.marking import refine_to_goal
from fpsolve.solvers.numerics import CELLS_NEED_A_BOX, Numerics
from fpsolve.spaces.mesh_space import step
from fpsolve.spaces.product.factor import Factor

HIGHEST_DEGREE = {1: 10, 2: 6, 3: 4}
HIGHEST_ALONE = 36  # one cell needs a fifth fewer nodes than several, if nothing calls for grading
HIGHEST_IN_3D = 8  # such a box is written out as hexahedra of its highest degree
MOST_CELLS = 200_000
MOST_HALVINGS, MOST_SPOTS = 30, 24
SECTIONS = 6  # through a coefficient, in the search for narrow features


@dataclass(frozen=True, eq=False)
class FactorPlan:
    axes: list[int]
    mesh: Triangulation
    degree: int
    kept: Floats | None = None  # for an interval: the vertices that its next mesh must have too

    def finer(self) -> "FactorPlan":
        return replace(self, degree=self.degree + step(self.mesh))

    @property
    def sizes(self) -> tuple[float, float]:
        """About the number of nodes, and that of quadrature points."""
        mesh, p, dim = self.mesh, self.degree, self.mesh.dim
        on_facets = len(mesh.boundary) * p ** (dim - 1) / math.factorial(dim - 1) / 2
        nodes = len(mesh.cells) * p**dim / math.factorial(dim) + on_facets
        return nodes, len(mesh.cells) * len(quadrature(dim, 2 * p + 2)[1])


class Planner:
    def __init__(
        self,
        equation: Equation,
        region: Region,
        cut: Cut,
        guide: Guide | None,
        numerics: Numerics,
        times: Sequence[float],
        integrands: Sequence[Formula],
    ) -> None:
        """The `integrands` are the start and the observables, which the factors must show too."""
        self._integrands = [each for each in integrands if each.steps]
        self._inside = replace(region, ends=cut.ends)
        self._equation, self._region, self._guide = equation, region, guide
        self._numerics, self._times = numerics, times
        intervals = [[axis] for axis in np.flatnonzero(region.boxed).tolist()]
        self.groups = sorted([*intervals, *(part.axes for part in region.parts)])
        self._owners = [n for n, axes in enumerate(self.groups) for _ in axes]
        self._highest = HIGHEST_DEGREE[1] if region.is_product else HIGHEST_IN_3D
        if numerics.cells is not None and not intervals:
            raise InputError(CELLS_NEED_A_BOX)

    def first(self, cut: Cut, tolerance: float, part: float) -> list[FactorPlan]:
        """With a `part` of the nodes that an interval is expected to need."""
        tolerance /= math.sqrt(len(self.groups))
        plans = [self._first_mesh(axes, mesh, tolerance) for axes, mesh in self._region.parts]
        for n, axis in enumerate(np.flatnonzero(self._region.boxed).tolist()):
            ends, numerics = cut.ends[axis], self._numerics
            if numerics.cells is None:
                places, nodes = self._wanted_nodes(axis, ends, tolerance)
                plans.append(self._interval(axis, places, part * nodes, self._seams(axis, ends)))
                continue
            count = max(numerics.cells[n], FEWEST_CELLS * (axis in self._region.periodic))
            if count > MOST_CELLS:
                raise InputError(f"numerics.cells: a product's axis has at most {MOST_CELLS:,}.")
            degree = numerics.degree or min(
                first_mesh.preferred_degree(3, tolerance), self._highest
            )
            vertices, kept = np.linspace(ends[0], ends[1], count + 1), self._seams(axis, ends)
            vertices = np.union1d(vertices, kept) if numerics.adapt else vertices
            plans.append(FactorPlan([axis], self._line(axis, vertices), degree, kept))
        return [self._exposed(plan) for plan in sorted(plans, key=lambda plan: plan.axes)]

    def allows(self, plan: FactorPlan) -> bool:
        """Its degree, as a last step."""
        return plan.degree <= self._highest_for(plan) + step(plan.mesh)

    def _highest_for(self, plan: FactorPlan) -> int:
        if plan.kept is None:
            return HIGHEST_DEGREE[plan.mesh.dim]
        return HIGHEST_ALONE if len(plan.mesh.cells) == 1 else self._highest

    def widened(self, plan: FactorPlan, cut: Cut) -> FactorPlan:
        """For a wider cut. Cells go on as they were, and then double in length."""
        axis = plan.axes[0]
        ends = cut.ends[axis]
        if plan.kept is None or (plan.kept[[0, -1]] == ends).all():
            return plan
        vertices = np.sort(plan.mesh.points[:, 0])
        lengths, steps = np.diff(vertices)[[0, -1]], 2.0 ** np.arange(1, 12) - 1
        outer = np.r_[
            vertices[0] - lengths[0] * steps[::-1], vertices, vertices[-1] + lengths[1] * steps
        ]
        places = np.union1d(np.clip(outer, ends[0], ends[1]), ends)
        nodes = plan.degree * np.interp(places, outer, np.arange(len(outer)))
        nodes -= nodes[0]
        kept = np.union1d(self._seams(axis, ends), plan.kept[1:-1])
        return self._exposed(self._interval(axis, places, nodes, kept))

    def improved(self, plan: FactorPlan, factor: Factor, gains: Floats, decay: float) -> FactorPlan:
        """`gains` are the further degrees that the factor's cells want."""
        numerics, degree = self._numerics, plan.degree
        highest = self._highest_for(plan)
        most = float(gains.max())
        if most < 0.15:
            return plan
        raised = replace(plan, degree=min(degree + math.ceil(most - 0.15), degree + 3, highest))
        may_raise = numerics.degree is None and raised.degree > degree
        if not numerics.adapt:
            return raised if may_raise else plan
        if plan.kept is None:
            if may_raise and decay < 0.5 and gains.mean() > 0.2:
                return raised
            shares, metric = decay**-gains - 0.9, self._metric(plan)
            goal, limit = max(len(gains) / (decay**-gains).sum(), 0.03), 4 * len(gains) + 20
            mesh = refine_to_goal(plan.mesh, shares, metric, degree, min(goal, 0.7), limit)
            return plan if mesh is plan.mesh else replace(plan, mesh=mesh)
        growth = 1 + gains / degree if numerics.degree is None else decay ** (-gains / (degree + 1))
        order = factor.cells.vertices[:, 0, 0].argsort()
        nodes = degree * np.append(0, np.minimum(growth, 2.5)[order].cumsum())
        nodes *= max(1, (degree * len(gains) + 1) / nodes[-1])
        if len(gains) == 1 and round(nodes[-1]) <= highest and may_raise:
            return replace(plan, degree=round(nodes[-1]))
        return self._interval(plan.axes[0], np.sort(plan.mesh.points[:, 0]), nodes, plan.kept)

    def _interval(self, axis: int, places: Floats, nodes: Floats, kept: Floats) -> FactorPlan:
        """With about so many `nodes` up to each of the rising `places`."""
        wanted = max(round(nodes[-1]), 4)
        fewest = 1 if self._region.is_product else 2
        if axis in self._region.periodic:
            fewest = FEWEST_CELLS
        count = max(fewest, math.ceil(wanted / (self._numerics.degree or self._highest)))
        with np.errstate(invalid="ignore"):
            even = np.nanmax(np.diff(nodes) / np.diff(places)) < 2.5 * nodes[-1] / np.ptp(places)
        if (
            fewest == len(kept) - 1 == 1
            and even
            and wanted <= HIGHEST_ALONE
            and not self._numerics.degree
        ):
            count = 1
        degree = self._numerics.degree or max(
            3, math.ceil(wanted / max(count, len(kept) - 1) - 0.2)
        )
        marks, vertices = np.interp(kept, places, nodes), [kept]
        for first, last in pairwise(marks):
            cells = min(math.ceil((last - first) / nodes[-1] * count - 0.2), MOST_CELLS)
            vertices.append(np.interp(np.linspace(first, last, cells + 1)[1:-1], nodes, places))
        return FactorPlan([axis], self._line(axis, np.unique(np.hstack(vertices))), degree, kept)

    def _line(self, axis: int, vertices: Floats) -> Triangulation:
        if axis in self._region.periodic:
            while (lengths := np.diff(vertices)).max() > 0.45 * np.ptp(vertices):
                vertices = np.union1d(vertices, (vertices[:-1] + lengths / 2)[lengths.argmax()])
        cells = np.add.outer(np.arange(len(vertices) - 1), np.arange(2))
        periodic = [0] if axis in self._region.periodic else []
        return glue(Triangulation(vertices[:, None], cells), periodic)

    def _wanted_nodes(self, axis: int, ends: Floats, tolerance: float) -> tuple[Floats, Floats]:
        """Places, and the nodes up to each. A Gaussian's spectrum says how many its width needs."""
        assert self._guide is not None
        guide = self._guide.thinned(600)
        centres = guide.points[:, axis]
        # The guide's precisions add the cloud's to the well's, which is twice for a Gaussian.
        both = np.nan_to_num(guide.precisions[:, axis, axis], posinf=0)
        sharpness = np.sqrt(np.maximum(both / 2, both - np.quantile(both, 0.1))) + 1e-150
        goals = np.where(
            guide.reported | ~guide.reported.any(), tolerance, first_mesh.path_tolerance(tolerance)
        )
        offsets = np.outer([-1, 1], 2.0 ** np.arange(-1, 30)).reshape(-1, 1) / sharpness[::20]
        places = np.append(
            np.linspace(ends[0], ends[1], 65), np.clip(centres[::20] + offsets, *ends)
        )
        places = np.unique(places)
        distances = ((places[1:] + places[:-1])[:, None] / 2 - centres) * sharpness
        densities = sharpness * np.sqrt(-np.log(goals) / 2) / np.hypot(1, distances)
        if self._region.is_product:  # measured: long cells must resolve the far tails finely too
            densities *= np.maximum(-np.log(goals) / 5.7, 1) ** 0.4
        # A high quantile, since a few points lie far up a steep wall, where there is no mass.
        density = np.quantile(densities, 0.97, axis=1) + 2 / np.ptp(ends)
        return places, np.append(0, (density * np.diff(places)).cumsum())

    def _first_mesh(self, axes: list[int], mesh: Triangulation, tolerance: float) -> FactorPlan:
        numerics, dim = self._numerics, mesh.dim
        plan = FactorPlan(axes, mesh, numerics.degree or 2)
        if self._guide is None:
            return plan
        guide, degrees = self._guide.thinned(2000).along(axes), range(1, HIGHEST_DEGREE[dim] + 1)
        edges = np.quantile(first_mesh.edges_at(mesh, guide.points, guide.precisions)[1], 0.8)
        enough = (p for p in degrees if first_mesh.longest_edge(dim, p, tolerance) >= edges)
        plan = replace(plan, degree=numerics.degree or next(enough, degrees[-1]))
        if not numerics.adapt:
            return plan
        mesh = first_mesh.refine_around(mesh, guide, plan.degree, tolerance, MOST_CELLS)
        mesh = fit(mesh, self._lone_seams(axes))[0]
        for formula, spot in self.spots:  # halve its cell until that lies mostly within its rim
            rims = [section(seam, axes, spot) for seam in formula.seams]
            if all(rim.uniform for rim in rims):
                continue
            for _ in range(MOST_HALVINGS):
                cell = mesh.locator(spot[None, axes])[0]
                inside = (rim(mesh.geometry.vertices[cell]) * rim(spot[axes]) > 0 for rim in rims)
                if cell < 0 or all(each.sum() >= dim for each in inside):
                    break
                mesh = refine(mesh, 1 * (np.arange(len(mesh.cells)) == cell), self._metric(plan))[0]
        return replace(plan, mesh=mesh)

    def _seams(self, axis: int, ends: Floats) -> Floats:
        """The ends, and where a coefficient or a wall has a step or a kink across the axis.

        A small spot with such a rim gets a cell of its own too.
        """
        fine = mesh_box(ends[None], [1021])
        found = [ends, fit(fine, self._lone_seams([axis]))[0].points[len(fine.points) :, 0]]
        for formula, spot in self.spots:
            line = self._line(-1, np.union1d(fine.points, spot[axis].clip(*ends)))
            rim = fit(line, [section(seam, [axis], spot) for seam in formula.seams])[0]
            crossings = rim.points[len(line.points) :, 0]
            found.append(crossings[np.abs(crossings - spot[axis]) < np.ptp(ends) / 5])
        vertices = np.unique(np.concatenate(found))
        inner = vertices[1:-1][np.diff(vertices[:-1]) > 1e-6 * np.ptp(ends)]
        return np.r_[ends[0], inner[inner < ends[1] - 1e-6 * np.ptp(ends)], ends[1]]

    def _lone_seams(self, axes: list[int]) -> list[Formula]:
        equation, own = self._equation, {self._owners[axes[0]]}
        formulas = [wall.rate for wall in equation.walls]
        formulas += [wall.where for wall in equation.walls if self._region.boxed[axes[0]]]
        seams = [*equation.seams, *(seam for each in formulas if each for seam in each.seams)]
        return [
            section(seam, axes, np.zeros(equation.dim))
            for seam in seams
            if factors_of(seam, self._owners) == own and not seam.timed
        ]

    @cached_property
    def spots(self) -> list[tuple[Formula, Floats]]:
        """Points in the small features that join several factors, each after its formula."""
        found, region, formulas = [], self._inside, [*self._integrands]
        for equation in map(self._equation.at, self._times):
            rates = (wall.rate for wall in equation.walls if wall.rate)
            formulas += [*equation.velocity, *equation.diffusion, equation.killing, *rates]
        distinct = {(f.graph, f.root, f.time * f.timed): f for f in formulas if not f.uniform}
        for formula in distinct.values():
            for term in separate(formula, self._owners, self._typical):
                if len(frozenset().union(*term)) > 1:
                    whole = reduce(lambda a, b: a.transformed("a*b", b=b), term.values())
                    found += [(whole, point) for point in outliers(whole, region).points]
        windows = [wall.where for wall in self._equation.walls if wall.where and region.boxed.any()]
        points = boundary_points(self._equation, self._region)[0] if windows else self._typical
        for where in windows:
            joins = len(factors_of(where, self._owners)) > 1
            if joins and len(inside := points[where(points) != 0]):
                found.append((where, inside[np.abs(inside - np.median(inside, 0)).sum(1).argmin()]))
        return [each for each in found if not each[0].opaque][:MOST_SPOTS]

    def _exposed(self, plan: FactorPlan) -> FactorPlan:
        """Refined until no coefficient has a feature that solves of any degree would miss alike."""
        sections = list(self._sections(plan.axes)) if self._numerics.estimate else []
        for _ in range(MOST_HALVINGS):
            mesh, seen_at = plan.mesh, quadrature(plan.mesh.dim, 2 * plan.degree + 1)[0]
            cells, sizes = mesh.geometry, np.ptp(mesh.geometry.vertices, axis=1).max(1)
            found = (
                (formula, hidden_features(formula, cells, points, scale / sizes**power))
                for formula, scale, power in sections
                for points in (seen_at, 0.99 * seen_at)  # one may hit a peak by chance
            )
            formula, hidden = next((each for each in found if each[1].any()), (None, sizes < 0))
            if formula is None:
                return self._resolved(plan, sections) if self._numerics.adapt else plan
            if not self._numerics.adapt:
                break
            plan = self._halved(plan, hidden)
        assert formula is not None
        names = ", ".join(self._equation.variables[axis] for axis in plan.axes)
        raise InputError(
            f"{formula.key}: near {names} = {formula.where(cells.centres()[hidden.argmax()])} it "
            "has a feature that is too narrow for the mesh. Widen it, or allow a finer mesh."
        )

    def _resolved(self, plan: FactorPlan, sections: list[tuple[Formula, float, int]]) -> FactorPlan:
        """Refined further, until the quadrature rules agree on the features that they see."""
        for _ in range(RESOLVING_HALVINGS):
            cells = plan.mesh.geometry
            sizes, marks = np.ptp(cells.vertices, axis=1).max(1), np.zeros(len(cells), bool)
            for formula, scale, power in sections:
                marks |= unresolved_features(formula, cells, plan.degree, scale / sizes**power)
            if not marks.any():
                break
            plan = self._halved(plan, marks)
        return plan

    def _halved(self, plan: FactorPlan, chosen: Bools) -> FactorPlan:
        """An interval keeps the new cells in all its later meshes."""
        mesh, cells = plan.mesh, plan.mesh.geometry
        plan = replace(plan, mesh=refine(mesh, mesh.dim * chosen, self._metric(plan))[0])
        if plan.kept is None:
            return plan
        around = np.append(cells.vertices[chosen], cells.centres()[chosen])
        return replace(plan, kept=np.union1d(plan.kept, around))

    def _sections(self, axes: list[int]) -> Iterator[tuple[Formula, float, int]]:
        """Of the coefficients. Each comes with what is too weak to matter, times a power of h."""
        own = self._owners[axes[0]]
        for equation in map(self._equation.at, self._times):
            diffusion = equation.diffusivities(self._typical).max()
            scaled = [
                (equation.energy, (equation.kT or diffusion) / 10, 0),
                *((each, diffusion / 10, 1) for each in equation.forces),
                *((each, diffusion / 100, 0) for each in equation.diffusion),
                (equation.killing, diffusion * self._numerics.tolerance, 2),
            ]
            for formula, scale, power in {each[0].root: each for each in scaled}.values():
                factors = factors_of(formula, self._owners)
                if own in factors and not is_polynomial(formula) and not formula.opaque:
                    through = [*self._typical, *(point for _, point in self.spots)]
                    for point in through[: None if len(factors) > 1 else 1]:
                        yield section(formula, axes, point), scale, power
            for along in self._along_walls(equation, axes) if self._numerics.adapt else ():
                yield along, diffusion * self._numerics.tolerance, 1

    def _along_walls(self, equation: Equation, axes: list[int]) -> Iterator[Formula]:
        """Sections of the walls' rates, each of which means something on its own wall alone."""
        for number, wall in enumerate(equation.walls):
            if not wall.rate or is_polynomial(wall.rate) or wall.rate.opaque:
                continue
            points, normals = boundary_points(equation, self._inside)
            own = point_labels(equation, self._inside, points) == number
            for row in spread(np.flatnonzero(own & ~normals[:, axes].any(1)).tolist(), SECTIONS):
                spots = (np.where(normals[row], points[row], spot) for _, spot in self.spots)
                for point in (points[row], *spots):
                    yield section(wall.rate, axes, point)

    @cached_property
    def _typical(self) -> Floats:
        """Where the density goes, beginning with the lowest energy."""
        points = self._region.scatter(500) if self._guide is None else self._guide.points
        lowest = points[np.nan_to_num(self._equation.energy(points), nan=np.inf).argmin()]
        return np.vstack([lowest, np.random.default_rng(0).choice(points, SECTIONS - 1)])

    def _metric(self, plan: FactorPlan) -> Floats:
        if self._guide is None:
            return np.diag(np.ptp(plan.mesh.bounds, axis=0) ** -2.0)
        return self._guide.metric[np.ix_(plan.axes, plan.axes)]
