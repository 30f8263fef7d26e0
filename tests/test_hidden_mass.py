"""What a cut or a coarse grid would hide: plateaus, small spots, far tails and far wells."""

import numpy as np
import pytest
from helpers import ABSORBS, LINE, integral
from scipy.special import ndtr

import fpsolve as fp
from fpsolve.spaces.mesh_space import MeshSpace

LOOSE = {"tolerance": 1e-2}
DISC = "((x - 0.31)^2 + (z - 0.77)^2 < 0.03^2)"


def times(square, lower, upper):
    return fp.Product(square, fp.Box([(lower, upper)]))


def test_a_plateau_round_a_well_holds_mass(square, monkeypatch):
    monkeypatch.setattr("fpsolve.particles.mixing.MOST_WORK", 1e8)
    keys = {"energy": "-13*exp(-z^2/2)", "diffusion": 1}
    z = 2e4 + integral(lambda x: np.expm1(13 * np.exp(-(x**2) / 2)), -10, 10)
    steady = fp.steady_state(fp.Problem(domain=times(square, -1e4, 1e4), **keys), **LOOSE)
    assert steady.log_z == pytest.approx(np.log(z), abs=1e-3)
    with pytest.raises(fp.InputError, match="no steady state"):
        fp.steady_state(fp.Problem(domain=times(square, -np.inf, np.inf), **keys), **LOOSE)
    keys["variables"] = [*"abcdefz"]
    with pytest.raises(fp.InputError, match="no steady state"):
        fp.simulate_steady(
            fp.Problem(domain=fp.Box([(0, 1)] * 6 + [(-np.inf, np.inf)]), **keys), count=100
        )


@pytest.mark.parametrize("key", ["energy", "drift"])
@pytest.mark.long
def test_mass_escapes_onto_a_plateau(square, key):
    energy, drift = "-10*exp(-z^2/2)", "-10*z*exp(-z^2/2)"

    def variance(domain, dim):
        given = {"energy": energy} if key == "energy" else {"drift": [0] * (dim - 1) + [drift]}
        start = fp.Point([0.5, 0.5, 0][-dim:])
        problem = fp.Problem(
            variables=[*"xyz"][-dim:], diffusion=1, domain=domain, initial=start, **given
        )
        return fp.evolve(problem, [1e6], **LOOSE)[0].covariance[-1, -1]

    wanted = variance(fp.Box([(-1e4, 1e4)]), 1)
    assert wanted > 1e4
    assert variance(LINE, 1) == pytest.approx(wanted, rel=0.1)
    if key == "energy":
        assert variance(times(square, -1e4, 1e4), 3) == pytest.approx(wanted, rel=0.1)


def test_a_small_start_across_two_factors():
    box = fp.Box([(0, 1)] * 4)
    problem = fp.Problem(variables=[*"xyzw"], initial=f"1 + 300*{DISC}", diffusion=1, domain=box)
    (density,) = fp.evolve(problem, [0.1], **LOOSE)
    # By then the first cosine alone is left of the disc, which holds this share.
    share = 300 * np.pi * 0.03**2 / (1 + 300 * np.pi * 0.03**2)
    shift = 4 / np.pi**2 * share * np.cos(0.77 * np.pi) * np.exp(-(np.pi**2) * 0.1)
    assert density.mean[2] == pytest.approx(0.5 - shift, abs=2e-3)


def test_small_spots_of_an_observable_and_of_killing():
    keys = {"diffusion": 1, "initial": "1"}
    solid = {"domain": fp.Box([(0, 1)] * 4), "variables": [*"xyzw"], **keys}
    (density,) = fp.evolve(fp.Problem(**solid), [1], observables={"spot": DISC}, **LOOSE)
    assert density.observables["spot"] == pytest.approx(np.pi * 0.03**2, rel=1e-2)
    killing = "100*exp(-((x - 0.31)^2 + (z - 0.77)^2)/(2*0.01^2))"
    (dying,) = fp.evolve(fp.Problem(killing=killing, **solid), [1], **LOOSE)
    plane = fp.Problem(variables=[*"xz"], killing=killing, domain=fp.Box([(0, 1)] * 2), **keys)
    assert dying.killed == pytest.approx(fp.evolve(plane, [1])[0].killed, rel=0.05)


