"""What ParaView gets: a series for each view of the densities, of the particles, and of events."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.output import cell_grids
from fpsolve.output.cell_grids import LagrangeGrid
from fpsolve.output.folder import Folder
from fpsolve.output.results import Event, Frame, Results
from fpsolve.output.vtk import Piece, TimeSeries
from fpsolve.parallel import Comm
from fpsolve.spaces.mesh_space import MeshSpace
from fpsolve.spaces.product.field import ProductField
from fpsolve.spaces.product.hexahedra import Hexahedra
from fpsolve.spaces.product.space import ProductSpace
from fpsolve.spaces.space import Space
from fpsolve.tasks.marginals import Marginals
from fpsolve.tasks.pictures import plane_values

type Views = Iterator[tuple[str, Piece]]  # each with its series' name; the main one comes first


def write_paraview(results: Results, folder: Folder, comm: Comm) -> None:
    """Collective. `density.pvd` is the main view of the first task."""
    grids, tasks = _Grids(comm), list[list[tuple[float, Views]]]()
    if results.transient:
        tasks.append([(frame.time or 0.0, grids.of_frame(frame)) for frame in results.transient])
    if results.steady:
        views = grids.of_frame(results.steady)
        tasks.append(
            [(0.0, ((f"steady_{name}".removesuffix("_density"), piece) for name, piece in views))]
        )
    tasks += [[(0.0, grids.of_event(name, event))] for name, event in results.events.items()]
    if results.exits:
        times, places, fates = results.exits.sample
        piece = grids.on_root(cell_grids.points(places, {"time": times, "wall": fates}))
        tasks.append([(0.0, iter([("exits", piece)]))])
    series: dict[str, TimeSeries] = {}
    for time, views in (frame for task in tasks for frame in task):
        for name, piece in views:
            series.setdefault(name, TimeSeries(folder, name, comm)).add(time, piece)
    for each in series.values():
        each.publish()
    if series and "density" not in series:
        next(iter(series.values())).publish("density")


class _Grids:
    def __init__(self, comm: Comm) -> None:
        self._comm, self._lagrange, self._hexahedra = comm, cache(LagrangeGrid), cache(Hexahedra)

    def on_root(self, piece: Piece) -> Piece:
        """For one that every rank has whole."""
        return piece if self._comm.rank == 0 else piece.emptied()

    def of_frame(self, frame: Frame) -> Views:
        density, kept = frame.density, frame.particles
        space = density and density.space
        if isinstance(space, MeshSpace) and density:
            yield "density", self._lagrange(space).piece(density)
            if kept and kept.histogram:
                yield "histogram", cell_grids.histogram(kept.histogram.binned[0])
        else:
            solid = isinstance(space, ProductSpace) and not space.region.is_product
            if density and isinstance(space, ProductSpace) and solid:
                yield "density", cell_grids.hexahedra(self._hexahedra(space), density)
            elif density and isinstance(space, ProductSpace):
                yield from self._factors(space, frame)
            yield from self._marginals(frame, solid)
        if kept:
            living = np.flatnonzero(np.isfinite(kept.sample).all(1))
            data = {"particle": living.astype(float)}
            yield "particles", self.on_root(cell_grids.points(kept.sample[living], data))

    def of_event(self, name: str, event: Event) -> Views:
        found, space = event.found, event.found.space
        if isinstance(space, MeshSpace):
            grid = self._lagrange(space)
            yield name, grid.sampled(found.arrays_at(grid.nodes))
            return
        assert isinstance(space, ProductSpace)
        window, dim = np.column_stack(space.bounds), space.equation.dim
        for first in range(0, dim, 2):
            axes = (first, first + 1) if first + 1 < dim else (first - 1, first)
            data = found.arrays(lambda field, axes=axes: plane_values(field, axes))  # type: ignore[misc]
            piece = self.on_root(cell_grids.voxels(window[list(axes)], data))
            yield name + f"_{_numbers(axes)}" * bool(first), piece
        for number, n in enumerate(_meshes(space), 1):
            grid = self._lagrange(space.factors[n].space)
            data = found.arrays(lambda f, n=n, at=grid.nodes: f.on_factor(n).in_cells(at))  # type: ignore[misc]
            yield f"{name}_mesh_{number}", self.on_root(grid.sampled(data))

    def _factors(self, space: ProductSpace, frame: Frame) -> Views:
        assert frame.density is not None
        field, histogram = (
            ProductField(space, frame.density.vector),
            frame.particles and frame.particles.histogram,
        )
        for number, n in enumerate(_meshes(space), 1):
            grid = self._lagrange(space.factors[n].space)
            values = np.maximum(field.on_factor(n).in_cells(grid.nodes), 0)
            yield f"mesh_{number}", self.on_root(grid.sampled({"density": values}))
            if histogram:
                piece = cell_grids.histogram(histogram.binned[n])
                yield f"histogram_mesh_{number}", self.on_root(piece)

    def _marginals(self, frame: Frame, solid: bool) -> Views:
        """Of a `solid` 3D box, ParaView can make them itself, and only the histogram is new."""
        pictures = {
            "density": frame.picture,
            "histogram": frame.particles and frame.particles.picture,
        }
        found = {name: each for name, each in pictures.items() if isinstance(each, Marginals)}
        if solid and len(found) < 2:
            return
        first = next(iter(found.values()))
        for axes in sorted(first.grids, key=len, reverse=True)[: 1 if solid else None]:
            data: dict[str, Floats] = {
                n: np.maximum(each.grids[axes], 0) for n, each in found.items()
            }
            if len(data) == 2:
                data["difference"] = data["histogram"] - data["density"]
            piece = self.on_root(cell_grids.voxels(first.window[list(axes)], data))
            yield "histogram" if solid else f"marginal_{_numbers(axes)}", piece


def _meshes(space: Space) -> list[int]:
    """The factors that the user gave as meshes."""
    assert isinstance(space, ProductSpace)
    return [space.owners[part.axes[0]] for part in space.region.parts]


def _numbers(axes: tuple[int, ...]) -> str:
    return "_".join(str(axis + 1) for axis in axes)
