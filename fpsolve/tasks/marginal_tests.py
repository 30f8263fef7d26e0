"""Particles against a density on a product: each factor, each pair of factors, and the moments."""

from itertools import combinations

import numpy as np
from scipy import sparse

from fpsolve.arrays import Floats, Ints
from fpsolve.meshing.bisection import bisect
from fpsolve.meshing.patches import batches
from fpsolve.parallel import total
from fpsolve.spaces.histogram import Binned, Subcells
from fpsolve.spaces.product.space import ProductSpace
from fpsolve.tasks.density import Density
from fpsolve.tasks.ensemble import Snapshot
from fpsolve.validation.chi_square import Mean, Test, combined, compare

FEWEST_FOR_SPREAD = 5000  # particles, for the law of a sample's variance to be near normal
GROUPS = 8  # of each factor's subcells, for the joint histograms
LEVERAGE = 10.0  # of an error in a tail, on a moment


def subcell_count(particles: int, dim: int) -> float:
    """About how many a mesh is cut into, for a histogram."""
    return np.clip(particles / 50, 2000, 20_000) / (20 if dim == 1 else 1)


class MarginalBins:
    def __init__(self, space: ProductSpace, count: int) -> None:
        self._space, self._count = space, count
        self._subcells = [
            Subcells(factor.space, subcell_count(count, len(factor.axes)))
            for factor in space.factors
        ]
        pairs = zip(space.factors, self._subcells, strict=True)
        self._integrals = [factor.spread(each.basis_integrals()) for factor, each in pairs]

    def compare(
        self,
        density: Density,
        snapshot: Snapshot,
        losses: list[tuple[float, float, float]],
        means: list[Mean],
    ) -> tuple[list[Binned], Test]:
        """`losses` are rows for the ways to be lost, and `means` are tested too."""
        space, vector, every = self._space, density.vector, range(len(self._subcells))
        error = min(density.error_estimate or 0.0, 1e3)
        centres = [each.vertices.mean(1) for each in self._subcells]
        chances = [space.marginal(vector, {n: self._integrals[n]}) for n in every]
        groups = [bisect(centres[n], np.maximum(chances[n], 0), GROUPS) for n in every]
        counts, joint_counts = self._counted(snapshot.local, groups)
        sums = (sparse.eye_array(GROUPS, format="csc")[:, labels] for labels in groups)
        joint = space.marginal(
            vector, {n: each @ self._integrals[n] for n, each in enumerate(sums)}
        )

        def test(places: Floats, own: Floats, found: Floats, means: list[Mean]) -> Test:
            rows = np.column_stack([own.ravel(), error * np.abs(own.ravel()), found.ravel()])
            return compare(snapshot.time, places, np.vstack([rows, *losses]), self._count, means)

        means = [*means, *self._moments(density, snapshot)]
        tests = [test(centres[n], chances[n], counts[n], [] if n else means) for n in every]
        for kept in sorted({*combinations(every, 2), *combinations(every, min(len(every), 4))}):
            if len(kept) in (2, len(every)):
                own, found = (np.einsum(each, every, kept) for each in (joint, joint_counts))
                places = np.argwhere(np.ones(own.shape)).astype(float)
                tests.append(test(places, own, found, []))
        binned = [Binned(self._subcells[n], chances[n], counts[n] / self._count) for n in every]
        return binned, combined(tests)

    def _counted(self, points: Floats, groups: list[Ints]) -> tuple[list[Floats], Floats]:
        """In each factor's subcells, and in the products of their groups."""
        space, shape = self._space, (GROUPS,) * len(groups)
        counts, joint = [np.zeros(len(each)) for each in groups], np.zeros(GROUPS ** len(groups))
        for batch in batches(len(points), len(groups), 2_000_000):
            pairs = zip(space.factors, self._subcells, strict=True)
            found = np.array([each.locate(points[batch, factor.axes]) for factor, each in pairs])
            found = found[:, (found >= 0).all(0)]
            for own, numbers in zip(counts, found, strict=True):
                own += np.bincount(numbers, minlength=len(own))
            labels = [each[numbers] for each, numbers in zip(groups, found, strict=True)]
            joint += np.bincount(np.ravel_multi_index(labels, shape), minlength=len(joint))
        return [total(space.comm, each) for each in counts], total(space.comm, joint).reshape(shape)

    def _moments(self, density: Density, snapshot: Snapshot) -> list[Mean]:
        """The mean and the covariance, in standard deviations, of the particles inside the cut."""
        space, mass, count = self._space, density.mass, self._count
        if not count * mass >= FEWEST_FOR_SPREAD or not np.diag(density.covariance).min() > 0:
            return []
        deviations, (lower, upper) = np.sqrt(np.diag(density.covariance)), space.bounds
        rows, columns = np.triu_indices(len(deviations))
        sums = np.zeros((2, len(deviations) + len(rows)))
        for batch in batches(len(snapshot.local), sums.shape[1], 1_000_000):
            points = snapshot.local[batch]
            x = (points[((points >= lower) & (points <= upper)).all(1)] - density.mean) / deviations
            values = np.hstack([x, x[:, rows] * x[:, columns]])
            sums += values.sum(0), (values**2).sum(0)
        found, squares = total(space.comm, sums) / count
        correlations = density.covariance / np.outer(deviations, deviations)
        expected = mass * np.append(0 * deviations, correlations[rows, columns])
        error = LEVERAGE * mass * min(density.error_estimate or 0.0, 1.0)
        triples = zip(expected, found, squares - found**2, strict=True)
        return [Mean(wanted, error, seen, variance) for wanted, seen, variance in triples]
