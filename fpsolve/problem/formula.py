"""A parsed formula: its values, exact derivatives and bounds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.errors import InputError, place
from fpsolve.problem import intervals
from fpsolve.problem.graph import Graph
from fpsolve.problem.intervals import Interval
from fpsolve.problem.operations import KINKS, OPERATIONS, STEPS
from fpsolve.problem.parser import parse

CHUNK = 16_384  # points at a time, so that intermediate arrays stay in the cache


@dataclass(frozen=True, eq=False)
class Formula:
    """A function of position. `key` says where the user typed it, for messages."""

    graph: Graph
    root: int
    dim: int
    key: str

    @classmethod
    def parse(
        cls, text: str, variables: Sequence[str], parameters: Mapping[str, float], key: str
    ) -> "Formula":
        graph = Graph()
        names = {name: graph.variable(axis) for axis, name in enumerate(variables)}
        names |= {name: graph.parameter(name, value) for name, value in parameters.items()}
        try:
            return cls(graph, parse(text, graph, names), len(variables), key)
        except InputError as error:
            raise InputError(f"{key}: {error}") from None

    def __call__(self, points: Floats) -> Floats:
        """Values at points of shape (..., d); NaN where the formula is not defined."""
        return self._values([self.root], points)[..., 0]

    def gradient(self, points: Floats) -> Floats:
        return self._values(self.partials, points)

    def hessian(self, points: Floats) -> Floats:
        rows = self._values(self._second_partials, points)
        return rows.reshape(*points.shape, self.dim)

    def bounds(self, hulls: Floats) -> Interval:
        """Bounds on the values in each of n convex hulls of k points: (n, k, d)."""
        lower, upper = hulls.min(1), hulls.max(1)
        # A box around a slanted patch would reach across steps that the patch itself does not.
        known = {part.root: part.bounds(hulls) for part in self._step_arguments}
        low, high = self._bounds([self.root], lower, upper, known)[0]
        if self.switches:
            return low, high
        # On small hulls the corners' values, and how far the slope can vary, say more.
        slopes = self._bounds(self.partials, lower, upper, {})
        with np.errstate(all="ignore"):
            bend = np.vecdot(np.stack([b - a for a, b in slopes], axis=-1), upper - lower) / 2
            values = self(hulls)
            return np.fmax(low, values.min(1) - bend), np.fmin(high, values.max(1) + bend)

    def slope_bounds(self, hulls: Floats) -> Floats:
        """A bound on the size of each partial derivative in each hull: (n, d)."""
        slopes = self._bounds(self.partials, hulls.min(1), hulls.max(1), {})
        return np.stack([intervals.absolute(slope)[1] for slope in slopes], axis=-1)

    def transformed(self, text: str) -> "Formula":
        """A formula of this one, which is named a in `text`."""
        return self._with_root(parse(text, self.graph, {"a": self.root}))

    def require_finite(self, values: Floats, points: Floats, what: str = "it") -> Floats:
        """Pass on `values`, which belong to `points`, or name the first point with a bad one."""
        bad = ~np.isfinite(values)
        if bad.any():
            point = points[tuple(np.argwhere(bad)[0][: points.ndim - 1])]
            raise InputError(
                f"{self.key}: {what} is not finite at {place(point)}, inside the domain. "
                "Change the formula or the domain."
            )
        return values

    @cached_property
    def partials(self) -> list[int]:
        """The node of each partial derivative."""
        # Forward mode: in reverse, the NaN of a branch that `where` does not take would spread.
        graph = self.graph
        slopes: dict[int, dict[Any, int]] = {}
        for node in graph.needed_for([self.root]):
            operation, arguments, label = graph.nodes[node]
            slopes[node] = {label: graph.one} if operation == "variable" else {}
            if node in graph.constants:
                continue
            for axis in sorted({axis for argument in arguments for axis in slopes[argument]}):
                inner = [slopes[argument].get(axis, graph.zero) for argument in arguments]
                names = dict(zip(("da", "db", "dc"), inner, strict=False))
                slopes[node][axis] = self._rule(OPERATIONS[operation].derivative, node, names)
        return [slopes[self.root].get(axis, graph.zero) for axis in range(self.dim)]

    @cached_property
    def switches(self) -> list["Formula"]:
        """Formulas whose zeros include every place where this one jumps or stops being defined."""
        return self._parts({name: each.switch for name, each in OPERATIONS.items() if each.switch})

    @cached_property
    def seams(self) -> list["Formula"]:
        """Formulas that change sign where this one has a step or a kink."""
        return self._parts({name: str(OPERATIONS[name].switch) for name in STEPS} | KINKS)

    @cached_property
    def _step_arguments(self) -> list["Formula"]:
        """Those with no step in them, so that nested steps cost no more than flat ones."""
        parts = self._parts(dict.fromkeys(STEPS, "a"))
        return [part for part in parts if not part._parts(dict.fromkeys(STEPS, "a"))]

    @cached_property
    def _second_partials(self) -> list[int]:
        return [node for first in self.partials for node in self._with_root(first).partials]

    def fold[T](
        self,
        roots: Sequence[int],
        variables: Sequence[T],
        constant: Callable[[float], T],
        apply: Callable[[str, list[T]], T],
        known: Mapping[int, T] | None = None,
    ) -> list[T]:
        """Evaluate `roots` in any arithmetic: of arrays, intervals, source code or symbols."""
        graph, order = self.graph, self.graph.needed_for(roots)
        last_use = {argument: node for node in order for argument in graph.nodes[node].arguments}
        values: dict[int, T] = {}
        for node in order:
            operation, arguments, label = graph.nodes[node]
            if node in graph.constants:
                values[node] = constant(graph.constants[node])
            elif known and node in known:
                values[node] = known[node]
            elif isinstance(label, int):
                values[node] = variables[label]
            else:
                values[node] = apply(operation, [values[argument] for argument in arguments])
                for argument in arguments:
                    if last_use[argument] == node and argument not in roots:
                        values.pop(argument, None)
        return [values[root] for root in roots]

    def _with_root(self, root: int) -> "Formula":
        return Formula(self.graph, root, self.dim, self.key)

    def _parts(self, rules: Mapping[str, str]) -> list["Formula"]:
        """The rule for each operation that has one, as a formula; constant ones are left out."""
        graph, roots = self.graph, set()
        for node in graph.needed_for([self.root]):
            operation = graph.nodes[node].operation
            logical = operation in KINKS and node in graph.conditions
            if operation in rules and node not in graph.constants and not logical:
                roots.add(self._rule(rules[operation], node, {}))
        return [self._with_root(root) for root in sorted(roots - graph.constants.keys())]

    def _rule(self, text: str, node: int, names: dict[str, int]) -> int:
        arguments = dict(zip("abc", self.graph.nodes[node].arguments, strict=False))
        return parse(text, self.graph, names | arguments | {"r": node})

    def _values(self, roots: list[int], points: Floats) -> Floats:
        flat = points.reshape(-1, self.dim)
        out = np.empty((len(flat), len(roots)))
        with np.errstate(all="ignore"):
            for start in range(0, len(flat), CHUNK):
                axes = list(flat[start : start + CHUNK].T.copy())
                found = self.fold(roots, axes, np.asarray, lambda f, a: OPERATIONS[f].value(*a))
                for column, values in enumerate(found):
                    out[start : start + CHUNK, column] = values
        return out.reshape(*points.shape[:-1], len(roots))

    def _bounds(
        self, roots: list[int], lower: Floats, upper: Floats, known: Mapping[int, Interval]
    ) -> list[Interval]:
        def constant(value: float) -> Interval:
            return np.asarray(value), np.asarray(value)

        def apply(name: str, arguments: list[Interval]) -> Interval:
            low, high = OPERATIONS[name].bounds(*arguments)
            return np.fmax(low, -np.inf), np.fmin(high, np.inf)  # NaN means that nothing is known

        with np.errstate(all="ignore"):
            found = self.fold(
                roots, list(zip(lower.T, upper.T, strict=True)), constant, apply, known
            )
        each = np.zeros(len(lower))
        return [(low + each, high + each) for low, high in found]
