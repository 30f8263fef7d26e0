"""A case file, read and checked before anything is solved or written."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import tomli_w

from fpsolve.arrays import Floats
from fpsolve.batch import schema
from fpsolve.errors import InputError, shorten
from fpsolve.parallel import Comm, on_root
from fpsolve.problem.domain import Box, Domain, Mesh, Product
from fpsolve.problem.initial import Gaussian, Initial, Point
from fpsolve.problem.problem import Problem
from fpsolve.problem.table import Table
from fpsolve.problem.values import integer, matrix, number, positive
from fpsolve.solvers.numerics import check_numerics
from fpsolve.tasks.rare import check_committor, check_passage, check_spectrum
from fpsolve.tasks.refiners import MOST_DIMENSIONS
from fpsolve.tasks.setting import MOST_FRAMES, Setting
from fpsolve.tasks.simulate import Simulator
from fpsolve.tasks.solve import Options, require_steady, require_support
from fpsolve.tasks.validate import Validator

TASKS = ("transient", "steady", "spectrum", "passage", "committor")
FRAMES = 100
LARGEST_FILE = 50_000_000


class Case:
    def __init__(self, path: Path, settings: Sequence[str], memory: str | None, comm: Comm) -> None:
        self.path, data = path, on_root(comm, lambda: _read(path))
        for assignment in settings:
            _assign(data, assignment)
        file = schema.check_keys(data)
        if not any(getattr(file, task) is not None for task in TASKS):
            raise InputError(
                "there is no task. Add [transient] with times, or [steady], [spectrum], [passage] "
                "or [committor]."
            )
        equation = file.equation.given()
        for key, value in equation.items():
            if isinstance(value, dict):
                equation[key] = Table(source := _table_path(value, key, path.parent))
                data["equation"][key] = {"table": str(source.absolute())}
        self.problem = Problem(
            **equation,
            boundary=file.boundary,
            domain=_domain(file.domain, path.parent),
            initial=_initial(file.initial or schema.Initial()),
            parameters=file.parameters,
        )
        self.setting = setting = Setting.of(self.problem, comm)
        dim, parameters = setting.region.dim, setting.equation.parameters
        given = file.numerics.given()
        self.alone = "" if given.pop("density", True) else "numerics.density is false"
        if dim > MOST_DIMENSIONS:
            self.alone = f"finite elements reach {MOST_DIMENSIONS} dimensions, and this has {dim}"
        if self.alone:
            _require_particles_suffice(file, self.alone)
        self.options = cast(Options, given | {"memory": memory})
        self.numerics = check_numerics(setting.region, comm, **self.options)
        self.observables = file.output.observables
        setting.observables(self.observables)
        self.probes = matrix(file.output.probes, dim, "output.probes", parameters)
        self.times = None if file.transient is None else _times(file.transient, setting)
        self.steady = file.steady is not None
        if self.times is not None or (file.particles is not None and file.initial is not None):
            _ = setting.sampler
        if self.steady and self.alone:
            require_steady(setting)
            _ = setting.sampler
        elif self.steady:
            require_support(setting, self.numerics.tolerance)
        self.spectrum = check_spectrum(setting, **file.spectrum.given()) if file.spectrum else 0
        self.passage, self.committor = (
            file.passage is not None,
            file.committor.given() if file.committor else {},
        )
        if self.passage:
            check_passage(setting)
        if self.committor:
            check_committor(setting, **self.committor)
        self.particles = None
        if file.particles is not None:
            if self.times is None and not (self.steady or self.passage):
                raise InputError(
                    "particles: they validate [transient], [steady] and [passage]. Add one."
                )
            simulator = Simulator(
                setting, observables=self.observables, memory=memory, **file.particles.given()
            )
            simulator.require_reachable(0 if self.times is None else self.times[-1], simulator.step)
            self.particles = simulator, None if self.alone else Validator(simulator.count)
        domain = data.get("domain", {})
        for factor in [domain, *domain.get("product", [])]:  # so that the copy runs from any folder
            if "mesh" in factor:
                factor["mesh"] = str((path.parent / factor["mesh"]).absolute())
        self.text = tomli_w.dumps(data)


def _require_particles_suffice(file: schema.CaseFile, reason: str) -> None:
    if file.particles is None:
        raise InputError(
            f"particles: it is missing. There is no density, since {reason}, so add [particles]."
        )
    for task in ("spectrum", "committor"):
        if getattr(file, task) is not None:
            raise InputError(f"{task}: it needs a density, but {reason}. Leave it out.")
    if file.output.probes:
        raise InputError(f"output.probes: they need a density, but {reason}. Use observables.")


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
            return (
                table.density
                if isinstance(table.density, str)
                else repr(number(table.density, "initial.density"))
            )
        case ["mean", "std"] | ["covariance", "mean"]:
            return Gaussian(**given)
    raise InputError(
        "initial: give point, or density, or mean with std or covariance; "
        f"not {' with '.join(given)}."
    )


def _times(table: schema.Transient, setting: Setting) -> Floats:
    if list(table.given()) == ["times"]:
        return setting.times(table.times)
    if table.end is None or table.times is not None:
        raise InputError("transient: give times, or else end and, if you like, frames.")
    end = positive(table.end, "transient.end", setting.equation.parameters)
    frames = integer(table.given().get("frames", FRAMES), "transient.frames", 1, MOST_FRAMES)
    return end * np.arange(1, frames + 1) / frames
