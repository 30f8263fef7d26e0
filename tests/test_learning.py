"""Posteriors and the equation of learning, against closed forms and plain quadrature."""

import json
from dataclasses import replace

import numpy as np
import pytest
from helpers import agrees, integral
from scipy.special import betaln, logsumexp, ndtr
from scipy.stats import multivariate_normal

import fpsolve as fp
from fpsolve.output import learning
from fpsolve.output.learning_plots import learning_figures
from fpsolve.particles.codegen import compile_kernel

LINE = (-np.inf, np.inf)
UNIT = {"noise": 1, "response": "y"}
COIN = {"support": {"p": (0, 1)}, "log_likelihood": "y*log(p) + (1 - y)*log(1 - p)"}


def rows(count, mean):
    x, noise = np.random.default_rng(0).normal(size=(2, count))
    return {"x": x, "y": mean(x) + noise}


def line(data, **more):
    prior = "exp(-(a^2 + b^2)/2)"
    return fp.Model(
        support={"a": LINE, "b": LINE}, prior=prior, mean="a*x + b", data=data, **UNIT, **more
    )


def conjugate(data, beta):
    """The design, and the posterior's mean, covariance and log evidence."""
    design, y = np.column_stack([data["x"], np.ones(len(data["x"]))]), data["y"]
    covariance = np.linalg.inv(beta * design.T @ design + np.eye(2))
    mean = beta * covariance @ design.T @ y
    fit = beta * (y @ (y - design @ mean) + len(y) * np.log(2 * np.pi))
    return design, mean, covariance, (np.linalg.slogdet(covariance)[1] - fit) / 2


@pytest.mark.parametrize(("count", "beta"), [(5, 1), (300, 0.3), (10_000, 1)])
def test_a_conjugate_model(count, beta):
    data = rows(count, lambda x: 2 * x - 1)
    found = fp.posterior(line(data, beta=beta))
    design, mean, covariance, log_evidence = conjugate(data, beta)
    assert found.log_evidence == pytest.approx(log_evidence, abs=1e-4)
    spread = np.sqrt(np.diag(covariance))
    assert np.abs((found.mean - mean) / spread).max() < 1e-4
    assert np.abs((found.covariance - covariance) / np.outer(spread, spread)).max() < 1e-4

    misses, doubts = data["y"] - design @ mean, np.vecdot(design @ covariance, design)
    training = np.mean(misses**2 / (1 + doubts) + np.log(2 * np.pi * (1 + doubts))) / 2
    variance = np.sum(misses**2 * doubts + doubts**2 / 2)
    assert found.waic == pytest.approx(training + variance / count, abs=1e-4)
    assert found.singular_fluctuation == pytest.approx(beta * variance / 2, abs=2e-4)

    _, warm, wide, _ = conjugate(data, 1 / np.log(count))
    squares = np.sum((data["y"] - design @ warm) ** 2) + np.trace(design.T @ design @ wide)
    assert found.wbic == pytest.approx((squares + count * np.log(2 * np.pi)) / 2, abs=1e-3)

    new = np.array([3.0, 1.0])
    law = multivariate_normal(new @ mean, 1 + new @ covariance @ new)
    assert found.predictive(x=3, y=[4, 5]) == pytest.approx(law.pdf([4, 5]), abs=1e-4)
    assert found.predictive.moments(x=3)[1] ** 2 == pytest.approx(law.cov[0, 0], rel=2e-4)


def test_the_posterior_in_the_summary_and_the_report():
    found = fp.posterior(fp.Model(data={"y": [0, 1, 1]}, **COIN))
    record = json.loads(json.dumps(learning.record(found), allow_nan=False))
    assert record["predictive"]["density"] == pytest.approx([0.4, 0.6], abs=1e-4)
    assert float(learning.tables(found)[0][1][1]) == pytest.approx(0.6, abs=1e-4)
    assert "3 row(s)" in learning.verdict(found)[0]
    assert len(learning_figures(found)) == 2


