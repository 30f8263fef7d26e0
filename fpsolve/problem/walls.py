"""What happens at the named parts of the boundary."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fpsolve.arrays import Floats
from fpsolve.errors import InputError, shorten, suggest
from fpsolve.problem.conventions import Coefficient
from fpsolve.problem.formula import Formula
from fpsolve.problem.values import Parameters, vector

KINDS = ("reflecting", "absorbing", "reactive")
KEYS = ("kind", "where", "rate", "reinject")
MOST_WALLS = 200


@dataclass(frozen=True, eq=False)
class Wall:
    name: str
    kind: str
    where: Formula | None = None  # with none, the name is that of a box's face or a mesh's group
    rate: Formula | None = None  # reactive: the outward flux is rate * q
    reinject: Floats | None = None

    @property
    def key(self) -> str:
        return f"boundary.{self.name}"

    def acts_like(self, other: "Wall") -> bool:
        def action(wall: Wall) -> tuple[object, ...]:
            target = None if wall.reinject is None else wall.reinject.tolist()
            return wall.kind, wall.rate and wall.rate.root, target

        return action(self) == action(other)


def parse_walls(
    boundary: Mapping[str, Mapping[str, Any]] | None,
    coefficient: Coefficient,
    dim: int,
    parameters: Parameters,
) -> tuple[Wall, ...]:
    if not isinstance(boundary or {}, Mapping) or len(boundary or {}) > MOST_WALLS:
        raise InputError(f"boundary: expected up to {MOST_WALLS} names, each with its keys.")
    walls = []
    for name, given in (boundary or {}).items():
        key = f"boundary.{shorten(str(name))}"
        kind = _checked_kind(given, key)
        where, rate, target = given.get("where"), given.get("rate"), given.get("reinject")
        if where is not None:
            where = _condition(where, f"{key}.where", coefficient)
        if rate is not None:
            rate = coefficient(rate, f"{key}.rate")
        if target is not None:
            target = vector(target, dim, f"{key}.reinject", parameters)
        walls.append(Wall(str(name), kind, where, rate, target))
    return tuple(walls)


def _condition(text: object, key: str, coefficient: Coefficient) -> Formula:
    expected = f'{key}: expected a condition such as "x > 1", or "all".'
    if not isinstance(text, str):
        raise InputError(expected)
    where = coefficient("1" if text.strip().lower() == "all" else text, key)
    if where.timed:
        raise InputError(f"{key}: a wall cannot move. Let a reactive rate use t.")
    if where.constant is None and where.root not in where.graph.conditions:
        raise InputError(expected)
    return where


def _checked_kind(given: Mapping[str, Any], key: str) -> str:
    if not isinstance(given, Mapping):
        raise InputError(f'{key}: expected a table [{key}] with a key such as kind = "absorbing".')
    for name in given:
        if name not in KEYS:
            raise InputError(f"{key}.{shorten(str(name))}: unknown key. {suggest(str(name), KEYS)}")
    kind = str(given.get("kind", "")).strip().lower()
    if kind == "periodic":
        raise InputError(f'{key}.kind: for that, write periodic = ["x"] under [domain].')
    if kind not in KINDS:
        raise InputError(
            f"{key}.kind: it is {'not known' if kind else 'missing'}. {suggest(kind, KINDS)}"
        )
    if (kind == "reactive") != (given.get("rate") is not None):
        raise InputError(f"{key}.rate: a reactive wall needs one, and no other kind takes one.")
    if kind == "reflecting" and given.get("reinject") is not None:
        raise InputError(f"{key}.reinject: nothing leaves through a reflecting wall.")
    return kind
