"""Dictionaries: the scalar functions φ_m(x, u) that a structure multiplies into its directions."""

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import sympy
from jaxtyping import Array, Float

from ..data.arrays import as_floats
from ..formulas.evaluate import evaluate
from ..formulas.tracing import call, to_expressions
from ..numerics.errors import DataError
from .equations import as_formula

# In units of chi-squared. Solvers add the part that grows with the number of samples.
PRICE_PER_DEGREE = 1.5

# None stands for the default names.
StateNames = Sequence[str] | None


class AbstractDictionary(eqx.Module):
    """Terms of the states `names` and the inputs `inputs`."""

    names: eqx.AbstractVar[tuple[str, ...]]
    inputs: eqx.AbstractVar[tuple[str, ...]]

    @abc.abstractmethod
    def terms(self, variables: Float[Array, " dim+inputs"]) -> Float[Array, " terms"]:
        """Every term, at the states followed by the inputs."""

    @property
    @abc.abstractmethod
    def prices(self) -> Float[np.ndarray, " terms"]:
        """What each term costs for its complexity."""

    def __call__(self, x: Any, u: Any = None) -> Float[Array, " terms"]:
        variables = _vector("x", x, self.names)
        if self.inputs:
            variables = jnp.concatenate([variables, _vector("u", u, self.inputs)])
        return self.terms(variables)

    @property
    def dim(self) -> int:
        """The number of states."""
        return len(self.names)

    @property
    def size(self) -> int:
        """The number of terms."""
        return len(self.prices)

    @property
    def expressions(self) -> tuple[sympy.Expr, ...]:
        """The formula of each term. Raises `DataError` if one has none."""
        return tuple(to_expressions(self.terms, self.names + self.inputs))

    @property
    def labels(self) -> tuple[str, ...]:
        """A short text for each term."""
        return tuple(map(str, self.expressions))


class Formula(eqx.Module):
    """A scalar function of a vector, given as text or as a SymPy expression.

    Variables with the default names x, y, z may also be written x0, x1, x2.
    """

    expression: sympy.Expr = eqx.field(static=True)
    variables: tuple[str, ...] = eqx.field(static=True)

    def __init__(self, formula: str | sympy.Expr, variables: Sequence[str]) -> None:
        self.variables = tuple(variables)
        aliases = {
            sympy.Symbol(f"x{i}"): sympy.Symbol(name)
            for i, name in enumerate("xyz")
            if self.variables[: i + 1] == tuple("xyz"[: i + 1]) and f"x{i}" not in variables
        }
        known = (*self.variables, *map(str, aliases))
        self.expression = as_formula(formula, known).xreplace(aliases)

    def __call__(self, x: Any) -> Float[Array, ""]:
        values = dict(zip(map(sympy.Symbol, self.variables), x, strict=True))
        return evaluate([self.expression], values)[0]


