"""The pictures of docs/learning.md, and the data of the example `posterior`.

python benchmarks/learning.py
"""

import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import fpsolve as fp
from fpsolve.output.learning_plots import draw_histograms

ROOT = Path(__file__).parents[1]
MEANS = {"regular": "a*x + b", "singular": "a*b*x"}
SHARED = {"support": {"a": (-2, 2), "b": (-2, 2)}, "noise": 1, "response": "y"}


def write_example() -> None:
    generator = np.random.default_rng(0)
    x = generator.uniform(-2, 2, 40)
    rows = np.column_stack([x, 1.2 * np.tanh(1.5 * x) + 0.3 * generator.normal(size=40)])
    np.savetxt(
        ROOT / "fpsolve/examples/saturation.csv", rows, "%.4f", ",", header="x,y", comments=""
    )


def draw() -> None:
    figure = Figure((8, 6), layout="constrained")
    x, y = np.random.default_rng(0).normal(size=(2, 100))
    axis = np.linspace(-2, 2, 200)
    grid = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2)
    for (above, below), (name, mean) in zip(figure.subplots(2, 2).T, MEANS.items(), strict=True):
        model = fp.Model(mean=mean, data={"x": x, "y": y}, **SHARED)
        density = fp.steady_state(model, tolerance=1e-3)(grid).reshape(200, 200)
        above.imshow(density, origin="lower", extent=(-2, 2, -2, 2), cmap="Blues")
        above.set(title=f"{name}: y = {mean}", xlabel="a", ylabel="b")
        start = time.process_time()
        found = fp.generalization(
            model,
            truth={"a": 0, "b": 0},
            inputs={"x": "normal(0, 1)"},
            sizes=[100, 1000],
            replicates=4000,
        )
        print(name, found, f"{time.process_time() - start:.1f} s")
        draw_histograms(below, found)
    figure.savefig(ROOT / "docs/learning.png", dpi=80)


if __name__ == "__main__":
    write_example()
    draw()
