"""From an energy, kT, a drift, a noise and a calculus to b and D."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import reduce
from itertools import product
from typing import Any

from fpsolve.errors import InputError, shorten, suggest
from fpsolve.problem.formula import Formula, Stack
from fpsolve.problem.values import is_list

CALCULI = ("ito", "stratonovich")
MOST_NOISES = 200

type Coefficient = Callable[[Any, str], Formula]  # parses a value, given its key


def parse_forces(drift: Any, dim: int, parse: Coefficient) -> Stack:
    key = "equation.drift"
    if drift is None:
        drift = [0] * dim
    items = drift if is_list(drift) else [drift]
    if len(items) != dim:
        raise InputError(f"{key}: expected {dim} number(s) or formula(s), not {len(items)}.")
    return Stack.of([parse(item, key) for item in items])


def parse_matrix(value: Any, key: str, dim: int, square: bool, parse: Coefficient) -> Stack:
    """From one value, a list for the diagonal, or a list of rows."""
    rows = value if is_list(value) else [value] * dim
    if len(rows) == dim and not any(map(is_list, rows)):
        rows = [[item if i == j else 0 for j in range(dim)] for i, item in enumerate(rows)]
    widths = {len(row) if is_list(row) else 0 for row in rows}
    width = widths.pop() if len(widths) == 1 else 0
    if len(rows) != dim or not (width == dim if square else 1 <= width <= MOST_NOISES):
        columns = dim if square else f"the same number (up to {MOST_NOISES})"
        raise InputError(
            f"{key}: expected one value, a list of {dim} for a diagonal, "
            f"or {dim} rows of {columns}."
        )
    return Stack(tuple(parse(item, key) for row in rows for item in row), (dim, width))


def diffusion_of(typed: Stack, is_noise: bool) -> Stack:
    """D = sigma sigma^T / 2, or the typed matrix's upper half, mirrored."""
    dim, width = typed.shape
    zero = typed[0, 0].graph.zero
    used = [{k for k in range(width) if typed[i, k].root != zero} for i in range(dim)]
    entries = []
    for i, j in map(sorted, product(range(dim), repeat=2)):
        shared = used[i] & used[j] or {0}
        products = (typed[i, k].transformed("a*b/2", b=typed[j, k]) for k in sorted(shared))
        entries.append(_total(products) if is_noise else typed[i, j])
    return Stack(tuple(entries), (dim, dim))


def stratonovich_drift(
    calculus: object, typed: Stack, is_noise: bool, thermal: bool
) -> list[Formula] | None:
    """(1/2) sum_jk sigma_jk d_j sigma_ik, or None for Ito's calculus."""
    key = "equation.calculus"
    dim, width = typed.shape
    name = str(calculus).strip().lower().replace("ô", "o")
    if name not in CALCULI:
        raise InputError(
            f'{key}: "{shorten(str(calculus))}" is not known. {suggest(name, CALCULI)}'
        )
    if name == "ito":
        return None
    if thermal:
        raise InputError(
            f"{key}: kT already fixes the drift that the noise induces. Leave out one of the two."
        )
    if is_noise:
        return [
            _total(
                typed[j, k].transformed("a*b/2", b=typed[i, k].partial(j))
                for j, k in product(range(dim), range(width))
            )
            for i in range(dim)
        ]
    if any(typed[i, j].constant != 0 for i in range(dim) for j in range(dim) if i != j):
        raise InputError(
            f"{key}: in Stratonovich's sense, a diffusion that is not diagonal does not fix the "
            "equation. Give sigma as noise instead."
        )
    return [typed[i, i].partial(i).transformed("a/2") for i in range(dim)]


def drifts(
    energy: Formula,
    kT: float | None,
    forces: Stack,
    diffusion: Stack,
    induced: list[Formula] | None,
) -> tuple[Stack, Stack, Stack]:
    """b; v = b - div D; and the part of v that does not come from the energy."""
    axes, found = range(energy.dim), []
    for i in axes:
        noisy = [j for j in axes if diffusion[i, j].root != energy.graph.zero] or [i]
        divergence = _total(diffusion[i, j].partial(j) for j in noisy)
        if kT is None:
            pull = energy.partial(i)
            force = _total([forces[i], induced[i]]) if induced else forces[i]
            rest = force.transformed("a - b", b=divergence)
        else:
            pulls = (diffusion[i, j].transformed("a/T*b", T=kT, b=energy.partial(j)) for j in noisy)
            pull = _total(pulls)
            force = _total([forces[i], divergence])
            rest = forces[i]
        drift, velocity = (part.transformed("a - b", b=pull) for part in (force, rest))
        found.append([replace(each, key="equation: the drift") for each in (drift, velocity, rest)])
    drift_parts, velocities, rests = zip(*found, strict=True)
    return Stack.of(drift_parts), Stack.of(velocities), Stack.of(rests)


def cholesky(diffusion: Stack) -> Stack:
    """The lower triangular L with L L^T = D. A direction with no noise gives a column of zeros."""
    dim = diffusion.shape[0]
    factor = dict.fromkeys(product(range(dim), repeat=2), diffusion[0, 0].transformed("0"))
    for i, j in factor:
        if j > i:
            continue
        left = diffusion[i, j]
        for k in range(j):
            if left.graph.zero not in (factor[i, k].root, factor[j, k].root):
                left = left.transformed("a - b*c", b=factor[i, k], c=factor[j, k])
        if j == i:  # what is left of a singular matrix is rounding, which must not be divided by
            rule = "sqrt(where(a > 1e-14*b, a, 0))" if i else "sqrt(max(a, 0))"
            factor[i, j] = left.transformed(rule, b=diffusion[i, i])
        elif left.root != left.graph.zero:
            factor[i, j] = left.transformed("where(b > 0, a/b, 0)", b=factor[j, j])
    return Stack(tuple(factor.values()), (dim, dim))


def _total(terms: Iterable[Formula]) -> Formula:
    return reduce(lambda a, b: a.transformed("a + b", b=b), terms)
