"""Stopping and resuming, at every chance that a run has."""

import errno
import json
import sys
from collections import Counter
from pathlib import Path

import meshio
import numpy as np
import pytest
from batch_cases import CASES, assert_same_results, run_here, write_case
from helpers import ROOT, launch, summary

import fpsolve as fp
from fpsolve.batch.signals import parse_duration
from fpsolve.learning.experiment import Experiment
from fpsolve.particles.dynamics import Dynamics
from fpsolve.solvers.course import Course
from fpsolve.solvers.frames import Frame
from fpsolve.spaces.stored import fingerprint


@pytest.fixture
def work(monkeypatch):
    """Counts each frame of each solve, the steps of the 700 particles, and the replicates."""
    counts, step, add, draw = Counter(), Dynamics._step, Course.add, Experiment.run

    def counted_step(self, swarm, begin, leg, merged):
        counts["steps"] += (leg.steps - leg.done) * (swarm.count == 700 and swarm.seed == 5)
        step(self, swarm, begin, leg, merged)

    def counted_add(self, found):
        if isinstance(found, Frame):
            counts[self.lookout.space.size, self.role, len(self.frames)] += 1
        add(self, found)

    def named(self, *role):
        self.role = role
        keep(self, *role)

    def counted_draw(self, nodes, seed, batch):
        counts["batches"] += batch > 0  # the first also chooses the rule
        return draw(self, nodes, seed, batch)

    monkeypatch.setattr(Dynamics, "_step", counted_step)
    keep = Course.keep
    monkeypatch.setattr(Course, "add", counted_add)
    monkeypatch.setattr(Course, "keep", named)
    monkeypatch.setattr(Experiment, "run", counted_draw)
    # Many strides, which no clock decides.
    monkeypatch.setattr("fpsolve.particles.swarm.FIRST_STRIDE", 0)
    monkeypatch.setattr("fpsolve.particles.dynamics.next_stride", lambda *_: 100)
    return counts


@pytest.mark.parametrize("name", CASES)
def test_a_run_that_is_stopped_again_and_again_repeats_nothing(tmp_path, work, name):
    case, out = write_case(tmp_path, name), tmp_path / "broken"
    wanted, once, written = run_here(case, tmp_path / "whole"), Counter(work), {}
    work.clear()
    # A Krylov space or a round is lost at a stop, so each run gets a few more chances.
    for chance in 2 + np.arange(60) ** 2 // 2:
        found = run_here(case, out, stop_at=chance, resume=True)
        for file in out.glob("frames/*"):
            assert written.setdefault(file, file.stat().st_mtime_ns) == file.stat().st_mtime_ns
        if found["status"] != "interrupted":
            break
        assert summary(out)["status"] == "interrupted"
    assert len(found["runs"]) >= 3
    assert all(work.pop(kind, 0) == once[kind] for kind in ("steps", "batches"))
    assert set(work.values()) == ({1} if "transient" in found else set())
    assert_same_results(found, wanted, CASES[name].get("numerics", {}).get("tolerance", 1e-4))
    files = sorted(file.name for file in (tmp_path / "whole/frames").iterdir())
    assert sorted(file.name for file in written) == files
    for file in (each for each in files if "particles" in each or "exits" in each):
        assert (out / "frames" / file).read_bytes() == (
            tmp_path / "whole/frames" / file
        ).read_bytes()
    assert run_here(case, out, stop_at=1, resume=True) == found


SCRIPT = """
import sys
from pathlib import Path
from mpi4py import MPI
from batch_cases import CASES, assert_same_results, run_here
from helpers import summary
import fpsolve as fp

world = MPI.COMM_WORLD
for name in sys.argv[1:]:
    case, out = Path(f"{name}.toml"), Path(f"{name}.broken")
    for turn in range(40):
        ranks = (3, 1, 2)[turn % 3]
        group = MPI.Intracomm(world.Split(world.rank < ranks))
        if world.rank < ranks:
            found = run_here(case, out, 2 + 2 * turn**2, group, resume=True)
        found = world.bcast(found)
        if found["status"] != "interrupted":
            break
    assert len({run["ranks"] for run in found["runs"]}) > 1
    assert_same_results(found, summary(Path(f"{name}.whole")), 1e-3)
    if "transient" in found:
        last, probes = fp.load(out).transient[-1], CASES[name].get("output", {}).get("probes", [])
        assert abs(last.mean - found["transient"][-1]["mean"]).max() < 1e-12
        assert abs(last(probes) - found["transient"][-1]["probes"]).max(initial=0) < 1e-12
"""


@pytest.mark.crowded
def test_each_part_may_run_on_another_number_of_ranks(tmp_path):
    names = "driven", "switched", "cycling", "curved", "product"
    for name in names:
        run_here(write_case(tmp_path, name), tmp_path / f"{name}.whole")
    command = sys.executable, "-m", "mpi4py", "-c", SCRIPT, *names
    job = launch(*command, ranks=3, cwd=tmp_path, env={"PYTHONPATH": f"{ROOT}:{ROOT / 'tests'}"})
    assert job.returncode == 0, job.stderr


