"""Transient and steady solves on a space, and the estimate of their error."""
