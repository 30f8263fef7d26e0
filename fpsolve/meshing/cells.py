"""The geometry of straight and curved simplices."""

from dataclasses import dataclass
from functools import cache, cached_property
from itertools import permutations, product

import basix
import numpy as np

from fpsolve.arrays import Bools, Floats, Ints

CELL_TYPES = {1: basix.CellType.interval, 2: basix.CellType.triangle, 3: basix.CellType.tetrahedron}


@cache
def edges(dim: int) -> Ints:
    """The vertex pairs of a simplex, in the order in which Basix numbers the nodes on them."""
    return np.array(basix.topology(CELL_TYPES[dim])[1]) if dim else np.empty((0, 2), np.int64)


def corners(dim: int) -> Floats:
    """The vertices of the reference simplex."""
    return np.vstack([np.zeros(dim), np.eye(dim)])


def facet_corners(dim: int) -> Ints:
    """The vertices of the facet opposite each vertex."""
    return np.array([np.delete(np.arange(dim + 1), i) for i in range(dim + 1)])


def barycentric_slopes(dim: int) -> Floats:
    """The gradient of each barycentric coordinate, in the reference simplex."""
    return np.vstack([-np.ones(dim), np.eye(dim)])


def barycentric(reference: Floats) -> Floats:
    return np.concatenate([1 - reference.sum(-1, keepdims=True), reference], axis=-1)


@cache
def quadrature(dim: int, degree: int) -> tuple[Floats, Floats]:
    """Interior points and positive weights on the reference simplex, exact to `degree`."""
    if dim == 0:
        return np.zeros((1, 0)), np.ones(1)
    # Basix's default rules of low degree have negative weights, or points on the facets.
    tabulated = degree <= {1: 0, 2: 30, 3: 15}[dim]
    rule = basix.QuadratureType.xiao_gimbutas if tabulated else basix.QuadratureType.gauss_jacobi
    return basix.make_quadrature(CELL_TYPES[dim], degree, rule)


@cache
def subdivision(dim: int, parts: int) -> Floats:
    """The reference simplex cut into parts^dim equal simplices: (parts^dim, dim + 1, dim)."""
    # In the coordinates y_i = x_i + ... + x_d, the simplex is a union of Kuhn simplices of a grid.
    origins = np.array(list(product(range(parts), repeat=dim)))
    paths = np.array(
        [corners(dim)[[0, *order]].cumsum(0) for order in permutations(range(1, dim + 1))]
    )
    y = (origins[:, None, None] + paths).reshape(-1, dim + 1, dim) / parts
    x = -np.diff(y, append=0.0)
    return x[(x.mean(1) > 0).all(1)]


def determinant(matrices: Floats) -> Floats:
    """Determinants up to 3 x 3; LAPACK's overhead per matrix would dominate at these sizes."""
    a = np.moveaxis(matrices, (-2, -1), (0, 1))
    if len(a) == 1:
        return a[0, 0]
    if len(a) == 2:
        return a[0, 0] * a[1, 1] - a[0, 1] * a[1, 0]
    return sum(
        (a[0, i] * (a[1, i - 2] * a[2, i - 1] - a[1, i - 1] * a[2, i - 2]) for i in range(3)),
        start=np.zeros(a.shape[2:]),
    )


def transform(vectors: Floats, matrices: Floats) -> Floats:
    """Row vectors (cells, k, d) times matrices (cells, k, d, d), or times one matrix a cell."""
    return vectors @ matrices[:, 0] if matrices.shape[1] == 1 else np.vecmat(vectors, matrices)


@dataclass(frozen=True, eq=False)
class Cells:
    """Simplices of the first or second order.

    A point with barycentric coordinates l lies at sum_i l_i v_i + sum_ij 4 l_i l_j bulge_ij, where
    the bulge of an edge is the offset of its node from its midpoint.

    Methods take reference points that all cells share, of shape (k, dim), or a set for each cell,
    of shape (cells, k, dim).
    """

    vertices: Floats  # (cells, dim + 1, d)
    bulges: Floats | None = None  # (cells, edges, d)

    @classmethod
    def from_nodes(cls, nodes: Floats, dim: int) -> "Cells":
        """From the coordinates of each cell's vertices, followed by those of its edge nodes."""
        vertices = nodes[:, : dim + 1]
        if nodes.shape[1] == dim + 1:
            return cls(vertices)
        return cls(vertices, nodes[:, dim + 1 :] - vertices[:, edges(dim)].mean(2))

    def __len__(self) -> int:
        return len(self.vertices)

    def __getitem__(self, chosen: slice | Ints | Bools) -> "Cells":
        return Cells(self.vertices[chosen], None if self.bulges is None else self.bulges[chosen])

    @property
    def dim(self) -> int:
        return self.vertices.shape[1] - 1

    @cached_property
    def spans(self) -> Floats:
        """The edges that leave the first vertex: (cells, dim, d)."""
        return self.vertices[:, 1:] - self.vertices[:, :1]

    @cached_property
    def curved(self) -> Bools:
        """Which cells differ from straight ones by more than the rounding of their nodes."""
        if self.bulges is None:
            return np.zeros(len(self), bool)
        rounding = 1e-14 * np.abs(self.vertices).max(1, keepdims=True, initial=0)
        size = np.abs(self.spans).max(1, keepdims=True, initial=0)
        return (np.abs(self.bulges) > rounding + 1e-11 * size).any((1, 2))

    def points(self, reference: Floats) -> Floats:
        """Physical points: (cells, k, d)."""
        offsets = reference @ self.spans
        if self.bulges is not None:
            offsets += 4 * barycentric(reference)[..., edges(self.dim)].prod(-1) @ self.bulges
        return self.vertices[:, :1] + offsets

    def jacobians(self, reference: Floats) -> Floats:
        """d x_i / d reference_a: (cells, k, i, a), with k = 1 if the cells are straight."""
        straight = self.spans.swapaxes(1, 2)[:, None]
        if self.bulges is None:
            return straight
        i, j = edges(self.dim).T
        weights, slopes = barycentric(reference), barycentric_slopes(self.dim)
        bubbles = 4 * (weights[..., i, None] * slopes[j] + weights[..., j, None] * slopes[i])
        return straight + self.bulges.swapaxes(1, 2)[:, None] @ bubbles

    def measures(self, reference: Floats) -> Floats:
        """Physical over reference volume: (cells, k), with k = 1 if the cells are straight."""
        return np.abs(determinant(self.jacobians(reference)))

    def centres(self) -> Floats:
        return self.points(corners(self.dim).mean(0, keepdims=True))[:, 0]

    def hulls(self, pieces: Floats | None = None) -> Floats:
        """Points whose convex hull holds each cell, or a piece with these reference vertices."""
        pieces = corners(self.dim) if pieces is None else pieces
        hull = self.points(pieces)
        if self.bulges is None:
            return hull
        pairs = edges(self.dim)
        middles = self.points(pieces[..., pairs, :].mean(-2))
        return np.concatenate([hull, 2 * middles - hull[:, pairs].mean(2)], axis=1)  # Bezier's

    def boxes(self) -> tuple[Floats, Floats]:
        hulls = self.hulls()
        return hulls.min(1), hulls.max(1)
