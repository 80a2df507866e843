"""The value and the derivative of a formula."""

import functools
import operator
from collections.abc import Iterable, Mapping
from types import ModuleType
from typing import Any

import jax.numpy as jnp
import sympy

from ..numerics.errors import DataError
from .operations import FUNCTIONS, REWRITES, as_expression, is_root, operation, real_form


def evaluate(
    expressions: Iterable[Any], values: Mapping[sympy.Symbol, Any], xp: ModuleType = jnp
) -> list[Any]:
    """Each expression at `values`, as floating arrays of their common shape, in numpy or JAX."""
    arrays = [xp.asarray(value) for value in values.values()]
    dtype = xp.result_type(*arrays, 0.0)
    shape = xp.broadcast_shapes(*(array.shape for array in arrays))
    known = {symbol: array.astype(dtype) for symbol, array in zip(values, arrays, strict=True)}

    def walk(node: Any) -> Any:
        if node not in known:
            known[node] = compute(node)
        return known[node]

    def compute(node: Any) -> Any:
        if node.is_number:
            return float(node)
        if node.is_Symbol:
            raise DataError(f"the formula needs a value for {node.name!r}")
        if node.is_Pow and not is_root(node):
            return walk(node.base) ** int(node.exp)
        if node.func in REWRITES:
            return walk(real_form(node))
        parts = [walk(part) for part in node.args]
        if node.is_Add or node.is_Mul:
            return functools.reduce(operator.add if node.is_Add else operator.mul, parts)
        if not node.is_Pow and node.func not in FUNCTIONS:
            raise DataError(f"the function {node.func.__name__} cannot be used in a formula")
        function = operation(FUNCTIONS.get(node.func, "power"), xp)
        return function(*parts) if len(parts) == 1 else functools.reduce(function, parts)

    results = (walk(as_expression(expression)) for expression in expressions)
    return [xp.broadcast_to(xp.asarray(result, dtype), shape) for result in results]


@functools.lru_cache(maxsize=1 << 16)
def derivative(expression: Any, symbol: sympy.Symbol) -> Any:
    """∂expression/∂symbol, with every symbol real and every step flat.

    SymPy's own `diff` takes plain symbols for complex ones, and leaves re, im and DiracDelta.
    """
    if expression == symbol:
        return sympy.S.One
    if symbol not in expression.free_symbols or expression.func in (sympy.sign, sympy.Heaviside):
        return sympy.S.Zero
    if expression.func in REWRITES:
        return derivative(real_form(expression), symbol)
    parts = expression.args
    terms = []
    for index, part in enumerate(parts):
        inner = derivative(part, symbol)
        if inner == 0:
            continue
        if expression.is_Add:
            outer = []
        elif expression.is_Mul:
            outer = [*parts[:index], *parts[index + 1 :]]
        elif expression.is_Pow:
            base, power = parts
            outer = [expression, sympy.log(base)] if index else [power, base ** (power - 1)]
        else:
            outer = [expression.fdiff(index + 1)]
        terms.append(sympy.Mul(*outer, inner))
    return sympy.Add(*terms)
