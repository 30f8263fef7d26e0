"""Integrals of points and formulas against a space's basis."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.errors import InputError
from fpsolve.meshing.cells import quadrature
from fpsolve.meshing.cubature import integrate
from fpsolve.meshing.patches import batches
from fpsolve.meshing.rules import rules
from fpsolve.parallel import together, total
from fpsolve.problem.formula import Formula
from fpsolve.problem.initial import NO_MASS, require_density
from fpsolve.problem.problem import Start
from fpsolve.spaces.space import Inspect, Projection, Space

if TYPE_CHECKING:
    from fpsolve.spaces.mesh_space import MeshSpace

HIGHEST_RULE = {1: 60, 2: 30, 3: 15}  # beyond these, rules have several times as many points


@dataclass(frozen=True, eq=False)
class StartLoad:
    vector: Floats  # with mass 1
    errors: Floats  # of that mass in each cell
    highest_energy: float  # where there is mass to speak of


def start_load(space: Space, start: Start | None, tolerance: float) -> StartLoad:
    """With no start, the load is zero."""
    landscape, errors = space.equation.landscape, np.zeros(len(space.cell_volumes))
    heights = [-np.inf]
    if start is None:
        return StartLoad(0 * space.ones, errors, np.inf)

    def climb(points: Floats) -> None:
        if landscape is not None:
            heights.append(landscape.energy(points).max(initial=-np.inf))

    def check(points: Floats, shares: Floats) -> None:
        assert isinstance(start, Formula)
        require_density(start, points)
        climb(points[shares > 1e-4 * tolerance])

    if isinstance(start, Formula):
        found = space.project(start, tolerance, check)
        vector, errors = space.load(found.signed), found.errors(np.ones(()))
    else:
        vector = space.point_load(start)
        climb(start[None])
    for home in space.equation.homes:
        climb(home[None])
    mass = float(total(space.comm, vector.sum()))
    if not 1e-280 < mass < np.inf:
        raise InputError(NO_MASS)
    highest = np.max(space.comm.allgather(np.nan_to_num(heights, nan=np.inf, posinf=np.inf).max()))
    return StartLoad(vector / mass, errors / mass, float(highest))


def project(
    space: "MeshSpace", formula: Formula, tolerance: float, inspect: Inspect | None
) -> Projection:
    """With cells subdivided where the formula has a peak or a step."""
    element, cells = space.element, space.partition.cells
    degree = min(max(2 * element.degree + 2, 8), HIGHEST_RULE[cells.dim])
    if cells.dim == 1:  # two rules may agree by chance on half a peak, and digits are cheap here
        tolerance = np.clip(1e-11, tolerance / 30, tolerance)
    found = integrate(formula, cells, degree, tolerance, space.comm)
    size = max(float(total(space.comm, np.abs(found.integrals).sum())), 1e-300)
    loads = np.zeros((len(cells), 2, element.size))
    shared_table = element.values_at(quadrature(cells.dim, degree)[0])
    with together(space.comm):
        for rule in rules(found.patches, degree, formula.seams):
            values = formula(rule.points)
            if inspect is not None:
                inspect(rule.points, values * rule.weights / size)
            weighted = np.stack([values, np.abs(values)], axis=1) * rule.weights[:, None]
            owners = found.patches.owners[rule.patches]
            if rule.reference.ndim == 2:
                loads[owners] = np.tensordot(weighted, shared_table, 1)
                continue
            for batch in batches(len(owners), values.shape[1] * element.size, 1_000_000):
                reference = rule.reference[batch]
                table = element.values_at(reference.reshape(-1, cells.dim))
                table = table.reshape(*reference.shape[:2], -1)
                np.add.at(loads, owners[batch], weighted[batch] @ table)
    errors = np.bincount(found.patches.owners, found.errors, len(cells))
    signed, absolute = loads.swapaxes(0, 1) @ element.projector.T / space.weights
    if all(space.comm.allgather(np.array_equal(loads[:, 0], loads[:, 1]))):
        absolute = signed
    return Projection(
        signed, absolute, lambda values: errors * np.abs(np.atleast_2d(values)).max(1)
    )
