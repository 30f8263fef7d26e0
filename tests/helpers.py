import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import tomli_w
from scipy.integrate import quad

import fpsolve as fp

ROOT = Path(__file__).parents[1]
MESHES = ROOT / "meshes"
BIN = Path(sys.executable).parent
BARE = {"adapt": False, "estimate": False}
ABSORBS = {"kind": "absorbing"}
LINE, PLANE = fp.Box([(-np.inf, np.inf)]), fp.Box([(-np.inf, np.inf)] * 2)


def launch(*command, ranks=None, cwd=None, timeout=240, env=None):
    launcher = [BIN / "mpirun", "-n", ranks] if ranks else []
    # More ranks than cores crawl if they all spin.
    settings = {"MPIR_CVAR_CH4_PROGRESS_THROTTLE": "1", "PATH": f"{BIN}:{os.environ['PATH']}"}
    return subprocess.run(
        [str(word) for word in (*launcher, *command)],
        capture_output=True,
        text=True,
        cwd=cwd,
        timeout=timeout,
        env=os.environ | settings | (env or {}),
    )


def run_case(folder, case, *options, ranks=None):
    (folder / "case.toml").write_text(tomli_w.dumps(case))
    return launch("fpsolve", "run", "case.toml", *options, ranks=ranks, cwd=folder)


def summary(folder):
    def refuse(word):
        raise ValueError(f"{word} is not JSON")

    return json.loads((folder / "summary.json").read_text(), parse_constant=refuse)


def normal(points, mean, variance):
    """A Gaussian with independent axes."""
    terms = np.exp(-((points - mean) ** 2) / (2 * variance)) / np.sqrt(2 * np.pi * variance)
    return terms.prod(-1)


def slope(steps, errors):
    return np.polyfit(np.log(steps), np.log(errors), 1)[0]


def integral(function, lower, upper, **options):
    return quad(function, lower, upper, epsabs=0, epsrel=1e-11, limit=500, **options)[0]


def relative_error(density, exact, lower, upper):
    """In L1, against a function of (n, d) points, on a grid over a box."""
    count = {1: 4000, 2: 200}[len(lower)]
    axes = [
        a + (b - a) * (np.arange(count) + 0.5) / count for a, b in zip(lower, upper, strict=True)
    ]
    points = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, len(lower))
    return np.abs(density(points) - exact(points)).sum() / exact(points).sum()


def agrees(solution, count=50_000):
    """Whether particles validate a solution or a steady state."""
    if hasattr(solution, "times"):
        problem = solution[0].setting.problem
        return fp.validate(solution, fp.simulate(problem, solution.times, count=count)).passed
    return fp.validate(solution, fp.simulate_steady(solution, count=count)).passed
