"""A parsed formula: its values, exact derivatives and bounds."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.errors import InputError, place
from fpsolve.problem import intervals
from fpsolve.problem.graph import Graph
from fpsolve.problem.intervals import Interval
from fpsolve.problem.operations import KINKS, OPERATIONS, STEPS
from fpsolve.problem.parser import parse

CHUNK = 16_384  # points at a time, so that intermediate arrays stay in the cache
_STEP_SWITCHES = {name: str(OPERATIONS[name].switch) for name in STEPS}


@dataclass(frozen=True, eq=False)
class Formula:
    """A function of position, at one `time`. `key` says where the user typed it, for messages.

    In the graph, time is the variable after the last axis.
    """

    graph: Graph
    root: int
    dim: int
    key: str
    time: float = field(default=0.0, kw_only=True)

    @classmethod
    def parse(
        cls,
        text: str,
        variables: Sequence[str],
        parameters: Mapping[str, float],
        key: str,
        shared: Graph | None = None,
    ) -> "Formula":
        """An equation's coefficients have one `shared` graph, and may depend on time."""
        graph = shared or Graph()
        axes = [*variables, "t"] if shared and "t" not in variables else variables
        names = {name: graph.variable(axis) for axis, name in enumerate(axes)}
        names |= {name: graph.parameter(name, value) for name, value in parameters.items()}
        try:
            return cls(graph, parse(text, graph, names), len(variables), key)
        except InputError as error:
            raise InputError(f"{key}: {error}") from None

    def __call__(self, points: Floats) -> Floats:
        """Values at points of shape (..., d); NaN where the formula is not defined."""
        return self._values([self.root], points)[..., 0]

    def on_grid(self, axes: Sequence[Floats]) -> Floats:
        """At coordinates that broadcast together. Each part, and the result, has its own shape."""
        with np.errstate(all="ignore"):
            return np.asarray(self._arrays([self.root], axes)[0])

    def broadcast(self, axes: Sequence[Floats]) -> Floats:
        """The same, in the shape of all the coordinates together."""
        return np.broadcast_to(self.on_grid(axes), np.broadcast_shapes(*map(np.shape, axes)))

    def broadcast_bounds(self, axes: Sequence[Interval]) -> Interval:
        """The same in interval arithmetic."""
        return self._intervals([self.root], axes, {})[0]

    def at(self, time: float) -> "Formula":
        return Formula(self.graph, self.root, self.dim, self.key, time=time)

    @property
    def constant(self) -> float | None:
        return self.graph.constants.get(self.root)

    @cached_property
    def timed(self) -> bool:
        return self.dim in self.graph.axes_of(self.root)

    @cached_property
    def uniform(self) -> bool:
        """Whether it is the same everywhere."""
        return self.graph.axes_of(self.root) <= {self.dim}

    @property
    def in_spacetime(self) -> "Formula":
        """With time as a last coordinate."""
        return Formula(self.graph, self.root, self.dim + 1, self.key)

    def partial(self, axis: int) -> "Formula":
        return self._with_root(self.partials[axis])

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

    def box_bounds(self, lower: Floats, upper: Floats) -> Interval:
        """The same in boxes, (n, d), with no look at their 2^d corners."""
        low, high = self._bounds([self.root], lower, upper, {})[0]
        if self.switches:
            return low, high
        with np.errstate(all="ignore"):
            slopes = self.slope_bounds(np.stack([lower, upper], axis=1))
            reach, middle = np.vecdot(slopes, upper - lower) / 2, self((lower + upper) / 2)
            return np.fmax(low, middle - reach), np.fmin(high, middle + reach)

    def slope_bounds(self, hulls: Floats) -> Floats:
        """A bound on the size of each partial derivative in each hull: (n, d)."""
        slopes = self._bounds(self.partials, hulls.min(1), hulls.max(1), {})
        return np.stack([intervals.absolute(slope)[1] for slope in slopes], axis=-1)

    def transformed(self, text: str, **others: "Formula | float") -> "Formula":
        """A formula of this one, which is named a in `text`, and of others in its graph."""
        names = {
            name: each.root
            if isinstance(each, Formula)
            else self.graph.parameter(f"{name} = {each!r}", each)
            for name, each in others.items()
        }
        return self._with_root(parse(text, self.graph, names | {"a": self.root}))

    def where(self, point: Floats) -> str:
        """A place, and the time if that matters, as messages show them."""
        return f"{place(point)} and t = {self.time:.6g}" if self.timed else place(point)

    def require_finite(self, values: Floats, points: Floats, what: str = "it") -> Floats:
        """Pass on `values`, which belong to `points`, or name the first point with a bad one."""
        bad = ~np.isfinite(values)
        if bad.any():
            point = points[tuple(np.argwhere(bad)[0][: points.ndim - 1])]
            raise InputError(
                f"{self.key}: {what} is not finite at {self.where(point)}, inside the domain. "
                "Change the formula or the domain."
            )
        return values

    @cached_property
    def partials(self) -> list[int]:
        """The node of each partial derivative."""
        # Forward mode: in reverse, the NaN of a branch that `where` does not take would spread.
        graph, slopes = self.graph, self.graph.slopes
        for node in [] if self.root in slopes else graph.needed_for([self.root]):
            operation, arguments, label = graph.nodes[node]
            if node in slopes:
                continue
            slopes[node] = {label: graph.one} if isinstance(label, int) else {}
            if node in graph.constants:
                continue
            for axis in sorted({axis for argument in arguments for axis in slopes[argument]}):
                if operation in graph.lookups:
                    spline, orders = graph.lookups[operation]
                    higher = tuple(n + (i == axis) for i, n in enumerate(orders))
                    slopes[node][axis] = graph.lookup(spline, higher)
                    continue
                if operation in graph.sums:
                    slopes[node][axis] = graph.sum(graph.sums[operation].partials[axis])
                    continue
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
        return self._parts(_STEP_SWITCHES | KINKS)

    @cached_property
    def steps(self) -> list["Formula"]:
        """The same for the steps alone."""
        return self._parts(_STEP_SWITCHES)

    @property
    def opaque(self) -> bool:
        """Whether it has a table, or a sum over data."""
        graph = self.graph
        return any(
            graph.nodes[n].operation in (*graph.lookups, *graph.sums)
            for n in graph.needed_for([self.root])
        )

    @property
    def tabulated(self) -> bool:
        """Whether it is rough at places that `seams` does not list: a table, or kinks in a sum."""
        graph = self.graph
        rough = {*graph.lookups, *(name for name, each in graph.sums.items() if each.seams)}
        nodes = graph.needed_for([self.root]) if rough else []
        return any(graph.nodes[node].operation in rough for node in nodes)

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
        return Formula(self.graph, root, self.dim, self.key, time=self.time)

    def _parts(self, rules: Mapping[str, str]) -> list["Formula"]:
        """The rule for each operation that has one, as a formula; constant ones are left out."""
        graph = self.graph
        key = self.root, (*rules, *rules.values())
        if key not in graph.parts:
            roots = set()
            for node in graph.needed_for([self.root]):
                operation = graph.nodes[node].operation
                logical = operation in KINKS and node in graph.conditions
                if operation in rules and node not in graph.constants and not logical:
                    roots.add(self._rule(rules[operation], node, {}))
            graph.parts[key] = sorted(roots - graph.constants.keys())
        return [self._with_root(root) for root in graph.parts[key]]

    def _rule(self, text: str, node: int, names: dict[str, int]) -> int:
        arguments = dict(zip("abc", self.graph.nodes[node].arguments, strict=False))
        return parse(text, self.graph, names | arguments | {"r": node})

    def _arrays(self, roots: list[int], axes: Sequence[Floats]) -> list[Floats]:
        table = self.graph.operations
        variables = [*axes, np.asarray(self.time)]
        return self.fold(roots, variables, np.asarray, lambda f, a: table[f].value(*a))

    def _values(self, roots: list[int], points: Floats) -> Floats:
        flat = points.reshape(-1, self.dim)
        out = np.empty((len(flat), len(roots)))
        with np.errstate(all="ignore"):
            for start in range(0, len(flat), CHUNK):
                found = self._arrays(roots, [*flat[start : start + CHUNK].T.copy()])
                for column, values in enumerate(found):
                    out[start : start + CHUNK, column] = values
        return out.reshape(*points.shape[:-1], len(roots))

    def _bounds(
        self, roots: list[int], lower: Floats, upper: Floats, known: Mapping[int, Interval]
    ) -> list[Interval]:
        return self._intervals(roots, list(zip(lower.T, upper.T, strict=True)), known)

    def _intervals(
        self, roots: list[int], axes: Sequence[Interval], known: Mapping[int, Interval]
    ) -> list[Interval]:
        def constant(value: float) -> Interval:
            same = np.asarray(value)  # one object, by which `at_corners` knows a point
            return same, same

        def apply(name: str, arguments: list[Interval]) -> Interval:
            low, high = self.graph.operations[name].bounds(*arguments)
            return np.fmax(low, -np.inf), np.fmin(high, np.inf)  # NaN means that nothing is known

        with np.errstate(all="ignore"):
            found = self.fold(roots, [*axes, constant(self.time)], constant, apply, known)
        each = np.zeros(np.broadcast_shapes(*(np.shape(low) for low, _ in axes)))
        return [(low + each, high + each) for low, high in found]


