"""A sound triangulation from a mesh file."""

from collections import defaultdict
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
from mpi4py import MPI

from fpsolve.arrays import Bools, Floats, Ints
from fpsolve.errors import InputError, place
from fpsolve.exchange import Directory
from fpsolve.meshing.cells import determinant, facet_corners, subdivision
from fpsolve.meshing.formats import load
from fpsolve.meshing.sharing import from_rows
from fpsolve.meshing.split import Block, split
from fpsolve.meshing.triangulation import Triangulation, number_rows
from fpsolve.meshing.xdmf import read_heavy
from fpsolve.parallel import Comm, on_root, share

GMSH_HINT = "Gmsh saves only what is in physical groups, so put the domain in one."


def read_mesh(path: Path, comm: Comm = MPI.COMM_SELF) -> Triangulation:
    """The file's cells of the highest dimension, as simplices, with their groups.

    Each rank checks a part of the mesh, and gets the whole.
    """
    try:
        heavy = read_heavy(path, comm)
        mesh = on_root(comm, lambda: _assemble(*load(path, heavy)))
        mine = share(len(mesh.cells), comm)
        nodes = mesh.cells[mine.start : mine.stop]
        part = from_rows(comm, nodes, mesh.points[nodes])
        _check_cells(part)
        _check_facets(part)
    except InputError as error:
        raise InputError(f"{path.name}: {error}") from None
    return mesh


def _assemble(points: Floats, blocks: list[Block]) -> Triangulation:
    blocks = [block for block in blocks if len(block.nodes)]
    dim = max((block.dim for block in blocks), default=0)
    if dim == 0:
        raise InputError(f"it has no cells. Mesh the geometry before saving. {GMSH_HINT}")
    if any(block.nodes.min() < 0 or block.nodes.max() >= len(points) for block in blocks):
        raise InputError("a cell refers to a node that the file lacks. Export the mesh again.")
    domain = _distinct([block for block in blocks if block.dim == dim])
    points, cells, parents = split(_flatten(points, domain), domain)

    used = np.bincount(cells.ravel(), minlength=len(points)) > 0
    numbers = np.where(used, used.cumsum() - 1, -1)
    mesh = Triangulation(points[used], numbers[cells])
    facets = [block for block in blocks if block.dim == dim - 1]
    return replace(
        mesh,
        facet_groups=_facet_groups(mesh, facets, numbers),
        cell_groups=_cell_groups(domain, parents),
    )


def _distinct(blocks: list[Block]) -> list[Block]:
    """One block of each kind, in which a cell that was listed twice has the groups of both."""
    kinds = defaultdict(list)
    for block in blocks:
        kinds[block.shape, block.nodes.shape[1]].append(block)
    merged = []
    for alike in kinds.values():
        whole = replace(alike[0], nodes=np.vstack([block.nodes for block in alike]))
        numbers = number_rows(np.sort(whole.vertices))
        first = np.unique(numbers, return_index=True)[1]
        kept = np.sort(first)
        rows = np.searchsorted(kept, first)[numbers]
        groups = {name: rows[members] for name, members in _members(alike).items()}
        merged.append(replace(whole, nodes=whole.nodes[kept], groups=groups))
    return merged


def _members(blocks: list[Block]) -> dict[str, Ints]:
    """The rows of each group that has any, counted through all the blocks."""
    parts, start = defaultdict(list), 0
    for block in blocks:
        for name, rows in block.groups.items():
            if len(rows):
                parts[name].append(start + rows)
        start += len(block.nodes)
    return {name: np.concatenate(rows) for name, rows in parts.items()}


def _flatten(points: Floats, domain: list[Block]) -> Floats:
    """The points without the trailing coordinates, which must be constant in the domain."""
    dim, used = domain[0].dim, np.zeros(len(points), bool)
    for block in domain:
        used[block.nodes] = True
    x = points[used]
    if not np.isfinite(x).all():
        raise InputError("a node has a coordinate that is not finite. Export the mesh again.")
    if x.shape[1] < dim:
        raise InputError(f"its {dim}D cells have {x.shape[1]}D nodes. Export the mesh again.")
    extent = np.ptp(x, axis=0)
    rounding = 1e-7 * extent.max() + 1e-14 * np.abs(x).max()  # some formats hold single precision
    if (extent[dim:] <= rounding).all():
        return points[:, :dim]
    x = x - x.mean(0)
    across = np.linalg.svd(x, full_matrices=False)[2][dim:]
    thing, home = ("line", "the x axis") if dim == 1 else ("surface", "the plane z = 0")
    if (np.abs(x @ across.T) <= 10 * rounding).all():
        raise InputError(f"the mesh is a flat {thing} not parallel to {home}. Rotate it there.")
    raise InputError(
        f"the mesh is a {thing} curved in {2 if extent[2:].sum() <= rounding else 3}D, which is "
        f"not supported. If it bounds the domain, mesh the inside too. {GMSH_HINT}"
    )


