"""Given only a tolerance, the answer is within it, or the solver says that it is not."""

from functools import partial

import numpy as np
import pytest
from helpers import BARE, LINE, MESHES, PLANE, normal
from known_answers import draw, true_error
from scipy import integrate, special, stats

import fpsolve as fp
from fpsolve.spaces import linear, size

SAMPLE = [(1, seed, 7) for seed in range(20)] + [(2, seed, 7) for seed in range(12)]
SAMPLE += [(3, seed, 2.5) for seed in (2, 3)]


def integral(function, lower, upper, *points):
    return integrate.quad(function, lower, upper, points=points or None, epsabs=0, limit=500)[0]


@pytest.mark.parametrize(("dim", "seed", "digits"), SAMPLE)
def test_random_problems_with_known_answers(dim, seed, digits):
    known = draw(seed, dim, (2, digits))
    assert max(map(known.error, known.solve())) <= known.tolerance


@pytest.mark.parametrize(("dim", "cells"), [(1, 1), (1, 3), (1, 5), (2, 3), (3, 3)])
def test_a_symmetric_density_on_few_cells_has_an_honest_estimate(dim, cells):
    start = np.zeros(dim)
    problem = fp.Problem(diffusion=1, domain=fp.Box([(-5.5, 5.5)] * dim), initial=fp.Point(start))
    with pytest.raises(fp.ToleranceError) as missed:
        fp.evolve(problem, [0.5], degree=6, cells=cells, adapt=False, tolerance=1e-4)
    (density,) = missed.value.result
    assert true_error(density, lambda x: normal(x, start, np.ones(dim))) < density.error_estimate


def test_the_estimate_holds_wherever_in_its_cell_the_start_lies():
    growth = np.exp(1.3 * 0.4)
    variance = np.array([0.8 / 1.3 * (growth**2 - 1)])
    for start in np.linspace(0.1, 1.3, 13):
        problem = fp.Problem(
            drift=["1.3*x"], diffusion=0.8, domain=fp.Box([(-8, 8)]), initial=fp.Point([start])
        )
        with pytest.raises(fp.ToleranceError) as missed:
            fp.evolve(problem, [0.4], degree=6, cells=4, adapt=False, tolerance=1e-4)
        (density,) = missed.value.result
        exact = partial(normal, mean=[start * growth], variance=variance)
        assert true_error(density, exact) < density.error_estimate


@pytest.mark.parametrize("last", [2.5, 3, 4])
def test_an_expanding_spiral_does_not_drive_the_cut_out_for_ever(last):
    problem = fp.Problem(
        drift=["x + y", "y - x"], diffusion=1, domain=PLANE, initial=fp.Point(0.5, 0.5)
    )
    density = fp.evolve(problem, [1, last], tolerance=1e-3)[-1]
    mean = np.exp(last) / 2 * (np.cos(last) + np.sin(last) * np.array([1, -1]))
    assert true_error(density, lambda x: normal(x, mean, np.full(2, np.expm1(2 * last)))) < 1e-3


@pytest.mark.parametrize("dim", [2, 3])
def test_a_turning_flow_keeps_its_mass_for_ages(dim):
    drift, box = ["y - x", "-y - x", "-z"][:dim], fp.Box([(-np.inf, np.inf)] * dim)
    problem = fp.Problem(drift=drift, diffusion=1, domain=box, initial=fp.Point([0.5] * dim))
    assert fp.evolve(problem, [1e7], tolerance=1e-2)[0].mass == pytest.approx(1, abs=1e-10)


def test_times_over_many_decades_have_meshes_of_their_own():
    solution = fp.evolve(fp.Problem(diffusion=0.5, domain=PLANE), 10.0 ** np.arange(-6, 7, 3))
    for density in solution:
        assert true_error(density, lambda p, t=density.time: normal(p, 0, t)) < 1e-4
        assert density.unknowns < 10_000
        assert density.gibbs_distance is None


