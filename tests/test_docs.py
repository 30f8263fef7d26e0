"""The manual's code blocks run."""

import re

import pytest
from helpers import ROOT
from mpi4py import MPI

from fpsolve.batch.case import Case
from fpsolve.batch.describe import describe

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    found = {
        page.name: re.findall(f"```{language}\n(.*?)```", page.read_text(), re.DOTALL)
        for page in PAGES
    }
    return [pytest.param(each, id=name) for name, each in found.items() if each]


@pytest.mark.parametrize("programs", blocks("python"))
def test_python_blocks(programs, capsys, monkeypatch):
    """A comment after a print gives what it shows."""
    monkeypatch.setenv("MPLBACKEND", "agg")
    program = "\n".join(programs)
    exec(program, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*\)  # (.*)", program)


@pytest.mark.parametrize("cases", blocks("toml"))
def test_case_files(cases, tmp_path):
    for name in ("free_energy.dat", "flask.msh", "saturation.csv", "cavity.msh"):
        (tmp_path / name).symlink_to(ROOT / "fpsolve/examples" / name)
    for text in cases:
        (tmp_path / "case.toml").write_text(text)
        described = describe(Case.read(tmp_path / "case.toml", [], MPI.COMM_SELF), True)
        assert "tolerance" in described or "support" in described
