"""Sums over particles that have the same bits on any number of ranks."""

from collections.abc import Callable

import numpy as np
from mpi4py import MPI

from fpsolve.arrays import Floats
from fpsolve.meshing.patches import batches
from fpsolve.parallel import Comm, together
from fpsolve.particles.philox import BLOCK

DIGITS = 30  # in each of three integers, which leaves room for 2^33 blocks


def summed(
    comm: Comm,
    rows: Floats,
    add: Callable[[Floats], Floats],
    terms: Callable[[Floats, slice], Floats] = lambda rows, _: rows,
) -> Floats:
    """`terms` takes some of a rank's rows and their slice, and `add` sums those in each block.

    Ranks hold whole blocks, and the blocks' sums are added as integers, so no order matters.
    """
    parts = []
    with together(comm):
        for batch in [*batches(-(-len(rows) // BLOCK), rows[:BLOCK].size or 1)] or [slice(0, 0)]:
            some = slice(batch.start * BLOCK, batch.stop * BLOCK)
            found = terms(rows[some], some)
            if missing := -len(found) % BLOCK:
                found = np.concatenate([found, np.zeros((missing, *found.shape[1:]))])
            parts.append(add(found.reshape(len(found) // BLOCK, BLOCK, *found.shape[1:])))
    sums = np.concatenate(parts)
    largest = np.array(np.abs(sums).max(0, initial=0), float)
    comm.Allreduce(MPI.IN_PLACE, largest, MPI.MAX)
    exponents, result = np.frexp(largest)[1], np.zeros(largest.shape)
    rest = np.nan_to_num(np.ldexp(sums, -exponents), posinf=0, neginf=0)
    for place in (1, 2, 3):
        rest, whole = np.modf(rest * 2.0**DIGITS)
        digits = np.array(whole.astype(np.int64).sum(0))
        comm.Allreduce(MPI.IN_PLACE, digits)
        result += np.ldexp(digits.astype(float), exponents - place * DIGITS)
    return np.where(np.isfinite(largest), result, np.nan)


def plain(blocks: Floats) -> Floats:
    """Each block's sum."""
    return np.ones(BLOCK) @ blocks if blocks.ndim == 3 else blocks.sum(1)


def powers(blocks: Floats) -> Floats:
    """Each block's sum of one number a particle, and of its square."""
    return np.column_stack([blocks.sum(1), (blocks**2).sum(1)])


def products(blocks: Floats) -> Floats:
    return blocks.swapaxes(1, 2) @ blocks
