"""Stored results and checkpoints."""
