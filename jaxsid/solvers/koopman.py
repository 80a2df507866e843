"""Extended dynamic mode decomposition of the Koopman generator."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from ..data.records import Derivatives, Record, Trajectory
from ..models.dictionary import AbstractDictionary
from ..models.koopman import Koopman
from ..models.structure import checked
from ..numerics.derivatives import differentiable_minimum, not_differentiable, pseudo_inverse
from ..numerics.errors import DataError
from ..numerics.least_squares import column_norms, compress, matmul
from .samples import as_samples


@eqx.filter_jit
def fit_koopman(dictionary: AbstractDictionary, data: Record) -> Koopman:
    """The matrix L that minimises ‖dΨ/dt − L Ψ‖ over the data.

    `Derivatives` give dΨ/dt by the chain rule; for a model's generator, pass its derivatives at
    points of your choice. A `Trajectory` gives the change of Ψ over each interval, at any spacing.
    """
    if checked(dictionary).inputs:
        raise DataError("the Koopman generator needs a dictionary of the states alone")
    if not isinstance(data, Record) or data.xs.ndim != 2:
        raise DataError("expected one Derivatives(xs, dxs) or Trajectory(ts, xs)")
    if isinstance(data, Derivatives):
        values, rates = jax.jvp(jax.vmap(dictionary), (data.xs,), (data.dxs,))
        lifted = Derivatives(values, rates, mask=data.mask)
    else:
        mask = None if data.mask is None else data.mask.all(axis=1)
        lifted = Trajectory(data.ts, jax.vmap(dictionary)(data.xs), mask=mask, run=data.run)
    samples = as_samples(lifted)
    values, rates = samples.average(lambda terms, _: terms), samples.targets
    frozen = jax.lax.stop_gradient(values)
    norms = column_norms(frozen)

    def with_derivatives(rate: Array, row: Array) -> Array:
        free = jnp.ones(row.shape, bool)
        return differentiable_minimum(lambda row: rate - matmul(values, row), row, free)

    solved = matmul(pseudo_inverse(frozen / norms)[0], rates).T / norms
    generator = jax.vmap(with_derivatives)(rates.T, solved)
    rows = jnp.concatenate([values, rates], axis=1) / jnp.sqrt(samples.count)
    generator = jnp.where(jnp.isfinite(rows).all(), generator, jnp.nan)
    triangle = not_differentiable(compress(rows), "Koopman.triangle", rows)
    return Koopman(dictionary, generator, triangle, matmul(rows.T, rows))
