"""Finding features so narrow that they fall between a cell's vertices or quadrature points."""

import numpy as np

from fpsolve.arrays import Bools, Floats
from fpsolve.meshing.cells import Cells, corners, quadrature
from fpsolve.meshing.patches import Patches, batches
from fpsolve.meshing.rules import changes_sign
from fpsolve.problem.formula import Formula
from fpsolve.problem.separation import is_polynomial

MOST_PATCHES = 2000  # followed at each level of the search, in each batch of cells
HALVINGS = 36  # of a cell along each axis, at most
RESOLVING_HALVINGS = 5  # enough for a feature that is seen; a singularity would ask for ever more


def hidden_features(energy: Formula, cells: Cells, seen_at: Floats, scale: float | Floats) -> Bools:
    """The cells in which the energy is somewhere far steeper than at the reference points.

    Solves of any degree miss such a feature alike, so comparing them does not reveal it. A slope
    that changes the energy by less than `scale` across the cell is ignored.
    """
    hidden, scales = np.zeros(len(cells), bool), np.broadcast_to(scale, len(cells))
    if energy.uniform:
        return hidden
    for batch in batches(len(cells), len(seen_at)):
        hidden[batch] = _search(energy, cells[batch], seen_at, scales[batch])
    return hidden


def _search(energy: Formula, cells: Cells, seen_at: Floats, scale: Floats) -> Bools:
    """Branch and bound: follow the patches whose bounds allow a steep slope, until one shows it."""
    lower, upper = cells.boxes()
    widths = upper - lower
    slopes = np.abs(energy.gradient(cells.points(seen_at))).max(1)
    steep = 3 * (slopes * widths).sum(1) + scale
    centre = corners(cells.dim).mean(0, keepdims=True)
    hidden, singular = np.zeros((2, len(cells)), bool)
    patches = Patches.whole(cells)
    for _ in range(HALVINGS * cells.dim):
        bound = (energy.slope_bounds(patches.hulls()) * widths[patches.owners]).sum(1)
        excess = bound / steep[patches.owners]
        # A singularity is felt from afar, so the solves do differ there.
        singular[patches.owners[np.isinf(excess)]] = True
        open_ = np.flatnonzero((excess > 1) & ~(hidden | singular)[patches.owners])
        if not len(open_):
            break
        patches = patches[open_[np.argsort(-excess[open_])[:MOST_PATCHES]]].split()
        middles = cells[patches.owners].points(patches.in_cells(centre))[:, 0]
        found = np.abs(energy.gradient(middles)) * widths[patches.owners]
        hidden[patches.owners[found.sum(1) > steep[patches.owners] * 2 / 3]] = True
    return hidden & ~singular


def unresolved_features(formula: Formula, cells: Cells, degree: int, scale: Floats) -> Bools:
    """The cells whose mean depends on the rule: solves near this degree may agree by chance.

    What is far below the `scale` is ignored, and so are cells with a seam, which get other rules.
    """
    unresolved = np.zeros(len(cells), bool)
    if formula.uniform or formula.opaque or is_polynomial(formula):
        return unresolved
    rules = [quadrature(cells.dim, 2 * degree + more) for more in (0, 2, 4)]
    for batch in batches(len(cells), len(rules[-1][1])):
        means = []
        with np.errstate(invalid="ignore", over="ignore"):
            for local, weights in rules:
                values = formula(points := cells[batch].points(local))
                means.append(values @ weights / weights.sum())
            variation = np.abs(values - means[-1][:, None]) @ weights / weights.sum()
            unresolved[batch] = np.ptp(means, axis=0) > variation / 100 + scale[batch] / 1000
        for seam in formula.seams:
            unresolved[batch] &= ~changes_sign(seam(points))
    return unresolved


def hidden_seams(seam: Formula, cells: Cells) -> Bools:
    """The cells, or facets, in which the seam changes sign although their vertices agree."""
    values = seam(cells.vertices)
    signs, noise = np.sign(values.sum(1)), 1e-15 * np.abs(values).max(1)
    hidden = np.zeros(len(cells), bool)
    patches = Patches.whole(cells)[~changes_sign(values)]
    for _ in range(HALVINGS * cells.dim):
        hulls, owners = patches.hulls(), patches.owners
        hidden[owners[signs[owners] * seam(hulls.mean(1)) < -noise[owners]]] = True
        depth = -(signs[owners] * np.array(seam.bounds(hulls))).min(0)
        open_ = np.flatnonzero((depth > noise[owners]) & ~hidden[owners])
        if not len(open_):
            break
        patches = patches[open_[np.argsort(-depth[open_])[:MOST_PATCHES]]].split()
    return hidden
