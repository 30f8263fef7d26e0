"""A formula on a block of particles, as generated machine code."""

import hashlib
import importlib.util
import os
import sys
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.particles import vectormath
from fpsolve.particles.philox import BLOCK
from fpsolve.problem.formula import Formula
from fpsolve.problem.operations import OPERATIONS

TEMPLATE = """\
import math

import numba
import numpy as np

from fpsolve.particles.vectormath import OPTIONS, cos, cosh, exp, log, sin, tanh


@numba.cfunc("void(CPointer(f8), CPointer(f8), CPointer(f8))", cache=True, **OPTIONS)
def kernel(x, out, constants):
{setup}
    for i in range({block}):
{body}
"""


@dataclass(frozen=True, eq=False)
class Kernel:
    """A C function (x, out, constants), where x and out have BLOCK entries for each axis."""

    function: Any
    constants: Floats


def compile_kernel(formula: Formula, roots: list[int]) -> Kernel:
    """A kernel for these nodes of a formula. Its numbers are arguments, and compile nothing."""
    lines = [f"x{axis} = x[{axis * BLOCK} + i]" for axis in range(formula.dim)]
    constants: list[float] = []

    # No text of the user's reaches the source: every name in it is made here.
    def constant(value: float) -> str:
        constants.append(value)
        return f"c{len(constants) - 1}"

    def apply(operation: str, arguments: list[str]) -> str:
        if operation == "^n":
            arguments = [arguments[0], str(int(constants[int(arguments[1][1:])]))]
        lines.append(f"v{len(lines)} = {OPERATIONS[operation].source.format(*arguments)}")
        return f"v{len(lines) - 1}"

    results = formula.fold(roots, [f"x{axis}" for axis in range(formula.dim)], constant, apply)
    lines += [f"out[{row * BLOCK} + i] = {name}" for row, name in enumerate(results)]
    source = TEMPLATE.format(
        setup="\n".join(f"    c{n} = constants[{n}]" for n in range(len(constants))),
        block=BLOCK,
        body="\n".join(f"        {line}" for line in lines),
    )
    return Kernel(_load(source), np.array([*constants, 0.0]))


@cache
def _load(source: str) -> Any:
    """Import the source from a file, since numba caches only what has one."""
    inlined = Path(vectormath.__file__).read_text()
    name = "fpsolve_" + hashlib.sha256((source + inlined).encode()).hexdigest()[:32]
    path = _cache_folder() / f"{name}.py"
    if not path.exists():
        with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
            file.write(source)
        Path(file.name).replace(path)
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.kernel


def _cache_folder() -> Path:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fpsolve"
    folder.mkdir(parents=True, exist_ok=True)
    return folder