@pytest.mark.parametrize(("start", "images"), [((0, 0.5), 2), ((0, 0), 4)])
def test_a_point_start_on_a_wall_at_an_early_time(start, images):
    problem = fp.Problem(diffusion=0.5, domain=fp.Box([(0, 1), (0, 1)]), initial=fp.Point(start))
    (density,) = fp.evolve(problem, [1e-7], tolerance=1e-5)
    assert true_error(density, lambda p: images * normal(p, start, 1e-7)) < 1e-5


@pytest.mark.parametrize("box", [fp.Box([(-3, 3)] * 2), PLANE])
def test_a_start_two_thousand_d_above_equilibrium(box):
    start = fp.Gaussian([1.5, 1], 0.1)
    problem = fp.Problem(energy="x^2/2 + y^2", diffusion=1e-3, domain=box, initial=start)
    rates = np.array([1, 2])
    for density in fp.evolve(problem, [0.7, 5], tolerance=1e-3):
        fade = np.exp(-rates * density.time)
        mean, variance = fade * [1.5, 1], (0.1 * fade) ** 2 + 1e-3 * (1 - fade**2) / rates
        assert true_error(density, lambda p, m=mean, v=variance: normal(p, m, v)) < 1e-3


def test_a_wide_start_in_a_stiff_well_is_not_cut_short():
    problem = fp.Problem(energy="50*x^2", diffusion=1, domain=LINE, initial=fp.Gaussian(1, 1))
    (density,) = fp.evolve(problem, [0.01], tolerance=1e-7)
    variance = np.exp(-2) + (1 - np.exp(-2)) / 100
    assert true_error(density, lambda p: normal(p, np.exp(-1), variance)) < 1e-7


def test_barriers_of_a_thousand_d_give_the_gibbs_weights():
    def weight(x):
        return np.exp(-(x**4 / 4 - 4.5 * x**2 + 0.004 * x + 20.25) / 0.02)

    problem = fp.Problem(energy="x^4/4 - 9*x^2/2 + 0.004*x + y^2/2", diffusion=0.02, domain=PLANE)
    steady = fp.steady_state(problem, observables={"right": "x > 0"})
    left, right = integral(weight, -4, -2), integral(weight, 2, 4)
    assert steady.method == "gibbs"
    assert steady.observables["right"] == pytest.approx(right / (left + right), rel=1e-4)
    log_z = np.log((left + right) * np.sqrt(0.04 * np.pi)) + 20.25 / 0.02
    assert steady.log_z == pytest.approx(log_z, abs=1e-4)


def test_a_moderate_barrier_is_really_solved():
    problem = fp.Problem(energy="(x^2 - 1)^2 + x/10 + y^2", diffusion=0.12, domain=PLANE)
    steady = fp.steady_state(problem, tolerance=1e-6)
    assert (steady.method, steady.gibbs_distance < 1e-6) == ("solved", True)
    assert steady.mean_velocity == pytest.approx([0, 0], abs=1e-6)


def test_hopping_over_a_barrier_has_kramers_rate():
    # The slowest rate of (x^2 - 1)^2 at D = 0.05, from a converged eigenvalue problem.
    problem = fp.Problem(energy="(x^2 - 1)^2", diffusion=0.05, domain=LINE, initial=fp.Point(-1))
    (density,) = fp.evolve(problem, [2e8], observables={"right": "x > 0"}, tolerance=1e-3)
    expected = (1 - np.exp(-3.638606e-9 * 2e8)) / 2
    assert density.observables["right"] == pytest.approx(expected, rel=1e-3)


def test_a_time_beyond_the_reach_of_rounding_is_not_passed_off_as_right():
    problem = fp.Problem(
        energy="(x^2 - 1)^2 + x/20", diffusion=0.025, domain=LINE, initial=fp.Point(1)
    )
    with pytest.raises(fp.ToleranceError):
        fp.evolve(problem, [1e20])


