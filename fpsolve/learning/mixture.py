"""A mixture with heavy tails, from which the nodes of an integral are drawn."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fpsolve.arrays import Bools, Floats, Ints
from fpsolve.compiling.jit import cached

BLOCK = 256


@dataclass(frozen=True, eq=False)
class Mixture:
    """Each part is mean + factor @ z, where the z_i are independent Student variables of degree 4.

    A density with lighter tails, divided by this one, vanishes smoothly at the faces of the unit
    cube that z is mapped from. So it is periodic there, as a lattice rule wants.
    """

    shares: Floats  # (k,)
    means: Floats  # (k, d)
    factors: Floats  # (k, d, d), lower triangular

    def __len__(self) -> int:
        return len(self.shares)

    def __getitem__(self, kept: Bools | Ints) -> "Mixture":
        return Mixture(self.shares[kept], self.means[kept], self.factors[kept])

    def __add__(self, other: "Mixture") -> "Mixture":
        shares = np.append(self.shares, other.shares)
        factors = np.concatenate([self.factors, other.factors])
        return Mixture(shares / shares.sum(), np.vstack([self.means, other.means]), factors)

    @property
    def dim(self) -> int:
        return self.means.shape[1]

    @property
    def widths(self) -> Floats:
        """Of each part along each axis, with the other coordinates fixed."""
        return 1 / np.linalg.norm(self._inverses, axis=1)

    def place(self, part: int, uniforms: Floats) -> Floats:
        """The points of one part that belong to points of the unit cube."""
        root = np.sqrt(np.maximum(4 * uniforms * (1 - uniforms), 1e-30))
        squares = np.maximum(np.cos(np.arccos(root) / 3) / root - 1, 0)
        z = np.copysign(2 * np.sqrt(squares), uniforms - 0.5)
        return self.means[part] + z @ self.factors[part].T

    def draw(self, generator: np.random.Generator, count: int) -> Floats:
        """Independent points, but grouped by part."""
        counts = generator.multinomial(count, self.shares)
        return np.vstack(
            [self.place(k, generator.random((n, self.dim))) for k, n in enumerate(counts)]
        )

    def log_density(self, places: Floats) -> Floats:
        heights = self.shares / self._volumes * (3 / 8) ** self.dim
        with np.errstate(divide="ignore"):
            return np.log(_density(places.T.copy(), heights, self.means, self._inverses))

    def memberships(self, places: Floats) -> Floats:
        """The chance of each part, were they normal, at each point: (k, n)."""
        columns = places.T.copy()
        logs = np.array([(self._standard(k, columns) ** 2).sum(0) for k in range(len(self))]) / -2
        logs += np.log(self.shares / self._volumes)[:, None]
        chances = np.exp(np.maximum(logs - logs.max(0), -200))
        return chances / chances.sum(0)

    def refitted(self, places: Floats, weights: Floats) -> "Mixture":
        """After one step of expectation-maximisation. Parts without mass are dropped."""
        masses = self.memberships(places) * weights
        totals = masses.sum(1)
        kept = np.flatnonzero(totals > 1e-13 * totals.sum())
        means, factors = [], []
        for part in kept.tolist():
            own = np.flatnonzero(masses[part] > 1e-7 * totals[part])
            chances, z = masses[part, own] / totals[part], self._standard(part, places[own].T)
            # In the part's own frame; one that few points support stays much as it was.
            trust = 1 / (1 + (self.dim + 2) * (chances @ chances))
            middle = z @ chances
            z -= middle[:, None]
            spread = trust * (z * chances) @ z.T + (1 - trust) * np.eye(self.dim)
            means.append(self.means[part] + self.factors[part] @ middle)
            factors.append(self.factors[part] @ np.linalg.cholesky(spread))
        return Mixture(totals[kept] / totals[kept].sum(), np.array(means), np.array(factors))

    def split(self, chosen: Ints) -> "Mixture":
        """With these parts halved along their longest axes."""
        directions, lengths, _ = np.linalg.svd(self.factors[chosen])
        offsets = 0.75 * directions[..., 0] * lengths[:, :1]
        lengths[:, 0] *= 0.66
        factors = triangular(directions * lengths[:, None])
        halves = Mixture(
            np.tile(self.shares[chosen] / 2, 2),
            np.vstack([self.means[chosen] + offsets, self.means[chosen] - offsets]),
            np.tile(factors, (2, 1, 1)),
        )
        return self[np.setdiff1d(np.arange(len(self)), chosen)] + halves

    def evened(self) -> "Mixture":
        """With a share for faint parts too, so that they are seen."""
        shares = self.shares + 0.25 / len(self)
        return Mixture(shares / shares.sum(), self.means, self.factors)

    def widened(self, factor: float, share: float) -> "Mixture":
        return Mixture(share * self.evened().shares, self.means, factor * self.factors)

    def merged(self) -> "Mixture":
        """One part with the spread of all."""
        mean = self.shares @ self.means
        spans = np.concatenate([self.factors, (self.means - mean)[..., None]], axis=2)
        factor = np.hstack(list(np.sqrt(self.shares)[:, None, None] * spans))
        return Mixture(np.ones(1), mean[None], triangular(factor[None]))

    def _standard(self, part: int, columns: Floats) -> Floats:
        return self._inverses[part] @ (columns - self.means[part, :, None])

    @cached_property
    def _inverses(self) -> Floats:
        return np.linalg.inv(self.factors)

    @cached_property
    def _volumes(self) -> Floats:
        return np.abs(np.diagonal(self.factors, axis1=1, axis2=2).prod(1))


def triangular(factors: Floats) -> Floats:
    """Lower triangular L with L L^T = F F^T, without squaring the condition of F."""
    return np.linalg.qr(factors.swapaxes(1, 2), "r").swapaxes(1, 2)


@cached(error_model="numpy", fastmath={"contract"})
def _density(columns: Floats, heights: Floats, means: Floats, inverses: Floats) -> Floats:
    """Points are the innermost loop, a block at a time, so that it is vectorised."""
    out, z, product = np.zeros(columns.shape[1]), np.empty(BLOCK), np.empty(BLOCK)
    for start in range(0, len(out), BLOCK):
        own = out[start : start + BLOCK]
        for part in range(len(heights)):
            product[:] = 1.0
            for row in range(len(columns)):
                z[:] = 0.0
                for axis in range(row + 1):
                    x = columns[axis, start : start + BLOCK]
                    factor, mean = inverses[part, row, axis], means[part, axis]
                    for i in range(len(x)):
                        z[i] += factor * (x[i] - mean)
                for i in range(BLOCK):
                    product[i] *= 1 + 0.25 * z[i] * z[i]
            height = heights[part]
            for i in range(len(own)):
                own[i] += height / (product[i] * product[i] * np.sqrt(product[i]))
    return out
