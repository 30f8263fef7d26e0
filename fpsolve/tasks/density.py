"""Densities as users get them."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from fpsolve.arrays import Floats
from fpsolve.errors import InputError, shorten, suggest
from fpsolve.meshing.gibbs import Gibbs
from fpsolve.parallel import one_thread
from fpsolve.problem.values import integer
from fpsolve.solvers.assessment import Estimate, SteadyEstimate
from fpsolve.spaces.operator import KILLED
from fpsolve.spaces.product.space import ProductSpace
from fpsolve.spaces.product.voxels import voxel_means
from fpsolve.tasks.setting import Setting

if TYPE_CHECKING:
    import dolfinx
    from matplotlib.axes import Axes


class Density:
    """A density at one time. Calling it, `function` and `plot` are collective; the numbers are not.

    Integrals are of the signed finite-element function. Point values have its negative part, whose
    size is `negative_mass`, cut off. `flux` and `absorbed` have an entry for each exit.
    """

    def __init__(
        self,
        setting: Setting,
        estimate: Estimate,
        time: float | None,
        gibbs: Callable[[], Gibbs | None],
    ) -> None:
        self.setting, self.estimate, self.time, self.gibbs = setting, estimate, time, gibbs
        self.space, self.observables = estimate.space, estimate.observables
        self.error_estimate = estimate.error
        self.unknowns, self.degree = self.space.size, self.space.degree
        values = self.space.values(self.vector)
        self.mass, self.mean, self.covariance = self.space.moments(values)
        self.negative_mass = self.space.integral(np.maximum(-values, 0))
        exits, taken = setting.equation.exits, estimate.frame.taken.tolist()
        self.flux = {wall.name: float(estimate.fluxes[n]) for n, wall in enumerate(exits)}
        self.absorbed = {wall.name: taken[n] for n, wall in enumerate(exits)}
        self.killed = taken[KILLED]
        returned = (taken[n] for n, wall in enumerate(exits) if wall.reinject is not None)
        self.reinjected = sum(returned, 0.0)
        if setting.comm.size > 1:  # reading it on one rank alone must not hang
            _ = self.gibbs_distance

    @property
    def vector(self) -> Floats:
        return self.estimate.frame.vector

    @cached_property
    @one_thread()
    def gibbs_distance(self) -> float | None:
        """The L1 distance from exp(-E/D) / Z, or None if there is no such state."""
        if (gibbs := self.gibbs()) is None:
            return None
        values = gibbs.of_energy(self.space.sample(gibbs.landscape))
        elsewhere = abs(1 - self.space.integral(values))
        within = self.space.integral(np.abs(self.space.values(self.vector) - values))
        return min(2.0, within + elsewhere)

    @one_thread()
    def __call__(self, points: ArrayLike) -> Floats:
        """Values at an (n, d) array of points: never negative, and zero outside the domain."""
        return np.maximum(self.space.evaluate(self.vector, self.setting.points(points)), 0)

    @property
    def function(self) -> "dolfinx.fem.Function":
        return self.space.function(self.vector)

    @one_thread()
    def marginal(self, *variables: str, bins: int = 64) -> tuple[list[Floats], Floats]:
        """On a product, for up to three variables: each one's bin edges, and the bins' means."""
        space, axes = self._product("marginal", variables)
        if not 1 <= len(set(variables)) == len(variables) <= 3:
            raise InputError("marginal: expected one, two or three different variables.")
        bins = integer(bins, "bins", 1, 10 ** (6 // len(axes)))
        means = voxel_means(space, self.vector, tuple(sorted(axes)), bins)
        edges = np.linspace(*space.bounds, bins + 1).T[axes]
        return list(edges), np.maximum(means, 0).transpose(np.argsort(np.argsort(axes)))

    @one_thread()
    def marginal_function(self, variable: str) -> "dolfinx.fem.Function":
        """On a product, the marginal on the factor that has this variable; each rank has it all."""
        space, (axis,) = self._product("marginal_function", [variable])
        n = space.owners[axis]
        return space.factors[n].space.function(space.marginal(self.vector, {n: None}))

    def _product(self, key: str, variables: Sequence[str]) -> tuple[ProductSpace, list[int]]:
        """The space, and the variables' axes."""
        names = self.setting.equation.variables
        if not isinstance(self.space, ProductSpace) or not self.setting.region.is_product:
            raise InputError(f"{key}: it is for a product, or a box of more than three axes.")
        for name in map(str, variables):
            if name not in names:
                raise InputError(f'{key}: "{name}" is not a variable. {suggest(name, names)}')
        return self.space, list(map(names.index, variables))

    @one_thread()
    def plot(self, axes: "Axes | None" = None) -> "Axes":
        """The density, or from 3D on its marginal on the first two variables."""
        from fpsolve.tasks.pictures import draw_density  # matplotlib is slow to import

        return draw_density(self, axes)

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} time={self.time} mean={self.mean} error={self.error_estimate}>"
        )


class SteadyState(Density):
    """`method` is "solved", or "gibbs" where barriers make the solve ill-conditioned."""

    def __init__(self, setting: Setting, estimate: SteadyEstimate) -> None:
        super().__init__(setting, estimate, None, lambda: estimate.gibbs)
        self.method, self.relaxation_rate = estimate.method, estimate.rate
        gibbs = estimate.gibbs
        self.log_z = gibbs.log_z if gibbs is not None and gibbs.landscape.has_level else None
        self.mean_velocity = estimate.velocity


class Series[T](Sequence[T]):
    """Something at each of the output times."""

    def __init__(self, times: Floats, items: Sequence[T]) -> None:
        self.times, self._items = times, items

    def at(self, time: float) -> T:
        index = int(np.abs(self.times - time).argmin())
        if not abs(self.times[index] - time) <= 1e-9 * abs(time):
            known = shorten(", ".join(f"{t:g}" for t in self.times), 200)
            raise InputError(f"time: {time:g} is not an output time. They are {known}.")
        return self._items[index]

    def __getitem__(self, index: Any) -> Any:
        return self._items[index]

    def __iter__(self) -> Iterator[T]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)


class Solution(Series[Density]):
    @property
    def error_estimate(self) -> float | None:
        """The largest over the times."""
        errors = [density.error_estimate for density in self if density.error_estimate is not None]
        return max(errors, default=None)
