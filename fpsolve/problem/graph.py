"""Expressions as a graph in which equal subexpressions are one node."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fpsolve.problem.operations import OPERATIONS, Operation

if TYPE_CHECKING:
    from fpsolve.problem.spline import Spline
    from fpsolve.problem.sums import Sum

LARGEST_INTEGER_POWER = 1024


class Node(NamedTuple):
    operation: str  # a key of `Graph.operations`, "variable", "parameter" or "number"
    arguments: tuple[int, ...] = ()
    label: int | str | float | None = None  # a leaf's axis, name or value


class Graph:
    """Nodes are numbered so that each comes after its arguments.

    The shape of the graph does not depend on the parameters' values, integer exponents aside, so a
    kernel that was compiled for it serves them all.
    """

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.constants: dict[int, float] = {}  # the value of each node that has no variable in it
        self.conditions: set[int] = set()  # the nodes that are always 0 or 1
        self.operations = dict(OPERATIONS)
        self.lookups: dict[str, tuple[Spline, tuple[int, ...]]] = {}  # the operations on tables
        self.sums: dict[str, Sum] = {}  # the operations that sum over data
        self.slopes: dict[int, dict[int, int]] = {}  # each node's derivatives, by axis, once found
        self.parts: dict[tuple[int, tuple[str, ...]], list[int]] = {}  # seams and the like
        self._numbers: dict[Node, int] = {}
        self.zero, self.one = self.number(0.0), self.number(1.0)

    def variable(self, axis: int) -> int:
        return self._add(Node("variable", label=axis))

    def number(self, value: float) -> int:
        return self._add(Node("number", label=value), value)

    def parameter(self, name: str, value: float) -> int:
        return self._add(Node("parameter", label=name), value)

    def lookup(self, spline: "Spline", orders: tuple[int, ...]) -> int:
        """A table's interpolant, differentiated so many times along each axis."""
        name = f"table {id(spline)} {orders}"
        self.lookups[name] = spline, orders
        self.operations[name] = Operation(
            lambda *axes: spline(np.stack(axes, axis=-1), orders),
            lambda *axes: spline.bounds(axes, orders),
            source="",
            derivative="",
        )
        return self._add(Node(name, tuple(map(self.variable, range(len(orders))))))

    def sum(self, total: "Sum") -> int:
        """A sum over rows of data, as one node however many they are."""
        if total.term.root == total.term.graph.zero:
            return self.zero
        name = f"sum {id(total.rows)} {id(total.term.graph)} {total.term.root}"
        self.sums[name] = total
        self.operations[name] = Operation(
            lambda *axes: total(np.stack(np.broadcast_arrays(*axes), axis=-1)),
            lambda *axes: total.bounds(axes),
            source="",
            derivative="",
        )
        return self._add(Node(name, tuple(map(self.variable, range(total.dim)))))

    def axes_of(self, root: int) -> set[int]:
        """Those on which a node depends."""
        leaves = (self.nodes[node] for node in self.needed_for([root]))
        return {leaf.label for leaf in leaves if leaf.operation == "variable"}  # type: ignore[misc]

    def apply(self, operation: str, *arguments: int) -> int:
        if operation == "where":
            arguments = self.truth(arguments[0]), *arguments[1:]
        simpler = self._simplify(operation, *arguments)
        if simpler is not None:
            return simpler
        value = None
        if all(argument in self.constants for argument in arguments):
            with np.errstate(all="ignore"):
                values = (np.float64(self.constants[argument]) for argument in arguments)
                value = float(OPERATIONS[operation].value(*values))
        node = self._add(Node(operation, arguments), value)
        logical = operation in ("min", "max") and self.conditions.issuperset(arguments)
        if logical or operation in ("<0", "<=0", "==0"):
            self.conditions.add(node)
        return node

    def negation(self, node: int) -> int:
        return self.apply("==0", node)

    def truth(self, node: int) -> int:
        return node if node in self.conditions else self.negation(self.negation(node))

    def needed_for(self, roots: Iterable[int]) -> list[int]:
        """The nodes to evaluate for `roots`, in order; constants count as leaves."""
        needed, waiting = set(), list(roots)
        while waiting:
            node = waiting.pop()
            if node not in needed:
                needed.add(node)
                if node not in self.constants:
                    waiting += self.nodes[node].arguments
        return sorted(needed)

    def _add(self, node: Node, value: float | None = None) -> int:
        if node not in self._numbers:
            self._numbers[node] = len(self.nodes)
            self.nodes.append(node)
        if value is not None:
            self.constants[self._numbers[node]] = value
        return self._numbers[node]

    def _simplify(self, operation: str, a: int, b: int = -1, c: int = -1) -> int | None:
        """Drop the zeros and ones that differentiation makes, and pick cheaper operations."""
        zero, one = self.zero, self.one
        match operation:
            case "+" if zero in (a, b):
                return b if a == zero else a
            case "-" if zero in (a, b):
                return a if b == zero else self.apply("negate", b)
            case "*" if zero in (a, b):
                return zero
            case "*" if one in (a, b):
                return b if a == one else a
            case "*" if a == b:
                return self.apply("^n", a, self.number(2.0))
            case "/" | "negate" if a == zero:
                return zero
            case "/" if b in self.constants and a not in self.constants:
                return self.apply("*", a, self.apply("/", one, b))
            case "^" if b in self.constants and a not in self.constants:
                return self._fixed_power(a, b)
            case "log" if self.nodes[a].operation == "exp":
                return self.nodes[a].arguments[0]
            case "where" if b == c:
                return b
        return None

    def _fixed_power(self, base: int, exponent: int) -> int | None:
        n = self.constants[exponent]
        if n == 0.5 and self.nodes[exponent].operation == "number":
            return self.apply("sqrt", base)
        if not n.is_integer() or abs(n) > LARGEST_INTEGER_POWER:
            return None
        if n < 0:
            return self.apply("/", self.one, self.apply("^", base, self.number(-n)))
        if n < 2:
            return base if n else self.one
        return self.apply("^n", base, self.number(n))
