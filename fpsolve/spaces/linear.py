"""PETSc's solvers, chosen and checked."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from petsc4py import PETSc

from fpsolve.arrays import Floats
from fpsolve.errors import InputError, SolverError
from fpsolve.spaces.two_levels import TwoLevels

FULL_ACCURACY = 1e-12  # the relative residual of an iterative solve, unless less is asked for
DIRECT = {
    "ksp_type": "preonly",
    "pc_type": "lu",
    "pc_factor_mat_solver_type": "mumps",
    "mat_mumps_icntl_14": 50,  # room for pivoting, in percent
}
# In a plane, METIS takes longer than the factorisation. Approximate minimum fill does as well.
PLANAR = DIRECT | {"mat_mumps_icntl_7": 2}
# At high degree the mesh is coarse, and ILU(0) on the condensed matrix beats multigrid many times.
INCOMPLETE = {
    "ksp_type": "gmres",
    "ksp_pc_side": "right",  # so that the residual that is tested is the true one
    "ksp_gmres_restart": 150,
    "ksp_max_it": 900,
    "pc_type": "bjacobi",
}
# Factors in single precision take half the memory and time, and a few iterations mend them.
SINGLE = (
    INCOMPLETE
    | DIRECT
    | {
        "ksp_type": "fgmres",
        "ksp_max_it": 30,
        "pc_precision": "single",
        "mat_mumps_cntl_1": 0.0,  # no pivoting or scaling: the iterations would show a failure
        "mat_mumps_icntl_8": 0,
        "mat_mumps_icntl_7": 5,  # METIS
    }
)
MULTIGRID = INCOMPLETE | {"pc_type": "hypre", "pc_hypre_boomeramg_strong_threshold": 0.6}
# ILU alone needs twice the iterations on cells of half the size. A cycle of multigrid for linear
# elements, added to it, takes out the smooth errors that are the cause.
TWO_LEVELS = INCOMPLETE | {"ksp_max_it": 300, "pc_type": "python"}
# With no factors and few vectors to keep: far less memory, but the iterations take twice as long.
SWEEPS = TWO_LEVELS | {
    "pc_python_sweeps": True,
    "ksp_gmres_restart": 30,
    "ksp_gmres_breakdown_tolerance": 1e30,  # a residual at the level of rounding is no breakdown
}


@dataclass(frozen=True)
class Method:
    """Sets of PETSc options; each is tried when the one before has failed."""

    choices: tuple[Mapping[str, object], ...] = (DIRECT,)
    overrides: Mapping[str, object] = field(default_factory=dict)  # the user's

    def factors_first(self) -> "Method":
        """With no mass term, or with slivers among the cells, ILU needs hundreds of iterations."""
        choices = sorted(self.choices, key=lambda c: (c["pc_type"] != "lu", c is SWEEPS))
        return replace(self, choices=tuple(choices))

    def options(self) -> list[Mapping[str, object]]:
        if not self.overrides:
            return list(self.choices)
        chosen = self.overrides.get("pc_type")
        base = self.choices[0] if chosen is None else DIRECT if chosen == "lu" else INCOMPLETE
        return [base]


def make_ksp(
    matrix: PETSc.Mat,
    options: Mapping[str, object],
    overrides: Mapping[str, object],
    preconditioner: TwoLevels | None = None,
) -> PETSc.KSP:
    """The `overrides` are the user's."""
    ksp, database = PETSc.KSP().create(matrix.comm), PETSc.Options("fpsolve_")
    ksp.setOptionsPrefix("fpsolve_")
    ksp.setOperators(matrix)
    options = {**options, **overrides}
    try:
        for name, value in options.items():
            database[name] = value
        ksp.setFromOptions()
        if preconditioner is not None:
            ksp.pc.setPythonContext(preconditioner)
        ksp.setUp()
        ksp.setUpOnBlocks()
    except PETSc.Error as error:
        cause = str(error).splitlines()[-1]
        if overrides:
            raise InputError(f"numerics.petsc: PETSc refused these options: {cause}") from None
        raise SolverError(f"PETSc could not set up its solver: {cause}") from error
    finally:
        for name in options:
            del database[name]
    return ksp


class LinearSolver:
    """Takes over the matrix, and frees it on `close`.

    The `interpolation` from linear elements is made only if the method needs it.
    """

    def __init__(
        self, matrix: PETSc.Mat, method: Method, interpolation: Callable[[], PETSc.Mat]
    ) -> None:
        self._matrix = matrix
        self._solution, self._load = matrix.createVecs()
        # Single precision has too few exponents for the entries in SI units.
        self._scale = 1 / (matrix.norm(PETSc.NormType.INFINITY) or 1.0)
        matrix.scale(self._scale)
        self._overrides, self._choices = method.overrides, method.options()
        self._interpolation = interpolation
        self._ksp = self._next_ksp()

    def __call__(self, load: Floats, accuracy: float) -> Floats:
        self._load.array[:] = self._scale * load
        while True:
            if "ksp_rtol" not in self._overrides:
                self._ksp.setTolerances(rtol=max(accuracy, FULL_ACCURACY), atol=0.0)
            if self._ksp.pc.getType() == "python":
                self._ksp.pc.getPythonContext().try_out(self._ksp, self._load, self._solution)
            self._ksp.solve(self._load, self._solution)
            if (reason := self._ksp.getConvergedReason()) > 0:
                break
            if not self._choices:
                raise SolverError(f"the linear solver failed (KSPConvergedReason {reason})")
            self._ksp.destroy()
            self._ksp = self._next_ksp()
        if self._overrides:
            self._check_residual(max(accuracy, 1e-5))
        return self._solution.array_r

    def close(self) -> None:
        """Free the factors now: in parallel, PETSc puts off what the garbage collector drops."""
        for item in (self._ksp, self._matrix, self._solution, self._load):
            item.destroy()

    def _next_ksp(self) -> PETSc.KSP:
        options, levels = self._choices.pop(0), None
        if options["pc_type"] == "python":
            solver, sweeps = partial(make_ksp, overrides={}), "pc_python_sweeps" in options
            levels = TwoLevels(self._matrix, self._interpolation(), solver, sweeps)
        return make_ksp(self._matrix, options, self._overrides, levels)

    def _check_residual(self, accuracy: float) -> None:
        """With options such as `preonly` and `jacobi`, PETSc reports success whatever it got."""
        residual = self._load.duplicate()
        self._matrix.mult(self._solution, residual)
        residual.axpy(-1, self._load)
        missed, wanted = residual.norm(), self._load.norm()
        residual.destroy()
        if not missed <= 10 * accuracy * wanted:
            raise SolverError(
                f"the options in numerics.petsc left a relative residual of {missed / wanted:.1e}"
            )
