"""A trajectory as a regression of each state's increments on the integrals of the terms."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from ..data.grid import Grid, to_grid
from ..data.interpolation import parabola
from ..data.records import Trajectory
from ..data.smoothing import smooth
from ..models.dictionary import AbstractDictionary

# The variance given to a value that was not measured, in units of the noise.
_ABSENT = 1e4
# In median gaps between measurements: where rows begin to lose weight, and where they are dropped.
_LONG_GAP, _LONGEST_GAP = 3, 20


class Increments(NamedTuple):
    """x[n] − x[n−1] ≈ integrals[n] · coefficients, with one row for the step into each sample."""

    changes: Float[Array, "samples dim"]
    integrals: Float[Array, "samples terms"]
    # An estimate of the quadrature's error in `integrals`.
    errors: Float[Array, "samples terms"]
    # The change in each term for one standard deviation of each state's noise.
    slopes: Float[Array, "samples dim terms"]
    # How much the step's length adds to the variance of its integrals; 1 for a typical step.
    doubt: Float[Array, " samples"]
    # Rows that are not usable hold zeros.
    usable: Bool[Array, " samples"]
    observed: Bool[Array, "samples dim"]


def to_increments(dictionary: AbstractDictionary, trajectory: Trajectory) -> Increments:
    """Integrate each term along the smoothed curve, by the Hermite-Simpson rule."""
    grid, curve = to_grid(trajectory), smooth(trajectory)
    values = jnp.where(grid.observed, grid.ys, curve.xs)
    # A spline that removes far less than its noise level has met data cleaner than it can resolve.
    clean = ((values - curve.xs) ** 2).sum(0) < grid.observed.sum(0) * curve.noise**2 / 4
    curve = curve._replace(xs=jnp.where(clean, values, curve.xs))
    terms, inputs = jax.vmap(dictionary), grid.us[:, -1]
    at_samples = terms(curve.xs, inputs)

    def simpson(span: Array, back: int, middle_inputs: Array) -> Array:
        xs, dxs, first = (jnp.roll(part, back, 0) for part in (curve.xs, curve.dxs, at_samples))
        middle = (xs + curve.xs) / 2 + span[:, None] / 8 * (dxs - curve.dxs)
        return span[:, None] / 6 * (first + 4 * terms(middle, middle_inputs) + at_samples)

    integrals = simpson(grid.steps, 1, grid.us[:, 1])
    # Richardson: the rule errs 32 times as much over two steps as over one.
    coarse = simpson(grid.steps + jnp.roll(grid.steps, 1), 2, _inputs_amid_two_steps(grid))
    errors = (coarse - integrals - jnp.roll(integrals, 1, 0)) / 30

    gaps = jnp.where(grid.steps[:, None] > 0, _gaps(grid), jnp.nan)
    stretch = jnp.nan_to_num(gaps / jnp.nanmedian(gaps, 0), nan=_LONGEST_GAP).max(1)
    usable = stretch < _LONGEST_GAP
    typical = jnp.where(usable, grid.steps, 0).sum() / usable.sum()
    slopes = jax.vmap(jax.jacfwd(dictionary))(curve.xs, inputs).mT * curve.noise[:, None]
    return Increments(
        changes=jnp.where(usable[:, None], values - jnp.roll(values, 1, 0), 0),
        integrals=jnp.where(usable[:, None], integrals, 0),
        errors=jnp.where((usable & jnp.roll(usable, 1))[:, None], errors, 0),
        # A root has an infinite slope at zero.
        slopes=jnp.where(usable[:, None, None] & jnp.isfinite(slopes), slopes, 0),
        doubt=jnp.where(usable, grid.steps / typical * (1 + (stretch / _LONG_GAP) ** 8), 1),
        usable=usable,
        observed=grid.observed,
    )


def _inputs_amid_two_steps(grid: Grid) -> Float[Array, "samples inputs"]:
    """The inputs halfway from the last sample but one, on the parabola of the longer step."""
    earlier, later = jnp.roll(grid.steps, 1)[:, None], grid.steps[:, None]
    in_later = later >= earlier
    us = jnp.where(in_later[..., None], grid.us, jnp.roll(grid.us, 1, 0))
    return parabola(us, (1 + jnp.where(in_later, -earlier / later, later / earlier)) / 2)


def _gaps(grid: Grid) -> Float[Array, "samples dim"]:
    """The time between the two measurements that enclose each step; NaN where one is lacking."""
    rows = jnp.arange(len(grid.steps))[:, None]
    before = jnp.roll(lax.cummax(jnp.where(grid.observed, rows, 0)), 1, 0)
    after = lax.cummin(jnp.where(grid.observed, rows, len(rows) - 1), reverse=True)
    states = jnp.arange(grid.observed.shape[1])
    clock, run = jnp.cumsum(grid.steps), jnp.cumsum(grid.fresh)
    enclosed = grid.observed[before, states] & grid.observed[after, states]
    return jnp.where(enclosed & (run[before] == run[after]), clock[after] - clock[before], jnp.nan)


def whiten(
    rows: Float[Array, "samples columns"],
    own_variance: Float[Array, " samples"],
    increments: Increments,
    state: Int[Array, ""],
) -> tuple[Float[Array, "samples columns"], Float[Array, ""]]:
    """Decorrelate the rows of one state's equation. Also returns the covariance's log determinant.

    A row's error is the difference of two measurements' errors, each of variance 1, plus an error
    of its own. The covariance is tridiagonal, and this is the forward substitution with its
    Cholesky factor: a leaky sum, which averages the noise away.
    """
    noises = jnp.where(increments.observed[:, state], 1, _ABSENT).astype(rows.dtype)

    def step(carry: tuple[Array, Array], sample: tuple[Array, ...]) -> tuple[tuple, tuple]:
        # The estimated error of the measurement before, and that estimate's variance.
        error, uncertainty = carry
        row, noise, own, usable = sample
        innovation, variance = row + error, uncertainty + own + noise
        gain = jnp.where(usable, noise / variance, 0)
        uncertainty = jnp.where(usable, gain * (uncertainty + own), noise)
        white = jnp.where(usable, innovation * lax.rsqrt(variance), 0)
        return (gain * innovation, uncertainty), (white, jnp.where(usable, variance, 1))

    samples = (rows, noises, own_variance, increments.usable)
    _, (white, variances) = lax.scan(step, (jnp.zeros_like(rows[0]), noises[0]), samples)
    return white, jnp.log(variances).sum()
