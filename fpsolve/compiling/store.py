"""Files that are named for their content. Whatever goes wrong with them only costs a compile."""

import errno
import fcntl
import hashlib
import os
import stat
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

PATIENCE = 600.0  # seconds to wait for another's compile, since that job may be suspended
CHECKSUM = hashlib.sha256().digest_size


def read(name: str) -> bytes | None:
    """None if the entry is missing or damaged."""
    for folder in _folders():
        with suppress(OSError):
            content = (folder / name).read_bytes()
            if content[:CHECKSUM] == hashlib.sha256(content[CHECKSUM:]).digest():
                return content[CHECKSUM:]
    return None


def write(name: str, content: bytes) -> None:
    for folder in _folders():
        draft = folder / f"{name}.{uuid4().hex}"
        try:
            draft.write_bytes(hashlib.sha256(content).digest() + content)
            draft.replace(folder / name)
            return
        except OSError:
            with suppress(OSError):
                draft.unlink()


@contextmanager
def turn(name: str) -> Iterator[None]:
    """Wait for whoever is making this entry, or else make the others wait.

    The lock is the kernel's, so it dies with its holder. A holder that ends in good order removes
    the file, and that frees all who wait at once: with a full disk they must not compile in turn.
    """
    with ExitStack() as stack:
        for folder in _folders():
            path = folder / f"{name}.lock"
            try:
                file = stack.enter_context(path.open("ab"))
                _lock(file, path)
            except OSError:  # read-only, or with no locks; the next folder is the node's own
                _remove(path)
                continue
            if path.exists():
                stack.callback(_remove, path)
            else:
                file.close()
            break
        yield


def writable_folder() -> Path | None:
    return next((each for each in _folders() if os.access(each, os.W_OK)), None)


def _lock(file: BinaryIO, path: Path) -> None:
    deadline = time.monotonic() + PATIENCE
    while path.exists() and time.monotonic() < deadline:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EAGAIN):
                raise
        time.sleep(0.05)


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def _folders() -> Iterator[Path]:
    """The user's cache, and then a stand-in among the temporary files."""
    for find in (_in_home, _in_temporary):
        try:
            folder = find()
        except (OSError, RuntimeError):  # the latter for a user with no home
            continue
        yield folder


def _in_home() -> Path:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fpsolve"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _in_temporary() -> Path:
    folder = Path(tempfile.gettempdir()) / f"fpsolve-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if found.st_uid != os.getuid() or found.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise PermissionError(f"another user could put code in {folder}")
    return folder
