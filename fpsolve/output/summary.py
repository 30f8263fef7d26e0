"""summary.json, and the table and verdict that people read."""

import json
import math
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.errors import place, shorten
from fpsolve.output.results import MOMENTS, TALLIES, Frame, Results
from fpsolve.tasks.density import Density, SteadyState

FORMAT = 1
MOST_ROWS = 12

type Record = dict[str, Any]


def summarise(results: Results, probes: Floats) -> Record:
    """Collective."""
    setting = results.frames[0].density.setting
    summary: Record = {
        "format": FORMAT,
        "version": version("fpsolve"),
        "status": results.status,
        "messages": verdict(results),
        "variables": setting.equation.variables,
        "ranks": setting.comm.size,
        "seconds": results.seconds,
    }
    particles: Record = {}
    series: list[Record] = []
    if results.transient:
        summary["transient"] = [_density(frame.density, probes) for frame in results.transient]
    if results.steady:
        summary["steady"] = _density(results.steady.density, probes)
    for frame in results.frames:
        if frame.particles is None:
            continue
        run, kept = frame.particles.run, frame.particles
        particles = {
            "count": run.count,
            "seed": run.seed,
            "scheme": run.scheme,
            "step": run.step,
        } | particles
        record = kept.record
        if frame.density.time is None:
            particles["steady"] = record | {
                "step": run.step,
                "start": run.start,
                "duration": run.duration,
            }
        else:
            particles["transient"] = series
            series.append({"time": frame.density.time} | record)
    if validation := results.validation:
        tests = [asdict(test) for test in validation.tests]
        summary["particles"] = particles
        summary["validation"] = {
            "passed": validation.passed,
            "threshold": validation.threshold,
            "tests": tests,
        }
    return summary


def as_json(summary: Record) -> str:
    return json.dumps(_plain(summary), indent=1, allow_nan=False) + "\n"


def table(results: Results) -> list[list[str]]:
    """A header and some of the frames."""
    frames, validated = results.frames, results.validation is not None
    header = [
        "",
        "mean",
        *_further(frames[0].density),
        "error",
        "unknowns",
        *["p-value"] * validated,
    ]
    shown = np.unique(np.linspace(0, len(frames) - 1, MOST_ROWS).round().astype(int))
    return [header, *(_row(frames[index]) for index in shown)]


def verdict(results: Results) -> list[str]:
    """Sentences on the tolerance, the steady state and the particles."""
    worst = max(frame.density.error_estimate or 0.0 for frame in results.frames)
    lines = [*results.shortfalls] or [f"The tolerance is met: the estimated error is {worst:.1e}."]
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
            f"The particles {outcome} the density: the lowest p-value is {lowest:.2g}, "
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


def _row(frame: Frame) -> list[str]:
    density = frame.density
    # Digits far below the spread are noise.
    mean = np.where(
        np.abs(density.mean) ** 2 < 1e-12 * np.diag(density.covariance), 0, density.mean
    )
    return [
        frame.label,
        " ".join(f"{x:.5g}" for x in mean),
        *(f"{value:.5g}" for value in _further(density).values()),
        f"{density.error_estimate:.1e}",
        f"{density.unknowns:,}",
        *([f"{frame.particles.histogram.test.p_value:.2g}"] if frame.particles else []),
    ]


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