def _cell_groups(domain: list[Block], parents: Ints) -> dict[str, Ints]:
    return {
        name: np.flatnonzero(np.isin(parents, rows, kind="table"))
        for name, rows in _members(domain).items()
    }


def _facet_groups(mesh: Triangulation, blocks: list[Block], numbers: Ints) -> dict[str, Ints]:
    """The groups' members that are facets of the mesh. `numbers` renumbers the file's nodes."""
    dim, parts = mesh.dim, defaultdict(list)
    for block in blocks:
        # Of the four triangles in a quadrilateral, the two on the mesh's diagonal will remain.
        local = list(combinations(range(block.size), dim))
        for name, rows in block.groups.items():
            parts[name].append(numbers[block.nodes[rows][:, local]].reshape(-1, dim))
    if not parts:
        return {}
    listed = [np.unique(np.sort(np.vstack(part)), axis=0) for part in parts.values()]
    wanted = np.vstack(listed)
    # Few cells touch a group, and sorting the facets of all would take most of the time.
    vertices = mesh.cells[:, : dim + 1]
    near = vertices[np.isin(vertices, wanted).sum(1) >= dim]
    facets = np.sort(near[:, list(combinations(range(dim + 1), dim))]).reshape(-1, dim)
    keys = number_rows(np.vstack([wanted, facets]))
    real = np.isin(keys[: len(wanted)], keys[len(wanted) :])
    masks = np.split(real, np.cumsum([len(rows) for rows in listed])[:-1])
    return {
        name: rows[mask]
        for name, rows, mask in zip(parts, listed, masks, strict=True)
        if mask.any()
    }


def _refuse(mesh: Triangulation, bad: Bools, message: str) -> None:
    centres = np.vstack(mesh.comm.allgather(mesh.geometry.vertices[bad][:1].mean(1)))
    if len(centres):
        raise InputError(message.format(place(centres[0])))


def _check_cells(mesh: Triangulation) -> None:
    cells = mesh.geometry
    # Each axis is measured by the cell's own extent, so that neither units nor stretching matter.
    extent = np.abs(cells.spans).max(1)
    with np.errstate(all="ignore"):
        volumes = determinant(cells.spans / extent[:, None])
        rounding = 1e-14 * (np.abs(cells.vertices).max(1) / extent).sum(1)
    flat = ~(np.abs(volumes) > rounding)
    _refuse(mesh, flat, "the cell at {} has zero volume. Remove it, or mesh again.")

    samples = np.unique(subdivision(mesh.dim, 4).reshape(-1, mesh.dim), axis=0)
    curved, folded = np.flatnonzero(cells.curved), np.zeros(len(cells), bool)
    for rows in np.array_split(curved, 1 + len(curved) // 4096):
        jacobians = cells[rows].jacobians(samples) / extent[rows, None, :, None]
        # Zero is allowed: a cell may have a straight angle on a smooth wall.
        folded[rows] = (determinant(jacobians) / volumes[rows, None] < -1e-9).any(1)
    _refuse(
        mesh,
        folded,
        "the curved cell at {} folds over. Mesh finer there, or set Gmsh's Mesh.HighOrderOptimize.",
    )


def _check_facets(mesh: Triangulation) -> None:
    facets = np.sort(mesh.glued[:, facet_corners(mesh.dim)]).reshape(-1, mesh.dim)
    copies = Directory(mesh.comm, *facets.T)

    def sums(values: Floats) -> Floats:
        return copies.combine(values.ravel(), np.add).reshape(values.shape)

    crowded = (sums(np.ones(mesh.glued.shape)) > 2).any(1)
    _refuse(mesh, crowded, "more than two cells share a facet near {}. Mesh each region only once.")
    # With its vertices in ascending order, a cell lies on alternate sides of successive facets.
    vertices = mesh.cells[:, : mesh.dim + 1]
    ranks = (vertices[:, :, None] > vertices[:, None]).sum(2)
    swaps = sum(ranks[:, i] > ranks[:, j] for i, j in combinations(range(mesh.dim + 1), 2))
    signs = np.sign(determinant(mesh.geometry.spans)) * (1 - 2 * (swaps % 2))
    overlapping = (np.abs(sums(signs[:, None] * (1 - 2 * (ranks % 2)))) == 2).any(1)
    _refuse(mesh, overlapping, "cells overlap or are twisted near {}. Untangle or mesh again.")
