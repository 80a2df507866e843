"""A field that keeps given quantities constant."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..data.arrays import as_floats
from ..numerics.errors import DataError
from .dictionary import AbstractDictionary, StateNames, as_function, scalar, variable_names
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
        names: StateNames = None,
    ) -> None:
        self.dictionary = dictionary
        self.invariants = as_quantities(invariant, dictionary, names)
        directions = count_directions(dictionary.dim, len(self.invariants))
        self.coefficients = initial_coefficients(dictionary, directions, coefficients)

    def conserved(self, x: Any) -> Float[Array, " invariants"]:
        return values(self.invariants, x)

    def directions(self, x: Float[Array, " dim"]) -> Float[Array, "dim directions"]:
        return skew_directions(gradients(self.invariants, x))


def as_quantities(given: Any, dictionary: Any, names: StateNames) -> tuple[Any, ...]:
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


def skew_matrix(upper: Float[Array, " pairs"], dim: int) -> Float[Array, "dim dim"]:
    """The skew-symmetric matrix with `upper` above its diagonal, row by row."""
    index = np.zeros((dim, dim), int)
    index[np.triu_indices(dim, 1)] = np.arange(upper.size)
    above = np.tri(dim, k=-1, dtype=int).T
    return upper[index + index.T] * (above - above.T)


def skew_directions(gradients: Any) -> Any:
    """(k, dim) gradients → (dim, C(dim, k + 1)) fields that are orthogonal to them all.

    Each is the generalised cross product of the gradients within k + 1 of the coordinates, taken in
    lexicographic order. For k = 0 they are the unit vectors, and for k = 1 the E_ij ∇η with i < j.
    Wherever the gradients are independent, the fields span all that is orthogonal to them.
    Only indexing and arithmetic are used, so the gradients may be object arrays of formulas too.
    """
    count, dim = gradients.shape
    if count == 0:
        # An empty product, which gives ones of the argument's own kind.
        return np.eye(dim, dtype=int) * gradients.prod(axis=0)
    # The determinants of the first `row` gradients, on every set of as many coordinates.
    minors = gradients[0]
    for row in range(1, count):
        sets, rests = _expansion(dim, row + 1)
        terms = gradients[row][sets] * minors[rests]
        signed = (terms[:, place] * (-1) ** (row + place) for place in range(row + 1))
        minors = functools.reduce(operator.add, signed)
    sets, rests = _expansion(dim, count + 1)
    signs, index = np.zeros((2, dim, len(sets)), int)
    columns = np.arange(len(sets))[:, None]
    signs[sets, columns] = (-1) ** np.arange(count + 1)
    index[sets, columns] = rests
    return minors[index] * signs


def _expansion(dim: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Every set of `size` coordinates, and its place among the smaller sets without each member."""
    places = {rest: i for i, rest in enumerate(itertools.combinations(range(dim), size - 1))}
    sets = list(itertools.combinations(range(dim), size))
    rests = [[places[each[:i] + each[i + 1 :]] for i in range(size)] for each in sets]
    return np.array(sets, int).reshape(-1, size), np.array(rests, int).reshape(-1, size)
