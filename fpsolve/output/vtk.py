"""Time series of unstructured grids, in one binary piece a rank."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import meshio
import numpy as np

from fpsolve.arrays import Floats, Ints
from fpsolve.output.folder import PIECES, Folder, replacing
from fpsolve.parallel import Comm, on_root, together


@dataclass(frozen=True, eq=False)
class Piece:
    points: Floats
    cell_type: str
    cells: Ints
    point_data: dict[str, Floats] = field(default_factory=dict)
    cell_data: dict[str, Floats] = field(default_factory=dict)

    def emptied(self) -> "Piece":
        """For a rank that writes nothing of it."""
        return replace(self, cells=self.cells[:0])


class TimeSeries:
    """NAME.pvd, which lists a .pvtu file for each time. That file is written after its pieces."""

    def __init__(self, folder: Folder, name: str, written: set[str], comm: Comm) -> None:
        """The .pvtu files that are `written` already are kept."""
        self._folder, self._name, self._written, self._comm = folder, name, written, comm
        self._entries: list[str] = []

    def add(self, time: float, make: Callable[[], Piece]) -> None:
        """Collective."""
        comm, folder = self._comm, self._folder
        stem = f"{self._name}_{len(self._entries):05d}"
        self._entries.append(f'<DataSet timestep="{time!r}" file="{PIECES}/{stem}.pvtu"/>')
        if f"{stem}.pvtu" in self._written:
            return
        piece = make()
        ranks = np.flatnonzero(comm.allgather(len(piece.cells)))
        sources = {rank: f"{stem}_{rank}.vtu" for rank in ranks.tolist()}
        on_root(comm, lambda: folder.announce(*(f"{PIECES}/{name}" for name in sources.values())))
        with together(comm):
            if comm.rank in sources:
                with replacing(folder.path / PIECES / sources[comm.rank]) as partial:
                    _write_piece(str(partial), piece)
        index = _index(piece, list(sources.values()))
        on_root(comm, lambda: folder.write(f"{PIECES}/{stem}.pvtu", index))
        # Rewriting the list for every frame would take time as the square of their number.
        if len(self._entries) % math.ceil(len(self._entries) / 32) == 0:
            self.publish()

    def publish(self, name: str | None = None) -> None:
        text = _document("Collection", "", self._entries)
        on_root(self._comm, lambda: self._folder.write(f"{name or self._name}.pvd", text))


def _write_piece(path: str, piece: Piece) -> None:
    def padded(values: Floats) -> Floats:
        return values if values.ndim == 1 else np.pad(values, ((0, 0), (0, 3 - values.shape[1])))

    grid = meshio.Mesh(
        padded(piece.points),
        [(piece.cell_type, piece.cells)],
        {name: padded(values) for name, values in piece.point_data.items()},
        {name: [padded(values)] for name, values in piece.cell_data.items()},
    )
    meshio.vtu.write(path, grid, compression=None, header_type="UInt64")


def _index(piece: Piece, sources: list[str]) -> str:
    def arrays(tag: str, data: dict[str, Floats]) -> list[str]:
        rows = [
            f'<PDataArray type="Float64" Name="{name}" '
            f'NumberOfComponents="{1 if values.ndim == 1 else 3}"/>'
            for name, values in data.items()
        ]
        return [f"<{tag}>", *rows, f"</{tag}>"]

    lines = [
        *arrays("PPointData", piece.point_data),
        *arrays("PCellData", piece.cell_data),
        *arrays("PPoints", {"Points": piece.points}),
        *(f'<Piece Source="{source}"/>' for source in sources),
    ]
    return _document("PUnstructuredGrid", ' GhostLevel="0"', lines)


def _document(kind: str, attributes: str, lines: list[str]) -> str:
    head = [
        '<?xml version="1.0"?>',
        f'<VTKFile type="{kind}" version="0.1">',
        f"<{kind}{attributes}>",
    ]
    return "\n".join([*head, *lines, f"</{kind}>", "</VTKFile>", ""])
