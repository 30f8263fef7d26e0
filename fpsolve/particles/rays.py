"""The geometry of one particle's step, in three coordinates of which some may be zero."""

import math

import numba
import numpy as np
from numpy import uint64

from fpsolve.arrays import Floats
from fpsolve.compiling.jit import cached
from fpsolve.particles.sheets import OFFSET
from fpsolve.particles.vectormath import OPTIONS, inline
from fpsolve.particles.walls import Walls

ON_FACET = 1e-9  # in a facet's own coordinates: neighbours overlap by this, and so leave no crack

type Lane = int | np.uint64  # an unsigned index saves the check for a negative one
type Vector = tuple[float, float, float]

# Nothing here allocates, and counting references to the arrays would cost more than the geometry.
kernel = cached(_nrt=False, **OPTIONS)
part = numba.njit(forceinline=True, _nrt=False, **OPTIONS)


@part
def column(rows: Floats, i: Lane) -> Vector:
    return rows[0, i], rows[1, i] if len(rows) > 1 else 0.0, rows[2, i] if len(rows) > 2 else 0.0


@part
def put(rows: Floats, i: Lane, point: Vector) -> None:
    rows[0, i] = point[0]
    if len(rows) > 1:
        rows[1, i] = point[1]
    if len(rows) > 2:
        rows[2, i] = point[2]


@part
def triple(table: Floats, row: Lane, first: int) -> Vector:
    return table[row, first], table[row, first + 1], table[row, first + 2]


@inline
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def along(a: Vector, t: float, b: Vector) -> Vector:
    return a[0] + t * b[0], a[1] + t * b[1], a[2] + t * b[2]


@inline
def scaled(t: float, a: Vector) -> Vector:
    return t * a[0], t * a[1], t * a[2]


@inline
def unit(axis: int, sign: float) -> Vector:
    return sign * (axis == 0), sign * (axis == 1), sign * (axis == 2)


@part
def spread(factor: Floats, dim: int, i: Lane, normal: Vector) -> Vector:
    """2 D n, where 2 D = L L^T and `factor` has the rows of L for each particle."""
    result = 0.0, 0.0, 0.0
    for k in range(dim):
        noise = (
            factor[k, i],
            factor[dim + k, i] if dim > 1 else 0.0,
            factor[2 * dim + k, i] if dim > 2 else 0.0,
        )
        result = along(result, dot(noise, normal), noise)
    return result


@part
def covariance(factor: Floats, dim: int, i: Lane, first: int, second: int) -> float:
    """One entry of that 2 D, in any dimension."""
    found = 0.0
    for k in range(min(first, second) + 1):
        found += factor[first * dim + k, i] * factor[second * dim + k, i]
    return found


@part
def bucket_of(point: Vector, walls: Walls) -> tuple[Lane, bool]:
    """The nearest one, and whether the point is in it."""
    grid, bucket, within = walls.sheets.grid, 0.0, True
    for axis, x in enumerate(point):
        position, count = (x - grid[0, axis]) * grid[1, axis], grid[2, axis]
        within &= (position >= 0) & (position < count)
        position = position if position > 0 else 0.0
        bucket = bucket * count + np.floor(position if position < count else count - 1)
    return uint64(np.int64(bucket)), within


@part
def plane_near(point: Vector, walls: Walls) -> Lane:
    return uint64(walls.sheets.nearest[bucket_of(point, walls)[0]])


@part
def depth_below(plane: Lane, point: Vector, walls: Walls) -> float:
    planes = walls.sheets.planes
    return planes[plane, OFFSET] - dot(triple(planes, plane, 0), point)


@part
def first_hit(start: Vector, step: Vector, walls: Walls) -> tuple[float, int]:
    """The first facet that start + t step leaves through for t in [0, 1], or else -1."""
    grid, f, (x, y, z), (u, v, w) = walls.buckets, walls.facets, start, step
    i, next_i, pace_i = _enter(x, u, 0, walls)
    j, next_j, pace_j = _enter(y, v, 1, walls)
    k, next_k, pace_k = _enter(z, w, 2, walls)
    # A particle that has just bounced, or that starts on a wall, may be a rounding error outside.
    rounding = 1e-14 * (abs(x) + abs(y) + abs(z) + abs(u) + abs(v) + abs(w))
    best, hit = 2.0, -1
    while 0 <= i < grid.shape[0] and 0 <= j < grid.shape[1] and 0 <= k < grid.shape[2]:
        bucket = uint64((i * grid.shape[1] + j) * grid.shape[2] + k)
        for entry in range(grid.starts[bucket], grid.starts[bucket + uint64(1)]):
            n = uint64(grid.items[uint64(entry)])
            a, b, c = x - f[n, 0], y - f[n, 1], z - f[n, 2]
            height = a * f[n, 3] + b * f[n, 4] + c * f[n, 5]
            climb = u * f[n, 3] + v * f[n, 4] + w * f[n, 5]
            if (climb > 0) & (height + climb > 0) & (height <= rounding + 1e-9 * climb):
                t = max(-height / climb, 0.0)
                a, b, c = a + t * u, b + t * v, c + t * w
                p = a * f[n, 6] + b * f[n, 7] + c * f[n, 8]
                q = a * f[n, 9] + b * f[n, 10] + c * f[n, 11]
                overlap = ON_FACET + rounding * (abs(f[n, 6]) + abs(f[n, 7]) + abs(f[n, 8]))
                if (t < best) & (min(p, q, 1 - p - q) >= -overlap):
                    best, hit = t, numba.int64(n)
        leaves = min(next_i, next_j, next_k)
        if leaves >= min(best, 1.0):
            break
        if leaves == next_i:
            i, next_i = i + (1 if u > 0 else -1), next_i + pace_i
        elif leaves == next_j:
            j, next_j = j + (1 if v > 0 else -1), next_j + pace_j
        else:
            k, next_k = k + (1 if w > 0 else -1), next_k + pace_k
    return best, hit


@part
def _enter(x: float, u: float, axis: int, walls: Walls) -> tuple[int, float, float]:
    """Along one axis: the ray's bucket, the t at which it leaves that, and the t for each more."""
    grid = walls.buckets
    position, speed = (x - grid.origin[axis]) * grid.density[axis], u * grid.density[axis]
    bucket = min(max(int(position), 0), grid.shape[axis] - 1)
    if speed == 0:
        return bucket, math.inf, math.inf
    return bucket, (bucket + (speed > 0) - position) / speed, abs(1 / speed)
