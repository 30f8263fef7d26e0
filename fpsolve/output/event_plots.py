"""The report's figures for the tasks on rare events."""

import numpy as np
from matplotlib.figure import Figure

from fpsolve.output.figures import add_bar, literal, panels
from fpsolve.output.plots import MOST_WALLS
from fpsolve.output.results import KeptExits, Results
from fpsolve.tasks.events import Passage
from fpsolve.tasks.pictures import Picture, curve, image

CAPTIONS = {
    "spectrum": "The slowest modes",
    "passage": "The time to leave from each point",
    "committor": "The committors",
}


def event_figures(results: Results) -> list[tuple[str, Figure]]:
    """Each with its caption."""
    figures = []
    for name, event in results.events.items():
        variables = event.found.setting.equation.variables
        plane = f", halfway along {variables[-1]}" if len(variables) > 2 else ""
        if event.found.setting.region.is_product:
            plane = ", as marginals" if name == "spectrum" else ", in a plane through the start"
        if event.pictures:
            figures.append((CAPTIONS[name] + plane, _fields(event.pictures)))
    if results.exits:
        passage = results.events.get("passage")
        solved = passage.found.mean_time if passage and isinstance(passage.found, Passage) else None
        figures.append(("When the first particles left", _times(results.exits, solved)))
    return figures


def _fields(pictures: dict[str, Picture]) -> Figure:
    figure, (row,) = panels(4.5, 4, len(pictures), bars=True)
    for axes, (title, picture) in zip(row, pictures.items(), strict=True):
        axes.set_title(title, parse_math=False)
        values = picture.values[np.isfinite(picture.values)]
        if values.size and np.abs(values).max() > 1e300:
            continue
        if len(picture.window) == 1:
            axes.plot(*curve(picture, 0))
            axes.set_xlabel(picture.variables[0])
        else:
            highest = float(np.abs(values).max(initial=1e-300))
            signed = values.min(initial=0) < -highest / 100
            add_bar(figure, axes, image(picture, axes, highest, -highest if signed else 0))
    return figure


def _times(exits: KeptExits, solved: float | None) -> Figure:
    figure, ((axes,),) = panels(7, 3.2)
    times, _, fates = exits.sample
    edges = np.linspace(0, np.quantile(times, 0.99) or 1, 51)
    for number, name in list(enumerate(exits.record["splitting"]))[:MOST_WALLS]:
        counts = np.histogram(times[fates == number], edges)[0]
        axes.stairs(counts / len(times) / edges[1], edges, label=literal(f"through {name}"))
    if solved is not None:
        axes.axvline(solved, color="grey", linestyle=":", label="the solved mean")
    axes.set(xlabel="t", ylabel="density")
    axes.legend(frameon=False)
    return figure
