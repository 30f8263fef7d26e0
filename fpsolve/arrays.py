"""Names for the array types that pass between modules."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Ints = NDArray[np.int64]
type Bools = NDArray[np.bool_]

# A function of position: points of shape (..., d) give values of shape (...).
type Field = Callable[[Floats], Floats]
