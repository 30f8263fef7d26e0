"""Drawing particles from the initial law."""

from collections.abc import Callable

import numpy as np
from mpi4py import MPI
from scipy.special import ndtri

from fpsolve.arrays import Bools, Floats, Ints
from fpsolve.errors import InputError
from fpsolve.meshing.cells import Cells, corners
from fpsolve.meshing.cubature import Integrand, integrate
from fpsolve.meshing.region import Region, uniform_in_simplex
from fpsolve.problem.initial import NO_MASS, Normal

# (particles, attempt, count) -> that many uniform numbers for each particle; the count is even.
type Uniforms = Callable[[Ints, int, int], Floats]
type Sampler = Callable[[Ints, Uniforms], Floats]

MOST_ATTEMPTS = 100_000


def plain_uniforms() -> Uniforms:
    """For samples that every rank draws alike, and that need no compiled generator."""
    rng = np.random.default_rng(0)
    return lambda particles, _attempt, count: rng.random((len(particles), count))


def point_sampler(point: Floats) -> Sampler:
    return lambda particles, _: np.tile(point, (len(particles), 1))


def normal_sampler(law: Normal, region: Region) -> Sampler | None:
    """None if too much of the law is outside the domain for this to be quick."""

    def propose(uniforms: Floats) -> tuple[Floats, Bools]:
        points = law.mean + np.einsum("ij,nj->ni", law.factor, ndtri(uniforms[:, : law.dim]))
        points = region.wrap(points) if region.periodic else points
        return points, region.contains(points)

    trial = propose(plain_uniforms()(np.arange(200), 0, law.dim))[1]
    return by_rejection(propose, law.dim, law.dim) if trial.mean() > 0.05 else None


def density_sampler(density: Integrand, cells: Cells) -> Sampler:
    """Exact for any density that is bounded: proposals come from a ceiling over each patch."""
    found = integrate(density, cells, 4, 1e-4, MPI.COMM_SELF)
    patches, dim = found.patches, cells.dim
    bound = density.bounds(patches.hulls())[1]
    # Where the bound is loose, the cubature has shown that nothing it missed is higher than this.
    guess = 10 * found.highest + 100 * found.errors / found.volumes
    stretch = patches.place(corners(dim))[1].max(1) * (1 if cells.bulges is None else 1.5)
    ceilings = np.maximum(np.minimum(bound, guess), 0) * stretch
    if not found.integrals.sum() > 0:
        raise InputError(NO_MASS)
    below = ceilings.cumsum()

    def propose(uniforms: Floats) -> tuple[Floats, Bools]:
        chosen = np.searchsorted(below, uniforms[:, dim] * below[-1])
        points, measures = patches[chosen].place(uniform_in_simplex(uniforms[:, None, :dim]))
        heights = (density(points) * measures)[:, 0]
        return points[:, 0], uniforms[:, dim + 1] * ceilings[chosen] < heights

    return by_rejection(propose, dim, dim + 2)


def by_rejection(
    propose: Callable[[Floats], tuple[Floats, Bools]], dim: int, needs: int
) -> Sampler:
    def sample(particles: Ints, uniforms: Uniforms) -> Floats:
        points, waiting = np.empty((len(particles), dim)), np.arange(len(particles))
        for attempt in range(MOST_ATTEMPTS):
            if not len(waiting):
                return points
            proposed, accepted = propose(uniforms(particles[waiting], attempt, needs + needs % 2))
            points[waiting[accepted]] = proposed[accepted]
            waiting = waiting[~accepted]
        raise InputError("initial: its peaks are too narrow to draw particles from. Widen them.")

    return sample
