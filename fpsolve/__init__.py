"""Fokker-Planck equations on unstructured meshes, validated by Langevin particles."""
