"""Rates, passage times and committors, against exact integrals and closed forms."""

import numpy as np
import pytest
from helpers import ABSORBS, LINE, MESHES, PLANE, integral
from scipy import linalg, special

import fpsolve as fp

WELL, UNIT = "(x^2 - 1)^2", fp.Box([(0, 1)])
PREFACTOR = np.sqrt(32) / (2 * np.pi)  # Kramers', for one way


def relatively(value, tolerance=1e-4):
    return pytest.approx(value, rel=tolerance, abs=0)


def kramers(diffusion):
    """The logarithm of the rate over the barrier, with its first correction."""
    return np.log(PREFACTOR) - 1 / diffusion - 3 / 8 * diffusion


@pytest.mark.parametrize(
    ("keys", "rates"),
    [
        ({"energy": "x^2/2", "domain": LINE}, range(1, 11)),
        ({"energy": "(x^2 + y^2)/2", "domain": PLANE}, [1, 1, 2, 2, 2, 3]),
        ({"domain": fp.Box([(0, "pi")] * 2)}, [1, 1, 2, 4, 4, 5, 5]),
        ({"killing": "x^2", "domain": LINE}, [1, 3, 5]),
        (
            {
                "diffusion": "x*(1 - x)/2",
                "domain": UNIT,
                "boundary": {"x_min": ABSORBS, "x_max": ABSORBS},
            },
            [1, 3, 6],
        ),
    ],
)
def test_known_spectra_with_their_multiplicities(keys, rates):
    found = fp.spectrum(fp.Problem(**{"diffusion": 1} | keys), len(rates))
    assert found.rates == relatively(list(rates))
    assert not found.frequencies.any()


@pytest.mark.parametrize(
    ("keys", "rates", "frequencies"),
    [
        ({"drift": 30, "domain": fp.Box([(0, "2*pi")], ["x"])}, [1, 4, 9], [30, 60, 90]),
        ({"drift": ["y", "-x - 0.4*y"], "diffusion": [0, 1], "domain": PLANE}, [0.2], [0.96**0.5]),
    ],
)
def test_complex_pairs_come_once_and_by_their_real_parts(keys, rates, frequencies):
    found = fp.spectrum(fp.Problem(**{"diffusion": 1} | keys), len(rates))
    assert (found.rates, found.frequencies) == (relatively(rates), relatively(frequencies))
    assert np.iscomplexobj(found.mode(0, np.ones((1, found.space.partition.dim))))


def test_four_unequal_wells_against_the_exact_integrals():
    def weight(x, sign=1):
        return np.exp(-sign * (np.cos(4 * x) * (1 + 0.3 * np.sin(x)) + 0.2 * x) / 0.02)

    # Between deep wells, mass passes as through resistors. Each rate is far from the others.
    tops, bottoms = np.pi / 2 * np.arange(5), np.pi / 4 + np.pi / 2 * np.arange(4)
    masses = [integral(weight, *tops[i : i + 2]) for i in range(4)]
    links = [0.02 / integral(lambda x: weight(x, -1), *bottoms[i : i + 2]) for i in range(3)]
    # The nonzero rates are the squared singular values of a bidiagonal matrix, which LAPACK's
    # QR iteration finds to relative accuracy.
    steps = np.sqrt(links)[:, None] * np.diff(np.eye(4), axis=0) / np.sqrt(masses)
    exact = (
        linalg.svd(np.vstack([steps, np.zeros(4)]), compute_uv=False, lapack_driver="gesvd")[2::-1]
        ** 2
    )
    energy = "cos(4*x)*(1 + 0.3*sin(x)) + 0.2*x"
    found = fp.spectrum(fp.Problem(energy=energy, diffusion=0.02, domain=fp.Box([(0, "2*pi")])), 4)
    assert found.rates[:3] == relatively(exact)
    assert exact[2] / exact[0] > 1e20 and found.rates[3] > 1


def test_many_equal_wells_on_a_ring():
    problem = fp.Problem(energy="cos(x)", diffusion=0.05, domain=fp.Box([(0, "24*pi")], ["x"]))
    # Lifson and Jackson's diffusion, between 12 sites.
    hop = 0.05 / special.i0(20) ** 2 / (2 * np.pi) ** 2
    exact = 2 * hop * (1 - np.cos(np.pi / 6 * np.array([1, 1, 2, 2])))
    assert fp.spectrum(problem, 4).rates == relatively(exact)


