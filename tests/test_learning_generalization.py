"""The generalization error at finite n, against exact values."""

import json
import sys

import numpy as np
import pytest
from helpers import launch
from scipy.stats import binom

import fpsolve as fp
from fpsolve.output import learning
from fpsolve.output.learning_plots import learning_figures

LINE = (-np.inf, np.inf)


def near(found, exact):
    return (np.abs(found.n_g - exact) < 4 * found.standard_error).all()


@pytest.mark.parametrize(
    "kind",
    [
        {"mean": "m", "noise": 1, "response": "y"},
        {"log_likelihood": "-(y - m)^2/2 - log(2*pi)/2", "outcomes": {"y": LINE}},
    ],
)
@pytest.mark.parametrize("beta", [1, 0.25])
def test_a_normal_mean(kind, beta):
    model = fp.Model(support={"m": LINE}, prior="exp(-m^2/2)", beta=beta, **kind)
    found = fp.generalization(model, truth={"m": 1}, sizes=[2, 30], replicates=3000)
    n = found.sizes
    doubt = 1 / (1 + beta * n)
    bias, scatter = doubt**2, n * (beta * doubt) ** 2
    squares = np.array([1 + bias + scatter, 1 + bias + scatter - 2 * beta * doubt])
    test, training = n * (np.log1p(doubt) + squares / (1 + doubt) - 1) / 2
    assert near(found, test)
    assert (np.abs(found.n_t - training) < 4 * found.n_t_standard_error).all()


def test_a_singular_model():
    model = fp.Model(support={"a": (-2, 2), "b": (-2, 2)}, mean="a*b*x", noise=1, response="y")
    laws = {"truth": {"a": 0, "b": 0}, "inputs": {"x": "normal(0, 1)"}}
    found = fp.generalization(model, **laws, sizes=[100], replicates=4000)
    assert near(found, 0.3746)  # by quadrature over the sufficient statistics
    assert found.standard_error[0] < 0.012
    assert json.dumps(learning.record(found), allow_nan=False)
    assert learning.tables(found)[0][1][0] == "100"
    assert len(learning_figures(found)) == 1


@pytest.mark.parametrize(
    "kind",
    [
        {"log_likelihood": "y*log(p) + (1 - y)*log(1 - p)", "outcomes": {"y": {"values": [0, 1]}}},
        {
            "log_likelihood": "log(p*exp(-(y - 8)^2/2) + (1 - p)*exp(-(y + 8)^2/2)) - log(2*pi)/2",
            "outcomes": {"y": LINE},
        },
    ],
)
def test_a_coin_and_a_mixture_whose_parts_are_as_distinct(kind):
    model = fp.Model(support={"p": (0, 1)}, **kind)
    found = fp.generalization(model, truth={"p": 0.3}, sizes=[20], replicates=3000)
    heads = np.arange(21)
    guess = (heads + 1) / 22
    errors = 20 * (0.3 * np.log(0.3 / guess) + 0.7 * np.log(0.7 / (1 - guess)))
    assert near(found, binom.pmf(heads, 20, 0.3) @ errors)
    assert np.abs(found.samples[0, :, None] - errors).min(1).mean() < 0.005


PROGRAM = """
import fpsolve as fp
from mpi4py import MPI
keys = dict(support={"a": (-1, 1)}, mean="a*x", noise=1, response="y")
model = fp.Model(**keys, data={"x": [1, 2], "y": [0, 1]})
laws = dict(truth={"a": 0}, inputs={"x": "uniform(0, 1)"}, sizes=[9], replicates=200)
found = [
    [fp.generalization(model, **laws, comm=c).samples.tolist(), fp.posterior(model, comm=c).waic]
    for c in (MPI.COMM_WORLD, MPI.COMM_SELF)
]
assert found[0] == found[1]
try:
    fp.posterior(fp.Model(**keys, data="missing.csv"))
except fp.InputError:
    print("refused")
"""


def test_ranks_change_nothing():
    job = launch(sys.executable, "-c", PROGRAM, ranks=2)
    assert (job.returncode, job.stdout.count("refused")) == (0, 2), job.stderr


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"truth": {"a": 3}}, "outside the support"),
        ({"truth": {}}, '"a" has no value'),
        ({"inputs": {}}, '"x", which is no parameter and has no law'),
        ({"inputs": {"x": "gamma(1, 2)"}}, "inputs.x: expected"),
        ({"sizes": [0]}, "sizes"),
        ({}, "has the mass 1.77"),
    ],
)
def test_bad_input(keys, message):
    text = "-(y - a*x)^2" + " - log(pi)/2" * bool(keys)
    model = fp.Model(support={"a": (-1, 1)}, log_likelihood=text, outcomes={"y": LINE})
    good = {"truth": {"a": 0}, "inputs": {"x": "normal(0, 1)"}, "sizes": [10]}
    with pytest.raises(fp.InputError, match=message):
        fp.generalization(model, **good | keys)
