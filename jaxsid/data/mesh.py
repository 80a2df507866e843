"""A record as the filter reads it: nodes, each with the step that leads to it."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from .interpolation import cubic
from .trajectory import Trajectory


class Mesh(NamedTuple):
    """Nodes in order. Padding is an unobserved node at the end of a step of length zero."""

    steps: Float[Array, " nodes"]
    # True where nothing is carried over from the node before.
    fresh: Bool[Array, " nodes"]
    # The measurements, zero where there are none.
    ys: Float[Array, "nodes dim"]
    observed: Bool[Array, "nodes dim"]
    # A measurement's variance is the sum of these two patterns, each times a fitted level.
    patterns: Float[Array, "nodes 2 dim"]
    # The quadrature's own error over the step: the known part, and the variance of the rest.
    bias: Float[Array, "nodes dim"]
    slack: Float[Array, "nodes dim"]
    # The inputs at the start, middle and end of the step.
    us: Float[Array, "nodes 3 inputs"]


def to_mesh(trajectory: Trajectory) -> Mesh:
    """One node for each sample, with noise that has a fixed part and no other."""
    ts, xs = trajectory.ts, trajectory.xs
    rows = jnp.arange(len(ts))
    run = jnp.zeros_like(rows) if trajectory.run is None else trajectory.run
    fresh = (rows == 0) | (run != jnp.roll(run, 1))
    observed = jnp.ones(xs.shape, bool) if trajectory.mask is None else trajectory.mask
    steps = jnp.where(fresh, 0, ts - jnp.roll(ts, 1)).astype(xs.dtype)
    us = jnp.zeros((len(ts), 0), xs.dtype) if trajectory.us is None else trajectory.us
    first = lax.cummax(jnp.where(fresh, rows, 0))
    last = lax.cummin(jnp.where(jnp.roll(fresh, -1), rows, len(ts)), reverse=True)
    middle = cubic(ts, us, ts - steps / 2, rows - 1, first, last).astype(xs.dtype)
    return Mesh(
        steps,
        fresh,
        jnp.where(observed, xs, 0),
        observed,
        patterns=jnp.stack([jnp.ones_like(xs), jnp.zeros_like(xs)], 1),
        bias=jnp.zeros_like(xs),
        slack=jnp.zeros_like(xs),
        us=jnp.stack([jnp.roll(us, 1, 0), middle, us], 1),
    )


def centre_and_scale(
    ys: Float[Array, "nodes dim"], observed: Bool[Array, "nodes dim"]
) -> tuple[Float[Array, " dim"], Float[Array, " dim"]]:
    """Each state's mean and spread. One that never varies takes its size, or 1, as its spread."""
    xp = ys.__array_namespace__()
    weights = (observed / xp.maximum(observed.sum(0), 1)).astype(ys.dtype)
    centre = (weights * ys).sum(0)
    centre += (weights * (ys - centre)).sum(0)
    variance = (weights * (ys - centre) ** 2).sum(0)
    varies = variance > (100 * xp.finfo(variance.dtype).eps * centre) ** 2
    return centre, xp.sqrt(xp.where(varies, variance, xp.where(centre == 0, 1, centre**2)))
