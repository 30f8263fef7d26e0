"""Absorbing, reactive and periodic walls, reinjection and killing."""

import meshio
import numpy as np
import pytest
from helpers import ABSORBS, LINE, MESHES, agrees, integral, relative_error
from scipy import special, stats

import fpsolve as fp
from fpsolve.meshing.box import mesh_box
from fpsolve.meshing.periodic import glue
from fpsolve.meshing.refinement import refine

UNIT, SQUARE, RING = fp.Box([(0, 1)]), fp.Box([(0, 1)] * 2), fp.Mesh(MESHES / "annulus.msh")
ODD = np.arange(1, 4000, 2) * np.pi


def check_ledger(solution):
    masses = [each.mass for each in solution]
    for each in solution:
        balance = each.mass + sum(each.absorbed.values()) + each.killed - each.reinjected
        assert balance == pytest.approx(1, abs=1e-12)
        assert min(each.flux.values(), default=0) >= 0 or each.time == 0
    assert (np.diff([1, *masses]) <= 1e-15).all()
    for name in solution[0].absorbed:
        assert (np.diff([0, *(each.absorbed[name] for each in solution)]) >= 0).all()


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_a_start_that_touches_the_absorbing_walls(dim):
    walls = {"all": ABSORBS | {"where": "all"}}
    problem = fp.Problem(diffusion=1, domain=fp.Box([(0, 1)] * dim), initial="1", boundary=walls)
    times = [0, 1e-3, 0.02, 0.1, 1][(dim - 1) :][: 7 - 2 * dim]
    solution = fp.evolve(problem, times, tolerance=1e-3 if dim == 3 else 1e-4)
    check_ledger(solution)
    for each in solution[dim == 1 :]:
        decays = 8 * np.exp(-(ODD**2) * each.time)
        survival = (decays / ODD**2).sum()
        assert each.mass == pytest.approx(survival**dim, rel=1e-4)
        assert each.flux["all"] == pytest.approx(
            dim * decays.sum() * survival ** (dim - 1), rel=1e-3
        )
    assert agrees(solution)


def test_the_flux_is_the_first_passage_density_and_survival_never_rises():
    problem = fp.Problem(
        drift=1, diffusion=0.01, domain=fp.Box([(-np.inf, 1)]), boundary={"x_max": ABSORBS}
    )
    solution = fp.evolve(problem, np.linspace(0.02, 6, 300))
    law = stats.invgauss(0.02, scale=50)
    check_ledger(solution)
    assert [each.flux["x_max"] for each in solution] == pytest.approx(
        law.pdf(solution.times), abs=1e-5
    )
    assert [each.mass for each in solution] == pytest.approx(law.sf(solution.times), abs=1e-6)


def test_the_bridge_makes_one_long_step_exact():
    domain = fp.Box([(-np.inf, 1)])
    problem = fp.Problem(drift=0.5, diffusion=0.5, domain=domain, boundary={"x_max": ABSORBS})
    (snapshot,) = ensemble = fp.simulate(problem, [2], count=200_000, step=2)
    assert fp.validate(fp.evolve(problem, [2]), ensemble).passed
    assert np.isnan(snapshot.positions).mean() == snapshot.absorbed["x_max"]


def test_survivors_keep_their_relative_accuracy():
    walls = {"x_min": ABSORBS, "x_max": ABSORBS}
    solution = fp.evolve(
        fp.Problem(diffusion=1, domain=UNIT, initial="1", boundary=walls), [5, 1e4]
    )
    assert solution[0].mass == pytest.approx(8 / np.pi**2 * np.exp(-5 * np.pi**2), rel=1e-4, abs=0)
    assert (solution[1].mass, solution[1].absorbed["x_min"]) == (0, pytest.approx(0.5))


def test_a_start_on_an_absorbing_wall_is_taken_at_once():
    solution = fp.evolve(fp.Problem(diffusion=1, domain=UNIT, boundary={"x_min": ABSORBS}), [1])
    assert (solution[0].mass, solution[0].absorbed) == (0, {"x_min": 1})
    assert agrees(solution, 1000)


