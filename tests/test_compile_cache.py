"""Compiled code is shared safely, whatever happens to the jobs and the files."""

import errno
import fcntl
import os
import resource
import sys
import tempfile
from pathlib import Path
from types import ModuleType

import numba
import pytest
from helpers import ROOT, launch
from numba.core import event

import fpsolve as fp
from fpsolve.compiling import store

PARTS = """
from typing import NamedTuple
import numba
SHIFT = 1
UNUSED = 1
class Pair(NamedTuple):
    a: float
    b: float
@numba.njit(fastmath=False)
def inner(x):
    return 2 * x + SHIFT
"""
KERNEL = """
import tiny_parts
from fpsolve.compiling.jit import cached
@cached()
def outer(pair):
    return tiny_parts.inner(pair.a)
"""
CROWD = """
import os, signal, sys, time
from numba.core import event
from fpsolve.compiling.jit import cached

@cached()
def double(x):
    return 2 * x

class Slow(event.Listener):
    def on_start(self, found):
        if found.data["dispatcher"] is double:
            os.write(1, b"compiling\\n")
            time.sleep(0.5)
            try:
                os.unlink("doomed")
                os.kill(os.getpid(), signal.SIGKILL)
            except FileNotFoundError:
                pass

    def on_end(self, found):
        pass

double(1j)  # numba's start-up, once for all
event.register("numba:compile", Slow())
for n in range(16):
    if os.fork() == 0:
        x = 3 if n % 2 else 0.25
        os.write(1, f"{double(x)}\\n".encode())
        os._exit(0)
for n in range(16):
    os.wait()
"""
NAMES = """
from fpsolve.compiling.jit import _Cache
from fpsolve.learning import mixture, volume_charts
from fpsolve.meshing import buckets, locate
from fpsolve.particles import reflection, stepping
for module in mixture, volume_charts, buckets, locate, reflection, stepping:
    for each in vars(module).values():
        if isinstance(getattr(each, "_cache", None), _Cache):
            print(each.__name__, each._cache._name((), each.targetctx.codegen()))
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path / "home/fpsolve"


@pytest.fixture
def start(monkeypatch):
    """Loads a kernel anew, as a new job would. Gives its result, and whether it was compiled."""

    def job(parts=PARTS):
        for name, source in ("tiny_parts", parts), ("tiny_kernel", KERNEL):
            monkeypatch.setitem(sys.modules, name, ModuleType(name))
            exec(source, vars(sys.modules[name]))
        outer = sys.modules["tiny_kernel"].outer
        return outer(sys.modules["tiny_parts"].Pair(a=3.0, b=5.0)), not outer.stats.cache_hits

    return job


def test_only_an_edit_that_reaches_a_kernel_compiles_it_again(start):
    assert start() == (7, True)
    assert start("# A remark\n" + PARTS.replace("UNUSED = 1", "UNUSED = 2")) == (7, False)
    assert start(PARTS.replace("SHIFT = 1", "SHIFT = 2")) == (8, True)
    assert start(PARTS.replace("2 * x", "3 * x")) == (10, True)
    assert start(PARTS.replace("fastmath=False", "fastmath=True")) == (7, True)
    assert start(PARTS.replace("a: float\n    b:", "b: float\n    a:")) == (7, True)
    assert start() == (7, False)


def test_a_damaged_file_is_replaced(start, cache):
    start()
    (entry,) = cache.iterdir()
    whole = entry.read_bytes()
    for damaged in b"", whole[:-100], whole[:1000] + bytes(1000) + whole[2000:]:
        entry.write_bytes(damaged)
        assert start() == (7, True)
    assert start() == (7, False)


def test_a_full_disk_leaves_nothing_behind(cache):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with store.turn("entry"):
            store.write("entry", bytes(1000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not [path for path in cache.parents[1].rglob("*") if path.is_file()]


def test_temporary_files_stand_in_for_the_home_if_they_are_private(start, tmp_path):
    (tmp_path / "home").touch()  # unlike a folder's mode, this stops root too
    assert [start(), start()] == [(7, True), (7, False)]
    (tmp_path / f"fpsolve-{os.getuid()}").chmod(0o777)
    assert start() == (7, True)


def test_a_file_system_with_no_locks(start, cache, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "lockf", refuse)
    assert [start(), start()] == [(7, True), (7, False)]
    assert len(list(cache.iterdir())) == 1


@pytest.mark.parametrize("holder", ["is suspended", "could not save"])
def test_nobody_waits_for_ever(cache, monkeypatch, holder):
    tries = []

    def taken(*_):
        tries.append(1)
        assert len(tries) < (20 if holder == "is suspended" else 2)
        if holder == "could not save":
            (cache / "entry.lock").unlink()
        raise BlockingIOError(errno.EAGAIN, "Resource temporarily unavailable")

    monkeypatch.setattr(fcntl, "lockf", taken)
    monkeypatch.setattr(store, "PATIENCE", 0.2)
    with store.turn("entry"):
        assert tries


def test_a_failed_compile_gives_up_its_turn(start, cache):
    with pytest.raises(numba.TypingError):
        start(PARTS.replace("2 * x", "x.missing"))
    assert not list(cache.iterdir())


def test_sixteen_jobs_compile_each_signature_once_though_the_first_is_killed(tmp_path):
    (tmp_path / "doomed").touch()
    job = launch(sys.executable, "-c", CROWD, cwd=tmp_path, timeout=100)
    lines = job.stdout.split()
    assert lines.count("compiling") == 3, job.stderr
    assert sorted(map(lines.count, ("6", "0.5"))) == [7, 8]


def test_our_kernels_have_one_name_in_every_process_and_another_on_another_processor():
    settings = {"PYTHONHASHSEED": "1"}, {"PYTHONHASHSEED": "2"}, {"NUMBA_CPU_NAME": "generic"}
    first, second, other = (
        set(launch(sys.executable, "-c", NAMES, env=each).stdout.splitlines()) for each in settings
    )
    assert len(first) == len(other) > 10
    assert first == second
    assert not first & other


def test_a_users_numba_code_keeps_its_own_cache(start, tmp_path, monkeypatch):
    start()
    (tmp_path / "theirs.py").write_text("import numba\nf = numba.njit(cache=True)(lambda: 1)")
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.syspath_prepend(tmp_path)
    assert Path(__import__("theirs").f.stats.cache_path) == tmp_path / "__pycache__"


def test_no_kernel_uses_numbas_cache():
    users = [path.name for path in ROOT.glob("fpsolve/**/*.py") if "cache=True" in path.read_text()]
    assert users == ["jit.py"]  # in its docstring


def test_changed_numbers_compile_nothing():
    def solve(tilt, diffusion, times):
        problem = fp.Problem(
            energy=f"(x^2 - 1)^2 + {tilt + 0.1}*y^2 + tilt*x",
            parameters={"tilt": tilt},
            diffusion=diffusion,
            domain=fp.Box([(-3, 3), (-2, 2 + tilt)]),
            initial=fp.Gaussian([tilt, 0], 0.3),
        )
        fp.validate(
            fp.evolve(problem, times, tolerance=1e-2), fp.simulate(problem, times, count=500)
        )

    solve(0.3, 0.4, [0.1])
    with event.install_recorder("numba:compiler_lock") as recorder:
        solve(1, 0.25, [0.05, 0.2])
    assert not recorder.buffer
