"""A model's misfit to samples, its linearisation in the parameters, and descent on it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from ..models.base import AbstractModel
from ..numerics.least_squares import column_norms, matmul, rank_tolerance, solve_triangle
from .samples import Samples

MAX_STEPS = 200


def residuals(model: AbstractModel, samples: Samples) -> Float[Array, "samples dim"]:
    """What the model leaves unexplained."""
    return samples.targets - samples.average(model)


def linearise(model: AbstractModel, samples: Samples) -> Float[Array, "parameters+1 parameters+1"]:
    """R of [∂f/∂θ | residual], whose least-squares solution is the Gauss-Newton step."""

    def rows(part: Samples) -> Array:
        blocks = [part.average(model.columns), residuals(model, part)[..., None]]
        return jnp.concatenate(blocks, axis=-1).reshape(part.targets.size, -1)

    return samples.triangle(rows)


class _Descent(NamedTuple):
    parameters: Float[Array, " parameters"]
    triangle: Float[Array, "parameters+1 parameters+1"]
    damping: Float[Array, ""]
    converged: Bool[Array, ""]
    steps: Array


def descend(
    model: AbstractModel, samples: Samples, start: Array, keep: Bool[Array, " parameters"]
) -> tuple[Float[Array, " parameters"], Array, Bool[Array, ""]]:
    """Bounded Levenberg-Marquardt: the minimum, `linearise` there, and whether it converged."""
    prior = model.prior()
    tolerance = rank_tolerance(start.dtype)
    scale = jnp.linalg.norm(samples.targets)

    def at(parameters: Array) -> Array:
        return linearise(model.with_parameters(parameters), samples).astype(start.dtype)

    def step(state: _Descent) -> _Descent:
        here, triangle = state.parameters, state.triangle
        ridge = jnp.diag(jnp.sqrt(state.damping) * column_norms(triangle))[:-1]
        damped = jnp.concatenate([triangle, ridge])
        move = solve_triangle(damped, keep, prior.lower - here, prior.upper - here)[0]
        trial = jnp.where(keep, jnp.clip(here + move, prior.lower, prior.upper), 0)
        trial = trial.astype(here.dtype)
        reached = at(trial)
        # Near the minimum the gain is below round-off, and the step is still good.
        before, after = jnp.linalg.norm(triangle[:, -1]), jnp.linalg.norm(reached[:, -1])
        better = jnp.all(jnp.isfinite(reached)) & (after <= before * (1 + tolerance))
        return _Descent(
            jnp.where(better, trial, here),
            jnp.where(better, reached, triangle),
            jnp.where(better, state.damping / 10, jnp.maximum(state.damping * 10, 1e-4)),
            jnp.linalg.norm(matmul(triangle[:, :-1], move)) <= tolerance * (scale + before) / 8,
            state.steps + 1,
        )

    def unfinished(state: _Descent) -> Array:
        return ~state.converged & (state.steps < MAX_STEPS) & jnp.all(jnp.isfinite(state.triangle))

    start = jnp.where(keep, jnp.clip(start, prior.lower, prior.upper), 0).astype(start.dtype)
    first = _Descent(start, at(start), jnp.array(1e-4, start.dtype), jnp.array(False), jnp.array(0))
    last = jax.tree.map(lax.stop_gradient, lax.while_loop(unfinished, step, first))
    return last.parameters, last.triangle, last.converged
