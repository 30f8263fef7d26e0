"""Which part of the boundary each of the user's walls is.

On a mesh, a wall becomes a group of facets under its key, which refinement keeps. On a box the
facets are the solver's own, so a wall is a set of points, and each mesh is labelled anew.
The boundary of a product is that of its box, followed by that of each of its meshes.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from fpsolve.arrays import Bools, Floats, Ints
from fpsolve.errors import InputError, place, shorten
from fpsolve.meshing.box import face_names
from fpsolve.meshing.cells import barycentric
from fpsolve.meshing.region import Part, Region
from fpsolve.meshing.search import low_points
from fpsolve.meshing.triangulation import Triangulation
from fpsolve.problem.equation import Equation
from fpsolve.problem.formula import Formula
from fpsolve.problem.walls import Wall

ON_WALL = 1e-9  # in barycentric coordinates
SAMPLES = 500  # on each face of a box


def place_walls(equation: Equation, region: Region) -> tuple[Equation, Region]:
    """Check the walls, and order them so that a shared facet belongs to the first that has it."""
    if not equation.walls:
        return equation, region
    points = boundary_points(equation, region)[0]
    sizes = [len(part.mesh.boundary) for part in region.meshes]
    on_box = len(points) - sum(sizes)
    members = np.array([_members(w, equation, region, points[:on_box]) for w in equation.walls])
    for wall, own in zip(equation.walls, members, strict=True):
        if not own.any():
            extent = " x ".join(f"[{lower:.6g}, {upper:.6g}]" for lower, upper in region.ends)
            raise InputError(
                f"{wall.key}.where: it holds on no part of the boundary, which lies in {extent}. "
                "Leave room for rounding, as in x > 0.999."
            )
    order = np.argsort(members.sum(1), kind="stable")
    walls, members = tuple(equation.walls[i] for i in order), members[order]
    for (first, inner), (second, outer) in combinations(zip(walls, members, strict=True), 2):
        shared, nested = inner & outer, (inner <= outer).all()
        if (inner == outer).all() or (shared.any() and not nested and not first.acts_like(second)):
            raise InputError(
                f"{second.key}: it overlaps {first.key} at {place(points[shared.argmax()])}. Keep "
                "them apart, or one wholly inside the other, where the smaller counts."
            )
    by_mesh = np.split(_first(members), np.cumsum([on_box, *sizes]))[1:]
    parts = []
    for (axes, mesh), labels in zip(region.meshes, by_mesh, strict=False):
        groups = {wall.key: mesh.boundary_vertices[labels == i] for i, wall in enumerate(walls)}
        parts.append(Part(axes, replace(mesh, facet_groups=mesh.facet_groups | groups)))
    if region.mesh is None:
        return replace(equation, walls=walls), replace(region, parts=tuple(parts))
    return replace(equation, walls=walls), replace(region, mesh=parts[0].mesh)


def boundary_points(equation: Equation, region: Region) -> tuple[Floats, Floats]:
    """Points all over the boundary and on each wall, with their outward normals."""
    points, normals = [np.empty((0, region.dim))], [np.empty((0, region.dim))]
    count = 1 if region.dim == 1 else min(SAMPLES, 1 + 40 * SAMPLES // region.dim**2)
    for axis, end in region.faces:
        ends = region.ends.copy()
        ends[axis] = ends[axis, end]
        face = replace(region, ends=ends)
        found = [face.scatter(count)]
        for where in (_box_condition(wall, region) for wall in equation.walls):
            if where is not None and where.constant is None and region.dim > 1:
                around = found[0] if region.bounded else face.nearest_origin
                low = low_points(where.transformed("-a"), ends, around, -0.5, 0)[:50]
                found.append(np.where(region.boxed, low, found[0][0]))
        points.append(np.vstack(found))
        normals.append(np.tile((2 * end - 1) * np.eye(region.dim)[axis], (len(points[-1]), 1)))
    for axes, mesh in region.meshes:
        points.append(region.scatter(len(mesh.boundary)))
        normals.append(np.zeros_like(points[-1]))
        points[-1][:, axes], normals[-1][:, axes] = mesh.boundary.centres(), mesh.normals
    return np.vstack(points), np.vstack(normals)


def point_labels(equation: Equation, region: Region, points: Floats) -> Ints:
    """The number of the wall at each of `boundary_points`, or -1 where the user named none."""
    on_meshes = [mesh_labels(equation, part.mesh) for part in region.meshes]
    on_box = points[: len(points) - sum(map(len, on_meshes))]
    return np.concatenate([box_labels(equation, region, on_box), *on_meshes])


def box_labels(equation: Equation, region: Region, points: Floats) -> Ints:
    """The same for any points on the box's faces."""
    members = [_on_box(wall, equation, region, points) for wall in equation.walls]
    return _first(np.reshape(members, (len(members), len(points))).astype(bool))


