"""The user's knowledge as a fixed part of the field, and the directions left to search."""

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import sympy

from ..models.directions import damping_directions, skew_directions
from ..models.formula import derivative
from ..numerics.errors import DataError
from .experiment import MISSING, Experiment, Knowledge
from .terms import Constant, Direction, Vector

MAX_DIRECTIONS = 1000
# What a damping direction costs for mixing two others.
_MIXED_PRICE = 3.0


@dataclass(frozen=True, eq=False)
class Structure:
    """Every model is `offset` plus functions times `directions`."""

    states: tuple[sympy.Symbol, ...]
    inputs: tuple[sympy.Symbol, ...]
    offset: Vector
    directions: tuple[Direction, ...]
    # The constants of the offset and of the directions, and later those of candidate terms.
    constants: dict[sympy.Symbol, Constant]
    invariants: tuple[sympy.Expr, ...] = ()
    decreasing: sympy.Expr | None = None

    @property
    def variables(self) -> tuple[sympy.Symbol, ...]:
        """The states, then the inputs."""
        return (*self.states, *self.inputs)

    @property
    def quantities(self) -> tuple[sympy.Expr, ...]:
        """The invariants, then the quantity that never rises."""
        return self.invariants if self.decreasing is None else (*self.invariants, self.decreasing)

    @property
    def constrained(self) -> bool:
        """Whether the directions keep an invariant or an inequality."""
        return bool(self.quantities)

    @functools.cached_property
    def positive(self) -> frozenset[Any]:
        """The states whose logarithm the quantities take, such as a temperature."""
        logs = (log.args[0] for quantity in self.quantities for log in quantity.atoms(sympy.log))
        return frozenset(logs).intersection(self.states)

    @functools.cached_property
    def phases(self) -> frozenset[Any]:
        """The constants of the offset for which a whole turn changes nothing."""
        entries = sympy.Tuple(*(entry for _, entry in self.offset))
        inside = entries.free_symbols.intersection(self.constants)
        return frozenset(s for s in inside if entries.xreplace({s: s + 2 * sympy.pi}) == entries)


def structure_of(experiment: Experiment, knowledge: Knowledge) -> Structure:
    """The models that agree with what the user knows."""
    states, inputs = (
        tuple(map(sympy.Symbol, names)) for names in (experiment.states, experiment.inputs)
    )
    forms = knowledge.equations | {x: sympy.Symbol(v) for x, v in experiment.velocities.items()}
    rows: list[Any] = [forms.get(name, MISSING) for name in experiment.states]
    free = [index for index, row in enumerate(rows) if row.has(MISSING)]
    # `...` may be multiplied by something, as in x*(a - ...).
    factors = {index: derivative(rows[index], MISSING) for index in free}
    if any(factor.has(MISSING) for factor in factors.values()):
        raise DataError(
            "'...' may be added or multiplied, but not stand inside a function or power"
        )
    offset = [sympy.S.One * row.xreplace({MISSING: sympy.S.Zero}) for row in rows]
    structure = Structure(states, inputs, (), (), {}, knowledge.invariants, knowledge.decreasing)
    formulas = [*offset, *factors.values(), *structure.quantities]
    for symbol in sorted(
        set().union(*(f.free_symbols for f in formulas)) - {*states, *inputs}, key=str
    ):
        structure.constants[symbol] = user_constant(symbol.name, knowledge)
    if structure.constrained:
        offset, directions = _completed(structure, offset, free), _directions(structure, free)
    else:
        directions = tuple(Direction(((index, factors[index]),)) for index in free)
    return replace(structure, offset=as_vector(offset), directions=directions)


def user_constant(name: str, knowledge: Knowledge) -> Constant:
    """A constant that the user named, with any guess and bounds."""
    lower, upper = knowledge.bounds.get(name, (-np.inf, np.inf))
    return Constant(knowledge.guesses.get(name, 1.0), lower, upper, name=name)


def as_vector(entries: Sequence[Any], rows: Iterable[int] | None = None) -> Vector:
    """The entries that are not zero, each with its state."""
    pairs = zip(range(len(entries)) if rows is None else rows, entries, strict=True)
    return tuple((row, sympy.S.One * entry) for row, entry in pairs if entry != 0)


def _gradients(structure: Structure, rows: Sequence[int]) -> np.ndarray:
    table = [[derivative(q, structure.states[row]) for row in rows] for q in structure.quantities]
    return np.array(table, object).reshape(len(table), len(rows))


