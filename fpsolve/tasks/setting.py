"""A problem with its domain read and its input checked, as both methods need it."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np
from mpi4py import MPI

from fpsolve.arrays import Floats
from fpsolve.errors import InputError, place
from fpsolve.meshing.cut import Cut, tail_reach
from fpsolve.meshing.guide import Guide
from fpsolve.meshing.region import Region
from fpsolve.meshing.triangulation import Triangulation
from fpsolve.parallel import Comm, on_root
from fpsolve.particles import cloud, pilot
from fpsolve.particles.start import (
    Sampler,
    density_sampler,
    normal_sampler,
    plain_uniforms,
    point_sampler,
)
from fpsolve.problem.continuity import require_continuous
from fpsolve.problem.domain import Box
from fpsolve.problem.formula import Formula
from fpsolve.problem.initial import NO_MASS, Normal, require_density
from fpsolve.problem.problem import Equation, Problem, Start
from fpsolve.problem.values import Number, vector
from fpsolve.tasks.support import Support

SAMPLES = 2000
MOST_FRAMES = 100_000

_regions: WeakKeyDictionary[Problem, Region] = WeakKeyDictionary()


class Setting:
    """Every rank holds the same one, and only making it is collective."""

    def __init__(self, problem: Problem, comm: Comm | None) -> None:
        if not isinstance(problem, Problem):
            raise InputError(f"problem: expected a Problem, not a {type(problem).__name__}.")
        self.problem, self.comm = problem, MPI.COMM_WORLD if comm is None else comm
        known = all(self.comm.allgather(problem in _regions))
        self.region = _regions[problem] if known else _read_region(problem, self.comm)
        self.equation = problem.equation(self.region.dim)
        if not known and self.region.bounded:
            require_sound(self.equation, self.region)
        _regions[problem] = self.region

    def times(self, times: object) -> Floats:
        key = "transient.times"
        values = vector(times, None, key, self.equation.parameters)
        if not 1 <= len(values) <= MOST_FRAMES:
            raise InputError(f"{key}: expected 1 to {MOST_FRAMES:,} times, not {len(values):,}.")
        if values[0] < 0 or (np.diff(values) <= 0).any():
            raise InputError(f"{key}: they must rise, with none twice and none below zero.")
        if values[0] == 0 and not isinstance(self.start, Formula):
            raise InputError(f"{key}: a point mass has no density at time 0. Begin later.")
        return values

    def observables(self, formulas: Mapping[str, Number] | None) -> dict[str, Formula]:
        if not isinstance(formulas or {}, Mapping):
            raise InputError('output.observables: expected names and formulas, as in {"a": "x^2"}.')
        parsed = {
            name: self.equation.formula(text, f"output.observables.{name}")
            for name, text in (formulas or {}).items()
        }
        for formula in parsed.values() if self.region.bounded else ():
            formula.require_finite(formula(self._samples), self._samples)
        return parsed

    @cached_property
    def start(self) -> Start:
        start = self.problem.start(self.equation)
        if isinstance(start, Formula):
            if self.region.bounded and not isinstance(start, Normal):
                require_density(start, self._samples)
            return start
        point, default = self.region.snap(start[None])[0], self.problem.initial is None
        subject = (
            f"initial: {'the default start, ' * default}the point {place(start)}{',' * default}"
        )
        if not self.region.contains(point[None])[0]:
            raise InputError(f"{subject} is outside the domain. Give a point inside, or a density.")
        energy = self.equation.energy
        if not np.isfinite([energy(point), *energy.gradient(point)]).all():
            raise InputError(f"{subject} is where the energy is singular. Move it a little.")
        return point

    @cached_property
    def sampler(self) -> Sampler:
        start, region = self.start, self.region
        if not isinstance(start, Formula):
            return point_sampler(start)
        if isinstance(start, Normal) and (direct := normal_sampler(start, region)):
            return direct
        if region.bounded:
            return density_sampler(
                start, (region.mesh or Cut.whole(region.ends).mesh([4] * region.dim)).geometry
            )
        if self._start_support is None:
            raise InputError(
                f"{NO_MASS} On an infinite box, it needs a finite integral, near the origin."
            )
        return density_sampler(start, self._start_support.mesh.geometry)

    def guides(self, times: Floats) -> list[tuple[Floats, Guide]]:
        """Groups of times that one mesh can serve, each with its guide."""
        starts = self.sampler(np.arange(cloud.COUNT), plain_uniforms())
        return pilot.follow(self.equation, self.region, starts, times)

    def domain(self, guide: Guide | None, tolerance: float, free: bool) -> Triangulation | Cut:
        """What the finite elements of a transient are made on; `free` if no grid was asked for."""
        region = self.region
        if region.mesh is not None:
            return region.mesh
        start = self.start
        # Only in 3D do the cells that fill an empty part of a finite box cost much.
        shrink = region.dim == 3 and free and isinstance(start, Normal | np.ndarray)
        if guide is None or (region.bounded and not shrink):
            return Cut.whole(region.ends)
        cut = Cut.around(guide, region.ends, tolerance, free, shrink)
        # The start's own tails reach beyond the pilots.
        if isinstance(start, Normal):
            across = np.linalg.inv(cut.axes).T @ start.factor
            reach = across / np.linalg.norm(across, axis=1)[:, None] @ start.factor.T
            cut = cut.including(start.mean + tail_reach(tolerance) * np.vstack([reach, -reach]))
        elif isinstance(start, Formula) and self._start_support is not None:
            cut = cut.including(self._start_support.mesh.points)
        if not region.bounded:
            require_sound(self.equation, cut.region())
        return cut

    def support(self, tolerance: float, may_turn: bool = True) -> Support | None:
        """Where the Gibbs density lives, or None if there is none."""
        if self.region.mesh is not None and self.region.mesh.pieces > 1:
            return None
        return Support.find(self.equation, self.region, tolerance, may_turn, require_sound)

    @cached_property
    def _start_support(self) -> Support | None:
        assert isinstance(self.start, Formula)
        as_energy = replace(
            self.equation, energy=self.start.transformed("-log(max(a, 0))"), diffusion=1.0
        )
        return Support.find(as_energy, self.region, 1e-7, may_turn=False)

    @cached_property
    def _samples(self) -> Floats:
        return self.region.scatter(SAMPLES)


def require_sound(equation: Equation, region: Region) -> None:
    """Refuse an energy that is not finite and continuous inside a bounded region."""
    samples, energy = region.scatter(SAMPLES), equation.energy
    energy.require_finite(energy(samples), samples)
    equation.drift(samples)
    require_continuous(energy, samples, region.contains, 1e-8 * equation.diffusion)


def _read_region(problem: Problem, comm: Comm) -> Region:
    if isinstance(problem.domain, Box):
        return Region(problem.domain.ends(problem.numbers()))
    path = Path(problem.domain.path)

    def read() -> Triangulation:
        from fpsolve.meshing.read import read_mesh  # meshio is slow to import

        try:
            return read_mesh(path)
        except InputError as error:
            raise InputError(f"domain.mesh: {error}") from None

    return Region.of(on_root(comm, read))
