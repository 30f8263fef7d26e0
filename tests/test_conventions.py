"""Drifts and noises against closed forms. Both methods share b and D, so validation cannot."""

import numpy as np
import pytest
import sympy
from helpers import BARE, LINE, MESHES, PLANE, agrees, integral, relative_error, slope
from scipy import linalg, stats

import fpsolve as fp
from fpsolve.spaces.linear import Method
from fpsolve.spaces.mesh_operator import MeshOperator
from fpsolve.spaces.mesh_space import MeshSpace
from fpsolve.spaces.partition import Partition
from fpsolve.tasks.setting import Setting

HALF_LINE, SQUARE = fp.Box([(0, np.inf)]), fp.Box([(-1, 1)] * 2)


@pytest.mark.parametrize(
    ("keys", "drift", "diffusion"),
    [
        ({"energy": "x*y", "drift": [1, "x"], "diffusion": [2, "y"]}, [-2, 0], [[2, 0], [0, 3]]),
        ({"noise": [["x", 1, 0], [0, "y", 2]]}, [0, 0], [[2.5, 1.5], [1.5, 6.5]]),
        ({"noise": "x"}, [0, 0], [[2, 0], [0, 2]]),
        ({"noise": [["y"], ["x"]], "calculus": "stratonovich"}, [1, 1.5], [[4.5, 3], [3, 2]]),
        ({"diffusion": ["x^2", "x*y"], "calculus": "Stratonovich"}, [2, 1], [[4, 0], [0, 6]]),
        (
            {"energy": "x", "kT": 2, "drift": [0, 1], "diffusion": [["x^2", "x"], ["x", "y"]]},
            [-2 + 4, -1 + 2 + 1],
            [[4, 2], [2, 3]],
        ),
    ],
)
def test_each_convention_at_a_point(keys, drift, diffusion):
    equation = fp.Problem(**keys, domain=SQUARE).equation(("x", "y"))
    point = np.array([2.0, 3.0])
    assert equation.drift(point) == pytest.approx(drift)
    assert equation.diffusion(point) == pytest.approx(np.array(diffusion))


@pytest.mark.parametrize(("calculus", "growth"), [("ito", 0.1), ("stratonovich", 0.18)])
def test_geometric_brownian_motion(calculus, growth):
    keys = {"drift": "0.1*x", "noise": "0.4*x", "calculus": calculus}
    solution = fp.evolve(fp.Problem(**keys, domain=HALF_LINE, initial=fp.Point(1)), [1])
    law = stats.lognorm(0.4, scale=np.exp(growth - 0.08))
    assert relative_error(solution[0], lambda x: law.pdf(x[:, 0]), [0], [20]) < 1e-4
    assert agrees(solution)


def test_a_noise_that_vanishes_on_a_wall_which_is_never_reached():
    problem = fp.Problem(drift="2*(1 - x)", noise="sqrt(x)", domain=HALF_LINE, initial=fp.Point(1))
    steady = fp.steady_state(problem)
    assert (
        relative_error(steady, lambda x: stats.gamma(4, scale=0.25).pdf(x[:, 0]), [0], [9]) < 1e-4
    )


@pytest.mark.parametrize(
    ("matrix", "noise"),
    [([[-1, 2], [-0.5, -0.3]], [[1, 0.3], [-0.4, 0.6]]), ([[0, 1], [-1, -0.8]], [[0], [1]])],
)
def test_linear_systems(matrix, noise):
    matrix, noise, mean = np.array(matrix), np.array(noise), np.array([1, -0.5])
    drift = [f"{a}*x + {b}*y" for a, b in matrix]
    problem = fp.Problem(drift=drift, noise=noise, domain=PLANE, initial=fp.Gaussian(mean, 0.5))
    final, flow = linalg.solve_continuous_lyapunov(matrix, -noise @ noise.T), linalg.expm(matrix)
    laws = (flow @ mean, final + flow @ (np.eye(2) / 4 - final) @ flow.T), ([0, 0], final)
    solution, steady = fp.evolve(problem, [1]), fp.steady_state(problem)
    for density, law in zip((solution[0], steady), laws, strict=True):
        assert (
            relative_error(density, stats.multivariate_normal(*law).pdf, [-8] * 2, [8] * 2) < 1e-4
        )
        assert density.mass == pytest.approx(1, abs=1e-12)
    assert (steady.gibbs_distance, steady.log_z, solution[0].gibbs_distance) == (None, None, None)
    assert steady.relaxation_rate == pytest.approx(-np.linalg.eigvals(matrix).real.max(), rel=0.1)
    assert agrees(solution) and agrees(steady)


