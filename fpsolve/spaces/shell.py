"""Operators that are functions, as PETSc's matrices; and iterations on them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from petsc4py import PETSc

from fpsolve.arrays import Floats
from fpsolve.spaces.linear import make_ksp
from fpsolve.spaces.space import Space

TRUSTED = 1e-8  # below this, the residual that GMRES keeps track of may not be the true one

type Linear = Callable[[Floats], Floats]


class System(NamedTuple):
    """An operator on inner coefficients, and what else iterations need."""

    apply: Linear
    precondition: Linear
    mass: Linear | None  # None for the unit matrix
    inner: Linear  # from a load
    outer: Linear  # to a vector


class Shell:
    """The context of a matrix, or of a preconditioner."""

    def __init__(self, function: Linear) -> None:
        self._function = function
        self.failure: BaseException | None = None

    def mult(self, _matrix: object, x: PETSc.Vec, y: PETSc.Vec) -> None:
        try:
            y.array[:] = self._function(x.array_r)
        except BaseException as error:
            self.failure = error  # PETSc would turn it into an error code
            raise

    apply = mult


@contextmanager
def shell_matrix(space: Space, function: Linear) -> Iterator[PETSc.Mat]:
    sizes, shell = (space.owned, space.size), Shell(function)
    matrix = PETSc.Mat().createPython((sizes, sizes), shell, space.comm)
    try:
        yield matrix
    except PETSc.Error as error:
        raise shell.failure or error from None
    finally:
        matrix.destroy()


@contextmanager
def iterations(
    space: Space,
    system: System,
    options: Mapping[str, object],
    overrides: Mapping[str, object],
) -> Iterator[Callable[[Floats, float], tuple[Floats, float]]]:
    """(load, accuracy) -> the solution, and the relative residual if that stayed larger.

    The residual counts against the size of the solution, since a point's load is huge beside it.
    """
    operator, preconditioner = system.apply, system.precondition
    with shell_matrix(space, operator) as matrix:
        ksp, (solution, right) = make_ksp(matrix, options, overrides), matrix.createVecs()
        ksp.pc.setType(PETSc.PC.Type.PYTHON)
        ksp.pc.setPythonContext(shell := Shell(preconditioner))
        ksp.setInitialGuessNonzero(True)

        def solve(load: Floats, accuracy: float) -> tuple[Floats, float]:
            right.array[:], solution.array[:] = load, preconditioner(load)
            if not 0 < (size := min(solution.norm(), right.norm())) < np.inf:
                return solution.array_r, 0.0
            ksp.setTolerances(rtol=0.0, atol=accuracy * size, divtol=1e30)
            missed = np.inf
            while True:
                try:
                    ksp.solve(right, solution)
                except PETSc.Error as error:
                    raise shell.failure or error from None
                converged = ksp.getConvergedReason() == PETSc.KSP.ConvergedReason.CONVERGED_ATOL
                if converged and accuracy > TRUSTED and not overrides:
                    return solution.array_r, 0.0
                residual = load - operator(solution.array_r)
                before, missed = missed, float(np.sqrt(space.dot(residual, residual))) / size
                if missed <= 2 * accuracy:
                    return solution.array_r, 0.0
                if not (converged and missed < before / 2):
                    return solution.array_r, missed if missed < 1 else 1.0

        try:
            yield solve
        finally:
            for item in (ksp, solution, right):
                item.destroy()
