"""The steady state of an operator that is solved by iterations: `Reduction`'s part on a product."""

from contextlib import ExitStack

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.solvers.frames import size_of
from fpsolve.spaces.operator import CUT
from fpsolve.spaces.product.operator import ProductOperator
from fpsolve.spaces.space import Space

FINEST = 1e-14  # residual


class Balance(ExitStack):
    """For a `with` block. `steady` also finds the `time` that mass takes to settle, roughly, and
    the `leak`: what flows out through the cut in that time.
    """

    def __init__(self, operator: ProductOperator, accuracy: float, checked: bool) -> None:
        """If the answer is `checked` against a known one, it needs no guard against slow modes."""
        super().__init__()
        self.operator, self.space = operator, operator.space
        self._accuracy, self._checked = accuracy, checked
        self._solve = self.enter_context(operator.stiffness_solver(closed=True))
        self.places, self.time, self.leak = np.empty((0, operator.equation.dim)), 0.0, 0.0

    def steady(self) -> Floats:
        """The solution of K q = 0 with mass 1."""
        space = self.space
        even = space.volumes / space.dot(space.volumes, space.ones)
        vector = self._normalised(self._solve(even, self._accuracy))
        # Mass that starts anywhere shows a slow mode, even in a well that the solve left empty.
        load = tilted_load(space, vector)
        load = load / space.dot(space.ones, load) + even
        mode = self._solve(load / 2 - space.mass(vector), 1e-2 if self._checked else 1e-4)
        for _ in range(3):
            mode = mode - space.dot(space.volumes, mode) * vector
            mode = self._solve(space.mass(mode) / (size_of(space, mode) or 1), 3e-2)
            earlier, self.time = self.time, size_of(space, mode)
            if self.time < 1.3 * earlier:
                break
        # A residual does more harm the longer mass takes to settle.
        if not self._checked and (delay := 10 * self.time / space.diffusion_time()) > 3:
            vector = self._normalised(self._solve(even, max(self._accuracy / delay, FINEST)))
            space.unsolved = max(space.unsolved, FINEST) * delay
        self.leak = self.time * float(space.dot(self.operator.sinks[CUT], vector))
        return vector

    def _normalised(self, vector: Floats) -> Floats:
        return vector / self.space.dot(self.space.volumes, vector)


def tilted_load(space: Space, vector: Floats) -> Floats:
    """Of a disturbed density with no symmetry, so that it has a part along the slowest mode."""
    axes = enumerate(zip(space.coordinates, *space.bounds, strict=True))
    tilt = np.exp(sum((x - a) / (b - a) / (n + 1) ** 0.49 for n, (x, a, b) in axes))
    return space.load(space.values(vector) * tilt)
