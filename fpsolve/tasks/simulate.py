"""The particle tasks."""

import logging
import math
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from fpsolve.arrays import Floats
from fpsolve.errors import InputError, suggest
from fpsolve.memory import job_memory, require_memory
from fpsolve.parallel import Comm, one_thread
from fpsolve.particles.dynamics import BlowUpError, Dynamics, Stream, legs
from fpsolve.particles.philox import MOST_PARTICLES
from fpsolve.particles.start import Sampler, density_sampler, plain_uniforms
from fpsolve.particles.step_size import choose_step
from fpsolve.problem.problem import Problem
from fpsolve.problem.values import Number, integer, positive
from fpsolve.tasks.density import SteadyState
from fpsolve.tasks.ensemble import Ensemble, Run, Snapshot
from fpsolve.tasks.setting import Setting
from fpsolve.tasks.solve import require_support

log = logging.getLogger(__name__)

COUNT = 1_000_000
MOST_STEPS = 100_000_000
SCHEMES = {"auto": "heun", "heun": "heun", "euler": "euler"}
RETRIES = 2  # each with a quarter of the step, if a chosen step blows up


@one_thread()
def simulate(
    problem: Problem,
    times: ArrayLike,
    *,
    count: int = COUNT,
    seed: int = 0,
    scheme: str = "auto",
    step: Number | None = None,
    observables: Mapping[str, Number] | None = None,
    comm: Comm | None = None,
) -> Ensemble:
    """Langevin particles at each time. Their positions are the same on any number of ranks."""
    setting = Setting(problem, comm)
    clock = setting.times(times)
    simulator = Simulator(setting, count, seed, scheme, step, observables, kept=len(clock))
    run, snapshots = simulator.transient(clock, lambda snapshot: snapshot)
    return Ensemble(clock, snapshots, run)


@one_thread()
def simulate_steady(
    steady: SteadyState,
    *,
    count: int = COUNT,
    seed: int = 0,
    scheme: str = "auto",
    step: Number | None = None,
    observables: Mapping[str, Number] | None = None,
) -> Snapshot:
    """Langevin particles that have had time to reach a steady state; see `Snapshot.run.start`."""
    if not isinstance(steady, SteadyState):
        raise InputError("simulate_steady: expected the result of steady_state.")
    return Simulator(steady.setting, count, seed, scheme, step, observables).steady(steady)


