"""The energy of a reversible flow: typed, or integrated from the drift."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.problem.formula import Formula, Stack
from fpsolve.problem.intervals import Interval, absolute

NODES, WEIGHTS = np.polynomial.legendre.leggauss(12)
# Lobatto's rule has the ends too, so that no step lies beyond the last point of both rules.
CHECK = np.r_[-1, np.polynomial.Legendre.basis(10).deriv().roots().real, 1] * (1 - 1e-13)
CHECK_WEIGHTS = 2 / (110 * np.polynomial.Legendre.basis(10)(CHECK) ** 2)
ACCURACY = 1e-11  # of a line integral, relative to that of the absolute value
MOST_PIECES = 64  # of one line, at one level


@dataclass(frozen=True, eq=False)
class Work:
    """The integral of `slopes` along the straight line from `base`; it serves as a formula does."""

    slopes: Stack
    base: Floats

    def __call__(self, points: Floats) -> Floats:
        flat = points.reshape(-1, len(self.base))
        parts = np.array_split(flat, 1 + len(flat) // 4096)
        works = [self.along(np.broadcast_to(self.base, ends.shape), ends)[0] for ends in parts]
        return np.concatenate(works).reshape(points.shape[:-1])

    def along(self, starts: Floats, ends: Floats) -> tuple[Floats, Floats]:
        """The integrals along segments, and those of the absolute values; NaN if they fail."""
        count, spans = len(starts), ends - starts
        lines = np.arange(count)  # the segment of each piece
        middles, half = np.full(count, 0.5), 0.5
        works, sizes = np.zeros((2, count))
        with np.errstate(all="ignore"):
            while len(lines):
                at = middles[:, None] + half * np.append(NODES, CHECK)
                points = starts[lines, None] + at[..., None] * spans[lines, None]
                terms = self.slopes(points) * spans[lines, None] * half
                values, second = np.split(terms.sum(-1), [len(NODES)], axis=1)
                found = values @ WEIGHTS
                if half == 0.5:
                    sizes = np.abs(terms[:, : len(NODES)]).sum(-1) @ WEIGHTS
                    sizes += 1e-5 * np.abs(second).max(1)  # for the rounding of a steep end
                rough = np.abs(found - second @ CHECK_WEIGHTS) > ACCURACY * (sizes[lines] + 1)
                rough &= half > 1e-14
                crowded = np.bincount(lines[rough], minlength=count) > MOST_PIECES
                found[rough & crowded[lines]] = np.nan
                rough &= np.isfinite(found)
                works += np.bincount(lines[~rough], found[~rough], count)
                half /= 2
                lines = np.tile(lines[rough], 2)
                middles = np.add.outer([-half, half], middles[rough]).ravel()
        return works, sizes

    def gradient(self, points: Floats) -> Floats:
        return self.slopes(points)

    def hessian(self, points: Floats) -> Floats:
        jacobians = self.slopes.jacobian(points)
        return (jacobians + jacobians.swapaxes(-1, -2)) / 2

    def bounds(self, hulls: Floats) -> Interval:
        with np.errstate(all="ignore"):
            steepest = np.stack([absolute(slope.bounds(hulls))[1] for slope in self.slopes], -1)
            centres = hulls.mean(1)
            reach = np.vecdot(np.abs(hulls - centres[:, None]), steepest[:, None]).max(1)
            middle = self(centres)
            return np.fmax(middle - reach, -np.inf), np.fmin(middle + reach, np.inf)

    def require_finite(self, values: Floats, points: Floats) -> Floats:
        return self.slopes[0].require_finite(values, points)

    @cached_property
    def seams(self) -> list[Formula]:
        return list({seam.root: seam for slope in self.slopes for seam in slope.seams}.values())

    def is_path_independent(self, starts: Floats, ends: Floats, strict: bool) -> bool:
        """Whether the work round each triangle of the base and a segment is zero.

        Unless `strict`, many may be so large that their integrals fail.
        """
        bases = np.broadcast_to(self.base, starts.shape)
        sides = [self.along(*pair) for pair in ((bases, starts), (starts, ends), (ends, bases))]
        loops, sizes = np.sum(sides, axis=0)
        known = np.isfinite(loops)
        return bool(
            known.mean() >= (1 if strict else 0.3)
            and (np.abs(loops) <= 1e-9 * (sizes + 1))[known].all()
        )


@dataclass(frozen=True, eq=False)
class Landscape:
    """The current vanishes if the density is exp(-energy / temperature)."""

    energy: Formula | Work
    temperature: float

    @property
    def has_level(self) -> bool:
        """Whether the user fixed the energy's additive constant, so that Z means something."""
        return isinstance(self.energy, Formula)


def slopes_of(velocity: Stack, diffusion: Stack) -> Stack:
    """-D^-1 v, by Gauss and Jordan's elimination."""
    dim = velocity.shape[0]
    rows = [[*(diffusion[i, j] for j in range(dim)), velocity[i]] for i in range(dim)]
    for i in range(dim):
        rows[i] = [entry.transformed("a/b", b=rows[i][i]) for entry in rows[i]]
        for k in sorted({*range(dim)} - {i}):
            pairs = zip(rows[k], rows[i], strict=True)
            rows[k] = [entry.transformed("a - b*c", b=rows[k][i], c=top) for entry, top in pairs]
    return Stack.of([row[-1].transformed("-a") for row in rows])
