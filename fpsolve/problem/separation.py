"""A formula on a product of domains, as a sum of products of formulas in few of them."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.problem.formula import Formula
from fpsolve.problem.graph import Graph

MOST_TERMS = 24  # that a product is multiplied out to
HIGHEST_POWER = 4
HIGHEST_DEGREE = 8  # of what counts as a polynomial

type Factors = frozenset[int]
type Monomial = dict[Factors, Formula]  # a product of formulas that have no factor in common
type _Nodes = dict[Factors, int]


def separate(formula: Formula, owners: Sequence[int], trials: Floats) -> list[Monomial]:
    """`owners` has each axis's factor. What does not come apart stays in one formula.

    Multiplying out may cancel or overflow, so the result is checked at the points `trials`.
    """
    graph, dim = formula.graph, formula.dim
    if formula.constant == 0:
        return []

    def bound(nodes: _Nodes) -> Monomial:
        key, time = formula.key, formula.time
        return {own: Formula(graph, root, dim, key, time=time) for own, root in nodes.items()}

    expansion = _Expansion(graph, owners, formula.root)
    found = list(map(bound, expansion.terms[formula.root]))
    with np.errstate(all="ignore"):
        exact = formula(trials)
        summed = sum(np.prod([part(trials) for part in each.values()], axis=0) for each in found)
        if np.abs(summed - exact).max() <= 1e-11 * np.abs(exact).max():
            return found
    return [bound({expansion.factors[formula.root]: formula.root})]


def factors_of(formula: Formula, owners: Sequence[int]) -> Factors:
    return frozenset(owners[a] for a in formula.graph.axes_of(formula.root) if a < formula.dim)


def section(formula: Formula, axes: Sequence[int], point: Floats) -> Formula:
    """As a formula of these axes alone, with the others held at the point's. It is not opaque."""
    graph = Graph()
    variables = [
        graph.variable(axes.index(axis)) if axis in axes else graph.parameter(str(axis), value)
        for axis, value in enumerate([*point.tolist(), formula.time])
    ]
    (root,) = formula.fold(
        [formula.root], variables, graph.number, lambda name, nodes: graph.apply(name, *nodes)
    )
    return Formula(graph, root, len(axes), formula.key)


def finite_on_grid(formula: Formula, coordinates: Sequence[Floats]) -> Floats:
    """`Formula.on_grid`, or a refusal that names a point where it is not finite."""
    values = formula.on_grid(coordinates)
    if not np.isfinite(values).all():
        whole, *axes = np.broadcast_arrays(values, *coordinates)
        first = np.unravel_index(np.isfinite(whole).argmin(), whole.shape)
        formula.require_finite(whole[first][None], np.array([[x[first] for x in axes]]))
    return values


def is_polynomial(formula: Formula) -> bool:
    """In space, and of a degree that any quadrature rule sees all of."""

    def degree(name: str, arguments: list[tuple[float, float]]) -> tuple[float, float]:
        """Each comes with its value, if it is a number."""
        degrees = [each for each, _ in arguments]
        if name in ("+", "-", "negate") or not any(degrees):
            return max(degrees), np.nan
        return {"*": sum(degrees), "^n": degrees[0] * arguments[-1][1]}.get(name, np.inf), np.nan

    variables = [(1.0, np.nan)] * formula.dim + [(0.0, np.nan)]
    found, _ = formula.fold([formula.root], variables, lambda value: (0.0, value), degree)[0]
    return found <= HIGHEST_DEGREE


class _Expansion:
    def __init__(self, graph: Graph, owners: Sequence[int], root: int) -> None:
        self._graph = graph
        self.factors: dict[int, Factors] = {}
        self.terms: dict[int, list[_Nodes]] = {}
        self._summands: dict[int, list[_Nodes]] = {}  # with nothing multiplied out
        for node in graph.needed_for([root]):
            operation, arguments, label = graph.nodes[node]
            own: Factors = frozenset()
            if isinstance(label, int):  # time, the last variable, has no factor
                own = frozenset(owners[label : label + 1])
            elif node not in graph.constants:
                own = own.union(*(self.factors[argument] for argument in arguments))
            self.factors[node] = own
            whole = [{own: node}]
            self.terms[node] = (self._expand(node, self.terms) if len(own) > 1 else None) or whole
            scaled = operation == "*" and not all(self.factors.get(a) for a in arguments)
            linear = len(own) > 1 and (scaled or operation in ("+", "-", "negate"))
            self._summands[node] = (self._expand(node, self._summands) if linear else None) or whole

    def _expand(self, node: int, known: dict[int, list[_Nodes]]) -> list[_Nodes] | None:
        graph = self._graph
        operation, arguments, _ = graph.nodes[node]
        a, b = known[arguments[0]], known[arguments[-1]]
        minus: list[_Nodes] = [{frozenset(): graph.number(-1.0)}]
        match operation:
            case "+":
                return self._sum([*a, *b])
            case "-":
                return self._sum([*a, *self._products(minus, b)])
            case "negate":
                return self._products(minus, a)
            case "*" if min(len(a), len(b)) == 1 or len(a) * len(b) <= MOST_TERMS:
                return self._products(a, b)
            case "min" if node in graph.conditions and len(a) * len(b) <= MOST_TERMS:
                return self._products(a, b)
            case "max" if node in graph.conditions and len(a) * len(b) <= MOST_TERMS:
                return self._sum([*a, *b, *self._products(minus, self._products(a, b))])
            case "/":
                below = b[0] if len(b) == 1 else {self.factors[arguments[1]]: arguments[1]}
                inverse = {own: graph.apply("/", graph.one, part) for own, part in below.items()}
                return self._products(a, [inverse])
            case "^n" if len(a) == 1:
                return [{own: graph.apply("^n", part, arguments[1]) for own, part in a[0].items()}]
            case "^n" if (n := int(graph.constants[arguments[1]])) <= HIGHEST_POWER:
                return reduce(self._products, [a] * n) if len(a) ** n <= MOST_TERMS else None
            case "exp":
                parts = (part for each in self._summands[arguments[0]] for part in each.items())
                return [reduce(self._times, ({own: graph.apply("exp", n)} for own, n in parts))]
        return None

    def _products(self, first: list[_Nodes], second: list[_Nodes]) -> list[_Nodes]:
        return self._sum([self._times(a, b) for a in first for b in second])

    def _times(self, first: _Nodes, second: _Nodes) -> _Nodes:
        """A number joins the first part that there is."""
        found = dict(first)
        for own, node in second.items():
            met = [other for other in found if other & own or not other]
            if not met and not own:
                met = list(found)[:1]
            for other in met:
                own, node = own | other, self._graph.apply("*", found.pop(other), node)
            found[own] = node
        return found

    def _sum(self, terms: list[_Nodes]) -> list[_Nodes]:
        """Terms of one part, in the same factors, become one. A number joins the first of those."""
        lone: _Nodes = {}
        for term in terms:
            if len(term) == 1:
                [(own, node)] = term.items()
                lone[own] = self._graph.apply("+", lone.get(own, self._graph.zero), node)
        if len(lone) > 1 and (number := lone.pop(frozenset(), None)) is not None:
            first = next(iter(lone))
            lone[first] = self._graph.apply("+", lone[first], number)
        return [*({own: node} for own, node in lone.items()), *(t for t in terms if len(t) > 1)]
