"""What a product space will cost, before any of it is allocated."""

import math
from collections.abc import Sequence

from fpsolve.arrays import Floats
from fpsolve.problem.equation import Equation
from fpsolve.problem.separation import Factors, separate

VECTORS = 100  # Krylov bases in time and in the solver, frames, and work space
SAMPLES = 10  # arrays of values at the quadrature points


def joined_factors(equation: Equation, groups: list[list[int]], trials: Floats) -> list[Factors]:
    """For each coefficient that is stored on a grid, the factors that it joins."""
    owners = [n for n, axes in enumerate(groups) for _ in axes]
    formulas = *equation.velocity, *equation.diffusion, equation.killing
    monomials = (each for formula in formulas for each in separate(formula, owners, trials))
    joined = (frozenset().union(*(own for own in each if len(own) > 1)) for each in monomials)
    return list(filter(None, joined))


def bytes_needed(
    sizes: Sequence[tuple[float, float]], joined: Sequence[Factors], ranks: int
) -> float:
    """`sizes` has each factor's nodes and quadrature points."""
    nodes, points = (math.prod(each) for each in zip(*sizes, strict=True))
    coefficients = sum(math.prod(size[n in own] for n, size in enumerate(sizes)) for own in joined)
    # Every rank has each factor's tables, and its eigenvectors or a few sparse factorisations.
    tables = sum(150 * count + min(6 * n**2, 15_000 * n) for n, count in sizes)
    return 8 * (VECTORS * nodes + SAMPLES * points + 2 * coefficients + ranks * tables)
