import math

import numpy as np
import pytest
from helpers import MESHES
from mpi4py import MPI

from fpsolve.meshing.bisection import bisect
from fpsolve.meshing.box import mesh_box
from fpsolve.meshing.cells import quadrature, subdivision
from fpsolve.meshing.cubature import integrate
from fpsolve.meshing.read import read_mesh
from fpsolve.meshing.refinement import fit, refine
from fpsolve.meshing.region import uniform_in_simplex
from fpsolve.meshing.rules import changes_sign
from fpsolve.problem.formula import Formula
from fpsolve.spaces.histogram import _keys, _lookup

NAMES = ["annulus", "ell", "shell"]


def volumes(mesh):
    points, weights = quadrature(mesh.dim, 4)
    return (mesh.geometry.measures(points) * weights).sum(1)


def wall_area(mesh):
    points, weights = quadrature(mesh.dim - 1, 8)
    jacobians = mesh.boundary.jacobians(points)
    return (np.sqrt(np.linalg.det(jacobians.swapaxes(-1, -2) @ jacobians)) * weights).sum()


def cube(dim, cells=3):
    return mesh_box(np.array([[-1.0, 1.0]] * dim), [cells] * dim)


@pytest.mark.parametrize("name", NAMES)
def test_locating_inverts_the_map(name):
    mesh, rng = read_mesh(MESHES / f"{name}.msh"), np.random.default_rng(0)
    cells = rng.integers(len(mesh.cells), size=5000)
    reference = uniform_in_simplex(rng.random((5000, 1, mesh.dim)))
    found, where = mesh.locator(mesh.geometry[cells].points(reference)[:, 0])
    assert (found == cells).all()
    assert where == pytest.approx(reference[:, 0], abs=1e-10)
    assert not mesh.locator.contains(np.full((2, mesh.dim), [[0.1], [np.inf]])).any()


@pytest.mark.parametrize("name", NAMES)
def test_refinement_keeps_the_shape_the_groups_and_conformity(name):
    mesh = read_mesh(MESHES / f"{name}.msh")
    levels = np.random.default_rng(1).choice(4, len(mesh.cells), p=[0.7, 0.1, 0.1, 0.1])
    finer, ancestors = refine(mesh, levels, np.eye(mesh.dim))
    assert (np.bincount(ancestors) >= 2**levels).all()
    assert np.bincount(ancestors, volumes(finer)) == pytest.approx(volumes(mesh), rel=1e-10)
    # A hanging node would show as a wall inside.
    assert wall_area(finer) == pytest.approx(wall_area(mesh), rel=1e-9)
    cell, opposite = finer.boundary_owners
    vertices = finer.cells[cell, : mesh.dim + 1]
    walls = {frozenset(np.delete(row, i)) for row, i in zip(vertices, opposite, strict=True)}
    grouped = {frozenset(row) for rows in finer.facet_groups.values() for row in rows}
    assert finer.facet_groups.keys() == mesh.facet_groups.keys()
    assert grouped == walls
    assert len(finer.cell_groups["domain"]) == len(finer.cells)


def test_repeated_refinement_keeps_the_angles():
    mesh = read_mesh(MESHES / "ell.msh")
    for _ in range(30):
        at_corner = (np.abs(mesh.geometry.vertices).max(2) < 1e-12).any(1)
        mesh = refine(mesh, 1 * at_corner, np.eye(2))[0]
    assert volumes(mesh).min() < 1e-10
    assert np.linalg.cond(mesh.geometry.spans).max() < 8


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_fitting_puts_facets_on_a_flat_kink(dim):
    text = (
        "abs(" + " + ".join(f"{0.3 * (i + 1)}*{x}" for i, x in enumerate("xyz"[:dim])) + " - 0.11)"
    )
    (seam,) = Formula.parse(text, "xyz"[:dim], {}, "").seams
    mesh = fit(cube(dim), [seam])[0]
    assert not changes_sign(seam(mesh.geometry.vertices)).any()
    assert volumes(mesh).sum() == pytest.approx(2**dim)


@pytest.mark.parametrize(
    ("text", "dim", "exact", "tolerance"),
    [
        ("x > 0.123", 1, 0.877, 1e-12),
        ("x^2 + y^2 < 0.5", 2, math.pi / 2, 1e-9),
        ("(x - 0.1)^2 + y^2 < 1e-6", 2, math.pi * 1e-6, 1e-7),
        ("x > 0.1 and y > x", 2, 0.405, 1e-8),
        ("x + y + z < -1", 3, 8 / 6, 1e-10),
        ("x^2 + y^2 + z^2 < 0.49", 3, 4 / 3 * math.pi * 0.343, 1e-5),
        ("exp(-((x - 0.123)^2 + (y + 0.4)^2)/1e-12)", 2, math.pi * 1e-12, 1e-8),
        ("1 + 1e4*exp(-((x - 0.123)/1e-5)^2)", 1, 2 + 0.1 * math.sqrt(math.pi), 1e-10),
        ("abs(x - 0.2*y)", 2, 2 + 0.08 / 3, 1e-10),
    ],
)
def test_cubature_finds_peaks_and_follows_steps(text, dim, exact, tolerance):
    formula = Formula.parse(text, "xyz"[:dim], {}, "")
    found = integrate(formula, cube(dim).geometry, 15, tolerance, MPI.COMM_SELF)
    assert found.integrals.sum() == pytest.approx(exact, rel=tolerance)
    assert found.errors.sum() <= tolerance * exact


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_a_point_is_counted_in_its_own_subcell(dim):
    pieces = subdivision(dim, 4)
    weights = np.random.default_rng(0).dirichlet(np.full(dim + 1, 3.0), (len(pieces), 50))
    found = _lookup(dim, 4)[_keys((weights @ pieces).reshape(-1, dim), 4)]
    assert (found == np.arange(4**dim).repeat(50)).all()


def test_bisection_balances_the_weights():
    rng = np.random.default_rng(0)
    weights = rng.random(7000)
    sums = np.bincount(bisect(rng.normal(size=(7000, 3)), weights, 7), weights)
    assert sums == pytest.approx(weights.sum() / 7, rel=0.01)
