"""The state-space model linearised along a path: from a field and a grid to a regression and back.

Each parameter is one more right-hand side of the Kalman filter. Its innovations are then a
regression with unit errors for the change in the parameters, and its smoother corrects the path.

A grid may go through in pieces of one length, and each stage is compiled apart. Called from the
host, a record of a new length or a model with new terms therefore compiles nothing.
"""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import jax.numpy as jnp
from jaxtyping import Array, Float

from ..data.grid import Grid
from ..numerics import kalman
from ..numerics.any_array import AnyArray
from ..numerics.compilation import stage
from ..numerics.least_squares import compress, matmul
from ..numerics.small import apply, product
from .field import AbstractField, Parameters
from .noise import Variances
from .transition import AbstractTransition, Nodes, Steps

ByNode = TypeVar("ByNode", Grid, Variances)
# The numbers that the forward pass may keep for the backward pass: so many, and so many a node.
_KEPT, _KEPT_BY_NODE = 2**24, 200


class Piece(NamedTuple):
    """What the forward pass finds in one piece of the grid."""

    rows: slice
    steps: Steps
    gains: kalman.Gains
    # For each parameter and then the misfit: the predicted states, and the measurements.
    predicted: Float[Array, "nodes dim parameters+1"]
    measured: Float[Array, "nodes outputs parameters+1"]
    readings: Float[Array, "nodes outputs"]


class SmoothedPath(NamedTuple):
    """The smoother's answer for one change in the parameters."""

    shift: Nodes
    variance: Nodes
    # The shift that the measurements before each node would give, and those up to it.
    predicted: Nodes
    filtered: Nodes
    # The sensors' true values after the shift, the part that is due to it, and how fast they move.
    readings: Float[AnyArray, "nodes outputs"]
    reading_shift: Float[AnyArray, "nodes outputs"]
    reading_variance: Float[AnyArray, "nodes outputs"]
    reading_rate: Float[AnyArray, "nodes outputs"]
    innovations: Float[AnyArray, "nodes outputs"]
    # A measurement less what all the others predict for it, and the precision of that.
    residuals: Float[AnyArray, "nodes outputs"]
    precision: Float[AnyArray, "nodes outputs"]
    # The squared pull of the misfit on each step's noise, and what chance would give.
    process_seen: Nodes
    process_expected: Nodes
    # The field, and the variance of the transition's own error.
    rate: Nodes
    slack: Nodes
    # The step times a bound on the fastest rate of the linearised field.
    stiffness: Float[AnyArray, " nodes"]


class Filtered(NamedTuple):
    """The regression for a change in the parameters, as the triangle of [design | target]."""

    triangle: Float[AnyArray, "parameters+1 parameters+1"]
    # The product of each column with the target. Unlike the triangle, these have derivatives.
    products: Float[AnyArray, " parameters+1"]
    # Of the covariance of the measurements.
    log_determinant: Float[AnyArray, ""]
    # The filter's covariance and mean at the last node.
    covariance: Float[AnyArray, "dim dim"]
    mean: Float[AnyArray, "dim parameters+1"]

    @property
    def misfit(self) -> Float[AnyArray, ""]:
        """The sum of the squared innovations."""
        return self.products[-1]


class Filter(NamedTuple):
    """A field along the path `xs`, under given noise. `length` nodes go through at a time."""

    field: AbstractField
    transition: AbstractTransition
    grid: Grid
    scale: Float[Array, " dim"]
    length: int
    xs: Nodes
    parameters: Parameters
    hindsight: Nodes
    variances: Variances

    def pieces(self) -> Iterator[tuple[Piece, Filtered, Callable[[], Piece]]]:
        """The forward pass: each piece, the sums so far, and a way to compute the piece again."""
        xp, dtype = self.xs.__array_namespace__(), self.xs.dtype
        dim, sides = len(self.scale), len(self.parameters) + 1
        shapes = (sides, sides), (sides,), (), (dim, dim), (dim, sides)
        sums = Filtered(*(xp.zeros(shape, dtype) for shape in shapes))
        earlier = xp.where(self.grid.fresh[:, None], self.xs, xp.roll(self.xs, 1, 0))

        def advance(rows: slice, sums: Filtered) -> tuple[Piece, Filtered]:
            grid, variances = _part(self.grid, rows), _part(self.variances, rows)
            ends, model = (earlier[rows], self.xs[rows]), (self.field, self.parameters)
            steps, design, measured, readings = (_linearise if xp is jnp else _compiled_linearise)(
                self.transition, *model, grid, ends, self.hindsight[rows], self.scale, variances.ys
            )
            noise = steps.transition, steps.response, steps.bend, steps.slack, design, variances
            covariance, gains = _gains(sums.covariance, grid.observed, *noise)
            sums, predicted = _absorb(
                sums, covariance, gains, steps.columns, steps.defect, measured
            )
            return Piece(rows, steps, gains, predicted, measured, readings), sums

        for first in range(0, len(self.xs), self.length):
            again = functools.partial(advance, slice(first, first + self.length), sums)
            piece, sums = again()
            # On the host this waits, so that pieces do not pile up in the device's queue.
            sums = Filtered(*map(xp.asarray, sums))
            yield piece, sums, lambda again=again: again()[0]

    def forwards(self) -> tuple[Filtered, Callable[[Parameters], SmoothedPath]]:
        """The regression, and the smoother as a function of the change in the parameters."""
        xp, nodes, dim = self.xs.__array_namespace__(), *self.xs.shape
        # With many states and parameters, the early pieces are filtered twice rather than kept.
        kept = (_KEPT + _KEPT_BY_NODE * nodes) // (dim * (6 * dim + 3 * len(self.parameters)))
        recalls, sums = [], None
        for piece, sums, again in self.pieces():  # noqa: B007
            recalls.append(again if piece.rows.stop < nodes - kept else lambda piece=piece: piece)
        assert sums is not None

        def smooth(change: Parameters) -> SmoothedPath:
            zeros = 0 * sums.covariance
            adjoint, parts = kalman.Adjoint(zeros[0], zeros), []
            for recall in reversed(recalls):
                _, steps, gains, *sides, readings = recall()
                noise = steps.response, steps.bend, steps.rate, steps.slack, steps.stiffness
                adjoint, part = _smooth(adjoint, gains, *noise, readings, *_combine(*sides, change))
                parts.append(map(xp.asarray, part))
            return SmoothedPath(*map(xp.concatenate, zip(*parts[::-1], strict=True)))

        return sums, smooth


