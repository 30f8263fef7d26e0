"""Local coordinates in which the thin, curved set {K < eps} is thick and straight.

In a chart, some of the parameters give way to functions that are small on that set: residuals, or
factors such as a^2 - b^3. `rows[axis]` is the candidate that replaces an axis, or FREE.
"""

import math

import numba
import numpy as np

from fpsolve.arrays import Bools, Floats, Ints
from fpsolve.compiling.jit import cached
from fpsolve.learning.volume_surface import Compiled
from fpsolve.particles.codegen import call
from fpsolve.particles.philox import BLOCK
from fpsolve.particles.vectormath import OPTIONS

FREE = -1
NEWTON_STEPS = 7
CLOSE = 0.02  # a relative miss that one more step of Newton's makes negligible

# These allocate nothing, since counting references would take more time than the arithmetic.
kernel = cached(_nrt=False, **OPTIONS)
part = numba.njit(forceinline=True, _nrt=False, **OPTIONS)


@part
def _tabulate(surface: Compiled, points: Floats, first: int, count: int) -> None:
    dim, stride = len(points), len(surface.table) // len(surface.nodes)
    for axis in range(dim):
        for i in range(count):
            surface.block[axis, i] = points[axis, first + i]
    for node in range(len(surface.nodes)):
        for column in range(surface.nodes.shape[1]):
            for i in range(BLOCK):
                surface.block[dim + column, i] = surface.nodes[node, column]
        call(surface.address, surface.block, surface.table[node * stride], surface.constants)


@part
def _value(surface: Compiled, candidate: int, i: int) -> float:
    row = surface.candidates[candidate]
    return surface.table[row, 0, i] - surface.bases[row]


@part
def _divergence(surface: Compiled, i: int) -> float:
    total = 0.0 if len(surface.weights) else surface.table[0, 0, i]
    for node in range(len(surface.weights)):
        total += (surface.weights[node] * _value(surface, node, i)) ** 2
    return total


@kernel
def evaluate(surface: Compiled, points: Floats, out: Floats) -> None:
    """K in the first row of `out`, and the candidates in as many more as it has."""
    for first in range(0, points.shape[1], BLOCK):
        count = min(BLOCK, points.shape[1] - first)
        _tabulate(surface, points, first, count)
        for i in range(count):
            out[0, first + i] = _divergence(surface, i)
        for candidate in range(len(out) - 1):
            for i in range(count):
                out[1 + candidate, first + i] = _value(surface, candidate, i)


@kernel
def nearest(points: Floats, anchors: Floats, handicaps: Floats, out: Floats) -> None:
    """Each coordinate's nearest anchor; the distance to an axis's first is cut by its handicap."""
    for axis in range(len(points)):
        for i in range(points.shape[1]):
            best, x = anchors[axis, 0], points[axis, i]
            least = abs(x - best) / handicaps[axis]
            for k in range(1, anchors.shape[1]):
                distance = abs(x - anchors[axis, k])
                best, least = anchors[axis, k] if distance < least else best, min(distance, least)
            out[axis, i] = best


def choose(
    surface: Compiled, points: Floats, offsets: Floats, favours: Floats, threshold: float
) -> tuple[Ints, Floats, Floats, Floats]:
    """Each point's chart: its rows, its coordinates, the volume of a unit of their logs, and K.

    Complete pivoting on the matrix of d log(candidate) / d log(offset) finds the candidates that
    are stiff. The `favours`, of the axes and then of the candidates, vary that choice.
    """
    (dim, size), height = points.shape, len(surface.candidates)
    found = np.full((dim, size), FREE), offsets.copy(), np.empty(size), np.empty(size)
    room = np.empty((height, dim)), np.empty(height)
    _choose(surface, points, offsets, favours, threshold, found, room)
    return found


