"""A folder of named trees, which a kill or a full disk at any moment leaves as last committed."""

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from fpsolve.errors import InputError
from fpsolve.journal import Rows, Tree
from fpsolve.parallel import Comm, on_root, together
from fpsolve.storage.arrays import Arrays, damaged

FORMAT = 1
# An index for a finished run, and one for a run that is under way and will replace it.
RESULTS, CHECKPOINT = "results.json", "checkpoint.json"
SET_ASIDE = "replaced.json"  # an unfinished run's, until the one that was forced on it has results
INPUTS = "inputs"  # copies of the files that the case names
ARRAY_FILE = re.compile(r"((\d+)(?:\.\d+)?)_\d+\.npz")
INPUT_FOLDER = re.compile(r"[0-9a-f]{16}")
MOST_INLINE = 64  # numbers of an array that stands in the index itself

type Index = dict[str, Any]


def read_index(folder: Path, name: str) -> Index | None:
    try:
        index = json.loads((folder / name).read_bytes())
        version = index["format"]
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, KeyError, TypeError):
        raise damaged(folder, f"{name} cannot be read") from None
    if version != FORMAT:
        raise InputError(
            f"{folder} has the format {version}, and this fpsolve reads {FORMAT}. Upgrade it."
        )
    return index


class Store:
    """`index` is the one to go on from. Beside the entries, it has whatever its owner puts in."""

    def __init__(self, folder: Path, index: Index, comm: Comm) -> None:
        self.folder, self.comm = folder, comm
        self.index: Index = {"format": FORMAT, "entries": {}, "arrays": {}, **index}

        def unused() -> int:
            found = (ARRAY_FILE.fullmatch(file.name) for file in folder.glob("*.npz"))
            return 1 + max((int(match[2]) for match in found if match), default=0)

        self._arrays = Arrays(folder, self.index["arrays"], on_root(comm, unused), comm)

    def __contains__(self, name: str) -> bool:
        return name in self.index["entries"]

    def __iter__(self) -> Iterator[str]:
        return iter([*self.index["entries"]])

    def __getitem__(self, name: str) -> Tree:
        """Collective, as is `at` of the rows in it."""
        with together(self.comm):
            return self._decoded(self.index["entries"][name])

    def __setitem__(self, name: str, tree: Tree) -> None:
        """On every rank. Its arrays must stay as they are until the next commit."""
        self.index["entries"][name] = self._encoded(tree)

    def discard(self, name: str) -> None:
        self.index["entries"].pop(name, None)

    def commit(self) -> None:
        """Collective."""
        try:
            self._arrays.flush()
            table, used = self._arrays.table, set(_array_names(self.index["entries"]))
            used |= {table[name]["keys"] for name in used if "keys" in table[name]}
            for unused in table.keys() - used:
                del table[unused]
            on_root(self.comm, self._write_index)
        finally:  # on a full disk too, since that needs the room most
            if self.comm.rank == 0:
                tidy(self.folder)
        self.comm.Barrier()

    def finish(self) -> None:
        """Collective. The checkpoint becomes the results."""
        self.commit()
        on_root(self.comm, lambda: (self.folder / CHECKPOINT).replace(self.folder / RESULTS))

    def _write_index(self) -> None:
        partial = self.folder / f"{CHECKPOINT}.part"
        with partial.open("w") as file:
            file.write(json.dumps(self.index))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(self.folder / CHECKPOINT)

    def _encoded(self, tree: Tree) -> Any:
        """In JSON, where a key that begins with @ marks what that lacks."""
        match tree:
            case dict() if all(isinstance(key, str) and key[:1] != "@" for key in tree):
                return {key: self._encoded(value) for key, value in tree.items()}
            case dict():
                return {"@dict": [self._encoded(list(pair)) for pair in tree.items()]}
            case list():
                return [self._encoded(each) for each in tree]
            case tuple():
                return {"@tuple": self._encoded(list(tree))}
            case np.ndarray() if tree.size <= MOST_INLINE:
                return {"@array": [tree.ravel().tolist(), tree.dtype.str, tree.shape]}
            case np.ndarray() | Rows():
                return {"@file": self._arrays.name_of(tree)}
            case np.generic():
                return tree.item()
        return tree

    def _decoded(self, plain: Any) -> Tree:
        match plain:
            case {"@dict": pairs}:
                return dict(self._decoded(pairs))
            case {"@tuple": items}:
                return tuple(self._decoded(items))
            case {"@array": [values, dtype, shape]}:
                return np.array(values, dtype).reshape(shape)
            case {"@file": name}:
                return self._arrays.read(name)
            case dict():
                return {key: self._decoded(value) for key, value in plain.items()}
            case list():
                return [self._decoded(each) for each in plain]
        return plain


def tidy(folder: Path, *indices: str) -> None:
    """For rank 0: remove these indices, and then the files of ours that no index needs."""
    for name in (*indices, f"{CHECKPOINT}.part"):
        (folder / name).unlink(missing_ok=True)
    stems, inputs = set[str](), set[str]()
    for name in (RESULTS, CHECKPOINT, SET_ASIDE):
        try:
            index = read_index(folder, name) or {"arrays": {}, "inputs": {}}
        except InputError:  # --force will replace it, and until then its files stay
            return
        stems |= {entry["file"] for entry in index["arrays"].values()}
        inputs |= {Path(path).parts[1] for path in index["inputs"]}
    for file in folder.glob("*.npz"):
        if (match := ARRAY_FILE.fullmatch(file.name)) and match[1] not in stems:
            file.unlink()
    for copies in folder.glob(f"{INPUTS}/*"):
        if INPUT_FOLDER.fullmatch(copies.name) and copies.name not in inputs:
            shutil.rmtree(copies)
    with suppress(OSError):  # if it is empty
        (folder / INPUTS).rmdir()


def _array_names(plain: Any) -> Iterator[str]:
    if isinstance(plain, list):
        for each in plain:
            yield from _array_names(each)
    elif isinstance(plain, dict) and "@file" in plain:
        yield plain["@file"]
    elif isinstance(plain, dict) and "@array" not in plain:
        for each in plain.values():
            yield from _array_names(each)
