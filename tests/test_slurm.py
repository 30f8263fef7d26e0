"""The Slurm scripts, with stand-ins for Slurm's commands."""

import pytest
from helpers import ROOT, launch

MOCKS = {
    "srun": 'printf "%s|" srun "$@"; echo; [ -z "$CANCEL" ] || kill -TERM $PPID; exit $STATUS',
    "scontrol": 'echo scontrol "$@"',
}
JOB = {"SLURM_JOB_ID": "70"}
ARRAY = {"JOB_ID": "70", "TASK_ID": "4", "TASK_MIN": "1", "TASK_MAX": "4", "TASK_COUNT": "4"}
SCRIPTS = {
    "job.sh": (["a b.toml"], "fpsolve|run|a b.toml|--resume|", "70"),
    "container.sh": (["f.sif", "a b.toml"], "apptainer|run|f.sif|run|a b.toml|--resume|", "70"),
    # The last element's own id is the array's, which would queue every element again.
    "array.sh": (["a b.toml"], "fpsolve|sweep|a b.toml|--resume|--shard|3/4|", "70_4"),
}


@pytest.fixture
def submit(tmp_path):
    for name, body in MOCKS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)

    def run(script, **variables):
        array = {f"SLURM_ARRAY_{name}": value for name, value in ARRAY.items()}
        env = {"PATH": f"{tmp_path}:/usr/bin:/bin"} | JOB | array | variables
        job = launch("bash", ROOT / "docker/slurm" / script, *SCRIPTS[script][0], env=env)
        return job.returncode, job.stdout.splitlines()

    return run


@pytest.mark.parametrize("script", SCRIPTS)
def test_only_an_interrupted_job_queues_itself_again(submit, script):
    _, command, job = SCRIPTS[script]
    started = f"srun|--mpi=pmi2|{command}"
    assert submit(script, STATUS="75") == (75, [started, f"scontrol requeue {job}"])
    for status in 0, 2, 3:
        assert submit(script, STATUS=str(status)) == (status, [started])
    assert submit(script, STATUS="75", CANCEL="yes") == (75, [started])
    assert submit(script, STATUS="75", SLURM_RESTART_COUNT="20") == (75, [started])


def test_an_array_with_gaps_would_miss_members(submit):
    assert submit("array.sh", SLURM_ARRAY_TASK_MAX="7") == (2, [])
