"""A case from its file to its output folder, in one go or in several."""

import json
import logging
import time

import numpy as np
from numba.core import event as numba_events

from fpsolve import journal
from fpsolve.batch.case import Case, with_settings
from fpsolve.batch.describe import describe
from fpsolve.batch.info import versions
from fpsolve.batch.inputs import Data, Identity
from fpsolve.batch.request import Request
from fpsolve.batch.signals import must_stop
from fpsolve.batch.stored import pack_task, restore_task
from fpsolve.batch.work import tasks_of
from fpsolve.errors import InputError
from fpsolve.output.folder import STORED, SUMMARY, Folder
from fpsolve.output.paraview import write_paraview
from fpsolve.output.results import Results
from fpsolve.output.summary import Record, as_json, summarise
from fpsolve.output.tables import Table, tables
from fpsolve.parallel import Comm, on_root, one_thread
from fpsolve.storage.checkpoints import Checkpoints
from fpsolve.storage.store import CHECKPOINT, RESULTS, SET_ASIDE, Index, Store, read_index, tidy

log = logging.getLogger(__name__)

PATIENCE = 60.0  # seconds; a run that has lasted longer shows each task's results when it ends


def run(request: Request, data: Data, comm: Comm, began: float) -> tuple[Record, list[Table]]:
    """The summary; and the tables to print, unless the run had finished already."""
    compiling = numba_events.TimingListener()
    with one_thread(), numba_events.install_listener("numba:compiler_lock", compiling):
        data = with_settings(data, request.settings)
        identity = on_root(comm, lambda: Identity.of(data, request.case.parent))
        if summary := on_root(comm, lambda: _earlier(request, identity))[0]:
            return summary, []
        case = Case(request.case, data, request.memory, comm)
        reuse = request.force or request.resume
        with Folder.claimed(request.out, reuse, case.path, comm) as folder:
            # Again, since another job may have had the folder in between.
            summary, index = on_root(comm, lambda: _earlier(request, identity))
            if summary:
                return summary, []
            session = _Session(request, case, identity, folder, index, began, compiling)
            return session.run(), tables(session.results)


def _earlier(request: Request, identity: Identity) -> tuple[Record | None, Index | None]:
    """With --resume: a finished run's summary, or else an unfinished one's checkpoint."""
    out, stored = request.out, request.out / STORED
    if not request.resume:
        return None, None
    try:
        index = read_index(stored, CHECKPOINT)
        finished = None if index else read_index(stored, RESULTS)
        if (earlier := index or finished) and (change := identity.change_from(earlier["case"])):
            raise InputError(
                f"--resume: {out} holds another case: {change}. Undo that, name another folder, "
                "or add --force to start anew."
            )
        if not earlier and Folder.has_results(out):
            raise InputError(
                f"--resume: {out} has results, but {stored} is gone, so nothing says whether they "
                "are of this case. Name another folder, or add --force to start anew."
            )
    except InputError:
        if request.force:
            return None, None
        raise
    return finished and json.loads(finished["summary"]), index


