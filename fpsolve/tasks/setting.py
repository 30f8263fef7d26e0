"""A problem with its domain read and its input checked, as both methods need it."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
from mpi4py import MPI
from numpy.typing import ArrayLike

from fpsolve.arrays import Floats
from fpsolve.errors import InputError, place
from fpsolve.meshing.boundary import absorbers_at
from fpsolve.meshing.cut import Cut, snug_reach, tail_reach
from fpsolve.meshing.guide import Guide, covariance, squareness
from fpsolve.meshing.triangulation import Triangulation
from fpsolve.parallel import Comm
from fpsolve.particles import cloud, pilot
from fpsolve.particles.attractors import settle_flow
from fpsolve.particles.boxes import product_sampler
from fpsolve.particles.start import (
    Sampler,
    density_sampler,
    normal_sampler,
    plain_uniforms,
    point_sampler,
)
from fpsolve.problem.domain import Box
from fpsolve.problem.equation import Equation
from fpsolve.problem.formula import Formula
from fpsolve.problem.initial import NO_MASS, Normal, require_density
from fpsolve.problem.landscape import Landscape
from fpsolve.problem.problem import Problem, Start
from fpsolve.problem.timetable import Timetable
from fpsolve.problem.values import Number, vector
from fpsolve.problem.walls import Wall
from fpsolve.tasks.reading import read_problem
from fpsolve.tasks.reversibility import find_landscape
from fpsolve.tasks.soundness import SAMPLES, require_smooth, require_sound
from fpsolve.tasks.support import Support, cut_for

MOST_FRAMES = 100_000
CHECKED_TIMES = 8
SNUG_COUNT = 1024

_settings: WeakKeyDictionary[Problem, "Setting"] = WeakKeyDictionary()


class Setting:
    """Every rank holds the same one, and only making it is collective."""

    def __init__(self, problem: Problem, comm: Comm | None) -> None:
        # A copy, so that the cache of settings does not keep the problem alive.
        self.problem, self.comm = copy(problem), MPI.COMM_WORLD if comm is None else comm
        equation, self.region = read_problem(problem, self.comm)
        if not equation.timed:  # or else once the times are known
            require_sound(equation, self.region, np.zeros(1))
        walls = tuple(self._with_home(wall, equation) for wall in equation.walls)
        self.equation = replace(
            equation, walls=walls, landscape=find_landscape(equation, self.region)
        )
        self._supports: dict[tuple[float, bool], Support | None] = {}
        self._checked_until = -1.0

    @classmethod
    def of(cls, problem: Problem, comm: Comm | None) -> "Setting":
        """The one that an earlier task made, if there is one."""
        if not isinstance(problem, Problem):
            raise InputError(f"problem: expected a Problem, not a {type(problem).__name__}.")
        comm = MPI.COMM_WORLD if comm is None else comm
        known = _settings.get(problem)
        if not all(comm.allgather(known is not None and known.comm == comm)):
            _settings[problem] = cls(problem, comm)
        return _settings[problem]

    def times(self, times: object) -> Floats:
        key = "transient.times"
        values = vector(times, None, key, self.equation.parameters)
        if not 1 <= len(values) <= MOST_FRAMES:
            raise InputError(f"{key}: expected 1 to {MOST_FRAMES:,} times, not {len(values):,}.")
        if values[0] < 0 or (np.diff(values) <= 0).any():
            raise InputError(f"{key}: they must rise, with none twice and none below zero.")
        if values[0] == 0 and not isinstance(self.start, Formula):
            raise InputError(f"{key}: a point mass has no density at time 0. Begin later.")
        if self.equation.timed and values[-1] > self._checked_until:
            samples = self.timetable(values[-1]).samples(CHECKED_TIMES)
            require_sound(self.equation, self.region, samples, values[-1])
            self._checked_until = values[-1]
        return values

    def points(self, points: ArrayLike) -> Floats:
        """A user's, as (n, d), wrapped round periods and moved onto walls that they just miss."""
        dim, array = self.region.dim, np.asarray(points, dtype=float)
        if array.ndim < 2 and (dim == 1 or array.size in (0, dim)):
            array = array.reshape(-1, dim)
        if array.ndim != 2 or array.shape[1] != dim or np.isnan(array).any():
            raise InputError(f"points: expected numbers in shape (n, {dim}), not {array.shape}.")
        return self.region.snap(array)

    def observables(self, formulas: Mapping[str, Number] | None) -> dict[str, Formula]:
        if not isinstance(formulas or {}, Mapping):
            raise InputError('output.observables: expected names and formulas, as in {"a": "x^2"}.')
        parsed = {
            name: self.equation.formula(text, f"output.observables.{name}")
            for name, text in (formulas or {}).items()
        }
        if self.region.bounded:
            for formula in parsed.values():
                formula.require_finite(formula(self._samples), self._samples)
        return parsed

    @cached_property
    def start(self) -> Start:
        start = self.problem.start(self.equation, self.region.periods, self.region.ends[:, 0])
        if isinstance(start, Formula):
            if self.region.bounded and not isinstance(start, Normal):
                require_density(start, self._samples)
            return start
        point = self.region.snap(start[None])[0]
        subject = f"initial: the point {place(start)}"
        if self.problem.initial is None:
            subject = f"initial: the default start, the point {place(start)},"
        if not self.region.contains(point[None])[0]:
            raise InputError(f"{subject} is outside the domain. Give a point inside, or a density.")
        if not np.isfinite([self.equation.energy(point), *self.equation.drift(point)]).all():
            raise InputError(
                f"{subject} is where the energy or the drift is singular. Move it a little."
            )
        if len(walls := absorbers_at(self.equation, self.region, point)) > 1:
            raise InputError(
                f"{subject} lies on both {walls[0].name} and {walls[1].name}. Move it."
            )
        return point

    @cached_property
    def sampler(self) -> Sampler:
        start, region = self.start, self.region
        if not isinstance(start, Formula):
            return point_sampler(start)
        if isinstance(start, Normal) and (direct := normal_sampler(start, region)):
            return direct
        if region.is_product:
            return product_sampler(start, region)
        if region.bounded:
            mesh = region.mesh or Cut.whole(region.ends).mesh([4] * region.dim)
            return density_sampler(start, mesh.geometry)
        if self._start_support is None:
            raise InputError(
                f"{NO_MASS} On an infinite box, it needs a finite integral, near the origin."
            )
        return density_sampler(start, self._start_support.mesh.geometry)

    @cached_property
    def starts(self) -> Floats:
        """A few points from the initial law."""
        return self.sampler(np.arange(cloud.COUNT), plain_uniforms())

    def timetable(self, end: float, guide: Guide | None = None) -> Timetable:
        """With the coefficients watched where the density goes, if a guide tells that."""
        points = self._samples
        if self.equation.timed and (guide is not None or not self.region.bounded):
            points = self.starts if guide is None else guide.points
        return Timetable.of(self.equation, points, end)

    def checked_times(self, timetable: Timetable) -> list[float]:
        """A few at which the coefficients are looked at."""
        return timetable.samples(CHECKED_TIMES if self.equation.timed else 1).tolist()

    def guides(self, times: Floats, snug: bool = False) -> list[tuple[Floats, Guide]]:
        """Groups of times that one mesh can serve, each with its guide.

        A `snug` cut is read off the tails of a larger cloud.
        """
        timetable, starts = self.timetable(times[-1]), self.starts
        if snug:
            starts = self.sampler(np.arange(SNUG_COUNT), plain_uniforms())
        groups = pilot.follow(self.equation, self.region, starts, times, timetable)
        if snug:
            groups = [(group, replace(guide, sample=SNUG_COUNT)) for group, guide in groups]
        for group, guide in groups:
            reported = guide.points[guide.reported][: cloud.COUNT]
            self._require_spread(reported, f"at t = {group[0]:g}")
        return groups

    def domain(
        self, guide: Guide | None, tolerance: float, free: bool, timetable: Timetable, snug: bool
    ) -> Triangulation | Cut:
        """What the finite elements of a transient are made on; `free` if no grid was asked for."""
        region, end = self.region, float(timetable.edges[-1])
        if region.mesh is not None:
            return region.mesh
        start = self.start
        # Only from 3D on do the cells that fill an empty part of a finite box cost much.
        shrink = region.dim >= 3 and free and isinstance(start, Normal | np.ndarray)
        shrink = shrink and not self.equation.exits
        if guide is None or (region.bounded and not shrink):
            return Cut.whole(region.ends)
        equation = self.equation
        if equation.kills or any(wall.where or wall.rate for wall in equation.exits):
            # Given time, a sink far out in a tail takes much.
            pace = equation.diffusivities(guide.points) @ np.diag(guide.metric)
            tolerance /= 1 + float(pace) * end
        sides, deviations = region.shrinkable & shrink, tail_reach(tolerance)
        if snug:
            tolerance /= 1 if equation.landscape else 2  # what flows out is not reflected
            cut = Cut.snugly_around(guide, region.ends, tolerance, sides, equation.landscape)
            deviations = snug_reach(tolerance, region.dim) + 0.2
        else:
            cut = Cut.around(guide, region.ends, tolerance, free, sides)
        cut = cut.including(self._homes)
        # The start's own tails reach beyond the pilots.
        if isinstance(start, Normal):
            across = np.linalg.inv(cut.axes).T @ start.factor
            reach = across / np.linalg.norm(across, axis=1)[:, None] @ start.factor.T
            cut = cut.including(start.mean + deviations * np.vstack([reach, -reach]))
        elif isinstance(start, Formula) and not region.is_product and self._start_support:
            cut = cut.including(self._start_support.mesh.points)
        if not region.bounded:
            for time in self.checked_times(timetable):
                require_smooth(equation.at(time), cut.region(region))
        return cut

    def support(self, tolerance: float, may_turn: bool = True) -> Support | None:
        """Where the steady state lives, or None if there is no single one."""
        if (tolerance, may_turn) not in self._supports:
            self._supports[tolerance, may_turn] = self._find_support(tolerance, may_turn)
        return self._supports[tolerance, may_turn]

    def _find_support(self, tolerance: float, may_turn: bool) -> Support | None:
        equation, region, mesh = self.equation, self.region, self.region.mesh
        # A free-energy table tells the weights of its islands.
        islands = equation.gibbs is not None and isinstance(self.problem.domain, Box)
        if equation.timed or equation.drains or (region.pieces > 1 and not islands):
            return None
        if equation.gibbs is not None:
            found = Support.find(equation.gibbs, region, tolerance, may_turn, equation)
            if found is not None or equation.gibbs.has_level:  # an integrated energy may just fail
                return found
        if (settled := settle_flow(equation, region)) is None:
            return None
        guide, centres, barrier = settled
        self._require_spread(guide.points, "in the steady state")
        if region.bounded:
            return Support(None, guide, mesh or Cut.whole(region.ends), centres=centres)
        # Far less must flow out through the cut than passes between the attractors.
        cut = cut_for(guide, region, tolerance * np.exp(-min(barrier, 600)), may_turn, None)
        cut = cut.including(np.vstack([self._homes, centres]))
        require_smooth(equation, cut.region(region))
        return Support(None, guide, cut, centres=centres)

    def _require_spread(self, points: Floats, when: str) -> None:
        if self.equation.isotropic is not None:
            return
        spread = covariance(points)
        flat = np.diag(spread) <= (1e-13 * np.abs(points).max(0)) ** 2 + 1e-200
        if flat.any() or squareness(spread) < 1e-13:
            along = self.equation.variables[int(flat.argmax())] if flat.any() else "some direction"
            raise InputError(
                f"{self.equation.noises[0, 0].key}: no noise spreads the mass along {along}, so "
                f"there is no density {when}. Add noise there, or drop that variable."
            )

    def _with_home(self, wall: Wall, equation: Equation) -> Wall:
        """With its point of reinjection checked, and brought onto the domain."""
        if wall.reinject is None:
            return wall
        point = self.region.snap(wall.reinject[None])[0]
        if not self.region.contains(point[None])[0]:
            raise InputError(
                f"{wall.key}.reinject: the point {place(point)} is outside the domain."
            )
        if others := absorbers_at(equation, self.region, point):
            raise InputError(
                f"{wall.key}.reinject: the point {place(point)} is on the absorbing wall "
                f"{others[0].name}. Move it inside."
            )
        return replace(wall, reinject=point)

    @property
    def _homes(self) -> Floats:
        return np.reshape(self.equation.homes, (-1, self.region.dim))

    @cached_property
    def _start_support(self) -> Support | None:
        assert isinstance(self.start, Formula)
        as_energy = Landscape(self.start.transformed("-log(max(a, 0))"), 1.0)
        return Support.find(as_energy, self.region, 1e-7, may_turn=False)

    @cached_property
    def _samples(self) -> Floats:
        return self.region.scatter(SAMPLES)