def test_a_rate_in_three_dimensions_below_1e_minus_20():
    box = fp.Box([(-1.5, 1.5), (-0.4, 0.4), (-0.4, 0.4)])
    found = fp.spectrum(
        fp.Problem(energy=f"{WELL} + y^2 + z^2", diffusion=0.02, domain=box), 1, tolerance=1e-2
    )
    weight = integral(lambda x: np.exp(-((x * x - 1) ** 2) / 0.02), 0, 1.5)
    exact = 2 * 0.02 / weight / integral(lambda x: np.exp((x * x - 1) ** 2 / 0.02), -1, 1)
    assert found.rates[0] == relatively(exact, 1e-2)
    assert exact < 1e-20


def test_a_transient_decays_at_the_first_rate_towards_the_quasi_stationary_density():
    keys = {
        "energy": WELL,
        "diffusion": 0.2,
        "initial": fp.Point(-1),
        "boundary": {"x_max": ABSORBS},
    }
    problem = fp.Problem(**keys, domain=fp.Box([(-np.inf, 0.5)]))
    found, (first, second) = fp.spectrum(problem, 1), fp.evolve(problem, [50, 500])
    assert np.log(first.mass / second.mass) / 450 == relatively(found.rates[0])
    points = np.linspace(-1.5, 0.4, 20)
    assert found.quasi_stationary(points) == pytest.approx(second(points) / second.mass, abs=1e-3)


def test_beyond_the_range_of_a_double_the_logarithms_are_right():
    closed = fp.Problem(drift="4*x*(1 - x^2)", diffusion=1e-3, domain=LINE)
    found = fp.spectrum(closed, 2)
    assert np.isnan(found.rates[0]) and found.rates[1] == pytest.approx(4, rel=1e-3)
    assert found.log_rates[0] == pytest.approx(kramers(1e-3) + np.log(2), abs=1e-4)
    left, right = found.mode(0, [-1, 1])
    assert (abs(left), left + right) == pytest.approx(
        (np.sqrt(1000 / np.pi), 0), rel=1e-2, abs=1e-6
    )
    paths = fp.committor(closed, "x < -0.8", "x > 0.8", probes=[0.01])
    assert (paths.log_rate_ab, paths.log_rate_ba) == pytest.approx([kramers(1e-3)] * 2, abs=1e-4)
    keys = {
        "energy": WELL,
        "diffusion": 5e-4,
        "initial": fp.Point(-1),
        "boundary": {"x_max": ABSORBS},
    }
    passage = fp.first_passage(fp.Problem(**keys, domain=fp.Box([(-np.inf, 1)])))
    assert (passage.log_mean_time, passage.log_std_time) == pytest.approx(
        [-kramers(5e-4)] * 2, abs=1e-4
    )
    with pytest.raises(fp.InputError, match=r"mean time to leave is \d\.\d+e868.*steps"):
        fp.simulate_passage(passage, count=100)


def test_hops_round_a_tilted_ring_are_slow_and_turn():
    ring = fp.Box([(0, "6*pi")], ["x"])
    found = fp.spectrum(fp.Problem(energy="cos(x)", drift=0.1, diffusion=0.03, domain=ring), 1)
    square = integral(
        lambda y: special.i0(2 * np.sin(y / 2) / 0.03) * np.exp(-y / 0.3), 0, 2 * np.pi
    )
    hop = 0.03 / square / (2 * np.pi)
    assert (found.rates[0], found.frequencies[0]) == relatively((1.5 * hop, 0.75**0.5 * hop))


