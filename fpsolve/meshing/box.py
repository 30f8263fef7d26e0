"""Boxes as triangulations."""

from collections.abc import Sequence
from itertools import permutations

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.meshing.triangulation import Triangulation


def mesh_box(ends: Floats, counts: Sequence[int]) -> Triangulation:
    """A regular grid, with each of its boxes cut into d! simplices along the main diagonal."""
    dim = len(ends)
    axes = [np.linspace(a, b, count + 1) for (a, b), count in zip(ends, counts, strict=True)]
    points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    numbers = np.arange(points.size // dim).reshape(points.shape[:-1])
    strides = np.array(numbers.strides) // numbers.itemsize
    paths = np.array([np.cumsum([0, *order]) for order in permutations(strides)])
    origins = numbers[(slice(-1),) * dim].reshape(-1, 1, 1)
    return Triangulation(points.reshape(-1, dim), (origins + paths).reshape(-1, dim + 1))


def face_names(variables: Sequence[str]) -> list[str]:
    return [f"{variable}_{end}" for variable in variables for end in ("min", "max")]
