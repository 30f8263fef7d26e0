"""What lies beyond the open ends of a cut, which a solve inside it cannot see."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from mpi4py import MPI

from fpsolve.arrays import Floats
from fpsolve.meshing.cubature import Cubature, Integrand, integrate
from fpsolve.meshing.cut import OUTWARD, STRIP, Cut
from fpsolve.meshing.gibbs import RULE_DEGREE
from fpsolve.problem.equation import Equation
from fpsolve.problem.formula import Formula

DISTANCES = np.append(0, np.geomspace(0.02, 1e8, 78))  # in widths of the cut
NEAREST = 0.3  # what is nearer than this shows in the strip
MOST_SHELLS = 25


class Beyond(NamedTuple):
    """For each open end."""

    factors: Floats  # by how much the mass that would leave through it may exceed that near it
    distances: Floats  # how far most of that would go, in widths of the cut; or zero
    endless: bool  # whether a steady state would spread for ever


def look_beyond(equation: Equation, cut: Cut, duration: float, reach: float) -> Beyond:
    """If the drift points outwards again, what crosses an end in the `duration` does not come back.

    And a plateau holds much at a low density, as far as mass diffuses in the time `reach`.
    """
    landscape = equation.landscape
    across = np.linalg.inv(cut.axes).T
    rooms = np.nan_to_num((cut.box - cut.ends) * OUTWARD / cut.widths[:, None], posinf=np.inf)
    rooms = np.where(cut.open, rooms if (cut.axes == np.eye(len(rooms))).all() else np.inf, 0)
    factors, furthest, endless = [], [], False
    count = max(4, (800 if equation.descends else 100) // (1 + equation.dim // 5) ** 2)
    for axis, end, probes in _probes(cut, count):
        width, normal = cut.widths[axis], across[axis] * OUTWARD[end]
        diffusions = np.nan_to_num(equation.diffusion(probes[:, :20])).mean(1) @ normal @ normal
        with np.errstate(all="ignore"):
            if landscape is not None:
                lowest = np.fmin.reduce(landscape.energy(probes), axis=1) / landscape.temperature
                rises = lowest - lowest[0]
                falls = rises < -1
            else:
                speeds = equation.velocity(probes) @ normal
                falls = (speeds > 0).mean(1) > 0.7
                slopes = -np.median(speeds, axis=1) / diffusions
                climbs = (slopes[1:] + slopes[:-1]) / 2 * np.diff(DISTANCES) * width
                rises = np.append(0, climbs).cumsum()
            diffused = 2 * np.sqrt(diffusions[0] * reach) / width
            spans = np.minimum(DISTANCES, min(rooms[axis, end], diffused))
            # A plateau may spread along other axes too; a hundred would outweigh any true rise.
            others = 1 + np.minimum(spans[:, None, None], np.delete(rooms, axis, 0)).sum(-1)
            others = np.sort(others)[:, -5:]
            masses = np.exp(-np.maximum(rises, 0)) * spans / STRIP * others.prod(1)
        reached = np.append(True, DISTANCES[:-1] == spans[:-1]) & (spans >= NEAREST)
        masses = np.where(reached & (diffusions[0] > 0), np.nan_to_num(masses), 0)
        crossings = diffusions[0] * duration / (STRIP * width) ** 2 * falls[DISTANCES <= 100].any()
        factors.append(max(1.0, crossings, masses.max()))
        furthest.append(spans[masses.argmax()] * (masses.max() > 1))
        endless |= bool(
            np.isinf(rooms[axis, end])
            and rises[-1] < rises[-25] + np.log(DISTANCES[-1] / DISTANCES[-25])
        )
    return Beyond(np.array(factors), np.array(furthest), endless)


def hidden_sizes(formula: Formula, cut: Cut) -> Floats:
    """For each open end at which a formula is zero: its size further out, as a tail weighs it."""
    found = []
    for *_, probes in _probes(cut, 200, DISTANCES[DISTANCES < 1]):
        inside = ((probes >= cut.box[:, 0]) & (probes <= cut.box[:, 1])).all(-1)
        sizes = np.where(inside, np.abs(np.nan_to_num(formula(probes), posinf=0)), 0).mean(1)
        found.append(0.0 if sizes[0] else (sizes * np.exp(-20 * DISTANCES[: len(sizes)])).max())
    return np.array(found)


def enclose(
    function: Integrand, cut: Cut, inside: float, tolerance: float, accuracy: float
) -> tuple[Cut, list[Cubature]] | None:
    """Widen a cut, over which |function| has the integral `inside`, until a shell adds almost none.

    Returns the cut and the integrals over the shells, of which the last lies outside it; or None
    if they do not converge.
    """
    shells: list[Cubature] = []
    sizes = [np.inf, np.inf]
    while len(shells) < MOST_SHELLS:
        floor = tolerance * inside / 10
        shells.append(integrate(function, cut.shell(), RULE_DEGREE, accuracy, MPI.COMM_SELF, floor))
        sizes.append(float(np.abs(shells[-1].integrals).sum()))
        if sizes[-1] <= tolerance * inside and (inside or len(shells) > 5):
            return cut, shells
        if len(shells) > 5 and sizes[-1] > 0.9 * sizes[-2] > 0.81 * sizes[-3]:
            break
        cut, inside = cut.widened(), inside + sizes[-1]
    return None


def _probes(
    cut: Cut, count: int, distances: Floats = DISTANCES
) -> Iterator[tuple[int, int, Floats]]:
    """For each open end: its axis and side, and points at each distance: (distances, count, d)."""
    lower, upper = cut.ends.T
    inside = np.random.default_rng(0).uniform(lower, upper, (count, len(cut.ends)))
    inside[0] = cut.ends.mean(1)
    for axis, end in np.argwhere(cut.open).tolist():
        probes = np.repeat(inside[None], len(distances), axis=0)
        offsets = OUTWARD[end] * cut.widths[axis] * distances[:, None]
        probes[..., axis] = cut.ends[axis, end] + offsets
        yield axis, end, probes @ cut.axes
