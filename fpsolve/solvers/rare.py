"""What the tasks on rare events share: their pins, and the comparison of two degrees."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fpsolve.arrays import Bools, Floats
from fpsolve.meshing.basins import deep_wells
from fpsolve.meshing.cut import Cut
from fpsolve.parallel import total
from fpsolve.solvers.adaptivity import Finding, Survey
from fpsolve.solvers.assessment import Cause
from fpsolve.solvers.comparison import Comparison
from fpsolve.solvers.indicators import predict, tails
from fpsolve.solvers.numerics import Numerics
from fpsolve.solvers.reduction import Reduction
from fpsolve.spaces.field import Scaled
from fpsolve.spaces.generator import Generator
from fpsolve.spaces.mesh_operator import MeshOperator
from fpsolve.spaces.mesh_space import MeshSpace
from fpsolve.spaces.operator import Operator
from fpsolve.spaces.product.field import ProductField
from fpsolve.spaces.space import Space

DEEP = 10.0  # a well with a higher barrier, in units of the temperature, gets a pin
# `shares` are of the degree below, and a number's error falls as the square of a function's.
GAIN = 0.03
STEEP = "cells in which the energy rises too far"


@dataclass(frozen=True, eq=False)
class Answer:
    """One solve. Its numbers are logarithms or chances, so that their errors are absolute."""

    space: Space
    numbers: dict[str, Floats]
    fields: Mapping[str, Scaled | ProductField]
    shares: Floats
    densities: Sequence[Floats]  # at the quadrature points: where the paths spend their time
    # Errors that a second degree would not show, cell by cell.
    unseen: dict[str, Floats] = field(default_factory=dict)
    extras: dict[str, Floats] = field(default_factory=dict)  # numbers that are not compared
    leak: float = 0.0  # the relative error from the outflow through a cut
    error: float | None = None
    cause: str = ""
    decay: float = 0.15  # see `Finding`


@dataclass(eq=False, kw_only=True)
class RareTask(ABC):
    numerics: Numerics
    comparison: Comparison
    tilted: bool  # whether the weighted form serves
    metric: Floats  # in which cells should be round
    centres: Floats  # of the attractors
    _last: Answer | None = None

    @abstractmethod
    def answer(self, operator: Operator) -> Answer: ...

    def generator(self, operator: Operator) -> Generator:
        assert isinstance(operator, MeshOperator)
        return Generator(operator, self.tilted)

    def bare(self, space: Space, cut: Cut | None) -> list[Answer]:
        return [self._solve(space, cut)]

    def survey(self, space: Space, cut: Cut | None) -> Survey[Answer]:
        lower = self._solve(space, cut)
        return Survey(self._finding(lower, cut, None)[0], lambda: self._verify(lower, cut))

    def pins(self, generator: Generator, held: Floats | None = None) -> Floats:
        """A load for each deep well's bottom, but for those that drain into the nodes `held`."""
        space, equation = generator.space, generator.space.equation
        if not generator.tilted:
            first = self.centres[: 0 if held is not None or equation.drains else 1]
            rounding = self.numerics.tolerance / 1000
            with Reduction(generator.operator, space.vertices_near(first), rounding, held) as found:
                return found.pins
        partition, mesh = space.partition, space.partition.mesh
        vertices, drained = mesh.cells[:, : mesh.dim + 1], np.zeros(len(mesh.points), bool)
        if held is not None:
            drained[vertices[space.numbering.gather(held)[:, : mesh.dim + 1] > 0]] = True
        for sink, (cells, opposite) in partition.outlets.items():
            if equation.exits[sink].rate is None:
                drained[vertices[cells][np.arange(mesh.dim + 1) != opposite[:, None]]] = True
        heights = np.nan_to_num(
            generator.heights(mesh.points), nan=1e300, posinf=1e300, neginf=-1e300
        )
        wells = deep_wells(mesh, heights, drained, DEEP)
        loads = [space.peak(1.0 * (mesh.glued == well)) for well in wells.tolist()]
        return np.reshape(loads, (len(loads), space.owned))

    def _solve(self, space: Space, cut: Cut | None) -> Answer:
        if self._last is None or not self._last.space.is_like(space):
            self._last = None
            with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
                self._last = self.answer(space.operator(cut))
        return self._last

    def _verify(self, lower: Answer, cut: Cut | None) -> tuple[list[Answer], Finding]:
        higher = self._solve(lower.space.finer(), cut)
        answer, other = self.comparison.order(lower, higher)
        factor, gaps = self.comparison.number_factor(higher.space.degree), {}
        for name, values in answer.numbers.items():
            gaps[f"the {name}"] = factor * _distance(values, other.numbers[name])
        worst = max(gaps, key=lambda name: gaps[name])
        finding, cause = self._finding(answer, cut, (worst, gaps[worst]), other)
        return [replace(answer, error=finding.error, cause=cause)], finding

    def _finding(
        self,
        answer: Answer,
        cut: Cut | None,
        measured: tuple[str, float] | None,
        other: Answer | None = None,
    ) -> tuple[Finding, str]:
        """Also the largest part of the error. `other` is the second opinion."""
        space, tolerance = answer.space, self.numerics.tolerance
        weighted = answer.densities if isinstance(space, MeshSpace) else []
        shares = np.nan_to_num(answer.shares) + sum(_quadrature_shares(space, q) for q in weighted)
        rough = float(total(space.comm, shares.sum()))
        cause, error = measured or (Cause.MESH, min(GAIN * rough, 1.0))
        shares, parts = shares * (error / rough if rough else 0.0), {cause: error}
        for name, own in answer.unseen.items():
            shares, parts[name] = shares + own, float(total(space.comm, own.sum()))
        wider = None
        if cut is not None and cut.open.any():
            near = _tails(answer, cut)
            if cut.snug:  # a rate needs so coarse a mesh that its mode's tails may be all noise
                near = (
                    np.maximum(near - np.abs(near - _tails(other, cut)), 0) if other else 0 * near
                )
            parts[Cause.CUT] = float(np.nan_to_num(near).sum()) + answer.leak
            tight: Bools = near > max(tolerance / 4 / len(near), 0 if self.tilted else error)
            tight |= answer.leak > max(
                tolerance / 4, 2 * abs(answer.leak - other.leak) if other else np.inf
            )
            if cut.snug:
                tight &= parts[Cause.CUT] > max(tolerance / 2, error)
            if tight.any() and error < 0.03:
                wider = cut.widened_at(tight, 0.25)
        # What a second degree does not show falls only as the square of the cells' size.
        unseen = sum(parts[name] for name in answer.unseen) if isinstance(space, MeshSpace) else 0
        order = 1 if unseen > error else round(1.4 * space.degree)
        decay = answer.decay if order > 1 else 1.0
        finding = Finding(sum(parts.values()), shares, self.metric, decay, wider, order)
        return finding, max(parts, key=lambda name: parts[name])


