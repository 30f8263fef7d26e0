"""Langevin ensembles. They share only the problem and the mesh with the finite elements."""
