"""Noisy states at known times."""

import equinox as eqx
from jaxtyping import Array, Bool, Float, Int


class Trajectory(eqx.Module):
    """Measurements `xs` at times `ts`, with inputs `us`.

    Runs lie end to end, and a new one begins wherever the label in `run` changes. Entries outside
    `mask` were not measured and may hold anything. A row of padding repeats the time before it and
    is masked out.
    """

    ts: Float[Array, "*batch samples"]
    xs: Float[Array, "*batch samples dim"]
    us: Float[Array, "*batch samples inputs"] | None = None
    mask: Bool[Array, "*batch samples dim"] | None = None
    run: Int[Array, "*batch samples"] | None = None
