"""What refinement needs to know of a backward solution's value at a start, or at probes."""

import numpy as np

from fpsolve.arrays import Floats, spread
from fpsolve.solvers.network import Network
from fpsolve.solvers.rare import pair_shares

MOST_FOLLOWED = 6  # of the probes; the others are judged by their own cells


def probe_loads(network: Network, probes: Floats) -> tuple[list[Floats], Floats]:
    """The loads of a few of them, and a 1 for each cell that holds any."""
    space = network.space
    held = np.bincount(space.partition.locate(probes)[1], None, len(space.partition.cells)) > 0
    loads = [space.point_load(point) for point in spread(list(probes), MOST_FOLLOWED)]
    return loads, held.astype(float)


def value_shares(
    network: Network, vector: Floats, loads: list[Floats], presence: Floats, relative: bool
) -> Floats:
    """The cells' parts in the errors of a vector's products with the loads.

    `presence` is about how much of any of the loads each cell holds.
    """
    space, generator = network.space, network.generator
    gather = space.numbering.gather
    nodal = gather(vector)
    scale = np.abs(nodal).mean(1) + 1e-300 if relative else 1.0
    shares = presence * np.abs(space.element.finest(nodal)).mean(1) / scale
    for load in loads:
        adjoint, highest = network.adjoint(load)
        size = float(np.log(abs(space.dot(load, vector)))) if relative else 0.0
        # The lower degree's adjoint at a point is all roughness, so this is of the first order.
        shares = shares + pair_shares(generator, nodal, gather(adjoint), size - highest)
    return shares
