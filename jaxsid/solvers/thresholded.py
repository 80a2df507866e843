"""Sequentially thresholded least squares."""

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from ..data.arrays import as_floats
from ..numerics.errors import DataError
from ..numerics.least_squares import solve_triangle
from ..numerics.status import Result
from .base import AbstractRegression, Regression


def _as_threshold(value: Float[Array, ""] | float) -> Float[Array, ""]:
    threshold = as_floats("threshold", value)
    if threshold.ndim:
        raise DataError("threshold must be one number; to try several, use jax.vmap")
    return threshold


class Thresholded(AbstractRegression):
    """Fit, drop the coefficients smaller than `threshold`, and repeat until none is dropped.

    This is SINDy's STLSQ with no ridge. The threshold is in the coefficients' own units.
    """

    threshold: Float[Array, ""] = eqx.field(converter=_as_threshold)

    def select(self, problem: Regression) -> Bool[Array, " parameters"]:
        prior, triangle = problem.prior, problem.triangle

        def prune(state: tuple[Array, Array]) -> tuple[Array, Array]:
            keep, _ = state
            values, covariance, result = solve_triangle(triangle, keep, prior.lower, prior.upper)
            dropped = keep & ~prior.forced & (jnp.abs(values) < self.threshold)
            # Refitting costs no more misfit than zeroing, which bounds how far the rest can move.
            # If none can reach the threshold, the pass that would confirm it is saved.
            lost = jnp.sum((triangle[:, :-1] * values * dropped).sum(1) ** 2)
            variances = covariance.diagonal()
            safe = jnp.abs(values) - jnp.sqrt(lost * variances) > self.threshold
            final = (result == Result.successful) & jnp.all(
                ~keep | ((variances > 0) & (safe | dropped))
            )
            return keep & ~dropped, jnp.any(dropped) & ~final

        return lax.while_loop(lambda state: state[1], prune, (problem.mask, jnp.array(True)))[0]
