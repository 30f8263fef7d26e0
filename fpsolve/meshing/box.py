"""Boxes as triangulations."""

import math
from collections.abc import Sequence
from itertools import permutations

import numpy as np
from mpi4py import MPI

from fpsolve.arrays import Floats, Ints
from fpsolve.meshing.triangulation import Triangulation
from fpsolve.parallel import Comm, share


def mesh_box(
    ends: Floats, counts: Sequence[int], comm: Comm = MPI.COMM_SELF, periodic: Sequence[int] = ()
) -> Triangulation:
    """A regular grid, with each of its boxes cut into d! simplices along the main diagonal.

    Each rank makes only its own cells.
    """
    dim, shape = len(ends), np.add(counts, 1)
    strides = np.array([shape[axis + 1 :].prod() for axis in range(dim)])
    paths = diagonal_paths(strides)
    mine = share(math.prod(counts) * len(paths), comm)
    boxes, path = np.divmod(np.arange(mine.start, mine.stop), len(paths))
    boxes, box = np.unique(boxes, return_inverse=True)
    nodes = (_positions(boxes, counts) @ strides)[box, None] + paths[path]
    labels, cells = np.unique(nodes, return_inverse=True)
    indices = labels[:, None] // strides % shape
    points = np.empty((len(labels), dim))
    for axis, (lower, upper) in enumerate(ends):
        points[:, axis] = np.linspace(lower, upper, shape[axis])[indices[:, axis]]
    twins = indices % (shape - np.isin(range(dim), periodic)) @ strides if periodic else None
    return Triangulation(points, cells, twins=twins, comm=comm, labels=labels)


def diagonal_paths(strides: Ints) -> Ints:
    """The vertices of the d! simplices of a grid's box, as offsets from its first corner."""
    return np.array([np.cumsum([0, *order]) for order in permutations(strides)])


def _positions(numbers: Ints, counts: Sequence[int]) -> Ints:
    """Of the boxes, which are numbered by halving the grid across its longest axis, recursively."""
    sizes, each = np.tile(counts, (len(numbers), 1)), np.arange(len(numbers))
    positions = np.zeros_like(sizes)
    while len(counts) > 1 and numbers.any():
        axis = sizes.argmax(1)
        length = sizes[each, axis]
        half = (length + 1) // 2
        in_first = sizes.prod(1) // length * half
        second = numbers >= in_first
        numbers = numbers - second * in_first
        positions[each, axis] += second * half
        sizes[each, axis] = np.where(second, length - half, half)
    return positions + numbers[:, None]


def face_names(variables: Sequence[str]) -> list[str]:
    return [f"{variable}_{end}" for variable in variables for end in ("min", "max")]
