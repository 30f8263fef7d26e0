"""Zeros of K that a descent of the whole region passes by, and that may lead at a larger n.

A population goes where Z is at small n. A zero in a narrow basin, or where the prior is faint, has
no share of that, and yet its lambda may be the least. Each such place gets a descent of its own.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.errors import InputError
from fpsolve.learning.volume import Ladder, deep, scout
from fpsolve.learning.volume_surface import Surface

STARTS, STEPS = 512, 60  # of Newton's method
TEMPERED = 0.02  # the power of the prior, with which its faint parts are seen
RADIUS = 0.02  # of a rival's box, against the region's size
MOST_RIVALS = 4
NOISE = 0.006  # of a scout's slope, against the slope's square root
UNDERFLOW = 1e-100


def rivals(
    surface: Surface, ladder: Ladder, slope: float, rng: np.random.Generator
) -> list[tuple[Floats, Floats, Ladder]]:
    """Small boxes that `ladder` did not end in, and in which Z falls more slowly than `slope`.

    Each is a centre, the reach along each axis, and its own ladder; the slowest comes first.
    """
    broad = replace(surface, log_prior=surface.log_prior.transformed(f"{TEMPERED}*a"))
    starts = broad.typical(STARTS)
    widths = np.ptp(surface.ends, axis=1)
    reach = RADIUS * np.where(np.isfinite(widths), widths, 4 * np.median(np.abs(starts), axis=1))
    seen, found = ladder.samples[-1], []
    queues = list(_places(broad, starts, rng))
    for _ in range(MOST_RIVALS):
        gaps = [(np.abs(queue[:, None] - seen) / reach).max(2).min(1) for queue in queues]
        left = [
            queue[gap.argmax()] for queue, gap in zip(queues, gaps, strict=True) if (gap > 1).any()
        ]
        if not left:
            break
        seen, own = np.vstack([seen, left[0]]), _scouted(surface.around(left[0], reach), rng)
        if own is not None and own.slope < slope - NOISE * np.sqrt(abs(slope)):
            found.append((left[0], reach, own))
    return sorted(found, key=lambda each: each[2].slope)


def _places(broad: Surface, starts: Floats, rng: np.random.Generator) -> Iterator[Floats]:
    """Lists of places, (count, dim), the likeliest to be singular first."""
    yield np.reshape(broad.landmarks, (-1, broad.dim))
    if broad.log_prior.constant is None and (ladder := _scouted(broad, rng)):
        points = ladder.samples[-1]
        yield points[None, np.abs(points - np.median(points, axis=0)).sum(1).argmin()]
    scale = np.nanmedian(broad.values(starts))
    corners = np.array([rng.choice(each[np.isfinite(each)], 8 * STARTS) for each in broad.anchors])
    for points in (np.unique(corners, axis=1), _sunk(broad, starts)):
        yield _flattest(broad, points[:, broad.values(points) <= 1e-12 * scale], starts)


@np.errstate(all="ignore")
def _flattest(surface: Surface, zeros: Floats, starts: Floats) -> Floats:
    """The few from which K rises with the highest order."""
    rays = starts[:, :8, None] - zeros[:, None]
    far, near = (
        surface.values((zeros[:, None] + length * rays).reshape(surface.dim, -1))
        for length in (1e-3, 1e-4)
    )
    orders = np.nan_to_num(np.median(np.log10(far / near).reshape(8, -1), axis=0), posinf=0)
    return zeros.T[orders >= orders.max(initial=0) - 0.5][:STARTS]


@np.errstate(all="ignore")
def _sunk(surface: Surface, starts: Floats) -> Floats:
    """Where Newton's steps toward K = 0 lead. Each point finds its own length of step."""
    points, values, lengths = starts, surface.values(starts), np.ones(starts.shape[1])
    for _ in range(STEPS):
        slopes = surface.gradients(points)
        trials = points - lengths * values * slopes / (slopes**2).sum(0)
        found = surface.values(trials)
        fell = (found < values) & np.isfinite(surface.prior(trials))
        points, values = np.where(fell, trials, points), np.where(fell, found, values)
        lengths = np.where(fell, np.minimum(2 * lengths, 2), lengths / 4)
    return points


def _scouted(surface: Surface, rng: np.random.Generator) -> Ladder | None:
    """None where there is no prior or no zero, or where rounding hides K."""
    points = surface.typical(32)
    if points.shape[1] < 32 or not UNDERFLOW < np.median(surface.values(points)) < np.inf:
        return None
    try:
        ladder = scout(surface, rng)
    except InputError:
        return None
    return ladder if deep(ladder.log_n) else None
