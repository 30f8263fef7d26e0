"""The spectrum task. Hops between deep wells come from their network, and the rest from SLEPc."""

from dataclasses import dataclass, replace

import numpy as np

from fpsolve.arrays import Floats, Ints
from fpsolve.solvers.eigen import Complexes, leading_subspace
from fpsolve.solvers.network import Network
from fpsolve.solvers.rare import STEEP, Answer, RareTask, away_from
from fpsolve.solvers.slow_modes import Mode, slow_modes
from fpsolve.spaces.field import Scaled
from fpsolve.spaces.generator import Generator
from fpsolve.spaces.mesh_space import MeshSpace
from fpsolve.spaces.operator import CUT, Operator

MOST_SHIFTS = 4
MOST_MODES = 240  # that are searched for the slowest of an irreversible flow
FAST = "oscillations too fast to be searched"


@dataclass(eq=False, kw_only=True)
class Modes(RareTask):
    """Its numbers are "rates", as logarithms, and those of the "frequencies" that are larger."""

    count: int
    pace: float  # about the slowest rate that does not come from a barrier
    turning: float  # about the fastest angular velocity of the flow

    def answer(self, operator: Operator) -> Answer:
        generator = self.generator(operator)
        space, equation = generator.space, generator.space.equation
        pins, shares, leak = self.pins(generator), np.zeros(len(space.weights)), 0.0
        spaces: list[Floats] = [pins[:0], pins[:0]]
        modes: list[Mode] = []
        densities: list[Floats] = []
        unseen: dict[str, Floats] = {}
        others = -np.inf  # the logarithm of a rate below which the pins have all modes
        if len(pins) > (0 if equation.drains else 1) and not equation.homes:
            with Network(generator, pins) as network:
                modes, spaces = slow_modes(network, 2 * self.count + 2)
                if modes:
                    shares, leak = network.flow_shares() * away_from(space, pins), network.leak
                    densities = list(network.densities())
                    unseen = {STEEP: network.shortcut_shares()}
                    # With the pins held, nothing is slower than 1 over the longest mean time.
                    longest = np.abs(network.gathered(space.ones)).max(initial=1e-300)
                    others = -np.log(2 * max(space.comm.allgather(longest)))
        wanted = self.count + (not equation.drains)
        fast: list[Mode] = []
        missing, covered = wanted - sum(mode.log_rate < others for mode in modes), True
        for attempt in range(MOST_SHIFTS if missing > 0 else 0):
            # Many low barriers make all modes slow, and about a far shift they crowd together.
            if attempt:
                self.pace /= 100
            fast, covered = self._fast_modes(generator, spaces, missing)
            if sum(mode.log_rate < np.log(self.pace / 100) for mode in fast) < missing <= len(fast):
                break
            if space.size < 2 * wanted:  # no shift would help
                break
        # The steady state's rate is zero, or rounding.
        modes = sorted([*modes, *fast], key=lambda mode: mode.log_rate)
        modes = modes[wanted - self.count : wanted]
        logs = np.array([mode.log_rate for mode in modes])
        frequencies = np.array([mode.frequency for mode in modes])
        fields = {}
        for number, mode in enumerate(modes):
            density, field = _normalised(generator, mode.nodal)
            fields[f"mode {number}"], shares = field[0], shares + mode.shares
            if mode.frequency:
                fields[f"imaginary {number}"] = field[1]
            densities += [density] if mode.influence is None else [density, mode.influence]
            unseen[STEEP] = unseen.get(STEEP, 0 * shares) + mode.gained
        numbers = as_numbers(logs, frequencies, self.count)
        if not covered:
            unseen[FAST] = np.full(len(shares), 1 / space.partition.cell_count)
        shares = shares + (len(modes) < self.count)
        leak += max((mode.pull for mode in modes), default=0.0)
        return Answer(
            space, numbers, fields, shares, densities, unseen, {"frequencies": frequencies}, leak
        )

    def _fast_modes(
        self, generator: Generator, known: list[Floats], count: int
    ) -> tuple[list[Mode], bool]:
        """Beside the `known` slow space and its adjoint. Also, whether none can be missing."""
        space, shift = generator.space, 1 / self.pace
        accuracy = max(self.numerics.tolerance * (1e-2 if generator.tilted else 1e-4), 1e-13)
        if generator.tilted:
            with generator.balanced_inverse(shift) as inverse:
                values, vectors = leading_subspace(
                    space, lambda v: inverse(v, accuracy / 100), known[0], count, accuracy
                )
            nodal = [_gathered(space, vector) * generator.balance for vector in vectors]
            rates = ((1 / values - 1) / shift).real.tolist()
            modes = [_mode(generator, rate, u, u) for rate, u in zip(rates, nodal, strict=True)]
            return modes, True

        operator = generator.operator
        rates, vectors, order, covered = self.slowest(
            operator, known[0], count, 2 * count + 8, accuracy
        )
        distances = np.abs(rates + self.pace)
        reach = int((distances <= 1.01 * np.abs(rates[order] + self.pace).max(initial=0)).sum())
        twins, adjoints = self._nearest(operator, known[1], reach + 1, accuracy, True)
        modes = []
        for rate, vector in zip(rates[order].tolist(), vectors[order], strict=True):
            adjoint = adjoints[np.abs(twins - rate).argmin()] if len(twins) else vector
            modes.append(
                _mode(generator, rate, _gathered(space, vector), _gathered(space, adjoint))
            )
        return modes, covered

    def slowest(
        self, operator: Operator, known: Floats, count: int, size: int, accuracy: float
    ) -> tuple[Complexes, Complexes, Ints, bool]:
        """Of `size` or more rates and modes, which are the slowest, and whether none is missing.

        The nearest eigenvalues need not be the slowest: a turning flow has slow ones far out.
        """
        while True:
            rates, vectors = self._nearest(operator, known, size, accuracy, False)
            order = np.argsort(rates.real)
            order = order[rates[order].imag >= 0][:count]
            needed = np.hypot(rates.real[order].max(initial=0), self.count * self.turning)
            covered = bool(np.abs(rates).max(initial=0) >= needed) or len(rates) < size
            if covered or size >= MOST_MODES:
                return rates, vectors, order, covered
            size = min(2 * size, MOST_MODES)

    def search(
        self, operator: Operator, known: Floats, size: int, accuracy: float, transposed: bool
    ) -> tuple[Complexes, Complexes]:
        """At least `size` of the eigenpairs nearest to minus the pace."""
        space = operator.space
        with operator.shifted_solver(1 / self.pace, transposed) as solve:
            values, vectors = leading_subspace(
                space, lambda v: solve(space.mass(v), 0.0), known, size, accuracy
            )
        return (1 / values - 1) * self.pace, vectors

    def _nearest(
        self, operator: Operator, known: Floats, size: int, accuracy: float, transposed: bool
    ) -> tuple[Complexes, Complexes]:
        rates, vectors = self.search(operator, known, size, accuracy, transposed)
        # An error splits a double eigenvalue into a pair.
        real = np.abs(rates.imag) < self.numerics.tolerance * np.abs(rates)
        vectors = np.where((real & (rates.imag < 0))[:, None], 1j * vectors, vectors)
        return np.where(real, rates.real, rates), vectors


