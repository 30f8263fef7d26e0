"""When to save a task that is under way."""

import time
from collections.abc import Callable

from mpi4py import MPI

from fpsolve.journal import StoppedError, Tree
from fpsolve.storage.store import Store

PROGRESS = "progress: "  # before the names of entries that belong to the task under way
# Unless it is given, the interval is a tenth of the time so far, within these seconds.
SHORTEST, LONGEST = 2.0, 600.0
OVERHEAD = 0.03  # and long enough for saving to take at most this share
GO_ON, SAVE, STOP = range(3)  # what a rank asks for at a pause; the highest holds for all


class Checkpoints:
    """The `Journal` of a batch run. `before` is called ahead of each commit."""

    def __init__(
        self,
        store: Store,
        must_stop: Callable[[], bool],
        interval: float | None,
        before: Callable[[], None],
    ) -> None:
        self.comm = store.comm
        self.notes: dict[str, Callable[[], Tree]] = {}
        self._store, self._interval = store, interval
        self._must_stop, self._before = must_stop, before
        self._began = time.monotonic()
        self._due = self._began + (SHORTEST if interval is None else interval)

    def recall(self, name: str) -> Tree | None:
        fresh = name not in self.notes and PROGRESS + name in self._store
        return self._store[PROGRESS + name] if fresh else None

    def forget(self, name: str) -> None:
        self.notes.pop(name, None)
        self._store.discard(PROGRESS + name)

    def pause(self) -> None:
        routine = SAVE if time.monotonic() >= self._due else GO_ON
        urge = self.comm.allreduce(STOP if self._must_stop() else routine, MPI.MAX)
        if urge != GO_ON:
            self._save()
        if urge == STOP:
            raise StoppedError

    def end_task(self) -> None:
        """Its results must be in the store."""
        self.notes.clear()
        for name in self._store:
            if name.startswith(PROGRESS):
                self._store.discard(name)
        self._save()

    def _save(self) -> None:
        began = time.monotonic()
        for name, state in self.notes.items():
            self._store[PROGRESS + name] = state()
        self._before()
        self._store.commit()
        now = time.monotonic()
        usual = min(max((now - self._began) / 10, SHORTEST), LONGEST)
        chosen = max(usual, (now - began) / OVERHEAD)
        self._due = now + (chosen if self._interval is None else self._interval)
