"""Four and seven ranks against one."""

import pickle
import sys

import h5py
import meshio
import numpy as np
import pytest
from helpers import MESHES, ROOT, launch

from fpsolve.meshing.read import read_mesh

pytestmark = pytest.mark.crowded


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    folder, mesh = tmp_path_factory.mktemp("many"), read_mesh(MESHES / "ell.msh")
    tags = {"cell_tags": [1 + np.arange(len(mesh.cells)) % 2]}
    for name in ("sound", "flat", "cut", "lost", "garbled", "shapeless"):
        cells = mesh.cells.copy()
        if name == "flat":  # only the last rank sees it
            cells[-1, 1] = cells[-1, 0]
        meshio.Mesh(mesh.points, [("triangle", cells)], cell_data=tags).write(
            folder / f"{name}.xdmf"
        )
    (folder / "cut.h5").write_bytes((folder / "cut.h5").read_bytes()[:3000])
    (folder / "lost.h5").unlink()
    (folder / "garbled.xdmf").write_text((folder / "garbled.xdmf").read_text()[:-30])
    with h5py.File(folder / "shapeless.h5", "a") as data:
        del data["data0"]
        data["data0"] = mesh.points.ravel()
    job = launch(
        sys.executable,
        "-m",
        "mpi4py",
        ROOT / "tests/on_many_ranks.py",
        folder,
        ranks=7,
        env={"PYTHONPATH": f"{ROOT}:{ROOT / 'tests'}"},
    )
    assert job.returncode == 0, job.stderr
    return {n: pickle.loads((folder / f"{n}.pickle").read_bytes()) for n in (1, 4, 7)}


@pytest.mark.parametrize("ranks", [4, 7])
def test_meshes_are_the_same_bit_for_bit_on_any_number_of_ranks(many, ranks):
    np.testing.assert_equal(many[ranks]["meshes"], many[1]["meshes"])
    assert many[ranks]["meshes"]["pieces"] == 3


@pytest.mark.parametrize("ranks", [4, 7])
@pytest.mark.parametrize(
    "name", ["periodic, fitted", "curved, adaptive", "rare", "two cells", "two levels", "hexahedra"]
)
def test_many_ranks_give_the_serial_answer(many, name, ranks):
    serial = many[1]["answers"][name]
    assert many[ranks]["answers"][name] == pytest.approx(serial, rel=1e-6, abs=0)


def test_a_passage_with_more_ranks_than_cells_is_right(many):
    assert many[7]["answers"]["two cells"] == pytest.approx([np.e - np.exp(0.2) - 0.8], rel=1e-5)


@pytest.mark.parametrize("ranks", [4, 7])
def test_each_rank_reads_a_slice_of_an_xdmf_file(many, ranks):
    serial, parallel = many[1]["files"], many[ranks]["files"]
    np.testing.assert_equal(parallel["sound"], serial["sound"])
    assert len(parallel["sound"]) == 4
    assert parallel["sound rows"] == pytest.approx([serial["sound rows"][0] / ranks] * ranks, abs=3)


@pytest.mark.parametrize("name", ["flat", "cut", "lost", "garbled", "shapeless"])
def test_a_bad_xdmf_file_gives_one_message_on_any_number_of_ranks(many, name):
    (message,) = {said for ranks in many for said in many[ranks]["files"][name]}
    assert message.startswith(f"{name}.xdmf: ")
    assert ("zero volume" if name == "flat" else "cannot be read") in message
