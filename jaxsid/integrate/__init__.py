"""Simulation on diffrax, and example systems."""

from . import systems as systems
