"""summary.json, and the table and verdict that people read."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.errors import place, shorten
from fpsolve.output.results import MOMENTS, TALLIES, Frame, Results
from fpsolve.parallel import Comm
from fpsolve.tasks.density import Density, SteadyState
from fpsolve.tasks.ensemble import Run
from fpsolve.tasks.events import Committor, Events, Passage, Spectrum

FORMAT = 1
MOST_ROWS = 12
EVENT_KEYS = {
    "spectrum": "rates log_rates frequencies",
    "passage": "mean_time log_mean_time std_time log_std_time splitting killed probes",
    "committor": "reactive_flux rate_ab rate_ba log_reactive_flux log_rate_ab log_rate_ba probes",
}

type Record = dict[str, Any]


def summarise(results: Results, variables: Sequence[str], probes: Floats, comm: Comm) -> Record:
    """Collective."""
    summary: Record = {
        "format": FORMAT,
        "version": version("fpsolve"),
        "status": results.status,
        "messages": verdict(results),
        "variables": variables,
        "ranks": comm.size,
        "seconds": results.seconds,
    }
    summary |= {name: study.record for name, study in results.studies.items()}
    particles: Record = {}
    series: list[Record] = []
    for density in results.densities:
        if density.time is None:
            summary["steady"] = _density(density, probes)
        else:
            summary.setdefault("transient", []).append(_density(density, probes))
    for frame in results.frames:
        if frame.particles is None:
            continue
        run, kept = frame.particles.run, frame.particles
        particles = _options(run) | particles
        record = kept.record
        if frame.time is None:
            particles["steady"] = record | {
                "step": run.step,
                "start": run.start,
                "duration": run.duration,
            }
        else:
            particles["transient"] = series
            series.append({"time": frame.time} | record)
    for name, event in results.events.items():
        keys = [*EVENT_KEYS[name].split(), "error_estimate", "unknowns", "degree"]
        summary[name] = {key: getattr(event.found, key) for key in keys}
    if exits := results.exits:
        particles = _options(exits.run) | particles
        particles["passage"] = exits.record | {"step": exits.run.step}
    if particles:
        summary["particles"] = particles
    if validation := results.validation:
        tests = [asdict(test) for test in validation.tests]
        summary["validation"] = {
            "passed": validation.passed,
            "threshold": validation.threshold,
            "tests": tests,
        }
    return summary


def as_json(summary: Record) -> str:
    return json.dumps(_plain(summary), indent=1, allow_nan=False) + "\n"


def tables(results: Results) -> list[list[list[str]]]:
    """For the densities, and for each task on rare events."""
    found = [_event_table(event.found) for event in results.events.values()]
    if results.alone and results.exits:
        record = results.exits.record
        mean, spread = (math.log(record[key] or math.nan) for key in ("mean_time", "std_time"))
        found.append(_passage_table(mean, spread, record["splitting"], record["killed"]))
    found += [each for study in results.studies.values() for each in study.tables]
    return [table(results), *found] if results.frames else found


def scientific(log: float) -> str:
    """The number with this logarithm, which may be beyond the range of a double."""
    if not math.isfinite(log) or abs(log) < 700:
        return f"{math.exp(log):.6g}"
    digits = log / math.log(10)
    return f"{10 ** (digits % 1):.6g}e{math.floor(digits):+d}"


def _event_table(found: Events) -> list[list[str]]:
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
) -> list[list[str]]:
    ways = splitting | ({"killing": killed} if killed else {})
    columns = {"mean time": scientific(log_mean), "its spread": scientific(log_spread)}
    columns |= {f"by {shorten(name, 20)}": f"{p:.6g}" for name, p in list(ways.items())[:6]}
    return [list(columns), list(columns.values())]


def _options(run: Run) -> Record:
    return {"count": run.count, "seed": run.seed, "scheme": run.scheme, "step": run.step}


def table(results: Results) -> list[list[str]]:
    """A header and some of the frames."""
    frames = results.frames
    shown = np.unique(np.linspace(0, len(frames) - 1, MOST_ROWS).round().astype(int))
    rows = [_row(frames[index]) for index in shown]
    titles = list(dict.fromkeys(title for row in rows for title in row))
    return [titles, *([row.get(title, "") for title in titles] for row in rows)]


def verdict(results: Results) -> list[str]:
    """Sentences on the tolerance, the steady state, the particles and the studies."""
    studied = [line for study in results.studies.values() for line in study.verdict]
    stopped = ["The run has not finished. Go on with --resume."] * results.interrupted
    return [*stopped, *results.shortfalls.values(), *_on_equation(results), *studied]


def _on_equation(results: Results) -> list[str]:
    if results.alone:
        return [
            f"No density was solved for, since {results.alone}. These results are from particles "
            "alone: they have sampling noise, no tolerance applies, and nothing is validated."
        ]
    found = [*results.densities, *(event.found for event in results.events.values())]
    worst = max((each.error_estimate or 0.0 for each in found), default=0.0)  # type: ignore[attr-defined]
    met = f"The tolerance is met: the estimated error is {worst:.1e}."
    lines = [met] if found and not results.shortfalls else []
    steady = results.steady and results.steady.density
    if isinstance(steady, SteadyState) and steady.gibbs_distance is not None:
        how = {
            "solved": "The solved steady state",
            "gibbs": "The steady solve is ill-conditioned. The projected Gibbs density",
        }[steady.method]
        level = "" if steady.log_z is None else f", and log Z is {steady.log_z:.8g}"
        lines.append(f"{how} is {steady.gibbs_distance:.1e} from Gibbs's{level}.")
        if (mesh := steady.setting.region.mesh) is not None and mesh.pieces > 1:
            lines.append(f"The table has {mesh.pieces} islands, whose weights are taken from it.")
    elif isinstance(steady, SteadyState) and steady.setting.region.periodic:
        lines.append(f"The steady state's mean velocity is {place(steady.mean_velocity)}.")
    if validation := results.validation:
        lowest = min(test.p_value for test in validation.tests)
        outcome = "agree with" if validation.passed else "DISAGREE with"
        lines.append(
            f"The particles {outcome} the solution: the lowest p-value is {lowest:.2g}, "
            f"and the threshold {validation.threshold:.2g}."
        )
    if results.steady and (kept := results.steady.particles) and kept.run.start == "steady":
        lines.append(
            "The steady state's particles could not relax to it from the initial law. "
            f"They began in it, and had to stay there until t = {kept.run.duration:.3g}."
        )
    return lines


def _further(density: Density) -> dict[str, float]:
    """The columns that say most about this kind of problem."""
    if density.gibbs_distance is not None:
        return {"to Gibbs": float(f"{density.gibbs_distance:.3g}")}
    fluxes = {f"flux: {shorten(name, 20)}": flux for name, flux in list(density.flux.items())[:4]}
    return {"mass": density.mass} | fluxes


def _row(frame: Frame) -> dict[str, str]:
    """By the columns' titles."""
    density, record = frame.density, frame.record
    # Digits far below the spread are noise.
    mean = np.where(record["mean"] ** 2 < 1e-12 * np.diag(record["covariance"]), 0, record["mean"])
    row = {
        "": frame.label,
        "mean": " ".join(f"{x:.5g}" for x in mean[:6]) + " ..." * (len(mean) > 6),
    }
    if density is None:
        return row | {"mass": f"{record['mass']:.5g}"}
    row |= {title: f"{value:.5g}" for title, value in _further(density).items()}
    row |= {"error": f"{density.error_estimate:.1e}", "unknowns": f"{density.unknowns:,}"}
    if frame.particles and frame.particles.histogram:
        row["p-value"] = f"{frame.particles.histogram.test.p_value:.2g}"
    return row


def _density(density: Density, probes: Floats) -> Record:
    names = [*MOMENTS, "negative_mass", "gibbs_distance", "error_estimate", "unknowns", "degree"]
    steady = isinstance(density, SteadyState)
    names = [*names, "method", "log_z", "mean_velocity"] if steady else ["time", *names, *TALLIES]
    record = {name: getattr(density, name) for name in [*names, "flux"]}
    return record | {"probes": density(probes) if len(probes) else []}


def _plain(value: Any) -> Any:
    """Strict JSON has no NaN or infinity."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
