"""A few hundred particles that show, in milliseconds, where a density goes.

They take long steps in the energy's local quadratic model, which is exact for a parabola however
stiff it is. They are rough otherwise, and serve only to make a first mesh.
"""

from itertools import product

import numpy as np

from fpsolve.arrays import Bools, Floats
from fpsolve.meshing.region import Region
from fpsolve.problem.landscape import Landscape

COUNT = 256
MOST_STEPS = 160


def _turns(dim: int) -> Floats:
    """Signs for a kick's parts, beginning with no change: all choices, or else a few."""
    if dim <= 3:
        return np.array(list(product((1.0, -1.0), repeat=dim)))
    return np.vstack(
        [np.ones(dim), -np.ones(dim), np.random.default_rng(0).choice([1, -1], (14, dim))]
    )


class Cloud:
    def __init__(self, landscape: Landscape, region: Region, points: Floats) -> None:
        self.landscape, self.region, self.rng = landscape, region, np.random.default_rng(0)
        self.points, self.energies = points, landscape.energy(points)
        self.linearise(0.0)

    def linearise(self, time: float) -> None:
        energy = self.landscape.energy
        self.slopes = np.nan_to_num(energy.gradient(self.points), posinf=0, neginf=0)
        hessians = np.nan_to_num(energy.hessian(self.points), posinf=0, neginf=0)
        self.curvatures, self.directions = np.linalg.eigh(hessians)

    def stiffness(self) -> Floats:
        """|Hessian| / D."""
        scaled = self.directions * np.abs(self.curvatures[:, None]) / self.landscape.temperature
        return scaled @ self.directions.swapaxes(1, 2)

    def spread(self, duration: float) -> Floats:
        """The covariance that the noise makes of a point in this time."""
        return 2 * self.landscape.temperature * duration * np.eye(self.region.dim)

    def propose(self, steps: Floats | float) -> tuple[Floats, Floats, Floats]:
        """New points, their energies, and by how many D the model missed those; inf if outside."""
        diffusion, rates = self.landscape.temperature, self.curvatures
        spans = np.minimum(np.reshape(steps, (-1, 1)), 1 / np.maximum(-rates, 1e-300))

        def relaxed(x: Floats) -> Floats:
            return np.where(np.abs(x) < 1e-8, 1, -np.expm1(-x) / x)

        slopes = np.vecmat(self.slopes, self.directions)
        noise = np.sqrt(2 * diffusion * spans * relaxed(2 * rates * spans))
        kicks = noise * self.rng.normal(size=rates.shape)
        pull = slopes * spans * relaxed(rates * spans)
        points, inside = self.points.copy(), np.zeros(len(rates), bool)
        # A kick that would leave the domain is turned round, or walls would keep the steps short.
        for signs in _turns(self.region.dim):
            left = np.flatnonzero(~inside)
            if len(left):
                moves = np.matvec(self.directions[left], kicks[left] * signs - pull[left])
                points[left] = self.points[left] + moves
                points[left] = self.region.stirred(self.points[left], points[left], self.rng)
                inside[left] = self.region.contains(points[left])
        moves = np.vecmat(points - self.points, self.directions)
        energies = self.landscape.energy(points)
        miss = energies - self.energies - np.vecdot(slopes + rates * moves / 2, moves)
        miss = np.abs(miss) - 1e-12 * np.abs(self.energies)
        usable = np.isfinite(miss) & inside
        return points, energies, np.where(usable, miss / diffusion, np.inf)

    def move(self, points: Floats, energies: Floats, accepted: Bools) -> None:
        self.points = np.where(accepted[:, None], points, self.points)
        self.energies = np.where(accepted, energies, self.energies)
