"""The errors-in-variables fit, linearised: from a field and a mesh to a regression and back.

Over each step h the states must obey the Hermite-Simpson rule

    x₁ − x₀ = h (f₀ + 4 f½ + f₁) / 6 + w,    x½ = (x₀ + x₁) / 2 + h (f₀ − f₁) / 8,

where w, the model's own error, has a variance proportional to h. Linearised in the states and the
parameters, that is a state-space model with one right-hand side for each parameter. The filter's
innovations are a regression with unit errors, and its smoother corrects the states.

A smoothed state already knows the error w of its own step. Columns evaluated there would correlate
with w, and a randomly driven system would seem to have no damping. So they are evaluated at the
states that the past alone predicts, as in a prediction-error method.

A mesh comes in pieces of one length, and each stage is compiled apart. Called from the host, a
record of a new length or a dictionary with new terms therefore compiles nothing.
"""

import abc
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..data.mesh import Mesh
from ..numerics import kalman
from ..numerics.factorisations import qr_triangle
from ..numerics.small import apply, invert, product
from .quadrature import hermite

# The spread allowed to the first state of a run, in variances of that state.
_DIFFUSE = 10.0
# The numbers that the forward pass may keep for the backward pass: so many, and so many a node.
_KEPT, _KEPT_BY_NODE = 2**24, 200


class AbstractField(eqx.Module):
    """A vector field, linearised at many points at once."""

    @abc.abstractmethod
    def linearise(
        self,
        parameters: Float[Array, " parameters"],
        xs: Float[Array, "points dim"],
        us: Float[Array, "points inputs"],
    ) -> tuple[
        Float[Array, "points dim"],
        Float[Array, "points dim dim"],
        Float[Array, "points dim parameters"],
    ]:
        """f, ∂f/∂x and ∂f/∂θ."""


class Point(NamedTuple):
    """Where the problem is linearised."""

    xs: Float[Array, "nodes dim"]
    parameters: Float[Array, " parameters"]
    # Variances: fixed, per square of the signal, and per unit time. A zero stays zero.
    noise: Float[Array, "3 dim"]
    # What later measurements have added to the states at the middle of each step.
    hindsight: Float[Array, "nodes dim"]


class Filtered(NamedTuple):
    """What the forward pass leaves of one piece for the backward pass."""

    gains: kalman.Gains
    # Takes an error in the rule to the error that it causes in x₁.
    response: Float[Array, "nodes dim dim"]
    predicted: Float[Array, "nodes dim parameters+1"]
    measured: Float[Array, "nodes dim"]


class Whitened(NamedTuple):
    """The regression for a change in the parameters, as the triangle of [design | target]."""

    triangle: Float[Array, "parameters+1 parameters+1"]
    log_determinant: Float[Array, ""]
    # The filter's covariance and mean at the last node.
    covariance: Float[Array, "dim dim"]
    mean: Float[Array, "dim parameters+1"]
    pieces: list[Callable[[], Filtered]]


class Corrected(NamedTuple):
    """The smoother's answer for one change in the parameters."""

    shift: Float[Array, "nodes dim"]
    variance: Float[Array, "nodes dim"]
    # The shift that the measurements before each node would give, and those up to it.
    predicted: Float[Array, "nodes dim"]
    filtered: Float[Array, "nodes dim"]
    # Innovations, and residuals of each measurement against all the others, with unit variance.
    innovations: Float[Array, "nodes dim"]
    residuals: Float[Array, "nodes dim"]
    # For the two measurement levels and the process level: the squared pull on each, seen and
    # expected. Their difference is the slope of the likelihood.
    pulls: Float[Array, "2 3 dim"]


