"""Helpers that keep the ranks in step."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from mpi4py import MPI
from threadpoolctl import ThreadpoolController

from fpsolve.arrays import Bools, Floats
from fpsolve.errors import InputError, SolverError

type Comm = MPI.Intracomm


@contextmanager
def together(comm: Comm) -> Iterator[None]:
    """Raise on every rank the expected failure of any. The block must not communicate."""
    failure: Exception | None = None
    try:
        yield
    except (InputError, SolverError, OSError) as error:
        failure = error
    for found in comm.allgather(failure):
        if found is not None:
            raise found


def on_root[T](comm: Comm, job: Callable[[], T]) -> T:
    """Run `job` on rank 0, and give its result, or its expected failure, to all."""
    with together(comm):
        result = job() if comm.rank == 0 else None
    return comm.bcast(result) if comm.size > 1 else result  # type: ignore[return-value]


def total(comm: Comm, local: Any) -> Floats:
    """The sum of an array over the ranks."""
    result = np.array(local, dtype=np.float64, order="C")
    comm.Allreduce(MPI.IN_PLACE, result)
    return result


def exact_total(comm: Comm, fractions: Floats) -> float:
    """Of numbers from 0 to 1, in fixed point, so that their order and ranks do not matter."""
    low, high = np.modf(fractions * 2.0**30)
    units = (int(high.astype(np.int64).sum()) << 30) + int((low * 2.0**30).astype(np.int64).sum())
    return int(comm.allreduce(units)) / 2**60


def maximum(comm: Comm, values: Floats, floor: float = 0.0) -> float:
    """Over all ranks, of which some may have no values."""
    return np.float64(max(comm.allgather(values.max(initial=floor))))


def minimum(comm: Comm, values: Floats) -> float:
    return -maximum(comm, -values, -np.inf)


def anywhere(comm: Comm, flags: Bools) -> bool:
    """Whether any is true, on any rank."""
    return bool(comm.allreduce(bool(flags.any()), MPI.LOR))


def before(comm: Comm, count: int) -> int:
    """The sum of the counts of the lower ranks."""
    return int(comm.scan(count)) - count


def share(count: int, comm: Comm) -> range:
    """This rank's part of range(count)."""
    return range(count * comm.rank // comm.size, count * (comm.rank + 1) // comm.size)


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep BLAS from taking every core on every rank, unless the user has set a thread count."""
    chosen = "OMP_NUM_THREADS" in os.environ or "OPENBLAS_NUM_THREADS" in os.environ
    with _thread_pools().limit(limits=None if chosen else 1):
        yield


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()