@pytest.mark.parametrize(("depth", "width"), [(7, 3e-3), (12, 1e-5), (1000, 1e-3)])
def test_a_well_narrower_than_the_first_mesh(depth, width):
    def weight(x):
        return np.exp(-(x**2) / 2 + depth * (np.exp(-(((x - 0.618) / width) ** 2)) - 1))

    energy = f"x^2/2 - {depth}*exp(-((x - 0.618)/{width})^2)"
    problem = fp.Problem(energy=energy, diffusion=1, domain=fp.Box([(-8, 8)]))
    marks = 0.618 + width * np.array([-6, -1, -0.1, 0, 0.1, 1, 6])
    z = integral(weight, -8, 8, *marks)
    steady = fp.steady_state(problem)
    assert steady.log_z == pytest.approx(np.log(z) + depth, abs=1e-4)
    assert true_error(steady, lambda p: weight(p[..., 0]) / z) < 1e-4
    if depth < 10:  # in the others, rounding keeps a transient from the tolerance
        assert true_error(fp.evolve(problem, [100])[0], lambda p: weight(p[..., 0]) / z) < 1e-4
        with pytest.raises(fp.ToleranceError):
            fp.evolve(problem, [100], degree=6, cells=20, adapt=False)


def test_a_curved_kink():
    problem = fp.Problem(energy="abs(sqrt(x^2 + y^2) - 1)", diffusion=0.25, domain=PLANE)
    z = integral(lambda r: 2 * np.pi * r * np.exp(-4 * abs(r - 1)), 0, 12, 1)
    for density in (
        fp.steady_state(problem, tolerance=1e-3),
        fp.evolve(problem, [50], tolerance=1e-3)[0],
    ):
        assert (
            true_error(density, lambda p: np.exp(-4 * abs(np.linalg.norm(p, axis=-1) - 1)) / z)
            < 1e-3
        )


def test_a_singular_core():
    energy, box = "4*((x^2 + y^2)^-6 - (x^2 + y^2)^-3)", fp.Box([(-2, 2.1)] * 2)
    problem = fp.Problem(energy=energy, diffusion=0.5, domain=box, initial=fp.Point(1.5, 0))
    solution = fp.evolve(problem, [0.5, 300], tolerance=1e-3)
    assert solution[1].gibbs_distance < 1e-3
    assert solution[0]([[0, 0]]) < 1e-4


@pytest.mark.parametrize(
    ("unit", "offset", "constant"),
    [((1e-9, 1e-9), 0, 0), ((1, 1), 1e5, 1e6), ((1e6, 1e6), 0, -1e17), ((1e-2, 1e2), 0, 0)],
)
@pytest.mark.parametrize("bounded", [True, False])
def test_units_and_offsets_do_not_matter(unit, offset, constant, bounded):
    unit, diffusion = np.array(unit, float), min(unit) ** 2
    problem = fp.Problem(
        parameters={"a": unit[0], "b": unit[1], "c": offset, "D": diffusion, "E": constant},
        energy="E + D*(((x - c)/a)^2 + ((y - c)/b)^2)/2",
        diffusion="D",
        domain=fp.Box(offset + np.outer(unit, [-9, 9])) if bounded else PLANE,
        initial=fp.Gaussian(offset + unit, unit / 2),
    )
    fade = np.exp(-diffusion / unit**2)
    mean, variance = offset + unit * fade, unit**2 * (1 - 0.75 * fade**2)
    assert true_error(fp.evolve(problem, [1])[0], lambda p: normal(p, mean, variance)) < 1e-4
    steady = fp.steady_state(problem)
    assert true_error(steady, lambda p: normal(p, offset, unit**2)) < 1e-4
    log_z = np.log(2 * np.pi * unit.prod()) - constant / diffusion
    assert steady.log_z == pytest.approx(log_z, abs=1e-4)


def test_observables_meet_the_tolerance_with_steps_and_in_tails():
    observables = {"disc": "x^2 + y^2 < 1", "tail": "x + y > 7", "fourth": "x^4", "none": "x > 1e3"}
    problem = fp.Problem(diffusion=0.5, domain=PLANE)
    expected = {
        "disc": 1 - np.exp(-0.5),
        "tail": stats.norm.sf(7 / np.sqrt(2)),
        "fourth": 3,
        "none": 0,
    }
    (density,) = fp.evolve(problem, [1], observables=observables, tolerance=1e-5)
    assert density.observables == pytest.approx(expected, rel=1e-5, abs=0)


