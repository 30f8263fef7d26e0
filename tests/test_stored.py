"""`load`, and the stored formats."""

import json
import shutil
import zipfile

import numpy as np
import pytest
from batch_cases import CASES, assert_same_results, run_here, write_case
from helpers import ROOT
from mpi4py import MPI

import fpsolve as fp
from fpsolve.batch.request import Request
from fpsolve.batch.sweep import run_sweep
from fpsolve.journal import Keys, Rows
from fpsolve.storage.store import CHECKPOINT, Store, read_index


def close(found, wanted):
    np.testing.assert_allclose(np.array(found, float), np.array(wanted, float), 1e-10, 1e-13)


def assert_loads_as_summarised(out, probes):
    run, found = fp.load(out), json.loads((out / "summary.json").read_text())
    assert (run.summary, run.status) == (found, "ok")
    pairs = [*zip(run.transient or [], found.get("transient", []), strict=True)]
    for density, record in pairs + [(run.steady, found.get("steady"))] * ("steady" in found):
        close(density(probes), record["probes"])
        for key in ("mass", "mean", "covariance", "error_estimate", "gibbs_distance"):
            close(getattr(density, key), record[key])
        assert density.observables == record["observables"]
    if "spectrum" in found:
        close(run.spectrum.log_rates, found["spectrum"]["log_rates"])
        assert abs(run.spectrum.mode(0, np.add(probes, 0.3))) > 0
    if "passage" in found:
        close(run.passage.mean_time_at(probes), found["passage"]["probes"])
        close(run.particles.passage.mean_time, found["particles"]["passage"]["mean_time"])
    if "committor" in found:
        close(run.committor(probes), found["committor"]["probes"])
    for n, record in enumerate(found.get("particles", {}).get("transient", [])):
        kept = run.particles.transient[n]
        close(np.nanmean(kept.sample, 0), record["mean"])
        assert (kept.time, kept.run.seed) == (record["time"], 5)
    if "posterior" in found:
        section = found["posterior"]["predictive"]
        mean = run.posterior.predictive.moments(x=section["values"])[0]
        assert mean == pytest.approx(section["mean"], abs=1e-4)
        close(run.generalization.samples.mean(), found["generalization"]["n_g"][0])
        close(run.learning_coefficient.value, found["learning_coefficient"]["value"])


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    """Each case's results and checkpoint, and a sweep, from two ranks. Never remake them."""
    folder = tmp_path_factory.mktemp("samples")
    shutil.unpack_archive(ROOT / "tests/samples/format_1.tar.xz", folder, filter="data")
    return folder


@pytest.mark.parametrize("name", CASES)
def test_format_1_opens_and_resumes(samples, tmp_path, name):
    probes = CASES[name].get("output", {}).get("probes", [])
    assert_loads_as_summarised(samples / f"{name}.finished", probes)
    wanted, out = fp.load(samples / f"{name}.finished").summary, samples / f"{name}.stopped"
    assert fp.load(out).status == "interrupted"
    found = run_here(samples / f"{name}.toml", out, resume=True)
    assert [run["ranks"] for run in found["runs"]] == [2, 1]
    assert_same_results(found, wanted, 1e-3, exactly=False)
    shutil.move(out, tmp_path / "moved")
    assert_loads_as_summarised(tmp_path / "moved", probes)


def test_a_sweep_of_format_1_resumes(samples):
    request = Request(samples / "barrier.toml", samples / "sweep", resume=True)
    assert run_sweep(request, ["equation.diffusion=0.02,0.04"], None, "1/2", MPI.COMM_SELF) == 0
    assert (samples / "sweep/sweep.csv").read_text().count(",ok,") == 2


def test_loaded_results_need_no_solve_and_no_input_file(tmp_path, monkeypatch):
    case = write_case(tmp_path, "curved")
    run_here(case, tmp_path / "out")
    for file in (case, tmp_path / "sector.msh"):
        file.unlink()
    monkeypatch.setattr("fpsolve.spaces.linear.make_ksp", None)
    run = fp.load(tmp_path / "out")
    density = run.transient.at(0.05)
    assert density.function.x.array.max() == pytest.approx(density.vector.max())
    ensemble = fp.simulate(run.problem, run.transient.times, count=20_000)
    assert fp.validate(run.transient, ensemble).passed
    for file in (tmp_path / "out/stored").glob("*.npz"):
        with np.load(file, allow_pickle=False) as arrays:
            assert all(array.dtype.kind in "fiub" for array in arrays.values())


def test_what_cannot_be_loaded_says_why(tmp_path):
    with pytest.raises(fp.InputError, match="no folder of results"):
        fp.load(tmp_path)
    out = tmp_path / "out"
    run_here(case := write_case(tmp_path, "barrier"), out)
    file, index = max(out.glob("stored/*.npz")), out / "stored/results.json"
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
    content = bytearray(file.read_bytes())
    for member in members:
        content[member.header_offset + member.file_size] ^= 1
    file.write_bytes(content)
    with pytest.raises(fp.InputError, match=f"damaged: {file.name} cannot be read"):
        fp.load(out)
    index.write_text(index.read_text().replace('"format": 1', '"format": 99', 1))
    with pytest.raises(fp.InputError, match="format 99"):
        fp.load(out)
    shutil.rmtree(out / "stored")
    with pytest.raises(fp.InputError, match="is gone"):
        run_here(case, out, resume=True)
    assert run_here(case, out, force=True)["status"] == "ok"


def test_a_store_keeps_trees_and_drops_what_none_uses(tmp_path, monkeypatch):
    monkeypatch.setattr("fpsolve.storage.arrays.CHUNK", 100)
    monkeypatch.setattr("fpsolve.storage.arrays.LARGEST_SHARED", 1000)
    rng = np.random.default_rng(0)
    keys, values = Keys(rng.permutation(1000)[:300]), rng.random((2, 300))
    plain = {"@file": (1, "a"), (0, 1): [None, np.inf], "x": {}}
    store = Store(tmp_path, {"inputs": {}}, MPI.COMM_SELF)
    store["plain"], store["rows"] = plain, Rows(values, keys, 1)
    for _ in range(3):
        store["changing"] = [rng.random(500), Rows(values, keys, 1)]
        store.commit()
    assert len([*tmp_path.glob("*.npz")]) == 3
    again = Store(tmp_path, read_index(tmp_path, CHECKPOINT), MPI.COMM_SELF)
    assert again["plain"] == plain
    assert (again["rows"].at(Keys(keys.numbers[::-7])) == values[:, ::-7]).all()
    with pytest.raises(fp.InputError, match="lacks some rows"):
        again["rows"].at(Keys(np.array([1000])))