@pytest.mark.parametrize(
    ("dim", "on_wall"),
    [
        (1, False),
        (2, False),
        (4, False),
        (2, True),
        pytest.param(3, True, marks=pytest.mark.long),
        (4, True),
    ],
)
def test_a_narrow_sink_takes_its_share_wherever_it_falls_among_the_points(dim, on_wall):
    """So weak a sink leaves the density flat, and its integral is the rate of decay."""
    names, rng = [*"xyzw"[:dim]], np.random.default_rng(0)
    for _ in range(25 if dim < 3 else 3):
        places, width = rng.uniform(0.15, 0.85, 2), 10 ** rng.uniform(-2.3, -1.5)
        bumps = [
            f"exp(-(({x} - {at})/{width})^2/2)/({width}*sqrt(2*pi))"
            for x, at in zip(names[: 1 if on_wall else 2], places, strict=False)
        ]
        rate = "*".join(["1e-3", *bumps])
        wall = {"kind": "reactive", "rate": rate, "where": "y > 0.9999"}
        keys = {"boundary": {"top": wall}} if on_wall else {"killing": rate}
        box = fp.Box([(0, 1)] * dim)
        problem = fp.Problem(variables=names, diffusion=1, domain=box, initial="1", **keys)
        (density,) = fp.evolve(problem, [500], **LOOSE)
        assert density.mass == pytest.approx(np.exp(-0.5), rel=1e-2)


@pytest.mark.parametrize("dim", [2, 3, 4])
def test_a_rate_counts_on_its_own_wall_alone(dim):
    def left(rate):
        keys = {"variables": [*"xyzw"[:dim]], "domain": fp.Box([(0, 1)] * dim), "initial": "1"}
        wall = {"y_max": {"kind": "reactive", "rate": rate}}
        return fp.evolve(fp.Problem(diffusion=1, boundary=wall, **keys), [0.3], **LOOSE)[0].mass

    assert left("1/y") == pytest.approx(left(1), rel=1e-2)


def test_a_small_round_window_in_a_face():
    where = "x1 > 0.999 and (x2 - 0.31)^2 + (x3 - 0.77)^2 < 0.03^2"
    boundary = {"window": {"kind": "reactive", "rate": 1, "where": where}}
    problem = fp.Problem(diffusion=1, domain=fp.Box([(0, 1)] * 4), initial="1", boundary=boundary)
    (density,) = fp.evolve(problem, [10], tolerance=0.3)
    assert density.absorbed["window"] == pytest.approx(10 * np.pi * 0.03**2, rel=0.3)


def test_a_3d_box_with_a_small_spot_gets_tetrahedra():
    killing = "1000*exp(-((x - 0.31)^2 + (y - 0.77)^2 + (z - 0.2)^2)/(2*0.01^2))"
    problem = fp.Problem(diffusion=1, domain=fp.Box([(0, 1)] * 3), initial="1", killing=killing)
    (density,) = fp.evolve(problem, [10], tolerance=0.05)
    assert isinstance(density.space, MeshSpace)
    assert density.mass == pytest.approx(0.86, abs=0.02)


def test_a_chance_beyond_the_first_cut():
    box = fp.Box([(0, 1), (0, 1), (-6, 6)])
    problem = fp.Problem(diffusion=1, domain=box, energy="z^2/2", initial=fp.Point(0.5, 0.5, 0))
    (density,) = fp.evolve(
        problem, [8], observables={"far": "z > 4.5", "never": "z < -20"}, **LOOSE
    )
    assert density.observables == pytest.approx({"far": ndtr(-4.5), "never": 0}, rel=1e-2)


def test_particles_alone_do_not_settle_in_one_of_two_far_wells(monkeypatch):
    monkeypatch.setattr("fpsolve.particles.mixing.MOST_WORK", 1e8)
    box = fp.Box([(-np.inf, np.inf)] + [(0, 1)] * 6)
    problem = fp.Problem(energy="x1^2*(x1 - 30)^2/1800", diffusion=1, domain=box)
    with pytest.raises(fp.InputError, match="barrier"):
        fp.simulate_steady(problem, count=100)


def test_an_exit_and_a_half_line_beside_a_mesh(square):
    keys = {"energy": "z^2/2", "diffusion": 1}
    mean = integral(lambda z: np.exp(z**2 / 2) * ndtr(z), 0, 3) * np.sqrt(2 * np.pi)
    boundary, start = {"z_max": ABSORBS, "z_min": ABSORBS}, fp.Point(0.5, 0.5, 0)
    roomy = fp.Problem(domain=times(square, -20, 3), boundary=boundary, initial=start, **keys)
    assert fp.first_passage(roomy, **LOOSE).mean_time == pytest.approx(mean, rel=1e-2)
    boundary = {"z_max": ABSORBS | {"reinject": [0.5, 0.5, 0]}}
    cycling = fp.Problem(domain=times(square, -np.inf, 3), boundary=boundary, **keys)
    assert fp.steady_state(cycling, tolerance=0.03).flux["z_max"] == pytest.approx(
        1 / mean, rel=0.03
    )