@jax.jit
def _discretise(
    field: AbstractField,
    parameters: Float[Array, " parameters"],
    mesh: Mesh,
    xs: Float[Array, "nodes+1 dim"],
    hindsight: Float[Array, "nodes dim"],
) -> tuple[Array, Array, Array, Array]:
    """The transition, response, forcing and measurements of the corrections to `xs`."""
    x0, x1, h = xs[:-1], xs[1:], mesh.steps[:, None]
    ends = field.linearise(
        parameters, jnp.concatenate([x0, x1]), jnp.concatenate([mesh.us[:, 0], mesh.us[:, 2]])
    )
    (f0, f1), (j0, j1), (g0, g1) = (jnp.split(value, 2) for value in ends)
    middle = hermite(0.5, h, (x0, x1), (f0, f1))
    middles = field.linearise(
        parameters, jnp.concatenate([middle, middle - hindsight]), jnp.tile(mesh.us[:, 1], (2, 1))
    )
    (f, _), (j, _), (g, foreseen) = (jnp.split(value, 2) for value in middles)
    defect = x1 - x0 - h / 6 * (f0 + 4 * f + f1) - mesh.bias
    h, eye, carried = h[..., None], jnp.eye(xs.shape[1], dtype=xs.dtype), ~mesh.fresh[:, None, None]
    early = eye + h / 6 * (j0 + 2 * j) + h**2 / 12 * product(j, j0)
    late = eye - h / 6 * (j1 + 2 * j) + h**2 / 12 * product(j, j1)
    columns = h / 6 * (g0 + 4 * g + g1) + h**2 / 12 * product(j, g0 - g1)
    columns += h * jnp.where(jnp.isfinite(foreseen), foreseen - g, 0)
    response = jnp.where(carried, invert(late), 0)
    forcing = -product(response, jnp.concatenate([columns, defect[..., None]], -1))
    return product(response, early), response, forcing, jnp.where(mesh.observed, mesh.ys - x1, 0)


@jax.jit
def _gains(
    covariance: Float[Array, "dim dim"],
    mesh: Mesh,
    transition: Float[Array, "nodes dim dim"],
    response: Float[Array, "nodes dim dim"],
    noise: Float[Array, "3 dim"],
    scale: Float[Array, " dim"],
) -> tuple[Float[Array, "dim dim"], kalman.Gains]:
    error = noise[2] * mesh.steps[:, None] + mesh.slack
    process = product(response * error[:, None, :], response.mT)
    process += mesh.fresh[:, None, None] * jnp.diag(_DIFFUSE * scale**2)
    variances = (mesh.patterns * noise[:2]).sum(1)
    return kalman.covariance_pass(covariance, transition, process, variances, mesh.observed)


_predict = jax.jit(kalman.mean_pass)


@jax.jit
def _rows(gains: kalman.Gains, predicted: Array, measured: Array) -> Array:
    return product(gains.whitener, kalman.innovations(predicted, measured))


@jax.jit
def _absorb(
    triangle: Array, mean: Array, gains: kalman.Gains, forcing: Array, measured: Array
) -> tuple[Array, Array, Array]:
    """Take one piece's rows into the triangle."""
    mean, predicted = kalman.mean_pass(mean, gains, forcing, measured)
    rows = _rows(gains, predicted, measured)
    stacked = jnp.concatenate([triangle, rows.reshape(-1, len(triangle))])
    return qr_triangle(stacked), mean, predicted


