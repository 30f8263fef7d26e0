from dataclasses import replace

import numpy as np
import pytest
from helpers import LINE, MESHES
from scipy import stats

import fpsolve as fp

PEANUT = fp.Problem(
    energy="(x^2 - 1)^2 + y^2",
    diffusion=0.25,
    domain=fp.Mesh(MESHES / "peanut.msh"),
    initial=fp.Gaussian([-0.2, 0.3], 0.12),
)
BOWL = fp.Problem(energy="x^2/2", diffusion=0.5, domain=LINE)
CUBE = fp.Problem(energy="z", diffusion=1, domain=fp.Box([(-1, 1)] * 3))


@pytest.mark.parametrize(("problem", "time"), [(BOWL, 1.0), (PEANUT, 0.3), (CUBE, 0.1)])
@pytest.mark.long
def test_a_million_particles_reject_a_diffusion_that_is_wrong_by_two_percent(problem, time):
    particles = fp.simulate(problem, [time], count=1_000_000)
    for factor in (0.98, 1.0, 1.02):
        solution = fp.evolve(replace(problem, diffusion=factor * problem.diffusion), [time])
        assert fp.validate(solution, particles).passed == (factor == 1)


@pytest.mark.long
def test_p_values_are_uniform_when_all_is_right():
    solution, count = fp.evolve(PEANUT, [0.3], tolerance=1e-6), 10_000
    step = fp.simulate(PEANUT, [0.3], count=count).step
    runs = (fp.simulate(PEANUT, [0.3], count=count, seed=seed, step=step) for seed in range(200))
    p_values = [fp.validate(solution, run).tests[0].sampling_p_value for run in runs]
    assert stats.kstest(p_values, "uniform").pvalue > 0.01


def test_the_density_may_be_as_wrong_as_its_estimate_says_and_no_more():
    options = {"degree": 1, "cells": 24, "adapt": False, "tolerance": 0.2}
    particles = fp.simulate(BOWL, [1], count=1_000_000)
    assert fp.validate(fp.evolve(BOWL, [1], **options), particles).passed
    assert not fp.validate(fp.evolve(BOWL, [1], estimate=False, **options), particles).passed
    assert not fp.validate(
        fp.evolve(replace(BOWL, diffusion=0.7), [1], **options), particles
    ).passed


def test_steady_particles_relax_from_the_start_if_they_can():
    problem = replace(BOWL, initial=fp.Point(4))
    steady = fp.steady_state(problem)
    particles = fp.simulate_steady(steady, count=200_000)
    assert steady.relaxation_rate == pytest.approx(1, rel=0.1)
    assert particles.run.start == "initial"
    assert fp.validate(steady, particles).passed
    assert not fp.validate(
        steady, fp.simulate_steady(steady, count=200_000, scheme="euler", step=0.2)
    ).passed


def test_behind_a_high_barrier_they_start_in_the_steady_state_and_must_stay():
    steady = fp.steady_state(fp.Problem(energy="(x^2 - 1)^2 + x/100", diffusion=0.02, domain=LINE))
    particles = fp.simulate_steady(steady, count=100_000)
    assert particles.run.start == "steady"
    assert fp.validate(steady, particles).passed
    assert not fp.validate(
        steady, fp.simulate_steady(steady, count=100_000, scheme="euler", step=0.03)
    ).passed


def test_too_few_particles_or_other_times_are_refused():
    solution = fp.evolve(BOWL, [1])
    with pytest.raises(fp.InputError, match="at least 100"):
        fp.validate(solution, fp.simulate(BOWL, [1], count=10))
    with pytest.raises(fp.InputError, match="not an output time"):
        fp.validate(solution, fp.simulate(BOWL, [np.pi], count=1000))
