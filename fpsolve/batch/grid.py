"""The members of a sweep."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from fpsolve.errors import InputError, shorten

MOST_MEMBERS = 10_000
_PIECE = re.compile(r""""(?:\\.|[^"\\])*"|'[^']*'|.""", re.DOTALL)  # a quoted text, or a character


@dataclass(frozen=True)
class Grid:
    """Each key's values, as typed. The last key runs fastest."""

    axes: dict[str, list[str]]

    @classmethod
    def parse(cls, options: Sequence[str]) -> "Grid":
        axes: dict[str, list[str]] = {}
        for option in options:
            key, _, text = (part.strip() for part in option.partition("="))
            if not key or not all(values := _split(text)):
                raise InputError(
                    f"--vary {shorten(option)}: write it as in equation.diffusion=0.1,0.2,0.4."
                )
            if key in axes:
                raise InputError(f"--vary {shorten(key)}: it is given twice. List its values once.")
            axes[key] = values
        if (count := math.prod(map(len, axes.values()))) > MOST_MEMBERS:
            raise InputError(
                f"--vary: that makes {count:,} members; the limit is {MOST_MEMBERS:,}."
            )
        return cls(axes)

    @property
    def members(self) -> list[dict[str, str]]:
        return [dict(zip(self.axes, each, strict=True)) for each in product(*self.axes.values())]


def parse_shard(text: str) -> slice:
    """The members that I/N stands for."""
    found = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
    if not found or int(found[1]) >= int(found[2]):
        raise InputError(f'--shard: expected I/N with I from 0 to N - 1, not "{shorten(text)}".')
    return slice(int(found[1]), None, int(found[2]))


def _split(text: str) -> list[str]:
    """At the commas that no brackets or quotes enclose."""
    values, depth = [list[str]()], 0
    for piece in _PIECE.findall(text):
        depth += (piece in "([{") - (piece in ")]}")
        if piece == "," and not depth:
            values.append([])
        else:
            values[-1].append(piece)
    return ["".join(pieces).strip() for pieces in values]