def test_a_sharp_singular_posterior():
    data = rows(10_000, np.zeros_like)
    x, y = data.values()
    model = fp.Model(support={"a": (-1, 1), "b": (-1, 1)}, mean="a*b*x", data=data, **UNIT)

    def density(c):  # the product of two uniform numbers has the density -log|c| / 2
        return -np.log(c) * np.cosh(c * (x @ y)) * np.exp(-(c**2) * (x @ x) / 2)

    exact = np.log(integral(density, 0, 0.2)) - y @ y / 2 - 5000 * np.log(2 * np.pi)
    assert fp.posterior(model, tolerance=1e-3).log_evidence == pytest.approx(exact, abs=1e-3)


def test_a_singular_posterior_of_three_parameters():
    """With a normal prior, the two parameters that the mean is linear in integrate exactly."""
    data = rows(60, np.zeros_like)
    x, y = data.values()
    support, prior = {"a": LINE, "b": (-2, 2), "c": LINE}, "exp(-(a^2 + c^2)/2 - abs(b))"
    model = fp.Model(support=support, prior=prior, mean="a*tanh(b*x) + c*x", data=data, **UNIT)

    def density(b):
        design = np.column_stack([np.tanh(b * x), x])
        precision, pull = design.T @ design + np.eye(2), design.T @ y
        height = pull @ np.linalg.solve(precision, pull) / 2 - b
        return np.exp(height) / np.sqrt(np.linalg.det(precision))

    found, mass = fp.posterior(model, tolerance=1e-6), integral(density, 0, 2)
    exact = np.log(mass / -np.expm1(-2)) - y @ y / 2 - 30 * np.log(2 * np.pi)
    assert found.log_evidence == pytest.approx(exact, abs=1e-6)
    square = integral(lambda b: b * b * density(b), 0, 2) / mass
    assert found.covariance[1, 1] == pytest.approx(square, rel=1e-6)


def test_a_prior_that_jumps():
    data = rows(20, np.zeros_like)
    _, mean, covariance, log_evidence = conjugate(data, 1)
    model = replace(line(data), prior="(a < b)*exp(-(a^2 + b^2)/2)")
    gap = np.array([-1, 1])
    exact = log_evidence + np.log(2 * ndtr(gap @ mean / np.sqrt(gap @ covariance @ gap)))
    assert fp.posterior(model, tolerance=3e-3).log_evidence == pytest.approx(exact, abs=3e-3)


def test_narrow_peaks_far_apart():
    data = rows(150, lambda x: 2 * np.cos(57 * x))
    model = fp.Model(support={"w": (-60, 100)}, mean="2*cos(w*x)", data=data, **UNIT)
    grid = np.linspace(-60, 100, 16_001)
    logs = -((data["y"] - 2 * np.cos(np.outer(grid, data["x"]))) ** 2).sum(1) / 2
    found = fp.posterior(model, tolerance=1e-3)
    exact = logsumexp(logs) - np.log(16_000) - 75 * np.log(2 * np.pi)
    assert found.log_evidence == pytest.approx(exact, abs=1e-3)
    assert found.covariance[0, 0] == pytest.approx(57**2, rel=5e-3)


@pytest.mark.parametrize("heads", [0, 3])
def test_a_prior_that_is_infinite_at_the_edges(heads):
    model = fp.Model(prior="1/sqrt(p*(1 - p))", data={"y": [1] * heads + [0] * 7}, **COIN)
    found = fp.posterior(model, tolerance=1e-5)
    exact = betaln(heads + 0.5, 7.5) - betaln(0.5, 0.5)
    assert found.log_evidence == pytest.approx(exact, abs=1e-5)
    assert found.predictive(y=1) == pytest.approx((heads + 0.5) / (heads + 8), abs=1e-5)


def test_mass_beyond_rounding_is_reported():
    model = fp.Model(prior="(1 - p)^-0.7", data={"y": [1, 1]}, **COIN)
    with pytest.raises(fp.ToleranceError, match="edge") as caught:
        fp.posterior(model, tolerance=1e-5)
    found = caught.value.result
    assert abs(found.log_evidence - betaln(3, 0.3) + betaln(1, 0.3)) < found.error_estimate


