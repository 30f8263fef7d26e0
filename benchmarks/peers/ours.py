"""fpsolve on the peers' cases: `python ours.py W3 1e-3 [bare | swapped | rescaled | tetrahedra]`.

`python ours.py steps W2` (or MB) times Euler steps instead.
"""

import json
import sys
import time

import numpy as np
from cases import CASES, Case, Result, report
from particles import PARTICLES, PROBLEMS, STEPS

import fpsolve as fp
import fpsolve.tasks.solve

ENERGIES = {
    "W2": "(x^2 - 1)^2 + (y - x/2)^2",
    "W3": "(x^2 - 1)^2 + (y - x/2)^2 + 2*(z - y/2)^2",
    "MB": "-200*exp(-(x-1)^2 - 10*y^2) - 100*exp(-x^2 - 10*(y-0.5)^2)"
    " - 170*exp(-6.5*(x+0.5)^2 + 11*(x+0.5)*(y-1.5) - 6.5*(y-1.5)^2)"
    " + 15*exp(0.7*(x+1)^2 + 0.6*(x+1)*(y-1) + 0.7*(y-1)^2)",
}
# Found by trial against the known answer, as the peers' settings were.
BARE = {
    ("W2", 1e-6): {"degree": 10, "cells": [12, 8], "tolerance": 5e-6},
    ("W3", 1e-3): {"degree": 10, "cells": [5, 4, 4], "tolerance": 4e-3},
}


def solve(case: Case, tolerance: float, variant: str) -> Result:
    order = slice(None, None, -1 if variant == "swapped" else 1)
    unit, offset = (1e-9, 3e-7) if variant == "rescaled" else (1.0, 0.0)
    energy = ENERGIES[case.name]
    for name in "xyz" * (variant == "rescaled"):
        energy = energy.replace(name, f"(({name} - {offset})/{unit})")
    options = {"tolerance": tolerance}
    if variant == "bare":
        options = BARE[case.name, tolerance] | {"adapt": False, "estimate": False}

    if variant == "tetrahedra":  # in place of the product that a smooth 3D box gets
        fpsolve.tasks.solve.suits_product = lambda *_: False

    began = time.process_time()
    problem = fp.Problem(
        variables=list("xyz"[: case.dim])[order],
        energy=f"{unit**2}*({energy})",
        diffusion=case.diffusion * unit**2,
        domain=fp.Box(offset + unit * np.outer(case.half, [-1, 1])[order]),
        initial=fp.Gaussian(offset + unit * np.array(case.mean)[order], unit * case.std),
    )
    solution = fp.evolve(problem, case.times, **options)
    seconds = time.process_time() - began

    axes = case.probe_axes()
    points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, case.dim)
    values = [density(offset + unit * points[:, order]) * unit**case.dim for density in solution]
    return Result(axes, np.reshape(values, (-1, *case.probes)), seconds)


def steps(name: str) -> None:
    """As for the peer, drawing the start is left out: a run of one step is deducted."""
    case = PROBLEMS[name]
    problem = fp.Problem(
        energy=ENERGIES[name],
        diffusion=case.diffusion,
        domain=fp.Box([(-np.inf, np.inf)] * 2),
        initial=fp.Gaussian(case.mean, case.std),
    )
    seconds = []
    for count in (1, 1, 1 + STEPS):  # the first run compiles
        began = time.process_time()
        options = {"count": PARTICLES, "scheme": "euler", "step": case.dt}
        (final,) = fp.simulate(problem, [count * case.dt], **options)
        seconds.append(time.process_time() - began)
    each = 1e9 * (seconds[2] - seconds[1]) / (PARTICLES * STEPS)
    moments = {
        "mean": final.mean.round(4).tolist(),
        "var": final.covariance.diagonal().round(4).tolist(),
    }
    print(json.dumps({"peer": "fpsolve", "case": name, "ns_per_step": each} | moments))


if __name__ == "__main__":
    if sys.argv[1] == "steps":
        steps(sys.argv[2])
    else:
        case, variant = CASES[sys.argv[1]], sys.argv[3] if len(sys.argv) > 3 else ""
        solve(CASES["W2"], 1e-2, "")  # triggers lazy imports and fills caches, as for the peers
        report("fpsolve", case, solve(case, float(sys.argv[2]), variant))
