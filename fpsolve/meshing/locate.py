"""Finding the cell that holds a point."""

import numpy as np

from fpsolve.arrays import Bools, Floats, Ints
from fpsolve.compiling.jit import cached
from fpsolve.meshing.buckets import Buckets, fill_buckets, grid_shape, in_three_dimensions
from fpsolve.meshing.cells import Cells, edges

ON_WALL = 1e-9  # in barycentric coordinates: the rounding of a point that was meant to be on a wall
NEAR_WALL = 0.02  # the most that a caller may allow


class Locator:
    def __init__(self, cells: Cells) -> None:
        self.dim = dim = cells.dim
        lower, upper = cells.boxes()
        extent = upper.max(0) - lower.min(0)
        in_cells = extent / np.median(upper - lower, axis=0)
        counts = grid_shape(in_cells, 2 * len(cells) + 30_000)
        self._buckets = fill_buckets(lower, upper, counts, dim * NEAR_WALL * (upper - lower))
        self._origins = in_three_dimensions(cells.vertices[:, 0])
        inverses = np.linalg.inv(cells.spans)
        self._inverses = np.zeros((len(cells), 3, 3))
        self._inverses[:, :dim, :dim] = inverses
        # Bulges in the reference coordinates of the straight cell; row -1 means none.
        self._rows = np.where(cells.curved, cells.curved.cumsum() - 1, -1)
        bulges = np.zeros((0, 1, dim))
        if cells.bulges is not None:
            bulges = cells.bulges[cells.curved] @ inverses[cells.curved]
        self._bulges = in_three_dimensions(bulges)
        # The most that bending changes a barycentric coordinate, with room for points near a wall.
        self._bends = 1.7 * np.maximum(np.abs(bulges).max((1, 2)), np.abs(bulges.sum(2)).max(1))
        self._rounding = 8 * np.spacing(np.abs([lower, upper]).max((0, 1))) / (upper - lower).min(0)

    def __call__(self, points: Floats, slack: float = ON_WALL) -> tuple[Ints, Floats]:
        """The cell of each point, or -1 if it is outside, and its reference coordinates there.

        A point is inside if none of its barycentric coordinates is below -`slack`.
        """
        found, reference = np.empty(len(points), np.int64), np.zeros((len(points), 3))
        _locate(
            in_three_dimensions(points),
            self._buckets,
            self._origins,
            self._inverses,
            self._rows,
            self._bulges,
            self._bends,
            edges(self.dim),
            self.dim,
            slack + self._rounding.max(),
            found,
            reference,
        )
        return found, reference[:, : self.dim]

    def contains(self, points: Floats) -> Bools:
        return self(points)[0] >= 0


@cached(error_model="numpy")
def _locate(
    points: Floats,
    buckets: Buckets,
    origins: Floats,
    inverses: Floats,
    rows: Ints,
    bulges: Floats,
    bends: Floats,
    pairs: Ints,
    dim: int,
    slack: float,
    found: Ints,
    reference: Floats,
) -> None:
    for n in range(len(points)):
        found[n], bucket, best = -1, 0, -slack
        for axis in range(3):
            position = (points[n, axis] - buckets.origin[axis]) * buckets.density[axis]
            if not 0 <= position < buckets.shape[axis]:
                bucket = -1
                break
            bucket = bucket * buckets.shape[axis] + int(position)
        if bucket < 0:
            continue
        first, count = buckets.starts[bucket], buckets.starts[bucket + 1] - buckets.starts[bucket]
        # Unbending is dear, so the curved cell whose straight twin holds the point goes first.
        for turn in range(count * (2 if len(bends) else 1)):
            c = buckets.items[first + (turn - count if turn >= count else turn)]
            x, y = points[n, 0] - origins[c, 0], points[n, 1] - origins[c, 1]
            z = points[n, 2] - origins[c, 2]
            u = x * inverses[c, 0, 0] + y * inverses[c, 1, 0] + z * inverses[c, 2, 0]
            v = x * inverses[c, 0, 1] + y * inverses[c, 1, 1] + z * inverses[c, 2, 1]
            w = x * inverses[c, 0, 2] + y * inverses[c, 1, 2] + z * inverses[c, 2, 2]
            depth = _depth(u, v, w, dim)
            if rows[c] >= 0:
                if (depth < 0) != (turn >= count) or depth < best - bends[rows[c]]:
                    continue
                u, v, w = _unbend(u, v, w, bulges, rows[c], pairs)
                depth = _depth(u, v, w, dim)
            if depth > best:
                best, found[n] = depth, c
                reference[n, 0], reference[n, 1], reference[n, 2] = u, v, w
                if depth >= 0:
                    break


@cached()
def _depth(u: float, v: float, w: float, dim: int) -> float:
    """The least barycentric coordinate."""
    return min(1 - u - v - w, u, v if dim > 1 else u, w if dim > 2 else u)


@cached(error_model="numpy", _nrt=False)
def _unbend(
    x: float, y: float, z: float, bulges: Floats, row: int, pairs: Ints
) -> tuple[float, float, float]:
    """Solve r + sum_ij 4 l_i l_j bulge_ij = (x, y, z) by Newton's method, or give -1."""
    u, v, w = x, y, z
    for _ in range(20):
        weights = (1 - u - v - w, u, v, w)
        f, g, h = u - x, v - y, w - z
        fu, fv, fw, gu, gv, gw, hu, hv, hw = 1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0
        for edge in range(len(pairs)):
            i, j = pairs[edge, 0], pairs[edge, 1]  # i < j
            a, b = 4 * weights[i], 4 * weights[j]
            du = b * ((i == 1) - (i == 0)) + a * (j == 1)
            dv = b * ((i == 2) - (i == 0)) + a * (j == 2)
            dw = -b * (i == 0) + a * (j == 3)
            p, q, r = bulges[row, edge, 0], bulges[row, edge, 1], bulges[row, edge, 2]
            f, g, h = f + a * b / 4 * p, g + a * b / 4 * q, h + a * b / 4 * r
            fu, fv, fw = fu + du * p, fv + dv * p, fw + dw * p
            gu, gv, gw = gu + du * q, gv + dv * q, gw + dw * q
            hu, hv, hw = hu + du * r, hv + dv * r, hw + dw * r
        if abs(f) + abs(g) + abs(h) < 1e-14:
            return u, v, w
        cu, cv, cw = gv * hw - gw * hv, gw * hu - gu * hw, gu * hv - gv * hu
        scale = 1 / (fu * cu + fv * cv + fw * cw)
        u -= scale * (f * cu + g * (fw * hv - fv * hw) + h * (fv * gw - fw * gv))
        v -= scale * (f * cv + g * (fu * hw - fw * hu) + h * (fw * gu - fu * gw))
        w -= scale * (f * cw + g * (fv * hu - fu * hv) + h * (fu * gv - fv * gu))
        if not min(1 - u - v - w, u, v, w) > -2:
            break
    return -1.0, -1.0, -1.0
