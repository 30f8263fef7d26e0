"""Starting MPI, and noticing a launcher that belongs to another MPI library."""

import ctypes
import os
import re
import sys
import time
import warnings

import mpi4py

# The variables for the count of processes and for this one's rank. An mpirun may itself run in
# a step of Slurm's, so that comes last. SLURM_NTASKS would not do: a batch script has it too.
LAUNCHERS = {
    "OMPI_COMM_WORLD_SIZE": "OMPI_COMM_WORLD_RANK",
    "PMI_SIZE": "PMI_RANK",
    "SLURM_STEP_NUM_TASKS": "SLURM_PROCID",
}
LINGER = 3.0  # seconds for the first process to speak: a launcher may kill it once another has left


def start_mpi() -> None:
    """Exits with 2 if the processes cannot find each other. Call it before MPI is imported."""
    variable, count, rank = _launched()
    mpi4py.rc(initialize=False, finalize=True)
    from mpi4py import MPI

    library = MPI.Get_library_version()
    if not MPI.Is_initialized():
        _hide_foreign_launcher(library, ctypes.CDLL(MPI.__file__))
        with warnings.catch_warnings(action="ignore"):  # mpi4py suspects it too, on every rank
            MPI.Init_thread()
    if count <= 1 or MPI.COMM_WORLD.size > 1:
        return
    if rank == 0:
        name, (major, minor, _) = MPI.get_vendor()
        print(
            f"fpsolve: the launcher started {count} processes ({variable}), but each is rank 0 of "
            f"1, since it does not match the MPI library, {name} {major}.{minor}. Use that "
            f"library's own mpirun, or srun --mpi={'pmix' if name == 'Open MPI' else 'pmi2'}.",
            file=sys.stderr,
            flush=True,
        )
    else:
        time.sleep(LINGER)
    sys.exit(2)


def _launched() -> tuple[str, int, int]:
    for count, rank in LAUNCHERS.items():
        if count.startswith("SLURM") and "SLURM_PTY_PORT" in os.environ:
            break  # in `srun --pty bash`, only one of the tasks is the user's shell
        if os.environ.get(count, "").isdecimal():
            return count, int(os.environ[count]), int(os.environ.get(rank) or 0)
    return "", 1, 0


def _hide_foreign_launcher(library: str, symbols: ctypes.CDLL) -> None:
    """A library aborts or complains at a protocol that it lacks, even for one process."""
    has_pmix = hasattr(symbols, "PMIx_Init") or "pmix" in library.lower()
    if library.startswith("MPICH") and not has_pmix:
        foreign = "PMIX_|PRTE_LAUNCHED"
    elif library.startswith("Open MPI v5"):
        foreign = "PMI_"
    else:
        return
    for name in [name for name in os.environ if re.match(foreign, name)]:
        del os.environ[name]
