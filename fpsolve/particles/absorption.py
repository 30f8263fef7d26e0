"""What the exits take of a block of particles.

Between two steps a path is a Brownian bridge. If its ends lie a and b from a flat wall, it has
touched that wall with the chance exp(-a b / (D h)), where D is the diffusion across the wall.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import uint64

from fpsolve.arrays import Floats
from fpsolve.particles import rays
from fpsolve.particles.codegen import call
from fpsolve.particles.philox import BLOCK, normal_pair, philox, uniform
from fpsolve.particles.rays import Vector, along, column, dot, kernel, part, put, triple
from fpsolve.particles.reflection import find_buckets, marked
from fpsolve.particles.sheets import LABEL, MIXED, REFLECTS, SLACK
from fpsolve.particles.swarm import ALIVE, FATE, LIFE, NUMBER, PLACE, WHEN
from fpsolve.particles.vectormath import exp, log
from fpsolve.particles.walls import Parts, Walls

OUT_OF_REACH = 14.0  # a b / (D h) beyond which a path is taken not to touch
# A path that touches a wall stays near it for a while, and finds an outlet that its first touch
# misses. So outlets reach further by this many deviations of a step, which removes an error of
# order sqrt(h). With this value, the exact mean time to leave a disk by a window is met.
RIM = 0.4
KEY = 0x5DEECE66D1234567  # turns the seed into that of the random numbers used here
# The rows of the contacts, one for each particle near an exit; where it would touch comes last.
LANE, WALL, BEFORE, AFTER, VARIANCE, KEPT, FOOT = range(7)


class Exits(NamedTuple):
    rates: Floats  # of each exit; infinite if it absorbs
    counters: Floats  # for one that reinjects, its row in the ledger; else zero
    homes: Floats  # (d, BLOCK): column n is where exit n reinjects
    at_homes: Floats  # room for b, k and L there, which has L already if that is constant
    # If not zero, a kernel that gives the label at a point of a box's wall, and then the rates.
    formulas: int
    constants: Floats
    rim: float = RIM


class Step(NamedTuple):
    number: int
    time: float  # at its start
    length: float
    seed: int
    coefficients: int  # the kernel for b, k and L, and its numbers
    constants: Floats


@part
def absorb(
    old: Floats,
    new: Floats,
    found: Floats,
    ledger: Floats,
    step: Step,
    exits: Exits,
    walls: Walls,
    parts: Parts,
    contacts: Floats,
    work: Floats,
) -> None:
    """For free steps from `old` to `new`. Those that end, or begin anew, are changed to that."""
    dim, factor = len(new), found[len(new) + 1 :]
    for n in range(len(parts.places) + bool(len(walls.facets))):
        first, stop, own, tables = 0, dim, factor, walls
        if len(parts.places):
            first, stop, table, row = parts.places[n]
            own, tables = found[row:], parts.walls[table]
        count = _mesh_contacts(
            old, new, first, stop, own, ledger, step.length, exits, tables, contacts, work
        )
        _settle(old, new, ledger, step, exits, contacts, count, work)
    for face in range(0 if len(walls.facets) else 2 * dim):
        if walls.labels[face] == REFLECTS:
            continue
        axis, sign = face // 2, face % 2 * 2.0 - 1
        wall = walls.upper[axis] if face % 2 else walls.lower[axis]
        variances, reaches, gaps, lanes = work[0], work[1], work[2], work[3].view(np.int64)
        for i in range(BLOCK):
            variances[i] = step.length * factor[axis * dim, i] ** 2
        for k in range(1, axis + 1):
            for i in range(BLOCK):
                variances[i] += step.length * factor[axis * dim + k, i] ** 2
        before, after, fates = old[axis], new[axis], ledger[FATE]
        for i in range(BLOCK):
            gap, reaches[i] = (
                (wall - before[i]) * (wall - after[i]),
                OUT_OF_REACH / 2 * variances[i],
            )
            gaps[i] = gap if fates[i] == ALIVE else math.inf
        count = marked(reaches, gaps, lanes)
        for n in range(count):
            i = lanes[n]
            depths, normal = (
                (sign * (wall - before[i]), sign * (wall - after[i])),
                (sign, 0.0, 0.0),
            )
            _note(contacts, n, old, new, i, walls.labels[face], axis, normal, depths, variances[i])
            contacts[FOOT + axis, n] = wall
        if count and walls.labels[face] == MIXED:
            _label_box(contacts, count, axis, factor, step, exits, walls, work)
        if count:
            _settle(old, new, ledger, step, exits, contacts, count, work)


@part
def _note(
    contacts: Floats,
    n: int,
    old: Floats,
    new: Floats,
    i: int,
    label: float,
    first: int,
    normal: Vector,
    depths: tuple[float, float],
    variance: float,
) -> None:
    """The normal's parts are along the axes from `first` on."""
    before, after = max(depths[0], 0.0), depths[1]
    contacts[LANE, n], contacts[WALL, n], contacts[VARIANCE, n] = i, label, variance
    contacts[BEFORE, n], contacts[AFTER, n] = before, after
    t = before / (before + abs(after) + 1e-300)
    for axis in range(len(new)):
        contacts[FOOT + axis, n] = old[axis, i] + t * (new[axis, i] - old[axis, i])
    feet = contacts[FOOT + first : FOOT + len(new)]
    put(feet, n, along(column(feet, n), before + t * (after - before), normal))


