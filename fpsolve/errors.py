"""The exceptions that fpsolve raises on purpose."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any


class InputError(ValueError):
    """The input cannot be solved as given. Every rank raises it, with the same message."""


class SolverError(RuntimeError):
    """A computation failed on sound input."""


class ToleranceError(RuntimeError):
    """The estimated error is above the tolerance; `result` is the best that was reached."""

    def __init__(self, message: str, result: Any) -> None:
        super().__init__(message)
        self.result = result


def suggest(wrong: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of the `known` names, or else lists them."""
    names = list(known)
    by_lower_case = {name.lower(): name for name in names}
    if close := get_close_matches(wrong.lower(), by_lower_case, n=1):
        return f'Did you mean "{by_lower_case[close[0]]}"?'
    return f"Known here: {shorten(', '.join(names), 300)}."


def shorten(text: str, limit: int = 60) -> str:
    """Users' text, cut to fit in a message."""
    return text if len(text) <= limit else text[: limit - 3] + "..."


def place(point: Iterable[float]) -> str:
    """A point as it is shown in messages."""
    return "(" + shorten(", ".join(f"{x:.6g}" for x in point), 120) + ")"
