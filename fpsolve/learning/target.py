"""A density to integrate, seen through a chart, and the search for its peaks."""

from dataclasses import dataclass

import numpy as np

from fpsolve.arrays import Field, Floats
from fpsolve.learning.chart import Chart
from fpsolve.learning.mixture import triangular
from fpsolve.problem.formula import Formula

NEWTON_STEPS = 60


@dataclass(frozen=True, eq=False)
class Target:
    """exp(-energy) on a box. `cost` counts the terms that one value of the energy sums."""

    chart: Chart
    energy: Formula | Field
    key: str
    cost: int = 1

    def __call__(self, places: Floats) -> tuple[Floats, Floats]:
        """The points, and the log density of the places."""
        points, logs = self.chart(places)
        return points, logs + self.heights(points)

    def heights(self, points: Floats) -> Floats:
        """The log density of the points; -inf where the formula overflows."""
        with np.errstate(invalid="ignore"):
            logs = -self.energy(points)
        return np.where(logs < np.inf, logs, -np.inf)

    @np.errstate(all="ignore")
    def peaks(self, starts: Floats) -> tuple[Floats, Floats, Floats]:
        """Where Newton's method leads from each start, with the height and the shape there."""
        places, heights = starts.copy(), self(starts)[1]
        reach, moving = np.full(len(places), 0.02), np.arange(len(places))
        for _ in range(NEWTON_STEPS):
            slopes, curvatures, axes = self._shape(places[moving])
            along = np.vecmat(slopes, axes)
            limits = reach[moving, None]
            steps = np.matvec(axes, np.clip(along / curvatures, -limits, limits))
            found = self(places[moving] + steps)[1]
            rose = found > heights[moving]
            places[moving[rose]] += steps[rose]
            heights[moving[rose]] = found[rose]
            reach[moving] = np.abs(steps).max(1) * np.where(rose, 3, 0.25)
            moving = moving[((along**2 / curvatures).sum(1) > 0.01) & (reach[moving] > 1e-12)]
            if not len(moving):
                break
        _, curvatures, axes = self._shape(places)
        return places, heights, triangular(axes / np.sqrt(curvatures[:, None]))

    def _shape(self, places: Floats) -> tuple[Floats, Floats, Floats]:
        """The gradient of the log density, and the sizes and axes of its curvatures."""
        assert isinstance(self.energy, Formula)
        points = self.chart(places)[0]
        pace, bend, twist = self.chart.derivatives(places)
        pull = self.energy.gradient(points) * pace
        hessian = self.energy.hessian(points) * pace[:, None] * pace[..., None]
        hessian += (pull * bend - twist)[..., None] * np.eye(self.chart.dim)
        curvatures, axes = np.linalg.eigh(np.nan_to_num(hessian, posinf=0, neginf=0))
        slopes = np.nan_to_num(bend - pull, posinf=0, neginf=0)
        return slopes, np.clip(np.abs(curvatures), 0.25, 1e26), axes
