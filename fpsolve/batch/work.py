"""A case's tasks, in the order in which they run. Each adds what it finds to the results."""

import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from fpsolve import journal
from fpsolve.arrays import spread
from fpsolve.batch.case import Case
from fpsolve.batch.equation_tasks import EquationTasks
from fpsolve.errors import ToleranceError
from fpsolve.output.results import Event, Frame, KeptExits, Particles, Results
from fpsolve.output.studies import Study
from fpsolve.spaces.product.space import ProductSpace
from fpsolve.storage.records import pack_particles, unpack_particles
from fpsolve.tasks.density import SteadyState
from fpsolve.tasks.ensemble import Snapshot
from fpsolve.tasks.events import Events, Passage
from fpsolve.tasks.exits import Chase
from fpsolve.tasks.pictures import PICTURES, event_pictures, picture_of
from fpsolve.tasks.rare import committor, first_passage, spectrum
from fpsolve.tasks.solve import evolve, steady_state

if TYPE_CHECKING:
    from fpsolve.output.studies import Found


def tasks_of(case: Case, results: Results) -> dict[str, Callable[[], None]]:
    """By the names under which they are stored."""
    found: dict[str, Callable[[], None]] = {
        name: partial(_study, name, study, results) for name, study in case.studies.items()
    }
    return found | (_Work(case.tasks, results).tasks() if case.tasks else {})


def _best[T](task: Callable[[], T], name: str, results: Results) -> T:
    try:
        return task()
    except ToleranceError as error:
        results.shortfalls[name] = f"{name}: {error}"
        return error.result


def _study(name: str, study: Callable[[], "Found"], results: Results) -> None:
    results.studies[name] = Study.of(_best(study, name, results))


class _Work:
    def __init__(self, case: EquationTasks, results: Results) -> None:
        self._case, self._results = case, results
        results.alone = case.alone

    def tasks(self) -> dict[str, Callable[[], None]]:
        case = self._case
        timed = case.times is not None

        def event(task: Callable[..., Events], **keys: object) -> Callable[[str], None]:
            return partial(self._event, partial(task, **keys))

        solves: list[tuple[str, object, Callable[..., None]]] = [
            # First, since it may show that the particles are out of reach.
            ("passage", case.passage, event(first_passage, probes=case.probes)),
            ("spectrum", case.spectrum, event(spectrum, count=case.spectrum)),
            ("committor", case.committor, event(committor, **case.committor, probes=case.probes)),
            ("transient", timed, self._transient),
            ("steady", case.steady, self._steady),
        ]
        simulations = [
            ("passage", case.passage, self._follow_to_exits),
            ("transient", timed, self._follow_in_time),
            ("steady", case.steady, self._let_settle),
        ]
        found = {
            name: partial(job, name) for name, wanted, job in solves if wanted and not case.alone
        }
        return found | {
            f"particles {name}": job
            for name, wanted, job in simulations
            if wanted and case.particles
        }

    def _solve[T](self, name: str, task: Callable[..., T]) -> T:
        case = self._case
        given = partial(task, case.problem, comm=case.setting.comm, **case.options)
        return _best(given, name, self._results)

    def _event(self, task: Callable[..., Events], name: str) -> None:
        found = self._solve(name, task)
        if isinstance(found, Passage) and self._case.particles:
            Chase(self._case.particles[0], found)  # refuses particles that are out of reach
        self._results.events[name] = Event(found, event_pictures(found))

    def _transient(self, name: str) -> None:
        case, frames = self._case, []
        assert case.times is not None
        solution = self._solve(
            name, partial(evolve, times=case.times, observables=case.observables)
        )
        shown = spread(solution, PICTURES)
        solution[0].gibbs()  # on a product that is a solve, which may be stopped
        for density in solution:  # a product's pictures are its files for ParaView too
            pictured = density in shown or isinstance(density.space, ProductSpace)
            frames.append(Frame(density.time, density, picture_of(density) if pictured else None))
        self._results.transient = frames

    def _steady(self, name: str) -> None:
        steady = self._solve(name, partial(steady_state, observables=self._case.observables))
        self._results.steady = Frame(None, steady, picture_of(steady))

    def _follow_to_exits(self) -> None:
        assert self._case.particles
        simulator, validator = self._case.particles
        event = self._results.events.get("passage")
        passage = event.found if event and isinstance(event.found, Passage) else None
        exits = Chase(simulator, passage).run()
        test = validator.exits(passage, exits) if passage and validator else None
        self._results.exits = KeptExits.of(exits, test)

    def _validated(self, snapshot: Snapshot, frame: Frame) -> Particles:
        assert self._case.particles
        began, seconds = time.perf_counter(), self._results.seconds
        kept = Particles.of(snapshot, frame, self._case.particles[1])
        seconds["validation"] = seconds.get("validation", 0.0) + time.perf_counter() - began
        return kept

    def _follow_in_time(self) -> None:
        times, results = self._case.times, self._results
        assert self._case.particles
        assert times is not None
        simulator = self._case.particles[0]
        frames = results.transient or list(map(Frame, times.tolist()))
        numbers = {frame.time: number for number, frame in enumerate(frames)}
        packed: list[journal.Tree] = journal.remembered("snapshots", list)
        kept = unpack_particles(packed, frames)
        packed[:] = map(pack_particles, kept)

        def keep(snapshot: Snapshot) -> None:
            # After a blow-up, the particles begin again.
            number = numbers[snapshot.time]
            kept[number:] = [self._validated(snapshot, frames[number])]
            packed[number:] = [pack_particles(kept[-1])]

        simulator.transient(times, keep)
        for frame, particles in zip(frames, kept, strict=True):
            frame.particles = particles
        results.transient = frames

    def _let_settle(self) -> None:
        assert self._case.particles
        simulator, frame = self._case.particles[0], self._results.steady or Frame(None)
        keep = partial(self._validated, frame=frame)
        steady = frame.density
        frame.particles = (
            simulator.steady(steady, keep)
            if isinstance(steady, SteadyState)
            else simulator.alone(keep)
        )
        self._results.steady = frame
