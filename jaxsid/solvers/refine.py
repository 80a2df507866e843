"""`refine`: fit a model's simulated trajectory to the measurements."""

from typing import Any

import diffrax
import equinox as eqx
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array

from ..data.arrays import as_columns, as_floats
from ..data.mesh import centre_and_scale
from ..data.trajectory import Trajectory
from ..models.base import AbstractModel
from ..numerics.errors import DataError
from ..numerics.implicit import differentiable_rest, newton_step, without_gradient
from ..numerics.least_squares import column_norms, matmul, solve_triangle
from ..numerics.status import Result
from .base import Model, Solution
from .shooting import Point, Shooting
from .shooting_steps import Limits, descend, levenberg_marquardt


def refine(
    model: Model,
    trajectory: Trajectory,
    optimizer: optax.GradientTransformation | None = None,
    *,
    noise: Any = None,
    states: Any = None,
    drift: float = 0.01,
    hold: bool = False,
    solver: diffrax.AbstractSolver | None = None,
    max_steps: int = 300,
) -> Solution[Model]:
    """Adjust the parameters until the model's own trajectories pass through the data.

    This is multiple shooting with a node at every sample. The gaps between the pieces are closed
    gradually, which avoids the local minima of one long simulation. Zero coefficients stay zero and
    bounds hold. The default optimiser is Levenberg-Marquardt; an optax one takes `max_steps` steps.

    Args:
        noise: the scale of each state's misfit; by default its standard deviation.
        states: a first guess of the state at every sample, for states that were never measured.
        drift: how far the gaps may add up to over the record, in units of `noise`. Raise it for a
            model too rough to follow a long record.
        hold: keep the inputs constant between samples.
        solver: the diffrax solver of each interval, such as `Rosenbrock()` for a stiff model.

    `.stats` holds `states`, `loss` (the mean squared misfit), `covariance` and `steps`. The
    parameters, `states` and `loss` have the derivatives of the minimum, in both modes.
    """
    if not isinstance(model, AbstractModel) or not isinstance(trajectory, Trajectory):
        raise DataError("refine takes a fitted model and a Trajectory(ts, xs)")
    if trajectory.xs.ndim != 2:
        raise DataError(f"xs has shape {trajectory.xs.shape}; refine a batch with jax.vmap")
    if noise is not None:
        noise = as_floats("noise", noise)
        if noise.shape not in ((), trajectory.xs.shape[1:]):
            raise DataError(
                f"noise has shape {noise.shape}; give one number, or one for each state"
            )
    if states is not None:
        states = as_columns("states", states, trajectory.ts.shape)
    solver = solver or diffrax.Tsit5()
    return _refine(model, trajectory, noise, states, optimizer, drift, hold, solver, max_steps)


@eqx.filter_jit
def _refine(
    model: Any,
    data: Trajectory,
    noise: Any,
    guess: Any,
    optimizer: Any,
    drift: float,
    hold: bool,
    solver: diffrax.AbstractSolver,
    max_steps: int,
) -> Solution:
    dtype = data.xs.dtype
    observed = ~jnp.isnan(data.xs) if data.mask is None else data.mask
    labels = jnp.zeros(data.ts.shape, int) if data.run is None else data.run
    fresh = (labels != jnp.roll(labels, 1)).at[0].set(True)
    states = _filled(data.xs, observed) if guess is None else guess.astype(dtype)
    spread = centre_and_scale(states, jnp.ones_like(observed))[1]
    spread = spread if noise is None else jnp.broadcast_to(noise, spread.shape).astype(dtype)
    scale = jnp.where(spread > 0, spread, 1)
    problem = Shooting(model, data, scale, observed, fresh, solver, hold)

    prior, parameters = model.prior(), jnp.asarray(model.parameters, dtype)
    lower, upper = (jnp.asarray(bound, dtype) for bound in (prior.lower, prior.upper))
    free = (parameters != 0) | prior.forced
    parameters = jnp.where(free, jnp.clip(parameters, lower, upper), 0)
    # Gaps below the error of integration cannot be closed.
    floor = (30 * jnp.finfo(dtype).eps ** 0.8 * jnp.abs(states / scale).max()) ** 2
    slack = jnp.maximum(drift**2 / len(states), floor).astype(dtype)
    limits = Limits(free, lower, upper, slack, max_steps)
    # A point that any real one beats, so that the loops need only one call of `shoot`.
    shapes = (states.shape, (*states.shape, scale.size), (*states.shape, parameters.size))
    start = Point(parameters, states / scale, *(jnp.full(each, jnp.nan, dtype) for each in shapes))
    frozen = without_gradient((problem, start, limits))
    found = levenberg_marquardt(*frozen) if optimizer is None else descend(*frozen, optimizer)
    best, triangle, steps, done = lax.stop_gradient(found)
    parameters, states = _differentiable(problem, best, triangle, limits)

    count = observed.sum()
    total = jnp.sum(problem.residuals(states) ** 2)
    unknowns = free.sum() + fresh.sum() * scale.size
    variance = total / jnp.maximum(count - unknowns, 1) if noise is None else 1
    _, covariance, result = solve_triangle(triangle, free)
    result = jnp.where(done, result, Result.max_steps_reached)
    result = jnp.where(jnp.isfinite(problem.misfit(best, slack)), result, Result.nonfinite)
    stats = {
        "states": states * scale,
        "loss": total / count,
        "covariance": lax.stop_gradient(covariance * variance),
        "steps": steps,
    }
    return Solution(model.with_parameters(parameters), result.astype(jnp.int32), stats)


def _differentiable(
    problem: Shooting, best: Point, triangle: Array, limits: Limits
) -> tuple[Array, Array]:
    """The parameters and states of `best`, differentiable as the rest of Gauss-Newton steps."""
    inside = limits.free & (limits.lower < best.parameters) & (best.parameters < limits.upper)
    _, covariance, result = solve_triangle(triangle, inside)
    # Each parameter is measured by its effect on the misfit, as the states are.
    units = 1 / column_norms(jnp.where(jnp.isfinite(triangle), triangle, 0))[:-1]

    def step(offsets: tuple[Array, Array]) -> tuple[Array, Array]:
        moved = jnp.where(inside, units * offsets[0], 0)
        point = problem.shoot(best.parameters + moved, best.states + offsets[1])
        reduced = problem.reduce(point, limits.slack, jnp.finfo(units.dtype).eps ** 0.5)
        change = newton_step(matmul(reduced.rows.T, reduced.rows), covariance, result, moved)
        shift = problem.move(point, reduced, point.parameters + change) - point.states
        return jnp.where(inside, change / units, -offsets[0]), shift

    offsets = differentiable_rest(step, (best.parameters, best.states))
    return best.parameters + jnp.where(inside, units * offsets[0], 0), best.states + offsets[1]


def _filled(xs: Array, observed: Array) -> Array:
    """The measurements, with the nearest one in each gap, and zero for a state that has none."""
    here = jnp.arange(len(xs))[:, None]
    before = lax.cummax(jnp.where(observed, here, -2 * len(xs)))
    after = lax.cummin(jnp.where(observed, here, 3 * len(xs)), reverse=True)
    nearest = jnp.clip(jnp.where(here - before <= after - here, before, after), 0, len(xs) - 1)
    return jnp.take_along_axis(jnp.where(observed, xs, 0), nearest, axis=0)