def mesh_labels(equation: Equation, mesh: Triangulation) -> Ints:
    """The same for each facet of `mesh.boundary`, for one of the user's, or a refinement of it."""
    labels = np.full(len(mesh.boundary), -1)
    for number, wall in enumerate(equation.walls):
        labels[mesh.on_boundary(mesh.facet_groups[wall.key])] = number
    return labels


def facet_labels(equation: Equation, region: Region, mesh: Triangulation) -> Ints:
    """The same for a mesh that covers the region, or a cut of it."""
    if region.mesh is None:
        return box_labels(equation, region, mesh.boundary.centres())
    return mesh_labels(equation, mesh)


def box_label(equation: Equation, region: Region, face: tuple[int, int] | None = None) -> Formula:
    """The number of the exit at a point of the box's boundary, or of one `face`; else -1."""
    names = face_names(equation.variables)
    label = equation.energy.transformed("-1")
    for wall in reversed(equation.walls):
        where = _box_condition(wall, region)
        if wall.where is None and wall.name in names:
            axis, end = own = divmod(names.index(wall.name), 2)
            x = Formula(label.graph, label.graph.variable(axis), label.dim, wall.key)
            if own in region.faces and face in (own, None):
                where = x.transformed("1" if face else "a == b", b=float(region.ends[axis, end]))
        if where is not None:
            number = equation.exits.index(wall) if wall in equation.exits else -1
            label = label.transformed(f"where(b, {number}, a)", b=where)
    return label


def absorbers_at(equation: Equation, region: Region, point: Floats) -> list[Wall]:
    """The absorbing walls that a point lies on, and that have noise across them there."""
    if not equation.exits:
        return []
    unit = np.eye(region.dim)
    faces = [(axis, end) for axis, end in region.faces if point[axis] == region.ends[axis, end]]
    normals = unit[[axis for axis, _ in faces]]
    # In a corner, each face has the wall that is a hair away from the others.
    inward = sum((1 - 2 * end) * unit[axis] for axis, end in faces)
    hair = 1e-12 * np.minimum(np.ptp(region.ends, axis=1), np.abs(point) + 1)
    labels = box_labels(equation, region, point + hair * inward * (1 - normals))
    for axes, mesh in region.meshes:
        cells, reference = mesh.locator(point[None, axes])
        vertices = mesh.cells[cells[0], : mesh.dim + 1][barycentric(reference[0]) > ON_WALL]
        rows = np.isin(mesh.boundary_vertices, vertices).sum(1) == len(vertices)
        normals = np.vstack([normals, mesh.normals[rows] @ unit[axes]])
        labels = np.append(labels, mesh_labels(equation, mesh)[rows])
    noisy = np.vecdot(normals @ equation.diffusion(point), normals) > 0
    found = [equation.walls[label] for label in np.unique(labels[noisy & (labels >= 0)])]
    return [wall for wall in found if wall.kind == "absorbing"]


def wall_seams(equation: Equation, region: Region) -> list[Formula]:
    """Formulas that change sign where a wall of a box ends, or a rate has a step."""
    formulas = [wall.rate for wall in equation.walls]
    formulas += [_box_condition(wall, region) for wall in equation.walls]
    seams = {
        seam.root: seam for each in formulas if each for seam in each.seams if not seam.uniform
    }
    return list(seams.values()) if region.dim > 1 else []


