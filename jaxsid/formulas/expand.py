"""A fitted right-hand side as people read it: a sum of terms, each with its coefficient.

Coefficients are carried as their value followed by their gradient in the parameters, which gives
standard errors by the delta method at no cost in SymPy.
"""

import functools
import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import sympy
from jaxtyping import Float

from .evaluate import derivative, evaluate
from .substitution import substitute

Coefficient = Float[np.ndarray, " 1+parameters"]
Coefficients = dict[sympy.Expr, Coefficient]

# A product that would give more terms than this stays whole.
MAX_EXPANSION = 256
ROUND_OFF = 8 * np.finfo(float).eps


class Summand(NamedTuple):
    """`coefficient · factor`, with numbers in place of any parameter inside the factor."""

    coefficient: float
    factor: sympy.Expr
    # ∂coefficient/∂θ: zero where the structure fixes the coefficient.
    gradient: Float[np.ndarray, " parameters"]
    # The names of the parameters inside the factor.
    inner: tuple[str, ...]


class Expander:
    """Splits expressions into terms, at the given values of the parameters."""

    def __init__(self, parameters: Mapping[str, float]) -> None:
        self.parameters = dict(parameters)
        self.index = {sympy.Symbol(name): i for i, name in enumerate(parameters)}
        self.numbers = {symbol: sympy.Float(parameters[symbol.name]) for symbol in self.index}

    def terms(self, expression: sympy.Expr, multiply_out: bool = True) -> list[Summand]:
        """Multiply out sums, leaving denominators and arguments whole, and collect like terms."""
        parts, inner = [], {}
        for factor, coefficient in self._expand(expression, multiply_out).items():
            inside = [str(symbol) for symbol in factor.free_symbols if symbol in self.index]
            # With numbers in it, SymPy may take a sign or a scale out of the factor.
            scale, factor = self.substitute(factor).as_coeff_Mul() if inside else (1, factor)
            parts.append((factor, float(scale) * coefficient))
            inner[factor] = tuple(sorted({*inside, *inner.get(factor, ())}))
        sums = _collect_like(parts).items()
        return [Summand(float(c[0]), f, c[1:], inner[f]) for f, c in sums if c[0] != 0]

    def substitute(self, expression: Any) -> sympy.Expr:
        """The expression with numbers in place of the parameters."""
        return substitute(expression, self.numbers)

    def _expand(self, node: Any, multiply_out: bool) -> Coefficients:
        if node.is_Add:
            sums = (self._expand(child, multiply_out) for child in node.args)
            return _collect_like(part for each in sums for part in each.items())
        factors = node.args if node.is_Mul else ()
        if not multiply_out:
            return functools.reduce(_multiply, map(self._whole, factors or [node]))
        if node.is_Pow and node.base.is_Add and node.exp.is_Integer and 1 < node.exp <= 8:
            factors = (node.base,) * int(node.exp)
        sums = [self._expand(factor, multiply_out) for factor in factors]
        if sums and math.prod(map(len, sums)) <= MAX_EXPANSION:
            return functools.reduce(_multiply, sums)
        return self._whole(node)

    def _whole(self, node: Any) -> Coefficients:
        if node.free_symbols <= self.index.keys():
            return {sympy.S.One: self._coefficient(node)}
        return {node: self._coefficient(sympy.S.One)}

    def _coefficient(self, node: Any) -> Coefficient:
        coefficient = np.zeros(1 + len(self.index))
        if node.is_Symbol:
            coefficient[[0, 1 + self.index[node]]] = self.parameters[str(node)], 1
        elif symbols := list(node.free_symbols):
            slopes = [derivative(node, symbol) for symbol in symbols]
            places = [0, *(1 + self.index[symbol] for symbol in symbols)]
            values = {symbol: self.parameters[str(symbol)] for symbol in symbols}
            with np.errstate(all="ignore"):
                coefficient[places] = evaluate([node, *slopes], values, np)
        else:
            coefficient[0] = float(node)
        return coefficient


def total(terms: Iterable[Summand]) -> sympy.Expr:
    """The sum of the terms, with whole numbers where the structure fixes them."""
    return sympy.Add(*(_exact_coefficient(term) * term.factor for term in terms))


def _exact_coefficient(term: Summand) -> sympy.Number:
    exact = term.coefficient.is_integer() and not term.gradient.any()
    return sympy.Integer(int(term.coefficient)) if exact else sympy.Float(term.coefficient)


def _multiply(left: Coefficients, right: Coefficients) -> Coefficients:
    return _collect_like(
        (f * g, np.concatenate([a[:1] * b[0], a[0] * b[1:] + b[0] * a[1:]]))
        for f, a in left.items()
        for g, b in right.items()
    )


def _collect_like(parts: Iterable[tuple[sympy.Expr, Coefficient]]) -> Coefficients:
    collected: Coefficients = {}
    for factor, coefficient in parts:
        if factor in collected:
            summed = collected[factor] + coefficient
            # What a structure cancels must not live on as a term of 1e-17.
            coefficient = np.where(np.abs(summed) <= ROUND_OFF * np.abs(coefficient), 0, summed)
        collected[factor] = coefficient
    return collected
