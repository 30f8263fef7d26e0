"""What a mesh needs for an equation's walls and coefficients, whatever the density may be."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from fpsolve.arrays import Bools, Floats, Ints
from fpsolve.errors import InputError
from fpsolve.exchange import Directory
from fpsolve.meshing.boundary import facet_labels, wall_seams
from fpsolve.meshing.cells import Cells, quadrature
from fpsolve.meshing.cut import Cut
from fpsolve.meshing.features import (
    RESOLVING_HALVINGS,
    hidden_features,
    hidden_seams,
    unresolved_features,
)
from fpsolve.meshing.patches import Patches
from fpsolve.meshing.refinement import fit, refine
from fpsolve.meshing.region import Region
from fpsolve.meshing.rules import changes_sign
from fpsolve.meshing.sharing import balanced, search_in_blocks
from fpsolve.meshing.triangulation import Triangulation, extremes
from fpsolve.parallel import Comm, anywhere, maximum
from fpsolve.problem.equation import Equation
from fpsolve.problem.formula import Formula
from fpsolve.spaces.operator import CUT

MOST_HALVINGS = 40


class Preparation:
    """The mesh must show what the coefficients do at each of the `times`, and the `sets`' edges.

    For `rare` events, a narrow feature of the energy matters even where there is no mass.
    """

    def __init__(
        self,
        equation: Equation,
        region: Region,
        times: Sequence[float] = (0.0,),
        sets: Sequence[Formula] = (),
        rare: bool = False,
    ) -> None:
        self.equation, self.region, self._times = equation, region, times
        self._sets, self._rare = sets, rare
        self._edges = [seam for each in sets for seam in each.seams]
        self._sources = equation.homes
        self._wall_seams = [seam for seam in wall_seams(equation, region) if not seam.timed]
        self._seams = [seam for seam in equation.seams if not seam.timed]
        if equation.dim == 1:  # the density has a kink where mass comes back
            x = equation.variables[0]
            self._seams += [
                equation.formula(f"{x} - {at!r}", "")
                for (at,) in map(np.ndarray.tolist, self._sources)
            ]

    def fit(self, mesh: Triangulation, inside: bool) -> tuple[Triangulation, Ints]:
        """To the ends of the walls, and if asked to the seams `inside`."""
        return fit(mesh, [*(self._seams if inside else []), *self._edges], self._wall_seams)

    def outlets(self, mesh: Triangulation, cut: Cut | None) -> dict[int, Bools]:
        """The boundary facets of each sink."""
        equation = self.equation
        labels = facet_labels(equation, self.region, mesh) if equation.exits else None
        walls = (equation.walls.index(wall) for wall in equation.exits)
        found = {sink: np.equal(labels, wall) for sink, wall in enumerate(walls)}  # type: ignore[arg-type]
        # A false wall against a drift that is no gradient would make the solve unstable.
        if cut is not None and cut.open.any() and equation.landscape is None:
            found[CUT] = cut.opens(mesh.boundary.vertices).any(1)
        return found

    def expose(
        self, mesh: Triangulation, metric: Floats, degree: int, tolerance: float, most: float
    ) -> Triangulation:
        """Refine until no coefficient has a feature, nor the boundary a window, that is unseen.

        Solves of any degree would miss it alike, however little mass there is around it.
        """
        for _ in range(MOST_HALVINGS):
            formula, hidden = self._hidden(mesh, degree, tolerance, on_walls=most > 0)
            if formula is None:
                return self._resolve(mesh, metric, degree, tolerance, most)
            finer = refine(mesh, mesh.dim * hidden, metric)[0]
            where = np.vstack(mesh.comm.allgather(mesh.geometry[hidden > 0][:1].centres()))[0]
            if finer is mesh or finer.cell_count > most:
                break
            mesh = balanced(finer)
        assert formula is not None
        raise InputError(
            f"{formula.key}: near {formula.where(where)} it has a "
            "feature that is too narrow for the mesh. Widen it, or allow a finer mesh."
        )

    def grade(
        self, mesh: Triangulation, metric: Floats, degree: int, tolerance: float, most: float
    ) -> Triangulation:
        """Towards the singular points, by as much as they usually need."""
        if not anywhere(mesh.comm, singular := self.singular(mesh)):
            return mesh
        # The error goes as the size of the cells there, but at a source in 3D as its root.
        wanted = tolerance * degree / 2
        wanted = wanted**2 if mesh.dim == 3 and self._sources else wanted
        fitted, extent = self.fit(mesh, inside=False)[0], np.ptp(mesh.bounds, axis=0)
        spans = []
        for rows in self.outlets(fitted, None).values():
            vertices = fitted.boundary.vertices[rows].reshape(-1, mesh.dim)
            lower, upper = extremes(mesh.comm, vertices, vertices)
            if lower[0] < np.inf:
                spans.append(((upper - lower) / extent).max())
        wanted *= min(1.0, 5 * min(spans, default=1.0))
        sizes = np.ptp(mesh.geometry.vertices[singular], axis=1) / extent
        largest = maximum(mesh.comm, sizes)
        return self.sharpen(mesh, metric, int(np.log2(largest / wanted)), most)

    def sharpen(
        self, mesh: Triangulation, metric: Floats, times: int, most: float
    ) -> Triangulation:
        """Halve the cells at the singular points so many times."""
        for _ in range(times):
            finer = refine(mesh, mesh.dim * self.singular(mesh), metric)[0]
            if finer.cell_count > most:
                break
            mesh = balanced(finer)
        return mesh

    def singular(self, mesh: Triangulation) -> Bools:
        """The cells at a source, or where an absorbing wall meets another at an obtuse angle."""
        if mesh.dim == 1 or not self.equation.exits:
            return np.zeros(len(mesh.cells), bool)
        fitted, ancestors = self.fit(mesh, inside=False)
        return np.bincount(ancestors, self._singular(fitted), len(mesh.cells)) > 0

    def _singular(self, mesh: Triangulation) -> Bools:
        absorbs = np.array([*(wall.kind == "absorbing" for wall in self.equation.walls), False])
        absorbs = absorbs[facet_labels(self.equation, self.region, mesh)]
        vertices = mesh.glued_numbers[mesh.boundary_vertices].ravel()
        # For each vertex and each kind of facet at it: their number, normals and centres.
        rows = np.hstack([np.ones((len(absorbs), 1)), mesh.normals, mesh.boundary.centres()])
        kinds = np.column_stack([~absorbs, absorbs])[..., None] * rows[:, None]
        sums = Directory(mesh.comm, vertices).combine(kinds.repeat(mesh.dim, 0), np.add)
        sums = sums[rim := sums[..., 0].all(1)].swapaxes(0, 1)
        normals, centres = np.split(sums[..., 1:] / sums[..., :1], 2, axis=-1)
        flat = np.vecdot(*normals) > 0.05
        touched = vertices[rim][flat | (np.vecdot(centres[1] - centres[0], normals[0]) > 0)]
        if self._sources:
            cells = mesh.find(np.array(self._sources))
            touched = np.append(touched, mesh.glued[cells[cells >= 0]])
        return _at_any(mesh.comm, mesh.glued, touched)

    def _resolve(
        self, mesh: Triangulation, metric: Floats, degree: int, tolerance: float, most: float
    ) -> Triangulation:
        """Go on until the quadrature rules agree on the features that they see."""
        for _ in range(RESOLVING_HALVINGS):
            marks = np.zeros(len(mesh.cells), np.int64)
            for formula, cells, owners, scale in self._coefficients(mesh, tolerance):
                marks[owners[unresolved_features(formula, cells, degree, scale)]] = mesh.dim
            if not anywhere(mesh.comm, marks > 0):
                break
            if (finer := refine(mesh, marks, metric)[0]).cell_count > most:
                break
            mesh = balanced(finer)
        return mesh

    def _hidden(
        self, mesh: Triangulation, degree: int, tolerance: float, on_walls: bool
    ) -> tuple[Formula | None, Ints]:
        """The first formula with an unseen feature, and a 1 for each cell that has it."""
        comm, numbers = mesh.comm, np.arange(len(mesh.cells))
        for formula, cells, owners, scale in self._coefficients(mesh, tolerance, on_walls):
            hidden = np.zeros(len(cells), bool)
            if not formula.tabulated:
                seen_at = quadrature(cells.dim, 2 * degree + 1)[0]
                hidden = search_in_blocks(comm, partial(_unseen, formula, seen_at), cells, scale)
            for seam in formula.steps if cells.dim == mesh.dim else ():
                hidden |= _stray(comm, seam, cells, mesh.glued)
            if anywhere(comm, hidden):
                return formula, 1 * np.isin(numbers, owners[hidden])
        for seam in self._wall_seams:
            stray = _stray(comm, seam, mesh.boundary, mesh.point_numbers[mesh.boundary_vertices])
            if anywhere(comm, stray):
                return seam, 1 * np.isin(numbers, mesh.boundary_owners[0][stray])
        return None, np.zeros(0, np.int64)

    def _coefficients(
        self, mesh: Triangulation, tolerance: float, on_walls: bool = True
    ) -> Iterator[tuple[Formula, Cells, Ints, Floats]]:
        """Each that varies, its cells or facets, their cells, and what is too weak to matter."""
        cells, numbers = mesh.geometry, np.arange(len(mesh.cells))
        for equation in map(self.equation.at, self._times):
            pushes = [*equation.forces, *equation.diffusion, equation.killing]
            walls = enumerate(equation.walls if on_walls and mesh.dim > 1 else ())
            rates = {n: wall.rate for n, wall in walls if wall.rate and not wall.rate.uniform}
            if all(each.uniform for each in pushes) and not (rates or self._rare):
                continue
            sizes = np.ptp(cells.vertices, axis=1)
            diffusion = equation.diffusivities(mesh.landmarks)
            pace, largest = (diffusion / sizes**2).max(1), diffusion.max()
            scales = [
                *(pace * sizes.T / 10),
                *[np.full(len(cells), largest / 100)] * mesh.dim**2,
                pace * tolerance,
            ]
            if self._rare:
                pushes += [equation.energy, *self._sets]
                faint = np.full(len(cells), (equation.kT or largest) / 10)
                scales += [faint] * (1 + len(self._sets))
            for formula, scale in zip(pushes, scales, strict=True):
                if not formula.uniform:
                    yield formula, cells, numbers, scale
            for number, rate in rates.items():
                own = facet_labels(equation, self.region, mesh) == number
                owners = mesh.boundary_owners[0][own]
                yield rate, mesh.boundary[own], owners, (pace * sizes.min(1) * tolerance)[owners]


def _at_any(comm: Comm, vertices: Ints, marked: Ints) -> Bools:
    """Which rows of `vertices` have one that any rank has marked."""
    own, rows = np.unique(vertices, return_inverse=True)
    return Directory(comm, own).combine(np.isin(own, marked), np.logical_or)[rows].any(1)


def _unseen(formula: Formula, seen_at: Floats, cells: Cells, scale: Floats) -> Bools:
    hidden = hidden_features(formula, cells, seen_at, scale)
    hidden |= hidden_features(formula, cells, 0.99 * seen_at, scale)  # one may hit a peak by chance
    # A pole on a wall is felt from afar, and no mesh would come to its end.
    hidden[hidden] = ~_has_pole(formula, cells[hidden])
    return hidden


def _has_pole(formula: Formula, cells: Cells) -> Bools:
    """At a vertex. A narrow peak there differs in that it is flat on top."""
    corners = cells.vertices
    beside = corners + 1e-11 * (cells.centres()[:, None] - corners)
    inside = np.abs(formula(Patches.whole(cells).hulls())).max(1, keepdims=True)
    bounds = np.fmax(1e3 * inside, 2 * np.abs(formula(beside)))
    return ~(np.abs(formula(corners)) <= bounds).all(1)


def _stray(comm: Comm, seam: Formula, cells: Cells, vertices: Ints) -> Bools:
    """The cells with a part of the seam that no vertex near them shows."""
    if seam.uniform:
        return np.zeros(len(cells), bool)
    values = seam(cells.vertices)
    crossed = changes_sign(values)
    # A vertex on the seam shows it too, if there are others on both sides.
    own, rows = np.unique(vertices, return_inverse=True)
    signs = np.zeros((len(own), 2), bool)
    for side, beyond in zip(signs.T, (values.min(1) < 0, values.max(1) > 0), strict=True):
        side[rows[beyond & (crossed | (values == 0).any(1))]] = True
    shown = Directory(comm, own).combine(signs, np.logical_or).all(1)[rows].any(1)
    return search_in_blocks(comm, lambda some, _: hidden_seams(seam, some), cells, values) & ~shown
