"""Langevin dynamics for one equation on one domain."""

from collections.abc import Iterable, Iterator

import numpy as np

from fpsolve.arrays import Floats, Ints
from fpsolve.errors import SolverError, place
from fpsolve.meshing.boundary import box_label
from fpsolve.meshing.locate import NEAR_WALL
from fpsolve.meshing.patches import batches
from fpsolve.meshing.region import Region
from fpsolve.parallel import Comm, share, together
from fpsolve.particles.absorption import Exits
from fpsolve.particles.codegen import compile_kernel
from fpsolve.particles.philox import BLOCK, MOST_PARTICLES, uniforms
from fpsolve.particles.reflection import bring_inside
from fpsolve.particles.sheets import MIXED
from fpsolve.particles.start import Sampler
from fpsolve.particles.stepping import Leg, Motion, advance
from fpsolve.particles.swarm import ALIVE, FATE, LIFE, NUMBER, PLACE, SPARE, Stream, Swarm
from fpsolve.particles.walls import make_parts, make_walls, near_wall, part_coefficients
from fpsolve.problem.conventions import cholesky
from fpsolve.problem.equation import Equation
from fpsolve.problem.formula import Stack

WORK_AT_ONCE = 20_000_000  # particle steps between reports of progress
STEPS_AT_ONCE = 128  # where particles die, before the living are moved together


class BlowUpError(SolverError):
    """The step is too long for the drift."""


def ledger_rows(equation: Equation, region: Region) -> int:
    if not (equation.exits or equation.kills or region.periodic):
        return 0
    return PLACE + region.dim + len(equation.homes)


