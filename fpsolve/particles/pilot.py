"""A cloud that follows a transient, and shows which meshes it needs."""

from dataclasses import dataclass

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.meshing.guide import Guide, balanced_inverse, covariance
from fpsolve.meshing.region import Region
from fpsolve.particles.cloud import MOST_STEPS, Cloud
from fpsolve.particles.tracer import Tracer
from fpsolve.problem.equation import Equation
from fpsolve.problem.timetable import Timetable

DETAIL_RATIO = 6  # one mesh serves output times until the density has widened by this factor


@dataclass(frozen=True, eq=False)
class _Stage:
    time: float
    points: Floats
    instability: float  # the typical rate at which neighbours drift apart
    stiffness: Floats | None = None  # the precision of the detail at each point,
    local: Floats | None = None  # or else its covariance

    def precisions(self, blur: Floats | float = 0.0) -> Floats:
        own = self.stiffness if self.local is None else balanced_inverse(self.local + blur)
        return own + balanced_inverse(covariance(self.points) + blur)  # type: ignore[operator]


@np.errstate(all="ignore")
def follow(
    equation: Equation, region: Region, starts: Floats, times: Floats, timetable: Timetable
) -> list[tuple[Floats, Guide]]:
    """Groups of the rising output times that one mesh can serve, each with its guide."""
    cloud: Cloud | Tracer
    plain = not (equation.homes or equation.kills or region.periodic)
    if equation.descends and equation.landscape and plain:
        cloud = Cloud(equation.landscape, region, starts)
    else:
        cloud = Tracer(equation, region, starts, covariance(starts))
    stages = _stages(cloud, times, timetable.edges)
    clock = np.array([stage.time for stage in stages])
    after = np.minimum(np.searchsorted(clock, times * (1 - 1e-9)), len(stages) - 1)
    fineness = np.array([np.linalg.slogdet(stage.precisions().mean(0))[1] for stage in stages])
    fineness = fineness[after] / (2 * region.dim)
    groups, first = [], 0
    while first < len(times):
        wider = np.flatnonzero(fineness[first:] < fineness[first] - np.log(DETAIL_RATIO))
        stop = first + (1 if times[first] == 0 else wider[0] if len(wider) else len(times))
        guide = _guide(stages, cloud, times[first], after[first:stop].tolist())
        groups.append((times[first:stop], guide))
        first = stop
    return groups


def _stages(cloud: Cloud | Tracer, times: Floats, edges: Floats) -> list[_Stage]:
    """No step passes one of the `edges`, between which the coefficients are smooth in time."""

    def stage(time: float) -> _Stage:
        instability = -float(np.quantile(cloud.curvatures[:, 0], 0.3))
        if isinstance(cloud, Tracer):
            return _Stage(time, cloud.points, instability, local=cloud.detail)
        return _Stage(time, cloud.points, instability, cloud.stiffness())

    stages, now = [stage(0.0)], 0.0
    timed = isinstance(cloud, Tracer) and cloud.equation.timed
    most = 3 * MOST_STEPS if timed else MOST_STEPS
    pace = cloud.spread(1e-100) * 1e100
    step = times[times > 0][0] / 16 if times[-1] else 0.0
    step = min(step, 0.2 / max(np.median(np.abs(cloud.curvatures).max(1)), 1e-300))
    for _ in range(4 * most):
        if now >= times[-1] * (1 - 1e-9) or len(stages) > most:
            break
        ahead = times[np.searchsorted(times, now + step / 2) :]
        taken = min(step, (ahead[0] if len(ahead) else times[-1]) - now)
        if timed:
            piece = min(int(np.searchsorted(edges, now * (1 + 1e-12), "right")), len(edges) - 1)
            taken = min(taken, edges[piece] - now, (edges[piece] - edges[piece - 1]) / 4)
            cloud.linearise(now + taken / 2)
        points, carried, miss = cloud.propose(taken)
        typical = np.quantile(np.minimum(miss, 100), 0.7)
        # Successive clouds must overlap, so that the path between them has no gaps.
        shift = np.where(miss[:, None] < 4, points - cloud.points, 0).mean(0)
        spread = covariance(cloud.points) + pace * now * 1e-2
        strides = np.sqrt(shift @ balanced_inverse(spread) @ shift) / 4 if now else 0.0
        hurried = len(stages) > most * (0.3 + 0.5 * now / times[-1])
        if typical > 2 or (strides > 2 and not hurried):
            step = taken / 4
            continue
        cloud.move(points, carried, miss < 4)
        now += taken
        cloud.linearise(now)
        stages.append(stage(now))
        if typical < 0.5 and (strides < 1 or hurried):
            step = min(2 * step, 2 * now)
        step = min(step, 1 / max(stages[-1].instability, 1e-300))
    return stages


def _guide(
    stages: list[_Stage], cloud: Cloud | Tracer, first_time: float, reported: list[int]
) -> Guide:
    """Detail that diffusion wipes out before the first output time needs no mesh."""
    unstable = [stage.time for stage in stages if stage.time * stage.instability >= 0.2]
    earliest, kept = min([first_time / 8, *unstable[:1]]), stages[: reported[-1] + 1]
    if isinstance(cloud, Tracer):  # the noise may change on the way, so take what it made then
        later = next((stage for stage in stages if stage.time >= earliest), stages[-1])
        blur = np.median(later.local, axis=0) if later.local is not None else 0.0
    else:
        blur = cloud.spread(earliest)
    blurs = [
        0.0 if i in reported or stage.time >= earliest else blur * (1 - stage.time / earliest)
        for i, stage in enumerate(kept)
    ]
    return Guide(
        np.concatenate([stage.points for stage in kept]),
        np.concatenate([stage.precisions(blur) for stage, blur in zip(kept, blurs, strict=True)]),
        np.isin(np.arange(len(kept)), reported).repeat(len(stages[0].points)),
        earliest,
        len(stages[0].points) if isinstance(cloud, Tracer) else 0,
    )
