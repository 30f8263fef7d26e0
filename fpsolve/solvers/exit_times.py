"""The passage task: the first two moments of the time to leave, and the chance of each way out."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import mpmath
import numpy as np

from fpsolve.arrays import Field, Floats
from fpsolve.parallel import maximum, total
from fpsolve.problem.problem import Start
from fpsolve.solvers.assessment import Cause
from fpsolve.solvers.network import Network, logarithm, solved
from fpsolve.solvers.points import probe_loads, value_shares
from fpsolve.solvers.rare import STEEP, Answer, RareTask, away_from
from fpsolve.spaces.field import Scaled
from fpsolve.spaces.generator import Generator
from fpsolve.spaces.loads import start_load
from fpsolve.spaces.operator import CUT, KILLED, Operator
from fpsolve.spaces.space import Space

LONG_WAY = 40.0  # in units of the temperature


@dataclass(eq=False, kw_only=True)
class ExitTimes(RareTask):
    """Its numbers are "mean time" and "spread" from the start, "splitting" and "probes"."""

    start: Start | None  # None if it lies on an absorbing wall
    probes: Floats

    def answer(self, operator: Operator) -> Answer:
        generator = self.generator(operator)
        space, pins = generator.space, self.pins(generator)
        start = start_load(space, self.start, self.numerics.tolerance / 10)
        generator, top = self._suited(generator, len(pins), start.highest_energy)
        with Network(generator, pins) as network:
            mean, log_mean = _accumulated(network, space.ones)
            square, log_square = _accumulated(network, 2 * mean)
            ends = {sink: _chance(network, n) for n, sink in enumerate(network.sinks)}
            loads, presence = probe_loads(network, self.probes)
            presence = np.maximum(presence, np.abs(space.shares_of(start.vector)))
            if self.start is not None:
                loads.append(start.vector)
            shares = network.flow_shares() + value_shares(network, mean, loads, presence, True)
            for chance in list(ends.values())[1:]:
                shares += value_shares(network, chance, loads[-1:], presence, False)
            occupation = _occupation(network, start.vector)
            late = occupation * space.values(mean)  # where the second moment is gathered
            densities = [*network.densities(), occupation, late / (space.integral(late) or 1)]
            leak, shortcuts = network.leak, network.shortcut_shares()
        # Both moments are in units of exp(log_mean), the second squared.
        square = square * np.exp(log_square - log_mean)
        numbers, fields, cut = self.report(
            space, partial(Scaled.of, space), start.vector, mean, square, ends, log_mean
        )
        wanted = np.append(numbers["probes"], numbers["mean time"][: self.start is not None])
        # On too coarse a mesh a time may be negative, and its logarithm NaN.
        least = np.exp(min(np.nan_to_num(wanted, nan=log_mean), default=0))
        crossings = _crossing_times(generator) / least * (generator.floors < top)
        varying = presence * _ranges(generator, list(ends.values()))
        steep = generator.clipped * (np.minimum(crossings, 1) + varying)
        unseen = {str(Cause.START): start.errors, STEEP: shortcuts + steep}
        amplified = np.minimum(crossings * _amplification(generator), 1)
        shares = shares * away_from(space, pins) + amplified
        return Answer(space, numbers, fields, shares, densities, unseen, {}, leak + cut)

    def report[F: Field](
        self,
        space: Space,
        field: Callable[[Floats, float], F],
        load: Floats,
        mean: Floats,
        square: Floats,
        ends: dict[int, Floats],
        log_mean: float,
    ) -> tuple[dict[str, Floats], dict[str, F], float]:
        """The numbers, the fields, and the chance to leave through the cut.

        A `field` is made of a vector and the logarithm of its unit.
        """
        first, second = space.dot(np.stack([mean, square]), load)
        chances = {sink: float(space.dot(load, row)) for sink, row in ends.items()}
        times = field(mean, 0.0)(self.probes)
        # On an absorbing wall the time is zero, which has no relative error.
        least = 1e-3 * (first or np.nanmax(times, initial=0))
        sinks = *range(len(space.equation.exits)), KILLED
        numbers = {
            "mean time": log_mean + np.log([first]),
            "spread": log_mean + np.log([second - first**2]) / 2,
            "splitting": np.array([chances.get(sink, 0.0) for sink in sinks]),
            "probes": log_mean + np.log(np.maximum(times, least))[np.isfinite(times)],
        }
        deviation = np.sqrt(np.maximum(square - mean**2, 0))
        fields = {
            "mean_time": field(mean, log_mean),
            "std_time": field(deviation, log_mean),
        }
        fields |= {f"sink {sink}": field(row, 0.0) for sink, row in ends.items() if sink != CUT}
        return numbers, fields, abs(chances.get(CUT, 0.0))

    def _suited(self, generator: Generator, wells: int, highest: float) -> tuple[Generator, float]:
        """Also the highest U from which a path starts, given the start's `highest` energy.

        A long way down with no well on it is easier without the weight.
        """
        space, landscape = generator.space, generator.space.equation.landscape
        if not generator.tilted or landscape is None:
            return generator, -np.inf
        mesh = space.partition.mesh
        inside = self.probes[total(space.comm, mesh.find(self.probes) >= 0) > 0]
        top = max(highest / landscape.temperature, generator.heights(inside).max(initial=-np.inf))
        heights = generator.heights(mesh.points)
        lowest = min(space.comm.allgather(np.fmin.reduce(heights, initial=np.inf)))
        if wells or not LONG_WAY < top - lowest < np.inf:
            return generator, top
        operator = generator.operator.confined(top * landscape.temperature, self.numerics.tolerance)
        return Generator(operator, tilted=False), -np.inf


def _accumulated(network: Network, source: Floats) -> tuple[Floats, float]:
    """The solution of A u = M source, as a vector of about unit size and that size's logarithm."""
    on_the_way = network.gathered(source)
    loads = [
        mass * mean
        for mass, mean in zip(network.masses, network.means(source).tolist(), strict=True)
    ]
    at_pins = solved(network.matrix, loads)
    highest = maximum(network.space.comm, np.abs(on_the_way), 1e-300)
    size = max([mpmath.mpf(highest), *map(abs, at_pins)])
    weights = np.array([float(value / size) for value in at_pins])
    vector = on_the_way * float(1 / size) + weights @ network.chances[: network.count]
    return vector, logarithm(size)


