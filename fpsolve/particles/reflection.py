"""Mirroring the steps of a block of particles at the walls, and wrapping them round periods.

A wall with the normal n turns a step back along D n. Any other direction would make a current
along the wall.
"""

import math

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy import uint64

from fpsolve.arrays import Floats, Ints
from fpsolve.meshing.locate import NEAR_WALL
from fpsolve.meshing.triangulation import Triangulation
from fpsolve.particles import rays
from fpsolve.particles.philox import BLOCK
from fpsolve.particles.rays import Lane, Vector, along, column, dot, kernel, part, put, triple
from fpsolve.particles.sheets import BUCKET, SLACK
from fpsolve.particles.walls import WRAPS, Parts, Walls, near_wall

FARTHEST = 1e150  # beyond this, a particle has blown up
MOST_BOUNCES = 10_000
MOST_TURNS = 4
ROUGHEST = 0.2  # of a step's length: the most that a plane which mirrors it may stray from the wall


@kernel
def confine(
    old: Floats,
    new: Floats,
    factor: Floats,
    jumps: Floats,
    noise: float,
    work: Floats,
    walls: Walls,
) -> int:
    """Mirror the steps from `old` to `new`. Returns a particle that blew up, or else -1.

    `factor` is that of the noise, or empty if D is a number. What a period takes off a coordinate
    is added to `jumps`, unless that is empty. `work` is (4, BLOCK). A step has blown up if it is
    longer than twice the domain and eight times the `noise`.
    """
    if len(walls.facets):
        return _confine_to_mesh(old, new, factor, jumps, noise, work, walls)
    for axis in range(len(new)):
        lower, upper = max(walls.lower[axis], -FARTHEST), min(walls.upper[axis], FARTHEST)
        outside = 0
        for i in range(BLOCK):
            outside += not ((new[axis, i] >= lower) & (new[axis, i] <= upper))
        for i in range(BLOCK if outside else 0):
            x = new[axis, i]
            if lower <= x <= upper:
                continue
            if not (abs(x) < FARTHEST and abs(x - old[axis, i]) < 2 * (upper - lower) + 8 * noise):
                return i
            if not _into_box(new, i, factor, jumps, walls):
                return i
    return -1


@part
def confine_product(
    old: Floats,
    new: Floats,
    found: Floats,
    slant: Floats,
    jumps: Floats,
    noise: float,
    work: Floats,
    walls: Walls,
    parts: Parts,
) -> int:
    """The same for a box and `parts`. `found` has all the coefficients, and `work` 2 d more rows.

    Where noises are coupled, a mirror in one factor pushes the others, so all go round again.
    """
    dim, nothing = len(new), found[:0]
    inside, before = work[len(work) - dim :], work[len(work) - 2 * dim : len(work) - dim]
    for turn in range(MOST_TURNS if parts.coupled else 1):
        pushes = parts.coupled and turn < MOST_TURNS - 1
        own = slant if pushes or not parts.coupled else nothing
        failed = confine(old, new, own, jumps, noise, work, walls)
        for n in range(len(parts.places)):
            first, stop, table, row = parts.places[n]
            size = stop - first
            if failed >= 0:
                return failed
            copy_rows(new[first:stop], before)
            failed = confine(
                (inside if turn else old)[first:stop],
                new[first:stop],
                found[row : row + size * size] if len(slant) else nothing,
                jumps[first:stop],
                noise,
                work,
                parts.walls[table],
            )
            copy_rows(new[first:stop], inside[first:stop])
            for k in range(size if pushes else 0):
                period = walls.periods[first + k]
                for i in range(BLOCK):
                    push = new[first + k, i] - before[k, i]
                    push -= period * np.rint(push / period) if period else 0.0
                    for other in range(dim if push else 0):
                        new[other, i] += found[row + size * (size + other) + k, i] * push
        if failed >= 0:
            return failed
    return -1


@part
def copy_rows(source: Floats, target: Floats) -> None:
    """Slice assignment would take seconds to compile."""
    for axis in range(len(source)):
        for i in range(BLOCK):
            target[axis, i] = source[axis, i]


