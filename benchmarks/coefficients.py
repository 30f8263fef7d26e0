"""Measured learning coefficients against those known from theory.

python benchmarks/coefficients.py [--seed N] [PART_OF_A_NAME]...
"""

import argparse
import time
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI

import fpsolve as fp


class Case(NamedTuple):
    name: str
    value: Fraction
    multiplicity: int
    model: dict[str, Any]
    options: dict[str, Any]

    def run(self, **options: Any) -> Any:
        return fp.learning_coefficient(fp.Model(**self.model), **self.options, **options)


def cube(names: str, reach: float = 1) -> dict[str, list[float]]:
    return {name: [-reach, reach] for name in names}


def typed(text: str, names: str, value: str, m: int, note: str = "", **model: Any) -> Case:
    model = {"support": cube(names)} | model
    return Case(f"`{text}`{note}", Fraction(value), m, model, {"divergence": text})


def regression(
    name: str, mean: str, truth: dict[str, float], inputs: str, value: str, m: int
) -> Case:
    model = {"support": cube("".join(truth), 2), "mean": mean, "noise": 1, "response": "r"}
    options = {"truth": truth, "inputs": dict.fromkeys(inputs, "uniform(-1, 1)")}
    return Case(name, Fraction(value), m, model, options)


def mixture(
    name: str, density: str, support: dict[str, Any], truth: Any, value: str, m: int
) -> Case:
    model = {
        "support": support,
        "log_likelihood": f"log(({density})/sqrt(2*pi))",
        "outcomes": {"x": [-np.inf, np.inf]},
    }
    return Case(name, Fraction(value), m, model, {"truth": truth})


def zeros(names: str, **others: float) -> dict[str, float]:
    return dict.fromkeys(names, 0.0) | others


TWO_TANH = "a*tanh(b*x) + c*tanh(d*x)"
TWO_NORMALS = "(1 - a)*exp(-(x - b)^2/2) + a*exp(-(x - c)^2/2)"
WEIGHT = {"a": [0, 1]}

