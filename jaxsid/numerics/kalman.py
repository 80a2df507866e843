"""The Kalman filter and smoother: x[n] = F[n] x[n-1] + b[n] + w[n], y[n] = H[n] x[n] + v[n].

The three passes stand apart, since the covariances do not depend on b or y: one set of gains
whitens any number of right-hand sides. An unobserved entry is a skipped update, a new run is
F = 0 with a wide w, and padding is F = I with w = 0. Each pass takes and returns its carry, so
a long record may go through in pieces. The smoother is de Jong's, which inverts no covariance
(Durbin and Koopman, Time Series Analysis by State Space Methods, chapter 4).
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from .small import apply, invert, product

# Up to this many states, an unrolled step is small enough for XLA to fuse the whole pass.
_UNROLLED_OUTPUTS = 2
_FASTEST_PACE = 16.0

# A number for each of the variances that are estimated.
ByVariance = Float[Array, "*shape"]
# H, or None where each state is measured directly.
Design = Float[Array, "*nodes outputs dim"] | None


class Gains(NamedTuple):
    """What the filter knows before it sees a value."""

    transition: Float[Array, "nodes dim dim"]
    design: Design
    # The covariance of x[n] given the earlier measurements.
    predicted: Float[Array, "nodes dim dim"]
    gain: Float[Array, "nodes dim outputs"]
    # Turns an innovation into independent unit errors; its unobserved rows are zero.
    whitener: Float[Array, "nodes outputs outputs"]
    log_determinant: Float[Array, ""]


class Adjoint(NamedTuple):
    """Minus the gradient of half the misfit with respect to some quantity, and its variance."""

    mean: Float[Array, "*nodes dim"]
    variance: Float[Array, "*nodes dim dim"]


def observe(design: Design, states: Float[Array, "*n dim _"]) -> Float[Array, "*n outputs _"]:
    """H times a matrix."""
    return states if design is None else product(design, states)


def covariance_pass(
    covariance: Float[Array, "dim dim"],
    transition: Float[Array, "nodes dim dim"],
    process: Float[Array, "nodes dim dim"],
    noise: Float[Array, "nodes outputs"],
    observed: Bool[Array, "nodes outputs"],
    design: Design = None,
) -> tuple[Float[Array, "dim dim"], Gains]:
    """The last filtered covariance, and the gains. Entries are taken in one at a time."""
    outputs = noise.shape[1]
    eye = jnp.eye(outputs, dtype=covariance.dtype)

    def take_in(covariance: Array, entry: tuple[Any, ...]) -> tuple[Array, Array]:
        i, noise, observed, h = entry
        row = covariance[i] if h is None else apply(covariance, h)
        variance = jnp.abs(row[i] if h is None else (h * row).sum()) + noise
        inverse = jnp.where(observed, 1 / variance, 0)
        updated = covariance - row[:, None] * row * inverse
        # That difference cancels where the noise is small. Joseph's form mends it, and so does
        # shrinking row and column i by a ratio.
        if h is not None:
            leftover = apply(updated, h) - noise * inverse * row
            return updated - leftover[:, None] * row * inverse, row
        shrunk = covariance * jnp.where(observed, noise * inverse, 1)
        return jnp.where((eye[i, :, None] + eye[i]) > 0, shrunk, updated), row

    def step(covariance: Array, node: tuple[Any, ...]) -> tuple[Array, tuple[Array, ...]]:
        transition, process, *entries = node
        predicted = product(transition, covariance, transition.T) + process
        predicted = (predicted + predicted.T) / 2
        if outputs > _UNROLLED_OUTPUTS:
            covariance, rows = lax.scan(take_in, predicted, (jnp.arange(outputs), *entries))
        else:
            covariance, parts = predicted, []
            for i in range(outputs):
                entry = (None if each is None else each[i] for each in entries)
                covariance, row = take_in(covariance, (i, *entry))
                parts.append(row)
            rows = jnp.stack(parts)
        return covariance, (predicted, rows)

    nodes = transition, process, noise, observed, design
    covariance, (predicted, rows) = lax.scan(step, covariance, nodes)
    spread = jnp.where(observed, jnp.abs(observe(design, rows.mT).diagonal(0, 1, 2)) + noise, 1)
    single_gains = (rows * (observed / spread)[..., None]).mT
    decorrelate = invert(eye + jnp.tril(observe(design, single_gains), -1))
    gain = product(single_gains, decorrelate)
    whitener = decorrelate * (observed * lax.rsqrt(spread))[..., None]
    return covariance, Gains(transition, design, predicted, gain, whitener, jnp.log(spread).sum())


def mean_pass(
    mean: Float[Array, "dim sides"],
    gains: Gains,
    forcing: Float[Array, "nodes dim sides"],
    measured: Float[Array, "nodes outputs #sides"],
) -> tuple[Float[Array, "dim sides"], Float[Array, "nodes dim sides"]]:
    """The last filtered mean and the predicted ones, for each right-hand side."""

    def step(mean: Array, node: tuple[Any, ...]) -> tuple[Array, Array]:
        transition, design, gain, forcing, measured = node
        predicted = product(transition, mean) + forcing
        return predicted + product(gain, measured - observe(design, predicted)), predicted

    return lax.scan(step, mean, (gains.transition, gains.design, gains.gain, forcing, measured))


def innovations(
    gains: Gains,
    predicted: Float[Array, "nodes dim sides"],
    measured: Float[Array, "nodes outputs #sides"],
) -> Float[Array, "nodes outputs sides"]:
    """What the measurements add to the prediction, as independent errors of variance 1."""
    return product(gains.whitener, measured - observe(gains.design, predicted))


class Moments(NamedTuple):
    """The states given every measurement, and how the misfit pulls on each source of noise."""

    mean: Float[Array, "nodes dim"]
    covariance: Float[Array, "nodes dim dim"]
    process: Adjoint
    measurement: Adjoint


def smoothing_pass(
    later: Adjoint,
    gains: Gains,
    predicted: Float[Array, "nodes dim"],
    measured: Float[Array, "nodes outputs"],
) -> tuple[Adjoint, Moments]:
    """Go backwards from the adjoint of the last filtered state to that of the one before all."""

    def carried(matrix: Array, adjoint: Adjoint, own: Adjoint | None = None) -> Adjoint:
        mean = apply(matrix.mT, adjoint.mean)
        variance = product(matrix.mT, adjoint.variance, matrix)
        if own is None:
            return Adjoint(mean, variance)
        return Adjoint(own.mean + mean, own.variance + variance)

    design, whitener = gains.design, gains.whitener
    white = innovations(gains, predicted[..., None], measured[..., None])[..., 0]
    own = Adjoint(apply(whitener.mT, white), product(whitener.mT, whitener))
    on_states = own if design is None else carried(design, own)
    taken = gains.gain if design is None else product(gains.gain, design)
    kept = jnp.eye(predicted.shape[1], dtype=predicted.dtype) - taken
    earlier, filtered = lax.scan(
        lambda adjoint, node: (carried(node[0], adjoint, node[1]), adjoint),
        later,
        (product(kept, gains.transition), carried(gains.transition, on_states)),
        reverse=True,
    )
    process = carried(kept, filtered, on_states)
    mean = predicted + apply(gains.predicted, process.mean)
    covariance = gains.predicted - product(gains.predicted, process.variance, gains.predicted)
    return earlier, Moments(mean, covariance, process, carried(-gains.gain, filtered, own))


def least_variance(scale: ByVariance) -> ByVariance:
    """The smallest noise that the filter can tell from round-off, for values of size `scale`."""
    return 20 * scale.__array_namespace__().finfo(scale.dtype).eps * scale**2


def rebalance(
    variances: ByVariance, pace: ByVariance, seen: ByVariance, expected: ByVariance, limit: float
) -> tuple[ByVariance, ByVariance]:
    """One Fellner-Schall update, by a factor of at most `limit`: the new variances and pace.

    The likelihood's slope in a variance is `seen − expected`, and the update multiplies by their
    ratio. That crawls where a variance is nearly negligible, so the ratio is raised to a power
    that doubles while its direction holds. `pace` is that power, signed by the direction.
    """
    xp = variances.__array_namespace__()
    informed = expected > 0
    ratio = xp.where(informed, seen / xp.where(informed, expected, 1), 1)
    change = xp.log(xp.clip(ratio, 1 / limit, limit))
    speed = xp.where(change * pace > 0, 2 * xp.abs(pace), xp.abs(pace) / 4)
    # Close to the maximum, a higher pace would circle it for ever.
    fastest = xp.where(xp.abs(change) < 3e-3, 1.5, _FASTEST_PACE)
    speed = xp.clip(speed, 1, fastest).astype(change.dtype)
    return variances * xp.clip(xp.exp(speed * change), 1 / limit, limit), xp.sign(change) * speed
