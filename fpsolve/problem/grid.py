"""Values on the nodes of a rectangular grid, from a table file or from arrays."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from fpsolve.arrays import Floats
from fpsolve.errors import InputError, place, shorten
from fpsolve.problem.nodes import distinct, evened
from fpsolve.problem.plumed import Axis, formula_names, read_header
from fpsolve.problem.sheet import Sheet, read_sheet

_ORDER = "Put the coordinates in the first columns, then the value."
_VALUE = "Give a number, or inf for forbidden ground."
_ENERGY = re.compile(r"(free.?)?energy|fes|pmf|potential")


@dataclass(frozen=True, eq=False)
class Grid:
    axes: tuple[Floats, ...]  # strictly rising, perhaps unevenly
    values: Floats  # finite, or +inf on forbidden ground
    names: tuple[str, ...] | None = None  # PLUMED's fields, fit for formulas
    periods: tuple[tuple[float, float] | None, ...] = ()  # of each axis, if there is a header
    headings: tuple[str, ...] | None = None  # of a plain file's coordinates, in lower case


def read_grid(path: Path, dim: int | None) -> Grid:
    """The table in a file. Without a header or `dim`, the rows decide the dimension."""
    try:
        return _from_sheet(read_sheet(path), dim)
    except InputError as error:
        raise InputError(f"{path.name}: {error}") from None


def array_grid(values: ArrayLike, axes: ArrayLike | Sequence[ArrayLike]) -> Grid:
    """The table with values[i, j] at (axes[0][i], axes[1][j]). In 1D the axis may stand bare."""
    table = _real(values, "the values")
    listed = isinstance(axes, Sequence) or (isinstance(axes, np.ndarray) and axes.ndim > 1)
    items = list(axes) if listed else [axes]  # type: ignore[arg-type]
    nodes = [_real(a, "an axis") for a in ([items] if all(map(np.isscalar, items)) else items)]
    if len(nodes) > 3 or any(axis.ndim != 1 for axis in nodes):
        raise InputError(
            "expected one to three axes, each a 1D array (not the result of meshgrid)."
        )
    if table.shape != (shape := tuple(map(len, nodes))):
        raise InputError(
            f"the values have the shape {table.shape}, but the axes need {shape}. "
            'With meshgrid, use indexing="ij".'
        )
    for j, axis in enumerate(nodes):
        if len(axis) > 1 and axis[0] > axis[-1]:
            nodes[j], table = axis[::-1].copy(), np.flip(table, j)
        if not (np.isfinite(axis).all() and (np.diff(nodes[j]) > 0).all()):
            raise InputError(f"axis {j + 1} must be finite and strictly rise or fall. Sort it.")
    if (bad := np.argwhere(~(table > -np.inf))).size:
        point = place(axis[i] for axis, i in zip(nodes, bad[0], strict=True))
        raise InputError(f"the value at {point} is {table[tuple(bad[0])]}. {_VALUE}")
    _check(nodes, table)
    return Grid(tuple(nodes), np.ascontiguousarray(table))


def _real(array: object, what: str) -> Floats:
    try:
        if np.asarray(array).dtype.kind in "iuf":
            return np.ma.array(array, dtype=float, copy=True).filled(np.nan).view(np.ndarray)
    except ValueError:
        pass
    raise InputError(f"{what} must be an array of real numbers, not {shorten(repr(array))}.")


def _check(axes: Sequence[Floats], values: Floats) -> None:
    for j, axis in enumerate(axes):
        if len(axis) < 2:
            raise InputError(f"axis {j + 1} has {len(axis)} node(s). Give it at least 2.")
    if not np.isfinite(values).any():
        raise InputError("every value is inf, so all ground is forbidden. Give finite values.")


def _from_sheet(sheet: Sheet, dim: int | None) -> Grid:
    fields, header = read_header(sheet.comments, sheet.lines[0])
    if header and dim not in (None, len(header)):
        raise InputError(f"its header says {len(header)}D, but the problem is {dim}D. Match them.")
    count = _first_set(sheet)
    dim = len(header) or dim or _dimension(sheet, count)
    if not 1 <= dim <= 3:
        raise InputError(f"a table may be 1D to 3D, not {dim}D. Integrate the other variables out.")
    if (width := sheet.numbers.shape[1]) <= dim:
        raise InputError(f"it has {width} column(s), but a {dim}D table needs {dim + 1}. {_ORDER}")
    rows = sheet.columns(range(dim + 1))[:count]
    sound = np.column_stack([np.isfinite(rows[:, :dim]), rows[:, dim] > -np.inf])
    for i, j in np.argwhere(~sound)[:1]:
        cure = _VALUE if j == dim else "Give a finite coordinate."
        raise InputError(f"{sheet.where(i, j)}: it is {rows[i, j]}. {cure}")
    if not fields:
        _check_roles(sheet, dim)
    axes, values = _arrange(rows, sheet)
    if header:
        axes, values = _follow(header, axes, values)
    _check(axes, values)
    if not header and not sheet.names and dim == 1 and width > 5 and evened(axes[0]) is None:
        raise InputError(f"its {width} columns look like a matrix of values. {_ORDER}")
    if not header:
        axes = [axis if (even := evened(axis)) is None else even for axis in axes]
    if len(fields) >= dim:
        periods = tuple((a.low, a.high) if a.periodic else None for a in header) or (None,) * dim
        return Grid(tuple(axes), values, formula_names(fields[:dim]), periods)
    headings = sheet.names and tuple(name.lower() for name in sheet.names[:dim])
    return Grid(tuple(axes), values, headings=headings)


def _first_set(sheet: Sheet) -> int:
    """The count of rows in an xvg file's first set. Later sets are like later columns."""
    ends = np.searchsorted(sheet.lines, [line for line, text in sheet.comments if text[0] == "&"])
    ends = np.unique(ends[(ends > 0) & (ends < len(sheet.lines))])
    first, *others = np.split(sheet.columns([0]), ends)
    for end, other in zip(ends, others, strict=True):
        if not np.array_equal(first, other):
            raise InputError(f"line {sheet.lines[end]} begins a set on other nodes. Keep one set.")
    return len(first)


