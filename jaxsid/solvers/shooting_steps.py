"""Two ways to lower the misfit of multiple shooting."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from ..numerics.implicit import closing_in
from ..numerics.least_squares import column_norms, compress, matmul, rank_tolerance, solve_triangle
from .shooting import Point, Shooting

_LEAST_DAMPING = 2.0**-26


class Limits(NamedTuple):
    free: Bool[Array, " parameters"]
    lower: Float[Array, " parameters"]
    upper: Float[Array, " parameters"]
    # The variance allowed to a gap at the end.
    slack: Float[Array, ""]
    max_steps: int


def _choose(condition: Array, new: Any, old: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), new, old)


class _Search(NamedTuple):
    best: Point
    # The parameters and states to try next.
    trial: tuple[Array, Array]
    triangle: Float[Array, "parameters+1 parameters+1"]
    slack: Float[Array, ""]
    damping: Float[Array, ""]
    # The most that the last step moved a state.
    stride: Float[Array, ""]
    steps: Int[Array, ""]
    done: Bool[Array, ""]


def levenberg_marquardt(problem: Shooting, start: Point, limits: Limits) -> tuple[Any, ...]:
    """Damped Gauss-Newton steps. The slack falls tenfold whenever they stop gaining."""
    size, dtype = start.parameters.size, start.parameters.dtype
    eps, tolerance = jnp.finfo(dtype).eps, rank_tolerance(dtype)

    def step(search: _Search) -> _Search:
        trial = problem.shoot(*search.trial)
        old, new = (problem.misfit(point, search.slack) for point in (search.best, trial))
        # Close to the minimum the gain is below round-off, and the step is still good.
        better = new < old * (1 + tolerance)
        best = _choose(better, trial, search.best)
        damping = jnp.where(
            better, jnp.maximum(search.damping / 10, _LEAST_DAMPING), search.damping * 10
        )
        tight = search.slack <= limits.slack
        gain = jnp.abs(old - new) / (jnp.minimum(old, new) + eps * trial.states.size)
        stride = jnp.abs(trial.states - search.best.states).max()
        # Damping holds back the weakest directions, in which the misfit hardly changes.
        closing = better & (
            (search.damping > _LEAST_DAMPING) | closing_in(stride, 0.8 * search.stride)
        )
        settled = jnp.where(tight, (gain < 10 * eps**0.5) & ~closing, gain < 0.02)
        # A step that is small only because it was damped says nothing of convergence.
        settled = (settled & (search.damping <= 1e-2)) | (damping > 1e6)
        stride = jnp.where(settled, jnp.inf, stride)
        slack = jnp.where(settled, jnp.maximum(search.slack / 10, limits.slack), search.slack)
        damping = jnp.where(settled, jnp.minimum(damping, 1e-3), damping)
        reduced = problem.reduce(best, slack, jnp.maximum(damping, eps**0.5))
        brakes = jnp.sqrt(damping) * column_norms(reduced.triangle)[:-1]
        damped = compress(jnp.vstack([reduced.triangle, jnp.eye(size, size + 1) * brakes[:, None]]))
        room = limits.lower - best.parameters, limits.upper - best.parameters
        change = solve_triangle(damped.astype(dtype), limits.free, *room)[0]
        parameters = jnp.where(limits.free, jnp.clip(best.parameters + change, *limits[1:3]), 0)
        done = (settled & tight) | ~jnp.isfinite(jnp.minimum(old, new))
        # In a batch a finished member is still shot, and from NaN that takes no step.
        trial = parameters, jnp.where(done, jnp.nan, problem.move(best, reduced, parameters))
        return _Search(
            best, trial, reduced.triangle, slack, damping, stride, search.steps + 1, done
        )

    triangle = jnp.zeros((size + 1, size + 1), dtype)
    slack, (damping, stride) = jnp.maximum(limits.slack, 1), jnp.array([1e-2, jnp.inf], dtype)
    search = lax.while_loop(
        lambda search: ~search.done & (search.steps < limits.max_steps),
        step,
        _Search(start, start[:2], triangle, slack, damping, stride, jnp.int32(0), jnp.array(False)),
    )
    return search.best, search.triangle, search.steps, search.done


def descend(problem: Shooting, start: Point, limits: Limits, optimizer: Any) -> tuple[Any, ...]:
    """The optimiser sees only θ: the states follow it by one Gauss-Newton step each time.

    The slack falls during the first half of the steps, and the best of the second half is kept.
    """
    optimizer = optax.with_extra_args_support(optimizer)
    size, dtype = start.parameters.size, start.parameters.dtype
    count, half = problem.observed.sum(), max(limits.max_steps // 2, 1)

    def step(carry: Any, index: Array) -> tuple[Any, None]:
        point, trial, memory, stride, best = carry
        trial = problem.shoot(*trial)
        slack = limits.slack ** jnp.minimum((index + 1) / half, 1).astype(dtype)
        misfit = problem.misfit(trial, slack)
        usable = jnp.isfinite(misfit)
        point, stride = _choose(usable, trial, point), jnp.where(usable, stride, stride / 2)
        reduced = problem.reduce(point, slack, jnp.finfo(dtype).eps ** 0.5)

        def loss(parameters: Array) -> Array:
            change = jnp.where(limits.free, point.parameters - parameters, 0)
            return jnp.sum(matmul(reduced.triangle, jnp.append(change, 1)) ** 2) / count

        value, gradient = jax.value_and_grad(loss)(point.parameters)
        # A gradient that only presses on a bound must not build up momentum.
        pressed = jnp.where(
            gradient > 0, point.parameters <= limits.lower, point.parameters >= limits.upper
        )
        gradient = jnp.where(pressed, 0, gradient)
        update, memory = optimizer.update(
            gradient, memory, point.parameters, value=value, grad=gradient, value_fn=loss
        )
        parameters = jnp.clip(point.parameters + stride * update, limits.lower, limits.upper)
        parameters = jnp.where(limits.free, parameters, 0).astype(dtype)
        better = usable & ((index < half) | (value < best[0]))
        best = _choose(better, (value, point, reduced.triangle), best)
        trial = (
            parameters,
            point.states + stride * (problem.move(point, reduced, parameters) - point.states),
        )
        return (point, trial, memory, stride, best), None

    best = jnp.array(jnp.inf, dtype), start, jnp.zeros((size + 1, size + 1), dtype)
    carry = start, start[:2], optimizer.init(start.parameters), jnp.ones((), dtype), best
    _, point, triangle = lax.scan(step, carry, jnp.arange(limits.max_steps))[0][-1]
    return point, triangle, jnp.int32(limits.max_steps), True
