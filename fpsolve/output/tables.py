"""The tables that the console and the report show."""

import math

import numpy as np

from fpsolve.errors import shorten
from fpsolve.output.results import Frame, Results
from fpsolve.tasks.density import Density
from fpsolve.tasks.events import Committor, Events, Passage, Spectrum

MOST_ROWS = 12
MOST_COORDINATES = 6  # of a mean
MOST_WAYS, MOST_FLUXES = 6, 4  # that get columns

type Table = list[list[str]]  # a header, and then the rows


def tables(results: Results) -> list[Table]:
    """For the frames, for each task on rare events, and for the studies."""
    found = [_event_table(event.found) for event in results.events.values()]
    if results.alone and results.exits:
        record = results.exits.record
        mean, spread = (math.log(record[key] or math.nan) for key in ("mean_time", "std_time"))
        found.append(_passage_table(mean, spread, record["splitting"], record["killed"]))
    found += [each for study in results.studies.values() for each in study.tables]
    return [_frame_table(results.frames), *found] if results.frames else found


def scientific(log: float) -> str:
    """The number with this logarithm, which may be beyond the range of a double."""
    if not math.isfinite(log) or abs(log) < 700:
        return f"{math.exp(log):.6g}"
    digits = log / math.log(10)
    mantissa, exponent = f"{10 ** (digits % 1):.5e}".split("e")  # it may round up to ten
    return f"{float(mantissa):g}e{math.floor(digits) + int(exponent):+d}"


def _event_table(found: Events) -> Table:
    if isinstance(found, Spectrum):
        pairs = enumerate(zip(found.log_rates, found.frequencies, strict=True), start=1)
        rows = [[str(n), scientific(log), f"{frequency:.6g}"] for n, (log, frequency) in pairs]
        return [["mode", "rate", "frequency"], *rows]
    if isinstance(found, Passage):
        return _passage_table(
            found.log_mean_time, found.log_std_time, found.splitting, found.killed
        )
    assert isinstance(found, Committor)
    logs = found.log_reactive_flux, found.log_rate_ab, found.log_rate_ba
    return [["reactive flux", "rate a to b", "rate b to a"], list(map(scientific, logs))]


def _passage_table(
    log_mean: float, log_spread: float, splitting: dict[str, float], killed: float
) -> Table:
    ways = splitting | ({"killing": killed} if killed else {})
    columns = {"mean time": scientific(log_mean), "its spread": scientific(log_spread)}
    columns |= {f"by {shorten(name, 20)}": f"{p:.6g}" for name, p in list(ways.items())[:MOST_WAYS]}
    return [list(columns), list(columns.values())]


def _frame_table(frames: list[Frame]) -> Table:
    shown = np.unique(np.linspace(0, len(frames) - 1, MOST_ROWS).round().astype(int))
    rows = [_row(frames[index]) for index in shown]
    titles = list(dict.fromkeys(title for row in rows for title in row))
    return [titles, *([row.get(title, "") for title in titles] for row in rows)]


def _further(density: Density) -> dict[str, float]:
    """The columns that say most about this kind of problem."""
    if density.gibbs_distance is not None:
        return {"to Gibbs": float(f"{density.gibbs_distance:.3g}")}
    fluxes = {
        f"flux: {shorten(name, 20)}": flux
        for name, flux in list(density.flux.items())[:MOST_FLUXES]
    }
    return {"mass": density.mass} | fluxes


def _row(frame: Frame) -> dict[str, str]:
    """By the columns' titles."""
    density, record = frame.density, frame.record
    # Digits far below the spread are noise.
    mean = np.where(record["mean"] ** 2 < 1e-12 * np.diag(record["covariance"]), 0, record["mean"])
    shown = " ".join(f"{x:.5g}" for x in mean[:MOST_COORDINATES])
    row = {"": frame.label, "mean": f"{shown} ..." if len(mean) > MOST_COORDINATES else shown}
    if density is None:
        return row | {"mass": f"{record['mass']:.5g}"}
    row |= {title: f"{value:.5g}" for title, value in _further(density).items()}
    row |= {"error": f"{density.error_estimate:.1e}", "unknowns": f"{density.unknowns:,}"}
    if frame.particles and frame.particles.histogram:
        row["p-value"] = f"{frame.particles.histogram.test.p_value:.2g}"
    return row
