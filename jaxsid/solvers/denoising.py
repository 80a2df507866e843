"""The errors-in-variables solver."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool

from ..data.grid import Grid, centre_and_scale, to_grid
from ..data.records import Trajectory
from ..data.smoothing import smooth
from ..likelihood.estimation import Bounds, Point, StateSpace
from ..likelihood.field import ModelField
from ..likelihood.noise import Noise
from ..likelihood.observation import Observation
from ..models.base import AbstractModel
from ..numerics.derivatives import length, not_differentiable, without_gradient
from ..numerics.errors import DataError
from ..numerics.kalman import least_variance
from ..numerics.status import Result, is_ok
from .base import AbstractRegression, AbstractSolver, Model, Solution
from .regressions import BestSubset
from .rounds import Rounds, is_open, whitened


class Denoising(AbstractSolver):
    """Fit a noisy `Trajectory`, estimating the true states together with the parameters.

    It maximises `log_likelihood` in the parameters and in both noise levels, by Gauss-Newton steps
    on the iterated Kalman smoother. Every few steps `inner` chooses the terms, on the regression
    that the filter has whitened. No derivative of the data is taken, and times may be uneven.

    `.stats` has the `standard_errors`, `covariance` and `mask` of the parameters, the `states`,
    each state's `noise` and `process_noise` σ, and the number of `steps`. The errors and
    the covariance refuse a derivative. Where the data leave the terms open, the result is
    `ambiguous`.

    It stops once a step would gain less than `tolerance` in χ². The default goes on to round-off,
    since derivatives are those of a point of rest; 0.1 is faster, and close enough for the values.
    """

    inner: AbstractRegression = BestSubset()
    max_steps: int = eqx.field(default=100, static=True)
    tolerance: float = eqx.field(default=0.0, static=True)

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
        round_off = float(jnp.finfo(first.xs.dtype).eps) / 16
        rounds = Rounds(max(self.tolerance, round_off), self.max_steps, model.linear)
        minimum = rounds.fit(problem, first, frozen.prior(), self.inner.select)
        best, result, steps = lax.stop_gradient(minimum)
        keep = (best.point.parameters != 0) | (mask & model.prior().forced)
        point = _problem(model, grid, keep).differentiable(best)
        usable = jnp.isfinite(best.objective) & (grid.steps >= 0).all()
        result, whole = jnp.maximum(result, best.result), whitened(problem, best, frozen.prior())
        undecided = is_open(problem, best.point, whole) | without_gradient(self.inner).doubts(whole)
        result = jnp.where(undecided & is_ok(result), Result.ambiguous, result)
        result = jnp.where(usable, result, Result.nonfinite)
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
    curve, steps, scale = smooth(data, iterations=4), problem.grid.steps, problem.scale
    step = steps.sum() / (steps > 0).sum().astype(scale.dtype)
    variance = jnp.clip(curve.noise**2, least_variance(scale), scale**2)
    process = jnp.maximum(variance / step, 1e-2 * step * (curve.dxs**2).mean(0))
    parameters = jnp.where(mask & (not model.linear), model.parameters, 0).astype(scale.dtype)
    return Point(curve.xs, parameters, Noise(jnp.sqrt(variance), jnp.sqrt(process)), 0 * curve.xs)
