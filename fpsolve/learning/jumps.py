"""Refusing a likelihood whose jumps the gradient of the energy would miss."""

import numpy as np

from fpsolve.arrays import Bools, Floats
from fpsolve.errors import InputError
from fpsolve.learning.likelihood import Likelihood
from fpsolve.learning.sample import Prior
from fpsolve.problem.continuity import require_continuous
from fpsolve.problem.formula import Formula
from fpsolve.problem.graph import Graph

ROWS = 12


def require_no_jumps(likelihood: Likelihood, prior: Prior, rows: Floats) -> None:
    """A sum hides its terms' steps and poles from the equation's checks, so try some rows here."""
    log, (lower, upper) = likelihood.log, prior.chart.ends.T
    if not any(min(each.graph.axes_of(each.root)) < len(lower) for each in log.switches):
        return

    def contains(points: Floats) -> Bools:
        return ((lower < points) & (points < upper)).all(1)

    samples = prior.chart.scatter(200)
    for row in rows[np.unique(np.linspace(0, len(rows) - 1, ROWS).astype(int))]:
        try:
            require_continuous(_of_row(log, row), samples, contains, 1e-8)
        except InputError as error:
            raise InputError(f"{error} The posterior task takes it as it is.") from None


def _of_row(log: Formula, row: Floats) -> Formula:
    """As a formula of the parameters alone."""
    graph, dim = Graph(), log.dim - len(row)
    variables = [*map(graph.variable, range(dim)), *map(graph.number, [*row.tolist(), 0.0])]
    (root,) = log.fold([log.root], variables, graph.number, lambda f, a: graph.apply(f, *a))
    return Formula(graph, root, dim, log.key)
