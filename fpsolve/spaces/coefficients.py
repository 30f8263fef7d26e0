"""An equation's coefficients at the quadrature points, also where a step or kink crosses a cell."""

from collections.abc import Sequence

import numpy as np

from fpsolve.arrays import Bools, Floats
from fpsolve.meshing.cells import Cells, subdivision, transform
from fpsolve.meshing.patches import Patches
from fpsolve.meshing.rules import changes_sign, rules
from fpsolve.problem.equation import Equation
from fpsolve.problem.formula import Formula, Stack
from fpsolve.spaces.element import Element


def crossed_cells(seams: Sequence[Formula], element: Element, cells: Cells) -> Bools:
    crossed = np.zeros(len(cells), bool)
    if seams := [seam for seam in seams if not seam.uniform]:
        points = cells.points(np.vstack([element.nodes, element.points]))
        for seam in seams:
            crossed |= changes_sign(seam(points))
    return crossed


def velocity(
    equation: Equation, element: Element, cells: Cells, points: Floats, inverses: Floats
) -> Floats:
    """v at `points`, the cells' quadrature points, where the Jacobians have these `inverses`."""
    if equation.energy.constant is not None:
        return sampled(equation.rest, element, cells, points)
    pull = _energy_gradient(equation.energy, element, cells, points, inverses)
    if equation.kT is not None:
        pull = np.matvec(diffusion(equation, points), pull) / equation.kT
    return -pull if equation.rest.zero else sampled(equation.rest, element, cells, points) - pull


def diffusion(equation: Equation, points: Floats) -> Floats:
    """D at the points, or one matrix if it is the same everywhere."""
    return equation.diffusion.finite(np.zeros(equation.dim) if equation.additive else points)


def sampled(stack: Stack, element: Element, cells: Cells, points: Floats) -> Floats:
    """The values; or, in a cell that a seam crosses, those of the polynomial that fits best.

    Quadrature alone would misplace a step by a part of the cell, at every degree alike.
    """
    values = stack.finite(points)
    seams = list({s.root: s for each in stack for s in each.seams if not s.uniform}.values())
    rows = np.flatnonzero(crossed_cells(seams, element, cells))
    if not len(rows):
        return values
    # Halved edges show a curved seam that bulges in between two vertices.
    pieces, dim = subdivision(cells.dim, 2), cells.dim
    owners, whole = np.arange(len(rows)).repeat(len(pieces)), cells[rows]
    fractions = np.full(len(owners), 1 / len(pieces))
    patches = Patches(whole, owners, np.tile(pieces, (len(rows), 1, 1)), fractions)
    loads = np.zeros((len(rows), element.size, values.shape[-1]))
    for rule in rules(patches, element.degree + 3, seams):
        here = owners[rule.patches]
        weights = rule.weights / whole[here].measures(rule.reference)
        table = element.values_at(rule.reference.reshape(-1, dim)).reshape(*weights.shape, -1)
        weighted = stack.finite(rule.points) * weights[..., None]
        np.add.at(loads, here, table.swapaxes(1, 2) @ weighted)
    values[rows] = (element.projector / element.weights[:, None]) @ loads
    return values


def _energy_gradient(
    energy: Formula, element: Element, cells: Cells, points: Floats, inverses: Floats
) -> Floats:
    """Quadrature would weigh the two sides of a kink, or a table's roughness, wrongly.

    That shifts all the density on one side. The gradient of the energy's interpolant errs only in
    the cell itself.
    """
    rough = crossed_cells(energy.seams, element, cells) | energy.tabulated
    if energy.tabulated:
        gradient = np.zeros_like(points)
    else:
        gradient = energy.require_finite(energy.gradient(points), points, "its gradient")
    if rough.any():
        nodal = energy(cells[rough].points(element.nodes))
        with np.errstate(invalid="ignore"):
            slopes = np.tensordot(nodal - nodal[:, :1], element.slopes, (1, 2))
            smoothed = transform(slopes, inverses[rough])
        gradient[rough] = np.where(np.isfinite(smoothed), smoothed, gradient[rough])
    return gradient
