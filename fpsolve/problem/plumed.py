"""What the header of a PLUMED grid file says."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.errors import InputError, shorten
from fpsolve.problem.nodes import rounding
from fpsolve.problem.parser import KEYWORDS

type _Settings = dict[str, tuple[int, str]]

_FACTOR = r"\d+(?:\.\d*)?(?:e[+-]?\d+)?|\.\d+(?:e[+-]?\d+)?"
_BOUND = re.compile(rf"([+-]?)(?=[\d.p])({_FACTOR})?(\*?pi)?(?:\*({_FACTOR}))?(?:/([1-9]\d*))?")


@dataclass(frozen=True)
class Axis:
    field: str
    low: float
    high: float
    bins: int
    periodic: bool

    def nodes(self, found: Floats) -> Floats:
        """The exact nodes, of which the file's are the rounded form."""
        # METAD, sum_hills and the OPES scripts count nodes in nbins, but DUMPGRID counts
        # intervals. Some OPES scripts write both ends of a period.
        forms = [(self.bins, not self.periodic), (self.bins, True), (self.bins + 1, True)]
        slack = 1.5 * rounding(found) + 1e-5 * max(abs(self.low), abs(self.high))
        for count, closed in forms:
            if count == len(found) > 1:
                nodes = np.linspace(self.low, self.high, count, endpoint=closed)
                if np.abs(nodes - found).max() <= min(slack, 0.45 * (nodes[1] - nodes[0])):
                    return nodes
        raise InputError(
            f"the header gives {shorten(self.field)} {self.bins} bins from {self.low:g} to "
            f"{self.high:g}, but the rows have {len(found)} node(s) from {found[0]:g} to "
            f"{found[-1]:g}. If the file is cut short, write it again; if it was edited, correct "
            'the "#! SET" lines.'
        )


def read_header(comments: Iterable[tuple[int, str]], start: int) -> tuple[list[str], list[Axis]]:
    """The fields and the axes, if there are any. The data begin on line `start`."""
    fields: list[str] = []
    settings: _Settings = {}
    for line, text in comments:
        match re.split(r"[\s,;]+", text):
            case ["#!", "FIELDS", *_] if fields and line > start:
                raise InputError(
                    f"line {line} begins a second grid. Keep one in the file: the last is the "
                    "latest."
                )
            case ["#!", "FIELDS", *names]:
                fields = names
            case ["#!", "SET", key, *value]:
                settings[key] = line, ",".join(value).lower()
    if fields[:1] == ["time"] and "nbins_time" not in settings:
        raise InputError("it is a time series. Make a grid of it, as with plumed sum_hills.")
    keys = ("min", "max", "nbins", "periodic")
    dim = max(
        (j + 1 for j, f in enumerate(fields) for k in keys if f"{k}_{f}" in settings), default=0
    )
    return fields, [_axis(field, settings) for field in fields[:dim]]


def formula_names(fields: Iterable[str]) -> tuple[str, ...]:
    names: list[str] = []
    for field in fields:
        name = re.sub(r"\W|^(?=\d)", "_", field)
        while name in (*names, "t", "pi", *KEYWORDS):
            name += "_"
        names.append(name)
    return tuple(names)


def _axis(field: str, settings: _Settings) -> Axis:
    def setting(key: str, pattern: str | re.Pattern[str], example: str) -> re.Match[str]:
        name = shorten(f"{key}_{field}")
        if f"{key}_{field}" not in settings:
            raise InputError(f'the header lacks a line such as "#! SET {name} {example}". Add it.')
        line, text = settings[f"{key}_{field}"]
        if match := re.fullmatch(pattern, text):
            return match
        raise InputError(f'line {line}: {name} is "{shorten(text)}". Write it like {example}.')

    low, high = (_bound(setting(key, _BOUND, "-2*pi")) for key in ("min", "max"))
    if not -np.inf < low < high < np.inf:
        raise InputError(f"the header's min_{field} must be below max_{field}, and both finite.")
    bins = int(setting("nbins", r"\d{1,9}", "100")[0])
    return Axis(field, low, high, bins, setting("periodic", "true|false", "false")[0] == "true")


def _bound(match: re.Match[str]) -> float:
    sign, before, pi, after, divisor = match.groups()
    value = float(before or 1) * (np.pi if pi else 1) * float(after or 1) / float(divisor or 1)
    if abs(value - np.pi) < 5e-6:  # the OPES scripts write 3.14159
        value = np.pi
    return -value if sign == "-" else value
