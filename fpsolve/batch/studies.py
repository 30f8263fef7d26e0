"""The tasks of a case that need a model and no equation."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from fpsolve.batch.schema import CaseFile
from fpsolve.errors import InputError
from fpsolve.parallel import Comm
from fpsolve.problem.problem import Problem

if TYPE_CHECKING:
    from fpsolve.output.studies import Found

STUDIES = ("posterior", "generalization", "learning_coefficient")


def check_studies(
    file: CaseFile, problem: Problem | None, comm: Comm
) -> dict[str, Callable[[], "Found"]]:
    """Each is checked, and ready to be run."""
    if all(getattr(file, name) is None for name in STUDIES):
        return {}
    # Most cases have none, and need not wait for these.
    from fpsolve.learning.model import Model
    from fpsolve.tasks.coefficient import check_coefficient, learning_coefficient
    from fpsolve.tasks.generalization import check_generalization, generalization
    from fpsolve.tasks.posterior import check_posterior, posterior

    model = problem if isinstance(problem, Model) else None
    found: dict[str, Callable[[], Found]] = {}
    for name in ("posterior", "generalization"):
        if model is None and getattr(file, name) is not None:
            raise InputError(f"{name}: it needs a [model], in place of [equation] and [domain].")
    if model and file.posterior:
        keys = {key: value for key, value in file.numerics.given().items() if key == "tolerance"}
        check_posterior(model, **keys, comm=comm)
        found["posterior"] = partial(posterior, model, **keys, comm=comm)
    if model and file.generalization:
        keys = file.generalization.given()
        check_generalization(model, **keys)
        found["generalization"] = partial(generalization, model, **keys, comm=comm)
    if file.learning_coefficient:
        keys = file.learning_coefficient.given()
        check_coefficient(model, **keys)
        found["learning_coefficient"] = partial(learning_coefficient, model, **keys, comm=comm)
    return found
