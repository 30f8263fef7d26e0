"""The output folder, in which fpsolve removes only what it wrote."""

import errno
import fcntl
import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from fpsolve.errors import InputError
from fpsolve.parallel import Comm, together

MANIFEST = ".fpsolve-files"
PIECES, STORED, SUMMARY, SWEEP = "frames", "stored", "summary.json", "sweep.json"
PARTIAL = ".part"
PATIENCE = 3.0  # seconds for the lock: a job that was just killed may still have it
_VIEWS = r"histogram|particles|marginal(_\d){1,3}|(histogram_)?mesh_\d"
SERIES = (
    rf"density|steady|(steady_)?({_VIEWS})|(spectrum|passage)(_\d_\d|_mesh_\d)?|exits|committor"
)
TOP_LEVEL = re.compile(rf"(summary\.json|report\.html|case\.toml|({SERIES})\.pvd)")
PIECE = re.compile(rf"{PIECES}/({SERIES})_\d{{5,}}(_\d+)?\.p?vtu")


class Folder:
    """For rank 0. A file is in the manifest before it is written, so a killed run is known."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._made: list[Path] = []  # by this process, the innermost first

    @classmethod
    @contextmanager
    def claimed(cls, path: Path, reuse: bool, case: Path, comm: Comm) -> Iterator["Folder"]:
        """Collective. Refuse a folder that cannot take the results; else keep other jobs out."""
        folder = cls(path)
        with ExitStack() as lock:
            with together(comm):
                if comm.rank == 0:
                    folder._claim(reuse, case, lock)
            yield folder

    @staticmethod
    def has_results(path: Path) -> bool:
        """Whether a run has finished in it."""
        try:
            status = json.loads((path / SUMMARY).read_bytes())["status"]
        except (OSError, ValueError, KeyError, TypeError):
            return False
        return status != "interrupted" and (path / MANIFEST).exists()

    def withdraw(self) -> None:
        """Leave no trace of a run that was refused before it had results."""
        if self.path / MANIFEST in self._made:
            (self.path / SUMMARY).unlink(missing_ok=True)
        for path in self._made:
            with suppress(OSError):  # others may have put files in a folder since
                path.rmdir() if path.is_dir() else path.unlink()

    def clear(self) -> None:
        """Remove an earlier run's files, but for the summary, which has been replaced."""
        for name in self.ours() - {STORED, SUMMARY}:
            (self.path / name).unlink(missing_ok=True)
        with (self.path / MANIFEST).open("r+") as manifest:  # at no moment does it lack these
            manifest.write(f"\n{STORED}\n{SUMMARY}\n")
            manifest.truncate()

    def frames(self) -> set[str]:
        """The .pvtu files that are there."""
        (self.path / PIECES).mkdir(exist_ok=True)
        return {file.name for file in self.path.glob(f"{PIECES}/*.pvtu")}

    def announce(self, *names: str) -> None:
        with (self.path / MANIFEST).open("a") as manifest:
            # A full disk may have cut the last line short.
            manifest.write("\n".join(["", *names, ""]))

    def write(self, name: str, text: str) -> None:
        if not (self.path / name).exists():
            self.announce(name)
        with replacing(self.path / name) as partial:
            partial.write_text(text, encoding="utf-8")

    def _claim(self, reuse: bool, case: Path, stack: ExitStack) -> None:
        path, manifest = self.path, self.path / MANIFEST
        require_writable(path)
        if (path / SWEEP).exists():
            raise InputError(f"--out: {path} holds a sweep. Name another folder.")
        if manifest.exists() and not reuse:
            raise InputError(
                f"--out: {path} holds an earlier run. "
                "Add --resume or --force, or name another folder."
            )
        if any((path / name).resolve() == case.resolve() for name in self.ours()):
            raise InputError(
                f"--out: this would replace {case} itself. Copy it, or name another folder."
            )
        wanted = (path / STORED, manifest, path, *path.absolute().parents)
        self._made = [each for each in wanted if not each.exists()]
        path.mkdir(parents=True, exist_ok=True)
        file = stack.enter_context(manifest.open("a"))
        patience = PATIENCE if reuse else 0.0
        # Of two jobs that start at once, the second must not wait and then replace the first.
        if not _lock(file.fileno(), patience) or (not reuse and manifest.stat().st_size):
            raise InputError(f"--out: another job is writing to {path}. Name another folder.")
        if STORED not in self.ours():
            self.announce(STORED)
        (path / STORED).mkdir(exist_ok=True)

    def ours(self) -> set[str]:
        """The files that runs wrote. One of the user's that has such a name is refused."""
        path, ours = self.path, set[str]()
        # Listed first, since another job may announce and write files meanwhile.
        files = [*path.glob("*"), *path.glob(f"{PIECES}/*")]
        with suppress(FileNotFoundError):
            names = (path / MANIFEST).read_text(errors="replace").splitlines()
            ours = {name + end for name in names for end in ("", PARTIAL)}
        found = {file.relative_to(path).as_posix() for file in files}
        for name in sorted(found):
            in_the_way = name in (PIECES, STORED) and not (path / name).is_dir()
            if in_the_way or (_may_be_ours(name) and name not in ours):
                raise InputError(
                    f"--out: {path / name} was not written by fpsolve. Name another folder."
                )
        return set(filter(_may_be_ours, found))


def require_writable(path: Path) -> None:
    nearest = next(folder for folder in (path, *path.absolute().parents) if os.path.lexists(folder))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"--out: {nearest} is not a folder that can be written to.")


@contextmanager
def replacing(path: Path, suffix: str = PARTIAL) -> Iterator[Path]:
    """A file to write in its stead. Readers see the old file or the new, never a part of one."""
    partial = path.with_name(path.name + suffix)
    try:
        yield partial
        partial.replace(path)
    except OSError:
        partial.unlink(missing_ok=True)
        raise


def _lock(descriptor: int, patience: float) -> bool:
    """It ends with its process. A file system with no locks lets every job in."""
    deadline = time.monotonic() + patience
    while True:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.EAGAIN, errno.EACCES):
                if time.monotonic() >= deadline:
                    return False
                time.sleep(0.1)
                continue
        return True


def _may_be_ours(name: str) -> bool:
    name = name.removesuffix(PARTIAL)
    return name == STORED or bool(TOP_LEVEL.fullmatch(name) or PIECE.fullmatch(name))
