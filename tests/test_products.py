"""Densities on products of meshes, against exact answers and against single meshes."""

import meshio
import numpy as np
import pytest
from helpers import ABSORBS, BARE, MESHES, agrees, integral, normal, slope
from known_answers import gaussian, true_error
from products import chain
from scipy.linalg import expm, solve_continuous_lyapunov

import fpsolve as fp
from fpsolve.problem.formula import Formula
from fpsolve.problem.graph import Graph
from fpsolve.problem.separation import separate
from fpsolve.spaces.mesh_space import MeshSpace
from fpsolve.spaces.product import factor, preconditioner
from fpsolve.spaces.product.space import ProductSpace

NAMES = ["x1", "x2", "x3", "x4"]
SPACE, CUBE = fp.Box([(-np.inf, np.inf)] * 4), fp.Box([(0, 1)] * 4)
ELL = np.array([[0, 0], [1, 0], [2, 0], [0, 1], [1, 1], [2, 1], [0, 2], [1, 2]]) / 2
TRIANGLES = np.array([[0, 1, 4], [0, 4, 3], [1, 2, 5], [1, 5, 4], [3, 4, 7], [3, 7, 6]])


@pytest.fixture
def ell(tmp_path):
    meshio.write(
        tmp_path / "ell.vtu", meshio.Mesh(np.pad(ELL, ((0, 0), (0, 1))), [("triangle", TRIANGLES)])
    )
    return fp.Mesh(tmp_path / "ell.vtu")


def linear(matrix, diffusion, **keys):
    drift = [" + ".join(f"({a})*{x}" for a, x in zip(row, NAMES, strict=True)) for row in matrix]
    problem = fp.Problem(drift=drift, diffusion=diffusion.tolist(), domain=SPACE, **keys)
    return problem, solve_continuous_lyapunov(matrix, -2 * diffusion)


@pytest.mark.parametrize(
    ("text", "largest"),
    [
        ("(x1 - x2)^2*x3 + sin(x4)/(2 + x1^2)", 1),
        ("exp(-(x1^2 + 2*x2^2)/2 - x3)*t", 1),
        ("x1 > 0 and (x2 < 0.3 or x4 > 0)", 1),
        ("cos(x1 - x2)*x3 + x4", 2),
        ("((x1 + 1e7) - (x2 + 1e7))^3", 2),
        ("1/(1 + x1^2 + x2^2 + x3^2 + x4^2)", 4),
    ],
)
def test_formulas_separate_as_far_as_is_safe(text, largest):
    formula = Formula.parse(text, NAMES, {}, "f", Graph()).at(0.7)
    trials, points = np.random.default_rng(0).normal(size=(2, 50, 4))
    terms = separate(formula, range(4), trials)
    summed = sum(np.prod([part(points) for part in term.values()], axis=0) for term in terms)
    assert summed == pytest.approx(formula(points), rel=1e-9, abs=1e-12)
    assert max(len(own) for term in terms for own in term) == largest


@pytest.mark.parametrize(("tolerance", "rate"), [(1e-2, 0), (2.5e-3, 0), (1e-2, 0.25)])
def test_loose_solves_leave_no_trace_of_a_point_start(tolerance, rate):
    def exact(x):  # Mehler's kernel along x1 - x2, and the heat kernel across it
        u, v = (x[..., 0] - x[..., 1]) / np.sqrt(2), (x[..., 0] + x[..., 1]) / np.sqrt(2)
        free = normal(np.stack([v, x[..., 2], x[..., 3]], -1), np.zeros(3), np.ones(3))
        w = np.sqrt(2 * rate)
        sinh, tanh = (np.sinh(w) / w, np.tanh(w) / w) if rate else (1, 1)
        return free * np.exp(-(u**2) / (2 * tanh)) / np.sqrt(2 * np.pi * sinh)

    killing = f"{rate}*(x1 - x2)^2" if rate else 0
    problem = fp.Problem(diffusion=1, killing=killing, domain=SPACE, initial=fp.Point(np.zeros(4)))
    (density,) = fp.evolve(problem, [0.5], tolerance=tolerance)
    # `true_error` counts all the mass that the exact density lacks as lost to the cut.
    killed = 1 - np.cosh(np.sqrt(2 * rate)) ** -0.5
    assert true_error(density, exact) - killed < density.error_estimate <= tolerance


