"""Linear algebra on stacks of small matrices, where a library call costs more than the work."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from .factorisations import inverse
from .least_squares import matmul

# Up to this size an unrolled product fuses with its neighbours and beats a matrix kernel.
_UNROLLED = 6
# At norm 1, the terms of the exponential after these are below the round-off of float64.
_TERMS, _SQUARINGS = 18, 24


def product(*factors: Float[Array, "*batch _ _"]) -> Float[Array, "*batch _ _"]:
    """The matrix product of the factors, at full precision on any device."""
    result, *rest = factors
    for factor in rest:
        if factor.shape[-2] > _UNROLLED:
            result = jnp.matmul(result, factor, precision="highest")
        else:
            result = (result[..., :, :, None] * factor[..., None, :, :]).sum(-2)
    return result


def apply(
    matrix: Float[Array, "*batch rows columns"], vector: Float[Array, "*batch columns"]
) -> Float[Array, "*batch rows"]:
    """The matrix times the vector."""
    return (matrix * vector[..., None, :]).sum(-1)


def invert(matrix: Float[Array, "*batch dim dim"]) -> Float[Array, "*batch dim dim"]:
    """Gauss-Jordan without pivoting, for matrices near the identity or triangular."""
    dim = matrix.shape[-1]
    if dim > _UNROLLED:
        return inverse(matrix)
    identity = jnp.broadcast_to(jnp.eye(dim, dtype=matrix.dtype), matrix.shape)
    table = jnp.concatenate([matrix, identity], -1)
    for i in range(dim):
        row = table[..., i : i + 1, :] / table[..., i : i + 1, i : i + 1]
        table = jnp.where((jnp.arange(dim) == i)[:, None], row, table - table[..., i : i + 1] * row)
    return table[..., dim:]


def largest(values: Float[Array, "*batch entries"]) -> Float[Array, "*batch 1"]:
    """The maximum over the last axis, in NumPy or JAX.

    The derivative of `max` looks for the entries equal to it. Once compiled, a fused recomputation
    may round differently and find none, which gives 0/0.
    """
    xp = values.__array_namespace__()
    return xp.take_along_axis(values, values.argmax(-1)[..., None], -1)


def exponential(matrix: Float[Array, "dim dim"]) -> Float[Array, "dim dim"]:
    """Taylor's series with scaling and squaring. A norm above 2²⁴ gives NaN.

    JAX's own `expm` calls LAPACK on its whole batch, which can deadlock.
    """
    identity = jnp.eye(len(matrix), dtype=matrix.dtype)
    halvings = jnp.maximum(jnp.frexp(jnp.linalg.norm(lax.stop_gradient(matrix), 1))[1], 0)
    small = matrix * jnp.ldexp(jnp.ones((), matrix.dtype), -halvings)

    def add_term(index: Array, total: Array) -> Array:
        return identity + matmul(small, total) / (_TERMS - index)

    def square(index: Array, power: Array) -> Array:
        return matmul(power, jnp.where(index < halvings, power, identity))

    power = lax.fori_loop(0, _SQUARINGS, square, lax.fori_loop(0, _TERMS, add_term, identity))
    return jnp.where(halvings > _SQUARINGS, jnp.nan, power)
