"""The report's figures."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fpsolve.output.results import Frame, Results
from fpsolve.tasks.pictures import Picture

WIDTH = 11.0  # inches
MOST_WALLS = 8


def figures(results: Results) -> list[tuple[str, Figure]]:
    """Each with its caption."""
    shown = [(frame, frame.picture) for frame in results.frames if frame.picture]
    if not shown:
        return []
    variables, validated = shown[0][1].variables, shown[0][0].particles is not None
    found = []
    if len(variables) > 1:
        caption = "The density" + " above the particles' histogram" * validated
        caption += f", integrated over {variables[2]}" if len(variables) > 2 else ""
        found.append((caption, _images(shown, validated)))
    caption = "The density" if len(variables) == 1 else "Marginals"
    found.append(
        (caption + " (lines) and the particles' histogram (dots)" * validated, _marginals(shown))
    )
    if results.transient and results.transient[0].density.gibbs_distance is not None:
        found.append(("The approach to the Gibbs density", _approach(results)))
    equation = shown[0][0].density.setting.equation
    if results.transient and (equation.exits or equation.kills):
        caption = "What is left, and what was taken" + " (dots: the particles)" * validated
        found.append(
            (caption + "; the flux through each wall" * bool(equation.exits), _ledger(results))
        )
    return found


def _images(shown: list[tuple[Frame, Picture]], validated: bool) -> Figure:
    width = min(3.6, WIDTH / len(shown))
    figure = Figure(
        (width * len(shown), 0.85 * width * (1 + validated) + 0.8), layout="constrained"
    )
    grid = figure.subplots(1 + validated, len(shown), squeeze=False)
    for column, (frame, picture) in zip(grid.T, shown, strict=True):
        highest = float(np.nanmax(picture.marginal(0, 1), initial=0)) or None
        image = picture.image(column[0], highest)
        column[0].set_title(frame.label)
        if frame.particles and frame.particles.picture:
            frame.particles.picture.image(column[1], highest)
        figure.colorbar(image, ax=column, location="bottom", shrink=0.9, aspect=15)
    return figure


def _marginals(shown: list[tuple[Frame, Picture]]) -> Figure:
    variables = shown[0][1].variables
    figure = Figure((min(WIDTH, 3 + 4 * len(variables)), 3.4), layout="constrained")
    row: list[Axes] = list(figure.subplots(1, len(variables), squeeze=False)[0])
    for axis, axes in enumerate(row):
        for frame, picture in shown:
            (line,) = axes.plot(*picture.curve(axis), label=frame.label, linewidth=1.2)
            if frame.particles and frame.particles.picture:
                axes.plot(
                    *frame.particles.picture.curve(axis), ".", color=line.get_color(), markersize=4
                )
        axes.set(xlabel=variables[axis], ylim=(0, None))
    row[0].set_ylabel("density")
    row[-1].legend(frameon=False)
    return figure


def _approach(results: Results) -> Figure:
    figure = Figure((7, 3.2), layout="constrained")
    axes, densities = figure.subplots(), [frame.density for frame in results.transient]
    times = np.array([density.time for density in densities])
    distances = np.array([density.gibbs_distance for density in densities])
    errors = np.array([density.error_estimate for density in densities])
    axes.plot(times, distances, "o-" if len(times) < 40 else "-", label="L1 distance from Gibbs")
    axes.plot(
        times,
        errors,
        ":",
        marker="." if len(times) < 40 else "",
        color="grey",
        label="estimated error",
    )
    wide = 0 < 30 * times[0] < times[-1] and times[len(times) // 2] < times[-1] / 3
    axes.set(xlabel="t", yscale="log", xscale="log" if wide else "linear")
    axes.legend(frameon=False)
    return figure


def _ledger(results: Results) -> Figure:
    """For a wall that does not reinject, the flux is the density of the first-passage time."""
    densities = [frame.density for frame in results.transient]
    records = [frame.particles.record for frame in results.transient if frame.particles]
    times, names = (
        [density.time or 0.0 for density in densities],
        list(densities[0].flux)[:MOST_WALLS],
    )
    figure = Figure((WIDTH if names else 6, 3.4), layout="constrained")
    row: list[Axes] = list(figure.subplots(1, 1 + bool(names), squeeze=False)[0])

    def draw(label: str, pick: Callable[[dict[str, Any]], float]) -> Line2D:
        marker = "+" if len(times) < 10 else ""
        (line,) = row[0].plot(times, [pick(vars(each)) for each in densities], marker=marker)
        row[0].plot(times[: len(records)], list(map(pick, records)), ".", color=line.get_color())
        lines[label.replace("$", r"\$")] = line
        return line

    lines: dict[str, Line2D] = {}
    draw("mass", itemgetter("mass"))
    if densities[0].setting.equation.kills:
        draw("killed", itemgetter("killed"))
    for name in names:
        line = draw(f"through {name}", lambda record, name=name: record["absorbed"][name])  # type: ignore[misc]
        fluxes = [each.flux[name] for each in densities]
        row[1].plot(times, fluxes, color=line.get_color(), marker=line.get_marker())
        row[1].set(xlabel="t", ylabel="flux")
    row[0].set(xlabel="t", ylim=(0, None))
    row[0].legend(lines.values(), lines, frameon=False)
    return figure