@pytest.mark.parametrize("width", np.geomspace(0.01, 0.3, 7))
def test_a_narrow_start_is_integrated_to_the_tolerance_and_known_to_be(width):
    box, start = fp.Box([(-6, 7)] * 4), fp.Point(np.zeros(4))
    problem = fp.Problem(diffusion=1, domain=box, initial=start)
    space = fp.evolve(problem, [1.0], degree=10, cells=1, **BARE)[0].space
    text = "exp(-((x1 - 0.3)^2 + (x2 + 1.1)^2 + (x3 - 0.7)^2 + x4^2)/(2*w^2))/(2*pi*w^2)^2"
    found = space.project(Formula.parse(text, NAMES, {"w": width}, "initial"), 1e-3)
    assert space.integral(found.signed) == pytest.approx(1, abs=1e-3)
    assert found.errors(np.ones(())).sum() <= 1e-3


@pytest.mark.long
def test_what_flows_out_through_the_cut_raises_no_spike_at_a_point_start():
    matrix = np.array([[6, 6, -4, -1], [0, 4, 1, -3], [4, 8, -4, -2], [-1, -2, 5, -1]]) / 10
    noise, start, time = np.diag([2.6, 0.8, 0.34, 2.2]), np.array([-0.3, 0, -1.7, 1.5]), 0.55
    problem, steady = linear(matrix, noise, initial=fp.Point(start))
    flow = expm(time * matrix)
    (density,) = fp.evolve(problem, [time], tolerance=3e-3)
    exact = gaussian(flow @ start, steady - flow @ steady @ flow.T)
    assert true_error(density, exact) < density.error_estimate <= 3e-3
    assert density([start]) == pytest.approx(exact(start), rel=3e-3)
    assert density.mass == pytest.approx(1, abs=1e-10)


def test_the_heat_kernel():
    start, diffusion = np.array([0.3, -0.2, 0.0, 1.0]), np.array([0.5, 1, 2, 0.1])
    problem = fp.Problem(diffusion=diffusion, domain=SPACE, initial=fp.Point(start))
    (density,) = fp.evolve(
        problem, [0.4], tolerance=1e-3, observables={"left": "x1 < 0 and x3 > 0"}
    )
    assert true_error(density, lambda x: normal(x, start, 0.8 * diffusion)) < density.error_estimate
    assert density.mass == pytest.approx(1, abs=1e-10)
    assert density.observables["left"] == pytest.approx(0.5 * 0.31763, rel=1e-3)
    assert density([start]) == pytest.approx(normal(start, start, 0.8 * diffusion), rel=1e-2)
    (x3, x1), means = density.marginal("x3", "x1", bins=200)
    centres = np.stack(np.meshgrid(x3[1:] + x3[:-1], x1[1:] + x1[:-1], indexing="ij"), -1) / 2
    assert means == pytest.approx(normal(centres, [0, 0.3], np.array([1.6, 0.4])), abs=5e-4)
    with pytest.raises(fp.InputError, match="marginal_function"):
        _ = density.function


@pytest.mark.parametrize("degree", [1, 2, 3])
def test_the_order_in_four_dimensions(degree):
    def exact(x):
        return 1 + 0.9 * np.exp(-4 * np.pi**2 * 0.01) * np.cos(np.pi * x).prod(-1)

    start = "1 + 0.9*" + "*".join(f"cos(pi*{x})" for x in NAMES)
    problem, counts = (
        fp.Problem(diffusion=1, domain=CUBE, initial=start),
        [4, 6] if degree > 1 else [6, 9],
    )
    options = BARE | {"degree": degree, "tolerance": 1e-7}
    errors = [true_error(fp.evolve(problem, [0.01], cells=n, **options)[0], exact) for n in counts]
    assert -slope(counts, errors) == pytest.approx(degree + 1, abs=0.15)


