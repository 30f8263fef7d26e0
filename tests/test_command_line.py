import re
import shutil
import sys

import meshio
import numpy as np
import pytest
from helpers import MESHES, ROOT, launch, run_case, summary

CASE = {
    "equation": {"energy": "x^2/2", "diffusion": 0.5},
    "domain": {"box": [[-6, 6]]},
    "transient": {"times": [1.0, 4.0]},
    "steady": {},
    "particles": {"count": 100_000},
    "output": {"probes": [[0.0]], "observables": {"<script>[b]": "x > 0"}},
}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    job = run_case(folder, CASE, ranks=2)
    assert job.returncode == 0, job.stderr
    return folder, job


def test_the_summary(finished):
    found, variance = summary(finished[0] / "case.out"), 0.5 * (1 - np.exp(-2))
    assert (found["format"], found["status"], found["ranks"], found["variables"]) == (
        1,
        "ok",
        2,
        ["x"],
    )
    assert {"total", "compile", "transient", "steady", "particles"} <= found["seconds"].keys()
    first = found["transient"][0]
    assert first["covariance"][0] == pytest.approx([variance], rel=1e-4)
    assert first["probes"] == pytest.approx([(2 * np.pi * variance) ** -0.5], rel=1e-3)
    assert first["observables"] == pytest.approx({"<script>[b]": 0.5}, rel=1e-4)
    assert found["steady"]["log_z"] == pytest.approx(np.log(np.pi) / 2)
    assert found["particles"]["transient"][0]["covariance"][0] == pytest.approx(
        [variance], rel=0.02
    )
    assert [test["time"] for test in found["validation"]["tests"]] == [1, 4, None]


def test_a_batch_log_has_plain_lines_from_one_rank(finished):
    job = finished[1]
    assert job.stdout.count("transient: starting") == job.stdout.count("particles agree") == 1
    assert not set("\x1b\r") & set(job.stdout)
    assert not job.stderr


def test_a_terminal_gets_a_progress_bar(tmp_path, finished):
    script = "import pty, sys; pty.spawn(sys.argv[1:])"
    command = "fpsolve", "run", finished[0] / "case.toml"
    job = launch(sys.executable, "-c", script, *command, cwd=tmp_path, env={"TERM": "xterm"})
    assert "\x1b[2K" in job.stdout
    assert "particles agree" in job.stdout


def test_the_report_stands_alone_and_keeps_text_as_text(finished):
    page = (finished[0] / "case.out/report.html").read_text()
    assert "<script" not in page
    assert "&lt;script&gt;[b]" in page
    sources = re.findall(r'(?:src|href)="(.{10})', page)
    assert sources == ["data:image"] * 2


def test_the_histogram_files_add_up(finished):
    masses = np.zeros(2)
    for path in (finished[0] / "case.out/frames").glob("histogram_00001_*.vtu"):
        piece = meshio.read(path)
        lengths = np.ptp(piece.points[piece.cells[0].data, 0], axis=1)
        masses += [lengths @ piece.cell_data[name][0] for name in ("histogram", "density")]
    assert masses == pytest.approx([1, 1], abs=1e-4)


def test_an_earlier_run_is_kept_and_force_removes_only_its_files(finished, tmp_path):
    out = shutil.copytree(finished[0] / "case.out", tmp_path / "case.out")
    mine = [out / "notes.txt", out / "frames/mine.vtu", tmp_path / "outside"]
    for path in mine:
        path.write_text("mine")
    with (out / ".fpsolve-files").open("a") as manifest:
        manifest.write("../outside\nnotes.txt\n")
    before, steady = summary(out), {key: CASE[key] for key in ("equation", "domain", "steady")}
    job = run_case(tmp_path, steady)
    assert (job.returncode, "--force" in job.stderr) == (2, True)
    assert run_case(tmp_path, steady, "--force", "--set", "equation.diffusion=0").returncode == 2
    assert summary(out) == before
    assert run_case(tmp_path, steady, "--force").returncode == 0
    assert "transient" not in summary(out)
    assert [path.read_text() for path in mine] == ["mine"] * 3
    assert not list(out.glob("**/*particles*"))
    assert (out / "density.pvd").read_text() == (out / "steady.pvd").read_text()


def test_a_file_of_the_users_is_never_replaced(tmp_path):
    job = run_case(tmp_path, CASE, "--out", ".", "--force")
    assert (job.returncode, "case.toml was not written by fpsolve" in job.stderr) == (2, True)


