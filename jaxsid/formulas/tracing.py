"""JAX functions as formulas, by running their jaxprs on arrays of SymPy expressions."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import sympy
from jax.extend import core

from ..numerics.errors import DataError
from .operations import FUNCTIONS
from .substitution import stable_exp

# The most operations on single elements. A formula beyond this is of no use to read.
MAX_OPERATIONS = 50_000

# Of a difference, and the value at zero.
_step: Callable[..., Any] = sympy.Heaviside


def _select_case(which: Any, *cases: Any) -> Any:
    # Conditions are held as 0 or 1.
    if which.is_number:
        return cases[int(which)]
    off, on = cases
    return which * on + (1 - which) * off


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{function.__name__.lower(): function for function in FUNCTIONS},
    "add": operator.add,
    "add_any": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "pow": operator.pow,
    "neg": operator.neg,
    "exp": stable_exp,
    "log2": lambda x: sympy.log(x, 2),
    "sqrt": sympy.sqrt,
    "rsqrt": lambda x: 1 / sympy.sqrt(x),
    "cbrt": lambda x: sympy.sign(x) * sympy.cbrt(sympy.Abs(x)),
    "square": lambda x: x**2,
    "one_minus_square": lambda x: 1 - x**2,
    "exp2": lambda x: 2**x,
    "log1p": lambda x: sympy.log(1 + x),
    "expm1": lambda x: sympy.exp(x) - 1,
    "logistic": lambda x: 1 / (1 + stable_exp(-x)),
    "clamp": lambda low, x, high: sympy.Min(sympy.Max(low, x), high),
    "gt": lambda x, y: _step(x - y, 0),
    "ge": lambda x, y: _step(x - y, 1),
    "lt": lambda x, y: _step(y - x, 0),
    "le": lambda x, y: _step(y - x, 1),
    "eq": lambda x, y: 1 - sympy.sign(x - y) ** 2,
    "ne": lambda x, y: sympy.sign(x - y) ** 2,
    "and": operator.mul,
    "or": lambda x, y: x + y - x * y,
    "not": lambda x: 1 - x,
    "select_n": _select_case,
}
_REDUCTIONS = {"sum": operator.add, "prod": operator.mul, "max": sympy.Max, "min": sympy.Min}
# These only move elements. Each gives the positions of the arguments that it moves.
_MOVES = {
    **dict.fromkeys(["broadcast_in_dim", "copy", "reshape", "rev", "squeeze"], slice(None)),
    **dict.fromkeys(["concatenate", "pad", "slice", "split", "transpose"], slice(None)),
    **dict.fromkeys(["stack", "tile", "unstack"], slice(None)),
    "gather": slice(1),
    "dynamic_slice": slice(1),
    "dynamic_update_slice": slice(2),
    "scatter": slice(0, 3, 2),
}


def call(function: Callable[..., Any], *vectors: Any) -> jax.Array:
    """A user's function at a state, with a plain message if JAX cannot trace it."""
    try:
        return jax.numpy.asarray(function(*vectors))
    except DataError:
        raise
    except (TypeError, ValueError, IndexError) as error:
        raise DataError(
            f"a function must be written with jax.numpy, and take one vector of {vectors[0].size} "
            f"values; calling it gave: {error}".splitlines()[0]
        ) from error


def to_expression(function: Callable[..., Any], names: Sequence[str]) -> sympy.Expr:
    """The formula of a scalar function of the state, whose entries are called `names`."""
    formulas = to_expressions(function, names)
    if formulas.size != 1:
        raise DataError(f"the function must return one number, not shape {formulas.shape}")
    return formulas.item()


def to_expressions(function: Callable[..., Any], *names: Sequence[str]) -> np.ndarray:
    """The object array of formulas for a function of one vector for each group of `names`."""
    symbols = [np.array([sympy.Symbol(name) for name in group], object) for group in names]
    with jax.enable_x64(True):
        points = [np.ones(len(group)) for group in names]
        traced = jax.make_jaxpr(functools.partial(call, function))(*points)
        (result,) = _Interpreter().run(traced, symbols)
    real = np.frompyfunc(lambda x: x.replace(sympy.re, lambda part: part), 1, 1)
    return np.asarray(real(_formulas(result)), object)


def _as_number(value: Any) -> Any:
    if isinstance(value, sympy.Basic):
        return value
    # Whole numbers stay exact, so that x**2.0 and 1.0*x print as x**2 and x.
    value = float(value)
    return sympy.Integer(value) if value.is_integer() and abs(value) < 1e9 else sympy.Float(value)


def _formulas(array: np.ndarray) -> np.ndarray:
    return np.asarray(np.frompyfunc(_as_number, 1, 1)(array), object)


