"""Lagrange elements on the reference simplex, and their tables."""

import math
from functools import cache, cached_property

import basix
import basix.ufl
import numpy as np

from fpsolve.arrays import Floats
from fpsolve.meshing.cells import CELL_TYPES, corners, edges, quadrature


class Element:
    """The nodes inside the cell come last, after the `shared` ones on its facets."""

    def __init__(self, dim: int, degree: int, equispaced: bool) -> None:
        variant = (
            basix.LagrangeVariant.equispaced if equispaced else basix.LagrangeVariant.gll_warped
        )
        self.dim, self.degree = dim, degree
        self.ufl = basix.ufl.element("Lagrange", CELL_TYPES[dim], degree, lagrange_variant=variant)
        self._basix = self.ufl.basix_element
        self.nodes: Floats = self._basix.points
        self.size = len(self.nodes)
        self.shared = self.size - len(self._basix.entity_dofs[dim][0])
        # Exact for the weak form with a cubic drift; but in 3D, rules above 15 are far larger.
        extra = 1 if dim == 3 and degree > 6 else 2
        self.points, self.weights = quadrature(dim, 2 * degree + extra)

    def values_at(self, points: Floats) -> Floats:
        """(points, nodes)."""
        return self._basix.tabulate(0, np.ascontiguousarray(points))[0, :, :, 0]

    def slopes_at(self, points: Floats) -> Floats:
        """(points, axes, nodes)."""
        slopes = self._basix.tabulate(1, np.ascontiguousarray(points))[1:, :, :, 0]
        return np.ascontiguousarray(slopes.swapaxes(0, 1))

    @cached_property
    def values(self) -> Floats:
        return self.values_at(self.points)

    @cached_property
    def slopes(self) -> Floats:
        return self.slopes_at(self.points)

    @cached_property
    def slopes_and_values(self) -> Floats:
        return np.concatenate([self.slopes, self.values[:, None]], axis=1)

    @cached_property
    def mass(self) -> Floats:
        return self.values.T * self.weights @ self.values

    @cached_property
    def projector(self) -> Floats:
        """Values at the quadrature points, times this, are the nodal values of the best fit."""
        return np.linalg.solve(self.mass, self.values.T * self.weights).T

    @cached_property
    def modes(self) -> list[Floats]:
        """For each degree, the same for the coefficients of its orthonormal polynomials."""
        kind, cell = basix.PolynomialType.legendre, CELL_TYPES[self.dim]
        table = basix.tabulate_polynomials(kind, cell, self.degree, self.points) * self.weights
        counts = [math.comb(degree + self.dim, self.dim) for degree in range(self.degree)]
        return np.split(table.T, counts, axis=1)

    def finest(self, nodal: Floats) -> Floats:
        """The part of each function that is of the top degree, as nodal values too."""
        return nodal @ self._top_degree

    @cached_property
    def _top_degree(self) -> Floats:
        coefficients = self.values.T @ self.modes[-1]
        return coefficients @ (self.modes[-1] / self.weights[:, None]).T @ self.projector

    @cached_property
    def laplacians(self) -> Floats:
        """The integrals of d_a phi_i d_b phi_j, as rows (a, b) and columns (i, j)."""
        weighted = self.slopes * self.weights[:, None, None]
        products = np.tensordot(weighted, self.slopes, (0, 0))
        return products.transpose(0, 2, 1, 3).reshape(self.dim**2, -1)

    @cached_property
    def roughness(self) -> Floats:
        """The integrals of products of the slopes along the edges, in their top degree alone."""
        along = np.diff(corners(self.dim)[edges(self.dim)], axis=1)[:, 0] @ self.slopes
        highest = np.tensordot(self.modes[-2], along, (0, 0)).reshape(-1, self.size)
        return highest.T @ highest * 2 / (self.dim + 1)


@cache
def lagrange(dim: int, degree: int, equispaced: bool = False) -> Element:
    return Element(dim, degree, equispaced)
