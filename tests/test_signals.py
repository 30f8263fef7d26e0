"""Real signals, and real kills."""

import signal
import subprocess
import sys

import faults
from batch_cases import write_case
from helpers import BIN, launch, summary

# A call that keeps the interpreter, as a factorisation does.
STUCK = """
import ctypes, sys
from fpsolve.batch import cli, signals
signals.GRACE = 1.0
supervise = cli.supervise

def then_stick(walltime):
    supervise(walltime)
    from fpsolve.batch import work
    def factorise(*_, **__):
        print("stuck", flush=True)
        ctypes.PyDLL(None).sleep(300)
    work.steady_state = factorise

cli.supervise = then_stick
cli.main()
"""


def stuck_job(case, *launcher):
    command = *launcher, sys.executable, "-c", STUCK, "run", case, "--resume"
    job = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=case.parent)
    assert any("stuck" in line for line in job.stdout)
    return job


def test_a_few_faults(tmp_path):
    found = faults.study(tmp_path, 3, [signal.SIGKILL, signal.SIGUSR1, signal.SIGINT], count=20_000)
    assert sum(found["kills"].values()) == 3
    assert found["error"] < faults.TOLERANCE


def test_a_run_that_cannot_answer_is_ended_and_keeps_its_finished_tasks(tmp_path):
    case = write_case(tmp_path, "curved")
    job = stuck_job(case, BIN / "mpirun", "-n", "2")
    second = launch("fpsolve", "run", case, "--resume", cwd=tmp_path)
    assert (second.returncode, "another job is writing" in second.stderr) == (2, True)
    job.terminate()
    job.communicate(timeout=60)
    assert (job.returncode, summary(tmp_path / "curved.out")["status"]) == (75, "interrupted")
    job = launch("fpsolve", "run", case, "--resume", cwd=tmp_path)
    assert (job.returncode, job.stdout.count("finished before")) == (0, 2)


def test_a_kill_ends_the_worker_too(tmp_path):
    job = stuck_job(write_case(tmp_path, "cycling"))
    job.kill()
    job.communicate(timeout=60)  # the pipe closes only once the worker is gone
    assert job.returncode == -signal.SIGKILL


def test_a_walltime_stops_the_run(tmp_path):
    endless = "--set=particles={count=100000, step=1e-7}"
    job = launch(
        "fpsolve", "run", write_case(tmp_path, "switched"), endless, "--walltime=0s", cwd=tmp_path
    )
    assert (job.returncode, "--resume" in job.stdout) == (75, True)
    assert "not finished" in (tmp_path / "switched.out/report.html").read_text()
