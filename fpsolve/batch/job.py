"""Ending an MPI job with one message and one exit status, and never with a hang."""

import os
import sys
import time
import traceback
from collections.abc import Callable

from mpi4py import MPI

from fpsolve.batch.request import EXIT
from fpsolve.compiling.store import writable_folder
from fpsolve.errors import InputError, SolverError
from fpsolve.parallel import Comm

FAULT, BAD_INPUT = EXIT["failed"], EXIT["refused"]
CTRL_C = 130  # as a shell reports SIGINT
PATIENCE = 20.0  # seconds for the other ranks to meet an expected failure too


def guarded(job: Callable[[Comm], int], subject: str) -> int:
    """The job's exit status. `subject` begins the message, if it fails."""
    _house_matplotlib()
    comm = MPI.COMM_WORLD
    aside = comm.Dup()  # for the failure, which may cut across other messages
    try:
        return job(comm)
    except (InputError, SolverError, OSError) as error:
        status = BAD_INPUT if isinstance(error, InputError) else FAULT
        everyone = all_arrive(aside)
        if comm.rank == 0 or not everyone:
            print(f"{subject}: {error}", file=sys.stderr, flush=True)
        if everyone:
            aside.Barrier()  # the launcher may kill rank 0 once another has left
            return status
    except KeyboardInterrupt:
        status = CTRL_C
    except BaseException:
        traceback.print_exc()
        status = FAULT
    if comm.size > 1:
        sys.stderr.flush()
        time.sleep(0.2)  # for the launcher to pass the message on
        comm.Abort(status)
    return status


def _house_matplotlib() -> None:
    """With a read-only home it would complain, and list the fonts again in every job."""
    if not os.access(os.path.expanduser("~"), os.W_OK) and (folder := writable_folder()):
        os.environ.setdefault("MPLCONFIGDIR", str(folder / "matplotlib"))


def all_arrive(comm: MPI.Comm) -> bool:
    request, deadline = comm.Ibarrier(), time.monotonic() + PATIENCE
    while not request.Test():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.005)
    return True
