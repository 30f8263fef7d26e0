"""A product of meshes, whose operators are applied one factor at a time and never formed."""
