"""`simulate_many`: a batch of simulations, in chunks."""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from ..data.arrays import as_floats
from ..models.base import AbstractModel
from ..numerics.errors import DataError
from .field import prepare
from .simulate import Simulation, solve, with_fallback
from .stepping import Options


def simulate_many(
    model: Any,
    x0: Any,
    ts: Any,
    inputs: Any = None,
    *,
    parameters: Any = None,
    hold: bool = False,
    chunk: int = 128,
    **options: Any,
) -> Simulation:
    """`simulate` for each member of a batch, `chunk` members at a time.

    The batch is the leading axis of any of `x0` (members, dim), `parameters` (members, parameters),
    `ts` (members, samples) and `inputs` (members, samples, inputs), or of a model from `fit_many`;
    the others are shared. A member that fails does so alone. A shorter run repeats its last time.
    """
    given = {"x0": (x0, 1), "parameters": (parameters, 1), "ts": (ts, 1), "inputs": (inputs, 2)}
    shared, varied = {}, {}
    for name, (values, axes) in given.items():
        values = values if values is None or callable(values) else as_floats(name, values)
        (varied if getattr(values, "ndim", 0) > axes else shared)[name] = values
    sizes = {name: len(values) for name, values in varied.items()}
    if isinstance(model, AbstractModel) and model.parameters.ndim == 2:
        varied["model"], model = eqx.partition(model, eqx.is_array)
        sizes["model"] = len(jax.tree.leaves(varied["model"])[0])
    if len(set(sizes.values())) != 1 or 0 in sizes.values():
        raise DataError(
            "give x0, parameters, ts or inputs a leading axis with a row for each member; "
            f"the rows are {sizes or 'missing'}"
        )
    run = functools.partial(_solve_chunks, model, shared, varied, hold, max(chunk, 1))
    return with_fallback(run, Options(**options))


@eqx.filter_jit
def _solve_chunks(
    model: Any,
    shared: dict[str, Any],
    varied: dict[str, Any],
    hold: bool,
    chunk: int,
    options: Options,
    active: Array | None,
) -> Simulation:
    def one(own: dict[str, Any], active: Array | None) -> Simulation:
        given = shared | own
        member = eqx.combine(given.pop("model"), model) if "model" in given else model
        values = given.pop("parameters")
        member = member if values is None else member.with_parameters(values)
        return solve(*prepare(member, **given, hold=hold), options, active)

    size = len(jax.tree.leaves(varied)[0])
    count = -(-size // chunk)
    # Chunks of one size compile once. The last is filled with copies of the last member.
    rows = jnp.minimum(jnp.arange(count * -(-size // count)), size - 1).reshape(count, -1)
    chunks = jax.tree.map(lambda values: values[rows], (varied, active))
    results = jax.lax.map(lambda chunk: jax.vmap(one)(*chunk), chunks)
    return jax.tree.map(lambda values: values.reshape(-1, *values.shape[2:])[:size], results)
