"""Histograms of particles, tested against densities."""
