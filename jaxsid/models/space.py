"""The models that agree with what the user knows: a fixed part, and directions left to search."""

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import jax.numpy as jnp
import numpy as np
import sympy
from jaxtyping import Array

from ..data.experiment import Experiment
from ..formulas.evaluate import derivative, evaluate
from ..formulas.operations import symbols_in
from ..formulas.tracing import to_expression, to_expressions
from ..numerics.errors import DataError
from .conservative import Conservative
from .dissipative import Dissipative, Metriplectic
from .polynomial import Polynomial
from .structure import AbstractStructure
from .terms import Constant, Direction, Vector, as_vector, never_negative

# Stands in a known form where the user wrote `...`.
MISSING = sympy.Symbol("...")
MAX_DIRECTIONS = 1000


@dataclass(frozen=True)
class Knowledge:
    """The user's physics, in plain SymPy symbols. A symbol that is no variable is a constant."""

    structure: AbstractStructure | None = None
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

    def constant(self, symbol: sympy.Symbol) -> Constant:
        """A constant that the user named, with any guess and bounds."""
        lower, upper = self.bounds.get(symbol.name, (-np.inf, np.inf))
        return Constant(symbol, self.guesses.get(symbol.name, 1.0), lower, upper, name=symbol.name)


@dataclass(frozen=True, eq=False)
class ModelSpace:
    """Every model is `offset` plus functions times `directions`."""

    states: tuple[sympy.Symbol, ...]
    inputs: tuple[sympy.Symbol, ...]
    offset: Vector
    directions: tuple[Direction, ...]
    # Those of the offset, the directions and the quantities.
    constants: dict[sympy.Symbol, Constant]
    # What every model conserves, and what it never raises.
    invariants: tuple[sympy.Expr, ...] = ()
    decreasing: sympy.Expr | None = None
    # What the offset costs, if a search chose it.
    price: float = 0.0

    @property
    def variables(self) -> tuple[sympy.Symbol, ...]:
        """The states, then the inputs."""
        return (*self.states, *self.inputs)

    @property
    def quantities(self) -> tuple[sympy.Expr, ...]:
        """The invariants, then the quantity that never rises."""
        return self.invariants if self.decreasing is None else (*self.invariants, self.decreasing)

    @functools.cached_property
    def positive(self) -> frozenset[sympy.Symbol]:
        """The states whose logarithm the quantities take, such as a temperature."""
        logs = sympy.Tuple(*self.quantities).atoms(sympy.log)
        return frozenset(x for x in self.states if sympy.log(x) in logs)

    @functools.cached_property
    def phases(self) -> frozenset[sympy.Symbol]:
        """The constants of the offset for which a whole turn changes nothing."""
        entries = sympy.Tuple(*(entry for _, entry in self.offset))
        inside = filter(entries.has, self.constants)
        return frozenset(s for s in inside if entries.xreplace({s: s + 2 * sympy.pi}) == entries)


def space_of(experiment: Experiment, knowledge: Knowledge) -> ModelSpace:
    """The models that agree with what the user knows."""
    states = tuple(map(sympy.Symbol, experiment.states))
    inputs = tuple(map(sympy.Symbol, experiment.inputs))
    if (structure := knowledge.structure) is not None:
        names, falling = experiment.states, structure.decreasing
        table = to_expressions(structure.directions, names)
        directions = _distinct(table, structure.one_sided, range(len(states)))
        invariants = tuple(to_expressions(structure.conserved, names))
        decreasing = falling and to_expression(falling, names)
        return ModelSpace(states, inputs, (), directions, {}, invariants, decreasing)
    forms = knowledge.equations | {x: sympy.Symbol(v) for x, v in experiment.velocities.items()}
    rows = [forms.get(name, MISSING) for name in experiment.states]
    free = [index for index, row in enumerate(rows) if row.has(MISSING)]
    # `...` may be multiplied by something, as in x*(a - ...).
    factors = {index: derivative(rows[index], MISSING) for index in free}
    if any(factor.has(MISSING) for factor in factors.values()):
        raise DataError(
            "'...' may be added or multiplied, but not stand inside a function or power"
        )
    offset = [sympy.S.One * row.xreplace({MISSING: sympy.S.Zero}) for row in rows]
    space = ModelSpace(states, inputs, (), (), {}, knowledge.invariants, knowledge.decreasing)
    symbols = symbols_in(*offset, *factors.values(), *space.quantities)
    space.constants.update((s, knowledge.constant(s)) for s in symbols if s not in space.variables)
    if space.quantities:
        offset, directions = _completed(space, offset, free), _directions(space, free)
    else:
        directions = tuple(Direction(((index, factors[index]),)) for index in free)
    return replace(space, offset=as_vector(offset), directions=directions)


