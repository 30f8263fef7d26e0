"""The image, as a scheduler would run it. `make test-container` builds it first."""

import json
import re
import shutil
import signal
import subprocess

import psutil
import pytest
from helpers import ROOT, summary

pytestmark = pytest.mark.container
NAMESPACES = "unshare", "--mount", "--net", "--ipc", "--pid", "--kill-child"
TWO_RANKS = "mpirun", "-n", "2"


def buildah(*words):
    return subprocess.check_output(["buildah", *words], text=True).strip()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tmp_path_factory.mktemp("container")
    for name in "work", "tmp":
        (made / name).mkdir()
        (made / name).chmod(0o1777)
    for name in "demo.toml", "peanut.msh":
        shutil.copy(ROOT / "fpsolve/examples" / name, made / "work")
    return made


@pytest.fixture(scope="module")
def start(folder):
    """Starts a command under the image's own entry point and variables."""
    config = json.loads(buildah("inspect", "--type", "image", "fpsolve-test"))["OCIv1"]["config"]
    container, jobs = buildah("from", "--pull-never", "fpsolve-test"), []
    enter = *NAMESPACES, ROOT / "tests/container/enter.sh", buildah("mount", container), folder

    def begin(*command):
        settings = "env", "-i", *config["Env"], "HOME=/home"
        words = *enter, *settings, *config["Entrypoint"], *command
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        jobs.append(subprocess.Popen(words, **output))
        return jobs[-1]

    yield begin
    for job in jobs:
        job.kill()
    buildah("rm", container)


def finish(job, status=0, timeout=600):
    text = job.communicate(timeout=timeout)[0]
    assert job.returncode == status, text
    return text


def send(job, number):
    """To process 1 alone, as an engine does."""
    psutil.Process(job.pid).children()[0].send_signal(number)


def test_the_container_is_as_bare_as_is_claimed(start):
    probe = "id -u; ls /sys/class/net; whoami; touch ~/a /opt/fpsolve/a; command -v gcc cc || true"
    user, *network, nameless, home, installation = finish(start("sh", "-c", probe)).splitlines()
    assert (user, network) == ("54321", ["lo"])
    assert "cannot find name" in nameless
    assert "Read-only" in home and "Read-only" in installation


def test_the_demo_on_two_ranks(start, folder):
    few = "--set=particles.count=20000"
    text = finish(start(*TWO_RANKS, "fpsolve", "run", "demo.toml", few))
    found = summary(folder / "work/demo.out")
    assert (found["status"], found["ranks"], found["validation"]["passed"]) == ("ok", 2, True)
    assert not re.search("warning|error:|matplotlib", text, re.IGNORECASE), text
    assert list(folder.glob("tmp/fpsolve-54321/advance-*"))


def test_a_signal_reaches_a_command_with_no_handler(start):
    job = start("sh", "-c", "echo ready; exec sleep 60")
    job.stdout.readline()
    send(job, signal.SIGTERM)
    finish(job, 128 + signal.SIGTERM, timeout=10)


@pytest.mark.parametrize(
    ("launcher", "number"), [((), signal.SIGUSR1), (TWO_RANKS, signal.SIGTERM)], ids=["one", "two"]
)
def test_a_stopped_run_is_resumed(start, folder, launcher, number):
    out = f"{number.name}.out"
    command = "fpsolve", "run", "demo.toml", "--set=particles.count=50000", "--out", out, "--resume"
    job = start(*launcher, *command)
    assert any("particles: starting" in line for line in job.stdout)
    send(job, number)
    finish(job, 75, timeout=20)
    assert summary(folder / "work" / out)["status"] == "interrupted"
    finish(start(*launcher, *command))
    assert summary(folder / "work" / out)["status"] == "ok"
