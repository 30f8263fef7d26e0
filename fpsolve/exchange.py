"""Moving rows of arrays between the ranks. On one rank, nothing is sent or copied."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

from fpsolve.arrays import Ints
from fpsolve.parallel import Comm, before

SAMPLES = 64  # from each rank, to share the keys out evenly


class Route:
    """Takes each row to its rank, and back. Rows arrive by rank, and then in their old order."""

    def __init__(self, comm: Comm, ranks: Ints) -> None:
        self._comm = comm
        if comm.size > 1:
            self._order = np.argsort(ranks.astype(np.min_scalar_type(comm.size)), kind="stable")
            self._sent = np.bincount(ranks, minlength=comm.size)
            self._received = np.empty_like(self._sent)
            comm.Alltoall(self._sent, self._received)

    @classmethod
    def to_ranges(cls, comm: Comm, held: int, wanted: int) -> "Route":
        """For rows in one order across the ranks, of which this one is to get so many."""
        numbers = before(comm, held) + np.arange(held)
        return cls(comm, np.searchsorted(np.cumsum(comm.allgather(wanted)), numbers, "right"))

    def forth[A: NDArray[Any]](self, rows: A) -> A:
        if self._comm.size == 1:
            return rows
        return self._send(rows[self._order], self._sent, self._received)

    def back[A: NDArray[Any]](self, rows: A) -> A:
        if self._comm.size == 1:
            return rows
        arrived = self._send(rows, self._received, self._sent)
        result = np.empty_like(arrived)
        result[self._order] = arrived
        return result

    def _send(self, rows: NDArray[Any], sent: Ints, received: Ints) -> Any:
        width = math.prod(rows.shape[1:])
        arrived = np.empty((received.sum(), *rows.shape[1:]), rows.dtype)
        self._comm.Alltoallv(
            [np.ascontiguousarray(rows), (width * sent).tolist()],
            [arrived, (width * received).tolist()],
        )
        return arrived


class Directory:
    """Brings together the rows that have the same key, on whatever ranks they are.

    Each rank keeps a range of the keys. A key is a number, or several integers from 0 up. Results
    depend on the order of the rows across the ranks, but not on where one rank's rows end.
    """

    def __init__(self, comm: Comm, keys: NDArray[Any], *further: Ints) -> None:
        if further:
            bases = np.array([column.max(initial=0) + 1 for column in (keys, *further)])
            comm.Allreduce(MPI.IN_PLACE, bases, MPI.MAX)
            span = int(bases[0])
            for column, base in zip(further, bases[1:].tolist(), strict=True):
                if span * base >= 2**63:
                    numbered = Directory(comm, keys)
                    keys, span = numbered.numbers, numbered.count
                keys, span = keys * base + column, span * base
        self._comm, self._route = comm, Route(comm, _keepers(comm, keys))
        self._keys, self._entries = np.unique(self._route.forth(keys), return_inverse=True)

    @cached_property
    def count(self) -> int:
        """Of the distinct keys."""
        return int(self._comm.allreduce(len(self._keys)))

    @cached_property
    def numbers(self) -> Ints:
        """For each row, the number of distinct keys below its own."""
        return self._route.back(before(self._comm, len(self._keys)) + self._entries)

    def kept[A: NDArray[Any]](self, values: A) -> A:
        """For each key of this rank's range, the value of its first row."""
        return self._route.forth(values)[self._firsts]  # type: ignore[return-value]

    def first[A: NDArray[Any]](self, values: A) -> A:
        """For each row, the value of the first row with its key."""
        return self._route.back(self.kept(values)[self._entries])  # type: ignore[return-value]

    def combine[A: NDArray[Any]](self, values: A, operation: np.ufunc) -> A:
        """For each row, the sum, the minimum or the like of all the rows with its key."""
        arrived = self._route.forth(values)
        combined = arrived[self._firsts]
        if operation.identity is not None:
            combined[:] = operation.identity
        operation.at(combined, self._entries, arrived)
        return self._route.back(combined[self._entries])  # type: ignore[return-value]

    @cached_property
    def _firsts(self) -> Ints:
        firsts = np.full(len(self._keys), len(self._entries))
        np.minimum.at(firsts, self._entries, np.arange(len(self._entries)))
        return firsts


def _keepers(comm: Comm, keys: NDArray[Any]) -> Ints:
    """Ranks for the keys, by the quantiles of a sample."""
    if comm.size == 1:
        return np.zeros(len(keys), np.int64)
    step = max(1, len(keys) // SAMPLES)
    samples = comm.allgather((keys[::step].copy(), step))
    some = np.concatenate([each for each, _ in samples])
    weights = np.concatenate([np.full(len(each), step) for each, step in samples])
    if not len(some):
        return np.zeros(0, np.int64)
    order = np.argsort(some)
    below = weights[order].cumsum()
    borders = np.searchsorted(below, below[-1] * np.arange(1, comm.size) / comm.size)
    return np.searchsorted(some[order[borders]], keys)
