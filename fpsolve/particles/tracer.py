"""A pilot cloud for any drift and noise.

Its particles take long steps in the local linear model of the drift, which is exact if that is
linear. Each carries the covariance of the density around it, which shows the finest detail there.
"""

import numpy as np

from fpsolve.arrays import Bools, Floats
from fpsolve.meshing.guide import balanced_inverse, covariance
from fpsolve.meshing.region import Region
from fpsolve.problem.equation import Equation

LONGEST = 2.0**40  # a step, times the size of the drift's Jacobian


class Tracer:
    def __init__(self, equation: Equation, region: Region, points: Floats, local: Floats) -> None:
        """`local` is the covariance around each point, or around all."""
        self.equation, self.region, self.rng = equation, region, np.random.default_rng(0)
        self.points, self.local = points, np.zeros((*points.shape, region.dim)) + local
        self._homes = equation.homes
        self.linearise(0.0)

    def linearise(self, time: float) -> None:
        self._now = self.equation.at(time)
        self._drift, self.jacobians, self._noise = (
            np.nan_to_num(each(self.points), posinf=0, neginf=0)
            for each in (self._now.drift, self._now.drift.jacobian, self._now.diffusion)
        )
        self._deaths = np.nan_to_num(self._now.killing(self.points))
        # As for an energy: the rates at which neighbours draw together.
        self.curvatures = np.sort(-np.linalg.eigvals(self.jacobians).real)

    @property
    def detail(self) -> Floats:
        """`local`, but never tiny beside the cloud: a particle may stick where the noise ends."""
        return self.local + 1e-5 * covariance(self.points)

    def spread(self, duration: float) -> Floats:
        """The covariance that the noise typically makes of a point in this time."""
        return np.nanmedian(self._flow(np.full(len(self.points), duration))[2], axis=0)

    def propose(self, steps: Floats | float) -> tuple[Floats, Floats, Floats]:
        """New points, the covariances there, and the model's squared miss, in deviations."""
        spans = np.broadcast_to(steps, len(self.points))
        growth, memory, noise = self._flow(spans)
        local = growth @ self.local @ growth.swapaxes(1, 2) + noise
        scales = np.sqrt(np.maximum(np.diagonal(noise, axis1=1, axis2=2), 1e-300))
        balanced = np.nan_to_num(noise / scales[:, None] / scales[..., None], posinf=0, neginf=0)
        variances, directions = np.linalg.eigh(balanced)
        normals = np.sqrt(np.maximum(variances, 0)) * self.rng.normal(size=scales.shape)
        kicks, pushed = scales * np.matvec(directions, normals), np.matvec(memory, self._drift)

        moves = pushed + kicks
        if self.region.parts:
            moves = self.region.stirred(self.points, self.points + moves, self.rng) - self.points
        outside = self._outside(self.points + moves)
        returns = outside & (self.rng.random(len(outside)) < 0.5) & bool(self._homes)
        # A wall against the drift makes a layer, which longer steps would not feel.
        pressed = outside & self._outside(self.points + pushed)
        precisions = balanced_inverse(np.nan_to_num(noise))
        pressure = pressed * np.vecdot(pushed, np.matvec(precisions, pushed))
        # A step that would leave the domain is folded back, turned round, or else left out.
        for other in (self._folded(self.points + moves) - self.points, pushed - kicks, 0 * kicks):
            moves[outside] = other[outside]
            outside[outside] = self._outside((self.points + moves)[outside])
        points = self.region.wrap(self.points + np.nan_to_num(moves))

        bend = self._now.drift(points) - self._drift - np.matvec(self.jacobians, moves)
        slip = np.matvec(memory, bend) / 2
        miss = np.vecdot(slip, np.matvec(balanced_inverse(np.nan_to_num(local)), slip))
        before, after = (
            np.einsum("nii->n", each) for each in (self._noise, self._now.diffusion(points))
        )
        miss += 4 * np.nan_to_num((after - before) / (after + before)) ** 2
        miss += np.minimum(spans * np.abs(self._now.killing(points) - self._deaths), 1e3) / 2
        if not self.region.bounded:
            miss += np.minimum(np.nan_to_num(pressure), 100) / 4
        if returns.any():
            points[returns] = self.rng.choice(np.array(self._homes), int(returns.sum()))
            local[returns] = noise[returns]
        self._hazards = spans * self._deaths
        usable = np.isfinite(miss) & np.isfinite(local).all((1, 2))
        return points, local, np.where(usable, 4 * miss, np.inf)

    def move(self, points: Floats, local: Floats, accepted: Bools) -> None:
        """Copies of the others take the place of those that die."""
        self.points = np.where(accepted[:, None], points, self.points)
        self.local = np.where(accepted[:, None, None], local, self.local)
        if self.equation.kills:
            dead = self._hazards - self._hazards.min() > self.rng.exponential(size=len(points))
            copies = self.rng.choice(np.flatnonzero(~dead), int(dead.sum()))
            self.points[dead], self.local[dead] = self.points[copies], self.local[copies]

    def _outside(self, points: Floats) -> Bools:
        return ~self.region.contains(self.region.wrap(points))

    def _folded(self, points: Floats) -> Floats:
        """At the walls of a box."""
        points = points.copy()
        for axis, end in self.region.faces:
            (lower, upper), x = self.region.ends[axis], points[:, axis]
            if np.isfinite(upper - lower):
                x[:] = upper - np.abs((x - lower) % (2 * (upper - lower)) - (upper - lower))
            else:
                x[:] = upper - np.abs(x - upper) if end else lower + np.abs(x - lower)
        return points

    def _flow(self, spans: Floats) -> tuple[Floats, Floats, Floats]:
        """exp(J h); its integral over the step; and the covariance of the noise. By doubling."""
        sizes = np.abs(self.jacobians).sum((1, 2))
        spans = np.minimum(spans, LONGEST / np.maximum(sizes, 1e-280))
        spans = np.minimum(spans, 2 / np.maximum(-self.curvatures[:, 0], 1e-280))
        doublings = int(np.clip(np.log2(8 * (spans * sizes).max() + 1) + 1, 0, 50))
        short, unit = (spans / 2**doublings)[:, None, None], np.eye(self.region.dim)
        a, noise = short * self.jacobians, 2 * short * self._noise
        memory = unit + a / 2 @ (unit + a / 3 @ (unit + a / 4))
        # exp(J h) - 1 is kept, since a slow rate would be lost beside the 1.
        change, memory = a @ memory, short * memory
        halfway = unit + a / 2
        noise = halfway @ noise @ halfway.swapaxes(1, 2) + a @ noise @ a.swapaxes(1, 2) / 12
        for _ in range(doublings):
            growth = unit + change
            noise = noise + growth @ noise @ growth.swapaxes(1, 2)
            memory, change = memory + growth @ memory, change + growth @ change
        return unit + change, memory, noise
