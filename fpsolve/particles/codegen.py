"""Formulas on a block of particles, as generated machine code."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fpsolve.arrays import Floats
from fpsolve.compiling.jit import c_function
from fpsolve.particles import tables
from fpsolve.particles.philox import BLOCK
from fpsolve.particles.vectormath import OPTIONS
from fpsolve.problem.formula import Formula
from fpsolve.problem.operations import OPERATIONS
from fpsolve.problem.sums import Sum

if TYPE_CHECKING:
    from fpsolve.problem.spline import Spline

TEMPLATE = """\
import math

import numba
import numpy as np

from fpsolve.particles.tables import basis, cell_of
from fpsolve.particles.vectormath import cos, cosh, exp, log, sin, tanh, use_widest_vectors


def kernel(x, out, constants):
    use_widest_vectors()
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
    writer, first = _Writer(), formulas[0]
    lines, results = writer.statements(first, [each.root for each in formulas], first.dim)
    lines += [f"out[{row * BLOCK} + i] = {name}" for row, name in enumerate(results)]
    loops = writer.loops_over_rows()
    constants, arrays = writer.constants, writer.arrays
    setup = [f"c{n} = constants[{n}]" for n in range(1, len(constants))]
    if arrays:
        setup.append(
            f"numbers = numba.carray(constants, int(constants[0]) + 1)[{len(constants)} :]"
        )
    setup += ["time = constants[int(constants[0])]", *loops]
    source = TEMPLATE.format(
        setup="\n".join(f"    {line}" for line in setup),
        block=BLOCK,
        body="\n".join(f"        {line}" for line in lines),
    )
    numbers = np.concatenate([constants, *arrays, [0.0]])
    numbers[0] = len(numbers) - 1  # where the time is
    return Kernel(_load(source), numbers)


class _Writer:
    """No text of the user's reaches the source: every name in it is made here."""

    def __init__(self) -> None:
        self.constants: list[float] = [0.0]
        self.arrays: list[Floats] = []
        self._headers: dict[int, list[str]] = {}
        self._sums: list[Sum] = []

    def statements(
        self, formula: Formula, roots: list[int], dim: int
    ) -> tuple[list[str], list[str]]:
        """The lines for particle i, whose coordinates are the first `dim`; and the roots' names."""
        graph = formula.graph
        lines = [f"x{axis} = x[{axis * BLOCK} + i]" for axis in range(dim)]

        def apply(operation: str, arguments: list[str]) -> str:
            if operation == "^n":
                arguments = [arguments[0], str(int(self.constants[int(arguments[1][1:])]))]
            if operation in graph.sums:
                text = f"sums[{len(self._sums) * BLOCK} + i]"
                self._sums.append(graph.sums[operation])
            elif operation in graph.lookups:
                text = self._look_up(*graph.lookups[operation], lines)
            else:
                text = OPERATIONS[operation].source
            lines.append(f"v{len(lines)} = {text.format(*arguments)}")
            return f"v{len(lines) - 1}"

        variables = [*(f"x{axis}" for axis in range(formula.dim)), "time"]
        return lines, formula.fold(roots, variables, self._constant, apply)

    def loops_over_rows(self) -> list[str]:
        """Lines that fill `sums`. Particles are the inner loop, which needs no reordering."""
        lines = [f"sums = np.zeros({len(self._sums) * BLOCK})"] if self._sums else []
        for total in {id(each.rows): each for each in self._sums}.values():
            slots = [n for n, each in enumerate(self._sums) if each.rows is total.rows]
            table = np.column_stack([total.weights, total.rows])
            start, count = map(self._constant, (self._size, float(len(table))))
            self.arrays.append(table.ravel())
            roots = [self._sums[slot].term.root for slot in slots]
            body, terms = self.statements(total.term, roots, total.dim)
            body += [
                f"sums[{slot * BLOCK} + i] += weight * {term}"
                for slot, term in zip(slots, terms, strict=True)
            ]
            names = ["weight", *(f"x{axis}" for axis in range(total.dim, total.term.dim))]
            lines += [
                f"for row in range(int({count})):",
                *(
                    f"    {name} = numbers[int({start}) + {len(names)} * row + {column}]"
                    for column, name in enumerate(names)
                ),
                f"    for i in range({BLOCK}):",
                *(f"        {line}" for line in body),
            ]
        return lines

    @property
    def _size(self) -> int:
        return sum(map(len, self.arrays))

    def _constant(self, value: float) -> str:
        self.constants.append(value)
        return f"c{len(self.constants) - 1}"

    def _look_up(self, spline: "Spline", orders: tuple[int, ...], lines: list[str]) -> str:
        if is_new := id(spline) not in self._headers:
            header, numbers = tables.packed(spline, self._size)
            self._headers[id(spline)] = [self._constant(value) for value in header]
            self.arrays.append(numbers)
        names = self._headers[id(spline)]
        shared, expression = tables.source(f"t{names[0]}", spline, names, orders)
        if is_new:
            lines.extend(shared)
        return expression


@cache
def _load(source: str) -> Any:
    signature = "void(CPointer(f8), CPointer(f8), CPointer(f8))"
    return c_function(source, "kernel", signature, **OPTIONS)
