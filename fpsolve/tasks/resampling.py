"""Drawing particles from a finite-element density."""

import numpy as np

from fpsolve.arrays import Bools, Floats
from fpsolve.meshing.region import uniform_in_simplex
from fpsolve.parallel import total
from fpsolve.particles.start import Sampler, by_rejection
from fpsolve.spaces.space import Space


def space_sampler(space: Space, vector: Floats) -> Sampler:
    """Making it is collective; each rank then has the whole density, and draws by itself."""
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
