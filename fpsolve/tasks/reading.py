"""A problem's files, read on one rank, as an equation on a region."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.errors import InputError, place, shorten, suggest
from fpsolve.meshing.boundary import face_groups, place_walls
from fpsolve.meshing.periodic import glue
from fpsolve.meshing.region import Part, Region
from fpsolve.meshing.triangulation import Triangulation
from fpsolve.meshing.voxels import mesh_visited, nearest_nodes
from fpsolve.parallel import Comm, on_root
from fpsolve.problem.domain import Domain, Mesh, Product, periodic_names, require_few_axes
from fpsolve.problem.equation import Equation
from fpsolve.problem.grid import Grid
from fpsolve.problem.problem import Problem
from fpsolve.problem.values import Parameters, is_list

if TYPE_CHECKING:
    from fpsolve.problem.spline import Spline

ROUNDING = 0.02  # of a table's spacing: by so much a typed end may miss its last node
USUAL_PERIODS = (1, np.pi, 2 * np.pi, 180, 360)


def read_problem(problem: Problem, comm: Comm) -> tuple[Equation, Region]:
    problem.read(comm)
    domain = problem.domain
    ends, parts = _read_domain(domain, problem.numbers(), comm)
    mesh = parts[0].mesh if parts and ends is not None and len(parts[0].axes) == len(ends) else None
    if problem.tables and ends is not None and (len(ends) > 3 or (parts and mesh is None)):
        raise InputError(
            f"{next(iter(problem.tables))}: a table needs a box or a mesh of up to three axes. "
            "On a product, give a formula."
        )
    grids = _read_grids(problem, None if ends is None else len(ends), comm)
    if (first := next(iter(grids.values()), None)) is not None:
        variables = problem.names(len(first.axes), first.names)
    else:
        assert ends is not None
        variables = problem.names(len(ends))
    grids = {key: _in_order(grid, variables) for key, grid in grids.items()}
    periodic = _periodic_axes(domain, variables)
    periods = {key: _periods(grid, periodic, ends, key) for key, grid in grids.items()}
    if ends is None:
        key = next(iter(grids))
        ends = _own_box(grids[key], periods[key])
    if grids and mesh is None:  # a table's period counts if the box spans it
        spans = np.isclose(list(periods.values()), np.ptp(ends, axis=1), 1e-4, 0).all(0)
        periodic = tuple(sorted({*periodic, *np.flatnonzero(spans).tolist()}))
    for axis in periodic:
        if np.isinf(ends[axis]).any():
            raise InputError(f"domain.periodic: the ends of {variables[axis]} must be finite.")
    region = Region(ends, None, periodic, tuple(_glued(part, periodic) for part in parts))
    for axes, own in region.parts:
        ends[axes] = Region.of(own, _among(periodic, axes)).ends
    if mesh is not None:
        region = Region(ends, region.parts[0].mesh, periodic)
    splines = {key: _spline(grid, periods[key], region, key) for key, grid in grids.items()}
    for key, grid in grids.items():
        region = _visited(region, grid, periods[key], key, variables)
    return place_walls(problem.equation(variables, splines), region)


def _read_domain(
    domain: Domain, numbers: Parameters, comm: Comm
) -> tuple[Floats | None, list[Part]]:
    """The ends of a box around it, unless a table is to give those; and its meshes."""
    ends, parts = np.empty((0, 2)), []
    read = cache(lambda path: _read_mesh(path, comm))
    for factor in domain.factors if isinstance(domain, Product) else [domain]:
        if isinstance(factor, Mesh):
            mesh = read(Path(factor.path))
            parts.append(Part(list(range(len(ends), len(ends) + mesh.dim)), mesh))
            ends = np.vstack([ends, np.column_stack(mesh.bounds)])
        elif factor.bounds is None:
            return None, []
        else:
            ends = np.vstack([ends, factor.ends(numbers)])
        require_few_axes(len(ends))
    return ends, parts


def _glued(part: Part, periodic: tuple[int, ...]) -> Part:
    return Part(part.axes, glue(part.mesh, _among(periodic, part.axes)))


def _among(periodic: tuple[int, ...], axes: list[int]) -> tuple[int, ...]:
    return tuple(axes.index(axis) for axis in periodic if axis in axes)


def _read_mesh(path: Path, comm: Comm) -> Triangulation:
    from fpsolve.meshing.read import read_mesh  # meshio is slow to import

    try:
        return read_mesh(path, comm)
    except InputError as error:
        raise InputError(f"domain.mesh: {error}") from None


def _read_grids(problem: Problem, dim: int | None, comm: Comm) -> dict[str, Grid]:
    if dim is None and problem.variables is not None and is_list(problem.variables):
        dim = len(problem.variables)

    def read() -> dict[str, Grid]:
        grids: dict[str, Grid] = {}
        for key, table in problem.tables.items():
            grids[key] = table.grid(next((len(grid.axes) for grid in grids.values()), dim), key)
        return grids

    return on_root(comm, read) if problem.tables else {}


def _in_order(grid: Grid, variables: tuple[str, ...]) -> Grid:
    """Columns that are named as the variables are, but in another order, go by their names."""
    names = [name.lower() for name in grid.names or grid.headings or ()]
    wanted = [name.lower() for name in variables]
    if sorted(names) != sorted(wanted) or len(set(names)) < len(names):
        return grid
    order = [names.index(name) for name in wanted]
    periods = tuple(grid.periods[axis] for axis in order) if grid.periods else ()
    return Grid(
        tuple(grid.axes[axis] for axis in order), grid.values.transpose(order), None, periods
    )


def _periodic_axes(domain: Domain, variables: tuple[str, ...]) -> tuple[int, ...]:
    names = periodic_names(domain.periodic)
    for name in names:
        if name not in variables:
            raise InputError(
                f'domain.periodic: "{shorten(name)}" is not a variable. {suggest(name, variables)}'
            )
    return tuple(sorted({variables.index(name) for name in names}))


def _periods(grid: Grid, periodic: tuple[int, ...], ends: Floats | None, key: str) -> Floats:
    """A table's own: from its header, or from its nodes, whose last may repeat the first."""
    periods = np.array(
        [each[1] - each[0] if each else 0.0 for each in grid.periods or [None] * len(grid.axes)]
    )
    for axis in periodic:
        nodes = grid.axes[axis]
        width = None if ends is None else float(np.ptp(ends[axis]))
        span, gap = nodes[-1] - nodes[0], max(nodes[1] - nodes[0], nodes[-1] - nodes[-2])
        first, last = (grid.values.take(rows, axis) for rows in ([0, 1], [-1, -2]))
        noise = 1e-4 * np.ptp(grid.values[np.isfinite(grid.values)])
        alike = np.moveaxis(np.isclose(first, last, 0, noise), axis, 0)
        repeats, mirrored = alike.reshape(2, -1).all(1)
        usual = [p for p in (span, span + gap) if np.isclose(p, USUAL_PERIODS, 1e-4, 0).any()]
        period = width or periods[axis] or (usual or [span if repeats else span + gap])[0]
        if not (width or periods[axis] or usual) and repeats and mirrored:
            raise InputError(
                f"{key}: along axis {axis + 1} the period may be {span:.6g}, with the last node "
                f"repeating the first, or {span + gap:.6g}. Give domain.box."
            )
        closes = abs(period - span) <= ROUNDING * gap
        fits = repeats if closes else span < period <= span + (1 + ROUNDING) * gap
        if not fits or not np.isclose(periods[axis] or period, period, 1e-4, 0):
            fault = "its values differ at the two ends" if closes else f"its nodes span {span:.6g}"
            raise InputError(
                f"{key}: the table does not have the period {period:.6g} along axis {axis + 1}: "
                f"{fault}. Change the box or domain.periodic."
            )
        periods[axis] = period
    return periods


