"""For `test_many_ranks.py`: `mpirun -n 7 python on_many_ranks.py FOLDER` leaves results there.

Four of the ranks and one alone work side by side, and then all seven: one launch saves the imports.
"""

import pickle
import sys
import time
import traceback
from pathlib import Path

import h5py
import numpy as np
from helpers import ABSORBS, BARE, MESHES
from mpi4py import MPI

import fpsolve as fp
from fpsolve.meshing.basins import deep_wells
from fpsolve.meshing.box import mesh_box
from fpsolve.meshing.read import read_mesh
from fpsolve.meshing.refinement import fit
from fpsolve.meshing.sharing import balanced, from_rows, spread
from fpsolve.particles.start import plain_uniforms
from fpsolve.problem.formula import Formula
from fpsolve.solvers.marking import refine_to_goal
from fpsolve.solvers.preparation import Preparation
from fpsolve.spaces import size
from fpsolve.spaces.linear import TWO_LEVELS, Method
from fpsolve.spaces.product.hexahedra import Hexahedra
from fpsolve.tasks.resampling import space_sampler
from fpsolve.tasks.setting import Setting
from fpsolve.tasks.solve import evolve, steady_state

FOLDER = Path(sys.argv[1])


def whole(mesh):
    """All that defines a mesh, in the order of its cells."""
    cell, opposite = mesh.boundary_owners
    walls = np.column_stack([mesh.cell_numbers[cell], opposite])
    rows = [mesh.point_numbers[mesh.cells], mesh.glued, mesh.points[mesh.cells], walls]
    rows += [walls[np.sort(mesh.on_boundary(facets))] for facets in mesh.facet_groups.values()]
    rows += [mesh.cell_numbers[cells] for cells in mesh.cell_groups.values()]
    return [np.concatenate(mesh.comm.allgather(each)) for each in rows]


def meshes(comm):
    unit, found = np.array([[0.0, 1.0]] * 3), {}
    for name, mesh in {
        "interval": mesh_box(unit[:1], [2], comm),
        "torus": mesh_box(unit[:2], [3, 4], comm, [0, 1]),
        "slab": mesh_box(unit, [3, 1, 2], comm, [0]),
        "shell": spread(read_mesh(MESHES / "shell.msh", comm), comm),
    }.items():
        names = "xyz"[: mesh.dim]
        for goal in (0.3, 0.5)[: 1 + (mesh.dim < 3)]:
            shares = np.exp(-9 * np.abs(mesh.geometry.centres() - 0.4).sum(1))
            mesh = balanced(refine_to_goal(mesh, shares, np.eye(mesh.dim), 1, goal, 1e5))
        seams = Formula.parse(f"abs(cos(2*pi*x) + {names[-1]}^2 - 0.4)", names, {}, "").seams
        mesh = balanced(fit(mesh, seams)[0])
        heights = np.cos(6 * np.pi * mesh.points + 0.1).sum(1)
        wells = deep_wells(mesh, heights, mesh.points[:, 0] < -0.9, 0.2)
        found[name] = [*whole(mesh), wells, mesh.pieces]
        assert len(mesh.cells) <= mesh.cell_count / comm.size + 1
    bump = {"drift": "0.1*exp(-((x - 0.1331)/1e-4)^2)", "diffusion": "0.01 + 100*x^8"}
    setting = Setting.of(fp.Problem(domain=fp.Box([(0, 1)]), **bump), comm)
    preparation, line = Preparation(setting.equation, setting.region), mesh_box(unit[:1], [8], comm)
    found["narrow drift, uneven D"] = whole(preparation.expose(line, np.eye(1), 3, 1e-3, 100))
    line = mesh_box(unit[:1], [20], comm)
    nodes = line.point_numbers[line.cells] + line.cell_numbers[:, None] // 8
    return found | {"pieces": from_rows(comm, nodes, line.points[line.cells]).pieces}


