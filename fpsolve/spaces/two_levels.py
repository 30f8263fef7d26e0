"""A preconditioner whose iterations grow neither with the mesh nor with the ranks."""

from collections.abc import Callable, Mapping

import numpy as np
from petsc4py import PETSc

from fpsolve.arrays import Ints
from fpsolve.meshing.cells import barycentric
from fpsolve.parallel import Comm, before
from fpsolve.spaces.element import Element
from fpsolve.spaces.numbering import Numbering

TRIAL = 8  # iterations
COARSE = {
    "ksp_type": "preonly",
    "pc_type": "hypre",
    "pc_hypre_boomeramg_strong_threshold": 0.5,
    "pc_hypre_boomeramg_coarsen_type": "HMIS",
    "pc_hypre_boomeramg_interp_type": "ext+i",
    "pc_hypre_boomeramg_P_max": 3,
}
BLOCKS = {"ksp_type": "preonly", "pc_type": "bjacobi"}
SWEEP = {"ksp_type": "preonly", "pc_type": "sor", "pc_sor_local_forward": True}
OVERLAPPING = {"ksp_type": "preonly", "pc_type": "asm"}


class TwoLevels:
    """ILU(0) on each rank's rows, plus a coarse solver; then a correction where the ranks meet.

    Blocks that overlap would need no correction, but PETSc copies those, which takes half as much
    memory again. If it `sweeps`, Gauss-Seidel stands in for ILU, and there are no factors.
    """

    def __init__(
        self,
        matrix: PETSc.Mat,
        interpolation: PETSc.Mat,
        solver: Callable[[PETSc.Mat, Mapping[str, object]], PETSc.KSP],
        sweeps: bool,
    ) -> None:
        self._uses_coarse: bool | None = None
        coarse = _bare(matrix.ptap(interpolation))
        self._interpolation, self._coarse_vectors = interpolation, coarse.createVecs()
        self._solvers = [solver(coarse, COARSE)]
        self._owned = [coarse, interpolation, *self._coarse_vectors]
        if matrix.comm.size > 1:
            self._border = _border(matrix)
            rows = PETSc.IS().createGeneral(self._border + matrix.owner_range[0], matrix.comm)
            self._rows = _bare(matrix.createSubMatrix(rows))
            square = _bare(matrix.createSubMatrix(rows, rows))
            self._solvers.append(solver(square, OVERLAPPING))
            self._border_vectors = square.createVecs()
            self._owned += [rows, square, self._rows, *self._border_vectors]
        # Last, since the factors are the largest part, and the work space is gone by now.
        self._solvers.append(solver(matrix, SWEEP if sweeps else BLOCKS))

    def try_out(self, ksp: PETSc.KSP, load: PETSc.Vec, solution: PETSc.Vec) -> None:
        """On the first load. Where the drift dominates a cell, the coarse level does harm."""
        if self._uses_coarse is not None or not load.norm():
            return
        most, left = ksp.getTolerances()[-1], []
        ksp.setTolerances(max_it=TRIAL)
        for uses_coarse in (True, False):
            self._uses_coarse = uses_coarse
            ksp.solve(load, solution)
            left.append((ksp.its if ksp.is_converged else np.inf, ksp.norm))
        ksp.setTolerances(max_it=most)
        self._uses_coarse = left[0] < left[1]

    def apply(self, _pc: PETSc.PC, residual: PETSc.Vec, result: PETSc.Vec) -> None:
        coarse, *border, blocks = self._solvers
        load, solution = self._coarse_vectors
        blocks.pc.apply(residual, result)
        if self._uses_coarse:
            self._interpolation.multTranspose(residual, load)
            coarse.pc.apply(load, solution)
            self._interpolation.multAdd(solution, result, result)
        if border:
            load, solution = self._border_vectors
            self._rows.mult(result, load)
            load.array[:] = residual.array_r[self._border] - load.array_r
            border[0].pc.apply(load, solution)
            result.array[self._border] += solution.array_r

    def destroy(self, _pc: PETSc.PC) -> None:
        for item in (*self._solvers, *self._owned):
            item.destroy()


def _bare(matrix: PETSc.Mat) -> PETSc.Mat:
    """Without the work space that a product or a submatrix keeps, which is larger than itself."""
    copy = matrix.copy()
    matrix.destroy()
    return copy


def _border(matrix: PETSc.Mat) -> Ints:
    """This rank's rows that are coupled to another's."""
    first, last = matrix.owner_range

    def with_neighbours(rows: Ints) -> Ints:
        found = PETSc.IS().createGeneral(rows.astype(PETSc.IntType), PETSc.COMM_SELF)
        matrix.increaseOverlap(found)
        return np.sort(found.indices)

    near = with_neighbours(np.arange(first, last))
    near = with_neighbours(near[(near < first) | (near >= last)])
    return near[(near >= first) & (near < last)] - first


def from_vertices(numbering: Numbering, element: Element, nodes: Ints, comm: Comm) -> PETSc.Mat:
    """The interpolation of linear elements at these nodes."""
    vertices, is_vertex = numbering.cells[:, : element.dim + 1], np.zeros(numbering.local, bool)
    is_vertex[vertices] = True
    count = int((owned := is_vertex[: numbering.owned]).sum())
    numbers = numbering.with_ghosts(before(comm, count) + owned.cumsum() - 1.0)
    places = np.empty(numbering.local, np.int64)
    places[numbering.cells.ravel()] = np.arange(numbering.cells.size)
    cells, local = np.divmod(places[nodes], element.size)
    weights = barycentric(element.nodes)[local]
    columns, used = numbers.astype(PETSc.IntType)[vertices[cells]], weights > 1e-12
    rows = np.append(0, used.sum(1).cumsum()).astype(PETSc.IntType), columns[used], weights[used]
    return PETSc.Mat().createAIJ(((len(nodes), None), (count, None)), csr=rows, comm=comm)
