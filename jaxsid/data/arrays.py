"""Array-likes into arrays of checked shape."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ..numerics.errors import DataError


def as_floats(name: str, values: Any) -> Float[Array, "..."]:
    """`values` as a floating array. One that is floating already keeps its precision."""
    try:
        array = jnp.asarray(values)
    except (TypeError, ValueError) as error:
        raise DataError(f"{name} must be a rectangular array of numbers") from error
    if jnp.iscomplexobj(array):
        raise DataError(f"{name} is complex; give its real and imaginary parts as separate columns")
    return array if jnp.issubdtype(array.dtype, jnp.floating) else array.astype(float)


def as_columns(name: str, values: Any, rows: tuple[int, ...]) -> Float[Array, "*rows columns"]:
    """One row of `values` for each of `rows`. A plain series is one column."""
    array = as_floats(name, values)
    if array.shape == rows:
        return array[..., None]
    if array.shape[:-1] != rows:
        expected = ", ".join(map(str, rows))
        raise DataError(
            f"{name} has shape {array.shape}; it needs a row per sample, ({expected}, columns)"
        )
    return array


def per_state(name: str, values: Any, dim: int) -> Float[Array, " dim"]:
    """One number for each state, from as many or from one for all."""
    array = as_floats(name, values)
    if array.shape not in ((), (dim,)):
        raise DataError(f"{name} has shape {array.shape}; give one number, or one for each state")
    return jnp.broadcast_to(array, dim)


def as_mask(values: Any, *shapes: tuple[int, ...]) -> Bool[Array, "..."]:
    """`values` as flags, in one of `shapes`."""
    mask = jnp.asarray(values, bool)
    if mask.shape not in shapes:
        raise DataError(f"mask has shape {mask.shape}; it needs {' or '.join(map(str, shapes))}")
    return mask
