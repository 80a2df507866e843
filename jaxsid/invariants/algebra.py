"""The identity ∇η·f ≡ 0 as one equation for each monomial.

A monomial is a product of powers of atoms: variables, and whatever else cannot be multiplied out,
such as sin(x). Relations between atoms go unseen, which can hide an invariant but never fakes one.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import sympy

from ..formulas.evaluate import derivative

# Pairs of an atom and its power.
Monomial = frozenset[tuple[Any, Any]]
# The coefficient of each monomial.
Sum = dict[Monomial, Any]
Symbols = tuple[sympy.Symbol, ...]

CONSTANT: Monomial = frozenset()
_MAX_PRODUCTS = 5000
# The most monomials that are tried as terms of an invariant.
_MAX_MONOMIALS = 1200

# An antiderivative of each function, with respect to its argument.
_PRIMITIVES: dict[Any, Any] = {
    sympy.sin: sympy.cos,
    sympy.cos: sympy.sin,
    sympy.sinh: sympy.cosh,
    sympy.cosh: sympy.sinh,
    sympy.exp: sympy.exp,
    sympy.sign: sympy.Abs,
    sympy.log: lambda a: a * sympy.log(a),
}


def monomial_product(left: Iterable[tuple[Any, Any]], right: Iterable[tuple[Any, Any]]) -> Monomial:
    """The product of two monomials."""
    powers = dict(left)
    for atom, power in right:
        powers[atom] = powers.get(atom, 0) + power
    return frozenset(item for item in powers.items() if item[1])


def as_product(monomial: Monomial) -> sympy.Expr:
    """The monomial as a formula."""
    exact = ((atom, sympy.nsimplify(p) if 2 * p % 1 == 0 else p) for atom, p in monomial)
    return sympy.Mul(*(atom**power for atom, power in exact))


def degree(monomial: Monomial) -> float:
    """The total degree, in which an atom that is no variable counts one and a half."""
    return sum(abs(power) * (1 if atom.is_Symbol else 1.5) for atom, power in monomial)


def is_polynomial(monomial: Monomial) -> bool:
    """Whether it is a product of whole, positive powers of variables."""
    return all(atom.is_Symbol and power > 0 and power % 1 == 0 for atom, power in monomial)


@functools.lru_cache(maxsize=4096)
def expand(expression: Any, variables: frozenset[sympy.Symbol]) -> Sum:
    """The formula multiplied out, with every other symbol in the coefficients."""
    if not expression.free_symbols & variables:
        return {} if expression.is_zero else {CONSTANT: expression}
    if expression.is_Add:
        parts = (expand(part, variables) for part in expression.args)
        return _collect(item for part in parts for item in part.items())
    base, power = expression.as_base_exp() if expression.is_Pow else (expression, sympy.S.One)
    factors = expression.args if expression.is_Mul else ()
    if base.is_Add and power.is_Integer and power > 1:
        factors = (base,) * int(power)
    sums = [expand(factor, variables) for factor in factors]
    if sums and math.prod(map(len, sums)) <= _MAX_PRODUCTS:
        return functools.reduce(_product, sums)
    atom, power = (base, float(power)) if power.is_Number else (expression, 1)
    return {frozenset({(atom, int(power) if power % 1 == 0 else power)}): sympy.S.One}


def gradient(
    monomial: Monomial, states: Symbols, variables: frozenset[sympy.Symbol]
) -> Iterator[tuple[int, Monomial, Any]]:
    """The terms of the monomial's gradient: the state's index, a monomial and its coefficient."""
    for atom, power in monomial:
        rest = monomial_product(monomial, [(atom, -1)])
        if atom.is_Symbol:
            yield states.index(atom), rest, power
            continue
        for index, state in enumerate(states):
            for inner, coefficient in expand(derivative(atom, state), variables).items():
                yield index, monomial_product(rest, inner), power * coefficient


def basis(
    field: list[Sum], states: Symbols, inputs: frozenset[sympy.Symbol], logs: list[sympy.Expr]
) -> dict[Monomial, int]:
    """The possible terms of an invariant, each with the stage at which it is first tried."""
    variables = frozenset(states)

    def monomials(order: int) -> list[Monomial]:
        if order > 1 and math.comb(len(states) + order, order) > _MAX_MONOMIALS:
            return []
        picks = itertools.combinations_with_replacement(states, order)
        return [monomial_product(CONSTANT, [(state, 1) for state in pick]) for pick in picks]

    own = dict.fromkeys(m for row in field for m in row)
    own = [m for m in own if not any(atom.free_symbols & inputs for atom, _ in m)]
    functions = sorted({item for m in own for item in m if not item[0].is_Symbol}, key=str)
    primitives = [m for function in functions for m in expand(_primitive(*function), variables)]
    # A force times a coordinate that it depends on.
    integrals = [monomial_product(m, [(s, 1)]) for m in own for s in states if s in dict(m)]
    wider = [monomial_product(m, [(state, 1)]) for m in own for state in states]
    factors = monomials(1) + monomials(2)
    products = [monomial_product(m, factor) for m in primitives for factor in factors]
    stages = [
        monomials(1),
        [frozenset({(log, 1)}) for log in logs],
        monomials(2) + primitives,
        monomials(3),
        monomials(4) + integrals + own,
        (wider + products)[:_MAX_MONOMIALS],
    ]
    found: dict[Monomial, int] = {}
    for stage, terms in enumerate(stages):
        for term in terms:
            found.setdefault(term, stage)
    found.pop(CONSTANT, None)
    return found


def _primitive(atom: Any, power: float) -> sympy.Expr:
    if atom.func in _PRIMITIVES and (power == 1 or atom.func is sympy.exp):
        return _PRIMITIVES[atom.func](atom.args[0]) ** power
    return sympy.log(atom) if power == -1 else as_product(frozenset({(atom, power + 1)}))


def _product(left: Sum, right: Sum) -> Sum:
    pairs = itertools.product(left.items(), right.items())
    return _collect((monomial_product(m, n), a * b) for (m, a), (n, b) in pairs)


def _collect(items: Iterable[tuple[Monomial, Any]]) -> Sum:
    total: Sum = {}
    for monomial, coefficient in items:
        total[monomial] = total[monomial] + coefficient if monomial in total else coefficient
    return {monomial: value for monomial, value in total.items() if not value.is_zero}
