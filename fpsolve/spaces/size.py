"""What a space will cost, before any of it is allocated."""

import math

from fpsolve.spaces.element import lagrange
from fpsolve.spaces.linear import (
    DIRECT,
    INCOMPLETE,
    MULTIGRID,
    PLANAR,
    SINGLE,
    SWEEPS,
    TWO_LEVELS,
    Method,
)

# The unknowns up to which factors in double, and then in single precision are quickest in 3D.
LARGEST_DOUBLE, LARGEST_SINGLE = 15_000, 400_000
# Beyond this many on a rank, a run with ILU's factors needs more memory than a core commonly has.
LARGEST_INCOMPLETE = 2_000_000
SINGLE_FILL = 0.55  # the memory of factors in single precision, over that in double


def unknowns(dim: int, cells: float, degree: int) -> float:
    return cells * degree**dim / math.factorial(dim)


def bytes_needed(dim: int, cells: float, degree: int, factors: float = 0.0) -> float:
    """For a solve and its estimate; `factors` is 1 for an LU factorisation, and 0 for iterations.

    The fill is that of nested dissection on a compact domain.
    """
    nodes, inner = math.comb(degree + dim, dim), math.comb(degree - 1, dim)
    n, entries = max(unknowns(dim, cells, degree), 2.0), cells * (nodes - inner) ** 2
    fill = {1: 300 * cells, 2: 40 * n * math.log2(n), 3: 200 * n ** (4 / 3)}[dim]
    solver = factors * fill + 16 * entries if factors or dim == 1 else 10 * entries + 1200 * n
    samples = cells * (degree + 2) ** dim * 8 * (4 + 2 * dim)
    return solver + 12 * entries + 16 * cells * nodes * inner + 800 * n + samples + 600 * cells


def choose_method(dim: int, cells: float, degree: int, memory: float, ranks: int) -> Method:
    """The quickest solver that fits in memory, and those to fall back on."""
    double = [DIRECT] if dim == 1 or bytes_needed(dim, cells, degree, 1.0) <= memory else []
    single = [SINGLE] if bytes_needed(dim, cells, degree, SINGLE_FILL) <= memory else []
    count = unknowns(dim, cells, degree) if dim == 3 else 0
    short = count > LARGEST_INCOMPLETE * ranks or bytes_needed(dim, cells, degree) > memory
    iterative = [MULTIGRID, INCOMPLETE] if degree <= 2 or dim == 2 else [INCOMPLETE]
    if dim == 3 and degree > 2:
        iterative = [SWEEPS, TWO_LEVELS, INCOMPLETE] if short else [TWO_LEVELS, INCOMPLETE]
    if double and count <= LARGEST_DOUBLE:
        return Method((PLANAR if dim < 3 and ranks <= 4 else DIRECT,))  # METIS splits work better
    if count <= LARGEST_SINGLE:
        return Method((*single, *double, *iterative))
    return Method((*iterative, *single, *double))


def least_bytes(dim: int, cells: float, degree: int, estimate: bool) -> float:
    found = [bytes_needed(dim, cells, degree, factors) for factors in (0.0, SINGLE_FILL)]
    if dim == 3 and degree > 2 and not estimate:
        found.append(_bare_bytes(cells, degree))
    return min(found)


def _bare_bytes(cells: float, degree: int) -> float:
    """For tetrahedra and `SWEEPS`. With no estimate, samples are taken once the matrix is gone."""
    nodes, inner = math.comb(degree + 3, 3), math.comb(degree - 1, 3)
    entries = cells * (nodes - inner) ** 2 * (1 - 1.33 / degree)  # neighbours share the rest
    solver = 16 * entries + 16 * cells * nodes * inner + 650 * unknowns(3, cells, degree)
    samples = 8 * cells * len(lagrange(3, degree).weights)
    return 2000 * cells + max(solver + samples, 14 * samples)
