"""Quadrature over the outcomes of a row, given its inputs and the parameters."""

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.learning.chart import Chart
from fpsolve.learning.laws import Law, tensor
from fpsolve.learning.likelihood import Likelihood

DEPTH = 50.0  # below its top, a log density is followed so far
SCAN = {1: 1000, 2: 50, 3: 16}  # points along each outcome, in the search for the density


def log_densities(likelihood: Likelihood, point: Floats, rows: Floats) -> Floats:
    """At one point of the parameters, for rows of shape (..., columns)."""
    return likelihood.log.broadcast([*point, *np.moveaxis(rows, -1, 0)])


def joined(inputs: Floats, outcomes: Floats) -> Floats:
    """Rows (n, m, columns), from inputs (n, i) and outcomes (m, o) or (n, m, o)."""
    shape = len(inputs), outcomes.shape[-2]
    parts = (np.broadcast_to(a, (*shape, a.shape[-1])) for a in (inputs[:, None], outcomes))
    return np.concatenate(list(parts), axis=-1)


def outcome_rule(
    likelihood: Likelihood, point: Floats, inputs: Floats, count: int
) -> tuple[Floats, Floats]:
    """For each of n inputs, m rows and the chance that each stands for; `count` along an axis."""
    if likelihood.regression:
        nodes, weights = Law(True, 0, 1).rule(count)
        axes = [*point, *inputs.T, np.zeros(len(inputs))]
        mean, noise = (each.broadcast(axes)[:, None] for each in likelihood.regression)
        return joined(inputs, (mean + noise * nodes)[..., None]), np.tile(weights, (len(inputs), 1))
    if likelihood.levels is not None:
        rows = joined(inputs, likelihood.levels)
        return rows, np.exp(log_densities(likelihood, point, rows))
    chart = Chart(likelihood.ends)

    def on_grid(lower: Floats, upper: Floats, count: int) -> tuple[Floats, Floats, Floats]:
        steps = (upper - lower)[:, None] / count
        places = lower[:, None] + steps * tensor([np.arange(0.5, count, dtype=float)] * chart.dim)
        outcomes, logs = chart(places)
        rows = joined(inputs, outcomes)
        return places, rows, logs + log_densities(likelihood, point, rows) + np.log(steps).sum(-1)

    # Each pass narrows the window to where the last one saw the density, or its slope, lead.
    upper, scan = np.tile(chart.reach / 2, (len(inputs), 1)), SCAN[chart.dim]
    lower = -upper
    for _ in range(12):
        places, _, logs = on_grid(lower, upper, scan)
        logs = np.where(np.isnan(logs), -np.inf, logs)
        held = (logs >= logs.max(1, keepdims=True) - DEPTH)[..., None]
        step = (upper - lower) / scan
        lower = np.where(held, places, np.inf).min(1) - step
        upper = np.where(held, places, -np.inf).max(1) + step
        if (upper - lower > 0.7 * scan * step).all():
            break
    _, rows, logs = on_grid(lower, upper, count)  # the midpoint rule is spectral on such a window
    with np.errstate(over="ignore"):
        return rows, np.exp(logs)
