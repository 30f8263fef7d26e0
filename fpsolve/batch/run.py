"""A case from its file to its output folder."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from numba.core import event as numba_events

from fpsolve.arrays import spread
from fpsolve.batch.case import Case
from fpsolve.batch.describe import describe
from fpsolve.batch.equation_tasks import EquationTasks
from fpsolve.errors import ToleranceError
from fpsolve.output.folder import Folder
from fpsolve.output.paraview import write_paraview
from fpsolve.output.results import Event, Frame, KeptExits, Results
from fpsolve.output.studies import Study
from fpsolve.output.summary import as_json, summarise
from fpsolve.parallel import on_root, one_thread
from fpsolve.spaces.product.space import ProductSpace
from fpsolve.tasks.density import SteadyState
from fpsolve.tasks.events import Events, Passage
from fpsolve.tasks.exits import Chase
from fpsolve.tasks.pictures import PICTURES, event_pictures, picture_of
from fpsolve.tasks.rare import committor, first_passage, spectrum
from fpsolve.tasks.solve import evolve, steady_state

log = logging.getLogger(__name__)


def run(read_case: Callable[[], Case], title: str, out: Path, force: bool, began: float) -> Results:
    """Nothing is written, or removed, until every task has ended."""
    results, compiling = Results(), numba_events.TimingListener()
    with one_thread(), numba_events.install_listener("numba:compiler_lock", compiling):
        case = read_case()
        comm = case.comm
        folder = on_root(comm, lambda: Folder(out, force, case.path))
        for name, study in case.studies.items():
            with _stage(name, results):
                results.studies[name] = Study.of(_best(study, name, results))
        if case.tasks is not None:
            _solve(case.tasks, results)
            _simulate(case.tasks, results)
        with _stage("output", results):
            summary = summarise(
                results, case.variables, case.tasks.probes if case.tasks else np.empty(0), comm
            )
            on_root(comm, folder.clear)
            write_paraview(results, folder, comm)
            on_root(comm, lambda: _write_pages(case, title, results, folder))
    results.seconds["compile"] = compiling.duration if compiling.done else 0.0
    results.seconds["total"] = time.perf_counter() - began
    on_root(comm, lambda: folder.write("summary.json", as_json(summary)))
    return results


def _best[T](task: Callable[[], T], name: str, results: Results) -> T:
    try:
        return task()
    except ToleranceError as error:
        results.shortfalls.append(f"{name}: {error}")
        return error.result


def _solve(case: EquationTasks, results: Results) -> None:
    if case.alone:
        results.alone = case.alone
        results.transient = [
            Frame(time) for time in ([] if case.times is None else case.times.tolist())
        ]
        results.steady = Frame(None) if case.steady else None
        return
    problem, comm, observables = case.problem, case.setting.comm, case.observables
    rare: dict[str, Callable[..., Events]] = {}
    if case.passage:  # first, since it may show that the particles are out of reach
        rare["passage"] = partial(first_passage, problem, probes=case.probes)
    if case.spectrum:
        rare["spectrum"] = partial(spectrum, problem, case.spectrum)
    if case.committor:
        rare["committor"] = partial(committor, problem, **case.committor, probes=case.probes)
    for name, task in rare.items():
        with _stage(name, results):
            found = _best(partial(task, comm=comm, **case.options), name, results)
            results.events[name] = Event(found, event_pictures(found))
            if isinstance(found, Passage) and case.particles:
                Chase(case.particles[0], found)
    if (times := case.times) is not None:
        with _stage("transient", results):
            solution = _best(
                lambda: evolve(problem, times, observables=observables, comm=comm, **case.options),
                "transient",
                results,
            )
            shown = spread(solution, PICTURES)
            for density in solution:  # a product's pictures are its files for ParaView too
                pictured = density in shown or isinstance(density.space, ProductSpace)
                picture = picture_of(density) if pictured else None
                results.transient.append(Frame(density.time, density, picture))
    if case.steady:
        with _stage("steady", results):
            steady = _best(
                lambda: steady_state(problem, observables=observables, comm=comm, **case.options),
                "steady",
                results,
            )
            results.steady = Frame(None, steady, picture_of(steady))


def _simulate(case: EquationTasks, results: Results) -> None:
    if case.particles is None:
        return
    simulator, validator = case.particles
    with _stage("particles", results):
        if case.passage:
            event = results.events.get("passage")
            passage = event.found if event and isinstance(event.found, Passage) else None
            exits = Chase(simulator, passage).run()
            test = validator.exits(passage, exits) if passage and validator else None
            results.exits = KeptExits.of(exits, test)
        if case.times is not None:
            at = {frame.time: frame for frame in results.transient}
            simulator.transient(
                case.times, lambda snapshot: at[snapshot.time].keep(snapshot, validator)
            )
        if results.steady and isinstance(steady := results.steady.density, SteadyState):
            results.steady.keep(simulator.steady(steady), validator)
        elif results.steady:
            results.steady.keep(simulator.alone(), validator)


def _write_pages(case: Case, title: str, results: Results, folder: Folder) -> None:
    from fpsolve.output.report import report  # only rank 0 needs matplotlib

    folder.write("case.toml", case.text)
    folder.write("report.html", report(results, title, describe(case, symbolic=False), case.text))


@contextmanager
def _stage(name: str, results: Results) -> Iterator[None]:
    log.info("starting", extra={"stage": name})
    began = time.perf_counter()
    yield
    results.seconds[name] = time.perf_counter() - began