class _Interpreter:
    """What depends on the state is an object array; everything else stays numeric."""

    def __init__(self) -> None:
        self.operations = 0

    def run(self, program: Any, arguments: Sequence[np.ndarray]) -> list[np.ndarray]:
        jaxpr = getattr(program, "jaxpr", program)
        constants = map(np.asarray, getattr(program, "consts", ()))
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

        def read(variable: Any) -> np.ndarray:
            literal = isinstance(variable, core.Literal)
            return np.asarray(variable.val, variable.aval.dtype) if literal else values[variable]  # pyright: ignore[reportAttributeAccessIssue]

        for equation in jaxpr.eqns:
            results = self.apply(equation, [read(variable) for variable in equation.invars])
            for variable, result in zip(equation.outvars, results, strict=True):
                dtype = object if _is_formula(result) else variable.aval.dtype
                values[variable] = np.asarray(result, dtype)
        return [read(variable) for variable in jaxpr.outvars]

    def apply(self, equation: Any, arguments: list[np.ndarray]) -> Sequence[Any]:
        name, options = equation.primitive.name, equation.params
        if options.get("name") == "is_empty":
            # A root in a formula is already zero below zero.
            return [np.zeros(equation.outvars[0].aval.shape, bool)]
        inner = options.get("call_jaxpr", options.get("jaxpr"))
        if inner is not None and name != "scan":
            return self.run(inner, arguments)
        if not any(map(_is_formula, arguments)):
            return _bind(equation, arguments)
        if name in _MOVES:
            return _move(equation, arguments)
        self.operations += sum(argument.size for argument in arguments)
        if self.operations > MAX_OPERATIONS:
            raise DataError("the function is too large to write as a formula; use it with `fit`")
        return [_compute(name, options, *map(_formulas, arguments))]


def _is_formula(value: Any) -> bool:
    return isinstance(value, sympy.Basic) or (value.dtype == object and value.size > 0)


def _bind(equation: Any, arguments: list[np.ndarray]) -> Sequence[Any]:
    results = equation.primitive.bind(*arguments, **equation.params)
    return results if equation.primitive.multiple_results else [results]


def _move(equation: Any, arguments: list[np.ndarray]) -> list[np.ndarray]:
    """Apply a structural primitive to the places of the elements, then fetch them."""
    elements = []
    for position in range(len(arguments))[_MOVES[equation.primitive.name]]:
        moved = arguments[position]
        numbers = np.arange(moved.size, dtype=float).reshape(moved.shape)
        arguments[position] = len(elements) + numbers
        elements.extend(_formulas(moved).flat)
    if any(map(_is_formula, arguments)):
        raise DataError("the function indexes by the value of the state, which has no formula")
    places = [np.asarray(result) for result in _bind(equation, arguments)]
    outside = any(np.isnan(place).any() for place in places)
    if equation.primitive.name == "dynamic_slice":
        # JAX would quietly read the nearest element.
        room = np.subtract(arguments[0].shape, equation.params["slice_sizes"])
        outside = np.any(np.clip(arguments[1:], 0, room) != arguments[1:])
    if outside:
        raise DataError("the function indexes past the end of an array; the first state is x[0]")
    return [np.array(elements, object)[place.astype(int)] for place in places]


def _compute(name: str, options: dict[str, Any], *arguments: np.ndarray) -> Any:
    first = arguments[0]
    if name in _ELEMENTWISE:
        return np.frompyfunc(_ELEMENTWISE[name], len(arguments), 1)(*arguments)
    if name == "integer_pow":
        return first ** options["y"]
    floating = name == "convert_element_type" and np.issubdtype(options["new_dtype"], np.floating)
    if floating or name == "stop_gradient":
        return first
    if name.removeprefix("reduce_") in _REDUCTIONS:
        reduce = np.frompyfunc(_REDUCTIONS[name.removeprefix("reduce_")], 2, 1).reduce
        return functools.reduce(reduce, sorted(options["axes"], reverse=True), first)
    if name in ("cumsum", "cumprod") and not options["reverse"]:
        return getattr(np, name)(first, options["axis"])
    if name == "dot_general":
        return _contract(first, arguments[1], *options["dimension_numbers"])
    raise DataError(f"the function uses {name!r}, which has no formula; give it as text instead")


def _contract(left: np.ndarray, right: np.ndarray, summed: Any, batch: Any) -> Any:
    lefts, rights = list(range(left.ndim)), list(range(left.ndim, left.ndim + right.ndim))
    for i, j in zip([*summed[0], *batch[0]], [*summed[1], *batch[1]], strict=True):
        rights[j] = i
    kept = [axis for axis in lefts + rights if (axis in lefts) != (axis in rights)]
    return np.einsum(left, lefts, right, rights, [*batch[0], *kept])
