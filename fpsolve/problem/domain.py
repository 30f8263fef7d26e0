"""The region in which the density lives."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.errors import InputError
from fpsolve.problem.values import Number, Parameters, is_list, number


@dataclass(frozen=True)
class Box:
    """A product of intervals: `Box([(-2, 2), (0, "2*pi")])`. An end may be infinite.

    With no `bounds`, it is the grid of the equation's table. `periodic` lists names of variables.
    """

    bounds: Sequence[Sequence[Number]] | None = None
    periodic: Sequence[str] = ()

    def ends(self, parameters: Parameters) -> Floats:
        """The lower and upper end of each axis: (d, 2)."""
        pairs = self.bounds if self.bounds is not None and is_list(self.bounds) else [()]
        if not all(is_list(pair) and len(pair) == 2 for pair in pairs):
            raise InputError("domain.box: expected [lower, upper] for each axis, as in [[-1, 1]].")
        ends = np.array([[_end(end, parameters) for end in pair] for pair in pairs])
        if not 1 <= len(ends) <= 3:
            raise InputError(f"domain.box: expected 1, 2 or 3 axes, not {len(ends)}.")
        for axis, (lower, upper) in enumerate(ends.tolist(), start=1):
            if not lower < upper or upper - lower < 1e-9 * min(abs(lower), abs(upper)):
                raise InputError(
                    f"domain.box: axis {axis} runs from {lower!r} to {upper!r}. Put the lower end "
                    "first, and keep the width above 1e-9 of the distance from the origin."
                )
        return ends


@dataclass(frozen=True)
class Mesh:
    """The cells of a file in any format that meshio reads.

    Along a `periodic` axis, the facets at its two ends must match.
    """

    path: str | PathLike[str]
    periodic: Sequence[str] = ()


type Domain = Box | Mesh


def _end(value: Number, parameters: Parameters) -> float:
    infinite = isinstance(value, float | str) and str(value).strip() in ("inf", "+inf", "-inf")
    return float(value) if infinite else number(value, "domain.box", parameters)