class Dictionary(AbstractDictionary):
    """Terms given as formulas, as JAX functions, or as whole dictionaries.

    `Dictionary([Polynomial(2, 1), "x/(K + x)", lambda x: jnp.sin(x[1])], constants={"K": 0.5})`

    A function takes one vector, the states followed by the inputs, and returns a number. The
    `constants`, and the arrays of an equinox Module, are leaves: gradients reach them, and `fit`
    holds them fixed.
    """

    entries: tuple[Any, ...]
    constants: dict[str, Float[Array, ""]]
    names: tuple[str, ...] = eqx.field(static=True)
    inputs: tuple[str, ...] = eqx.field(static=True)

    def __init__(
        self,
        terms: Sequence[str | sympy.Expr | Callable[..., Any]],
        dim: int | None = None,
        *,
        names: StateNames = None,
        inputs: int | Sequence[str] = (),
        constants: Mapping[str, Any] | None = None,
    ) -> None:
        if isinstance(terms, str) or not terms:
            raise DataError("give the terms as a list, such as ['x', 'sin(y)']")
        whole = [term for term in terms if isinstance(term, AbstractDictionary)]
        if whole and dim is None and names is None:
            names, inputs = whole[0].names, inputs or whole[0].inputs
        self.names, self.inputs = variable_names(dim, names, inputs)
        if any(part.dim != self.dim or len(part.inputs) > len(self.inputs) for part in whole):
            raise DataError("dictionaries that are joined must have the same states and inputs")
        self.constants = {name: as_floats(name, value) for name, value in (constants or {}).items()}
        known = (*self.names, *self.inputs, *self.constants)
        if len(set(known)) < len(known):
            raise DataError("a constant has the name of a state or an input; rename it")
        self.entries = tuple(as_function(term, known) for term in terms)

    def terms(self, variables: Float[Array, " dim+inputs"]) -> Float[Array, " terms"]:
        return jnp.concatenate([self._entry(entry, variables) for entry in self.entries])

    def _entry(self, entry: Any, variables: Array) -> Array:
        if isinstance(entry, AbstractDictionary):
            return entry(variables[: self.dim], variables[self.dim :][: len(entry.inputs)])
        if isinstance(entry, Formula):
            constants = [self.constants[name] for name in entry.variables[variables.size :]]
            return entry([*variables, *constants])[None]
        return scalar(entry, variables)[None]

    @property
    def prices(self) -> Float[np.ndarray, " terms"]:
        return np.hstack([self._prices(entry) for entry in self.entries])

    def _prices(self, entry: Any) -> Float[np.ndarray, " terms"] | float:
        if isinstance(entry, AbstractDictionary):
            return entry.prices
        variables = {sympy.Symbol(name) for name in self.names + self.inputs}
        degree = _degree(entry.expression, variables) if isinstance(entry, Formula) else 2
        return PRICE_PER_DEGREE * degree

    @property
    def labels(self) -> tuple[str, ...]:
        labels = []
        for entry in self.entries:
            if isinstance(entry, AbstractDictionary):
                labels.extend(entry.labels)
            elif isinstance(entry, Formula):
                labels.append(str(entry.expression))
            else:
                function = getattr(entry, "func", entry)
                labels.append(getattr(function, "__name__", type(function).__name__))
        return tuple(labels)


def variable_names(
    dim: int | None, names: StateNames, inputs: int | Sequence[str]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The names of the states and inputs: by default x, y, z or x0, x1, …, and u or u0, u1, …"""
    if names is None:
        if not isinstance(dim, int | np.integer) or dim < 1:
            raise DataError(f"give the number of states as dim, or their names; dim is {dim!r}")
        names = "xyz"[:dim] if dim <= 3 else [f"x{i}" for i in range(dim)]
    elif dim not in (None, len(names)):
        raise DataError(f"dim is {dim}, and there are {len(names)} names")
    if isinstance(inputs, int):
        inputs = ["u"] if inputs == 1 else [f"u{i}" for i in range(inputs)]
    if len({*names, *inputs}) < len(names) + len(inputs):
        raise DataError("every state and input needs a name of its own")
    return tuple(names), tuple(inputs)


def as_function(given: Any, names: Sequence[str]) -> Any:
    """A formula or a function as a pytree, in which a plain function is static."""
    if isinstance(given, sympy.Expr) or not callable(given):
        return Formula(given, names)
    return jax.tree_util.Partial(given) if jax.tree_util.all_leaves([given]) else given


def scalar(function: Any, x: Array) -> Float[Array, ""]:
    """`function(x)`, which must be one number."""
    value = call(function, x)
    if value.size != 1:
        raise DataError(f"each function must return one number, and one has shape {value.shape}")
    return value.reshape(()).astype(jnp.result_type(value, x))


def _vector(role: str, values: Any, names: tuple[str, ...]) -> Array:
    vector = None if values is None else jnp.atleast_1d(as_floats(role, values))
    if vector is None or vector.shape != (len(names),):
        found = "is missing" if vector is None else f"has shape {vector.shape}"
        raise DataError(f"{role} {found}; the dictionary needs one value for each of {names}")
    return vector


def _degree(expression: Any, variables: set[sympy.Symbol]) -> float:
    """The degree of a monomial. Any other function counts one more than what it is applied to."""
    if not expression.free_symbols & variables:
        return 0
    if expression.is_Symbol:
        return 1
    inner = sum(_degree(part, variables) for part in expression.args)
    if expression.is_Pow and expression.exp.is_Integer and expression.exp > 0:
        return inner * int(expression.exp)
    return inner if expression.is_Add or expression.is_Mul else inner + 1