def test_a_reactive_wall():
    walls, start = {"x_min": {"kind": "reactive", "rate": 2}}, fp.Point(0.3)
    problem = fp.Problem(diffusion=0.5, domain=fp.Box([(0, np.inf)]), initial=start, boundary=walls)
    solution = fp.evolve(problem, [0.1, 1])
    for each in solution:
        z = 0.3 / np.sqrt(2 * each.time)
        kept = special.erf(z) + np.exp(-(z**2)) * special.erfcx(z + np.sqrt(8 * each.time))
        assert each.mass == pytest.approx(kept, rel=1e-5)
        assert each.flux["x_min"] == pytest.approx(2 * each([0])[0])
    assert fp.validate(solution, fp.simulate(problem, solution.times, step=0.5)).passed


def test_killing():
    solution = fp.evolve(fp.Problem(diffusion=0.5, killing="x^2/2", domain=LINE), [1, 30])
    check_ledger(solution)
    assert [each.mass for each in solution] == pytest.approx(np.cosh([1, 30]) ** -0.5, rel=1e-5)
    assert agrees(solution)


@pytest.mark.parametrize(
    "killing", ["1e7*((x - 0.3)^2 < 2.5e-15)", "exp(-((x - 0.3)/1e-6)^2)/1e-6/sqrt(pi)"]
)
def test_a_narrow_trap_is_not_missed(killing):
    # It acts as a point, which on the whole line is a reactive wall for each half.
    problem = fp.Problem(diffusion=1, killing=killing, domain=LINE, initial=fp.Point(0.3))
    assert fp.evolve(problem, [1])[0].mass == pytest.approx(special.erfcx(0.5), rel=1e-4)


def test_a_narrow_trap_on_a_wall_is_no_pole():
    killing, half = "exp(-(x/1e-6)^2)/1e-6/sqrt(pi)", fp.Box([(0, np.inf)])
    problem = fp.Problem(diffusion=1, killing=killing, domain=half, initial=fp.Point(0))
    assert fp.evolve(problem, [1])[0].mass == pytest.approx(special.erfcx(0.5), rel=1e-4)


def test_walls_with_no_noise_across_them_take_what_flows_out():
    # Wright and Fisher's model: the chance of fixation is the first frequency.
    walls, start = {"x_min": ABSORBS, "x_max": ABSORBS}, fp.Point(0.3)
    problem = fp.Problem(diffusion="x*(1 - x)/2", domain=UNIT, initial=start, boundary=walls)
    solution = fp.evolve(problem, [0.5, 20])
    assert solution[1].absorbed == pytest.approx({"x_min": 0.7, "x_max": 0.3}, abs=1e-6)
    problem = fp.Problem(
        drift=[1, "-y"],
        diffusion=[0, 1],
        domain=fp.Box([(-3, 1), (-np.inf, np.inf)]),
        initial=fp.Gaussian([-1, 0], [0.3, 1]),
        boundary=walls,
    )
    solution = fp.evolve(problem, [2.3], tolerance=1e-3)
    expected = {"x_min": 0, "x_max": stats.norm.cdf(1)}
    assert solution[0].absorbed == pytest.approx(expected, abs=1e-4)
    assert agrees(solution)


@pytest.mark.parametrize(
    ("drive", "diffusion"), [(0.8, 0.02), (0.3, 0.005), (1, 0.05), (2, 0.05), (5, 0.3)]
)
def test_the_firing_rate_of_a_neuron(drive, diffusion):
    walls, domain = {"x_max": ABSORBS | {"reinject": 0}}, fp.Box([(-np.inf, 1)])
    problem = fp.Problem(drift=f"{drive} - x", diffusion=diffusion, domain=domain, boundary=walls)
    ends = (np.array([0, 1]) - drive) / np.sqrt(2 * diffusion)
    wait = np.sqrt(np.pi) * integral(lambda u: special.erfcx(-u), *ends)  # Siegert's formula
    steady = fp.steady_state(problem)
    assert steady.flux["x_max"] == pytest.approx(1 / wait, rel=1e-4, abs=0)
    assert agrees(steady)


