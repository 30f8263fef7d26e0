"""The learning coefficient: measured from K(w) and the prior, or exact from exponents."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from mpi4py import MPI

from fpsolve.errors import InputError, place
from fpsolve.learning.coefficient import Coefficient, measure
from fpsolve.learning.coefficient_truth import kinked, require_equivalent, sum_of_squares
from fpsolve.learning.exponents import exact_coefficient
from fpsolve.learning.model import Model
from fpsolve.learning.truth import Truth, parse_point
from fpsolve.learning.volume import scout
from fpsolve.learning.volume_surface import Surface
from fpsolve.parallel import Comm, on_root, one_thread
from fpsolve.problem.formula import Formula
from fpsolve.problem.values import Number, as_text, positive, random_seed

KEY = "learning_coefficient"
SAMPLES, FEWEST = 512, 32
FAR = 1e50
KINK = (
    "The model has a kink that moves with its parameters. K is summed over a few rows, "
    "and the uncertainty leaves out what happens between them. Type K as divergence to be sure."
)


@dataclass(frozen=True)
class Request:
    """What is to be measured."""

    surface: Surface
    truth: Truth | None
    seed: int


@one_thread()
def learning_coefficient(
    model: Model | None = None,
    *,
    truth: Mapping[str, Number] | None = None,
    inputs: Mapping[str, str] | None = None,
    divergence: str | None = None,
    near: Mapping[str, Number] | None = None,
    radius: Number | None = None,
    exponents: Sequence[Mapping[str, Sequence[Number]]] | None = None,
    seed: int = 0,
    comm: Comm | None = None,
) -> Coefficient:
    """Lambda and its multiplicity, from one of `truth`, `divergence` and `exponents`.

    With `near`, only the box within `radius` of that point counts.
    """
    request = check_coefficient(
        model,
        truth=truth,
        inputs=inputs,
        divergence=divergence,
        near=near,
        radius=radius,
        exponents=exponents,
        seed=seed,
    )
    if isinstance(request, Coefficient):
        return request
    comm = MPI.COMM_WORLD if comm is None else comm
    surface = request.surface
    ladder = on_root(comm, lambda: scout(surface, np.random.default_rng([request.seed, 0])))
    if request.truth is not None:
        require_equivalent(request.truth, surface, ladder)
    found = measure(surface, ladder, request.seed, comm)
    return replace(found, notes=(*found.notes, KINK)) if kinked(surface) else found


def check_coefficient(
    model: Model | None = None,
    *,
    truth: Any = None,
    inputs: Any = None,
    divergence: Any = None,
    near: Any = None,
    radius: Any = None,
    exponents: Any = None,
    seed: Any = 0,
) -> Request | Coefficient:
    """Refuse bad input, with no sampling. Exponents need none, and give their result."""
    sources = {"truth": truth, "divergence": divergence, "exponents": exponents}
    given = [name for name, value in sources.items() if value is not None]
    if len(given) != 1:
        cause = f"{' and '.join(given)} are given together" if given else "K is not given"
        raise InputError(f"{KEY}: {cause}. Give one of truth, divergence and exponents.")
    unused = {"inputs": inputs} if truth is None else {}
    if exponents is not None:
        unused |= {"near": near, "radius": radius}
    for name, value in unused.items():
        if value is not None:
            raise InputError(f"{KEY}.{name}: it has no use with {given[0]}. Leave it out.")
    seed = random_seed(seed, f"{KEY}.seed")
    if exponents is not None:
        numbers = model.numbers() if isinstance(model, Model) else {}
        value, multiplicity = exact_coefficient(exponents, f"{KEY}.exponents", numbers)
        return Coefficient(float(value), multiplicity, 0.0, {multiplicity: 1.0})
    if not isinstance(model, Model):
        raise InputError(f"{KEY}: {given[0]} needs a model. Give one, with its support.")
    region = _region(model, near, radius)
    _require_proper(model, region)
    if truth is None:
        key, law = f"{KEY}.divergence", None
        typed = as_text(divergence, key)
        formula = Formula.parse(typed, model.names_of_parameters, model.numbers(), key)
        surface = replace(region, key=key, formula=formula)
    else:
        law = Truth(model, truth, inputs, KEY)
        surface = sum_of_squares(law, region)
    _require_defined(surface)
    return Request(surface, law, seed)


def _region(model: Model, near: Any, radius: Any) -> Surface:
    """The box that counts and the prior on it, with no K as yet."""
    whole = Surface(KEY, model.ends, model.log_prior, model.log_prior)
    if near is None and radius is None:
        return whole
    if near is None or radius is None:
        raise InputError(
            f"{KEY}.{'near' if near is None else 'radius'}: it is missing. A local coefficient "
            "needs a point, near, and a radius such as 0.1."
        )
    centre = parse_point(model, near, f"{KEY}.near")
    reach = positive(radius, f"{KEY}.radius", model.numbers())
    if reach < 1e-9 * np.abs(centre).max():
        raise InputError(f"{KEY}.radius: {reach:g} is lost in rounding. Give a larger one.")
    return whole.around(centre, reach)


def _require_proper(model: Model, surface: Surface) -> None:
    points = surface.typical(SAMPLES)
    if points.shape[1] < FEWEST:
        raise InputError(
            "model.prior: it is zero on all or nearly all of the region. Change it, or the region."
        )
    for axis, side in np.argwhere(np.isinf(surface.ends)):
        # The mass in a unit of log |w| must have fallen away.
        far = points.copy()
        far[axis] = np.copysign(FAR, surface.ends[axis, side])
        within = surface.prior(points) + np.log(np.abs(points[axis]))
        if surface.prior(far).max() + np.log(FAR) > within.max() - 3:
            raise InputError(
                f"model.prior: it has no finite integral along {model.names_of_parameters[axis]}. "
                "Give the support finite ends, or a prior that falls off faster."
            )


def _require_defined(surface: Surface) -> None:
    points = surface.typical(SAMPLES)
    values = surface.values(points)
    if np.isnan(values).any() or np.isfinite(values).sum() < FEWEST / 2:
        raise InputError(
            f"{surface.key}: K is not finite at {place(points[:, values.argmax()])}, inside the "
            "support. Change the formula or the support."
        )
