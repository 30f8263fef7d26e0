"""Integrals of a formula against a product's basis, each part over its own factors."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from mpi4py import MPI

from fpsolve.arrays import Floats
from fpsolve.errors import InputError
from fpsolve.meshing.cells import barycentric, quadrature, subdivision
from fpsolve.meshing.patches import batches
from fpsolve.meshing.search import outliers
from fpsolve.parallel import together, total
from fpsolve.problem.formula import Formula
from fpsolve.problem.separation import Factors, finite_on_grid, section, separate
from fpsolve.spaces.product.factor import Factor
from fpsolve.spaces.product.layout import Matrix, contract
from fpsolve.spaces.space import Inspect, Projection

if TYPE_CHECKING:
    from fpsolve.spaces.product.space import ProductSpace

MOST_POINTS = 60_000_000  # for one part; a step across two intervals is then placed to about 1e-5
MOST_ALONG = 20_000  # one factor


def project(
    space: "ProductSpace", formula: Formula, tolerance: float, inspect: Inspect | None
) -> Projection:
    sampled, signed, doubt = space.formula_values(formula), np.zeros(()), np.zeros(())
    with together(space.comm):
        if inspect is not None and sampled.size:
            whole, *axes = np.broadcast_arrays(sampled, *space.coordinates)
            ends = np.unravel_index([whole.argmin(), whole.argmax()], whole.shape)
            inspect(np.column_stack([x[ends] for x in axes]), np.zeros(2))
    lone_errors = 0.0
    for monomial in separate(formula, space.owners, space.landmarks):
        parts, share = [], tolerance / len(monomial)
        for factors, part in monomial.items():
            if len(factors) > 1:
                own, other = _of_several(space, factors, part, tolerance)
            else:
                own, error = _of_one(space, min(factors, default=0), part, share)
                other, lone_errors = own, lone_errors + error
            parts.append((own, other))
        signed = signed + (best := math.prod(own for own, _ in parts))
        if any(own is not other for own, other in parts):
            doubt = doubt + best - math.prod(other for _, other in parts)
    absolute = signed if all(space.comm.allgather((sampled >= 0).all())) else np.abs(sampled)

    def errors(values: Floats) -> Floats:
        """Against a density, what the two rules differ by largely cancels. Against 1 it counts."""
        weighted = absolute * values
        gap = space.integral(doubt * values if np.ndim(values) else np.abs(doubt))
        error = lone_errors * abs(space.integral(weighted)) + abs(gap)
        # A peak's projection swings along every axis, so its size shows only where the error is.
        sizes = space.by_cell(np.abs(weighted))
        return sizes * (error / max(float(total(space.comm, sizes.sum())), 1e-300))

    return Projection(signed, absolute, errors)


def _of_one(space: "ProductSpace", n: int, part: Formula, tolerance: float) -> tuple[Floats, float]:
    """The values, and their relative error. The factor's own cubature follows peaks and steps."""
    factor = space.factors[n]
    with together(space.comm):
        found = factor.space.project(section(part, factor.axes, space.landmarks[0]), tolerance)
    error = found.errors(np.ones(())).sum() / max(factor.space.integral(found.absolute), 1e-300)
    return space.grid.lift(n, found.signed.ravel()), float(error)


