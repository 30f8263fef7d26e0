"""Points and blocks of cells from a file of any format, with meshio kept from doing harm."""

import io
import re
import warnings
from collections import defaultdict
from collections.abc import Buffer, Iterator
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import meshio
import numpy as np
from meshio import _common, _helpers, _mesh, _vtk_common
from meshio.abaqus._abaqus import abaqus_to_meshio_type
from meshio.wkt import _wkt

from fpsolve.arrays import Floats, Ints
from fpsolve.errors import InputError, shorten
from fpsolve.meshing import msh
from fpsolve.meshing.split import Block
from fpsolve.meshing.xdmf import Heavy, read_xdmf

# meshio's readers know these cells, but its tables lack them: it would fail, or skip the voxels.
_mesh.topological_dimension.update(wedge15=3, pyramid13=3, tetra4=3, pixel=2, voxel=3)
_common.num_nodes_per_cell.update(pixel=4, voxel=8)
_vtk_common.vtk_to_meshio_type[11] = "voxel"
abaqus_to_meshio_type.update(CPS6="triangle6", CPS8="quad8", M3D9="quad9", C3D5="pyramid")
# Unless its numbers are atomic, this pattern takes exponential time to reject a damaged file.
_wkt.tin_re = re.compile(_wkt.tin_pattern.replace(_wkt.float_pattern, f"(?>{_wkt.float_pattern})"))

ALIASES = {
    "pixel": "quad",
    "voxel": "hexahedron",
    "VTK_LAGRANGE_CURVE": "line",
    "VTK_LAGRANGE_TRIANGLE": "triangle",
    "VTK_LAGRANGE_QUADRILATERAL": "quad",
    "VTK_LAGRANGE_TETRAHEDRON": "tetra",
}
# Where meshio passes on a format's own order of nodes.
LAYOUTS = {
    ("exodus", "hexahedron20"): "01 12 23 30 04 15 26 37 45 56 67 74",
    ("exodus", "hexahedron27"): (
        "01 12 23 30 04 15 26 37 45 56 67 74 01234567 0123 4567 0347 1256 0145 2367"
    ),
}
# Cell data that numbers groups.
TAGS = re.compile(r"\w+:(ref|physical|index|tag|material)|cell_tags|CellEntityIds")
# These readers can wait for ever at the end of a file, so they get a stream that gives up.
TEXT_STREAMS = {"abaqus", "avsucd", "nastran", "obj", "off", "permas", "su2", "tecplot"}
BYTE_STREAMS = {"ansys", "mdpa", "ply"}
# How a whole text file ends, where the reader does not notice a cut. Without a closing word, a
# line end at least shows that the last number is whole.
LINE_END = ("a line end", rb"\n\s*\Z")
ENDINGS = {
    "ansys": ("a bracket", rb"\)\s*\Z"),
    "gmsh": ("$End...", rb"\$End\w+\s*\Z"),
    "mdpa": ("End ...", rb"End \w+\s*\Z"),
    "medit": ("End", rb"\bEnd\b"),
    "nastran": ("ENDDATA", rb"ENDDATA"),
    "netgen": ("endmesh", rb"endmesh"),
    "permas": ("$FIN", rb"\$FIN"),
    "stl": ("endsolid", rb"endsolid"),
} | dict.fromkeys(
    ["abaqus", "avsucd", "flac3d", "obj", "off", "ply", "su2", "tecplot", "tetgen", "ugrid", "vtk"],
    LINE_END,
)
# The number of cells that a file declares, where the reader settles for fewer.
COUNTS = {"ply": rb"element face +(\d+)", "su2": rb"NELEM *= *(\d+)", "vtk": rb"CELL_TYPES +(\d+)"}


def load(path: Path, heavy: Heavy) -> tuple[Floats, list[Block]]:
    """What the file lists, unchecked. Errors leave out the file's name."""
    if not path.is_file():
        raise InputError(
            "this is a folder. Name a mesh file." if path.is_dir() else "there is no such file."
        )
    name = _format(path)
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"{error.strerror}.") from None
    if not data or data.isspace():
        raise InputError("the file is empty. Export the mesh again.")
    if name == "gmsh" and data.lstrip().startswith(b"("):
        name = "ansys"
    try:
        with warnings.catch_warnings(action="ignore"):
            if name == "gmsh" and msh.HEADER.search(data):
                return msh.read_msh(data)
            mesh = _run_meshio(path, name, data, heavy)
            points, blocks = np.array(mesh.points, float), list(_blocks(mesh, name))
            if any(rows.size and rows.ndim != 2 for rows in (points, *(b.nodes for b in blocks))):
                raise ValueError("its nodes or cells are not in rows")
            return points, blocks
    except InputError:
        raise
    except ImportError as error:
        raise InputError(f"the {name} format needs the package {error.name}. Install it.") from None
    except Exception as error:  # on a damaged file, the readers raise whatever they run into
        detail = shorten(" ".join(str(error).split()), 80)
        raise InputError(
            f"cannot be read in the {name} format{f' ({detail})' if detail else ''}. "
            "If it is cut short or damaged, export it again; if not, try Gmsh's format 4.1."
        ) from None


