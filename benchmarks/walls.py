"""A particle's step on a mesh, beside a free one: `make benchmark-walls`.

The exit status is 1 if a target is missed.
"""

import sys
import time
from pathlib import Path

import numpy as np

import fpsolve as fp
from fpsolve.particles.dynamics import Dynamics
from fpsolve.particles.stepping import Leg
from fpsolve.particles.swarm import Stream
from fpsolve.tasks.setting import Setting

MESHES = Path(__file__).parents[1] / "meshes"
ENERGIES = {2: "(x^2 - 1)^2 + (y - x/2)^2", 3: "(x^2 - 1)^2 + (y - x/2)^2 + 2*(z - y/2)^2"}
TARGETS = {2: 2, 3: 3}
STEPS = 1e-5, 1e-4, 1e-3
COUNT, LENGTH, REPEATS = 25_600, 100, 9


def seconds(setting: Setting, dynamics: Dynamics, step: float) -> float:
    swarm = dynamics.release(setting.sampler, COUNT, 0, Stream.TRANSIENT)
    began = time.process_time()
    for _ in dynamics.run(swarm, [Leg(0.0, LENGTH, step)]):
        pass
    return time.process_time() - began


def costs(name: str, dim: int) -> np.ndarray:
    """Nanoseconds for each step length, free and on the mesh; the two take turns."""
    domains = fp.Box([(-np.inf, np.inf)] * dim), fp.Mesh(MESHES / f"{name}.msh")
    runs = []
    for domain, start in zip(domains, (None, "1"), strict=True):
        problem = fp.Problem(energy=ENERGIES[dim], diffusion=1, domain=domain, initial=start)
        own = Setting(problem, None)
        runs.append((own, Dynamics(own.equation, own.region, False, np.ones(dim), own.comm)))
    times = [[[seconds(*run, step) for run in runs] for step in STEPS] for _ in range(REPEATS)]
    return 1e9 * np.min(times, axis=0) / (COUNT * LENGTH)


def main() -> int:
    print(f"| mesh | free | {' | '.join(f'D h = {step:g}' for step in STEPS)} | target |")
    print("| --- " * (3 + len(STEPS)) + "|")
    missed = False
    for name, dim in (("peanut", 2), ("annulus", 2), ("ell", 2), ("flask", 3), ("shell", 3)):
        free, walled = costs(name, dim).T
        ratios = " | ".join(f"{ratio:.1f}x" for ratio in walled / free)
        print(
            f"| `{name}`, {dim}D | {free.min():.1f} ns | {ratios} | {TARGETS[dim]}x |", flush=True
        )
        missed |= bool((walled / free > TARGETS[dim]).any())
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
