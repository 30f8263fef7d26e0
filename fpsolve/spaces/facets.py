"""The weak form's terms on the facets through which mass leaves.

An absorbing wall is imposed weakly, by Nitsche's method. Its flux, with the outward normal n, is

    (max(v.n, 0) + penalty n.D.n) q - n.D grad q,

so where there is no noise across a wall it takes only what flows out. The same flux is what the
equation loses, which closes the balance of mass.
"""

from functools import cache

import numpy as np

from fpsolve.arrays import Floats, Ints
from fpsolve.meshing.cells import (
    Cells,
    barycentric,
    barycentric_slopes,
    corners,
    determinant,
    facet_corners,
    quadrature,
)
from fpsolve.problem.equation import Equation
from fpsolve.problem.walls import Wall
from fpsolve.spaces import coefficients
from fpsolve.spaces.element import Element


class Facets:
    """Those that lie `opposite` a vertex of each of the `cells`."""

    def __init__(self, element: Element, cells: Cells, opposite: Ints) -> None:
        reference, weights, values, slopes = _tables(element)
        self._opposite, self._values, self._slopes = opposite, values, slopes
        self.reference = reference[opposite]
        self.points = cells.points(self.reference)
        jacobians = cells.jacobians(self.reference)
        self._inverses = np.linalg.inv(jacobians)
        inward = np.vecmat(barycentric_slopes(cells.dim)[opposite, None], self._inverses)
        self._closeness = np.linalg.norm(inward, axis=-1)  # 1 / the cell's height
        self.normals = -inward / self._closeness[..., None]
        self.weights = weights * self._closeness * np.abs(determinant(jacobians))
        # A hair inside, a coefficient with a step on the wall has the value that counts.
        self._inside = cells.points(self.reference + 1e-13 * (0.25 - self.reference))
        # Twice the constant of the trace inequality, for each facet that the cell may have here.
        degree, dim = element.degree, element.dim
        self.penalties = 2 * (dim + 1) * degree * (degree + dim - 1) * self._closeness

    @property
    def values(self) -> Floats:
        """Of the basis: (facets, points, nodes)."""
        return self._values[self._opposite]

    @property
    def slopes(self) -> Floats:
        """In reference coordinates: (facets, points, axes, nodes)."""
        return self._slopes[self._opposite]

    def matrices(
        self, equation: Equation, wall: Wall | None, tilt: tuple[Floats, Floats] | None = None
    ) -> Floats:
        """(facets, test nodes, trial nodes); with no wall, for a cut that lets the drift out.

        With a `tilt`, they are those of the weighted form: it has the weights at the points, and a
        factor for the penalty, which a steep weight needs.
        """
        weights, stiffer = tilt or (1.0, 1.0)
        speeds = np.vecdot(equation.velocity(self._inside), self.normals)
        outflow = np.maximum(np.nan_to_num(speeds, posinf=0), 0) * (tilt is None)
        conormals = np.matvec(coefficients.diffusion(equation, self.points), self.normals)
        across = np.vecdot(conormals, self.normals)
        values = self.values
        tests = values.swapaxes(1, 2) * (self.weights * weights)[:, None]
        if wall is None:
            return tests * outflow[:, None] @ values
        if wall.rate is not None:
            rates = wall.rate.require_finite(wall.rate(self.points), self.points)
            silent = (across * self._closeness <= 1e-12 * outflow) & (rates > 0)
            return tests * np.where(silent, outflow, rates)[:, None] @ values
        penalty = self.penalties * across * stiffer
        directions = np.matvec(self._inverses, conormals)
        fluxes = tests @ np.vecmat(directions, self.slopes)
        return tests * (outflow + penalty)[:, None] @ values - fluxes - fluxes.swapaxes(1, 2)


@cache
def _tables(element: Element) -> tuple[Floats, Floats, Floats, Floats]:
    """For each facet of the reference simplex: points; weights; the basis and its slopes there."""
    dim = element.dim
    local, weights = quadrature(dim - 1, 2 * element.degree + 2)
    reference = barycentric(local) @ corners(dim)[facet_corners(dim)]
    values = np.array([element.values_at(points) for points in reference])
    return reference, weights, values, np.array([element.slopes_at(points) for points in reference])
