"""The learning coefficient, against values known from theory."""

import json
import sys
from functools import cache

import numpy as np
import pytest
from coefficients import CASES, cube
from helpers import launch

import fpsolve as fp
from fpsolve.learning.coefficient import Coefficient
from fpsolve.learning.coefficient_fit import fit
from fpsolve.learning.coefficient_slopes import Slopes
from fpsolve.output.coefficient import coefficient_record, coefficient_table, coefficient_verdict
from fpsolve.output.coefficient_plots import coefficient_figures

SQUARE = {"support": cube("ab")}
LINE = {"support": {"a": [-np.inf, np.inf]}, "prior": "(a - 1)^2*exp(-a^2)"}
LOCAL = {"divergence": "a^2*(a - 1)^4", "near": {"a": 1}, "radius": 0.1}


@cache
def local():
    return fp.learning_coefficient(fp.Model(**LINE), **LOCAL)


def assert_finds(found, value, multiplicity):
    assert abs(found.value - value) <= found.uncertainty < 0.02
    assert found.multiplicity == multiplicity
    assert not found.notes


@pytest.mark.parametrize(
    "name",
    [
        "rank (1, 1, 1, 0)",
        "rank (2, 1, 1, 0)",
        "rank (2, 1, 1, 1)",
        "`(a^2 - b^3)^2`",
        "2 normals, one fixed",
    ],
)
@pytest.mark.long
def test_known_coefficients(name):
    (case,) = (case for case in CASES if case.name == name)
    assert_finds(case.run(), case.value, case.multiplicity)


def test_a_local_coefficient_where_the_prior_vanishes():
    assert_finds(local(), 3 / 4, 1)  # 1/2 on the whole line, and 1/4 with a flat prior


@pytest.mark.parametrize(
    ("names", "divergence", "prior", "value", "multiplicity"),
    [
        ("a", "a^2*(exp(a) - 50)^4", "exp(-2*a^2)", 1 / 4, 1),
        ("ab", "(a^2 + b^2)*min(1, 1e16*((a - 2)^4 + (b - 1)^4))", "1", 1 / 2, 1),
        ("ab", "a^2*b^2", "exp(-2*(a - 3)^2 - 2*(b - 3)^2)", 1 / 2, 2),
    ],
)
@pytest.mark.long
def test_a_zero_with_little_share_at_first(names, divergence, prior, value, multiplicity):
    model = fp.Model(support=cube(names, 5), prior=prior)
    found = fp.learning_coefficient(model, divergence=divergence)
    assert abs(found.value - value) <= found.uncertainty < 0.02
    assert found.multiplicity == multiplicity


def test_ranks_agree_on_results_and_on_refusals():
    program = f"""
import fpsolve as fp
from mpi4py import MPI
from numpy import inf
model = fp.Model(**{LINE})
found = fp.learning_coefficient(model, **{LOCAL})
try:
    fp.learning_coefficient(model, divergence="1 + a^2")
except fp.InputError as error:
    seen = MPI.COMM_WORLD.gather((found.value, found.uncertainty, "no zero" in str(error)))
    if seen:
        print(seen)
"""
    done = launch(sys.executable, "-c", program, ranks=2, timeout=120)
    assert done.stdout.strip() == str([(local().value, local().uncertainty, True)] * 2), done.stderr


def fitted(slope, error, depth=70):
    log_n = np.linspace(0, depth, 15)
    values = slope(log_n[2:]) + np.random.default_rng(0).normal(0, error, 13)
    return fit(log_n, Slopes(np.eye(15)[2:], values, error**2 * np.eye(13)), 3)


def test_the_fit_tells_a_close_pole_from_a_double_one():
    close = fitted(lambda t: 0.4 - 0.08 / np.expm1(0.08 * (t + 4)), 2e-4)
    double = fitted(lambda t: 0.4 - 1 / (t + 4), 2e-4)
    assert close.chances[0] > 0.95 and double.chances[1] > 0.95
    assert all(abs(each.value - 0.4) < each.uncertainty < 0.02 for each in (close, double))


def noisy():
    return fitted(lambda t: 0.5 - 1 / (t + 20), 0.02, depth=45)


def test_noisy_data_widen_the_uncertainty():
    found = noisy()
    assert abs(found.value - 0.5) < found.uncertainty


def test_noisy_data_leave_the_multiplicity_in_doubt():
    assert noisy().chances.max() < 0.95


def test_a_flat_divergence_has_no_whole_multiplicity():
    found = fitted(lambda t: 0.5 / (t + 2), 1e-4, depth=160)  # of exp(-1/a^2)
    assert found.chances[-1] > 0.5
    assert found.value < found.uncertainty


