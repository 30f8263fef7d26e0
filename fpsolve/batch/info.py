"""What a bug report or a cluster's administrator needs to know."""

import platform
from importlib.metadata import version

from llvmlite import binding
from mpi4py import MPI
from threadpoolctl import threadpool_info

from fpsolve.compiling.store import writable_folder
from fpsolve.memory import job_memory
from fpsolve.parallel import Comm, one_thread

LIBRARIES = "fpsolve fenics-dolfinx petsc4py mpi4py numpy scipy numba meshio"
VECTOR_INSTRUCTIONS = ("sse4.2", "avx", "avx2", "fma", "avx512f", "neon", "sve")


def versions() -> dict[str, str]:
    libraries = {name: version(name) for name in LIBRARIES.split()}
    return libraries | {"python": platform.python_version()}


def information(comm: Comm) -> str:
    """Collective."""
    features = binding.get_host_cpu_features()
    vendor, release = MPI.get_vendor()
    with one_thread():
        threads = max((pool["num_threads"] for pool in threadpool_info()), default=1)
    lines = versions() | {
        "MPI library": f"{vendor} {'.'.join(map(str, release))}",
        "ranks": f"{comm.size}, on {len(set(comm.allgather(MPI.Get_processor_name())))} node(s)",
        "threads a rank": threads,
        "memory to spare": f"{job_memory(comm) / 2**30:.1f} GiB",
        "processor": binding.get_host_cpu_name(),
        "vector instructions": " ".join(name for name in VECTOR_INSTRUCTIONS if features.get(name)),
        "compiled code": writable_folder() or "not kept: no folder can be written",
    }
    return "\n".join(f"{name:<20} {value}" for name, value in lines.items())
