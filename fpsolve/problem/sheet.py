"""Columns of numbers from a text file, as people, Windows and spreadsheets save them."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import mode

import numpy as np

from fpsolve.arrays import Floats, Ints
from fpsolve.errors import InputError, shorten
from fpsolve.problem.cells import convert, has_decimal_comma, is_number, split

MAX_BYTES = 250_000_000
MAX_LINES = 5_000_000
MAX_CELLS = 50_000_000
ROWS_AT_ONCE = 500

_FILLER = ' \t,;|"\xa0\f\v\x1a'
_EXCEL = re.compile(r'"?sep=([;,|\t])', re.I)
_ERROR_CELL = re.compile(r"#(N/A|[A-Z/0]+[!?])")  # a spreadsheet's, which is no comment
_NUMERIC = re.compile(r"[^a-z]*\d[^a-z]*$|\W*\d+[.,]?\d*e[+-]?\d|\W*\d+\.\d|inf(inity)?$", re.I)
_UNIT = re.compile(
    r"[-:=1%°]*|[(\[].*[)\]]|.*/.*|[nµμumck]?[msJ]|[pf]s|k_?B?T|m?eV|kcal|[KÅ]|a\.?u\.?"
    r"|(rad|radian|deg|degree|angstrom|hartree|bohr|unit)s?",
    re.I,
)


@dataclass(frozen=True, eq=False)
class Sheet:
    names: tuple[str, ...] | None  # from the header, or from a comment that stands for one
    numbers: Floats  # (rows, columns), unchecked: nan also where a cell is not a number
    lines: Ints  # of each row, from 1
    comments: tuple[tuple[int, str], ...]  # line and text
    faults: Mapping[int, tuple[int, str]]  # by column: its first bad row, and what is wrong
    margin: int = 0  # the empty columns left out on the left

    def columns(self, wanted: Iterable[int]) -> Floats:
        """These columns, in which every cell must be a number; inf and nan count as numbers."""
        wanted = list(wanted)
        if bad := [(self.faults[j], j) for j in wanted if j in self.faults]:
            (row, fault), column = min(bad)
            raise InputError(f"{self.where(row, column)}: {fault}")
        return self.numbers[:, wanted]

    def where(self, row: int, column: int) -> str:
        name = f' ("{shorten(self.names[column])}")' if self.names and self.names[column] else ""
        return f"line {self.lines[row]}, column {self.margin + column + 1}{name}"


def read_sheet(path: Path) -> Sheet:
    """The file's table. Messages leave it to the caller to name the file."""
    rows, lines, comments, ended = _read_rows(path)
    separator, first, reach, width = _layout(rows)
    start = _start(rows, separator, first, reach)
    above = [(line, split(row, separator)) for line, row in zip(lines, rows[:start], strict=False)]
    above = above[1:] if _EXCEL.match(rows[0]) else above
    rows, lines = rows[start:], lines[start:]
    names = _header(above, separator, first, reach, width)
    names = names or _commented_header(comments, lines[0], width)
    width = max(width, len(names or ()))
    if len(rows) * width > MAX_CELLS:
        raise InputError(f"it has more than {MAX_CELLS:_} cells. Save fewer rows or columns.")
    if not names:
        _check_first(rows, lines[0], separator)
    if not ended:
        _check_last(rows, lines[-1])

    with suppress(ValueError):  # most files hold nothing but plain numbers
        numbers = np.loadtxt(rows, delimiter=separator.strip(" ") or None, comments=None, ndmin=2)
        if numbers.shape == (len(rows), width):
            return Sheet(names, numbers, np.array(lines), comments, {})
    columns = _columns(rows, lines, separator, reach, width)
    names = names and names + ("",) * (width - len(names))
    used = [j for j in range(width) if columns[j].strip() or (names and names[j])]
    kept = slice(used[0], used[-1] + 1)
    decimal_comma = any(map(has_decimal_comma, columns))
    values, found = zip(*(convert(column, decimal_comma) for column in columns[kept]), strict=True)
    faults = {j: fault for j, fault in enumerate(found) if fault}
    return Sheet(
        names and names[kept], np.column_stack(values), np.array(lines), comments, faults, used[0]
    )


def _read_rows(path: Path) -> tuple[list[str], list[int], tuple[tuple[int, str], ...], bool]:
    """The rows that hold anything, their lines, the comments, and whether the last row ends."""
    try:
        if not path.is_file():
            raise InputError("there is no such file. Check the path.")
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"it is over {MAX_BYTES // 10**6} MB. Save fewer rows or columns.")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"it cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError("it is not UTF-8 text. Save it as text or CSV in UTF-8.") from None
    if (count := text.count("\n")) > MAX_LINES:
        raise InputError(f"it has more than {MAX_LINES:_} lines. Save fewer rows.")
    if not text.isascii():
        # A no-break space between thousands must not part two cells.
        text = re.sub(r"(?<=\d)[\xa0\u2009\u202f](?=\d{3}\b)", "'", text.replace("\u2212", "-"))
    rows, lines, comments = [], [], []
    for line, row in enumerate(text.split("\n"), 1):
        if not (bare := row.lstrip(_FILLER)):
            continue
        if bare[0] in "#@&" and not _ERROR_CELL.match(bare):
            comments.append((line, bare.rstrip(_FILLER)))
        else:
            rows.append(row)
            lines.append(line)
    return rows, lines, tuple(comments), count + 1 not in lines[-1:]


