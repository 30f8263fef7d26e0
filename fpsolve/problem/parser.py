"""Text to graph, by the shunting-yard algorithm. Nothing that a user types is executed."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

from fpsolve.errors import InputError, shorten, suggest
from fpsolve.problem.graph import Graph
from fpsolve.problem.operations import DEFINITIONS, FUNCTIONS, OPERATIONS

LONGEST_FORMULA = 100_000
DEEPEST_NESTING = 200

NAME = r"[^\W\d]\w*"
KEYWORDS = ("and", "or", "not")
TOKEN = re.compile(
    rf"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
      | (?P<symbol>(?:and|or|not)\b|\*\*|[<>=!]=|[-+*/^<>(),])
      | (?P<call>{NAME})\s*\( | (?P<name>{NAME}) | (?P<other>\S)""",
    re.VERBOSE,
)
# Each with the operation that tests the difference of its sides.
COMPARISONS = {"<": "<0", "<=": "<=0", ">": "<0", ">=": "<=0", "==": "==0", "!=": "==0"}
INFIX = {"or": 1, "and": 2, "+": 5, "-": 5, "*": 6, "/": 6, "^": 8} | dict.fromkeys(COMPARISONS, 4)
PREFIX = {"not": ("not", 3), "-": ("negate", 7)}


class _Operand(NamedTuple):
    node: int
    compared: int | None = None  # in a bare comparison, its right side: a < b < c goes on from b


@dataclass
class _Bracket:
    function: str | None
    first_operand: int
    operators: list[tuple[str, int]]  # those that wait for their right side, with their precedence


def parse(text: str, graph: Graph, names: Mapping[str, int]) -> int:
    """Add the formula to `graph`, and return its node. `names` gives the node of each name."""
    if len(text) > LONGEST_FORMULA:
        raise InputError(f"the formula is longer than the limit of {LONGEST_FORMULA} characters.")
    return _Parser(graph, names).read(text)


def names_in(text: str) -> list[str]:
    """Those that stand for values, in the order of their first use."""
    return list(dict.fromkeys(token["name"] for token in TOKEN.finditer(text) if token["name"]))


class _Parser:
    def __init__(self, graph: Graph, names: Mapping[str, int]) -> None:
        self.graph, self.names = graph, names
        self.operands: list[_Operand] = []
        self.brackets = [_Bracket(None, 0, [])]

    def read(self, text: str) -> int:
        wants_value = True
        for token in TOKEN.finditer(text):
            kind = str(token.lastgroup)
            state = (self._value if wants_value else self._operator)(kind, token[kind])
            if state is None:
                wanted = "a number or a name" if wants_value else 'an operator such as "*"'
                rest = shorten(text[token.start() :], 20)
                raise InputError(f'expected {wanted} at character {token.start() + 1}, "{rest}".')
            wants_value = state
            if max(len(self.brackets) - 1, len(self.brackets[-1].operators)) > DEEPEST_NESTING:
                raise InputError(f"the formula is nested deeper than {DEEPEST_NESTING}.")
        if wants_value:
            raise InputError("the formula ends too early." if text.strip() else "it is empty.")
        if len(self.brackets) > 1:
            raise InputError('a "(" is never closed.')
        self._reduce(0)
        return self.operands[0].node

    def _value(self, kind: str, word: str) -> bool | None:
        """Take a token where a value must begin; say whether one is still wanted, if it fits."""
        if kind in ("number", "name"):
            node = self.graph.number(float(word)) if kind == "number" else self._look_up(word)
            self.operands.append(_Operand(node))
            return False
        if kind == "call" and word not in FUNCTIONS:
            cure = f'For a product, write "{word}*(".' if word in self.names else None
            raise InputError(
                f'unknown function "{shorten(word)}". {cure or suggest(word, FUNCTIONS)}'
            )
        if kind == "call" or word == "(":
            self.brackets.append(_Bracket(word if kind == "call" else None, len(self.operands), []))
        elif word in PREFIX:
            self.brackets[-1].operators.append(PREFIX[word])
        elif word != "+":
            return None
        return True

    def _operator(self, kind: str, word: str) -> bool | None:
        """Take a token that follows a value."""
        word = "^" if word == "**" else word
        if kind == "symbol" and word in INFIX:
            self._reduce(INFIX[word] + (word == "^"))  # powers group to the right
            self.brackets[-1].operators.append((word, INFIX[word]))
            return True
        if word == "," and self.brackets[-1].function:
            self._reduce(0)
            return True
        if word == ")" and len(self.brackets) > 1:
            self._reduce(0)
            bracket = self.brackets.pop()
            inside = [operand.node for operand in self.operands[bracket.first_operand :]]
            node = self._call(bracket.function, inside) if bracket.function else inside[0]
            self.operands[bracket.first_operand :] = [_Operand(node)]
            return False
        return None

    def _look_up(self, name: str) -> int:
        if name in self.names:
            return self.names[name]
        if name == "pi":
            return self.graph.number(math.pi)
        if name in FUNCTIONS:
            raise InputError(f'"{name}" is a function: write {name}(...).')
        if name == "t":
            raise InputError('"t" is time, on which this formula cannot depend.')
        known = shorten(", ".join([*self.names, "pi"]), 200)
        raise InputError(
            f'unknown name "{shorten(name)}". Define it under parameters, or use one of: {known}.'
        )

    def _call(self, function: str, arguments: list[int]) -> int:
        if function in ("min", "max") and len(arguments) > 2:
            return reduce(partial(self.graph.apply, function), arguments)
        arity, definition = DEFINITIONS.get(function) or (OPERATIONS[function].arity, None)
        if len(arguments) != arity:
            raise InputError(f"{function} takes {arity} argument(s), not {len(arguments)}.")
        if definition:
            return parse(definition, self.graph, dict(zip("ab", arguments, strict=False)))
        return self.graph.apply(function, *arguments)

    def _reduce(self, precedence: int) -> None:
        """Apply the waiting operators that bind at least this tightly."""
        graph, operators = self.graph, self.brackets[-1].operators
        while operators and operators[-1][1] >= precedence:
            operator, right = operators.pop()[0], self.operands.pop().node
            if operator == "not":
                result = _Operand(graph.negation(right))
            elif operator == "negate":
                result = _Operand(graph.apply(operator, right))
            else:
                result = self._combine(operator, self.operands.pop(), right)
            self.operands.append(result)

    def _combine(self, operator: str, left: _Operand, right: int) -> _Operand:
        graph = self.graph
        if operator in ("and", "or"):
            both = graph.truth(left.node), graph.truth(right)
            return _Operand(graph.apply("min" if operator == "and" else "max", *both))
        if operator not in COMPARISONS:
            return _Operand(graph.apply(operator, left.node, right))
        a = left.node if left.compared is None else left.compared
        difference = graph.apply("-", right, a) if ">" in operator else graph.apply("-", a, right)
        node = graph.apply(COMPARISONS[operator], difference)
        if operator == "!=":
            node = graph.negation(node)
        if left.compared is not None:
            node = graph.apply("min", left.node, node)
        return _Operand(node, right)
