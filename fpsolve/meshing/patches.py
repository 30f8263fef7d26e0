"""Pieces of cells, for work that needs finer detail than the mesh has."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fpsolve.arrays import Bools, Floats, Ints
from fpsolve.meshing.cells import Cells, barycentric, corners, edges

POINTS_AT_ONCE = 100_000


def batches(count: int, size_of_each: int, limit: int = POINTS_AT_ONCE) -> Iterator[slice]:
    """Slices of range(count) whose items' sizes add up to about `limit`."""
    step = max(1, limit // size_of_each)
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


@dataclass(frozen=True, eq=False)
class Patches:
    """Simplices in the reference coordinates of their cells."""

    cells: Cells
    owners: Ints  # the cell of each patch
    vertices: Floats  # (patches, dim + 1, dim)
    fractions: Floats  # of the reference simplex's volume

    @classmethod
    def whole(cls, cells: Cells) -> "Patches":
        count, dim = len(cells), cells.dim
        vertices = np.broadcast_to(corners(dim), (count, dim + 1, dim))
        return cls(cells, np.arange(count), vertices, np.ones(count))

    @classmethod
    def join(cls, parts: Sequence["Patches"]) -> "Patches":
        arrays = ((part.owners, part.vertices, part.fractions) for part in parts)
        return cls(parts[0].cells, *map(np.concatenate, zip(*arrays, strict=True)))

    def __len__(self) -> int:
        return len(self.owners)

    def __getitem__(self, chosen: slice | Ints | Bools) -> "Patches":
        return Patches(
            self.cells, self.owners[chosen], self.vertices[chosen], self.fractions[chosen]
        )

    def in_cells(self, local: Floats) -> Floats:
        """Points of the reference simplex, mapped into each patch: (patches, k, dim)."""
        return barycentric(local) @ self.vertices

    def place(self, local: Floats) -> tuple[Floats, Floats]:
        """The physical points, and the ratio of physical to local volume at each."""
        cells, reference = self.cells[self.owners], self.in_cells(local)
        return cells.points(reference), cells.measures(reference) * self.fractions[:, None]

    def hulls(self) -> Floats:
        """Convex hulls, shrunk a little so that a step along a facet stays outside."""
        hulls = self.cells[self.owners].hulls(self.vertices)
        return hulls + 1e-9 * (hulls.mean(1, keepdims=True) - hulls)

    def split(self) -> "Patches":
        """Halve each patch across its longest edge; patch i becomes i and i + len(self)."""
        pairs, each = edges(self.cells.dim), np.arange(len(self))
        spans = self.cells.spans[self.owners]
        sides = (self.vertices[:, pairs[:, 1]] - self.vertices[:, pairs[:, 0]]) @ spans
        sides /= np.abs(spans).max(1, keepdims=True) + 1e-300  # the axes may have different units
        ends = pairs[(sides**2).sum(-1).argmax(1)]
        middles = self.vertices[each[:, None], ends].mean(1)
        halves = np.stack([self.vertices, self.vertices])
        halves[0, each, ends[:, 0]] = halves[1, each, ends[:, 1]] = middles
        owners, fractions = np.tile(self.owners, 2), np.tile(self.fractions / 2, 2)
        return Patches(self.cells, owners, np.concatenate(halves), fractions)
