"""Run by pvpython: print, as JSON, what ParaView finds in a series at some points."""

import json
import sys

from paraview import servermanager, simple
from vtkmodules.util.numpy_support import vtk_to_numpy

with open(sys.argv[1]) as file:
    request = json.load(file)
reader = simple.OpenDataFile(request["series"])
times = reader.TimestepValues
frames = []
for time in [times] if isinstance(times, float) else list(times):
    reader.UpdatePipeline(time)
    grid = servermanager.Fetch(reader)
    frame = {"time": time, "points": grid.GetNumberOfPoints(), "cells": grid.GetNumberOfCells()}
    integrals = simple.IntegrateVariables(Input=reader)
    integrals.UpdatePipeline(time)
    sums = servermanager.Fetch(integrals)
    mass = sums.GetPointData().GetArray("density") or sums.GetCellData().GetArray("density")
    frame["mass"] = mass and mass.GetValue(0)
    for point in request["points"]:
        probe = simple.ProbeLocation(Input=reader, ProbeType="Fixed Radius Point Source")
        probe.ProbeType.Center = [*point, 0.0, 0.0][:3]
        # ParaView searches a curved cell through straight pieces of it, and so misses by a little.
        probe.ComputeTolerance, probe.Tolerance = 0, request["slack"]
        probe.UpdatePipeline(time)
        data = servermanager.Fetch(probe).GetPointData()
        for index in range(data.GetNumberOfArrays()):
            value = vtk_to_numpy(data.GetArray(index))[0].tolist()
            frame.setdefault(data.GetArrayName(index), []).append(value)
        simple.Delete(probe)
    frames.append(frame)
print(json.dumps(frames))