@dataclass(frozen=True, eq=False)
class Stack:
    """Formulas of one graph that make a vector or a matrix, and are evaluated together."""

    formulas: tuple[Formula, ...]  # row by row
    shape: tuple[int, ...]

    @classmethod
    def of(cls, formulas: Sequence[Formula]) -> "Stack":
        return cls(tuple(formulas), (len(formulas),))

    def __call__(self, points: Floats) -> Floats:
        values = self.formulas[0]._values([each.root for each in self], points)
        return values.reshape(*points.shape[:-1], *self.shape)

    def __iter__(self) -> Iterator[Formula]:
        return iter(self.formulas)

    def __getitem__(self, index: int | tuple[int, int]) -> Formula:
        return self.formulas[int(np.ravel_multi_index(np.atleast_1d(index), self.shape))]

    def at(self, time: float) -> "Stack":
        return Stack(tuple(each.at(time) for each in self), self.shape)

    def finite(self, points: Floats) -> Floats:
        """The values, or a refusal that names the place."""
        values = self(points)
        if not np.isfinite(values).all():
            for formula in self:
                formula.require_finite(formula(points), points)
        return values

    @cached_property
    def jacobian(self) -> "Stack":
        dim = self.formulas[0].dim
        partials = tuple(each.partial(axis) for each in self for axis in range(dim))
        return Stack(partials, (*self.shape, dim))

    @cached_property
    def constant(self) -> Floats | None:
        values = [each.constant for each in self]
        return None if None in values else np.reshape(np.array(values), self.shape)

    @property
    def zero(self) -> bool:
        return self.constant is not None and not self.constant.any()
