import math
import re

import numba
import numpy as np
import pytest
from llvmlite.binding import get_host_cpu_features
from scipy import stats

from fpsolve.particles import vectormath
from fpsolve.particles.philox import BLOCK, fill_normals, normal_pair, philox, uniforms


@pytest.mark.parametrize(
    ("counter", "key", "answer"),
    [  # Philox4x32-10's known answers, from Random123
        ("0 0 0 0", "0 0", "6627e8d5 e169c58d bc57ac4c 9b00dbd8"),
        ("ffffffff " * 4, "ffffffff " * 2, "408f276d 41c83b0e a20bc7c6 6d5451fd"),
        (
            "243f6a88 85a308d3 13198a2e 03707344",
            "a4093822 299f31d0",
            "d16cfe09 94fdcceb 5001e420 24126ea1",
        ),
    ],
)
def test_known_answers(counter, key, answer):
    def halves(words):
        return np.array([int(word, 16) for word in words.split()], "<u4").view("<u8")

    assert list(philox(*halves(counter), *halves(key))) == halves(answer).tolist()


def normals(blocks, draw=0, seed=0):
    out, words = np.empty((blocks, 4 * BLOCK), np.float32), np.empty(4 * BLOCK, np.uint32)
    for block in range(blocks):
        fill_normals(out[block], words, block * BLOCK + np.arange(BLOCK), draw, seed)
    return out.reshape(blocks, 4, BLOCK).swapaxes(0, 1).reshape(4, -1).astype(float)


def test_the_law_and_its_tails():
    edges = np.array([-np.inf, *np.arange(-5, 5.1, 0.25), np.inf])
    counts = sum(np.histogram(normals(10_000, draw), edges)[0] for draw in range(10))
    expected = counts.sum() * np.diff(stats.norm.cdf(edges))
    assert counts.sum() > 1e8
    assert stats.chisquare(counts, expected).pvalue > 1e-3
    for beyond in (1, 3, 5):  # 5, 4.5 and 4 standard deviations
        seen, mean = (each[:beyond].sum() + each[-beyond:].sum() for each in (counts, expected))
        assert abs(seen - mean) < 4 * np.sqrt(mean)


def test_the_transform_is_right_to_single_precision_out_to_its_last_value():
    for radius_bits in (0, 1, 12345, 2**31, 2**39, 2**40 - 2**35):
        for angle_bits in (0, 2**21, 5_000_000, 2**23, 13_000_000, 2**24 - 1):
            radius = math.sqrt(-2 * math.log((radius_bits + 0.5) / 2**40))
            angle = 2 * math.pi * ((angle_bits + 0.5) / 2**24 - 1 / 8)
            found = normal_pair(np.uint64(radius_bits << 24 | angle_bits))
            assert found == pytest.approx(
                (radius * math.cos(angle), radius * math.sin(angle)), abs=1e-6
            )
    assert math.hypot(*normal_pair(np.uint64(0))) > 7.5
    assert math.hypot(*normal_pair(np.uint64(2**64 - 1))) < 1e-5


def test_rounding_leaves_the_variance_right():
    squares = numba.vectorize(["f8(u8)"])(lambda b: normal_pair(b)[0] ** 2 + normal_pair(b)[1] ** 2)
    bits = np.random.default_rng(0).integers(2**64, size=10**6, dtype=np.uint64)
    exact = -2 * np.log(((bits >> 24) + 0.5) / 2**40)
    assert squares(bits).sum() == pytest.approx(exact.sum(), rel=1e-7)


def test_slots_draws_seeds_and_neighbours_are_independent():
    first = normals(1000)
    rows = np.vstack(
        [first, normals(1000, draw=1), normals(1000, seed=1), np.roll(first, 1, axis=1)]
    )
    for values in (rows, rows**2):
        assert np.abs(np.corrcoef(values) - np.eye(16)).max() < 4.5 / np.sqrt(rows.shape[1])
    assert stats.kstest(uniforms(np.arange(50_000), 3, 4, 0).ravel(), "uniform").pvalue > 1e-3


@pytest.mark.parametrize("name", ["exp", "log", "sin", "cos", "tanh", "cosh"])
def test_polynomial_functions_match_libm(name):
    inner = getattr(vectormath, name)
    ours = numba.vectorize(["f8(f8)"])(lambda x: inner(x))
    x = np.random.default_rng(0).uniform(-1, 1, 20_000) * np.geomspace(1e-9, 700, 20_000)
    x = (
        np.append(np.exp(x), [0, -1, 1e-320, np.inf])
        if name == "log"
        else np.append(x, [0, 1e3, -1e3])
    )
    x = np.append(x, np.nan)
    with np.errstate(all="ignore"):
        found, exact = ours(x), getattr(np, name)(x)
    # A sine's argument is only known to its own rounding.
    np.testing.assert_allclose(found, exact, rtol=2e-14, atol=3e-13 * (name in ("sin", "cos")))


@pytest.mark.skipif(not get_host_cpu_features().get("avx512f"), reason="needs AVX-512")
def test_loops_fill_the_widest_registers():
    @numba.njit
    def square(x):
        vectormath.use_widest_vectors()
        for i in range(len(x)):
            x[i] *= x[i]

    square(np.ones(BLOCK))
    assert re.search(r"vmulpd.*zmm", square.inspect_asm(square.signatures[0]))