class Simulator:
    """Checks the options at once, and compiles only when it is run."""

    def __init__(
        self,
        setting: Setting,
        count: int = COUNT,
        seed: int = 0,
        scheme: str = "auto",
        step: Number | None = None,
        observables: Mapping[str, Number] | None = None,
        kept: int = 1,
        memory: str | None = None,
    ) -> None:
        self.setting, self.observables = setting, setting.observables(observables)
        self.count = integer(count, "particles.count", 1, MOST_PARTICLES)
        self.seed = integer(seed, "particles.seed", 0, 2**63 - 1)
        if scheme not in SCHEMES:
            raise InputError(f"particles.scheme: it is not known. {suggest(str(scheme), SCHEMES)}")
        self.scheme, parameters = SCHEMES[scheme], setting.equation.parameters
        self.step = None if step is None else positive(step, "particles.step", parameters)
        require_memory(
            8.0 * self.count * ((kept + 3) * setting.region.dim + 1),
            job_memory(setting.comm, memory),
            f"particles.count: {self.count:,} particles",
            "Use fewer, or more nodes.",
        )

    def transient[T](self, times: Floats, keep: Callable[[Snapshot], T]) -> tuple[Run, list[T]]:
        """`keep` takes what is wanted from each snapshot, so that the rest can be dropped."""
        dynamics, sampler = self._dynamics(), self.setting.sampler
        step = self.step or (
            choose_step(dynamics, sampler, times, self.count) if times[-1] else 1.0
        )
        return self._run(dynamics, sampler, times, step, Stream.TRANSIENT, "initial", keep)

    def steady(self, steady: SteadyState) -> Snapshot:
        """Relax from the initial law if that is within reach; else start at Gibbs, and stay."""
        dynamics, support = self._dynamics(), require_support(self.setting, 1e-8)
        settled = density_sampler(support.gibbs(1e-2), support.mesh.geometry)
        # Rounded, so that the digits that vary with the number of ranks decide nothing.
        relaxation = 2.0 ** math.ceil(
            -math.log2(np.clip(steady.relaxation_rate, 1e-100, 1e100)) - 0.3
        )
        reach = int(np.clip(1e9 / self.count, 2000, 10_000))
        step = self.step or choose_step(
            dynamics, settled, np.array([2 * relaxation]), self.count, reach // 4
        )
        plan = settled, min(2 * relaxation, reach // 2 * step), "steady"
        if (needed := relaxation * self._relaxations(settled)) <= reach * step:
            plan = self.setting.sampler, needed, "initial"
        times = np.array([step * math.ceil(plan[1] / step)])
        return self._run(dynamics, plan[0], times, step, Stream.STEADY, plan[2], lambda s: s)[1][0]

    def _relaxations(self, settled: Sampler) -> float:
        """How many relaxation times bring the initial law within the noise of the steady one."""
        energy, some = self.setting.equation.energy, np.arange(1000)
        try:
            start = energy(self.setting.sampler(some, plain_uniforms())).max()
        except InputError:
            if self.setting.problem.initial is not None:
                raise
            return np.inf  # only the default start is at fault, which the user never chose
        height = max(0.0, start - energy(settled(some, plain_uniforms())).mean())
        return height / self.setting.equation.diffusion / 2 + math.log(20 * math.sqrt(self.count))

    def _dynamics(self) -> Dynamics:
        setting = self.setting
        return Dynamics(setting.equation, setting.region, self.scheme == "heun", setting.comm)

    def require_reachable(self, end: float, step: float | None) -> None:
        if step is not None and end / step > MOST_STEPS:
            raise InputError(
                f"particles: reaching time {end:g} takes {end / step:.1e} steps of {step:.2g}, and "
                f"the limit is {MOST_STEPS:.0e}. End earlier, or give a longer step."
            )

    def _run[T](
        self,
        dynamics: Dynamics,
        sampler: Sampler,
        times: Floats,
        step: float,
        stream: Stream,
        start: str,
        keep: Callable[[Snapshot], T],
    ) -> tuple[Run, list[T]]:
        for retries in range(RETRIES, -1, -1):
            self.require_reachable(times[-1], step)
            run = Run(self.count, self.seed, self.scheme, step, start, float(times[-1]))
            try:
                return run, self._snapshots(dynamics, sampler, times, run, stream, keep)
            except BlowUpError as error:
                if self.step is not None or not retries:
                    raise InputError(f"particles.step: {error}. Give a shorter step.") from None
                step /= 4
        raise AssertionError("unreachable")

    def _snapshots[T](
        self,
        dynamics: Dynamics,
        sampler: Sampler,
        times: Floats,
        run: Run,
        stream: Stream,
        keep: Callable[[Snapshot], T],
    ) -> list[T]:
        swarm, kept = dynamics.release(sampler, run.count, run.seed, stream), []
        schedules = [legs(span, run.step) for span in np.diff(times, prepend=0).tolist()]
        steps, done = sum(leg[0] for schedule in schedules for leg in schedule), 0.0
        log.info(f"{run.count:,} particles, {steps:,} {run.scheme} steps of {run.step:g}")
        for time, schedule in zip(times.tolist(), schedules, strict=True):
            for progress in dynamics.run(swarm, schedule):
                done += progress
                log.debug("stepping", extra={"fraction": done / steps})
            at = time if stream == Stream.TRANSIENT else None
            kept.append(
                keep(Snapshot(self.setting, run, at, dynamics.positions(swarm), self.observables))
            )
        return kept