def as_numbers(logs: Floats, frequencies: Floats, count: int) -> dict[str, Floats]:
    """A space with too few unknowns has too few rates."""
    return {
        "rates": logs if len(logs) == count else np.full(count, np.nan),
        "frequencies": np.log(np.maximum(frequencies, np.exp(logs)) + 1e-300),
    }


def _gathered(space: MeshSpace, vector: Complexes) -> Complexes:
    return space.numbering.gather(vector.real) + 1j * space.numbering.gather(vector.imag)


def _mode(generator: Generator, rate: complex, nodal: Complexes, adjoint: Complexes) -> Mode:
    """The eigenvalue's error is about the product of those of the mode and of its adjoint."""
    space, comm = generator.space, generator.space.comm
    overlaps = (adjoint * generator.mass(nodal)).sum(1)  # type: ignore[arg-type]
    overlap = abs(comm.allreduce(overlaps.sum()))
    parts = np.stack([nodal.real, nodal.imag, adjoint.real, adjoint.imag])
    rough = generator.energies(space.element.finest(parts)).reshape(2, 2, -1).sum(1)
    size, outflow = overlap * abs(rate.real) + 1e-300, 0.0
    for cells, matrices, sink in generator.pieces:
        if sink == CUT:
            own = (nodal[cells] * np.matvec(matrices, adjoint[cells])).sum()
            outflow = abs(comm.allreduce(own))
    log_rate = float(np.log(max(abs(rate.real), 1e-300)))
    shares = np.minimum(np.sqrt(rough.prod(0)) / size, 1)
    excess = generator.log_conductances(np.log(np.abs(overlaps))[None])[0]
    gained = np.exp(np.minimum(np.log(generator.added_energies(nodal.real) / size) + excess, 0))
    found = Mode(log_rate, rate.imag, nodal, shares, gained, min(outflow / size, 1.0))
    if generator.tilted:
        return found
    product = np.abs(nodal @ space.element.values.T * (adjoint @ space.element.values.T))
    return replace(found, influence=product / space.integral(product))


def _normalised(generator: Generator, nodal: Complexes) -> tuple[Floats, list[Scaled]]:
    """Where a mode has its weight, as a density; and its two parts, with an L1 norm of 1."""
    space, values = generator.space, nodal @ generator.space.element.values.T
    weight = np.abs(values) ** 2 * np.exp(-generator.rises) if generator.tilted else np.abs(values)
    logs = np.log(np.abs(values)) - generator.floors[:, None] / 2 - generator.rises
    peak = logs.max(initial=-1e300), np.angle(values.flat[logs.argmax()]) if logs.size else 0.0
    highest, phase = max(space.comm.allgather(peak))
    size = highest + np.log(space.integral(np.exp(logs - highest)))
    turned, scales = nodal * np.exp(-1j * phase), generator.floors / 2 - size
    parts = [Scaled(space, part, scales, generator.tilted) for part in (turned.real, turned.imag)]
    return weight / space.integral(weight), parts
