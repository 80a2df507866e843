"""`log_likelihood`: how probable a record is under a model and its noise."""

from collections.abc import Callable
from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..data.arrays import as_floats
from ..data.grid import centre_and_scale, to_grid
from ..data.interpolation import nearest
from ..data.records import Trajectory
from ..models.base import AbstractModel
from ..models.module import as_model
from ..numerics.derivatives import derived_as, without_gradient
from ..numerics.errors import DataError
from ..numerics.gauss_newton import GaussNewton, Minimum, continuation
from .estimation import Estimate, Point, StateSpace
from .field import ModelField
from .noise import Noise, Signal
from .observation import Observation
from .tails import SIZES

# The path is first smoothed under this much more process noise, in variances of the state a step.
_LOOSENESS = (1e-1, 1e-3, 1e-5, 1e-7, 0.0)


def log_likelihood(
    model: Callable[..., Array], trajectory: Trajectory, noise: Noise, *, substeps: int = 2
) -> Float[Array, ""]:
    """log p(measurements | model, noise), with the true states integrated out.

    The states obey dx = f dt + σ dW, and the first of each run has a flat prior. So where every
    state is measured, this is the likelihood of the other samples given the first. It is exact for
    a linear model, and otherwise Laplace's approximation around the likeliest path. It is
    differentiable in the model, the noise and the data. Data that are not finite give NaN.

    `model` is any equinox Module whose call `model(x, u=None)` is the derivative. The equations are
    solved to fourth order on `substeps` equal parts of each interval.
    """
    if not isinstance(trajectory, Trajectory) or trajectory.xs.ndim != 2:
        raise DataError("log_likelihood takes one Trajectory(ts, xs); use jax.vmap for a batch")
    if not isinstance(noise, Noise):
        raise DataError(f"expected Noise(measurement=..., process=...), not {type(noise).__name__}")
    if not isinstance(substeps, int) or substeps < 1:
        raise DataError(f"substeps must be a whole number from 1, not {substeps!r}")

    def checked(name: str, level: object) -> Array | None:
        size = len(SIZES) if name == "tails" else trajectory.xs.shape[1]
        if level is None:
            return None
        if (values := as_floats(name, level)).shape not in ((), (size,)):
            raise DataError(f"{name} has shape {values.shape}; give one number, or {size}")
        return jnp.broadcast_to(values, size).astype(trajectory.xs.dtype)

    noise = Noise(*map(checked, noise._fields, noise))
    return _log_likelihood(as_model(model), trajectory, noise, substeps)


@eqx.filter_jit
def _log_likelihood(model: AbstractModel, data: Trajectory, noise: Noise, substeps: int) -> Array:
    grid = to_grid(data).divided(np.full(len(data.ts), substeps))[0]
    xs = jax.lax.stop_gradient(nearest(grid.ys, grid.observed))
    scale = centre_and_scale(xs, jnp.ones_like(grid.observed))[1]
    # So wide a prior is flat, and still leaves the filter most of its digits.
    spread = (
        jax.lax.stop_gradient(scale**2 + noise.measurement**2) * jnp.finfo(xs.dtype).eps ** -0.45
    )
    noise = noise._replace(**{name: jnp.abs(level) for name, level in noise.levels.items()})
    field = ModelField(model)
    problem = StateSpace(field, grid, Observation(spread, spread), scale)
    plain = noise.tails is None and noise.levels.keys() <= {"measurement", "process"}
    signal = None if plain else Signal(xs, 0 * xs, 0 * xs, 0 * xs)
    start = Point(xs, jnp.zeros(0, xs.dtype), noise, 0 * xs, signal)

    frozen = replace(problem, field=without_gradient(field), grid=without_gradient(grid))
    own, step = without_gradient(noise), frozen.grid.steps.sum() / (frozen.grid.steps > 0).sum()

    def stage(point: Point, index: Array) -> tuple[Point, Minimum[Estimate], Array]:
        extra = jnp.array(_LOOSENESS, xs.dtype)[index]
        loose = own._replace(process=jnp.sqrt(own.process**2 + extra * scale**2 / step))
        minimum = frozen.fit(point._replace(noise=loose), GaussNewton(1.0 * (extra > 0), 50))
        return minimum.best.point._replace(pace=None), minimum, extra > 0

    best = continuation(stage, without_gradient(start)).best

    def settled_deviance() -> Array:
        point = problem.differentiable(best._replace(point=best.point._replace(noise=noise)))
        passes, around = problem.filter(point)
        filtered = passes.forwards()[0]
        return filtered.log_determinant + around.correction + filtered.misfit

    deviance = derived_as(best.deviance, settled_deviance)
    # A flat prior has no width to pay for.
    deviance -= (grid.first & grid.sampled).sum() * jnp.log(2 * jnp.pi * spread).sum()
    value = -(deviance + grid.observed.sum() * np.log(2 * np.pi)) / 2
    return jnp.where((grid.steps >= 0).all(), value, jnp.nan).astype(xs.dtype)
