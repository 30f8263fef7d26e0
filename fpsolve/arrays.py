"""Names for the array types that pass between modules, and a way to thin out long series."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Ints = NDArray[np.int64]
type Bools = NDArray[np.bool_]

# A function of position: points of shape (..., d) give values of shape (...).
type Field = Callable[[Floats], Floats]


def spread[T](items: Sequence[T], count: int) -> list[T]:
    """At most `count` of the items, with both ends, and denser at first, where things change."""
    if len(items) <= count:
        return list(items)
    return [items[i - 1] for i in np.unique(np.geomspace(1, len(items), count).round().astype(int))]
