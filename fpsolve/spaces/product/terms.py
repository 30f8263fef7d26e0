"""The weak form on a product, as terms whose coefficients are products of a few factors' functions.

The terms are those of `weak_form` and `facets`.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fpsolve.arrays import Bools, Floats
from fpsolve.meshing.boundary import box_label, mesh_labels
from fpsolve.meshing.cut import Cut
from fpsolve.problem.equation import Equation
from fpsolve.problem.formula import Formula, Stack
from fpsolve.problem.separation import Factors, factors_of, finite_on_grid, section, separate
from fpsolve.spaces.coefficients import sampled
from fpsolve.spaces.operator import CUT, KILLED
from fpsolve.spaces.product.factor import Rule

if TYPE_CHECKING:
    from fpsolve.spaces.product.space import ProductSpace

# (a factor, numbers at its rule's points) -> those, in a shape that broadcasts with the others'.
type Lift = Callable[[int, Floats], Floats]


class Block(NamedTuple):
    """A function of some of the factors."""

    factors: Factors
    values: Callable[[Lift], Floats]


@dataclass(frozen=True, eq=False)
class Term:
    """The integral of a product of blocks, times a slope or the value of each of two functions."""

    home: int  # the factor across which it moves mass
    rules: Sequence[Rule]
    test: int | None  # the slope's axis, or None for the value
    trial: int | None
    blocks: Sequence[Block]
    sink: int | None = None  # into which it takes mass


def weak_terms(space: "ProductSpace", equation: Equation, cut: Cut | None) -> Iterator[Term]:
    """With a `cut`, the drift flows out through its open ends."""
    rules, axes = [factor.rule for factor in space.factors], range(equation.dim)
    integrands: list[tuple[Formula, int | None, int | None]] = [
        *((equation.diffusion[i, j], i, j) for i in axes for j in axes),
        *((equation.velocity[i].transformed("-a"), i, None) for i in axes),
        (equation.killing, None, None),
    ]
    for formula, test, trial in integrands:
        for monomial in separate(formula, space.owners, space.landmarks):
            home = (
                min(min(own, default=0) for own in monomial) if test is None else space.owners[test]
            )
            blocks = [_block(space, own or frozenset([home]), f) for own, f in monomial.items()]
            yield Term(home, rules, test, trial, blocks, KILLED if test is None else None)
    for home in range(len(rules)):
        for sink, rule, label in _outlets(space, equation, cut, home):
            own = [*rules[:home], rule, *rules[home + 1 :]]
            yield from _Outlet(space, equation, home, own, sink, label).terms()


def _block(space: "ProductSpace", own: Factors, formula: Formula) -> Block:
    if len(own) == 1 and formula.seams:
        (n,) = own
        factor = space.factors[n]
        alone = Stack.of([section(formula, factor.axes, space.landmarks[0])])
        values = sampled(alone, factor.space.element, factor.cells, factor.space.points)
        return Block(own, lambda lift: lift(n, values.ravel()))
    return Block(own, partial(_values, space, [f.rule for f in space.factors], formula, own))


def _values(
    space: "ProductSpace", rules: Sequence[Rule], formula: Formula, own: Factors, lift: Lift
) -> Floats:
    coordinates = [np.asarray(x) for x in space.landmarks[0]]
    for n in own:
        for axis, x in zip(space.factors[n].axes, rules[n].points.T, strict=True):
            coordinates[axis] = lift(n, x)
    return finite_on_grid(formula, coordinates)


def _outlets(
    space: "ProductSpace", equation: Equation, cut: Cut | None, n: int
) -> Iterator[tuple[int, Rule, Formula | None]]:
    """For each sink on a factor's facets: a rule, and where on them it is, if not all over."""
    factor, region = space.factors[n], space.region
    partition, axis = factor.space.partition, factor.axes[0]

    def rule(chosen: Bools) -> Rule:
        return factor.facet_rule(*partition.facets(chosen))

    if not region.boxed[axis]:
        labels = mesh_labels(equation, partition.mesh)
        for sink, wall in enumerate(equation.exits):
            if (chosen := labels == equation.walls.index(wall)).any():
                yield sink, rule(chosen), None
        return
    ends, open_ = (partition.mesh.normals[:, 0] > 0).astype(int), np.zeros(2, bool)
    if cut is not None and (open_ := cut.open[axis]).any():
        yield CUT, rule(open_[ends]), None
    for end in ends.tolist() if equation.exits else ():
        if space.bounds[end][axis] == region.ends[axis, end]:
            label, at = box_label(equation, region, (axis, end)), region.ends[axis, [[end]]]
            for sink in range(len(equation.exits)):
                if (here := label.transformed(f"a == {sink}")).constant != 0:
                    on_end = replace(rule(ends == end), points=at)
                    yield sink, on_end, None if here.constant else here


@dataclass(frozen=True, eq=False)
class _Outlet:
    space: "ProductSpace"
    equation: Equation
    home: int
    rules: Sequence[Rule]
    sink: int
    where: Formula | None

    def terms(self) -> Iterator[Term]:
        equation, axes = self.equation, self.space.factors[self.home].axes
        wall = None if self.sink == CUT else equation.exits[self.sink]
        speeds = [equation.velocity[i] for i in axes]
        columns = [[equation.diffusion[i, j] for i in axes] for j in range(equation.dim)]

        def outflow(lift: Lift) -> Floats:
            return np.maximum(self._normal(speeds, lift), 0)

        def taken(lift: Lift) -> Floats:
            assert wall is not None and self._rule.penalties is not None
            across = self._dot([self._normal(columns[j], lift) for j in axes], lift)
            penalty = lift(self.home, self._rule.penalties) * across
            if wall.rate is None:
                return outflow(lift) + penalty
            rates = self._values(wall.rate, lift)
            return np.where((penalty <= 1e-10 * outflow(lift)) & (rates > 0), outflow(lift), rates)

        if wall is None:
            yield self._term(None, None, speeds, outflow)
            return
        used = [*speeds, *(f for j in axes for f in columns[j]), *filter(None, [wall.rate])]
        yield self._term(None, None, used, taken)
        for j, column in enumerate(columns if wall.rate is None else []):
            if any(entry.constant != 0 for entry in column):
                against = partial(self._normal, [f.transformed("-a") for f in column])
                yield self._term(None, j, column, against)
                yield self._term(j, None, column, against)

    @property
    def _rule(self) -> Rule:
        return self.rules[self.home]

    def _term(
        self,
        test: int | None,
        trial: int | None,
        used: Sequence[Formula],
        values: Callable[[Lift], Floats],
    ) -> Term:
        def block(lift: Lift) -> Floats:
            return values(lift) * (1.0 if self.where is None else self._values(self.where, lift))

        own = frozenset([self.home]).union(
            *(factors_of(each, self.space.owners) for each in [*used, *filter(None, [self.where])])
        )
        return Term(self.home, self.rules, test, trial, [Block(own, block)], self.sink)

    def _values(self, formula: Formula, lift: Lift) -> Floats:
        own = factors_of(formula, self.space.owners)
        return _values(self.space, self.rules, formula, own, lift)

    def _normal(self, formulas: Sequence[Formula], lift: Lift) -> Floats:
        """A vector's part along the outward normal."""
        return self._dot([self._values(each, lift) for each in formulas], lift)

    def _dot(self, parts: Sequence[Floats], lift: Lift) -> Floats:
        assert self._rule.normals is not None
        pairs = zip(parts, self._rule.normals.T, strict=True)
        return np.asarray(sum(part * lift(self.home, normal) for part, normal in pairs))
