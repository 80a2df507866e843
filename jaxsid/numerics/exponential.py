"""The matrix exponential from products alone, since JAX's own calls LAPACK on its whole batch."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from .least_squares import matmul

# At norm 1, the terms after these are below the round-off of float64.
_TERMS = 18
_SQUARINGS = 24


def exponential(matrix: Float[Array, "dim dim"]) -> Float[Array, "dim dim"]:
    """Taylor's series with scaling and squaring. A norm above 2²⁴ gives NaN."""
    identity = jnp.eye(len(matrix), dtype=matrix.dtype)
    halvings = jnp.maximum(jnp.frexp(jnp.linalg.norm(lax.stop_gradient(matrix), 1))[1], 0)
    small = matrix * jnp.ldexp(jnp.ones((), matrix.dtype), -halvings)

    def add_term(index: Array, total: Array) -> Array:
        return identity + matmul(small, total) / (_TERMS - index)

    def square(index: Array, power: Array) -> Array:
        return matmul(power, jnp.where(index < halvings, power, identity))

    power = lax.fori_loop(0, _SQUARINGS, square, lax.fori_loop(0, _TERMS, add_term, identity))
    return jnp.where(halvings > _SQUARINGS, jnp.nan, power)
