"""Random problems whose solutions are known, and the true error of a computed density.

A gradient flow is a product of one-dimensional ones, which is then turned, stretched and shifted.
Nothing here uses fpsolve's numerics.
"""

from collections.abc import Callable
from dataclasses import dataclass

import basix
import numpy as np
from scipy import linalg, special, stats

import fpsolve as fp
from fpsolve.arrays import Field, Floats
from fpsolve.meshing.cells import CELL_TYPES
from fpsolve.spaces.product.space import ProductSpace
from fpsolve.tasks.density import Density

type Law = Callable[
    [Floats, float | None], Floats
]  # (u, t) -> density; t = None is the steady state


@dataclass(frozen=True)
class Axis:
    """A problem in one variable u, with D = 1. `energy` has {u} in the place of u."""

    kind: str
    energy: str
    mean: float
    std: float  # zero for a point mass
    ends: tuple[float, float]  # walls, or else where the density is negligible at all times
    walled: bool
    law: Law


def parabola(rng: np.random.Generator, point: bool, last: float) -> Axis:
    k = 10 ** rng.uniform(-1, 1)
    mean, std = rng.uniform(-6, 6) / np.sqrt(k), (not point) * 10 ** rng.uniform(-0.5, 0.3)

    def law(u: Floats, t: float | None) -> Floats:
        fade = 0.0 if t is None else np.exp(-k * t)
        return stats.norm.pdf(u, mean * fade, np.sqrt((std * fade) ** 2 + (1 - fade**2) / k))

    reach = 8 * max(std, k**-0.5)
    ends = min(mean, 0) - reach, max(mean, 0) + reach
    return Axis("parabola", f"{k / 2!r}*({{u}})^2", mean, std, ends, False, law)


def slope(rng: np.random.Generator, point: bool, last: float) -> Axis:
    """Brownian motion with a constant drift, and no steady state."""
    force, std = rng.uniform(-4, 4) / np.sqrt(last), (not point) * 10 ** rng.uniform(-0.5, 0.3)

    def law(u: Floats, t: float | None) -> Floats:
        assert t is not None
        return stats.norm.pdf(u, force * t, np.sqrt(std**2 + 2 * t))

    reach = 8 * np.sqrt(std**2 + 2 * last)
    ends = min(force * last, 0) - reach, max(force * last, 0) + reach
    return Axis("slope", f"{-force!r}*({{u}})", 0.0, std, ends, False, law)


def kink(rng: np.random.Generator, point: bool, last: float) -> Axis:
    """E = a |u|, from a point: the closed form of Caughey and Dienes."""
    a, start = rng.uniform(1, 3), rng.uniform(0, 2)

    def law(u: Floats, t: float | None) -> Floats:
        steady = a / 2 * np.exp(-a * np.abs(u))
        if t is None:
            return steady
        exponent = -((u - start) ** 2) / (4 * t) - a * (np.abs(u) - start) / 2 - a * a * t / 4
        arrived = special.erfc((np.abs(u) + start - a * t) / np.sqrt(4 * t)) / 2
        return np.exp(exponent) / np.sqrt(4 * np.pi * t) + steady * arrived

    return Axis("kink", f"{a!r}*abs({{u}})", start, 0.0, (-24 / a, 24 / a), False, law)


def double_well(rng: np.random.Generator, point: bool, last: float) -> Axis:
    height, width, tilt = rng.uniform(1, 8), rng.uniform(1.5, 4), rng.uniform(-1, 1)
    mean, std = rng.uniform(-0.8, 0.8) * width, (not point) * rng.uniform(0.1, 0.15) * width
    reach = width * np.sqrt(1 + np.sqrt(45 / height))

    def energy(u: Floats) -> Floats:
        return height * ((u / width) ** 2 - 1) ** 2 + tilt * u / width

    def force(u: Floats) -> Floats:
        return -(4 * height * ((u / width) ** 2 - 1) * u / width + tilt) / width

    text = f"{height!r}*((({{u}})/{width!r})^2 - 1)^2 + {tilt / width!r}*({{u}})"
    law = _spectral(energy, force, (-reach, reach), mean, std)
    return Axis("double well", text, mean, std, (-reach, reach), False, law)


def walls(rng: np.random.Generator, point: bool, last: float) -> Axis:
    """Sedimentation between two walls; a point start lies on one of them half the time."""
    length, weight = rng.uniform(2, 6), rng.uniform(-3, 3)
    mean = length * rng.choice([0.0, rng.uniform()])
    std = (not point) * rng.uniform(0.1, 0.3) * length
    law = _spectral(lambda u: weight * u, lambda u: -weight + 0 * u, (0, length), mean, std)
    return Axis("walls", f"{weight!r}*({{u}})", mean, std, (0, length), True, law)


