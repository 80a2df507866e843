"""Sampled values between their samples."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import ArrayLike, Bool, Float, Int

from ..numerics.any_array import AnyArray

_NODES = 4

SampleTimes = Float[AnyArray, " samples"]
InputRows = Float[AnyArray, "samples inputs"]
Sample = Int[AnyArray, "*times"] | int
Interpolated = Float[AnyArray, "*times inputs"]
Ends = tuple[AnyArray, AnyArray]


def interpolate(
    ts: SampleTimes, values: InputRows, at: Float[AnyArray | float, "*times"], hold: bool = False
) -> Interpolated:
    """The cubic through the four samples around each time or, with `hold`, the last sample.

    NumPy arrays stay on the host, where a new length compiles nothing.
    """
    xp = np if all(isinstance(a, np.ndarray) for a in (ts, values, at)) else jnp
    ts, values, at = xp.asarray(ts), xp.asarray(values), xp.asarray(at)
    interval = xp.clip(xp.searchsorted(ts, at, side="right") - 1, 0, len(ts) - 1)
    if hold:
        return values[interval]
    return cubic(ts, values, at, interval, 0, len(ts) - 1)


def cubic(
    ts: SampleTimes, values: InputRows, at: AnyArray, interval: Sample, first: Sample, last: Sample
) -> Interpolated:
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


def parabola(us: Float[AnyArray, "*times 3 inputs"], share: ArrayLike) -> Interpolated:
    """The inputs at a share of each step, from those at its start, middle and end."""
    start, middle, end = us[..., 0, :], us[..., 1, :], us[..., 2, :]
    return start + share * (end - start) + (4 * middle - 2 * start - 2 * end) * share * (1 - share)


def hermite(share: ArrayLike, step: ArrayLike, ends: Ends, slopes: Ends) -> AnyArray:
    """The cubic with these values and slopes at the ends of a step, at a share of the step."""
    rest, rise = 1 - share, ends[1] - ends[0]
    bend = rest * (step * slopes[0] - rise) - share * (step * slopes[1] - rise)
    return ends[0] + share * (rise + rest * bend)


def nearest(ys: Float[AnyArray, "nodes dim"], observed: Bool[AnyArray, "nodes dim"]) -> AnyArray:
    """The measurements, with the nearest one in each gap, and zero for a state that has none."""
    here = jnp.arange(len(ys))[:, None]
    before = lax.cummax(jnp.where(observed, here, -2 * len(ys)))
    after = lax.cummin(jnp.where(observed, here, 3 * len(ys)), reverse=True)
    rows = jnp.clip(jnp.where(here - before <= after - here, before, after), 0, len(ys) - 1)
    return jnp.take_along_axis(jnp.where(observed, ys, 0), rows, axis=0)
