"""The nodes of an axis, from coordinates that were rounded when they were written."""

import numpy as np

from fpsolve.arrays import Floats, Ints


def rounding(nodes: Floats) -> float:
    """The unit of the last digit of the largest coordinates."""
    sample = nodes[:: 1 + len(nodes) // 200]
    largest = float(np.abs(nodes).max())
    digits = max(len(f"{abs(x):.12e}"[:14].rstrip("0")) - 1 for x in sample)
    if digits < 3 or (nodes == nodes.round()).all():  # typed, and so meant as they stand
        return 1e-12 * largest
    unit = 10.0 ** (np.floor(np.log10(largest)) + 1 - digits)
    with np.errstate(over="ignore"):
        single = (np.abs(sample - sample.astype(np.float32)) <= unit).all()
    return max(unit, 2.4e-7 * largest if single else 0.0)


def distinct(column: Floats, merge: bool) -> tuple[Floats, Ints]:
    """The nodes and each row's node. With `merge`, a difference in the last digit is ignored."""
    nodes, index, counts = np.unique(column, return_inverse=True, return_counts=True)
    if not merge or len(nodes) < 3:
        return nodes, index
    gaps = np.diff(nodes)
    slack = max(2.5 * rounding(nodes), 1e-6 * (nodes[-1] - nodes[0]))
    close = gaps <= slack
    if close.all() or not close.any() or 5 * gaps[close].max() > gaps[~close].min():
        return nodes, index
    group = np.concatenate([[0], np.cumsum(~close)])
    if np.bincount(group[1:], gaps * close).max() > slack:  # small steps that add up are meant
        return nodes, index
    order = np.lexsort((-counts, group))  # the commonest spelling stands for the others
    return nodes[order[np.unique(group, return_index=True)[1]]], group[index]


def evened(nodes: Floats) -> Floats | None:
    """Evenly spaced nodes, if these differ from them only by rounding."""
    even = np.linspace(nodes[0], nodes[-1], len(nodes))
    slack = min(1.5 * rounding(nodes), 0.08 * np.ptp(even[:2]))
    return even if np.abs(nodes - even).max() <= slack else None