def test_a_coarse_curved_mesh_is_refined():
    problem = fp.Problem(
        energy="40*((x - 0.7)^2 + y^2)", diffusion=0.05, domain=fp.Mesh(MESHES / "annulus.msh")
    )
    steady = fp.steady_state(problem, tolerance=1e-7)
    assert steady.space.partition.cell_count > 204
    assert true_error(steady, lambda p: normal(p, [0.7, 0], 0.05 / 80)) < 1e-7


def test_a_reentrant_corner():
    # Near the corner, the heat kernel of the wedge of angle 3 pi / 2 is the exact solution.
    def wedge(points):
        r, angle = (
            np.linalg.norm(points, axis=-1),
            np.arctan2(-points[..., 0], points[..., 1]) % (2 * np.pi),
        )
        orders = np.arange(60) * 2 / 3
        terms = np.cos(orders * angle[..., None]) * np.cos(orders * np.pi / 2)
        terms *= special.ive(orders, r[..., None] * 0.1 / 0.008) * np.where(orders, 2, 1)
        return terms.sum(-1) * np.exp(-((r - 0.1) ** 2) / 0.016) / (0.008 * 1.5 * np.pi)

    problem = fp.Problem(diffusion=1, domain=fp.Mesh(MESHES / "ell.msh"), initial=fp.Point(-0.1, 0))
    assert true_error(fp.evolve(problem, [0.004], tolerance=1e-5)[0], wedge) < 1e-5


@pytest.mark.parametrize(
    ("energy", "box", "log_z"),
    [
        ("x", [(0, np.inf)], 0.0),
        ("1.5*log(1 + x^2)", [(-np.inf, np.inf)], np.log(2)),
        (
            "min((x - 500)^2, (x + 300)^2 + 1)",
            [(-np.inf, np.inf)],
            np.log(np.pi**0.5 * (1 + 1 / np.e)),
        ),
        ("abs(x + y) + (x - y)^2/1e4", [(-np.inf, np.inf)] * 2, np.log(100 * np.pi**0.5)),
        ("y^2", [(0, 3), (-np.inf, np.inf)], np.log(3 * np.pi**0.5)),
    ],
)
def test_infinite_ends(energy, box, log_z):
    steady = fp.steady_state(fp.Problem(energy=energy, diffusion=1, domain=fp.Box(box)))
    assert steady.log_z == pytest.approx(log_z, abs=1e-4)


@pytest.mark.parametrize(
    ("energy", "box"),
    [
        ("0", LINE),
        ("x", LINE),
        ("x^2 - x^3/100", LINE),
        ("0.4*log(1 + x^2)", LINE),
        ("100*(1 - exp(-x^2))", LINE),
        ("x^2", PLANE),
        ("(x - 0.7*y)^2", PLANE),
        ("(x*y)^2", PLANE),
        ("(x*y)^2 + x^2", PLANE),
    ],
)
def test_a_steady_state_that_does_not_exist_is_refused(energy, box):
    with pytest.raises(fp.InputError, match="no steady state"):
        fp.steady_state(fp.Problem(energy=energy, diffusion=1, domain=box))


def test_a_formula_start_on_an_infinite_box():
    problem = fp.Problem(
        diffusion=0.5, domain=LINE, initial="exp(-(x - 40)^2/2) + 1e-3*exp(-x^2/2)"
    )
    (density,) = fp.evolve(problem, [1], tolerance=1e-6)
    assert true_error(density, lambda p: (normal(p, 40, 2) + 1e-3 * normal(p, 0, 2)) / 1.001) < 1e-6
    with pytest.raises(fp.InputError, match="finite integral"):
        fp.evolve(fp.Problem(diffusion=1, domain=LINE, initial="1"), [1])


