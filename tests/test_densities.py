"""The finite elements on a given mesh, against exact answers."""

import basix
import meshio
import numpy as np
import pytest
import ufl
from dolfinx import fem
from helpers import BARE, MESHES, normal, slope
from known_answers import true_error
from scipy import integrate
from scipy.spatial import Delaunay

import fpsolve as fp
from fpsolve.meshing.box import mesh_box
from fpsolve.meshing.cells import CELL_TYPES
from fpsolve.meshing.read import read_mesh
from fpsolve.spaces.linear import Method
from fpsolve.spaces.mesh_operator import MeshOperator
from fpsolve.spaces.mesh_space import MeshSpace
from fpsolve.spaces.partition import Partition

WELL = "(x^2 - 1)^2 + (y - x/2)^2"


@pytest.fixture(scope="module")
def squares(tmp_path_factory):
    """Unrelated Delaunay meshes of the unit square, by their mean spacing."""
    folder, rng, found = tmp_path_factory.mktemp("squares"), np.random.default_rng(0), {}
    for n in (12, 18, 27, 40):
        points = mesh_box(np.array([[0.0, 1.0]] * 2), [n, n]).points
        inner = (points > 0) & (points < 1)
        points = points + inner * rng.uniform(-0.25, 0.25, points.shape) / n
        cells = [("triangle", Delaunay(points).simplices)]
        meshio.write_points_cells(folder / f"{n}.vtu", np.pad(points, [(0, 0), (0, 1)]), cells)
        found[1 / n] = fp.Mesh(folder / f"{n}.vtu")
    return found


@pytest.mark.parametrize("name", ["ell", "annulus", "shell"])
def test_the_operators_are_those_of_the_weak_form(name):
    mesh = read_mesh(MESHES / f"{name}.msh")
    problem = fp.Problem(energy="x^2*y + y^2", diffusion=0.3, domain=fp.Box([(0, 1)] * mesh.dim))
    space = MeshSpace(problem.equation(problem.names(mesh.dim)), Partition(mesh), 4, Method())
    load = np.random.default_rng(0).normal(size=space.size)
    with MeshOperator(space).shifted_solver(0.7) as solve:
        q = space.function(solve(load))
    v, x = ufl.TestFunction(q.function_space), ufl.SpatialCoordinate(q.function_space.mesh)
    flux = 0.3 * ufl.grad(q) + q * ufl.grad(x[0] ** 2 * x[1] + x[1] ** 2)
    points, weights = basix.make_quadrature(CELL_TYPES[mesh.dim], 10)
    rule = {"quadrature_rule": "custom", "quadrature_points": points, "quadrature_weights": weights}
    form = fem.form((q * v + 0.7 * ufl.dot(flux, ufl.grad(v))) * ufl.dx(metadata=rule))
    assert fem.assemble_vector(form).array == pytest.approx(load, abs=1e-9)


@pytest.mark.parametrize("degree", [1, 2, 3, 4])
def test_transient_converges_at_the_right_order(squares, degree):
    # With E = 2 x and D = 1 this is an eigenfunction, of rate 1 + 2 pi^2.
    mode = "exp(-x)*(cos(pi*x) - sin(pi*x)/pi)*cos(pi*y)"

    def exact(points):
        x, y = np.moveaxis(points, -1, 0)
        wave = np.exp(-x) * (np.cos(np.pi * x) - np.sin(np.pi * x) / np.pi) * np.cos(np.pi * y)
        decay = np.exp(-(1 + 2 * np.pi**2) * 0.03)
        return (4 * np.exp(-2 * x) + decay * wave) / (2 - 2 * np.exp(-2))

    errors = []
    for mesh in squares.values():
        problem = fp.Problem(
            energy="2*x", diffusion=1, domain=mesh, initial=f"4*exp(-2*x) + {mode}"
        )
        (density,) = fp.evolve(problem, [0.03], degree=degree, tolerance=1e-11, **BARE)
        errors.append(true_error(density, exact))
    assert slope(list(squares), errors) == pytest.approx(degree + 1, abs=0.2)


@pytest.mark.parametrize("degree", [1, 2, 3, 4])
def test_the_solved_steady_state_converges_to_gibbs(squares, degree):
    def weight(y, x):
        return np.exp(-(np.sin(3 * x) + x * y) / 0.5)

    z, errors = integrate.dblquad(weight, 0, 1, 0, 1, epsabs=1e-13)[0], []
    for mesh in squares.values():
        problem = fp.Problem(energy="sin(3*x) + x*y", diffusion=0.5, domain=mesh)
        steady = fp.steady_state(problem, degree=degree, adapt=False, tolerance=0.05)
        errors.append(true_error(steady, lambda p: weight(p[..., 1], p[..., 0]) / z))
        assert steady.method == "solved"
        assert steady.log_z == pytest.approx(np.log(z), abs=1e-9)
        assert steady.gibbs_distance <= 1.2 * errors[-1] < 1.5 * steady.error_estimate
    assert slope(list(squares), errors) == pytest.approx(degree + 1, abs=0.2)


