"""The domain's walls, in the form that the step kernel needs."""

from typing import NamedTuple

import numpy as np

from fpsolve.arrays import Bools, Floats, Ints
from fpsolve.meshing.boundary import box_label, mesh_labels
from fpsolve.meshing.buckets import Buckets, fill_buckets, grid_shape, in_three_dimensions
from fpsolve.meshing.cells import Cells, subdivision
from fpsolve.meshing.region import Region
from fpsolve.meshing.triangulation import Triangulation
from fpsolve.particles.sheets import MIXED, REFLECTS, Sheets, no_sheets, survey_sheets
from fpsolve.problem.conventions import cholesky
from fpsolve.problem.equation import Equation
from fpsolve.problem.formula import Formula, Stack
from fpsolve.problem.landscape import slopes_of

GAP = 2e-4  # the most that a flat piece strays from its curved facet, relative to the facet's size
MOST_FLAT_PIECES = 200_000
BUCKETS = {1: 1024, 2: 256**2, 3: 64**3}
RAY_BUCKETS = 8  # for each facet, at most
WRAPS = -3  # the label of a facet at a periodic end


class Walls(NamedTuple):
    """A box has only `lower` and `upper`, which may be infinite; for a mesh they bound it.

    A label is the number of one of the equation's exits, or else REFLECTS, MIXED or WRAPS.
    """

    lower: Floats
    upper: Floats
    periods: Floats
    labels: Ints  # of each facet, or of each face of a box: x_min, x_max, y_min...
    # For each flat facet: a vertex, the outward normal, and the two dual vectors of its edges.
    facets: Floats
    buckets: Buckets
    sheets: Sheets


class Parts(NamedTuple):
    """The meshes of a product. Those with the same walls share them."""

    # For each: its first axis, the one after its last, its walls, and the row of the coefficients
    # at which those of `part_coefficients` begin.
    places: Ints
    walls: tuple[Walls, ...]
    coupled: bool  # whether the noise of any is correlated with that of another axis


def make_walls(equation: Equation, region: Region) -> Walls:
    """Of a product, those of its box."""
    counted = region.boxed[:, None] | (not region.parts)
    lower, upper = np.where(counted, region.ends, [-np.inf, np.inf]).T.copy()
    if (mesh := region.mesh) is not None:
        exits = [
            equation.exits.index(w) if w in equation.exits else REFLECTS for w in equation.walls
        ]
        labels = np.array([*exits, REFLECTS])[mesh_labels(equation, mesh)]
        return Walls(lower, upper, region.periods, *_mesh_tables(mesh, labels))
    labels, nothing = np.full(2 * region.dim, REFLECTS), np.zeros(0, np.int64)
    for axis, end in region.faces if equation.exits else ():
        label = box_label(equation, region, (axis, end)).constant
        labels[2 * axis + end] = MIXED if label is None else label
    buckets = Buckets(np.zeros(3), np.zeros(3), nothing, nothing, nothing)
    return Walls(lower, upper, region.periods, labels, np.zeros((0, 12)), buckets, no_sheets())


def make_parts(equation: Equation, region: Region, filler: Walls) -> Parts:
    """The step is compiled anew for each length of `walls`, so a `filler` makes most of them 3."""
    row, places = region.dim**2 + region.dim + 1, []
    known: dict[object, tuple[int, Walls]] = {}
    coupled = _coupled(equation, region)
    for axes, mesh in region.parts:
        own = region.along(axes)
        key = id(mesh.points), own.periodic, mesh_labels(equation, mesh).tobytes()
        if key not in known:
            known[key] = len(known), make_walls(equation, Region(own.ends, mesh, own.periodic))
        places.append([axes[0], axes[-1] + 1, known[key][0], row])
        row += len(axes) * (len(axes) + (region.dim if coupled else 0))
    walls = [each for _, each in known.values()] + [filler] * (3 - len(known))
    return Parts(np.array(places, np.int64).reshape(-1, 4), tuple(walls), coupled)


def part_coefficients(equation: Equation, region: Region) -> list[Formula]:
    """For each part: L for its own 2 D; then, if coupled, how each axis follows a push on it."""
    d, found = equation.diffusion, list[Formula]()
    for axes, _ in region.parts:
        own = Stack(tuple(d[i, j].transformed("2*a") for i in axes for j in axes), (len(axes),) * 2)
        found += cholesky(own)
        for other in range(region.dim if _coupled(equation, region) else 0):
            row = [d[other, j].transformed("0" if other in axes else "-2*a") for j in axes]
            apart = all(each.constant == 0 for each in row)
            found += row if apart else slopes_of(Stack.of(row), own)
    return found


