"""How much memory a job may count on."""

import re
from pathlib import Path

import psutil
from mpi4py import MPI

from fpsolve.errors import InputError, shorten
from fpsolve.parallel import Comm

CGROUPS = Path("/sys/fs/cgroup")
PER_RANK = 350e6  # the interpreter, the libraries and the compiler


def parse_size(size: float | str) -> float:
    """Bytes, from a number or from a text such as 16G; units are powers of 1024, as in Slurm."""
    found = re.fullmatch(r"\s*(\d+\.?\d*(?:e\+?\d+)?)\s*([kmgt]?)(?:i?b)?\s*", str(size).lower())
    if not found or not float(found[1]):
        raise InputError(
            f'memory: expected a size such as 800M or 16G, not "{shorten(str(size))}".'
        )
    return float(found[1]) * 1024 ** " kmgt".index(found[2] or " ")


def job_memory(comm: Comm, per_node: float | str | None = None) -> float:
    """The bytes that the ranks of `comm` have for arrays, if the fullest node is the measure."""
    node = MPI.Get_processor_name()
    found = comm.allgather((node, _budget(per_node)))
    names = [name for name, _ in found]
    return comm.size * max(0.0, min(size / names.count(name) for name, size in found) - PER_RANK)


def shared_memory(comm: Comm, group: Comm, per_node: str | None) -> str:
    """A group's part of its node's budget, which it shares with the other ranks of `comm`."""
    node = MPI.Get_processor_name()
    part = group.allgather(node).count(node) / comm.allgather(node).count(node)
    return str(int(part * _budget(per_node)))


def require_memory(needed: float, available: float, what: str, cure: str) -> None:
    if needed > available:
        raise InputError(
            f"{what} would need about {needed / 2**30:.3g} GiB of memory, and the job has "
            f"{available / 2**30:.3g} GiB to spare, after {PER_RANK / 2**30:.2f} GiB a rank for "
            f"libraries. {cure}"
        )


def _budget(per_node: float | str | None) -> float:
    return _node_memory() if per_node is None else parse_size(per_node)


def _node_memory() -> float:
    """Most of the machine's memory, or of the lowest limit of this process's control groups."""
    limits = [psutil.virtual_memory().total]
    membership = Path("/proc/self/cgroup")
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, path = line.split(":", 2)
        if controllers in ("", "memory"):
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            group = Path(path.lstrip("/"))
            files = (CGROUPS / controllers / folder / name for folder in (group, *group.parents))
            texts = (file.read_text().strip() for file in files if file.exists())
            limits += [int(text) for text in texts if text.isdigit()]
    return 0.9 * min(limits)