def whiten(
    field: AbstractField,
    pieces: Sequence[Mesh],
    point: Point,
    scale: Float[Array, " dim"],
    damping: Float[Array, " parameters+1"] | None = None,
    remember: bool = True,
) -> Whitened:
    """Filter every piece. `remember` saves time if `correct` is to follow.

    `damping` is the diagonal of extra rows, which hold each parameter near its present value.
    """
    xs, parameters, noise, hindsight = point
    xp: Any = xs.__array_namespace__()
    dim, sides, length = len(scale), len(parameters) + 1, len(pieces[0].ys)
    triangle = xp.zeros((sides, sides), xs.dtype) if damping is None else xp.diag(damping)
    covariance, mean = xp.zeros((dim, dim), xs.dtype), xp.zeros((dim, sides), xs.dtype)
    xs = xp.concatenate([xs[:1], xs])

    def linearised(
        index: int, covariance: Array
    ) -> tuple[Array, kalman.Gains, Array, Array, Array]:
        mesh, first, last = pieces[index], index * length, (index + 1) * length
        transition, response, forcing, measured = _discretise(
            field, parameters, mesh, xs[first : last + 1], hindsight[first:last]
        )
        covariance, gains = _gains(covariance, mesh, transition, response, noise, scale)
        return covariance, gains, response, forcing, measured

    def again(index: int, covariance: Array, mean: Array) -> Filtered:
        _, gains, response, forcing, measured = linearised(index, covariance)
        return Filtered(gains, response, _predict(mean, gains, forcing, measured)[1], measured)

    # With many states and parameters, the early pieces are filtered twice rather than kept.
    kept = (_KEPT + _KEPT_BY_NODE * len(xs)) // (length * dim * (5 * dim + sides))
    filtered, total = [], xp.zeros((), xs.dtype)
    for index in range(len(pieces)):
        recall = functools.partial(again, index, covariance, mean)
        covariance, gains, response, forcing, measured = linearised(index, covariance)
        triangle, mean, predicted = _absorb(triangle, mean, gains, forcing, measured)
        # On the host this also waits, so that pieces do not pile up in the device's queue.
        total = total + xp.asarray(gains.log_determinant)
        if remember and index >= len(pieces) - 1 - kept:
            recall = functools.partial(Filtered, gains, response, predicted, measured)
        filtered.append(recall)
    return Whitened(xp.asarray(triangle), total, xp.asarray(covariance), xp.asarray(mean), filtered)


def whitened_rows(whitened: Whitened, sides: list[int]) -> Float[Array, "nodes dim sides"]:
    """Some columns of the regression, before they were compressed."""
    xp: Any = whitened.triangle.__array_namespace__()
    return xp.concatenate(
        [
            xp.asarray(_rows(piece.gains, piece.predicted, piece.measured))[..., sides]
            for piece in (recall() for recall in whitened.pieces)
        ]
    )


@jax.jit
def _combine(predicted: Array, change: Array) -> Array:
    return predicted[..., -1] - apply(predicted[..., :-1], change)


@jax.jit
def _smooth(later: kalman.Adjoint, mesh: Mesh, piece: Filtered) -> tuple[kalman.Adjoint, Corrected]:
    gains, response, predicted, measured = piece
    earlier, (shift, variance, process, error) = kalman.smoothing_pass(
        later, gains, predicted, measured
    )
    spread = error.variance.diagonal(0, 1, 2)
    on_noise = jnp.stack([error.mean**2, spread])[:, :, None] * mesh.patterns
    on_process = mesh.steps[:, None] * jnp.stack(
        [
            apply(response.mT, process.mean) ** 2,
            (response * product(process.variance, response)).sum(1),
        ]
    )
    return earlier, Corrected(
        shift,
        variance,
        predicted,
        filtered=predicted + apply(gains.gain, measured - predicted),
        innovations=apply(gains.whitener, measured - predicted),
        residuals=error.mean * jax.lax.rsqrt(jnp.where(spread > 0, spread, 1)),
        pulls=jnp.concatenate([on_noise.sum(1), on_process.sum(1)[:, None]], 1),
    )


def correct(
    whitened: Whitened, pieces: Sequence[Mesh], change: Float[Array, " parameters"]
) -> Corrected:
    """Smooth the states, given this change in the parameters."""
    xp: Any = whitened.triangle.__array_namespace__()
    zeros = whitened.covariance * 0
    adjoint, parts = kalman.Adjoint(zeros[0], zeros), []
    for mesh, recall in zip(pieces[::-1], whitened.pieces[::-1], strict=True):
        piece = recall()
        piece = piece._replace(predicted=_combine(piece.predicted, change))
        adjoint, part = _smooth(adjoint, mesh, piece)
        parts.append(Corrected._make(map(xp.asarray, part)))
    *by_node, pulls = zip(*parts[::-1], strict=True)
    return Corrected._make([*map(xp.concatenate, by_node), sum(pulls)])
