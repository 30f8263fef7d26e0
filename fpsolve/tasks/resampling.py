"""Drawing particles from a finite-element density."""

import numpy as np

from fpsolve.arrays import Bools, Floats, Ints
from fpsolve.meshing.region import uniform_in_simplex
from fpsolve.parallel import total
from fpsolve.particles.start import Sampler, Uniforms, by_rejection
from fpsolve.spaces.mesh_space import MeshSpace
from fpsolve.spaces.product.space import ProductSpace
from fpsolve.spaces.space import Space


def space_sampler(space: Space, vector: Floats) -> Sampler:
    """Making it is collective; each rank then has the whole density, and draws by itself."""
    if isinstance(space, ProductSpace):
        return _at_quadrature_points(space, vector)
    assert isinstance(space, MeshSpace)
    element, cells, dim = space.element, space.partition.whole.geometry, space.partition.dim
    nodal = np.zeros((len(cells), element.size))
    nodal[space.partition.numbers] = space.numbering.gather(vector)
    nodal = total(space.comm, nodal)
    highest = np.maximum(nodal.max(1), (nodal @ element.values.T).max(1))
    ceilings = 1.1 * np.maximum(highest, 0) * cells.measures(element.nodes).max(1)
    below = ceilings.cumsum()

    def propose(uniforms: Floats) -> tuple[Floats, Bools]:
        chosen = np.searchsorted(below, uniforms[:, dim] * below[-1])
        reference = uniform_in_simplex(uniforms[:, None, :dim])
        values = np.vecdot(element.values_at(reference[:, 0]), nodal[chosen])
        heights = values * cells[chosen].measures(reference)[:, 0]
        accepted = uniforms[:, dim + 1] * ceilings[chosen] < heights
        return cells[chosen].points(reference)[:, 0], accepted

    return by_rejection(propose, dim, dim + 2)


def _at_quadrature_points(space: ProductSpace, vector: Floats) -> Sampler:
    """A point's value costs too much here. The rule gives every slow mode its right weight, and
    diffusion wipes out the rest within a few steps.
    """
    weights = space.grid.outer([factor.weights for factor in space.factors])
    below = np.maximum(space.grid.gathered(space.values(vector) * weights), 0).cumsum()

    def sample(particles: Ints, uniforms: Uniforms) -> Floats:
        chosen = np.searchsorted(below, uniforms(particles, 0, 2)[:, 0] * below[-1])
        rows = np.unravel_index(chosen, space.grid.shape)
        return np.hstack([f.points[own] for f, own in zip(space.factors, rows, strict=True)])

    return sample
