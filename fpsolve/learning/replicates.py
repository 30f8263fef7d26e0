"""The replicates of an experiment, with quadratures whose errors are below the sampling noise."""

import numpy as np

from fpsolve import journal
from fpsolve.arrays import Floats
from fpsolve.learning.experiment import BATCH, SETS, Experiment, Nodes
from fpsolve.learning.truth import COUNTS, Truth
from fpsolve.parallel import Comm, share

FRACTION = 1 / 3  # of the standard error, that the quadrature's estimated error may be
PILOTS = 2  # batches on which the number of nodes is chosen
AT_ONCE = 2  # batches on a rank, between chances to save
FEWEST_NODES, MOST_NODES = 500, 260_000
MOST_ENTRIES = 1e8  # nodes times the rows of the truth's rule
MOST_WORK = 1e10  # evaluations of the likelihood


def replicate(
    experiment: Experiment, truth: Truth, count: int, seed: int, comm: Comm
) -> tuple[Floats, float]:
    """n G and n times the training error, (count, 2); and the quadrature's error in the mean."""

    def run(nodes: Nodes, size: int, batches: int) -> Floats:
        name = f"{batches} batches of {experiment.size} rows on {size} nodes"
        done: list[Floats] = journal.remembered(name, list)
        while len(done) < batches:
            numbers = share(min(batches - len(done), AT_ONCE * comm.size), comm)
            mine = [experiment.run(nodes, seed, len(done) + number) for number in numbers]
            done += [each for theirs in comm.allgather(mine) for each in theirs]
            journal.pause(comm)
        return np.vstack(done)

    rule, rule_error = _outcome_rule(experiment, truth, count, seed)
    work = max(count, BATCH) * (experiment.cost + len(rule[1]) / 200)
    size = FEWEST_NODES
    most = min(MOST_NODES, MOST_ENTRIES / len(rule[1]), MOST_WORK / work)
    while True:
        nodes, last = experiment.nodes(size, *rule), 2 * size > most
        found = run(nodes, size, PILOTS)
        # A pilot's error has a part that more replicates average out, so it may be somewhat larger.
        if last or _error(found) <= 1.5 * FRACTION * found[:, 0].std() / np.sqrt(count):
            found = run(nodes, size, -(-count // BATCH))[:count]
            error = _error(found) + rule_error
            if last or error <= FRACTION * standard_error(found[:, 0]):
                return found[:, :2], error
        size *= 2


def standard_error(values: Floats) -> float:
    return float(values.std(ddof=1) / np.sqrt(len(values)))


def _error(found: Floats) -> float:
    """Three standard errors over the sets of nodes, and the bias that is left in their union."""
    means = found[:, 2:].mean(0)
    bias = abs(means.mean() - found[:, 0].mean()) / (SETS - 1)
    return 3 * standard_error(means) + float(bias)


def _outcome_rule(
    experiment: Experiment, truth: Truth, count: int, seed: int
) -> tuple[tuple[Floats, Floats], float]:
    """A rule for the truth that a finer one agrees with on the first batch, and their gap."""
    likelihood, inputs = truth.likelihood, len(truth.laws)
    found: dict[tuple[int, int], Floats] = {}

    def errors(sizes: tuple[int, int]) -> Floats:
        if sizes not in found:
            nodes = experiment.nodes(FEWEST_NODES, *truth.rule(*sizes))
            found[sizes] = experiment.run(nodes, seed, 0)[:, 0]
        return found[sizes]

    sizes, error = [6 if inputs < 3 else 3, 6 if likelihood.regression else 24], 0.0
    axes = [1] if likelihood.levels is None else []  # of `sizes`: the outcomes, and then the inputs
    if inputs:
        axes.append(0)
    for axis in axes:
        while True:
            finer = sizes.copy()
            finer[axis] = next((n for n in COUNTS if n >= 1.9 * sizes[axis]), 2 * sizes[axis])
            coarse, fine = errors((sizes[0], sizes[1])), errors((finer[0], finer[1]))
            change = float(np.abs(coarse - fine).mean())
            if change <= FRACTION / 5 * fine.std() / np.sqrt(count):
                break
            if finer[0] ** inputs * finer[1] ** len(likelihood.outcomes) > 20_000:
                break
            sizes = finer
        error += 1.5 * change
    return truth.rule(*sizes), error
