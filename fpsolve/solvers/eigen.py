"""The largest eigenvalues of an operator on a space's vectors, by SLEPc."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from petsc4py import PETSc
from slepc4py import SLEPc

from fpsolve.arrays import Floats
from fpsolve.spaces.space import Space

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
