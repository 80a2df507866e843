"""Simulation on diffrax, and example systems."""
