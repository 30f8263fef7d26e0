"""Mesh files: the right simplices and groups from sound ones, and a clear refusal of the rest."""

from itertools import product
from pathlib import Path

import meshio
import numpy as np
import pytest

from fpsolve.errors import InputError
from fpsolve.meshing.cells import quadrature
from fpsolve.meshing.read import read_mesh

MESHES = Path(__file__).parents[1] / "meshes"
SQUARE = np.array([[0.0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]])
CUBE = np.vstack([SQUARE, SQUARE + np.array([0, 0, 1])])
HALVES = [("triangle", [[0, 1, 2], [0, 2, 3]])]


def size(cells):
    """The total length, area or volume of cells or facets."""
    points, weights = quadrature(cells.dim, 8)
    jacobians = cells.jacobians(points)
    return (np.sqrt(np.linalg.det(jacobians.swapaxes(-1, -2) @ jacobians)) * weights).sum()


def counts(groups):
    return {name: len(members) for name, members in groups.items()}


def grid(n):
    """The unit cube in n^3 hexahedra."""
    numbers = np.arange((n + 1) ** 3).reshape(n + 1, n + 1, n + 1)
    cells = [numbers[i : n + i, j : n + j, k : n + k].ravel() for i, j, k in CUBE.astype(int)]
    return np.array(list(product(np.linspace(0, 1, n + 1), repeat=3))), np.column_stack(cells)


def shuffled(points, cells, seed):
    order = np.random.default_rng(seed).permutation(len(points))
    return points[order], [(kind, order.argsort()[nodes]) for kind, nodes in cells]


def refusal(path):
    with pytest.raises(InputError) as caught:
        read_mesh(path)
    message = str(caught.value)
    assert message.startswith(f"{path.name}: ")
    assert "\n" not in message
    return message


@pytest.fixture
def write(tmp_path):
    def write(points, cells, name="mesh.vtu", options=None, **data):
        mesh = meshio.Mesh(np.array(points, float), cells, **data)
        meshio.write(tmp_path / name, mesh, **(options or {}))
        return tmp_path / name

    return write


@pytest.fixture
def edit(tmp_path):
    def edit(name, old, new):
        data = (MESHES / name).read_bytes()
        assert old in data
        (tmp_path / name).write_bytes(data.replace(old, new))
        return tmp_path / name

    return edit


@pytest.mark.parametrize(
    ("name", "order", "volume", "area", "tolerance"),
    [
        ("ell", 1, 3, 8, 1e-12),
        ("annulus", 2, 0.84 * np.pi, 2.8 * np.pi, 1e-4),
        ("shell", 2, 0.936 * 4 / 3 * np.pi, 4.64 * np.pi, 1e-3),
        ("sector", 2, 0.75 * np.pi, 2 + 1.5 * np.pi, 1e-4),
        ("mixed", 2, 0.75 * np.pi, 2 + 3 * np.pi, 2e-4),
        ("mixed_serendipity", 2, 0.75 * np.pi, 2 + 3 * np.pi, 2e-4),
    ],
)
def test_gmsh_files_have_the_size_of_their_geometry(name, order, volume, area, tolerance):
    mesh = read_mesh(MESHES / f"{name}.msh")
    assert mesh.order == order
    assert size(mesh.geometry) == pytest.approx(volume, rel=tolerance)
    assert size(mesh.boundary) == pytest.approx(area, rel=tolerance)
    assert len(np.unique(mesh.cells)) == len(mesh.points)


@pytest.mark.parametrize(
    ("name", "facets", "cells"),
    [
        ("peanut", {"wall": 53}, {"domain": 399}),
        ("ell", {"wall": 38, "notch": 10}, {"domain": 172}),
        ("annulus", {"inner": 14, "outer": 34, "walls": 48}, {"domain": 204}),
        ("shell", {"inner": 68, "outer": 154}, {"domain": 473}),
        ("sector", {"ring": 8, "7": 5}, {"ring": 8, "8": 8}),
        ("mixed", {"floor": 12, "wall": 80}, {"domain": 131, "low": 36}),
        ("mixed_serendipity", {"floor": 12, "wall": 80}, {"domain": 131, "low": 36}),
    ],
)
def test_gmsh_groups_are_whole(name, facets, cells):
    mesh = read_mesh(MESHES / f"{name}.msh")
    assert (counts(mesh.facet_groups), counts(mesh.cell_groups)) == (facets, cells)


