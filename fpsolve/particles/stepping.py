"""The Euler and Heun steps, whose compiled code serves every formula and dimension."""

import math
from typing import NamedTuple

import numba
import numpy as np

from fpsolve.arrays import Floats
from fpsolve.compiling.jit import cached
from fpsolve.particles.absorption import FOOT, Exits, Step, absorb
from fpsolve.particles.codegen import call
from fpsolve.particles.philox import BLOCK, fill_normals
from fpsolve.particles.rays import part
from fpsolve.particles.reflection import confine_product, copy_rows
from fpsolve.particles.swarm import ALIVE, FATE, KILLED, LIFE, NUMBER, PLACE, WHEN
from fpsolve.particles.vectormath import OPTIONS, use_widest_vectors
from fpsolve.particles.walls import Parts, Walls


class Motion(NamedTuple):
    """How particles move between the walls."""

    # A kernel that gives b; then perhaps k; then perhaps the rows of L, where L L^T = 2 D, and
    # those of `part_coefficients`.
    coefficients: int
    constants: Floats  # the last is the time
    factor: Floats  # all from L on, if L is constant
    diagonal: bool  # whether it is, and diagonal too
    isotropic: bool
    driven: bool  # whether L depends on time alone
    diffusivity: float  # a typical one
    kills: bool
    heun: bool


class Leg(NamedTuple):
    """Steps of one length, from `time` on; the first `done` of them have been taken."""

    time: float
    steps: int
    length: float
    done: int = 0