@pytest.mark.parametrize(
    ("charts", "value", "multiplicity"),
    [
        ([{"k": [1, 1], "h": [0, 0]}], 1 / 2, 2),
        ([{"k": [1, 0, 3], "h": [1, 5, 2]}], 1 / 2, 1),
        ([{"k": [1, 1]}, {"k": [6, 1], "h": [4, 0]}], 5 / 12, 1),
        ([{"k": [1, 2], "h": [0, 1]}, {"k": [1, 0]}, {"k": [0, 0]}], 1 / 2, 2),
        ([{"k": [0.3, 0.9], "h": [0, 2]}], 5 / 3, 2),
    ],
)
def test_exponents(charts, value, multiplicity):
    found = fp.learning_coefficient(None, exponents=charts)
    assert (found.value, found.multiplicity, found.uncertainty) == (value, multiplicity, 0)


def test_outputs():
    exact = fp.learning_coefficient(exponents=[{"k": [1, 1]}])
    for found, figures in ((local(), 1), (exact, 0)):
        record = json.loads(json.dumps(coefficient_record(found), allow_nan=False))
        assert (record["value"], record["multiplicity"]) == (found.value, found.multiplicity)
        shown = dict(zip(*coefficient_table(found), strict=True))
        assert float(shown["lambda"]) == pytest.approx(found.value, abs=1e-3)
        assert len(coefficient_figures(found)) == figures
        assert len(coefficient_verdict(found)) == 1
    unsure = Coefficient(0.5, 1, 0.03, {1: 0.6, 2: 0.4}, curve=local().curve, log_n=30.0)
    assert "in doubt: its chances are 60% for 1, 40% for 2" in coefficient_verdict(unsure)[1]


STEP = {"mean": "a*(x > b)", "noise": 1, "response": "y"}
COIN = {
    "support": {"a": [0, 1]},
    "log_likelihood": "log(where(y == 1, a, 1 - a))",
    "outcomes": {"y": {"values": [0, 1]}},
}
ORIGIN, UNIFORM = {"a": 0, "b": 0}, {"x": "uniform(-1, 1)"}


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ({}, {}, "K is not given"),
        ({}, {"divergence": "a^2", "truth": ORIGIN}, "given together"),
        ({}, {"divergence": "a^2", "inputs": UNIFORM}, r"\.inputs: it has no use"),
        ({}, {"divergence": "a^2 + c^2"}, r"\.divergence: "),
        ({}, {"divergence": "a^2", "seed": -1}, r"\.seed: "),
        ({}, {"divergence": "a*b"}, "never negative"),
        ({}, {"divergence": "a^2 + b^2 - 1e-6"}, "never negative"),
        ({}, {"divergence": "a^2*b^2 + 0.25"}, "no zero .* about 0.25"),
        ({}, {"divergence": "sqrt(a)"}, "not finite"),
        ({}, {"divergence": "(a^2 + 1e10) - 1e10"}, "rounding hides K"),
        ({}, {"divergence": "a^2", "near": ORIGIN}, r"\.radius: it is missing"),
        ({}, {"divergence": "a^2", "near": {"a": 0}, "radius": 1}, r'\.near: "b"'),
        ({}, {"divergence": "a^2", "near": ORIGIN, "radius": 0}, "above zero"),
        (LINE, LOCAL | {"near": {"a": 0.5}}, "no zero"),
        (LINE | {"prior": "a < 0"}, LOCAL, "model.prior: it is zero"),
        ({"support": cube("ab", np.inf), "prior": "exp(-a^2)"}, {"divergence": "a^2"}, "along b"),
        ({"support": cube("abcdefg")}, {"divergence": "a^2"}, "1 to 6 parameters"),
        ({}, {"truth": ORIGIN}, "no likelihood"),
        (STEP, {"truth": ORIGIN, "inputs": UNIFORM}, "step that moves"),
        (COIN, {"truth": {"a": 0}}, "not quadratic"),
        ({}, {"exponents": []}, "list of charts"),
        ({}, {"exponents": [{"k": [0, 0]}]}, "every k is 0"),
        ({}, {"exponents": [{"k": [1, 1], "h": [0]}]}, r"\[0\]\.h: expected 2"),
        ({}, {"exponents": [{"k": [-1]}]}, "0 or more"),
        ({}, {"exponents": [{"k": [1], "h": [-1]}]}, "above -1"),
        ({}, {"exponents": [{"k": [1], "H": [0]}]}, 'Did you mean "h"'),
    ],
)
def test_bad_input(model, options, message):
    with pytest.raises(fp.InputError, match=message):
        fp.learning_coefficient(fp.Model(**SQUARE | model), **options)