def _format(path: Path) -> str:
    known = {
        extension: names[-1]  # Gmsh comes after ANSYS
        for extension, names in meshio.extension_to_filetypes.items()
        if names and names[-1] in _helpers.reader_map
    }
    for extension, name in known.items():
        if path.name.lower().endswith(extension):
            return name
    raise InputError(
        f'the extension "{shorten(path.suffix)}" is not that of a mesh format. '
        f"Use one of {' '.join(sorted(known))}."
    )


class _Finite(io.FileIO):
    """A file that raises when it is read at its end again and again."""

    misses = 0

    def readinto(self, buffer: Buffer, /) -> int | None:
        count = super().readinto(buffer)
        self.misses = 0 if count else self.misses + 1
        if self.misses > 100:
            raise EOFError("it ends too early")
        return count


def _run_meshio(path: Path, name: str, data: bytes, heavy: Heavy) -> Any:
    """Call the reader itself, since `meshio.read` prints and exits."""
    if name == "tetgen":  # two files, and its reader hangs on either if that has comments only
        for part in (path.with_suffix(suffix).read_bytes() for suffix in (".node", ".ele")):
            if not re.search(rb"(?m)^\s*\d", part):
                raise EOFError("it has no data")
            _check_ending(name, part)
    reader, printed = _helpers.reader_map[name], io.StringIO()
    with redirect_stdout(printed), redirect_stderr(printed), io.BufferedReader(_Finite(path)) as f:
        if name == "xdmf":
            mesh = read_xdmf(str(path), heavy)
        elif name in TEXT_STREAMS:
            mesh = reader(io.TextIOWrapper(f, "utf-8-sig", errors="replace"))
        else:
            mesh = reader(f if name in BYTE_STREAMS else str(path))
    if "cannot handle" in printed.getvalue():
        raise InputError("it has cells of a type that meshio skips. Export simplices.")
    _check_ending(name, data)
    if name in COUNTS:
        declared = sum(map(int, re.findall(COUNTS[name], data)))
        if sum(map(len, mesh.cells)) < declared:
            raise EOFError("it has fewer cells than it declares")
    if name == "abaqus":
        _mend_abaqus(mesh, data.decode(errors="replace"))
    return mesh


def _check_ending(name: str, data: bytes) -> None:
    if name in ENDINGS and b"\0" not in data:
        ending, pattern = ENDINGS[name]
        if not re.search(pattern, data):
            raise InputError(
                f"it does not end with {ending}, so it may be cut short. "
                "Copy or export it again, or add that if it is whole."
            )


def _mend_abaqus(mesh: Any, text: str) -> None:
    """Undo meshio's mistakes: sets on the wrong block, and line3 with its middle node second."""
    for name in re.findall(r"(?im)^\*ELSET.*ELSET\s*=\s*([^,\r\n]+).*\n\s*[A-Z]", text):
        mesh.cell_sets.pop(name.strip(), None)  # a set of sets
    headers = re.findall(r"(?im)^\*ELEMENT\s*,(?:.*ELSET\s*=\s*([^,\r\n]+))?", text)
    for name in filter(None, set(headers)):
        mesh.cell_sets[name.strip()] = [
            np.arange(len(cells) if header == name else 0)
            for header, cells in zip(headers, mesh.cells, strict=True)
        ]
    for cells in (cells for cells in mesh.cells if cells.type == "line3"):
        x = mesh.points[cells.data]  # meshio itself writes the middle node last
        if np.abs(x[:, 2] - x[:, 0]).sum() > np.abs(x[:, 1] - x[:, 0]).sum():
            cells.data = cells.data[:, [0, 2, 1]]


def _blocks(mesh: Any, name: str) -> Iterator[Block]:
    for index, cells in enumerate(mesh.cells):
        if not len(cells):
            continue
        shape = ALIASES.get(cells.type, cells.type.rstrip("0123456789"))
        nodes = np.array([[]] if shape == "polyhedron" else cells.data, np.int64)
        if cells.type in ("pixel", "voxel"):
            nodes = nodes[:, [0, 1, 3, 2, 4, 5, 7, 6][: nodes.shape[1]]]
        groups = _numbered_groups(mesh, index)
        if name == "abaqus":
            groups = {key: rows[index] for key, rows in mesh.cell_sets.items() if index < len(rows)}
        yield Block(shape, nodes, groups, LAYOUTS.get((name, cells.type), ""))


def _numbered_groups(mesh: Any, index: int) -> dict[str, Ints]:
    """The groups of one block, from a number on each cell. A MED family has several names."""
    names = {
        int(value[0]): [name]
        for name, value in mesh.field_data.items()
        if np.shape(value) == (2,) and value[1] == mesh.cells[index].dim
    } | getattr(mesh, "cell_tags", {})
    members = defaultdict(list)
    for key in filter(TAGS.fullmatch, mesh.cell_data):
        tags = np.ravel(mesh.cell_data[key][index]).astype(np.int64)
        order = np.argsort(tags, kind="stable")
        numbers, starts = np.unique(tags[order], return_index=True)
        for number, rows in zip(numbers.tolist(), np.split(order, starts[1:]), strict=True):
            for name in names.get(number, [str(number)] if number > 0 else []):
                members[name].append(rows)
    return {name: np.concatenate(parts) for name, parts in members.items()}