def _directions(space: ModelSpace, free: list[int]) -> tuple[Direction, ...]:
    """Those of the structure that keeps the space's quantities, in the `free` states alone."""
    moving = [space.states[row] for row in free]
    # An invariant of the other states alone constrains nothing here.
    kept, falls = [q for q in space.invariants if q.has(*moving)], space.decreasing is not None
    pure = math.comb(len(free), len(kept) + 1)
    if math.comb(len(free), len(kept) + falls + 1) + falls * pure**2 > MAX_DIRECTIONS:
        raise DataError(
            f"{len(free)} states with {len(kept) + falls} constraints can be coupled in more than "
            f"{MAX_DIRECTIONS} ways, which is the limit; "
            "give some of the equations, or fewer constraints"
        )
    if not pure:
        return ()
    others, one_sided = [s for s in (*space.states, *space.constants) if s not in moving], []

    def directions(x: Array, rest: Array) -> Array:
        def function(quantity: sympy.Expr) -> functools.partial:
            return functools.partial(_value, quantity, [*moving, *others], rest)

        invariants, dictionary = [*map(function, kept)], Polynomial(len(free), 0)
        if space.decreasing is None:
            structure = Conservative(invariants, dictionary)
        elif not kept:
            structure = Dissipative(function(space.decreasing), dictionary)
        else:
            structure = Metriplectic(invariants, function(-space.decreasing), dictionary)
        one_sided.extend(structure.one_sided)
        return structure.directions(x)

    table = to_expressions(directions, *([s.name for s in group] for group in (moving, others)))
    return _distinct(table, one_sided, free)


def _value(quantity: sympy.Expr, symbols: Sequence[sympy.Symbol], rest: Array, x: Array) -> Array:
    return evaluate([quantity], dict(zip(symbols, [*x, *rest], strict=True)), jnp)[0]


def _distinct(
    table: np.ndarray, one_sided: Iterable[bool], rows: Sequence[int]
) -> tuple[Direction, ...]:
    vectors = (as_vector(column, rows) for column in table.T)
    pairs = zip(vectors, map(bool, one_sided), strict=True)
    return tuple(Direction(*pair) for pair in dict.fromkeys(pairs) if pair[0])


def _gradients(space: ModelSpace, rows: Sequence[int]) -> np.ndarray:
    table = [[derivative(q, space.states[row]) for row in rows] for q in space.quantities]
    return np.array(table, object).reshape(len(table), len(rows))


def _completed(space: ModelSpace, offset: list[sympy.Expr], free: list[int]) -> list[sympy.Expr]:
    """The known part of the field, plus whatever the `free` states must do to make up for it."""
    everywhere = _gradients(space, range(len(offset)))
    leaks = [sympy.expand(sum(row * offset)) for row in everywhere]
    if space.decreasing is not None:
        parts = sympy.Add.make_args(leaks[-1])
        leaks[-1] = sympy.Add(*(part for part in parts if not _keep_from_rising(space, part)))
    leaks = [sympy.S.Zero if leak == 0 else sympy.cancel(leak) for leak in leaks]
    if not any(leaks):
        return offset
    gradients = _gradients(space, free)
    active = [index for index, row in enumerate(gradients) if any(row) or leaks[index]]
    matrix = sympy.Matrix(gradients[active]) if free else None
    target = -sympy.Matrix([leaks[i] for i in active])
    if matrix is None or matrix.rank() < len(active):
        quantity = next(q for q, leak in zip(space.quantities, leaks, strict=True) if leak)
        raise DataError(
            f"the given equations do not by themselves keep {quantity} from changing as stated; "
            "correct them, share their constants with it, or add '+ ...' to them"
        )
    extra = _spread(matrix, target, free, space)
    return [entry + extra.get(row, 0) for row, entry in enumerate(offset)]


def _spread(
    matrix: sympy.Matrix, target: sympy.Matrix, free: list[int], space: ModelSpace
) -> dict[int, sympy.Expr]:
    """A solution of matrix · extra = target, by row, without a pole if division can find one."""
    extra: dict[int, sympy.Expr] = dict.fromkeys(free, sympy.S.Zero)
    if matrix.rows == 1:
        rest = sympy.S.Zero
        divisors = {row: d for row, d in zip(free, matrix.flat(), strict=True) if d != 0}
        for part in sympy.Add.make_args(sympy.expand(target[0])):
            quotients = {row: sympy.cancel(part / entry) for row, entry in divisors.items()}
            new_poles = {row: sympy.denom(q * sympy.denom(part)) for row, q in quotients.items()}
            smooth = [row for row, pole in new_poles.items() if not pole.has(*space.states)]
            if smooth:
                extra[smooth[0]] += quotients[smooth[0]]
            else:
                rest += part
        target = sympy.Matrix([rest])
    if any(target.flat()):
        least = matrix.T * (matrix * matrix.T).LUsolve(target)
        for row, entry in zip(free, least, strict=True):
            extra[row] += sympy.cancel(entry)
    return extra


def _keep_from_rising(space: ModelSpace, part: sympy.Expr) -> bool:
    """Whether this term of dV/dt is never positive, once the sign of one constant is bounded."""
    factor, shape = part.as_independent(*space.variables, as_Add=False)
    number, constant = factor.as_coeff_Mul()
    if not never_negative(shape, space.positive):
        return False
    if never_negative(constant, frozenset(s for s, c in space.constants.items() if c.lower >= 0)):
        return number <= 0
    if not isinstance(constant, sympy.Symbol) or constant not in space.constants:
        return False
    old = space.constants[constant]
    lower, upper = (max(old.lower, 0), old.upper) if number < 0 else (old.lower, min(old.upper, 0))
    if lower < upper:
        space.constants[constant] = replace(old, lower=lower, upper=upper)
    return lower < upper