def _of_several(
    space: "ProductSpace", own: Factors, part: Formula, tolerance: float
) -> tuple[Floats, Floats]:
    """The values by two rules, of which the first is the finer. Cells are cut until they agree."""
    numbers = sorted(own)
    factors = [space.factors[n] for n in numbers]
    region = replace(space.region, ends=np.column_stack(space.bounds))
    # Two rules that both miss a small feature agree.
    wanted = outliers(part, region)
    found, fineness = [_fitted(space, factors, part, 0)[0]], 1
    while True:
        best, lowest, highest = _fitted(space, factors, part, fineness)
        found, seen = [best, found[0]], lowest <= wanted.lowest and highest >= wanted.highest
        gap, size = np.abs(found[0] - found[1]).max(), np.abs(found[0]).max()
        fineness *= 2
        sizes = [len(f.cells) * len(_reference(f, fineness)[1]) for f in factors]
        if (
            (seen and gap <= tolerance * size)
            or math.prod(sizes) > MOST_POINTS
            or max(sizes) > MOST_ALONG
        ):
            break
    if not seen:
        raise InputError(
            f"{part.key}: near {part.where(wanted.points[0])} it has a feature that is too small "
            f"to integrate over {len(factors)} factors. Widen it."
        )
    # The factors that it does not have get an axis of length 1.
    shape = [f.size if n in own else 1 for n, f in enumerate(space.factors)]
    layout, grid = space.layout.resized(shape), space.grid
    tables = [f.values if n in own else None for n, f in enumerate(space.factors)]
    if not own & set(range(grid.split)):
        layout = replace(layout, comm=MPI.COMM_SELF)
    else:
        for n in set(range(grid.split)) - own:
            tables[n] = np.ones((grid.shape[n], 1))
    best, second = (
        layout.apply(tables, each.reshape(-1, *layout.right)[layout.rows]) for each in found
    )
    return best, second


def _fitted(
    space: "ProductSpace", factors: list[Factor], part: Formula, fineness: int
) -> tuple[Floats, float, float]:
    """The nodal values of the best fit, and the least and most that the rule saw.

    Each rank takes a share of the first factor's points.
    """
    seen = [np.inf, np.inf]
    rules = [_rule(factor, fineness) for factor in factors]
    coordinates: list[Floats] = [np.asarray(x) for x in space.landmarks[0]]
    loads, comm = np.zeros([factor.size for factor in factors]), space.comm
    count, rest = len(rules[0][0]), math.prod(len(points) for points, _ in rules[1:])
    with together(comm):
        for batch in list(batches(count, rest, 500_000))[comm.rank :: comm.size]:
            shape = []
            for n, (factor, (points, _)) in enumerate(zip(factors, rules, strict=True)):
                points = points if n else points[batch]
                shape.append(len(points))
                for axis, x in zip(factor.axes, points.T, strict=True):
                    coordinates[axis] = x.reshape(-1, *[1] * (len(factors) - 1 - n))
            values = np.broadcast_to(finite_on_grid(part, coordinates), shape)
            seen = [min(seen[0], values.min()), min(seen[1], -values.max())]
            for n in range(len(factors) - 1, 0, -1):
                values = contract(rules[n][1], values, n)
            first = rules[0][1][:, batch]
            touched = np.flatnonzero(abs(first).sum(1))
            loads[touched] += contract(first[touched], values, 0)
    loads = total(comm, loads)
    for n, factor in enumerate(factors):
        loads = contract(factor.inverse_mass, loads, n)
    lowest, negated = np.min(comm.allgather(seen), axis=0)
    return loads, lowest, -negated


def _reference(factor: Factor, fineness: int) -> tuple[Floats, Floats]:
    """The element's own rule for a fineness of 0; else the next, on each of so many pieces."""
    element = factor.space.element
    if not fineness:
        return element.points, element.weights
    # Factors that are alike get different rules, or a step along their diagonal would hit points.
    local, weights = quadrature(element.dim, 2 * element.degree + 4 + 2 * (factor.axes[0] % 3))
    pieces = subdivision(element.dim, fineness)
    points = (barycentric(local) @ pieces).reshape(-1, element.dim)
    return points, np.tile(weights, len(pieces)) / len(pieces)


def _rule(factor: Factor, fineness: int) -> tuple[Floats, Matrix]:
    """The points, and the matrix from values there to a load."""
    reference, weights = _reference(factor, fineness)
    weights = (factor.cells.measures(reference) * weights).ravel()
    points = factor.cells.points(reference).reshape(len(weights), -1)
    return points, factor.stored(factor.table(reference).T * weights)
