"""How far products reach: `make benchmark-products`.

Each row is a process of its own on two ranks. The equation is a chain with a turning linear drift,
whose density is a known Gaussian. The exit status is 1 if an error, a time or a size is too large.
"""

import json
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import fpsolve as fp

# The dimension, the tolerance, and the most seconds and gigabytes.
ROWS = [
    (4, 1e-3, 120, 4),
    (4, 1e-6, 120, 4),
    (5, 1e-2, 600, 16),
    (5, 1e-3, 600, 16),
    (6, 2e-2, 600, 16),
]
TIME, STD = 0.5, 0.45


def chain(dim: int) -> tuple[fp.Problem, np.ndarray, np.ndarray]:
    """The problem, and its mean and covariance at the time."""
    from known_answers import linear_law

    matrix = -np.diag(np.linspace(1, 1.5, dim)) + 0.6 * np.eye(dim, k=1) - 0.3 * np.eye(dim, k=-1)
    diffusion, start = np.linspace(0.6, 0.3, dim), np.cos(2.0 * np.arange(dim))
    problem = fp.Problem(
        drift=[" + ".join(f"({a})*x{j + 1}" for j, a in enumerate(row) if a) for row in matrix],
        diffusion=diffusion,
        domain=fp.Box([(-np.inf, np.inf)] * dim),
        initial=fp.Gaussian(start, STD),
    )
    return problem, *linear_law(matrix, diffusion, start, STD, TIME)


def measure(dim: int, tolerance: float) -> None:
    from known_answers import gaussian, true_error

    (problem, mean, covariance), began = chain(dim), time.perf_counter()
    (density,) = fp.evolve(problem, [TIME], tolerance=tolerance)
    seconds, comm = time.perf_counter() - began, density.space.comm
    peak = comm.allreduce(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss) / 1e6
    exact = gaussian(mean, covariance)
    found = density.unknowns, density.error_estimate, true_error(density, exact), seconds, peak
    if comm.rank == 0:
        print(json.dumps(found))


def offer(dim: int) -> str:
    """The tolerance that a refusal names, with 16 GiB."""
    try:
        fp.evolve(chain(dim)[0], [TIME], tolerance=1e-12, memory="16G")
    except fp.InputError as refusal:
        return str(refusal).split("A tolerance of ")[1].split()[0]
    return "1e-12"


def nanoseconds(dim: int, count: int = 20_000, steps: int = 500) -> float:
    """For an Euler step of one coordinate."""
    seconds, problem = [], chain(dim)[0]
    for taken in (1, 1, 1 + steps):  # the first run compiles
        began = time.process_time()
        fp.simulate(problem, [taken * 1e-3], count=count, scheme="euler", step=1e-3)
        seconds.append(time.process_time() - began)
    return 1e9 * (seconds[2] - seconds[1]) / (count * steps * dim)


def main() -> int:
    print("| dimension | tolerance | unknowns | estimate | true error | seconds | GB |")
    print("| --- " * 7 + "|")
    launcher, missed = [Path(sys.executable).with_name("mpirun"), "-n", "2"], False
    for dim, tolerance, longest, largest in ROWS:
        command = [*launcher, sys.executable, __file__, str(dim), str(tolerance)]
        unknowns, estimate, error, seconds, peak = json.loads(subprocess.check_output(command))
        missed |= error > tolerance or seconds > longest or peak > largest
        print(
            f"| {dim} | {tolerance:.0e} | {unknowns:,} | {estimate:.1e} | {error:.1e} | "
            f"{seconds:.0f} | {peak:.1f} |",
            flush=True,
        )
    print("With 16 GiB, a refusal offers:", {dim: offer(dim) for dim in (4, 5, 6)})
    print("Nanoseconds a coordinate:", {dim: round(nanoseconds(dim), 1) for dim in (6, 100)})
    return int(missed)


if __name__ == "__main__":
    sys.exit(measure(int(sys.argv[1]), float(sys.argv[2])) if sys.argv[1:] else main())
