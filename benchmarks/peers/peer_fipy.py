"""FiPy baseline: `python peer_fipy.py W2 1e-3`.

FiPy builds the matrix, and Krylov steps advance it.
"""

from __future__ import annotations

import time
from dataclasses import dataclass

import fipy
import numpy as np
from cases import Case, Result, main
from fipy.solvers.scipy import LinearLUSolver
from stepping import Krylov, finite_volume_factor


@dataclass(frozen=True)
class Settings:
    nx: int
    ratio: float
    scheme: Krylov
    rtol: float | None = None


def solve(case: Case, settings: Settings) -> Result:
    start = time.process_time()
    cells, half = case.cells(settings.nx, settings.ratio), np.array(case.half)
    widths = 2 * half / cells
    grid = fipy.Grid2D if case.dim == 2 else fipy.Grid3D
    sizes = dict(zip(("dx", "dy", "dz"), widths, strict=False)) | dict(
        zip(("nx", "ny", "nz"), cells, strict=False)
    )
    mesh = grid(**sizes) + (-half[:, None])
    q = fipy.CellVariable(mesh, value=case.initial(*mesh.cellCenters.value))
    slope = fipy.FaceVariable(mesh, rank=1, value=np.array(case.gradient(*mesh.faceCenters.value)))
    operator = fipy.DiffusionTerm(case.diffusion) + fipy.ExponentialConvectionTerm(slope)
    initial = q.value.copy()

    operator.cacheMatrix()
    operator.justResidualVector(q, solver=LinearLUSolver())
    factor = finite_volume_factor(operator.matrix.matrix / widths.prod(), settings.rtol)

    frames = settings.scheme.run(factor, lambda v: v, initial, case.times)
    cpu_s = time.process_time() - start
    axes = [(np.arange(n) + 0.5) * w - h for n, w, h in zip(cells, widths, half, strict=False)]
    return Result(axes, np.array([f.reshape(cells, order="F") for f in frames]), cpu_s)


BEST: dict[tuple[str, float], Settings] = {
    ("W2", 1e-2): Settings(50, 0.8, Krylov(14, 0.2)),
    ("W2", 1e-3): Settings(140, 0.6, Krylov(16, 0.2)),
    ("W2", 1e-4): Settings(436, 0.6, Krylov(20, 0.2)),
    ("W3", 1e-2): Settings(50, 0.77, Krylov(9, 0.15), rtol=1e-3),
}

if __name__ == "__main__":
    main("fipy", solve, BEST)
