"""A cloud that follows a transient, and shows which meshes it needs."""

from dataclasses import dataclass

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.meshing.guide import Guide, balanced_inverse, covariance
from fpsolve.meshing.region import Region
from fpsolve.particles.cloud import MOST_STEPS, Cloud
from fpsolve.problem.problem import Equation

DETAIL_RATIO = 6  # one mesh serves output times until the density has widened by this factor


@dataclass(frozen=True, eq=False)
class _Stage:
    time: float
    points: Floats
    stiffness: Floats
    instability: float  # the typical rate at which neighbours drift apart

    def precisions(self, blur: float = 0.0) -> Floats:
        spread = covariance(self.points) + blur * np.eye(self.points.shape[1])
        return self.stiffness + balanced_inverse(spread)


@np.errstate(all="ignore")
def follow(
    equation: Equation, region: Region, starts: Floats, times: Floats
) -> list[tuple[Floats, Guide]]:
    """Groups of the rising output times that one mesh can serve, each with its guide."""
    stages = _stages(Cloud(equation, region, starts), times)
    clock = np.array([stage.time for stage in stages])
    after = np.minimum(np.searchsorted(clock, times * (1 - 1e-9)), len(stages) - 1)
    fineness = np.array([np.linalg.slogdet(stage.precisions().mean(0))[1] for stage in stages])
    fineness = fineness[after] / (2 * region.dim)
    groups, first = [], 0
    while first < len(times):
        wider = np.flatnonzero(fineness[first:] < fineness[first] - np.log(DETAIL_RATIO))
        stop = first + (1 if times[first] == 0 else wider[0] if len(wider) else len(times))
        groups.append(
            (
                times[first:stop],
                _guide(stages, equation.diffusion, times[first], after[first:stop].tolist()),
            )
        )
        first = stop
    return groups


def _stages(cloud: Cloud, times: Floats) -> list[_Stage]:
    def stage(time: float) -> _Stage:
        instability = -float(np.quantile(cloud.curvatures[:, 0], 0.3))
        return _Stage(time, cloud.points, cloud.stiffness(), instability)

    stages, now = [stage(0.0)], 0.0
    step = times[times > 0][0] / 16 if times[-1] else 0.0
    step = min(step, 0.2 / max(np.median(np.abs(cloud.curvatures).max(1)), 1e-300))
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
        step = min(step, 1 / max(stages[-1].instability, 1e-300))
    return stages


def _guide(stages: list[_Stage], diffusion: float, first_time: float, reported: list[int]) -> Guide:
    """Detail that diffusion wipes out before the first output time needs no mesh."""
    unstable = [stage.time for stage in stages if stage.time * stage.instability >= 0.2]
    earliest, kept = min([first_time / 8, *unstable[:1]]), stages[: reported[-1] + 1]
    blurs = [
        0.0 if i in reported else 2 * diffusion * max(earliest - s.time, 0)
        for i, s in enumerate(kept)
    ]
    return Guide(
        np.concatenate([stage.points for stage in kept]),
        np.concatenate([stage.precisions(blur) for stage, blur in zip(kept, blurs, strict=True)]),
        np.isin(np.arange(len(kept)), reported).repeat(len(stages[0].points)),
        earliest,
    )