@pytest.mark.parametrize("name", ["mixed", "mixed_serendipity"])
def test_groups_follow_the_split(name):
    mesh = read_mesh(MESHES / f"{name}.msh")
    assert size(mesh.geometry[mesh.cell_groups["low"]]) == pytest.approx(0.375 * np.pi, rel=2e-4)
    assert not mesh.points[mesh.facet_groups["floor"], 2].any()


@pytest.mark.parametrize("seed", range(5))
def test_curved_cells_conform_under_any_numbering(write, seed):
    source = meshio.read(MESHES / "mixed_serendipity.msh", "gmsh")
    cells = [(block.type, block.data) for block in source.cells if block.dim == 3]
    mesh = read_mesh(write(*shuffled(source.points, cells, seed)))
    assert size(mesh.geometry) == pytest.approx(0.75 * np.pi, rel=2e-4)
    assert size(mesh.boundary) == pytest.approx(2 + 3 * np.pi, rel=2e-4)


@pytest.mark.parametrize("seed", range(5))
def test_distorted_cells_of_either_orientation_conform(write, seed):
    points, cubes = grid(4)
    inside = (points > 0) & (points < 1)
    points += inside * np.random.default_rng(seed).uniform(-0.06, 0.06, points.shape)
    cubes[::3] = cubes[::3, [4, 5, 6, 7, 0, 1, 2, 3]]
    wedges = cubes[32:, [0, 1, 2, 4, 5, 6, 0, 2, 3, 4, 6, 7]].reshape(-1, 6)
    mesh = read_mesh(
        write(*shuffled(points, [("hexahedron", cubes[:32]), ("wedge", wedges)], seed))
    )
    assert size(mesh.geometry) == pytest.approx(1)
    assert size(mesh.boundary) == pytest.approx(6)
    assert len(mesh.boundary) == 6 * 16 * 2


@pytest.mark.parametrize("order", [1, 2])
def test_a_hexahedron_that_its_first_vertex_cannot_see_is_split_from_its_centre(write, order):
    points = CUBE.copy()
    points[4:, 2] = [0.2, 1, 2.2, 1]  # the plane through the last three passes below vertex 0
    if order == 2:
        ends = [0, 1, 2, 3, 4, 5, 6, 7, 0, 1, 2, 3], [1, 2, 3, 0, 5, 6, 7, 4, 4, 5, 6, 7]
        points = np.vstack([points, points[np.array(ends)].mean(0)])
        points[:, 2] += 0.1 * points[:, 0] ** 2  # a shear, which keeps the volume
    cell = np.arange(len(points))
    cell[[4, 5]] = 5, 4  # so that the top is cut from 5 to 7
    mesh = read_mesh(
        write(points[cell], [("hexahedron" if order == 1 else "hexahedron20", [cell])])
    )
    assert (mesh.order, len(mesh.cells), len(mesh.boundary)) == (order, 12, 12)
    # The top is two flat triangles at the first order, and the warped face itself at the second.
    assert size(mesh.geometry) == pytest.approx(6.4 / 6 if order == 1 else 4.4 / 4)


@pytest.mark.parametrize("seed", range(5))
def test_a_face_is_cut_through_its_reflex_vertex(write, seed):
    points = CUBE.copy()
    points[[2, 6], :2] = 0.2
    mesh = read_mesh(write(*shuffled(points, [("hexahedron", [range(8)])], seed)))
    assert size(mesh.geometry) == pytest.approx(0.2)


@pytest.mark.parametrize(("turn", "kind"), list(product(range(4), ["quad", "quad8"])))
def test_a_dart_is_cut_through_its_reflex_vertex(write, turn, kind):
    dart = np.roll([[0, 0, 0], [1, 0, 0], [0.2, 0.2, 0], [0, 1, 0]], turn, axis=0)
    points = np.vstack([dart, (dart + np.roll(dart, -1, axis=0)) / 2])
    mesh = read_mesh(write(points, [(kind, [range(4 if kind == "quad" else 8)])]))
    assert (mesh.order, len(mesh.points)) == (1, 4)
    assert size(mesh.geometry) == pytest.approx(0.2)