def test_a_triangle_mesh_times_an_interval_agrees_with_the_tetrahedra_of_the_same_prism(
    ell, tmp_path
):
    count, ordered = len(ELL), np.sort(TRIANGLES)
    points = np.vstack([np.column_stack([ELL, np.full(count, z)]) for z in (0, 0.5, 1)])
    prisms = np.vstack([np.hstack([ordered, ordered + count]) + count * n for n in (0, 1)])
    cells = np.vstack([prisms[:, n : n + 4] for n in range(3)])
    meshio.write(tmp_path / "prism.vtu", meshio.Mesh(points, [("tetra", cells)]))
    keys = {
        "energy": "cos(2*x + y*z)/2",
        "diffusion": [[0.5, 0, 0.1], [0, "0.4 + z/5", 0], [0.1, 0, 0.3]],
        "killing": "x*z",
        "initial": "1 + x*z",
        "boundary": {"top": {"kind": "reactive", "rate": "1 + y", "where": "z > 0.999"}},
    }
    options = {"tolerance": 3e-3, "observables": {"far": "x + z > 1"}}
    (product,), (single,) = (
        fp.evolve(fp.Problem(domain=domain, **keys), [0.3], **options)
        for domain in (fp.Product(ell, fp.Box([(0, 1)])), fp.Mesh(tmp_path / "prism.vtu"))
    )
    assert (type(product.space), type(single.space)) == (ProductSpace, MeshSpace)
    probes = [[0.2, 0.2, 0.3], [0.8, 0.3, 0.8], [0.25, 0.85, 0.1], [0.9, 0.9, 0.5]]
    assert product(probes) == pytest.approx(single(probes), rel=3e-3)
    for name in ("mass", "mean", "killed", "absorbed", "flux", "observables"):
        assert getattr(product, name) == pytest.approx(getattr(single, name), rel=2e-3)
    assert product.mass + product.killed + product.absorbed["top"] == pytest.approx(1, abs=1e-10)
    marginal = product.marginal_function("y")
    assert marginal.function_space.mesh.topology.dim == 2
    assert agrees(fp.evolve(product.setting.problem, [0.3], tolerance=3e-3))


def test_mixed_diffusion_and_a_turning_drift():
    matrix = np.array([[-1, 0.5, 0, 0], [-0.5, -1, 0.3, 0], [0, 0, -1.5, 0.4], [0.2, 0, -0.4, -1]])
    diffusion, mean = (
        np.eye(4) / 2 + 0.15 * (np.eye(4, k=2) + np.eye(4, k=-2)),
        np.array([1, 0, -0.5, 0]),
    )
    problem, settled = linear(matrix, diffusion, initial=fp.Gaussian(mean, 0.6))
    solution, flow = fp.evolve(problem, [0.5], tolerance=1e-2), expm(0.5 * matrix)
    covariance = settled + flow @ (0.36 * np.eye(4) - settled) @ flow.T
    assert true_error(solution[0], gaussian(flow @ mean, covariance)) < solution.error_estimate
    assert solution[0].mass == pytest.approx(1, abs=1e-10)
    steady = fp.steady_state(problem, tolerance=1e-2)
    assert true_error(steady, gaussian(0, settled)) < steady.error_estimate
    assert agrees(solution)
    assert agrees(steady, 20_000)
    other = linear(matrix, np.eye(4) / 2, initial=fp.Gaussian(mean, 0.6))[0]
    # The two differ in the correlations, and hardly in any one variable.
    assert not fp.validate(solution, fp.simulate(other, [0.5], count=50_000)).passed


def test_position_and_velocity_in_a_plane():
    matrix = np.array([[0, 0, 1, 0], [0, 0, 0, 1], [-1, 0.3, -1, 0], [0.3, -1.5, 0, -1]])
    mean = np.array([0.5, 0, 0, -0.5])
    problem, settled = linear(matrix, np.diag([0, 0, 0.5, 0.5]), initial=fp.Gaussian(mean, 0.6))
    (density,), flow = fp.evolve(problem, [0.5], tolerance=2e-2), expm(0.5 * matrix)
    covariance = settled + flow @ (0.36 * np.eye(4) - settled) @ flow.T
    assert true_error(density, gaussian(flow @ mean, covariance)) < density.error_estimate


def test_coupled_rotors():
    energy = "-(cos(x1 - x2) + cos(x2 - x3) + cos(x3 - x4))/2"
    problem = fp.Problem(energy=energy, diffusion=1, domain=fp.Box([(0, "2*pi")] * 4, NAMES))
    steady = fp.steady_state(problem, tolerance=1e-2, observables={"bond": "cos(x2 - x3)"})
    bond, aligned = (
        integral(lambda x, n=n: np.cos(x) ** n * np.exp(np.cos(x) / 2), 0, 2 * np.pi)
        for n in (0, 1)
    )
    assert steady.method == "solved"
    assert steady.log_z == pytest.approx(np.log(2 * np.pi * bond**3), abs=1e-5)
    assert steady.observables["bond"] == pytest.approx(aligned / bond, abs=1e-3)


