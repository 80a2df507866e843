"""A field with no constraint."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from .dictionary import AbstractDictionary
from .structure import AbstractStructure, checked, initial_coefficients


class Unstructured(AbstractStructure):
    """f_i(x) = Σ_m coefficients[m, i] φ_m(x), the model of SINDy."""

    def __init__(self, dictionary: AbstractDictionary, coefficients: Any = None) -> None:
        self.dictionary = checked(dictionary)
        self.coefficients = initial_coefficients(dictionary, dictionary.dim, coefficients)

    def directions(self, x: Float[Array, " dim"]) -> Float[Array, "dim dim"]:
        return jnp.eye(x.size, dtype=x.dtype)

    def _combine(self, x: Array, strengths: Array) -> Array:
        return strengths