def _part(whole: ByNode, rows: slice) -> ByNode:
    return whole._make(field[rows] for field in whole)


def _linearise(
    transition: AbstractTransition,
    field: AbstractField,
    parameters: Parameters,
    grid: Grid,
    ends: tuple[Nodes, Nodes],
    hindsight: Nodes,
    scale: Float[Array, " dim"],
    ys: Float[Array, "nodes outputs"],
) -> tuple[Steps, kalman.Design, Array, Array]:
    """The steps, H, the measurements of each right-hand side, and what the sensors should read."""
    grid = grid._replace(steps=jnp.where(grid.fresh, 0, grid.steps))
    steps = transition.linearise(field, parameters, grid, ends, hindsight, scale)
    steps = steps._replace(transition=jnp.where(grid.fresh[:, None, None], 0, steps.transition))
    sensors = field.readings(parameters, ends[1], grid.us[:, 2])
    readings, design, columns = sensors or (ends[1], None, jnp.zeros_like(steps.columns))
    measured = jnp.concatenate([columns, (ys - readings)[..., None]], -1)
    return steps, design, jnp.where(grid.observed[..., None], measured, 0), readings


# Under a trace a model may hold what is no array, and needs no compilation of its own.
_compiled_linearise = stage(_linearise)


@stage
def _gains(
    covariance: Array,
    observed: Array,
    transition: Array,
    response: Array,
    bend: Array,
    slack: Nodes,
    design: kalman.Design,
    variances: Variances,
) -> tuple[Array, kalman.Gains]:
    process = product(response * (variances.process + slack)[:, None], response.mT)
    process += product(bend * variances.process[:, None], bend.mT)
    return kalman.covariance_pass(
        covariance, transition, process, variances.measurement, observed, design
    )


@stage
def _absorb(
    sums: Filtered,
    covariance: Array,
    gains: kalman.Gains,
    columns: Array,
    defect: Nodes,
    measured: Array,
) -> tuple[Filtered, Array]:
    """Take one piece's rows into the triangle."""
    forcing = -jnp.concatenate([columns, defect[..., None]], -1)
    mean, predicted = kalman.mean_pass(sums.mean, gains, forcing, measured)
    rows = kalman.innovations(gains, predicted, measured).reshape(-1, len(sums.triangle))
    return Filtered(
        compress(jnp.concatenate([sums.triangle, rows])),
        sums.products + matmul(rows[:, -1], rows),
        sums.log_determinant + gains.log_determinant,
        covariance,
        mean,
    ), predicted


@stage
def _combine(predicted: Array, measured: Array, change: Parameters) -> tuple[Array, ...]:
    """The predictions and the measurements after the change, and what it adds to the readings."""
    moved = apply(measured[..., :-1], change)
    return predicted[..., -1] - apply(predicted[..., :-1], change), measured[..., -1] - moved, moved


@stage
def _smooth(
    later: kalman.Adjoint,
    gains: kalman.Gains,
    response: Array,
    bend: Array,
    rate: Nodes,
    slack: Nodes,
    stiffness: Array,
    readings: Array,
    predicted: Nodes,
    measured: Array,
    moved: Array,
) -> tuple[kalman.Adjoint, SmoothedPath]:
    def read(vectors: Nodes) -> Array:
        return kalman.observe(gains.design, vectors[..., None])[..., 0]

    earlier, (shift, covariance, process, error) = kalman.smoothing_pass(
        later, gains, predicted, measured
    )
    spread = kalman.observe(gains.design, kalman.observe(gains.design, covariance).mT)
    precision, surprise = error.variance.diagonal(0, 1, 2), measured - read(predicted)
    return earlier, SmoothedPath(
        shift,
        jnp.maximum(covariance.diagonal(0, 1, 2), 0),
        predicted,
        filtered=predicted + apply(gains.gain, surprise),
        readings=readings + moved + read(shift),
        reading_shift=moved + read(shift),
        reading_variance=jnp.maximum(spread.diagonal(0, 1, 2), 0),
        reading_rate=read(rate),
        innovations=apply(gains.whitener, surprise),
        residuals=error.mean / jnp.where(precision > 0, precision, 1),
        precision=precision,
        process_seen=sum(apply(each.mT, process.mean) ** 2 for each in (response, bend)),
        process_expected=sum(
            (each * product(process.variance, each)).sum(1) for each in (response, bend)
        ),
        rate=rate,
        slack=slack,
        stiffness=stiffness,
    )
