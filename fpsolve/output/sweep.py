"""A sweep's table, plot and page."""

import csv
import io
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from fpsolve.errors import shorten

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FILES = "sweep.csv", "sweep.png", "report.html"
NO_RESULTS = {"format", "ranks", "seconds", "runs", "histograms", "predictive", "curve", "tests"}
USER_NAMED = "observables", "flux", "absorbed", "splitting"  # any key in these is a result
# What is plotted, in the order in which it is looked for.
PLOTTED = (
    r"(transient|steady)\.observables\..*",
    r"spectrum\.rates\.0|passage\.(mean_time|splitting\..*)|committor\.rate_ab",
    r"posterior\.(log_evidence|waic)|generalization\.n_g\.\d+|learning_coefficient\.value",
    r"(transient|steady)\.(flux\..*|log_z|mean\.[01]|covariance\.0\.0)",
    r"particles\.(passage\.mean_time|\w+\.(observables\..*|mean\.0|covariance\.0\.0))",
)
MOST_PANELS, MOST_LABELS, MOST_ROWS = 6, 10, 1000
LONGEST_LIST = 12  # whose entries get columns


@dataclass(frozen=True)
class Member:
    values: dict[str, str]  # as typed
    folder: str
    status: str
    message: str
    summary: dict[str, Any] | None

    @property
    def numbers(self) -> dict[str, float | None]:
        """By their dotted paths in the summary; of a transient, the last frame's."""
        return dict(_flattened(self.summary or {}, ""))


def sweep_files(title: str, members: list[Member]) -> dict[str, bytes]:
    from fpsolve.output import report  # matplotlib is slow to import
    from fpsolve.output.figures import as_png

    numbers = [member.numbers for member in members]
    columns = list(
        dict.fromkeys(name for own in numbers for name in own if name not in members[0].values)
    )
    plotted = [name for kind in PLOTTED for name in columns if re.fullmatch(kind, name, re.DOTALL)]
    plotted = [name for name in plotted if any(own.get(name) is not None for own in numbers)]
    picture = as_png(_plot(members, numbers, plotted[:MOST_PANELS]))

    def rows(shown: list[str], digits: str) -> list[list[str]]:
        found = [["member", *members[0].values, "status", *shown, "folder", "message"]]
        for n, (member, own) in enumerate(zip(members, numbers, strict=True)):
            cells = ["" if own.get(name) is None else format(own[name], digits) for name in shown]
            leading = [str(n), *member.values.values(), member.status]
            found.append([*leading, *cells, member.folder, member.message])
        return found

    text = io.StringIO()
    csv.writer(text).writerows(map(_inert, row) for row in rows(columns, ""))
    header, *body = rows(plotted[:MOST_PANELS], ".6g")
    parts = [
        report.tag("h1", title),
        report.image("The sweep", picture),
        report.table(header, body[:MOST_ROWS]),
    ]
    if len(body) > MOST_ROWS:
        parts.append(report.tag("p", f"The other members are in {FILES[0]}."))
    contents = text.getvalue().encode(), picture, report.page(title, parts).encode()
    return dict(zip(FILES, contents, strict=True))


def _flattened(value: Any, path: str) -> Iterator[tuple[str, float | None]]:
    if isinstance(value, list) and path.endswith("transient"):
        yield from _flattened(value[-1], path)
    elif isinstance(value, list):
        for n, each in enumerate(value[:LONGEST_LIST]):
            yield from _flattened(each, f"{path}.{n}")
    elif isinstance(value, dict):
        for name, each in value.items():
            if name not in NO_RESULTS or path.endswith(USER_NAMED):
                yield from _flattened(each, f"{path}.{name}" if path else name)
    elif value is None or type(value) in (int, float):
        yield path, value


def _inert(cell: str) -> str:
    """A spreadsheet would run a text that begins like a formula, unless an apostrophe leads."""
    runs = cell.lstrip()[:1] in tuple("=+-@") or cell[:1] in ("\t", "\r")
    return "'" + cell if runs and _number(cell) is None else cell


def _number(text: str) -> float | None:
    try:
        return value if math.isfinite(value := float(text)) else None
    except ValueError:
        return None


def _plot(
    members: list[Member], numbers: list[dict[str, float | None]], names: list[str]
) -> "Figure":
    """Against the first key, with a line for each choice of the others."""
    from matplotlib.figure import Figure

    from fpsolve.output.figures import literal

    first, *others = members[0].values
    typed = list(dict.fromkeys(member.values[first] for member in members))
    places = {text: x for text in typed if (x := _number(text)) is not None}
    if named := len(places) < len(typed):
        places = {text: float(n) for n, text in enumerate(typed)}
    lines: dict[tuple[str, ...], list[tuple[float, int]]] = {}
    for n, member in enumerate(members):
        choice = tuple(f"{key} = {shorten(member.values[key], 20)}" for key in others)
        lines.setdefault(choice, []).append((places[member.values[first]], n))
    across = min(3, len(names)) or 1
    down = math.ceil(len(names) / across) or 1
    figure = Figure((3.7 * across, 3 * down), layout="constrained")
    if not names:
        figure.text(0.5, 0.5, "No member has results yet.", ha="center")
    for panel, name in enumerate(names, 1):
        axes = figure.add_subplot(down, across, panel)
        heights = [math.nan if (y := own.get(name)) is None else y for own in numbers]
        for choice, points in lines.items():
            points = sorted(points)
            label = literal(", ".join(choice))
            axes.plot([x for x, _ in points], [heights[n] for _, n in points], ".-", label=label)
        axes.set(xscale=_scale([*places.values()]), yscale=_scale(heights))
        axes.set_xlabel(shorten(first, 40), parse_math=False)
        axes.set_title(shorten(name, 40), parse_math=False, fontsize="medium")
        if named and len(typed) <= 2 * MOST_LABELS:
            labels = [shorten(text, 16) for text in typed]
            axes.set_xticks(range(len(typed)), labels, parse_math=False, rotation=30, ha="right")
        if panel == 1 and 1 < len(lines) <= MOST_LABELS:
            axes.legend(frameon=False, fontsize="small")
    return figure


def _scale(values: list[float]) -> str:
    known = [value for value in values if not math.isnan(value)]
    return "log" if 0 < 50 * min(known) < max(known) else "linear"