def test_the_time_and_the_way_out_of_an_interval():
    walls = {"x_min": ABSORBS, "x_max": ABSORBS | {"reinject": 0.5}}
    passage = fp.first_passage(
        fp.Problem(diffusion=0.5, domain=UNIT, initial=fp.Point(0.3), boundary=walls),
        probes=[0, 0.5, 2],
    )
    assert passage.mean_time == relatively(0.21)
    assert passage.std_time**2 == relatively(0.21 * (0.3**2 + 0.7**2) / 3)
    assert passage.splitting == pytest.approx({"x_min": 0.7, "x_max": 0.3})
    assert passage.probes == pytest.approx([0, 0.25, np.nan], abs=1e-9, nan_ok=True)
    assert passage.splitting_at("x_max", [0.9]) == pytest.approx(0.9)
    exits = fp.simulate_passage(passage, count=50_000)
    assert fp.validate(passage, exits).passed
    assert ((exits.places[:, 0] == 1) == (np.array(exits.walls) == "x_max")).all()
    assert exits.times.mean() == pytest.approx(exits.mean_time)
    wrong = fp.first_passage(
        fp.Problem(diffusion=0.515, domain=UNIT, initial=fp.Point(0.3), boundary=walls)
    )
    assert not fp.validate(wrong, exits).passed


@pytest.mark.parametrize(
    ("keys", "mean", "std"),
    [
        (
            {
                "drift": 1,
                "diffusion": 1e-3,
                "domain": fp.Box([(-np.inf, 1)]),
                "boundary": {"x_max": ABSORBS},
            },
            1,
            2e-3**0.5,
        ),
        (
            {
                "diffusion": 1,
                "domain": UNIT,
                "boundary": {"x_min": {"kind": "reactive", "rate": 1e-20}},
            },
            1e20,
            1e20,
        ),
        ({"diffusion": 1, "domain": UNIT, "killing": 4}, 0.25, 0.25),
        ({"diffusion": 1, "domain": UNIT, "boundary": {"x_min": ABSORBS}}, 0, 0),
    ],
)
def test_known_passage_times(keys, mean, std):
    passage = fp.first_passage(fp.Problem(**keys))
    assert (passage.mean_time, passage.std_time) == relatively((mean, std))
    assert sum(passage.splitting.values()) + passage.killed == pytest.approx(1)


def test_a_start_far_up_the_hill():
    keys = {
        "energy": "x^2/2",
        "diffusion": 0.01,
        "initial": fp.Point(3),
        "boundary": {"x_min": ABSORBS},
    }
    passage = fp.first_passage(fp.Problem(**keys, domain=fp.Box([(0.5, np.inf)])))
    assert passage.mean_time == relatively(
        np.sqrt(np.pi) * integral(special.erfcx, *np.array([0.5, 3]) / 0.02**0.5)
    )


def test_two_rare_ways_out():
    walls = {"x_min": ABSORBS, "x_max": ABSORBS}
    passage = fp.first_passage(
        fp.Problem(energy="x^2/2", diffusion=0.005, domain=fp.Box([(-1, 1.01)]), boundary=walls)
    )
    left, right = special.erfi(np.array([1, 1.01]) * 10)
    assert passage.splitting["x_max"] == pytest.approx(left / (left + right), abs=1e-5)


@pytest.mark.parametrize("from_file", [False, True])
def test_particles_escape_through_a_narrow_window(from_file):
    domain = fp.Mesh(MESHES / "ell.msh") if from_file else fp.Box([(-1, 1)] * 2)
    walls = {"window": ABSORBS | {"where": "x < -0.99 and abs(y + 0.4) < 0.25"}}
    problem = fp.Problem(diffusion=1, domain=domain, initial=fp.Point(-0.5, -0.5), boundary=walls)
    passage = fp.first_passage(problem, tolerance=1e-3)
    # So long a step is right only with the allowance for the rim.
    exits = fp.simulate_passage(passage, count=50_000, step=1e-3)
    assert fp.validate(passage, exits).passed
    assert exits.places[:, 0] == pytest.approx(-1, abs=1e-9)


def test_a_committor_across_a_well_between_the_sets():
    def weight(x, sign=1):
        return np.exp(-sign * np.cos(2 * np.pi * x) * (1 + 0.1 * x) / 0.02)

    problem = fp.Problem(energy="cos(2*pi*x)*(1 + 0.1*x)", diffusion=0.02, domain=fp.Box([(0, 3)]))
    found = fp.committor(problem, "x < 0.5", "x > 2.5", probes=[1.5])
    first, second = (integral(lambda x: weight(x, -1), a, a + 1) for a in (0.5, 1.5))
    masses, chance = (
        np.array([integral(weight, a, a + 1) for a in range(3)]),
        first / (first + second),
    )
    flux = 0.02 / (first + second)
    assert found.probes == pytest.approx([chance], abs=1e-6)
    assert found.reactive_flux == relatively(flux / masses.sum())
    assert found.rate_ab == relatively(flux / (masses @ [1, 1 - chance, 0]))
    assert found.rate_ba == relatively(flux / (masses @ [0, chance, 1]))


