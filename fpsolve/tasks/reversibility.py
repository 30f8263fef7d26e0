"""Whether a flow is reversible, and its energy if so."""

from dataclasses import replace

import numpy as np

from fpsolve.meshing.boundary import boundary_points
from fpsolve.meshing.guide import squareness
from fpsolve.meshing.region import Region
from fpsolve.particles.attractors import rest_points
from fpsolve.problem.equation import Equation
from fpsolve.problem.landscape import Landscape, Work, slopes_of

LOOPS = 400


def find_landscape(equation: Equation, region: Region) -> Landscape | None:
    """There is one if D^-1 v is the gradient of a function with one value at each point."""
    if any(each.timed for each in (*equation.velocity, *equation.diffusion)):
        return None
    energy, diffusion, kT = equation.energy, equation.isotropic, equation.kT
    if diffusion is None:
        matrices = np.nan_to_num(equation.diffusion(region.scatter(64)), posinf=0, neginf=0)
        if np.median([squareness(each) * np.diag(each).all() for each in matrices]) < 1e-12:
            return None
    if not equation.rest.zero or (diffusion is None and kT is None and energy.constant != 0):
        # On a product, a line integral to each of millions of points would cost more than a solve.
        landscape = None if region.is_product else _integrated(equation, region)
    elif diffusion is None or kT is None:
        landscape = Landscape(energy, kT or diffusion or 1.0)
    else:  # in the units of D, which the pilot cloud needs
        landscape = Landscape(energy.transformed("a*b", b=diffusion / kT), diffusion)
    return landscape if landscape and _closes(landscape, region) else None


def vanishes_on_boundary(equation: Equation, region: Region) -> bool:
    """Whether somewhere there is no noise across it."""
    if equation.additive:
        return False
    points, normals = boundary_points(equation, region)
    with np.errstate(all="ignore"):
        across = np.vecdot(np.matvec(equation.diffusion(points), normals), normals)
        inside = np.diagonal(equation.diffusion(region.scatter(LOOPS)), axis1=1, axis2=2)
        return bool((across <= 1e-12 * normals**2 @ np.nanquantile(inside, 0.4, axis=0)).any())


def _integrated(equation: Equation, region: Region) -> Landscape | None:
    """From a point of rest if there is one, since rounding grows with the energy."""
    slopes, samples = slopes_of(equation.velocity, equation.diffusion), region.scatter(2 * LOOPS)
    walled = replace(region, periodic=())
    poles = np.isinf(equation.velocity(boundary_points(equation, walled)[0])).any()
    if vanishes_on_boundary(equation, walled) or (poles and (region.bounded or region.dim == 1)):
        return None  # the energy is singular there, and its integral lost in rounding
    with np.errstate(all="ignore"):
        rests = rest_points(equation, region)
        sizes = np.abs(np.log(np.abs(samples).max(1))) * (not region.bounded)
    bases = np.vstack([rests[np.abs(rests).max(1).argsort()], samples[sizes.argsort()]])
    bases = bases[np.isfinite(slopes(bases)).all(1)]
    if not len(bases):
        return None
    starts, ends = samples[:LOOPS], samples[LOOPS:]
    if region.mesh is not None:  # a flow may go round a hole, whose shadow meets the boundary
        cells = region.mesh.geometry[region.mesh.boundary_owners[0]]
        inner = 0.99 * cells.vertices + 0.01 * cells.vertices.mean(1, keepdims=True)
        inner = inner[:: 1 + len(inner) // 3000]
        starts, ends = (each.reshape(-1, region.dim) for each in (inner, np.roll(inner, 1, axis=1)))
        centres = region.mesh.geometry.vertices[:: 1 + len(region.mesh.cells) // LOOPS]
        starts = np.vstack([starts, centres.mean(1)])
        ends = np.vstack([ends, 0.9 * centres[:, 0] + 0.1 * centres.mean(1)])
    work = Work(slopes, bases[0])
    return Landscape(work, 1.0) if work.is_path_independent(starts, ends, region.bounded) else None


def _closes(landscape: Landscape, region: Region) -> bool:
    """Whether the energy comes back to its value round each period."""
    for axis in region.periodic:
        pairs = region.scatter(LOOPS)[:, None].repeat(2, axis=1)
        pairs[:, :, axis] = region.ends[axis]
        values = landscape.energy(pairs[region.contains(pairs[:, 0])])
        allowed = 1e-9 * landscape.temperature + 1e-10 * np.abs(values).max(1, initial=0)
        with np.errstate(invalid="ignore"):
            if not (np.ptp(values, axis=1) <= allowed).all():
                return False
    return True
