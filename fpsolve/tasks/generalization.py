"""The generalization error of Bayesian learning, over data sets drawn from a truth."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from mpi4py import MPI

from fpsolve.arrays import Floats, Ints
from fpsolve.errors import InputError, ToleranceError
from fpsolve.learning.draws import Source
from fpsolve.learning.experiment import Experiment
from fpsolve.learning.model import Model, require_model
from fpsolve.learning.replicates import FRACTION, replicate, standard_error
from fpsolve.learning.truth import Truth
from fpsolve.parallel import Comm, one_thread
from fpsolve.problem.values import Number, integer, is_list, random_seed

KEY = "generalization"
REPLICATES = 1000
MOST_SIZES, MOST_ROWS, MOST_REPLICATES = 20, 1_000_000, 1_000_000
MOST_DRAWS = 1e10
BINS = 40


@dataclass(frozen=True, eq=False)
class Generalization:
    """G_n is the Kullback-Leibler divergence from the truth to the predictive distribution.

    T_n is the same loss on the training rows. Each array has an entry for each of the `sizes`.
    """

    sizes: Ints
    seed: int
    samples: Floats = field(repr=False)  # n G_n of each replicate: (sizes, replicates)
    n_g: Floats  # their mean
    standard_error: Floats
    n_t: Floats  # the mean of n T_n
    n_t_standard_error: Floats
    quadrature_error: Floats  # estimated, in n_g

    @property
    def replicates(self) -> int:
        return self.samples.shape[1]

    @property
    def histograms(self) -> tuple[Floats, Floats]:
        """Edges that all sizes share, and the density of n G_n in each bin: (sizes, bins)."""
        edges = np.linspace(0, np.quantile(self.samples, 0.995) or 1, BINS + 1)
        counts = np.array([np.histogram(each, edges)[0] for each in self.samples])
        return edges, counts / self.replicates / edges[1]


@one_thread()
def check_generalization(
    model: Model,
    *,
    truth: Mapping[str, Number] | None = None,
    inputs: Mapping[str, str] | None = None,
    sizes: Sequence[int] | int | None = None,
    replicates: int = REPLICATES,
    seed: int = 0,
) -> tuple[Truth, Source, list[int], int, int]:
    """Refuse what `generalization` would, and give its input as understood."""
    law = Truth(require_model(model), truth, inputs, KEY)
    given: Sequence[object] = sizes if is_list(sizes) else [sizes]  # type: ignore[assignment]
    if sizes is None or not 1 <= len(given) <= MOST_SIZES:
        raise InputError(f"{KEY}.sizes: expected 1 to {MOST_SIZES} counts, as in [100, 1000].")
    counts = [integer(size, f"{KEY}.sizes", 1, MOST_ROWS) for size in given]
    replicates = integer(replicates, f"{KEY}.replicates", 2, MOST_REPLICATES)
    if sum(counts) * replicates > MOST_DRAWS:
        raise InputError(
            f"{KEY}.replicates: with these sizes it draws {sum(counts) * replicates:.1e} rows, and "
            f"the limit is {MOST_DRAWS:.0e}. Ask for fewer."
        )
    model.prior_mass(1e-2)
    return law, Source(law), counts, replicates, random_seed(seed, f"{KEY}.seed")


@one_thread()
def generalization(
    model: Model,
    *,
    truth: Mapping[str, Number] | None = None,
    inputs: Mapping[str, str] | None = None,
    sizes: Sequence[int] | int | None = None,
    replicates: int = REPLICATES,
    seed: int = 0,
    comm: Comm | None = None,
) -> Generalization:
    """n G_n for data sets of each size, drawn from the model at `truth` with these `inputs`.

    It raises a `ToleranceError` if quadrature errs by more than a third of the standard error.
    """
    comm = MPI.COMM_WORLD if comm is None else comm
    law, source, counts, replicates, seed = check_generalization(
        model, truth=truth, inputs=inputs, sizes=sizes, replicates=replicates, seed=seed
    )
    runs = []
    for size in counts:
        experiment = Experiment(law, source, model.belief, model.inverse_temperature, size)
        runs.append(replicate(experiment, law, replicates, seed, comm))
    samples, training = np.transpose([run[0] for run in runs], (2, 0, 1))
    result = Generalization(
        np.array(counts),
        seed,
        samples,
        samples.mean(1),
        np.array([standard_error(each) for each in samples]),
        training.mean(1),
        np.array([standard_error(each) for each in training]),
        np.array([run[1] for run in runs]),
    )
    if not (met := result.quadrature_error <= FRACTION * result.standard_error + 1e-9).all():
        worst = met.argmin()
        raise ToleranceError(
            f"At n = {counts[worst]}, the quadrature's estimated error in n G_n is "
            f"{result.quadrature_error[worst]:.1e}, above a third of the standard error "
            f"{result.standard_error[worst]:.1e}. What stopped refinement: its budget.",
            result,
        )
    return result
