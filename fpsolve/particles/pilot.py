"""A few hundred particles that show, in milliseconds, where a density goes.

They take long steps in the energy's local quadratic model, which is exact for a parabola however
stiff it is. They are rough otherwise, and serve only to make a first mesh.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np

from fpsolve.arrays import Bools, Floats
from fpsolve.meshing.guide import Guide, balanced_inverse, covariance, squareness
from fpsolve.meshing.region import Region
from fpsolve.problem.problem import Equation

COUNT = 256
MOST_STEPS = 160
DETAIL_RATIO = 6  # one mesh serves output times until the density has widened by this factor
ASTRAY = 1e25


class _Cloud:
    def __init__(self, equation: Equation, region: Region, points: Floats) -> None:
        self.equation, self.region, self.rng = equation, region, np.random.default_rng(0)
        self.points, self.energies = points, equation.energy(points)
        self._linearise()

    def _linearise(self) -> None:
        energy = self.equation.energy
        self.slopes = np.nan_to_num(energy.gradient(self.points), posinf=0, neginf=0)
        hessians = np.nan_to_num(energy.hessian(self.points), posinf=0, neginf=0)
        self.curvatures, self.directions = np.linalg.eigh(hessians)

    def stiffness(self) -> Floats:
        """|Hessian| / D."""
        scaled = self.directions * np.abs(self.curvatures[:, None]) / self.equation.diffusion
        return scaled @ self.directions.swapaxes(1, 2)

    def propose(self, steps: Floats | float) -> tuple[Floats, Floats, Floats]:
        """New points, their energies, and by how many D the model missed those; inf if outside."""
        diffusion, rates = self.equation.diffusion, self.curvatures
        spans = np.minimum(np.reshape(steps, (-1, 1)), 1 / np.maximum(-rates, 1e-300))

        def relaxed(x: Floats) -> Floats:
            return np.where(np.abs(x) < 1e-8, 1, -np.expm1(-x) / x)

        slopes = np.vecmat(self.slopes, self.directions)
        noise = np.sqrt(2 * diffusion * spans * relaxed(2 * rates * spans))
        kicks, pull = (
            noise * self.rng.normal(size=rates.shape),
            slopes * spans * relaxed(rates * spans),
        )
        points, inside = self.points.copy(), np.zeros(len(rates), bool)
        # A kick that would leave the domain is turned round, or walls would keep the steps short.
        for signs in product((1, -1), repeat=self.region.dim):
            left = np.flatnonzero(~inside)
            if len(left):
                points[left] = self.points[left] + np.matvec(
                    self.directions[left], kicks[left] * signs - pull[left]
                )
                inside[left] = self.region.contains(points[left])
        moves = np.vecmat(points - self.points, self.directions)
        energies = self.equation.energy(points)
        miss = energies - self.energies - np.vecdot(slopes + rates * moves / 2, moves)
        miss = np.abs(miss) - 1e-12 * np.abs(self.energies)
        usable = np.isfinite(miss) & inside
        return points, energies, np.where(usable, miss / diffusion, np.inf)

    def move(self, points: Floats, energies: Floats, accepted: Bools) -> None:
        self.points = np.where(accepted[:, None], points, self.points)
        self.energies = np.where(accepted, energies, self.energies)
        self._linearise()


@dataclass(frozen=True, eq=False)
class _Stage:
    time: float
    points: Floats
    precisions: Floats
    stiffest: float  # the typical largest curvature


@np.errstate(all="ignore")
def follow(
    equation: Equation, region: Region, starts: Floats, times: Floats
) -> list[tuple[Floats, Guide]]:
    """Groups of the rising output times that one mesh can serve, each with its guide."""
    stages = _stages(_Cloud(equation, region, starts), times)
    clock = np.array([stage.time for stage in stages])
    after = np.minimum(np.searchsorted(clock, times * (1 - 1e-9)), len(stages) - 1)
    fineness = np.array([np.linalg.slogdet(stage.precisions.mean(0))[1] for stage in stages])
    fineness = fineness[after] / (2 * region.dim)
    groups, first = [], 0
    while first < len(times):
        wider = np.flatnonzero(fineness[first:] < fineness[first] - np.log(DETAIL_RATIO))
        stop = first + (1 if times[first] == 0 else wider[0] if len(wider) else len(times))
        groups.append((times[first:stop], _guide(stages, times[first], after[first:stop].tolist())))
        first = stop
    return groups


def _stages(cloud: _Cloud, times: Floats) -> list[_Stage]:
    def stage(time: float) -> _Stage:
        stiffest = float(np.median(np.abs(cloud.curvatures).max(1)))
        precisions = cloud.stiffness() + balanced_inverse(covariance(cloud.points))
        return _Stage(time, cloud.points, precisions, stiffest)

    stages, now = [stage(0.0)], 0.0
    step = times[times > 0][0] / 16 if times[-1] else 0.0
    step = min(step, 0.2 / max(stages[0].stiffest, 1e-300))
    for _ in range(4 * MOST_STEPS):
        if now >= times[-1] * (1 - 1e-9) or len(stages) > MOST_STEPS:
            break
        ahead = times[np.searchsorted(times, now + step / 2) :]
        taken = min(step, (ahead[0] if len(ahead) else times[-1]) - now)
        points, energies, miss = cloud.propose(taken)
        typical = np.quantile(np.minimum(miss, 100), 0.7)
        # Successive clouds must overlap, so that the path between them has no gaps.
        shift = np.where(miss[:, None] < 4, points - cloud.points, 0).mean(0)
        spread = (
            covariance(cloud.points)
            + 2 * cloud.equation.diffusion * now * np.eye(len(shift)) * 1e-2
        )
        strides = np.sqrt(shift @ balanced_inverse(spread) @ shift) / 4 if now else 0.0
        hurried = len(stages) > MOST_STEPS * (0.3 + 0.5 * now / times[-1])
        if typical > 2 or (strides > 2 and not hurried):
            step = taken / 4
            continue
        cloud.move(points, energies, miss < 4)
        now += taken
        stages.append(stage(now))
        if typical < 0.5 and (strides < 1 or hurried):
            step = min(2 * step, 2 * now)
        step = min(step, 1 / max(-np.quantile(cloud.curvatures[:, 0], 0.3), 1e-300))
    return stages


def _guide(stages: list[_Stage], first_time: float, reported: list[int]) -> Guide:
    """Detail that diffusion alone wipes out before the first output time needs no mesh."""
    felt = [stage.time for stage in stages if stage.time * stage.stiffest >= 0.2]
    earliest = min([first_time / 8, *felt[:1]])
    first = min(
        next((i for i, s in enumerate(stages) if s.time >= earliest), len(stages)), reported[0]
    )
    kept = range(first, reported[-1] + 1)
    return Guide(
        np.concatenate([stages[0].points, *(stages[i].points for i in kept)]),
        np.concatenate([stages[first].precisions, *(stages[i].precisions for i in kept)]),
        np.repeat([False, *(i in reported for i in kept)], len(stages[0].points)),
        earliest,
    )


@np.errstate(all="ignore")
def settle(equation: Equation, region: Region, tolerance: float) -> Guide | None:
    """Points in each well of exp(-E/D) that matters, or None if that has no finite integral."""
    diffusion, seeds = equation.diffusion, region.scatter(16 * COUNT)
    energies = equation.energy(seeds)
    seeds, energies = seeds[np.isfinite(energies)], energies[np.isfinite(energies)]
    if not len(seeds):
        return None
    cloud = _Cloud(equation, region, np.vstack([seeds[:COUNT], seeds[energies.argsort()[:32]]]))
    size = np.where(np.isinf(region.ends).any(1), np.abs(cloud.points), np.ptp(region.ends, axis=1))
    steps = size.max(1) ** 2 / diffusion / 100
    steps = _wander(cloud, steps, MOST_STEPS // 4 if region.bounded else MOST_STEPS)
    depth = diffusion * (6 - np.log(tolerance))
    if not region.bounded and _spreads_for_ever(
        cloud, cloud.energies <= cloud.energies.min() + depth
    ):
        return None
    # Along a kink, few arrive. Copies of those take the others' places, and spread out.
    for _ in range(8):
        low = np.flatnonzero(cloud.energies <= cloud.energies.min() + depth)
        if len(low) > COUNT // 2:
            break
        copies = np.resize(low, len(steps))
        cloud = _Cloud(equation, region, cloud.points[copies])
        steps = _wander(cloud, steps[copies], 24)
    low = np.flatnonzero(cloud.energies <= cloud.energies.min() + depth)
    points, slopes = cloud.points[low], cloud.slopes[low] / diffusion
    # At equilibrium all three are the same for a parabola; the slopes also show kinks and walls.
    spread = balanced_inverse(covariance(points)) if len(points) > 4 * region.dim else 0
    precisions = (cloud.stiffness()[low] + slopes.T @ slopes / len(points) + spread) / 2
    return Guide(points, precisions, np.zeros(len(points), bool))


def _wander(cloud: _Cloud, steps: Floats, count: int) -> Floats:
    """Move each particle by the longest steps that its model allows, and return their lengths."""
    for _ in range(count):
        points, energies, miss = cloud.propose(steps)
        fell = np.isfinite(miss) & (energies < cloud.energies - cloud.equation.diffusion)
        cloud.move(points, energies, (miss < 1) | fell)
        steps = steps * np.where((miss < 1) | fell, 3, 1 / 6)
    return steps


def _spreads_for_ever(cloud: _Cloud, low: Bools) -> bool:
    astray = np.abs(cloud.points).max(1) > ASTRAY
    further = cloud.points[astray] * np.where(np.isinf(cloud.region.ends).any(1), 1e10, 1)
    rise = cloud.equation.energy(further) - cloud.energies[astray]
    plateau = (rise < cloud.equation.diffusion * np.log(1e10)).any()
    valley = low.sum() > 4 * cloud.region.dim and squareness(covariance(cloud.points[low])) < 1e-13
    # An arm that narrows as it goes out is far longer than any mesh could follow.
    finest = np.diagonal(cloud.stiffness()[low], axis1=1, axis2=2).max(0)
    arm = (np.ptp(cloud.points[low], axis=0) ** 2 * finest > 1e26).any()
    return bool((astray & low).any() or plateau or valley or arm)
