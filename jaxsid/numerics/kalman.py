"""The Kalman filter and smoother for x[n] = F[n] x[n-1] + b[n] + w[n], y[n] = x[n] + v[n].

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
_UNROLLED = 2


class Gains(NamedTuple):
    """What the filter knows before it sees a value."""

    transition: Float[Array, "nodes dim dim"]
    # The covariance of x[n] given the earlier measurements.
    predicted: Float[Array, "nodes dim dim"]
    gain: Float[Array, "nodes dim dim"]
    # Turns an innovation into independent unit errors; its unobserved rows are zero.
    whitener: Float[Array, "nodes dim dim"]
    log_determinant: Float[Array, ""]


class Adjoint(NamedTuple):
    """Minus the gradient of half the misfit with respect to some quantity, and its variance."""

    mean: Float[Array, "*nodes dim"]
    variance: Float[Array, "*nodes dim dim"]


def covariance_pass(
    covariance: Float[Array, "dim dim"],
    transition: Float[Array, "nodes dim dim"],
    process: Float[Array, "nodes dim dim"],
    noise: Float[Array, "nodes dim"],
    observed: Bool[Array, "nodes dim"],
) -> tuple[Float[Array, "dim dim"], Gains]:
    """The last filtered covariance, and the gains. Entries are taken in one at a time."""
    dim = covariance.shape[0]
    eye = jnp.eye(dim, dtype=covariance.dtype)

    def take_in(covariance: Array, entry: tuple[Any, ...]) -> tuple[Array, Array]:
        i, noise, observed = entry
        row = covariance[i]
        inverse = jnp.where(observed, 1 / (jnp.abs(row[i]) + noise), 0)
        # Row and column i shrink by a ratio: a difference would cancel when noise is small.
        shrunk = covariance * jnp.where(observed, noise * inverse, 1)
        crossed = (eye[i, :, None] + eye[i]) > 0
        return jnp.where(crossed, shrunk, covariance - row[:, None] * row * inverse), row

    def step(covariance: Array, node: tuple[Array, ...]) -> tuple[Array, tuple[Array, ...]]:
        transition, process, noise, observed = node
        predicted = product(transition, covariance, transition.T) + process
        predicted = (predicted + predicted.T) / 2
        if dim > _UNROLLED:
            covariance, rows = lax.scan(take_in, predicted, (jnp.arange(dim), noise, observed))
        else:
            covariance, parts = predicted, []
            for i in range(dim):
                covariance, row = take_in(covariance, (i, noise[i], observed[i]))
                parts.append(row)
            rows = jnp.stack(parts)
        return covariance, (predicted, rows)

    covariance, (predicted, rows) = lax.scan(
        step, covariance, (transition, process, noise, observed)
    )
    spread = jnp.where(observed, jnp.abs(rows.diagonal(0, 1, 2)) + noise, 1)
    single_gains = (rows * (observed / spread)[..., None]).mT
    decorrelate = invert(eye + jnp.tril(single_gains, -1))
    return covariance, Gains(
        transition,
        predicted,
        gain=product(single_gains, decorrelate),
        whitener=decorrelate * (observed * lax.rsqrt(spread))[..., None],
        log_determinant=jnp.log(spread).sum(),
    )


def mean_pass(
    mean: Float[Array, "dim sides"],
    gains: Gains,
    forcing: Float[Array, "nodes dim sides"],
    measured: Float[Array, "nodes dim"],
) -> tuple[Float[Array, "dim sides"], Float[Array, "nodes dim sides"]]:
    """The last filtered mean and the predicted ones. Only the last side sees the measurements."""

    def step(mean: Array, node: tuple[Array, ...]) -> tuple[Array, Array]:
        transition, gain, forcing, measured = node
        predicted = product(transition, mean) + forcing
        return predicted + product(gain, innovations(predicted, measured)), predicted

    return lax.scan(step, mean, (gains.transition, gains.gain, forcing, measured))


def innovations(
    predicted: Float[Array, "*nodes dim sides"], measured: Float[Array, "*nodes dim"]
) -> Float[Array, "*nodes dim sides"]:
    """What the measurements add to the prediction, for each right-hand side."""
    last = jnp.arange(predicted.shape[-1]) == predicted.shape[-1] - 1
    return jnp.where(last, measured[..., None], 0) - predicted


class Smoothed(NamedTuple):
    """The states given every measurement, and how the misfit pulls on each source of noise."""

    mean: Float[Array, "nodes dim"]
    variance: Float[Array, "nodes dim"]
    process: Adjoint
    measurement: Adjoint


def smoothing_pass(
    later: Adjoint,
    gains: Gains,
    predicted: Float[Array, "nodes dim"],
    measured: Float[Array, "nodes dim"],
) -> tuple[Adjoint, Smoothed]:
    """Go backwards from the adjoint of the last filtered state to that of the one before all."""
    precision = product(gains.whitener.mT, gains.whitener)
    pull = apply(gains.whitener.mT, apply(gains.whitener, measured - predicted))
    kept = jnp.eye(pull.shape[1], dtype=pull.dtype) - gains.gain
    through = product(kept, gains.transition)

    def carried(matrix: Array, adjoint: Adjoint, own: Adjoint) -> Adjoint:
        return Adjoint(
            own.mean + apply(matrix.mT, adjoint.mean),
            own.variance + product(matrix.mT, adjoint.variance, matrix),
        )

    own, nothing = Adjoint(pull, precision), Adjoint(pull * 0, precision * 0)
    earlier, filtered = lax.scan(
        lambda adjoint, node: (carried(node[0], adjoint, node[1]), adjoint),
        later,
        (through, carried(gains.transition, own, nothing)),
        reverse=True,
    )
    process = carried(kept, filtered, own)
    explained = (product(gains.predicted, process.variance) * gains.predicted).sum(-1)
    return earlier, Smoothed(
        mean=predicted + apply(gains.predicted, process.mean),
        variance=jnp.maximum(gains.predicted.diagonal(0, 1, 2) - explained, 0),
        process=process,
        measurement=carried(-gains.gain, filtered, own),
    )
