"""Kills at random moments, each resumed on another number of ranks: `make faults`.

The case is a driven Ornstein-Uhlenbeck process, whose density is a known Gaussian. After each kill
all that is written must open, and each run must end with that density, and with the very particles
of a run that was never broken. The exit status is 1 if anything is amiss.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import meshio
import numpy as np
import psutil

import fpsolve as fp

BIN = Path(sys.executable).parent
SIGNALS = [signal.SIGKILL] * 3 + [signal.SIGTERM, signal.SIGUSR1, signal.SIGINT]
TOLERANCE, PROMISED = 1e-3, 20.0
CASE = f"""
[equation]
drift = ["sin(3*t) - x", "-2*y"]
diffusion = 0.5
[domain]
box = [[-inf, inf], [-inf, inf]]
[initial]
mean = [1, 0]
std = 0.5
[transient]
end = 2
frames = 20
[numerics]
tolerance = {TOLERANCE}
[particles]
step = 0.002
"""


def exact(points: np.ndarray, t: float) -> np.ndarray:
    mean = 1.3 * np.exp(-t) + (np.sin(3 * t) - 3 * np.cos(3 * t)) / 10
    variances = np.array([0.5 - 0.25 * np.exp(-2 * t), 0.25])
    squares = ((points - [mean, 0]) ** 2 / variances).sum(-1)
    return np.exp(-squares / 2) / (2 * np.pi * np.sqrt(variances.prod()))


def start(case: Path, out: Path, ranks: int) -> subprocess.Popen:
    """It returns once the run has said that it is at work."""
    command = [BIN / "mpirun", "-n", str(ranks), BIN / "fpsolve", "run", case, "--out", out]
    job = subprocess.Popen(
        [*command, "--resume", "--checkpoint-every=0.2s"],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | {"MPIR_CVAR_CH4_PROGRESS_THROTTLE": "1"},
    )
    job.stdout.readline()
    return job


def strike(job: subprocess.Popen, number: int) -> float:
    """A scheduler kills every process, and asks the launcher. The seconds until the job ends."""
    began = time.monotonic()
    with suppress(psutil.NoSuchProcess):
        launcher = psutil.Process(job.pid)
        others = launcher.children(recursive=True) if number == signal.SIGKILL else []
        for process in (*others[::-1], launcher):
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)
    job.communicate(timeout=60)
    return time.monotonic() - began


def assert_opens(out: Path) -> None:
    assert json.loads((out / "summary.json").read_text())["status"] in ("interrupted", "ok")
    for series in out.glob("*.pvd"):
        for frame in ElementTree.parse(series).iter("DataSet"):
            for piece in ElementTree.parse(out / frame.get("file")).iter("Piece"):
                assert (out / "frames" / piece.get("Source")).exists()
    for piece in out.glob("frames/*.vtu"):
        meshio.read(piece)


def error_of(out: Path, unbroken: Path) -> float:
    """The largest L1 error of the densities, once the particles are found to be the same."""
    ours, theirs = fp.load(out), fp.load(unbroken)
    assert ours.status == "ok"
    assert ours.summary["particles"] == theirs.summary["particles"]
    pairs = zip(ours.particles.transient, theirs.particles.transient, strict=True)
    assert all((one.sample == other.sample).all() for one, other in pairs)
    grid = np.stack(np.meshgrid(*[np.linspace(-4, 4, 120)] * 2), -1).reshape(-1, 2)
    return max(
        np.abs(each(grid) - exact(grid, each.time)).sum() / exact(grid, each.time).sum()
        for each in ours.transient
    )


def study(folder: Path, kills: int, signals: list[int] = SIGNALS, count: int = 200_000) -> dict:
    rng, case = np.random.default_rng(0), folder / "case.toml"
    case.write_text(f"{CASE}count = {count}")
    job, began = start(case, folder / "unbroken", 2), time.monotonic()
    job.communicate()
    span, struck, errors, slowest, ranks = time.monotonic() - began, Counter(), [], 0.0, 1
    while struck.total() < kills:
        out, code = folder / f"run {len(errors)}", None
        while code != 0:
            ranks = rng.choice([n for n in (1, 2, 3) if n != ranks])
            job, number = start(case, out, ranks), signals[struck.total() % len(signals)]
            try:
                job.communicate(timeout=rng.uniform(0, span / 2) if struck.total() < kills else 600)
                assert job.returncode == 0, f"status {job.returncode} with no kill"
            except subprocess.TimeoutExpired:
                slowest = max(slowest, strike(job, number))
                assert number == signal.SIGKILL or job.returncode in (0, 75), job.returncode
                struck[signal.Signals(number).name] += job.returncode != 0
                assert_opens(out)
            code = job.returncode
        errors.append(error_of(out, folder / "unbroken"))
    return {"kills": dict(struck), "runs": len(errors), "error": max(errors), "seconds": slowest}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        found = study(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 50)
    print(json.dumps(found))
    sys.exit(int(found["error"] > TOLERANCE or found["seconds"] > PROMISED))
