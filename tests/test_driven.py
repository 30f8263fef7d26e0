"""Coefficients that depend on time."""

import numpy as np
import pytest
from helpers import ABSORBS, BARE, LINE, agrees, normal, relative_error, slope
from scipy import special
from scipy.integrate import solve_ivp

import fpsolve as fp
from fpsolve.solvers import runge_kutta
from fpsolve.tasks.setting import Setting


def test_the_scheme_has_order_four_and_its_estimate_order_three():
    a, c = runge_kutta.STAGES, runge_kutta.NODES
    trees = np.array([c**0, c, c**2, a @ c, c**3, c * (a @ c), a @ c**2, a @ a @ c])
    assert trees @ runge_kutta.WEIGHTS == pytest.approx(1 / np.array([1, 2, 3, 6, 4, 8, 12, 24]))
    assert trees[:4] @ runge_kutta.ESTIMATE == pytest.approx(0, abs=1e-14)


@pytest.mark.parametrize("tolerance", [1e-3, 1e-6])
def test_a_driven_ornstein_uhlenbeck_process(tolerance):
    problem = fp.Problem(
        energy="(1 + t)*x^2/2", drift="2*cos(3*t)", diffusion="0.3 + 0.2*sin(t)", domain=LINE
    )

    def moments(t, y):
        return 2 * np.cos(3 * t) - (1 + t) * y[0], 0.6 + 0.4 * np.sin(t) - 2 * (1 + t) * y[1]

    exact = solve_ivp(moments, [0, 2], [0, 0], "DOP853", [0.5, 2], rtol=1e-12, atol=1e-14).y.T
    for density, law in zip(fp.evolve(problem, [0.5, 2], tolerance=tolerance), exact, strict=True):
        assert relative_error(density, lambda x, law=law: normal(x, *law), [-4], [5]) < tolerance
        assert (density.mass, density.gibbs_distance) == (pytest.approx(1, abs=1e-12), None)


@pytest.mark.parametrize(
    ("push", "impulse"),
    [
        ("1e6*(1 < t < 1 + 1e-6)", 1),
        ("1e6*((t - 1)^2 < 0.25e-12)", 1),
        ("1e5*exp(-((t - 1)/1e-5)^2)", np.sqrt(np.pi)),
        ("1e5*exp(-((t - 1)/1e-5)^2 - 1e-9*x^2)", np.sqrt(np.pi)),
        ("1e5*max(0, 1 - 1e5*abs(t - 1))", 1),
    ],
)
@pytest.mark.long
def test_no_step_passes_over_a_pulse(push, impulse):
    solution = fp.evolve(fp.Problem(drift=f"{push} - x", diffusion=0.5, domain=LINE), [2])
    assert solution[0].mean[0] == pytest.approx(impulse / np.e, abs=3e-5)
    assert agrees(solution, 10_000)
    given = fp.simulate(solution[0].setting.problem, [2], count=10_000, step=0.03)
    assert given[0].mean[0] == pytest.approx(impulse / np.e, abs=0.03)


def test_switches_are_found_to_rounding():
    problem = fp.Problem(energy="where(mod(t, 0.3) < 0.1, x^2, 0)", diffusion=1, domain=LINE)
    timetable = Setting(problem, None).timetable(0.95)
    assert timetable.stepwise
    assert timetable.edges == pytest.approx([0, 0.1, 0.3, 0.4, 0.6, 0.7, 0.9, 0.95], abs=1e-14)


def test_a_flashing_trap():
    problem = fp.Problem(energy="where(mod(t, 1) < 0.5, x^2, 0)", diffusion=1, domain=LINE)
    variances = [0]
    for _ in range(4):
        variances += [(held := 0.5 + (variances[-1] - 0.5) * np.exp(-2)), held + 1]
    solution = fp.evolve(problem, np.arange(1, 9) / 2)
    assert [each.covariance[0, 0] for each in solution] == pytest.approx(variances[1:], rel=3e-4)


def test_walls_and_killing_in_time():
    # D(t) only changes the clock, and a death rate that is the same everywhere factors out.
    keys = {"diffusion": "2*t", "killing": "1 + cos(t)", "boundary": {"x_min": ABSORBS}}
    solution = fp.evolve(
        fp.Problem(**keys, domain=fp.Box([(0, np.inf)]), initial=fp.Point(1)), [0.5, 1]
    )
    for each in solution:
        t, alive = each.time, np.exp(-each.time - np.sin(each.time))
        assert each.mass == pytest.approx(special.erf(0.5 / t) * alive, rel=1e-4)
        flux = np.exp(-0.25 / t**2) / np.sqrt(np.pi) / t**2 * alive
        assert each.flux["x_min"] == pytest.approx(flux, rel=1e-4)
        assert each.mass + each.killed + each.absorbed["x_min"] == pytest.approx(1, abs=1e-13)
    assert agrees(solution)


def test_a_gate_that_opens():
    walls = {"x_max": {"kind": "reactive", "rate": "where(t < 1, 0, 3)", "reinject": 0.2}}
    problem = fp.Problem(diffusion=1, domain=fp.Box([(0, 1)]), initial="1", boundary=walls)
    solution = fp.evolve(problem, [1, 1.3])
    fixed = fp.Problem(
        diffusion=1,
        domain=problem.domain,
        initial="1",
        boundary={"x_max": walls["x_max"] | {"rate": 3}},
    )
    assert [each.reinjected for each in solution] == pytest.approx(
        [0, fp.evolve(fixed, [0.3])[0].reinjected], abs=1e-4
    )
    assert agrees(solution)


def test_heun_keeps_its_order_when_the_noise_depends_on_time():
    problem = fp.Problem(drift="-x", noise="1 + 3*t", domain=LINE)
    exact = fp.evolve(problem, [1], degree=12, cells=40, tolerance=1e-7, **BARE)[0].covariance
    steps = [1 / 3, 1 / 5, 1 / 8]
    found = [fp.simulate(problem, [1], count=2e7, step=h)[0].covariance for h in steps]
    assert slope(steps, np.abs(np.ravel(found) - exact[0])) == pytest.approx(2, abs=0.3)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"diffusion": "1 - t"}, "negative at .* and t = 1"),
        ({"diffusion": "1 - 2*exp(-((t - 1.3)/1e-4)^2)"}, r"negative at .* and t = 1\.(3|29)"),
        ({"drift": "1/(t - 0.7)"}, r"not finite at .* and t = 0\.7"),
        ({"drift": "sqrt(1 - t)"}, "not finite at"),
        ({"drift": "sin(1e7*t)"}, "switch or swing over"),
        ({"initial": "exp(-t)"}, '"t" is time'),
    ],
)
def test_refusals(keys, cause):
    with pytest.raises(fp.InputError, match=cause):
        fp.evolve(fp.Problem(**{"diffusion": 1} | keys, domain=fp.Box([(-1, 1)])), [2])
