"""Each task's results as a tree, and back. With `spaces/stored.py` this is the stored format."""

from functools import cache
from typing import Any

import numpy as np

from fpsolve.journal import Tree
from fpsolve.output.results import Event, Frame, KeptExits, Particles, Results
from fpsolve.solvers.assessment import SteadyEstimate
from fpsolve.solvers.rare import Answer
from fpsolve.solvers.stored import pack_estimates, pack_gibbs, unpack_estimates, unpack_gibbs
from fpsolve.spaces.field import Scaled
from fpsolve.spaces.histogram import Binned, Subcells
from fpsolve.spaces.mesh_space import MeshSpace
from fpsolve.spaces.product.field import ProductField
from fpsolve.spaces.product.space import ProductSpace
from fpsolve.spaces.space import Space
from fpsolve.spaces.stored import by_cell, by_node, cell_keys, node_keys, pack_space, unpack_space
from fpsolve.tasks.density import Density, SteadyState
from fpsolve.tasks.ensemble import Run
from fpsolve.tasks.events import Committor, Passage, Spectrum
from fpsolve.tasks.marginals import Marginals
from fpsolve.tasks.pictures import AnyPicture, Picture
from fpsolve.tasks.setting import Setting
from fpsolve.tasks.validate import Histogram
from fpsolve.validation.chi_square import Test


def pack(results: Results, task: str) -> Tree:
    """Collective."""
    kind, _, of = task.partition(" ")
    if task == "particles passage":
        assert results.exits
        return vars(results.exits) | _fields(results.exits, "run", "test")
    if kind == "particles":
        return [
            pack_particles(frame.particles) | {"time": frame.time}
            for frame in results.frames_of(of)
        ]
    if task in results.events:
        return _pack_event(results.events[task])
    return _pack_densities(results.frames_of(task))


def restore(results: Results, task: str, tree: Tree, setting: Setting) -> None:
    """Collective. The particles come after the densities that they were compared with."""
    kind, _, of = task.partition(" ")
    if task == "particles passage":
        test = tree["test"] and Test(**tree["test"])
        results.exits = KeptExits(**tree | {"run": Run(**tree["run"]), "test": test})
    elif kind == "particles":
        if not results.frames_of(of):  # they ran alone
            alone = [Frame(each["time"]) for each in tree]
            if of == "transient":
                results.transient = alone
            else:
                results.steady = alone[0]
        frames = results.frames_of(of)
        for frame, kept in zip(frames, unpack_particles(tree, frames), strict=True):
            frame.particles = kept
    elif task == "transient":
        results.transient = _unpack_densities(tree, setting)
    elif task == "steady":
        (results.steady,) = _unpack_densities(tree, setting)
    else:
        results.events[task] = _unpack_event(task, tree, setting)


def _pack_densities(frames: list[Frame]) -> Tree:
    groups: dict[Space, list[Density]] = {}  # of successive times
    for frame in frames:
        assert frame.density
        groups.setdefault(frame.density.space, []).append(frame.density)
    return {
        "times": [frame.time for frame in frames],
        "pictures": [_pack_picture(frame.picture) for frame in frames],
        "gibbs": pack_gibbs(next(iter(groups.values()))[0].gibbs()),
        "groups": [
            {"space": pack_space(space), "estimates": pack_estimates([d.estimate for d in own])}
            for space, own in groups.items()
        ],
    }


def _unpack_densities(tree: Tree, setting: Setting) -> list[Frame]:
    gibbs = unpack_gibbs(setting.equation, tree["gibbs"])
    frames: list[Frame] = []
    for group in tree["groups"]:
        for estimate in unpack_estimates(_space(group["space"], setting), group["estimates"]):
            time, picture = tree["times"][len(frames)], tree["pictures"][len(frames)]
            density: Density
            if isinstance(estimate, SteadyEstimate):
                density = SteadyState(setting, estimate)
            else:
                density = Density(setting, estimate, time, lambda: gibbs)
            frames.append(Frame(time, density, _unpack_picture(picture)))
    return frames


