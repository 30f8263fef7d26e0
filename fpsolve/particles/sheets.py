"""A mesh's wall as one plane for each bucket, which decides most steps without any facet."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from fpsolve.arrays import Bools, Floats, Ints
from fpsolve.meshing.buckets import Buckets
from fpsolve.meshing.triangulation import Triangulation

REFLECTS, MIXED = -1, -2  # labels: of a wall that is no exit, and of a place with several walls
GENTLE = 0.8  # the most that a component of the normal varies on what counts as one sheet
WIDEST = 24  # buckets, up to which that is followed
OFFSET, SLACK, LABEL, BUCKET = 3, 4, 5, 6  # the columns of a plane, after its normal


class Sheets(NamedTuple):
    """`reach`, `nearest` and `safety` have an entry for each bucket."""

    grid: Floats  # rows: the buckets' origin, how many there are in unit length, and in all

    # The square of the distance within which the wall is one gentle sheet, or absent. It is
    # negative if the bucket is not wholly inside the mesh.
    reach: NDArray[np.float32]
    nearest: NDArray[np.int32]  # the plane of the nearest bucket that has a part of the wall
    # There, the wall is within `slack` of the points x with normal . x = offset.
    planes: Floats
    safety: NDArray[np.float32]  # a distance within which no exit lies


def no_sheets() -> Sheets:
    nothing = np.zeros(0, np.float32)
    return Sheets(np.zeros((3, 3)), nothing, np.zeros(0, np.int32), np.zeros((0, 8)), nothing)


def survey_sheets(
    mesh: Triangulation,
    buckets: Buckets,
    vertices: Floats,
    normals: Floats,
    labels: Ints,
    rough: Bools,
) -> Sheets:
    """Given each flat facet's vertices, normal and label. No sheet includes a `rough` one."""
    shape, counts = tuple(buckets.shape[: mesh.dim]), np.diff(buckets.starts)
    widths, walled = 1 / buckets.density[: mesh.dim], np.flatnonzero(counts)
    planes = _planes(buckets, walled, vertices, normals, labels)
    empty = counts.reshape(shape) == 0
    nearest = ndimage.distance_transform_edt(empty, widths, False, return_indices=True)
    nearest = np.searchsorted(walled, np.ravel_multi_index(nearest, shape)).ravel()

    # The largest component of the normals and of their negatives, in hundredths.
    extremes = np.full((counts.size, 2 * mesh.dim), -127, np.int8)
    own = normals[:, : mesh.dim]
    signed = np.rint(100 * np.where(rough[:, None], 1, np.hstack([own, -own])))
    extremes[walled] = np.maximum.reduceat(signed[buckets.items], buckets.starts[walled])
    gentle = _gentle_radii(extremes.T.reshape(-1, *shape)) * widths.min()
    reach = np.maximum(gentle, _clear(empty, widths))

    regions = ndimage.label(empty)[0]
    first = np.column_stack(np.unravel_index(np.unique(regions, return_index=True)[1], shape))
    inside = np.zeros(regions.max() + 1, bool)
    inside[np.unique(regions)] = mesh.locator.contains(
        buckets.origin[: mesh.dim] + (first + 0.5) * widths
    )
    reach = np.where(inside[regions] & empty, np.maximum(reach**2, 1e-37), -(reach**2))

    safety = np.zeros(0)
    exits = np.maximum.reduceat(labels[buckets.items], buckets.starts[walled]) >= 0
    if exits.any():
        safety = _clear(~np.isin(np.arange(counts.size), walled[exits]).reshape(shape), widths)
    reaches, safeties = (each.ravel().astype(np.float32) for each in (reach, safety))
    grid = np.array([buckets.origin, buckets.density, buckets.shape])
    return Sheets(grid, reaches, nearest.astype(np.int32), planes, safeties)


def _planes(
    buckets: Buckets, walled: Ints, vertices: Floats, normals: Floats, labels: Ints
) -> Floats:
    starts, counts, items = buckets.starts[walled], np.diff(buckets.starts)[walled], buckets.items
    rows = np.arange(len(walled)).repeat(counts)
    half = np.divide(0.5, buckets.density, out=np.zeros(3), where=buckets.density > 0)
    indices = np.column_stack(np.unravel_index(walled, buckets.shape))
    middles = buckets.origin + (2 * indices + 1) * half
    mean = np.add.reduceat(normals[items], starts)
    mean /= np.maximum(np.linalg.norm(mean, axis=1, keepdims=True), 1e-300)
    corners = vertices[items] - middles[rows, None]
    offsets = corners.mean(1)
    depths = np.vecdot(offsets, normals[items])  # of the bucket's middle, below each facet
    # The facets that lie in the bucket show best where the wall is on average.
    within = (np.abs(offsets) <= half).all(1)
    weights = np.where(within, 1.0, 1e-6)
    heights = np.where(within, np.vecdot(offsets, mean[rows]), depths)
    depth = np.add.reduceat(weights * heights, starts) / np.add.reduceat(weights, starts)
    strays = np.abs(depths - depth[rows]) + np.abs(normals[items] - mean[rows]) @ half
    small = np.abs(np.matvec(corners, mean[rows]) - depth[rows, None]).max(1)
    strays = np.minimum(strays, small)  # either bound holds
    least, most = (each.reduceat(labels[items], starts) for each in (np.minimum, np.maximum))
    planes = np.zeros((len(walled), 8))  # a cache line each
    planes[:, :OFFSET], planes[:, OFFSET] = mean, np.vecdot(mean, middles) + depth
    planes[:, SLACK] = (
        np.maximum.reduceat(strays, starts) + 1e-14 * np.abs(middles).sum(1) + 1e-9 * half.max()
    )
    planes[:, LABEL], planes[:, BUCKET] = np.where(least == most, least, MIXED), walled
    return planes


def _gentle_radii(extremes: NDArray[np.int8]) -> Ints:
    """How many buckets around each hold no more than one gentle sheet."""
    radii, dim = np.zeros(extremes.shape[1:], np.int64), extremes.ndim - 1
    for _ in range(WIDEST):
        for axis in range(1, dim + 1):
            lines = np.moveaxis(extremes, axis, 0)
            wider = np.maximum(lines[1:], lines[:-1])
            lines[1:] = wider
            np.maximum(lines[:-1], wider, out=lines[:-1])
        radii += (extremes[:dim].astype(np.int16) + extremes[dim:] < 100 * GENTLE).all(0)
    return radii


def _clear(empty: Bools, widths: Floats) -> Floats:
    """Two buckets are as far apart as their centres, less one bucket on each axis."""
    apart = ndimage.binary_erosion(empty, np.ones((3,) * empty.ndim), border_value=1)
    return ndimage.distance_transform_edt(apart, widths)
