"""Conforming simplices from cells of any shape, of the first or second order.

A cell becomes the cone from one apex over its faces. The nodes are ranked, and a quadrilateral face
is cut through its first vertex, on which both neighbours agree; so in 3D the cell's first vertex is
the apex. A cell that this would fold takes its centre as the apex, which fits any cut of its faces.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from fpsolve.arrays import Bools, Floats, Ints
from fpsolve.errors import InputError
from fpsolve.meshing.cells import Cells, corners, determinant, edges
from fpsolve.meshing.triangulation import number_rows

# For each shape: the reference vertices; the faces, all turning the same way; and the nodes of the
# second order as VTK lists them, each given by the vertices that it lies amid.
SHAPES = {
    "vertex": ("0", "", ""),
    "line": ("0 1", "", "01"),
    "triangle": ("00 10 01", "", "01 12 20"),
    "quad": ("00 10 11 01", "", "01 12 23 30 0123"),
    "tetra": ("000 100 010 001", "", "01 12 20 03 13 23"),
    "pyramid": ("000 100 110 010 001", "0321 014 124 234 304", "01 12 23 30 04 14 24 34 0123"),
    "wedge": (
        "000 100 010 001 101 011",
        "021 345 0143 1254 2035",
        "01 12 20 34 45 53 03 14 25 0143 1254 2035",
    ),
    "hexahedron": (
        "000 100 110 010 001 101 111 011",
        "0321 4567 0154 1265 2376 3047",
        "01 12 23 30 45 56 67 74 04 15 26 37 0374 1265 0154 3267 0123 4567 01234567",
    ),
}
SLIVER = 0.05  # a simplex this much smaller than its siblings is worth a node at the centre


def _digits(text: str) -> list[list[int]]:
    return [[int(digit) for digit in word] for word in text.split()]


@dataclass(frozen=True, eq=False)
class Block:
    """Cells of one kind, as a file lists them."""

    shape: str  # one of SHAPES, or "polygon"
    nodes: Ints  # (cells, nodes of each), the vertices first
    groups: dict[str, Ints] = field(default_factory=dict)  # each (k,): rows of `nodes`
    layout: str = ""  # the nodes of the second order, if they are not in VTK's order

    def __post_init__(self) -> None:
        if self.shape not in (*SHAPES, "polygon"):
            raise InputError(f"cells of the type {self.shape} are not supported. Use tetrahedra.")
        amid = self._amid()
        on_edges = sum(len(vertices) == 2 for vertices in amid)
        if self.nodes.shape[1] - self.size not in (0, on_edges, len(amid)):
            raise InputError(
                f"{self.shape} cells with {self.nodes.shape[1]} nodes are not supported. "
                "Mesh with order 1 or 2."
            )

    @property
    def dim(self) -> int:
        return 0 if self.shape == "vertex" else self._reference().shape[1]

    @property
    def size(self) -> int:
        """The number of vertices of a cell."""
        return len(self._reference())

    @property
    def vertices(self) -> Ints:
        return self.nodes[:, : self.size]

    def faces(self) -> list[list[int]]:
        if self.dim == 2:
            return [[i, (i + 1) % self.size] for i in range(self.size)]
        return _digits(SHAPES[self.shape][1])

    def quads(self) -> list[list[int]]:
        return [face for face in self.faces() if len(face) == 4]

    def averages(self) -> Floats:
        """Weights of the vertices that give all nodes of a straight cell."""
        identity = np.eye(self.size)
        rows = [*identity, *(identity[vertices].mean(0) for vertices in self._amid())]
        return np.array(rows[: self.nodes.shape[1]])

    def basis(self, weights: Floats) -> Floats:
        """A second-order cell's shape functions, at points given as weights of its vertices."""
        reference = self._reference()
        nodes = self.averages() @ reference
        # The monomials of a complete cell have its lattice of nodes as their exponents, and a
        # cell with nodes on its edges only lacks the highest of them.
        lattice = np.rint([2 * reference[amid].mean(0) for amid in self._amid()])
        powers = np.array(sorted([*2 * reference, *lattice], key=lambda p: p @ p)[: len(nodes)])
        at_points = ((weights @ reference)[:, None] ** powers).prod(-1)
        at_nodes = (nodes[:, None] ** powers).prod(-1)
        return at_points @ np.linalg.inv(at_nodes)

    def _reference(self) -> Floats:
        if self.shape == "polygon":
            return np.zeros((self.nodes.shape[1], 2))
        return np.array(_digits(SHAPES[self.shape][0]), float)

    def _amid(self) -> list[list[int]]:
        return [] if self.shape == "polygon" else _digits(self.layout or SHAPES[self.shape][2])


