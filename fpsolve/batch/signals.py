"""Stopping in time, whatever the run is doing.

A factorisation or a compiler can hold the interpreter for minutes, and no Python handler runs then.
So each rank forks: the child works, with the signals blocked, and looks for a pending one wherever
it can save. The parent waits, and ends a child that takes too long.
"""

import ctypes
import os
import re
import signal
import sys
import time

from fpsolve.batch.request import EXIT
from fpsolve.errors import InputError, shorten

INTERRUPTED = EXIT["interrupted"]
STOPS = {signal.SIGTERM, signal.SIGUSR1, signal.SIGINT}
GRACE = 17.0  # seconds, which leaves the launcher three of the twenty that are promised
FOREVER = 1e9  # seconds, as a timeout that the system still takes
PR_SET_PDEATHSIG = 1


def parse_duration(text: str, key: str) -> float:
    """Seconds. A bare number is refused, since it would be minutes to Slurm and seconds to PBS."""
    number = r"(\d+(?:\.\d+)?)"
    text = text.strip().lower()
    if found := re.fullmatch(rf"{number} ?([smhd])", text):
        return float(found[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86400}[found[2]]
    if found := re.fullmatch(rf"(?:(?:(\d+)-)?(\d+):)?(\d+):{number}", text):
        days, hours, minutes, seconds = (float(each or 0) for each in found.groups())
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    raise InputError(
        f'{key}: expected a time such as 02:00:00, 1-12:00:00, 90m or 30s, not "{shorten(text)}".'
    )


def must_stop() -> bool:
    return bool(STOPS & signal.sigpending())


def supervise(walltime: float | None) -> None:
    """Call it before MPI or any thread starts. It returns in the child alone."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it were ignored, no status would be kept
    signal.pthread_sigmask(signal.SIG_BLOCK, {*STOPS, signal.SIGCHLD})
    parent = os.getpid()
    if child := os.fork():
        os._exit(_watch(child, walltime))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGCHLD})
    if sys.platform == "linux":  # a SIGKILL for the parent is meant for the work
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(INTERRUPTED)


def _watch(child: int, walltime: float | None) -> int:
    deadline = time.monotonic() + (FOREVER if walltime is None else min(walltime, FOREVER))
    asked = None
    while True:
        got = signal.sigtimedwait({*STOPS, signal.SIGCHLD}, max(deadline - time.monotonic(), 0))
        now, number = time.monotonic(), got and got.si_signo
        if number == signal.SIGCHLD:
            ended, status = os.waitpid(child, os.WNOHANG)
            if ended:
                code = os.waitstatus_to_exitcode(status)
                return code if code >= 0 else 128 - code
        elif asked is None:
            os.kill(child, signal.SIGUSR1)
            asked, deadline = now, now + GRACE
        # A second Ctrl-C does not wait. One that comes at once is the launcher's copy of the first.
        elif number is None or (number == signal.SIGINT and now > asked + 1):
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
            return INTERRUPTED
