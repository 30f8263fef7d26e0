"""A run of particles through its times, which a checkpoint can break at any stride."""

import logging
from collections.abc import Iterable, Iterator

from fpsolve import journal
from fpsolve.journal import Tree
from fpsolve.particles.dynamics import Dynamics
from fpsolve.particles.start import Sampler
from fpsolve.particles.stepping import Leg
from fpsolve.particles.swarm import Stream, Swarm
from fpsolve.tasks.ensemble import Run

log = logging.getLogger(__name__)

NAME = "swarm"


class March:
    """Each `attempt` has a shorter step. `marked` is the swarm as it was at an earlier time."""

    def __init__(
        self,
        dynamics: Dynamics,
        sampler: Sampler,
        run: Run,
        stream: Stream,
        attempt: int,
        saved: Tree | None,
    ) -> None:
        self.dynamics, self.run = dynamics, run
        self._begin = 0  # the steps before the next legs
        self._passed = 0  # the times that are dealt with
        self.marked: Swarm | None = None
        if saved is None:
            self.swarm = dynamics.release(sampler, run.count, run.seed, stream)
        else:
            self.swarm, self.marked = (
                saved[name] and dynamics.restored(saved[name], run.count, run.seed, stream)
                for name in ("swarm", "marked")
            )
            self._passed = saved["passed"]
            log.info(f"going on after {self.swarm.steps:,} steps")

        def state() -> Tree:
            swarms = {"swarm": self.swarm.state(), "marked": self.marked and self.marked.state()}
            return swarms | {"attempt": attempt, "passed": self._passed}

        journal.note(NAME, state)

    @staticmethod
    def saved() -> Tree | None:
        return journal.recall(NAME)

    def mark(self) -> None:
        self.marked = self.swarm.copy()

    def take(self, legs: list[Leg]) -> Iterable[int]:
        """The next legs, but for the steps that were taken before a restart."""
        begin, self._begin = self._begin, self._begin + sum(leg.steps for leg in legs)
        return self.dynamics.run(self.swarm, legs, begin=begin)

    def through(self, plan: list[list[Leg]]) -> Iterator[int]:
        """Stop at each time that has not been passed, and give its number."""
        run, steps = self.run, sum(leg.steps for legs in plan for leg in legs)
        log.info(f"{run.count:,} particles, {steps:,} {run.scheme} steps of {run.step:g}")
        for index, legs in enumerate(plan):
            for _ in self.take(legs):
                log.debug("stepping", extra={"fraction": self.swarm.steps / steps})
            if index == self._passed:
                yield index
                self._passed += 1
