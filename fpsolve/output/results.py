"""All that a run found, ready to be written."""

from dataclasses import dataclass, field
from typing import Any

from fpsolve.arrays import Floats
from fpsolve.output.studies import Study
from fpsolve.tasks.density import Density
from fpsolve.tasks.ensemble import Run, Snapshot
from fpsolve.tasks.events import Events
from fpsolve.tasks.exits import Exits
from fpsolve.tasks.marginals import Marginals
from fpsolve.tasks.pictures import AnyPicture, Picture
from fpsolve.tasks.validate import Histogram, Validator
from fpsolve.validation.chi_square import Test, Validation

MOMENTS = ["mass", "mean", "covariance", "observables"]
TALLIES = ["absorbed", "killed", "reinjected"]
SAMPLE = 5000  # particles for ParaView


@dataclass(frozen=True, eq=False)
class Particles:
    """What is kept of a snapshot, whose size does not grow with the count."""

    run: Run
    record: dict[str, Any]  # the keys of a density's that samples can give
    sample: Floats
    histogram: Histogram | None  # if there is a density
    picture: AnyPicture | None

    @classmethod
    def of(cls, snapshot: Snapshot, frame: "Frame", validator: Validator | None) -> "Particles":
        names = ["flux", "mean_velocity"] if snapshot.time is None else TALLIES
        density = frame.density
        return cls(
            snapshot.run,
            {name: getattr(snapshot, name) for name in (*MOMENTS, *names)},
            snapshot.first(SAMPLE),
            validator.histogram(density, snapshot) if density and validator else None,
            Marginals.of_particles(snapshot)
            if density is None
            else frame.picture and frame.picture.beside(snapshot),
        )


@dataclass(eq=False)
class Frame:
    time: float | None  # None for the steady state
    density: Density | None = None  # none where the particles ran alone
    picture: AnyPicture | None = None  # on one mesh, only for the few frames that the report shows
    particles: Particles | None = None

    @property
    def record(self) -> dict[str, Any]:
        """The density's numbers, or else the particles'."""
        assert self.density or self.particles
        return self.particles.record if self.particles and not self.density else vars(self.density)

    @property
    def label(self) -> str:
        return "steady" if self.time is None else f"t = {self.time:g}"


@dataclass(frozen=True, eq=False)
class Event:
    found: Events
    pictures: dict[str, Picture]


@dataclass(frozen=True, eq=False)
class KeptExits:
    run: Run
    record: dict[str, Any]
    sample: tuple[Floats, Floats, Floats]  # times, places and fates
    test: Test | None

    @classmethod
    def of(cls, exits: Exits, test: Test | None) -> "KeptExits":
        names = "mean_time", "std_time", "splitting", "killed"
        record = {name: getattr(exits, name) for name in names}
        return cls(exits.run, record, exits.first(SAMPLE), test)


@dataclass(eq=False)
class Results:
    transient: list[Frame] = field(default_factory=list)
    steady: Frame | None = None
    events: dict[str, Event] = field(default_factory=dict)  # by the task's name
    exits: KeptExits | None = None
    studies: dict[str, Study] = field(default_factory=dict)
    shortfalls: dict[str, str] = field(default_factory=dict)  # of the tolerance, by task
    alone: str = ""  # why there are only particles, if that is so
    seconds: dict[str, float] = field(default_factory=dict)
    interrupted: bool = False  # whether tasks remain
    has_particles: bool = False  # or will have

    def frames_of(self, task: str) -> list[Frame]:
        return self.transient if task == "transient" else [*filter(None, [self.steady])]

    @property
    def frames(self) -> list[Frame]:
        return [*self.transient, *filter(None, [self.steady])]

    @property
    def densities(self) -> list[Density]:
        return [frame.density for frame in self.frames if frame.density]

    @property
    def validation(self) -> Validation | None:
        histograms = (frame.particles and frame.particles.histogram for frame in self.frames)
        tests = [histogram.test for histogram in histograms if histogram]
        if self.exits and self.exits.test:
            tests.append(self.exits.test)
        return Validation(tests) if tests else None

    @property
    def status(self) -> str:
        if self.interrupted:
            return "interrupted"
        if self.shortfalls:
            return "tolerance_not_met"
        return "validation_failed" if self.validation and not self.validation.passed else "ok"