def _own_box(grid: Grid, periods: Floats) -> Floats:
    ends = np.array([[nodes[0], nodes[-1]] for nodes in grid.axes])
    for axis in np.flatnonzero(periods):
        header = grid.periods[axis] if grid.periods else None
        ends[axis] = header or ends[axis, 0] + np.array([0, periods[axis]])
    return ends


def _one_period(grid: Grid, periods: Floats) -> Grid:
    """Without a last node that repeats the first."""
    for axis, (nodes, period) in enumerate(zip(grid.axes, periods.tolist(), strict=True)):
        if period and nodes[0] + period - nodes[-1] <= ROUNDING * np.diff(nodes).max():
            axes = (*grid.axes[:axis], nodes[:-1], *grid.axes[axis + 1 :])
            grid = replace(grid, axes=axes, values=np.delete(grid.values, -1, axis))
    return grid


def _spline(grid: Grid, periods: Floats, region: Region, key: str) -> "Spline":
    from fpsolve.problem.spline import Spline  # SciPy's interpolation is slow to import

    reached = region.ends
    if region.mesh is not None:
        reached = np.column_stack([region.mesh.points.min(0), region.mesh.points.max(0)])
    for axis, (nodes, (lower, upper)) in enumerate(zip(grid.axes, reached, strict=True)):
        # Half a spacing more is the outer half of a histogram's last bin.
        first, last = nodes[[0, -1]] + (0.5 + ROUNDING) * (nodes[[0, -1]] - nodes[[1, -2]])
        most = 100 * periods[axis]
        if not (upper - lower < most if most else first <= lower and upper <= last):
            raise InputError(
                f"{key}: along axis {axis + 1} the table runs from {nodes[0]:.6g} to "
                f"{nodes[-1]:.6g}, and the domain from {lower:.6g} to {upper:.6g}. Keep the domain "
                "within the table, or leave it out."
            )
    grid = _one_period(grid, periods)
    return Spline(grid.axes, grid.values, periods, region.ends, key)


def _visited(
    region: Region, grid: Grid, periods: Floats, key: str, variables: tuple[str, ...]
) -> Region:
    """Without the ground that an energy of inf forbids."""
    grid = _one_period(grid, periods)
    if (known := np.isfinite(grid.values)).all():
        return region
    if region.mesh is None and key == "equation.energy":
        mesh = mesh_visited(grid.axes, known, periods, region.ends, region.periodic)
        groups = face_groups(mesh, region.ends, variables)
        return replace(region, mesh=replace(mesh, facet_groups=groups))
    points = region.scatter(100_000)
    indices = map(nearest_nodes, grid.axes, periods.tolist(), points.T)
    if not (allowed := known[tuple(indices)]).all():
        raise InputError(
            f"{key}: the table is inf at {place(points[allowed.argmin()])}, inside the domain. "
            "Only an energy on a box may have forbidden ground."
        )
    return region
