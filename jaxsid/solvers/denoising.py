"""The errors-in-variables solver."""

from dataclasses import replace
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool

from ..data.grid import Grid, centre_and_scale, to_grid
from ..data.records import Trajectory
from ..data.smoothing import smooth
from ..likelihood.estimation import Bounds, Estimate, Point, StateSpace
from ..likelihood.field import ModelField
from ..likelihood.noise import Noise
from ..likelihood.observation import Observation
from ..models.base import AbstractModel
from ..numerics.derivatives import length, not_differentiable, without_gradient
from ..numerics.errors import DataError
from ..numerics.gauss_newton import GaussNewton, Minimum, continuation
from ..numerics.kalman import least_variance
from ..numerics.least_squares import solve_triangle
from ..numerics.status import Result
from .base import AbstractRegression, AbstractSolver, Model, Regression, Solution
from .regressions import BestSubset

# After this many rounds of a few steps each, the terms stay as they are.
_ROUNDS, _STEPS_A_ROUND = 12, 4


class Denoising(AbstractSolver):
    """Fit a noisy `Trajectory`, estimating the true states together with the parameters.

    It maximises `log_likelihood` in the parameters and in both noise levels, by Gauss-Newton steps
    on the iterated Kalman smoother. Every few steps `inner` chooses the terms, on the regression
    that the filter has whitened. No derivative of the data is taken, and times may be uneven.

    `.stats` has the `standard_errors`, `covariance` and `mask` of the parameters, the `states`,
    each state's `noise` and `process_noise` σ, and the number of `steps`. The errors and
    the covariance refuse a derivative.
    """

    inner: AbstractRegression = BestSubset()
    max_steps: int = eqx.field(default=100, static=True)

    def __check_init__(self) -> None:
        if not isinstance(self.inner, AbstractRegression):
            raise DataError(
                "Denoising takes a regression such as BestSubset(), Thresholded(0.1) or "
                f"LeastSquares(), not {type(self.inner).__name__}"
            )

    def solve(self, model: Model, data: Any, mask: Bool[Array, " parameters"]) -> Solution[Model]:
        if not isinstance(data, Trajectory):
            raise DataError("Denoising fits a Trajectory(ts, xs); Derivatives need no denoising")
        grid = to_grid(data)
        frozen, frozen_data, frozen_grid = without_gradient((model, data, grid))
        problem = _problem(frozen, frozen_grid, mask)
        first = _first_point(frozen, frozen_data, problem, mask)
        best, result, steps = lax.stop_gradient(self._rounds(frozen, problem, first, mask))
        keep = (best.point.parameters != 0) | (mask & model.prior().forced)
        point = _problem(model, grid, keep).differentiable(best)
        usable = jnp.isfinite(best.objective) & (grid.steps >= 0).all()
        result = jnp.where(usable, jnp.maximum(result, best.result), Result.nonfinite)
        covariance = not_differentiable(best.covariance, "Denoising's covariance", (model, data))
        stats = {
            "mask": keep,
            "standard_errors": length(jnp.diag(covariance)),
            "covariance": covariance,
            "states": point.xs,
            "noise": point.noise.measurement,
            "process_noise": point.noise.process,
            "steps": steps,
        }
        parameters = jnp.where(usable, point.parameters, jnp.nan)
        return Solution(model.with_parameters(parameters), result.astype(jnp.int32), stats)

    def _rounds(
        self, model: AbstractModel, problem: StateSpace, first: Point, mask: Array
    ) -> Minimum[Estimate]:
        prior, rows, bounds = model.prior(), problem.grid.observed.sum(), problem.bounds
        assert bounds is not None
        # The derivatives are those of a point of rest, so the last round goes all the way.
        round_off = float(jnp.finfo(first.xs.dtype).eps) / 16

        def select(estimate: Estimate) -> tuple[Point, Array]:
            """The terms that `inner` chooses, at the values that the linearisation gives them."""
            triangle, values = estimate.filtered.triangle, estimate.point.parameters
            whole = Regression(triangle, rows, prior, mask, values).finite().from_zero()
            # Where even the full dictionary misfits, the noise is still underestimated.
            variance = whole.triangle[-1, -1] ** 2 / jnp.maximum(rows - mask.sum(), 1)
            keep = self.inner.select(whole._replace(variance=jnp.maximum(variance, 1)))
            if model.linear:
                values = solve_triangle(whole.triangle, keep, prior.lower, prior.upper)[0]
            return estimate.point._replace(parameters=jnp.where(keep, values, 0), pace=None), keep

        def stage(carry: tuple[Point, Array, Array, Array], index: Array) -> tuple:
            point, keep, last, spent = carry
            steps = jnp.select([last, index == 0], [self.max_steps - spent, 1], _STEPS_A_ROUND)
            driver = GaussNewton(jnp.where(last, round_off, 0.2), steps, near=25.0)
            minimum = replace(problem, bounds=bounds._replace(free=keep)).fit(point, driver)
            point, chosen = select(minimum.best)
            settled = (chosen == keep).all() & (minimum.best.remaining < 1)
            ending = settled | (index >= _ROUNDS) | (spent + 3 * _STEPS_A_ROUND > self.max_steps)
            going = ~last & (minimum.result != Result.nonfinite)
            return (point, chosen, ending, spent + minimum.steps), minimum, going

        return continuation(stage, (first, mask, jnp.array(False), jnp.int32(0)))


def _problem(model: AbstractModel, grid: Grid, mask: Array) -> StateSpace:
    scale, prior = centre_and_scale(grid.ys, grid.observed)[1], model.prior()
    parameters = lax.stop_gradient(jnp.asarray(model.parameters, scale.dtype))
    reach = jnp.where(model.linear | (parameters == 0), jnp.inf, 2 * jnp.abs(parameters))
    bounds = Bounds(mask, *jnp.array([prior.lower, prior.upper, reach], scale.dtype))
    limits = {"measurement": (jnp.sqrt(least_variance(scale)), jnp.inf)}
    observation = Observation(10 * scale**2, 10 * scale**2)
    return StateSpace(ModelField(model, mask), grid, observation, scale, bounds, limits)


def _first_point(model: AbstractModel, data: Trajectory, problem: StateSpace, mask: Array) -> Point:
    """A spline through the data, and a model's error as large as the noise."""
    curve, steps, scale = smooth(data), problem.grid.steps, problem.scale
    step = steps.sum() / (steps > 0).sum().astype(scale.dtype)
    variance = jnp.clip(curve.noise**2, least_variance(scale), scale**2)
    process = jnp.maximum(variance / step, 1e-2 * step * (curve.dxs**2).mean(0))
    parameters = jnp.where(mask & (not model.linear), model.parameters, 0).astype(scale.dtype)
    return Point(curve.xs, parameters, Noise(jnp.sqrt(variance), jnp.sqrt(process)), 0 * curve.xs)
