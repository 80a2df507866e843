"""`fit_many`: a batch of records, in chunks, over all devices."""

import math
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from ..data.derivatives import Derivatives
from ..data.trajectory import Trajectory
from ..numerics.errors import DataError
from .base import AbstractSolver, Model, Solution
from .devices import DIVIDED, device_mesh, divide, place, replicate
from .fit import checked_solver, compiled_fit

# Entries of the design matrices in one chunk. A CPU wants them in its cache; an accelerator wants
# as many as fit with room to spare.
_CPU_ENTRIES, _ACCELERATOR_ENTRIES = 2**19, 2**26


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
    if chunk is not None and chunk < 1:
        raise DataError(f"chunk must be at least 1, not {chunk}")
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
    mesh = device_mesh(jax.devices() if devices is None else devices)
    if chunk is None:
        entries = _CPU_ENTRIES if jax.default_backend() == "cpu" else _ACCELERATOR_ENTRIES
        chunk = max(entries // ((data.xs.size // size + parameters) * (parameters + 1)), 1)
    return _fit_many(place(members, mesh, True), place(shared, mesh, False), chunk, mesh)


@eqx.filter_jit
def _fit_many(members: Any, shared: Any, chunk: int, mesh: Mesh | None) -> Solution:
    size = len(jax.tree.leaves(members)[0])
    # What is not an array, such as a network's activation, cannot pass through a loop.
    fixed = []

    def fit_one(member: Any) -> Solution:
        arrays, rest = eqx.partition(compiled_fit(*eqx.combine(member, shared)), eqx.is_array)
        fixed.append(rest)
        return arrays

    def fit_part(part: Any) -> Solution:
        count = len(jax.tree.leaves(part)[0])
        chunks = math.ceil(count / chunk)
        width = math.ceil(count / chunks)

        # The last chunk is filled with repeats, so that only one shape is compiled.
        indices = jnp.minimum(jnp.arange(chunks * width), count - 1).reshape(chunks, width)

        def fit_chunk(chosen: jax.Array) -> Solution:
            return jax.vmap(fit_one)(jax.tree.map(lambda leaf: leaf[chosen], part))

        solutions = jax.lax.map(fit_chunk, indices)
        return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2)[:count], solutions)

    if mesh is None:
        return eqx.combine(fit_part(members), fixed[0])
    spread = jax.shard_map(
        fit_part, mesh=mesh, in_specs=DIVIDED, out_specs=DIVIDED, check_vma=False
    )
    solutions = replicate(spread(divide(members, mesh)), mesh)
    return eqx.combine(jax.tree.map(lambda leaf: leaf[:size], solutions), fixed[0])