def _layout(rows: list[str]) -> tuple[str, int, int, int]:
    """The separator; in the usual row, where numbers begin and end, and the count of cells."""
    sample = rows[:: -(1 + len(rows) // 100)]

    def score(separator: str) -> tuple[int, int]:
        found = [is_number(cell) for row in sample for cell in split(row, separator) if cell]
        return sum(found), -len(found)

    told = _EXCEL.match(rows[0]) if rows else None
    parted = 2 * sum(bool(re.search(r"\d[;|\t]-?\d", row)) for row in sample) > len(sample)
    separator = told[1] if told else max(";|\t " if parted else ";|\t, ", key=score)
    shapes = []
    for cells in (split(row, separator) for row in sample):
        if at := [j for j, cell in enumerate(cells) if is_number(cell)]:
            shapes.append((at[0], at[-1] + 1, len(cells)))
    if not shapes:
        raise InputError("it has no rows of numbers. Save the table as text or CSV in UTF-8.")
    return separator, *mode(reversed(shapes[: max(2, len(shapes) * 3 // 4)]))


def _start(rows: list[str], separator: str, first: int, reach: int) -> int:
    """The first row of data. Damaged rows count, so that they cannot pass for titles."""
    start = 0
    for i, row in enumerate(rows):
        cells = split(row, separator)[first:reach]
        if cells and is_number(cells[0]):
            break
        if 2 * sum(bool(_NUMERIC.match(cell)) for cell in cells) < max(1, sum(map(bool, cells))):
            start = i + 1
    return start


def _header(
    above: list[tuple[int, list[str]]], separator: str, first: int, reach: int, width: int
) -> tuple[str, ...] | None:
    """The last row above the data that names the columns and is not made of units."""
    found = None
    for line, cells in reversed(above[-3:]):
        if separator == " ":  # "x (nm)" is one name
            cells = [cell for cell in cells if cell[:1] not in "(["]
            if len(cells) > width:
                continue
        named = sum(map(bool, cells[first:reach]))
        if len(cells) >= reach and named >= max(1, reach - first - 1):
            if not all(_UNIT.fullmatch(cell) for cell in cells):
                return tuple(cells)
            found = tuple(cells)
        elif separator != " " and 1 < len(cells) < reach and line == above[-1][0]:
            raise InputError(
                f"line {line} has {len(cells)} names, but the rows have {reach} columns. Name "
                "every column and use decimal points, or put # before the line if it is a title."
            )
    return found


def _commented_header(
    comments: Iterable[tuple[int, str]], start: int, width: int
) -> tuple[str, ...] | None:
    last = next((text for line, text in comments if line == start - 1), "")
    names = tuple(re.findall(r"[^\s,;|]+", last[1:]))
    return names if re.match("#[^!]", last) and len(names) == width else None


def _check_first(rows: list[str], line: int, separator: str) -> None:
    cells = split(rows[0], separator)
    if separator != " " and cells == list(map(str, range(len(cells)))) and "." in "".join(rows[:9]):
        raise InputError(
            f"line {line} may be data or the columns' numbers, as pandas writes them. Put a row "
            "of names in its place, or above it if it is data."
        )


def _check_last(rows: list[str], line: int) -> None:
    """A number that is cut short shows only where the rows above have a fixed format."""
    *others, last = (len(re.sub(r".*[\s.,;|]", "", row.rstrip()[-40:])) for row in rows[-9:])
    if len(others) == 8 and min(others) == max(others) > max(last, 3):
        raise InputError(
            f"line {line} seems cut short in its last column. Copy the file again, or end the "
            "line with a line break if it is whole."
        )


def _columns(
    rows: list[str], lines: list[int], separator: str, reach: int, width: int
) -> list[str]:
    """Each column as one string with a cell a line, which takes little memory."""
    parts = []
    for start in range(0, len(rows), ROWS_AT_ONCE):
        block = [split(row, separator) for row in rows[start : start + ROWS_AT_ONCE]]
        for i, cells in enumerate(block):
            if (count := len(cells)) == width:
                continue
            # Remarks may come and go, but with a number more or less the others may have moved.
            cells += [""] * (width - count)
            if not is_number(cells[reach - 1]) or (count > width and is_number(cells[reach])):
                raise InputError(
                    f'line {lines[start + i]} ("{shorten(rows[start + i].strip())}") has {count} '
                    f"column(s), but the numbers of other rows end in column {reach}. Mend the "
                    "row, or put # before it if it is not data."
                )
            del cells[width:]
        parts.append(["\n".join(column) for column in zip(*block, strict=True)])
    return ["\n".join(column) for column in zip(*parts, strict=True)]
