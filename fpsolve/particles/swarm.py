"""A rank's particles, and what has happened to them."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.particles.philox import BLOCK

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
    steps: int = 0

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
                array[:] = _by_particle(array)[order].reshape(self.active, BLOCK, -1).swapaxes(1, 2)
            self.active = needed


def _by_particle(blocks: Floats) -> Floats:
    return blocks.swapaxes(1, 2).reshape(len(blocks) * BLOCK, blocks.shape[1])
