"""The loop that meets a tolerance: solve, estimate, refine. Every task uses it."""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from fpsolve.arrays import Floats
from fpsolve.errors import SolverError
from fpsolve.meshing.cut import Cut
from fpsolve.solvers.numerics import Numerics
from fpsolve.spaces.space import Space

log = logging.getLogger(__name__)

MOST_ROUNDS = 60
MOST_WIDENINGS = 14
AIM = 0.55  # of the tolerance: a near miss costs a whole round


@dataclass(frozen=True, eq=False)
class Finding:
    """How wrong a solve is, and what would help."""

    error: float
    shares: Floats  # on this rank's cells
    metric: Floats
    decay: float  # the factor by which one more degree would cut the error
    wider: Cut | None = None  # if the cut is too tight
    order: int | None = None  # the error falls as the cells' size to this plus 1, if not the degree


@dataclass(frozen=True, eq=False)
class Survey[E]:
    """A cheap first look; `verify` finishes the work and estimates its error in earnest."""

    finding: Finding
    verify: Callable[[], tuple[list[E], Finding]]


class Task[E](Protocol):
    def bare(self, space: Space, cut: Cut | None) -> list[E]: ...

    def survey(self, space: Space, cut: Cut | None) -> Survey[E]: ...


@dataclass(frozen=True, eq=False)
class Outcome[E]:
    estimates: list[E]
    limit: str | None = None  # what kept the error above the tolerance


class Refiner(ABC):
    """It has a plan: the meshes, the degrees and the cut."""

    numerics: Numerics
    cut: Cut | None
    space: Space  # the last that was made

    @abstractmethod
    def make_space(self) -> Space: ...

    @abstractmethod
    def improve(self, finding: Finding) -> str | None:
        """Go on to the next plan, or say why there is none."""

    def solve[E](self, task: Task[E]) -> Outcome[E]:
        numerics = self.numerics
        if not numerics.estimate:
            return Outcome(task.bare(self.make_space(), self.cut))
        best: tuple[float, list[E]] | None = None
        history: list[tuple[int, float, bool]] = []  # unknowns, error, and whether verified
        limit: str | None
        survey, widenings, failures = None, 0, 0
        for _ in range(MOST_ROUNDS):
            space = self.space = self.make_space()
            try:
                survey = task.survey(space, self.cut)
                finding = survey.finding
                if finding.error <= numerics.tolerance and finding.wider is None:
                    verify, survey = survey.verify, None
                    estimates, finding = verify()
                    if best is None or finding.error < best[0]:
                        best = finding.error, estimates
            except SolverError as error:
                if best is None and survey is None:
                    raise
                limit = str(error)
                break
            log.info(f"degree {space.degree}, {space.size:,} unknowns: error {finding.error:.1e}")
            if best is not None and best[0] <= numerics.tolerance:
                return Outcome(best[1])
            history = (
                [] if finding.wider else [*history, (space.size, finding.error, survey is None)]
            )
            widenings += finding.wider is not None
            failures = failures + 1 if space.unsolved > numerics.tolerance else 0
            if widenings > MOST_WIDENINGS:
                limit = "the density reaches beyond every cut that was tried"
            elif failures > 1:
                limit = "the iterations on a product do not converge"
            elif _has_stalled(history):
                limit = "refining no longer helps"
            else:
                limit = self.improve(finding)
            if limit is not None:
                break
        else:
            limit = f"{MOST_ROUNDS} rounds of refinement"
        if survey is not None and (best is None or survey.finding.error < best[0]):
            estimates, finding = survey.verify()
            if best is None or finding.error < best[0]:
                best = finding.error, estimates
        assert best is not None
        return Outcome(best[1], None if best[0] <= numerics.tolerance else limit)


def _has_stalled(history: list[tuple[int, float, bool]]) -> bool:
    """Whether ten times the unknowns have failed to halve an error that was small, or verified."""
    verified = bool(history) and history[-1][2]
    alike = [(size, error) for size, error, kind in history if kind == verified]
    earlier = [error for size, error in alike if 10 * size <= history[-1][0]]
    later = [error for size, error in alike if 10 * size > history[-1][0]]
    return bool(earlier) and min(earlier) < min(math.inf if verified else 0.03, 2 * min(later))
