"""The two benchmark problems, their error measure and the shared command line.

Equation: dq/dt = div(q grad E) + D lap q, with no-flux walls.
"""

from __future__ import annotations

import argparse
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
HERE = Path(__file__).parent


@dataclass(frozen=True)
class Case:
    """A tilted double well on the box [-half, half]; works on arrays and on symbolic forms."""

    name: str
    half: tuple[float, ...]
    mean: tuple[float, ...]
    std: float
    times: tuple[float, ...]
    probes: tuple[int, ...]
    diffusion: float = 0.2

    @property
    def dim(self) -> int:
        return len(self.half)

    def energy(self, *r: Any) -> Any:
        e = (r[0] * r[0] - 1) ** 2 + (r[1] - r[0] / 2) ** 2
        return e if self.dim == 2 else e + 2 * (r[2] - r[1] / 2) ** 2

    def gradient(self, *r: Any) -> tuple[Any, ...]:
        x, y = r[0], r[1]
        gx = x * (4 * x * x - 3.5) - y
        if self.dim == 2:
            return gx, 2 * y - x
        return gx, 3 * y - x - 2 * r[2], 4 * r[2] - 2 * y

    def initial(self, *r: Any, exp: Callable[[Any], Any] = np.exp) -> Any:
        square = sum((a - m) * (a - m) for a, m in zip(r, self.mean, strict=False))
        return exp(-square / (2 * self.std**2)) / (2 * np.pi * self.std**2) ** (self.dim / 2)

    def cells(self, nx: int, ratio: float = 1.0) -> tuple[int, ...]:
        """Cell counts when cells are `ratio` times wider along y and z than along x."""
        return (nx, *(round(nx * h / self.half[0] / ratio) for h in self.half[1:]))

    def probe_axes(self) -> list[Array]:
        return [np.linspace(-h, h, n) for h, n in zip(self.half, self.probes, strict=False)]


CASES = {
    "W2": Case("W2", (2.0, 2.5), (-0.3, 0.8), 0.2, (0.1, 0.5, 2.0, 10.0), (161, 201)),
    "W3": Case("W3", (2.0, 2.5, 2.0), (-0.3, 0.8, 0.2), 0.25, (0.1, 0.5, 2.0), (41, 51, 41)),
}


@dataclass(frozen=True)
class Result:
    """Densities q[t, ix, iy(, iz)] on a tensor grid, and the CPU time for set-up and solve."""

    axes: Sequence[Array]
    q: Array
    cpu_s: float


def cosines(points: Array, half: float, modes: int) -> Array:
    """Orthonormal cosine basis on [-half, half], one row per point."""
    basis = np.cos(np.outer(points + half, np.arange(modes)) * np.pi / (2 * half)) / np.sqrt(half)
    basis[:, 0] /= np.sqrt(2)
    return basis


def evaluate(case: Case, coefficients: Array, axes: Sequence[Array]) -> Array:
    """Sum the cosine series coefficients[t, ...] on a tensor grid."""
    for points, half in zip(axes, case.half, strict=False):
        basis = cosines(np.asarray(points), half, coefficients.shape[1])
        coefficients = np.tensordot(coefficients, basis, axes=(1, 1))
    return coefficients


@cache
def _coefficients(name: str) -> Array:
    return np.load(HERE / f"ref_{name}_modes.npz")["c"]


def errors(case: Case, result: Result) -> list[float]:
    """Relative L2 error at each output time."""
    exact = evaluate(case, _coefficients(case.name), result.axes)
    return [
        float(np.linalg.norm(q - e) / np.linalg.norm(e))
        for q, e in zip(result.q, exact, strict=False)
    ]


def main[Settings](
    peer: str,
    solve: Callable[[Case, Settings], Result],
    best: Mapping[tuple[str, float], Settings],
) -> None:
    """Run the stored settings for a case and target error, and print one JSON line."""
    parser = argparse.ArgumentParser(description=f"Fokker-Planck baseline: {peer}")
    parser.add_argument("case", choices=sorted(CASES))
    parser.add_argument("target", type=float)
    args = parser.parse_args()
    if (args.case, args.target) not in best:
        known = ", ".join(f"{name} {target:g}" for name, target in best)
        parser.error(f"no settings for this target within 60 CPU seconds; available: {known}")
    case, settings = CASES[args.case], best[args.case, args.target]
    solve(CASES["W2"], best["W2", 1e-2])  # triggers lazy imports and fills caches
    report(peer, case, solve(case, settings))


def report(peer: str, case: Case, result: Result) -> None:
    error = float(np.max(errors(case, result)))
    print(json.dumps({"peer": peer, "case": case.name, "error": error, "cpu_s": result.cpu_s}))