def test_reinjection_in_two_dimensions():
    walls = {"x_max": ABSORBS | {"reinject": [0.3, 0.4]}}
    problem = fp.Problem(diffusion=1, domain=SQUARE, initial="1", boundary=walls)
    solution = fp.evolve(problem, [0.1, 3], tolerance=1e-3)
    check_ledger(solution)
    for density in solution[1], fp.steady_state(problem, tolerance=1e-3):
        assert density.flux["x_max"] == pytest.approx(2 / (1 - 0.3**2), rel=1e-4)
    assert agrees(fp.evolve(problem, [0.3], tolerance=1e-3))


def test_validation_sees_a_wrong_wall():
    def problem(rate):
        walls = {"x_max": {"kind": "reactive", "rate": rate, "reinject": 0.9}}
        return fp.Problem(diffusion=1, domain=UNIT, boundary=walls)

    solution = fp.evolve(problem(1), [2])
    assert fp.validate(solution, fp.simulate(problem(1), [2], count=30_000)).passed
    assert not fp.validate(solution, fp.simulate(problem(1.05), [2], count=30_000)).passed


def test_named_groups_of_a_mesh():
    walls = {"inner": ABSORBS, "outer": {"kind": "reactive", "rate": "2*(1 + 0*x)"}}
    problem = fp.Problem(diffusion=1, domain=RING, initial=fp.Point(0, 0.7), boundary=walls)
    solution = fp.evolve(problem, [0.05, 5])
    check_ledger(solution)
    inner = (0.5 - np.log(0.7)) / (0.5 - np.log(0.4))  # harmonic, between true circles
    assert solution[1].absorbed["inner"] == pytest.approx(inner, abs=2e-4)
    assert agrees(solution)


def test_the_smaller_of_two_nested_walls_counts():
    walls = {
        "walls": ABSORBS,
        "outer": {"kind": "reflecting"},
        "top": ABSORBS | {"where": "y > 0.9"},
    }
    solution = fp.evolve(
        fp.Problem(diffusion=1, domain=RING, initial="1", boundary=walls), [0.1], tolerance=1e-3
    )
    assert set(solution[0].absorbed) == {"walls", "top"}
    assert solution[0]([[0, 1], [0, 0.4], [0, -1]]).round(1).astype(bool).tolist() == [
        False,
        False,
        True,
    ]
    assert agrees(solution)


@pytest.mark.parametrize("half", [0.02, 1e-5])
def test_a_window_in_the_face_of_a_box(half):
    walls = {
        "window": ABSORBS | {"where": f"(x - 1)^2 + (y - 0.5)^2 < {half}^2", "reinject": [0.5, 0.5]}
    }
    steady = fp.steady_state(fp.Problem(diffusion=1, domain=SQUARE, boundary=walls), tolerance=1e-3)
    # The mean time is the Neumann function's difference between the window and the centre.
    n = np.arange(2, 200, 2) * np.pi
    regular = 1 / 3 - np.log(np.pi * half) / np.pi + (2 / n * (1 / np.tanh(n) - 1)).sum()
    centre = -1 / 24 + (2 / n * np.cosh(n / 2) / np.sinh(n)).sum()
    assert 1 / steady.flux["window"] == pytest.approx(regular - centre, rel=1e-3)


def test_particles_find_a_window_and_a_rate_that_varies():
    walls = {"window": ABSORBS | {"where": "x > 0.999 and y > 0.5"}}
    walls["x_min"] = {"kind": "reactive", "rate": "4*y"}
    problem = fp.Problem(diffusion=1, domain=SQUARE, initial="1", boundary=walls)
    assert agrees(fp.evolve(problem, [0.1], tolerance=1e-3))


@pytest.mark.parametrize("keys", [{"drift": "0.6 - sin(x)"}, {"energy": "-cos(x) - 0.6*x"}])
def test_the_current_of_a_tilted_ring(keys):
    steady = fp.steady_state(fp.Problem(**keys, diffusion=0.3, domain=fp.Box([(0, "2*pi")], ["x"])))
    # Stratonovich's formula, by the Bessel function of imaginary order.
    square = integral(lambda y: special.i0(2 * np.sin(y / 2) / 0.3) * np.exp(-2 * y), 0, 2 * np.pi)
    assert steady.mean_velocity[0] == pytest.approx(0.3 * -np.expm1(-4 * np.pi) / square, rel=1e-5)
    particles = fp.simulate_steady(steady, count=20_000)
    assert fp.validate(steady, particles).passed
    assert particles.mean_velocity == pytest.approx(steady.mean_velocity, rel=0.1)


