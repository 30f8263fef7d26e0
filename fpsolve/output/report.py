"""report.html: one file that needs nothing else."""

import base64
from html import escape

from fpsolve.output.event_plots import event_figures
from fpsolve.output.figures import as_png
from fpsolve.output.plots import figures
from fpsolve.output.results import Results
from fpsolve.output.summary import verdict
from fpsolve.output.tables import tables

STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 70em; margin: 2em auto; padding: 0 1em; }
img { max-width: 100%; }
pre { background: #f4f4f4; padding: 1em; white-space: pre-wrap; overflow-wrap: anywhere; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
td, th { border-bottom: 1px solid #ddd; padding: 0.2em 0.9em; text-align: right; }
h1 span { color: #b3261e; } h1 .ok { color: #17702c; }
"""


def report(results: Results, title: str, description: str, case: str) -> str:
    shown = tables(results)
    status = results.status.replace("_", " ")
    parts = [
        f'<h1>{escape(title)}: <span class="{results.status}">{status}</span></h1>',
        *(tag("p", line) for line in verdict(results)),
        *(table(header, rows) for header, *rows in shown),
    ]
    studied = (each for study in results.studies.values() for each in study.figures())
    for caption, figure in [*figures(results), *event_figures(results), *studied]:
        parts += [tag("h2", caption), image(caption, as_png(figure))]
    if names := list(results.frames[0].record["observables"] if results.frames else ()):
        labels = {row[0] for row in shown[0][1:]}
        values = [
            [frame.label, *(f"{value:.6g}" for value in frame.record["observables"].values())]
            for frame in results.frames
            if frame.label in labels
        ]
        parts += [tag("h2", "Observables"), table(["", *names], values)]
    parts += [tag("h2", "The problem"), tag("pre", description)]
    return page(title, [*parts, tag("h2", "The case as run"), tag("pre", case)])


def page(title: str, parts: list[str]) -> str:
    head = '<!DOCTYPE html>\n<html lang="en">\n<meta charset="utf-8">'
    return "\n".join([head, tag("title", title), f"<style>{STYLE}</style>", *parts, "</html>\n"])


def tag(name: str, text: str) -> str:
    return f"<{name}>{escape(text)}</{name}>"


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = [
        [tag("th", cell) for cell in header],
        *([tag("td", cell) for cell in row] for row in rows),
    ]
    return "<table>\n" + "".join(f"<tr>{''.join(line)}</tr>\n" for line in lines) + "</table>"


def image(caption: str, png: bytes) -> str:
    source = "data:image/png;base64," + base64.b64encode(png).decode()
    return f'<img alt="{escape(caption)}" src="{source}">'