def _spectral(
    energy: Callable[[Floats], Floats],
    force: Callable[[Floats], Floats],
    ends: tuple[float, float],
    mean: float,
    std: float,
    modes: int = 140,
) -> Law:
    """Galerkin's method with Legendre polynomials on the whole interval; good to about 1e-9."""
    legendre, half, centre = np.polynomial.legendre, (ends[1] - ends[0]) / 2, sum(ends) / 2
    scale = np.sqrt((np.arange(modes) + 0.5) / half)
    nodes, weights = legendre.leggauss(2 * modes)
    grid, weights = centre + half * nodes, half * weights
    values = legendre.legvander(nodes, modes - 1) * scale
    slopes = legendre.legval(nodes, legendre.legder(np.diag(scale))).T / half
    operator = slopes.T * weights @ (slopes - force(grid)[:, None] * values)
    if std:
        bell = weights * stats.norm.pdf(grid, mean, std)
        start = bell @ values / bell.sum()
    else:
        start = legendre.legvander((mean - centre) / half, modes - 1)[0] * scale
    z = weights @ np.exp(-energy(grid))

    def law(u: Floats, t: float | None) -> Floats:
        inside = np.clip(u, *ends)
        if t is None:
            return np.exp(-energy(inside)) / z
        return legendre.legval((inside - centre) / half, linalg.expm(-t * operator) @ start * scale)

    return law


@dataclass(frozen=True)
class KnownProblem:
    problem: fp.Problem
    times: list[float] | None  # None for the steady state
    tolerance: float
    kinds: str
    exact: Callable[[Floats, float | None], Floats]

    def solve(self, **options: object) -> list[Density]:
        if self.times is None:
            return [fp.steady_state(self.problem, tolerance=self.tolerance, **options)]
        return list(fp.evolve(self.problem, self.times, tolerance=self.tolerance, **options))

    def error(self, density: Density) -> float:
        return true_error(density, lambda points: self.exact(points, density.time))


def true_error(density: Density, exact_at: Field) -> float:
    """The larger of the relative L1 and L2 errors, by a rule finer than the solver's own."""
    space = density.space
    if isinstance(space, ProductSpace):
        return _true_error_on_product(density, exact_at)
    cells = space.partition.cells
    local, weights = basix.make_quadrature(CELL_TYPES[cells.dim], 2 * space.degree + 6)
    nodal, table = space.numbering.gather(density.vector), space.element.values_at(local)
    sums = np.zeros(4)
    for rows, some in space.partition.batches(len(local)):
        exact, volumes = exact_at(some.points(local)), weights * some.measures(local)
        gap = nodal[rows] @ table.T - exact
        sums += [(volumes * f).sum() for f in (np.abs(gap), exact, gap**2, exact**2)]
    l1, mass, squares, norm = space.comm.allreduce(sums)
    return max(l1 + abs(1 - mass), np.sqrt(squares / norm))


def _true_error_on_product(density: Density, exact_at: Field) -> float:
    finer = density.space.finer()
    exact, axes = np.empty(finer.grid.local), np.broadcast_arrays(*finer.coordinates)
    for row in range(len(exact)):
        exact[row] = exact_at(np.stack([x[row] for x in axes], axis=-1))
    gap = density.space.values_on(finer, density.vector) - exact
    l1 = finer.integral(np.abs(gap)) + abs(1 - finer.integral(exact))
    return max(l1, np.sqrt(finer.integral(gap**2) / finer.integral(exact**2)))


