"""Cell matrices of the conservative weak form, as dense products of Basix's tables.

    (dq/dt, v) + (D grad q - b q, grad v) = 0        M dq/dt + K q = 0

The test function v = 1 shows that mass is conserved, and walls with no flux need no term.
"""

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.meshing.cells import Cells, determinant
from fpsolve.problem.problem import Equation
from fpsolve.spaces.element import Element


def cell_matrices(
    equation: Equation, element: Element, cells: Cells, mass: float, stiffness: float
) -> Floats:
    """mass * M + stiffness * K on each cell: (cells, test nodes, trial nodes)."""
    count, size = len(cells), element.size
    jacobians = cells.jacobians(element.points)
    measures, inverses = np.abs(determinant(jacobians)), np.linalg.inv(jacobians)
    weights = measures * element.weights

    # The terms with the trial function's value: the mass, and the drift in reference coordinates.
    velocity = _reference_drift(equation, element, cells, inverses)
    factors = np.concatenate([-stiffness * velocity, np.full((*weights.shape, 1), mass)], axis=-1)
    tables = np.concatenate([element.slopes, element.values[:, None]], axis=1)
    tests = (factors * weights[..., None]).swapaxes(0, 1) @ tables
    matrices = (tests.reshape(len(tables), -1).T @ element.values).reshape(count, size, size)

    metric = stiffness * equation.diffusion * inverses @ inverses.swapaxes(-1, -2)
    if cells.bulges is None:
        constant = (metric * measures[..., None, None]).reshape(count, -1)
        return matrices + (constant @ element.laplacians).reshape(matrices.shape)
    fluxes = (metric * weights[..., None, None]) @ element.slopes
    return matrices + element.slopes.reshape(-1, size).T @ fluxes.reshape(count, -1, size)


def _reference_drift(
    equation: Equation, element: Element, cells: Cells, inverses: Floats
) -> Floats:
    drift = equation.drift(cells.points(element.points))
    if equation.energy.seams:
        # Quadrature would weigh the two sides of a kink wrongly, which shifts all the density on
        # one side. The gradient of the energy's interpolant errs only in the cell itself.
        nodal = equation.energy(cells.points(element.nodes))
        with np.errstate(invalid="ignore"):
            slopes = np.tensordot(nodal - nodal[:, :1], element.slopes, (1, 2))
            drift = np.where(np.isfinite(slopes), -np.vecmat(slopes, inverses), drift)
    return sum(
        (inverses[..., i] * drift[..., i, None] for i in range(cells.dim)), start=np.zeros(1)
    )
