"""A function of the parameters and a row, as a short sum of products."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas, solve_triangular

from fpsolve.arrays import Floats, Ints
from fpsolve.problem.sums import blocks

FITTED, CHECKED, ROUNDS = 500, 200, 5  # points for the fit, and fresh ones for each check
POINTS = FITTED + ROUNDS * CHECKED
CANDIDATES = 1000  # rows for the first fit
MOST_TERMS = 400
SLACK = 50  # fresh points may err by so many times what the fitted ones do

type Table = Callable[[Floats, Floats], Floats]  # points and rows give (points, rows)


@dataclass(frozen=True, eq=False)
class Expansion:
    """f(w, z) = f(w, rows) f(points, rows)^-1 f(points, z), with that matrix as lower @ upper."""

    table: Table
    points: Floats
    rows: Floats
    lower: Floats
    upper: Floats

    def __len__(self) -> int:
        return len(self.rows)

    def left(self, points: Floats) -> Floats:
        """The factors that depend on the parameters: (points, terms)."""
        return self.mixed(self.table(points, self.rows))

    def mixed(self, values: Floats) -> Floats:
        """The same from values at `rows`, or from averages of those."""
        return solve_triangular(self.upper, values.T, trans="T", check_finite=False).T

    def right(self, rows: Floats) -> Floats:
        """Those that depend on the row: (terms, rows)."""
        return self.unmixed(self.table(self.points, rows))

    def unmixed(self, values: Floats) -> Floats:
        """The same from values at `points`, or from sums of those."""
        return solve_triangular(self.lower, values, lower=True, check_finite=False)


@np.errstate(all="ignore")
def expand(table: Table, points: Floats, allowed: Floats, rows: Floats) -> Expansion | None:
    """One that errs by no more than is `allowed` at fresh points, in every row; if it is short.

    What a check finds wrong joins the next fit, which is also closer.
    """
    fitted = np.arange(min(FITTED, len(points) // 2))
    chosen = np.random.default_rng(0).permutation(len(rows))[:CANDIDATES]
    ends = np.argsort(rows, axis=0)[[*range(min(8, len(rows))), *range(-min(8, len(rows)), 0)]]
    chosen = np.union1d(chosen, ends)
    for failures, start in enumerate(range(len(fitted), len(points), CHECKED)[:ROUNDS]):
        matrix, scales = table(points[fitted], rows[chosen]), allowed[fitted, None] / SLACK
        rounding = np.minimum(scales, 1e-13 * (1 + np.abs(matrix).max(1, keepdims=True)))
        scales = np.maximum(scales / 10**failures, rounding)
        found = _eliminate(matrix / scales, 4 * len(rows) // 5)
        if found is None:
            return None
        across, down, lower, upper = found
        expansion = Expansion(
            table, points[fitted[across]], rows[chosen[down]], lower * scales[across], upper
        )
        fresh = np.arange(start, min(start + CHECKED, len(points)))
        left, by_row = expansion.left(points[fresh]), np.empty(len(rows))
        for part in blocks(len(rows), 16):
            misses = np.abs(left @ expansion.right(rows[part]) - table(points[fresh], rows[part]))
            by_row[part] = (misses / allowed[fresh, None]).max(0)
        if by_row.max() <= 1:
            return expansion
        by_row[chosen] = 0
        fitted = np.append(fitted, fresh)
        chosen = np.union1d(chosen, np.argsort(-by_row)[:CHECKED])
    return None


def _eliminate(matrix: Floats, most: int) -> tuple[Ints, Ints, Floats, Floats] | None:
    """Gaussian elimination with full pivoting, until no entry is above 1."""
    if not np.isfinite(matrix).all():
        return None
    rest = np.asfortranarray(matrix)
    across: list[int] = []
    down: list[int] = []
    lower: list[Floats] = []
    upper: list[Floats] = []
    while len(across) < min(most, MOST_TERMS):
        j, i = divmod(int(blas.idamax(rest.ravel("F"))), len(rest))
        if across and abs(rest[i, j]) <= 1:
            square = np.array(lower).T[across], np.array(upper)[:, down]
            return np.array(across), np.array(down), np.tril(square[0]), np.triu(square[1])
        if rest[i, j] == 0:
            return None
        across.append(i)
        down.append(j)
        lower.append(rest[:, j] / rest[i, j])
        upper.append(rest[i].copy())
        rest = blas.dger(-1.0, lower[-1], upper[-1], a=rest, overwrite_a=True)
    return None
