"""A model's divergence from its truth, as a short sum of squares with the same singularities.

Lambda and m are the same for any two functions whose ratio is bounded above and below. For a
regression, K is such a multiple of the sum of the squared changes in the mean at a few inputs in
general position; for a density, of those in the log likelihood at a few rows.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import qr, solve_triangular

from fpsolve.arrays import Floats
from fpsolve.errors import InputError
from fpsolve.learning.truth import Truth
from fpsolve.learning.volume import Ladder
from fpsolve.learning.volume_surface import Surface
from fpsolve.problem.formula import Formula
from fpsolve.problem.sums import pairs

PROBES = 96
SMALLEST = 1e-10  # of K, where the full quadrature is still far above its rounding
MOST_DRIFT = 30.0


def sum_of_squares(truth: Truth, region: Surface) -> Surface:
    formula, rows, chances = _terms(truth)
    if _moving(formula.steps, region.dim):
        raise InputError(
            f"{truth.key}: the model has a step that moves with its parameters, which no sum over "
            "rows can follow. Type K as divergence, or smooth the step."
        )
    surface = replace(region, formula=formula, landmarks=(*region.landmarks, truth.point))
    far = surface.typical(PROBES).T
    probes = truth.point + (far - truth.point) * np.geomspace(1e-2, 1, len(far))[:, None]
    with np.errstate(all="ignore"):
        bases = pairs(formula, truth.point[None], rows)[0]
        changes = (pairs(formula, probes, rows) - bases) * np.sqrt(chances)
        changes /= np.linalg.norm(changes, axis=1, keepdims=True)
    changes = changes[np.isfinite(changes).all(1)]
    if not len(changes):
        raise InputError(
            f"{truth.key}: K is zero or infinite all over the support. Give a model that depends "
            "on its parameters, and allows every outcome that the truth does."
        )
    triangle, order = qr(changes, mode="r", pivoting=True)
    pivots = np.abs(np.diag(triangle))
    rank = min(int((pivots > 1e-9 * pivots[0]).sum()), 2 * region.dim + 1)
    # A chosen row also stands for the rows that it predicts.
    stands_for = np.linalg.norm(solve_triangular(triangle[:rank, :rank], triangle[:rank]), axis=1)
    kept = order[:rank]
    weights = stands_for * np.sqrt(chances[kept] / 2)
    return replace(surface, nodes=rows[kept], weights=weights, bases=bases[kept])


def require_equivalent(truth: Truth, surface: Surface, ladder: Ladder) -> None:
    """Where the scouts went, K itself must have fallen in step with the sum of squares."""
    ratios = []
    first = 1 if len(ladder.samples) > 8 else 0
    for points in ladder.samples[first::2]:
        if np.median(squares := surface.values(points.T)) < SMALLEST:
            break
        ratios.append(np.median(truth.divergence(points) / np.maximum(squares, SMALLEST**2)))
    if ratios and not ratios[-1] <= MOST_DRIFT * ratios[len(ratios) // 3]:
        raise InputError(
            f"{truth.key}.truth: K is not quadratic in the log likelihood there, as when the "
            "truth rules out an outcome that the model allows. Type K as divergence."
        )


def kinked(surface: Surface) -> bool:
    """Whether a kink moves between the rows with the parameters."""
    return _moving(surface.formula.seams, surface.dim)


def _moving(seams: list[Formula], dim: int) -> bool:
    axes = (seam.graph.axes_of(seam.root) for seam in seams)
    return any(min(each) < dim <= max(each) for each in axes)


def _terms(truth: Truth) -> tuple[Formula, Floats, Floats]:
    """What is compared with the truth, the rows where it is, and their weights."""
    if truth.likelihood.regression is None:
        return truth.likelihood.log, truth.rows, truth.weights
    mean, noise = truth.likelihood.regression
    if not truth.likelihood.known_noise:
        return truth.likelihood.log, *truth.rule(_count(truth), 4)
    # The rule that settles K on the whole may have too few nodes to tell all parameters apart.
    rows, chances = truth.rule(_count(truth), 1)
    return mean, rows, chances / pairs(noise, truth.point[None], rows)[0] ** 2


def _count(truth: Truth) -> int:
    return max(truth.count, {1: 24, 2: 8}.get(len(truth.laws), 0))
