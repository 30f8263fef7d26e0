"""The loop that meets a tolerance: solve, estimate, refine. Every task uses it."""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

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

# Limits that both kinds of refiner can meet.
NO_MEMORY = "the memory budget"
NO_HELP = "refining no longer helps"
NO_ADAPTING = "adapt is off"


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
        survey, limit = None, None
        rounds = _Rounds(f"rounds of {type(task).__name__}")
        self._replay(rounds)
        while limit is None:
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
            unsolved = bool(space.unsolved > numerics.tolerance)
            limit = self._advance(_Round(space.size, finding, survey is None, unsolved), rounds)
        met = best is not None and best[0] <= numerics.tolerance
        if not met and survey is not None and (best is None or survey.finding.error < best[0]):
            estimates, finding = survey.verify()
            if best is None or finding.error < best[0]:
                best = finding.error, estimates
        assert best is not None
        journal.forget(rounds.name)
        return Outcome(best[1], None if best[0] <= numerics.tolerance else limit)

    def _advance(self, last: "_Round", rounds: "_Rounds") -> str | None:
        if (limit := _futility([*rounds.done, last]) or self.improve(last.finding)) is None:
            rounds.add(self.space, last)
        return limit

    def _replay(self, rounds: "_Rounds") -> None:
        """After a restart, the stored findings lead to the last plan again, with no solve."""
        for saved in rounds.saved:
            self.space = self.make_space()
            last = rounds.unpacked(self.space, saved)
            if last is None or self._advance(last, rounds) is not None:
                break


class _Round(NamedTuple):
    unknowns: int
    finding: Finding
    verified: bool
    unsolved: bool  # whether an iteration gave up


class _Rounds:
    """Those that are `done`, and a checkpoint's copy of them."""

    def __init__(self, name: str) -> None:
        self.name, self.saved = name, journal.recall(name) or []
        self.done: list[_Round] = []
        self._packed: list[Tree] = []
        journal.note(name, lambda: self._packed)

    def add(self, space: Space, last: _Round) -> None:
        shares, wider = by_cell(space, last.finding.shares), last.finding.wider
        fields = vars(last.finding) | {"shares": shares, "wider": wider and vars(wider)}
        self._packed.append((fingerprint(space), fields, last.verified, last.unsolved))
        self.done.append(last)

    @staticmethod
    def unpacked(space: Space, saved: Tree) -> _Round | None:
        """None if it is of another space, as when a smaller memory budget has changed the plans."""
        mark, fields, *flags = saved
        if mark != fingerprint(space):
            return None
        shares, wider = fields["shares"].at(cell_keys(space)), fields["wider"]
        finding = Finding(**fields | {"shares": shares, "wider": wider and Cut(**wider)})
        return _Round(space.size, finding, *flags)


def _futility(rounds: list[_Round]) -> str | None:
    """Why a further round would be in vain, if it would."""
    widenings = [n for n, each in enumerate(rounds, 1) if each.finding.wider]
    if len(widenings) > MOST_WIDENINGS:
        return "the density reaches beyond every cut that was tried"
    if sum(each.unsolved for each in rounds[-2:]) == 2:
        return "the iterations on a product do not converge"
    if _has_stalled(rounds[max(widenings, default=0) :]):
        return NO_HELP
    return f"{MOST_ROUNDS} rounds of refinement" if len(rounds) >= MOST_ROUNDS else None


def _has_stalled(rounds: list[_Round]) -> bool:
    """Whether ten times the unknowns have failed to halve an error that was small, or verified."""
    verified = bool(rounds) and rounds[-1].verified
    alike = [(each.unknowns, each.finding.error) for each in rounds if each.verified == verified]
    earlier = [error for size, error in alike if 10 * size <= rounds[-1].unknowns]
    later = [error for size, error in alike if 10 * size > rounds[-1].unknowns]
    return bool(earlier) and min(earlier) < min(math.inf if verified else 0.03, 2 * min(later))
