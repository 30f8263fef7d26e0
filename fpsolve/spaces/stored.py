"""Spaces, and arrays on them, in a form that does not depend on the number of ranks."""

import math
from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np
from mpi4py import MPI

from fpsolve.arrays import Floats
from fpsolve.journal import Keys, Rows, Tree
from fpsolve.meshing.region import Region
from fpsolve.meshing.triangulation import Triangulation
from fpsolve.parallel import Comm
from fpsolve.problem.equation import Equation
from fpsolve.spaces.linear import Method
from fpsolve.spaces.mesh_space import MeshSpace
from fpsolve.spaces.partition import Partition
from fpsolve.spaces.product.factor import Factor
from fpsolve.spaces.product.space import Iteration, ProductSpace
from fpsolve.spaces.space import Space

_cell_keys, _node_keys = WeakKeyDictionary[Space, Keys](), WeakKeyDictionary[Space, Keys]()
_packed = WeakKeyDictionary[Space, Tree]()  # so that a mesh is written once


def by_cell(space: Space, values: np.ndarray) -> Rows:
    return Rows(values, cell_keys(space))


def by_node(space: Space, vectors: Floats) -> Rows:
    """A vector, or one in each row. Collective."""
    return Rows(vectors, node_keys(space), vectors.ndim - 1)


def cell_keys(space: Space) -> Keys:
    """A cell's number in its mesh. On a product, the factors' cells follow one another."""
    if space not in _cell_keys:
        numbers: np.ndarray
        if isinstance(space, ProductSpace):
            pairs = zip(space.first_cells, space.factors, strict=False)
            numbers = space.own([first + f.space.partition.numbers for first, f in pairs])
        else:
            assert isinstance(space, MeshSpace)
            numbers = space.partition.numbers
        _cell_keys[space] = Keys(numbers.astype(np.int64), space.comm.size == 1)
    return _cell_keys[space]


def node_keys(space: Space) -> Keys:
    """The last place of a node in the table of the cells' nodes; on a product, in their order."""
    if space not in _node_keys:
        numbers: np.ndarray
        if isinstance(space, ProductSpace):
            numbers, layout = np.zeros(space.layout.local, np.int64), space.layout
            for n, factor in enumerate(space.factors):
                order: np.ndarray = node_keys(factor.space).numbers.argsort().argsort()
                numbers += layout.lift(n, order * math.prod(layout.shape[n + 1 :]))
        else:
            assert isinstance(space, MeshSpace)
            size = space.element.size
            places = np.add.outer(space.partition.numbers * float(size), np.arange(size))
            numbers = space.numbering.largest(places).astype(np.int64)
        _node_keys[space] = Keys(numbers.ravel(), space.comm.size == 1)
    return _node_keys[space]


def fingerprint(space: Space) -> list[int]:
    """Equal for spaces whose keys mean the same. It passes over a processor's own rounding."""
    if isinstance(space, ProductSpace):
        return [number for factor in space.factors for number in fingerprint(factor.space)]
    assert isinstance(space, MeshSpace)
    partition, (lower, upper) = space.partition, space.bounds
    shifted = (partition.cells.vertices - lower) / (upper - lower) + math.pi
    bits = shifted.astype(np.float32).view(np.uint32).astype(np.uint64)
    weights = np.random.default_rng(0).integers(2**63, size=bits.shape[1:], dtype=np.uint64)
    own = (bits * weights).sum((1, 2)) @ (2 * partition.numbers.astype(np.uint64) + 1)
    extent = np.append(lower / (upper - lower) + math.pi, upper - lower).astype(np.float32)
    cells = space.comm.allreduce(int(own)) % 2**64
    return [space.degree, partition.cell_count, cells, *extent.view(np.uint32).tolist()]


def pack_space(space: Space) -> Tree:
    if space not in _packed:
        if isinstance(space, ProductSpace):
            factors = [pack_space(f.space) | {"axes": list(f.axes)} for f in space.factors]
            _packed[space] = {"factors": factors}
        else:
            assert isinstance(space, MeshSpace)
            _packed[space] = {"degree": space.degree} | _pack_mesh(space)
    return _packed[space]


def unpack_space(tree: Tree, equation: Equation, region: Region, comm: Comm) -> Space:
    """It serves for integrals and point values; how systems were solved on it is not kept."""

    def mesh_space(own: Tree, comm: Comm) -> MeshSpace:
        return MeshSpace(equation, _unpack_mesh(own, comm), own["degree"], Method())

    if "factors" not in tree:
        return mesh_space(tree, comm)
    factors: Sequence[Factor] = [
        Factor(mesh_space(each, MPI.COMM_SELF), each["axes"]) for each in tree["factors"]
    ]
    return ProductSpace(equation, region, factors, Iteration(1e-13, 0.0), comm)


def _pack_mesh(space: MeshSpace) -> Tree:
    """A row for each cell, so that a rank can read any range of them by itself."""
    partition, mesh = space.partition, space.partition.whole
    nodes, outlets = mesh.cells[partition.numbers], {}
    for sink, facets in partition.outlets.items():
        chosen = np.zeros((len(nodes), partition.dim + 1), bool)
        chosen[facets] = True
        outlets[sink] = by_cell(space, chosen)
    return {
        "cells": partition.cell_count,
        "nodes": by_cell(space, nodes),
        "points": by_cell(space, mesh.points[nodes]),
        "glued": None if mesh.twins is None else by_cell(space, mesh.glued[partition.numbers]),
        "outlets": outlets,
    }


def _unpack_mesh(tree: Tree, comm: Comm) -> Partition:
    keys, twins = Keys(np.arange(tree["cells"])), None
    nodes, places = tree["nodes"].at(keys), tree["points"].at(keys)
    points = np.empty((nodes.max() + 1, places.shape[-1]))
    points[nodes] = places
    if tree["glued"] is not None:
        twins = np.arange(len(points))
        twins[nodes[:, : points.shape[1] + 1]] = tree["glued"].at(keys)
    mesh = Triangulation(points, nodes, twins=twins)
    outlets = {sink: rows.at(keys)[mesh.boundary_owners] for sink, rows in tree["outlets"].items()}
    return Partition(mesh, comm, outlets)
