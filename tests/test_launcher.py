"""A launcher of another MPI library is noticed, and a rank keeps to one thread."""

import os
import re
import sys

import pytest
from helpers import launch

from fpsolve.batch.console import print_table
from fpsolve.batch.launcher import _launched

ALLOCATION = {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "16", "SLURM_PROCID": "0"}
THREADS = """
import numpy as np, psutil, fpsolve as fp
problem = fp.Problem(energy="x^2 + y^4", diffusion=0.5, domain=fp.Box([(-3, 3)] * 2))
fp.steady_state(problem, tolerance=1e-2)(np.random.default_rng(0).random((200_000, 2)))
print(sum(thread.user_time > 0.03 for thread in psutil.Process().threads()))
"""


def open_mpi(size, rank):
    return {
        "OMPI_COMM_WORLD_SIZE": str(size),
        "OMPI_COMM_WORLD_RANK": str(rank),
        "PMIX_RANK": str(rank),
        "PMIX_NAMESPACE": "job",
        "PRTE_LAUNCHED": "1",
    }


def test_a_foreign_launcher_gets_one_message_and_no_files(tmp_path):
    # MPICH would abort at these variables, which are those of Open MPI's mpirun.
    both = 'OMPI_COMM_WORLD_RANK=1 "$@" & "$@"; first=$?; wait $!; echo $first $?'
    job = launch(
        "sh", "-c", both, "-", "fpsolve", "example", "demo", cwd=tmp_path, env=open_mpi(2, 0)
    )
    assert job.stdout == "2 2\n"
    assert re.fullmatch(r"fpsolve: the launcher started 2 .* MPICH .*pmi2\.\n", job.stderr)
    assert not list(tmp_path.iterdir())


def test_one_process_runs_under_any_launcher_on_one_thread(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    job = launch("fpsolve", "info", env=ALLOCATION | open_mpi(1, 0))
    assert re.search(r"^threads a rank +1$", job.stdout, re.MULTILINE), job.stderr


@pytest.mark.parametrize(
    ("variables", "count"),
    [
        ({}, 1),
        ({"SLURM_STEP_NUM_TASKS": "1"}, 1),
        ({"SLURM_STEP_NUM_TASKS": "16"}, 16),
        ({"SLURM_STEP_NUM_TASKS": "16", "SLURM_PTY_PORT": "4000"}, 1),
        ({"SLURM_STEP_NUM_TASKS": "4", "PMI_SIZE": "1"}, 1),
        ({"PMI_SIZE": "3"}, 3),
    ],
)
def test_how_many_processes_were_started(monkeypatch, variables, count):
    monkeypatch.setattr("os.environ", ALLOCATION | variables)
    assert _launched()[1] == count


def test_the_library_works_on_one_thread(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert launch(sys.executable, "-c", THREADS).stdout == "1\n"


def test_open_mpis_pseudo_terminal_gets_plain_text(monkeypatch):
    monkeypatch.setattr("os.environ", {"TERM": "xterm"} | open_mpi(2, 0))
    ours, theirs = os.openpty()
    with open(ours, "rb", buffering=0) as log, open(theirs, "w") as terminal:
        monkeypatch.setattr("sys.stdout", terminal)
        print_table([["time"], ["1"]])
        assert b"\x1b" not in log.read(4096)