@pytest.mark.parametrize("from_file", [False, True])
def test_a_gaussian_travels_round_a_torus(tmp_path, from_file):
    domain = fp.Box([(0, 1)] * 2, periodic=["x", "y"])
    if from_file:
        mesh = mesh_box(np.array([[0, 1.0]] * 2), [4, 5])
        meshio.write_points_cells(
            tmp_path / "torus.vtu",
            np.pad(mesh.points, ((0, 0), (0, 1))),
            [("triangle", mesh.cells)],
        )
        domain = fp.Mesh(tmp_path / "torus.vtu", periodic=["x", "y"])
    start = fp.Gaussian([0.95, 2.1], 0.1)
    solution = fp.evolve(
        fp.Problem(drift=[1, -0.5], diffusion=0.02, domain=domain, initial=start), [0.4]
    )

    def exact(points):
        images = points[..., None] + np.arange(-3, 4)
        return stats.norm.pdf(images, [[1.35], [1.9]], np.sqrt(0.026)).sum(-1).prod(-1)

    assert relative_error(solution[0], exact, [0, 0], [1, 1]) < 1e-4
    assert solution[0]([[1.3, -0.1]]) == pytest.approx(solution[0]([[0.3, 0.9]]))
    function = solution[0].function
    nodes = function.function_space.tabulate_dof_coordinates()[:, :2]
    assert function.x.array == pytest.approx(exact(nodes), abs=5e-3)
    assert agrees(solution)


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_refinement_keeps_a_mesh_periodic(dim):
    mesh, rng = (
        glue(mesh_box(np.array([[0, 1.0]] * dim), [3] * dim), range(dim)),
        np.random.default_rng(0),
    )
    for _ in range(4):
        mesh = refine(mesh, 2 * (rng.random(len(mesh.cells)) < 0.1), np.diag([1, 2, 3][:dim]))[0]
    assert len(mesh.boundary) == 0
    gaps = mesh.points - mesh.points[mesh.twins]
    assert gaps == pytest.approx(gaps.round(), abs=1e-12)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"boundary": {"left": ABSORBS}}, 'no face "left". Its faces are: x_min, x_max, y_min'),
        ({"boundary": {"a": ABSORBS | {"where": "x > 1"}}}, "a.where: it holds on no part"),
        ({"boundary": {"a": ABSORBS | {"where": "x > 2"}}, "domain": RING}, "holds on no part"),
        ({"boundary": {"a": ABSORBS | {"where": "x - 1"}}}, "expected a condition"),
        ({"boundary": {"a": ABSORBS | {"where": "x > t"}}}, "cannot move"),
        ({"boundary": {"exit": ABSORBS}, "domain": RING}, "groups are: inner, walls, outer"),
        ({"boundary": {"x_min": {"kind": "absorbant"}}}, 'Did you mean "absorbing"'),
        ({"boundary": {"x_min": {"kind": "reactive"}}}, "rate: a reactive wall needs one"),
        ({"boundary": {"x_min": {"kind": "reactive", "rate": -1}}}, "rate: it is negative"),
        ({"boundary": {"x_min": ABSORBS | {"reinject": [2, 0]}}}, "outside the domain"),
        ({"boundary": {"x_min": ABSORBS | {"reinject": [0, 0.5]}}}, "on the absorbing wall"),
        ({"boundary": {"x_min": ABSORBS}}, "lost through boundary.x_min"),
        ({"boundary": {"x_min": ABSORBS}, "domain": LINE}, "that end is infinite"),
        (
            {"boundary": {"x_min": ABSORBS, "low": {"kind": "reflecting", "where": "y < 0.5"}}},
            r"overlaps boundary.\w+ at \(0, ",
        ),
        ({"domain": fp.Box([(0, 1)], ["x"]), "boundary": {"x_min": ABSORBS}}, "end is periodic"),
        ({"domain": fp.Box([(0, 1)], ["y"])}, '"y" is not a variable'),
        ({"domain": fp.Box([(0, np.inf)], ["x"])}, "must be finite"),
        ({"domain": fp.Box([(0, 1)], ["x"]), "drift": "x"}, "drift: it is not periodic in x"),
        ({"domain": fp.Box([(-1, 1)], ["x"]), "energy": "x^2"}, "its gradient is not periodic"),
        ({"domain": fp.Box([(0, 1)], ["x"]), "diffusion": "1 + x"}, r"At \(0\) it is 1, and"),
        ({"domain": fp.Mesh(MESHES / "annulus.msh", ["x"])}, "no flat ends"),
        ({"domain": fp.Mesh(MESHES / "ell.msh", ["x"])}, "has no twin"),
    ],
)
def test_refusals(keys, cause):
    with pytest.raises(fp.InputError, match=cause):
        fp.steady_state(fp.Problem(**{"diffusion": 1, "domain": SQUARE} | keys))


