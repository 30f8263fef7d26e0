"""Stored results, as users get them back."""

import json
import os
import tomllib
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
from mpi4py import MPI

from fpsolve.batch import schema
from fpsolve.batch.case import problem_of
from fpsolve.batch.equation_tasks import TASKS
from fpsolve.batch.stored import restore_task
from fpsolve.batch.studies import STUDIES
from fpsolve.errors import InputError
from fpsolve.output.folder import STORED, SUMMARY, SWEEP
from fpsolve.output.results import Frame, Results
from fpsolve.parallel import Comm, on_root, one_thread
from fpsolve.problem.problem import Problem
from fpsolve.storage.checkpoints import PROGRESS
from fpsolve.storage.store import CHECKPOINT, RESULTS, Index, Store, read_index
from fpsolve.tasks.density import Series, Solution, SteadyState
from fpsolve.tasks.events import Committor, Passage, Spectrum
from fpsolve.validation.chi_square import Validation

if TYPE_CHECKING:
    from fpsolve.learning.coefficient import Coefficient
    from fpsolve.tasks.generalization import Generalization
    from fpsolve.tasks.posterior import Posterior


@dataclass(frozen=True, eq=False)
class StoredParticles:
    """Each has its keys of the summary as attributes, its `run`, and the first particles."""

    transient: Series[SimpleNamespace] | None
    steady: SimpleNamespace | None
    passage: SimpleNamespace | None


@dataclass(frozen=True, eq=False, repr=False)
class StoredRun:
    """What each task's function returns; None for a task that was not asked for or is not done."""

    status: str
    summary: dict[str, Any] | None  # once the run has finished
    problem: Problem | None
    particles: StoredParticles
    validation: Validation | None
    transient: Solution | None = None
    steady: SteadyState | None = None
    spectrum: Spectrum | None = None
    passage: Passage | None = None
    committor: Committor | None = None
    posterior: "Posterior | None" = None
    generalization: "Generalization | None" = None
    learning_coefficient: "Coefficient | None" = None

    def __repr__(self) -> str:
        tasks = [name for name in (*TASKS, *STUDIES) if getattr(self, name) is not None]
        return f"<StoredRun {self.status}: {', '.join(tasks) or 'no density or study'}>"


@one_thread()
def load(out_dir: str | os.PathLike[str], *, comm: Comm | None = None) -> StoredRun:
    """The results in a run's folder, with no solve. An interrupted run gives its finished tasks."""
    comm = MPI.COMM_WORLD if comm is None else comm
    folder = Path(out_dir).absolute() / STORED
    index = on_root(comm, lambda: _index(folder))
    problem = problem_of(schema.check_keys(tomllib.loads(index["case"])), folder)
    store, results = Store(folder, index, comm), Results()
    for name in store:
        if not name.startswith(PROGRESS):
            restore_task(results, name, store[name], problem, comm)
    found: dict[str, Any] = {
        name: each.found for name, each in (results.events | results.studies).items()
    }
    times = np.array([frame.time for frame in results.transient])
    if "transient" in store:
        found["transient"] = Solution(times, [f.density for f in results.transient if f.density])
    if results.steady:
        found["steady"] = results.steady.density
    summary = json.loads(index["summary"]) if "summary" in index else None
    status = summary["status"] if summary else "interrupted"
    return StoredRun(status, summary, problem, _particles(results), results.validation, **found)


def _index(folder: Path) -> Index:
    """Until a run that was forced has replaced an earlier one, the folder shows the earlier."""
    if index := read_index(folder, RESULTS) or read_index(folder, CHECKPOINT):
        return index
    out = folder.parent
    if (out / SWEEP).exists():
        raise InputError(f"load: {out} holds a sweep. Name the folder of one of its members.")
    cause = "nothing was saved in it" if (out / SUMMARY).exists() else "it is no folder of results"
    raise InputError(f"load: {out} has no {STORED}/{RESULTS}: {cause}.")


def _particles(results: Results) -> StoredParticles:
    def shown(frame: Frame | None) -> SimpleNamespace | None:
        if frame is None or (kept := frame.particles) is None:
            return None
        return SimpleNamespace(time=frame.time, run=kept.run, sample=kept.sample, **kept.record)

    series = [each for each in map(shown, results.transient) if each]
    passage = None
    if exits := results.exits:
        sample = dict(zip(("times", "places", "fates"), exits.sample, strict=True))
        passage = SimpleNamespace(run=exits.run, **sample, **exits.record)
    transient = Series(np.array([each.time for each in series]), series) if series else None
    return StoredParticles(transient, shown(results.steady), passage)
