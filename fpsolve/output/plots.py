"""The report's figures."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fpsolve.arrays import spread
from fpsolve.output.figures import WIDTH, add_bar, literal, panels
from fpsolve.output.results import Frame, Results
from fpsolve.tasks.density import Density
from fpsolve.tasks.pictures import PICTURES, AnyPicture, curve, image

MOST_WALLS = 8


def figures(results: Results) -> list[tuple[str, Figure]]:
    """Each with its caption."""
    pictured = [frame for frame in results.transient if _picture(frame)]
    frames = [*spread(pictured, PICTURES), *filter(None, [results.steady])]
    shown = [(frame, picture) for frame in frames if (picture := _picture(frame))]
    if not shown:
        return []
    variables, validated = shown[0][1].variables, results.validation is not None
    subject = "The particles' histogram" if results.alone else "The density"
    found = []
    if len(variables) > 1:
        caption = f"{subject} above the particles' histogram" if validated else subject
        if len(variables) > 2:
            others = variables[2] if len(variables) == 3 else "the other variables"
            caption += f", integrated over {others}"
        found.append((caption, _images(shown, validated)))
    caption = subject if len(variables) == 1 else "Marginals"
    if validated:
        caption += " (lines) and the particles' histogram (dots)"
    found.append((caption, _marginals(shown)))
    if len(variables) > 3:
        caption = f"Each pair of variables ({frames[-1].label})"
        if validated:
            caption += ": the density below the diagonal, and the particles above"
        found.append((caption, _pairs(*shown[-1])))
    densities = [each for each in results.densities if each.time is not None]
    if densities and densities[0].gibbs_distance is not None:
        found.append(("The approach to the Gibbs density", _approach(densities)))
    if results.transient and (
        results.transient[0].record["absorbed"] or results.transient[-1].record["killed"]
    ):
        caption = "What is left, and what was taken"
        if validated:
            caption += " (dots: the particles)"
        if densities and densities[0].flux:
            caption += "; the flux through each wall"
        found.append((caption, _ledger(results)))
    return found


def _picture(frame: Frame) -> AnyPicture | None:
    return frame.picture if frame.density or not frame.particles else frame.particles.picture


def _histogram(frame: Frame) -> AnyPicture | None:
    """That of the particles, if it stands beside a density's."""
    return frame.particles.picture if frame.density and frame.particles else None


def _pairs(frame: Frame, picture: AnyPicture) -> Figure:
    count, beside = len(picture.variables), _histogram(frame)
    figure = Figure((WIDTH, WIDTH))
    figure.subplots_adjust(0.06, 0.06, 0.99, 0.99, 0.08, 0.08)
    for (row, column), axes in np.ndenumerate(figure.subplots(count, count)):
        own = picture if row > column else beside if row < column else None
        if own is not None:
            highest = float(np.nanmax(picture.marginal(*sorted((row, column))), initial=0))
            image(own, axes, highest or None, pair=(column, row))
            axes.set_aspect("auto")
        elif row == column:
            axes.plot(*curve(picture, row))
            axes.set(xlabel=picture.variables[row], xlim=picture.window[row], yticks=[])
        axes.set_visible(own is not None or row == column)
        axes.label_outer()
        if row < count - 1:
            axes.set_xticks([])
        if column:
            axes.set_yticks([])
    return figure


def _images(shown: list[tuple[Frame, AnyPicture]], validated: bool) -> Figure:
    figure, grid = panels(3.6, 3.4, len(shown), 2 if validated else 1, bars=True)
    for column, (frame, picture) in zip(grid.T, shown, strict=True):
        highest = float(np.nanmax(picture.marginal(0, 1), initial=0)) or None
        drawn = image(picture, column[0], highest)
        column[0].set_title(frame.label)
        if beside := _histogram(frame):
            image(beside, column[1], highest)
        add_bar(figure, column[0], drawn)
    return figure


def _marginals(shown: list[tuple[Frame, AnyPicture]]) -> Figure:
    variables = shown[0][1].variables
    figure, (row,) = panels(4 + 3 / len(variables), 3.4, len(variables))
    for axis, axes in enumerate(row):
        for frame, picture in shown:
            (line,) = axes.plot(*curve(picture, axis), label=frame.label, linewidth=1.2)
            if beside := _histogram(frame):
                axes.plot(*curve(beside, axis), ".", color=line.get_color(), markersize=4)
        axes.set(xlabel=variables[axis], ylim=(0, None))
    row[0].set_ylabel("density")
    row[-1].legend(frameon=False)
    return figure


def _approach(densities: list[Density]) -> Figure:
    figure, ((axes,),) = panels(7, 3.2)
    times = np.array([density.time for density in densities])
    distances = np.array([density.gibbs_distance for density in densities])
    errors = np.array([density.error_estimate for density in densities])
    few = len(times) < 40
    axes.plot(times, distances, "o-" if few else "-", label="L1 distance from Gibbs")
    axes.plot(times, errors, ":", marker="." if few else "", color="grey", label="estimated error")
    wide = 0 < 30 * times[0] < times[-1] and times[len(times) // 2] < times[-1] / 3
    axes.set(xlabel="t", yscale="log", xscale="log" if wide else "linear")
    axes.legend(frameon=False)
    return figure


def _ledger(results: Results) -> Figure:
    """For a wall that does not reinject, the flux is the density of the first-passage time."""
    main = [frame.record for frame in results.transient]
    records = [f.particles.record for f in results.transient if f.particles and f.density]
    times = [frame.time or 0.0 for frame in results.transient]
    names = list(main[0]["absorbed"])[:MOST_WALLS]
    flows = bool(names) and not results.alone
    figure, (row,) = panels(5.5 if flows else 7, 3.2, 2 if flows else 1)
    lines: dict[str, Line2D] = {}

    def draw(label: str, pick: Callable[[dict[str, Any]], float]) -> Line2D:
        marker = "+" if len(times) < 10 else ""
        (line,) = row[0].plot(times, list(map(pick, main)), marker=marker)
        row[0].plot(times[: len(records)], list(map(pick, records)), ".", color=line.get_color())
        lines[literal(label)] = line
        return line

    draw("mass", itemgetter("mass"))
    if main[-1]["killed"]:
        draw("killed", itemgetter("killed"))
    for name in names:
        line = draw(f"through {name}", lambda record, name=name: record["absorbed"][name])  # type: ignore[misc]
        if flows:
            fluxes = [each["flux"][name] for each in main]
            row[1].plot(times, fluxes, color=line.get_color(), marker=line.get_marker())
            row[1].set(xlabel="t", ylabel="flux")
    row[0].set(xlabel="t", ylim=(0, None))
    row[0].legend(lines.values(), lines, frameon=False)
    return figure