def pack_particles(kept: Particles | None) -> Tree:
    assert kept
    tree = vars(kept) | _fields(kept, "run") | {"picture": _pack_picture(kept.picture)}
    if kept.histogram:
        binned = [
            {"about": subcells.about}
            | {
                name: by_cell(subcells.space, values.reshape(-1, subcells.per_cell))
                for name, values in (("chances", chances), ("shares", shares))
            }
            for subcells, chances, shares in kept.histogram.binned
        ]
        tree["histogram"] = {"binned": binned, "test": vars(kept.histogram.test)}
    return tree


def unpack_particles(trees: Tree, frames: list[Frame]) -> list[Particles]:
    """For the first of these frames."""
    subcells_of = cache(Subcells)

    def histogram(tree: Tree, space: Space) -> Histogram:
        spaces = [f.space for f in space.factors] if isinstance(space, ProductSpace) else [space]
        binned = [
            Binned(
                subcells_of(own, each["about"]),
                *(each[name].at(cell_keys(own)).ravel() for name in ("chances", "shares")),
            )
            for own, each in zip(spaces, tree["binned"], strict=True)
        ]
        return Histogram(binned, Test(**tree["test"]))

    return [
        Particles(
            Run(**tree["run"]),
            tree["record"],
            tree["sample"],
            histogram(tree["histogram"], frame.density.space) if frame.density else None,
            _unpack_picture(tree["picture"]),
        )
        for tree, frame in zip(trees, frames, strict=False)
    ]


def _pack_event(event: Event) -> Tree:
    answer, space = event.found.answer, event.found.space

    def field(each: Scaled | ProductField) -> Tree:
        if isinstance(each, ProductField):
            return {"vector": by_node(space, each.vector), "through": each.through}
        logs = by_cell(space, np.broadcast_to(each.logs, len(each.nodal)).astype(float))
        return {"nodal": by_cell(space, each.nodal), "logs": logs, "tilted": bool(each.tilted)}

    return {
        "space": pack_space(space),
        "answer": {name: getattr(answer, name) for name in ("numbers", "extras", "error", "cause")},
        "fields": {name: field(each) for name, each in answer.fields.items()},
        "probes": event.found.points,
        "pictures": {name: _pack_picture(each) for name, each in event.pictures.items()},
    }


def _unpack_event(task: str, tree: Tree, setting: Setting) -> Event:
    space = _space(tree["space"], setting, once_through=task == "passage")

    def field(each: Tree) -> Scaled | ProductField:
        if isinstance(space, ProductSpace):
            return ProductField(space, each["vector"].at(node_keys(space)), each["through"])
        assert isinstance(space, MeshSpace)
        nodal, logs = (each[name].at(cell_keys(space)) for name in ("nodal", "logs"))
        return Scaled(space, nodal, logs, each["tilted"])

    fields = {name: field(each) for name, each in tree["fields"].items()}
    answer = Answer(space, fields=fields, shares=np.empty(0), densities=[], **tree["answer"])
    kind = {"spectrum": Spectrum, "passage": Passage, "committor": Committor}[task]
    pictures = {name: Picture(**each) for name, each in tree["pictures"].items()}
    return Event(kind(setting, answer, tree["probes"]), pictures)


def _space(tree: Tree, setting: Setting, once_through: bool = False) -> Space:
    equation = setting.equation.once_through() if once_through else setting.equation
    return unpack_space(tree, equation, setting.region, setting.comm)


def _pack_picture(picture: AnyPicture | None) -> Tree:
    return picture and vars(picture)


def _unpack_picture(tree: Tree) -> AnyPicture | None:
    return tree and (Marginals if "grids" in tree else Picture)(**tree)


def _fields(holder: Any, *names: str) -> Tree:
    return {name: (own := getattr(holder, name)) and vars(own) for name in names}