def test_a_changed_case_or_file_is_refused_and_a_moved_one_is_not(tmp_path):
    (tmp_path / "here").mkdir()
    case, out = write_case(tmp_path / "here", "curved"), tmp_path / "out"
    assert run_here(case, out, stop_at=3)["status"] == "interrupted"
    with pytest.raises(fp.InputError, match="--resume or --force"):
        run_here(case, out)
    with pytest.raises(fp.InputError, match=r"equation.diffusion was 1.0, and is now 2.0"):
        run_here(case, out, resume=True, settings=("equation.diffusion=2",))
    case = (tmp_path / "here").rename(tmp_path / "there") / case.name
    case.write_text("# a remark\n" + case.read_text())
    found = run_here(case, out, resume=True, settings=("equation.diffusion=1.0",))
    assert (found["status"], len(found["runs"])) == ("ok", 2)
    with case.with_name("sector.msh").open("a") as mesh:
        mesh.write("\n")
    with pytest.raises(fp.InputError, match=r"the file sector.msh of domain.mesh has changed"):
        run_here(case, out, resume=True)
    assert summary(out) == found
    assert len(run_here(case, out, resume=True, force=True)["runs"]) == 1
    assert len([*out.glob("stored/inputs/*")]) == 1


def test_the_heavy_data_of_an_xdmf_mesh_count_as_input(tmp_path):
    def save(length):
        points = length * np.array([[0, 0], [1, 0], [0, 1.0]])
        meshio.write(tmp_path / "m.xdmf", meshio.Mesh(points, [("triangle", [[0, 1, 2]])]))

    case, out = tmp_path / "case.toml", tmp_path / "out"
    case.write_text('[equation]\ndiffusion = 1\n[domain]\nmesh = "m.xdmf"\n[steady]\n')
    save(1)
    assert [Path(each["file"]).name for each in run_here(case, out)["inputs"]] == ["m.xdmf", "m.h5"]
    save(2)
    with pytest.raises(fp.InputError, match="has changed"):
        run_here(case, out, resume=True)
    assert fp.load(out).steady([[0.2, 0.2], [0.8, 0.8]]) == pytest.approx([2, 0])


def test_a_disk_that_is_full_at_any_write_loses_nothing(tmp_path, monkeypatch):
    case, out = write_case(tmp_path, "cycling"), tmp_path / "out"
    wanted, left, failures = run_here(case, tmp_path / "whole"), [0], 0

    def cut_short(path, target):
        """Every file is written under another name first."""
        left[0] -= 1
        if not left[0] and path.suffix == ".part":
            path.write_bytes(path.read_bytes()[:10])
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(path, target)

    replace = Path.replace
    monkeypatch.setattr(Path, "replace", cut_short)
    while True:
        left[0] = 2 + failures // 2
        try:
            found = run_here(case, out, resume=True)
            break
        except OSError:
            failures += 1
        assert json.loads((out / "summary.json").read_text())["format"] == 1
        assert all(len(meshio.read(file).points) for file in out.glob("frames/*.vtu"))
    assert failures > 10
    assert_same_results(found, wanted, 1e-9)
    assert not [*out.glob("**/*.part")]


@pytest.mark.parametrize("stop_at", [None, 8])
def test_a_forced_run_that_is_refused_late_leaves_the_earlier_one(tmp_path, stop_at):
    case, out = write_case(tmp_path, "switched"), tmp_path / "out"
    run_here(case, out, stop_at)
    files = {file: file.read_bytes() for file in out.glob("**/*.*")}
    blow_up = "equation.drift=['-x^3']", "domain={box=[[-inf, inf]]}", "particles.step=1"
    with pytest.raises(fp.InputError, match="shorter step"):
        run_here(case, out, force=True, settings=(*blow_up, "transient.times=[100]"))
    assert {file: file.read_bytes() for file in out.glob("**/*.*")} == files


def test_walls_in_another_order_are_another_case(tmp_path):
    case, out = write_case(tmp_path, "driven"), tmp_path / "out"
    walls = ["x_min={kind='absorbing'}", "x_max={kind='absorbing'}"]
    run_here(case, out, 1, settings=(f"boundary={{{','.join(walls)}}}",))
    with pytest.raises(fp.InputError, match="the order of boundary"):
        run_here(case, out, resume=True, settings=(f"boundary={{{','.join(walls[::-1])}}}",))


def test_a_wider_box_is_another_space():
    problems = (fp.Problem(diffusion=1, domain=fp.Box([(-a, a)])) for a in (1, 2, 2))
    marks = [fingerprint(fp.steady_state(each, cells=4, degree=2).space) for each in problems]
    assert marks[0] != marks[1] == marks[2]


def test_no_old_swarm_stays_on_the_disk(tmp_path):
    case, settings = write_case(tmp_path, "switched"), ("particles={count=50000, step=0.05}",)
    sizes = []
    for interval in (1e9, 0.0):
        run_here(case, tmp_path / "out", settings=settings, interval=interval, force=True)
        sizes.append(sum(file.stat().st_size for file in tmp_path.glob("out/stored/*")))
    assert sizes[1] < 1.5 * sizes[0]


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("02:00:00", 7200), ("1-00:00:01", 86401), ("48:00:00", 172800), ("5:30", 330), ("90M", 5400)],
)
def test_durations(text, seconds):
    assert parse_duration(text, "--walltime") == seconds


@pytest.mark.parametrize("text", ["120", "1-12:00", "-5s", "", "soon"])
def test_an_ambiguous_duration_is_refused(text):
    with pytest.raises(fp.InputError, match="--walltime"):
        parse_duration(text, "--walltime")
