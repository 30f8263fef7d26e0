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
SCALES = np.geomspace(1, 1e-5, 6)  # of that radius, at which a narrow basin is looked for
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
    queues = [(places, _orders(surface, places, reach)) for places in _places(broad, starts, rng)]
    for _ in range(MOST_RIVALS):
        centre = _next(queues, seen, reach)
        if centre is None:
            break
        seen, within = np.vstack([seen, centre]), _basin(surface, centre, reach)
        own = _scouted(surface.around(centre, within), rng)
        if own is not None and own.slope < slope - NOISE * np.sqrt(abs(slope)):
            found.append((centre, within, own))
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
        yield rng.permutation(points.T[broad.values(points) <= 1e-12 * scale])[:STARTS]


def _next(queues: list[tuple[Floats, Floats]], seen: Floats, reach: Floats) -> Floats | None:
    """From the first list with new places: of those where K is flattest, the farthest."""
    for places, orders in queues:
        gaps = (np.abs(places[:, None] - seen) / reach).max(2).min(1)
        if (new := gaps > 1).any():
            return places[(gaps * (orders >= orders[new].max() - 0.5)).argmax()]
    return None


@np.errstate(all="ignore")
def _orders(surface: Surface, places: Floats, reach: Floats) -> Floats:
    """The power with which K rises from each place, at the scale where that is highest."""
    points = places.T[:, None, None] + _rays(reach, 8)[:, None, :, None] * SCALES[:, None, None]
    values = surface.values(points.reshape(surface.dim, -1)).reshape(points.shape[1:])
    falls = np.nan_to_num(np.log10(values[:-1] / values[1:]), posinf=0, neginf=0)
    return np.median(falls, axis=1).max(0)


def _rays(reach: Floats, count: int) -> Floats:
    return np.random.default_rng(0).uniform(-1, 1, (len(reach), count)) * reach[:, None]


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


def _basin(surface: Surface, centre: Floats, reach: Floats) -> Floats:
    """A reach within which K falls toward the centre; the given one, if there is none."""
    rays = _rays(reach, 32)
    for scale in SCALES:
        far, near = (surface.values(centre[:, None] + scale * rays * part) for part in (1, 0.3))
        if (near < far / 2).sum() > np.isfinite(far).sum() / 2:
            return scale * reach
    return reach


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