def face_groups(mesh: Triangulation, ends: Floats, variables: Sequence[str]) -> dict[str, Ints]:
    """The boundary facets in each face of a box around the mesh."""
    inside = (mesh.boundary.vertices[..., None] == ends).all(1).reshape(-1, ends.size)
    faces = zip(face_names(variables), inside.T, strict=True)
    return {name: mesh.boundary_vertices[rows] for name, rows in faces if rows.any()}


def _first(members: Bools) -> Ints:
    """The first row that has each column, or -1."""
    return np.vstack([~members.any(0), members]).argmax(0) - 1


def _members(wall: Wall, equation: Equation, region: Region, on_box: Floats) -> Bools:
    """Which of `boundary_points` the wall has; the first of those are `on_box`."""
    found = [_on_box(wall, equation, region, on_box)]
    found += [_on_mesh(wall, part, region.dim) for part in region.meshes]
    if wall.where is not None:
        own = [np.flatnonzero(region.boxed).tolist(), *(part.axes for part in region.meshes)]
        if not any(_is_of(wall.where, axes) for axes in own):
            raise InputError(
                f"{wall.key}.where: on a product, it picks facets of one mesh, or of the box, so "
                "it may use the variables of only one of those. Give each a wall of its own."
            )
        return np.concatenate(found)
    names, meshes = face_names(equation.variables), [part.mesh for part in region.meshes]
    known = [names[2 * axis + end] for axis, end in region.faces]
    known += dict.fromkeys(name for mesh in meshes for name in mesh.facet_groups)
    if wall.name in known:
        return np.concatenate(found)
    name = shorten(wall.name)
    if any(wall.name in mesh.cell_groups for mesh in meshes):
        reason = f'"{name}" is a group of cells, not facets'
    elif wall.name in names and region.boxed[axis := names.index(wall.name) // 2]:
        kind = "periodic" if axis in region.periodic else "infinite"
        reason = f"that end is {kind}, and has no wall"
    elif meshes:
        reason = f'"{name}" is a group that the mesh lacks'
    else:
        reason = f'the box has no face "{name}"'
    raise InputError(
        f"{wall.key}: {reason}. Its {'boundary groups' if meshes else 'faces'} are: "
        f"{shorten(', '.join(known), 300) or 'none'}. For any other part, add a key such as "
        f'where = "{equation.variables[0]} > 0.99".'
    )


def _is_of(formula: Formula, axes: Sequence[int]) -> bool:
    return formula.graph.axes_of(formula.root) <= set(axes)


def _box_condition(wall: Wall, region: Region) -> Formula | None:
    """The wall's `where`, if that speaks of the box."""
    boxed = np.flatnonzero(region.boxed).tolist()
    return wall.where if boxed and wall.where is not None and _is_of(wall.where, boxed) else None


def _on_box(wall: Wall, equation: Equation, region: Region, points: Floats) -> Bools:
    names, where = face_names(equation.variables), _box_condition(wall, region)
    found = np.zeros(len(points), bool)
    for axis, end in region.faces:
        if where is not None or (wall.where is None and wall.name == names[2 * axis + end]):
            found |= points[:, axis] == region.ends[axis, end]
    return found if where is None else found & (where(points) != 0)


def _on_mesh(wall: Wall, part: Part, dim: int) -> Bools:
    axes, mesh = part
    if wall.where is not None and _is_of(wall.where, axes):
        return wall.where(mesh.boundary.centres() @ np.eye(dim)[axes]) != 0
    if wall.where is not None or wall.name not in mesh.facet_groups:
        return np.zeros(len(mesh.boundary), bool)
    facets = mesh.facet_groups[wall.name]
    rows = mesh.on_boundary(facets)
    if (rows < 0).any():
        raise InputError(
            f"{wall.key}: its facet at {place(mesh.points[facets[rows.argmin()]].mean(0))} is "
            "inside the domain, or joins its periodic ends. A wall must lie on the boundary."
        )
    return np.isin(np.arange(len(mesh.boundary)), rows)
