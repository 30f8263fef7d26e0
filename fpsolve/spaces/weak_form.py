"""Cell matrices of the conservative weak form, as dense products of Basix's tables.

    (dq/dt, w) + (D grad q - v q, grad w) + (k q, w) = 0        M dq/dt + K q = 0

The test function w = 1 shows that only k changes the mass, and walls with no flux need no term.
"""

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.meshing.cells import Cells, determinant, transform
from fpsolve.meshing.cut import Cut
from fpsolve.problem.equation import Equation
from fpsolve.spaces import coefficients
from fpsolve.spaces.element import Element

MOST_PECLET = 30.0  # above the ceiling: the most that the energy changes between nodes, over D
DAMPING = float(__import__("os").environ.get("DAMP", 0.3))


def cell_matrices(
    equation: Equation,
    element: Element,
    cells: Cells,
    mass: float | Floats,
    stiffness: float,
    ceiling: float = np.inf,
    cut: Cut | None = None,
) -> Floats:
    """mass * M + stiffness * K on each cell, but for k: (cells, test nodes, trial nodes).

    `mass` may differ between the quadrature points. The density must be negligible wherever the
    landscape is above `ceiling`, and near the `cut`.
    """
    count, size, points = len(cells), element.size, cells.points(element.points)
    jacobians = cells.jacobians(element.points)
    measures, inverses = np.abs(determinant(jacobians)), np.linalg.inv(jacobians)
    weights = measures * element.weights
    velocity = coefficients.velocity(equation, element, cells, points, inverses)
    boost = _tame(equation, element, cells, points, velocity, ceiling, cut)

    # The terms with the trial function's value: the mass, and the drift in reference coordinates.
    flow = transform(velocity, inverses.swapaxes(-1, -2))
    factors = np.empty((*weights.shape, cells.dim + 1))
    factors[..., :-1], factors[..., -1] = -stiffness * flow, mass
    tests = (factors * weights[..., None]).swapaxes(0, 1) @ element.slopes_and_values
    matrices = (tests.reshape(len(tests), -1).T @ element.values).reshape(count, size, size)

    metric = inverses @ coefficients.diffusion(equation, points) @ inverses.swapaxes(-1, -2)
    # In a straight cell, diffusion is a sum of a few reference matrices, if one D serves it all.
    varying = (np.ptp(boost, axis=1) > 0) | (metric.shape[1] > 1)
    constant = metric[:, 0] * np.where(varying, 0, measures[:, 0] * boost[:, 0])[:, None, None]
    flat = matrices.reshape(count, -1)
    flat += stiffness * constant.reshape(count, -1) @ element.laplacians
    if varying.any():
        scaled = metric[varying] * (stiffness * weights * boost)[varying, :, None, None]
        slopes = element.slopes.reshape(-1, size)
        matrices[varying] += slopes.T @ (scaled @ element.slopes).reshape(-1, *slopes.shape)
    if not equation.descends:
        damping = _damping(element, flow, metric) * measures.mean(1)
        flat += np.outer(stiffness * damping, element.roughness)
    return matrices


def _tame(
    equation: Equation,
    element: Element,
    cells: Cells,
    points: Floats,
    velocity: Floats,
    ceiling: float,
    cut: Cut | None,
) -> Floats:
    """A steep wall in a coarse cell makes Galerkin's method unstable.

    Where no mass can get to, this limits the velocity, and returns factors for D, as upwinding would.
    """
    if (landscape := equation.landscape) is None:
        return np.ones(points.shape[:2])
    if equation.isotropic is not None:
        slopes = velocity / equation.isotropic
    else:
        slopes = landscape.energy.gradient(points) / landscape.temperature
    peclet = np.abs(slopes @ cells.spans.swapaxes(1, 2)).max(-1) / element.degree
    steep = peclet > 3
    steep[steep] = landscape.energy(points[steep]) > ceiling
    velocity[steep] *= np.minimum(1, MOST_PECLET / peclet[steep])[:, None]
    boost = np.where(steep, np.minimum(peclet, MOST_PECLET) / 3, 1)
    if cut is not None and cut.open.any():  # the same holds for the thin layer at a false wall
        boost = np.where(~steep & cut.outflow(points, velocity), np.maximum(peclet, 1), boost)
    boost[steep.all(1)] = boost[steep.all(1)].max(1, keepdims=True)
    return boost


def _damping(element: Element, flow: Floats, metric: Floats) -> Floats:
    """A diffusion for each cell's highest degree alone, where D is too weak to damp it.

    It conserves mass, and a smooth density hardly feels it: this is local projection stabilisation.
    """
    weakest = np.linalg.eigvalsh(metric.mean(1))[:, 0]
    return np.maximum(DAMPING * np.abs(flow).max((1, 2)) / element.degree - weakest, 0)
