"""The learning coefficient of a surface, from populations that descend it independently."""

from dataclasses import dataclass, replace

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.errors import InputError, place
from fpsolve.journal import pause
from fpsolve.learning.coefficient_fit import Curve, Fit, fit
from fpsolve.learning.coefficient_slopes import measured
from fpsolve.learning.volume import Descent, Ladder, deep, descend, late
from fpsolve.learning.volume_rivals import rivals
from fpsolve.learning.volume_surface import Surface
from fpsolve.parallel import Comm, on_root, share, together

ROUNDS = 8, 16, 32  # populations in all, until the answer is clear
TARGET = 0.015  # of the uncertainty
SURE = 0.95  # the chance of m below which it is in doubt
POOR_FIT = 2.0


@dataclass(frozen=True)
class Coefficient:
    """-log Z(n) = value * log n - (multiplicity - 1) * log log n + O(1).

    Lambda is within `uncertainty` of `value` with a chance of 99%, whatever m is.
    """

    value: float
    multiplicity: int
    uncertainty: float
    multiplicity_chances: dict[int, float]
    notes: tuple[str, ...] = ()  # reasons for doubt
    curve: Curve | None = None  # none if the value is exact
    log_n: float | None = None  # the largest that was reached

    @property
    def multiplicity_in_doubt(self) -> bool:
        return self.multiplicity_chances[self.multiplicity] < SURE


def measure(surface: Surface, ladder: Ladder, seed: int, comm: Comm) -> Coefficient:
    """That of the whole region, unless a zero that its descent passed by has a lesser one."""
    best = _descended(surface, ladder, seed, comm)
    assert best.curve
    slope = float(np.interp(late(ladder.log_n), best.curve.log_n, best.curve.fitted).mean())
    rng = np.random.default_rng([seed, 0, 1])
    for centre, reach, own in on_root(comm, lambda: rivals(surface, ladder, slope, rng)):
        if own.slope > best.value + best.uncertainty:
            continue
        try:
            found = _descended(surface.around(centre, reach), own, seed, comm)
        except InputError as error:
            note = f"A zero near {place(centre)} may lead, and could not be measured. {error}"
            best = replace(best, notes=(*best.notes, note))
        else:
            best = _leading(best, found, centre)
    return best


def _leading(best: Coefficient, rival: Coefficient, centre: Floats) -> Coefficient:
    """The lesser lambda; or if they tie, the greater multiplicity."""
    gap, doubt = best.value - rival.value, float(np.hypot(best.uncertainty, rival.uncertainty))
    if gap < -doubt or (gap <= doubt and rival.multiplicity <= best.multiplicity):
        return best
    if gap <= doubt and rival.multiplicity_in_doubt:
        note = f"A zero near {place(centre)} may have the multiplicity {rival.multiplicity}."
        return replace(best, notes=(*best.notes, note))
    note = f"It comes from near {place(centre)}, which has little share of Z until n is large."
    return replace(rival, notes=(*rival.notes, note))


def _descended(surface: Surface, ladder: Ladder, seed: int, comm: Comm) -> Coefficient:
    """Each population has its own random numbers, so the ranks do not change the result."""
    _require_depth(surface, ladder.log_n)
    runs: list[Descent] = []
    for count in ROUNDS:
        pause(comm)
        numbers = [len(runs) + i for i in share(count - len(runs), comm)]
        with together(comm):
            mine = [descend(surface, ladder, np.random.default_rng([seed, 1 + i])) for i in numbers]
        runs += [run for part in comm.allgather(mine) for run in part]
        log_n = ladder.log_n[: min(np.isfinite(run.log_z).sum() for run in runs)]
        _require_depth(surface, log_n)
        found = fit(log_n, measured(log_n, ladder.bridges, runs), surface.dim)
        result = _result(found, log_n)
        if found.uncertainty < TARGET and found.chances.max() >= SURE:
            break
    return result


def _result(found: Fit, log_n: Floats) -> Coefficient:
    chances = {m: float(p) for m, p in enumerate(found.chances[:-1], start=1)}
    notes = []
    if found.value <= found.uncertainty:
        notes.append(
            "Lambda may be 0, as where K is zero on an open set or flatter than any power. "
            "The multiplicity then has no meaning."
        )
    if found.chances[-1] > 0.5:
        notes.append("No whole multiplicity fits, as where K is not analytic.")
    if found.misfit > POOR_FIT:
        notes.append(
            f"The asymptotic law misses the data by {found.misfit:.1f} standard errors, and the "
            "uncertainty is widened to match."
        )
    best = int(found.chances[:-1].argmax()) + 1
    return Coefficient(
        found.value, best, found.uncertainty, chances, tuple(notes), found.curve, float(log_n[-1])
    )


def _require_depth(surface: Surface, log_n: Floats) -> None:
    if not deep(log_n):
        raise InputError(
            f"{surface.key}: rounding hides K before it is small enough to show its order. Write "
            "it without terms that cancel, as (a - b)^2 for a^2 - 2*a*b + b^2."
        )
