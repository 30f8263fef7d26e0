"""The modes that are hops between deep wells, from the network of those wells."""

from dataclasses import dataclass

import mpmath
import numpy as np

from fpsolve.arrays import Floats
from fpsolve.solvers.eigen import Complexes
from fpsolve.solvers.network import Big, Network
from fpsolve.spaces.field import times_exp

MOST_SWEEPS = 60


@dataclass(frozen=True, eq=False)
class Mode:
    log_rate: float
    frequency: float
    nodal: Complexes  # of the density over rho, in each cell's own scale; or of the density
    shares: Floats | float = 0.0
    gained: Floats | float = 0.0  # the shares of what its rate gains where rho is cut off
    pull: float = 0.0  # the relative change in its rate from the outflow through a cut
    # Its product with its adjoint, whose growth makes the rate feel a cut that the mode would not.
    influence: Floats | None = None


def slow_modes(network: Network, most: int) -> tuple[list[Mode], list[Floats]]:
    """One for each pin, up to `most`, and bases of their space and its adjoint; or none.

    With A X = M X L and X the unit matrix at the pins, X is the chances plus gathered(X) L.
    """
    space, generator = network.space, network.generator
    masses, chances = network.masses, network.chances[: network.count]
    rates = mpmath.diag([1 / mass for mass in masses]) * network.matrix
    plain, basis, change = np.array(rates.tolist(), float), chances, np.inf
    for _ in range(MOST_SWEEPS):
        overlaps = np.array([network.means(row) for row in basis]).T
        if not np.isfinite(overlaps).all() or not np.isfinite(plain).all():
            return [], [chances[:0]] * 2
        small = np.linalg.solve(overlaps, plain)
        better = chances + small.T @ np.array([network.gathered(row) for row in basis])
        before, change = change, np.abs([network.means(row) for row in better - basis]).max()
        basis = better
        if change < 1e-13 or (change > before / 2 and change < 1e-9):
            break
        if change > 0.7 * before:
            return [], [chances[:0]] * 2
    # A left eigenvector has the mass in each well, once the overlaps are taken out.
    inverse = np.linalg.inv(overlaps)
    values, left = _slowest_pairs(rates * mpmath.matrix(inverse.tolist()), _scales(network), most)
    logs = np.array([float(mpmath.log(mass)) for mass in masses])
    if generator.tilted:  # in logarithms, since a well may weigh less than any double
        balanced = times_exp(basis, (generator.mass_levels - logs[:, None]) / 2)
        nodal = np.array([space.numbering.gather(row) * generator.balance for row in balanced])
        sizes = np.log(np.abs(left)) - logs / 2
        weights = np.exp(sizes - sizes.max(1, keepdims=True) + 1j * np.angle(left))
        spaces = [balanced, balanced]
    else:
        stays = forward = network.stays * np.exp(-logs)[:, None]
        for _ in range(MOST_SWEEPS if np.abs(small).max() else 0):
            better = stays + small @ np.array([network.gathered(row, True) for row in forward])
            change = space.dot(np.abs(better - forward), np.abs(space.volumes)).max()
            forward = better
            if change < 1e-11:
                break
        nodal = np.array([space.numbering.gather(row) for row in forward])
        weights, spaces = left, [forward, basis]
    modes = []
    for value, own in zip(values, weights, strict=True):
        turning = float(mpmath.im(value) / (abs(value) or 1))
        if turning > -1e-9:
            size = abs(mpmath.re(value))
            log_rate = float(mpmath.log(size)) if size else -np.inf
            frequency = float(mpmath.im(value)) * (turning > 1e-9)
            modes.append(Mode(log_rate, frequency, np.tensordot(own, nodal, 1)))
    return modes, spaces


def _scales(network: Network) -> list[Big]:
    """The sizes of the small matrix's eigenvalues, rising: the quickest well is left first."""
    matrix, masses, found = network.matrix.tolist(), network.masses, []
    while masses:
        last = max(range(len(masses)), key=lambda i: abs(matrix[i][i] / masses[i]))
        row, mass = matrix.pop(last), masses.pop(last)
        pivot = row.pop(last)
        found.append(abs(pivot / mass))
        pivot = pivot or 1
        masses = [own - mass * flow / pivot for own, flow in zip(masses, row, strict=True)]
        for other in matrix:
            factor = other.pop(last) / pivot
            other[:] = [own - factor * flow for own, flow in zip(other, row, strict=True)]
    found.sort()
    if not network.space.equation.drains:  # the first is zero, and any size below the next will do
        found[0] = found[1] / 1e6
    return found


def _slowest_pairs(matrix: Big, scales: list[Big], most: int) -> tuple[list[Big], Complexes]:
    """Eigenvalues and left eigenvectors. A resolvent for each size lets doubles find them."""
    values, vectors, scale = [], [], mpmath.mpf(0)
    for index, size in enumerate(scales[:most]):
        if size > 1e3 * scale or not index:
            scale = size or mpmath.eps
            resolvent = scale * (matrix + scale * mpmath.eye(matrix.rows)) ** -1
            shifted, left = np.linalg.eig(np.array(resolvent.T.tolist(), float))
            ratios = 1 / np.where(shifted == 0, 1e-300, shifted) - 1
            order = np.argsort(np.abs(ratios), kind="stable")
        values.append(scale * complex(ratios[order[index]]))
        vectors.append(left[:, order[index]])
    return values, np.where(np.abs(vectors) > 1e-14, vectors, 0).astype(complex)