@pytest.mark.parametrize("turning", [0, 1])
def test_a_committor_between_circles(turning):
    problem = fp.Problem(
        energy="(x^2 + y^2)/2", drift=[f"-{turning}*y", f"{turning}*x"], diffusion=0.2, domain=PLANE
    )
    found = fp.committor(
        problem, "x^2 + y^2 < 0.09", "x^2 + y^2 > 1", probes=[[0.7, 0]], tolerance=3e-3
    )
    part, whole = (integral(lambda r: np.exp(r * r / 0.4) / r, 0.3, end) for end in (0.7, 1))
    assert found.reactive_flux == relatively(1 / whole, 3e-3)
    assert (found.probes[0], 1 - found.backward([[0, 0.7]])[0]) == pytest.approx(
        [part / whole] * 2, abs=3e-3
    )
    # All of the flux passes every circle between the sets.
    space = found.space
    radii, current = (
        np.linalg.norm(space.points, axis=-1),
        found.arrays_at(space.element.points)["reactive_current"],
    )
    assert space.integral(np.vecdot(current, space.points) / radii) / 0.7 == relatively(
        1 / whole, 5e-3
    )


def test_sets_may_be_groups_of_a_mesh_or_ends_of_a_box():
    found = fp.committor(
        fp.Problem(diffusion=1, domain=fp.Mesh(MESHES / "annulus.msh")), "inner", "outer"
    )
    assert found.reactive_flux == relatively(2 / np.log(2.5) / 0.84)
    found = fp.committor(fp.Problem(diffusion=1, domain=UNIT), "x <= 0", "x >= 1", probes=[0.3])
    assert (found.rate_ab, found.probes[0]) == pytest.approx((2, 0.3))


def test_a_set_may_be_a_group_of_cells(tmp_path):
    rows = [
        "$MeshFormat",
        "2.2 0 8",
        "$EndMeshFormat",
        "$PhysicalNames",
        "2",
        '1 1 "left"',
        '1 3 "right"',
    ]
    rows += [
        "$EndPhysicalNames",
        "$Nodes",
        "4",
        *(f"{n + 1} {n * n} 0 0" for n in range(4)),
        "$EndNodes",
    ]
    rows += [
        "$Elements",
        "3",
        *(f"{n} 1 2 {n} {n} {n} {n + 1}" for n in (1, 2, 3)),
        "$EndElements",
        "",
    ]
    (tmp_path / "line.msh").write_text("\n".join(rows))
    found = fp.committor(
        fp.Problem(diffusion=1, domain=fp.Mesh(tmp_path / "line.msh")), "left", "right"
    )
    assert (found.reactive_flux, found.rate_ab) == relatively((1 / 27, 1 / 7.5))


@pytest.mark.parametrize(
    ("task", "keys", "cause"),
    [
        (lambda p: fp.spectrum(p, 0), {}, "spectrum.count: expected a whole number"),
        (fp.spectrum, {"drift": "t"}, "depends on the time"),
        (fp.spectrum, {"domain": LINE}, "spreads or runs away"),
        (fp.first_passage, {}, "no way out"),
        (
            fp.first_passage,
            {"domain": fp.Box([(0, np.inf)]), "boundary": {"x_min": ABSORBS}},
            "no finite times",
        ),
        (lambda p: fp.committor(p, "x < 0.6", "x > 0.5"), {}, r"touch at \(0.[56]"),
        (lambda p: fp.committor(p, "x < -1", "x > 0.5"), {}, "committor.a: it holds no part"),
        (lambda p: fp.committor(p, "x", "x > 0.5"), {}, "committor.a: expected a condition"),
        (lambda p: fp.committor(p, "x < 0.1", "x > 0.5"), {"killing": 1}, "takes mass"),
        (
            lambda p: fp.committor(p, "inner", "outre"),
            {"domain": fp.Mesh(MESHES / "annulus.msh")},
            "groups are: .*outer",
        ),
    ],
)
def test_refusals(task, keys, cause):
    with pytest.raises(fp.InputError, match=cause):
        task(fp.Problem(**{"diffusion": 1, "domain": UNIT} | keys))


