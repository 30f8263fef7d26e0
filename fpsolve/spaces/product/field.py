"""A function on a product, and what shows of it on each factor."""

import math
from dataclasses import dataclass

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.spaces.field import Scaled
from fpsolve.spaces.product.space import ProductSpace


@dataclass(frozen=True, eq=False)
class ProductField:
    """A density shows as its marginals, and any other function as sections `through` a point."""

    space: ProductSpace
    vector: Floats
    through: Floats | None = None

    def __call__(self, points: Floats) -> Floats:
        """At points that are the same on every rank; NaN outside."""
        inside = ((points >= self.space.bounds[0]) & (points <= self.space.bounds[1])).all(1)
        inside &= self.space.region.contains(points)
        return np.where(inside, self.space.evaluate(self.vector, points), math.nan)

    def on_factor(self, number: int) -> Scaled:
        factors, kept = self.space.factors, dict[int, object]({number: None})
        if self.through is not None:
            kept = {n: factor.at(self.through[None]) for n, factor in enumerate(factors)} | kept
        return Scaled.of(factors[number].space, self.space.marginal(self.vector, kept).ravel())
