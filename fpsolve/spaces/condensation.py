"""A solver that eliminates each cell's inner nodes first (static condensation)."""

import math
from collections.abc import Iterable
from functools import partial

import numpy as np
from petsc4py import PETSc

from fpsolve.arrays import Floats, Ints
from fpsolve.errors import SolverError
from fpsolve.parallel import Comm, before, together
from fpsolve.spaces.element import Element
from fpsolve.spaces.linear import LinearSolver, Method
from fpsolve.spaces.numbering import Numbering
from fpsolve.spaces.two_levels import from_vertices


class CondensedSolver:
    """Solves A u = load, for A given as batches of cell matrices with their cells' numbers.

    With inner nodes i and shared nodes s, PETSc sees only A_ss - A_si A_ii^-1 A_is.
    """

    def __init__(
        self,
        numbering: Numbering,
        element: Element,
        matrices: Iterable[tuple[Ints, Floats]],
        comm: Comm,
        method: Method,
    ) -> None:
        self._numbering, self._element, shared = numbering, element, element.shared
        self._outer, self._inner = numbering.cells[:, :shared], numbering.cells[:, shared:].copy()
        on_facets = np.ones(numbering.owned, bool)
        on_facets[self._inner] = False
        self._skeleton = np.flatnonzero(on_facets)
        first = before(comm, len(self._skeleton))
        rows = numbering.gather(first + on_facets.cumsum() - 1.0)[:, :shared].astype(PETSc.IntType)
        matrix = self._allocate(rows, first, comm)

        count, inner = self._inner.shape
        self._forward = np.empty((count, shared + inner, inner))  # A_si A_ii^-1 above A_ii^-1
        self._backward = np.empty((count, inner, shared))  # A_ii^-1 A_is
        with together(comm):
            for cells, a in matrices:
                try:
                    inverse = np.linalg.inv(a[:, shared:, shared:])
                except np.linalg.LinAlgError:
                    raise SolverError(
                        "nothing moves in some cell, so its matrix is singular"
                    ) from None
                lower = a[:, :shared, shared:] @ inverse
                self._forward[cells, :shared], self._forward[cells, shared:] = lower, inverse
                self._backward[cells] = inverse @ a[:, shared:, :shared]
                complement = a[:, :shared, :shared] - lower @ a[:, shared:, :shared]
                values = complement.reshape(len(cells), -1)
                matrix.setValuesRCV(rows[cells], rows[cells], values, addv=True)
        matrix.assemble()
        interpolation = partial(from_vertices, numbering, element, self._skeleton, comm)
        self._solve = LinearSolver(matrix, method, interpolation)

    def __call__(self, load: Floats, accuracy: float = 0.0) -> Floats:
        """An iterative solver may stop at a relative residual of `accuracy`."""
        shared = self._outer.shape[1]
        eliminated = np.matvec(self._forward, load[self._inner])
        reduced = load - self._numbering.scatter(eliminated[:, :shared])
        result = np.zeros_like(load)
        result[self._skeleton] = self._solve(reduced[self._skeleton], accuracy)
        around = self._numbering.with_ghosts(result)[self._outer]
        result[self._inner] = eliminated[:, shared:] - np.matvec(self._backward, around)
        return result

    def close(self) -> None:
        self._solve.close()

    def _allocate(self, rows: Ints, first: int, comm: Comm) -> PETSc.Mat:
        """A matrix with room for each cell's entries, less those that neighbours have in common."""
        size, shared, element = len(self._skeleton), rows.shape[1], self._element
        # Round a node, each cell but the first joins an earlier one at a facet.
        on_facet = math.comb(element.degree + element.dim - 1, element.degree)
        around = self._numbering.scatter(np.ones(rows.shape))[self._skeleton]
        most = around * (shared - on_facet) + on_facet
        here = (rows >= first) & (rows < first + size)
        own = here.sum(1, keepdims=True)
        # For a row of another rank, all that is known is that this rank's columns are not its own.
        diagonal = np.where(here, own, shared - own)
        off_diagonal = np.where(here, shared - own, shared)
        widths = size, comm.allreduce(size) - size
        room = [
            np.minimum(self._numbering.scatter(1.0 * counts)[self._skeleton], most.clip(max=width))
            for counts, width in zip((diagonal, off_diagonal), widths, strict=True)
        ]
        nnz = [each.astype(rows.dtype) for each in room] if size else (0, 0)
        matrix = PETSc.Mat().createAIJ(((size, None),) * 2, nnz=nnz, comm=comm)
        # Cells that touch only at a vertex or an edge need more.
        matrix.setOption(PETSc.Mat.Option.NEW_NONZERO_ALLOCATION_ERR, False)
        return matrix
