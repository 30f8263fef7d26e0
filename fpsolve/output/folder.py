"""The output folder, in which fpsolve removes only what it wrote."""

import os
import re
from pathlib import Path

from fpsolve.errors import InputError

MANIFEST = ".fpsolve-files"
PIECES = "frames"
_VIEWS = r"histogram|particles|marginal(_\d){1,3}|(histogram_)?mesh_\d"
SERIES = (
    rf"density|steady|(steady_)?({_VIEWS})|(spectrum|passage)(_\d_\d|_mesh_\d)?|exits|committor"
)
TOP_LEVEL = re.compile(rf"(summary\.json|report\.html|case\.toml|({SERIES})\.pvd)(\.part)?")
PIECE = re.compile(rf"{PIECES}/({SERIES})_\d{{5,}}(_\d+)?\.p?vtu")


class Folder:
    """For rank 0. A file is in the manifest before it is written, so a killed run is known."""

    def __init__(self, path: Path, force: bool, case: Path) -> None:
        """Refuse a folder that cannot take the results; nothing is written yet."""
        self.path, self._force = path, force
        if any((path / name).resolve() == case.resolve() for name in self._check()):
            raise InputError(
                f"--out: this would replace {case} itself. Copy it, or name another folder."
            )

    def clear(self) -> None:
        """Make the folder, and remove an earlier run's files from it."""
        for name in self._check():  # again, since another job may have come in between
            (self.path / name).unlink(missing_ok=True)
        (self.path / PIECES).mkdir(parents=True, exist_ok=True)
        (self.path / MANIFEST).write_text("")

    def announce(self, *names: str) -> None:
        with (self.path / MANIFEST).open("a") as manifest:
            manifest.writelines(f"{name}\n" for name in names)

    def write(self, name: str, text: str) -> None:
        """Readers see the old file or the new, never a part of one."""
        partial = self.path / f"{name}.part"
        if not (self.path / name).exists():
            self.announce(name, partial.name)
        partial.write_text(text, encoding="utf-8")
        partial.replace(self.path / name)

    def _check(self) -> set[str]:
        """The files that an earlier run wrote."""
        path = self.path
        nearest = next(
            folder for folder in (path, *path.absolute().parents) if os.path.lexists(folder)
        )
        if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
            raise InputError(f"--out: {nearest} is not a folder that can be written to.")
        ours: set[str] = set()
        if (path / MANIFEST).exists():
            if not self._force:
                raise InputError(
                    f"--out: {path} holds an earlier run. Add --force, or name another folder."
                )
            ours = set(
                filter(_may_be_ours, (path / MANIFEST).read_text(errors="replace").splitlines())
            )
        for file in (*path.glob("*"), *path.glob(f"{PIECES}/*")):
            name = file.relative_to(path).as_posix()
            if (_may_be_ours(name) and name not in ours) or (name == PIECES and not file.is_dir()):
                raise InputError(f"--out: {file} was not written by fpsolve. Name another folder.")
        return ours


def _may_be_ours(name: str) -> bool:
    return bool(TOP_LEVEL.fullmatch(name) or PIECE.fullmatch(name))
