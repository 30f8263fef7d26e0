"""What a bug report or a cluster's administrator needs to know."""

import platform
from importlib.metadata import version

from llvmlite import binding
from mpi4py import MPI

from fpsolve.memory import job_memory
from fpsolve.parallel import Comm

LIBRARIES = "fpsolve fenics-dolfinx petsc4py mpi4py numpy scipy numba meshio"
VECTOR_INSTRUCTIONS = ("sse4.2", "avx", "avx2", "fma", "avx512f", "neon", "sve")


def versions() -> dict[str, str]:
    return {name: version(name) for name in LIBRARIES.split()} | {
        "python": platform.python_version()
    }


def information(comm: Comm) -> str:
    """Collective."""
    features = binding.get_host_cpu_features()
    lines = versions() | {
        "MPI library": " ".join(MPI.Get_library_version().splitlines()[0].split()),
        "ranks": f"{comm.size}, on {len(set(comm.allgather(MPI.Get_processor_name())))} node(s)",
        "memory to spare": f"{job_memory(comm) / 2**30:.1f} GiB",
        "processor": binding.get_host_cpu_name(),
        "vector instructions": " ".join(name for name in VECTOR_INSTRUCTIONS if features.get(name)),
    }
    return "\n".join(f"{name:<20} {value}" for name, value in lines.items())
