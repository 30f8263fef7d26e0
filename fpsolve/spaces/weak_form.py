"""Cell matrices of the conservative weak form, as dense products of Basix's tables.

    (dq/dt, v) + (D grad q - b q, grad v) = 0        M dq/dt + K q = 0

The test function v = 1 shows that mass is conserved, and walls with no flux need no term.
"""

import numpy as np

from fpsolve.arrays import Bools, Floats
from fpsolve.meshing.cells import Cells, determinant, transform
from fpsolve.meshing.cut import Cut
from fpsolve.meshing.rules import changes_sign
from fpsolve.problem.problem import Equation
from fpsolve.spaces.element import Element

MOST_PECLET = 30.0  # above the ceiling: the most that the energy changes between nodes, over D


def cell_matrices(
    equation: Equation,
    element: Element,
    cells: Cells,
    mass: float,
    stiffness: float,
    ceiling: float = np.inf,
    cut: Cut | None = None,
) -> Floats:
    """mass * M + stiffness * K on each cell: (cells, test nodes, trial nodes).

    The density must be negligible wherever the energy is above `ceiling`, and near the `cut`.
    """
    count, size, points = len(cells), element.size, cells.points(element.points)
    jacobians = cells.jacobians(element.points)
    measures, inverses = np.abs(determinant(jacobians)), np.linalg.inv(jacobians)
    weights, drift = measures * element.weights, _drift(equation, element, cells, points, inverses)

    # A steep wall in a coarse cell makes Galerkin's method unstable. Where no mass can get to,
    # the drift is limited and diffusion is added, as upwinding would.
    peclet = np.abs(drift @ cells.spans.swapaxes(1, 2)).max(-1) / (
        equation.diffusion * element.degree
    )
    steep = peclet > 3
    steep[steep] = equation.energy(points[steep]) > ceiling
    drift[steep] *= np.minimum(1, MOST_PECLET / peclet[steep])[:, None]
    boost = np.where(steep, np.minimum(peclet, MOST_PECLET) / 3, 1)
    if cut is not None and cut.open.any():  # the same holds for the thin layer at a false wall
        boost = np.where(~steep & cut.outflow(points, drift), np.maximum(peclet, 1), boost)

    # The terms with the trial function's value: the mass, and the drift in reference coordinates.
    factors = np.full((*weights.shape, cells.dim + 1), float(mass))
    factors[..., :-1] = -stiffness * transform(drift, inverses.swapaxes(-1, -2))
    tests = (factors * weights[..., None]).swapaxes(0, 1) @ element.slopes_and_values
    matrices = (tests.reshape(len(tests), -1).T @ element.values).reshape(count, size, size)

    metric = stiffness * equation.diffusion * inverses @ inverses.swapaxes(-1, -2)
    # In a straight cell, diffusion is a sum of a few reference matrices, if one D serves it all.
    boost[steep.all(1)] = boost[steep.all(1)].max(1, keepdims=True)
    varying = (np.ptp(boost, axis=1) > 0) | (cells.bulges is not None)
    constant = metric[:, 0] * np.where(varying, 0, measures[:, 0] * boost[:, 0])[:, None, None]
    matrices += (constant.reshape(count, -1) @ element.laplacians).reshape(matrices.shape)
    fluxes = (metric[varying] * (weights * boost)[varying, :, None, None]) @ element.slopes
    slopes = element.slopes.reshape(-1, size)
    matrices[varying] += slopes.T @ fluxes.reshape(-1, *slopes.shape)
    return matrices


def kinked_cells(equation: Equation, element: Element, cells: Cells) -> Bools:
    """Those that a kink of the energy crosses."""
    kinked = np.zeros(len(cells), bool)
    for seam in equation.energy.seams:
        kinked |= changes_sign(seam(cells.points(np.vstack([element.nodes, element.points]))))
    return kinked


def _drift(
    equation: Equation, element: Element, cells: Cells, points: Floats, inverses: Floats
) -> Floats:
    drift = equation.drift(points)
    if not equation.energy.seams:
        return drift
    # Quadrature would weigh the two sides of a kink wrongly, which shifts all the density on one
    # side. The gradient of the energy's interpolant errs only in the cell itself.
    kinked = kinked_cells(equation, element, cells)
    nodal = equation.energy(cells[kinked].points(element.nodes))
    with np.errstate(invalid="ignore"):
        slopes = np.tensordot(nodal - nodal[:, :1], element.slopes, (1, 2))
        smoothed = -transform(slopes, inverses[kinked])
    drift[kinked] = np.where(np.isfinite(smoothed), smoothed, drift[kinked])
    return drift
