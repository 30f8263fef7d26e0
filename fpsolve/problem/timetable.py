"""Where in time an equation's coefficients change, so that no step passes over a change."""

from dataclasses import dataclass

import numpy as np

from fpsolve.arrays import Bools, Floats
from fpsolve.errors import InputError
from fpsolve.problem.equation import Equation
from fpsolve.problem.formula import Formula

MOST_PIECES = 100_000
SHORTEST = 1e-13  # a piece's length, relative to the time at its end
SEEN_AT = np.linspace(0, 1, 9)
PLACES = 24
MOST_HALVINGS = 1100  # enough to go from 1 to the least double


@dataclass(frozen=True, eq=False)
class Timetable:
    """In each piece between two `edges`, a few samples show all that the coefficients do."""

    edges: Floats  # from 0 to the end
    stepwise: bool  # whether the coefficients are constant in each piece

    @classmethod
    def of(cls, equation: Equation, points: Floats, end: float) -> "Timetable":
        """The coefficients are watched at some of the `points`."""
        timed = [each for each in equation.coefficients if each.timed]
        if not timed or not end:
            return cls(np.array([0.0, end]), True)
        seams = {seam.root: seam for each in timed for seam in each.seams if seam.timed}
        switches = [_switches(seam, end) for seam in seams.values() if seam.uniform]
        edges = np.unique(np.concatenate([[0.0, end], *switches]))
        edges = edges[np.append(np.diff(edges) > SHORTEST * edges[1:], True)]
        uniform = all(seam.uniform for seam in seams.values())
        if uniform and all(each.in_spacetime.partial(each.dim).constant == 0 for each in timed):
            return cls(edges, True)
        points = points[np.linspace(0, len(points) - 1, PLACES).astype(int)]
        for formula in [*timed, *_signals(timed)]:
            edges = _resolve(formula, points[:1] if formula.uniform else points, edges)
        return cls(edges, False)

    def samples(self, count: int) -> Floats:
        """Up to this many times inside the pieces, evenly spread over them."""
        pieces = len(self.edges) - 1
        count = min(count, pieces) if self.stepwise else count
        at = (np.arange(count) + 0.5) * pieces / count
        at = np.floor(at) + 0.5 if count <= pieces else at
        return np.interp(at, np.arange(pieces + 1), self.edges)


def _signals(formulas: list[Formula]) -> list[Formula]:
    """The largest parts that depend on time alone: they matter wherever the points may be."""
    graph, dim = formulas[0].graph, formulas[0].dim
    spatial, timed, found = set[int](), set[int](), set[int]()
    for node in graph.needed_for([each.root for each in formulas]):
        _, arguments, label = graph.nodes[node]
        if isinstance(label, int):
            (timed if label == dim else spatial).add(node)
        elif spatial.intersection(arguments):
            spatial.add(node)
            found |= timed.intersection(arguments)
        elif timed.intersection(arguments):
            timed.add(node)
    # One that is not finite may lie in a branch that is never taken.
    return [Formula(graph, node, dim, "") for node in sorted(found) if graph.nodes[node].arguments]


def _lines(points: Floats, times: Floats) -> Floats:
    """Each point at each row of times, in spacetime: (rows, points, columns, d + 1)."""
    lines = np.empty((len(times), len(points), times.shape[1], points.shape[1] + 1))
    lines[..., :-1], lines[..., -1] = points[:, None], times[:, None]
    return lines


def _switches(seam: Formula, end: float) -> Floats:
    """The times at which it changes sign, by bisection on interval bounds."""
    formula, origin = seam.in_spacetime, np.zeros((1, seam.dim))
    spans = np.array([[0.0, end]])
    for _ in range(MOST_HALVINGS):
        hulls = _lines(origin, spans)[:, 0]
        low, high = formula.bounds(hulls)
        changes: Bools = np.diff(np.sign(formula(hulls)))[:, 0] != 0
        _require_few(int(changes.sum()) // 2, end)
        narrow = np.diff(spans)[:, 0] <= 4e-16 * np.maximum(spans[:, 1], 1e-30 * end)
        # Bounds are loose where it only touches zero, and the pieces there would multiply.
        maybe = (low <= 0) & (high >= 0) & (low < high) & ~narrow & (len(spans) < 4 * MOST_PIECES)
        spans, narrow = spans[changes | maybe], narrow[changes | maybe]
        if narrow.all():
            break
        spans = np.vstack([spans[narrow], _halved(spans[~narrow])])
    return spans[spans[:, 0] > 0].mean(1)


def _resolve(formula: Formula, points: Floats, edges: Floats) -> Floats:
    """Halve the pieces in which bounds promise far more change than the samples show."""
    function = formula.in_spacetime
    rate = function.partial(formula.dim)
    spans = np.column_stack([edges[:-1], edges[1:]])
    scales = np.zeros(len(points))
    found = [edges]
    while len(spans):
        _require_few(len(spans) + sum(map(len, found)), edges[-1])
        widths = np.diff(spans)
        inside = spans + np.minimum(SHORTEST / 8 * spans[:, 1:], widths / 4) * [1, -1]
        lines = _lines(points, inside[:, :1] + np.diff(inside) * SEEN_AT)
        values, hulls = function(lines), lines[:, :, [0, -1]].reshape(-1, 2, function.dim)
        with np.errstate(all="ignore"):
            scales = np.fmax(scales, np.nan_to_num(np.abs(values), posinf=0).max((0, 2)))
            reach = np.ptp(function.bounds(hulls), axis=0).reshape(len(spans), -1)
            steepest = np.abs(rate.bounds(hulls)).max(0).reshape(len(spans), -1)
            hidden = np.fmax(reach, steepest * widths) > 4 * np.ptp(values, axis=2) + 1e-9 * scales
        narrow = widths[:, 0] <= 10 * SHORTEST * np.maximum(spans[:, 1], 1e-3 * edges[-1])
        broken = np.isnan(values).any(2) | (narrow[:, None] & np.isinf(reach) & ~np.isinf(scales))
        if formula.key and broken.any():
            span, point = np.argwhere(broken)[0]
            time = lines[span, point, np.isnan(values[span, point]).argmax(), -1]
            formula.at(time).require_finite(np.full(1, np.nan), points[[point]])
        spans = _halved(spans[hidden.any(1) & ~narrow])
        found.append(spans[: len(spans) // 2, 1])
    return np.unique(np.concatenate(found))


def _halved(spans: Floats) -> Floats:
    middles = spans.mean(1)
    return np.column_stack([np.append(spans[:, 0], middles), np.append(middles, spans[:, 1])])


def _require_few(pieces: int, end: float) -> None:
    if pieces > MOST_PIECES:
        raise InputError(
            f"transient: the coefficients switch or swing over {MOST_PIECES:,} times before "
            f"t = {end:g}. End earlier, or average the fast part."
        )
