# ParaView has its own Python and VTK, so it lives apart from fpsolve.
name: fpsolve-paraview
channels:
  - conda-forge
  - nodefaults
dependencies:
  - paraview>=5.11
