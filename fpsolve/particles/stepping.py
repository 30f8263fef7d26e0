"""The Euler and Heun steps, compiled once for every formula and dimension."""

import math
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fpsolve.arrays import Floats
from fpsolve.particles.philox import BLOCK, fill_normals
from fpsolve.particles.reflection import confine
from fpsolve.particles.vectormath import OPTIONS
from fpsolve.particles.walls import Walls


@intrinsic
def _call(_context: Any, address: Any, x: Any, out: Any, constants: Any) -> Any:
    """Call a generated kernel by its address; as an argument, it would defeat numba's cache."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointers = [
            context.make_array(kind)(context, builder, value).data
            for kind, value in zip(signature.args[1:], arguments[1:], strict=True)
        ]
        function = ir.FunctionType(ir.VoidType(), [pointer.type for pointer in pointers])
        builder.call(builder.inttoptr(arguments[0], function.as_pointer()), pointers)

    return types.void(address, x, out, constants), generate


@numba.njit(cache=True, **OPTIONS)
def advance(
    blocks: Floats,
    first_particle: int,
    first_step: int,
    steps: int,
    step: float,
    diffusion: float,
    heun: bool,
    merged: int,
    seed: int,
    gradient: int,
    constants: Floats,
    walls: Walls,
) -> int:
    """Step `blocks`, (count, d, BLOCK), in place. Returns a particle that blew up, or else -1.

    Each step takes the noise of `merged` steps that are as many times shorter, which couples it to
    a path with those. A particle that blew up is left where it was before.
    """
    dim, noise = blocks.shape[1], math.sqrt(2 * diffusion * step)
    scale = noise / math.sqrt(merged)
    x, new, slope, base = _aligned(dim), _aligned(dim), _aligned(dim), _aligned(dim)
    room, normals, bits = (
        _aligned(3),
        _aligned(4).reshape(-1),
        _aligned(2).reshape(-1).view(np.int64),
    )
    failed = -1
    for block in range(len(blocks)):
        _copy(blocks[block], x)
        for i in range(BLOCK):
            room[0, i] = 0.0
        draw = first_draw = first_step * merged * dim
        for _ in range(steps):
            _call(gradient, x, slope, constants)
            for part in range(merged):
                source = base if part else x
                for axis in range(dim):
                    if draw % 4 == 0 or draw == first_draw:
                        fill_normals(normals, bits, first_particle + block * BLOCK, draw // 4, seed)
                    offset = np.uint64(draw % 4 * BLOCK)
                    for i in range(BLOCK):
                        kicked = source[axis, i] + scale * normals[offset + np.uint64(i)]
                        base[axis, i], new[axis, i] = kicked, kicked - step * slope[axis, i]
                    draw += 1
            failed = confine(x, new, room, noise, walls)
            if heun and failed < 0:
                _descend(base, slope, step / 2, base)
                _call(gradient, new, slope, constants)
                _descend(base, slope, step / 2, new)
                failed = confine(x, new, room, noise, walls)
            if failed >= 0:
                break
            x, new = new, x
            for i in range(BLOCK if len(walls.facets) else 0):
                room[0, i] = room[1, i]
        _copy(x, blocks[block])
        if failed >= 0:
            return block * BLOCK + failed
    return -1


@numba.njit
def _aligned(rows: int) -> Floats:
    """(rows, BLOCK) on a cache line's boundary, so that no 512-bit access straddles two."""
    spare = np.empty(rows * BLOCK + 8)
    skip = 8 - np.int64(spare.ctypes.data) % 64 // 8
    return spare[skip : skip + rows * BLOCK].reshape(rows, BLOCK)


@numba.njit(forceinline=True, _nrt=False, **OPTIONS)
def _descend(start: Floats, slope: Floats, step: float, out: Floats) -> None:
    for axis in range(len(out)):
        for i in range(BLOCK):
            out[axis, i] = start[axis, i] - step * slope[axis, i]


@numba.njit(_nrt=False)
def _copy(source: Floats, target: Floats) -> None:
    """Slice assignment would take seconds to compile."""
    for axis in range(len(source)):
        for i in range(BLOCK):
            target[axis, i] = source[axis, i]