def _distance(first: Floats, second: Floats) -> float:
    """The largest difference, up to 1. Equal infinities have none."""
    if first.shape != second.shape:
        return 1.0
    apart = np.abs(np.subtract(first, second, out=np.zeros(len(first)), where=first != second))
    return min(float(np.nan_to_num(apart, nan=1).max(initial=0)), 1)


def _tails(answer: Answer, cut: Cut) -> Floats:
    found = (tails(answer.space, cut, density) for density in answer.densities)
    return np.max([np.zeros(cut.open.sum()), *found], axis=0)


def _quadrature_shares(space: Space, density: Floats) -> Floats:
    """A rule of twice the degree errs by about the square of what a polynomial misses."""
    density = np.nan_to_num(density, posinf=0, neginf=0)
    missed, masses = predict(space, density)[0].l1, space.by_cell(np.abs(density))
    return missed**2 / (masses + 1e-300)


def pair_shares(generator: Generator, first: Floats, second: Floats, log_size: float) -> Floats:
    """The cells' parts in the error of second.A first, over exp(`log_size`); both are by cell."""
    rough = generator.energies(generator.space.element.finest(np.stack([first, second])))
    logs = np.log(rough).sum(0) / 2 - generator.floors - log_size
    return np.nan_to_num(np.exp(np.minimum(logs, 0)))


def away_from(space: MeshSpace, pins: Floats) -> Bools:
    """The cells that touch no pin. A solution's parts are rough at one, but their sum is not."""
    return ~space.numbering.gather(pins.sum(0)).any(1)
