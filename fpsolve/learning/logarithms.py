"""Logarithms of densities that do not underflow, as that of a mixture would far from its parts."""

from dataclasses import replace

from fpsolve.problem.formula import Formula
from fpsolve.problem.graph import Graph


def without_underflow(formula: Formula) -> Formula:
    """The same function, with exponentials taken out of the logarithms that hold them."""
    graph = formula.graph
    factors: dict[int, tuple[int, int]] = {}  # a node as exp(first) * second

    def apply(operation: str, arguments: list[int]) -> int:
        parts = [factors.get(node, (graph.zero, node)) for node in arguments]
        factored = any(node in factors for node in arguments)
        if operation == "log" and factored:
            return graph.apply("+", parts[0][0], graph.apply("log", parts[0][1]))
        node = graph.apply(operation, *arguments)
        if operation == "exp":
            factors[node] = arguments[0], graph.one
        elif factored and operation in ("*", "/", "+"):
            factors[node] = _combined(graph, operation, *parts)
        return node

    rebuilt: dict[int, int] = {}
    for node in graph.needed_for([formula.root]):
        operation, arguments, _ = graph.nodes[node]
        leaf = node in graph.constants or not arguments
        rebuilt[node] = node if leaf else apply(operation, [rebuilt[each] for each in arguments])
    return replace(formula, root=rebuilt[formula.root])


def _combined(
    graph: Graph, operation: str, first: tuple[int, int], second: tuple[int, int]
) -> tuple[int, int]:
    if operation != "+":
        exponent = graph.apply("+" if operation == "*" else "-", first[0], second[0])
        return exponent, graph.apply(operation, first[1], second[1])
    larger = graph.apply("max_exponent", first[0], second[0])
    terms = (
        graph.apply("*", rest, graph.apply("exp", graph.apply("-", exponent, larger)))
        for exponent, rest in (first, second)
    )
    return larger, graph.apply("+", *terms)
