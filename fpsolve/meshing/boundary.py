"""Which part of the boundary each of the user's walls is.

On a mesh, a wall becomes a group of facets under its key, which refinement keeps. On a box the
facets are the solver's own, so a wall is a set of points, and each mesh is labelled anew.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from fpsolve.arrays import Bools, Floats, Ints
from fpsolve.errors import InputError, place, shorten
from fpsolve.meshing.box import face_names
from fpsolve.meshing.cells import barycentric
from fpsolve.meshing.region import Region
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
    mesh, points = region.mesh, boundary_points(equation, region)[0]
    members = np.array(
        [
            _on_box(wall, equation, region, points) if mesh is None else _on_mesh(wall, mesh)
            for wall in equation.walls
        ]
    )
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
    if mesh is not None:
        labels = _first(members)
        groups = {wall.key: mesh.boundary_vertices[labels == i] for i, wall in enumerate(walls)}
        region = replace(region, mesh=replace(mesh, facet_groups=mesh.facet_groups | groups))
    return replace(equation, walls=walls), region


def boundary_points(equation: Equation, region: Region) -> tuple[Floats, Floats]:
    """Points all over the boundary and on each wall, with their outward normals."""
    if region.mesh is not None:
        return region.mesh.boundary.centres(), region.mesh.normals
    points, normals = [np.empty((0, region.dim))], [np.empty((0, region.dim))]
    for axis, end in region.faces:
        ends = region.ends.copy()
        ends[axis] = ends[axis, end]
        found = [Region(ends).scatter(SAMPLES if region.dim > 1 else 1)]
        for wall in equation.walls if region.dim > 1 else ():
            if wall.where is not None and wall.where.constant is None:
                around = found[0] if region.bounded else Region(ends).nearest_origin
                found.append(low_points(wall.where.transformed("-a"), ends, around, -0.5, 0)[:50])
        points.append(np.vstack(found))
        normals.append(np.tile((2 * end - 1) * np.eye(region.dim)[axis], (len(points[-1]), 1)))
    return np.vstack(points), np.vstack(normals)


def point_labels(equation: Equation, region: Region, points: Floats) -> Ints:
    """The number of the wall at each of `boundary_points`, or -1 where the user named none."""
    if region.mesh is not None:
        return facet_labels(equation, region, region.mesh)
    members = [_on_box(wall, equation, region, points) for wall in equation.walls]
    return _first(np.reshape(members, (len(members), len(points))))


def facet_labels(equation: Equation, region: Region, mesh: Triangulation) -> Ints:
    """The same for each facet of `mesh.boundary`; the mesh covers the region, or a cut of it."""
    if region.mesh is None:
        return point_labels(equation, region, mesh.boundary.centres())
    labels = np.full(len(mesh.boundary), -1)
    for number, wall in enumerate(equation.walls):
        labels[mesh.on_boundary(mesh.facet_groups[wall.key])] = number
    return labels


def absorbers_at(equation: Equation, region: Region, point: Floats) -> list[Wall]:
    """The absorbing walls that a point lies on, and that have noise across them there."""
    if not equation.exits:
        return []
    if (mesh := region.mesh) is None:
        faces = [face for face in region.faces if point[face[0]] == region.ends[face]]
        normals = np.eye(region.dim)[[axis for axis, _ in faces]]
        # In a corner, each face has the wall that is a hair away from the others.
        inward = sum((1 - 2 * end) * np.eye(region.dim)[axis] for axis, end in faces)
        hair = 1e-12 * np.minimum(np.ptp(region.ends, axis=1), np.abs(point) + 1)
        labels = point_labels(equation, region, point + hair * inward * (1 - normals))
    else:
        cells, reference = mesh.locator(point[None])
        vertices = mesh.cells[cells[0], : mesh.dim + 1][barycentric(reference[0]) > ON_WALL]
        rows = np.isin(mesh.boundary_vertices, vertices).sum(1) == len(vertices)
        normals, labels = mesh.normals[rows], facet_labels(equation, region, mesh)[rows]
    noisy = np.vecdot(normals @ equation.diffusion(point), normals) > 0
    found = [equation.walls[label] for label in np.unique(labels[noisy & (labels >= 0)])]
    return [wall for wall in found if wall.kind == "absorbing"]


def wall_seams(equation: Equation, region: Region) -> list[Formula]:
    """Formulas that change sign where a wall of a box ends, or a rate has a step."""
    formulas = [wall.rate for wall in equation.walls]
    formulas += [wall.where for wall in equation.walls if region.mesh is None]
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
    return np.vstack([~members.any(0), members]).argmax(0) - 1


def _on_box(wall: Wall, equation: Equation, region: Region, points: Floats) -> Bools:
    names = face_names(equation.variables)
    faces = {names[2 * axis + end]: (axis, region.ends[axis, end]) for axis, end in region.faces}
    if wall.where is not None:
        on_faces = [points[:, axis] == at for axis, at in faces.values()]
        return np.any(on_faces, axis=0) & (wall.where(points) != 0)
    if wall.name in faces:
        axis, at = faces[wall.name]
        return points[:, axis] == at
    reason = f'the box has no face "{shorten(wall.name)}"'
    if wall.name in names:
        periodic = names.index(wall.name) // 2 in region.periodic
        reason = f"that end is {'periodic' if periodic else 'infinite'}, and has no wall"
    raise InputError(f"{wall.key}: {reason}. {_known('faces', list(faces))}")


def _on_mesh(wall: Wall, mesh: Triangulation) -> Bools:
    if wall.where is not None:
        return wall.where(mesh.boundary.centres()) != 0
    if wall.name not in mesh.facet_groups:
        kind = "of cells, not facets" if wall.name in mesh.cell_groups else "that the mesh lacks"
        known = _known("boundary groups", list(mesh.facet_groups))
        raise InputError(f'{wall.key}: "{shorten(wall.name)}" is a group {kind}. {known}')
    facets = mesh.facet_groups[wall.name]
    rows = mesh.on_boundary(facets)
    if (rows < 0).any():
        raise InputError(
            f"{wall.key}: its facet at {place(mesh.points[facets[rows.argmin()]].mean(0))} is "
            "inside the domain, or joins its periodic ends. A wall must lie on the boundary."
        )
    return np.isin(np.arange(len(mesh.boundary)), rows)


def _known(what: str, names: list[str]) -> str:
    listed = shorten(", ".join(names), 300) or "none"
    return f'Its {what} are: {listed}. For any other part, add a key such as where = "x > 0.99".'
