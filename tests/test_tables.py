"""Tabulated energies and diffusions: the interpolant, and problems that use it."""

import ctypes

import numpy as np
import pytest
from helpers import ABSORBS, agrees, relative_error, slope

import fpsolve as fp
from fpsolve.particles.codegen import compile_kernel
from fpsolve.particles.philox import BLOCK
from fpsolve.tasks.setting import Setting

X = np.linspace(-2, 2, 81)
ANGLES = np.linspace(-np.pi, np.pi, 24, endpoint=False)


def interpolant(values, axes, **keys):
    setting = Setting(fp.Problem(energy=fp.Table(values, axes), diffusion=1, **keys), None)
    return setting.equation.energy, setting.region


def test_smooth_data_are_interpolated_to_fourth_order():
    counts, errors = np.array([41, 81, 161]), []
    for count in counts:
        x = np.linspace(-2, 2, count)
        energy, region = interpolant(np.sin(2 * x[:, None] + 0.3) + np.cos(x - 0.4), [x, x])
        points = region.scatter(5000)
        exact = np.sin(2 * points[:, 0] + 0.3) + np.cos(points[:, 1] - 0.4)
        errors.append(np.abs(energy(points) - exact).mean())
    assert slope(1 / (counts - 1), errors) == pytest.approx(4, abs=0.3)


@pytest.mark.parametrize("seed", range(20))
def test_there_are_no_false_wells(seed):
    rng = np.random.default_rng(seed)
    x = np.cumsum(rng.uniform(0.5, 1.5, 30))
    values = np.minimum(np.cumsum(rng.normal(size=30) ** 3), rng.normal() + 3).round(1)
    energy, _ = interpolant(values, x)
    assert energy(x[:, None]) == pytest.approx(values, abs=1e-12)

    def turns(series):
        changes = np.diff(series)
        return np.count_nonzero(np.diff(np.sign(changes[np.abs(changes) > 1e-11])))

    assert turns(energy(np.linspace(x[0], x[-1], 20_000)[:, None])) == turns(values)


def test_a_cliff_in_two_dimensions_makes_no_dip():
    energy, region = interpolant(np.where(np.add.outer(X**2, X**2) < 1, 0.0, 500.0), [X, X])
    values = energy(region.scatter(100_000))
    assert (values.min(), values.max()) == pytest.approx((0, 500), abs=1e-9)


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_kernels_and_bounds_agree_with_the_values(dim):
    rng = np.random.default_rng(dim)
    axes = [np.cumsum(rng.uniform(0.5, 1.5, 9)), np.linspace(0, 1, 7), np.arange(5.0)][:dim]
    energy, region = interpolant(rng.normal(size=list(map(len, axes))), axes)
    points, formulas = region.scatter(BLOCK), [energy, *map(energy.partial, range(dim))]
    kernel, out = compile_kernel(formulas), np.empty((dim + 1, BLOCK))
    arrays = points.T.copy(), out, kernel.constants
    kernel.function.ctypes(*(a.ctypes.data_as(ctypes.POINTER(ctypes.c_double)) for a in arrays))
    assert out == pytest.approx(np.array([formula(points) for formula in formulas]), abs=1e-10)
    hulls = np.stack([points, points + rng.random((BLOCK, 1)) ** 3 * (points[::-1] - points)], 1)
    between = np.einsum("kh,nhd->nkd", rng.dirichlet([1, 1], 50), hulls)
    for formula in formulas:
        (low, high), values = formula.bounds(hulls), formula(between)
        assert (low <= values.min(1) + 1e-12).all() and (values.max(1) <= high + 1e-12).all()


def test_tables_give_what_their_formulas_give():
    keys = {"kT": 0.5, "initial": fp.Point(0.3), "boundary": {"x_max": ABSORBS}}
    typed = fp.Problem(
        energy="(x^2 - 1)^2", diffusion="1 + sin(x)/2", domain=fp.Box([(-2, 2)]), **keys
    )
    tables = {
        "energy": fp.Table((X**2 - 1) ** 2, X),
        "diffusion": fp.Table(1 + np.sin(X[::2]) / 2, X[::2]),
    }
    solution, exact = (fp.evolve(each, [0.5]) for each in (fp.Problem(**tables, **keys), typed))
    assert relative_error(solution[0], exact[0], [-2], [2]) < 1e-4
    assert agrees(solution)


