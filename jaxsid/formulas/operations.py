"""The operations that a formula may use, and what each computes in NumPy or JAX.

A root, which is any power whose exponent is not whole, takes a base below zero as zero. Noise and
a solver's trial steps carry a level that has run out to just below zero, and it must rest there.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import sympy
from jaxtyping import Array, Bool, Float

# The name of each function in numpy and jax.numpy.
FUNCTIONS: dict[type[sympy.Basic], str] = {
    sympy.sin: "sin",
    sympy.cos: "cos",
    sympy.tan: "tan",
    sympy.asin: "arcsin",
    sympy.acos: "arccos",
    sympy.atan: "arctan",
    sympy.atan2: "arctan2",
    sympy.sinh: "sinh",
    sympy.cosh: "cosh",
    sympy.tanh: "tanh",
    sympy.asinh: "arcsinh",
    sympy.acosh: "arccosh",
    sympy.atanh: "arctanh",
    sympy.exp: "exp",
    sympy.log: "log",
    sympy.Abs: "abs",
    sympy.sign: "sign",
    sympy.Heaviside: "heaviside",
    sympy.Min: "minimum",
    sympy.Max: "maximum",
}
# What a user may write, or SymPy may produce, in terms of `FUNCTIONS`.
REWRITES: dict[Any, Callable[..., Any]] = {
    sympy.cot: lambda x: sympy.cos(x) / sympy.sin(x),
    sympy.sec: lambda x: 1 / sympy.cos(x),
    sympy.csc: lambda x: 1 / sympy.sin(x),
    sympy.coth: lambda x: 1 / sympy.tanh(x),
    sympy.sech: lambda x: 1 / sympy.cosh(x),
    sympy.re: lambda x: x,
    sympy.im: lambda _: sympy.S.Zero,
}
BINARY = ("multiply", "divide", "power", "minimum", "maximum", "heaviside", "arctan2")
OPERATIONS = tuple(dict.fromkeys([*BINARY, "sqrt", *FUNCTIONS.values()]))

Operand = Float[Array, "*points"] | float


def operation(name: str, xp: ModuleType = jnp) -> Callable[..., Float[Array, "*points"]]:
    """The function that computes one of `OPERATIONS`, in `numpy` or `jax.numpy`."""
    if name not in ("power", "sqrt"):
        return getattr(xp, name)

    def power(base: Operand, exponent: Operand = 0.5) -> Float[Array, "*points"]:
        empty = (_is_empty_call if xp is jnp else is_empty)(base, exponent)
        # The infinite slope at zero must not be computed: masking it afterwards would leave NaN.
        base = xp.where(empty, 1, base)
        value = xp.sqrt(base) if name == "sqrt" else base**exponent
        return xp.where(empty, xp.where(xp.less(exponent, 0), xp.inf, 0), value)

    return power


def is_empty(base: Operand, exponent: Operand) -> Bool[Array, "*points"] | bool:
    """Where a root has run out."""
    return (base <= 0) & (exponent % 1 != 0)


# As a call with a name, it can be left out when a function is traced into a formula.
_is_empty_call = jax.jit(is_empty)


def is_root(node: sympy.Basic) -> bool:
    """Whether the node is a power whose exponent is not known to be whole."""
    return isinstance(node, sympy.Pow) and not (node.exp.is_Number and float(node.exp).is_integer())


def with_clipped_roots(expression: sympy.Expr) -> sympy.Expr:
    """The expression with Max(base, 0) under each root, so that SymPy gives it the same meaning."""

    def clipped(root: sympy.Pow) -> sympy.Expr:
        return root if root.base.is_extended_nonnegative else sympy.Max(root.base, 0) ** root.exp

    return expression.replace(is_root, clipped)  # pyright: ignore[reportReturnType]


def real_form(expression: Any) -> sympy.Expr:
    """The same real function, written with `FUNCTIONS` alone."""
    return expression.replace(
        lambda node: node.func in REWRITES, lambda node: REWRITES[node.func](*node.args)
    )


def as_expression(value: Any) -> Any:
    """Object arrays of formulas may also hold plain numbers."""
    return value if isinstance(value, sympy.Basic) else sympy.S.One * value


def symbols_in(*expressions: sympy.Expr) -> list[sympy.Symbol]:
    """The symbols of some formulas, in the order of their names."""
    return sorted(sympy.Tuple(*expressions).atoms(sympy.Symbol), key=str)