class _Session:
    """One process's part of a run. An earlier run's results stay until this one has its own."""

    def __init__(
        self,
        request: Request,
        case: Case,
        identity: Identity,
        folder: Folder,
        index: Index | None,
        began: float,
        compiling: numba_events.TimingListener,
    ) -> None:
        self._case, self._identity, self._folder, self._comm = case, identity, folder, case.comm
        self._began, self._compiling, self._resumed = began, compiling, index is not None
        fresh = {"case": identity.case, "inputs": identity.hashes, "seconds": {}, "runs": []}
        self._store = store = Store(folder.path / STORED, index or fresh, case.comm)
        store.index["runs"].append({"ranks": case.comm.size, "versions": versions()})
        self.results = Results(seconds=store.index["seconds"], interrupted=True)
        self._stage, self._counted = "checks", (began, 0.0)
        self._displaced = False  # on rank 0, whether another run's checkpoint has been set aside
        self._checkpoints = Checkpoints(store, must_stop, request.interval, self._count_time)

    def run(self) -> Record:
        comm, store, results = self._comm, self._store, self.results
        try:
            on_root(comm, self._begin)
            with journal.kept_in(self._checkpoints):
                self._work()
        except journal.StoppedError:
            pass
        except InputError:
            if comm.rank == 0 and not self._resumed and not store.index.get("published"):
                self._withdraw()
            raise
        self._enter("output")
        if results.interrupted:  # the job may be ended before the rest is written
            self._write_summary()
        self._publish()
        on_root(comm, self._write_pages)
        summary = self._write_summary()
        if not results.interrupted:
            store.index["summary"] = summary
            store.finish()
        return json.loads(summary)

    def _begin(self) -> None:
        stored = self._store.folder
        self._displaced = not self._resumed and (stored / CHECKPOINT).exists()
        if self._displaced:
            (stored / CHECKPOINT).replace(stored / SET_ASIDE)
        self._identity.copy_into(stored)
        if not (self._folder.path / SUMMARY).exists():
            self._mark_unfinished()

    def _withdraw(self) -> None:
        """Leave the folder as it was found."""
        stored = self._store.folder
        if self._displaced:
            (stored / SET_ASIDE).replace(stored / CHECKPOINT)
            tidy(stored)
        else:
            tidy(stored, CHECKPOINT)
        self._folder.withdraw()

    def _work(self) -> None:
        case, store, results = self._case, self._store, self.results
        tasks = tasks_of(case, results)
        results.has_particles = bool(case.tasks and case.tasks.particles)
        for number, (name, task) in enumerate(tasks.items(), 1):
            stage, _, of = name.partition(" ")
            self._enter(stage)
            which = f" ({of})" if of else ""
            if name in store:
                log.info(f"finished before{which}", extra={"stage": stage})
                restore_task(results, name, store[name], case.problem, case.comm)
                continue
            log.info(f"starting{which}", extra={"stage": stage})
            self._checkpoints.pause()
            task()
            store[name] = pack_task(results, name)
            self._checkpoints.end_task()
            late = case.comm.bcast(time.perf_counter() - self._began > PATIENCE)
            if late and number < len(tasks):
                self._enter("output")
                self._write_summary()
                self._publish()
        results.interrupted = False

    def _clear(self) -> None:
        """Once in a run: remove the files of the one before."""
        if not self._store.index.get("published"):
            on_root(self._comm, self._mark_unfinished)
            on_root(self._comm, lambda: tidy(self._store.folder, RESULTS, SET_ASIDE))
            on_root(self._comm, self._folder.clear)
            self._store.index["published"] = True
            self._store.commit()

    def _publish(self) -> None:
        self._clear()
        write_paraview(self.results, self._folder, self._comm)

    def _write_summary(self) -> str:
        self._clear()
        case, results = self._case, self.results
        probes = case.tasks.probes if case.tasks else np.empty(0)
        summary = summarise(results, case.variables, probes, self._comm) | self._provenance()
        self._count_time()
        text = self._comm.bcast(as_json(summary))
        on_root(self._comm, lambda: self._folder.write(SUMMARY, text))
        return text

    def _mark_unfinished(self) -> None:
        summary = summarise(
            Results(interrupted=True), self._case.variables, np.empty(0), self._comm
        )
        self._folder.write(SUMMARY, as_json(summary | self._provenance()))

    def _provenance(self) -> Record:
        inputs = [
            {"file": str(source), "sha256": self._identity.hashes[copy]}
            for copy, source in self._identity.sources.items()
        ]
        return {"case": self._identity.digest, "inputs": inputs, "runs": self._store.index["runs"]}

    def _write_pages(self) -> None:
        from fpsolve.output.report import report  # only rank 0 needs matplotlib

        case = self._case
        self._folder.ours()  # the user may have put files of those names there by now
        self._folder.write("case.toml", case.text)
        page = report(self.results, case.path.name, describe(case, symbolic=False), case.text)
        self._folder.write("report.html", page)

    def _enter(self, stage: str) -> None:
        self._count_time()
        self._stage = stage

    def _count_time(self) -> None:
        """Add what has passed since the last count, to the stage and to the totals."""
        seconds, compiling = self.results.seconds, self._compiling
        now = time.perf_counter(), compiling.duration if compiling.done else 0.0
        passed, compiled = np.subtract(now, self._counted).tolist()
        for name, more in ((self._stage, passed), ("compile", compiled), ("total", passed)):
            seconds[name] = seconds.get(name, 0.0) + more
        self._counted = now
