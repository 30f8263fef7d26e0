import numpy as np
import pytest
from helpers import MESHES
from mpi4py import MPI

import fpsolve as fp
from fpsolve.batch.case import Case
from fpsolve.batch.describe import describe

CLEAN = """\
[parameters]
lambda = 2
half = "lambda/4"

[equation]
energy = "lambda*x^2 + abs(y)"
diffusion = "half"

[domain]
box = [[-1, 1], ["-pi", "2*pi"]]

[transient]
times = [0.5, 1]
"""


def read(folder, *settings, text=CLEAN):
    (folder / "case.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return Case.read(folder / "case.toml", settings, MPI.COMM_SELF)


def test_check_shows_what_was_understood(tmp_path):
    text = describe(read(tmp_path), symbolic=True)
    for part in ("-4*x", "-sign(y)", "0.5", "[-3.14159, 6.28319]", "y_max", "point mass at (0, 0)"):
        assert part in text
    mesh = f"domain={{mesh='{MESHES / 'annulus.msh'}'}}"
    text = describe(read(tmp_path, mesh, "initial.density=1 + x"), symbolic=False)
    assert "204 curved triangles" in text
    assert "inner (" in text


def test_a_file_from_windows_is_the_same(tmp_path):
    saved = b"\xef\xbb\xbf" + CLEAN.replace("\n", "\r\n\r\n").encode()
    assert read(tmp_path, text=saved).text == read(tmp_path).text


def test_settings_and_frames(tmp_path):
    case = read(
        tmp_path, "equation.energy=x^2 + y^2", "transient={end=2, frames=4}", "particles.count=1e3"
    )
    assert case.tasks.times == pytest.approx([0.5, 1, 1.5, 2])
    assert case.tasks.setting.equation.energy(np.array([1.0, 2.0])) == 5
    assert case.tasks.particles[0].count == 1000
    assert read(tmp_path, text=case.text).text == case.text


def test_the_start_is_checked_only_if_it_is_used(tmp_path):
    text = f"[equation]\ndiffusion = 1\n[domain]\nmesh = '{MESHES / 'annulus.msh'}'\n[steady]\n"
    assert read(tmp_path, "particles.count=1000", text=text).tasks.times is None
    with pytest.raises(fp.InputError, match="initial: the default start"):
        read(tmp_path, "transient.times=[1]", text=text)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("equation.difusion=1", 'equation.difusion: unknown key. Did you mean "diffusion"'),
        ("Steady={}", 'Did you mean "steady"'),
        ("equation.tolerance=1", "belongs under [numerics]"),
        ("equation.temperature=300", "kT"),
        ("equation={}", "equation.diffusion: it is missing"),
        ("steady=true", "steady: expected a table"),
        ("equation.diffusion=0", "equation.diffusion: it must be above zero"),
        ("equation.diffusion=nan", "equation.diffusion: expected a finite"),
        ("equation.diffusion=true", "equation.diffusion: expected a number"),
        ("equation.diffusion=1 + w", "equation.diffusion: unknown name"),
        ("equation.variables=['x']", "2 name(s)"),
        ("equation.variables=['x', 'x']", "a second variable"),
        ("equation.variables=['x', 't']", "is time"),
        ("parameters.x=1", "or a parameter"),
        ("parameters.a-b=1", "could not use the name"),
        ("domain.box=[-1, 1]", "domain.box: expected [lower, upper]"),
        ("domain.box=[[1, -1], [0, 1]]", "lower end first"),
        ("domain.box=[]", "one axis or more"),
        ("domain={product=[{boxx=1}]}", 'Did you mean "box"'),
        ("domain={product=[3]}", "expected a factor"),
        ("domain={product=[]}", "expected meshes"),
        ("posterior={}", "needs a [model]"),
        ("model={support={a=[0, 1]}}", "takes the place of [equation]"),
        ("domain.mesh=a.msh", "one of box, mesh and product"),
        ("domain={mesh='absent.msh'}", "absent.msh"),
        ("initial.point=[5, 0]", "outside the domain"),
        ("initial.point=[0]", "initial.point: expected 2"),
        ("initial.mean=[0, 0]", "mean with std or covariance"),
        ("initial={mean=[0, 0], std=-1}", "initial.std"),
        ("initial={mean=[0, 0], covariance=[[1, 2], [2, 1]]}", "positive definite"),
        ("initial={mean=[900, 0], std=1}", "no mass"),
        ("initial.density=x", "initial.density: it is negative"),
        ("initial.density=0", "no mass"),
        ("transient.times=[]", "transient.times"),
        ("transient.times=[1, 1]", "must rise"),
        ("transient.times=[0, 1]", "no density at time 0"),
        ("transient.end=1", "give times, or else end"),
        ("transient={end=1, frames=1e9}", "transient.frames"),
        ("particles.count=1.5", "particles.count"),
        ("particles.count=1e12", "GiB"),
        ("particles.seed=-1", "particles.seed"),
        ("particles.scheme=Euler", 'Did you mean "euler"'),
        ("particles.step=0", "particles.step"),
        ("numerics.tolerance=0", "numerics.tolerance"),
        ("numerics.degree=99", "numerics.degree"),
        ("numerics.cells=[4]", "numerics.cells"),
        ("numerics.adapt=yes", "numerics.adapt"),
        ("output.probes=[0, 0]", "output.probes"),
        ("output.observables.a=log(x)", "output.observables.a: it is not finite"),
        ("equation.energy.a=1", "energy is not a table"),
        ("diffusion", "--set"),
    ],
)
def test_bad_input_is_named(tmp_path, setting, message):
    with pytest.raises(fp.InputError) as refusal:
        read(tmp_path, setting)
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("energy = x^2", "line 1"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN.split("[tr")[0], "no task"),
    ],
)
def test_bad_files_are_named(tmp_path, text, message):
    with pytest.raises(fp.InputError, match=message):
        read(tmp_path, text=text)
