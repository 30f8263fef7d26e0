"""A function's error, guessed from the decay of its orthonormal coefficients in each cell."""

from collections.abc import Sequence

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.spaces.element import Element

GALERKIN_FACTOR = 1.5  # a Galerkin solution's error over the best that its space could do
L1_OVER_L2 = 0.8  # of a wave


def extrapolate(sizes: Sequence[Floats]) -> tuple[Floats, Floats]:
    """From the sizes of up to four top degrees: that of the error, and the decay per degree."""
    tiny = np.finfo(float).tiny
    if len(sizes) == 4:  # in pairs, since a symmetric function has only every other degree
        decay = np.minimum(np.sqrt(np.hypot(*sizes[2:]) / (np.hypot(*sizes[:2]) + tiny)), 1)
        last = np.maximum(sizes[-1], decay * sizes[-2])
    else:
        decay, last = sizes[-1] / (np.hypot(*sizes[-2:]) + tiny), sizes[-1]
    return GALERKIN_FACTOR * decay * last, decay


def roughness(element: Element, values: Floats) -> tuple[Floats, Floats]:
    """Each cell's typical error, and the factor by which one more degree would cut it."""
    heights = np.abs(values).max(1, keepdims=True, initial=1e-300)  # or squares would underflow
    size, decay = extrapolate(
        [np.linalg.norm(values / heights @ modes, axis=1) for modes in element.modes[-4:]]
    )
    return size * heights[:, 0] / np.sqrt(element.weights.sum()), decay
