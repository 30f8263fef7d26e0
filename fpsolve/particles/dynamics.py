"""Langevin dynamics for one equation on one domain."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from fpsolve.arrays import Floats, Ints
from fpsolve.errors import SolverError, place
from fpsolve.journal import Tree, pause
from fpsolve.meshing.boundary import box_label
from fpsolve.meshing.locate import NEAR_WALL
from fpsolve.meshing.patches import batches
from fpsolve.meshing.region import Region
from fpsolve.parallel import Comm, together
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

STRIDE_SECONDS = 1.5  # between chances to report, to save and to stop
STEPS_AT_ONCE = 128  # where particles die, before the living are moved together


class BlowUpError(SolverError):
    """The step is too long for the drift."""


def ledger_rows(equation: Equation, region: Region) -> int:
    if not (equation.exits or equation.kills or region.periodic):
        return 0
    return PLACE + region.dim + len(equation.homes)


def next_stride(last: int, seconds_each: float) -> int:
    """Random numbers come in fours. No path depends on the strides."""
    fitting = min(STRIDE_SECONDS / (seconds_each + 1e-9), 16 * last)
    return int(fitting // 4 * 4 or max(fitting, 1))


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
        self._mesh_walls = [parts.walls[n] for n in parts.places[:, 2]]
        if region.mesh is not None:
            self._mesh_walls.append(self._walls)
        # Rank 0 goes first, and the others find what it compiled in the cache.
        for turn in (True, False):
            with together(comm):
                if (comm.rank == 0) == turn:
                    self._motion = self._make_motion()
                    self._exits = self._make_exits() if equation.exits else None
                    nobody = Swarm.empty(0, region.dim, 0, 0, Stream.PILOT, comm)
                    self._step(nobody, 0, Leg(0.0, 0, 0.0), 1)

    def release(self, sampler: Sampler, count: int, seed: int, stream: Stream) -> Swarm:
        swarm = Swarm.empty(count, self.region.dim, self._rows, seed, stream, self.comm)
        blocks, ledger, first, dim = swarm.blocks, swarm.ledger, swarm.first, self.region.dim

        def draw(particles: Ints, attempt: int, needed: int) -> Floats:
            return uniforms(particles, attempt, needed, seed)

        # A sampler may be collective, so every rank calls it as often.
        for batch in batches(max(self.comm.allgather(len(blocks))), BLOCK * (1 + dim // 4)):
            with together(self.comm):
                numbers = first + batch.start * BLOCK + np.arange(len(blocks[batch]) * BLOCK)
                points = sampler(numbers + MOST_PARTICLES, draw)
                self._bring_inside(points)
                blocks[batch] = points.reshape(-1, BLOCK, dim).swapaxes(1, 2)
                if self._rows:
                    lives = -np.log(draw(numbers + MOST_PARTICLES, -1, 2)[:, 0])
                    fates = np.where(numbers < first + swarm.count, ALIVE, SPARE)
                    for row, values in ((NUMBER, numbers), (LIFE, lives), (FATE, fates)):
                        ledger[batch, row] = values.reshape(-1, BLOCK)
        return swarm

    def run(
        self, swarm: Swarm, schedule: Iterable[Leg], merged: int = 1, begin: int | None = None
    ) -> Iterator[int]:
        """Take the steps in strides, after each of which all ranks are level, and yield each.

        A swarm that was restored may be beyond `begin`, the number of steps before the schedule.
        """
        begin = swarm.steps if begin is None else begin
        for leg in schedule:
            while (done := swarm.steps - begin) < leg.steps:
                most = STEPS_AT_ONCE if self.equation.drains else leg.steps
                some, started = min(swarm.stride, most, leg.steps - done), time.perf_counter()
                with together(self.comm):
                    self._step(swarm, begin, leg._replace(steps=done + some, done=done), merged)
                    if self.equation.drains:
                        swarm.compact()
                own = [time.perf_counter() - started, swarm.active]
                seconds, active = np.max(self.comm.allgather(own), axis=0)
                swarm.stride = next_stride(swarm.stride, seconds / some)
                some = some if active else leg.steps - done
                swarm.steps += some
                yield some
                pause(self.comm)
            begin += leg.steps

    def complete(self, swarm: Swarm, legs: Iterable[Leg], merged: int = 1) -> None:
        """`run`, with nothing to do between the strides."""
        for _ in self.run(swarm, legs, merged):
            pass

    def restored(self, state: Tree, count: int, seed: int, stream: Stream) -> Swarm:
        return Swarm.empty(count, self.region.dim, 0, seed, stream, self.comm).restore(state)

    @contextmanager
    def records(self, swarm: Swarm) -> Iterator[tuple[Floats, Floats]]:
        """`Swarm.lent`, with each position checked to be inside the mesh."""
        with swarm.lent() as (points, ledger):
            moved = []
            with together(self.comm):
                for batch in batches(len(points) if self.region.meshes else 0, 1, 1_000_000):
                    near = batch.start + self._near_walls(points[batch])
                    # The flat pieces of a concave wall lie a hair outside it.
                    snapped = self.region.snap(points[near], NEAR_WALL)
                    if not (inside := self.region.contains(snapped)).all():
                        raise SolverError(
                            f"A particle escaped, to {place(snapped[inside.argmin()])}."
                        )
                    changed = (snapped != points[near]).any(1)
                    moved.append((near[changed], points[near[changed]]))
                    points[near] = snapped
            yield points, ledger
            for rows, places in moved:
                points[rows] = places

    def _near_walls(self, points: Floats) -> Ints:
        pairs = zip(self.region.meshes, self._mesh_walls, strict=True)
        close = [near_wall(points[:, part.axes], walls) for part, walls in pairs]
        return np.flatnonzero(np.any(close, axis=0))

    def _make_motion(self) -> Motion:
        equation, dim = self.equation, self.region.dim
        doubled = tuple(d if d.constant == 0 else d.transformed("2*a") for d in equation.diffusion)
        factor = cholesky(Stack(doubled, (dim, dim)))
        noises = Stack.of([*factor, *part_coefficients(equation, self.region)])
        formulas, constant = [*equation.drift, equation.killing, *noises], factor.constant
        kernel = compile_kernel(formulas if constant is None else formulas[: dim + equation.kills])
        return Motion(
            coefficients=kernel.function.address,
            constants=kernel.constants,
            factor=np.zeros(noises.shape) if noises.constant is None else noises.constant,
            diagonal=constant is not None and not np.tril(constant, -1).any(),
            isotropic=equation.isotropic is not None,
            driven=constant is None and equation.additive,
            diffusivity=float(self.diffusivities.max()),
            kills=equation.kills,
            heun=self.heun,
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
        coefficients = np.append(np.zeros(region.dim + 1), self._motion.factor)
        at_homes = coefficients[:, None].repeat(BLOCK, 1)
        return Exits(known, counters, homes.T.copy(), at_homes, address, constants)

    def _bring_inside(self, points: Floats) -> None:
        for (axes, mesh), walls in zip(self.region.meshes, self._mesh_walls, strict=True):
            own = points[:, axes]
            bring_inside(own, mesh, walls)
            points[:, axes] = own

    def _step(self, swarm: Swarm, begin: int, leg: Leg, merged: int) -> None:
        blocks, ledger = swarm.blocks[: swarm.active], swarm.ledger[: swarm.active]
        shared = swarm.seed, self._motion, self._exits, self._walls, self._parts
        failed = advance(blocks, ledger, swarm.first, begin, leg, merged, *shared)
        if failed >= 0:
            point = place(blocks[failed // BLOCK, :, failed % BLOCK])
            raise BlowUpError(f"a particle blew up from {point} with a step of {leg.length:.3g}")
