"""A case for each member of a grid, on groups of ranks. Each member is a run of its own."""

import hashlib
import json
import time
import traceback
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from mpi4py import MPI

from fpsolve.batch.case import Case, read_case, with_settings
from fpsolve.batch.grid import Grid, parse_shard
from fpsolve.batch.inputs import Identity
from fpsolve.batch.job import all_arrive
from fpsolve.batch.request import EXIT, Request
from fpsolve.batch.run import run
from fpsolve.batch.signals import must_stop
from fpsolve.errors import InputError, SolverError
from fpsolve.memory import shared_memory
from fpsolve.output.folder import MANIFEST, SUMMARY, SWEEP, replacing, require_writable
from fpsolve.output.summary import Record
from fpsolve.output.sweep import FILES, Member, sweep_files
from fpsolve.parallel import Comm, on_root

FORMAT = 1
MEMBERS = "members"
# The first of these that any member has is the sweep's exit status.
UNFINISHED = "interrupted", "failed", "refused"
RANKING = *UNFINISHED, "tolerance_not_met", "validation_failed", "ok"


def run_sweep(
    request: Request, vary: Sequence[str], ranks_each: int | None, shard: str, comm: Comm
) -> int:
    """The exit status."""
    sweep, mine = _Sweep(request, Grid.parse(vary), comm), parse_shard(shard)
    if on_root(comm, lambda: sweep.is_new(mine)):
        sweep.require_sound(comm)
    waiting = on_root(comm, lambda: sweep.begin(mine))
    groups = max(1, min(comm.size // (ranks_each or 1), len(waiting)))
    number = comm.rank * groups // comm.size
    group = MPI.Intracomm(comm.Split(number))
    memory = shared_memory(comm, group, request.memory)
    aside = group.Dup()
    statuses: list[str] = []
    for member in waiting[number::groups]:
        stopped = "interrupted" in statuses or group.allreduce(must_stop(), MPI.LOR)
        statuses.append("interrupted" if stopped else sweep.run(member, memory, group, aside))
    done = comm.Ibarrier()
    while not done.Test():  # a barrier would take a core from the groups that still work
        time.sleep(0.02)
    statuses = [each for theirs in comm.allgather(statuses) for each in theirs]
    on_root(comm, sweep.gather)
    return EXIT[min(statuses, key=RANKING.index, default="ok")]


class _Sweep:
    """A member has a note beside its folder: of which plan it is, and how it has fared."""

    def __init__(self, request: Request, grid: Grid, comm: Comm) -> None:
        self._request, self._out, self._members = request, request.out, grid.members
        self._data = read_case(request.case, comm)  # once, since the user may edit it meanwhile
        self._identity = on_root(comm, self._first_identity)
        self._plan = {"format": FORMAT, "vary": grid.axes, "case": self._identity.case}
        self._mark = hashlib.sha256(repr((grid.axes, self._identity.digest)).encode()).hexdigest()

    def is_new(self, mine: slice) -> bool:
        """Whether no job has begun it. A folder that cannot take it is refused."""
        request, out = self._request, self._out
        require_writable(out)
        # Looked for first, since another shard writes the plan before any of these.
        others = [name for name in (MANIFEST, *FILES, MEMBERS) if (out / name).exists()]
        if not (out / SWEEP).exists():
            if others:
                what = (
                    "a single run" if MANIFEST in others else f"{others[0]}, which is of no sweep"
                )
                raise InputError(f"--out: {out} holds {what}. Name another folder.")
            return True
        if (earlier := _read(out / SWEEP)).get("format") != FORMAT:
            raise InputError(f"--out: this fpsolve cannot read {out / SWEEP}. Name another folder.")
        change = self._identity.change_from(earlier["case"])
        if repr(earlier["vary"]) != repr(self._plan["vary"]):
            change = "the values of --vary differ"
        if change and not request.force:
            raise InputError(
                f"--out: {out} holds another sweep: {change}. Name another folder, or add --force."
            )
        if not (request.force or request.resume) and any(map(self._note, self._numbers[mine])):
            raise InputError(f"--out: {out} holds this sweep. Add --resume or --force.")
        return bool(change)

    def require_sound(self, comm: Comm) -> None:
        """Refuse a fault that the first member and the last have alike."""
        messages = []
        for number in {0, len(self._members) - 1}:
            try:
                data = with_settings(self._data, self._settings(number))
                Case(self._request.case, data, self._request.memory, comm)
                return
            except InputError as error:
                messages.append(str(error))
        if len(set(messages)) == 1:
            raise InputError(messages[0])

    def begin(self, mine: slice) -> list[int]:
        """The queue. One that may have brought a job down comes late, and finished ones last."""
        self._out.mkdir(parents=True, exist_ok=True)
        _write(self._out / SWEEP, json.dumps(self._plan, indent=1).encode())
        (self._out / MEMBERS).mkdir(exist_ok=True)

        def lateness(number: int) -> tuple[bool, int]:
            note = self._note(number)
            return note.get("status", "failed") not in UNFINISHED, note.get("deaths", 0)

        return sorted(self._numbers[mine], key=lateness)

    def run(self, number: int, memory: str, group: Comm, aside: MPI.Comm) -> str:
        """Its status. `aside` is for a failure, which may cut across the group's messages."""
        note, message = on_root(group, lambda: self._note(number)), ""
        # Until a member has finished, its folder may still hold that of a replaced plan.
        stale = note.get("stale", self._folder(number).exists() and not note)
        deaths = note.get("deaths", 0)
        request = replace(
            self._request,
            out=self._folder(number),
            settings=self._settings(number),
            memory=memory,
            force=self._request.force or group.bcast(stale),
        )
        trying = {"plan": self._mark, "status": "interrupted", "stale": stale}
        on_root(group, lambda: self._write_note(number, trying | {"deaths": deaths + 1}))
        try:
            change = on_root(group, lambda: self._first_identity().change_from(self._identity.case))
            if change:
                raise InputError(f"{change} since the sweep began.")
            status = run(request, self._data, group, time.perf_counter())[0]["status"]
        except Exception as error:
            if not all_arrive(aside):  # the others wait for this rank, so the job must end
                raise
            status = "refused" if isinstance(error, InputError) else "failed"
            message = str(error)
            if not isinstance(error, InputError | SolverError | OSError):
                traceback.print_exc()
        if group.rank == 0:
            outcome = {
                "status": status,
                "message": message,
                "stale": stale and status in UNFINISHED,
            }
            self._write_note(number, trying | outcome)
            values = ", ".join(self._settings(number)[len(self._request.settings) :])
            print(f"member {number} ({values}): {status}. {message}".rstrip(), flush=True)
        return status

    def gather(self) -> None:
        """The table and the plot; again if another shard has meanwhile done the last member."""
        members = [*map(self._outcome, self._numbers)]
        while True:
            for name, content in sweep_files(self._request.case.name, members).items():
                _write(self._out / name, content)
            statuses = [self._note(number).get("status", "waiting") for number in self._numbers]
            if {"waiting", "interrupted"} & {*statuses} or statuses == [m.status for m in members]:
                break
            members = [*map(self._outcome, self._numbers)]
        done = sum(member.summary is not None for member in members)
        print(f"{done} of {len(members)} members have results: {self._out / FILES[0]}", flush=True)

    @property
    def _numbers(self) -> range:
        return range(len(self._members))

    def _outcome(self, number: int) -> Member:
        note, folder = self._note(number), self._folder(number)
        status, place = note.get("status", "waiting"), folder.relative_to(self._out).as_posix()
        summary = None if status in (*UNFINISHED, "waiting") else _read(folder / SUMMARY)
        return Member(self._members[number], place, status, note.get("message", ""), summary)

    def _first_identity(self) -> Identity:
        return Identity.of(with_settings(self._data, self._settings(0)), self._request.case.parent)

    def _settings(self, number: int) -> tuple[str, ...]:
        values = self._members[number]
        return *self._request.settings, *(f"{key}={value}" for key, value in values.items())

    def _folder(self, number: int) -> Path:
        return self._out / MEMBERS / f"{number:04d}"

    def _note(self, number: int) -> Record:
        note = _read(self._folder(number).with_suffix(".json"))
        return note if note.get("plan") == self._mark else {}

    def _write_note(self, number: int, note: Record) -> None:
        _write(self._folder(number).with_suffix(".json"), json.dumps(note).encode())


def _read(path: Path) -> Record:
    with suppress(FileNotFoundError, ValueError):
        if isinstance(found := json.loads(path.read_bytes()), dict):
            return found
    return {}


def _write(path: Path, content: bytes) -> None:
    """Several shards may write it at once."""
    with replacing(path, f".{uuid.uuid4().hex}.part") as partial:
        partial.write_bytes(content)
