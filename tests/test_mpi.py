import sys

import numpy as np
import pytest
from helpers import MESHES, launch

SCRIPT = """
import sys
import numpy as np
from mpi4py import MPI
import fpsolve as fp

cases = {
    "curved": dict(energy="x*y + abs(x)", domain=fp.Mesh(sys.argv[2]), initial="2 + sin(3*x)"),
    "point": dict(energy="x^4 + y^2", domain=fp.Box([(-np.inf, np.inf), (0, 2)])),
    "cube": dict(energy="z", domain=fp.Box([(0, 1)] * 3), initial=fp.Gaussian([0.5] * 3, 0.3)),
    "one cell": dict(energy="x", domain=fp.Box([(0, 1)]), initial=fp.Point(1)),
}
found = {}
for name, case in cases.items():
    problem = fp.Problem(diffusion=0.5, **case)
    options = {"cells": 1, "adapt": False} if name == "one cell" else {}
    options |= {"tolerance": 1e-3, "observables": {"right": "x > 0.3"}}
    solution = fp.evolve(problem, [0.1, 0.4], **options)
    steady = fp.steady_state(problem, **options)
    count = 300 if name == "one cell" else 3000
    ensemble = fp.simulate(problem, solution.times, count=count, seed=3)
    settled = fp.simulate_steady(steady, count=count)
    points = ensemble[0].positions
    assert fp.validate(solution, ensemble).passed and fp.validate(steady, settled).passed
    found[f"{name} positions"] = [points, ensemble[1].positions, settled.positions]
    found[f"{name} values"] = [density(points) for density in (*solution, steady)]
    found[f"{name} numbers"] = [
        [each.mass, *each.mean, each.observables["right"], each.gibbs_distance]
        for each in (*solution, steady)
    ]
alone = fp.evolve(fp.Problem(diffusion=0.5, **case), [0.1], comm=MPI.COMM_SELF)
assert abs(alone[0].mean - solution[0].mean) < 1e-3
if MPI.COMM_WORLD.rank == 0:
    np.savez(sys.argv[1], **found)
"""


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder, found = tmp_path_factory.mktemp("ranks"), {}
    for ranks in (1, 3):
        path = folder / f"{ranks}.npz"
        job = launch(sys.executable, "-c", SCRIPT, path, MESHES / "annulus.msh", ranks=ranks)
        assert job.returncode == 0, job.stderr
        found[ranks] = dict(np.load(path))
    return found


@pytest.mark.parametrize("name", ["curved", "point", "cube", "one cell"])
def test_three_ranks_give_the_serial_answer(results, name):
    serial, parallel = results[1], results[3]
    assert (parallel[f"{name} positions"] == serial[f"{name} positions"]).all()
    for key in (f"{name} values", f"{name} numbers"):
        assert parallel[key] == pytest.approx(serial[key], abs=1e-5)


@pytest.mark.parametrize(
    ("fault", "said"), [("1/0", "ZeroDivisionError"), ("sys.exit(0)", "SystemExit")]
)
def test_a_fault_on_one_rank_ends_the_job(fault, said):
    script = f"""
import sys
from fpsolve.batch.job import guarded
sys.exit(guarded(lambda comm: {fault} if comm.rank == 1 else comm.Barrier(), "case"))
"""
    job = launch(sys.executable, "-c", script, ranks=2, timeout=60)
    assert (job.returncode, said in job.stderr) == (1, True)


GENERAL = """
import sys
import numpy as np
from mpi4py import MPI
import fpsolve as fp

absorbs, found = {"kind": "absorbing"}, {}
reacts = {"kind": "reactive", "rate": "2 + sin(x)", "reinject": [1, 0.5]}
walls = {"y_min": absorbs, "y_max": reacts}
driven = fp.Problem(
    drift=["1 + (t > 0.1)*y", "sin(x)*cos(t)"],
    diffusion=[[1, 0.2], [0.2, "0.5 + y"]],
    killing="y",
    domain=fp.Box([(0, "2*pi"), (0, 1)], periodic=["x"]),
    boundary=walls,
    initial="y*(2 + cos(x))",
)
(density,) = solution = fp.evolve(driven, [0.2], tolerance=1e-2)
ensemble = fp.simulate(driven, [0.2], count=3000)
assert fp.validate(solution, ensemble).passed
found["positions"] = ensemble[0].positions
found["driven"] = [density.mass, density.killed, *density.absorbed.values(), *density.flux.values()]

ring = fp.Problem(energy="cos(x)", drift=0.1, diffusion=0.05, domain=fp.Box([(0, "6*pi")], ["x"]))
steady, turning = fp.steady_state(ring), fp.spectrum(ring, 2)
found["ring"] = [*steady.mean_velocity, *turning.rates, turning.frequencies[0]]

wells = {"energy": "(x^2 - 1)^2 + y^2", "diffusion": 0.02, "domain": fp.Box([(-2, 2), (-1, 1)])}
paths = fp.committor(fp.Problem(**wells), "x < -0.8", "x > 0.8", probes=[[0.05, 0]])
found["wells"] = [*fp.spectrum(fp.Problem(**wells), 2).rates, paths.rate_ab, *paths.probes]

mesh = {"domain": fp.Mesh(sys.argv[2]), "initial": fp.Point(0.7, 0), "boundary": {"inner": absorbs}}
passage = fp.first_passage(fp.Problem(drift=["-y", "x"], diffusion=1, **mesh))
exits = fp.simulate_passage(passage, count=1000)
assert fp.validate(passage, exits).passed
found["times"], found["passage"] = exits.times, [passage.mean_time, passage.std_time]
if MPI.COMM_WORLD.rank == 0:
    np.savez(sys.argv[1], **found)
"""


@pytest.mark.crowded
def test_walls_driving_and_rare_events_on_three_ranks(tmp_path):
    for ranks in (1, 3):
        path = tmp_path / f"{ranks}.npz"
        job = launch(
            sys.executable, "-m", "mpi4py", "-c", GENERAL, path, MESHES / "annulus.msh", ranks=ranks
        )
        assert job.returncode == 0, job.stderr
    serial, parallel = (np.load(tmp_path / f"{ranks}.npz") for ranks in (1, 3))
    for key in ("positions", "times"):
        assert np.array_equal(parallel[key], serial[key], equal_nan=True)
    for key in ("driven", "ring", "wells", "passage"):
        assert parallel[key] == pytest.approx(serial[key], rel=1e-4, abs=0)
