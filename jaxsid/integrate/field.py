"""A model with its inputs, as a function of the time since the start."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import sympy
from jaxtyping import Array, Float

from ..data.arrays import as_columns, as_floats
from ..data.interpolation import interpolate
from ..models.equations import Equations
from ..numerics.errors import DataError


class Field(eqx.Module):
    """dx/ds at s = |t − ts[0]|. Counting from zero keeps the digits of times such as 1900.25."""

    model: Any
    ts: Float[Array, " samples"]
    inputs: Float[Array, "samples inputs"] | Callable[[Array], Any] | None
    hold: bool = eqx.field(static=True)

    @property
    def direction(self) -> Float[Array, ""]:
        """−1 if time runs backwards, else 1."""
        return jnp.where(self.ts[-1] < self.ts[0], -1, 1).astype(self.ts.dtype)

    @property
    def elapsed(self) -> Float[Array, " samples"]:
        """s at each of the times."""
        return self.direction * (self.ts - self.ts[0])

    def time(self, s: Any) -> Float[Array, ""]:
        """t at s."""
        return self.ts[0] + self.direction * s

    def conserved(self, x: Float[Array, " dim"]) -> Float[Array, " invariants"]:
        """The model's invariants. A plain function has none."""
        return self.model.conserved(x) if hasattr(self.model, "conserved") else x[:0]

    def __call__(self, s: Any, x: Float[Array, " dim"]) -> Float[Array, " dim"]:
        if self.inputs is None:
            rate = self.model(x)
        elif callable(self.inputs):
            rate = self.model(x, jnp.atleast_1d(jnp.asarray(self.inputs(self.time(s)), x.dtype)))
        else:
            rate = self.model(x, interpolate(self.elapsed, self.inputs, s, self.hold))
        rate = jnp.asarray(rate)
        if rate.shape != x.shape:
            raise DataError(f"x0 has shape {x.shape}, but the model returns shape {rate.shape}")
        return (self.direction * rate).astype(x.dtype)


def _is_root(node: Any) -> bool:
    return bool(node.is_Pow and node.exp.is_Number and 0 < node.exp < 1)


def without_jumps(field: Field, x0: Float[Array, " dim"]) -> Field:
    """The field with a steep ramp through zero for each sign(a) and each root of its formulas.

    Where dry friction brings a body to rest or a tank runs dry, no step is short enough. The ramp
    makes that a stiff problem, whose solution tends to Filippov's sliding motion.
    """
    model = field.model
    if not isinstance(model, Equations):
        return field
    width = sympy.Symbol("width of " + " ".join((*model.states, *model.inputs, *model.names)))

    def ramp(a: Any) -> Any:
        return a / sympy.sqrt(a**2 + width**2)

    ramps: list[Any] = [
        expression.replace(_is_root, lambda a: (a.base + width) ** a.exp * ramp(a.base)).replace(
            sympy.sign, ramp
        )
        for expression in model.expressions
    ]
    if tuple(ramps) == model.expressions:
        return field
    size = jax.lax.stop_gradient(jnp.abs(x0).max())
    constants = dict(zip(model.names, model.values, strict=True))
    constants[width.name] = jnp.finfo(x0.dtype).eps ** 0.5 * jnp.where(size > 0, size, 1)
    smooth = Equations(
        dict(zip(model.states, ramps, strict=True)),
        constants,
        inputs=model.inputs,
        invariants=model.invariants,
    )
    return Field(smooth, field.ts, field.inputs, field.hold)


def prepare(model: Any, x0: Any, ts: Any, inputs: Any, hold: bool) -> tuple[Field, Array]:
    """The field and the first state, with their shapes checked and in one precision."""
    x0, ts = jnp.atleast_1d(as_floats("x0", x0)), as_floats("ts", ts)
    if x0.ndim != 1:
        raise DataError(f"x0 has shape {x0.shape}; give one state, or use simulate_many")
    if ts.ndim != 1 or ts.size == 0:
        raise DataError(f"ts has shape {ts.shape}; give the times at which the state is wanted")
    if inputs is not None and not callable(inputs):
        inputs = as_columns("inputs", inputs, ts.shape).astype(x0.dtype)
    return Field(model, ts.astype(x0.dtype), inputs, hold), x0