@pytest.mark.parametrize("degree", [1, 2, 3, 4])
def test_a_manufactured_solution_with_a_full_variable_tensor(degree):
    x, y = sympy.symbols("x y")
    exact = 2 + sympy.sin(2 * x + y) * sympy.cos(y)
    mixed = sympy.sin(x * y + 1) / 3
    diffusion = sympy.Matrix([[1 + x**2 / 2, mixed], [mixed, 0.6 + sympy.cos(x + y) ** 2]])
    # The current is the curl of a function that is zero on the walls.
    stream = (1 - x**2) * (1 - y**2) * sympy.exp(x)
    current = stream.diff(y), -stream.diff(x)
    spread = [(diffusion[i, 0] * exact).diff(x) + (diffusion[i, 1] * exact).diff(y) for i in (0, 1)]
    problem = fp.Problem(
        drift=[str((j + s) / exact) for j, s in zip(current, spread, strict=True)],
        diffusion=[[str(entry) for entry in row] for row in diffusion.tolist()],
        domain=SQUARE,
    )
    function, counts, errors = sympy.lambdify([x, y], exact / 8), np.array([8, 12, 16]), []
    for cells in counts:
        steady = fp.steady_state(problem, degree=degree, cells=int(cells), **BARE)
        errors.append(relative_error(steady, lambda p: function(*p.T), [-1, -1], [1, 1]))
    assert slope(1 / counts, errors) == pytest.approx(degree + 1, abs=0.15)


def test_kt_gives_gibbs_for_any_diffusion_and_particles_reflect_along_it():
    diffusion = [["1 + x^2", 0.8], [0.8, "1 + y/4"]]
    problem = fp.Problem(energy="3*x", kT=2, diffusion=diffusion, domain=SQUARE)
    steady = fp.steady_state(problem)
    assert steady.method == "solved"
    assert steady.log_z == pytest.approx(np.log(4 * np.sinh(1.5) / 1.5), abs=1e-6)
    assert agrees(steady, 100_000)


def test_slanted_reflection_on_a_mesh():
    domain = fp.Mesh(MESHES / "annulus.msh")
    problem = fp.Problem(diffusion=[[1, 0.7], [0.7, 0.6]], domain=domain, initial="1")
    assert agrees(fp.evolve(problem, [0.3], tolerance=1e-2), 100_000)


def well_mean(diffusion):
    def weight(x):
        return np.exp(-((x * x - 1) ** 2) / diffusion - x)

    return integral(lambda x: x * weight(x), -2, 2, points=[-1, 1]) / integral(
        weight, -2, 2, points=[-1, 1]
    )


def test_a_typed_drift_that_is_a_gradient_is_reversible():
    problem = fp.Problem(drift=["4*x*(1 - x^2) - 0.002", "-y"], diffusion=0.002, domain=PLANE)
    steady = fp.steady_state(problem)
    assert (steady.method, steady.log_z) == ("gibbs", None)
    assert steady.mean[0] == pytest.approx(well_mean(0.002), abs=1e-4)


@pytest.mark.parametrize(
    ("keys", "domain"),
    [
        ({"drift": ["-y/(x^2 + y^2)", "x/(x^2 + y^2)"]}, fp.Mesh(MESHES / "annulus.msh")),
        ({"drift": ["sign(y)", 0]}, SQUARE),
        ({"energy": "x^2 + x*y", "diffusion": [1, 2]}, SQUARE),
        ({"energy": "sin(pi*x) + x"}, fp.Box([(-1, 1)], periodic=["x"])),
        ({"drift": "1 + sin(pi*x)"}, fp.Box([(-1, 1)], periodic=["x"])),
    ],
)
def test_flows_that_are_not_reversible(keys, domain):
    assert (
        Setting(fp.Problem(**{"diffusion": 1} | keys, domain=domain), None).equation.gibbs is None
    )


@pytest.mark.parametrize("diffusion", [0.1, 0.03])
@pytest.mark.long
def test_an_irreversible_flow_gets_the_weights_of_its_wells_right(diffusion):
    # The added drift goes along the energy's level lines, and so keeps its Gibbs density.
    problem = fp.Problem(
        energy="(x^2 - 1)^2 + D*x + y^2",
        drift=["y", "2*x*(1 - x^2) - D/2"],
        parameters={"D": diffusion},
        diffusion="D",
        domain=PLANE,
    )
    steady = fp.steady_state(problem, tolerance=1e-3)
    assert steady.mean[0] == pytest.approx(well_mean(diffusion), abs=1e-3)


def test_a_drift_that_jumps():
    problem = fp.Problem(drift="where(x < 0.3, 2, -1)", diffusion=0.5, domain=LINE)

    def exact(x):
        return np.exp(np.where(x < 0.3, 4, -2) * (x - 0.3))[:, 0] / 0.75

    for density in fp.steady_state(problem), fp.evolve(problem, [60])[0]:
        assert relative_error(density, exact, [-4], [8]) < 1e-4


