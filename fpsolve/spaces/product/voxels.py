"""A product's functions on regular grids over one, two or three of its axes."""

from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from fpsolve.arrays import Floats
from fpsolve.meshing.cells import barycentric, quadrature, subdivision
from fpsolve.spaces.product.factor import Factor
from fpsolve.spaces.product.layout import Matrix
from fpsolve.spaces.product.space import ProductSpace

POINTS_ON_MESH = 300_000
_known: WeakKeyDictionary[Factor, dict[tuple[int, ...], Matrix]] = WeakKeyDictionary()


def voxel_means(space: ProductSpace, vector: Floats, axes: tuple[int, ...], bins: int) -> Floats:
    """The marginal on the rising `axes`, averaged over each of so many equal steps along each.

    It is NaN where the domain has nothing. On a mesh, the means are good to a few percent.
    """
    kept, covered = {}, np.ones((), bool)
    for n in sorted({space.owners[axis] for axis in axes}):
        factor = space.factors[n]
        own = tuple(factor.axes.index(axis) for axis in axes if axis in factor.axes)
        known = _known.setdefault(factor, {})
        if (bins, *own) not in known:
            known[bins, *own] = _means(factor, own, bins)
        kept[n] = known[bins, *own]
        covered = np.logical_and.outer(covered, abs(kept[n]).sum(1) > 0)
    return np.where(covered, space.marginal(vector, kept), np.nan).reshape((bins,) * len(axes))


def _means(factor: Factor, own: tuple[int, ...], bins: int) -> Matrix:
    """From a vector to its means."""
    space, dim = factor.space, len(factor.axes)
    lower, upper = (ends[list(own)] for ends in space.bounds)
    if dim == 1:  # exactly, on the pieces into which the bins cut the cells
        edges = np.union1d(np.linspace(lower[0], upper[0], bins + 1), factor.cells.vertices)
        local, weights = quadrature(1, space.degree)
        points = (edges[:-1, None] + np.diff(edges)[:, None] * local[:, 0]).reshape(-1, 1)
        weights, table = np.outer(np.diff(edges), weights).ravel(), factor.table_at(points)
    else:
        per_cell = POINTS_ON_MESH / space.element.size**0.5 / len(factor.cells)
        parts = max(1, round(per_cell ** (1 / dim)))
        reference = (barycentric(quadrature(dim, 2)[0]) @ subdivision(dim, parts)).reshape(-1, dim)
        points = factor.cells.points(reference).reshape(-1, dim)
        shares = np.full(len(reference), space.element.weights.sum() / len(reference))
        weights = (factor.cells.measures(reference) * shares).ravel()
        table = factor.sparse_spread(space.element.values_at(reference)[None])
    steps = ((points[:, list(own)] - lower) / (upper - lower) * bins).astype(int)
    rows = np.ravel_multi_index(tuple(steps.T), (bins,) * len(own), mode="clip")
    sizes = weights / ((upper - lower) / bins).prod()
    sums = sparse.csr_array((sizes, (rows, np.arange(len(rows)))), (bins ** len(own), len(rows)))
    return factor.stored(sums @ table)