@kernel
def _choose(
    surface: Compiled,
    points: Floats,
    offsets: Floats,
    favours: Floats,
    threshold: float,
    found: tuple[Ints, Floats, Floats, Floats],
    room: tuple[Floats, Floats],
) -> None:
    (dim, size), height = points.shape, len(surface.candidates)
    (rows, coordinates, volumes, divergences), (matrix, scales) = found, room
    for first in range(0, size, BLOCK):
        count = min(BLOCK, size - first)
        _tabulate(surface, points, first, count)
        for i in range(count):
            at, volume = first + i, 1.0
            divergences[at] = _divergence(surface, i)
            inverse_norm = 1 / math.sqrt(abs(divergences[at]))
            for j in range(height):
                if j < len(surface.weights):
                    scales[j] = favours[dim + j] * surface.weights[j] * inverse_norm
                else:
                    scales[j] = favours[dim + j] / abs(_value(surface, j, i))
                for axis in range(dim):
                    slope = surface.table[surface.candidates[j], 1 + axis, i]
                    matrix[j, axis] = slope * offsets[axis, at] * favours[axis] * scales[j]
            held, solved = 0, 0  # as sets of bits
            for _ in range(min(dim, height)):
                best, row, column = threshold, FREE, FREE
                for j in range(height):
                    for axis in range(dim):
                        if abs(matrix[j, axis]) > best:
                            best, row, column = abs(matrix[j, axis]), j, axis
                if row == FREE:
                    break
                held, solved = held | 1 << row, solved | 1 << column
                volume *= abs(_value(surface, row, i)) * scales[row] * favours[column] / best
                inverse = 1 / matrix[row, column]
                for j in range(height):
                    if j != row:
                        factor = matrix[j, column] * inverse
                        for axis in range(dim):
                            matrix[j, axis] -= factor * matrix[row, axis]
                        matrix[j, column] = 0.0
                for axis in range(dim):
                    matrix[row, axis] = 0.0
            volumes[at], row = volume, 0
            # Paired in order, so that one chart has one description.
            for axis in range(dim):
                if solved >> axis & 1:
                    while not held >> row & 1:
                        row += 1
                    rows[axis, at], coordinates[axis, at] = row, _value(surface, row, i)
                    row += 1


@part
def _solve(system: Floats, size: int) -> None:
    """Gauss-Jordan elimination. Column `size` holds the right-hand side, and then the solution."""
    for k in range(size):
        pivot = k
        for j in range(k + 1, size):
            if abs(system[j, k]) > abs(system[pivot, k]):
                pivot = j
        inverse = 1 / system[pivot, k]
        for column in range(k, size + 1):
            top = system[pivot, column] * inverse
            system[pivot, column] = system[k, column]
            system[k, column] = top
        for j in range(size):
            if j != k:
                for column in range(k + 1, size + 1):
                    system[j, column] -= system[j, k] * system[k, column]


def locate(
    surface: Compiled, starts: Floats, anchors: Floats, rows: Ints, goals: Floats, shifts: Floats
) -> tuple[Floats, Bools]:
    """The points whose coordinates are `goals`, and whether Newton's method found each.

    `shifts` are the changes in the coordinates' logarithms. The first step is taken in logarithms,
    where it is exact for a change of scale however large.
    """
    dim, size = starts.shape
    results = starts.copy(), np.zeros(size, np.bool_)
    room = np.empty((dim, dim + 1)), np.empty(dim, np.int64)
    _locate(surface, (starts, anchors, goals, shifts), rows, results, room)
    return results


@kernel
def _locate(
    surface: Compiled,
    way: tuple[Floats, Floats, Floats, Floats],
    rows: Ints,
    results: tuple[Floats, Bools],
    room: tuple[Floats, Ints],
) -> None:
    (starts, anchors, goals, shifts), (points, found), (system, axes) = way, results, room
    dim, size = starts.shape
    for first in range(0, size, BLOCK):
        count = waiting = min(BLOCK, size - first)
        for step in range(NEWTON_STEPS):
            if not waiting:
                break
            _tabulate(surface, points, first, count)
            for i in range(count):
                at, rank, close = first + i, 0, step > 0
                if found[at]:
                    continue
                for axis in range(dim):
                    if rows[axis, at] != FREE:
                        axes[rank], rank = axis, rank + 1
                    elif step == 0:
                        points[axis, at] = anchors[axis, at] + goals[axis, at]
                for j in range(rank):
                    candidate, goal = rows[axes[j], at], goals[axes[j], at]
                    value, row = _value(surface, candidate, i), surface.candidates[candidate]
                    miss = goal - value
                    close = close and abs(miss) < CLOSE * abs(goal)
                    if step == 0:
                        miss = value * shifts[axes[j], at]
                        for axis in range(dim):
                            if rows[axis, at] == FREE:
                                move = (starts[axis, at] - anchors[axis, at]) * shifts[axis, at]
                                miss -= surface.table[row, 1 + axis, i] * move
                    for k in range(rank):
                        system[j, k] = surface.table[row, 1 + axes[k], i]
                    system[j, rank] = miss
                _solve(system, rank)
                for k in range(rank):
                    move = system[k, rank]
                    if step == 0:
                        offset = starts[axes[k], at] - anchors[axes[k], at]
                        move = offset * math.exp(move / offset)
                        points[axes[k], at] = anchors[axes[k], at]
                    points[axes[k], at] += move
                if close or rank == 0:
                    found[at], waiting = True, waiting - 1