def test_a_mixture_does_not_underflow():
    text = "log(exp(-(y - m)^2/2)/2 + exp(-(y + m)^2/2)/2) - log(2*pi)/2"
    model = fp.Model(support={"m": (0, 1)}, log_likelihood=text, data={"y": [100.0]})
    mass = integral(lambda m: np.exp(100 * (m - 1) - m * m / 2) / 2, 0, 1)
    exact = np.log(mass) + 100 - 5000 - np.log(2 * np.pi) / 2
    assert fp.posterior(model).log_evidence == pytest.approx(exact, abs=1e-4)


def test_learning_flows_to_the_posterior():
    """With normal noise and prior, learning is an Ornstein-Uhlenbeck process."""
    y = rows(10_000, np.ones_like)["y"]
    model = fp.Model(
        support={"m": LINE},
        prior="exp(-m^2/2)",
        mean="m",
        data={"y": y},
        initial=fp.Point([0.9]),
        **UNIT,
    )
    rate, mean = 10_001, y.sum() / 10_001
    solution = fp.evolve(model, [1 / rate])
    assert solution[0].mean[0] == pytest.approx(mean + (0.9 - mean) / np.e, abs=1e-5)
    assert solution[0].covariance[0, 0] * rate == pytest.approx(-np.expm1(-2), rel=1e-3)
    assert fp.spectrum(model, count=2).rates == pytest.approx([rate, 2 * rate], rel=1e-4)
    assert agrees(solution, 10_000)


def test_elements_particles_and_quadrature_agree():
    support = {"a": (0.5, 3), "b": (0.3, 2)}
    model = fp.Model(support=support, mean="a*tanh(b*x)", data=rows(12, np.tanh), **UNIT)
    found, steady = fp.posterior(model, tolerance=1e-3), fp.steady_state(model, tolerance=1e-3)
    assert steady.log_z == pytest.approx(found.log_evidence, abs=2e-3)
    assert steady.mean == pytest.approx(found.mean, abs=1e-3)
    assert agrees(steady, 4000)


def test_many_rows_are_few_and_compile_nothing_more():
    kernels = []
    for count in (10, 20_000):
        data = rows(count, np.tanh)
        model = fp.Model(support={"a": (0, 3), "b": (0, 5)}, mean="a*tanh(b*x)", data=data, **UNIT)
        equation = model.equation(("a", "b"))
        kernels.append(compile_kernel(list(equation.drift)))
    assert kernels[0].function is kernels[1].function
    assert len(kernels[1].constants) < 400
    points = np.random.default_rng(1).uniform(0, [3, 5], (50, 2))
    squares = (data["y"] - points[:, :1] * np.tanh(points[:, 1:] * data["x"])) ** 2
    exact = (squares + np.log(2 * np.pi)).sum(1) / 2 + np.log(15)
    assert equation.energy(points) == pytest.approx(exact, abs=1e-6, rel=0)
    hulls = points.reshape(-1, 2, 2) / [[1], [50]] + points[::2, None] * [[0], [0.99]]
    (low, high), inside = equation.energy.bounds(hulls), equation.energy(hulls.mean(1))
    assert ((low <= inside) & (inside <= high)).all()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"support": {"a": (1, 0)}}, "model.support.a: it runs from"),
        ({"support": {"a": LINE}}, "model.prior: a flat prior"),
        ({"prior": "a - 0.5"}, "model.prior: it is -0"),
        ({"prior": "1/a"}, "model.prior: it has no finite integral"),
        ({"noise": "a - 0.5"}, "model.noise: it is -0"),
        ({"noise": None}, "model.noise: it is missing"),
        ({"log_likelihood": "-a*y"}, "model.mean: log_likelihood takes the place"),
        ({"beta": 0}, "model.beta"),
        ({"data": None}, "model.data: it is missing"),
        ({"mean": "where(x < a, 0, 1)"}, "it jumps"),
    ],
)
def test_bad_models(keys, message):
    good = {"support": {"a": (0, 1)}, "mean": "a*x", "data": rows(20, np.sin), **UNIT}
    with pytest.raises(fp.InputError, match=message):
        fp.steady_state(fp.Model(**good | keys))
