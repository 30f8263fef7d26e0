"""The particle tasks."""

import math
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from fpsolve.arrays import Floats
from fpsolve.errors import InputError, suggest
from fpsolve.journal import remembered
from fpsolve.memory import job_memory, require_memory
from fpsolve.parallel import Comm, one_thread
from fpsolve.particles.dynamics import BlowUpError, Dynamics, ledger_rows
from fpsolve.particles.mixing import mixing_time
from fpsolve.particles.philox import MOST_PARTICLES
from fpsolve.particles.schedule import Schedule
from fpsolve.particles.start import Sampler, density_sampler, plain_uniforms
from fpsolve.particles.step_size import PILOT_STEPS, choose_step
from fpsolve.particles.stepping import Leg
from fpsolve.particles.swarm import Stream
from fpsolve.problem.equation import Equation
from fpsolve.problem.problem import Problem
from fpsolve.problem.timetable import Timetable
from fpsolve.problem.values import Number, integer, positive, random_seed
from fpsolve.tasks.density import SteadyState
from fpsolve.tasks.ensemble import Ensemble, Run, Snapshot
from fpsolve.tasks.march import March
from fpsolve.tasks.refiners import MOST_DIMENSIONS
from fpsolve.tasks.resampling import space_sampler
from fpsolve.tasks.setting import CHECKED_TIMES, Setting
from fpsolve.tasks.solve import require_steady, require_support

COUNT = 1_000_000
MOST_STEPS = 100_000_000
SCHEMES = ("auto", "heun", "euler")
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
    setting = Setting.of(problem, comm)
    clock = setting.times(times)
    simulator = Simulator(setting, count, seed, scheme, step, observables, kept=len(clock))
    run, snapshots = simulator.transient(clock, Snapshot.detached)
    return Ensemble(clock, snapshots, run)


