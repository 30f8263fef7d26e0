"""A sum of terms, applied to inner coefficients without ever being formed."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.parallel import together
from fpsolve.spaces.product.layout import Kronecker, KroneckerSum, Matrix, transposed
from fpsolve.spaces.product.terms import Term

if TYPE_CHECKING:
    from fpsolve.spaces.product.space import ProductSpace


@dataclass(frozen=True, eq=False)
class _Joint:
    """A coefficient that does not separate, at the quadrature points of the factors it joins."""

    before: Kronecker
    coefficient: Floats
    after: Kronecker


class Stiffness:
    """Making one is collective, and so is calling it."""

    def __init__(self, space: "ProductSpace", terms: Iterable[Term]) -> None:
        self._space, self._masses = space, [factor.inner_mass for factor in space.factors]
        self._lone: dict[int, Matrix] = {}  # the sum of the terms that act on one factor alone
        self._products: list[Kronecker] = []
        self._joints: list[_Joint] = []
        for term in terms:
            self._add(term)

    def shifted(self, mass: float, stiffness: float, transpose: bool) -> "Shifted":
        """mass * M + stiffness * K."""
        factors, lone = self._space.factors, {n: stiffness * a for n, a in self._lone.items()}
        unit = np.eye(factors[0].size) if factors[0].dense else self._masses[0]
        lone[0] = lone[0] + mass * unit if 0 in lone else mass * unit
        terms: list[Kronecker] = [
            [own if m == n else each for m, each in enumerate(self._masses)]
            for n, own in lone.items()
        ]
        terms += [self._scaled(term, stiffness) for term in self._products]
        joints = [replace(each, after=self._scaled(each.after, stiffness)) for each in self._joints]
        if transpose:  # mass matrices are symmetric, and must stay the same objects
            terms = [
                [a if a is m else a.T for a, m in zip(t, self._masses, strict=True)] for t in terms
            ]
            joints = [
                _Joint(transposed(j.after), j.coefficient, transposed(j.before)) for j in joints
            ]
        return Shifted(self._space, KroneckerSum(self._space.layout, terms), joints)

    def _scaled(self, term: Kronecker, scale: float) -> Kronecker:
        first = next(n for n, a in enumerate(term) if a is not None and a is not self._masses[n])
        return [*term[:first], scale * term[first], *term[first + 1 :]]

    def _add(self, term: Term) -> None:
        space, owners = self._space, self._space.owners
        joint = [block for block in term.blocks if len(block.factors) > 1]
        joined = frozenset().union(*(block.factors for block in joint))
        slopes = [owners[axis] for axis in (term.test, term.trial) if axis is not None]
        before, after = list(self._masses), list[Matrix]([None] * len(self._masses))
        touched = joined.union(slopes, *(block.factors for block in term.blocks))
        with together(space.comm):
            for n in touched:
                rule, stored = term.rules[n], space.factors[n].stored
                weights = rule.weights * math.prod(
                    block.values(lambda _, x: x) for block in term.blocks if block.factors == {n}
                )
                test, trial = (
                    rule.tables[a if a in rule.tables else None] for a in (term.test, term.trial)
                )
                if n in joined:
                    before[n], after[n] = trial, stored(test.T * weights)
                else:
                    before[n] = stored(test.T * weights @ trial)
            lift = space.layout.after(before).lift
            coefficient = np.asarray(math.prod(block.values(lift) for block in joint))
        if joint:
            if any(space.comm.allgather(coefficient.any())):
                self._joints.append(_Joint(before, coefficient, after))
        elif len(touched) > 1:
            self._products.append(before)
        else:
            (n,) = touched
            self._lone[n] = self._lone[n] + before[n] if n in self._lone else before[n]


@dataclass(frozen=True, eq=False)
class Shifted:
    space: "ProductSpace"
    separable: KroneckerSum
    joints: list[_Joint]

    def __call__(self, inner: Floats) -> Floats:
        layout, found = self.space.layout, self.separable(inner)
        for joint in self.joints:
            values = layout.apply(joint.before, inner)
            values *= joint.coefficient
            found += layout.after(joint.before).apply(joint.after, values)
        return found.ravel()
