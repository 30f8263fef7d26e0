"""Formulas on a block of particles, as generated machine code."""

import hashlib
import importlib.util
import os
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fpsolve.arrays import Floats
from fpsolve.particles import tables, vectormath
from fpsolve.particles.philox import BLOCK
from fpsolve.problem.formula import Formula
from fpsolve.problem.operations import OPERATIONS

TEMPLATE = """\
import math

import numba
import numpy as np

from fpsolve.particles.tables import basis, cell_of
from fpsolve.particles.vectormath import OPTIONS, cos, cosh, exp, log, sin, tanh


@numba.cfunc("void(CPointer(f8), CPointer(f8), CPointer(f8))", cache=True, **OPTIONS)
def kernel(x, out, constants):
{setup}
    for i in range({block}):
{body}
"""


@dataclass(frozen=True, eq=False)
class Kernel:
    """A C function (x, out, constants), where x and out have BLOCK entries for each row.

    The last of the constants is the time.
    """

    function: Any
    constants: Floats


@intrinsic
def call(_context: Any, address: Any, x: Any, out: Any, constants: Any) -> Any:
    """Call a generated kernel by its address; as an argument, it would defeat numba's cache."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointers = [
            context.make_array(kind)(context, builder, value).data
            for kind, value in zip(signature.args[1:], arguments[1:], strict=True)
        ]
        function = ir.FunctionType(ir.VoidType(), [pointer.type for pointer in pointers])
        builder.call(builder.inttoptr(arguments[0], function.as_pointer()), pointers)

    return types.void(address, x, out, constants), generate


def compile_kernel(formulas: Sequence[Formula]) -> Kernel:
    """A kernel for formulas of one graph. Its numbers are arguments, and compile nothing."""
    dim, lookups = formulas[0].dim, formulas[0].graph.lookups
    lines = [f"x{axis} = x[{axis * BLOCK} + i]" for axis in range(dim)]
    constants: list[float] = [0.0]
    arrays: list[Floats] = []
    headers: dict[int, list[str]] = {}

    # No text of the user's reaches the source: every name in it is made here.
    def constant(value: float) -> str:
        constants.append(value)
        return f"c{len(constants) - 1}"

    def look_up(operation: str) -> str:
        spline, orders = lookups[operation]
        if is_new := id(spline) not in headers:
            header, numbers = tables.packed(spline, sum(map(len, arrays)))
            headers[id(spline)] = [constant(value) for value in header]
            arrays.append(numbers)
        header_names = headers[id(spline)]
        shared, expression = tables.source(f"t{header_names[0]}", spline, header_names, orders)
        lines.extend(shared if is_new else [])
        return expression

    def apply(operation: str, arguments: list[str]) -> str:
        if operation == "^n":
            arguments = [arguments[0], str(int(constants[int(arguments[1][1:])]))]
        text = look_up(operation) if operation in lookups else OPERATIONS[operation].source
        lines.append(f"v{len(lines)} = {text.format(*arguments)}")
        return f"v{len(lines) - 1}"

    variables = [*(f"x{axis}" for axis in range(dim)), "time"]
    results = formulas[0].fold([each.root for each in formulas], variables, constant, apply)
    lines += [f"out[{row * BLOCK} + i] = {name}" for row, name in enumerate(results)]
    setup = [f"c{n} = constants[{n}]" for n in range(1, len(constants))]
    setup += [
        f"numbers = numba.carray(constants, int(constants[0]) + 1)[{len(constants)} :]"
    ] * bool(arrays)
    source = TEMPLATE.format(
        setup="\n".join(f"    {line}" for line in [*setup, "time = constants[int(constants[0])]"]),
        block=BLOCK,
        body="\n".join(f"        {line}" for line in lines),
    )
    numbers = np.concatenate([constants, *arrays, [0.0]])
    numbers[0] = len(numbers) - 1  # where the time is
    return Kernel(_load(source), numbers)


@cache
def _load(source: str) -> Any:
    """Import the source from a file, since numba caches only what has one."""
    inlined = "".join(Path(str(each.__file__)).read_text() for each in (vectormath, tables))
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
