"""What a space will cost, before any of it is allocated."""

import math

from fpsolve.spaces.linear import DIRECT, INCOMPLETE, MULTIGRID, Method

LARGEST_DIRECT_3D = 60_000  # unknowns; beyond this, iterating is quicker than factorising


def unknowns(dim: int, cells: float, degree: int) -> float:
    return cells * degree**dim / math.factorial(dim)


def bytes_needed(dim: int, cells: float, degree: int, direct: bool, ranks: int) -> float:
    """For one solve and its estimate, with the fill of nested dissection on a compact domain."""
    nodes, inner = math.comb(degree + dim, dim), math.comb(degree - 1, dim)
    n, entries = max(unknowns(dim, cells, degree), 2.0), cells * (nodes - inner) ** 2
    fill = {1: 300 * cells, 2: 40 * n * math.log2(n), 3: 200 * n ** (4 / 3)}[dim]
    solver = fill + 12 * entries if direct else 12 * entries + 1200 * n
    samples = cells * (degree + 2) ** dim * 8 * (4 + 2 * dim)
    return (
        solver + 12 * entries + 16 * cells * nodes * inner + 800 * n + samples + 600 * cells * ranks
    )


def choose_method(dim: int, cells: float, degree: int, memory: float, ranks: int) -> Method:
    factors_fit = dim == 1 or bytes_needed(dim, cells, degree, True, ranks) <= memory
    if factors_fit and (dim < 3 or unknowns(dim, cells, degree) <= LARGEST_DIRECT_3D):
        return Method((DIRECT,))
    iterative = (MULTIGRID, INCOMPLETE) if degree <= 2 or dim == 2 else (INCOMPLETE,)
    return Method(iterative + (DIRECT,) * factors_fit)


def least_bytes(dim: int, cells: float, degree: int, ranks: int) -> float:
    return min(bytes_needed(dim, cells, degree, direct, ranks) for direct in (True, dim == 1))