def test_products_are_those_of_the_matrices():
    problem = fp.Problem(
        drift=["30*y", "sign(x)"],
        diffusion=[["0.1 + x^2", 0.01], [0.01, 0.01]],
        killing="1 + x",
        domain=fp.Mesh(MESHES / "annulus.msh"),
        boundary={"inner": {"kind": "absorbing", "reinject": [0.7, 0]}},
    )
    setting = Setting(problem, None)
    mesh = setting.region.mesh
    outlets = {0: np.linalg.norm(mesh.boundary.centres(), axis=1) < 0.5}
    space = MeshSpace(setting.equation, Partition(mesh, outlets), 3, Method())
    operator, load = MeshOperator(space), np.random.default_rng(0).normal(size=space.size)
    with operator.shifted_solver(0.3) as solve:
        vector = solve(load, 0.0)
    assert space.mass(vector) + 0.3 * operator.product(vector) == pytest.approx(load, abs=1e-9)
    assert operator.product(vector).sum() == pytest.approx(operator.loss @ vector)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"diffusion": "x + 0.5"}, r"diffusion: it is negative at \(-0.9"),
        ({"diffusion": "1 - 2*exp(-((x - 0.3)^2 + y^2)/1e-8)"}, r"negative at \(0\.(3|29)"),
        ({"diffusion": [[1, "2*x"], ["2*x", 1]]}, "not positive semi-definite at"),
        ({"diffusion": [[1, 0.1], [0.2, 1]]}, "not symmetric"),
        ({"diffusion": [0, "0*x"]}, "above zero"),
        ({"noise": "max(x - 2, 0)"}, "noise: it is zero everywhere"),
        ({"diffusion": "where(x > 0.25, 1, 2)"}, r"diffusion: it jumps by 1 at \(0.25"),
        ({"diffusion": 1, "drift": ["1/(x - 0.5)", 0]}, r"drift: it is not finite at \(0.5"),
        ({"diffusion": 1, "drift": [0, "sqrt(y)"]}, "drift: it is not finite at"),
        ({"diffusion": 1, "killing": "x"}, "killing: it is negative at"),
        ({"diffusion": 1, "drift": [1]}, "drift: expected 2"),
        ({"diffusion": [1, 2, 3]}, "diffusion: expected one value"),
        ({"diffusion": 1, "noise": 1}, "takes the place of diffusion"),
        ({"diffusion": 1, "kT": 1, "calculus": "stratonovich"}, "kT already fixes"),
        ({"diffusion": [[1, 0.1], [0.1, 1]], "calculus": "stratonovich"}, "Give sigma as noise"),
        ({"diffusion": 1, "calculus": "stratonovitch"}, 'Did you mean "stratonovich"'),
        ({"diffusion": [0, 1], "drift": ["y", 0]}, "crosses a reflecting wall with no noise"),
        ({"diffusion": 1, "energy": "x*t"}, "equation.energy depends on the time"),
        ({"diffusion": 1, "killing": 1}, "lost through equation.killing"),
        ({"diffusion": [1, 0]}, "y never changes"),
        ({"diffusion": 1, "drift": ["-y", "x"], "domain": PLANE}, "spreads or runs away"),
        ({"diffusion": 0.05, "drift": ["x^2 - 1 + y", "-y"], "domain": PLANE}, "runs away"),
    ],
)
def test_refusals_name_the_cause_and_the_place(keys, cause):
    with pytest.raises(fp.InputError, match=cause):
        fp.steady_state(fp.Problem(**{"domain": SQUARE} | keys))


def test_a_direction_that_no_noise_reaches_has_no_density():
    with pytest.raises(fp.InputError, match="no noise spreads the mass along x"):
        fp.evolve(fp.Problem(drift=[1, "-y"], diffusion=[0, 1], domain=PLANE), [1])


@pytest.mark.parametrize(
    ("keys", "mean"),
    [
        ({"drift": "x*(1 - x)", "noise": "x/2", "domain": HALF_LINE}, 0.875),
        ({"drift": "x*(1 - x)", "noise": "x/2", "domain": fp.Box([(0, 6)])}, 0.875),
        ({"drift": "0.6 - 1.5*x", "diffusion": "x*(1 - x)/2", "domain": fp.Box([(0, 1)])}, 0.4),
        ({"drift": "2/x", "diffusion": 1, "domain": fp.Box([(0, 1)])}, 0.75),
        ({"drift": "1/x - x", "diffusion": 1, "domain": HALF_LINE}, np.sqrt(np.pi / 2)),
        ({"drift": [-1, 1], "diffusion": 0.5, "domain": fp.Box([(0, np.inf), (0, 1)], ["y"])}, 0.5),
        (
            {"drift": [-1, "x"], "diffusion": 0.5, "domain": fp.Box([(0, np.inf), (0, 1)], ["y"])},
            0.5,
        ),
    ],
)
def test_steady_states_that_lean_on_a_wall(keys, mean):
    assert fp.steady_state(fp.Problem(**keys)).mean[0] == pytest.approx(mean, abs=2e-4)


@pytest.mark.parametrize(
    "keys", [{"drift": "x - x^3", "noise": "x/2"}, {"diffusion": "max(abs(x) - 0.1, 0)^2"}]
)
def test_a_line_that_falls_in_two_has_no_steady_state(keys):
    with pytest.raises(fp.InputError, match="no noise and no drift"):
        fp.steady_state(fp.Problem(**keys, domain=fp.Box([(-2.5, 3)])))
