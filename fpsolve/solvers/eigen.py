"""The largest eigenvalues of an operator on a space's vectors, by SLEPc."""

from collections.abc import Callable
from contextlib import ExitStack

import numpy as np
from numpy.typing import NDArray
from slepc4py import SLEPc

from fpsolve.arrays import Floats
from fpsolve.spaces.operator import Solve
from fpsolve.spaces.shell import shell_matrix
from fpsolve.spaces.space import Space

MOST_SEARCHES = 30
GLANCE = 3e-3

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
        solver, (real, imaginary) = SLEPc.EPS().create(space.comm), matrix.createVecs()
        for item in (solver, real, imaginary):
            made.callback(item.destroy)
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


def leading_subspace(
    space: Space, apply: Solve, known: Floats, count: int, accuracy: float, residual: float
) -> tuple[Complexes, Complexes]:
    """At least `count` of the largest eigenpairs, beside an invariant space with the rows `known`.

    One Krylov space has only one vector of a multiple eigenvalue. So the search is repeated beside
    what was found, until it brings nothing larger. `apply` takes a vector, and the `residual` that
    an iterative solver may leave, which is zero for factors.
    """
    basis, values = _extended(space, known[:0], known), np.empty(0)
    first, wanted, spare = len(basis), count, 15 if not residual else 6

    def beside(vector: Floats) -> Floats:
        return vector - space.dot(basis, vector) @ basis

    def search(start: Floats, accuracy: float, slack: float) -> tuple[Complexes, Complexes]:
        size = min(max(2 * wanted, wanted + spare), room + 1)
        most = min(wanted, room)
        return dominant(
            space, lambda v: beside(apply(beside(v), slack)), start, most, accuracy, size, 100
        )

    for attempt in range(MOST_SEARCHES):
        room = space.size - len(basis) - 1
        if room < 1:
            break
        start = beside(apply(beside(space.noise(attempt)), GLANCE / 10))
        least = np.sort(values)[-count] * (1 + 1e-7) if len(values) >= count else 0.0
        # Where each solve is dear, a glance is enough to show that nothing is missing.
        if (
            least
            and residual
            and 0
            < np.abs(search(start, GLANCE, GLANCE / 10)[0]).max(initial=0)
            < (1 - 10 * GLANCE) * least
        ):
            break
        found, vectors = search(start, accuracy, residual)
        new = np.abs(found) > max(least, 1e-12 * np.abs(found).max(initial=0))
        if not new.any():
            break
        upper = vectors[new & (found.imag >= 0)]
        basis = _extended(space, basis, np.vstack([upper.real, upper.imag]))
        values, wanted = np.append(values, np.abs(found[new])), 1
    # The matrix is block triangular, with the known space first.
    matrix = space.dot(
        basis, np.array([apply(row, residual) for row in basis]).reshape(basis.shape).T
    )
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
