"""K(w) and the prior on a box, in the form that the sampler needs."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fpsolve.arrays import Floats, Ints
from fpsolve.particles.codegen import compile_kernel
from fpsolve.particles.philox import BLOCK
from fpsolve.problem.formula import Formula

ROUNDING = 2.0**-49  # several times that of one operation, so that trouble is seen coming
MOST_FACTORS = 24
CROSSING = ("sin", "cos", "log", "acos", "acosh")  # each is zero where its argument is not


class Compiled(NamedTuple):
    """A row of `table` is a function and its gradient, at a block of points."""

    address: int
    constants: Floats
    nodes: Floats  # (nodes, columns)
    weights: Floats  # of each node's residual; none where K is typed
    bases: Floats  # what to subtract from each row
    candidates: Ints  # the rows that may serve as coordinates, the residuals first
    block: Floats  # (dim + columns, BLOCK)
    table: Floats  # (nodes * (1 + factors), 1 + dim, BLOCK)


@dataclass(frozen=True, eq=False)
class Surface:
    """K is `formula`, or with `weights` the sum of (weight * (formula(w, node) - base))^2.

    Points have shape (dim, count).
    """

    key: str
    ends: Floats
    log_prior: Formula
    formula: Formula
    landmarks: tuple[Floats, ...] = ()  # points where K is likely to be zero
    nodes: Floats = field(default_factory=lambda: np.empty((1, 0)))
    weights: Floats = field(default_factory=lambda: np.empty(0))
    bases: Floats = field(default_factory=lambda: np.empty(0))

    @property
    def dim(self) -> int:
        return len(self.ends)

    def around(self, centre: Floats, reach: Floats | float) -> "Surface":
        """The part within `reach` of a point, along each axis."""
        ends = np.column_stack([centre - reach, centre + reach]).clip(*self.ends.T[:, :, None])
        return replace(self, ends=ends, landmarks=(centre, *self.landmarks))

    def prior(self, points: Floats) -> Floats:
        """Its logarithm, up to a constant."""
        logs = self.log_prior(points.T) if self.log_prior.constant is None else 0.0
        inside = ((points > self.ends[:, :1]) & (points < self.ends[:, 1:])).all(0)
        return np.where(inside & np.isfinite(logs), logs, -np.inf)

    def scattered(self, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Points all over the box, and the log weights that make them a sample of the prior."""
        points, logs = rng.random((self.dim, count)), np.zeros(count)
        for row, (low, high) in zip(points, self.ends, strict=True):
            if np.isfinite(high - low):
                row[:] = low + (high - low) * row
                continue
            # The prior's scale is unknown, so the logarithm of the distance is spread out too.
            reach = rng.laplace(0, 2, count)
            logs += reach + np.abs(reach) / 2
            if np.isinf(low) and np.isinf(high):
                row[:] = np.sign(row - 0.5) * np.exp(reach)
            else:
                row[:] = high - np.exp(reach) if np.isinf(low) else low + np.exp(reach)
        return points, logs + self.prior(points)

    def typical(self, count: int) -> Floats:
        """The same few points every time, roughly from the prior."""
        rng = np.random.default_rng(0)
        points, logs = self.scattered(32 * count, rng)
        best = np.argsort(-logs - rng.gumbel(size=len(logs)))[:count]
        return np.ascontiguousarray(points[:, best[np.isfinite(logs[best])]])

    def values(self, points: Floats, rng: np.random.Generator | None = None) -> Floats:
        """K. With `rng`, every operation is rounded at random, and worse than it really is."""

        def rounded(value: Floats) -> Floats:
            if rng is None:
                return value
            return value * (1 + rng.uniform(-ROUNDING, ROUNDING, points.shape[1]))

        def apply(name: str, arguments: list[Floats]) -> Floats:
            return rounded(self.formula.graph.operations[name].value(*arguments))

        variables = [*map(rounded, points), *self.nodes.T[:, :, None]]
        with np.errstate(all="ignore"):
            found = self.formula.fold([self.formula.root], variables, np.asarray, apply)[0]
            found = np.broadcast_to(found, (len(self.nodes), points.shape[1]))
            if not len(self.weights):
                return found[0]
            return self.weights**2 @ (found - self.bases[:, None]) ** 2

    def gradients(self, points: Floats) -> Floats:
        axes = [*points, *self.nodes.T[:, :, None]]
        slopes = np.array([self.formula.partial(axis).broadcast(axes) for axis in range(self.dim)])
        if not len(self.weights):
            return slopes
        return 2 * self.weights**2 @ (slopes * (self.formula.broadcast(axes) - self.bases[:, None]))

    @cached_property
    def anchors(self) -> Floats:
        """For each axis, the places that w may approach on a logarithmic scale; then inf."""
        # Models have symmetries, which exchange parameters and change their signs.
        copies = [sign * x for point in self.landmarks for x in point for sign in (1, -1)]
        found, origin = [], np.zeros(self.formula.dim)
        for axis, (low, high) in enumerate(self.ends):
            roots = [
                -float(factor(origin)) / slope
                for factor in self.factors
                if factor.graph.axes_of(factor.root) == {axis}
                and (slope := factor.partial(axis).constant)
            ]
            places = [*(point[axis] for point in self.landmarks), *roots, 0.0, low, high, *copies]
            found.append([x for x in dict.fromkeys(places) if low <= x <= high and np.isfinite(x)])
        width = max(map(len, found))
        return np.array([kept + [np.inf] * (width - len(kept)) for kept in found])

    @cached_property
    def factors(self) -> list[Formula]:
        """The parts of the formula that become small by cancellation, such as a^2 - b^3."""
        formula, graph = self.formula, self.formula.graph
        points = np.pad(self.typical(512).T, ((0, 0), (0, formula.dim - self.dim)))

        def part(node: int) -> Formula:
            return Formula(graph, node, formula.dim, formula.key)

        def cancels(node: int) -> bool:
            operation, arguments, _ = graph.nodes[node]
            if node in graph.constants or max(graph.axes_of(node)) >= self.dim:
                return False
            if operation not in ("+", "-"):
                return operation in CROSSING
            first, second = (np.sign(part(each)(points)) for each in arguments)
            return bool((first * second == (-1 if operation == "+" else 1)).any())

        nodes = filter(cancels, graph.needed_for([formula.root]))
        return [part(node) for node in nodes][-MOST_FACTORS:]

    @cached_property
    def compiled(self) -> Compiled:
        parts, axes = [self.formula, *self.factors], range(self.dim)
        kernel = compile_kernel([f for part in parts for f in (part, *map(part.partial, axes))])
        residuals = len(parts) * np.arange(len(self.weights))
        bases = np.zeros(len(self.nodes) * len(parts))
        bases[residuals] = self.bases
        return Compiled(
            kernel.function.address,
            kernel.constants,
            np.ascontiguousarray(self.nodes),
            np.ascontiguousarray(self.weights),
            bases,
            np.concatenate([residuals, np.arange(1, len(parts))]),
            np.zeros((self.formula.dim, BLOCK)),
            np.zeros((len(bases), 1 + self.dim, BLOCK)),
        )
