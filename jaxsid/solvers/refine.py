"""`refine`: fit a model's simulated trajectory to the measurements."""

from typing import Any

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array

from ..data.arrays import as_columns, as_floats
from ..data.trajectory import Trajectory
from ..models.base import AbstractModel
from ..numerics.errors import DataError
from ..numerics.least_squares import solve_triangle
from ..numerics.status import Result
from .base import Model, Solution
from .shooting import Shooting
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

    `.stats` holds `states`, `loss` (the mean squared misfit), `covariance` and `steps`.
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
    model, trajectory, noise, states = _undifferentiated((model, trajectory, noise, states))
    solver = solver or diffrax.Tsit5()
    return _refine(model, trajectory, noise, states, optimizer, drift, hold, solver, max_steps)


@eqx.filter_custom_jvp
def _undifferentiated(tree: Any) -> Any:
    return tree


@_undifferentiated.def_jvp
def _(primals: Any, tangents: Any) -> Any:
    raise NotImplementedError("refine has no derivative; differentiate fit or simulate instead")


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
    spread = jnp.where(states.std(axis=0) > 0, states.std(axis=0), jnp.abs(states[0]))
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
    blank = jax.eval_shape(lambda: problem.shoot(parameters, states))
    start = jax.tree.map(lambda leaf: jnp.full(leaf.shape, jnp.nan, dtype), blank)
    start = start._replace(parameters=parameters, states=states / scale)
    if optimizer is None:
        best, triangle, steps, done = levenberg_marquardt(problem, start, limits)
    else:
        best, triangle, steps, done = descend(problem, start, limits, optimizer)

    count = observed.sum()
    total = jnp.sum(problem.residuals(best.states) ** 2)
    unknowns = free.sum() + fresh.sum() * scale.size
    variance = total / jnp.maximum(count - unknowns, 1) if noise is None else 1
    unbounded = jnp.full_like(lower, jnp.inf)
    _, covariance, result = solve_triangle(triangle, free, -unbounded, unbounded)
    result = jnp.where(done, result, Result.max_steps_reached)
    result = jnp.where(jnp.isfinite(problem.misfit(best, slack)), result, Result.nonfinite)
    stats = {
        "states": best.states * scale,
        "loss": total / count,
        "covariance": covariance * variance,
        "steps": steps,
    }
    return Solution(model.with_parameters(best.parameters), result.astype(jnp.int32), stats)


def _filled(xs: Array, observed: Array) -> Array:
    """The measurements, with the nearest one in each gap, and zero for a state that has none."""
    here = jnp.arange(len(xs))[:, None]
    before = lax.cummax(jnp.where(observed, here, -2 * len(xs)))
    after = lax.cummin(jnp.where(observed, here, 3 * len(xs)), reverse=True)
    nearest = jnp.clip(jnp.where(here - before <= after - here, before, after), 0, len(xs) - 1)
    return jnp.take_along_axis(jnp.where(observed, xs, 0), nearest, axis=0)
