"""A table's spline inside a generated kernel."""

from itertools import product
from typing import TYPE_CHECKING

import numpy as np
from numpy import uint64

from fpsolve.arrays import Floats
from fpsolve.particles.vectormath import inline

if TYPE_CHECKING:  # SciPy's interpolation is slow to import
    from fpsolve.problem.spline import Spline

ROW = 4  # numbers for each cell of an axis: its lower end, 1 / its width, and two weights


def packed(spline: "Spline", start: int) -> tuple[list[float], Floats]:
    """Where its parts will lie if its numbers lie in a kernel's array from `start` on; and those.

    The parts are each axis's cells, given by their place and their count, and the coefficients.
    """
    header, arrays = [], []
    for nodes in spline.nodes:
        # At a node, the spline is a weighted mean of the two coefficients there.
        widths = np.diff(nodes, prepend=nodes[0], append=nodes[-1])
        own, before, after = widths[1:-1], widths[:-2], widths[2:]
        rows = nodes[:-1], 1 / own, own / (own + before), own / (own + after)
        header += [float(start), float(len(own))]
        arrays.append(np.column_stack(rows).ravel())
        start += ROW * len(own)
    return [*header, float(start)], np.concatenate([*arrays, spline.coefficients.ravel()])


def source(
    name: str, spline: "Spline", header: list[str], orders: tuple[int, ...]
) -> tuple[list[str], str]:
    """Lines that other derivatives of the table share, and the expression of this one."""
    lines, dim = [], len(orders)
    for axis, nodes in enumerate(spline.nodes):
        even = np.allclose(np.diff(nodes), np.diff(nodes).mean(), 1e-9, 0)
        place, count = header[2 * axis : 2 * axis + 2]
        lines += [
            f"{name}i{axis} = cell_of(numbers, int({place}), int({count}), {even}, x{axis})",
            f"{name}w{axis} = basis(numbers, int({place}) + {ROW} * {name}i{axis}, x{axis})",
        ]
    terms = {}
    for corner in product(range(4), repeat=dim):
        index = "0"
        for axis, offset in enumerate(corner):
            size = f"(2 * int({header[2 * axis + 1]}) + 2)"
            index = f"({index}) * {size} + 2 * {name}i{axis} + {offset}"
        terms[corner] = f"{name}c{''.join(map(str, corner))}"
        lines.append(f"{terms[corner]} = numbers[np.uint64(int({header[-1]}) + {index})]")
    for axis in reversed(range(dim)):
        weights = [f"{name}w{axis}[{4 * orders[axis] + k}]" for k in range(4)]
        terms = {
            corner: f"({' + '.join(f'{w} * {terms[*corner, k]}' for k, w in enumerate(weights))})"
            for corner in product(range(4), repeat=axis)
        }
    return lines, terms[()]


@inline
def cell_of(numbers: Floats, place: int, count: int, even: bool, x: float) -> int:
    if even:
        cells = (x - numbers[uint64(place)]) * numbers[uint64(place + 1)]
        cells = cells if cells > 0 else 0.0
        return int(cells if cells < count - 1 else count - 1.0)
    cell = 0
    while count > 1:
        half = count // 2
        cell, count = (
            cell + half * (x >= numbers[uint64(place + ROW * (cell + half))]),
            count - half,
        )
    return int(cell)


@inline
def basis(numbers: Floats, row: int, x: float) -> tuple[float, ...]:
    """The values of the four B-splines that are not zero in a cell, and then their slopes."""
    scale, a, b = numbers[uint64(row + 1)], numbers[uint64(row + 2)], numbers[uint64(row + 3)]
    u = (x - numbers[uint64(row)]) * scale
    v, pace = 1 - u, 3 * scale
    p, q, r, s = v * v * v, 3 * u * v * v, 3 * u * u * v, u * u * u
    dp, dq, dr, ds = -pace * v * v, pace * v * (v - 2 * u), pace * u * (2 * v - u), pace * u * u
    values = a * p, q + (1 - a) * p, r + (1 - b) * s, b * s
    return (*values, a * dp, dq + (1 - a) * dp, dr + (1 - b) * ds, b * ds)
