"""Particles that are followed until they leave."""

import logging
import math
from dataclasses import replace

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.errors import InputError
from fpsolve.parallel import Comm, before, maximum, one_thread, total
from fpsolve.particles.dynamics import BlowUpError, Dynamics
from fpsolve.particles.mixing import own_time, typical_exit_time
from fpsolve.particles.schedule import Schedule
from fpsolve.particles.stepping import Leg
from fpsolve.particles.sums import plain, powers, summed
from fpsolve.particles.swarm import ALIVE, FATE, KILLED, PLACE, WHEN, Stream
from fpsolve.problem.problem import Problem
from fpsolve.problem.timetable import Timetable
from fpsolve.problem.values import Number
from fpsolve.tasks.ensemble import Run
from fpsolve.tasks.events import Passage
from fpsolve.tasks.march import March
from fpsolve.tasks.rare import check_passage
from fpsolve.tasks.setting import Setting
from fpsolve.tasks.simulate import COUNT, MOST_STEPS, Simulator

log = logging.getLogger(__name__)

MOST_WORK = 2e11  # steps on one rank: a good part of an hour


@one_thread()
def simulate_passage(
    passage: Passage | Problem,
    *,
    count: int = COUNT,
    seed: int = 0,
    scheme: str = "auto",
    step: Number | None = None,
    comm: Comm | None = None,
) -> "Exits":
    """Langevin particles from the initial law, each until it leaves."""
    if isinstance(passage, Problem):
        return Chase(Simulator(Setting.of(passage, comm), count, seed, scheme, step), None).run()
    if not isinstance(passage, Passage):
        raise InputError("simulate_passage: expected the result of first_passage, or a Problem.")
    return Chase(Simulator(passage.setting, count, seed, scheme, step), passage).run()


class Exits:
    """When and where each particle left. `times`, `places` and `walls` are collective."""

    def __init__(self, setting: Setting, run: Run, ledger: Floats) -> None:
        self.setting, self.run, self._ledger = setting, run, ledger
        comm, times, fates = setting.comm, ledger[:, WHEN], ledger[:, FATE]
        self.mean_time = float(summed(comm, times, plain)) / run.count
        squares = (times - self.mean_time) ** 2
        second, self.fourth_moment = (summed(comm, squares, powers) / run.count).tolist()
        self.std_time = math.sqrt(second)
        counts = [(fates == fate).sum() for fate in (*range(len(setting.equation.exits)), KILLED)]
        *chances, self.killed = (total(comm, counts) / run.count).tolist()
        self.splitting = {
            wall.name: p for wall, p in zip(setting.equation.exits, chances, strict=True)
        }

    @property
    def times(self) -> Floats:
        return self.first(self.run.count)[0]

    @property
    def places(self) -> Floats:
        return self.first(self.run.count)[1]

    @property
    def walls(self) -> list[str]:
        """The name of each particle's wall, or "killed"."""
        names = dict(enumerate(self.splitting)) | {int(KILLED): "killed"}
        return [names[int(fate)] for fate in self.first(self.run.count)[2]]

    def first(self, count: int) -> tuple[Floats, Floats, Floats]:
        """The times, places and fates of the first particles. Collective."""
        comm, own = self.setting.comm, self._ledger
        wanted = max(count - before(comm, len(own)), 0)
        rows = np.concatenate(comm.allgather(own[:wanted]))
        return rows[:, WHEN], self.setting.region.wrap(rows[:, PLACE:]), rows[:, FATE]


class Chase:
    """Making one refuses at once what would take too long. With no `passage`, pilots tell that."""

    def __init__(self, simulator: Simulator, passage: Passage | None) -> None:
        setting = simulator.setting
        self._simulator, self.setting = simulator, setting
        self._equation = setting.equation.once_through()
        points, crossing = setting.starts, np.inf
        if passage is not None:
            points = np.vstack([points, passage.space.landmarks])
            crossing = passage.space.diffusion_time()
        self._own_time = own_time(self._equation, setting.region, points, crossing)
        if passage is None:
            check_passage(setting)
            dynamics = simulator.dynamics(points, setting.timetable(1.0), self._equation)
            self._mean = typical_exit_time(
                dynamics, setting.sampler, simulator.step or self._own_time / 10
            )
            self._log_mean, spread = math.log(self._mean), 10 * self._mean
        else:
            self._mean, spread = np.nan_to_num(
                [passage.mean_time, passage.std_time], nan=np.inf, posinf=np.inf
            )
            self._log_mean = passage.log_mean_time
        # Even the last of many particles has left after this, if the tail is exponential.
        self._last = self._mean + spread * math.log(10 * simulator.count)
        self._require_reachable(simulator.step or self._own_time)

    def run(self) -> Exits:
        simulator, setting = self._simulator, self.setting
        horizon = min(3 * self._mean, 300 * self._own_time) or self._own_time
        timetable = Timetable.of(self._equation, setting.starts, horizon)
        dynamics = simulator.dynamics(setting.starts, timetable, self._equation)
        schedule = Schedule(timetable, not simulator.step, simulator.eases)
        pilots = horizon * np.array([0.1, 1 / 3, 1])
        step = simulator.step_for(dynamics, setting.sampler, pilots, schedule)
        self._require_reachable(step)
        run = Run(simulator.count, simulator.seed, simulator.scheme, step, "initial", 0.0)
        log.info(f"{run.count:,} particles, with {run.scheme} steps of {step:g} until they leave")
        try:
            ledger = self._follow(dynamics, schedule, run)
        except BlowUpError as error:
            raise InputError(f"particles.step: {error}. Give a shorter step.") from None
        duration = maximum(setting.comm, ledger[:, WHEN])
        return Exits(setting, replace(run, duration=float(duration)), ledger)

    def _follow(self, dynamics: Dynamics, schedule: Schedule, run: Run) -> Floats:
        march = March(dynamics, self.setting.sampler, run, Stream.PASSAGE, 0, March.saved())
        swarm = march.swarm
        (legs,), now = schedule.legs(np.array([run.step]), run.step), run.step
        steps = max(1, math.ceil(self._mean / run.step / 2))
        while True:
            for _ in march.take(legs):
                pass
            left = dynamics.comm.allreduce(int((swarm.ledger[: swarm.active, FATE] == ALIVE).sum()))
            log.debug("stepping", extra={"fraction": 1 - left / run.count})
            # Far beyond what the solution says, the two disagree anyway.
            if not left or now > min(30 * self._last, 2 * MOST_STEPS * run.step):
                break
            legs, now = [Leg(now, steps, run.step)], now + steps * run.step
        ledger = swarm.records()[1]
        if left:
            raise InputError(
                f"particles: {left:,} of them had not left by t = {now:.3g}, though the mean time "
                f"is {self._mean:.3g}. Some are trapped for far longer; leave out [particles]."
            )
        return ledger

    def _require_reachable(self, step: float) -> None:
        count, ranks = self._simulator.count, self.setting.comm.size
        if self._last / step > MOST_STEPS or count * self._mean / step > MOST_WORK * ranks:
            digits = self._log_mean / math.log(10)
            mean = f"{10 ** (digits % 1):.3g}e{math.floor(digits)}"
            raise InputError(
                f"particles: the mean time to leave is {mean}, so each particle would need over "
                f"1e{math.floor(digits - math.log10(step))} steps, which is too many for {count:,} "
                "of them. Leave out [particles] to get the passage alone."
            )
