"""A case file, read and checked before anything is solved or written."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tomli_w

from fpsolve.batch import schema
from fpsolve.batch.equation_tasks import TASKS, EquationTasks
from fpsolve.batch.inputs import Data, copy_tables, file_keys
from fpsolve.batch.studies import STUDIES, check_studies
from fpsolve.errors import InputError, shorten
from fpsolve.parallel import Comm, on_root
from fpsolve.problem.domain import Box, Domain, Mesh, Product
from fpsolve.problem.initial import Gaussian, Initial, Point
from fpsolve.problem.problem import Problem
from fpsolve.problem.table import Table
from fpsolve.problem.values import number

LARGEST_FILE = 50_000_000


def read_case(path: Path, comm: Comm) -> Data:
    return on_root(comm, lambda: _read(path))


def with_settings(data: Data, settings: Sequence[str]) -> Data:
    """A copy with each of them applied, and its keys checked."""
    data = copy_tables(data)
    for assignment in settings:
        _assign(data, assignment)
    schema.check_keys(data)
    return data


class Case:
    """It has `tasks` on an equation, or `studies` of a model, or both."""

    def __init__(self, path: Path, data: Data, memory: str | None, comm: Comm) -> None:
        self.path, self.comm = path, comm
        data = copy_tables(data)
        self.file = file = schema.check_keys(data)
        given = {name for name in (*TASKS, *STUDIES) if getattr(file, name) is not None}
        if not given:
            raise InputError(
                "there is no task. Add [transient] with times, or [steady], [spectrum], [passage] "
                "or [committor]; or for a model, [posterior], [generalization] or "
                "[learning_coefficient]."
            )
        if file.particles is not None and not given & {"transient", "steady", "passage"}:
            raise InputError(
                "particles: they validate [transient], [steady] and [passage]. Add one."
            )
        self.problem, self.tasks = problem_of(file, path.parent), None
        if given & {*TASKS}:
            if self.problem is None:
                raise InputError("equation: it is missing. Give it with a [domain], or a [model].")
            self.tasks = EquationTasks(file, self.problem, memory, comm)
        self.studies = check_studies(file, self.problem, comm)
        for table, key in file_keys(data):  # so that the copy runs from any folder
            table[key] = str((path.parent / table[key]).absolute())
        self.text = tomli_w.dumps(data)

    @classmethod
    def read(cls, path: Path, settings: Sequence[str], comm: Comm) -> "Case":
        return cls(path, with_settings(read_case(path, comm), settings), None, comm)

    @property
    def variables(self) -> Sequence[str]:
        if self.tasks is not None:
            return self.tasks.setting.equation.variables
        return (self.problem and self.problem.variables) or ()


def problem_of(file: schema.CaseFile, folder: Path) -> Problem | None:
    initial = _initial(file.initial or schema.Initial())
    shared: dict[str, Any] = {
        "boundary": file.boundary,
        "initial": initial,
        "parameters": file.parameters,
    }
    if file.model is not None:
        from fpsolve.learning.model import Model  # most cases have none

        if file.equation is not None or file.domain.given():
            raise InputError(
                "model: it takes the place of [equation] and [domain]. Give one or the other."
            )
        shared["data"] = None if file.model.data is None else folder / file.model.data
        return Model(**file.model.given() | shared)
    if file.equation is None:
        return None
    equation = file.equation.given()
    for key, value in equation.items():
        if isinstance(value, dict):
            equation[key] = Table(_table_path(value, key, folder))
    return Problem(**equation, domain=_domain(file.domain, folder), **shared)


def _read(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise InputError(f"a case file has at most {LARGEST_FILE:,} bytes.")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"it cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError("it is not UTF-8 text. Save it with that encoding.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f'it is not valid TOML: {error}. Formulas and paths go in "quotes".'
        ) from None
    except RecursionError:
        raise InputError("its lists are nested too deeply.") from None


def _assign(data: dict[str, Any], assignment: str) -> None:
    """Apply table.key=value. A value that is not TOML is a text, so formulas need no quotes."""
    key, equals, text = assignment.partition("=")
    *tables, name = key.strip().split(".")
    for table in tables:
        data = data.setdefault(table, {})
        if not isinstance(data, dict):
            raise InputError(f"--set {shorten(assignment)}: {table} is not a table.")
    if not equals or not name:
        raise InputError(f"--set {shorten(assignment)}: write it as in equation.diffusion=0.1.")
    try:
        data[name] = tomllib.loads(f"value = {text}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        data[name] = text.strip()


def _domain(table: schema.Factor, folder: Path) -> Domain:
    factors = table.product if isinstance(table, schema.Domain) else None
    if sum(each is not None for each in (table.box, table.mesh, factors)) > 1:
        raise InputError("domain: give one of box, mesh and product, and one for each factor.")
    if factors is not None:
        return Product([_domain(each, folder) for each in factors], periodic=table.periodic)
    if table.mesh is None:
        return Box(table.box, table.periodic)
    return Mesh(folder / table.mesh, table.periodic)


def _table_path(value: dict[str, Any], key: str, folder: Path) -> Path:
    if (
        key not in ("energy", "diffusion")
        or list(value) != ["table"]
        or not isinstance(value["table"], str)
    ):
        raise InputError(
            f'equation.{key}: only energy and diffusion take a table, as {{ table = "FILE" }}.'
        )
    return folder / value["table"]


def _initial(table: schema.Initial) -> Initial | None:
    match sorted(given := table.given()):
        case []:
            return None
        case ["point"]:
            return Point(table.point)
        case ["density"]:
            if isinstance(table.density, str):
                return table.density
            return repr(number(table.density, "initial.density"))
        case ["mean", "std"] | ["covariance", "mean"]:
            return Gaussian(**given)
    raise InputError(
        "initial: give point, or density, or mean with std or covariance; "
        f"not {' with '.join(given)}."
    )