CASES = [
    # Sums add lambda and m - 1. Products take the least lambda, and add m where they tie.
    typed("a^2 + b^2", "ab", "1", 1),
    typed("a^2*b^2", "ab", "1/2", 2),
    typed("a^2*b^4", "ab", "1/4", 1),
    typed("a^6*b^8", "ab", "1/8", 1),
    typed("a^2*b^2*c^2", "abc", "1/2", 3),
    typed("(a*b*c*d)^2", "abcd", "1/2", 4),
    typed("a^2 + b^4 + c^6", "abc", "11/12", 1),
    typed("a^2 + b^2 + c^2 + d^2 + e^2 + f^2", "abcdef", "3", 1),
    typed("a^2*b^2 + c^2*d^2 + e^2 + f^4", "abcdef", "7/4", 3),
    typed("(a*b + c)^2 + a^2*b^4", "abc", "3/4", 1),
    typed("(a*b + c*d)^2", "abcd", "1/2", 1),
    typed("(a*b + c*d + e*f)^2", "abcdef", "1/2", 1),
    typed("(a^2 + b^2)*(c^2 + d^2 + e^2)", "abcde", "1", 1),
    typed("(a^2 + b^2 + c^2)*(d^2 + e^2 + f^2)", "abcdef", "3/2", 2),
    # The curve a^p = b^q has (1/p + 1/q) / 2, and k lines through a point have 1/k.
    typed("(a^2 - b^3)^2", "ab", "5/12", 1),
    typed("(a^2 - b^5)^2", "ab", "7/20", 1),
    typed("(a^2 - b^2)^2", "ab", "1/2", 2),
    typed("(a*b*(a - b))^2", "ab", "1/3", 1),
    typed("((a - 0.3)^2 - (b + 0.2)^3)^2", "ab", "5/12", 1),
    typed("(a^2 + b^2 - 0.5)^2*(a - b)^2", "ab", "1/2", 2),
    typed("((a - 0.5)^2 + b^2)*((a + 0.5)^4 + b^2)", "ab", "3/4", 1),
    typed("1 - cos(a*b)", "ab", "1/2", 2),
    typed("a + b^2", "ab", "3/2", 1, ", a > 0", support=cube("b") | WEIGHT),
    typed("a^2*b^2", "ab", "1/2", 1, ", prior `abs(a)`", prior="abs(a)"),
    typed("a^2*b^4", "ab", "1/2", 2, ", prior `abs(b)`", prior="abs(b)"),
    typed(
        "a^2*b^2",
        "abc",
        "1/2",
        2,
        ", normal prior in 3D",
        support=cube("abc", np.inf),
        prior="exp(-(a^2 + b^2 + c^2)/200)",
    ),
    # H tanh units at the zero function: (H + i^2 + i) / (4 i + 2), where i = floor(sqrt(H)).
    regression("1 tanh, truth 0", "a*tanh(b*x)", zeros("ab"), "x", "1/2", 2),
    regression("1 tanh, truth 1 tanh", "a*tanh(b*x)", {"a": 1, "b": 0.7}, "x", "1", 1),
    regression("2 tanh, truth 0", TWO_TANH, zeros("abcd"), "x", "2/3", 1),
    # Where both units copy the true one, three moments count: 1/2 + 1/2 + 1/4.
    regression("2 tanh, truth 1 tanh", TWO_TANH, zeros("abcd", a=1, b=1), "x", "5/4", 1),
    regression("3 tanh, truth 0", TWO_TANH + " + e*tanh(f*x)", zeros("abcdef"), "x", "5/6", 1),
    regression("2 tanh, truth 1 faint tanh", TWO_TANH, zeros("abcd", a=0.5, b=0.4), "x", "5/4", 1),
    regression(
        "2 tanh, truth 2 tanh", TWO_TANH, {"a": 1, "b": 1.5, "c": -1, "d": 0.5}, "x", "2", 1
    ),
    # Reduced-rank regression: inputs, outputs, hidden units and the true rank.
    regression("rank (1, 1, 1, 0)", "a*b*x", zeros("ab"), "x", "1/2", 2),
    regression("rank (2, 1, 1, 0)", "a*(b*x + c*y)", zeros("abc"), "xy", "1/2", 1),
    regression("rank (2, 1, 1, 1)", "a*(b*x + c*y)", zeros("abc", a=1, b=0.5), "xy", "1", 1),
    regression("rank (2, 1, 2, 0)", "a*(b*x + c*y) + d*(e*x + f*y)", zeros("abcdef"), "xy", "1", 2),
    mixture(
        "2 normals, one fixed",
        "(1 - a)*exp(-x^2/2) + a*exp(-(x - b)^2/2)",
        WEIGHT | cube("b", 2),
        zeros("ab"),
        "1/2",
        2,
    ),
    mixture("2 normals, truth 1", TWO_NORMALS, WEIGHT | cube("bc", 2), zeros("abc"), "3/4", 1),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[""])
    parser.add_argument("--seed", type=int, default=0)
    arguments, comm = parser.parse_args(), MPI.COMM_WORLD

    def show(*cells: object) -> None:
        if comm.rank == 0:
            print("|", " | ".join(map(str, cells)), "|", flush=True)

    header = "case", "λ, m", "value", "m (chance)", "uncertainty", "error", "log n", "seconds"
    show(*header)
    show(*["---"] * len(header))
    for case in CASES:
        if any(name in case.name for name in arguments.names):
            start, found = time.process_time(), case.run(seed=arguments.seed)
            error, m = found.value - float(case.value), found.multiplicity
            show(
                case.name,
                f"{case.value}, {case.multiplicity}",
                f"{found.value:.4f}",
                f"{m} ({found.multiplicity_chances[m]:.2f})" + " WRONG" * (m != case.multiplicity),
                f"{found.uncertainty:.4f}",
                f"{error:+.4f}" + " UNCOVERED" * (abs(error) > found.uncertainty),
                f"{found.log_n:.0f}",
                f"{comm.allreduce(time.process_time() - start):.1f}",
            )


if __name__ == "__main__":
    main()
