"""Bayesian models as problems: evidence, generalization and the learning coefficient."""
