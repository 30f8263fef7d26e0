"""A table's spline inside a generated kernel."""

from itertools import product

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.particles.vectormath import inline
from fpsolve.problem.spline import Spline


def packed(spline: Spline, start: int) -> tuple[list[float], Floats]:
    """Its numbers, to lie in the kernel's array from `start` on; and before those, where they are.

    Each axis has its nodes, with the ends twice. The first list has, for each axis, their place,
    their count and whether they are even; and then the place of the coefficients.
    """
    header, arrays = [], []
    for nodes in spline.nodes:
        even = np.allclose(np.diff(nodes), np.diff(nodes).mean(), 1e-9, 0)
        header += [start + 1.0, float(len(nodes)), float(even)]
        arrays.append(np.pad(nodes, 1, "edge"))
        start += len(nodes) + 2
    return [*header, float(start)], np.concatenate([*arrays, spline.coefficients.ravel()])


def source(name: str, header: list[str], orders: tuple[int, ...]) -> tuple[list[str], str]:
    """Lines that other derivatives of the table share, and the expression of this one."""
    lines = []
    for axis in range(len(orders)):
        place, count, even = header[3 * axis : 3 * axis + 3]
        lines.append(
            f"{name}i{axis}, {name}w{axis} = basis(numbers, {place}, {count}, {even}, x{axis})"
        )
        lines.append(f"{name}n{axis} = 2 * int({count})")
    terms = {}
    for corner in product(range(4), repeat=len(orders)):
        index = "0"
        for axis, offset in enumerate(corner):
            index = f"({index}) * {name}n{axis} + {name}i{axis} + {offset}"
        terms[corner] = f"{name}c{''.join(map(str, corner))}"
        lines.append(f"{terms[corner]} = numbers[int({header[-1]}) + {index}]")
    for axis in reversed(range(len(orders))):
        terms = {
            corner: "("
            + " + ".join(
                f"{name}w{axis}[{4 * orders[axis] + k}] * {terms[*corner, k]}" for k in range(4)
            )
            + ")"
            for corner in product(range(4), repeat=axis)
        }
    return lines, terms[()]


@inline
def basis(
    numbers: Floats, place: float, count: float, even: float, x: float
) -> tuple[int, tuple[float, ...]]:
    """The first of the four B-splines that are not zero at x; their values, then their slopes."""
    first, last = int(place), int(place + count) - 2
    if even:
        cells = (x - numbers[first]) / (numbers[last + 1] - numbers[first]) * (count - 1)
        cell = first + int(min(cells, count - 2) if cells > 0 else 0.0)
    else:
        cell = first
        while cell < last:
            middle = (cell + last + 1) // 2
            cell, last = (middle, last) if x >= numbers[middle] else (cell, middle - 1)
    lower, upper = numbers[cell], numbers[cell + 1]
    width = upper - lower
    u = (x - lower) / width
    v = 1 - u
    # At a node, the spline is a mean of the two coefficients there.
    a, b = width / (upper - numbers[cell - 1]), width / (numbers[cell + 2] - lower)
    p, q, r, s = v**3, 3 * u * v**2, 3 * u**2 * v, u**3
    dp, ds = -3 * v**2 / width, 3 * u**2 / width
    dq, dr = 3 * v * (v - 2 * u) / width, 3 * u * (2 * v - u) / width
    values = a * p, q + (1 - a) * p, r + (1 - b) * s, b * s
    return 2 * (cell - first), (*values, a * dp, dq + (1 - a) * dp, dr + (1 - b) * ds, b * ds)
