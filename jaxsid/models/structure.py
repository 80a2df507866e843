"""Fields of the form Σ coefficients[m, p] φ_m(x) d_p(x)."""

import abc
from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import sympy
from jaxtyping import Array, Bool, Float

from ..data.arrays import as_floats
from ..formulas.operations import with_clipped_roots
from ..formulas.tracing import to_expression, to_expressions
from ..numerics.errors import DataError
from ..numerics.least_squares import matmul
from .base import AbstractModel, Prior
from .dictionary import AbstractDictionary, StateNames
from .equations import Equations

MAX_COEFFICIENTS = 10_000_000


class AbstractStructure(AbstractModel):
    """The terms φ_m of a dictionary, times the direction fields d_p of a structure.

    A one-sided direction is multiplied by φ_m², and its coefficients count as zero where they are
    negative, so that it never acts in reverse.
    """

    dictionary: AbstractDictionary
    coefficients: Float[Array, "terms directions"]

    @abc.abstractmethod
    def directions(self, x: Float[Array, " dim"]) -> Float[Array, "dim directions"]:
        """The fields d_p."""

    @property
    def one_sided(self) -> Bool[np.ndarray, " directions"]:
        """Which directions may only be added."""
        return np.zeros(self.coefficients.shape[-1], bool)

    @property
    def decreasing(self) -> Callable[[Array], Array] | None:
        """The quantity that the field never raises, if there is one."""
        return None

    def __call__(self, x: Any, u: Any = None) -> Float[Array, " dim"]:
        x = as_floats("x", x)
        # Unlike `maximum`, this passes on the whole gradient at zero, where training starts.
        clamped = jnp.where(self.one_sided & (self.coefficients < 0), 0, self.coefficients)
        if self.one_sided.any():
            return self._combine(x, jnp.sum(self._factors(x, u) * clamped, axis=0))
        # Over many points, a product of matrices is several times as fast as that sum.
        return self._combine(x, matmul(self.dictionary(x, u), clamped))

    def _combine(self, x: Array, strengths: Array) -> Array:
        return matmul(self.directions(x), strengths)

    def _factors(self, x: Array, u: Any) -> Float[Array, "terms directions"]:
        terms = self.dictionary(x, u)[:, None]
        return jnp.where(self.one_sided, terms**2, terms) if self.one_sided.any() else terms

    def columns(self, x: Any, u: Any = None) -> Float[Array, "dim parameters"]:
        x = as_floats("x", x)
        return (self._factors(x, u) * self.directions(x)[:, None, :]).reshape(x.size, -1)

    @property
    def parameters(self) -> Float[Array, " parameters"]:
        return self.coefficients.reshape(*self.coefficients.shape[:-2], -1)

    def with_parameters(self, parameters: Any) -> Self:
        coefficients = jnp.reshape(jnp.asarray(parameters), self.coefficients.shape)
        return eqx.tree_at(lambda model: model.coefficients, self, coefficients)

    @property
    def linear(self) -> bool:
        return True

    def prior(self) -> Prior:
        one_sided = np.tile(self.one_sided, self.dictionary.size)
        prices = np.repeat(self.dictionary.prices, self.one_sided.size) * (1 + one_sided)
        lower, upper = np.where(one_sided, 0, -np.inf), np.full(prices.size, np.inf)
        return Prior(prices, lower, upper, np.zeros(prices.size, bool))

    def to_equations(self, names: StateNames = None) -> Equations:
        """The same field as formulas, with a constant c<m>_<p> for each coefficient in use.

        Raises `DataError` if a term or an invariant is a function that has no formula.
        """
        dictionary, dim = self.dictionary, self.dictionary.dim
        names = dictionary.names if names is None else tuple(names)
        if len(names) != dim:
            raise DataError(f"the model has {dim} states, and there are {len(names)} names")
        terms = to_expressions(dictionary.terms, names + dictionary.inputs)
        directions = to_expressions(self.directions, names)
        values = np.asarray(self.coefficients, float)
        used = (values != 0) & ~(self.one_sided & (values < 0))
        prefix = "c"
        while any(name.startswith(prefix) and "_" in name for name in names + dictionary.inputs):
            prefix += "c"
        field = np.full(dim, sympy.S.Zero)
        constants, bounds = {}, {}
        for m, p in np.argwhere(used):
            name = f"{prefix}{m}_{p}"
            constants[name] = values[m, p]
            bounds[name] = (0 if self.one_sided[p] else None, None)
            # SymPy would square sqrt(x) to x, which acts in reverse below zero.
            term = with_clipped_roots(terms.item(m)) ** 2 if self.one_sided[p] else terms[m]
            column = directions[:, p] * term
            field += [sympy.expand_mul(sympy.Symbol(name) * entry, deep=False) for entry in column]
        return Equations(
            dict(zip(names, field, strict=True)),
            constants,
            inputs=dictionary.inputs,
            bounds=bounds,
            invariants=to_expressions(self.conserved, names),
            decreasing=None if self.decreasing is None else to_expression(self.decreasing, names),
        )

    def to_sympy(
        self, names: StateNames = None, *, clip_roots: bool = False
    ) -> dict[str, sympy.Expr]:
        """Each state's derivative, as `Equations.to_sympy` gives it."""
        return self.to_equations(names).to_sympy(clip_roots=clip_roots)


def initial_coefficients(dictionary: Any, directions: int, given: Any) -> Array:
    """The coefficients that a structure was given, checked, or else zeros."""
    shape = (checked(dictionary).size, directions)
    if shape[0] * shape[1] > MAX_COEFFICIENTS:
        raise DataError(f"{shape[0]} terms in {directions} directions are too many to fit")
    coefficients = jnp.zeros(shape) if given is None else as_floats("coefficients", given)
    if coefficients.shape != shape:
        raise DataError(f"coefficients has shape {coefficients.shape}; it needs {shape}")
    return coefficients


def checked(dictionary: Any) -> AbstractDictionary:
    """`dictionary`, which must be one."""
    if not isinstance(dictionary, AbstractDictionary):
        raise DataError(
            f"expected a dictionary such as Polynomial(2, 3), not {type(dictionary).__name__}"
        )
    return dictionary
