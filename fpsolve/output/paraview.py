"""What ParaView gets: a series for each view of the densities, of the particles, and of events."""

from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.output import cell_grids
from fpsolve.output.cell_grids import LagrangeGrid
from fpsolve.output.folder import Folder
from fpsolve.output.results import Event, Frame, Results
from fpsolve.output.vtk import Piece, TimeSeries
from fpsolve.parallel import Comm, on_root
from fpsolve.spaces.mesh_space import MeshSpace
from fpsolve.spaces.product.field import ProductField
from fpsolve.spaces.product.hexahedra import Hexahedra
from fpsolve.spaces.product.space import ProductSpace
from fpsolve.tasks.marginals import Marginals
from fpsolve.tasks.pictures import plane_values

# Each with its series' name, and the main one first. A piece is made only if its file is missing.
type Views = Iterator[tuple[str, Callable[[], Piece]]]


def write_paraview(results: Results, folder: Folder, comm: Comm) -> None:
    """Collective. `density.pvd` is the main view of the first task."""
    grids = _Grids(comm, results.has_particles)
    frames = [(frame.time or 0.0, grids.of_frame(frame)) for frame in results.transient]
    if results.steady:
        views = grids.of_frame(results.steady)
        named = ((f"steady_{name}".removesuffix("_density"), make) for name, make in views)
        frames.append((0.0, named))
    frames += [(0.0, grids.of_event(name, event)) for name, event in results.events.items()]
    if results.exits:
        times, places, fates = results.exits.sample
        piece = grids.on_root(cell_grids.points, places, {"time": times, "wall": fates})
        frames.append((0.0, iter([("exits", piece)])))
    written = on_root(comm, folder.frames)
    series: dict[str, TimeSeries] = {}
    for time, views in frames:
        for name, make in views:
            series.setdefault(name, TimeSeries(folder, name, written, comm)).add(time, make)
    for each in series.values():
        each.publish()
    if series and "density" not in series:
        next(iter(series.values())).publish("density")


class _Grids:
    def __init__(self, comm: Comm, has_particles: bool) -> None:
        self._comm, self._has_particles = comm, has_particles
        self._lagrange, self._hexahedra = cache(LagrangeGrid), cache(Hexahedra)

    def on_root(self, make: Callable[..., Piece], *given: object) -> Callable[[], Piece]:
        """For one that every rank has whole."""
        return lambda: make(*given) if self._comm.rank == 0 else make(*given).emptied()

    def of_frame(self, frame: Frame) -> Views:
        density, kept = frame.density, frame.particles
        space = density and density.space
        if isinstance(space, MeshSpace) and density:
            yield "density", lambda: self._lagrange(space).piece(density)
            if kept and kept.histogram:
                yield "histogram", partial(cell_grids.histogram, kept.histogram.binned[0])
        else:
            solid = isinstance(space, ProductSpace) and not space.region.is_product
            if density and isinstance(space, ProductSpace) and solid:
                yield "density", lambda: cell_grids.hexahedra(self._hexahedra(space), density)
            elif density and isinstance(space, ProductSpace):
                yield from self._factors(space, frame)
            if kept or not self._has_particles:  # their histograms go in the same files
                yield from self._marginals(frame, solid)
        if kept:
            living = np.flatnonzero(np.isfinite(kept.sample).all(1))
            data = {"particle": living.astype(float)}
            yield "particles", self.on_root(cell_grids.points, kept.sample[living], data)

    def of_event(self, name: str, event: Event) -> Views:
        found, space = event.found, event.found.space
        if isinstance(space, MeshSpace):
            yield name, lambda: (grid := self._lagrange(space)).sampled(found.arrays_at(grid.nodes))
            return
        assert isinstance(space, ProductSpace)
        window, dim = np.column_stack(space.bounds), space.equation.dim

        def plane(axes: tuple[int, int]) -> Piece:
            data = found.arrays(lambda field: plane_values(field, axes))
            return cell_grids.voxels(window[list(axes)], data)

        def on_factor(n: int) -> Piece:
            grid = self._lagrange(space.factors[n].space)
            return grid.sampled(found.arrays(lambda field: field.on_factor(n).in_cells(grid.nodes)))

        for first in range(0, dim, 2):
            axes = (first, first + 1) if first + 1 < dim else (first - 1, first)
            yield f"{name}_{_numbers(axes)}" if first else name, self.on_root(plane, axes)
        for number, n in enumerate(_meshes(space), 1):
            yield f"{name}_mesh_{number}", self.on_root(on_factor, n)

    def _factors(self, space: ProductSpace, frame: Frame) -> Views:
        density, histogram = frame.density, frame.particles and frame.particles.histogram

        def marginal(n: int) -> Piece:
            assert density is not None
            grid = self._lagrange(space.factors[n].space)
            values = ProductField(space, density.vector).on_factor(n).in_cells(grid.nodes)
            return grid.sampled({"density": np.maximum(values, 0)})

        for number, n in enumerate(_meshes(space), 1):
            yield f"mesh_{number}", self.on_root(marginal, n)
            if histogram:
                piece = self.on_root(cell_grids.histogram, histogram.binned[n])
                yield f"histogram_mesh_{number}", piece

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
            piece = self.on_root(cell_grids.voxels, first.window[list(axes)], data)
            yield "histogram" if solid else f"marginal_{_numbers(axes)}", piece


def _meshes(space: ProductSpace) -> list[int]:
    """The factors that the user gave as meshes."""
    return [space.owners[part.axes[0]] for part in space.region.parts]


def _numbers(axes: tuple[int, ...]) -> str:
    return "_".join(str(axis + 1) for axis in axes)
