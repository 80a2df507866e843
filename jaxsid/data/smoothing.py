"""A smooth curve through noisy samples, with no model of the dynamics."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from ..numerics import kalman
from .grid import centre_and_scale, to_grid
from .records import Trajectory


class Smoothed(NamedTuple):
    """The curve and its slope at the samples, and the standard deviation of the noise."""

    xs: Float[Array, "samples dim"]
    dxs: Float[Array, "samples dim"]
    noise: Float[Array, " dim"]


@functools.partial(jax.jit, static_argnames="iterations")
def smooth(trajectory: Trajectory, iterations: int = 20) -> Smoothed:
    """A quintic smoothing spline through each state, as stiff as its marginal likelihood asks."""
    grid = to_grid(trajectory)
    centre, scale = centre_and_scale(grid.ys, grid.observed)
    unit = grid.steps.sum() / (grid.steps > 0).sum()
    ys = jnp.where(grid.observed, (grid.ys - centre) / scale, 0)
    splines = jax.vmap(functools.partial(_spline, iterations), (None, None, 1, 1), (1, 0))
    curves, noise = splines(grid.steps / unit, grid.fresh, ys, grid.observed)
    return Smoothed(centre + scale * curves[..., 0], scale * curves[..., 1] / unit, scale * noise)


def _spline(
    iterations: int,
    steps: Float[Array, " samples"],
    fresh: Bool[Array, " samples"],
    ys: Float[Array, " samples"],
    observed: Bool[Array, " samples"],
) -> tuple[Float[Array, "samples 3"], Float[Array, ""]]:
    """The spline with its two derivatives, and the noise, for values and steps near 1."""
    # The state is (x, x', x''), and x''' is white noise.
    h, restart, dtype = steps[:, None, None], fresh[:, None, None], ys.dtype
    orders, factorials = jnp.arange(3), jnp.array([1, 1, 2], dtype)
    ahead, powers = jnp.maximum(orders - orders[:, None], 0), 5 - orders - orders[:, None]
    transition = jnp.where(restart, 0, jnp.triu(h**ahead / factorials[ahead]))
    roughness = h**powers / (powers * jnp.outer(factorials[::-1], factorials[::-1]))
    prior = restart * jnp.diag(jnp.array([10, 1, 1], dtype))
    measured, seen = ys[:, None] * (orders == 0), observed[:, None] & (orders == 0)
    zeros, floor = jnp.zeros((3, 3), dtype), kalman.least_variance(jnp.ones((), dtype))
    column, end = measured[..., None], kalman.Adjoint(zeros[0], zeros)

    def iterate(_count: int, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        levels, pace, _curve = carry
        noise = jnp.full_like(measured, levels[0])
        disturbance = prior + levels[1] * roughness
        _, gains = kalman.covariance_pass(zeros, transition, disturbance, noise, seen)
        _, predicted = kalman.mean_pass(zeros[:, :1], gains, 0 * column, column)
        curve, _, process, error = kalman.smoothing_pass(end, gains, predicted[..., 0], measured)[1]
        bent = process.mean[:, :, None] * process.mean[:, None, :]
        pulls = jnp.stack([(error.mean[:, 0] ** 2).sum(), (roughness * bent).sum()])
        expected = jnp.stack([error.variance[:, 0, 0].sum(), (roughness * process.variance).sum()])
        levels, pace = kalman.rebalance(levels, pace, pulls, expected, limit=100.0)
        return jnp.maximum(levels, jnp.stack([floor, floor**2])), pace, curve

    start = (jnp.full(2, 1e-3, dtype), jnp.zeros(2, dtype), measured)
    levels, _, curve = lax.fori_loop(0, iterations, iterate, start)
    return curve, jnp.sqrt(levels[0])
