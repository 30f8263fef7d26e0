"""The command line. Commands import what they need, so that --help is quick."""

import gc
import io
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fpsolve.batch.launcher import start_mpi
from fpsolve.batch.request import EXIT, Request
from fpsolve.batch.signals import parse_duration, supervise
from fpsolve.errors import InputError

if TYPE_CHECKING:
    from fpsolve.parallel import Comm

RANK_VARIABLES = ("PMI_RANK", "PMIX_RANK")  # as launchers set them

app = typer.Typer(
    help="Solve Fokker-Planck equations to a tolerance, and validate them with Langevin particles.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

CasePath = Annotated[
    Path, typer.Argument(metavar="CASE.toml", help="The case file.", readable=False)
]
Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Override a key, as in equation.diffusion=0.1."
    ),
]
Out = Annotated[Path | None, typer.Option(help="The output folder; by default CASE.out.")]
Force = Annotated[bool, typer.Option("--force", help="Replace an earlier run's files.")]
Resume = Annotated[
    bool, typer.Option("--resume", help="Go on from where an earlier run stopped, if there is one.")
]
Walltime = Annotated[
    str | None, typer.Option(metavar="TIME", help="Save and exit with 75 after, say, 02:00:00.")
]
Interval = Annotated[
    str | None,
    typer.Option(
        "--checkpoint-every", metavar="TIME", help="Such as 10m; by default it is chosen."
    ),
]
Memory = Annotated[
    str | None, typer.Option(metavar="SIZE", help="The budget for each node, such as 16G.")
]


@app.command()
def run(
    case: CasePath,
    out: Out = None,
    settings: Settings = None,
    resume: Resume = False,
    force: Force = False,
    walltime: Walltime = None,
    interval: Interval = None,
    memory: Memory = None,
) -> None:
    """Run a case's tasks, and write their results."""
    began = time.perf_counter()
    request = _request(case, out, settings, force, resume, walltime, interval, memory)

    def job(comm: "Comm") -> int:
        from fpsolve.batch import console
        from fpsolve.batch.case import read_case
        from fpsolve.batch.run import run as run_case

        _imported()
        with console.progress(comm.rank == 0):
            summary, tables = run_case(request, read_case(case, comm), comm, began)
        if comm.rank == 0:
            for rows in tables:
                console.print_table(rows)
            closing = f"{summary['status']}, in {summary['seconds']['total']:.1f} s."
            print(*summary["messages"], f"{closing} Results: {request.out}", sep="\n", flush=True)
        comm.Barrier()
        return EXIT[summary["status"]]

    _finish(job, str(case))


@app.command()
def sweep(
    case: CasePath,
    vary: Annotated[
        list[str],
        typer.Option(metavar="KEY=A,B,C", help="A key and its values; several make a grid."),
    ],
    out: Out = None,
    settings: Settings = None,
    resume: Resume = False,
    force: Force = False,
    walltime: Walltime = None,
    interval: Interval = None,
    memory: Memory = None,
    ranks_each: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="The ranks that work on one member.")
    ] = None,
    shard: Annotated[
        str, typer.Option(metavar="I/N", help="Run only members I, I + N, ..., counted from 0.")
    ] = "0/1",
) -> None:
    """Run a case for each value of a grid, and gather the results in a CSV and a plot."""
    request = _request(case, out, settings, force, resume, walltime, interval, memory)

    def job(comm: "Comm") -> int:
        from fpsolve.batch.sweep import run_sweep

        _imported()
        return run_sweep(request, vary, ranks_each, shard, comm)

    _finish(job, str(case))


@app.command()
def check(case: CasePath, settings: Settings = None) -> None:
    """Show the equation as it is understood, and the domain; solve nothing."""

    def job(comm: "Comm") -> int:
        from fpsolve.batch.case import Case
        from fpsolve.batch.describe import describe

        checked = Case.read(case, settings or [], comm)
        if comm.rank == 0:
            print(describe(checked, symbolic=True))
        return 0

    _finish(job, str(case))


@app.command()
def example(name: Annotated[str | None, typer.Argument(help="The one to copy.")] = None) -> None:
    """List the bundled examples, or copy one, with its files, to here."""

    def job(comm: "Comm") -> int:
        from fpsolve.batch.examples import catalogue, copy_example
        from fpsolve.parallel import on_root

        def show() -> None:
            if name is None:
                print(*(f"{each:<20} {summary}" for each, summary in catalogue().items()), sep="\n")
            else:
                copied = copy_example(name, Path.cwd())
                print(f"Wrote {' and '.join(copied)}. Next: fpsolve run {copied[0]}")

        on_root(comm, show)
        return 0

    _finish(job, "fpsolve example")


@app.command()
def info() -> None:
    """Show the versions, the MPI library, the ranks and the vector instructions."""

    def job(comm: "Comm") -> int:
        from fpsolve.batch.info import information

        text = information(comm)
        if comm.rank == 0:
            print(text)
        return 0

    _finish(job, "fpsolve info")


def _request(
    case: Path,
    out: Path | None,
    settings: list[str] | None,
    force: bool,
    resume: bool,
    walltime: str | None,
    interval: str | None,
    memory: str | None,
) -> Request:
    """From here on, a signal or the walltime stops the job in good order."""
    try:
        limit = None if walltime is None else parse_duration(walltime, "--walltime")
        every = None if interval is None else parse_duration(interval, "--checkpoint-every")
    except InputError as error:
        raise typer.BadParameter(str(error)) from None
    supervise(limit)
    out = out or Path(f"{case.stem}.out")
    return Request(case, out, tuple(settings or ()), force, resume, memory, every)


def _finish(job: Callable[["Comm"], int], subject: str) -> None:
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
    start_mpi()
    from fpsolve.batch.job import guarded

    del sys.argv[1:]  # PETSc would read them as its own options
    status = guarded(job, subject)
    gc.freeze()  # a search for cycles at the exit would take a sixth of a small run
    raise typer.Exit(status)


def _imported() -> None:
    """Modules make many objects and no garbage, so the collector is off while they load."""
    gc.freeze()
    gc.enable()


def main() -> None:
    # Set before BLAS loads, this saves it from starting threads that would only be idle.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    gc.disable()
    if any(os.environ.get(name, "0") != "0" for name in RANK_VARIABLES):
        sys.stdout = sys.stderr = io.StringIO()  # help and usage errors come from rank 0 alone
    app()
