"""The tasks on rare events: decay rates, first-passage times and committors."""

from dataclasses import replace
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from fpsolve.arrays import Floats
from fpsolve.errors import InputError, shorten
from fpsolve.meshing.search import low_points
from fpsolve.parallel import Comm, one_thread
from fpsolve.problem.equation import Equation
from fpsolve.problem.formula import Formula
from fpsolve.problem.problem import Problem
from fpsolve.problem.values import integer
from fpsolve.solvers.adaptivity import Refiner
from fpsolve.solvers.exit_times import ExitTimes
from fpsolve.solvers.mesh_refiner import MeshRefiner
from fpsolve.solvers.modes import Modes
from fpsolve.solvers.numerics import Numerics, check_numerics
from fpsolve.solvers.preparation import Preparation
from fpsolve.solvers.product_events import ProductExitTimes, ProductModes
from fpsolve.solvers.rare import Answer, RareTask
from fpsolve.solvers.transitions import Region, Transitions
from fpsolve.tasks.events import Committor, Events, Passage, Spectrum
from fpsolve.tasks.refiners import product_refiner, require_few_dimensions
from fpsolve.tasks.setting import Setting
from fpsolve.tasks.solve import Options, compare_degrees, onset, shortfall
from fpsolve.tasks.soundness import require_autonomous, require_mixing
from fpsolve.tasks.terrain import Terrain

COUNT = 3
MOST_RATES = 100


@one_thread()
def spectrum(
    problem: Problem, count: int = COUNT, *, comm: Comm | None = None, **options: Unpack[Options]
) -> Spectrum:
    """The `count` slowest rates of decay that are not zero, each to a relative tolerance."""
    setting = Setting.of(problem, comm)
    count = check_spectrum(setting, count)
    job = _Job(setting, "spectrum", options)
    terrain = job.terrain(np.empty((0, setting.region.dim)))
    kind = ProductModes if setting.region.is_product else Modes
    task = kind(**job.common(terrain), count=count, pace=terrain.pace, turning=terrain.turning)
    return job.judged(Spectrum(setting, job.solve(task, terrain), setting.points(())))


@one_thread()
def first_passage(
    problem: Problem,
    *,
    probes: ArrayLike = (),
    comm: Comm | None = None,
    **options: Unpack[Options],
) -> Passage:
    """The time to leave, from the initial law. Its tolerance holds from the `probes` as well."""
    setting = Setting.of(problem, comm)
    check_passage(setting)
    points, job = setting.points(probes), _Job(setting, "passage", options)
    job.equation = setting.equation.once_through()
    start, taken = onset(setting, job.equation)
    terrain = job.terrain(np.vstack([setting.starts, points[setting.region.contains(points)]]))
    kind = ProductExitTimes if setting.region.is_product else ExitTimes
    answer = job.solve(kind(**job.common(terrain), start=start, probes=points), terrain)
    numbers = answer.numbers | {"splitting": answer.numbers["splitting"] + taken[:-1]}
    return job.judged(Passage(setting, replace(answer, numbers=numbers), points))


@one_thread()
def committor(
    problem: Problem,
    a: str,
    b: str,
    *,
    probes: ArrayLike = (),
    comm: Comm | None = None,
    **options: Unpack[Options],
) -> Committor:
    """The transitions between two sets, each a condition or the name of a mesh's group."""
    setting = Setting.of(problem, comm)
    sets, inside = check_committor(setting, a, b)
    points, job = setting.points(probes), _Job(setting, "committor", options)
    terrain = job.terrain(np.vstack([inside, points[setting.region.contains(points)]]))
    task = Transitions(**job.common(terrain), sets=sets, probes=points)
    answer = job.solve(task, terrain, [each for each in sets if isinstance(each, Formula)])
    return job.judged(Committor(setting, answer, points))


def check_spectrum(setting: Setting, count: Any = COUNT) -> int:
    _require_one_piece(setting, "spectrum")
    return integer(count, "spectrum.count", 1, MOST_RATES)


def check_passage(setting: Setting) -> None:
    equation = setting.equation
    require_autonomous(equation, "passage")
    if not equation.kills and all(wall.rate and wall.rate.constant == 0 for wall in equation.exits):
        raise InputError(
            "passage: there is no way out. Add a wall such as [boundary.x_max] with "
            'kind = "absorbing".'
        )
    _require_one_piece(setting, "passage")
    _ = setting.sampler


