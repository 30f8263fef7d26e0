"""The report's figures for a posterior and for the generalization error."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fpsolve.output.figures import panels
from fpsolve.tasks.generalization import Generalization
from fpsolve.tasks.posterior import Posterior


def learning_figures(found: Posterior | Generalization) -> list[tuple[str, Figure]]:
    """Each with its caption."""
    figure, ((axes,),) = panels(7, 3.2)
    if isinstance(found, Generalization):
        draw_histograms(axes, found)
        return [("The law of n G_n at each n, with its mean", figure)]
    figures = [("The posterior's marginals", _marginals(found))]
    section = found.predictive.record
    if len(values := section["values"]) < 2:
        return figures
    caption = "The predictive distribution"
    if "mean" in section:
        mean, std = section["mean"], section["std"]
        axes.fill_between(values, mean - 2 * std, mean + 2 * std, alpha=0.2)
        axes.plot(values, mean)
        axes.set_ylabel(found.predictive.likelihood.outcomes[0], parse_math=False)
        caption += ": its mean, and two standard deviations"
    else:
        axes.plot(values, section["density"], marker=".")
        axes.set(ylabel="density", ylim=(0, None))
    axes.set_xlabel(section["along"])
    caption += "".join(f", at {name} = {value:.4g}" for name, value in section["fixed"].items())
    return [*figures, (caption, figure)]


def draw_histograms(axes: Axes, found: Generalization) -> None:
    edges, densities = found.histograms
    for size, density, mean in zip(found.sizes, densities, found.n_g, strict=True):
        steps = axes.stairs(density, edges, label=f"n = {size:,}")
        axes.axvline(mean, color=steps.get_edgecolor(), linestyle=":")
    axes.set(xlabel="n G_n", ylabel="density", yscale="log")
    axes.legend(frameon=False)


def _marginals(found: Posterior) -> Figure:
    figure, (row,) = panels(3.6, 2.8, len(found.variables))
    for axes, name, (edges, density) in zip(row, found.variables, found.marginals, strict=True):
        axes.stairs(density, edges, fill=True, alpha=0.6)
        axes.set_xlabel(name)
    row[0].set_ylabel("density")
    return figure
