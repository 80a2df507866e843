"""The user's knowledge as a fixed part of the field, and the directions left to search."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy

from ..models.directions import damping_directions, skew_directions
from ..models.formula import derivative
from .experiment import MISSING, Experiment, Knowledge
from .terms import Constant, Direction, Vector


@dataclass(frozen=True)
class Structure:
    """Every model is `offset` plus functions times `directions`."""

    states: tuple[sympy.Symbol, ...]
    inputs: tuple[sympy.Symbol, ...]
    offset: Vector
    directions: tuple[Direction, ...]
    # The constants of the offset and of the directions, and then those of candidate terms.
    constants: dict[sympy.Symbol, Constant]
    invariants: tuple[sympy.Expr, ...] = ()
    decreasing: sympy.Expr | None = None

    @property
    def variables(self) -> tuple[sympy.Symbol, ...]:
        """The states, then the inputs."""
        return (*self.states, *self.inputs)

    @property
    def constrained(self) -> bool:
        """Whether the directions keep an invariant or an inequality."""
        return bool(self.invariants) or self.decreasing is not None


def structure_of(experiment: Experiment, knowledge: Knowledge) -> Structure:
    """The models that agree with what the user knows."""
    states, inputs = (tuple(map(sympy.Symbol, names)) for names in (experiment.states, experiment.inputs))
    forms = {**knowledge.equations}
    forms |= {name: sympy.Symbol(velocity) for name, velocity in experiment.velocities.items()}
    rows = [forms.get(name, MISSING) for name in experiment.states]
    free = [index for index, row in enumerate(rows) if row.has(MISSING)]
    offset = [row.xreplace({MISSING: 0}) + sympy.S.Zero for row in rows]
    directions = _directions(states, free, knowledge)
    symbols = set().union(*(row.free_symbols for row in [*offset, *knowledge.invariants]))
    constants = {
        symbol: user_constant(symbol.name, knowledge)
        for symbol in sorted(symbols - {*states, *inputs}, key=str)
    }
    return Structure(
        states, inputs, as_vector(offset), directions, constants, knowledge.invariants, knowledge.decreasing
    )


def user_constant(name: str, knowledge: Knowledge) -> Constant:
    lower, upper = knowledge.bounds.get(name, (-np.inf, np.inf))
    return Constant(knowledge.guesses.get(name, 1.0), lower, upper, name=name)


def as_vector(entries: Any, rows: Any = None) -> Vector:
    """The entries that are not zero, each with its state."""
    pairs = zip(range(len(entries)) if rows is None else rows, entries, strict=True)
    return tuple((row, sympy.S.One * entry) for row, entry in pairs if entry != 0)


def _directions(states: tuple[sympy.Symbol, ...], free: list[int], knowledge: Knowledge) -> tuple[Direction, ...]:
    def gradients(*quantities: sympy.Expr) -> np.ndarray:
        table = [[derivative(quantity, states[row]) for row in free] for quantity in quantities]
        return np.array(table, object).reshape(len(quantities), len(free))

    kept, falling = knowledge.invariants, knowledge.decreasing
    skew = skew_directions(gradients(*kept, *([] if falling is None else [falling])))
    directions = [Direction(as_vector(column, free)) for column in skew.T]
    if falling is not None:
        damping = damping_directions(gradients(falling)[0], gradients(*kept))
        directions += [Direction(as_vector(column, free), damping=True) for column in damping.T]
    return tuple(direction for direction in dict.fromkeys(directions) if direction.vector)
