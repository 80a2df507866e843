"""The rules by which a regression chooses its columns: all, by their size, or by their price."""

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from ..data.arrays import as_floats
from ..numerics.errors import DataError
from ..numerics.least_squares import solve_triangle
from ..numerics.status import Result
from ..numerics.subset import best_of_three, best_subset
from .base import AbstractRegression, Regression


class LeastSquares(AbstractRegression):
    """Fit every parameter at once, within its bounds. Dependent columns get the least norm."""

    def select(self, problem: Regression) -> Bool[Array, " parameters"]:
        return problem.mask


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
            decided = ~keep | ((variances > 0) & (safe | dropped))
            final = (result == Result.successful) & decided.all()
            return keep & ~dropped, jnp.any(dropped) & ~final

        return lax.while_loop(lambda state: state[1], prune, (problem.mask, jnp.array(True)))[0]


class BestSubset(AbstractRegression):
    """Minimise χ² + Σ price over subsets of the columns, by adding, dropping and swapping.

    There is no threshold, and the answer does not depend on the scale of any column. A term costs
    `penalty` × (log rows + log candidates + its price in the dictionary). Where the noise level
    is not known, it is taken from the residual of the fit with every column.
    """

    penalty: float | Float[Array, ""] = 1.0

    def select(self, problem: Regression) -> Bool[Array, " parameters"]:
        return best_of_three(*self._priced(problem), problem.guess != 0).keep

    def doubts(self, problem: Regression) -> Bool[Array, ""]:
        (triangle, price, sign), keep = self._priced(problem), problem.guess != 0
        order = jnp.flatnonzero(optional := keep & jnp.isfinite(price), size=len(keep))

        def without(index: Array, least: Array) -> Array:
            barred = price.at[order[index]].set(jnp.inf)
            return jnp.minimum(least, best_subset(triangle, barred, sign, keep).cost)

        rival = lax.fori_loop(0, optional.sum(), without, jnp.array(jnp.inf, triangle.dtype))
        # Odds of less than nine to one.
        close = rival < best_subset(triangle, price, sign, keep).cost + 4.4
        return close | problem.lacks_terms(factor=self.penalty)

    def _priced(self, problem: Regression) -> tuple[Array, Array, Array]:
        """The triangle with unit errors, and each column's price and sign."""
        triangle, prior, mask = problem.triangle, problem.prior, problem.mask
        total = (triangle[:, -1] ** 2).sum()
        variance = problem.variance
        if variance is None:
            variance = triangle[-1, -1] ** 2 / jnp.maximum(problem.rows - len(mask), 1)
        # Exact data still carry round-off, which must buy no term.
        eps = jnp.finfo(triangle.dtype).eps
        variance = jnp.maximum(variance, 1e3 * eps**2 * total) + jnp.finfo(triangle.dtype).tiny
        triangle = triangle.at[:, -1].multiply(lax.rsqrt(variance))
        # Any term costs BIC's log(rows), and more as false candidates get more numerous.
        entry = jnp.log(jnp.maximum(problem.rows, 2)) + jnp.log(jnp.maximum(mask.sum(), 1))
        price = self.penalty * (entry + prior.price)
        price = jnp.where(mask, jnp.where(prior.forced, -jnp.inf, price), jnp.inf)
        sign = jnp.asarray(1.0 * (prior.lower >= 0) - 1.0 * (prior.upper <= 0), triangle.dtype)
        return triangle, price.astype(triangle.dtype), sign
