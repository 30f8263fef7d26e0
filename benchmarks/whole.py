"""Whole processes, through the command line and through Python: `make benchmark-whole`.

`python benchmarks/whole.py [ROW ...]` measures some of the rows, on one rank. Each is run once to
compile, and then timed. The Python process makes the same public calls, and writes no files. The
exit status is 1 if a target is missed.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Callable
from pathlib import Path

import numpy as np

import fpsolve as fp

FPSOLVE = str(Path(sys.executable).with_name("fpsolve"))
EXAMPLES = Path(fp.__file__).parent / "examples"
LINE = """
equation = {energy = "x^4/4 - x^2 + 0.2*x", diffusion = 0.4}
domain = {box = [[-3.5, 3.5]]}
initial = {mean = [1.0], std = 0.25}
"""
PLANE = """
domain = {box = [[-2.5, 2.5], [-2.5, 2.5]]}
initial = {mean = [-0.8, 0.4], std = 0.3}
"""
WELLS = "(x^2 - 1)^2 + 1.5*(y - 0.3*x^2)^2"
TIMES = "transient = {times = [0.2, 1.0, 3.0]}\n"


def plane(energy: str = json.dumps(WELLS)) -> str:
    return f"{PLANE}equation = {{energy = {energy}, diffusion = 0.3}}\n"


def large_mesh(folder: Path) -> str:
    import meshio

    from fpsolve.meshing.box import mesh_box

    mesh = mesh_box(np.array([[-2.5, 2.5]] * 2), [708, 708])
    points = np.pad(mesh.points, ((0, 0), (0, 1)))
    meshio.write_points_cells(
        folder / "large.msh", points, [("triangle", mesh.cells)], file_format="gmsh"
    )
    case = plane().replace("box = [[-2.5, 2.5], [-2.5, 2.5]]", 'mesh = "large.msh"')
    return case + TIMES + "numerics = {tolerance = 1e-3}"


def many_probes(_: Path) -> str:
    probes = np.random.default_rng(0).uniform(-2, 2, (100_000, 2)).round(6).tolist()
    return f"{plane()}{TIMES}output = {{probes = {probes}}}"


def long_formula(_: Path) -> str:
    bumps = np.random.default_rng(0).uniform(-1.5, 1.5, (200, 3)).round(3)
    terms = (f" + {a / 10:.4f}*exp(-2*(x - {x})^2 - 2*(y - {y})^2)" for a, x, y in bumps)
    return plane(json.dumps(WELLS + "".join(terms))) + TIMES + "particles = {count = 10_000}"


def large_table(folder: Path) -> str:
    x, y = (each.ravel() for each in np.meshgrid(*[np.linspace(-2.5, 2.5, 500)] * 2))
    energy = (x**2 - 1) ** 2 + 1.5 * (y - 0.3 * x**2) ** 2
    np.savetxt(folder / "energy.dat", np.column_stack([x, y, energy]), "%.9f")
    return plane('{table = "energy.dat"}') + TIMES + "steady = {}"


def example(name: str) -> Callable[[Path], str]:
    def copy(folder: Path) -> str:
        subprocess.run([FPSOLVE, "example", name], cwd=folder, check=True, capture_output=True)
        return (folder / f"{name}.toml").read_text()

    return copy


ROWS: dict[str, Callable[[Path], str]] = {
    "1D": lambda _: LINE + TIMES,
    "2D": lambda _: plane() + TIMES + "steady = {}\nparticles = {count = 100_000}",
    "spectrum": lambda _: plane() + "spectrum = {count = 5}",
    "passage": lambda _: plane() + 'boundary = {x_max = {kind = "absorbing"}}\npassage = {}',
    "committor": lambda _: plane() + 'committor = {a = "x < -0.9", b = "x > 0.9"}',
    "posterior": example("posterior"),
    "singular-model": example("singular_model"),
    "million-cells": large_mesh,
    "1000-frames": lambda _: plane() + "transient = {end = 3.0, frames = 1000}",
    "100000-probes": many_probes,
    "200-terms": long_formula,
    "500x500-table": large_table,
    "driven": lambda _: plane(json.dumps(WELLS + " + 0.5*x*sin(3*t)")) + TIMES,
    "1e7-particles": lambda _: (
        plane() + "transient = {times = [0.05, 0.2]}\nparticles = {count = 10_000_000}"
    ),
    "demo": example("demo"),
}


def through_python(path: Path) -> None:
    from mpi4py import MPI

    from fpsolve.batch.case import Case

    case, keys = Case.read(path, [], MPI.COMM_WORLD), tomllib.loads(path.read_text())
    for study in case.studies.values():
        study()
    if (tasks := case.tasks) is None:
        return
    options, count = keys.get("numerics", {}), keys.get("particles", {}).get("count")
    if tasks.times is not None:
        solution = fp.evolve(case.problem, tasks.times, **options)
        for density in solution if len(tasks.probes) else ():
            density(tasks.probes)
        if count:
            fp.validate(solution, fp.simulate(case.problem, tasks.times, count=count))
    if tasks.steady:
        steady = fp.steady_state(case.problem, **options)
        if count:
            fp.validate(steady, fp.simulate_steady(steady, count=count))
    for name, task in (
        ("spectrum", fp.spectrum),
        ("passage", fp.first_passage),
        ("committor", fp.committor),
    ):
        if name in keys:
            task(case.problem, **keys[name], **options)


def seconds(*command: object, **environment: str) -> float:
    began = time.perf_counter()
    subprocess.run(
        list(map(str, command)), check=True, stdout=subprocess.DEVNULL, env=os.environ | environment
    )
    return time.perf_counter() - began


def run(case: Path, **environment: str) -> tuple[float, dict[str, float]]:
    out = case.with_suffix(".out")
    whole = seconds(FPSOLVE, "run", case, "--force", "--out", out, **environment)
    return whole, json.loads((out / "summary.json").read_text())["seconds"]


def measure(name: str, folder: Path) -> bool:
    case = folder / "timed.toml"
    cold = {"XDG_CACHE_HOME": str(folder / "cache")} if name == "demo" else {}
    case.write_text(ROWS[name](folder))
    compiling = (
        0 if name == "million-cells" else run(case, **cold)[1]["compile"]
    )  # it has no kernel
    whole, parts = run(case, **cold)
    python = seconds(sys.executable, __file__, "--python", case, **cold)
    shown = parts["output"] + parts.get("validation", 0)
    target, met = "", True
    if name == "1D":
        target, met = "under 3 s", whole < 3
    if name == "demo":
        target, met = f"first compile {compiling:.0f} s, under 30; share under 25%", compiling < 30
        met &= shown < whole / 4
    cells = (
        name,
        f"{whole:.1f}",
        f"{python:.1f}",
        f"{shown / whole:.0%}",
        target + " MISSED" * (not met),
    )
    print(f"| {' | '.join(cells)} |", flush=True)
    return met


def main(names: list[str]) -> int:
    if unknown := set(names) - set(ROWS):
        print(f"There is no row {min(unknown)}. The rows are: {', '.join(ROWS)}.", file=sys.stderr)
        return 2
    print(
        "| row | command line, s | Python, s | output and validation | target |\n"
        + "| --- " * 5
        + "|"
    )
    helping = min(seconds(FPSOLVE, "--help") for _ in range(3))
    verdicts = [helping < 0.3]
    print(f"| --help | {helping:.2f} | | | under 0.3 s{' MISSED' * (helping >= 0.3)} |")
    for name in names or ROWS:
        with tempfile.TemporaryDirectory() as folder:
            verdicts.append(measure(name, Path(folder)))
    return int(not all(verdicts))


if __name__ == "__main__":
    if sys.argv[1:2] != ["--python"]:
        sys.exit(main(sys.argv[1:]))
    through_python(Path(sys.argv[2]))
