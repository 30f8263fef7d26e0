"""The committor task: transition path theory between two sets."""

from dataclasses import dataclass

import mpmath
import numpy as np

from fpsolve.arrays import Bools, Floats
from fpsolve.errors import InputError, place
from fpsolve.meshing.cells import barycentric
from fpsolve.parallel import maximum, together, total
from fpsolve.problem.formula import Formula, Stack
from fpsolve.solvers.network import Big, Network, logarithm, solved
from fpsolve.solvers.points import probe_loads, value_shares
from fpsolve.solvers.rare import STEEP, Answer, RareTask, away_from
from fpsolve.solvers.reduction import MOST_PINS, Reduction
from fpsolve.spaces.coefficients import sampled
from fpsolve.spaces.field import Scaled
from fpsolve.spaces.generator import Generator
from fpsolve.spaces.mesh_space import MeshSpace
from fpsolve.spaces.operator import Operator

type Region = Formula | str  # a condition, or the name of a group of the mesh

EDGES = "the curved edges of the sets"


@dataclass(eq=False, kw_only=True)
class Transitions(RareTask):
    """Its numbers are "rates", the logarithms of the flux and the two rates, and "probes"."""

    sets: tuple[Region, Region]
    probes: Floats

    def answer(self, operator: Operator) -> Answer:
        generator = self.generator(operator)
        space, steady = generator.space, None
        (a, missed_a), (b, missed_b) = (_members(space, each) for each in self.sets)
        _require_apart(space, a, b)
        pins = self.pins(generator, a + b)
        if not generator.tilted:
            wells = space.vertices_near(self.centres[:MOST_PINS])
            with Reduction(generator.operator, wells, self.numerics.tolerance / 1000) as reduction:
                steady = reduction.steady()
        with Network(generator, np.vstack([a, b, pins]), steady) as network:
            to_b, to_a = (_reaching(network.matrix, end) for end in (1, 0))
            from_b, from_a = (_reaching(_reversed(network), end) for end in (1, 0))
            masses, whole = network.masses, sum(network.masses)
            flux = mpmath.fdot(network.flows[0][1 : network.count], to_b[1:])
            sizes = whole, mpmath.fdot(masses, from_a), mpmath.fdot(masses, from_b)
            rates = np.array([logarithm(flux / size) if size else np.nan for size in sizes])
            forward = np.array(to_b, float) @ network.chances[: network.count]
            loads, presence = probe_loads(network, self.probes)
            shares = network.flow_shares() + value_shares(network, forward, loads, presence, False)
            shortcuts = network.shortcut_shares()
            densities, leak = list(network.densities()), network.leak
            # Where it is near 1, the forward committor has lost its slope in rounding.
            opposite = np.array(to_a, float) @ network.chances[: network.count]
            last_in_a, log_z = np.array(from_a, float) @ network.stays, logarithm(whole)
        gather = space.numbering.gather
        changes = np.where(
            gather(forward).mean(1, keepdims=True) < 0.5, gather(forward), -gather(opposite)
        )
        fields = {
            "forward": Scaled.of(space, forward),
            "changes": Scaled(space, changes, -log_z, generator.tilted),
            "from_a": Scaled(space, gather(last_in_a), -log_z, generator.tilted),
        }
        if steady is not None:
            fields |= {"steady": Scaled.of(space, steady), "changes": Scaled(space, changes)}
        values = fields["forward"](self.probes)
        numbers = {"rates": rates, "probes": values[np.isfinite(values)]}
        steep = generator.clipped * presence * np.minimum(np.ptp(gather(forward), axis=1), 1)
        unseen = {
            EDGES: _edge_shares(generator, changes, gather(last_in_a), missed_a + missed_b),
            STEEP: steep + shortcuts,
        }
        return Answer(
            space, numbers, fields, shares * away_from(space, pins), densities, unseen, {}, leak
        )


def _members(space: MeshSpace, region: Region) -> tuple[Floats, Floats]:
    """A 1 at each of a set's nodes; and the volume in each cell that is on the wrong side."""
    partition, mesh, missed = space.partition, space.partition.mesh, np.zeros(len(space.weights))
    inside, on_wall = np.zeros(len(mesh.cells), bool), np.zeros(len(mesh.boundary), bool)
    if isinstance(region, Formula):
        inside, on_wall = (region(each.centres()) != 0 for each in (mesh.geometry, mesh.boundary))
        with together(space.comm):
            values = sampled(Stack.of([region]), space.element, partition.cells, space.points)
        missed = np.abs(np.vecdot(values[..., 0] - inside[:, None], space.weights))
    elif region in mesh.cell_groups:
        inside[mesh.cell_groups[region]] = True
    else:
        on_wall[mesh.on_boundary(mesh.facet_groups[region])] = True
    held: Bools = inside[:, None].repeat(space.element.size, 1)
    cells, opposite = partition.facets(on_wall & ~inside[mesh.boundary_owners[0]])
    np.logical_or.at(held, cells, barycentric(space.element.nodes).T[opposite] < 1e-12)
    return np.sign(space.numbering.scatter(held.astype(float))), missed


def _require_apart(space: MeshSpace, a: Floats, b: Floats) -> None:
    for name, members in (("a", a), ("b", b)):
        if not space.dot(members, members):
            raise InputError(f"committor.{name}: it holds no part of the domain.")
    if space.dot(a, b):
        raise InputError(
            f"committor: the sets a and b touch at {place(space.place_of(a * b))}. Leave a gap "
            "between them."
        )


def _reaching(matrix: Big, end: int) -> list[Big]:
    """From each state, the chance to reach this one of the first two before the other."""
    others = range(2, matrix.rows)
    inner = solved(matrix[2:, 2:], [-matrix[i, end] for i in others]) if others else []
    return [mpmath.mpf(end == 0), mpmath.mpf(end == 1), *inner]


def _reversed(network: Network) -> Big:
    """The small matrix with time running backwards: as much flows into each state as out of it."""
    matrix = network.matrix.T
    for i in range(matrix.rows):
        matrix[i, i] = -sum(matrix[i, j] for j in range(matrix.rows) if j != i)
    return matrix


def _edge_shares(
    generator: Generator, changes: Floats, last_in_a: Floats, missed: Floats
) -> Floats:
    """By Hadamard's formula, moving an edge changes the flux by what the volume passed over has."""
    space = generator.space
    energies = generator.energies(changes[None])[0]
    if not generator.tilted:
        energies = np.abs(np.vecdot(last_in_a, np.matvec(generator.pieces[0].matrices, changes)))
        both = generator.energies(np.stack([changes, last_in_a]))
        energies += np.sqrt(both.prod(0)) * (missed > 0)
    logs = np.log(energies) - generator.floors
    parts = np.exp(logs - maximum(space.comm, logs, -1e300))
    parts /= total(space.comm, parts.sum())
    # A sliver that lies inside a set would have the density of the cells beside it.
    corners = np.ones((1, space.partition.dim + 1))
    nearby = space.numbering.largest((parts / space.weights.sum(1))[:, None] * corners)
    densities = space.numbering.gather(nearby)[:, : corners.size].mean(1)
    return np.nan_to_num(missed * densities)
