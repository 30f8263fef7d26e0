"""Quadrature on patches, of high order also where a step or a kink crosses them."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fpsolve.arrays import Bools, Floats, Ints
from fpsolve.meshing.cells import barycentric, corners, quadrature
from fpsolve.meshing.patches import Patches, batches
from fpsolve.problem.formula import Formula

ON_SEAM = 1e-9  # a vertex counts as on a seam if its value is this small, beside the others'


class Rule(NamedTuple):
    patches: Ints
    reference: Floats  # in the cells: (patches, k, dim), or (k, dim) for whole, uncut cells
    points: Floats
    weights: Floats


def rules(patches: Patches, degree: int, seams: Sequence[Formula]) -> Iterator[Rule]:
    """Batches of quadrature points that cover each patch once."""
    dim, uncut = patches.cells.dim, np.ones(len(patches), bool)
    vertices = patches.place(corners(dim))[0] if seams else np.empty(0)
    for seam in seams:
        values = seam(vertices)
        cut = uncut & changes_sign(values)
        below = (values < -ON_SEAM * np.ptp(values, axis=1, keepdims=True)).sum(1)
        for count in np.unique(below[cut]).tolist():
            chosen = np.flatnonzero(cut & (below == count))
            for batch in batches(len(chosen), 2 * degree**dim):
                rows = chosen[batch]
                yield _across_seam(patches, rows, seam, values[rows].argsort(1), count, degree)
        uncut &= ~cut
    local, weights = quadrature(dim, degree)
    for whole in (True, False):
        chosen = np.flatnonzero(uncut & ((patches.fractions == 1) == whole))
        for batch in batches(len(chosen), len(local)):
            reference = local if whole else patches[chosen[batch]].in_cells(local)
            yield _rule(patches, chosen[batch], reference, weights)


def changes_sign(values: Floats) -> Bools:
    """Along the last axis, and by more than rounding."""
    least, most = values.min(-1), values.max(-1)
    with np.errstate(invalid="ignore"):
        return np.minimum(-least, most) > ON_SEAM * (most - least)


def crossings(along: Callable[[Floats, Ints], Floats], count: int) -> Floats:
    """For each line i, the t in (0, 1) at which along(t, i) is zero; 1/2 if there is none."""
    from scipy.optimize.elementwise import find_root  # slow to import, and rarely needed

    found = find_root(
        lambda t, lines: along(t, lines.astype(np.int64)),
        (0.0, 1.0),
        args=(np.arange(count),),
        tolerances={"xatol": 1e-14},
        maxiter=60,
    )
    return np.where(np.isfinite(found.x), found.x, 0.5)


def _rule(patches: Patches, rows: Ints, reference: Floats, weights: Floats) -> Rule:
    cells = patches.cells[patches.owners[rows]]
    weights = weights * cells.measures(reference) * patches.fractions[rows, None]
    return Rule(rows, reference, cells.points(reference), weights)


def _across_seam(
    patches: Patches, rows: Ints, seam: Formula, order: Ints, below: int, degree: int
) -> Rule:
    """Lines join the face below the seam to the face above, and each is cut where it crosses."""
    dim, cells = patches.cells.dim, patches.cells[patches.owners[rows]]
    vertices = np.take_along_axis(patches.vertices[rows], order[..., None], 1)
    faces = [quadrature(size, degree) for size in (below - 1, dim - below)]
    starts, ends = np.broadcast_arrays(
        (barycentric(faces[0][0]) @ vertices[:, :below])[:, :, None],
        (barycentric(faces[1][0]) @ vertices[:, below:])[:, None],
    )
    line_weights = np.outer(faces[0][1], faces[1][1]).reshape(-1, 1)
    starts, spans = starts.reshape(-1, 1, dim), (ends - starts).reshape(-1, 1, dim)

    def along(t: Floats, lines: Ints) -> Floats:
        reference = starts[lines] + t[:, None, None] * spans[lines]
        return seam(cells[lines // len(line_weights)].points(reference))[:, 0]

    root = crossings(along, len(starts))[:, None]
    nodes, weights = quadrature(1, degree + dim - 1)
    t = np.hstack([root * nodes.T, root + (1 - root) * nodes.T])
    weights = np.hstack([root * weights, (1 - root) * weights])
    weights = weights * (1 - t) ** (below - 1) * t ** (dim - below)
    weights = weights.reshape(len(rows), len(line_weights), -1) * line_weights
    reference = (starts + t[..., None] * spans).reshape(len(rows), -1, dim)
    return _rule(patches, rows, reference, weights.reshape(len(rows), -1))
