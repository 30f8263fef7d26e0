"""Reference solutions by a cosine Galerkin method: `python reference.py W2`.

The no-flux condition is the natural boundary condition of the weak form. The drift is a sum
of one-dimensional terms and linear couplings, so the operator is a sum of Kronecker products.
"""

from __future__ import annotations

import sys

import numpy as np
from cases import CASES, HERE, Array, Case, cosines, evaluate
from scipy.integrate import solve_ivp

MODES = {"W2": [(80, 64), (96, 80), (112, 96)], "W3": [(48, 36, 30), (64, 46, 38)]}


def along(matrix: Array, c: Array, axis: int) -> Array:
    if axis == c.ndim - 1:
        return c @ matrix.T
    shape = (int(np.prod(c.shape[:axis])), c.shape[axis], -1)
    return (matrix @ c.reshape(shape)).reshape(c.shape)


def solve(case: Case, modes: tuple[int, ...]) -> Array:
    """Cosine coefficients at the output times."""
    nodes, weights = np.polynomial.legendre.leggauss(600)
    own, derivative, position = [], [], []
    c = np.ones(())
    for i, (half, n) in enumerate(zip(case.half, modes, strict=False)):
        x, w = half * nodes, half * weights
        k = np.arange(n) * np.pi / (2 * half)
        phi = cosines(x, half, n)
        dphi = -k * np.sin(np.outer(x + half, k)) / np.sqrt(half)
        slope = case.gradient(*(x * (i == j) for j in range(case.dim)))[i]
        own.append(-(dphi.T * (w * slope)) @ phi - case.diffusion * np.diag(k**2))
        derivative.append(-(dphi.T * w) @ phi)
        position.append((phi.T * (w * x)) @ phi)
        bell = np.exp(-0.5 * ((x - case.mean[i]) / case.std) ** 2) / np.sqrt(2 * np.pi) / case.std
        c = np.multiply.outer(c, phi.T @ (w * bell))
    coupling = np.array([case.gradient(*unit) for unit in np.eye(case.dim)]).T
    np.fill_diagonal(coupling, 0)

    def rate(_: float, flat: Array) -> Array:
        u = flat.reshape(modes)
        moments = [along(position[j], u, j) for j in range(case.dim)]
        out = np.zeros(modes)
        for i in range(case.dim):
            flux = sum(a * m for a, m in zip(coupling[i], moments, strict=False) if a)
            out += along(own[i], u, i) + along(derivative[i], flux, i)
        return out.ravel()

    out, start = [], 0.0
    for end in case.times:
        run = solve_ivp(rate, (start, end), c.ravel(), "DOP853", [end], rtol=1e-12, atol=1e-14)
        c, start = run.y[:, 0].reshape(modes), end
        out.append(c)
    return np.array(out)


if __name__ == "__main__":
    case = CASES[sys.argv[1]]
    axes, previous = case.probe_axes(), None
    for modes in MODES[case.name]:
        c = solve(case, modes)
        q = evaluate(case, c, axes)
        if previous is not None:
            change = [
                np.linalg.norm(a - b) / np.linalg.norm(a) for a, b in zip(q, previous, strict=False)
            ]
            print(modes, "change:", " ".join(f"{e:.1e}" for e in change), f"min {q.min():.1e}")
        previous = q
    np.savez(HERE / f"ref_{case.name}_modes.npz", c=c)