@part
def _into_box(new: Floats, i: Lane, factor: Floats, jumps: Floats, walls: Walls) -> bool:
    """A slanted mirror moves the other coordinates too, so all are checked until none is out."""
    dim, axis, settled = len(new), 0, 0
    for _ in range(dim * MOST_BOUNCES):
        x, lower, upper = new[axis, i], walls.lower[axis], walls.upper[axis]
        settled = settled + 1 if lower <= x <= upper else 0
        if settled == dim:
            return True
        if not settled and walls.periods[axis]:
            jump = math.floor((x - lower) / walls.periods[axis]) * walls.periods[axis]
            new[axis, i] = min(max(x - jump, lower), upper)
            if len(jumps):
                jumps[axis, i] += jump
        elif not settled:
            wall = lower if x < lower else upper
            across = rays.covariance(factor, dim, i, axis, axis) if len(factor) else 0.0
            for other in range(dim if across > 0 else 0):
                slant = rays.covariance(factor, dim, i, axis, other) / across
                new[other, i] += 2 * (wall - x) * slant if abs(slant) < 1e12 else 0.0
            new[axis, i] = 2 * wall - x
        axis = axis + 1 if axis + 1 < dim else 0
    return False


@part
def _conormal(normal: Vector, factor: Floats, dim: int, i: Lane) -> Vector:
    """D n / n.D.n; or n, if there is no noise across the wall."""
    if not len(factor):
        return normal
    spread = rays.spread(factor, dim, i, normal)
    across = dot(spread, normal)
    return rays.scaled(1 / across, spread) if across**2 > 1e-24 * dot(spread, spread) else normal


@kernel
def find_buckets(
    points: Floats, others: Floats, buckets: Ints, squares: Floats, grid: Floats
) -> None:
    """Each point's nearest bucket, and its squared distance from the other, in vector loops."""
    for i in range(BLOCK):
        buckets[i], squares[i] = 0, 0.0
    for axis in range(len(points)):
        origin, density, count = grid[0, axis], grid[1, axis], grid[2, axis]
        these, those, whole = points[axis], others[axis], np.int64(count)
        for i in range(BLOCK):
            position = (these[i] - origin) * density
            position = position if position > 0 else 0.0  # NaN too
            position = position if position < count - 1 else count - 1
            buckets[i] = buckets[i] * whole + np.int64(position)
            squares[i] += (these[i] - those[i]) ** 2


@part
def marked(values: Floats, limits: Floats, lanes: Ints) -> int:
    """List the lanes whose value is not below its limit, with no branch to guess for each."""
    count = uint64(0)
    for first in range(0, BLOCK, 64):
        bits = uint64(0)
        for i in range(64):
            lane = uint64(first + i)
            bits |= uint64(not values[lane] < limits[lane]) << uint64(i)
        while bits:
            lanes[count] = first + np.int64(trailing_zeros(bits))
            count, bits = count + uint64(1), bits & (bits - uint64(1))
    return int(np.int64(count))


@part
def _confine_to_mesh(
    old: Floats,
    new: Floats,
    factor: Floats,
    jumps: Floats,
    noise: float,
    work: Floats,
    walls: Walls,
) -> int:
    buckets, squares, lanes = work[0].view(np.int64), work[1], work[2].view(np.int64)
    reaches, nearest, planes = walls.sheets.reach, walls.sheets.nearest, walls.sheets.planes
    find_buckets(new, old, buckets, squares, walls.sheets.grid)
    # Most steps end well inside, and have no corner within reach.
    limits = work[3]
    for i in range(BLOCK):
        limits[i] = reaches[uint64(buckets[i])]
    count = marked(squares, limits, lanes)
    left = uint64(0)
    for entry in range(count):
        lane = lanes[left] = uint64(lanes[entry])
        bucket = uint64(buckets[lane])
        plane = uint64(nearest[bucket])
        below = rays.depth_below(plane, column(new, lane), walls) > planes[plane, SLACK]
        within = (planes[plane, BUCKET] == bucket) & _in_bounds(new, lane, walls)
        left += uint64(not (below & within & (squares[lane] < abs(limits[lane]))))
    for entry in range(left):
        lane = uint64(lanes[entry])
        gentle = squares[lane] < abs(limits[lane])
        if gentle and _mirror(old, new, lane, factor, buckets[lane], squares[lane], walls):
            continue
        longest = 8 * noise
        for axis in range(len(new)):
            longest += 2 * (walls.upper[axis] - walls.lower[axis])
        if not (squares[lane] < longest**2 and bounce(old, new, lane, factor, jumps, walls)):
            return lanes[entry]
    return -1


