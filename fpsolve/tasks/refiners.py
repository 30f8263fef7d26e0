"""Which problems are solved on a product of meshes, and how far that reaches."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from fpsolve.errors import InputError
from fpsolve.meshing.cut import Cut
from fpsolve.meshing.gibbs import Gibbs
from fpsolve.meshing.guide import Guide, covariance, squareness
from fpsolve.meshing.triangulation import Triangulation
from fpsolve.problem.equation import Equation
from fpsolve.problem.formula import Formula
from fpsolve.problem.timetable import Timetable
from fpsolve.solvers.equilibrium import Weighing
from fpsolve.solvers.numerics import Numerics
from fpsolve.solvers.product_refiner import ProductRefiner
from fpsolve.tasks.setting import Setting
from fpsolve.tasks.support import Support

MOST_DIMENSIONS = 6
MOST_COUPLING = 300.0  # on random problems, tetrahedra were quicker from about here on
LARGEST_BOX = 3e9  # bytes: a 3D density that needs more on a grid fills little of its box


def require_few_dimensions(setting: Setting, task: str) -> None:
    if setting.region.dim > MOST_DIMENSIONS:
        raise InputError(
            f"{task}: finite elements reach {MOST_DIMENSIONS} dimensions, and the domain has "
            f"{setting.region.dim}. Particles alone can follow a transient, a steady state or a "
            "passage: add [particles], or call simulate."
        )


def product_refiner(
    setting: Setting,
    equation: Equation,
    domain: Triangulation | Cut,
    guide: Guide | None,
    numerics: Numerics,
    times: Sequence[float] = (0.0,),
    order: float = 1.0,
    integrands: Sequence[Formula] = (),
) -> ProductRefiner:
    assert isinstance(domain, Cut)
    region, comm = setting.region, setting.comm
    refiner = ProductRefiner(
        equation, region, domain, guide, numerics, comm, times, order, integrands
    )
    refiner.require_room()
    return refiner


def has_plain_walls(equation: Equation) -> bool:
    """Whether no wall is picked out by a formula, and none reinjects."""
    return all(wall.where is None and wall.reinject is None for wall in equation.walls)


def suits_product(setting: Setting, observables: Mapping[str, Formula], numerics: Numerics) -> bool:
    """Whether a transient is in a 3D box, with nothing that tetrahedra would follow better."""
    equation, region, start = setting.equation, setting.region, setting.start
    if region.dim != 3 or region.mesh is not None or numerics.petsc or setting.problem.tables:
        return False
    stepped = list(observables.values())
    if isinstance(start, Formula):
        stepped.append(start)
    slanted = (len(s.graph.axes_of(s.root)) > 1 for each in stepped for s in each.seams)
    plain = has_plain_walls(equation)
    return plain and not equation.seams and not any(slanted) and not equation.energy.opaque


def box_refiner(
    setting: Setting,
    domain: Triangulation | Cut,
    guide: Guide | None,
    numerics: Numerics,
    timetable: Timetable,
) -> ProductRefiner | None:
    """For a 3D box; None if the density is thin or slanted, or the axes strongly coupled."""
    assert isinstance(domain, Cut)
    equation, region, times = setting.equation, setting.region, setting.checked_times(timetable)
    pilots = guide or setting.guides(timetable.edges[-1:], True)[0][1]
    if min(squareness(pilots.metric), squareness(covariance(pilots.points))) < 0.05:
        return None
    points, widths = pilots.thinned(400).points, domain.widths
    if numerics.cells is not None:  # the box is then not cut down to where the density goes
        widths = np.minimum(widths, 1.2 * np.ptp(pilots.points, axis=0))
    for each in map(equation.at, times):
        # The iterations go as the drift that the other axes make, against diffusion over one shift.
        slopes = np.abs(np.nan_to_num(each.drift.jacobian(points))).mean(0)
        speeds = slopes * (1 - np.eye(3)) @ widths / 2
        if (speeds**2 * timetable.edges[-1] > MOST_COUPLING * each.diffusivities(points)).any():
            return None
    refiner = ProductRefiner(equation, region, domain, guide, numerics, setting.comm, times)
    largest = numerics.memory if numerics.cells else min(numerics.memory, LARGEST_BOX)
    return refiner if not refiner.spotted and refiner.expected_bytes() <= largest else None


def weigh(setting: Setting, support: Support, numerics: Numerics) -> Gibbs:
    """The Gibbs density, normalised to the tolerance. Collective."""
    if not setting.region.is_product:
        return support.gibbs(numerics.tolerance / 10, setting.comm)
    assert support.landscape is not None
    free = replace(numerics, degree=None, cells=None, adapt=True, estimate=True)
    refiner = product_refiner(
        setting, setting.equation, support.domain, support.guide, free, order=2
    )
    return refiner.solve(Weighing(support.landscape, free)).estimates[0]
