"""The tables and keys of a case file. Their values are checked where Python users' are."""

from typing import Any, get_args

from pydantic import BaseModel, ConfigDict, StrictBool, StrictStr, ValidationError

from fpsolve.errors import InputError, shorten, suggest
from fpsolve.problem import walls


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid")

    def given(self) -> dict[str, Any]:
        """The keys that the user wrote, so that the defaults stay those of the Python API."""
        return self.model_dump(exclude_unset=True)


class Equation(Table):
    variables: Any = None
    energy: Any = None
    drift: Any = None
    diffusion: Any = None
    noise: Any = None
    kT: Any = None
    calculus: StrictStr = ""
    killing: Any = None


class Factor(Table):
    box: Any = None
    mesh: StrictStr | None = None
    periodic: Any = ()


class Domain(Factor):
    product: list[Factor] | None = None


class Initial(Table):
    point: Any = None
    mean: Any = None
    std: Any = None
    covariance: Any = None
    density: Any = None


class Transient(Table):
    times: Any = None
    end: Any = None
    frames: Any = None


class Plain(Table):
    pass


class Spectrum(Table):
    count: Any = None


class Committor(Table):
    a: Any
    b: Any


class Particles(Table):
    count: Any = None
    seed: Any = None
    scheme: StrictStr = ""
    step: Any = None


class Model(Table):
    support: Any
    prior: Any = None
    mean: Any = None
    noise: Any = None
    response: StrictStr = ""
    log_likelihood: StrictStr = ""
    outcomes: Any = None
    data: StrictStr | None = None
    beta: Any = None


class Generalization(Table):
    truth: Any = None
    inputs: Any = None
    sizes: Any = None
    replicates: Any = None
    seed: Any = None


class Coefficient(Table):
    truth: Any = None
    inputs: Any = None
    divergence: Any = None
    near: Any = None
    radius: Any = None
    exponents: Any = None
    seed: Any = None


class Numerics(Table):
    tolerance: Any = None
    degree: Any = None
    cells: Any = None
    adapt: StrictBool = True
    density: StrictBool = True
    petsc: dict[str, Any] = {}


class Output(Table):
    probes: Any = []
    observables: dict[str, Any] = {}


class CaseFile(Table):
    parameters: dict[str, Any] = {}
    equation: Equation | None = None
    domain: Domain = Domain()
    boundary: dict[str, Any] = {}
    initial: Initial | None = None
    transient: Transient | None = None
    steady: Plain | None = None
    spectrum: Spectrum | None = None
    passage: Plain | None = None
    committor: Committor | None = None
    particles: Particles | None = None
    model: Model | None = None
    posterior: Plain | None = None
    generalization: Generalization | None = None
    learning_coefficient: Coefficient | None = None
    numerics: Numerics = Numerics()
    output: Output = Output()


def check_keys(data: dict[str, Any]) -> CaseFile:
    try:
        return CaseFile.model_validate(data)
    except ValidationError as failure:
        # A misspelt key explains a missing one, so it comes first.
        error = min(failure.errors(), key=lambda error: error["type"] != "extra_forbidden")
    path = [str(part) for part in error["loc"]]
    reason = {
        "extra_forbidden": lambda: _unknown(path),
        "missing": lambda: "it is missing, and has no default.",
        "model_type": lambda: (
            'expected a factor, such as { mesh = "disk.msh" }.'
            if path[:2] == ["domain", "product"]
            else f"expected a table, which begins with the line [{path[-1]}]."
        ),
    }.get(error["type"], lambda: f"{error['msg'].lower()}, not {shorten(repr(error['input']))}.")
    raise InputError(f"{shorten('.'.join(path))}: {reason()}")


def _unknown(path: list[str]) -> str:
    tables = {
        name: list(kind.model_fields)
        for name, field in CaseFile.model_fields.items()
        for kind in (field.annotation, *get_args(field.annotation))
        if isinstance(kind, type) and issubclass(kind, Table)
    }
    tables["boundary.NAME"] = list(walls.KEYS)
    if path[:2] == ["domain", "product"]:
        return f"unknown key. {suggest(path[-1], Factor.model_fields)}"
    if homes := [name for name, keys in tables.items() if path[-1] in keys and name != "spectrum"]:
        return f"this key belongs under [{'] or ['.join(homes)}]."
    if path[-1] == "temperature":
        return "unknown key. Give kT, the thermal energy in the units of the energy, such as 2.494."
    known = tables[path[0]] if len(path) > 1 else list(CaseFile.model_fields)
    return f"unknown key. {suggest(path[-1], known) if known else 'This table has no keys.'}"
