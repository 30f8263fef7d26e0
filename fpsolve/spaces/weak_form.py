"""Cell matrices of the conservative weak form, as dense products of Basix's tables.

    (dq/dt, w) + (D grad q - v q, grad w) + (k q, w) = 0        M dq/dt + K q = 0

The test function w = 1 shows that only k changes the mass, and walls with no flux need no term.
"""

import numpy as np

from fpsolve.arrays import Floats, Ints
from fpsolve.meshing.cells import Cells, determinant, transform
from fpsolve.meshing.cut import Cut
from fpsolve.problem.equation import Equation
from fpsolve.spaces import coefficients
from fpsolve.spaces.element import Element

MOST_PECLET = 30.0  # above the ceiling: the most that the energy changes between nodes, over D
DAMPING = 0.05  # of what upwinding would add; more costs accuracy


class Batch:
    """Some of a rank's cells, with their geometry at the quadrature points."""

    def __init__(self, element: Element, numbers: Ints, cells: Cells) -> None:
        self.element, self.numbers, self.cells = element, numbers, cells
        self.points, jacobians = cells.points(element.points), cells.jacobians(element.points)
        self.measures, self.inverses = np.abs(determinant(jacobians)), np.linalg.inv(jacobians)
        self.weights = self.measures * element.weights


class Form:
    """K on a batch of cells, as coefficients in their reference coordinates.

    The density must be negligible wherever the landscape is above `ceiling`, and near the `cut`.
    """

    def __init__(
        self,
        equation: Equation,
        batch: Batch,
        killing: Floats | float,
        ceiling: float,
        cut: Cut | None,
    ) -> None:
        element, cells, points, inverses = batch.element, batch.cells, batch.points, batch.inverses
        velocity = coefficients.velocity(equation, element, cells, points, inverses)
        self._batch, self._killing = batch, killing
        self._boost = _tame(equation, element, cells, points, velocity, ceiling, cut)
        self._flow = transform(velocity, inverses.swapaxes(-1, -2))
        diffusion = coefficients.diffusion(equation, points)
        self._metric = inverses @ diffusion @ inverses.swapaxes(-1, -2)
        self._damping = None
        if not equation.descends:
            self._damping = _damping(element, self._flow, self._metric) * batch.measures.mean(1)

    def matrices(self, mass: float, stiffness: float) -> Floats:
        """mass * M + stiffness * K on each cell: (cells, test nodes, trial nodes)."""
        batch, element, metric, boost = self._batch, self._batch.element, self._metric, self._boost
        count, size = len(batch.cells), element.size
        # The terms with the trial function's value: the drift, the mass and the killing.
        factors = np.empty((*batch.weights.shape, element.dim + 1))
        factors[..., :-1] = -stiffness * self._flow
        factors[..., -1] = mass + stiffness * self._killing
        tests = (factors * batch.weights[..., None]).swapaxes(0, 1) @ element.slopes_and_values
        flat = (tests.reshape(len(tests), -1).T @ element.values).reshape(count, -1)

        # In a straight cell, diffusion is a sum of a few reference matrices, if one D serves it.
        varying = (np.ptp(boost, axis=1) > 0) | (metric.shape[1] > 1)
        scales = np.where(varying, 0, stiffness * batch.measures[:, 0] * boost[:, 0])
        flat += (metric[:, 0].reshape(count, -1) * scales[:, None]) @ element.laplacians
        if varying.any():
            scaled = metric[varying] * (stiffness * batch.weights * boost)[varying, :, None, None]
            slopes = element.slopes.reshape(-1, size)
            fluxes = (scaled @ element.slopes).reshape(-1, *slopes.shape)
            flat[varying] += (slopes.T @ fluxes).reshape(-1, size * size)
        if self._damping is not None and (damped := self._damping > 0).any():
            flat[damped] += np.outer(stiffness * self._damping[damped], element.roughness)
        return flat.reshape(count, size, size)

    def product(self, nodal: Floats) -> Floats:
        """The same K times each cell's nodal values, at a small part of the matrices' cost."""
        element, weights = self._batch.element, self._batch.weights
        slopes = element.slopes.reshape(-1, element.size)
        values = nodal @ element.values.T * weights
        boosted = (weights * self._boost)[..., None]
        gradients = (nodal @ slopes.T).reshape(self._flow.shape) * boosted
        fluxes = transform(gradients, self._metric) - self._flow * values[..., None]
        result = fluxes.reshape(len(nodal), -1) @ slopes
        if np.ndim(self._killing):
            result += (self._killing * values) @ element.values
        if self._damping is not None:
            result += self._damping[:, None] * nodal @ element.roughness
        return result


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

    Where no mass gets to, this limits the velocity and returns factors for D, as upwinding would.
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
    fastest = np.abs(flow).reshape(len(flow), -1).max(1)
    return np.maximum(DAMPING * fastest / element.degree - weakest, 0)
