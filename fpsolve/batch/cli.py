"""The command line. Commands import what they need, so that --help is quick."""

import io
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fpsolve.batch.launcher import start_mpi

if TYPE_CHECKING:
    from fpsolve.parallel import Comm

EXIT = {"ok": 0, "tolerance_not_met": 3, "validation_failed": 4}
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


@app.command()
def run(
    case: CasePath,
    out: Annotated[
        Path | None, typer.Option(help="The output folder; by default CASE.out.")
    ] = None,
    settings: Settings = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an earlier run's files.")] = False,
    memory: Annotated[
        str | None, typer.Option(metavar="SIZE", help="The budget for each node, such as 16G.")
    ] = None,
) -> None:
    """Run a case's tasks, and write their results."""
    began, folder = time.perf_counter(), out or Path(f"{case.stem}.out")

    def job(comm: "Comm") -> int:
        from fpsolve.batch import console
        from fpsolve.batch.case import Case
        from fpsolve.batch.run import run as run_case
        from fpsolve.output.summary import tables, verdict

        with console.progress(comm.rank == 0):
            results = run_case(
                lambda: Case(case, settings or [], memory, comm), case.name, folder, force, began
            )
        if comm.rank == 0:
            for rows in tables(results):
                console.print_table(rows)
            closing = f"{results.status}, in {results.seconds['total']:.1f} s. Results: {folder}"
            print(*verdict(results), closing, sep="\n", flush=True)
        comm.Barrier()
        return EXIT[results.status]

    _finish(job, str(case))


@app.command()
def check(case: CasePath, settings: Settings = None) -> None:
    """Show the equation as it is understood, and the domain; solve nothing."""

    def job(comm: "Comm") -> int:
        from fpsolve.batch.case import Case
        from fpsolve.batch.describe import describe

        checked = Case(case, settings or [], None, comm)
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


def _finish(job: Callable[["Comm"], int], subject: str) -> None:
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
    start_mpi()
    from fpsolve.batch.job import guarded

    del sys.argv[1:]  # PETSc would read them as its own options
    raise typer.Exit(guarded(job, subject))


def main() -> None:
    # Set before BLAS loads, this saves it from starting threads that would only be idle.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    if any(os.environ.get(name, "0") != "0" for name in RANK_VARIABLES):
        sys.stdout = sys.stderr = io.StringIO()  # help and usage errors come from rank 0 alone
    app()
