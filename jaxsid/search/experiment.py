"""What the search is given: checked measurements, and what the user knows of the system."""

from dataclasses import dataclass, field

import numpy as np
import sympy
from jaxtyping import Float

# Stands in a known form where the user wrote `...`.
MISSING = sympy.Symbol("...")


@dataclass(frozen=True)
class Run:
    """One record, at rising times. NaN marks a state that was not measured; inputs are finite."""

    ts: Float[np.ndarray, " samples"]
    xs: Float[np.ndarray, "samples states"]
    us: Float[np.ndarray, "samples inputs"]


@dataclass(frozen=True)
class Experiment:
    """Runs of one first-order system. Hidden states and velocities are columns of NaN."""

    runs: tuple[Run, ...]
    states: tuple[str, ...]
    inputs: tuple[str, ...] = ()
    # Each position's velocity, in a second-order system.
    velocities: dict[str, str] = field(default_factory=dict)
    # Inputs keep their value until the next sample, in place of a cubic through the samples.
    hold: bool = False


@dataclass(frozen=True)
class Knowledge:
    """The user's physics, in plain SymPy symbols. A symbol that is no variable is a constant."""

    invariants: tuple[sympy.Expr, ...] = ()
    decreasing: sympy.Expr | None = None
    # Keyed by the state whose first derivative is given: for a second-order system, the velocity.
    equations: dict[str, sympy.Expr] = field(default_factory=dict)
    guesses: dict[str, float] = field(default_factory=dict)
    bounds: dict[str, tuple[float, float]] = field(default_factory=dict)
    # Known values at the first time of every run.
    start: dict[str, float] = field(default_factory=dict)
    degree: int | None = None
    terms: tuple[sympy.Expr, ...] = ()