def split(points: Floats, blocks: list[Block]) -> tuple[Floats, Ints, Ints]:
    """Points with the new ones appended, simplices, and the row of all blocks that each is from.

    The simplices are of the first order unless some are curved.
    """
    dim, first_row = points.shape[1], 0
    ranks = _ranks(points, blocks)
    simplices, parents, bulges = [], [], []
    for block in blocks:
        for rows, local, shapes in _Parents(points, block).pieces(ranks[block.vertices]):
            vertices = block.vertices[rows]
            if local[0, 0] == block.size:
                vertices = np.column_stack([vertices, len(points) + np.arange(len(rows))])
                points = np.vstack([points, shapes.vertices[: len(rows), 0]])
            simplices.append(vertices[:, local].swapaxes(0, 1).reshape(-1, dim + 1))
            parents.append(np.tile(first_row + rows, len(local)))
            bulges.append(shapes.bulges)
            if len(local) > 1:
                keep = ~_collapsed(vertices[:, local]).T.ravel()
                simplices[-1], parents[-1] = simplices[-1][keep], parents[-1][keep]
                bulges[-1] = None if shapes.bulges is None else shapes.bulges[keep]
        first_row += len(block.nodes)
    parent = np.concatenate(parents)
    order = np.argsort(parent, kind="stable")
    if all(part is None for part in bulges):
        return points, np.vstack(simplices)[order], parent[order]
    points, cells = _add_edge_nodes(points, simplices, bulges)
    return points, cells[order], parent[order]


def _ranks(points: Floats, blocks: list[Block]) -> Ints:
    """Nodes rank by number, but first come those where a face is not convex and must be cut."""
    least = np.full(len(points), 2 * SLIVER)
    for block in blocks:
        for face in block.quads():
            x = points[block.nodes[:, face]]
            sides = np.roll(x, -1, axis=1) - x
            normals = np.cross(np.roll(sides, 1, axis=1), sides)
            mean = normals.mean(1, keepdims=True)
            with np.errstate(all="ignore"):
                np.fmin.at(least, block.nodes[:, face], (normals * mean).sum(2) / (mean**2).sum(2))
    return least.argsort(kind="stable").argsort()


