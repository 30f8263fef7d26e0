"""The real ParaView reads what a run wrote: `make test-paraview`."""

import json
import os

import numpy as np
import pytest
from helpers import MESHES, ROOT, launch, run_case, summary

pytestmark = pytest.mark.paraview

CASES = {
    "1D": ({"box": [[-1, 1]]}, 7, [[-0.83], [0.137], [0.61]]),
    "2D curved": (
        {"mesh": str(MESHES / "annulus.msh")},
        6,
        [[0.61, 0.23], [-0.1, 0.97], [-0.3, -0.31]],
    ),
    "3D": (
        {"box": [[-1, 1]] * 3},
        5,
        [[0.61, 0.23, -0.17], [-0.1, 0.9, 0.43], [-0.3, -0.31, 0.77]],
    ),
    "3D curved": ({"mesh": str(MESHES / "shell.msh")}, 4, [[0.61, 0.23, -0.17], [-0.1, 0.9, 0.33]]),
}


def paraview(folder, series, points=(), slack=1e-9):
    request = folder / "request.json"
    request.write_text(
        json.dumps({"series": str(folder / "case.out" / series), "points": points, "slack": slack})
    )
    job = launch(os.environ["PVPYTHON"], ROOT / "tests/paraview/probe.py", request)
    assert job.returncode == 0, job.stderr
    assert "ERR" not in job.stderr
    return json.loads(job.stdout.splitlines()[-1])


@pytest.mark.parametrize(
    ("name", "ranks"), [("1D", 1), ("2D curved", 3), ("3D", 2), ("3D curved", 1)]
)
def test_times_and_values_inside_cells(tmp_path, name, ranks):
    domain, degree, points = CASES[name]
    case = {
        "equation": {"energy": "x", "diffusion": 0.5},
        "domain": domain,
        "initial": {"density": "2 + sin(3*x)"},
        "transient": {"times": [0.05, 1 / 3]},
        "steady": {},
        "particles": {"count": 20_000},
        "numerics": {"degree": degree, "adapt": False, "tolerance": 0.03},
        "output": {"probes": points},
    }
    case["numerics"] |= {"cells": 3} if "box" in domain else {}
    assert run_case(tmp_path, case, ranks=ranks).returncode == 0
    found = summary(tmp_path / "case.out")
    gibbs = np.exp(-2 * np.array(points)[:, 0] - found["steady"]["log_z"])
    # ParaView finds a point in a curved cell through straight pieces of it.
    close, slack = (2e-3, 5e-3) if "curved" in name else (1e-6, 1e-9)

    frames = paraview(tmp_path, "density.pvd", points, slack)
    assert [frame["time"] for frame in frames] == [0.05, 1 / 3]
    for frame, record in zip(frames, found["transient"], strict=True):
        assert frame["density"] == pytest.approx(record["probes"], rel=close)
        assert frame["mass"] == pytest.approx(1, abs=0.02)
        assert frame["gibbs"] == pytest.approx(gibbs, rel=3e-3)
        assert frame["density_minus_gibbs"] == pytest.approx(record["probes"] - gibbs, abs=3e-3)
    assert np.abs(frames[0]["current"]).max() > 0.02
    (steady,) = paraview(tmp_path, "steady.pvd", points, slack)
    assert steady["density"] == pytest.approx(found["steady"]["probes"], rel=close)
    assert np.abs(steady["current"]).max() < 3e-3

    for frame in paraview(tmp_path, "histogram.pvd", points):
        assert frame["difference"] == pytest.approx(
            np.subtract(frame["histogram"], frame["density"])
        )
        assert frame["mass"] == pytest.approx(1, abs=0.02)
        assert min(frame["density"]) > 0
    assert [frame["points"] for frame in paraview(tmp_path, "particles.pvd")] == [5000, 5000]


def test_the_marginals_of_a_product(tmp_path):
    case = {
        "equation": {"energy": "x1 + 2*x4", "diffusion": 1},
        "domain": {"product": [{"mesh": str(MESHES / "ell.msh")}, {"box": [[0, 1], [0, 1]]}]},
        "steady": {},
        "particles": {"count": 20_000},
        "numerics": {"tolerance": 1e-3},
    }
    assert run_case(tmp_path, case, ranks=2).returncode == 0
    (mesh,) = paraview(tmp_path, "density.pvd", [[0.3, -0.4]])
    assert mesh["density"] == pytest.approx([np.exp(-0.3) / (2 * np.e - 1 - 1 / np.e)], rel=1e-3)
    for name in ("marginal_4", "marginal_1_4", "marginal_1_2_3", "histogram_mesh_1"):
        (found,) = paraview(tmp_path, f"steady_{name}.pvd")
        assert found["mass"] == pytest.approx(1, abs=1e-3)
    (pair,) = paraview(tmp_path, "steady_marginal_3_4.pvd", [[0.3, 12.5 / 48]])
    assert pair["density"] == pytest.approx([2 * np.exp(-25 / 48) / (1 - np.exp(-2))], rel=2e-3)


def test_the_fields_of_rare_events_on_a_periodic_mesh(tmp_path):
    points = [[0.3, 0.2], [0.97, 0.6]]
    case = {
        "equation": {"drift": [1, 0], "diffusion": 0.5},
        "domain": {"box": [[0, 1], [0, 1]], "periodic": ["x"]},
        "boundary": {"y_max": {"kind": "absorbing"}},
        "spectrum": {"count": 1},
        "passage": {},
        "particles": {"count": 1000},
    }
    assert run_case(tmp_path, case, ranks=2).returncode == 0
    y = np.array(points)[:, 1]
    (passage,), (modes,) = (paraview(tmp_path, f"{n}.pvd", points) for n in ("passage", "spectrum"))
    assert passage["mean_time"] == pytest.approx(1 - y**2, abs=1e-5)
    assert passage["splitting_y_max"] == pytest.approx([1, 1], abs=1e-5)
    assert modes["quasi_stationary"] == pytest.approx(np.pi / 2 * np.cos(np.pi / 2 * y), abs=1e-3)
    assert len(paraview(tmp_path, "exits.pvd")) == 1
