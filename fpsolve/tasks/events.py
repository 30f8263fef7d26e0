"""The results of the tasks on rare events, as users get them.

The numbers may be read on any rank. Whatever takes points is collective, and gives NaN outside the
domain.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from fpsolve.arrays import Field, Floats
from fpsolve.errors import InputError
from fpsolve.solvers.rare import Answer
from fpsolve.spaces.field import Scaled
from fpsolve.spaces.operator import KILLED
from fpsolve.tasks.setting import Setting

LARGEST_LOG = 708  # a double holds the exponential of this, and of its negative, to full precision

type Show = Callable[[Any], Floats]  # a field -> its values on some grid


def within_range(logs: Floats) -> Floats:
    """The numbers with these logarithms; NaN if a double cannot hold them."""
    held = (np.abs(logs) < LARGEST_LOG) | (logs == -np.inf)
    return np.where(held, np.exp(np.minimum(logs, LARGEST_LOG)), np.nan)


class Events:
    def __init__(self, setting: Setting, answer: Answer, points: Floats) -> None:
        """`points` are the probes."""
        self.setting, self.space, self._fields = setting, answer.space, answer.fields
        self.answer, self.points = replace(answer, densities=[], unseen={}), points
        self.error_estimate, self.cause = answer.error, answer.cause
        self.unknowns, self.degree = self.space.size, self.space.degree

    def arrays(self, show: Show) -> dict[str, Floats]:
        """The fields, by their names in ParaView."""
        raise NotImplementedError

    def arrays_at(self, reference: Floats) -> dict[str, Floats]:
        """On one mesh, at these reference points of each of a rank's cells."""
        return self.arrays(lambda field: field.in_cells(reference))

    def _at(self, field: Field, points: ArrayLike) -> Floats:
        return field(self.setting.points(points))


class Spectrum(Events):
    """`rates` rise. With `frequencies` above zero, a rate stands for a conjugate pair."""

    def __init__(self, setting: Setting, answer: Answer, points: Floats) -> None:
        super().__init__(setting, answer, points)
        self.log_rates, self.frequencies = answer.numbers["rates"], answer.extras["frequencies"]
        self.rates = within_range(self.log_rates)

    def mode(self, number: int, points: ArrayLike) -> Floats:
        """The density that decays at `rates[number]`, with an L1 norm of 1; complex if it turns."""
        number = range(len(self.rates))[number]
        values = self._at(self._fields[f"mode {number}"], points)
        turning = self._fields.get(f"imaginary {number}")
        return values if turning is None else values + 1j * self._at(turning, points)

    def quasi_stationary(self, points: ArrayLike) -> Floats:
        """The density of those that have survived for long."""
        if not self.setting.equation.drains:
            raise InputError("spectrum: nothing is lost, so use the steady state instead.")
        return np.maximum(self.mode(0, points), 0)

    def arrays(self, show: Show) -> dict[str, Floats]:
        found = {}
        for name, field in self._fields.items():
            part, number = name.split()
            suffix = "" if part == "mode" else "_imaginary"
            found[f"mode_{int(number) + 1}{suffix}"] = show(field)
        if self.setting.equation.drains and found:
            found["quasi_stationary"] = np.maximum(found["mode_1"], 0)
        return found


class Passage(Events):
    """From the initial law: `mean_time`, `std_time`, and the `splitting` between the walls."""

    def __init__(self, setting: Setting, answer: Answer, points: Floats) -> None:
        super().__init__(setting, answer, points)
        logs = np.concatenate([answer.numbers["mean time"], answer.numbers["spread"]])
        self.log_mean_time, self.log_std_time = logs.tolist()
        self.mean_time, self.std_time = within_range(logs).tolist()
        *chances, self.killed = np.clip(answer.numbers["splitting"], 0, 1).tolist()
        self._sinks = {wall.name: sink for sink, wall in enumerate(setting.equation.exits)}
        self.splitting = dict(zip(self._sinks, chances, strict=True))
        self.probes = self.mean_time_at(points)

    def mean_time_at(self, points: ArrayLike) -> Floats:
        return np.maximum(self._at(self._fields["mean_time"], points), 0)

    def std_time_at(self, points: ArrayLike) -> Floats:
        return np.maximum(self._at(self._fields["std_time"], points), 0)

    def splitting_at(self, wall: str, points: ArrayLike) -> Floats:
        if wall not in self._sinks:
            raise InputError(f'passage: "{wall}" is none of the exits {", ".join(self._sinks)}.')
        return np.clip(self._at(self._fields[f"sink {self._sinks[wall]}"], points), 0, 1)

    def arrays(self, show: Show) -> dict[str, Floats]:
        def clipped(name: str, most: float) -> Floats:
            return np.clip(show(self._fields[name]), 0, most)

        found = {name: clipped(name, np.finfo(float).max) for name in ("mean_time", "std_time")}
        sinks = {f"splitting_{name}": sink for name, sink in self._sinks.items()}
        if self.setting.equation.kills:
            sinks["killed"] = KILLED
        return found | {name: clipped(f"sink {sink}", 1) for name, sink in sinks.items()}


class Committor(Events):
    """Calling it gives the forward committor: the chance to reach b before a."""

    def __init__(self, setting: Setting, answer: Answer, points: Floats) -> None:
        super().__init__(setting, answer, points)
        logs = answer.numbers["rates"]
        self.log_reactive_flux, self.log_rate_ab, self.log_rate_ba = logs.tolist()
        self.reactive_flux, self.rate_ab, self.rate_ba = within_range(logs).tolist()
        self.probes = self(points)

    def __call__(self, points: ArrayLike) -> Floats:
        return np.clip(self._at(self._fields["forward"], points), 0, 1)

    def backward(self, points: ArrayLike) -> Floats:
        """The chance of having last been in a, not b."""
        return self._backward(lambda field: self._at(field, points))

    def arrays(self, show: Show) -> dict[str, Floats]:
        forward = np.clip(show(self._fields["forward"]), 0, 1)
        return {"forward": forward, "backward": self._backward(show)}

    def arrays_at(self, reference: Floats) -> dict[str, Floats]:
        return super().arrays_at(reference) | {"reactive_current": self._current(reference)}

    def _backward(self, values: Show) -> Floats:
        if "steady" not in self._fields:  # the flow is reversible
            return np.clip(1 - values(self._fields["forward"]), 0, 1)
        last_in_a, steady = (values(self._fields[name]) for name in ("from_a", "steady"))
        with np.errstate(all="ignore"):
            return np.clip(np.where(steady == 0, 0, last_in_a / steady), 0, 1)

    def _current(self, reference: Floats) -> Floats:
        """Of the paths that come from a, and go on to b."""
        equation, fields = self.setting.equation, cast(dict[str, Scaled], self._fields)
        points = fields["forward"].space.partition.cells.points(reference)
        slopes = fields["changes"].slopes(reference)
        if "steady" not in fields:
            return np.nan_to_num(np.matvec(equation.diffusion(points), slopes))
        forward = fields["forward"].in_cells(reference)[..., None]
        last = fields["from_a"].in_cells(reference)[..., None]
        spreading = last * slopes - forward * fields["from_a"].slopes(reference)
        carried = equation.velocity(points) * forward * last
        return np.nan_to_num(carried + np.matvec(equation.diffusion(points), spreading))
