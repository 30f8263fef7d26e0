"""The report's figure for the learning coefficient."""

from matplotlib.figure import Figure

from fpsolve.learning.coefficient import Coefficient
from fpsolve.output.figures import panels


def coefficient_figures(found: Coefficient) -> list[tuple[str, Figure]]:
    """Each with its caption. An exact coefficient has none."""
    if (curve := found.curve) is None:
        return []
    figure, ((axes,),) = panels(7, 3.6)
    limit = f"λ = {found.value:.4f}, with m = {found.multiplicity}"
    axes.axhspan(found.value - found.uncertainty, found.value + found.uncertainty, color="0.88")
    axes.axhline(found.value, color="grey", linestyle=":", label=limit)
    axes.errorbar(curve.log_n, curve.slope, curve.error, fmt=".", label="measured")
    axes.plot(curve.log_n, curve.fitted, label="fitted")
    axes.set(xlabel="log n", ylabel="-d log Z / d log n")
    axes.legend(frameon=False)
    return [("The running estimate of the learning coefficient, and its limit", figure)]
