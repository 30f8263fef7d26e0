"""Frames and estimates, as trees for checkpoints and stored results."""

from collections.abc import Sequence

from fpsolve.journal import Tree
from fpsolve.meshing.gibbs import Gibbs
from fpsolve.problem.equation import Equation
from fpsolve.solvers.assessment import Estimate, SteadyEstimate
from fpsolve.solvers.frames import Frame
from fpsolve.spaces.space import Space
from fpsolve.spaces.stored import by_cell, by_node, cell_keys, node_keys


def pack_frame(space: Space, frame: Frame) -> Tree:
    return vars(frame) | {"basis": by_node(space, frame.basis)}


def unpack_frame(space: Space, tree: Tree) -> Frame:
    return Frame(**tree | {"basis": tree["basis"].at(node_keys(space))})


def pack_estimates(estimates: Sequence[Estimate]) -> Tree:
    """Without their space."""
    found = []
    for estimate in estimates:
        tree, space = vars(estimate) | {"cause": str(estimate.cause)}, estimate.space
        del tree["space"]
        tree["frame"] = pack_frame(space, estimate.frame)
        tree["cell_errors"] = by_cell(space, estimate.cell_errors)
        if isinstance(estimate, SteadyEstimate):
            tree["gibbs"] = pack_gibbs(estimate.gibbs)
        found.append(tree)
    return found


def unpack_estimates(space: Space, trees: Tree) -> list[Estimate]:
    found: list[Estimate] = []
    for tree in trees:
        fields = tree | {
            "frame": unpack_frame(space, tree["frame"]),
            "cell_errors": tree["cell_errors"].at(cell_keys(space)),
        }
        if "gibbs" in tree:
            fields["gibbs"] = unpack_gibbs(space.equation, tree["gibbs"])
        found.append((SteadyEstimate if "gibbs" in tree else Estimate)(space, **fields))
    return found


def pack_gibbs(gibbs: Gibbs | None) -> Tree:
    return gibbs and {"log_z": gibbs.log_z, "error": gibbs.error}


def unpack_gibbs(equation: Equation, tree: Tree) -> Gibbs | None:
    return Gibbs(equation.gibbs, **tree) if tree and equation.gibbs else None
