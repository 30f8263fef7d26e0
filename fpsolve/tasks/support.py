"""Where a steady state has its mass."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from mpi4py import MPI

from fpsolve.arrays import Floats
from fpsolve.errors import InputError
from fpsolve.meshing.beyond import enclose, look_beyond
from fpsolve.meshing.cubature import integrate
from fpsolve.meshing.cut import Cut
from fpsolve.meshing.gibbs import RULE_DEGREE, Gibbs, Weighted, normalise
from fpsolve.meshing.guide import Guide
from fpsolve.meshing.region import Region
from fpsolve.meshing.triangulation import Triangulation
from fpsolve.parallel import Comm, share
from fpsolve.particles.wells import settle
from fpsolve.problem.equation import Equation
from fpsolve.problem.formula import Formula
from fpsolve.problem.landscape import Landscape
from fpsolve.solvers.first_mesh import grid_counts, refine_around
from fpsolve.tasks.soundness import require_smooth

# The mesh for integrals is the one that this degree would want at this tolerance.
DEGREE, ACCURACY, MOST_CELLS = 8, 1e-2, 20_000


def cut_for(
    guide: Guide, region: Region, tolerance: float, free: bool, landscape: Landscape | None
) -> Cut:
    """If `free`, no grid was asked for, so a cut may turn, or on a product leave a finite end."""
    if region.is_product:
        return Cut.snugly_around(guide, region.ends, tolerance, region.shrinkable & free, landscape)
    return Cut.around(guide, region.ends, tolerance, free)


@dataclass(frozen=True, eq=False)
class Support:
    landscape: Landscape | None  # if the state is its Gibbs density
    guide: Guide
    domain: Triangulation | Cut
    outside: float = 0.0  # the mass beyond the cut
    centres: Floats = field(default_factory=lambda: np.empty(0))  # of a flow's attractors

    @classmethod
    def find(
        cls,
        landscape: Landscape,
        region: Region,
        tolerance: float,
        may_turn: bool,
        checked: Equation | None = None,
    ) -> "Support | None":
        """Of a Gibbs density; None if that has no finite integral.

        An equation may be `checked` in the first cut of an infinite box.
        """
        guide = settle(landscape, region, tolerance)
        if guide is None:
            return None
        if region.is_product:  # its solver moves the cut out as far as is needed
            cut = cut_for(guide, region, tolerance, may_turn, landscape)
            if checked is not None and not region.bounded:
                require_smooth(checked, cut.region(region))
                if look_beyond(checked, cut, 0.0, np.inf).endless:
                    return None
            return cls(landscape, guide, cut)
        if region.bounded:
            return cls(landscape, guide, region.mesh or Cut.whole(region.ends))
        cut = Cut.around(guide, region.ends, tolerance, may_turn)
        if checked is not None:
            require_smooth(checked, cut.region(region))
        core = cls(landscape, guide, cut)
        # Far less than the tolerance, since moments weigh the tails.
        found = enclose(core.gibbs(1e-2), cut, 1.0, tolerance / 1000, 0.01)
        if found is None:
            return None
        *added, beyond = (float(shell.integrals.sum()) for shell in found[1])
        return replace(core, domain=found[0], outside=2 * beyond / (1 + sum(added)))

    @cached_property
    def mesh(self) -> Triangulation:
        mesh = self.domain
        if isinstance(mesh, Cut):
            mesh = mesh.mesh(grid_counts(mesh, self.guide, DEGREE, ACCURACY))
        return refine_around(mesh, self.guide, DEGREE, ACCURACY, MOST_CELLS)

    def gibbs(self, tolerance: float, comm: Comm = MPI.COMM_SELF) -> Gibbs:
        """The ranks of `comm` share the work. Alone, each finds the same one to the last bit."""
        assert self.landscape is not None
        cells, mine = self.mesh.geometry, share(len(self.mesh.cells), comm)
        return normalise(self.landscape, cells[mine.start : mine.stop], tolerance, comm)[0]

    def expectation(self, gibbs: Gibbs, formula: Formula, tolerance: float) -> tuple[float, float]:
        """A formula's integral against `gibbs`, and its relative error, even in a far tail."""
        function, cut = Weighted(gibbs, formula), self.domain
        parts = [integrate(function, self.mesh.geometry, RULE_DEGREE + 4, tolerance, MPI.COMM_SELF)]
        if isinstance(cut, Cut) and cut.open.any():
            size = np.abs(parts[0].integrals).sum()
            found = enclose(function, cut, size, tolerance / 10, tolerance)
            if found is None:
                raise InputError(f"{formula.key}: it has no finite integral in the steady state.")
            parts += found[1]
        integrals = np.concatenate([part.integrals for part in parts])
        error = sum(part.errors.sum() for part in parts) / max(np.abs(integrals).sum(), 1e-300)
        return float(integrals.sum()), float(error)
