"""The Gibbs density exp(-E/D) / Z on a mesh."""

from dataclasses import dataclass

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.meshing.cells import Cells, quadrature
from fpsolve.meshing.cubature import integrate
from fpsolve.parallel import Comm, maximum, total
from fpsolve.problem.formula import Formula
from fpsolve.problem.intervals import Interval, multiply
from fpsolve.problem.landscape import Landscape

CEILING = 300.0  # on the exponent, so that nothing overflows before the lowest energy is found
RULE_DEGREE = 10


@dataclass(frozen=True, eq=False)
class Gibbs:
    """exp(-E/D - log_z)."""

    landscape: Landscape
    log_z: float
    error: float = np.inf  # of log_z

    def __call__(self, points: Floats) -> Floats:
        return self.of_energy(self.landscape.energy(points))

    def bounds(self, hulls: Floats) -> Interval:
        low, high = self.landscape.energy.bounds(hulls)
        return self.of_energy(high), np.where(np.isfinite(low), self.of_energy(low), np.inf)

    def require_finite(self, values: Floats, points: Floats) -> Floats:
        return self.landscape.energy.require_finite(values, points)

    @property
    def seams(self) -> list[Formula]:
        return self.landscape.energy.seams

    def of_energy(self, energy: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.exp(np.minimum(-energy / self.landscape.temperature - self.log_z, CEILING))


def normalise(
    landscape: Landscape, cells: Cells, tolerance: float, comm: Comm
) -> tuple[Gibbs, Floats]:
    """The Gibbs density with mass 1, and its mass in each of this rank's cells."""
    local = quadrature(cells.dim, RULE_DEGREE)[0]
    points, lowest = cells.centres(), np.inf
    # A well that is missed by more than the ceiling takes a further pass.
    for _ in range(20):
        energies = landscape.energy(points)
        lowest = min(lowest, *comm.allgather(np.fmin.reduce(energies, None, initial=np.inf)))
        gibbs = Gibbs(landscape, -lowest / landscape.temperature)
        found = integrate(gibbs, cells, RULE_DEGREE, tolerance, comm)
        if maximum(comm, found.highest) < np.exp(CEILING - 1):
            break
        points = found.patches[found.highest > 1].place(local)[0]
    z, error = total(comm, [found.integrals.sum(), found.errors.sum()]).tolist()
    masses = np.bincount(found.patches.owners, found.integrals, len(cells))
    if not z > 0:
        return gibbs, masses
    return Gibbs(landscape, gibbs.log_z + float(np.log(z)), error / z), masses / z


@dataclass(frozen=True, eq=False)
class Weighted:
    """A formula times the Gibbs density."""

    gibbs: Gibbs
    formula: Formula

    def __call__(self, points: Floats) -> Floats:
        weights = self.gibbs(points)
        # The formula may overflow where the density vanishes.
        return np.where(weights < 1e-290, 0, self.formula(points)) * weights

    def bounds(self, hulls: Floats) -> Interval:
        with np.errstate(all="ignore"):
            return multiply(self.gibbs.bounds(hulls), self.formula.bounds(hulls))

    def require_finite(self, values: Floats, points: Floats) -> Floats:
        return self.formula.require_finite(values, points)

    @property
    def seams(self) -> list[Formula]:
        return self.formula.seams + self.gibbs.seams
