"""Tensors that are shared out over the ranks, and Kronecker products on them.

The factors fall into a left and a right group, which makes a tensor a matrix. A rank holds some of
its rows, and works on the right factors alone. For the left ones, the ranks trade rows for columns.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from fpsolve.arrays import Floats, Ints
from fpsolve.exchange import Route
from fpsolve.meshing.patches import batches
from fpsolve.parallel import Comm, share

# Dense or sparse; a 1D array is a diagonal, and None the unit matrix.
type Matrix = Any
type Kronecker = Sequence[Matrix]  # one for each factor

CACHED = 50_000  # entries that go through all the factors of a group together


@dataclass(frozen=True)
class Layout:
    """A rank's part of a tensor has the shape `local`: its rows, then the right factors."""

    shape: tuple[int, ...]
    split: int  # the first factor on the right
    comm: Comm

    @classmethod
    def balanced(cls, shape: tuple[int, ...], comm: Comm) -> "Layout":
        sizes = np.log(shape).cumsum()
        return cls(shape, 1 + int(np.abs(sizes[:-1] - sizes[-1] / 2).argmin()), comm)

    @property
    def left(self) -> tuple[int, ...]:
        return self.shape[: self.split]

    @property
    def right(self) -> tuple[int, ...]:
        return self.shape[self.split :]

    @cached_property
    def rows(self) -> slice:
        own = share(math.prod(self.left), self.comm)
        return slice(own.start, own.stop)

    @property
    def local(self) -> tuple[int, ...]:
        return self.rows.stop - self.rows.start, *self.right

    def resized(self, shape: Sequence[int]) -> "Layout":
        return replace(self, shape=tuple(shape))

    def after(self, matrices: Kronecker) -> "Layout":
        pairs = zip(matrices, self.shape, strict=True)
        return self.resized([n if matrix is None else matrix.shape[0] for matrix, n in pairs])

    def as_matrix(self, tensor: Floats) -> Floats:
        whole = np.broadcast_to(tensor, self.local) if tensor.ndim != 1 else tensor
        return whole.reshape(self.local[0], math.prod(self.right))

    def lift(self, factor: int, array: Floats) -> Floats:
        """Numbers along one factor, in a shape that broadcasts with a rank's part."""
        if factor >= self.split:
            return array.reshape(
                1, *[1] * (factor - self.split), -1, *[1] * (len(self.shape) - 1 - factor)
            )
        stride = math.prod(self.left[factor + 1 :])
        rows = np.arange(self.rows.start, self.rows.stop)
        return array[rows // stride % len(array)].reshape(-1, *[1] * len(self.right))

    def outer(self, arrays: Sequence[Floats]) -> Floats:
        """The tensor product of an array for each factor."""
        left, right = kron(arrays[: self.split])[self.rows], kron(arrays[self.split :])
        return np.outer(left, right).reshape(self.local)

    def apply(self, matrices: Kronecker, tensor: Floats) -> Floats:
        """The ranks trade while the tensor is at its smallest."""
        end, tensor = self.after(matrices), tensor.reshape(self.local)
        left, right = matrices[: self.split], matrices[self.split :]
        if all(matrix is None for matrix in left):
            return _along([right], tensor, rows=True)
        if shrinks := math.prod(end.right) < math.prod(self.right):
            tensor = _along([right], tensor, rows=True)
        middle = tensor.shape[1:]
        columns = _along([left], self.resized(self.left + middle).to_columns(tensor), rows=False)
        tensor = self.resized(end.left + middle).to_rows(columns)
        return tensor if shrinks else _along([right], tensor, rows=True)

    def gathered(self, tensor: Floats) -> Floats:
        """The whole of it, on every rank."""
        parts = self.comm.allgather(tensor.reshape(self.local))
        return np.concatenate(parts).reshape(self.shape)

    def planes(self, tensor: Floats, wanted: Ints) -> Floats:
        """On each rank, the part with its own rising indices along the first factor."""
        firsts = np.arange(self.rows.start, self.rows.stop) // math.prod(self.left[1:])
        asked = np.array([np.isin(firsts, each) for each in self.comm.allgather(wanted)])
        ranks, rows = np.argwhere(asked).T
        found = Route(self.comm, ranks).forth(self.as_matrix(tensor)[rows])
        return found.reshape(len(wanted), *self.shape[1:])

    def to_columns(self, tensor: Floats) -> Floats:
        """In the shape of the left factors, then this rank's columns."""
        if self.comm.size == 1:
            return tensor.reshape(*self.left, -1)
        (heights, widths), rank, matrix = self._shares, self.comm.rank, self.as_matrix(tensor)
        sent, received = np.empty(matrix.size, tensor.dtype), heights * widths[rank]
        for piece, columns in self._pieces(sent):
            piece[:] = matrix[:, columns]
        found = np.empty((*self.left, widths[rank]), tensor.dtype)
        self.comm.Alltoallv([sent, heights[rank] * widths], [found, received])
        return found

    def to_rows(self, columns: Floats) -> Floats:
        if self.comm.size == 1:
            return columns.reshape(self.local)
        (heights, widths), rank = self._shares, self.comm.rank
        found = np.empty((heights[rank], widths.sum()), columns.dtype)
        received, sent = np.empty(found.size, found.dtype), np.ascontiguousarray(columns)
        self.comm.Alltoallv([sent, heights * widths[rank]], [received, heights[rank] * widths])
        for piece, own in self._pieces(received):
            found[:, own] = piece
        return found.reshape(self.local)

    @cached_property
    def _shares(self) -> Any:
        """Each rank's number of rows, and of columns."""
        counts, ranks = [math.prod(self.left), math.prod(self.right)], self.comm.size
        return np.diff(np.outer(counts, np.arange(ranks + 1)) // ranks)

    def _pieces(self, buffer: Floats) -> list[tuple[Floats, slice]]:
        """The part of a buffer for each rank's columns of this one's rows."""
        height, edges = self.local[0], np.append(0, self._shares[1].cumsum()).tolist()
        return [
            (buffer[height * a : height * b].reshape(height, b - a), slice(a, b))
            for a, b in pairwise(edges)
        ]


class KroneckerSum:
    """Of square matrices. Terms that have the same on the right share their trade."""

    def __init__(self, layout: Layout, terms: Sequence[Kronecker]) -> None:
        self._layout, split = layout, layout.split
        self._local: list[Kronecker] = []
        self._traded: dict[tuple[int, ...], tuple[Kronecker, list[Kronecker]]] = {}
        for term in terms:
            left, right = term[:split], term[split:]
            if all(matrix is None for matrix in left):
                self._local.append(right)
            else:
                self._traded.setdefault(tuple(map(id, right)), (right, []))[1].append(left)

    def __call__(self, tensor: Floats) -> Floats:
        layout, tensor = self._layout, tensor.reshape(self._layout.local)
        found = _along(self._local, tensor, True, np.zeros_like(tensor))
        columns = layout.to_columns(tensor) if self._traded else tensor
        for right, lefts in self._traded.values():
            _along([right], layout.to_rows(_along(lefts, columns, rows=False)), True, found)
        return found


def kron(arrays: Sequence[Floats]) -> Floats:
    """Along the last axis; any others are shared."""
    found = arrays[0]
    for array in arrays[1:]:
        found = (found[..., None] * array[..., None, :]).reshape(*array.shape[:-1], -1)
    return found


def transposed(matrices: Kronecker) -> list[Matrix]:
    return [None if matrix is None else matrix.T for matrix in matrices]


def contract(matrix: Matrix, tensor: Floats, axis: int) -> Floats:
    """The matrix, applied along one axis."""
    before, after = tensor.shape[:axis], tensor.shape[axis + 1 :]
    blocks = tensor.reshape(math.prod(before), tensor.shape[axis], math.prod(after))
    if matrix.ndim == 1:
        found = blocks * matrix[:, None]
    elif not isinstance(matrix, np.ndarray):
        flat = matrix @ blocks.swapaxes(0, 1).reshape(blocks.shape[1], -1)
        found = flat.reshape(-1, len(blocks), blocks.shape[2]).swapaxes(0, 1)
    else:
        found = blocks[..., 0] @ matrix.T if blocks.shape[2] == 1 else matrix @ blocks
    return found.reshape(*before, matrix.shape[0], *after)


def _along(
    terms: Sequence[Kronecker], tensor: Floats, rows: bool, into: Floats | None = None
) -> Floats:
    """The sum of a group's terms, added `into` a tensor if there is one.

    The group's axes come after those of the `rows`, or else before that of the columns.
    """
    count = len(tensor) if rows else tensor.shape[-1]
    shape = tensor.shape[1:] if rows else tensor.shape[:-1]
    steps = [
        sorted(
            ((axis + rows, matrix) for axis, matrix in enumerate(term) if matrix is not None),
            key=lambda step: step[1].shape[0] / step[1].shape[-1],
        )
        for term in terms
    ]
    if into is None and steps == [[]]:
        return tensor
    found = into
    if found is None:
        ends = [n if m is None else m.shape[0] for m, n in zip(terms[0], shape, strict=True)]
        found = np.empty((count, *ends) if rows else (*ends, count), tensor.dtype)
    size = max(tensor.size, found.size, 1) // max(count, 1)
    # A large matrix needs many vectors at once, and short pieces of columns are slow to gather.
    least = 128 if max(shape) > 200 else 1 if rows else 32
    for batch in batches(count, size, max(CACHED, least * size)):
        index = batch if rows else (..., batch)
        piece, target = np.ascontiguousarray(tensor[index]), found[index]
        summed = None
        for term in steps:
            part = piece
            for axis, matrix in term:
                part = contract(matrix, part, axis)
            if summed is None:
                summed = part
            elif summed is piece:  # which may be the caller's own memory
                summed = summed + part
            else:
                summed += part
        if summed is None:
            continue
        if into is None:
            np.copyto(target, summed)
        else:
            np.add(target, summed, out=target)
    return found