@pytest.mark.parametrize("nodes", [ANGLES, np.append(ANGLES, np.pi), ANGLES + np.pi / 24])
@pytest.mark.parametrize("bounds", [None, [(-np.pi, np.pi)], [(0, "2*pi")]])
@pytest.mark.parametrize("phase", [0, 1])
def test_a_periodic_table_may_repeat_its_end_or_not(nodes, bounds, phase):
    table = fp.Table(np.cos(nodes - phase), nodes)
    steady = fp.steady_state(fp.Problem(energy=table, diffusion=1, domain=fp.Box(bounds, ["x"])))
    assert steady.log_z == pytest.approx(np.log(2 * np.pi * np.i0(1)), abs=1e-4)


@pytest.mark.long
def test_unvisited_cells_are_walls_and_islands_keep_their_mass():
    values = np.full((6, 6), np.inf)
    values[1:3, 1:3], values[3:5, 3:5] = 0, np.log(2)  # they touch at a corner alone
    problem = fp.Problem(
        energy=fp.Table(values, [range(6)] * 2), diffusion=1, initial=fp.Point(2, 2)
    )
    solution = fp.evolve(problem, [50], observables={"far": "x > 2.5"}, tolerance=1e-3)
    assert solution[0].observables["far"] == 0
    assert solution[0]([[0.4, 1], [0.6, 1]]) == pytest.approx([0, 0.25], abs=0.02)
    assert agrees(solution, 5000)
    steady = fp.steady_state(problem, observables={"far": "x > 2.5"}, tolerance=1e-3)
    assert (steady.method, steady.observables["far"]) == ("gibbs", pytest.approx(1 / 3, abs=0.02))


def test_a_bare_matrix_is_not_taken_for_columns(tmp_path):
    np.savetxt(tmp_path / "e.csv", np.add.outer(np.exp(X[::4]), X[::8] ** 2), delimiter=",")
    with pytest.raises(fp.InputError, match="look like a matrix"):
        Setting(fp.Problem(energy=fp.Table(tmp_path / "e.csv"), diffusion=1), None)


def test_columns_go_by_their_names(tmp_path):
    rows = [f"{b};{a};{a * a + 3 * b}" for a in X[::8] for b in (0, 0.5, 1)]
    (tmp_path / "e.csv").write_text("\n".join(["B;A;energy", *rows]))
    problem = fp.Problem(energy=fp.Table(tmp_path / "e.csv"), diffusion=1, variables=["a", "b"])
    assert Setting(problem, None).equation.energy(np.array([1.1, 0.2])) == pytest.approx(1.81)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"domain": fp.Box([(-3, 2)])}, "the table runs from -2 to 2, and the domain from -3"),
        ({"domain": fp.Box([(-2, 2)], ["x"])}, "its values differ at the two ends"),
        ({"domain": fp.Box([(0, 1)] * 2)}, "the array has 1 axes"),
        ({"diffusion": fp.Table(X, X)}, "diffusion: it is negative at"),
        ({"diffusion": fp.Table(np.where(X > 1, np.inf, 1), X)}, "diffusion: the table is inf at"),
        ({"drift": [fp.Table(X, X)]}, "only the energy, or a scalar diffusion"),
        ({"energy": fp.Table(X**2, X), "domain": fp.Box(periodic=["x"])}, "may be 4, .* or 4.05"),
        ({"energy": fp.Table(X)}, "needs its nodes"),
    ],
)
def test_refusals(keys, cause):
    with pytest.raises(fp.InputError, match=cause):
        fp.steady_state(fp.Problem(**{"energy": fp.Table(X, X), "diffusion": 1} | keys))
