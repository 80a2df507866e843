"""Sequentially thresholded least squares."""

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from ..data.arrays import as_floats
from ..numerics.errors import DataError
from ..numerics.least_squares import solve_triangle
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
        prior = problem.prior

        def prune(state: tuple[Array, Array]) -> tuple[Array, Array]:
            keep, _ = state
            values = solve_triangle(problem.triangle, keep, prior.lower, prior.upper)[0]
            dropped = keep & ~prior.forced & (jnp.abs(values) < self.threshold)
            return keep & ~dropped, jnp.any(dropped)

        return lax.while_loop(lambda state: state[1], prune, (problem.mask, jnp.array(True)))[0]