def check_committor(setting: Setting, a: Any, b: Any) -> tuple[tuple[Region, Region], Floats]:
    """The two sets, and a point in each that is a formula."""
    equation = setting.equation
    _require_one_piece(setting, "committor")
    if setting.region.is_product:
        raise InputError(
            "committor: it needs one mesh, of up to three axes. On a product, make the sets' "
            "borders absorbing walls, and read the splitting of [passage]."
        )
    if equation.exits or equation.kills:
        key = equation.exits[0].key if equation.exits else "equation.killing"
        raise InputError(
            f"committor: its flux is that of a closed system's steady state, and {key} takes mass "
            "out. Leave that out; a set may be a part of the boundary."
        )
    first, inside = _set(setting, a, "committor.a")
    second, other = _set(setting, b, "committor.b")
    return (first, second), np.vstack([inside, other])


def _require_one_piece(setting: Setting, task: str) -> None:
    require_autonomous(setting.equation, task)
    if task != "passage":
        require_mixing(setting.equation, setting.region, task)
    if (pieces := setting.region.pieces) > 1:
        raise InputError(
            f"{task}: the domain has {pieces} pieces that share no facet, and nothing passes "
            "between them. Keep one of them, or join them."
        )


def _set(setting: Setting, given: Any, key: str) -> tuple[Region, Floats]:
    region, mesh = setting.region, setting.region.mesh
    groups = [] if mesh is None else [*mesh.cell_groups, *mesh.facet_groups]
    nowhere = np.empty((0, region.dim))
    if isinstance(given, str) and given in groups:
        assert mesh is not None
        if given not in mesh.cell_groups and (mesh.on_boundary(mesh.facet_groups[given]) < 0).any():
            raise InputError(
                f'{key}: the facets of "{shorten(given)}" are not all on the boundary.'
            )
        return given, nowhere
    others = f" The mesh's groups are: {shorten(', '.join(groups), 300)}." if groups else ""
    try:
        formula = setting.equation.formula(given, key)
    except InputError as error:
        raise InputError(f"{error}{others}") from None
    if formula.root not in formula.graph.conditions:
        raise InputError(f'{key}: expected a condition, such as "x < -1".{others}')
    if region.bounded:
        return formula, nowhere
    # Of an infinite set, the part near the origin is enough.
    found = low_points(formula.transformed("-a"), region.ends, region.nearest_origin, -0.5, 0)
    return formula, found[np.abs(found).max(1, initial=0).argsort()[:1]]


class _Job:
    def __init__(self, setting: Setting, name: str, options: Options) -> None:
        self.setting, self._name = setting, name
        self._limit: str | None = None
        self.equation: Equation = setting.equation
        require_few_dimensions(setting, name)
        self.numerics: Numerics = check_numerics(setting.region, setting.comm, **options)

    def terrain(self, places: Floats) -> Terrain:
        tolerance, free = self.numerics.tolerance, self.numerics.cells is None
        return Terrain.survey(
            self.equation, self.setting.region, places, tolerance, free, self._name
        )

    def common(self, terrain: Terrain) -> dict[str, Any]:
        """The arguments of any `RareTask`."""
        comparison, region = compare_degrees(self.setting, self.numerics), self.setting.region
        # Rates feel the corners of a mesh, and those of a set.
        if region.dim > 1 and (region.meshes or self._name == "committor"):
            comparison = replace(comparison, singular=True)
        return {
            "tilted": terrain.tilted,
            "metric": terrain.guide.metric,
            "centres": terrain.centres,
            "numerics": self.numerics,
            "comparison": comparison,
        }

    def solve(self, task: RareTask, terrain: Terrain, sets: list[Formula] | None = None) -> Answer:
        setting, domain, guide = self.setting, terrain.domain, terrain.guide
        refiner: Refiner
        if setting.region.is_product:
            refiner = product_refiner(setting, self.equation, domain, guide, self.numerics, order=2)
        else:
            preparation = Preparation(self.equation, setting.region, sets=sets or (), rare=True)
            refiner = MeshRefiner(preparation, domain, guide, self.numerics, setting.comm)
        outcome = refiner.solve(task)
        self._limit = outcome.limit
        return outcome.estimates[0]

    def judged[T: Events](self, result: T) -> T:
        if self._limit is not None:
            raise shortfall(result, result.error_estimate, result.cause, self._limit, self.numerics)
        return result
