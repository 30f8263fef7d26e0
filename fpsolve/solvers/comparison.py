"""What the distance between two solves, a degree apart, says of the error."""

from dataclasses import dataclass

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.parallel import total
from fpsolve.solvers.lookout import Lookout
from fpsolve.spaces.space import Space

SAFETY = 1.4


@dataclass(frozen=True)
class Comparison:
    """The higher degree is the answer, unless the user `chose` the lower.

    A density is `singular` if its slope may be infinite, as it is at the rim of an outlet.
    """

    chose: bool
    singular: bool
    least_gain: float = 0.25

    def order[T](self, lower: T, higher: T) -> tuple[T, T]:
        """The answer, and the second opinion."""
        return (lower, higher) if self.chose else (higher, lower)

    def gain(self, decay: float) -> float:
        """The answer's error over that of the lower degree."""
        return 1.0 if self.chose else float(np.clip(decay, self.least_gain, 1))

    def factor(self, lower: Lookout, higher: Lookout) -> float:
        """The answer's error over the distance."""
        # The two errors are nearly orthogonal, and the higher degree's is `decay` of the other.
        decay = min(max(lower.decay, higher.decay), 0.9)
        smooth = SAFETY * self.gain(higher.decay) / float(np.sqrt(1 - decay**2))
        # A singularity's error spreads far, has one shape at all degrees, and falls as degree^-2.
        return max(smooth, self.singular * (0.6 * higher.space.degree + self.chose))

    def number_factor(self, degree: int) -> float:
        """The same for a number, such as a rate; `degree` is the higher one."""
        return max(2.5, 0.6 * degree * self.singular) + self.chose


def blended(space: Space, measured: Floats, predicted: Floats) -> Floats:
    """Shares from a comparison, and those from the solution's smoothness, with equal weight."""
    predicted = normalised(space, predicted)
    return normalised(space, space.blame(measured, predicted)) + predicted


def normalised(space: Space, shares: Floats) -> Floats:
    return shares / max(float(total(space.comm, shares.sum())), 1e-300)
