import csv
import json
import re
from unittest.mock import patch

import pytest
import tomli_w
from helpers import launch
from mpi4py import MPI

import fpsolve as fp
from fpsolve.batch.grid import Grid, parse_shard
from fpsolve.batch.request import Request
from fpsolve.batch.sweep import run_sweep

CASE = {
    "equation": {"energy": "x^2/2", "diffusion": 1},
    "domain": {"box": [[-8, 8]]},
    "steady": {},
    "output": {"observables": {"<b>$x,\n$": "x^2"}},
}


def sweep(folder, *options, ranks=None):
    (folder / "case.toml").write_text(tomli_w.dumps(CASE))
    return launch("fpsolve", "sweep", "case.toml", *options, ranks=ranks, cwd=folder)


def table(folder):
    with (folder / "case.out/sweep.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def test_groups_of_ranks_survive_a_member_and_keep_text_as_text(tmp_path):
    energies = "+x^2/2", "max(x^2, 0)", "=<script>"
    options = "--vary=equation.diffusion=0.5,0.25", f"--vary=equation.energy={','.join(energies)}"
    job = sweep(tmp_path, *options, "--ranks-each=2", ranks=4)
    assert job.returncode == 2, job.stderr
    rows = table(tmp_path)
    assert [row["status"] for row in rows] == ["ok", "ok", "refused"] * 2
    assert [row["equation.energy"] for row in rows[:3]] == ["'+x^2/2", "max(x^2, 0)", "'=<script>"]
    assert "equation.energy" in rows[2]["message"]
    variances = [float(row["steady.observables.<b>$x,\n$"] or 0) for row in rows]
    assert variances == pytest.approx([0.5, 0.25, 0, 0.25, 0.125, 0], rel=1e-4)
    out = tmp_path / "case.out"
    assert not re.search("<script|<b>", (out / "report.html").read_text())
    assert (out / "sweep.png").read_bytes().startswith(b"\x89PNG")
    member = fp.load(out / rows[4]["folder"])
    assert (member.summary["ranks"], member.steady.covariance[0, 0]) == (
        2,
        pytest.approx(0.125, 1e-3),
    )


@pytest.fixture
def here(tmp_path, capsys):
    """A sweep in this process. It gives the status, and the members in the order of their runs."""
    case = tmp_path / "case.toml"
    case.write_text(tomli_w.dumps(CASE))

    def run(values, shard="0/1", key="equation.diffusion", **options):
        request = Request(case, tmp_path / "case.out", **options)
        with patch("fpsolve.output.report.report", lambda *_: ""):
            status = run_sweep(request, [f"{key}={values}"], None, shard, MPI.COMM_SELF)
        return status, "".join(re.findall(r"member (\d)", capsys.readouterr().out))

    return run


def statuses(folder):
    return [row["status"] for row in table(folder)]


def test_shards_resume_and_refuse_another_grid(tmp_path, here):
    assert here("1,0.5,0.25", "1/2") == (0, "1")
    assert statuses(tmp_path) == ["waiting", "ok", "waiting"]
    done = tmp_path / "case.out/members/0001/summary.json"
    before = done.read_text()
    with pytest.raises(fp.InputError, match="--resume"):
        here("1,0.5,0.25")
    with pytest.raises(fp.InputError, match="values of --vary"):
        here("1,0.5", resume=True)
    # As if member 0 had taken the job down.
    note = json.loads(done.parent.with_suffix(".json").read_text())
    note |= {"status": "interrupted", "deaths": 1}
    (tmp_path / "case.out/members/0000.json").write_text(json.dumps(note))
    assert here("1,0.5,0.25", resume=True) == (0, "201")
    assert statuses(tmp_path) == ["ok"] * 3
    assert done.read_text() == before


def test_a_forced_sweep_that_is_stopped_shows_nothing_old_and_resumes(tmp_path, here):
    assert here("1,-1") == (2, "01")
    with patch("fpsolve.batch.sweep.must_stop", lambda: True):
        assert here("0.5,0.25", force=True) == (75, "")
    assert statuses(tmp_path) == ["waiting"] * 2
    assert here("0.5,0.25", resume=True) == (0, "01")
    variances = [float(row["steady.covariance.0.0"]) for row in table(tmp_path)]
    assert variances == pytest.approx([0.5, 0.25], rel=1e-4)


def test_an_edit_while_it_runs_changes_nothing(tmp_path, here):
    with patch("fpsolve.batch.sweep.must_stop", lambda: (tmp_path / "case.toml").write_text("")):
        assert here("1,0.5") == (0, "01")


@pytest.mark.parametrize(
    ("key", "settings"),
    [("equation.difusion", ()), ("equation.diffusion", ("equation.energy=x^",))],
)
def test_a_fault_of_every_member_writes_nothing(tmp_path, here, key, settings):
    with pytest.raises(fp.InputError, match="equation"):
        here("1,2", key=key, settings=settings)
    assert not (tmp_path / "case.out").exists()


def test_values_split_at_bare_commas():
    grid = Grid.parse(['a=[1, 2], "x,y" ,min(1,2)', "b = 3"])
    assert grid.axes == {"a": ["[1, 2]", '"x,y"', "min(1,2)"], "b": ["3"]}
    many = ",".join("1" * 101)
    for bad in (["a"], ["a=1,,2"], ["=1"], ["a=1", "a=2"], [f"a={many}", f"b={many}"]):
        with pytest.raises(fp.InputError, match="--vary"):
            Grid.parse(bad)
    with pytest.raises(fp.InputError, match="--shard"):
        parse_shard("2/2")
