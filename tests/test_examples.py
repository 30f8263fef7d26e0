"""The bundled examples of general diffusions and rare events, each pinned to a number."""

import numpy as np
import pytest
from helpers import ROOT, integral, launch, summary

pytestmark = pytest.mark.long
EXAMPLES = ROOT / "fpsolve/examples"


def run(name, folder, *settings):
    assert launch("fpsolve", "example", name, cwd=folder).returncode == 0
    options = [f"--set={each}" for each in settings]
    job = launch("fpsolve", "run", f"{name}.toml", *options, ranks=2, cwd=folder)
    assert (job.returncode, job.stderr) == (0, "")
    return summary(folder / f"{name}.out")


def test_the_optical_trap(tmp_path):
    found, drag = run("optical_trap", tmp_path), 6 * np.pi * 0.89e-3 * 0.5e-6
    assert found["transient"][1]["mean"][0] / 150e-9 == pytest.approx(
        np.exp(-1e-8 / drag), rel=1e-4
    )
    assert found["steady"]["covariance"][0][0] * 5e-6 / 4.116405e-21 == pytest.approx(1, rel=1e-3)


def test_the_ratchet(tmp_path):
    def tilted(x):
        return (-(np.sin(2 * np.pi * x) + np.sin(4 * np.pi * x) / 4) / (2 * np.pi) - 0.5 * x) / 0.1

    x = np.arange(200) / 200
    square = integral(lambda y: np.exp(tilted(x + y) - tilted(x)).mean(), 0, 1)
    found = run("ratchet", tmp_path, "particles.count=20000")
    assert found["steady"]["mean_velocity"] == pytest.approx(
        [-0.1 * np.expm1(-5) / square], rel=1e-4
    )
    assert found["particles"]["steady"]["mean_velocity"] == pytest.approx([0.24], rel=0.1)


def test_the_duffing_oscillator(tmp_path):
    moments = [integral(lambda x, n=n: x**n * np.exp(x**2 - x**4 / 2), -5, 5) for n in (0, 2)]
    found = run("duffing", tmp_path, "particles.count=20000")["steady"]
    assert found["observables"]["square"] == pytest.approx(moments[1] / moments[0], rel=1e-3)
    assert (found["log_z"], found["gibbs_distance"]) == (None, None)


def test_the_decision_model(tmp_path):
    found, right = run("decision", tmp_path, "transient.frames=10"), 1 / (1 + np.exp(-1.6))
    assert found["transient"][-1]["absorbed"]["x_max"] == pytest.approx(right, abs=1e-5)
    assert found["passage"]["splitting"]["x_max"] == pytest.approx(right, abs=1e-6)
    assert found["passage"]["mean_time"] == pytest.approx(np.tanh(0.8) / 0.8, rel=1e-6)
    assert found["particles"]["passage"]["mean_time"] == pytest.approx(0.83, rel=0.02)
    assert [test["task"] for test in found["validation"]["tests"]][-2:] == ["transient", "passage"]
    assert (tmp_path / "decision.out/exits.pvd").exists()


def test_the_free_energy_table(tmp_path):
    _, psi, energy = np.loadtxt(EXAMPLES / "free_energy.dat").T
    weights = np.exp(-energy / 2.494)
    # Each node stands for a cell, of which a part may be in the set.
    inside = (np.cos(psi[:, None] + np.linspace(-1, 1, 200) * np.pi / 36 + 0.6) > 0).mean(1)
    found = run("free_energy", tmp_path, "particles={count=2000}")
    assert found["variables"] == ["phi", "psi"]
    assert found["steady"]["log_z"] == pytest.approx(
        np.log(weights.sum() * (np.pi / 18) ** 2), abs=1e-3
    )
    assert found["steady"]["observables"]["helix"] == pytest.approx(
        weights @ inside / weights.sum(), abs=2e-3
    )


def test_the_outlet(tmp_path):
    # No closed form is known. The number is from a run at a tenth of the tolerance.
    found = run("outlet", tmp_path, "particles={count=5000}", "numerics.degree=3")["transient"][-1]
    assert found["mass"] == pytest.approx(0.7788, rel=1e-2)
    assert found["mass"] + found["absorbed"]["outlet"] == pytest.approx(1, abs=1e-12)


def test_the_mueller_brown_surface(tmp_path):
    # The first is from a Legendre-Galerkin solve, and the second from fine linear elements.
    found = run("mueller_brown", tmp_path)
    assert found["spectrum"]["rates"] == pytest.approx([0.19993678, 41.321763, 187.18529], rel=1e-4)
    assert found["committor"]["reactive_flux"] == pytest.approx(0.0049142, rel=1e-3)
    assert "committor" in (tmp_path / "mueller_brown.out/report.html").read_text()


def test_the_two_beads(tmp_path):
    found = run(
        "two_beads",
        tmp_path,
        "particles.count=5000",
        "transient.times=[0.3]",
        "initial={density='1'}",
        "numerics.tolerance=0.03",
    )
    # Gauss's rule on the cavity's three unit squares.
    x, w = np.polynomial.legendre.leggauss(8)
    square = np.stack(np.meshgrid(x, x), -1).reshape(-1, 2) / 2
    points = np.vstack([square + centre for centre in ([-0.5, -0.5], [0.5, -0.5], [-0.5, 0.5])])
    weights = np.tile(np.outer(w, w).ravel() / 4, 3)
    z = weights @ np.exp(-((points[:, None] - points) ** 2).sum(-1)) @ weights
    assert found["steady"]["log_z"] == pytest.approx(np.log(z), abs=1e-3)


def test_the_posterior_is_the_steady_state(tmp_path):
    found = run("posterior", tmp_path, "transient.times=[0.003]")
    assert found["steady"]["mean"] == pytest.approx(found["posterior"]["mean"], abs=1e-3)
    assert found["steady"]["log_z"] == pytest.approx(found["posterior"]["log_evidence"], abs=1e-3)
    assert "WBIC" in (tmp_path / "posterior.out/report.html").read_text()
    assert (
        "sum_over_rows" in launch("fpsolve", "check", tmp_path / "posterior.out/case.toml").stdout
    )


def test_the_singular_model(tmp_path):
    charts = "learning_coefficient={exponents=[{k=[1, 1], h=[0, 0]}]}"
    found = run(
        "singular_model",
        tmp_path,
        "generalization.sizes=[100]",
        "generalization.replicates=400",
        charts,
    )
    study = found["generalization"]
    assert study["n_g"] == pytest.approx([0.3746], abs=4 * study["standard_error"][0])
    assert (
        found["learning_coefficient"]["value"],
        found["learning_coefficient"]["multiplicity"],
    ) == (0.5, 2)
