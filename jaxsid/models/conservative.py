"""A field that keeps given quantities constant."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..data.arrays import as_floats
from ..numerics.errors import DataError
from .dictionary import AbstractDictionary, as_function, scalar, variable_names
from .directions import skew_directions
from .structure import AbstractStructure, checked, initial_coefficients


class Conservative(AbstractStructure):
    """f(x) = A(x) ∇η(x), with A skew-symmetric and A_ij = Σ_m coefficients[m, (i < j)] φ_m(x).

    Then ∇η·f = 0 everywhere, whatever the coefficients (De Vuyst and Villon, 2019). The invariant η
    is a JAX function, an equinox Module, or text in `names`, which default to the dictionary's.
    Given a list of k invariants, the directions are their cross products in each k + 1 coordinates.
    """

    invariants: tuple[Any, ...]

    def __init__(
        self,
        invariant: Any,
        dictionary: AbstractDictionary,
        coefficients: Any = None,
        *,
        names: Sequence[str] | None = None,
    ) -> None:
        self.dictionary = dictionary
        self.invariants = as_quantities(invariant, dictionary, names)
        directions = count_directions(dictionary.dim, len(self.invariants))
        self.coefficients = initial_coefficients(dictionary, directions, coefficients)

    def conserved(self, x: Any) -> Float[Array, " invariants"]:
        return values(self.invariants, x)

    def directions(self, x: Float[Array, " dim"]) -> Float[Array, "dim directions"]:
        return skew_directions(gradients(self.invariants, x))


def as_quantities(given: Any, dictionary: Any, names: Sequence[str] | None) -> tuple[Any, ...]:
    """One function or formula of the state, or a list of them, as pytrees."""
    states = checked(dictionary).names
    if names is not None:
        states, _ = variable_names(len(states), names, ())
    listed = given if isinstance(given, list | tuple) else [given]
    return tuple(as_function(quantity, states) for quantity in listed)


def count_directions(dim: int, invariants: int) -> int:
    """The number of `skew_directions`, of which there must be some."""
    if invariants >= dim:
        raise DataError(f"{invariants} invariants leave {dim} states no way to move; give fewer")
    return math.comb(dim, invariants + 1)


def values(quantities: Sequence[Any], x: Any) -> Float[Array, " quantities"]:
    """Each quantity at x."""
    x = as_floats("x", x)
    return jnp.array([scalar(quantity, x) for quantity in quantities], x.dtype)


def gradients(quantities: Sequence[Any], x: Float[Array, " dim"]) -> Float[Array, "quantities dim"]:
    """The gradient of each quantity at x."""
    rows = [jax.grad(scalar, argnums=1)(quantity, x) for quantity in quantities]
    return jnp.array(rows, x.dtype).reshape(len(rows), x.size)
