"""Particles in many dimensions, and whole runs on products: their files, and several ranks."""

import meshio
import numpy as np
import pytest
from helpers import ABSORBS, MESHES, agrees, integral, launch, run_case, summary

import fpsolve as fp
from fpsolve.tasks.setting import Setting

FLASK, ELL = fp.Mesh(MESHES / "flask.msh"), fp.Mesh(MESHES / "ell.msh")


def close(found, wanted, spread, count):
    return np.abs(found - wanted).max() < 5 * spread / np.sqrt(count)


@pytest.mark.long
def test_a_hundred_dimensions_with_no_density(tmp_path):
    names, count = [f"x{n + 1}" for n in range(100)], 4000
    case = {
        "equation": {"energy": " + ".join(f"{x}^2/2" for x in names[1:]), "diffusion": 0.5},
        "domain": {"box": [[0, 1]] + [[-np.inf, np.inf]] * 99},
        "initial": {"mean": [0.5] + [1.0] * 99, "std": 0.1},
        "transient": {"times": [0.5]},
        "steady": {},
        "particles": {"count": count},
    }
    job = run_case(tmp_path, case)
    assert (job.returncode, job.stderr) == (0, "")
    assert "nothing is validated" in job.stdout
    found = summary(tmp_path / "case.out")
    assert not {"validation", "transient", "steady"} & set(found)
    (early,), steady = found["particles"]["transient"], found["particles"]["steady"]
    assert close(np.array(early["mean"][1:]), np.exp(-0.5), 0.57, count)
    assert close(np.array(steady["covariance"]), np.diag([1 / 12] + [0.5] * 99), 0.71, count)
    assert (tmp_path / "case.out/marginal_1_6.pvd").exists()


def test_particles_alone_find_a_passage_and_will_not_settle_in_one_well():
    box = fp.Box([(0, 1)] * 8)
    problem = fp.Problem(diffusion=1, domain=box, boundary={"x8_max": ABSORBS})
    assert close(fp.simulate_passage(problem, count=20_000).mean_time, 0.5, 0.41, 20_000)
    wells = fp.Problem(
        energy="(x^2 - 1)^2", diffusion=0.02, domain=fp.Box([(-2, 2)]), initial=fp.Point(1)
    )
    with pytest.MonkeyPatch.context() as patch, pytest.raises(fp.InputError, match="barrier"):
        patch.setattr("fpsolve.particles.mixing.MOST_WORK", 1e8)
        fp.simulate_steady(wells, count=1000)


def test_correlated_noise_keeps_the_uniform_law_between_the_walls_of_two_factors():
    """Mirroring along the normal alone would drive a current along the walls."""
    diffusion = [[1, 0, 0.6, 0], [0, 1, 0, -0.6], [0.6, 0, 1, 0], [0, -0.6, 0, 1]]
    domain = fp.Product(fp.Box([(0, 1)]), ELL, fp.Box([(0, 1)]))
    problem = fp.Problem(diffusion=diffusion, domain=domain, initial="1")
    (snapshot,) = fp.simulate(problem, [0.3], count=40_000, step=1e-3)
    assert snapshot.setting.region.contains(snapshot.positions).all()
    wanted = np.diag([1 / 12, 11 / 36, 11 / 36, 1 / 12])
    wanted[1, 2] = wanted[2, 1] = -1 / 9
    assert close(snapshot.covariance, wanted, 0.3, 40_000)


def test_a_3d_mesh_as_a_factor_with_an_outlet_that_reinjects():
    boundary = {
        "x4_max": {
            "kind": "reactive",
            "rate": 2,
            "reinject": [
                *Setting.of(fp.Problem(diffusion=1, domain=FLASK), None).region.scatter(1)[0],
                0.2,
            ],
        }
    }
    problem = fp.Problem(
        diffusion=1, domain=fp.Product(FLASK, fp.Box([(0, 1)])), boundary=boundary, initial="1"
    )
    (snapshot,) = fp.simulate(problem, [0.2], count=20_000, step=1e-3)
    line = {"x_max": boundary["x4_max"] | {"reinject": [0.2]}}
    (density,) = fp.evolve(
        fp.Problem(diffusion=1, domain=fp.Box([(0, 1)]), boundary=line, initial="1"), [0.2]
    )
    assert close(snapshot.reinjected, density.reinjected, 0.5, 20_000)
    assert close(snapshot.mean[3], density.mean[0], 0.3, 20_000)
    assert snapshot.setting.region.contains(snapshot.positions).all()


