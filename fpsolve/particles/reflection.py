"""Mirroring the steps of a block of particles at the walls."""

import math

import numba
import numpy as np
from numpy import uint64

from fpsolve.arrays import Floats
from fpsolve.meshing.locate import NEAR_WALL
from fpsolve.meshing.triangulation import Triangulation
from fpsolve.particles.philox import BLOCK
from fpsolve.particles.vectormath import OPTIONS, inline
from fpsolve.particles.walls import Walls, near_wall

FARTHEST = 1e150  # beyond this, a particle has blown up
MOST_BOUNCES = 10_000
ON_FACET = 1e-9  # in a facet's own coordinates: neighbours overlap by this, and so leave no crack

# Nothing here allocates, and counting references to the arrays would cost more than the geometry.
kernel = numba.njit(cache=True, _nrt=False, **OPTIONS)


@kernel
def confine(old: Floats, new: Floats, room: Floats, noise: float, walls: Walls) -> int:
    """Mirror the steps from `old` to `new`. Returns a particle that blew up, or else -1.

    `room` is (3, BLOCK): the clearance at `old`, then that at `new`, which is set, and scratch.
    A step has blown up if it is longer than twice the domain and eight times the `noise`.
    """
    if len(walls.facets):
        return _confine_to_mesh(old, new, room, noise, walls)
    for axis in range(len(new)):
        lower, upper = max(walls.lower[axis], -FARTHEST), min(walls.upper[axis], FARTHEST)
        outside = 0
        for i in range(BLOCK):
            outside += not ((new[axis, i] >= lower) & (new[axis, i] <= upper))
        for i in range(BLOCK if outside else 0):
            x, width = new[axis, i], upper - lower
            if lower <= x <= upper:
                continue
            if not (abs(x) < FARTHEST and abs(x - old[axis, i]) < 2 * width + 8 * noise):
                return i
            while not lower <= x <= upper:
                x = 2 * lower - x if x < lower else 2 * upper - x
            new[axis, i] = x
    return -1


@inline
def _confine_to_mesh(old: Floats, new: Floats, room: Floats, noise: float, walls: Walls) -> int:
    dim, grid, longest = len(new), walls.buckets, 8 * noise
    for i in range(BLOCK):
        room[1, i] = room[2, i] = 0.0
    for axis in range(dim):
        origin, density, count = grid.origin[axis], grid.density[axis], float(grid.shape[axis])
        longest += 2 * (walls.upper[axis] - walls.lower[axis])
        for i in range(BLOCK):
            position = (new[axis, i] - origin) * density
            position = position if position > 0 else 0.0  # NaN too
            position = position if position < count - 1 else count - 1
            room[1, i] = room[1, i] * count + numba.float64(numba.int32(position))
            room[2, i] += (new[axis, i] - old[axis, i]) ** 2
    for i in range(BLOCK):
        room[1, i] = walls.clearance[uint64(numba.int32(room[1, i]))]
    for i in range(BLOCK):
        # Most steps are covered by the two empty balls around their ends.
        if room[2, i] < (room[0, i] + room[1, i]) ** 2:
            continue
        if not (room[2, i] < longest**2 and bounce(old, new, i, walls)):
            return i
        room[1, i] = 0.0
    return -1


@kernel
def bounce(old: Floats, new: Floats, i: int, walls: Walls) -> bool:
    """Follow particle i like a billiard ball, and say whether it came to an end."""
    dim, facets = len(new), walls.facets
    x, u = old[0, i], new[0, i] - old[0, i]
    y, v = (old[1, i], new[1, i] - old[1, i]) if dim > 1 else (0.0, 0.0)
    z, w = (old[2, i], new[2, i] - old[2, i]) if dim > 2 else (0.0, 0.0)
    for bounces in range(MOST_BOUNCES):
        t, facet = _first_hit(x, y, z, u, v, w, walls)
        if facet < 0:
            for axis in range(dim if bounces else 0):
                new[axis, i] = (x + u, y + v, z + w)[axis]
            return True
        x, y, z = x + t * u, y + t * v, z + t * w
        nx, ny, nz = facets[facet, 3], facets[facet, 4], facets[facet, 5]
        across = 2 * (u * nx + v * ny + w * nz)
        u, v, w = (
            (1 - t) * (u - across * nx),
            (1 - t) * (v - across * ny),
            (1 - t) * (w - across * nz),
        )
    return False


@inline
def _first_hit(
    x: float, y: float, z: float, u: float, v: float, w: float, walls: Walls
) -> tuple[float, int]:
    """The first facet that (x, y, z) + t (u, v, w) leaves through for t in [0, 1], or else -1."""
    grid, f = walls.buckets, walls.facets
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


@inline
def _enter(x: float, u: float, axis: int, walls: Walls) -> tuple[int, float, float]:
    """Along one axis: the ray's bucket, the t at which it leaves that, and the t for each more."""
    grid = walls.buckets
    position, speed = (x - grid.origin[axis]) * grid.density[axis], u * grid.density[axis]
    bucket = min(max(int(position), 0), grid.shape[axis] - 1)
    if speed == 0:
        return bucket, math.inf, math.inf
    return bucket, (bucket + (speed > 0) - position) / speed, abs(1 / speed)


def bring_inside(points: Floats, mesh: Triangulation, walls: Walls) -> None:
    """Mirror those points of the mesh that the flat pieces of a convex wall cut off."""
    near = np.flatnonzero(near_wall(points, walls))
    centres = mesh.geometry[mesh.locator(points[near], NEAR_WALL)[0]].centres()
    # A point on a wall moves a hair inside, so that it is clear which side it is on.
    targets = (points[near] + 1e-7 * (centres - points[near])).T.copy()
    _bounce_all(centres.T.copy(), targets, walls)
    points[near] = targets.T


@kernel
def _bounce_all(old: Floats, new: Floats, walls: Walls) -> None:
    for i in range(new.shape[1]):
        bounce(old, new, i, walls)
