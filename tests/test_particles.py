import numpy as np
import pytest
from helpers import LINE, MESHES, PLANE, slope
from scipy import stats

import fpsolve as fp
from fpsolve.particles import dynamics
from fpsolve.tasks.setting import Setting


def test_euler_is_noisy_gradient_descent_exactly():
    options = {"count": 300, "seed": 5, "scheme": "euler", "step": 0.1}
    times, start = 0.1 * np.arange(1, 8), fp.Point(0.3, -1)
    free = fp.simulate(fp.Problem(diffusion=0.5, domain=PLANE, initial=start), times, **options)
    kicks = np.diff([np.tile([0.3, -1], (300, 1)), *(each.positions for each in free)], axis=0)
    assert stats.kstest(kicks.ravel() / np.sqrt(0.1), "norm").pvalue > 1e-3
    problem = fp.Problem(energy="x^4/4 + sin(x*y)", diffusion=0.02, domain=PLANE, initial=start)
    w = np.tile([0.3, -1.0], (300, 1))
    for kick in kicks:
        x, y = w.T
        w = w - 0.1 * np.column_stack([x**3 + y * np.cos(x * y), x * np.cos(x * y)]) + kick / 5
    assert fp.simulate(problem, [0.7], **options)[0].positions == pytest.approx(w, abs=1e-12)


def test_a_particle_has_its_own_path_whatever_the_count():
    problem = fp.Problem(
        energy="x*y", diffusion=1, domain=fp.Mesh(MESHES / "ell.msh"), initial="1 - x"
    )
    few, many, other = (
        fp.simulate(problem, [0.35], count=count, seed=seed, step=0.1)[0].positions
        for count, seed in ((10, 0), (1000, 0), (10, 1))
    )
    assert many.shape == (1000, 2)
    assert (few == many[:10]).all()
    assert (few != other).all()


@pytest.mark.parametrize(("scheme", "order"), [("euler", 1), ("auto", 2)])
def test_weak_order(scheme, order):
    problem = fp.Problem(energy="x^2/2 + cos(x)/3", diffusion=0.2, domain=LINE, initial=fp.Point(6))
    square = {"square": "x^2"}
    exact = fp.evolve(problem, [1], observables=square, tolerance=1e-7)[0].observables["square"]
    steps = [1 / 4, 1 / 8, 1 / 16]
    runs = [
        fp.simulate(problem, [1], count=2e7, scheme=scheme, step=h, observables=square)
        for h in steps
    ]
    errors = [abs(run[0].observables["square"] - exact) for run in runs]
    assert slope(steps, errors) == pytest.approx(order, abs=0.2)


@pytest.mark.parametrize(("scheme", "count"), [("euler", 1e4), ("euler", 1e5), ("auto", 1e6)])
def test_the_chosen_step_has_a_bias_under_the_noise_and_is_not_wasteful(scheme, count):
    problem = fp.Problem(energy="x^2/2", diffusion=1, domain=LINE, initial=fp.Point(3))
    step = fp.simulate(problem, [2], count=count, scheme=scheme).step
    factor = 1 - step + (scheme == "auto") * step**2 / 2
    bias = 3 * abs(factor ** (2 / step) - np.exp(-2)) / np.sqrt(1 - np.exp(-4))
    assert 0.01 < bias * np.sqrt(count) < 0.2


@pytest.mark.parametrize("name", ["annulus", "ell", "peanut", "shell"])
@pytest.mark.parametrize("step", [1e-3, 1.0])
def test_walls_keep_the_uniform_law_at_any_step(name, step):
    problem = fp.Problem(diffusion=1, domain=fp.Mesh(MESHES / f"{name}.msh"), initial="1")
    ensemble = fp.simulate(problem, [10 * step], count=100_000, step=step)
    assert Setting(problem, None).region.contains(ensemble[0].positions).all()
    assert fp.validate(fp.evolve(problem, ensemble.times, degree=1, adapt=False), ensemble).passed


def test_a_step_cannot_jump_across_a_notch():
    # From beside the notch of the L, its far side is 0.14 away as the crow flies, and 0.2 by foot.
    problem = fp.Problem(
        diffusion=1, domain=fp.Mesh(MESHES / "ell.msh"), initial=fp.Point(0.1, -1e-3)
    )
    positions = fp.simulate(problem, [0.005], count=100_000, step=0.005)[0].positions
    assert (positions[:, 1] > 0.01).sum() == 0


@pytest.mark.parametrize(
    ("name", "start"),
    [("ell", (0, 0)), ("ell", (-1, -1)), ("annulus", (0.4, 0)), ("shell", (0, 0, 1))],
)
def test_a_start_on_a_wall(name, start):
    problem = fp.Problem(
        diffusion=1, domain=fp.Mesh(MESHES / f"{name}.msh"), initial=fp.Point(start)
    )
    solution = fp.evolve(problem, [0.2], tolerance=3e-3)
    assert fp.validate(solution, fp.simulate(problem, [0.2], count=30_000)).passed


@pytest.mark.parametrize(
    "start",
    [
        fp.Gaussian([2.5, 0], 0.3),
        "x^2 + y^2 < 0.3",
        "exp(-1e6*((x - 0.3)^2 + y^2))",
        "(1 + x)^4*(2 + sin(9*y))",
    ],
)
def test_particles_are_drawn_from_the_initial_law(start):
    problem = fp.Problem(diffusion=1, domain=fp.Box([(-1, 1)] * 2), initial=start)
    solution = fp.evolve(problem, [1e-3 if "<" in str(start) else 0], tolerance=1e-3)
    assert fp.validate(solution, fp.simulate(problem, solution.times, count=200_000)).passed


@pytest.mark.parametrize("domain", [LINE, fp.Box([(-5, 5)]), fp.Mesh(MESHES / "annulus.msh")])
def test_a_particle_that_blows_up_is_an_error(domain):
    start = fp.Point(0.9, 0) if isinstance(domain, fp.Mesh) else fp.Point(0.9)
    problem = fp.Problem(energy="1000*x^4", diffusion=1, domain=domain, initial=start)
    with pytest.raises(fp.InputError, match=r"particles.step: a particle blew up"):
        fp.simulate(problem, [5], count=100, step=0.1)


def test_a_particle_that_escapes_is_an_error(monkeypatch):
    def leaky(equation, region):
        walls = make_walls(equation, region)
        sheets = walls.sheets._replace(reach=0 * walls.sheets.reach)
        facets = walls.facets * (np.arange(len(walls.facets)) > 3)[:, None]
        return walls._replace(facets=facets, sheets=sheets)

    make_walls = dynamics.make_walls
    monkeypatch.setattr(dynamics, "make_walls", leaky)
    problem = fp.Problem(diffusion=1, domain=fp.Mesh(MESHES / "ell.msh"), initial="1")
    with pytest.raises(fp.SolverError, match="escaped"):
        fp.simulate(problem, [1], count=1000, step=0.01)
