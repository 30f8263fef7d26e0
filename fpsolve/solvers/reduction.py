"""K, reduced to the chances of passing between a few states. They stay accurate however small.

Rounding acts like a death rate of about 1e-16 times K, and swamps any slower passage.
So each well gets a pin: a node that takes up mass, and puts it back in the same place. With what is
put back left out, K is well conditioned. Each small chance is then read off where it arrives, and
never as a difference.
"""

from contextlib import ExitStack
from functools import cached_property

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.spaces.mesh_operator import MeshOperator
from fpsolve.spaces.operator import CUT, EXITS
from fpsolve.spaces.smoothness import roughness

MOST_PINS = 100
FEWEST_MOVES = 1e9  # a fine mesh takes this many with no barrier at all


class Reduction(ExitStack):
    """For a `with` block. The *states* are the pins, then the walls that reinject."""

    def __init__(
        self,
        operator: MeshOperator,
        pins: Floats,
        rounding: float | None,
        held: Floats | None = None,
    ) -> None:
        """`pins` are loads of vertices. More are added until the error is about `rounding`.

        The nodes `held` take up mass as well, which serves only to find the pins.
        """
        super().__init__()
        self.operator, self.space, self.pins = operator, operator.space, pins
        space = self.space
        while True:
            taking = self.pins.sum(0) + (0 if held is None else held)
            solver, self._paces = operator.pinned_solver(taking)
            self._solve = self.enter_context(solver)
            if rounding is None or len(self.pins) >= MOST_PINS:
                break
            # Mass that starts anywhere piles up in a well with no pin.
            stay = np.abs(self._solve(space.volumes / space.dot(space.volumes, space.ones), 1e-3))
            if space.dot(self._paces, stay) < max(rounding / 1e-16, FEWEST_MOVES):
                break
            vertices = space.numbering.gather(stay * (1 - taking))
            self.pins = np.vstack([self.pins, space.peak(vertices[:, : space.partition.dim + 1])])
            self.close()
        # What flows out through a cut goes back to the state that it came from.
        self._catches = np.vstack([self.pins * self._paces, operator.sinks[operator.returning]])
        loads = [*self.pins, *space.reinjections]
        self.stays = np.reshape(
            [self._solve(load) for load in loads], (len(loads), len(space.ones))
        )
        self.chances = space.dot(self._catches, self.stays.T)  # [to, from]

    @cached_property
    def leak(self) -> float:
        """The most that a well loses through the cut, over what it loses to the others."""
        if len(self.pins) == 1:
            return 0.0
        away = (self.chances * (1 - np.eye(len(self.chances)))).sum(0)
        leaks = self.space.dot(self.stays, self.operator.sinks[CUT]) / (np.abs(away) + 1e-300)
        return float(leaks[np.abs(leaks).argmax()])

    @property
    def places(self) -> Floats:
        """Of the pins."""
        return np.array([self.space.place_of(pin) for pin in self.pins])

    def steady(self) -> Floats:
        """The solution of K q = 0 with mass 1, by Grassmann, Taksar and Heyman's elimination."""
        chances, visits = self.chances.copy(), np.ones(len(self.chances))
        with np.errstate(all="ignore"):
            for last in range(len(chances) - 1, 0, -1):
                chances[last, :last] /= chances[:last, last].sum()
                chances[:last, :last] += np.outer(chances[:last, last], chances[last, :last])
            for state in range(1, len(chances)):
                visits[state] = chances[state, :state] @ visits[:state]
            vector = visits / np.abs(visits).max() @ self.stays
            return vector / self.space.dot(self.space.volumes, vector)

    def solve(self, load: Floats, accuracy: float) -> Floats:
        """A solution of K q = load, for a load with no mass."""
        vector, away = self._solve(load, accuracy), self.chances * (1 - np.eye(len(self.chances)))
        passage = (np.diag(away.sum(0)) - away)[1:, 1:]
        visits = np.linalg.lstsq(passage, self.space.dot(self._catches[1:], vector), 1e-300)[0]
        return vector + visits @ self.stays[1:]

    def passage_shares(self, steady: Floats) -> Floats:
        """The cells' parts in the relative errors of fluxes, and of the chances to leave a state.

        Such an error is about the product of those of a density and of an adjoint solution.
        """
        space, paces = self.space, self.space.numbering.gather(self._paces).mean(1)
        others = 1 - np.eye(len(self.stays))
        leaving = others @ self._catches + self.operator.sinks[CUT]
        pairs = list(zip(self.stays, leaving, strict=True)) if len(others) > 1 else []
        pairs += [(steady, sink) for sink in self.operator.sinks[EXITS]]
        shares = np.zeros(len(paces))
        self.close()
        with self.operator.pinned_solver(self.pins.sum(0), transposed=True)[0] as solve:
            for density, catch in pairs:
                rough = [
                    roughness(space.element, space.values(v))[0] for v in (density, solve(catch))
                ]
                products = np.nan_to_num(rough[0] * rough[1] * paces)
                shares += products / max(abs(float(space.dot(catch, density))), 1e-300)
        return shares
