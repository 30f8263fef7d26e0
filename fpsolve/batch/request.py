"""What the command line asks of a run, and the exit status that it gets."""

from dataclasses import dataclass
from pathlib import Path

# "failed" and "refused" are in no summary: only a sweep records them, for its members.
EXIT = {
    "ok": 0,
    "failed": 1,
    "refused": 2,
    "tolerance_not_met": 3,
    "validation_failed": 4,
    "interrupted": 75,
}


@dataclass(frozen=True)
class Request:
    case: Path
    out: Path
    settings: tuple[str, ...] = ()
    force: bool = False
    resume: bool = False
    memory: str | None = None
    interval: float | None = None  # seconds between checkpoints
