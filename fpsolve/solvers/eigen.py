"""Some eigenvalues of an operator on a space's vectors, by SLEPc."""

from collections.abc import Callable
from contextlib import ExitStack

import numpy as np
from numpy.typing import NDArray
from petsc4py import PETSc
from slepc4py import SLEPc

from fpsolve.arrays import Floats
from fpsolve.spaces.shell import Shell, System, shell_matrix
from fpsolve.spaces.space import Space

MOST_SEARCHES = 30
ITERATIONS_EACH = 500

type Complexes = NDArray[np.complex128]


def dominant(
    space: Space,
    apply: Callable[[Floats], Floats],
    start: Floats,
    count: int,
    accuracy: float,
    basis: int,
    restarts: int,
) -> tuple[Complexes, Complexes]:
    """The values that converge, largest first, and their vectors as rows. Collective."""
    with shell_matrix(space, apply) as matrix, ExitStack() as made:
        solver, first = _solver(made, [matrix]), matrix.createVecRight()
        made.callback(first.destroy)
        solver.setDimensions(min(count, space.size), min(basis, space.size))
        solver.setTolerances(accuracy, restarts)
        first.array[:] = start
        solver.setInitialSpace(first)
        return _pairs(made, solver, space)


def leading_subspace(
    space: Space, apply: Callable[[Floats], Floats], known: Floats, count: int, accuracy: float
) -> tuple[Complexes, Complexes]:
    """At least `count` of the largest eigenpairs, beside an invariant space with the rows `known`.

    One Krylov space has only one vector of a multiple eigenvalue. So the search is repeated beside
    what was found, until it brings nothing larger.
    """
    basis, values = _extended(space, known[:0], known), np.empty(0)
    first, wanted = len(basis), count

    def beside(vector: Floats) -> Floats:
        return vector - space.dot(basis, vector) @ basis

    for attempt in range(MOST_SEARCHES):
        room = space.size - len(basis) - 1
        if room < 1:
            break
        start = beside(apply(beside(space.noise(attempt))))
        size = min(max(2 * wanted, wanted + 15), room + 1)
        found, vectors = dominant(
            space, lambda v: beside(apply(beside(v))), start, min(wanted, room), accuracy, size, 100
        )
        least = np.sort(values)[-count] * (1 + 1e-7) if len(values) >= count else 0.0
        new = np.abs(found) > max(least, 1e-12 * np.abs(found).max(initial=0))
        if not new.any():
            break
        upper = vectors[new & (found.imag >= 0)]
        basis = _extended(space, basis, np.vstack([upper.real, upper.imag]))
        values, wanted = np.append(values, np.abs(found[new])), 1
    # The matrix is block triangular, with the known space first.
    matrix = space.dot(basis, np.array([apply(row) for row in basis]).reshape(basis.shape).T)
    own, vectors = np.linalg.eig(matrix[first:, first:])
    couplings = (matrix[:first, first:] @ vectors).T
    heads = [
        np.linalg.lstsq(value * np.eye(first) - matrix[:first, :first], coupling)[0]
        for value, coupling in zip(own, couplings, strict=True)
    ]
    coefficients = np.hstack([np.reshape(heads, couplings.shape), vectors.T])
    return own.astype(complex), coefficients @ basis.astype(complex)


def nearest_zero(
    space: Space, system: System, count: int, accuracy: float
) -> tuple[Complexes, Complexes]:
    """Eigenpairs by Davidson's method, which needs a preconditioner and no solves at all."""
    with ExitStack() as made:
        functions = filter(None, [system.apply, system.mass])
        matrices = [made.enter_context(shell_matrix(space, each)) for each in functions]
        solver, starts = _solver(made, matrices), []
        solver.setType(SLEPc.EPS.Type.GD)
        solver.setTarget(0.0)
        solver.setWhichEigenpairs(SLEPc.EPS.Which.TARGET_MAGNITUDE)
        solver.setDimensions(min(count, space.size // 3), min(12 + 2 * count, space.size))
        solver.setTolerances(accuracy, ITERATIONS_EACH * count)
        transform = solver.getST()
        transform.setType(SLEPc.ST.Type.PRECOND)
        transform.setPreconditionerMat(matrices[0])
        ksp = transform.getKSP()
        ksp.setType("preonly")
        ksp.setOperators(matrices[0])
        ksp.pc.setType("python")
        ksp.pc.setPythonContext(Shell(system.precondition))
        # As many starts as values, so that a multiple one is found as often as it counts.
        for seed in range(min(count + 3, space.size // 2)):
            starts.append(matrices[0].createVecRight())
            made.callback(starts[-1].destroy)
            vector = system.precondition(space.noise(seed))
            starts[-1].array[:] = system.precondition(
                system.mass(vector) if system.mass else vector
            )
        solver.setInitialSpace(starts)
        return _pairs(made, solver, space)


def _solver(made: ExitStack, matrices: list[PETSc.Mat]) -> SLEPc.EPS:
    solver, kinds = SLEPc.EPS().create(matrices[0].comm), SLEPc.EPS.ProblemType
    made.callback(solver.destroy)
    solver.setOperators(*matrices)
    solver.setProblemType(kinds.NHEP if len(matrices) == 1 else kinds.GNHEP)
    return solver


def _pairs(made: ExitStack, solver: SLEPc.EPS, space: Space) -> tuple[Complexes, Complexes]:
    solver.solve()
    real, imaginary = solver.getOperators()[0].createVecs()
    values, vectors = [], []
    made.callback(real.destroy)
    made.callback(imaginary.destroy)
    for index in range(solver.getConverged()):
        values.append(solver.getEigenpair(index, real, imaginary))
        vectors.append(real.array_r + 1j * imaginary.array_r)
    return np.array(values, complex), np.reshape(vectors, (len(values), space.owned))


def _extended(space: Space, basis: Floats, rows: Floats) -> Floats:
    """Orthonormal rows that span these too."""
    for row in rows:
        size = np.sqrt(space.dot(row, row))
        for _ in range(2):
            row = row - space.dot(basis, row) @ basis
        if (rest := np.sqrt(space.dot(row, row))) > 1e-9 * size:
            basis = np.vstack([basis, row / rest])
    return basis
