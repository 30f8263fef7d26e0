"""The records, tables and sentences for a posterior and for the generalization error."""

from typing import Any

import numpy as np

from fpsolve.tasks.generalization import Generalization
from fpsolve.tasks.posterior import Posterior

POSTERIOR_KEYS = (
    "log_evidence mean covariance waic wbic singular_fluctuation training_loss "
    "functional_variance size beta error_estimate errors nodes"
)
GENERALIZATION_KEYS = (
    "sizes n_g standard_error n_t n_t_standard_error quadrature_error replicates seed"
)


def record(found: Posterior | Generalization) -> dict[str, Any]:
    """For summary.json."""
    keys = POSTERIOR_KEYS if isinstance(found, Posterior) else GENERALIZATION_KEYS
    plain = {key: np.asarray(getattr(found, key)).tolist() for key in keys.split()}
    if isinstance(found, Posterior):
        section = found.predictive.record
        return plain | {"predictive": {k: np.asarray(v).tolist() for k, v in section.items()}}
    edges, densities = found.histograms
    return plain | {"histograms": {"edges": edges.tolist(), "densities": densities.tolist()}}


def tables(found: Posterior | Generalization) -> list[list[list[str]]]:
    """Each is a header and its rows."""
    if isinstance(found, Generalization):
        columns = found.n_g, found.standard_error, found.n_t, found.n_t_standard_error
        rows = [
            [str(size), *(f"{column[i]:.4f}" for column in columns)]
            for i, size in enumerate(found.sizes)
        ]
        return [[["n", "mean of n G_n", "its error", "mean of n T_n", "its error"], *rows]]
    moments = zip(found.variables, found.mean, np.sqrt(np.diag(found.covariance)), strict=True)
    criteria = {
        "log evidence": found.log_evidence,
        "WAIC": found.waic,
        "WBIC": found.wbic,
        "singular fluctuation": found.singular_fluctuation,
    }
    return [
        [
            ["parameter", "posterior mean", "its spread"],
            *([name, f"{mean:.6g}", f"{spread:.4g}"] for name, mean, spread in moments),
        ],
        [list(criteria), ["none" if x is None else f"{x:.8g}" for x in criteria.values()]],
    ]


def verdict(found: Posterior | Generalization) -> list[str]:
    if isinstance(found, Posterior):
        tempered = f", tempered by beta = {found.beta:g}," if found.beta != 1 else ""
        return [
            f"The posterior from {found.size:,} row(s){tempered} has the log evidence "
            f"{found.log_evidence:.8g}, and an estimated error of {found.error_estimate:.1e}."
        ]
    last = found.sizes.argmax()
    return [
        f"Over {found.replicates:,} data sets of {found.sizes[last]:,} row(s), the mean of n G_n "
        f"is {found.n_g[last]:.4f} with a standard error of {found.standard_error[last]:.2g}; "
        f"quadrature adds about {found.quadrature_error[last]:.1e}."
    ]
