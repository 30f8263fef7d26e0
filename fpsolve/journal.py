"""How long loops take part in checkpoints. Outside a batch run, nothing here does anything.

A loop `note`s how to get its state, and calls `pause` wherever all that is noted holds together.
After a restart it `recall`s the state. A state is a tree of dicts, lists, tuples, numbers, texts,
arrays that every rank has, and `Rows`. An array that was saved once must not change, so one that
does is passed as a new view.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from fpsolve.arrays import Ints
from fpsolve.parallel import Comm

type Tree = Any


class StoppedError(Exception):
    """The run was asked to stop, and has been saved. Every rank raises it."""


@dataclass(frozen=True, eq=False)
class Keys:
    """Numbers for a rank's rows, which are the same on any number of ranks."""

    numbers: Ints
    whole: bool = False  # whether every rank has all the rows


@dataclass(frozen=True, eq=False)
class Rows:
    """An array that is shared out along one axis. It comes back as `StoredRows`."""

    values: np.ndarray
    keys: Keys
    axis: int = 0
    passing: bool = False  # whether the next checkpoint will replace it


class StoredRows(Protocol):
    def at(self, keys: Keys) -> np.ndarray:
        """The rows with these keys, whichever ranks had them."""


class Journal(Protocol):
    comm: Comm
    notes: dict[str, Callable[[], Tree]]

    def recall(self, name: str) -> Tree | None: ...

    def forget(self, name: str) -> None: ...

    def pause(self) -> None: ...


_journal = ContextVar[Journal | None]("journal", default=None)


@contextmanager
def kept_in(journal: Journal) -> Iterator[None]:
    token = _journal.set(journal)
    try:
        yield
    finally:
        _journal.reset(token)


def note(name: str, state: Callable[[], Tree]) -> None:
    """`state` is called on every rank at each checkpoint, until the task ends."""
    if journal := _journal.get():
        journal.notes[name] = state


def recall(name: str) -> Tree | None:
    """What was noted when this task was last interrupted."""
    return journal.recall(name) if (journal := _journal.get()) else None


def forget(*names: str) -> None:
    if journal := _journal.get():
        for name in names:
            journal.forget(name)


def pause(comm: Comm) -> None:
    """Collective. It may save, and may raise `StoppedError`."""
    if (journal := _journal.get()) and comm == journal.comm:
        journal.pause()


def remembered[T](
    name: str,
    compute: Callable[[], T],
    pack: Callable[[T], Tree] = lambda value: value,
    unpack: Callable[[Tree], T] = lambda tree: tree,
) -> T:
    """A part of a task that is not done again after a restart."""
    value = compute() if (saved := recall(name)) is None else unpack(saved)
    note(name, lambda: pack(value))
    return value