def test_a_start_that_joins_axes_is_drawn_exactly():
    start = "exp(-(x1 - x2)^2 - x2^2)*(x3 < x4)*exp(-abs(x5))"
    box = fp.Box([(-np.inf, np.inf)] * 2 + [(0, 1)] * 2 + [(-1, np.inf)])
    (snapshot,) = fp.simulate(fp.Problem(diffusion=1, domain=box, initial=start), [0], count=40_000)
    last = integral(lambda x: x * np.exp(-abs(x)), -1, 60) / (2 - np.exp(-1))
    assert close(snapshot.mean, [0, 0, 1 / 3, 2 / 3, last], 1.1, 40_000)
    assert close(snapshot.covariance[:2, :2], [[1, 0.5], [0.5, 0.5]], 1.5, 40_000)


def test_a_formula_start_on_an_infinite_box():
    box, start = fp.Box([(-np.inf, np.inf)] * 4), "exp(-x1^2 - x2^2 - (x3 - 3)^2 - x4^4)"
    solution = fp.evolve(fp.Problem(diffusion=1, domain=box, initial=start), [0.2], tolerance=1e-2)
    assert np.diag(solution[0].covariance)[:3] == pytest.approx([0.9] * 3, rel=1e-2)
    assert agrees(solution)


@pytest.mark.long
def test_every_task_on_one_and_on_two_ranks(tmp_path):
    case = {
        "equation": {"energy": "cos(x1 - x4)/2 + x3/2", "diffusion": 1},
        "domain": {
            "product": [{"box": [[0, 1]]}, {"mesh": str(MESHES / "ell.msh")}, {"box": [[0, 1]]}]
        },
        "boundary": {"x4_max": {"kind": "reactive", "rate": 3}},
        "initial": {"density": "2 + x1*x2"},
        "transient": {"times": [0.1, 0.3]},
        "spectrum": {"count": 1},
        "passage": {},
        "particles": {"count": 5000},
        "numerics": {"tolerance": 0.03},
        "output": {"probes": [[0.5, -0.5, -0.5, 0.5]], "observables": {"ahead": "x1 > x4"}},
    }
    jobs = [run_case(tmp_path, case, "--out", f"{n}", ranks=n) for n in (1, 2)]
    assert [(job.returncode, job.stderr) for job in jobs] == [(0, "")] * 2
    one, two = (summary(tmp_path / f"{n}") for n in (1, 2))
    for key in ("mass", "mean", "probes", "observables", "unknowns"):
        assert two["transient"][1][key] == pytest.approx(one["transient"][1][key], rel=1e-5)
    assert two["spectrum"]["rates"] == pytest.approx(one["spectrum"]["rates"], rel=3e-3)
    assert two["passage"]["mean_time"] == pytest.approx(one["passage"]["mean_time"], rel=1e-4)
    assert two["particles"]["transient"][1]["mean"] == pytest.approx(
        one["particles"]["transient"][1]["mean"], rel=1e-12
    )
    names = {path.stem for path in (tmp_path / "2").glob("*.pvd")}
    assert {
        "density",
        "mesh_1",
        "histogram_mesh_1",
        "marginal_4",
        "marginal_1_3",
        "passage_3_4",
        "spectrum_mesh_1",
    } <= names
    for name, measure in (("marginal_2", 2 / 96), ("marginal_1_3", 2 / 48**2)):
        cells = meshio.read(tmp_path / f"2/frames/{name}_00001_0.vtu").cell_data
        assert cells["density"][0].sum() * measure == pytest.approx(
            one["transient"][1]["mass"], rel=1e-6
        )
        assert cells["histogram"][0].sum() * measure == pytest.approx(
            one["particles"]["transient"][1]["mass"]
        )
    job = run_case(tmp_path, case, "--set=numerics.tolerance=1e-12", "--memory=1G", ranks=2)
    assert (job.returncode, job.stdout, job.stderr.count("would fit")) == (2, "", 1)
    described = launch("fpsolve", "check", tmp_path / "2/case.toml").stdout
    assert (
        "triangles in 1 piece(s), within [-1, 1] x [-1, 1] for x2, x3; times the box" in described
    )
