"""The slowest rate of a double well against 1/D, beside Kramers' formula: `make kramers`."""

import sys

import numpy as np
from matplotlib.figure import Figure

import fpsolve as fp


def main(path: str) -> None:
    barriers = np.geomspace(1, 2000, 23)
    line = fp.Box([(-np.inf, np.inf)])
    problems = (fp.Problem(energy="(x^2 - 1)^2", diffusion=1 / b, domain=line) for b in barriers)
    solved = np.array([fp.spectrum(each, 1, tolerance=1e-6).log_rates[0] for each in problems])
    kramers = np.log(np.sqrt(32) / np.pi) - barriers

    figure = Figure((9, 3.4), layout="constrained")
    left, right = figure.subplots(1, 2)
    left.plot(barriers, kramers / np.log(10), label="Kramers")
    left.plot(barriers, solved / np.log(10), ".", label="fpsolve")
    left.axhline(-308, color="grey", linestyle=":", label="the smallest double")
    left.set(xlabel="1/D", ylabel="log10 of the rate")
    right.loglog(barriers, 3 / 8 / barriers, label="3 D / 8, the next term")
    right.loglog(barriers, np.abs(np.expm1(solved - kramers)), ".", label="fpsolve")
    right.set(xlabel="1/D", ylabel="|rate / Kramers - 1|")
    for axes in (left, right):
        axes.legend(frameon=False)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    main(sys.argv[1])
