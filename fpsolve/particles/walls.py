"""The domain's walls, in the form that the step kernel needs."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from fpsolve.arrays import Bools, Floats, Ints
from fpsolve.meshing.buckets import Buckets, fill_buckets, grid_shape, in_three_dimensions
from fpsolve.meshing.cells import Cells, subdivision
from fpsolve.meshing.triangulation import Triangulation

GAP = 2e-4  # the most that a flat piece strays from its curved facet, relative to the facet's size
MOST_FLAT_PIECES = 200_000
BUCKETS = {1: 1024, 2: 256**2, 3: 64**3}


class Walls(NamedTuple):
    """A box has only `lower` and `upper`, which may be infinite; for a mesh they bound it."""

    lower: Floats
    upper: Floats
    # For each flat facet: a vertex, the outward normal, and the two dual vectors of its edges.
    facets: Floats
    buckets: Buckets
    clearance: Floats  # for each bucket, a distance within which no wall lies; zero outside


def box_walls(ends: Floats) -> Walls:
    nothing = np.zeros(0, np.int64)
    buckets = Buckets(np.zeros(3), np.zeros(3), nothing, nothing, nothing)
    return Walls(ends[:, 0].copy(), ends[:, 1].copy(), np.zeros((0, 12)), buckets, np.zeros(0))


def mesh_walls(mesh: Triangulation) -> Walls:
    facets, (lower, upper) = _flatten(mesh.boundary), mesh.bounds
    counts = grid_shape(upper - lower, BUCKETS[mesh.dim])
    buckets = _sort_into_buckets(facets, counts, (upper - lower) / counts)
    spans = in_three_dimensions(facets.spans)
    table = np.zeros((len(facets), 4, 3))
    table[:, 0] = in_three_dimensions(facets.vertices[:, 0])
    if mesh.dim == 1:
        inside = mesh.geometry[mesh.boundary_owners[0]].centres()
        table[:, 1, :1] = facets.vertices[:, 0] - inside
    else:
        table[:, 1] = np.cross(spans[:, 0], spans[:, 1] if mesh.dim == 3 else [0.0, 0.0, 1.0])
        table[:, 2 : mesh.dim + 1] = np.linalg.solve(spans @ spans.swapaxes(1, 2), spans)
    table[:, 1] /= np.linalg.norm(table[:, 1], axis=1, keepdims=True)
    return Walls(lower, upper, table.reshape(-1, 12), buckets, _clearance(buckets, mesh))


def _flatten(facets: Cells) -> Cells:
    """Cut every curved facet into the same number of flat pieces, so that no cracks open."""
    curved = facets[facets.curved]
    if curved.bulges is None or not len(curved):
        return Cells(facets.vertices)
    bend = np.linalg.norm(curved.bulges, axis=2).max(1) / np.linalg.norm(curved.spans, axis=2).max(
        1
    )
    affordable = max(4, (MOST_FLAT_PIECES / len(curved)) ** (1 / facets.dim))
    parts = int(min(np.ceil(np.sqrt(bend.max() / GAP)), affordable))
    pieces = _cut(curved, parts)
    turned = np.tile(
        np.linalg.det(np.diff(subdivision(facets.dim, parts), axis=1)) < 0, len(curved)
    )
    pieces[turned, :2] = pieces[turned, 1::-1]
    return Cells(np.concatenate([facets.vertices[~facets.curved], pieces]))


def _cut(facets: Cells, parts: int) -> Floats:
    reference = subdivision(facets.dim, parts).reshape(-1, facets.dim)
    return facets.points(reference).reshape(-1, *facets.vertices.shape[1:])


def _sort_into_buckets(facets: Cells, counts: Ints, width: Floats) -> Buckets:
    """List facets by the boxes of bucket-sized pieces: a slanted one's own box is loose."""
    size = (np.ptp(facets.vertices, axis=1) / width).max(1)
    parts = 2 ** np.ceil(np.log2(np.maximum(size, 1))).astype(np.int64)
    pieces, owners = [], []
    for count in np.unique(parts).tolist():
        chosen = np.flatnonzero(parts == count)
        pieces.append(_cut(facets[chosen], count) if count > 1 else facets.vertices[chosen])
        owners.append(chosen.repeat(count**facets.dim))
    vertices = np.concatenate(pieces)
    buckets = fill_buckets(vertices.min(1), vertices.max(1), counts, 1e-3 * width)
    each = np.arange(len(buckets.starts))
    bucket = each[:-1].repeat(np.diff(buckets.starts))
    pairs = np.unique(bucket * len(facets) + np.concatenate(owners)[buckets.items])
    return buckets._replace(
        starts=np.searchsorted(pairs, each * len(facets)), items=pairs % len(facets)
    )


def _clearance(buckets: Buckets, mesh: Triangulation) -> Floats:
    shape, width = buckets.shape[: mesh.dim], 1 / buckets.density[: mesh.dim]
    occupied = np.diff(buckets.starts).reshape(shape) > 0
    # The distance between two buckets is that between the centres, less one bucket on each axis.
    beside = ndimage.binary_dilation(occupied, np.ones((3,) * mesh.dim))
    clearance = ndimage.distance_transform_edt(~beside, sampling=width)
    regions, _ = ndimage.label(~beside)
    first = np.unique(regions, return_index=True)[1]
    centres = (
        buckets.origin[: mesh.dim] + (np.column_stack(np.unravel_index(first, shape)) + 0.5) * width
    )
    return (clearance * mesh.locator.contains(centres)[regions]).ravel()


def near_wall(points: Floats, walls: Walls) -> Bools:
    """Which points are not known to lie well inside a mesh."""
    grid = walls.buckets
    position = (in_three_dimensions(points) - grid.origin) * grid.density
    return (
        walls.clearance[np.ravel_multi_index(position.astype(np.int64).T, grid.shape, "clip")] == 0
    )