def _add_edge_nodes(
    points: Floats, simplices: list[Ints], bulges: list[Floats | None]
) -> tuple[Floats, Ints]:
    """One node for each edge. An edge of a straight cell is straight from every side."""
    cells, dim = np.vstack(simplices), points.shape[1]
    ends = np.sort(cells[:, edges(dim)], axis=-1)
    keys, numbers = np.unique(ends[..., 0] * len(points) + ends[..., 1], return_inverse=True)
    parts = np.split(numbers, np.cumsum([len(part) for part in simplices])[:-1])
    offsets = np.zeros((len(keys), dim))
    for part, bulge in sorted(zip(parts, bulges, strict=True), key=lambda pair: pair[1] is None):
        offsets[part] = 0 if bulge is None else bulge
    middles = (points[keys // len(points)] + points[keys % len(points)]) / 2 + offsets
    return np.vstack([points, middles]), np.hstack([cells, len(points) + numbers])


def _collapsed(simplices: Ints) -> Bools:
    """Which of (cells, k, vertices) vanish because, say, a quad with a node twice is a triangle."""
    repeats = (np.diff(np.sort(simplices), axis=-1) == 0).any(-1)
    return repeats & ~repeats.all(1, keepdims=True)  # a cell that vanishes whole is an error


class _Parents:
    """The cells of one block, and the ways to split them. Local vertex `size` is the centre."""

    def __init__(self, points: Floats, block: Block) -> None:
        self.block, self.x = block, points[block.nodes]
        self.curved = np.zeros(len(self.x), bool)
        if block.dim > 1 and block.nodes.shape[1] > block.size:
            vertices = self.x[:, : block.size]
            self.curved = Cells(vertices, self.x - block.averages() @ vertices).curved

    def pieces(self, ranks: Ints) -> Iterator[tuple[Ints, Ints, Cells]]:
        """Rows that are split alike, their simplices in local numbers, and those in space."""
        block, quads = self.block, self.block.quads()
        cuts = [ranks[:, face].argmin(1) % 2 for face in quads]
        lowest = [ranks.argmin(1)] if quads else []
        kinds = number_rows(np.column_stack([self.curved, *lowest, *cuts]))
        for kind in range(kinds.max() + 1):
            rows = np.flatnonzero(kinds == kind)
            if block.size == block.dim + 1:
                whole = np.arange(block.size)[None]
                yield rows, whole, self._shapes(rows, whole)
                continue
            ranked = ranks[rows[0]]
            # In 2D no neighbour sees the diagonals, so any vertex will do.
            apexes = [int(ranked.argmin())] if quads else list(range(block.size))
            options = [self._cone(ranked, apex) for apex in [*apexes, block.size]]
            scores = np.array([self._evenness(rows, local) for local in options[:-1]])
            choice, best = scores.round(6).argmax(0), scores.max(0)
            poor = np.flatnonzero(best < SLIVER)
            choice[poor[self._evenness(rows[poor], options[-1]) > best[poor]]] = len(apexes)
            for option in np.unique(choice):
                chosen = rows[choice == option]
                yield chosen, options[option], self._shapes(chosen, options[option])

    def _cone(self, ranks: Ints, apex: int) -> Ints:
        """Simplices from `apex` to the faces without it, for a cell with vertices so ranked."""
        bases = []
        for face in (face for face in self.block.faces() if apex not in face):
            if len(face) == 4:
                a, b, c, d = np.roll(face, -ranks[face].argmin())
                bases += [[a, b, c], [a, c, d]]
            else:
                bases.append(face)
        return np.array([[apex, *base] for base in bases])

    def _shapes(self, rows: Ints, local: Ints) -> Cells:
        """The first of the `local` simplices in each of the rows, then the second, and so on."""
        size, dim = self.block.size, self.block.dim
        weights = np.vstack([np.eye(size), np.full(size, 1 / size)])[local]
        if curved := self.curved[rows].any():
            weights = np.concatenate([weights, weights[:, edges(dim)].mean(2)], axis=1)
        flat = weights.reshape(-1, size)
        basis = self.block.basis(flat).round(13) if curved else flat
        nodes = basis @ self.x[rows, : basis.shape[1]]
        nodes = nodes.reshape(len(rows), *weights.shape[:2], dim).swapaxes(0, 1)
        return Cells.from_nodes(nodes.reshape(-1, weights.shape[1], dim), dim)

    def _evenness(self, rows: Ints, local: Ints) -> Floats:
        """The least Jacobian among each cell's simplices over their mean: negative at a fold."""
        if not len(rows):
            return np.empty(0)
        jacobians = determinant(self._shapes(rows, local).jacobians(corners(self.block.dim)))
        jacobians = jacobians.reshape(len(local), len(rows), -1)
        if local.max() < self.block.size:
            jacobians[_collapsed(self.block.vertices[rows][:, local]).T] = np.nan
        with np.errstate(all="ignore"):
            ratios = jacobians / np.nanmean(jacobians, axis=(0, 2), keepdims=True)
        return np.nan_to_num(np.fmin.reduce(ratios, axis=(0, 2)), nan=-1, neginf=-1)