def test_a_current_round_a_period_with_reinjection_elsewhere(square):
    domain = fp.Product(square, fp.Box([(0, 1)], periodic=["z"]))
    problem = fp.Problem(drift=[0, 0, "1 + x"], diffusion=0.3, domain=domain)
    steady = fp.steady_state(problem, tolerance=1e-3)
    assert steady.mean_velocity == pytest.approx([0, 0, 1.5], abs=1e-3)
    assert agrees(steady, 10_000)


def test_absorbing_faces_on_a_mesh_and_on_a_box(square):
    boundary = {"right": ABSORBS | {"where": "x1 > 0.999"}, "x4_min": ABSORBS}
    domain, start = fp.Product(square, fp.Box([(0, 1), (0, 1)])), [0.2, 0.5, 0.5, 0.7]
    problem = fp.Problem(diffusion=1, domain=domain, boundary=boundary, initial=fp.Point(start))
    k = np.pi * (np.arange(400) + 0.5)
    first, last = (2 * np.sin(k * x) / k for x in (1 - start[0], start[3]))
    rates = k[:, None] ** 2 + k**2
    found = fp.spectrum(problem, 3, tolerance=1e-3)
    assert found.rates == pytest.approx(np.pi**2 * np.array([0.5, 1.5, 1.5]), rel=1e-3)
    passage = fp.first_passage(problem, tolerance=1e-2, probes=[start])
    assert passage.mean_time == pytest.approx(first @ (1 / rates) @ last, rel=1e-2)
    assert passage.probes == pytest.approx([passage.mean_time])
    assert passage.splitting["right"] == pytest.approx(first * k**2 @ (1 / rates) @ last, abs=1e-2)
    assert fp.validate(passage, fp.simulate_passage(passage, count=20_000)).passed
    solution = fp.evolve(problem, [0.2], tolerance=1e-2)
    assert solution[0].mass == pytest.approx(first @ np.exp(-0.2 * rates) @ last, rel=1e-3)
    assert solution[0].mass + sum(solution[0].absorbed.values()) == pytest.approx(1, abs=1e-10)
    assert agrees(solution)


def test_a_driven_product_with_reinjection(square):
    boundary = {"z_max": {"kind": "reactive", "rate": "1 + t", "reinject": [0.5, 0.5, 0.5]}}
    keys = {"drift": [0, 0, "sin(5*t)"], "diffusion": 1, "initial": "1"}
    problem = fp.Problem(domain=fp.Product(square, fp.Box([(0, 1)])), boundary=boundary, **keys)
    (found,) = fp.evolve(problem, [0.3], degree=5, cells=4, tolerance=1e-3, **BARE)
    line = {"x_max": boundary["z_max"] | {"reinject": [0.5]}}
    problem = fp.Problem(domain=fp.Box([(0, 1)]), boundary=line, **keys | {"drift": "sin(5*t)"})
    (wanted,) = fp.evolve(problem, [0.3])
    assert found.reinjected == pytest.approx(wanted.reinjected, rel=1e-3)
    assert found.mass == pytest.approx(1, abs=1e-10)


def test_a_narrow_barrier_across_one_axis_is_seen():
    energy, start = "4*exp(-((x2 - 0.43)/0.004)^2)", "1 + cos(pi*x2)"
    (found,) = fp.evolve(
        fp.Problem(energy=energy, diffusion=1, domain=CUBE, initial=start), [0.1], tolerance=1e-2
    )
    line = fp.Problem(
        energy=energy, diffusion=1, domain=fp.Box([(0, 1)]), initial=start, variables=["x2"]
    )
    assert found.mean[1] == pytest.approx(fp.evolve(line, [0.1])[0].mean[0], abs=1e-3)


def test_a_high_barrier_gives_the_right_answer_or_none(square):
    domain, line = fp.Product(square, fp.Box([(-1.6, 1.6)])), fp.Box([(-1.6, 1.6)])
    keys = {"energy": "(z^2 - 1)^2 + z/20", "diffusion": 0.1}
    alone = fp.Problem(domain=line, variables=["z"], **keys)
    problem = fp.Problem(domain=domain, **keys)
    rate = fp.spectrum(problem, 1, tolerance=1e-2).rates
    assert rate == pytest.approx(fp.spectrum(alone, 1).rates, rel=1e-2)
    turned = fp.Problem(domain=domain, drift=[0, 0, "-4*z*(z^2 - 1) - 1/20"], diffusion=0.1)
    for each in (problem, turned):
        mean = fp.steady_state(each, tolerance=1e-2).mean[2]
        assert mean == pytest.approx(fp.steady_state(alone).mean[0], abs=1e-2)
    with pytest.raises(fp.ToleranceError):
        fp.spectrum(
            fp.Problem(domain=domain, **keys | {"diffusion": 0.02}),
            1,
            degree=6,
            cells=12,
            adapt=False,
        )