@pytest.mark.parametrize(
    ("settings", "code", "status"),
    [
        (["numerics={cells=4, degree=2, adapt=false}"], 3, "tolerance_not_met"),
        (["particles.scheme=euler", "particles.step=0.25"], 4, "validation_failed"),
    ],
)
def test_results_are_written_with_an_honest_status(tmp_path, settings, code, status):
    job = run_case(tmp_path, CASE, *(f"--set={setting}" for setting in settings), ranks=2)
    assert (job.returncode, summary(tmp_path / "case.out")["status"]) == (code, status)


@pytest.mark.parametrize(
    "option",
    [
        "--set=equation.energy=where(x > 1, 1, 0)",
        "--set=domain={mesh='case.toml'}",
        "--set=output.observables.a=sqrt(abs(x - 0.01) - 1e-4)",  # not every rank meets this
        "--set=particles.step=100",
        "--memory=lots",
        "--frobnicate",
    ],
)
def test_bad_input_is_one_message_and_status_2_on_every_rank(tmp_path, option):
    run_case(tmp_path, CASE, "--help")
    script = 'fpsolve run case.toml --set "equation.energy=50*x^2" "$0"; echo "status $?"'
    job = launch("sh", "-c", script, option, ranks=3, cwd=tmp_path)
    assert job.stdout.count("status 2") == 3
    assert len(re.findall("^(case.toml: |Error)", job.stderr, re.MULTILINE)) == 1
    assert "Traceback" not in job.stderr
    assert not (tmp_path / "case.out").exists()


def test_examples_are_listed_copied_and_never_overwrite(tmp_path):
    assert "demo " in launch("fpsolve", "example").stdout
    assert launch("fpsolve", "example", "demo", cwd=tmp_path).returncode == 0
    assert (tmp_path / "peanut.msh").read_bytes() == (MESHES / "peanut.msh").read_bytes()
    assert "399 curved triangles" in launch("fpsolve", "check", "demo.toml", cwd=tmp_path).stdout
    (tmp_path / "demo.toml").write_text("edited")
    assert launch("fpsolve", "example", "demo", cwd=tmp_path).returncode == 2
    assert (tmp_path / "demo.toml").read_text() == "edited"


@pytest.mark.parametrize(
    ("name", "log_z", "error"),
    [
        ("demo", -0.18491855, 1e-4),
        ("double_well", -0.41380538, 1e-4),
        ("noisy_descent", np.log(np.pi) / 2, 1e-4),
        # The integral of exp(-2 z) between true spheres, which the mesh follows closely.
        (
            "shell",
            np.log(np.pi / 2 * (2 * np.cosh(2) - np.sinh(2) - 0.8 * np.cosh(0.8) + np.sinh(0.8))),
            2e-3,
        ),
    ],
)
def test_each_example_runs(tmp_path, name, log_z, error):
    case = ROOT / f"fpsolve/examples/{name}.toml"
    fewer = ["--set=particles.count=10000"] * (name in ("demo", "shell"))
    job = launch("fpsolve", "run", case, *fewer, ranks=2, cwd=tmp_path)
    assert job.returncode == 0, job.stdout + job.stderr
    assert summary(tmp_path / f"{name}.out")["steady"]["log_z"] == pytest.approx(log_z, abs=error)


def test_info():
    text = launch("fpsolve", "info", ranks=2).stdout
    assert re.findall(r"^ranks +(\d)", text, re.MULTILINE) == ["2"]


def test_a_wheel_works_away_from_the_sources(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for folder in ("fpsolve", "meshes"):
        shutil.copytree(ROOT / folder, source / folder, True, shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, source)
    options = "--no-deps", "--no-build-isolation", "--no-index", "--target", site
    job = launch(sys.executable, "-m", "pip", "install", *options, source)
    assert job.returncode == 0, job.stderr
    shutil.rmtree(source)
    elsewhere = {"cwd": tmp_path, "env": {"PYTHONPATH": str(site)}}
    where = launch(sys.executable, "-c", "import fpsolve; print(fpsolve.__file__)", **elsewhere)
    assert where.stdout.startswith(str(site))
    assert launch(site / "bin/fpsolve", "example", "demo", **elsewhere).returncode == 0
    few = "--set=particles={count=1000, step=0.01}"
    assert launch(site / "bin/fpsolve", "run", "demo.toml", few, **elsewhere).returncode == 0


def test_force_does_not_replace_the_case_that_is_run(finished):
    job = launch("fpsolve", "run", "case.out/case.toml", "--force", cwd=finished[0])
    assert (job.returncode, "would replace" in job.stderr) == (2, True)