CUBE = fp.Problem(energy="(x^2 + y^2 + z^2)/2", diffusion=1, domain=fp.Box([(-np.inf, np.inf)] * 3))


@pytest.mark.long
def test_the_memory_budget_stops_refinement_with_the_best_result():
    with pytest.raises(fp.ToleranceError, match="memory budget") as missed:
        fp.evolve(CUBE, [1], tolerance=1e-9, memory="450M")
    (density,) = missed.value.result
    assert (
        true_error(density, lambda p: normal(p, 0, 1 - np.exp(-2))) < 2 * density.error_estimate < 1
    )
    with pytest.raises(fp.InputError, match=r"numerics.cells: .* GiB"):
        fp.evolve(CUBE, [1], cells=3000)


@pytest.mark.parametrize(
    "choice", [linear.SINGLE, linear.INCOMPLETE, linear.MULTIGRID, linear.TWO_LEVELS, linear.SWEEPS]
)
def test_iterative_solvers_agree_with_the_direct_one(choice, monkeypatch):
    options = {"degree": 3, "cells": 6, "tolerance": 1e-7} | BARE
    direct = fp.evolve(CUBE, [0.5, 2], **options), fp.steady_state(CUBE, **options)
    monkeypatch.setattr(size, "choose_method", lambda *_: linear.Method((choice,)))
    iterated = fp.evolve(CUBE, [0.5, 2], **options), fp.steady_state(CUBE, **options)
    for a, b in zip([*direct[0], direct[1]], [*iterated[0], iterated[1]], strict=True):
        assert b.vector == pytest.approx(a.vector, abs=1e-7 * a.vector.max())
        assert b.mass == pytest.approx(1, abs=1e-10)


def test_a_solve_that_diverged_is_never_used(monkeypatch):
    options = {"degree": 3, "cells": 4} | BARE
    for petsc in (
        {"pc_type": "none", "ksp_max_it": 2},
        {"pc_type": "jacobi", "ksp_type": "preonly"},
    ):
        with pytest.raises(fp.SolverError):
            fp.evolve(CUBE, [1], petsc=petsc, **options)
    with pytest.raises(fp.InputError, match=r"numerics.petsc"):
        fp.evolve(CUBE, [1], petsc={"pc_type": "nonsense"}, **options)
    direct = fp.evolve(CUBE, [1], **options)[0].vector
    failing = linear.Method((linear.INCOMPLETE | {"ksp_max_it": 1}, linear.DIRECT))
    monkeypatch.setattr(size, "choose_method", lambda *_: failing)
    assert fp.evolve(CUBE, [1], **options)[0].vector == pytest.approx(direct)


@pytest.mark.parametrize(
    ("energy", "box", "log_z"),
    [
        (
            "min(x^2 + y^2, 100*((x - 50)^2 + (y - 30)^2) - 10)",
            PLANE,
            np.log(np.pi * (1 + np.exp(10) / 100)),
        ),
        ("min(x^2, 100*(x - 1000)^2 - 5)", LINE, np.log(np.pi**0.5 * (1 + np.exp(5) / 10))),
        ("x^2/2 - 500*exp(-((x - 30)/0.05)^2)", LINE, None),
    ],
)
def test_a_narrow_well_far_out_in_an_infinite_box(energy, box, log_z):
    if log_z is None:
        log_z = np.log(
            integral(
                lambda x: np.exp(500 * np.exp(-400 * (x - 30) ** 2) - x * x / 2), 29.9, 30.1, 30
            )
        )
    assert fp.steady_state(
        fp.Problem(energy=energy, diffusion=1, domain=box)
    ).log_z == pytest.approx(log_z, abs=1e-4)


@pytest.mark.parametrize(
    ("start", "mean"),
    [
        ("exp(-x^2/2) + 100*exp(-(x - 30)^2/2e-4)", 15),
        ("exp(-x^2/2) + exp(-(x - 1000)^2/2)", 500),
        ("exp(-(x - 300)^2/0.02)", 300),
    ],
)
def test_no_bump_of_a_start_is_lost(start, mean):
    problem = fp.Problem(diffusion=1, domain=LINE, initial=start)
    assert fp.evolve(problem, [0.1])[0].mean == pytest.approx([mean], rel=1e-4)


