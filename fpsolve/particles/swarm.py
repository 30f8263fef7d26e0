"""A rank's particles, and what has happened to them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from fpsolve.arrays import Floats, Ints
from fpsolve.journal import Keys, Rows, Tree
from fpsolve.meshing.patches import batches
from fpsolve.parallel import Comm, share
from fpsolve.particles.philox import BLOCK, MOST_PARTICLES

FIRST_STRIDE = 20_000_000  # steps of one coordinate on a rank, before their cost is known

# The rows of a ledger. LIFE is an exponential number, and a particle dies when hazards use it up.
NUMBER, LIFE, FATE, WHEN = range(4)
# Then d rows: how far it was put back by periods and reinjection, or where it left. Then, for each
# exit that reinjects, how often it went through.
PLACE = 4
ALIVE, KILLED, SPARE = -1.0, -2.0, -3.0  # any other fate is the number of an exit


class Stream(IntEnum):
    """Independent random numbers for each purpose."""

    TRANSIENT = 0
    STEADY = 1
    PILOT = 2
    PASSAGE = 3


@dataclass(eq=False)
class Swarm:
    """In whole blocks; the last one is padded with spare particles."""

    blocks: Floats  # (blocks, d, BLOCK)
    ledger: Floats  # (blocks, rows, BLOCK), with no rows if nothing can happen to a particle
    first: int  # the counter of the first particle
    count: int  # without the spare ones
    seed: int
    active: int  # the blocks after these hold no living particle
    keys: Keys  # the blocks' numbers
    stride: int  # the steps that are taken at once
    steps: int = 0  # so far

    @classmethod
    def empty(
        cls, count: int, dim: int, rows: int, seed: int, stream: Stream, comm: Comm
    ) -> "Swarm":
        """Ranks take whole blocks, so that a particle's arithmetic is the same wherever it runs."""
        mine = share(-(-count // BLOCK), comm)
        blocks, ledger = np.empty((len(mine), dim, BLOCK)), np.zeros((len(mine), rows, BLOCK))
        first = mine.start * BLOCK + 2 * stream * MOST_PARTICLES
        own = max(0, min(count, mine.stop * BLOCK) - mine.start * BLOCK)
        stride = 1 + FIRST_STRIDE * comm.size // (count * dim + BLOCK)
        return cls(blocks, ledger, first, own, seed, len(mine), Keys(np.array(mine, int)), stride)

    def copy(self) -> "Swarm":
        return replace(self, blocks=self.blocks.copy(), ledger=self.ledger.copy())

    def state(self) -> Tree:
        """For a checkpoint. With no ledger it is no copy."""
        arrays = [self.blocks, self.ledger]
        if self.active < len(self.blocks):
            order = np.argsort(self.ledger[:, NUMBER].ravel())
            arrays = [_reordered(each, order) for each in arrays]
        blocks, ledger = (Rows(each[:], self.keys, passing=True) for each in arrays)
        return {"positions": blocks, "ledger": ledger, "steps": self.steps}

    def restore(self, state: Tree) -> "Swarm":
        self.blocks, self.ledger = (state[name].at(self.keys) for name in ("positions", "ledger"))
        self.steps = state["steps"]
        return self

    @contextmanager
    def lent(self) -> Iterator[tuple[Floats, Floats]]:
        """The `records`, until the block ends. With no ledger they take no memory of their own."""
        if self.ledger.shape[1]:
            yield self.records()
            return
        count, dim, _ = self.blocks.shape
        turned = self.blocks.reshape(count, BLOCK, dim)
        for batch in batches(count, dim * BLOCK):
            turned[batch] = self.blocks[batch].swapaxes(1, 2).copy()
        yield turned.reshape(-1, dim)[: self.count], np.empty((self.count, 0))
        for batch in batches(count, dim * BLOCK):
            self.blocks[batch] = turned[batch].swapaxes(1, 2).copy()

    def records(self) -> tuple[Floats, Floats]:
        """The positions and the ledger, with a row for each particle, in their order."""
        points, ledger = _by_particle(self.blocks), _by_particle(self.ledger)
        order = np.argsort(ledger[:, NUMBER]) if ledger.size else slice(None)
        return points[order][: self.count].copy(), ledger[order][: self.count]

    def compact(self) -> None:
        """Move the living to the front, if that saves much. Their paths do not depend on it."""
        dead = self.ledger[: self.active, FATE].ravel() != ALIVE
        needed = -(-int((~dead).sum()) // BLOCK)
        if needed < 0.8 * self.active:
            order = np.argsort(dead, kind="stable")
            for array in (self.blocks[: self.active], self.ledger[: self.active]):
                array[:] = _reordered(array, order)
            self.active = needed


def _reordered(blocks: Floats, order: Ints) -> Floats:
    return _by_particle(blocks)[order].reshape(len(blocks), BLOCK, -1).swapaxes(1, 2)


def _by_particle(blocks: Floats) -> Floats:
    return blocks.swapaxes(1, 2).reshape(len(blocks) * BLOCK, blocks.shape[1])
