"""Candidate terms, and the compiled field that a choice of them makes."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp
import numpy as np
import sympy
from jaxtyping import Array, Int

from ..models.formula import derivative
from ..models.program import Assembler, Program
from ..solvers.whitening import AbstractField

# A vector of formulas, as (state, formula) for the entries that are not zero.
Vector = tuple[tuple[int, sympy.Expr], ...]

# Numbers of parameters are padded to these, so that few shapes are ever compiled.
_WIDTHS = (15, 63, 159, 399)


@dataclass(frozen=True)
class Constant:
    """A number inside a term or a known form."""

    guess: float
    lower: float = -np.inf
    upper: float = np.inf
    # One step may change it by this much, or by half its size.
    reach: float = 0.0
    price: float = 0.0
    # What the user calls it.
    name: str | None = None


@dataclass(frozen=True)
class Direction:
    """A vector field that a structure allows, when multiplied by any function."""

    vector: Vector
    price: float = 0.0
    # It dissipates, and so must be multiplied by something that is never negative.
    damping: bool = False


@dataclass(frozen=True, eq=False)
class Term:
    """A function times a direction. `make_term` returns one object for each, so `is` compares."""

    function: sympy.Expr
    direction: Direction
    price: float
    vector: Vector = field(repr=False)
    symbols: frozenset[sympy.Symbol] = field(repr=False)


@functools.lru_cache(maxsize=1 << 17)
def make_term(function: Any, price: float, direction: Direction) -> Term:
    """The term, at the price of its function plus that of its direction."""
    vector = tuple((state, function * entry) for state, entry in direction.vector)
    symbols = frozenset().union(*(entry.free_symbols for _, entry in vector))
    return Term(function, direction, price + direction.price, vector, symbols)


def padded_width(count: int, tight: bool = False) -> int:
    """The number of parameters that a model with `count` of them is compiled for.

    `tight` pads less, for work that costs more than a compilation.
    """
    if tight:
        return count | 15
    return next((width for width in _WIDTHS if width >= count), -(-count // 400) * 400)


class ProgramField(AbstractField):
    """A field whose formulas are data. The tables give the register of each entry."""

    program: Program
    # The leading instructions that suffice for `values`.
    value_length: Int[Array, ""]
    values: Int[Array, " dim"]
    jacobian: Int[Array, "dim dim"]
    columns: Int[Array, "dim parameters"]

    def linearise(self, parameters: Array, xs: Array, us: Array) -> tuple[Array, Array, Array]:
        registers = self.program.run(self.program.bind(parameters), jnp.hstack([xs, us]).T)
        values, jacobian, columns = (
            jnp.moveaxis(registers[table], -1, 0)
            for table in (self.values, self.jacobian, self.columns)
        )
        # A root has no slope at zero. Where the value itself is undefined, that still shows.
        jacobian, columns = (jnp.where(jnp.isfinite(each), each, 0) for each in (jacobian, columns))
        return values, jacobian, columns


def assemble(
    states: Sequence[sympy.Symbol],
    inputs: Sequence[sympy.Symbol],
    offset: Vector,
    terms: Sequence[Term],
    constants: Sequence[sympy.Symbol],
    extra: Sequence[Vector] = (),
    numbers: Mapping[sympy.Symbol, float] | None = None,
    tight: bool = False,
) -> ProgramField:
    """offset + Σ θ·term. Its columns are those of the terms, of the constants, then `extra`."""
    dim, count = len(states), len(terms) + len(constants)
    width = padded_width(count + len(extra), tight)
    slots = {symbol: len(terms) + index for index, symbol in enumerate(constants)}
    assembler = Assembler([*states, *inputs], slots, numbers or {})
    parts = [(-1, offset), *enumerate(term.vector for term in terms)]

    def total(symbol: sympy.Symbol | None) -> list[int]:
        registers = [0] * dim
        for parameter, vector in parts:
            for state, entry in vector:
                entry = entry if symbol is None else derivative(entry, symbol)
                registers[state] = assembler.accumulate(registers[state], entry, parameter)
        return registers

    values = total(None)
    value_length = len(assembler)
    jacobian = [total(symbol) for symbol in states]
    columns = np.zeros((dim, width), np.int32)
    for symbol, column in slots.items():
        columns[:, column] = total(symbol)
    for column, vector in [*parts[1:], *enumerate(extra, count)]:
        for state, entry in vector:
            columns[state, column] = assembler.register(entry)
    return ProgramField(
        assembler.program(max(256, 3 * (width + 1))),
        np.int32(value_length),  # type: ignore[arg-type]
        np.array(values, np.int32),  # type: ignore[arg-type]
        np.array(jacobian, np.int32).T,  # type: ignore[arg-type]
        columns,  # type: ignore[arg-type]
    )