@pytest.mark.parametrize("barrier", [252, 355, 502, 1002, 2000])
def test_steep_cells_on_the_way_up_do_not_spoil_a_tight_tolerance(barrier):
    found = fp.spectrum(
        fp.Problem(energy=WELL, diffusion=1 / barrier, domain=LINE), 1, tolerance=1e-6
    )
    near = integral(lambda x: np.exp(-barrier * (x * x - 1) ** 2), 0.5, 1.5)
    across = integral(lambda x: np.exp(barrier * x * x * (x * x - 2)), -0.7, 0.7)
    assert found.log_rates[0] == pytest.approx(
        np.log(2 / barrier / near / across) - barrier, abs=1e-6
    )


@pytest.mark.parametrize(
    ("keys", "rates"),
    [
        ({"diffusion": "x", "drift": ["2 - x"], "domain": fp.Box([(0, np.inf)])}, range(1, 7)),
        ({"diffusion": "1 + x^2", "drift": ["-8*x"], "domain": LINE}, [8, 14, 18]),
    ],
)
def test_the_cut_allows_for_an_adjoint_that_grows(keys, rates):
    assert fp.spectrum(fp.Problem(**keys), len(rates)).rates == relatively(list(rates))


def test_the_spread_of_times_with_a_heavy_tail():
    keys = {"initial": fp.Point(2), "boundary": {"x_min": ABSORBS}, "domain": fp.Box([(1, np.inf)])}
    passage = fp.first_passage(fp.Problem(energy="5*log(x)", diffusion=1, **keys))
    assert [passage.mean_time, passage.std_time] == relatively([3 / 8, np.sqrt(15) / 8])


# The logarithms are from finite volumes on 20,000 cells or more, whose matrix is the square of a
# bidiagonal one, so that bisection finds its eigenvalues to a relative accuracy.
@pytest.mark.parametrize(
    ("keys", "log_rate"),
    [
        ({"energy": "x^2/2 - 160*exp(-(x - 20)^2/2)", "diffusion": 0.5}, -212.211699),
        ({"energy": "x^2/2 - 460*exp(-(x - 30)^2/8)", "diffusion": 1}, -292.516815),
        ({"energy": "x^2/2 + cos(20*x)", "diffusion": 0.2}, -6.615977),
        ({"energy": "5*(x^2 - 1)^2", "diffusion": "exp(3*x)", "kT": 0.2}, -21.255143),
    ],
)
def test_lopsided_and_rough_landscapes(keys, log_rate):
    found = fp.spectrum(fp.Problem(**keys, domain=LINE), 1)
    assert found.log_rates[0] == pytest.approx(log_rate, abs=1e-4)


def test_a_passage_whose_first_mesh_gives_a_negative_time():
    keys = {"diffusion": 0.05, "boundary": {"x_max": ABSORBS}}
    line = fp.Problem(energy=WELL, initial=fp.Point(-1), domain=fp.Box([(-np.inf, 0.8)]), **keys)
    plane = fp.Problem(
        drift=["-4*x*(x^2 - 1)", "-y + 2*x"],
        initial=fp.Point([-1, -2]),
        domain=fp.Box([(-np.inf, 0.8), (-np.inf, np.inf)]),
        **keys,
    )
    assert fp.first_passage(plane).mean_time == relatively(fp.first_passage(line).mean_time)


@pytest.mark.parametrize("tolerance", [1e-4, 1e-5])
def test_a_mode_that_drains_down_steep_cells(tolerance):
    # It lives against the wall at 0. The rate is from finite volumes, on 80,000 cells.
    problem = fp.Problem(
        energy="cos(4*x)*(1 + 0.3*sin(x)) + 0.2*x", diffusion=0.02, domain=fp.Box([(0, "2*pi")])
    )
    found = fp.spectrum(problem, 5, tolerance=tolerance)
    assert found.rates[3] == relatively(7.22533, tolerance)