@pytest.mark.parametrize(
    ("kind", "nodes", "volume"),
    [
        ("pixel", [0, 1, 3, 2], 1),
        ("polygon", [0, 8, 1, 2, 3], 1),
        ("quad", [0, 1, 2, 2], 1 / 2),
        ("VTK_LAGRANGE_TRIANGLE", [0, 1, 2], 1 / 2),
        ("pyramid", [0, 1, 2, 3, 6], 1 / 3),
        ("hexahedron", [0, 1, 2, 2, 4, 5, 6, 6], 1 / 2),
    ],
)
def test_single_cells(write, kind, nodes, volume):
    mesh = read_mesh(write([*CUBE, [0.5, 0, 0]], [(kind, [nodes])]))
    assert size(mesh.geometry) == pytest.approx(volume)


def test_voxels(write):
    path = write(CUBE, [("hexahedron", [[0, 1, 3, 2, 4, 5, 7, 6]])], options={"binary": False})
    path.write_text(path.read_text().replace("\n12\n", "\n11\n"))
    assert size(read_mesh(path).geometry) == pytest.approx(1)


def test_lines_are_of_the_first_order_with_points_as_facets(write):
    points = [[x, 2, 0] for x in (0, 1, 3, 0.4, 2)]
    cells = [("line3", [[0, 1, 3], [2, 1, 4]]), ("vertex", [[2]])]
    tags = {"gmsh:physical": [[1, 1], [5]]}
    mesh = read_mesh(write(points, cells, cell_data=tags))
    assert mesh.points.tolist() == [[0], [1], [3]]
    assert mesh.facet_groups["5"].tolist() == [[2]]


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_flatness_does_not_depend_on_units(write, scale):
    points = np.vstack([SQUARE + np.array([0, 0, 7]), [9, 9, 9]])  # the last is unused
    points[2, 2] += 1e-13
    assert read_mesh(write(scale * points, HALVES)).points.shape == (4, 2)
    points[2, 2] += 1e-3
    assert "curved in 3D" in refusal(write(scale * points, HALVES))


def test_unmerged_nodes_stay_a_slit(write):
    mesh = read_mesh(write(SQUARE[[0, 1, 2, 0, 2, 3]], [("triangle", [[0, 1, 2], [3, 4, 5]])]))
    assert (mesh.pieces, len(mesh.boundary)) == (2, 6)


def test_med_families_overlap(tmp_path):
    cells = [*HALVES, ("line", [[0, 1], [1, 3]])]  # the second line is no facet
    source = meshio.Mesh(SQUARE, cells, cell_data={"cell_tags": [[-1, -2], [-3, -3]]})
    source.cell_tags = {-1: ["all"], -2: ["all", "upper"], -3: ["floor"]}
    source.write(tmp_path / "mesh.med")
    mesh = read_mesh(tmp_path / "mesh.med")
    assert counts(mesh.cell_groups) == {"all": 2, "upper": 1}
    assert mesh.facet_groups["floor"].tolist() == [[0, 1]]


def test_abaqus_sets(tmp_path):
    (tmp_path / "mesh.inp").write_text(
        "*NODE\n1,0,0\n2,1,0\n3,1,1\n4,0,1\n5,0.5,0\n*ELEMENT,TYPE=CPS3\n1,1,2,3\n2,1,3,4\n"
        "*ELEMENT,TYPE=T2D3,ELSET=floor\n3,1,5,2\n*ELSET,ELSET=upper\n2\n"
    )
    mesh = read_mesh(tmp_path / "mesh.inp")
    assert {name: rows.tolist() for name, rows in mesh.cell_groups.items()} == {"upper": [1]}
    assert mesh.facet_groups["floor"].tolist() == [[0, 1]]


def test_windows_files_give_the_same_mesh(tmp_path):
    path = tmp_path / "ELL.MSH"
    path.write_text((MESHES / "ell.msh").read_text(), "utf-8-sig", newline="\r\n")
    mesh, original = read_mesh(path), read_mesh(MESHES / "ell.msh")
    assert np.array_equal(mesh.geometry.vertices, original.geometry.vertices)
    assert counts(mesh.facet_groups) == counts(original.facet_groups)