@cached(**OPTIONS)
def advance(
    blocks: Floats,
    ledgers: Floats,
    first_particle: int,
    first_step: int,
    leg: Leg,
    merged: int,
    seed: int,
    motion: Motion,
    exits: Exits | None,
    walls: Walls,
    parts: Parts,
) -> int:
    """Step `blocks`, (count, d, BLOCK), in place. Returns a particle that blew up, or else -1.

    Each step takes the noise of `merged` steps that are as many times shorter, which couples it to
    a path with those. A particle that blew up is left where it was before.
    """
    use_widest_vectors()
    dim, length, constants = blocks.shape[1], leg.length, motion.constants
    noise, root = math.sqrt(2 * motion.diffusivity * length), math.sqrt(length / merged)
    x, new, base, kicks = _aligned(dim), _aligned(dim), _aligned(dim), _aligned(dim)
    found, contacts = _aligned(len(motion.factor) + dim + 1), _aligned(FOOT + dim)
    rows = 4 if exits is None else max(4, len(exits.rates) + 1)
    work, kicked_first = _aligned(rows + 2 * dim), _aligned(dim)
    normals, numbers = _aligned(2).ravel().view(np.float32), _aligned(1).ravel().view(np.int64)
    words = _aligned(2).ravel().view(np.uint32)
    factor, nothing, hazards = found[dim + 1 :], found[:0], _aligned(1)[0]
    in_box = not len(walls.facets) and not len(parts.places)
    slant = nothing if motion.isotropic or (motion.diagonal and in_box) else factor
    for row in range(len(factor)):
        for i in range(BLOCK):
            factor[row, i] = motion.factor[row]
    for block in range(len(blocks)):
        ledger, failed = ledgers[block], -1
        jumps = ledger[PLACE : PLACE + dim] if len(ledger) else nothing
        copy_rows(blocks[block], x)
        for i in range(BLOCK):
            numbers[i] = ledger[NUMBER, i] if len(ledger) else first_particle + block * BLOCK + i
        draw = first_draw = (first_step + leg.done) * merged * dim
        for count in range(leg.done, leg.steps):
            # A step may begin or end at a switch, and must see the coefficients of its own side.
            time = leg.time + count * length
            margin = min(1e-9 * length + 2e-14 * time, length / 4) * (count == 0)
            constants[-1] = time + margin
            call(motion.coefficients, x, found, constants)
            for piece in range(merged):
                for axis in range(dim):
                    if draw % 4 == 0 or draw == first_draw:
                        fill_normals(normals, words, numbers, draw // 4, seed)
                    offset, draw = np.uint64(draw % 4 * BLOCK), draw + 1
                    if motion.diagonal:
                        source, scale = (
                            base if piece else x,
                            root * motion.factor[axis * dim + axis],
                        )
                        for i in range(BLOCK):
                            kicked = source[axis, i] + scale * normals[offset + np.uint64(i)]
                            base[axis, i], new[axis, i] = kicked, kicked + length * found[axis, i]
                    else:
                        for i in range(BLOCK):
                            earlier = kicks[axis, i] if piece else 0.0
                            kicks[axis, i] = earlier + root * normals[offset + np.uint64(i)]
            if not motion.diagonal:
                _kick(x, factor, kicks, base)
                _drift(base, found, length, new)
                copy_rows(base[: dim * motion.driven], kicked_first)
            for i in range(BLOCK if motion.kills else 0):
                hazards[i] = found[dim, i]
            if motion.heun:
                _hold(x, new, ledger)
                failed = confine_product(x, new, found, slant, nothing, noise, work, walls, parts)
                if failed >= 0:
                    break
                _drift(base, found, length / 2, base)
                constants[-1] = time + length - min(1e-9 * length + 2e-14 * time, length / 4)
                call(motion.coefficients, new, found, constants)
                _drift(base, found, length / 2, new)
                if motion.driven:  # the mean of L at the two ends keeps the order
                    _kick(x, factor, kicks, base)
                    for axis in range(dim):
                        for i in range(BLOCK):
                            new[axis, i] += (base[axis, i] - kicked_first[axis, i]) / 2
            if motion.kills:
                _kill(x, hazards, found[dim], ledger, time, length)
            if exits is not None:  # which numba knows, and so leaves half the code uncompiled
                step = Step(first_step + count, time, length, seed, motion.coefficients, constants)
                absorb(x, new, found, ledger, step, exits, walls, parts, contacts, work)
            _hold(x, new, ledger)
            failed = confine_product(x, new, found, slant, jumps, noise, work, walls, parts)
            if failed >= 0:
                break
            x, new = new, x
        copy_rows(x, blocks[block])
        if failed >= 0:
            return block * BLOCK + failed
    return -1


@numba.njit
def _aligned(rows: int) -> Floats:
    """(rows, BLOCK) on a cache line's boundary, so that no 512-bit access straddles two."""
    spare = np.zeros(rows * BLOCK + 8)
    skip = 8 - np.int64(spare.ctypes.data) % 64 // 8
    return spare[skip : skip + rows * BLOCK].reshape(rows, BLOCK)


@part
def _drift(start: Floats, drift: Floats, length: float, out: Floats) -> None:
    for axis in range(len(out)):
        for i in range(BLOCK):
            out[axis, i] = start[axis, i] + length * drift[axis, i]


@part
def _kick(start: Floats, factor: Floats, kicks: Floats, out: Floats) -> None:
    dim = len(out)
    for axis in range(dim):
        for i in range(BLOCK):
            out[axis, i] = start[axis, i] + factor[axis * dim, i] * kicks[0, i]
        for k in range(1, axis + 1):
            for i in range(BLOCK):
                out[axis, i] += factor[axis * dim + k, i] * kicks[k, i]


@part
def _hold(old: Floats, new: Floats, ledger: Floats) -> None:
    """The dead stay where they last lived."""
    for axis in range(len(new) if len(ledger) else 0):
        for i in range(BLOCK):
            new[axis, i] = new[axis, i] if ledger[FATE, i] == ALIVE else old[axis, i]


@part
def _kill(
    x: Floats, first: Floats, last: Floats, ledger: Floats, time: float, length: float
) -> None:
    """With the death rates at the step's two ends."""
    dying = 0
    for i in range(BLOCK):
        first[i] = length * (first[i] + last[i]) / 2
        ledger[LIFE, i] -= first[i]
        dying += (ledger[LIFE, i] < 0) & (ledger[FATE, i] == ALIVE)
    for i in range(BLOCK if dying else 0):
        if ledger[LIFE, i] < 0 and ledger[FATE, i] == ALIVE:
            ledger[FATE, i], ledger[WHEN, i] = (
                KILLED,
                time + length * (1 + ledger[LIFE, i] / first[i]),
            )
            for axis in range(len(x)):
                ledger[PLACE + axis, i] = x[axis, i]
