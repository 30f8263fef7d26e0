"""The files that a case names: their hashes, and copies of them that stay with the results."""

import hashlib
import os
import shutil
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from operator import itemgetter
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import tomli_w

from fpsolve.errors import InputError, shorten
from fpsolve.storage.store import INPUTS

# Tables whose entries are numbered in the results, or in the random numbers.
ORDERED = {
    "boundary",
    "model.support",
    "model.outcomes",
    "generalization.inputs",
    "learning_coefficient.inputs",
}

type Data = dict[str, Any]


def file_keys(case: Data) -> list[tuple[Data, str]]:
    """Each table that has a path, with that path's key."""
    domain, values = case.get("domain", {}), case.get("equation", {}).values()
    places = [(each, "mesh") for each in (domain, *domain.get("product", []))]
    places += [(each, "table") for each in values if isinstance(each, dict)]
    places += [(case.get("model", {}), "data")]
    return [(table, key) for table, key in places if isinstance(table.get(key), str)]


def copy_tables(value: Any) -> Any:
    """Lists of numbers, which may be long and are never changed, are shared."""
    if isinstance(value, dict):
        return {key: copy_tables(each) for key, each in value.items()}
    return list(map(copy_tables, value)) if _has_tables(value) else value


@dataclass(frozen=True)
class Identity:
    """What makes two runs the same, wherever their files lie.

    In the `case`, each path is that of a copy, in a folder that is named after its hash.
    """

    case: str
    digest: str  # of the case, and so of its files
    hashes: dict[str, str]  # SHA-256, by the copy's path
    sources: dict[str, Path]

    @classmethod
    def of(cls, data: Data, folder: Path) -> "Identity":
        """A file that cannot be read is left out, for its reader to say why."""
        data = copy_tables(data)
        hashes: dict[str, str] = {}
        sources: dict[str, Path] = {}
        for table, key in file_keys(data):
            files = [Path(os.path.abspath(each)) for each in _with_companions(folder / table[key])]
            with suppress(OSError, ValueError):
                own = {file: _sha256(file) for file in files}
                home = Path(INPUTS, hashlib.sha256("".join(own.values()).encode()).hexdigest()[:16])
                common = os.path.commonpath([file.parent for file in own])
                copies = {file: (home / file.relative_to(common)).as_posix() for file in own}
                table[key] = copies[files[0]]
                hashes |= {copies[file]: own[file] for file in own}
                sources |= {copies[file]: file for file in own}
        leaves = repr(sorted(_leaves(data), key=itemgetter(0)))
        digest = hashlib.sha256(leaves.encode()).hexdigest()
        return cls(tomli_w.dumps(data), digest, hashes, sources)

    def change_from(self, case: str) -> str | None:
        """In words, the first difference from an earlier one's case."""
        old, new = (tomllib.loads(text) for text in (case, self.case))
        paths = {table[key] for table, key in file_keys(old)}
        before, now = dict(_leaves(old)), dict(_leaves(new))
        for key in before | now:
            was, value = before.get(key), now.get(key)
            if repr(was) == repr(value):
                continue
            if isinstance(was, str) and was in paths:
                return f"the file {Path(was).name} of {key} has changed"
            shown = ("absent" if each is None else shorten(repr(each)) for each in (was, value))
            return "{} was {}, and is now {}".format(shorten(key), *shown)
        return None

    def copy_into(self, folder: Path) -> None:
        for name, source in self.sources.items():
            target = folder / name
            if not target.exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                partial = shutil.copyfile(source, target.with_name(f"{target.name}.part"))
                if _sha256(partial) != self.hashes[name]:
                    raise InputError(f"{source} changed while it was being read. Run again.")
                partial.replace(target)


def _sha256(path: Path) -> str:
    if not path.is_file():  # a pipe would wait for ever
        raise FileNotFoundError
    facts = path.stat()
    return _hashed(path, facts.st_size, facts.st_ctime_ns)


@lru_cache(maxsize=256)
def _hashed(path: Path, *_: int) -> str:
    """Once for all the members of a sweep."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _with_companions(path: Path) -> list[Path]:
    """Some mesh formats have their data in further files."""
    suffix, others = path.suffix.lower(), []
    if suffix in (".node", ".ele"):
        others = [path.with_suffix(each) for each in (".node", ".ele")]
    elif suffix in (".xdmf", ".xmf") and path.is_file():
        with suppress(OSError, ElementTree.ParseError):
            for item in ElementTree.parse(path).iter("DataItem"):
                if item.get("Format", "XML") != "XML":
                    others.append(path.parent / (item.text or "").strip().split(":")[0])
    return list(dict.fromkeys([path, *filter(os.path.isfile, others)]))


def _has_tables(value: Any) -> bool:
    return isinstance(value, list) and dict in map(type, value)


def _leaves(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if _has_tables(value):
        value = dict(enumerate(value))
    if isinstance(value, dict) and value:
        for name, each in value.items():
            yield from _leaves(each, f"{key}.{name}" if key else name)
        if key in ORDERED:
            yield f"the order of {key}", list(value)
    else:
        yield key, _as_floats(value)


def _as_floats(value: Any) -> Any:
    """1 and 1.0 are the same input."""
    if isinstance(value, list):
        return [_as_floats(each) for each in value]
    return float(value) if type(value) is int and abs(value) < 2**53 else value