@pytest.mark.parametrize(
    ("domain", "energy", "start"),
    [
        (fp.Box([(-3, 3)]), "x^4 - x^2", fp.Point(3)),
        (fp.Mesh(MESHES / "peanut.msh"), WELL, "1 + (x > 0)"),
        (fp.Mesh(MESHES / "shell.msh"), "z + x*y", fp.Gaussian([0, 0, 0.7], 0.3)),
    ],
)
def test_mass_is_conserved_even_where_the_error_is_large(domain, energy, start):
    problem = fp.Problem(energy=energy, diffusion=0.3, domain=domain, initial=start)
    solution = fp.evolve(problem, [1e-3, 0.1, 10, 1e4, 1e9], degree=2, tolerance=0.1, **BARE)
    assert [density.mass for density in solution] == pytest.approx([1] * 5, abs=1e-10)


@pytest.mark.parametrize(("dim", "degree", "cells"), [(1, 8, 12), (2, 8, 10), (3, 6, 6)])
def test_the_brownian_heat_kernel(dim, degree, cells):
    start = np.array([0.13, -0.2, 0.07][:dim])
    problem = fp.Problem(diffusion=0.5, domain=fp.Box([(-7, 7)] * dim), initial=fp.Point(start))
    tolerance = 1e-2 if dim == 3 else 1e-5
    (density,) = fp.evolve(
        problem, [1], degree=degree, cells=cells, adapt=False, tolerance=tolerance
    )
    error = true_error(density, lambda points: normal(points, start, 1.0))
    assert error <= density.error_estimate <= 5 * error + tolerance / 5
    assert density.mean == pytest.approx(start, abs=tolerance / 10)
    assert density.covariance == pytest.approx(np.eye(dim), abs=tolerance)
    assert density([start])[0] == pytest.approx((2 * np.pi) ** (-dim / 2), rel=5 * tolerance)


def test_one_factorisation_serves_all_the_times(monkeypatch):
    shifts, original = [], MeshOperator.shifted_solver
    monkeypatch.setattr(
        MeshOperator, "shifted_solver", lambda s, t: shifts.append(t) or original(s, t)
    )
    start = fp.Gaussian([-0.3, 0.8], 0.2)
    problem = fp.Problem(
        energy=WELL, diffusion=0.2, domain=fp.Box([(-2, 2), (-2.5, 2.5)]), initial=start
    )
    times = np.linspace(0.1, 10, 100)
    solution = fp.evolve(problem, times, degree=10, cells=[12, 8], tolerance=1e-6, **BARE)
    assert len(shifts) == 1
    # From a cosine Galerkin solution that is good to 1e-10.
    assert solution.at(0.5).mean == pytest.approx([-0.27600752175, 0.20334106200], abs=1e-7)
    assert solution.at(10)([[1.03, 0.47]]) == pytest.approx([1.04626131439], abs=1e-5)


def test_values_are_never_negative_and_a_missed_tolerance_carries_its_result():
    problem = fp.Problem(diffusion=1, domain=fp.Box([(-1, 1)]))
    with pytest.raises(fp.ToleranceError, match="adapt is off") as missed:
        fp.evolve(problem, [1e-4], degree=3, cells=8, adapt=False)
    (density,) = missed.value.result
    assert density.function.x.array.min() < 0
    assert density(np.linspace(-2, 2, 999)).min() == 0
    assert density.error_estimate >= density.negative_mass > 0.01
    assert density([[1.5]]) == 0


def test_a_gaussian_is_normalised_on_the_domain_and_may_be_asked_for_at_time_zero():
    start = fp.Gaussian([0, 0], covariance=[[0.04, 0.02], [0.02, 0.09]])
    problem = fp.Problem(diffusion=1, domain=fp.Box([(0, 2), (-2, 2)]), initial=start)
    density = fp.evolve(problem, [0, 1], tolerance=1e-6).at(0)
    assert density.mass == pytest.approx(1, abs=1e-12)
    assert density.mean == pytest.approx(np.sqrt(2 / np.pi) * np.array([0.2, 0.1]), abs=1e-6)


def test_a_mesh_in_pieces_has_no_steady_state_and_keeps_its_mass_apart(tmp_path):
    points = np.outer([0, 1, 2, 3.0], [1, 0, 0])
    meshio.write_points_cells(tmp_path / "two.vtu", points, [("line", [[0, 1], [3, 2]])])
    problem = fp.Problem(diffusion=1, domain=fp.Mesh(tmp_path / "two.vtu"), initial=fp.Point(2))
    solution = fp.evolve(problem, [0.1, 10])
    assert solution[1].mean == pytest.approx([2.5], abs=1e-4)
    assert solution[1].gibbs_distance is None
    assert fp.validate(solution, fp.simulate(problem, solution.times, count=20_000)).passed
    with pytest.raises(fp.InputError, match="2 pieces"):
        fp.steady_state(problem)
