"""Numbers from the cells of a text file, however they are spelled."""

import csv
import re
from contextlib import suppress

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.errors import shorten

# Fortran writes 1.5D+02, and leaves the letter out of 1.5-100.
_NUMBER = re.compile(
    r"[+-]?((\d+(\.\d*)?|\.\d+|\d*,\d+)([ed][+-]?\d+)?|\d\.\d+[+-]\d{3}|inf|infinity|nan)", re.I
)
_GROUPED = r"[+-]?[1-9]\d{0,2}[.,]\d{3}$"  # 1,234 or 1.234
_PLAIN_COMMA = re.compile(rf"^(?!{_GROUPED})[+-]?\d*,\d+([eEdD][+-]?\d+)?$", re.M)
_PLAIN_POINT = re.compile(rf"^(?!{_GROUPED})[+-]?\d*\.", re.M)


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def split(row: str, separator: str) -> list[str]:
    """The cells of a row. A space as the separator stands for any white space."""
    if "#" in row and '"' not in row:
        row = re.sub(r"\s#\s.*", "", row)
    if '"' in row:
        row = " ".join(row.split()) if separator == " " else row
        with suppress(csv.Error):
            cells = next(csv.reader([row], delimiter=separator, skipinitialspace=True))
            return [cell.strip() for cell in cells]
    return row.split() if separator == " " else [cell.strip() for cell in row.split(separator)]


def has_decimal_comma(column: str) -> bool:
    """Whether a cell has a comma that cannot part thousands. A column is one cell a line."""
    return "," in column and _PLAIN_COMMA.search(column) is not None


def convert(column: str, decimal_comma: bool) -> tuple[Floats, tuple[int, str] | None]:
    """The numbers, with nan for other cells, and the first row at fault with what is wrong."""
    doubt = None
    doubtful_comma = "," in column and (not decimal_comma or "." in column)
    if doubtful_comma or (decimal_comma and "." in column and not _PLAIN_POINT.search(column)):
        mark = r"\." if decimal_comma else ","
        doubt = re.search(rf"^[+-]?\d*{mark}\d.*", column, re.M)
    plain = column.lower().replace(",", ".").replace("d", "e").replace("_", "?")
    cells, fault = plain.split("\n"), None
    try:
        values = np.array(cells, float)
    except ValueError:
        cells = re.sub(r"(?<=\d)(?=[+-]\d{3}$)", "e", plain, flags=re.M).split("\n")
        originals = column.split("\n")
        good = [is_number(cell) for cell in originals]
        values = np.array([c if ok else "nan" for c, ok in zip(cells, good, strict=True)], float)
        if not all(good):
            row = good.index(False)
            what = f'"{shorten(originals[row])}" is not a number' if cells[row] else "it is empty"
            cure = "Write a plain number such as -1234.5, or put # before a title or totals row"
            fault = row, f"{what}. {cure}."
    if doubt:
        values[:] = np.nan
        cause = f'"{shorten(doubt[0])}" may have a decimal mark or a thousands separator'
        cure = "Save all numbers with decimal points and without thousands separators"
        fault = column.count("\n", 0, doubt.start()), f"{cause}. {cure}."
    return values, fault
