"""Fokker-Planck equations on unstructured meshes, validated by Langevin particles."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fpsolve.batch.load import load as load
    from fpsolve.errors import InputError as InputError
    from fpsolve.errors import SolverError as SolverError
    from fpsolve.errors import ToleranceError as ToleranceError
    from fpsolve.learning.model import Model as Model
    from fpsolve.problem.domain import Box as Box
    from fpsolve.problem.domain import Mesh as Mesh
    from fpsolve.problem.domain import Product as Product
    from fpsolve.problem.initial import Gaussian as Gaussian
    from fpsolve.problem.initial import Point as Point
    from fpsolve.problem.problem import Problem as Problem
    from fpsolve.problem.table import Table as Table
    from fpsolve.tasks.coefficient import learning_coefficient as learning_coefficient
    from fpsolve.tasks.exits import simulate_passage as simulate_passage
    from fpsolve.tasks.generalization import generalization as generalization
    from fpsolve.tasks.posterior import posterior as posterior
    from fpsolve.tasks.rare import committor as committor
    from fpsolve.tasks.rare import first_passage as first_passage
    from fpsolve.tasks.rare import spectrum as spectrum
    from fpsolve.tasks.simulate import simulate as simulate
    from fpsolve.tasks.simulate import simulate_steady as simulate_steady
    from fpsolve.tasks.solve import evolve as evolve
    from fpsolve.tasks.solve import steady_state as steady_state
    from fpsolve.tasks.validate import validate as validate

# Names are imported on first use, so that `fpsolve --help` does not wait for DOLFINx.
_MODULES = {
    "batch.load": ("load",),
    "errors": ("InputError", "SolverError", "ToleranceError"),
    "learning.model": ("Model",),
    "problem.domain": ("Box", "Mesh", "Product"),
    "problem.initial": ("Gaussian", "Point"),
    "problem.problem": ("Problem",),
    "problem.table": ("Table",),
    "tasks.coefficient": ("learning_coefficient",),
    "tasks.exits": ("simulate_passage",),
    "tasks.generalization": ("generalization",),
    "tasks.posterior": ("posterior",),
    "tasks.rare": ("committor", "first_passage", "spectrum"),
    "tasks.simulate": ("simulate", "simulate_steady"),
    "tasks.solve": ("evolve", "steady_state"),
    "tasks.validate": ("validate",),
}
__all__ = [name for names in _MODULES.values() for name in names]


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"fpsolve.{module}"), name)
    raise AttributeError(f"module 'fpsolve' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
