"""summary.json, and the verdict that it shares with the console and the report."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.errors import place
from fpsolve.output.results import MOMENTS, TALLIES, Results
from fpsolve.parallel import Comm
from fpsolve.tasks.density import Density, SteadyState
from fpsolve.tasks.ensemble import Run

FORMAT = 1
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
        run, record = frame.particles.run, frame.particles.record
        particles = _options(run) | particles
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


def _options(run: Run) -> Record:
    return {"count": run.count, "seed": run.seed, "scheme": run.scheme, "step": run.step}


def verdict(results: Results) -> list[str]:
    """Sentences on the tolerance, the steady state, the particles and the studies."""
    studied = [line for study in results.studies.values() for line in study.verdict]
    stopped = ["The run has not finished. Go on with --resume."] if results.interrupted else []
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
