"""Fields along which a given quantity moves one way."""

import math
from collections.abc import Callable
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..numerics.errors import DataError
from .conservative import as_quantities, count_directions, gradients, skew_directions, values
from .dictionary import AbstractDictionary, StateNames, scalar
from .structure import AbstractStructure, initial_coefficients


class AbstractIrreversible(AbstractStructure):
    """A reversible part that keeps V and the invariants, and a damping that lowers only V.

    The columns of `coefficients` are the `skew_directions` of the invariants and V together, then
    the `damping_directions`, which are one-sided.
    """

    invariants: tuple[Any, ...]

    def conserved(self, x: Any) -> Float[Array, " invariants"]:
        return values(self.invariants, x)

    def directions(self, x: Float[Array, " dim"]) -> Float[Array, "dim directions"]:
        slopes = gradients([*self.invariants, self.decreasing], x)
        return jnp.hstack([skew_directions(slopes), damping_directions(slopes[-1], slopes[:-1])])

    @property
    def one_sided(self) -> Bool[np.ndarray, " directions"]:
        counts = _counts(self.dictionary.dim, len(self.invariants))
        return np.repeat([False, True], counts)

    @property
    def reversible(self) -> Self:
        """The model without its damping."""
        return self.with_parameters(self.coefficients * ~self.one_sided)

    @property
    def irreversible(self) -> Self:
        """The damping alone."""
        return self.with_parameters(self.coefficients * self.one_sided)


class Dissipative(AbstractIrreversible):
    """f(x) = (A(x) − D(x)) ∇V(x), with A skew-symmetric and D positive semidefinite.

    V never rises, anywhere and at any coefficients. D = Σ c φ_m² v vᵀ, with c ≥ 0 and v among e_i
    and e_i ± e_j. V is given like the invariant of a `Conservative` model.
    """

    potential: Any

    def __init__(
        self,
        decreasing: Any,
        dictionary: AbstractDictionary,
        coefficients: Any = None,
        *,
        names: StateNames = None,
    ) -> None:
        self.dictionary, self.invariants = dictionary, ()
        self.potential = _single(decreasing, dictionary, names)
        directions = sum(_counts(dictionary.dim, 0))
        self.coefficients = initial_coefficients(dictionary, directions, coefficients)

    @property
    def decreasing(self) -> Callable[[Array], Array]:
        return lambda x: scalar(self.potential, x)


class Metriplectic(AbstractIrreversible):
    """GENERIC: f(x) = A(x) ∇E + M(x) ∇S, with A ∇S = 0, M ∇E = 0 and M positive semidefinite.

    The energy E is constant and the entropy S never falls, anywhere and at any coefficients.
    M = Σ c φ_m² v vᵀ, with c ≥ 0 and v among the E_ij ∇E, their sums and their differences.
    `energy` may be a list of conserved quantities.
    """

    entropy: Any

    def __init__(
        self,
        energy: Any,
        entropy: Any,
        dictionary: AbstractDictionary,
        coefficients: Any = None,
        *,
        names: StateNames = None,
    ) -> None:
        self.dictionary = dictionary
        self.invariants = as_quantities(energy, dictionary, names)
        self.entropy = _single(entropy, dictionary, names)
        directions = sum(_counts(dictionary.dim, len(self.invariants)))
        self.coefficients = initial_coefficients(dictionary, directions, coefficients)

    @property
    def decreasing(self) -> Callable[[Array], Array]:
        return lambda x: -scalar(self.entropy, x)


def damping_directions(decreasing_gradient: Any, invariant_gradients: Any) -> Any:
    """(dim,) ∇V and (k, dim) gradients → (dim, n²) fields −v (v·∇V), which never raise V.

    The v are the n `skew_directions` of the invariants, then the sums of their pairs, then the
    differences. With no invariant these are e_i, e_i + e_j and e_i − e_j.
    """
    basis = skew_directions(invariant_gradients)
    size = basis.shape[1]
    left, right = np.triu_indices(size, 1)
    first = np.concatenate([np.arange(size), left, left])
    second = np.concatenate([np.arange(size), right, right])
    signs = np.repeat([0, 1, -1], [size, left.size, left.size])
    vectors = basis[:, first] + basis[:, second] * signs
    return -vectors * (vectors * decreasing_gradient[:, None]).sum(axis=0)


def _counts(dim: int, invariants: int) -> tuple[int, int]:
    """The numbers of reversible and of damping directions."""
    return math.comb(dim, invariants + 2), count_directions(dim, invariants) ** 2


def _single(given: Any, dictionary: AbstractDictionary, names: StateNames) -> Any:
    quantities = as_quantities(given, dictionary, names)
    if len(quantities) != 1:
        raise DataError(f"give one quantity that moves one way, not {len(quantities)}")
    return quantities[0]
