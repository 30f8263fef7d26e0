"""One solve on its way through the output times, as a checkpoint sees it."""

from dataclasses import dataclass, field, replace

from fpsolve import journal
from fpsolve.journal import Tree
from fpsolve.solvers.frames import Frame, Waypoint
from fpsolve.solvers.lookout import Lookout
from fpsolve.solvers.stored import pack_frame, unpack_frame
from fpsolve.spaces.stored import fingerprint

# The two solves of a round.
SURVEY, VERIFICATION = "survey", "verification"


@dataclass(eq=False)
class Course:
    """`frames` are those so far, and `reached` the last point from which the solve can go on."""

    lookout: Lookout | None  # a bare solve has none, and is not kept
    frames: list[Frame] = field(default_factory=list)
    reached: Waypoint | None = None

    def keep(self, name: str, accuracy: float) -> None:
        """From now on; and take up a stored one that had the same space and `accuracy` in time."""
        assert self.lookout is not None
        lookout, space, saved = self.lookout, self.lookout.space, journal.recall(name)
        if saved and not self.frames and saved["of"] == (fingerprint(space), accuracy):
            lookout.restore(saved["lookout"])
            self.frames = [unpack_frame(space, each) for each in saved["frames"]]
            if reached := saved["reached"]:
                self.reached = Waypoint(
                    **reached | {"frame": unpack_frame(space, reached["frame"])}
                )
        elif name == SURVEY:
            journal.forget(VERIFICATION)

        def state() -> Tree:
            reached = self.reached and replace(
                self.reached, frame=pack_frame(space, self.reached.frame)
            )
            return {
                "of": (fingerprint(space), accuracy),
                "lookout": lookout.state(),
                "frames": [pack_frame(space, each) for each in self.frames],
                "reached": reached and vars(reached),
            }

        journal.note(name, state)

    def add(self, found: Frame | Waypoint) -> None:
        if isinstance(found, Frame):
            self.frames.append(found)
        elif self.lookout is not None:
            self.reached = found
            journal.pause(self.lookout.space.comm)
