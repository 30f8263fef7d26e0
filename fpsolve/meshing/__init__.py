"""Meshes as plain arrays: reading, geometry, locating points and integrating formulas."""
