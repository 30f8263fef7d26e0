"""PETSc's solvers, chosen and checked."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from petsc4py import PETSc

from fpsolve.arrays import Floats
from fpsolve.errors import InputError, SolverError

DIRECT = {
    "ksp_type": "preonly",
    "pc_type": "lu",
    "pc_factor_mat_solver_type": "mumps",
    "mat_mumps_icntl_14": 50,  # room for pivoting, in percent
}
ITERATIVE = {
    "ksp_type": "gmres",
    "ksp_pc_side": "right",  # so that the residual that is tested is the true one
    "ksp_gmres_restart": 60,
    "ksp_rtol": 1e-10,
    "ksp_max_it": 1000,
    "pc_type": "bjacobi",
}


@dataclass(frozen=True)
class Method:
    direct: bool = True
    overrides: Mapping[str, object] = field(default_factory=dict)  # the user's PETSc options

    @property
    def options(self) -> dict[str, object]:
        chosen = self.overrides.get("pc_type")
        direct = self.direct if chosen is None else chosen == "lu"
        return {**(DIRECT if direct else ITERATIVE), **self.overrides}


class LinearSolver:
    """Takes over the matrix, and frees it on `close`."""

    def __init__(self, matrix: PETSc.Mat, method: Method) -> None:
        self._matrix, (self._solution, self._load) = matrix, matrix.createVecs()
        self._ksp = PETSc.KSP().create(matrix.comm)
        self._ksp.setOptionsPrefix("fpsolve_")
        self._ksp.setOperators(matrix)
        database, options = PETSc.Options("fpsolve_"), method.options
        try:
            for name, value in options.items():
                database[name] = value
            self._ksp.setFromOptions()
            self._ksp.setUp()
            self._ksp.setUpOnBlocks()
        except PETSc.Error as error:
            cause = str(error).splitlines()[-1]
            if method.overrides:
                raise InputError(f"numerics.petsc: PETSc refused these options: {cause}") from None
            raise SolverError(f"PETSc could not set up its solver: {cause}") from error
        finally:
            for name in options:
                del database[name]
        self._trusted = not method.overrides

    def __call__(self, load: Floats) -> Floats:
        self._load.array[:] = load
        self._ksp.solve(self._load, self._solution)
        if (reason := self._ksp.getConvergedReason()) < 0:
            raise SolverError(f"the linear solver failed (PETSc's KSPConvergedReason {reason})")
        if not self._trusted:
            self._check_residual()
        return self._solution.array_r

    def close(self) -> None:
        """Free the factors now: in parallel, PETSc puts off what the garbage collector drops."""
        for item in (self._ksp, self._matrix, self._solution, self._load):
            item.destroy()

    def _check_residual(self) -> None:
        """With options such as `preonly` and `jacobi`, PETSc reports success whatever it got."""
        residual = self._load.duplicate()
        self._matrix.mult(self._solution, residual)
        residual.axpy(-1, self._load)
        missed, wanted = residual.norm(), self._load.norm()
        residual.destroy()
        if not missed <= 1e-5 * wanted:
            raise SolverError(
                f"the linear solver left a relative residual of {missed / wanted:.1e}"
            )
