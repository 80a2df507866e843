"""The forms in which a user may say which parameters to fit."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool

from ..models.base import AbstractModel
from ..models.structure import AbstractStructure
from ..models.unstructured import Unstructured
from ..numerics.derivatives import pseudo_inverse
from ..numerics.errors import DataError
from ..numerics.least_squares import column_norms, explained, rank_tolerance
from .samples import Samples, as_samples


def parameter_mask(model: AbstractModel, data: Any, mask: Any, terms: Any) -> Bool[Array, " size"]:
    """One flag for each parameter, from the `mask` and `terms` of `fit`."""
    flags = jnp.ones(model.parameters.shape, bool)
    if mask is not None:
        table, own = _shapes(model)
        if mask.shape == table == own and not isinstance(model, Unstructured):
            raise DataError(
                f"a mask of shape {table} is ambiguous for this model: pass terms=table for the "
                "terms of each equation (from select_terms), or a flat mask for the coefficients"
            )
        if mask.shape in (flags.shape, own):
            flags = mask.ravel()
        elif mask.shape == table:
            flags = _from_table(model, data, mask)
        else:
            raise DataError(f"mask has shape {mask.shape}; it needs that of the parameters, {own}")
    return flags if terms is None else flags & _from_table(model, data, terms)


def _shapes(model: AbstractModel) -> tuple[tuple[int, ...] | None, tuple[int, ...]]:
    if isinstance(model, AbstractStructure):
        return (model.dictionary.size, model.dictionary.dim), model.coefficients.shape
    return None, model.parameters.shape


def _from_table(model: Any, data: Any, table: Bool[Array, "terms dim"]) -> Bool[Array, " size"]:
    """The coefficients that take part in some field whose equations use only the terms in `table`.

    A column cannot be judged alone, since its unwanted terms may cancel against another's. So take
    from each column what the table can express, and find the null space of what is left.
    """
    shape, _ = _shapes(model)
    if table.shape != shape:
        raise DataError(
            f"terms has shape {table.shape}; it needs the dictionary's (terms, dim), {shape}"
        )
    if isinstance(model, Unstructured):
        return table.ravel()
    points = _scattered(as_samples(data), 4 * model.parameters.size)
    values = lax.stop_gradient(points.average(model.dictionary))
    columns = lax.stop_gradient(points.average(model.columns))
    defined = jnp.isfinite(values).all(axis=1) & jnp.isfinite(columns).all(axis=(1, 2))
    values = jnp.where(defined[:, None], values, 0)
    columns = jnp.where(defined[:, None, None], columns, 0)
    # Equations in small units must count as much as the others.
    columns /= column_norms(columns.mT.reshape(-1, columns.shape[1]))[:, None]
    columns /= column_norms(columns.reshape(-1, columns.shape[2]))

    def forbidden(allowed: Array, equation: Array) -> Array:
        return equation - explained(values * allowed, equation)

    left = jax.vmap(forbidden, in_axes=1)(table, columns)
    null = pseudo_inverse(left.reshape(-1, columns.shape[2]))[1]
    return jnp.diag(null) > rank_tolerance(values.dtype) ** 0.75


def _scattered(samples: Samples, count: int) -> Samples:
    """Points whose coordinates come from different samples, so that they lie on no one orbit."""
    generator = np.random.default_rng(0)
    order = jnp.argsort(~jnp.any(samples.weights != 0, axis=1))

    def shuffle(values: Array) -> Array:
        rows = (generator.random((2, count, values.shape[2])) * samples.count).astype(int)
        low, high = (jnp.take_along_axis(values[:, 0], order[each], axis=0) for each in rows)
        return (low + (high - low) * generator.random(low.shape).astype(low.dtype))[:, None]

    xs, us = jax.tree.map(shuffle, (samples.xs, samples.us))
    return Samples(xs, us, jnp.ones((count, 1), xs.dtype), xs[:, 0])
