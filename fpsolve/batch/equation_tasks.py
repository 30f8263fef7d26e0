"""The tasks of a case that solve or simulate its equation, checked before any is run."""

from typing import cast

import numpy as np

from fpsolve.arrays import Floats
from fpsolve.batch import schema
from fpsolve.errors import InputError
from fpsolve.parallel import Comm
from fpsolve.problem.problem import Problem
from fpsolve.problem.values import integer, matrix, positive
from fpsolve.solvers.numerics import check_numerics
from fpsolve.tasks.rare import check_committor, check_passage, check_spectrum
from fpsolve.tasks.refiners import MOST_DIMENSIONS, product_refiner
from fpsolve.tasks.setting import MOST_FRAMES, Setting
from fpsolve.tasks.simulate import Simulator
from fpsolve.tasks.solve import Options, require_steady, require_support, transient_jobs
from fpsolve.tasks.validate import Validator

TASKS = ("transient", "steady", "spectrum", "passage", "committor")
FRAMES = 100


class EquationTasks:
    def __init__(
        self, file: schema.CaseFile, problem: Problem, memory: str | None, comm: Comm
    ) -> None:
        self.problem = problem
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
            support = require_support(setting, self.numerics.tolerance, self.numerics.cells is None)
            if setting.region.is_product:  # refuse what cannot fit, before any other task runs
                product_refiner(
                    setting, setting.equation, support.domain, support.guide, self.numerics
                )
        if self.times is not None and setting.region.is_product and not self.alone:
            transient_jobs(setting, self.times, {}, self.numerics, on_product=True)
        self.spectrum = check_spectrum(setting, **file.spectrum.given()) if file.spectrum else 0
        self.passage = file.passage is not None
        self.committor = file.committor.given() if file.committor else {}
        if self.passage:
            check_passage(setting)
        if self.committor:
            check_committor(setting, **self.committor)
        self.particles = None
        if file.particles is not None:
            simulator = Simulator(
                setting, observables=self.observables, memory=memory, **file.particles.given()
            )
            simulator.require_reachable(0 if self.times is None else self.times[-1], simulator.step)
            self.particles = simulator, None if self.alone else Validator(simulator.count)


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


def _times(table: schema.Transient, setting: Setting) -> Floats:
    if list(table.given()) == ["times"]:
        return setting.times(table.times)
    if table.end is None or table.times is not None:
        raise InputError("transient: give times, or else end and, if you like, frames.")
    end = positive(table.end, "transient.end", setting.equation.parameters)
    frames = integer(table.given().get("frames", FRAMES), "transient.frames", 1, MOST_FRAMES)
    return end * np.arange(1, frames + 1) / frames
