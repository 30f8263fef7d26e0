"""What the summary and the report show of a study of a model."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from fpsolve.learning.coefficient import Coefficient
    from fpsolve.tasks.generalization import Generalization
    from fpsolve.tasks.posterior import Posterior

type Found = "Posterior | Generalization | Coefficient"


@dataclass(frozen=True, eq=False)
class Study:
    found: Found
    record: dict[str, Any]
    tables: list[list[list[str]]]
    verdict: list[str]

    @classmethod
    def of(cls, found: Found) -> "Study":
        from fpsolve.learning.coefficient import Coefficient  # most runs have no study
        from fpsolve.output import coefficient, learning

        if isinstance(found, Coefficient):
            record = coefficient.coefficient_record(found)
            table = coefficient.coefficient_table(found)
            return cls(found, record, [table], coefficient.coefficient_verdict(found))
        return cls(found, learning.record(found), learning.tables(found), learning.verdict(found))

    def figures(self) -> list[tuple[str, "Figure"]]:
        from fpsolve.learning.coefficient import Coefficient
        from fpsolve.output.coefficient_plots import coefficient_figures
        from fpsolve.output.learning_plots import learning_figures

        if isinstance(self.found, Coefficient):
            return coefficient_figures(self.found)
        return learning_figures(self.found)
