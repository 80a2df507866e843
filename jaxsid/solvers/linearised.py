"""A model's misfit to samples, its linearisation in the parameters, and descent on it."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from ..models.base import AbstractModel
from ..numerics.derivatives import without_gradient
from ..numerics.gauss_newton import GaussNewton
from ..numerics.least_squares import column_norms, matmul, rank_tolerance, solve_triangle
from ..numerics.status import Result
from .samples import Samples

_DESCENT_STEPS = 200


def residuals(model: AbstractModel, samples: Samples) -> Float[Array, "samples dim"]:
    """What the model leaves unexplained."""
    return samples.targets - samples.average(model)


def linearise(model: AbstractModel, samples: Samples) -> Float[Array, "parameters+1 parameters+1"]:
    """R of [∂f/∂θ | residual], whose least-squares solution is the Gauss-Newton step."""

    def rows(part: Samples) -> Array:
        blocks = [part.average(model.columns), residuals(model, part)[..., None]]
        return jnp.concatenate(blocks, axis=-1).reshape(part.targets.size, -1)

    return samples.triangle(rows)


class _Local(NamedTuple):
    objective: Float[Array, ""]
    remaining: Float[Array, ""]
    parameters: Float[Array, " parameters"]
    triangle: Float[Array, "parameters+1 parameters+1"]


def minimise_misfit(
    model: AbstractModel, samples: Samples, start: Array, keep: Bool[Array, " parameters"]
) -> tuple[Float[Array, " parameters"], Array, Bool[Array, ""]]:
    """The minimum within the bounds, `linearise` there, and whether the steps converged."""
    model, samples, start = without_gradient((model, samples, start))
    prior, dtype = model.prior(), start.dtype

    def step(parameters: Array, triangle: Array, share: ArrayLike) -> Array:
        # As the share falls, Marquardt's damping turns the step towards the gradient.
        ridge = jnp.diag(jnp.sqrt(1e-3 * (share**-2 - 1)) * column_norms(triangle))[:-1]
        room = prior.lower - parameters, prior.upper - parameters
        return solve_triangle(jnp.concatenate([triangle, ridge.astype(dtype)]), keep, *room)[0]

    def local(parameters: Array) -> _Local:
        triangle = linearise(model.with_parameters(parameters), samples).astype(dtype)
        gain = matmul(triangle[:, :-1], step(parameters, triangle, 1.0))
        return _Local(jnp.sum(triangle[:, -1] ** 2), jnp.sum(gain**2), parameters, triangle)

    def inside(parameters: Array) -> Array:
        return jnp.where(keep, jnp.clip(parameters, prior.lower, prior.upper), 0).astype(dtype)

    def move(at: _Local, share: ArrayLike) -> Array:
        return inside(at.parameters + step(at.parameters, at.triangle, share))

    resolved = rank_tolerance(dtype) * jnp.sum(samples.targets**2)
    tolerance = rank_tolerance(dtype) * resolved / 64
    driver = GaussNewton(tolerance, _DESCENT_STEPS, resolved, patience=0, shortest=1e-6)
    best, result, _ = driver.minimise(local, move, inside(start))
    return best.parameters, best.triangle, result == Result.successful