def _coupled(equation: Equation, region: Region) -> bool:
    return any(
        equation.diffusion[i, j].constant != 0
        for axes, _ in region.parts
        for i in axes
        for j in set(range(region.dim)) - set(axes)
    )


def _mesh_tables(mesh: Triangulation, labels: Ints) -> tuple[Ints, Floats, Buckets, Sheets]:
    if mesh.twins is not None:
        apart = Triangulation(mesh.points, mesh.cells)
        rows = mesh.on_boundary(apart.boundary_vertices)
        mesh, labels = apart, np.append(labels, WRAPS)[rows]
    facets, sources = _flatten(mesh.boundary)
    lower, upper = mesh.bounds
    buckets = coarse = _sort_into_buckets(facets, BUCKETS[mesh.dim], upper - lower)
    if 4 * RAY_BUCKETS * len(facets) < BUCKETS[mesh.dim]:  # a ray pays for each that it passes
        coarse = _sort_into_buckets(facets, RAY_BUCKETS * len(facets), upper - lower)
    spans = in_three_dimensions(facets.spans)
    table = np.zeros((len(facets), 4, 3))
    table[:, 0] = in_three_dimensions(facets.vertices[:, 0])
    if mesh.dim == 1:
        table[:, 1, :1] = mesh.normals
    else:
        table[:, 1] = np.cross(spans[:, 0], spans[:, 1] if mesh.dim == 3 else [0.0, 0.0, 1.0])
        table[:, 2 : mesh.dim + 1] = np.linalg.solve(spans @ spans.swapaxes(1, 2), spans)
    table[:, 1] /= np.linalg.norm(table[:, 1], axis=1, keepdims=True)
    labels, vertices = labels[sources], in_three_dimensions(facets.vertices)
    sheets = survey_sheets(mesh, buckets, vertices, table[:, 1], labels, labels == WRAPS)
    return labels, table.reshape(-1, 12), coarse, sheets


def _flatten(facets: Cells) -> tuple[Cells, Ints]:
    """Cut every curved facet into the same number of flat pieces, so that no cracks open.

    Also returns the facet that each piece comes from.
    """
    curved, numbers = facets[facets.curved], np.arange(len(facets))
    if curved.bulges is None or not len(curved):
        return Cells(facets.vertices), numbers
    bulges, spans = (np.linalg.norm(each, axis=2).max(1) for each in (curved.bulges, curved.spans))
    affordable = max(4, (MOST_FLAT_PIECES / len(curved)) ** (1 / facets.dim))
    parts = int(min(np.ceil(np.sqrt((bulges / spans).max() / GAP)), affordable))
    pieces = _cut(curved, parts)
    edges = np.diff(subdivision(facets.dim, parts), axis=1)
    turned = np.tile(np.linalg.det(edges) < 0, len(curved))
    pieces[turned, :2] = pieces[turned, 1::-1]
    sources = np.append(numbers[~facets.curved], numbers[facets.curved].repeat(parts**facets.dim))
    return Cells(np.concatenate([facets.vertices[~facets.curved], pieces])), sources


def _cut(facets: Cells, parts: int) -> Floats:
    reference = subdivision(facets.dim, parts).reshape(-1, facets.dim)
    return facets.points(reference).reshape(-1, *facets.vertices.shape[1:])


def _sort_into_buckets(facets: Cells, about: int, extent: Floats) -> Buckets:
    """List facets by the boxes of bucket-sized pieces: a slanted one's own box is loose."""
    counts = grid_shape(extent, about)
    width = extent / counts
    size = (np.ptp(facets.vertices, axis=1) / width).max(1)
    parts = 2 ** np.ceil(np.log2(np.maximum(size, 1))).astype(np.int64)
    pieces, owners = [], []
    for count in np.unique(parts).tolist():
        chosen = np.flatnonzero(parts == count)
        pieces.append(_cut(facets[chosen], count) if count > 1 else facets.vertices[chosen])
        owners.append(chosen.repeat(count**facets.dim))
    vertices = np.concatenate(pieces)
    buckets = fill_buckets(vertices.min(1), vertices.max(1), counts, 1e-3 * width)
    each = np.arange(len(buckets.starts))
    bucket = each[:-1].repeat(np.diff(buckets.starts))
    pairs = np.unique(bucket * len(facets) + np.concatenate(owners)[buckets.items])
    return buckets._replace(
        starts=np.searchsorted(pairs, each * len(facets)), items=pairs % len(facets)
    )


def near_wall(points: Floats, walls: Walls) -> Bools:
    """Which points are not known to lie inside a mesh."""
    origin, density, shape = walls.sheets.grid
    position = (in_three_dimensions(points) - origin) * density
    buckets = np.ravel_multi_index(position.astype(np.int64).T, shape.astype(np.int64), "clip")
    return walls.sheets.reach[buckets] <= 0