def test_observables_that_weigh_the_tails_move_the_cut():
    formulas = {"growth": "exp(3*x)", "eighth": "x^8"}
    expected = {"growth": np.exp(4.5), "eighth": 105}
    (density,) = fp.evolve(fp.Problem(diffusion=0.5, domain=LINE), [1], observables=formulas)
    assert density.observables == pytest.approx(expected, rel=1e-4)
    formulas |= {"wide": "exp(0.48*x^2)", "rare": "x > 25"}
    expected |= {"wide": 5, "rare": stats.norm.sf(25)}
    steady = fp.steady_state(
        fp.Problem(energy="x^2/2", diffusion=1, domain=LINE), observables=formulas
    )
    assert steady.observables == pytest.approx(expected, rel=1e-4, abs=0)
    heavy = fp.Problem(energy="2*log(1 + x^2)", diffusion=1, domain=LINE)
    assert fp.steady_state(heavy, observables={"a": "x^2"}).observables["a"] == pytest.approx(
        1, rel=1e-4
    )
    with pytest.raises(fp.InputError, match="no finite integral"):
        fp.steady_state(heavy, observables={"a": "x^4"})


@pytest.mark.parametrize("dim", [1, 2])
def test_a_chance_that_starts_far_below_rounding(dim):
    problem = fp.Problem(diffusion=0.5, domain=fp.Box([(-8, 8)] * dim))
    solution = fp.evolve(problem, np.geomspace(0.003, 1, 12), observables={"far": "x > 1"})
    found = np.array([density.observables["far"] for density in solution])
    assert found == pytest.approx(stats.norm.sf(solution.times**-0.5), rel=1e-4, abs=1e-10)
    assert found.min() >= 0


@pytest.mark.parametrize(("rates", "diffusion", "time"), [([1, 1e8], 1, 1), ([-2], 0.1, 5)])
def test_very_stiff_and_unstable_parabolas(rates, diffusion, time):
    energy, rates = (
        " + ".join(f"{k}*{x}^2/2" for k, x in zip(rates, "xy", strict=False)),
        np.array(rates),
    )
    problem = fp.Problem(energy=energy, diffusion=diffusion, domain=[LINE, PLANE][len(rates) - 1])
    variance = -diffusion * np.expm1(-2 * rates * time) / rates
    assert true_error(fp.evolve(problem, [time])[0], lambda p: normal(p, 0, variance)) < 1e-4


def test_points_on_a_true_circle_count_as_on_its_curved_wall():
    problem = fp.Problem(
        diffusion=1, domain=fp.Mesh(MESHES / "annulus.msh"), initial=fp.Point(0.6, 0.8)
    )
    angles = np.linspace(0, 6, 200)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    (density,) = fp.evolve(problem, [10])
    assert density(np.vstack([circle, 0.4 * circle])) == pytest.approx(1 / (0.84 * np.pi), rel=1e-3)
    assert not density(1.01 * circle).any()


def test_a_density_narrower_than_rounding_misses_the_tolerance():
    with pytest.raises(fp.ToleranceError):
        fp.evolve(fp.Problem(diffusion=1, domain=fp.Box([(-2, 2)]), initial=fp.Point(-1)), [1e-40])


def test_a_path_of_two_hundred_widths_has_an_honest_error_in_time():
    problem = fp.Problem(
        energy="x^2/2", diffusion=1e-4, domain=fp.Box([(-3, 3)]), initial=fp.Gaussian(2, 0.01)
    )
    (density,) = fp.evolve(problem, [0.7], degree=9, cells=300, adapt=False, tolerance=3e-4)
    assert (
        true_error(density, lambda p: normal(p, 2 * np.exp(-0.7), 1e-4)) <= density.error_estimate
    )