@pytest.mark.parametrize(
    ("keys", "ends", "wall", "flux"),
    [
        ({"drift": 1}, [(-np.inf, 1)], "x_max", 1),
        ({"energy": "x^2/2"}, [(-np.inf, np.inf), (0, 1)], "y_max", 1),
    ],
)
def test_reinjection_in_infinite_boxes(keys, ends, wall, flux):
    walls = {wall: ABSORBS | {"reinject": [0] * len(ends)}}
    problem = fp.Problem(**keys, diffusion=0.5, domain=fp.Box(ends), boundary=walls)
    assert fp.steady_state(problem, tolerance=1e-3).flux[wall] == pytest.approx(flux, rel=1e-3)


def test_a_sink_far_out_in_a_tail_is_not_cut_off():
    masses = [
        fp.evolve(
            fp.Problem(drift="-x", killing="1e3*(x > 4.6)", diffusion=0.5, domain=box), [1e7]
        )[0].mass
        for box in (LINE, fp.Box([(-7, 7)]))
    ]
    assert masses[0] == pytest.approx(masses[1], abs=1e-4)
    assert masses[0] < 0.99


@pytest.mark.parametrize("start", [0.1, 0.2, 0.3, 0.4])
def test_kimuras_series(start):
    walls, n = {"x_min": ABSORBS, "x_max": ABSORBS}, np.arange(1, 60, 2)
    problem = fp.Problem(
        diffusion="x*(1 - x)/2", domain=UNIT, initial=fp.Point(start), boundary=walls
    )
    terms = special.eval_legendre(n - 1, 1 - 2 * start) - special.eval_legendre(
        n + 1, 1 - 2 * start
    )
    assert fp.evolve(problem, [1])[0].mass == pytest.approx(
        terms @ np.exp(-n * (n + 1) / 2), rel=1e-4
    )


@pytest.mark.parametrize("diffusion", [0.06, 0.02])
def test_a_tiny_current_keeps_its_relative_accuracy(diffusion):
    ring = fp.Box([(0, "2*pi")], ["x"])
    steady = fp.steady_state(
        fp.Problem(energy="cos(x)", drift=0.1, diffusion=diffusion, domain=ring)
    )
    square = integral(
        lambda y: special.i0(2 * np.sin(y / 2) / diffusion) * np.exp(-0.1 * y / diffusion),
        0,
        2 * np.pi,
    )
    exact = diffusion * -np.expm1(-0.2 * np.pi / diffusion) / square
    assert steady.mean_velocity[0] == pytest.approx(exact, rel=1e-4, abs=0)


def test_a_theta_neuron_whose_noise_vanishes_where_the_ends_meet():
    keys = {
        "drift": "1 - cos(x) - 0.1*(1 + cos(x))",
        "noise": "(1 + cos(x))/2",
        "calculus": "stratonovich",
    }
    first, second = (
        fp.steady_state(fp.Problem(**keys, domain=fp.Box([ends], ["x"]))).mean_velocity
        for ends in (("-pi", "pi"), (0, "2*pi"))
    )
    assert first == pytest.approx(second, rel=1e-4)
