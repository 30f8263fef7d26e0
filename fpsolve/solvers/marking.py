"""From each cell's share of the error to the next mesh."""

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.exchange import Route
from fpsolve.meshing.refinement import refine
from fpsolve.meshing.sharing import balanced
from fpsolve.meshing.triangulation import Triangulation
from fpsolve.parallel import exact_total, maximum


def refine_to_goal(
    mesh: Triangulation, shares: Floats, metric: Floats, degree: int, goal: float, most_cells: float
) -> Triangulation:
    """The smallest mesh that should cut the error to `goal` of itself, or the best that fits.

    A halving divides a cell's share by 2^rate, so the cheapest mesh halves each cell until its
    share is under one threshold. Conformity adds further cuts, so thresholds are tried for real.
    The same shares give the same mesh on any number of ranks.
    """
    rate, shares = 0.9 * (degree + 1) / mesh.dim, np.nan_to_num(shares, nan=0, posinf=1e300)
    comm, best, enough = mesh.comm, mesh, False
    if not (largest := maximum(comm, shares)) > 0:
        return mesh
    shares = np.maximum(shares / largest, 1e-100)
    allowed, heights = goal * exact_total(comm, shares), np.log2(shares) / (rate + 1)

    def levels(threshold: float) -> Floats:
        # The margin keeps cells that are alike by symmetry together, whatever their rounding.
        return np.maximum(np.ceil(heights - threshold + 1e-4), 0)

    def meets_goal(pieces: Floats) -> bool:
        return exact_total(comm, shares * pieces**-rate) <= allowed

    high, low = 0.0, -0.5
    while not meets_goal(2 ** levels(low)):
        low -= 0.5
    # Children stay on their parent's rank, so the parents are shared out by their expected number.
    mesh = balanced(mesh, 2 ** np.minimum(levels(low), 2 * mesh.dim))
    route = Route.to_ranges(comm, len(shares), len(mesh.cells))
    shares, heights = route.forth(shares), route.forth(heights)
    while high - low > 0.05:
        middle = (low + high) / 2
        wanted = np.minimum(levels(middle), 2 * mesh.dim)
        finer, ancestors = mesh, None
        if comm.allreduce((2**wanted).sum()) <= most_cells:
            finer, ancestors = refine(mesh, wanted.astype(np.int64), metric)
        if ancestors is None or finer.cell_count > most_cells:
            low = middle
        elif meets_goal(np.maximum(np.bincount(ancestors), 2 ** levels(middle))):
            low, best, enough = middle, finer, True
        else:
            high, best = middle, best if enough else finer
    return best
