"""NGSolve baseline: `python peer_ngsolve.py W2 1e-4`.

High-order H1 elements on a graded tensor mesh. One shift-and-invert Krylov space gives all outputs.
"""

from __future__ import annotations

import time
from dataclasses import dataclass

import ngsolve as ng
import numpy as np
from cases import Array, Case, Result, main
from ngsolve.meshes import MakeStructured2DMesh, MakeStructured3DMesh
from scipy import sparse
from scipy.sparse.linalg import splu
from stepping import Krylov, Operator

ng.SetNumThreads(1)
ng.SetHeapSize(200_000_000)


@dataclass(frozen=True)
class Settings:
    order: int
    cells: tuple[int, ...]
    scheme: Krylov
    grading: tuple[float, ...] = (0.0, 0.0, 0.0)
    solver: str = "superlu"
    condense: bool = False
    simplex: bool = False


def make_mesh(case: Case, settings: Settings) -> ng.Mesh:
    def mapping(*unit: float) -> tuple[float, ...]:
        centred = (2 * u - 1 for u in unit)
        return tuple(
            h * s * (1 - g + g * s**6)
            for s, h, g in zip(centred, case.half, settings.grading, strict=False)
        )

    counts = dict(zip(("nx", "ny", "nz"), settings.cells, strict=False))
    if case.dim == 2:
        return MakeStructured2DMesh(quads=not settings.simplex, mapping=mapping, **counts)
    return MakeStructured3DMesh(hexes=not settings.simplex, mapping=mapping, **counts)


def to_scipy(matrix: ng.BaseMatrix) -> sparse.csr_matrix:
    values, columns, starts = matrix.CSR()
    return sparse.csr_matrix(
        (np.array(values), np.array(columns), np.array(starts, dtype=np.int32))
    )


def solve(case: Case, settings: Settings) -> Result:
    start = time.process_time()
    mesh = make_mesh(case, settings)
    space = ng.H1(mesh, order=settings.order)
    u, v = space.TnT()
    r = (ng.x, ng.y, ng.z)[: case.dim]
    slope = ng.CF(case.gradient(*r)).Compile()
    flux = case.diffusion * ng.grad(u) + slope * u
    bell = case.initial(*r, exp=ng.exp).Compile()
    load = ng.LinearForm(bell * v * ng.dx(bonus_intorder=4)).Assemble().vec
    field = ng.GridFunction(space)
    source, target = load.CreateVector(), load.CreateVector()
    mass = ng.BilinearForm(u * v * ng.dx).Assemble().mat
    if not settings.condense:
        stiffness = ng.BilinearForm(flux * ng.grad(v) * ng.dx).Assemble().mat

    def apply(matrix: ng.BaseMatrix) -> Operator:
        def product(values: Array) -> Array:
            source.FV().NumPy()[:] = values
            matrix.Mult(source, target)
            return target.FV().NumPy().copy()

        return product

    def factor(shift: float) -> Operator:
        if settings.condense:
            form = ng.BilinearForm(
                (u * v + shift * flux * ng.grad(v)) * ng.dx, condense=True
            ).Assemble()
            skeleton = form.mat.Inverse(space.FreeDofs(coupling=True), inverse=settings.solver)
            extend = ng.IdentityMatrix(space.ndof) + form.harmonic_extension
            restrict = ng.IdentityMatrix(space.ndof) + form.harmonic_extension_trans
            return apply(extend @ skeleton @ restrict + form.inner_solve)
        shifted = mass.CreateMatrix()
        shifted.AsVector().data = mass.AsVector() + shift * stiffness.AsVector()
        if settings.solver == "superlu":
            options = {"SymmetricMode": True}
            matrix = to_scipy(shifted).tocsc()
            return splu(matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0.0, options=options).solve
        return apply(shifted.Inverse(inverse=settings.solver))

    frames = settings.scheme.run(factor, apply(mass), load.FV().NumPy(), case.times)
    cpu_s = time.process_time() - start

    axes = case.probe_axes()
    points = mesh(*(g.ravel() * (1 - 1e-12) for g in np.meshgrid(*axes, indexing="ij")))
    out = []
    for frame in frames:
        field.vec.FV().NumPy()[:] = frame
        out.append(field(points).reshape(case.probes))
    return Result(axes, np.array(out), cpu_s)


BEST: dict[tuple[str, float], Settings] = {
    ("W2", 1e-2): Settings(4, (9, 6), Krylov(14, 0.2), (0.1, 0.3)),
    ("W2", 1e-3): Settings(5, (12, 7), Krylov(16, 0.2), (0.1, 0.25)),
    ("W2", 1e-4): Settings(6, (14, 8), Krylov(20, 0.2), (0.1, 0.25)),
    ("W2", 1e-6): Settings(6, (26, 17), Krylov(28, 0.15), (0.1, 0.3)),
    ("W3", 1e-2): Settings(5, (8, 5, 4), Krylov(10, 0.15), (0.1, 0.3, 0.35), simplex=True),
    ("W3", 1e-3): Settings(
        6, (10, 6, 5), Krylov(12, 0.15), (0.1, 0.25, 0.3), "umfpack", True, True
    ),
}

if __name__ == "__main__":
    main("ngsolve", solve, BEST)