@one_thread()
def simulate_steady(
    steady: SteadyState | Problem,
    *,
    count: int = COUNT,
    seed: int = 0,
    scheme: str = "auto",
    step: Number | None = None,
    observables: Mapping[str, Number] | None = None,
    comm: Comm | None = None,
) -> Snapshot:
    """Langevin particles that have had time to reach a steady state; see `Snapshot.run.start`.

    Given a problem and no density, they run until pilots from different starts have mixed.
    """
    if isinstance(steady, Problem):
        simulator = Simulator(Setting.of(steady, comm), count, seed, scheme, step, observables)
        return simulator.alone(Snapshot.detached)
    if not isinstance(steady, SteadyState):
        raise InputError("simulate_steady: expected the result of steady_state, or a Problem.")
    simulator = Simulator(steady.setting, count, seed, scheme, step, observables)
    return simulator.steady(steady, Snapshot.detached)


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
        self.seed = random_seed(seed, "particles.seed")
        if not isinstance(scheme, str) or scheme not in SCHEMES:
            raise InputError(f"particles.scheme: it is not known. {suggest(str(scheme), SCHEMES)}")
        # With a noise that varies in space, Heun's second evaluation of the drift buys no order.
        best = "heun" if setting.equation.additive else "euler"
        self.scheme = best if scheme == "auto" else scheme
        parameters = setting.equation.parameters
        self.step = None if step is None else positive(step, "particles.step", parameters)
        rows = ledger_rows(setting.equation, setting.region)
        copies = 1 + kept + (3 if rows else 0)  # of the positions
        require_memory(
            8.0 * self.count * (copies * setting.region.dim + 4 * rows),
            job_memory(setting.comm, memory),
            f"particles.count: {self.count:,} particles",
            "Use fewer, or more nodes.",
        )

    @property
    def eases(self) -> bool:
        """Whether the first step from the initial law is cut up: the start may be in a corner."""
        at_point = isinstance(self.setting.start, np.ndarray)
        return at_point and bool(self.setting.region.meshes) and not self.step

    def transient[T](self, times: Floats, keep: Callable[[Snapshot], T]) -> tuple[Run, list[T]]:
        """`keep` takes what is wanted from each snapshot, whose positions last only so long."""
        setting, sampler = self.setting, self.setting.sampler
        guide = None
        if setting.equation.timed and times[-1] and setting.region.dim <= MOST_DIMENSIONS:
            guide = setting.guides(times[-1:])[0][1]
        timetable = setting.timetable(times[-1], guide)
        dynamics = self.dynamics(setting.starts if guide is None else guide.points, timetable)
        schedule = Schedule(timetable, not self.step, self.eases)
        step = self.step_for(dynamics, sampler, times, schedule) if times[-1] else self.step or 1.0
        return self._run(dynamics, sampler, times, schedule, step, None, keep)

    def steady[T](self, steady: SteadyState, keep: Callable[[Snapshot], T]) -> T:
        """Relax from the initial law if that is within reach; else start settled, and stay."""
        if steady.gibbs() is None or self.setting.region.is_product:
            settled = space_sampler(steady.space, steady.vector)
        else:
            support = require_support(self.setting, 1e-8)
            settled = density_sampler(support.gibbs(1e-2), support.mesh.geometry)
        # Rounded, so that the digits that vary with the number of ranks decide nothing.
        rate = np.clip(steady.relaxation_rate, 1e-100, 1e100)
        relaxation = 2.0 ** math.ceil(-math.log2(rate) - 0.3)
        pilots, timetable = np.array([2 * relaxation]), self.setting.timetable(2 * relaxation)
        some = settled(np.arange(1000), plain_uniforms())
        dynamics = self.dynamics(some, timetable)
        reach = int(np.clip(1e9 / self.count, 2000, 10_000))  # the steps that can be afforded
        schedule = Schedule(timetable, not self.step)
        step = self.step_for(dynamics, settled, pilots, schedule, reach // 4)
        sampler, start, spans = settled, "steady", [0.0, min(2 * relaxation, reach // 2 * step)]
        # Fluxes and the mean velocity are counted in the second span.
        if (needed := relaxation * self._relaxations(steady, some)) <= reach * step:
            window = relaxation if self._has_ledger else 0.0
            sampler, start, spans = self.setting.sampler, "initial", [needed, window]
        times = step * np.ceil(np.divide(spans, step)).cumsum()
        return self._run(dynamics, sampler, times, schedule, step, start, keep)[1][0]

    def alone[T](self, keep: Callable[[Snapshot], T]) -> T:
        """The steady state, with no density to say how long it takes."""
        setting = self.setting
        require_steady(setting)
        timetable = setting.timetable(1.0)
        dynamics = self.dynamics(setting.starts, timetable)
        time = remembered("mixing time", lambda: mixing_time(dynamics, setting.sampler, self.step))
        schedule = Schedule(setting.timetable(time), not self.step)
        pilots = np.array([2 * time])
        step = self.step_for(dynamics, setting.sampler, pilots, schedule, 2500)
        spans = time * np.array([1 + self._log_precision / 2, 1 if self._has_ledger else 0])
        times = step * np.ceil(spans / step).cumsum()
        return self._run(dynamics, setting.sampler, times, schedule, step, "initial", keep)[1][0]

    @property
    def _has_ledger(self) -> bool:
        return ledger_rows(self.setting.equation, self.setting.region) > 0

    @property
    def _log_precision(self) -> float:
        """How often a bias must fall by e, to be a twentieth of the sampling noise."""
        return math.log(20 * math.sqrt(self.count))

    def _relaxations(self, steady: SteadyState, settled: Floats) -> float:
        """How many relaxation times bring the initial law within the noise of the steady one."""
        try:
            starts = self.setting.sampler(np.arange(1000), plain_uniforms())
        except InputError:
            if self.setting.problem.initial is not None:
                raise
            return np.inf  # only the default start is at fault, which the user never chose
        if (landscape := self.setting.equation.gibbs) is not None:
            height = float(landscape.energy(starts).max() - landscape.energy(settled).mean())
            height /= 2 * landscape.temperature
        else:  # below its own error, the density cannot tell how far off the start is
            ratio = steady(starts).min() / steady(settled).mean()
            resolved = ratio > (steady.error_estimate or 1e-4)
            height = math.ceil(-math.log(ratio)) if resolved else np.inf
        return max(0.0, height) + self._log_precision

    def dynamics(
        self, points: Floats, timetable: Timetable, equation: Equation | None = None
    ) -> Dynamics:
        """`points` are typical of the particles."""
        equation, region = equation or self.setting.equation, self.setting.region
        points = np.vstack([points, region.scatter(len(points) if region.bounded else 0)])
        times = timetable.samples(CHECKED_TIMES).tolist()
        diffusivities = np.array([equation.at(time).diffusivities(points) for time in times]).max(0)
        return Dynamics(equation, region, self.scheme == "heun", diffusivities, self.setting.comm)

    def step_for(
        self,
        dynamics: Dynamics,
        sampler: Sampler,
        times: Floats,
        schedule: Schedule,
        most_steps: int = PILOT_STEPS,
    ) -> float:
        """The user's, or else one that pilots find."""
        choose = partial(choose_step, dynamics, sampler, times, schedule, self.count, most_steps)
        return self.step or remembered("step", choose)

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
        schedule: Schedule,
        step: float,
        steady_start: str | None,
        keep: Callable[[Snapshot], T],
    ) -> tuple[Run, list[T]]:
        stream = Stream.STEADY if steady_start else Stream.TRANSIENT
        saved = March.saved()
        for attempt in range(saved["attempt"] if saved else 0, RETRIES + 1):
            length = step / 4**attempt
            self.require_reachable(times[-1], length)
            start = steady_start or "initial"
            run = Run(self.count, self.seed, self.scheme, length, start, float(times[-1]))
            march = March(dynamics, sampler, run, stream, attempt, saved)
            plan = schedule.legs(times, length)
            try:
                if steady_start:
                    return run, [self._settled(march, plan, float(times[1] - times[0]), keep)]
                kept = []
                for index in march.through(plan):
                    with dynamics.records(march.swarm) as records:
                        kept.append(keep(self._snapshot(run, float(times[index]), records)))
                return run, kept
            except BlowUpError as error:
                if self.step is not None or attempt == RETRIES:
                    raise InputError(f"particles.step: {error}. Give a shorter step.") from None
                saved = None
        raise AssertionError("unreachable")

    def _settled[T](
        self, march: March, plan: list[list[Leg]], window: float, keep: Callable[[Snapshot], T]
    ) -> T:
        """Rates are counted between the plan's two times."""
        for index in march.through(plan):
            if index == 0 and march.swarm.ledger.shape[1]:
                march.mark()
        with march.dynamics.records(march.swarm) as records:
            snapshot = self._snapshot(march.run, None, records)
            if march.marked is not None:
                snapshot.measure_rates(march.marked.records(), records[1], window)
            return keep(snapshot)

    def _snapshot(self, run: Run, time: float | None, records: tuple[Floats, Floats]) -> Snapshot:
        return Snapshot(self.setting, run, time, records, self.observables)
