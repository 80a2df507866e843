"""Sampled inputs between their samples."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

_NODES = 4


def interpolate(
    ts: Float[Array | np.ndarray, " samples"],
    values: Float[Array | np.ndarray, "samples inputs"],
    at: Float[Array | np.ndarray | float, "*times"],
    hold: bool = False,
) -> Float[Array, "*times inputs"]:
    """The cubic through the four samples around each time or, with `hold`, the last sample.

    NumPy arrays stay on the host, where a new length compiles nothing.
    """
    xp = np if all(isinstance(a, np.ndarray) for a in (ts, values, at)) else jnp
    ts, values, at = xp.asarray(ts), xp.asarray(values), xp.asarray(at)  # type: ignore[assignment]
    interval = xp.clip(xp.searchsorted(ts, at, side="right") - 1, 0, len(ts) - 1)  # type: ignore
    if hold:
        return values[interval]  # type: ignore[return-value]
    return cubic(ts, values, at, interval, 0, len(ts) - 1)  # type: ignore[arg-type]


def cubic(
    ts: Float[Array, " samples"],
    values: Float[Array, "samples inputs"],
    at: Float[Array, "*times"],
    interval: Int[Array, "*times"],
    first: Int[Array, "*times"] | int,
    last: Int[Array, "*times"] | int,
) -> Float[Array, "*times inputs"]:
    """Lagrange's cubic around sample `interval`, using only the samples `first` to `last`."""
    xp = ts.__array_namespace__()
    lowest = xp.maximum(xp.minimum(interval - 1, last - _NODES + 1), first)
    rows = lowest[..., None] + xp.arange(_NODES)
    nodes = xp.minimum(rows, xp.asarray(last)[..., None])
    times = ts[nodes]
    gaps = times[..., :, None] - times[..., None, :]
    # A short or padded run repeats a time. Only the first of the repeats takes part.
    used = ~((gaps == 0) & (rows[..., :, None] > rows[..., None, :])).any(-1)
    pairs = used[..., None, :] & (gaps != 0)
    ratios = (at[..., None] - times)[..., None, :] / xp.where(pairs, gaps, 1)
    weights = xp.where(used, xp.where(pairs, ratios, 1).prod(-1), 0)
    return (weights[..., None] * values[nodes]).sum(-2)
