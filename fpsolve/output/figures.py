"""Figures with fixed margins. matplotlib's own layout would take longer than the drawing."""

import io
from typing import Any

from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure

WIDTH = 11.0  # this and the other lengths are in inches
LEFT, RIGHT, TOP, BOTTOM, BAR = 0.8, 0.15, 0.35, 0.55, 0.55


def panels(
    width: float, height: float, columns: int = 1, rows: int = 1, bars: bool = False
) -> tuple[Figure, Any]:
    """A figure, and its (rows, columns) axes. Each has at most that size, margins included."""
    scale = min(1, WIDTH / (width * columns))
    width *= scale
    if bars:  # the panels are images, which shrink in height too
        height = scale * height + (1 - scale) * (TOP + BOTTOM)
    bar = BAR if bars else 0.0
    whole = width * columns, height * rows + bar
    figure = Figure(whole)
    figure.subplots_adjust(
        LEFT / whole[0],
        (BOTTOM + bar) / whole[1],
        1 - RIGHT / whole[0],
        1 - TOP / whole[1],
        (LEFT + RIGHT) / (width - LEFT - RIGHT),
        (TOP + BOTTOM) / (height - TOP - BOTTOM),
    )
    return figure, figure.subplots(rows, columns, squeeze=False)


def add_bar(figure: Figure, axes: Axes, drawn: ScalarMappable) -> None:
    """A colour bar at the foot of their column."""
    place, height = axes.get_position(original=True), figure.get_figheight()
    bar = figure.add_axes((place.x0, 0.4 / height, place.width, 0.1 / height))
    figure.colorbar(drawn, bar, orientation="horizontal")


def literal(label: str) -> str:
    """For a legend, which would take what is between dollar signs for mathematics."""
    return label.replace("$", r"\$")


def as_png(figure: Figure) -> bytes:
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=100, pil_kwargs={"compress_level": 3})
    return png.getvalue()