@part
def _foot(start: Vector, end: Vector, normal: Vector, before: float, after: float) -> Vector:
    """Where a path between the two is likeliest to touch."""
    t = before / (before + abs(after) + 1e-300)
    return along(along(start, t, along(end, -1.0, start)), before + t * (after - before), normal)


@kernel
def _mesh_contacts(
    starts: Floats,
    ends: Floats,
    first: int,
    stop: int,
    factor: Floats,
    ledger: Floats,
    length: float,
    exits: Exits,
    walls: Walls,
    contacts: Floats,
    work: Floats,
) -> int:
    """With a mesh that has the axes from `first` to before `stop`; `factor` is of their noise."""
    old, new = starts[first:stop], ends[first:stop]
    dim, sheets, count = len(new), walls.sheets, 0
    buckets, squares, reaches, lanes = (
        work[0].view(np.int64),
        work[1],
        work[2],
        work[3].view(np.int64),
    )
    find_buckets(old, new, buckets, squares, sheets.grid)
    for i in range(BLOCK):
        reaches[i] = 0.0
    for row in range(dim * dim):
        for i in range(BLOCK):
            reaches[i] += OUT_OF_REACH / 2 * length * factor[row, i] ** 2
    for i in range(BLOCK):  # the a with a (a - step) = OUT_OF_REACH D h, for the trace of D
        reaches[i] = math.sqrt(squares[i]) / 2 + math.sqrt(squares[i] / 4 + reaches[i])
    for i in range(BLOCK):
        squares[i] = sheets.safety[uint64(buckets[i])] if ledger[FATE, i] == ALIVE else math.inf
    for entry in range(marked(reaches, squares, lanes)):
        i = lanes[entry]
        start, end, bucket = column(old, i), column(new, i), uint64(buckets[i])
        plane, step = uint64(sheets.nearest[bucket]), along(end, -1.0, start)
        normal = triple(sheets.planes, plane, 0)
        depths = rays.depth_below(plane, start, walls), rays.depth_below(plane, end, walls)
        variance = length * dot(rays.spread(factor, dim, i, normal), normal)
        gentle = max(dot(step, step), 4 * variance) < abs(sheets.reach[bucket])
        if gentle and 2 * depths[0] * depths[1] > OUT_OF_REACH * variance:
            continue
        before = max(depths[0], 0.0)
        plane = rays.plane_near(_foot(start, end, normal, before, depths[1]), walls)
        label, normal = sheets.planes[plane, LABEL], triple(sheets.planes, plane, 0)
        if gentle and label != MIXED and sheets.planes[plane, SLACK] ** 2 < 0.01 * variance:
            depths = rays.depth_below(plane, start, walls), rays.depth_below(plane, end, walls)
        else:  # the facet that the step crosses, or else the one that it passes
            facet = rays.first_hit(start, step, walls)[1]
            if facet < 0:
                nearest = along(start, before / (before + abs(depths[1]) + 1e-300), step)
                facet = rays.first_hit(nearest, rays.scaled(reaches[i], normal), walls)[1]
            if facet < 0:
                continue
            label, normal = walls.labels[facet], triple(walls.facets, facet, 3)
            before = dot(along(triple(walls.facets, facet, 0), -1.0, start), normal)
            depths = abs(before), before - dot(step, normal)
            variance = length * dot(rays.spread(factor, dim, i, normal), normal)
        if label == REFLECTS and dim > 1:
            foot = _foot(start, end, normal, max(depths[0], 0.0), depths[1])
            label = _outlet_beside(foot, normal, factor, dim, i, length, exits, walls)
        if label >= 0:
            _note(contacts, count, starts, ends, i, label, first, normal, depths, variance)
            count += 1
    return count


