"""The largest eigenvalues of an operator on a space's vectors, by SLEPc."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from petsc4py import PETSc
from slepc4py import SLEPc

from fpsolve.arrays import Floats
from fpsolve.spaces.space import Space

MOST_SEARCHES = 30

type Complexes = NDArray[np.complex128]


@dataclass
class _Shell:
    apply: Callable[[Floats], Floats]
    failure: Exception | None = None

    def mult(self, _matrix: PETSc.Mat, x: PETSc.Vec, y: PETSc.Vec) -> None:
        try:
            y.array[:] = self.apply(x.array_r)
        except Exception as error:
            self.failure = error  # PETSc would turn it into an error code
            raise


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
    sizes, shell = (space.numbering.owned, space.size), _Shell(apply)
    matrix = PETSc.Mat().createPython((sizes, sizes), shell, space.comm)
    solver, (real, imaginary) = SLEPc.EPS().create(space.comm), matrix.createVecs()
    try:
        solver.setOperators(matrix)
        solver.setProblemType(SLEPc.EPS.ProblemType.NHEP)
        solver.setDimensions(min(count, space.size), min(basis, space.size))
        solver.setTolerances(accuracy, restarts)
        real.array[:] = start
        solver.setInitialSpace(real)
        solver.solve()
        values, vectors = [], []
        for index in range(solver.getConverged()):
            values.append(solver.getEigenpair(index, real, imaginary))
            vectors.append(real.array_r + 1j * imaginary.array_r)
        return np.array(values, complex), np.reshape(vectors, (len(values), len(start)))
    except PETSc.Error as error:
        raise shell.failure or error from None
    finally:
        for item in (solver, matrix, real, imaginary):
            item.destroy()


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
    return own.astype(complex), np.hstack(
        [np.reshape(heads, couplings.shape), vectors.T]
    ) @ basis.astype(complex)


def _extended(space: Space, basis: Floats, rows: Floats) -> Floats:
    """Orthonormal rows that span these too."""
    for row in rows:
        size = np.sqrt(space.dot(row, row))
        for _ in range(2):
            row = row - space.dot(basis, row) @ basis
        if (rest := np.sqrt(space.dot(row, row))) > 1e-9 * size:
            basis = np.vstack([basis, row / rest])
    return basis
