"""A term of a vector field as formulas: a function times a direction, with any constants inside."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import sympy

from ..formulas.operations import as_expression

# A vector of formulas, as (row, formula) for the entries that are not zero.
Vector = tuple[tuple[int, sympy.Expr], ...]


@dataclass(frozen=True)
class Constant:
    """A number to fit, inside a term or a known form."""

    symbol: sympy.Symbol
    guess: float
    lower: float = -np.inf
    upper: float = np.inf
    # One step may change it by this much, or by half its size. Its prior is as wide.
    reach: float = 0.0
    # What the user calls it.
    name: str | None = None

    def within(self, guess: float) -> float:
        """The guess, or a value well inside the bounds if it lies outside them."""
        lower, upper = self.lower, self.upper
        tries = (guess, -guess, (lower + upper) / 2, lower + abs(guess), upper - abs(guess))
        return next((value for value in tries if lower < value < upper), lower)


@dataclass(frozen=True, eq=False)
class Direction:
    """A vector field that a structure allows, when multiplied by any function."""

    vector: Vector
    # It dissipates, and so must be multiplied by something that is never negative.
    one_sided: bool = False


@dataclass(frozen=True)
class Function:
    """A candidate function with its prior. Prices are −2 log of a probability."""

    formula: sympy.Expr
    price: float = field(compare=False)
    # What it takes for granted, each priced once for a whole model: that x is an angle, say.
    premises: tuple[tuple[str, float], ...] = field(default=(), compare=False)
    constants: tuple[Constant, ...] = field(default=(), compare=False)
    # It costs `orphan_price` more in an equation that holds none of its `divisors`.
    divisors: frozenset[sympy.Expr] = field(default=frozenset(), compare=False)
    orphan_price: float = field(default=0.0, compare=False)
    # The functions that always come with it, at no price.
    implied: frozenset[sympy.Expr] = field(default=frozenset(), compare=False)
    # The formula that a reader would call it, where that is another: x² for (x − 300)².
    alias: sympy.Expr | None = field(default=None, compare=False)

    @property
    def whole_price(self) -> float:
        """What it costs in a model that shares none of its premises."""
        return self.price + sum(price for _, price in self.premises)

    @functools.cached_property
    def form(self) -> sympy.Expr:
        """The function, whatever its constants are called and wherever it is centred."""
        names = {c.symbol: sympy.Symbol(f"constant {i}") for i, c in enumerate(self.constants)}
        return as_expression(self.formula.xreplace(names)) if names else self.alias or self.formula


@dataclass(frozen=True)
class Term:
    """A function times a direction. Two are equal if their formulas are."""

    function: Function
    direction: Direction
    price: float = field(compare=False)

    @functools.cached_property
    def vector(self) -> Vector:
        """The term's entry in each equation."""
        return tuple(
            (row, times(self.function.formula, entry)) for row, entry in self.direction.vector
        )


def forms(terms: Iterable[Term]) -> frozenset[tuple[sympy.Expr, Direction]]:
    """What two models have in common if they are the same model."""
    return frozenset((term.function.form, term.direction) for term in terms)


@functools.lru_cache(maxsize=1 << 16)
def times(left: sympy.Expr, right: sympy.Expr) -> sympy.Expr:
    """The product, which SymPy is slow to make."""
    return left * right


def as_vector(entries: Sequence[sympy.Expr], rows: Iterable[int] | None = None) -> Vector:
    """The entries that are not zero, each with its row."""
    pairs = zip(range(len(entries)) if rows is None else rows, entries, strict=True)
    return tuple((row, sympy.S.One * entry) for row, entry in pairs if entry != 0)


@functools.lru_cache(maxsize=1 << 14)
def never_negative(function: sympy.Expr, positive: frozenset[sympy.Symbol]) -> bool:
    """Whether SymPy can show it, for real symbols of which some are `positive`."""
    signed = {
        s: sympy.Dummy(real=True, positive=s in positive or None) for s in function.free_symbols
    }
    return bool(function.xreplace(signed).is_nonnegative)
