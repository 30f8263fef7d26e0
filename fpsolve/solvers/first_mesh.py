"""The degree and the mesh to begin with."""

import math

import numpy as np

from fpsolve.arrays import Floats, Ints
from fpsolve.meshing.cells import edges
from fpsolve.meshing.cut import Cut
from fpsolve.meshing.guide import Guide
from fpsolve.meshing.refinement import refine
from fpsolve.meshing.sharing import balanced
from fpsolve.meshing.triangulation import Triangulation
from fpsolve.spaces.size import unknowns

CHEAP_UNKNOWNS = {1: 20_000, 2: 60_000, 3: 40_000}  # a second or two
FIRST_GRID = {1: 64, 2: 200, 3: 150}  # the most boxes
MOST_GUIDE_POINTS = 6000
# On the size of the cells. In a plane, some spare ones cost less than the round that they save.
MARGIN = {1: 1.0, 2: 0.65, 3: 1.0}
MOST_PASSES = 40


def preferred_degree(dim: int, tolerance: float) -> int:
    """For a smooth density, the quickest degree rises with the digits that are wanted.

    This is the lower of the two degrees that are compared.
    """
    digits = -math.log10(tolerance)
    quickest = {1: 4 + digits, 2: 2.5 + digits, 3: 3.4 + 0.6 * digits}[dim]
    return int(np.clip(round(quickest), 4, {1: 11, 2: 9, 3: 8}[dim]))


def affordable_degree(dim: int, tolerance: float, cells: float) -> int:
    degrees = range(2, preferred_degree(dim, tolerance) + 1)
    return max([1, *(p for p in degrees if unknowns(dim, cells, p) <= CHEAP_UNKNOWNS[dim])])


def path_tolerance(tolerance: float) -> float:
    """For the density between output times: its error reaches those at about the second power."""
    return max(tolerance, 0.3 * math.sqrt(tolerance))


def longest_edge(dim: int, degree: int, tolerance: float) -> float:
    """In standard deviations, for a Gaussian to be approximated to about the tolerance."""
    order = degree + 1
    width = 4 * (tolerance * math.sqrt(math.factorial(order)) / 2) ** (1 / order)
    return width * {1: 1.0, 2: 2.0, 3: 2.8}[dim]


def grid_counts(cut: Cut, guide: Guide, degree: int, tolerance: float) -> list[int]:
    """A grid of round cells that some halvings would bring to the size that is wanted."""
    dim = len(cut.ends)
    fineness = np.sqrt(np.diag(cut.axes @ guide.metric @ cut.axes.T))
    edge = MARGIN[dim] * longest_edge(dim, degree, tolerance)
    counts = cut.widths * fineness * math.sqrt(dim) / edge
    counts = np.nan_to_num(counts, nan=1, posinf=1)
    while np.maximum(counts, 2).prod() > FIRST_GRID[dim]:
        counts /= 2
    return np.maximum(counts.round(), 2).astype(int).tolist()


def refine_around(
    mesh: Triangulation,
    guide: Guide,
    degree: int,
    tolerance: float,
    most_cells: float,
    margin: float = 1.0,
) -> Triangulation:
    """Refine until the cells that hold the guide's points are small enough for their detail."""
    some = guide.thinned(MOST_GUIDE_POINTS)
    limits = [longest_edge(mesh.dim, degree, t) for t in (tolerance, path_tolerance(tolerance))]
    limit = margin * np.where(some.reported, *limits)
    for _ in range(MOST_PASSES if mesh.cell_count < most_cells else 0):
        cells, longest = edges_at(mesh, some.points, some.precisions)
        excess = longest / limit
        wanted = np.clip(mesh.dim * np.log2(np.maximum(excess, 1e-3)), 0, mesh.dim).round()
        levels = np.zeros(len(mesh.cells), np.int64)
        np.maximum.at(levels, cells[cells >= 0], wanted[cells >= 0].astype(np.int64))
        finer = refine(mesh, levels, guide.metric)[0]
        if finer is mesh or finer.cell_count > most_cells:
            break
        mesh = balanced(finer)
    return mesh


def edges_at(mesh: Triangulation, points: Floats, precisions: Floats) -> tuple[Ints, Floats]:
    """Each point's cell on this rank, and its longest edge in standard deviations; else zero."""
    cells, longest = mesh.find(points), np.zeros(len(points))
    here = cells >= 0
    ends = mesh.geometry.vertices[cells[here]][:, edges(mesh.dim)]
    sides = ends[:, :, 1] - ends[:, :, 0]
    longest[here] = np.sqrt(np.abs(np.vecdot(sides @ precisions[here], sides)).max(1))
    return cells, np.nan_to_num(longest, nan=0)