def answers(comm):
    found, loose = {}, {"tolerance": 3e-2, "comm": comm}
    window = {"window": {"where": "y > 0.99 and abs(x - 0.5) < 0.2", "reinject": [0.5, 0.3]}}
    problem = fp.Problem(
        drift=["1", "sign(0.4 - y)"],
        diffusion=0.5,
        domain=fp.Box([(0, 1), (0, 1)], periodic=["x"]),
        boundary={"window": ABSORBS | window["window"]},
    )
    steady = steady_state(problem, **loose)
    drawn = space_sampler(steady.space, steady.vector)(np.arange(2000), plain_uniforms())
    assert np.abs(drawn.mean(0) - steady.mean).max() < 0.03
    found["periodic, fitted"] = [steady.unknowns, *steady.mean, steady.flux["window"], *drawn[-1]]

    ring = {"domain": fp.Mesh(MESHES / "annulus.msh"), "boundary": {"inner": ABSORBS}}
    problem = fp.Problem(energy="x", diffusion=1, initial=fp.Point(0.7, 0), **ring)
    (density,) = evolve(problem, [0.01], **loose)
    found["curved, adaptive"] = [density.unknowns, density.mass, *density.mean]

    wells = {"energy": "(x^2 - 1)^2 + y^2", "diffusion": 0.05, "domain": fp.Box([(-2, 2), (-1, 1)])}
    paths = fp.committor(fp.Problem(**wells), "x < -0.8", "x > 0.8", probes=[[0.05, 0]], **loose)
    found["rare"] = [paths.rate_ab, *paths.probes]

    square = {"domain": fp.Box([(0, 1)] * 2), "boundary": {"x_max": ABSORBS}, "diffusion": 1}
    problem = fp.Problem(energy="x", initial=fp.Point(0.2, 0.5), **square)
    passage = fp.first_passage(problem, probes=[[0.5, 0.5]], cells=1, degree=6, comm=comm, **BARE)
    assert passage.space.partition.cell_count == 2
    found["two cells"] = [passage.mean_time]
    cube = fp.Problem(energy="x*y + z", diffusion=1, domain=fp.Box([(0, 1)] * 3), initial="1 + x")
    chosen, size.choose_method = size.choose_method, lambda *_: Method((TWO_LEVELS,))
    steady = steady_state(cube, cells=1, degree=4, comm=comm, **BARE)
    found["two levels"], size.choose_method = [*steady.mean, steady.gibbs_distance], chosen

    (density,) = evolve(cube, [0.1], cells=[5, 2, 2], degree=3, comm=comm, **BARE)
    grid = Hexahedra(density.space)
    values, slopes = grid.values_and_slopes(density.vector)
    found["hexahedra"] = comm.allreduce(np.column_stack([values, slopes])[grid.cells].sum((0, 1)))
    for cells in (1, [3, 1, 2]):
        function = evolve(cube, [0.1], cells=cells, degree=2, comm=comm, **BARE)[0].function
        nodes = function.function_space.tabulate_dof_coordinates()
        owned = function.function_space.dofmap.index_map.size_local
        moments = comm.allreduce(function.x.array[:owned] @ nodes[:owned])
        found["hexahedra"] = [*found["hexahedra"], *moments]
    return found


def files(comm):
    found, rows, read = {}, [], h5py.Dataset.__getitem__

    def counted(dataset, chosen):
        rows.append(len(array := read(dataset, chosen)))
        return array

    h5py.Dataset.__getitem__ = counted
    for path in sorted(FOLDER.glob("*.xdmf")):
        rows.clear()
        try:
            mesh = read_mesh(path, comm)
            found[path.stem] = [mesh.points, mesh.cells, *mesh.cell_groups.values()]
            found[f"{path.stem} rows"] = comm.allgather(sum(rows))
        except fp.InputError as error:
            found[path.stem] = comm.allgather(str(error))
    h5py.Dataset.__getitem__ = read
    return found


def run(comm):
    found = {"meshes": meshes(comm), "answers": answers(comm), "files": files(comm)}
    if comm.rank == 0:
        (FOLDER / f"{comm.size}.pickle").write_bytes(pickle.dumps(found))


def abort(*failure):
    traceback.print_exception(*failure)
    world.Abort(1)


world, sys.excepthook = MPI.COMM_WORLD, abort
group = world.Split([0, 0, 0, 0, 1, MPI.UNDEFINED, MPI.UNDEFINED][world.rank])
if group != MPI.COMM_NULL:
    run(group)
finished = world.Ibarrier()
while not finished.Test():
    time.sleep(0.05)
run(world)