def _directions(structure: Structure, free: list[int]) -> tuple[Direction, ...]:
    """Fields in the `free` states that keep the invariants and never raise the other quantity."""
    gradients, falls = _gradients(structure, free), structure.decreasing is not None
    kept = gradients[: len(structure.invariants)]
    # An invariant of the other states alone constrains nothing here.
    kept = kept[[any(entry != 0 for entry in row) for row in kept]]
    together = np.vstack([kept, gradients[-1:]]) if falls else kept
    pure = math.comb(len(free), len(kept) + 1)
    if math.comb(len(free), len(together) + 1) + falls * pure**2 > MAX_DIRECTIONS:
        raise DataError(
            f"{len(free)} states with {len(together)} constraints can be coupled in more than "
            f"{MAX_DIRECTIONS} ways, which is the limit; "
            "give some of the equations, or fewer constraints"
        )
    if not pure:
        return ()
    directions = [Direction(as_vector(column, free)) for column in skew_directions(together).T]
    if falls:
        directions += [
            Direction(as_vector(column, free), _MIXED_PRICE * (index >= pure), damping=True)
            for index, column in enumerate(damping_directions(gradients[-1], kept).T)
        ]
    distinct = {(direction.vector, direction.damping): direction for direction in directions[::-1]}
    return tuple(direction for direction in distinct.values() if direction.vector)[::-1]


def _completed(structure: Structure, offset: list[Any], free: list[int]) -> list[Any]:
    """The known part of the field, plus whatever the `free` states must do to make up for it."""
    everywhere = _gradients(structure, range(len(offset)))
    leaks = [sympy.expand(sum(row * offset)) for row in everywhere]
    if structure.decreasing is not None:
        parts = sympy.Add.make_args(leaks[-1])
        leaks[-1] = sympy.Add(*(part for part in parts if not _keep_from_rising(structure, part)))
    leaks = [sympy.S.Zero if leak == 0 else sympy.cancel(leak) for leak in leaks]
    if not any(leaks):
        return offset
    gradients = _gradients(structure, free)
    active = [index for index, row in enumerate(gradients) if any(row) or leaks[index]]
    matrix, target = (
        sympy.Matrix(gradients[active]) if free else None,
        -sympy.Matrix([leaks[i] for i in active]),
    )
    if matrix is None or matrix.rank() < len(active):
        quantity = next(q for q, leak in zip(structure.quantities, leaks, strict=True) if leak)
        raise DataError(
            f"the given equations do not by themselves keep {quantity} from changing as stated; "
            "correct them, share their constants with it, or add '+ ...' to them"
        )
    return [
        entry + extra
        for entry, extra in zip(
            offset, _spread(matrix, target, free, len(offset), structure), strict=True
        )
    ]


def _spread(matrix: Any, target: Any, free: list[int], dim: int, structure: Structure) -> list[Any]:
    """A solution of matrix · extra = target, without a pole if division can find one."""
    if matrix.rows == 1:
        divisors = {row: entry for row, entry in zip(free, matrix, strict=True) if entry != 0}
        extra, rest = dict.fromkeys(divisors, sympy.S.Zero), sympy.S.Zero
        for part in sympy.Add.make_args(sympy.expand(target[0])):
            quotients = {row: sympy.cancel(part / entry) for row, entry in divisors.items()}
            new_poles = {row: sympy.denom(q * sympy.denom(part)) for row, q in quotients.items()}
            smooth = [row for row, pole in new_poles.items() if not pole.has(*structure.states)]
            if smooth:
                extra[smooth[0]] += quotients[smooth[0]]
            else:
                rest += part
        target = sympy.Matrix([rest])
    else:
        extra = {}
    if any(target):
        least = matrix.T * (matrix * matrix.T).LUsolve(target)
        extra = {
            row: extra.get(row, 0) + sympy.cancel(entry)
            for row, entry in zip(free, least, strict=True)
        }
    return [extra.get(row, sympy.S.Zero) for row in range(dim)]


def _keep_from_rising(structure: Structure, part: Any) -> bool:
    """Whether this term of dV/dt is never positive, once the sign of one constant is bounded."""
    factor, shape = part.as_independent(*structure.variables, as_Add=False)
    number, constant = factor.as_coeff_Mul()
    if not never_negative(shape, structure.positive):
        return False
    if never_negative(
        constant, frozenset(s for s, c in structure.constants.items() if c.lower >= 0)
    ):
        return number <= 0
    if constant not in structure.constants:
        return False
    old = structure.constants[constant]
    lower, upper = (max(old.lower, 0), old.upper) if number < 0 else (old.lower, min(old.upper, 0))
    if lower < upper:
        structure.constants[constant] = replace(old, lower=lower, upper=upper)
    return lower < upper


@functools.lru_cache(maxsize=1 << 14)
def never_negative(function: Any, positive: frozenset[sympy.Symbol]) -> bool:
    """Whether SymPy can show it, for real symbols of which some are `positive`."""
    signed = {
        s: sympy.Dummy(real=True, positive=s in positive or None) for s in function.free_symbols
    }
    return bool(function.xreplace(signed).is_nonnegative)