@part
def _outlet_beside(
    foot: Vector,
    normal: Vector,
    factor: Floats,
    dim: int,
    i: int,
    length: float,
    exits: Exits,
    walls: Walls,
) -> int:
    """The absorbing wall whose rim reaches this point of a reflecting one, if any does."""
    x, y, z = normal
    first = (-y, x, 0.0) if abs(z) < 0.7 else (0.0, -z, y)
    first = rays.scaled(1 / math.sqrt(dot(first, first)), first)
    second = y * first[2] - z * first[1], z * first[0] - x * first[2], x * first[1] - y * first[0]
    safety = walls.sheets.safety[rays.bucket_of(foot, walls)[0]]
    for side in range(2 * dim - 2):
        tangent = first if side < 2 else second
        reach = exits.rim * math.sqrt(length * dot(rays.spread(factor, dim, i, tangent), tangent))
        if reach >= safety:
            inside = along(along(foot, reach * (side % 2 * 2 - 1), tangent), -reach, normal)
            facet = rays.first_hit(inside, rays.scaled(2 * reach, normal), walls)[1]
            label = walls.labels[facet] if facet >= 0 else REFLECTS
            if label >= 0 and exits.rates[label] == math.inf:
                return int(label)
    return REFLECTS


@kernel
def _label_box(
    contacts: Floats,
    count: int,
    axis: int,
    factor: Floats,
    step: Step,
    exits: Exits,
    walls: Walls,
    work: Floats,
) -> None:
    """The same for the contacts with a face across `axis`, whose walls are given by formulas."""
    dim, feet, kept = len(walls.lower), contacts[FOOT:], contacts[KEPT]
    call(exits.formulas, feet, work, exits.constants)
    for n in range(count):
        contacts[WALL, n] = work[0, n]
    for side in range(2 * dim):
        other, sign = side // 2, side % 2 * 2 - 1
        if other == axis:
            continue
        for n in range(count):
            lane, kept[n] = int(contacts[LANE, n]), feet[other, n]
            variance = step.length * rays.covariance(factor, dim, lane, other, other)
            moved = kept[n] + sign * exits.rim * math.sqrt(variance)
            feet[other, n] = moved if walls.lower[other] < moved < walls.upper[other] else kept[n]
        call(exits.formulas, feet, work, exits.constants)
        for n in range(count):
            feet[other, n], label = kept[n], int(work[0, n])
            if contacts[WALL, n] < 0 and label >= 0 and exits.rates[label] == math.inf:
                contacts[WALL, n] = label