@pytest.mark.parametrize("diagonalised", [0, 2500])
def test_large_factors_give_the_same(monkeypatch, diagonalised):
    domain = fp.Product(fp.Box([(0, 1)]), fp.Mesh(MESHES / "ell.msh"))
    problem = fp.Problem(energy="x*y + sin(z*x)", diffusion=0.5, domain=domain, initial="1 + y^2")
    options = BARE | {"degree": 2, "cells": 2, "tolerance": 1e-7}
    monkeypatch.setattr(factor, "LARGEST_DENSE", 10_000)
    (dense,) = fp.evolve(problem, [0.1], **options)
    monkeypatch.setattr(factor, "LARGEST_DENSE", 0)
    monkeypatch.setattr(preconditioner, "LARGEST_DIAGONALISED", diagonalised)
    (large,) = fp.evolve(problem, [0.1], **options)
    assert not any(each.dense for each in large.space.factors)
    assert large.vector == pytest.approx(dense.vector, rel=1e-5)


def test_a_smooth_transient_in_a_3d_box_takes_the_product_and_has_a_function():
    keys = {"energy": "x*y + z", "diffusion": 1, "domain": fp.Box([(0, 1), (0, 2), (-1, 0)])}
    (density,) = fp.evolve(fp.Problem(initial="1 + x", **keys), [0.1], tolerance=1e-3)
    assert isinstance(density.space, ProductSpace)
    function = density.function
    nodes = function.function_space.tabulate_dof_coordinates().clip([0, 0, -1], [1, 2, 0])
    assert function.x.array == pytest.approx(density(nodes), rel=1e-8)
    stepped = fp.Problem(initial="1 + (x > y)", **keys)
    assert isinstance(fp.evolve(stepped, [0.1], degree=2, cells=2, **BARE)[0].space, MeshSpace)


def test_what_cannot_fit_is_refused_with_a_tolerance_that_does():
    problem = fp.Problem(energy="x1^2 + x2^2 + x3^2 + x4^2", diffusion=1, domain=SPACE)
    with pytest.raises(fp.InputError, match=r"would need about [\d.]+ GiB") as refusal:
        fp.evolve(problem, [1], tolerance=1e-8, memory="600M")
    offer = float(str(refusal.value).split("A tolerance of ")[1].split()[0])
    assert fp.evolve(problem, [1], tolerance=offer, memory="600M").error_estimate <= offer
    with pytest.raises(fp.InputError, match=r"numerics\.cells: these would need"):
        fp.evolve(fp.Problem(diffusion=1, domain=CUBE), [1], cells=1000)


def test_the_memory_that_many_digits_take_is_foreseen():
    with pytest.raises(fp.InputError, match="would fit"):  # the benchmark's solve takes 2 GB
        fp.evolve(chain(4)[0], [0.5], tolerance=1e-6, memory="1G")


@pytest.mark.parametrize(
    ("keys", "task", "cause"),
    [
        (
            {"diffusion": (np.eye(4) * 1.4 - 0.4).tolist()},
            fp.steady_state,
            "positive semi-definite",
        ),
        ({"energy": "log(x1 - x4)"}, fp.steady_state, "not finite"),
        ({"domain": fp.Box([(0, 1)] * 7)}, fp.steady_state, "reach 6 dimensions"),
        ({}, lambda p: fp.committor(p, "x1 < 0.1", "x1 > 0.9"), "needs one mesh"),
        ({}, lambda p: fp.evolve(p, [1], petsc={"pc_type": "lu"}), "no matrix to factorise"),
        ({"initial": "x1 - x2"}, lambda p: fp.evolve(p, [1]), "negative"),
        ({"boundary": {"x5_max": ABSORBS}}, fp.first_passage, "x4_min, x4_max"),
        (
            {
                "domain": fp.Product([fp.Mesh(MESHES / "ell.msh")] * 2),
                "boundary": {"both": ABSORBS | {"where": "x1 > x3"}},
            },
            fp.first_passage,
            "only one of those",
        ),
    ],
)
def test_refusals(keys, task, cause):
    with pytest.raises(fp.InputError, match=cause):
        task(fp.Problem(**{"diffusion": 1, "domain": CUBE} | keys))
