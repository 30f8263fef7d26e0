"""How the cost grows with the ranks and the size: `make benchmark-scale`.

`python benchmarks/scale.py [ROW ...]` measures some of the rows. Each run is a job of its own, and
its memory is the sum of its ranks' peaks. The exit status is 1 if a target is missed.

The 3D runs follow a Gaussian in a tilted well, in a cube, with a fixed degree and no error
estimate. A box gets a product of intervals, and an XDMF file of the same cube gets tetrahedra.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import meshio
import numpy as np
from mpi4py import MPI
from scipy.linalg import expm

import fpsolve as fp
from fpsolve.meshing.box import mesh_box

HESSIAN = np.array([[1.25, -0.5, 0], [-0.5, 1.5, -0.5], [0, -0.5, 1]])
DIFFUSION, START, STD, TIME, HALF = 0.3, np.array([0.5, -0.3, 0.2]), 0.45, 0.5, 3.5
DEGREE, TOLERANCE = 3, 1e-4
WELLS = "(x^2 - 1)^2 + (y - x/2)^2"
CASE = f"""
equation = {{energy = "{WELLS}", diffusion = 0.2}}
domain = {{box = [[-3, 3], [-3, 3]]}}
initial = {{point = [-1, 0]}}
transient = {{times = [0.1]}}
particles = {{count = COUNT, step = 0.001}}
"""


class Run(NamedTuple):
    size: int  # unknowns or particles
    ranks: int
    seconds: float
    gigabytes: float
    error: float | None


class Row(NamedTuple):
    """Two runs, and what is asked of them."""

    runs: tuple[Run, Run]
    measured: str
    target: str
    met: bool


def exact(points: np.ndarray) -> np.ndarray:
    flow, settled = expm(-TIME * HESSIAN), DIFFUSION * np.linalg.inv(HESSIAN)
    covariance = settled + flow @ (STD**2 * np.eye(3) - settled) @ flow
    offsets = points - flow @ START
    squares = np.vecdot(offsets @ np.linalg.inv(covariance), offsets)
    return np.exp(-squares / 2) / np.sqrt(np.linalg.det(2 * np.pi * covariance))


def peak() -> float:
    return MPI.COMM_WORLD.allreduce(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss) * 1024 / 1e9


def solve(where: str) -> tuple:
    """In a mesh file, or in the box with so many cells along each axis."""
    from known_answers import true_error

    terms = (f"({HESSIAN[i, j] / 2})*{'xyz'[i]}*{'xyz'[j]}" for i, j in np.argwhere(HESSIAN))
    equation = {"energy": " + ".join(terms), "diffusion": DIFFUSION}
    equation["initial"] = fp.Gaussian(START, STD)
    options = {"degree": DEGREE, "tolerance": TOLERANCE, "adapt": False, "estimate": False}
    box = fp.Problem(domain=fp.Box([(-HALF, HALF)] * 3), **equation)
    _ = fp.evolve(box, [TIME], cells=4, **options)[0].gibbs_distance  # loads the compiled kernels
    began = time.perf_counter()
    if where.isdigit():
        (density,) = fp.evolve(box, [TIME], cells=int(where), **options)
    else:
        (density,) = fp.evolve(fp.Problem(domain=fp.Mesh(where), **equation), [TIME], **options)
    _ = density.gibbs_distance  # a run reports it, and only one rank alone may put it off
    return density.unknowns, time.perf_counter() - began, peak(), true_error(density, exact)


def step(count: str) -> tuple:
    plane = fp.Box([(-np.inf, np.inf)] * 2)
    problem = fp.Problem(energy=WELLS, diffusion=0.2, domain=plane, initial=fp.Point(-1, 0))
    fp.simulate(problem, [1e-3], count=1000, step=1e-3)  # compiles
    began = time.perf_counter()
    fp.simulate(problem, [2.0], count=int(count), step=1e-3)
    return int(count), time.perf_counter() - began, peak(), None


def run_case(count: str, folder: str) -> tuple:
    from fpsolve.batch.cli import app

    case, began = Path(folder, "case.toml"), time.perf_counter()
    if app(["run", str(case), "--force", "--out", f"{folder}/out"], standalone_mode=False):
        raise RuntimeError("fpsolve run failed")
    return int(count), time.perf_counter() - began, peak(), None


def launch(ranks: int, job: Callable, *arguments: object) -> Run:
    launcher = [Path(sys.executable).with_name("mpirun"), "-n", ranks, sys.executable]
    command = [*launcher, "-m", "mpi4py", __file__, "--job", job.__name__, *arguments]
    size, *rest = json.loads(subprocess.check_output(list(map(str, command))).splitlines()[-1])
    return Run(size, ranks, *rest)


def cube(folder: Path, unknowns: float, tetrahedra: bool) -> object:
    """What `solve` takes, for at least so many unknowns."""
    cells = int(np.ceil((unknowns ** (1 / 3) - 1) / DEGREE))
    if not tetrahedra:
        return cells
    mesh, path = mesh_box(np.array([[-HALF, HALF]] * 3), [cells] * 3), folder / f"{cells}.xdmf"
    meshio.write_points_cells(path, mesh.points, [("tetra", mesh.cells)])
    return path


def speedup(job: Callable, argument: object, target: float) -> Row:
    one, two = (launch(ranks, job, argument) for ranks in (1, 2))
    gain = one.seconds / two.seconds
    return Row((one, two), f"{gain:.2f}x", f"{target}x", gain >= target)


def growth(small: Run, large: Run, gigabytes: float) -> Row:
    ratio = large.seconds / small.seconds
    met = ratio <= 15 and large.gigabytes < gigabytes and (large.error or 0) <= TOLERANCE
    target = f"15x, {gigabytes} GB" + f", error {TOLERANCE:.0e}" * (large.error is not None)
    return Row((small, large), f"{ratio:.1f}x the time", target, met)


def solve_ranks(unknowns: float, tetrahedra: bool, folder: Path) -> Row:
    return speedup(solve, cube(folder, unknowns, tetrahedra), 1.6)


def solve_size(tetrahedra: bool, folder: Path) -> Row:
    small, large = (launch(2, solve, cube(folder, size, tetrahedra)) for size in (5e5, 5e6))
    return growth(small, large, 12)


def particle_size(folder: Path) -> Row:
    def runs() -> Iterator[Run]:
        for count in (10**7, 10**8):
            (folder / "case.toml").write_text(CASE.replace("COUNT", str(count)))
            yield launch(2, run_case, count, folder)

    return growth(*runs(), 4)


ROWS: dict[str, Callable[[Path], Row]] = {
    "particles-ranks": lambda _: speedup(step, 2_000_000, 1.9),
    "product-ranks": partial(solve_ranks, 2e6, False),
    "tetrahedra-ranks": partial(solve_ranks, 1e6, True),
    "product-size": partial(solve_size, False),
    "tetrahedra-size": partial(solve_size, True),
    "particles-size": particle_size,
}


def main(names: list[str]) -> int:
    if unknown := set(names) - set(ROWS):
        print(f"There is no row {min(unknown)}. The rows are: {', '.join(ROWS)}.", file=sys.stderr)
        return 2
    print("| row | unknowns or particles | ranks | seconds | GB | true error | result | target |")
    print("| --- " * 8 + "|")
    missed = False
    for name in names or ROWS:
        with tempfile.TemporaryDirectory() as folder:
            row = ROWS[name](Path(folder))
        missed |= not row.met
        verdicts = " | ", f"{row.measured} | {row.target}{'' if row.met else ', MISSED'}"
        for run, verdict in zip(row.runs, verdicts, strict=True):
            error = "" if run.error is None else f"{run.error:.1e}"
            print(
                f"| {name} | {run.size:,} | {run.ranks} | {run.seconds:.1f} | "
                f"{run.gigabytes:.1f} | {error} | {verdict} |",
                flush=True,
            )
    return int(missed)


if __name__ == "__main__":
    if sys.argv[1:2] != ["--job"]:
        sys.exit(main(sys.argv[1:]))
    found = {job.__name__: job for job in (solve, step, run_case)}[sys.argv[2]](*sys.argv[3:])
    if MPI.COMM_WORLD.rank == 0:
        print(json.dumps(found))