def draw(
    seed: int, dim: int | None = None, digits: tuple[float, float] | None = None
) -> KnownProblem:
    rng = np.random.default_rng(seed)
    dim = dim or int(rng.choice([1, 2, 3], p=[0.35, 0.5, 0.15]))
    digits = digits or (2, 5 if dim == 3 else 7)  # more digits in 3D can take many minutes each
    tolerance, steady = 10 ** -rng.uniform(*digits), rng.random() < 0.3
    point, last = bool(rng.random() < 0.4), 10 ** rng.uniform(-0.3, 1)
    clock = np.sort([last, *last * 10 ** rng.uniform(-1.2, -0.1, rng.integers(3))])
    kinds = [
        parabola,
        double_well,
        walls,
        *[kink] * ((point or steady) and dim < 3),
        *[slope] * (not steady),
    ]
    axes = [kinds[rng.integers(len(kinds))](rng, point or steady, last) for _ in range(dim)]

    # Walls stay along the box's axes. The other variables are turned among themselves.
    free, turn = np.flatnonzero([not axis.walled for axis in axes]), np.eye(dim)
    if len(free) > 1:
        turn[np.ix_(free, free)] = stats.special_ortho_group.rvs(len(free), random_state=rng)
    diffusion, length = 10 ** rng.uniform(-3, 1), 10 ** rng.uniform(-3, 2)
    shift = length * rng.uniform(-100, 100, dim)
    to_u = (turn / length).tolist()
    names = [
        " + ".join(
            f"{w!r}*({x} - {s!r})" for w, x, s in zip(row, "xyz", shift.tolist(), strict=False) if w
        )
        for row in to_u
    ]
    energy = " + ".join(axis.energy.format(u=u) for axis, u in zip(axes, names, strict=True))
    energy = f"{diffusion!r}*({energy}) + {rng.uniform(-100, 100)!r}".replace("np.float64", "")

    ends = np.array([axis.ends for axis in axes])
    reach = np.abs(turn.T) @ np.ptp(ends, axis=1) / 2
    box = shift[:, None] + length * ((turn.T @ ends.mean(1))[:, None] + np.outer(reach, [-1, 1]))
    if rng.random() < 0.5:
        box[free] = -np.inf, np.inf
    mean = shift + length * turn.T @ [axis.mean for axis in axes]
    factor = length * turn.T * [axis.std for axis in axes]
    initial = (
        fp.Point(np.clip(mean, *box.T))
        if point or steady
        else fp.Gaussian(mean, covariance=factor @ factor.T)
    )
    problem = fp.Problem(energy=energy, diffusion=diffusion, domain=fp.Box(box), initial=initial)
    unit = length**2 / diffusion

    def exact(points: Floats, time: float | None) -> Floats:
        u, t = (points - shift) @ turn.T / length, None if time is None else time / unit
        return (
            np.prod([axis.law(u[..., i], t) for i, axis in enumerate(axes)], axis=0) / length**dim
        )

    times = None if steady else (clock * unit).tolist()
    return KnownProblem(problem, times, tolerance, ", ".join(axis.kind for axis in axes), exact)


def gaussian(mean: Floats, covariance: Floats) -> Field:
    def density(points: Floats) -> Floats:
        squares = np.vecdot((points - mean) @ np.linalg.inv(covariance), points - mean)
        return np.exp(-squares / 2) / np.sqrt(np.linalg.det(2 * np.pi * covariance))

    return density


def linear_law(
    matrix: Floats, diffusion: Floats, start: Floats, std: float, time: float
) -> tuple[Floats, Floats]:
    """The mean and covariance under the drift `matrix` x, from a round Gaussian."""
    flow = linalg.expm(time * matrix)
    settled = linalg.solve_continuous_lyapunov(matrix, -2 * np.diag(diffusion))
    return flow @ start, settled + flow @ (std**2 * np.eye(len(start)) - settled) @ flow.T


def draw_flow(seed: int, dim: int | None = None) -> KnownProblem:
    """A linear drift that is no gradient, and may turn, shear or expand, in two to four axes."""
    rng, dim = np.random.default_rng(seed), dim or (2, 3, 2, 3, 4)[seed % 5]
    matrix = rng.normal(size=(dim, dim)) * rng.choice([0.4, 0.8, 1.4]) / dim
    matrix -= rng.choice([0, 0.3, 1, 1.5]) * np.eye(dim)
    diffusion, start = 10 ** rng.uniform(-0.5, 0.5, dim), rng.normal(size=dim)
    times = np.sort(rng.uniform(0.25, 0.9, rng.integers(1, 3)))
    std, growth = rng.choice([0, 0, 0.02, 0.1, 0.4]), np.linalg.eigvals(matrix).real.max()
    if growth < -0.3 and rng.random() < 0.5:
        times *= 10 ** rng.uniform(0.5, 4 if dim < 4 else 2)
    elif dim == 2:
        times *= rng.choice([1, 4])
    names = [f"x{axis}" for axis in range(dim)]
    problem = fp.Problem(
        variables=names,
        drift=[" + ".join(f"({a})*x{j}" for j, a in enumerate(row)) for row in matrix],
        diffusion=diffusion,
        domain=fp.Box([(-np.inf, np.inf)] * dim),
        initial=fp.Gaussian(start, std) if std else fp.Point(start),
    )

    def exact(points: Floats, time: float | None) -> Floats:
        return gaussian(*linear_law(matrix, diffusion, start, std, time))(points)

    tolerance = 10 ** rng.uniform(*{2: (-7, -2), 3: (-3.7, -2), 4: (-2.7, -1.5)}[dim])
    kind = "expanding" if growth > 0 else "contracting"
    return KnownProblem(problem, times.tolist(), tolerance, kind, exact)
