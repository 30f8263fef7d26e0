"""Euler-Maruyama baselines in float64: `python particles.py numba-generator W2`.

Prints nanoseconds per particle-step for 200000 particles and 500 steps, compilation excluded.
The final means and variances are printed too, so that the methods can be compared.
"""

from __future__ import annotations

import argparse
import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
from cases import Array

PARTICLES, STEPS = 200_000, 500
Gradient = Callable[[Any, Any], tuple[Any, Any]]
Runner = Callable[[Array], Array]


def double_well(_: Callable[[Any], Any]) -> Gradient:
    def gradient(x: Any, y: Any) -> tuple[Any, Any]:
        return x * (4 * x * x - 3.5) - y, 2 * y - x

    return gradient


def mueller_brown(exp: Callable[[Any], Any]) -> Gradient:
    def gradient(x: Any, y: Any) -> tuple[Any, Any]:
        x1, y2, x3, y3, x4, y4 = x - 1, y - 0.5, x + 0.5, y - 1.5, x + 1, y - 1
        e1 = -200 * exp(-x1 * x1 - 10 * y * y)
        e2 = -100 * exp(-x * x - 10 * y2 * y2)
        e3 = -170 * exp(-6.5 * (x3 * x3 + y3 * y3) + 11 * x3 * y3)
        e4 = 15 * exp(0.7 * (x4 * x4 + y4 * y4) + 0.6 * x4 * y4)
        gx = -2 * (e1 * x1 + e2 * x) + e3 * (11 * y3 - 13 * x3) + e4 * (1.4 * x4 + 0.6 * y4)
        gy = -20 * (e1 * y + e2 * y2) + e3 * (11 * x3 - 13 * y3) + e4 * (0.6 * x4 + 1.4 * y4)
        return gx, gy

    return gradient


@dataclass(frozen=True)
class Problem:
    gradient: Callable[[Callable[[Any], Any]], Gradient]
    diffusion: float
    dt: float
    mean: tuple[float, float]
    std: float

    @property
    def kick(self) -> float:
        return float(np.sqrt(2 * self.diffusion * self.dt))


PROBLEMS = {
    "W2": Problem(double_well, 0.2, 1e-3, (-0.3, 0.8), 0.2),
    "MB": Problem(mueller_brown, 10.0, 1e-5, (-0.3, 0.8), 0.2),
}


def with_numba(problem: Problem, bits: type[np.random.BitGenerator]) -> Runner:
    jit = numba.njit(fastmath=True, error_model="numpy")
    gradient, dt, kick = jit(problem.gradient(np.exp)), problem.dt, problem.kick

    @jit
    def loop(state: Array, rng: np.random.Generator) -> Array:
        for first in range(0, state.shape[1], 256):
            x, y = state[0, first : first + 256], state[1, first : first + 256]
            for _ in range(STEPS):
                noise = rng.standard_normal((2, 256))
                for i in range(x.size):
                    gx, gy = gradient(x[i], y[i])
                    x[i] += kick * noise[0, i] - dt * gx
                    y[i] += kick * noise[1, i] - dt * gy
        return state

    return lambda start: loop(start.copy(), np.random.Generator(bits(1)))


METHODS: dict[str, Callable[[Problem], Runner]] = {
    "numba-generator": lambda p: with_numba(p, np.random.PCG64),
    "numba-sfc64": lambda p: with_numba(p, np.random.SFC64),
}


def main() -> None:
    parser = argparse.ArgumentParser(description="Euler-Maruyama baselines")
    parser.add_argument("method", choices=METHODS)
    parser.add_argument("problem", choices=PROBLEMS)
    args = parser.parse_args()
    problem = PROBLEMS[args.problem]
    start = np.random.default_rng(0).normal(
        np.array(problem.mean)[:, None], problem.std, (2, PARTICLES)
    )
    run = METHODS[args.method](problem)
    run(start[:, :8])
    begin = time.process_time()
    final = run(start)
    cpu_s = time.process_time() - begin
    assert final.dtype == np.float64
    report = {
        "peer": args.method,
        "case": args.problem,
        "ns_per_step": 1e9 * cpu_s / (PARTICLES * STEPS),
    }
    print(
        json.dumps(
            report
            | {"mean": final.mean(1).round(4).tolist(), "var": final.var(1).round(4).tolist()}
        )
    )


if __name__ == "__main__":
    main()
