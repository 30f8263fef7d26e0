"""The region in which the density lives."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.errors import InputError
from fpsolve.problem.values import Number, Parameters, is_list, number

MOST_AXES = 200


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
        if not len(ends):
            raise InputError("domain.box: expected one axis or more, as in [[-1, 1]].")
        require_few_axes(len(ends))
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


class Product:
    """Meshes and boxes, whose axes follow one another: `Product(Mesh("disk.msh"), Box([(0, 1)]))`.

    `periodic` lists names of the whole product's variables, as does a factor's own.
    """

    def __init__(self, *factors: "Domain | Sequence[Domain]", periodic: Sequence[str] = ()) -> None:
        given: Sequence[Any] = factors[0] if len(factors) == 1 and is_list(factors[0]) else factors  # type: ignore[assignment]
        self.factors: list[Box | Mesh] = []
        self.periodic = periodic_names(periodic)
        for factor in given or [None]:
            if not isinstance(factor, Box | Mesh | Product) or getattr(factor, "bounds", 0) is None:
                raise InputError("domain.product: expected meshes, and boxes with their bounds.")
            self.factors += factor.factors if isinstance(factor, Product) else [factor]
            self.periodic += periodic_names(factor.periodic)
        require_few_axes(len(self.factors))

    def __repr__(self) -> str:
        return f"Product({self.factors!r}, periodic={self.periodic!r})"


type Domain = Box | Mesh | Product


def periodic_names(periodic: Sequence[str]) -> list[str]:
    if not isinstance(periodic, str) and not is_list(periodic):
        raise InputError('domain.periodic: expected a list of variables, as in ["x"].')
    return [periodic] if isinstance(periodic, str) else list(map(str, periodic))


def require_few_axes(count: int) -> None:
    if count > MOST_AXES:
        raise InputError(f"domain: it has {count:,} axes, and the limit is {MOST_AXES}.")


def _end(value: Number, parameters: Parameters) -> float:
    infinite = isinstance(value, float | str) and str(value).strip() in ("inf", "+inf", "-inf")
    return float(value) if infinite else number(value, "domain.box", parameters)
