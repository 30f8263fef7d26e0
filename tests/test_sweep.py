import csv
import json
import re

import pytest
import tomli_w
from helpers import launch

import fpsolve as fp
from fpsolve.batch.grid import Grid, parse_shard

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


def test_shards_resume_and_refuse_another_grid(tmp_path):
    vary = "--vary=equation.diffusion=1,0.5,0.25"
    assert sweep(tmp_path, vary, "--walltime=0s").returncode == 75
    assert sweep(tmp_path, vary, "--shard=1/2").returncode == 0
    assert [row["status"] for row in table(tmp_path)] == ["waiting", "ok", "waiting"]
    done = tmp_path / "case.out/members/0001/summary.json"
    before = done.read_text()
    for options, cause in ([vary], "--resume"), ([vary + ",2", "--resume"], "values of --vary"):
        job = sweep(tmp_path, *options)
        assert (job.returncode, cause in job.stderr) == (2, True)
    # As if member 0 had taken the job down.
    (tmp_path / "case.out/members/0000.json").write_text(json.dumps({"deaths": 1}))
    job = sweep(tmp_path, vary, "--resume")
    assert (job.returncode, re.findall(r"member (\d)", job.stdout)) == (0, [*"201"])
    assert [row["status"] for row in table(tmp_path)] == ["ok"] * 3
    assert done.read_text() == before


def test_a_misspelt_key_writes_nothing(tmp_path):
    job = sweep(tmp_path, "--vary=equation.difusion=1,2", ranks=2)
    assert (job.returncode, job.stderr.count("diffusion")) == (2, 1)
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
