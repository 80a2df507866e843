"""`fit` and `fit_many`: one model and any solver, on one record or on a batch."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from ..data.records import Record, Trajectory
from ..models.base import AbstractModel
from ..numerics.batches import (
    AnyMesh,
    Devices,
    choose_mesh,
    default_chunk,
    map_members,
    on_mesh,
    place,
)
from ..numerics.errors import DataError
from .base import AbstractSolver, Model, Solution
from .denoising import Denoising
from .masks import parameter_mask
from .regressions import BestSubset
from .samples import as_samples


def fit(
    model: Model,
    data: Record,
    solver: AbstractSolver | None = None,
    *,
    mask: Any = None,
    terms: Any = None,
    devices: Devices = None,
) -> Solution[Model]:
    """Fit the parameters of `model` to `data`. Compiled, and safe under jit, vmap and grad.

    The default solver is `BestSubset()` for `Derivatives` and `Denoising(BestSubset())` for a
    `Trajectory`. Parameters outside `mask`, which is flat or shaped like `model.coefficients`, stay
    at zero. `terms` is a boolean (terms, dim) table, as from `select_terms`, of the dictionary's
    terms that each equation may hold; it leaves out the coefficients that no such field could use.
    `mask` accepts that table too, where its shape cannot be mistaken for the coefficients'.

    With `devices`, a long record is divided among them, and only small factors are exchanged.
    """
    solver = _checked_solver(model, data, solver, masked=mask is not None or terms is not None)
    mask, terms = (None if flags is None else jnp.asarray(flags, bool) for flags in (mask, terms))
    if data.xs.ndim != 2:
        raise DataError(f"xs has shape {data.xs.shape}; fit a batch with fit_many or jax.vmap")
    mesh = None if devices is None else choose_mesh(devices, (model, data))
    if mesh is not None and mesh.size > 1 and not solver.takes_samples:
        raise DataError(
            f"{type(solver).__name__} cannot divide one record among devices; "
            "leave out devices=, or give a solver such as BestSubset()"
        )
    model, *options = place((model, solver, mask, terms), mesh, False)
    return _compiled_fit(model, place(data, mesh, True), *options, mesh=mesh)


def _checked_solver(model: Any, data: Any, solver: Any, masked: bool) -> AbstractSolver:
    """The solver to use, once the arguments of a fit are known to be of the right kinds."""
    if not isinstance(model, AbstractModel):
        raise DataError(f"expected a model such as Unstructured(...), not {type(model).__name__}")
    if not isinstance(data, Record):
        raise DataError(
            f"expected Derivatives(xs, dxs) or Trajectory(ts, xs), not {type(data).__name__}"
        )
    if solver is None:
        return Denoising(BestSubset()) if isinstance(data, Trajectory) else BestSubset()
    if not isinstance(solver, AbstractSolver):
        raise DataError(f"expected a solver such as LeastSquares(), not {solver!r}")
    if masked and not solver.takes_mask:
        raise DataError(
            f"{type(solver).__name__} fits whole matrices and takes no mask; "
            "use a smaller dictionary, or LeastSquares"
        )
    return solver


@eqx.filter_jit
@on_mesh
def _compiled_fit(
    model: Any, data: Any, solver: Any, mask: Any, terms: Any, *, mesh: AnyMesh | None = None
) -> Solution:
    # The data decide the precision of a fit.
    dtype = jnp.result_type(jnp.float32, *filter(eqx.is_inexact_array, jax.tree.leaves(data)))
    floats, rest = eqx.partition((model, data), eqx.is_inexact_array)
    model, data = eqx.combine(jax.tree.map(lambda leaf: leaf.astype(dtype), floats), rest)
    if model.parameters.size == 0:
        raise DataError("the model has no parameters to fit")
    flags = parameter_mask(model, data, mask, terms)
    if mesh is not None and mesh.size > 1:
        data = as_samples(data).divided(mesh)
    return solver.solve(model, data, flags)


def fit_many(
    model: Model,
    data: Record,
    solver: AbstractSolver | None = None,
    *,
    mask: Any = None,
    terms: Any = None,
    chunk: int | None = None,
    devices: Devices = None,
) -> Solution[Model]:
    """`fit` for each record along the first axis of `data`. The answer's arrays gain that axis.

    Each device fits `chunk` records at a time, which bounds the memory. A record that fails has its
    own `.result` and NaN coefficients, and leaves the others alone. `stack_records` makes a batch
    of records of unequal length. `model`, `mask` and `terms` are shared, unless they have the batch
    axis too. `devices` defaults to all, in every process.
    """
    solver = _checked_solver(model, data, solver, masked=mask is not None or terms is not None)
    mask, terms = (None if flags is None else jnp.asarray(flags, bool) for flags in (mask, terms))
    if data.xs.ndim != 3:
        raise DataError(f"xs has shape {data.xs.shape}; fit_many needs (records, samples, dim)")
    size, parameters = len(data.xs), model.parameters.shape[-1]

    def by_record(flags: Any) -> bool:
        return flags is not None and (flags.ndim == 3 or flags.shape == (size, parameters))

    batched = model.parameters.ndim == 2, True, False, by_record(mask), by_record(terms)
    own = tuple(eqx.is_array if each else False for each in batched)
    members, shared = eqx.partition((model, data, solver, mask, terms), own)
    if any(leaf.shape[:1] != (size,) for leaf in jax.tree.leaves(members)):
        raise DataError(f"the data hold {size} records; a batched model or mask needs as many")
    if chunk is None:
        # Beside the design matrix, a fit holds several copies of its data.
        entries = (math.prod(data.xs.shape[1:]) + parameters) * (parameters + 8)
        chunk = default_chunk(entries, iterative=isinstance(solver, Denoising))
    return map_members(_fit_one, members, shared, chunk, devices)


def _fit_one(member: Any, shared: Any) -> Solution:
    return _compiled_fit(*eqx.combine(member, shared))
