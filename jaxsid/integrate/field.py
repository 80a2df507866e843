"""A model with its inputs, as a function of the time since the start."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..data.arrays import as_columns, as_floats
from ..data.interpolation import cubic
from ..numerics.errors import DataError


class Field(eqx.Module):
    """dx/ds at s = |t − ts[0]|. Counting from zero keeps the digits of times such as 1900.25."""

    model: Any
    ts: Float[Array, " samples"]
    # −1 if time runs backwards, else 1.
    direction: Float[Array, ""]
    # s at each of the times.
    elapsed: Float[Array, " samples"]
    inputs: Float[Array, "samples inputs"] | Callable[[Array], Any] | None
    hold: bool = eqx.field(static=True)

    def time(self, s: Any) -> Float[Array, ""]:
        """t at s."""
        return self.ts[0] + self.direction * s

    def conserved(self, x: Float[Array, " dim"]) -> Float[Array, " invariants"]:
        """The model's invariants. A plain function has none."""
        return self.model.conserved(x) if hasattr(self.model, "conserved") else x[:0]

    def inputs_at(self, s: Any) -> Float[Array, " inputs"] | None:
        """u at s."""
        if self.hold:
            # The last sample would hold from the end on, which no step reaches.
            s = jnp.minimum(s, eqxi.prevbefore(self.elapsed[-1]))
        if callable(self.inputs):
            return jnp.atleast_1d(jnp.asarray(self.inputs(self.time(s)), self.ts.dtype))
        if self.inputs is None:
            return None
        row = jnp.searchsorted(self.elapsed, s, side="right") - 1
        if self.hold:
            return self.inputs[jnp.maximum(row, 0)]
        # XLA shares a gather from a long array among threads, however little it gathers.
        size = min(self.ts.size, 4)
        ts, values = (
            jax.lax.dynamic_slice_in_dim(column, row - 1, size, allow_negative_indices=False)
            for column in (self.elapsed, self.inputs)
        )
        return cubic(ts, values, s, jnp.array(1), 0, size - 1)

    def __call__(self, s: Any, x: Float[Array, " dim"]) -> Float[Array, " dim"]:
        rate = self.model(x) if self.inputs is None else self.model(x, self.inputs_at(s))
        rate = jnp.asarray(rate)
        if rate.shape != x.shape:
            raise DataError(f"x0 has shape {x.shape}, but the model returns shape {rate.shape}")
        return (self.direction * rate).astype(x.dtype)


@jax.jit
def _elapsed(ts: Float[Array, " samples"]) -> tuple[Float[Array, ""], Float[Array, " samples"]]:
    direction = jnp.where(ts[-1] < ts[0], -1, 1).astype(ts.dtype)
    return direction, direction * (ts - ts[0])


def prepare(model: Any, x0: Any, ts: Any, inputs: Any, hold: bool) -> tuple[Field, Array]:
    """The field and the first state, with their shapes checked and in one precision."""
    x0, ts = jnp.atleast_1d(as_floats("x0", x0)), as_floats("ts", ts)
    if x0.ndim != 1:
        raise DataError(f"x0 has shape {x0.shape}; give one state, or use simulate_many")
    if ts.ndim != 1 or ts.size == 0:
        raise DataError(f"ts has shape {ts.shape}; give the times at which the state is wanted")
    if inputs is not None and not callable(inputs):
        inputs = as_columns("inputs", inputs, ts.shape).astype(x0.dtype)
    ts = ts.astype(x0.dtype)
    direction, elapsed = _elapsed(ts)
    return Field(model, ts, direction, elapsed, inputs, hold), x0