FORMATS = [
    *product(["gmsh22.msh", "gmsh.msh", "ansys.msh", "vtk42.vtk", "ply.ply", "stl.stl"], [0, 1]),
    *product(["vtu.vtu", "medit.mesh", "off.off", "su2.su2", "tecplot.dat", "wkt.wkt"], [None]),
    *product(["nastran.bdf", "netgen.vol", "permas.post", "mdpa.mdpa", "tetgen.node"], [None]),
]


@pytest.mark.parametrize(("name", "binary"), FORMATS)
def test_a_cut_file_is_refused_in_silence_or_is_whole(write, capfd, name, binary):
    options = {"file_format": Path(name).stem} | ({} if binary is None else {"binary": binary})
    solid = name in ("tetgen.node", "su2.su2")
    cells = [("tetra", [[0, 1, 2, 4], [0, 2, 3, 4]])] if solid else HALVES
    path = write(1234 * CUBE[:5], cells, name, options)
    data, whole = path.read_bytes(), read_mesh(path).geometry
    assert size(whole) == pytest.approx(1234**3 / 3 if solid else 1234**2)
    capfd.readouterr()
    for length in {*range(0, len(data), 7), *range(len(data) - 40, len(data))}:
        path.write_bytes(data[:length])
        try:
            assert np.array_equal(read_mesh(path).geometry.vertices, whole.vertices)
        except InputError as error:
            assert str(error).startswith(name)
    assert capfd.readouterr() == ("", "")


def test_what_is_no_mesh_file(tmp_path):
    assert "no such file" in refusal(tmp_path / "missing.msh")
    assert "folder" in refusal(tmp_path)
    assert ".msh" in refusal(MESHES / "ell.geo")
    (tmp_path / "empty.msh").touch()
    assert "is empty" in refusal(tmp_path / "empty.msh")
    for extension in meshio.extension_to_filetypes:
        (path := tmp_path / f"noise{extension}").write_bytes(np.random.default_rng(0).bytes(500))
        refusal(path)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b"$Nodes\n106\n", b"$Nodes\n99999999999\n", "shorter than it declares"),
        (b"$Elements\n220\n", b"$Elements\n219\n", "than it declares"),
        (b"\n1 -1 -1 0\n", b"\n1 nan -1 0\n", "not finite"),
        (b"\n1 -1 -1 0\n", b"\n999999999999 -1 -1 0\n", "node that the file lacks"),
        (b"\n1 1 2 1 1 ", b"\n1 26 2 1 1 ", "order 1 or 2"),
    ],
)
def test_damaged_gmsh_files(edit, old, new, cause):
    assert cause in refusal(edit("ell.msh", old, new))


@pytest.mark.parametrize(
    ("points", "cells", "cause"),
    [
        (SQUARE, [("vertex", [[0]])], "no cells"),
        (SQUARE, [("line", [[0, 1], [1, 2], [2, 3], [3, 0]])], "physical groups"),
        (SQUARE[:, [0, 2, 1]], HALVES, "Rotate"),
        (SQUARE, [("triangle", [[0, 1, 4]])], "node that the file lacks"),
        (SQUARE, [("triangle", [[0, 1, -1]])], "node that the file lacks"),
        ([[0, 0, 0], [0.1, 0.3, 0], [0.3, 0.9, 0]], [("triangle", [[0, 1, 2]])], "zero volume"),
        (SQUARE, [("quad", [[0, 0, 1, 1]])], "zero volume"),
        (SQUARE, [("triangle", [[0, 1, 2], [1, 0, 3]])], "overlap"),
        ([*SQUARE[:3], [0, 2, 0]], [("quad", [[0, 1, 3, 2]])], "overlap"),
        ([[0, 0, 0], [2, 0, 0], [1, 0, 0]], [("line", [[0, 1], [1, 2]])], "overlap"),
        ([*SQUARE, [2, 0, 0]], [*HALVES, ("triangle", [[0, 2, 4]])], "more than two"),
        (
            [*SQUARE, [0.5, 0.6, 0], [1, 0.5, 0], [0.5, 0.5, 0]],
            [("triangle6", [[0, 1, 2, 4, 5, 6]])],
            "folds over",
        ),
        (np.zeros((10, 3)), [("VTK_LAGRANGE_TRIANGLE", [range(10)])], "order 1 or 2"),
    ],
)
def test_unsound_meshes(write, points, cells, cause):
    assert cause in refusal(write(points, cells))