class Dynamics:
    def __init__(
        self, equation: Equation, region: Region, heun: bool, diffusivities: Floats, comm: Comm
    ) -> None:
        """`diffusivities` are typical of each axis."""
        self.equation, self.region, self.heun, self.comm = equation, region, heun, comm
        self.diffusivities, self._rows = diffusivities, ledger_rows(equation, region)
        with together(comm):
            self._walls = make_walls(equation, region)
            self._parts = parts = make_parts(equation, region, self._walls)
        self._mesh_walls = [parts.walls[n] for n in parts.places[:, 2]] + [self._walls] * bool(
            region.mesh
        )
        # Rank 0 goes first, and the others find what it compiled in the cache.
        for turn in (True, False):
            with together(comm):
                if (comm.rank == 0) == turn:
                    self._motion = self._make_motion()
                    self._exits = self._make_exits()
                    blocks, ledger = np.empty((0, region.dim, BLOCK)), np.empty((0, 0, BLOCK))
                    self._step(Swarm(blocks, ledger, 0, 0, 0, 0), slice(0, 0), Leg(0.0, 0, 0.0), 1)

    def release(self, sampler: Sampler, count: int, seed: int, stream: Stream) -> Swarm:
        """Ranks take whole blocks, so that a particle's arithmetic is the same wherever it runs."""
        mine, dim = share(-(-count // BLOCK), self.comm), self.region.dim
        blocks, ledger = np.empty((len(mine), dim, BLOCK)), np.zeros((len(mine), self._rows, BLOCK))
        first = mine.start * BLOCK + 2 * stream * MOST_PARTICLES
        count = max(0, min(count, mine.stop * BLOCK) - mine.start * BLOCK)

        def draw(particles: Ints, attempt: int, needed: int) -> Floats:
            return uniforms(particles, attempt, needed, seed)

        # A sampler may be collective, so every rank calls it as often.
        for batch in batches(max(self.comm.allgather(len(mine))), BLOCK * (1 + dim // 4)):
            with together(self.comm):
                numbers = first + np.arange(batch.start * BLOCK, min(batch.stop, len(mine)) * BLOCK)
                points = sampler(numbers + MOST_PARTICLES, draw)
                self._bring_inside(points)
                blocks[batch] = points.reshape(-1, BLOCK, dim).swapaxes(1, 2)
                if self._rows:
                    lives = -np.log(draw(numbers + MOST_PARTICLES, -1, 2)[:, 0])
                    fates = np.where(numbers < first + count, ALIVE, SPARE)
                    for row, values in ((NUMBER, numbers), (LIFE, lives), (FATE, fates)):
                        ledger[batch, row] = values.reshape(-1, BLOCK)
        return Swarm(blocks, ledger, first, count, seed, len(blocks))

    def run(self, swarm: Swarm, schedule: Iterable[Leg], merged: int = 1) -> Iterator[float]:
        """Take the steps, and yield this rank's progress, counted in steps of all its particles."""
        with together(self.comm):
            for leg in schedule:
                stride = STEPS_AT_ONCE if self.equation.drains else leg.steps
                for done in range(0, leg.steps, stride):
                    if not swarm.active:
                        break
                    some = leg._replace(steps=min(done + stride, leg.steps), done=done)
                    for batch in batches(
                        swarm.active,
                        BLOCK * (some.steps - done) * (1 + self.region.dim // 4),
                        WORK_AT_ONCE,
                    ):
                        self._step(swarm, batch, some, merged)
                        yield (some.steps - done) * (batch.stop - batch.start) / swarm.active
                    if self.equation.drains:
                        swarm.compact()
                swarm.steps += leg.steps

    def records(self, swarm: Swarm) -> tuple[Floats, Floats]:
        """`Swarm.records`, with each position checked to be inside the mesh."""
        points, ledger = swarm.records()
        if not self.region.meshes:
            return points, ledger
        with together(self.comm):
            pairs = zip(self.region.meshes, self._mesh_walls, strict=True)
            close = [near_wall(points[:, part.axes], walls) for part, walls in pairs]
            near = np.flatnonzero(np.any(close, axis=0))
            # The flat pieces of a concave wall lie a hair outside it.
            points[near] = self.region.snap(points[near], NEAR_WALL)
            if not (inside := self.region.contains(points[near])).all():
                raise SolverError(f"A particle escaped, to {place(points[near][inside.argmin()])}.")
        return points, ledger

    def _make_motion(self) -> Motion:
        equation, dim = self.equation, self.region.dim
        doubled = tuple(d if d.constant == 0 else d.transformed("2*a") for d in equation.diffusion)
        factor = cholesky(Stack(doubled, (dim, dim)))
        noises = Stack.of([*factor, *part_coefficients(equation, self.region)])
        formulas, constant = [*equation.drift, equation.killing, *noises], factor.constant
        kernel = compile_kernel(formulas if constant is None else formulas[: dim + equation.kills])
        return Motion(
            kernel.function.address,
            kernel.constants,
            np.zeros(noises.shape) if noises.constant is None else noises.constant,
            constant is not None and not np.tril(constant, -1).any(),
            equation.isotropic is not None,
            constant is None and equation.additive,
            float(self.diffusivities.max()),
            equation.kills,
            self.heun,
        )

    def _make_exits(self) -> Exits:
        exits, region = self.equation.exits, self.region
        rates = [np.inf if wall.rate is None else wall.rate.constant for wall in exits]
        homes, counters = np.zeros((BLOCK, region.dim)), np.zeros(len(exits))
        returning = [n for n, wall in enumerate(exits) if wall.reinject is not None]
        counters[returning] = PLACE + region.dim + np.arange(len(returning))
        if returning:
            points = np.array([exits[n].reinject for n in returning])
            self._bring_inside(points)
            homes[:], homes[returning] = points[0], points
        address, constants = 0, np.zeros(1)
        if None in rates or (region.mesh is None and MIXED in self._walls.labels):
            label = box_label(self.equation, region)
            kernel = compile_kernel([label, *(wall.rate or label for wall in exits)])
            address, constants = kernel.function.address, kernel.constants
        known = np.array([rate or 0.0 for rate in rates], float)
        at_homes = np.append(np.zeros(region.dim + 1), self._motion.factor)[:, None].repeat(
            BLOCK, 1
        )
        return Exits(known, counters, homes.T.copy(), at_homes, address, constants)

    def _bring_inside(self, points: Floats) -> None:
        for (axes, mesh), walls in zip(self.region.meshes, self._mesh_walls, strict=True):
            own = points[:, axes]
            bring_inside(own, mesh, walls)
            points[:, axes] = own

    def _step(self, swarm: Swarm, batch: slice, leg: Leg, merged: int) -> None:
        blocks, first = swarm.blocks[batch], swarm.first + batch.start * BLOCK
        shared = swarm.seed, self._motion, self._exits, self._walls, self._parts
        failed = advance(blocks, swarm.ledger[batch], first, swarm.steps, leg, merged, *shared)
        if failed >= 0:
            point = place(blocks[failed // BLOCK, :, failed % BLOCK])
            raise BlowUpError(f"a particle blew up from {point} with a step of {leg.length:.3g}")
