"""`fit_many`: a batch of records, in chunks, over all devices."""

import math
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from ..data.derivatives import Derivatives
from ..data.trajectory import Trajectory
from ..numerics.batches import default_chunk, map_members
from ..numerics.errors import DataError
from .base import AbstractSolver, Model, Solution
from .fit import checked_solver, compiled_fit


def fit_many(
    model: Model,
    data: Derivatives | Trajectory,
    solver: AbstractSolver | None = None,
    *,
    mask: Any = None,
    terms: Any = None,
    chunk: int | None = None,
    devices: Sequence[Any] | None = None,
) -> Solution[Model]:
    """`fit` for each record along the first axis of `data`. The answer's arrays gain that axis.

    Each device fits `chunk` records at a time, which bounds the memory. A record that fails has its
    own `.result` and NaN coefficients, and leaves the others alone. `stack_records` makes a batch
    of records of unequal length. `model`, `mask` and `terms` are shared, unless they have the batch
    axis too. `devices` defaults to all, in every process.
    """
    solver = checked_solver(model, data, solver, masked=mask is not None or terms is not None)
    if data.xs.ndim != 3:
        raise DataError(f"xs has shape {data.xs.shape}; fit_many needs (records, samples, dim)")
    size, parameters = len(data.xs), model.parameters.shape[-1]
    mask, terms = (None if flags is None else jnp.asarray(flags, bool) for flags in (mask, terms))
    arguments = (model, data, solver, mask, terms)
    flags = [
        each is not None and (each.ndim == 3 or each.shape == (size, parameters))
        for each in (mask, terms)
    ]
    batched = (model.parameters.ndim == 2, True, False, *flags)
    members, shared = eqx.partition(
        arguments, tuple(eqx.is_array if each else False for each in batched)
    )
    if any(leaf.shape[:1] != (size,) for leaf in jax.tree.leaves(members)):
        raise DataError(f"the data hold {size} records; a batched model or mask needs as many")
    if chunk is None:
        # Beside the design matrix, a fit holds several copies of its data.
        chunk = default_chunk((math.prod(data.xs.shape[1:]) + parameters) * (parameters + 8))
    return map_members(_fit_one, members, shared, chunk, devices)


def _fit_one(member: Any, shared: Any) -> Solution:
    return compiled_fit(*eqx.combine(member, shared))
