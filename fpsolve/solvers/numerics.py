"""The user's numerical choices, checked."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fpsolve.errors import InputError, shorten
from fpsolve.memory import job_memory
from fpsolve.meshing.region import Region
from fpsolve.parallel import Comm
from fpsolve.problem.values import integer, is_list, number

HIGHEST_DEGREE = {1: 20, 2: 14, 3: 10}
TOLERANCE = 1e-4
CELLS_NEED_A_BOX = "numerics.cells: it is for a box; a mesh file has its own cells."
USE_LESS = "Use fewer cells, a lower degree, or more memory."


@dataclass(frozen=True)
class Numerics:
    tolerance: float
    degree: int | None
    cells: list[int] | None
    adapt: bool
    estimate: bool
    memory: float  # bytes, for all the ranks together
    petsc: Mapping[str, object] = field(default_factory=dict)


def check_numerics(
    region: Region,
    comm: Comm,
    tolerance: float = TOLERANCE,
    degree: int | None = None,
    cells: Sequence[int] | int | None = None,
    adapt: bool = True,
    estimate: bool = True,
    memory: float | str | None = None,
    petsc: Mapping[str, object] | None = None,
) -> Numerics:
    tolerance = number(tolerance, "numerics.tolerance")
    if not 1e-12 <= tolerance < 1:
        raise InputError(f"numerics.tolerance: expected 1e-12 to below 1, not {tolerance:g}.")
    dim = max([part.mesh.dim for part in region.parts] or [1 if region.is_product else region.dim])
    axes = int(region.boxed.sum()) or region.dim
    if degree is not None:
        degree = integer(degree, "numerics.degree", 1, HIGHEST_DEGREE[dim])
    counts = None
    if cells is not None:
        given: Sequence[object] = cells if is_list(cells) else [cells] * axes  # type: ignore[assignment]
        if len(given) != axes:
            raise InputError(f"numerics.cells: expected {axes} number(s), one a box's axis.")
        counts = [integer(count, "numerics.cells", 1, 10**9) for count in given]
    if adapt and not estimate:
        raise InputError("numerics.adapt: refining needs the estimate. Pass adapt=False too.")
    for name, value in (petsc or {}).items():
        if not re.fullmatch(r"[a-zA-Z]\w*", name) or not isinstance(value, str | int | float):
            raise InputError(
                f'numerics.petsc: "{shorten(name)}" is not an option with a plain value, such as '
                'pc_type = "lu".'
            )
    budget = job_memory(comm, memory)
    return Numerics(tolerance, degree, counts, adapt, estimate, budget, dict(petsc or {}))
