"""A coefficient that is given on a grid."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from numpy.typing import ArrayLike

from fpsolve.errors import InputError
from fpsolve.problem.grid import Grid, array_grid, read_grid


@dataclass(frozen=True, eq=False)
class Table:
    """`Table("fes.dat")`, or `Table(values, axes=[x, y])` with `values[i, j]` at `(x[i], y[j])`."""

    source: str | PathLike[str] | ArrayLike
    axes: ArrayLike | list[ArrayLike] | None = None

    def grid(self, dim: int | None, key: str) -> Grid:
        """`dim` is the number of axes, if the rest of the problem tells it."""
        try:
            if isinstance(self.source, str | PathLike):
                return read_grid(Path(self.source), dim)
            if self.axes is None:
                raise InputError("an array needs its nodes, as in Table(values, axes=[x, y]).")
            grid = array_grid(self.source, self.axes)
            if dim not in (None, len(grid.axes)):
                raise InputError(f"the array has {len(grid.axes)} axes, and the problem {dim}.")
        except InputError as error:
            raise InputError(f"{key}: {error}") from None
        return grid

    def __str__(self) -> str:
        if isinstance(self.source, str | PathLike):
            return f"the table {Path(self.source).name}"
        return "a table"
