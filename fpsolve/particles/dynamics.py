"""Langevin dynamics for one equation on one domain."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from fpsolve.arrays import Floats, Ints
from fpsolve.errors import SolverError, place
from fpsolve.meshing.locate import NEAR_WALL
from fpsolve.meshing.patches import batches
from fpsolve.meshing.region import Region
from fpsolve.parallel import Comm, share, together
from fpsolve.particles.codegen import compile_kernel
from fpsolve.particles.philox import BLOCK, MOST_PARTICLES, uniforms
from fpsolve.particles.reflection import bring_inside
from fpsolve.particles.start import Sampler
from fpsolve.particles.stepping import advance
from fpsolve.particles.walls import box_walls, mesh_walls, near_wall
from fpsolve.problem.problem import Equation

WORK_AT_ONCE = 20_000_000  # particle steps between reports of progress

type Leg = tuple[int, float]  # a number of steps, and their length


class Stream(IntEnum):
    """Independent random numbers for each purpose."""

    TRANSIENT = 0
    STEADY = 1
    PILOT = 2


class BlowUpError(SolverError):
    """The step is too long for the energy."""


@dataclass(eq=False)
class Swarm:
    """This rank's particles, in whole blocks; the last one is padded with spare particles."""

    blocks: Floats  # (blocks, d, BLOCK)
    first: int  # the number of the first particle
    count: int  # without the spare ones
    stream: Stream
    seed: int
    steps: int = 0

    @property
    def points(self) -> Floats:
        return self.blocks.swapaxes(1, 2).reshape(-1, self.blocks.shape[1])


def legs(span: float, step: float) -> list[Leg]:
    """Whole steps, then a shorter one if they do not fill the span."""
    whole = int(span / step + 1e-9)
    rest = span - whole * step
    return [(whole, step)] * (whole > 0) + [(1, rest)] * bool(rest > 1e-9 * min(step, span))


class Dynamics:
    def __init__(self, equation: Equation, region: Region, heun: bool, comm: Comm) -> None:
        self.equation, self.region, self.heun, self.comm = equation, region, heun, comm
        # Rank 0 goes first, and the others find what it compiled in the cache.
        for turn in (True, False):
            with together(comm):
                if (comm.rank == 0) == turn:
                    mesh = region.mesh
                    self._walls = box_walls(region.ends) if mesh is None else mesh_walls(mesh)
                    self._gradient = compile_kernel(equation.energy, equation.energy.partials)
                    self._step(np.empty((0, region.dim, BLOCK)), 0, 0, (0, 0.0), 1, 0)

    def release(self, sampler: Sampler, count: int, seed: int, stream: Stream) -> Swarm:
        """Ranks take whole blocks, so that a particle's arithmetic is the same wherever it runs."""
        mine, dim = share(-(-count // BLOCK), self.comm), self.region.dim
        blocks, first = np.empty((len(mine), dim, BLOCK)), mine.start * BLOCK
        offset = first + (2 * stream + 1) * MOST_PARTICLES

        def draw(particles: Ints, attempt: int, needed: int) -> Floats:
            return uniforms(particles, attempt, needed, seed)

        with together(self.comm):
            for batch in batches(len(mine), BLOCK):
                points = sampler(offset + np.arange(batch.start * BLOCK, batch.stop * BLOCK), draw)
                if self.region.mesh is not None:
                    bring_inside(points, self.region.mesh, self._walls)
                blocks[batch] = points.reshape(-1, BLOCK, dim).swapaxes(1, 2)
        return Swarm(blocks, first, max(0, min(count, mine.stop * BLOCK) - first), stream, seed)

    def run(self, swarm: Swarm, schedule: Iterable[Leg], merged: int = 1) -> Iterator[float]:
        """Take the steps, and yield this rank's progress, counted in steps of all its particles."""
        first = swarm.first + 2 * swarm.stream * MOST_PARTICLES
        with together(self.comm):
            for leg in schedule:
                for batch in batches(len(swarm.blocks), BLOCK * leg[0], WORK_AT_ONCE):
                    part, start = swarm.blocks[batch], first + batch.start * BLOCK
                    self._step(part, start, swarm.steps, leg, merged, swarm.seed)
                    yield leg[0] * len(part) / len(swarm.blocks)
                swarm.steps += leg[0]

    def positions(self, swarm: Swarm) -> Floats:
        """This rank's particles, each checked to be inside the mesh."""
        points, mesh = swarm.points[: swarm.count].copy(), self.region.mesh
        if mesh is None:
            return points
        with together(self.comm):
            near = np.flatnonzero(near_wall(points, self._walls))
            # The flat pieces of a concave wall lie a hair outside it.
            points[near] = self.region.snap(points[near], NEAR_WALL)
            if not (inside := self.region.contains(points[near])).all():
                raise SolverError(f"A particle escaped, to {place(points[near][inside.argmin()])}.")
        return points

    def _step(
        self, blocks: Floats, first: int, done: int, leg: Leg, merged: int, seed: int
    ) -> None:
        kernel = self._gradient
        failed = advance(
            blocks,
            first,
            done,
            leg[0],
            float(leg[1]),
            self.equation.diffusion,
            self.heun,
            merged,
            seed,
            kernel.function.address,
            kernel.constants,
            self._walls,
        )
        if failed >= 0:
            point = blocks[failed // BLOCK, :, failed % BLOCK]
            raise BlowUpError(f"a particle blew up from {place(point)} with a step of {leg[1]:.3g}")
