"""The loop that meets a tolerance: solve, estimate, refine. Every task uses it."""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

from fpsolve import journal
from fpsolve.arrays import Floats
from fpsolve.errors import SolverError
from fpsolve.journal import Tree
from fpsolve.meshing.cut import Cut
from fpsolve.solvers.numerics import Numerics
from fpsolve.spaces.space import Space
from fpsolve.spaces.stored import by_cell, cell_keys, fingerprint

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
        """Go on to the next plan, or say why there is none. The shares are of all the cells."""

    def solve[E](self, task: Task[E]) -> Outcome[E]:
        numerics = self.numerics
        if not numerics.estimate:
            return Outcome(task.bare(self.make_space(), self.cut))
        best: tuple[float, list[E]] | None = None
        history: list[tuple[int, float, bool]] = []  # unknowns, error, and whether verified
        limit: str | None = None
        survey, widenings, failures = None, 0, 0
        rounds = _Rounds(f"rounds of {type(task).__name__}")
        self._replay(rounds)
        for _ in range(MOST_ROUNDS):
            space = self.space = self.make_space()
            journal.pause(space.comm)
            try:
                survey = task.survey(space, self.cut)
                journal.pause(space.comm)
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
                break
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
                limit = self._advance(finding, rounds)
            if limit is not None:
                break
        else:
            limit = f"{MOST_ROUNDS} rounds of refinement"
        met = best is not None and best[0] <= numerics.tolerance
        if not met and survey is not None and (best is None or survey.finding.error < best[0]):
            estimates, finding = survey.verify()
            if best is None or finding.error < best[0]:
                best = finding.error, estimates
        assert best is not None
        journal.forget(rounds.name)
        return Outcome(best[1], None if best[0] <= numerics.tolerance else limit)

    def _advance(self, finding: Finding, rounds: "_Rounds") -> str | None:
        space = self.space
        if (limit := self.improve(replace(finding, shares=space.collect(finding.shares)))) is None:
            rounds.add(space, finding)
        return limit

    def _replay(self, rounds: "_Rounds") -> None:
        """After a restart, the stored findings lead to the last plan again, with no solve."""
        for saved in rounds.saved:
            self.space = self.make_space()
            finding = rounds.unpacked(self.space, saved)
            if finding is None or self._advance(finding, rounds) is not None:
                break


class _Rounds:
    """The findings so far, for checkpoints."""

    def __init__(self, name: str) -> None:
        self.name, self.saved, self._kept = name, journal.recall(name) or [], list[Tree]()
        journal.note(name, lambda: self._kept)

    def add(self, space: Space, finding: Finding) -> None:
        packed = {
            "shares": by_cell(space, finding.shares),
            "wider": finding.wider and vars(finding.wider),
        }
        self._kept.append((fingerprint(space), vars(finding) | packed))

    @staticmethod
    def unpacked(space: Space, saved: Tree) -> Finding | None:
        """None if it is of another space, as when a smaller memory budget has changed the plans."""
        mark, fields = saved
        if mark != fingerprint(space):
            return None
        shares, wider = fields["shares"].at(cell_keys(space)), fields["wider"]
        return Finding(**fields | {"shares": shares, "wider": wider and Cut(**wider)})


def _has_stalled(history: list[tuple[int, float, bool]]) -> bool:
    """Whether ten times the unknowns have failed to halve an error that was small, or verified."""
    verified = bool(history) and history[-1][2]
    alike = [(size, error) for size, error, kind in history if kind == verified]
    earlier = [error for size, error in alike if 10 * size <= history[-1][0]]
    later = [error for size, error in alike if 10 * size > history[-1][0]]
    return bool(earlier) and min(earlier) < min(math.inf if verified else 0.03, 2 * min(later))