@kernel
def _settle(
    old: Floats,
    new: Floats,
    ledger: Floats,
    step: Step,
    exits: Exits,
    contacts: Floats,
    count: int,
    work: Floats,
) -> None:
    """Take each contact's hazard from its particle's life."""
    dim, ended = len(new), 0
    if count and exits.formulas:
        exits.constants[-1] = step.time + step.length / 2
        call(exits.formulas, contacts[FOOT:], work, exits.constants)
    for n in range(count):
        i, label = int(contacts[LANE, n]), int(contacts[WALL, n])
        if label < 0:
            continue
        rate = (
            exits.rates[label]
            if exits.rates[label] == math.inf or not exits.formulas
            else work[1 + label, n]
        )
        chance = _chance(
            contacts[BEFORE, n], contacts[AFTER, n], contacts[VARIANCE, n], rate * step.length
        )
        ledger[LIFE, i] += log(1 - chance)
        if ledger[LIFE, i] < 0:
            for row in range(FOOT + dim):
                contacts[row, ended] = contacts[row, n]
            contacts[WALL, ended], ended = label, ended + 1
    returns = False
    for n in range(ended):
        i, label = int(contacts[LANE, n]), int(contacts[WALL, n])
        bits = philox(int(ledger[NUMBER, i]), 2 * step.number, step.seed ^ KEY)
        part_way = _hitting_time(
            contacts[BEFORE, n], contacts[AFTER, n], contacts[VARIANCE, n], bits
        )
        if not exits.counters[label]:
            ledger[FATE, i], ledger[WHEN, i] = label, step.time + part_way * step.length
            for axis in range(dim):
                ledger[PLACE + axis, i], new[axis, i] = contacts[FOOT + axis, n], old[axis, i]
            continue
        if not returns:
            call(step.coefficients, exits.homes, exits.at_homes, step.constants)
        returns, rest = True, (1 - part_way) * step.length
        ledger[int(exits.counters[label]), i] += 1
        for axis in range(dim):
            old[axis, i] = exits.homes[axis, label]
            ledger[PLACE + axis, i] += contacts[FOOT + axis, n] - old[axis, i]
        _restart(old, new, i, ledger, step, exits.at_homes, label, rest)


@part
def _chance(before: float, after: float, variance: float, swept: float) -> float:
    """That the wall takes a path; `swept` is its rate times the step, and `variance` 2 D h."""
    if not swept > 0:
        return 0.0
    touch = 1.0 if after < 0 else exp(-2 * before * after / variance) if variance > 0 else 0.0
    if swept == math.inf or not variance > 0:
        return touch
    # The heat kernel of a wall with the flux rate * q, over that of a mirror.
    a = swept * math.sqrt(2 / variance)
    z = a + (before + abs(after)) / math.sqrt(2 * variance)
    if z > 25:
        return touch * a / z * (1 - 0.5 / z**2)
    return touch * min(1.0, a * math.sqrt(math.pi) * math.exp(z * z) * math.erfc(z))


@part
def _hitting_time(
    before: float, after: float, variance: float, bits: tuple[np.uint64, np.uint64]
) -> float:
    """The part of the step that passes until a bridge first touches, given that it does.

    That part over the rest is inverse Gaussian, and is drawn as by Michael, Schucany and Haas.
    """
    after = abs(after) + 1e-12 * before + 1e-150
    y = normal_pair(bits[0])[0] ** 2 * variance / (2 * before * after + 1e-150)
    root = 1 + y + math.sqrt(y) * math.sqrt(y + 2)
    weighted = before * (root if uniform(bits[1]) * (1 + root) < 1 else 1 / root)
    return weighted / (weighted + after)


@part
def _restart(
    old: Floats,
    new: Floats,
    i: int,
    ledger: Floats,
    step: Step,
    found: Floats,
    label: int,
    rest: float,
) -> None:
    """A new life, and the rest of the step, with the coefficients `found` at the exit's home."""
    dim = len(new)
    for axis in range(dim):
        new[axis, i] = old[axis, i] + rest * found[axis, label]
    for group in range(0, dim, 3):
        bits = philox(int(ledger[NUMBER, i]), 2 * step.number + 1, step.seed ^ KEY ^ (group << 40))
        normals = (*normal_pair(bits[0]), *normal_pair(bits[1]))
        ledger[LIFE, i] = -math.log(math.erfc(normals[3] / math.sqrt(2)) / 2)
        for axis in range(group, dim):
            for k in range(group, min(group + 3, axis + 1)):
                kick = math.sqrt(rest) * normals[k - group]
                new[axis, i] += found[dim + 1 + axis * dim + k, label] * kick
