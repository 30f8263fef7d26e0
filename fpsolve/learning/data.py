"""A model's data: read, matched to its columns and checked."""

import re
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.errors import InputError, place, shorten, suggest
from fpsolve.learning.likelihood import Likelihood
from fpsolve.problem.sheet import read_sheet
from fpsolve.problem.sums import blocks, pairs

MOST_ROWS = 1_000_000

type Where = Callable[[int, int], str]  # names a row and a column


def read_rows(data: Any, likelihood: Likelihood, points: Floats) -> Floats:
    """The likelihood's columns, (n, c). It must be defined for each row at all the `points`."""
    named = isinstance(data, str | PathLike)
    try:
        rows, where = (_from_file if named else _from_arrays)(data, likelihood.columns)
        if not 1 <= len(rows) <= MOST_ROWS:
            raise InputError(f"it has {len(rows):,} rows. Give from 1 to {MOST_ROWS:,}.")
        for row, column in np.argwhere(~np.isfinite(rows))[:1]:
            raise InputError(
                f"{where(row, column)}: {rows[row, column]} is not a finite number. Fill it in, or "
                "remove the row."
            )
        _require_outcomes(rows, likelihood, where)
        _require_defined(rows, likelihood, points, where)
    except InputError as error:
        source = f"{shorten(Path(data).name)}: " if named else ""
        raise InputError(f"model.data: {source}{error}") from None
    return rows


def _from_file(path: str | PathLike[str], wanted: Sequence[str]) -> tuple[Floats, Where]:
    sheet = read_sheet(Path(path))
    if sheet.names is None:
        raise InputError(
            f"it has no header. Put a row of names above the numbers, with {', '.join(wanted)}."
        )
    columns = _match(wanted, sheet.names)
    return sheet.columns(columns), lambda row, column: sheet.where(row, columns[column])


def _from_arrays(data: Any, wanted: Sequence[str]) -> tuple[Floats, Where]:
    if not (isinstance(data, Mapping) or hasattr(data, "keys")):  # a data frame has keys too
        raise InputError("expected the name of a file, or a mapping of names to arrays.")
    keys = list(data.keys())
    names = [keys[column] for column in _match(wanted, [str(key) for key in keys])]

    def where(row: int, column: int) -> str:
        return f'row {row + 1}, column "{names[column]}"'

    arrays = []
    for column, name in enumerate(names):
        cells = np.asarray(data[name], dtype=object)
        if cells.ndim != 1 or len(cells) != len(data[names[0]]):
            raise InputError(f'column "{name}": expected one number a row, as many as the others.')
        arrays.append(np.empty(len(cells)))
        for row, cell in enumerate(cells):
            try:
                arrays[-1][row] = float(cell)
            except (TypeError, ValueError):
                what = f"{shorten(repr(cell))} is not a number"
                raise InputError(f"{where(row, column)}: {what}. Mend or remove it.") from None
    return np.column_stack(arrays), where


def _match(wanted: Sequence[str], names: Sequence[str]) -> list[int]:
    """Each name's column: spelled the same, or else but for case, a unit, spaces and hyphens."""

    def plain(name: str) -> str:
        without_unit = re.sub(r"\s*[(\[].*[)\]]\W*$", "", name).strip(" :*")
        return re.sub(r"[\s_-]+", "_", without_unit).lower()

    columns: list[int] = []
    for name in wanted:
        found = [j for j, each in enumerate(names) if each == name] or [
            j for j, each in enumerate(names) if plain(each) == plain(name) and each not in wanted
        ]
        if not found:
            raise InputError(
                f'it has no column "{shorten(name)}", and that is not a parameter either. '
                + suggest(name, filter(None, names))
            )
        if len(found) > 1 or found[0] in columns:
            which = " and ".join(f'{j + 1} ("{shorten(names[j])}")' for j in found[:3])
            raise InputError(f'"{name}" is ambiguous, with column {which}. Give distinct names.')
        columns += found
    return columns


def _require_outcomes(rows: Floats, likelihood: Likelihood, where: Where) -> None:
    for axis, (lower, upper) in enumerate(likelihood.ends):
        column = len(likelihood.inputs) + axis
        values = rows[:, column]
        if likelihood.levels is None:
            inside = (lower <= values) & (values <= upper)
        else:
            inside = np.isin(values, likelihood.levels[:, axis])
        if not inside.all():
            raise InputError(
                f"{where(int(inside.argmin()), column)}: {values[inside.argmin()]:g} is not among "
                "the outcomes that model.outcomes allows. Mend the row, or widen them."
            )


def _require_defined(rows: Floats, likelihood: Likelihood, points: Floats, where: Where) -> None:
    """A likelihood may be zero at some points, as at the edge of a uniform law, but not at all."""

    def faults(some: Floats) -> tuple[Floats, Any]:
        logs = pairs(likelihood.log, points, some)
        return logs, ~(logs < np.inf).all(0) | (logs == -np.inf).all(0)

    bad = np.concatenate([faults(rows[part])[1] for part in blocks(len(rows), 16)])
    if not bad.any():
        return
    row = int(bad.argmax())
    logs = faults(rows[row, None])[0][:, 0]
    worst = int((logs < np.inf).argmin())
    # The columns at fault are those in which another row's value would mend this one.
    mended = ~faults(np.where(np.eye(rows.shape[1]), rows[bad.argmin()], rows[row]))[1]
    columns = np.flatnonzero(mended | ~mended.any())
    cells = " and ".join(
        f"{where(row, j).partition(', ')[2] if n else where(row, j)} = {rows[row, j]:g}"
        for n, j in enumerate(columns.tolist())
    )
    at = "all over the support" if logs[worst] < np.inf else f"at {place(points[worst])}"
    cure = "Mend the formula or the support" if bad.all() else "Mend the row, or the support"
    raise InputError(f"{cells}: the log likelihood is not finite, but {logs[worst]} {at}. {cure}.")
