"""Arrays in .npz files, of which each rank writes its own, and any rank reads what it needs."""

import os
import weakref
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from fpsolve.arrays import Ints
from fpsolve.errors import InputError
from fpsolve.journal import Keys, Rows
from fpsolve.parallel import Comm, together

CHUNK = 16_000_000  # bytes that are read at once
# A larger array gets files of its own, which a small one that is kept for longer cannot hold up.
LARGEST_SHARED = 4_000_000
MOST_OPEN = 64

type Array = np.ndarray | Rows | Keys
type Entry = dict[str, Any]


class Arrays:
    """`table` says where each array is, by its name. One that is there is not written again."""

    def __init__(self, folder: Path, table: dict[str, Entry], generation: int, comm: Comm) -> None:
        self.folder, self.table, self._generation, self.comm = folder, table, generation, comm
        self._names: dict[int, tuple[weakref.ref[Any], str]] = {}
        self._waiting: dict[str, Array] = {}
        # Opening reads the list of all a file's arrays. A file closes when it is dropped.
        self._open = lru_cache(MOST_OPEN)(partial(np.load, allow_pickle=False))
        self._rows = weakref.WeakValueDictionary[str, _StoredRows]()
        self._places = weakref.WeakKeyDictionary[Keys, dict[str, list[tuple[int, Ints, Ints]]]]()

    def name_of(self, array: Array) -> str:
        """Every rank must name its part of the same arrays, in the same order, before `flush`."""
        held = array.values if isinstance(array, Rows) else array
        reference, name = self._names.get(id(held), (lambda: None, ""))
        if reference() is not held or not (name in self.table or name in self._waiting):
            if isinstance(array, Rows):
                self.name_of(array.keys)
            name = f"{self._generation}.{len(self._waiting)}"
            self._waiting[name] = array
            self._know(held, name)
        return name

    def flush(self) -> None:
        """Collective. Write what has been named, and enter it in the table."""
        self._open.cache_clear()
        comm = self.comm
        waiting = {name: self._own(each) for name, each in self._waiting.items()}
        sizes = np.max(comm.allgather([each.nbytes for each in waiting.values()]), axis=0)
        spans = comm.allgather(
            {
                name: [int(own.min()), int(own.max())] if len(own) else None
                for name, own in waiting.items()
                if isinstance(self._waiting[name], Keys)
            }
        )
        files: dict[str, dict[str, np.ndarray]] = {}
        for (name, own), size in zip(waiting.items(), sizes.tolist(), strict=True):
            array = self._waiting[name]
            alone = size > LARGEST_SHARED or (isinstance(array, Rows) and array.passing)
            stem = name if alone else str(self._generation)
            entry = self.table[name] = {"file": stem}
            members = {name: own} if own.size or not comm.rank else {}
            if isinstance(array, Keys):
                entry["spans"] = [each[name] for each in spans]
            elif isinstance(array, Rows):
                step = max(1, CHUNK // max(1, own.itemsize * int(np.prod(own.shape[1:]))))
                entry |= {"keys": self.name_of(array.keys), "axis": array.axis, "chunk": step}
                entry |= {"dtype": own.dtype.str, "row": own.shape[1:]}
                starts = range(0, len(own), step)
                members = {
                    f"{name}.{n}": own[first : first + step] for n, first in enumerate(starts)
                }
            if members:
                files.setdefault(stem, {}).update(members)
        self._waiting, self._generation = {}, self._generation + 1
        with together(comm):
            for stem, members in files.items():
                with (self.folder / f"{stem}_{comm.rank}.npz").open("wb") as file:
                    np.savez(file, allow_pickle=False, **members)
                    file.flush()
                    os.fsync(file.fileno())

    def read(self, name: str) -> "np.ndarray | _StoredRows":
        if "keys" in self.table[name]:
            return self._rows.setdefault(name, _StoredRows(self, name))
        with self._opened(name, 0) as file:
            array = file[name]
            self._know(array, name)
        return array

    def rows(self, name: str, keys: Keys) -> np.ndarray:
        entry = self.table[name]
        found = np.empty((len(keys.numbers), *entry["row"]), entry["dtype"])
        step = entry["chunk"]
        for rank, rows, places in self._locate(entry["keys"], keys):
            with self._opened(name, rank) as file:
                for chunk in np.unique(rows // step).tolist():
                    part = slice(*np.searchsorted(rows, [chunk * step, (chunk + 1) * step]))
                    found[places[part]] = file[f"{name}.{chunk}"][rows[part] % step]
        found = np.ascontiguousarray(np.moveaxis(found, 0, entry["axis"]))
        self._know(found, name)
        return found

    def _locate(self, name: str, keys: Keys) -> list[tuple[int, Ints, Ints]]:
        """For each rank that had some of them: its rows, and their places among the keys."""
        if name in (known := self._places.setdefault(keys, {})):
            return known[name]
        order, found = np.argsort(keys.numbers), []
        wanted = keys.numbers[order]
        for rank, span in enumerate(self.table[name]["spans"] if len(wanted) else []):
            if span and span[0] <= wanted[-1] and wanted[0] <= span[1]:
                with self._opened(name, rank) as file:
                    theirs = file[name]
                at = np.minimum(np.searchsorted(wanted, theirs), len(wanted) - 1)
                rows = np.flatnonzero(wanted[at] == theirs)
                found.append((rank, rows, order[at[rows]]))
        if sum(len(rows) for _, rows, _ in found) != len(wanted):
            raise damaged(self.folder, "an array lacks some rows")
        return known.setdefault(name, found)

    @contextmanager
    def _opened(self, name: str, rank: int) -> Iterator[Any]:
        path = self.folder / f"{self.table[name]['file']}_{rank}.npz"
        try:
            yield self._open(path)
        except (FileNotFoundError, EOFError, KeyError, ValueError, zipfile.BadZipFile) as error:
            cause = "is missing" if isinstance(error, FileNotFoundError) else "cannot be read"
            raise damaged(self.folder, f"{path.name} {cause}") from None

    def _know(self, held: object, name: str) -> None:
        names, key = self._names, id(held)
        names[key] = weakref.ref(held, lambda _: names.pop(key, None)), name

    def _own(self, array: Array) -> np.ndarray:
        """What this rank writes of it, with the rows first."""
        if isinstance(array, Rows):
            values, whole = np.moveaxis(array.values, array.axis, 0), array.keys.whole
        elif isinstance(array, Keys):
            values, whole = array.numbers, array.whole
        else:
            values, whole = array, True
        return values[:0] if whole and self.comm.rank else values


class _StoredRows:
    """Frames that shared an array share it again."""

    def __init__(self, arrays: Arrays, name: str) -> None:
        self._arrays, self._name = arrays, name
        self._read = weakref.WeakValueDictionary[Keys, np.ndarray]()

    def at(self, keys: Keys) -> np.ndarray:
        with together(self._arrays.comm):  # one rank alone may need a damaged file
            if (found := self._read.get(keys)) is None:
                found = self._read[keys] = self._arrays.rows(self._name, keys)
        return found


def damaged(folder: Path, how: str) -> InputError:
    return InputError(
        f"{folder} is damaged: {how}. Restore it, or run anew with --force, without --resume."
    )