def _chance(network: Network, sink: int) -> Floats:
    """To end in this one of the network's sinks."""
    end = network.count + sink
    at_pins = solved(network.matrix, [row[end] for row in network.flows])
    return network.chances[end] + np.array(at_pins, float) @ network.chances[: network.count]


def _occupation(network: Network, load: Floats) -> Floats:
    """The density of the paths from the start, until they reach an end."""
    generator, space = network.generator, network.space
    values = space.values(network.adjoint(load)[0])
    logs = np.log(np.abs(values)) - generator.floors[:, None] - generator.rises
    values = np.sign(values) * np.exp(logs - maximum(space.comm, logs, -1e300))
    size = space.integral(np.abs(values))
    return values / size if size else values


def _crossing_times(generator: Generator) -> Floats:
    """Of each cell, downhill. Where rho is cut off, the solution lacks them."""
    space = generator.space
    sizes = np.ptp(space.partition.cells.vertices, axis=1)
    pace = (space.equation.diffusivities(space.partition.landmarks) / sizes**2).sum(1)
    return 1 / (pace * np.maximum(generator.rises.max(1, initial=0), 1))


def _amplification(generator: Generator) -> Floats:
    """About the quadrature's error on rho, beside rho at the top of each cell."""
    order, ranges = generator.space.degree + 3, np.minimum(generator.rises.max(1, initial=0), 100)
    return np.minimum((ranges / 4) ** order / math.factorial(order) * np.exp(ranges / 2), 1e3)


def _ranges(generator: Generator, chances: list[Floats]) -> Floats:
    """The most by which any of them varies in each cell."""
    gather = generator.space.numbering.gather
    return np.array([np.minimum(np.ptp(gather(row), axis=1), 1) for row in chances]).max(0)
