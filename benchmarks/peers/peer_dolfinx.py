"""DOLFINx baseline: `python peer_dolfinx.py W2 1e-4`.

Tutorial style: P2 Galerkin on a uniform mesh, Crank-Nicolson, one LU factorisation per step size.
"""

from __future__ import annotations

import time
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import ufl
from cases import Array, Case, Result, main
from dolfinx import fem, geometry, mesh
from dolfinx.fem.petsc import assemble_matrix
from mpi4py import MPI
from petsc4py import PETSc


@dataclass(frozen=True)
class Settings:
    cells: tuple[int, ...]
    steps: tuple[int, ...]
    solver: str = "petsc"
    simplex: bool = False


def probe(case: Case, space: fem.FunctionSpace, frames: list[Array]) -> Array:
    """Values on the probe grid."""
    points = np.zeros((int(np.prod(case.probes)), 3))
    for i, values in enumerate(np.meshgrid(*case.probe_axes(), indexing="ij")):
        points[:, i] = values.ravel() * (1 - 1e-9) + 1e-10 * (i + 1)
    candidates = geometry.compute_collisions_points(geometry.bb_tree(space.mesh, case.dim), points)
    hits = geometry.compute_colliding_cells(space.mesh, candidates, points)
    owners = hits.array[hits.offsets[:-1]]
    field, out = fem.Function(space), []
    for frame in frames:
        field.x.array[:] = frame
        out.append(field.eval(points, owners).reshape(case.probes))
    return np.array(out)


def integrate(case: Case, settings: Settings) -> tuple[fem.FunctionSpace, list[Array]]:
    corners = [-np.array(case.half), np.array(case.half)]
    if case.dim == 2:
        kind = mesh.CellType.triangle if settings.simplex else mesh.CellType.quadrilateral
        domain = mesh.create_rectangle(MPI.COMM_SELF, corners, settings.cells, kind)
    else:
        kind = mesh.CellType.tetrahedron if settings.simplex else mesh.CellType.hexahedron
        domain = mesh.create_box(MPI.COMM_SELF, corners, settings.cells, kind)
    space = fem.functionspace(domain, ("Lagrange", 2))
    u, v = ufl.TrialFunction(space), ufl.TestFunction(space)
    slope = ufl.as_vector(case.gradient(*ufl.SpatialCoordinate(domain)))
    dx = ufl.dx(metadata={"quadrature_degree": 5})
    mass = assemble_matrix(fem.form(u * v * dx))
    stiffness = assemble_matrix(
        fem.form(ufl.dot(case.diffusion * ufl.grad(u) + slope * u, ufl.grad(v)) * dx)
    )
    mass.assemble()
    stiffness.assemble()
    initial = fem.Function(space)
    initial.interpolate(lambda r: case.initial(*r[: case.dim]))

    @cache
    def factor(dt: float) -> PETSc.KSP:
        matrix = mass.copy()
        matrix.axpy(dt / 2, stiffness, PETSc.Mat.Structure.SAME_NONZERO_PATTERN)
        ksp = PETSc.KSP().create(MPI.COMM_SELF)
        ksp.setOperators(matrix)
        if settings.solver == "ilu":
            ksp.setType("bcgs")
            ksp.getPC().setType("ilu")
            ksp.setTolerances(rtol=2e-5)
            ksp.setInitialGuessNonzero(True)
        else:
            ksp.setType("preonly")
            ksp.getPC().setType("lu")
            ksp.getPC().setFactorSolverType(settings.solver)
        return ksp

    q, frames = initial.x.petsc_vec.copy(), []
    load, midpoint = mass.createVecs()
    for span, n in zip(np.diff([0, *case.times]), settings.steps, strict=False):
        ksp = factor(round(span / n, 13))
        for _ in range(n):
            mass.mult(q, load)
            ksp.solve(load, midpoint)
            q.axpby(2.0, -1.0, midpoint)
        frames.append(q.array.copy())
    return space, frames


def solve(case: Case, settings: Settings) -> Result:
    integrate(case, replace(settings, cells=(2,) * case.dim, steps=(1,)))  # compiles the forms
    start = time.process_time()
    space, frames = integrate(case, settings)
    cpu_s = time.process_time() - start
    return Result(case.probe_axes(), probe(case, space, frames), cpu_s)


BEST: dict[tuple[str, float], Settings] = {
    ("W2", 1e-2): Settings((26, 20), (5, 20, 6, 16)),
    ("W2", 1e-3): Settings((56, 43), (16, 24, 20, 12), simplex=True),
    ("W2", 1e-4): Settings((122, 94), (50, 80, 60, 20), simplex=True),
    ("W3", 1e-2): Settings((27, 22, 18), (4, 7, 7), "ilu", simplex=True),
    ("W3", 1e-3): Settings((60, 50, 42), (13, 21, 18), "ilu", simplex=True),
}

if __name__ == "__main__":
    main("dolfinx", solve, BEST)
