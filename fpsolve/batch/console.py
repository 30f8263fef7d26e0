"""What rank 0 prints: a progress bar on a terminal, and plain lines in a batch log."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

LOG_INTERVAL = 15.0  # seconds between the plain lines that only say how far a stage has come


class _Reporter(logging.Handler):
    """Records may carry a new `stage`, or the `fraction` of the present work that is done."""

    def __init__(self, bar: Progress) -> None:
        super().__init__()
        self._bar, self._stage = bar, "checking"
        self._task = bar.add_task(self._stage, total=None)
        self._began = self._last = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        self._stage = getattr(record, "stage", self._stage)
        fraction = getattr(record, "fraction", None)
        text, now = f"{self._stage}: {record.getMessage()}", time.monotonic()
        if fraction is None:
            self._bar.remove_task(self._task)
            self._task = self._bar.add_task(text, total=None)
        else:
            self._bar.update(self._task, total=1, completed=fraction)
        if self._bar.disable and (fraction is None or now - self._last > LOG_INTERVAL):
            done = "" if fraction is None else f", {fraction:.0%}"
            print(f"[{now - self._began:7.1f} s] {text}{done}", flush=True)
            self._last = now


@contextmanager
def progress(shown: bool) -> Iterator[None]:
    if not shown:
        yield
        return
    console, logger = _console(), logging.getLogger("fpsolve")
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_interactive)
    reporter = _Reporter(bar)
    logger.setLevel(logging.DEBUG)
    logger.addHandler(reporter)
    try:
        with bar:
            yield
    finally:
        logger.removeHandler(reporter)


def print_table(rows: list[list[str]]) -> None:
    console = _console()
    if not console.is_terminal:
        console.width = 200
    table = Table(box=box.SIMPLE_HEAD if console.is_terminal else box.MARKDOWN)
    for title in rows[0]:
        table.add_column(title, justify="right", overflow="fold")
    for row in rows[1:]:
        table.add_row(*row)
    console.print(table)


def _console() -> Console:
    # Open MPI gives every rank a pseudo-terminal, even where its own output is a batch log.
    terminal = False if "OMPI_COMM_WORLD_SIZE" in os.environ else None
    return Console(markup=False, highlight=False, force_terminal=terminal)
