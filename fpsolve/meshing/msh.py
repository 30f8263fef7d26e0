"""Gmsh's formats 2.2 and 4.1, ASCII and binary.

meshio keeps one number for an entity in several groups and one dimension for a name, fails on
elements outside every group, and accepts a file that is cut within its last element.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from meshio.gmsh import gmsh_to_meshio_type
from numpy.typing import NDArray

from fpsolve.arrays import Floats, Ints
from fpsolve.errors import InputError
from fpsolve.meshing.split import Block

HEADER = re.compile(rb"\$MeshFormat\s+(2(?:\.\d)?|4\.1)\s+([01])\s+([48])")
LAYOUTS = {
    "tetra": "01 12 02 03 23 13",
    "pyramid": "01 03 04 12 14 23 24 34 0123",
    "wedge": "01 02 03 12 14 25 34 35 45 0143 0253 1254",
    "hexahedron": "01 03 04 12 15 23 26 37 45 47 56 67 0123 0145 0347 1256 2367 4567 01234567",
}
# The nodes of Gmsh's element types 1 to 19, which are those of orders 1 and 2.
WIDTHS = dict(enumerate([2, 3, 4, 4, 8, 6, 5, 3, 6, 9, 10, 27, 18, 14, 1, 8, 20, 15, 13], start=1))

type Run = tuple[int, Ints, list[int]]  # an element type, rows of node tags, their groups' numbers


def read_msh(data: bytes) -> tuple[Floats, list[Block]]:
    """Read a file that has `HEADER`. One that is damaged raises ValueError or LookupError."""
    version, binary, size = HEADER.findall(data)[0]
    sections = dict(_sections(data))

    def numbers(name: str) -> _Numbers:
        if name not in sections:
            raise ValueError(f"it has no ${name}")
        return _Numbers(sections[name], binary == b"1", int(size))

    if version == b"4.1":
        groups: dict[tuple[int, int], list[int]] = {}
        for name in sections.keys() & {"Entities", "PartitionedEntities"}:
            groups |= _entities(numbers(name), partitioned=name != "Entities")
        tags, points = _nodes_4(numbers("Nodes"))
        runs = list(_elements_4(numbers("Elements"), groups))
    else:
        tags, points = _nodes_2(numbers("Nodes"))
        runs = list(_elements_2(numbers("Elements")))
    listed = sections.get("PhysicalNames", b"").decode(errors="replace")
    names = {(int(d), int(n)): name for d, n, name in re.findall(r'(\d)\s+(\d+)\s+"(.*)"', listed)}
    return points, list(_blocks(runs, tags, names))


def _sections(data: bytes) -> Iterator[tuple[str, bytes]]:
    opening, position = re.compile(rb"\$(\w+)[ \t\r]*\n"), 0
    while found := opening.search(data, position):
        name, closing = found[1].decode(), b"$End" + found[1]
        end = data.find(closing, found.end())
        if end < 0:
            raise ValueError(f"${name} has no $End{name}")
        yield name, data[found.end() : end]
        position = end + len(closing)


class _Numbers:
    """The numbers of a section, taken in turn. No count in the file decides an allocation."""

    def __init__(self, data: bytes, binary: bool, size: int) -> None:
        self.data, self.binary, self.size = data, binary, f"<i{size}"
        self.parsed = np.empty(0) if binary else np.fromstring(data, sep=" ")
        self.position = 0

    def left(self, dtype: str) -> NDArray[Any]:
        if not self.binary:
            return self.parsed[self.position :]
        count = (len(self.data) - self.position) // np.dtype(dtype).itemsize
        return np.frombuffer(self.data, dtype, count, self.position)

    def take(self, count: int, dtype: str) -> NDArray[Any]:
        values = self.left(dtype)[:count]
        if len(values) != count:
            raise ValueError("a section is shorter than it declares")
        self.position += values.nbytes if self.binary else count
        return values

    def floats(self, count: int) -> Floats:
        return self.take(count, "<f8").astype(float)

    def ints(self, count: int) -> list[int]:
        return [int(value) for value in self.take(count, "<i4").tolist()]

    def sizes(self, count: int) -> Ints:
        return self.take(count, self.size).astype(np.int64)

    def count(self) -> int:
        return int(self.sizes(1)[0])

    def first_line(self) -> int:
        """The count that opens a section of version 2, which is text in a binary file too."""
        if not self.binary:
            return self.count()
        self.position = self.data.index(b"\n") + 1
        return int(self.data[: self.position])

    def finish(self) -> None:
        if len(self.left("<i4")):
            raise ValueError("a section is longer than it declares")


def _width(kind: int) -> int:
    if kind not in WIDTHS:
        name = gmsh_to_meshio_type.get(kind, kind)
        raise InputError(f"cells of the type {name} are not supported. Mesh with order 1 or 2.")
    return WIDTHS[kind]


def _entities(numbers: _Numbers, partitioned: bool) -> dict[tuple[int, int], list[int]]:
    """The groups of each entity, by its dimension and tag."""
    if partitioned:
        numbers.count()
        numbers.ints(2 * numbers.count())
    groups = {}
    for dim, count in enumerate(numbers.sizes(4)):
        for _ in range(count):
            (tag,) = numbers.ints(1)
            parent_dim = dim
            if partitioned:
                parent_dim = numbers.ints(2)[0]
                numbers.ints(numbers.count())
            numbers.floats(6 if dim else 3)
            listed = numbers.ints(numbers.count())
            # A cut between partitions lists the groups of the region that it cuts.
            groups[dim, tag] = listed if parent_dim == dim else []
            if dim:
                numbers.ints(numbers.count())
    return groups


def _nodes_4(numbers: _Numbers) -> tuple[Ints, Floats]:
    tags, points = [np.empty(0, np.int64)], [np.empty((0, 3))]
    for _ in range(numbers.sizes(4)[0]):
        dim, _, parametric = numbers.ints(3)
        count, width = numbers.count(), 3 + dim * parametric
        tags.append(numbers.sizes(count))
        points.append(numbers.floats(count * width).reshape(count, width)[:, :3])
    numbers.finish()
    return np.concatenate(tags), np.vstack(points)


def _elements_4(numbers: _Numbers, groups: dict[tuple[int, int], list[int]]) -> Iterator[Run]:
    for _ in range(numbers.sizes(4)[0]):
        dim, entity, kind = numbers.ints(3)
        count, width = numbers.count(), 1 + _width(kind)
        rows = numbers.sizes(count * width).reshape(count, width)
        yield kind, rows[:, 1:], groups.get((dim, entity), [])
    numbers.finish()


def _nodes_2(numbers: _Numbers) -> tuple[Ints, Floats]:
    count = numbers.first_line()
    if numbers.binary:
        records = numbers.take(count, "<i4,(3,)<f8")
        tags, points = records["f0"], records["f1"]
    else:
        rows = numbers.floats(4 * count).reshape(count, 4)
        tags, points = rows[:, 0], rows[:, 1:]
    numbers.finish()
    return tags.astype(np.int64), points.astype(float)


def _elements_2(numbers: _Numbers) -> Iterator[Run]:
    """Elements are (id, type, k, k tags, nodes), or in binary (type, n, k), n (id, tags, nodes)."""
    remaining, window = numbers.first_line(), 1
    header = [0, 1, 2] if numbers.binary else [1, 2]
    while remaining > 0:
        rest = numbers.left("<i4")
        a, b, tag_count = (int(value) for value in rest[:3].tolist())
        kind, count, skip = (a, b, 1) if numbers.binary else (b, 1, 0)
        width = skip + tag_count + _width(kind)
        stride = 3 + count * width
        if count < 1 or tag_count < 0:
            raise ValueError("an element has a negative count")
        # Take all the following records that open alike at once. The window keeps that linear.
        opening = rest[: stride * min(window, len(rest) // stride)].reshape(-1, stride)[:, header]
        alike = max(1, int(np.append((opening == rest[header]).all(1), False).argmin()))
        records = numbers.take(alike * stride, "<i4").reshape(alike, stride)
        rows = records[:, 3:].reshape(-1, width).astype(np.int64)
        groups = rows[:, skip] if tag_count else np.zeros(len(rows), np.int64)
        for group in np.unique(groups).tolist():
            yield kind, rows[groups == group, skip + tag_count :], [group] if group else []
        remaining, window = remaining - len(rows), 2 * alike
    if remaining:
        raise ValueError("it has more elements than it declares")
    numbers.finish()


def _blocks(runs: list[Run], tags: Ints, names: dict[tuple[int, int], str]) -> Iterator[Block]:
    """One block for each type, with -1 for a tag that no node has."""
    order = np.argsort(tags)
    if (np.diff(tags[order]) == 0).any():
        raise ValueError("two nodes have the same number")
    for kind in dict.fromkeys(run[0] for run in runs):
        wanted = np.vstack([rows for other, rows, _ in runs if other == kind])
        nodes = order[np.searchsorted(tags[order], wanted).clip(max=len(tags) - 1)]
        nodes[tags[nodes] != wanted] = -1
        shape = gmsh_to_meshio_type[kind].rstrip("0123456789")
        dim, start = Block(shape, nodes).dim, 0
        members = defaultdict(list)
        for _, rows, groups in (run for run in runs if run[0] == kind):
            for group in map(abs, groups):  # the sign is an orientation
                members[names.get((dim, group)) or str(group)].append(start + np.arange(len(rows)))
            start += len(rows)
        by_name = {name: np.concatenate(parts) for name, parts in members.items()}
        yield Block(shape, nodes, by_name, LAYOUTS.get(shape, ""))
