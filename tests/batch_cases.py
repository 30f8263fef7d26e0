"""Small cases that have every kind of result between them, and ways to run and compare them."""

import shutil
import time
from itertools import count
from unittest.mock import patch

import numpy as np
import tomli_w
from helpers import ABSORBS, MESHES, ROOT
from mpi4py import MPI

from fpsolve.batch.case import read_case
from fpsolve.batch.request import Request
from fpsolve.batch.run import run

FEW = {"count": 700, "seed": 5}
CASES = {
    # Runge-Kutta steps, and particles that die.
    "driven": {
        "equation": {"drift": ["sin(3*t) - x"], "diffusion": 0.5, "killing": 0.5},
        "domain": {"box": [[-4, 1.5]]},
        "boundary": {"x_max": ABSORBS},
        "initial": {"mean": [0], "std": 0.3},
        "transient": {"times": [0, 0.5, 1, 1.5]},
        "particles": FEW | {"step": 0.002},
        "numerics": {"tolerance": 1e-3},
    },
    # Krylov spaces between switches, on a periodic axis.
    "switched": {
        "equation": {"drift": ["where(t < 0.5, 1, -1) + sin(x)"], "diffusion": 0.3},
        "domain": {"box": [[0, "2*pi"]], "periodic": ["x"]},
        "initial": {"point": [1]},
        "transient": {"times": [0.01, 0.25, 0.5, 0.75, 2]},
        "particles": FEW,
        "output": {"observables": {"@file": "x < 2"}, "probes": [[1]]},
    },
    "cycling": {
        "equation": {"energy": "x^2/2", "diffusion": 1},
        "domain": {"box": [[-5, 1]]},
        "boundary": {"x_max": ABSORBS | {"reinject": [0]}},
        "steady": {},
        "passage": {},
        "particles": FEW | {"step": 0.005},
        "output": {"probes": [[-1]]},
    },
    "curved": {
        "equation": {"energy": "3*x*y", "diffusion": 1},
        "domain": {"mesh": "sector.msh"},
        "initial": {"point": [1, 1]},
        "transient": {"times": [0.02, 0.05]},
        "steady": {},
        "spectrum": {"count": 2},
        "numerics": {"tolerance": 1e-3},
        "output": {"probes": [[1, 1]]},
    },
    "barrier": {
        "equation": {"energy": "(x^2 - 1)^2", "diffusion": 0.02},
        "domain": {"box": [[-2, 2]]},
        "spectrum": {"count": 1},
        "committor": {"a": "x < -0.9", "b": "x > 0.9"},
        "output": {"probes": [[0.05]]},
    },
    "product": {
        "equation": {"energy": "x*z", "diffusion": 1},
        "domain": {"product": [{"box": [[0, 1]]}, {"box": [[0, 1], [0, 2]]}]},
        "initial": {"density": "1 + x*y*z"},
        "transient": {"times": [0.1]},
        "spectrum": {"count": 1},
        "particles": FEW | {"step": 0.001},
        "numerics": {"tolerance": 1e-2},
        "output": {"probes": [[0.5, 0.5, 0.5]]},
    },
    "alone": {
        "equation": {"energy": "x^2/2", "diffusion": 1},
        "domain": {"box": [[-6, 6]]},
        "transient": {"times": [0.5, 1]},
        "steady": {},
        "particles": FEW | {"step": 0.01},
        "numerics": {"density": False},
    },
    "model": {
        "model": {"support": {"a": [-3, 3]}, "mean": "a*x", "noise": 0.5, "data": "saturation.csv"}
        | {"response": "y"},
        "posterior": {},
        "generalization": {"truth": {"a": 1}, "inputs": {"x": "normal(0, 1)"}, "sizes": [10]}
        | {"replicates": 400},
        "learning_coefficient": {"divergence": "a^4"},
    },
}


def write_case(folder, name):
    for file in (MESHES / "sector.msh", ROOT / "fpsolve/examples/saturation.csv"):
        shutil.copy(file, folder)
    (folder / f"{name}.toml").write_text(tomli_w.dumps(CASES[name]))
    return folder / f"{name}.toml"


def run_here(case, out, stop_at=None, comm=MPI.COMM_SELF, **options):
    """In this process, and with no report. It is asked to stop at that chance to do so."""
    chances = count(1)
    with (
        patch("fpsolve.batch.run.must_stop", lambda: next(chances) == stop_at),
        patch("fpsolve.output.report.report", lambda *_: ""),
    ):
        return run(Request(case, out, **options), read_case(case, comm), comm, time.perf_counter())[
            0
        ]


def numbers(tree, path=""):
    if isinstance(tree, dict | list):
        items = tree.items() if isinstance(tree, dict) else enumerate(tree)
        return {k: v for key, each in items for k, v in numbers(each, f"{path}.{key}").items()}
    return {path: tree} if isinstance(tree, float) else {}


def assert_same_results(found, wanted, tolerance, exactly=True):
    """Random results are `exactly` the same on one kind of processor."""
    assert found.keys() == wanted.keys()
    assert found["status"] == wanted["status"] == "ok"
    for exact in ("particles", "generalization", "learning_coefficient"):
        assert found.get(exact) == wanted.get(exact) or not exactly
    for task in (
        "transient",
        "steady",
        "spectrum",
        "passage",
        "committor",
        "posterior",
        "particles",
    ):
        ours, theirs = numbers(found.get(task)), numbers(wanted.get(task))
        assert ours.keys() == theirs.keys()
        np.testing.assert_allclose([*ours.values()], [*theirs.values()], tolerance, tolerance)
