"""A case for each member of a grid, on groups of ranks. Each member is a run of its own."""

import json
import time
import traceback
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from mpi4py import MPI

from fpsolve.batch.case import read_case
from fpsolve.batch.grid import Grid, parse_shard
from fpsolve.batch.inputs import Identity
from fpsolve.batch.request import EXIT, Request
from fpsolve.batch.run import run
from fpsolve.batch.signals import must_stop
from fpsolve.errors import InputError, SolverError
from fpsolve.memory import shared_memory
from fpsolve.output.folder import MANIFEST, SUMMARY, Folder, replacing, require_writable
from fpsolve.output.summary import Record
from fpsolve.output.sweep import FILES, Member, sweep_files
from fpsolve.parallel import Comm, on_root

FORMAT = 1
PLAN, MEMBERS = "sweep.json", "members"
# The first of these that any member has is the sweep's exit status.
RANKING = "interrupted", "failed", "refused", "tolerance_not_met", "validation_failed", "ok"


def run_sweep(
    request: Request, vary: Sequence[str], ranks_each: int | None, shard: str, comm: Comm
) -> int:
    """The exit status."""
    sweep, mine = _Sweep(request, Grid.parse(vary)), parse_shard(shard)
    on_root(comm, lambda: sweep.begin(mine))
    waiting = on_root(comm, lambda: sweep.queue(mine))
    groups = max(1, min(comm.size // (ranks_each or 1), len(waiting)))
    number = comm.rank * groups // comm.size
    group = MPI.Intracomm(comm.Split(number))
    memory, statuses = shared_memory(comm, group, request.memory), []
    for member in waiting[number::groups]:
        stopped = "interrupted" in statuses or group.allreduce(must_stop(), MPI.LOR)
        statuses.append("interrupted" if stopped else sweep.run(member, memory, group))
    done = comm.Ibarrier()
    while not done.Test():  # a barrier would take a core from the groups that still work
        time.sleep(0.02)
    statuses = [each for theirs in comm.allgather(statuses) for each in theirs]
    on_root(comm, sweep.gather)
    return EXIT[min(statuses, key=RANKING.index, default="ok")]


class _Sweep:
    """Beside a member's folder, NAME.json says that it is being tried, or why it failed."""

    def __init__(self, request: Request, grid: Grid) -> None:
        self._request, self._grid, self._members = request, grid, grid.members
        self._out = request.out

    def begin(self, mine: slice) -> None:
        """Refuse what no member could get past, and then record the grid."""
        request, out, axes = self._request, self._out, self._grid.axes
        identity = self._identity(0)
        require_writable(out)
        earlier = self._plan()
        foreign = [MANIFEST, *([] if earlier else [*FILES, MEMBERS])]
        # Another shard writes the plan before anything else.
        if (name := next((n for n in foreign if (out / n).exists()), None)) and not self._plan():
            what = "a single run" if name == MANIFEST else f"{name}, which is of no sweep"
            raise InputError(f"--out: {out} holds {what}. Name another folder.")
        if earlier and not request.force:
            change = identity.change_from(earlier["case"])
            if list(earlier["vary"].items()) != list(axes.items()):
                change = "the values of --vary differ"
            if change:
                raise InputError(
                    f"--out: {out} holds another sweep: {change}. "
                    "Name another folder, or add --force."
                )
            begun = any(self._folder(n).exists() for n in range(len(self._members))[mine])
            if begun and not request.resume:
                raise InputError(f"--out: {out} holds this sweep. Add --resume or --force.")
        plan = {"format": FORMAT, "vary": axes, "case": identity.case}
        out.mkdir(parents=True, exist_ok=True)
        _write(out / PLAN, json.dumps(plan, indent=1).encode())
        (out / MEMBERS).mkdir(exist_ok=True)

    def queue(self, mine: slice) -> list[int]:
        """One that may have brought a whole job down comes late, and finished ones come last."""

        def lateness(number: int) -> tuple[bool, int]:
            return Folder.has_results(self._folder(number)), self._note(number).get("deaths", 0)

        return sorted(range(len(self._members))[mine], key=lateness)

    def run(self, number: int, memory: str, group: Comm) -> str:
        """Its status."""
        folder, request = self._folder(number), self._request
        request = replace(request, out=folder, settings=self._settings(number), memory=memory)
        deaths = self._note(number).get("deaths", 0) if group.rank == 0 else 0
        on_root(group, lambda: self._write_note(number, {"deaths": deaths + 1}))
        message = ""
        try:
            status = run(request, group, time.perf_counter())[0]["status"]
        except (InputError, SolverError, OSError) as error:
            status, message = "refused" if isinstance(error, InputError) else "failed", str(error)
        except Exception as error:
            if group.size > 1:  # the others may be waiting for this rank
                raise
            traceback.print_exc()
            status, message = "failed", f"{type(error).__name__}: {error}"
        if group.rank == 0:
            with suppress(OSError):  # the disk may be what failed
                self._write_note(number, {"status": status, "message": message} if message else {})
            values = ", ".join(self._settings(number)[len(self._request.settings) :])
            print(f"member {number} ({values}): {status}. {message}".rstrip(), flush=True)
        return status

    def gather(self) -> None:
        """The table and the plot. Shards that end together repeat it until nothing has changed."""
        shown = None
        while (members := [self._outcome(n) for n in range(len(self._members))]) != shown:
            for name, content in sweep_files(self._request.case.name, shown := members).items():
                _write(self._out / name, content)
        done = sum(member.summary is not None for member in members)
        print(f"{done} of {len(members)} members have results: {self._out / FILES[0]}", flush=True)

    def _outcome(self, number: int) -> Member:
        note, values, folder = self._note(number), self._members[number], self._folder(number)
        summary = _read(folder / SUMMARY)
        # A forced sweep leaves a member's earlier results until it comes to it.
        if summary.get("case") != self._digest(number):
            summary = {}
        status = note.get("status") or summary.get("status", "waiting")
        finished = status in RANKING[3:]
        place = folder.relative_to(self._out).as_posix()
        return Member(values, place, status, note.get("message", ""), summary if finished else None)

    def _identity(self, number: int) -> Identity:
        path = self._request.case
        return Identity.of(read_case(path, self._settings(number), MPI.COMM_SELF), path.parent)

    def _digest(self, number: int) -> str | None:
        with suppress(InputError):
            return self._identity(number).digest
        return None

    def _settings(self, number: int) -> tuple[str, ...]:
        values = self._members[number]
        return *self._request.settings, *(f"{key}={value}" for key, value in values.items())

    def _folder(self, number: int) -> Path:
        return self._out / MEMBERS / f"{number:04d}"

    def _plan(self) -> Record:
        if not (path := self._out / PLAN).exists():
            return {}
        if (plan := _read(path)).get("format") != FORMAT:
            raise InputError(f"--out: this fpsolve cannot read {path}. Name another folder.")
        return plan

    def _note(self, number: int) -> Record:
        return _read(self._folder(number).with_suffix(".json"))

    def _write_note(self, number: int, note: Record) -> None:
        path = self._folder(number).with_suffix(".json")
        _write(path, json.dumps(note).encode()) if note else path.unlink(missing_ok=True)


def _read(path: Path) -> Record:
    with suppress(FileNotFoundError, ValueError):
        if isinstance(found := json.loads(path.read_bytes()), dict):
            return found
    return {}


def _write(path: Path, content: bytes) -> None:
    """Several shards may write it at once."""
    with replacing(path, f".{uuid.uuid4().hex}.part") as partial:
        partial.write_bytes(content)
