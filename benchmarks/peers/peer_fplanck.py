"""fplanck baseline: `python peer_fplanck.py W2 1e-3`.

fplanck builds the matrix, and Krylov steps advance it.
"""

from __future__ import annotations

import time
from dataclasses import dataclass

import fplanck
import numpy as np
from cases import Case, Result, main
from stepping import Krylov, finite_volume_factor

vars(np)["product"] = np.prod  # fplanck 0.2.2 predates NumPy 2


@dataclass(frozen=True)
class Settings:
    nx: int
    ratio: float
    scheme: Krylov
    rtol: float | None = None


def solve(case: Case, settings: Settings) -> Result:
    start = time.process_time()
    extent = 2 * np.array(case.half)
    model = fplanck.fokker_planck(
        temperature=case.diffusion / fplanck.k,
        drag=1.0,
        extent=extent,
        resolution=extent / case.cells(settings.nx, settings.ratio) * (1 + 1e-14),
        potential=case.energy,
    )
    q = case.initial(*model.grid)
    factor = finite_volume_factor(model.master_matrix, settings.rtol)
    out = settings.scheme.run(factor, lambda v: v, q.ravel(), case.times).reshape(-1, *q.shape)
    return Result(model.axes, out, time.process_time() - start)


BEST: dict[tuple[str, float], Settings] = {
    ("W2", 1e-2): Settings(50, 1.0, Krylov(14, 0.2)),
    ("W2", 1e-3): Settings(160, 1.1, Krylov(16, 0.2)),
    ("W2", 1e-4): Settings(486, 1.0, Krylov(20, 0.2)),
    ("W3", 1e-2): Settings(48, 1.0, Krylov(10, 0.15), rtol=1e-3),
}

if __name__ == "__main__":
    main("fplanck", solve, BEST)
