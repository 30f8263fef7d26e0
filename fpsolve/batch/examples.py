"""The case files that come with the package."""

import tomllib
from importlib.resources import files
from pathlib import Path

from fpsolve.batch.inputs import file_keys
from fpsolve.errors import InputError, shorten, suggest

FOLDER = files("fpsolve") / "examples"


def catalogue() -> dict[str, str]:
    """Each example's name, and its first comment line."""
    return {
        entry.name.removesuffix(".toml"): entry.read_text("utf-8").splitlines()[0].lstrip("# ")
        for entry in sorted(FOLDER.iterdir(), key=lambda entry: entry.name)
        if entry.name.endswith(".toml")
    }


def copy_example(name: str, target: Path) -> list[str]:
    """Copy a case and its files, and return their names. A file that differs is never replaced."""
    name = name.removesuffix(".toml")
    if name not in catalogue():
        raise InputError(f'there is no example "{shorten(name)}". {suggest(name, catalogue())}')
    case = tomllib.loads((FOLDER / f"{name}.toml").read_text("utf-8"))
    names = [f"{name}.toml", *(table[key] for table, key in file_keys(case))]
    contents = {file: (FOLDER / file).read_bytes() for file in names}
    for file, content in contents.items():
        if (target / file).exists() and (target / file).read_bytes() != content:
            raise InputError(
                f"{file} is here already, and differs. Move it, or use another folder."
            )
    for file, content in contents.items():
        (target / file).write_bytes(content)
    return list(contents)
