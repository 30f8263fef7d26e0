import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import tomli_w

import fpsolve as fp

ROOT = Path(__file__).parents[1]
MESHES = ROOT / "meshes"
BIN = Path(sys.executable).parent
BARE = {"adapt": False, "estimate": False}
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