@part
def _in_bounds(points: Floats, i: Lane, walls: Walls) -> bool:
    within = True
    for axis in range(len(points)):
        within &= (points[axis, i] >= walls.lower[axis]) & (points[axis, i] <= walls.upper[axis])
    return within


@part
def _mirror(
    old: Floats, new: Floats, i: Lane, factor: Floats, bucket: int, square: float, walls: Walls
) -> bool:
    """In the plane of the bucket where the step meets the wall, if that leaves no doubt."""
    sheets, start, end = walls.sheets, column(old, i), column(new, i)
    plane = uint64(sheets.nearest[uint64(bucket)])
    before, after = rays.depth_below(plane, start, walls), rays.depth_below(plane, end, walls)
    if not after < -sheets.planes[plane, SLACK]:
        return False
    before = max(before, 0.0)
    plane = rays.plane_near(along(start, before / (before - after), along(end, -1.0, start)), walls)
    after, slack = rays.depth_below(plane, end, walls), sheets.planes[plane, SLACK]
    end = along(end, 2 * after, _conormal(triple(sheets.planes, plane, 0), factor, len(new), i))
    arrival, within = rays.bucket_of(end, walls)
    last, reach = uint64(sheets.nearest[arrival]), sheets.reach[arrival]
    below = rays.depth_below(last, end, walls) > sheets.planes[last, SLACK]
    inside = (reach > 0) | (below & (sheets.planes[last, BUCKET] == arrival))
    moved = along(end, -1.0, start)
    sure = (after < -slack) & (slack**2 < ROUGHEST**2 * square) & (dot(moved, moved) < abs(reach))
    if inside & within & sure:
        put(new, i, end)
    return inside & within & sure


@part
def bounce(old: Floats, new: Floats, i: Lane, factor: Floats, jumps: Floats, walls: Walls) -> bool:
    """Follow particle i like a billiard ball, and say whether it came to an end."""
    point = column(old, i)
    step = along(column(new, i), -1.0, point)
    for bounces in range(MOST_BOUNCES):
        t, facet = rays.first_hit(point, step, walls)
        if facet < 0:
            if bounces:
                put(new, i, along(point, 1.0, step))
            return True
        point, step, normal = (
            along(point, t, step),
            rays.scaled(1 - t, step),
            triple(walls.facets, facet, 3),
        )
        if walls.labels[facet] != WRAPS:
            step = along(step, -2 * dot(step, normal), _conormal(normal, factor, len(new), i))
            continue
        for axis in range(len(new)):
            jump = np.rint(normal[axis]) * walls.periods[axis]
            point = along(point, -jump, rays.unit(axis, 1.0))
            if len(jumps):
                jumps[axis, i] += jump
    return False


def bring_inside(points: Floats, mesh: Triangulation, walls: Walls) -> None:
    """Mirror those points of the mesh that the flat pieces of a convex wall cut off."""
    near: Ints = np.flatnonzero(near_wall(points, walls))
    centres = mesh.geometry[mesh.locator(points[near], NEAR_WALL)[0]].centres()
    # A point on a wall moves a hair inside, so that it is clear which side it is on.
    targets = (points[near] + 1e-7 * (centres - points[near])).T.copy()
    _bounce_all(centres.T.copy(), targets, np.zeros((0, BLOCK)), walls)
    points[near] = targets.T


@kernel
def _bounce_all(old: Floats, new: Floats, nothing: Floats, walls: Walls) -> None:
    for i in range(new.shape[1]):
        bounce(old, new, i, nothing, nothing, walls)
