"""Joining the two ends of a mesh."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fpsolve.errors import InputError, place
from fpsolve.meshing.triangulation import Triangulation, first_linked

FEWEST_CELLS = 3  # across a period; with two, different edges would have the same ends
ROUNDING = 2e-7  # of the mesh's size: some formats hold single precision


def glue(mesh: Triangulation, axes: Sequence[int]) -> Triangulation:
    """A mesh on one rank, made periodic along these axes."""
    if not axes:
        return mesh
    from scipy.spatial import KDTree  # slow to import, and rarely needed

    lower, widths = mesh.points.min(0), np.ptp(mesh.points, axis=0)
    vertices, links = np.unique(mesh.boundary_vertices), []
    scaled = (mesh.points - lower) / widths
    for axis in axes:
        if np.ptp(mesh.geometry.vertices[..., axis], axis=1).max() > 0.499 * widths[axis]:
            raise InputError("domain.periodic: a cell spans half the period. Use a finer mesh.")
        first, last = (vertices[np.abs(scaled[vertices, axis] - end) < ROUNDING] for end in (0, 1))
        gaps, nearest = KDTree(scaled[first]).query(scaled[last] - np.eye(mesh.dim)[axis])
        links.append(np.stack([last, first[nearest]])[:, gaps < 2 * ROUNDING])
    glued = replace(mesh, twins=first_linked(len(mesh.points), np.hstack(links)))
    for axis in axes:
        before, after = (
            (np.abs(scaled[each.boundary_vertices, axis] - 0.5) > 0.5 - ROUNDING).all(1)
            for each in (mesh, glued)
        )
        if not before.any():
            raise InputError("domain.periodic: the mesh has no flat ends across that axis.")
        if after.any():
            raise InputError(
                f"domain.periodic: the facet at {place(glued.boundary[after].centres()[0])} has "
                "no twin at the other end. Mesh both ends alike, as Gmsh's Periodic command does."
            )
    return glued
