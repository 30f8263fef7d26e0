"""A process reduced to the flows between a few states, each with its relative accuracy.

A state is a set of nodes: a pin in a deep well, or a committor's set. With the states held fixed, A
is well conditioned. Each flow is a sum over cells in which nothing cancels, and what remains is a
small system, which is solved with as many digits as its range needs.
"""

from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from typing import Any

import mpmath
import numpy as np

from fpsolve.arrays import Floats
from fpsolve.parallel import Comm, anywhere, maximum, total
from fpsolve.spaces.generator import Generator
from fpsolve.spaces.operator import CUT

type Big = Any  # an mpmath number or matrix


class Network(ExitStack):
    """For a `with` block, inside which mpmath has the precision that is needed.

    The *ends* are the states, then the `sinks`. A row of `chances` is the chance to reach that end
    first. A row of `stays`, times rho, is the density of the paths that come from that state.
    """

    def __init__(self, generator: Generator, states: Floats, steady: Floats | None = None) -> None:
        """`states` has a row of ones and zeros for each. Densities there are `steady`, or 1."""
        super().__init__()
        self.generator, self.space, self.count = generator, generator.space, len(states)
        self._free = 1 - states.sum(0)
        outlets = generator.pieces[1:]
        self.sinks = [piece.sink for piece in outlets if piece.sink is not None]
        if not generator.tilted:
            self._forward = self.enter_context(
                generator.fixed_solver(1 - self._free, transposed=True)
            )
        self._backward = self.enter_context(generator.fixed_solver(1 - self._free))
        loads = [*states, *(self._free * generator.sink_load(piece) for piece in outlets)]
        self.chances = np.array([self._backward(load, 0.0) for load in loads])
        self.stays = self.chances[: self.count]
        if not generator.tilted:
            stays = [
                self._forward(state * (1 if steady is None else steady), 0.0) for state in states
            ]
            self.stays = np.array(stays).reshape(self.count, self.space.owned)
        self._nodal = np.array([self.space.numbering.gather(row) for row in self.chances])
        signs, logs = self._flows()
        self._log_sizes = logs  # [from, to]
        known = np.append(logs, self._measures[0])
        known = known[np.abs(known) < 1e9]
        self.enter_context(mpmath.workdps(40 + int(np.ptp(known) / 2 if len(known) else 0)))
        self.flows = [
            [int(s) * mpmath.exp(x) for s, x in zip(*row, strict=True)]
            for row in zip(signs.tolist(), logs.tolist(), strict=True)
        ]

    @cached_property
    def matrix(self) -> Big:
        """A on the states. What leaks through a cut is left out."""
        matrix = mpmath.zeros(self.count)
        for i, row in enumerate(self.flows):
            for j, flow in enumerate(row):
                if j != i and (j < self.count or self.sinks[j - self.count] != CUT):
                    matrix[i, i] += flow
                    if j < self.count:
                        matrix[i, j] = -flow
        return matrix

    @property
    def masses(self) -> list[Big]:
        """Of the `stays`."""
        return [mpmath.exp(log) for log in self._measures[0].tolist()]

    def means(self, vector: Floats) -> Floats:
        """Of a function, under each of the `stays`."""
        return total(self.space.comm, np.tensordot(self._measures[1], self.space.values(vector), 2))

    def gathered(self, vector: Floats, forward: bool = False) -> Floats:
        """The integral of a function along the path, until that reaches an end."""
        by_cell = self.generator.mass(self.space.numbering.gather(vector))
        return self.response(self.generator.load(by_cell), forward)

    def response(self, load: Floats, forward: bool = False) -> Floats:
        """To a load with scaled rows, with the states held at zero; or that of the adjoint."""
        solve = self._forward if forward and not self.generator.tilted else self._backward
        return solve(self._free * load, 0.0)

    def adjoint(self, load: Floats) -> tuple[Floats, float]:
        """The forward response to a plain load, over a factor; and that factor's logarithm."""
        logs = np.log(np.abs(load)) - self.generator.levels
        highest = maximum(self.space.comm, logs, -1e300)
        return self.response(np.sign(load) * np.exp(logs - highest), forward=True), highest

    def flow_shares(self) -> Floats:
        """The cells' parts in the flows' relative errors, as far as those matter.

        A flow hardly does if another way between its two ends is wider.
        """
        return np.exp(np.minimum(self._pair_logs(self.space.element.finest), 0)).sum((0, 1))

    def shortcut_shares(self) -> Floats:
        """The same for what the flows gain in cells where rho is cut off, and so is too large."""
        generator, comm = self.generator, self.space.comm
        if not anywhere(comm, generator.clipped):
            return np.zeros(len(generator.floors))
        logs = self._pair_logs(lambda nodal: nodal)
        excess = generator.log_conductances(logs)
        return np.where(excess > 0, np.exp(np.minimum(logs + excess, 0)), 0).sum((0, 1))

    def _pair_logs(self, part: Callable[[Floats], Floats]) -> Floats:
        """For each state, end and cell: the logarithm of this part's share in the flow."""
        generator, count = self.generator, self.count

        def log_energies(nodal: Floats) -> Floats:
            sizes = np.abs(nodal).max(2, initial=1e-300)  # or their squares would underflow
            return np.log(generator.energies(part(nodal / sizes[..., None]))) + 2 * np.log(sizes)

        right = log_energies(self._changes(None))
        left = right[:count] if generator.tilted else log_energies(self._stays_nodal)
        logs = (left[:, None] + right) / 2 - generator.floors - self._widths()[..., None]
        logs[np.arange(count), np.arange(count)] = -np.inf
        return np.where(logs < np.inf, logs - np.log(1 + generator.tilted), -np.inf)

    def densities(self) -> Floats:
        """Each state's `stays`, as a density of mass 1 at the quadrature points."""
        return self._measures[1] / self.space.weights

    @property
    def leak(self) -> float:
        """The most that a state loses through the cut, over what it loses elsewhere."""
        if CUT not in self.sinks:
            return 0.0
        end = self.count + self.sinks.index(CUT)
        losses = [(row[end], self.matrix[i, i]) for i, row in enumerate(self.flows)]
        return max((float(min(abs(leak / rest), 1)) for leak, rest in losses if rest), default=0.0)

    @cached_property
    def _stays_nodal(self) -> Floats:
        nodal = np.array([self.space.numbering.gather(row) for row in self.stays])
        return nodal.reshape(self.count, *self._nodal.shape[1:])

    @cached_property
    def _measures(self) -> tuple[Floats, Floats]:
        """The logarithm of each state's mass, and its quadrature weights, which add up to 1."""
        generator, comm = self.generator, self.space.comm
        values = self._stays_nodal @ self.space.element.values.T * generator.weights
        signs, masses = _log_sums(comm, values.sum(2).T, generator.floors)
        with np.errstate(divide="ignore"):
            logs = np.log(np.abs(values)) - generator.floors[:, None] - masses[:, None, None]
        return masses, np.sign(values) * signs[:, None, None] * np.exp(logs)

    def _changes(self, sink: int | None, cells: Any = slice(None)) -> Floats:
        """The chances in these cells, less 1 for the sink, or else for the likeliest end.

        Beside 1 a small change is lost in rounding, but the sum of the other chances has it.
        """
        nodal = self._nodal[:, cells].copy()
        each = np.arange(nodal.shape[1])
        own = nodal.mean(2).argmax(0) if sink is None else self.count + self.sinks.index(sink)
        nodal[own, each] = 0
        nodal[own, each] = -nodal.sum(0)
        return nodal

    def _flows(self) -> tuple[Floats, Floats]:
        generator, terms = self.generator, []
        for cells, matrices, sink in generator.pieces:
            right = self._changes(sink, cells)
            left = right[: self.count] if generator.tilted else self._stays_nodal[:, cells]
            terms.append(-left.swapaxes(0, 1) @ matrices @ right.transpose(1, 2, 0))
        floors = np.concatenate([generator.floors[piece.cells] for piece in generator.pieces])
        return _log_sums(self.space.comm, np.concatenate(terms), floors)

    def _widths(self) -> Floats:
        """The logarithm of the flow against which each one's error counts."""
        count, ends = self._log_sizes.shape
        flows = np.where(np.eye(count, ends, dtype=bool), -np.inf, self._log_sizes)
        if not self.generator.tilted:  # all that leaves the state
            return flows.max(1, keepdims=True, initial=-np.inf).repeat(ends, 1)
        widest = np.full((ends, ends), np.inf)  # all sinks count as one end
        widest[:count], widest[:, :count] = flows, flows.T
        for via in range(ends):
            widest = np.maximum(widest, np.minimum(widest[:, [via]], widest[via]))
        return widest[:count]


def _log_sums(comm: Comm, terms: Floats, floors: Floats) -> tuple[Floats, Floats]:
    """The signs and logarithms of the sums, over the first axis, of the terms times exp(-floor)."""
    with np.errstate(divide="ignore"):
        logs = np.log(np.abs(terms)) - floors.reshape(-1, *[1] * (terms.ndim - 1))
        highest = np.max(comm.allgather(logs.max(0, initial=-1e300)), axis=0)
        sums = total(comm, (np.sign(terms) * np.exp(logs - highest)).sum(0))
        return np.sign(sums), highest + np.log(np.abs(sums))


def logarithm(value: Big) -> float:
    """NaN for what is not above zero, which only a mesh that is too coarse gives."""
    return float(mpmath.log(value)) if value > 0 else np.nan


def solved(matrix: Big, load: list[Big]) -> list[Big]:
    """Of the small system; NaN if it is singular."""
    try:
        return list(mpmath.lu_solve(matrix, load)) if load else []
    except (ZeroDivisionError, TypeError):
        return [mpmath.nan] * len(load)
