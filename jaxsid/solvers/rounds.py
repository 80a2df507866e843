"""Terms and states together: a few Gauss-Newton steps, a new choice of terms, and so on."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool

from ..likelihood.estimation import Estimate, Point, StateSpace
from ..models.base import Prior
from ..numerics.gauss_newton import GaussNewton, Minimum, continuation
from ..numerics.least_squares import solve_triangle
from ..numerics.status import Result
from .base import Regression

Select = Callable[[Regression], Bool[Array, " parameters"]]


def whitened(problem: StateSpace, estimate: Estimate, prior: Prior) -> Regression:
    """The regression for all the parameters that `problem` frees, linearised as `estimate` is."""
    assert problem.bounds is not None
    rows, mask, values = problem.grid.observed.sum(), problem.bounds.free, estimate.point.parameters
    whole = Regression(estimate.filtered.triangle, rows, prior, mask, values).finite().from_zero()
    # Where even the full dictionary misfits, the noise is still underestimated.
    variance = whole.triangle[-1, -1] ** 2 / jnp.maximum(rows - mask.sum(), 1)
    return whole._replace(variance=jnp.maximum(variance, 1))


@dataclass(frozen=True)
class Rounds:
    """One traced loop, which ends once a round has changed neither the terms nor the fit.

    Attributes:
        tolerance: That of the last round, in χ².
        linear: Whether the regression also gives the values from which a round starts.
        most: After this many rounds the terms stay as they are.
        steps: The most in one round.
    """

    tolerance: float
    max_steps: int = 100
    linear: bool = True
    most: int = 12
    steps: int = 4

    def fit(
        self,
        problem: StateSpace,
        first: Point,
        prior: Prior,
        select: Select,
        finish: Callable[[Estimate, Point], Point] = lambda _, point: point,
    ) -> Minimum[Estimate]:
        """Fit the parameters that `select` keeps. `finish` may move the last round's start."""
        bounds = problem.bounds
        assert bounds is not None

        def stage(carry: tuple[Point, Array, Array, Array], index: Array) -> tuple:
            point, keep, last, spent = carry
            steps = jnp.select([last, index == 0], [self.max_steps - spent, 1], self.steps)
            driver = GaussNewton(jnp.where(last, self.tolerance, 0.2), steps, near=25.0)
            minimum = replace(problem, bounds=bounds._replace(free=keep)).fit(point, driver)
            best, whole = minimum.best, whitened(problem, minimum.best, prior)
            chosen, values = lax.cond(last, lambda _: keep, select, whole), best.point.parameters
            if self.linear:
                values = solve_triangle(whole.triangle, chosen, prior.lower, prior.upper)[0]
            point = best.point._replace(parameters=jnp.where(chosen, values, 0), pace=None)
            ending = ((chosen == keep).all() & (best.remaining < 1)) | (index >= self.most)
            ending |= spent + 3 * self.steps > self.max_steps
            point = lax.cond(ending, finish, lambda _, point: point, best, point)
            going = ~last & (minimum.result != Result.nonfinite)
            return (point, chosen, ending, spent + minimum.steps), minimum, going

        return continuation(stage, (first, bounds.free, jnp.array(False), jnp.int32(0)))
