"""A function on a space whose values may be far beyond the range of a double."""

from dataclasses import dataclass

import numpy as np

from fpsolve.arrays import Floats, Ints
from fpsolve.spaces.mesh_space import MeshSpace


@dataclass(frozen=True, eq=False)
class Scaled:
    """In each cell, a polynomial times exp(that cell's logarithm - U)."""

    space: MeshSpace
    nodal: Floats  # (cells, nodes)
    logs: Floats | float = 0.0
    tilted: bool = False  # whether U is the energy over the temperature, or zero

    @classmethod
    def of(cls, space: MeshSpace, vector: Floats, log: float = 0.0) -> "Scaled":
        return cls(space, space.numbering.gather(vector), log)

    def in_cells(self, reference: Floats) -> Floats:
        """At these reference points: (cells, k)."""
        values = self.nodal @ self.space.element.values_at(reference).T
        cells = np.arange(len(values))[:, None]
        return self._times_factors(values, cells, self.space.partition.cells.points(reference))

    def slopes(self, reference: Floats) -> Floats:
        """The same for the polynomial's gradient in place of the polynomial: (cells, k, d)."""
        slopes = np.moveaxis(self.space.slopes(self.nodal, reference), -1, 0)
        cells = np.arange(len(self.nodal))[:, None]
        points = self.space.partition.cells.points(reference)
        return np.moveaxis(self._times_factors(slopes, cells, points), 0, -1)

    def __call__(self, points: Floats) -> Floats:
        """At points that are the same on every rank; NaN outside the mesh."""
        return self.space.interpolate(self.nodal, points, np.nan, self._times_factors)

    def _times_factors(self, values: Floats, cells: Ints, points: Floats) -> Floats:
        logs = np.broadcast_to(self.logs, len(self.nodal))[cells]
        if self.tilted and (landscape := self.space.equation.landscape) is not None:
            heights = landscape.energy(points) / landscape.temperature
            logs = logs - np.nan_to_num(heights, nan=np.inf, posinf=np.inf)
        with np.errstate(all="ignore"):
            return np.nan_to_num(times_exp(values, logs), posinf=np.inf, neginf=-np.inf)


def times_exp(values: Floats, logs: Floats) -> Floats:
    """Also where exp(logs) alone would overflow."""
    return np.sign(values) * np.exp(np.log(np.abs(values)) + logs)
