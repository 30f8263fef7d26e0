"""Drawing particles from a finite-element density, which stays shared out over the ranks."""

from collections.abc import Callable

import numpy as np

from fpsolve.arrays import Bools, Floats, Ints
from fpsolve.exchange import Route
from fpsolve.meshing.region import uniform_in_simplex
from fpsolve.parallel import Comm, anywhere
from fpsolve.particles.start import Sampler, Uniforms
from fpsolve.spaces.mesh_space import MeshSpace
from fpsolve.spaces.product.space import ProductSpace
from fpsolve.spaces.space import Space

# From this rank's cells or points, and uniform numbers for each: points, and which are accepted.
type Propose = Callable[[Ints, Floats], tuple[Floats, Bools]]


def space_sampler(space: Space, vector: Floats) -> Sampler:
    """Making it is collective, and so is each draw."""
    if isinstance(space, ProductSpace):
        return _at_quadrature_points(space, vector)
    assert isinstance(space, MeshSpace)
    element, cells, dim = space.element, space.partition.cells, space.partition.dim
    nodal = space.numbering.gather(vector)
    highest = np.maximum(nodal.max(1), (nodal @ element.values.T).max(1))
    ceilings = 1.1 * np.maximum(highest, 0) * cells.measures(element.nodes).max(1)

    def propose(chosen: Ints, uniforms: Floats) -> tuple[Floats, Bools]:
        reference = uniform_in_simplex(uniforms[:, None, :dim])
        values = np.vecdot(element.values_at(reference[:, 0]), nodal[chosen])
        heights = values * cells[chosen].measures(reference)[:, 0]
        accepted = uniforms[:, dim] * ceilings[chosen] < heights
        return cells[chosen].points(reference)[:, 0], accepted

    return _across_ranks(space.comm, ceilings, propose, dim, dim + 2)


def _at_quadrature_points(space: ProductSpace, vector: Floats) -> Sampler:
    """A point's value costs too much here. The rule gives every slow mode its right weight, and
    diffusion wipes out the rest within a few steps.
    """
    grid, weights = space.grid, space.grid.outer([factor.weights for factor in space.factors])
    first = grid.rows.start * np.prod(grid.right)

    def propose(chosen: Ints, _: Floats) -> tuple[Floats, Bools]:
        rows = np.unravel_index(first + chosen, grid.shape)
        points = np.hstack([f.points[own] for f, own in zip(space.factors, rows, strict=True)])
        return points, np.ones(len(points), bool)

    masses = np.maximum(space.values(vector) * weights, 0).ravel()
    return _across_ranks(space.comm, masses, propose, space.equation.dim, 2)


def _across_ranks(comm: Comm, weights: Floats, propose: Propose, dim: int, needs: int) -> Sampler:
    """A particle's first number picks an item by its weight, and the rank with that proposes."""
    below = weights.cumsum()
    ends = np.cumsum([0.0, *comm.allgather(below[-1] if len(below) else 0.0)])

    def sample(particles: Ints, uniforms: Uniforms) -> Floats:
        points, waiting = np.empty((len(particles), dim)), np.ones(len(particles), bool)
        attempt = 0
        while anywhere(comm, waiting):
            numbers = uniforms(particles[waiting], attempt, needs + needs % 2)
            route = Route(comm, np.searchsorted(ends[1:], numbers[:, 0] * ends[-1]))
            numbers = route.forth(numbers)
            chosen = np.searchsorted(below[:-1], numbers[:, 0] * ends[-1] - ends[comm.rank])
            proposed, accepted = np.empty((0, dim)), np.empty(0, bool)
            if len(chosen):
                proposed, accepted = propose(chosen, numbers[:, 1:])
            points[waiting] = route.back(proposed)
            waiting[waiting] = ~route.back(accepted)
            attempt += 1
        return points

    return sample