def _dimension(sheet: Sheet, count: int) -> int:
    """The fewest columns that tell most rows apart: a damaged grid keeps its dimension."""
    rows = sheet.numbers[:count]
    keys = np.zeros(count, np.int64)
    counts = []
    for column in rows.T[:4]:
        index = distinct(np.where(np.isfinite(column), column, 0), merge=True)[1]
        found, keys = np.unique(keys * count + index, return_inverse=True)
        counts.append(len(found))
        if 2 * len(found) > count:
            break
    dim = next(j + 1 for j, found in enumerate(counts) if 2 * found > counts[-1])
    dim = max(1, min(dim, rows.shape[1] - 1))
    if rows.shape[1] > dim + 1 and np.isfinite(rows[:, : dim + 1]).all():
        levels, later = len(np.unique(rows[:, dim])), np.unique(rows[:, dim + 1])
        scattered = 3 * levels <= count and evened(np.unique(rows[:, dim - 1])) is None
        if len(later) > 1 and (levels == 1 or scattered):
            raise InputError(
                f"{sheet.where(0, dim)}: the column repeats like a coordinate of a {dim + 1}D grid "
                "that is cut short or skewed. Write the file again, or delete the later columns "
                f"if this is the value. {_ORDER}"
            )
    return dim


def _check_roles(sheet: Sheet, dim: int) -> None:
    """Refuse a table whose first columns or first row may not be what the rules take them for."""
    x, width = sheet.numbers[:, 0], sheet.numbers.shape[1]
    names = [re.sub(r"\s*[(\[/].*", "", name.lower()) for name in sheet.names or ["?"] * width]
    index = re.fullmatch("|unnamed.*|index|id|row", names[0]) and (x == x.round()).all()
    if width > 2 and names[0] != "x" and len(x) > 2 and x[0] in (0, 1) and (np.diff(x) == 1).all():
        second = sheet.numbers[:, 1]
        if np.isfinite(second).all() and len(nodes := np.unique(second)) > 1:
            index = index or dim > 1 or (evened(nodes) is not None and len(nodes) > 2)
    if index:
        raise InputError(
            f"{sheet.where(0, 0)}: the column may number the rows or be a coordinate. Delete it "
            '(index=False in pandas), or head it "x".'
        )
    for j, name in enumerate(names):
        letter = name in tuple("uvefg") and names[dim] in tuple("xyz")
        if letter or (_ENERGY.fullmatch(name) and not _ENERGY.search(names[dim])):
            raise InputError(
                f'column {sheet.margin + j + 1} is headed "{name}", but the value of a {dim}D '
                f"table is in column {sheet.margin + dim + 1}. {_ORDER} Or mend the headings."
            )
    steps, top = np.sign(np.diff(x)), sheet.numbers[0]
    stray = len(x) > 4 and abs(steps[1:].mean()) == 1 and steps[0] == -steps[1]
    if stray and not sheet.names and (top == top.round()).all():
        raise InputError(
            f"line {sheet.lines[0]} is out of order, and may be a title made of numbers. "
            "Put # before it, or move it to its place."
        )


def _arrange(rows: Floats, sheet: Sheet) -> tuple[list[Floats], Floats]:
    """The axes and the array of values, from rows in any order."""
    points, values = rows[:, :-1], rows[:, -1]
    for merge in (False, True):
        axes, indices = zip(*(distinct(column, merge) for column in points.T), strict=True)
        shape = tuple(map(len, axes))
        if prod(shape) <= len(rows):
            break
    keys = np.zeros(len(rows), np.uint64)  # wide enough for all but absurd scatter
    for size, index in zip(shape, indices, strict=True):
        keys = keys * size + index.astype(np.uint64)
    found, first, node = np.unique(keys, return_index=True, return_inverse=True)
    for i in np.flatnonzero(values != values[first][node])[:1]:
        raise InputError(
            f"lines {sheet.lines[first[node[i]]]} and {sheet.lines[i]} give different values at "
            f"{place(points[i])}. Keep one, and check that the table is {len(shape)}D."
        )
    if len(found) < prod(shape):
        gap = int((found == np.arange(len(found))).sum())  # the first node that has no row
        point = []
        for axis in reversed(axes):
            gap, at = divmod(gap, len(axis))
            point.append(axis[at])
        raise InputError(
            f"there is no row for {place(reversed(point))}: the rows fill {len(found)} nodes of a "
            f"grid of {' x '.join(map(str, shape))}. If the file is cut short, write it again; "
            "otherwise add the rows, with inf for forbidden ground."
        )
    return list(axes), values[first].reshape(shape)


def _follow(header: list[Axis], axes: list[Floats], values: Floats) -> tuple[list[Floats], Floats]:
    """The header's exact nodes, without the last of a period that has both its ends."""
    axes = [axis.nodes(found) for axis, found in zip(header, axes, strict=True)]
    slack = 1e-3 * np.abs(values[np.isfinite(values)]).max(initial=0)
    for j, axis in enumerate(header):
        if axis.periodic and axes[j][-1] == axis.high:
            if not np.allclose(values.take(0, j), values.take(-1, j), rtol=0, atol=slack):
                raise InputError(
                    f"{shorten(axis.field)} is periodic, but the values at its two ends differ. "
                    "Make them equal, or correct the header."
                )
            axes[j], values = axes[j][:-1], np.delete(values, -1, j)
    return axes, values
