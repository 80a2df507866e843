"""`simulate` and `simulate_many`: a model's trajectories, through diffrax."""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.core
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ..data.arrays import as_floats
from ..models.base import AbstractModel
from ..numerics.batches import Devices, map_members, on_mesh
from ..numerics.compilation import jit_recent
from ..numerics.derivatives import not_differentiable, without_gradient
from ..numerics.errors import DataError
from ..numerics.status import Result, is_ok
from .field import Field, prepare
from .implicit import Rosenbrock
from .ramps import ramp_widths, with_ramps
from .scales import State, natural_scales
from .sensitivity import differentiable
from .stepping import Options, integrate


class Simulation(eqx.Module):
    """The states at the times asked for, and NaN at those after `reached`."""

    xs: Float[Array, "*batch samples dim"]
    result: Int[Array, "*batch"]
    reached: Float[Array, "*batch"]
    steps: Int[Array, "*batch"]

    @property
    def ok(self) -> Bool[Array, "*batch"]:
        """Whether the last time was reached."""
        return is_ok(self.result)


def simulate(
    model: Any, x0: Any, ts: Any, inputs: Any = None, *, hold: bool = False, **options: Any
) -> Simulation:
    """Integrate x' = model(x, u) from `x0` at `ts[0]`, and return the state at each of `ts`.

    `inputs` has a row for each time, joined by cubics or with `hold` kept constant, or is a JAX
    function of t. A model's invariants are kept to round-off, a stiff model is handed to an
    implicit solver, and a blow-up ends early with `Result.diverged`.

    Options:
        solver: a diffrax solver, to use alone.
        substeps: this many equal steps between times, in place of adaptive ones.
        project: False leaves the invariants to the solver.
        rtol, atol: by default 1e-10 in float64 and 1e-6 in float32, and a share of each state.
        max_steps: by default about a million.
        adjoint: a diffrax adjoint. The default differentiates in both modes, to any order.
    """
    field, x0 = prepare(model, x0, ts, inputs, hold)
    return _with_fallback(functools.partial(_attempt, field, x0), Options(**options))


def _with_fallback(
    run: Callable[[Options, Simulation | None], Simulation], options: Options
) -> Simulation:
    """Run the explicit solver, and then the implicit one wherever that ran out of steps."""
    options.check()
    first = run(options, None)
    if options.solver is not None or options.substeps is not None:
        return first
    stiff = _needs_another(first)
    # Outside a transformation, only a stiff model pays for compiling the second solver.
    if not isinstance(stiff, jax.core.Tracer) and not stiff.any():
        return first
    second = run(options._replace(solver=Rosenbrock()), without_gradient(first))

    def choose(old: Array, new: Array) -> Array:
        return jnp.where(stiff.reshape(stiff.shape + (1,) * (old.ndim - stiff.ndim)), new, old)

    return jax.tree.map(choose, first, second)


def _needs_another(attempt: Simulation) -> Bool[Array, "*batch"]:
    return attempt.result == Result.max_steps_reached


@jit_recent
@on_mesh
def _attempt(field: Field, x0: State, options: Options, earlier: Simulation | None) -> Simulation:
    """One solver's attempt. After an `earlier` one, it takes steps only if that ran out of them."""
    times = field.elapsed
    valid = jnp.isfinite(x0).all() & jnp.isfinite(times).all() & jnp.all(jnp.diff(times) >= 0)
    times = jnp.where(valid if earlier is None else valid & _needs_another(earlier), times, 0)
    # Arrays that the user's functions close over become arguments, so that they have derivatives.
    exact = eqx.filter_closure_convert(lambda s, x: field(s, x), times[0], x0)
    scales = natural_scales(*without_gradient((exact, x0, times)))
    # A first attempt has ramps only for derivatives, which need several steps within each ramp.
    sizes, eps = scales.sizes, float(jnp.finfo(x0.dtype).eps)
    if earlier is not None:
        sizes = jnp.fmax(sizes, jnp.nanmax(jnp.abs(earlier.xs), axis=0))
    share = eps**0.4 if earlier is None else eps**0.5
    widths = ramp_widths(*without_gradient((field, x0, sizes)), share=share)

    def forms(s: Array, x: Array) -> tuple[Array, Array, Array]:
        rate = field(s, x)
        return rate, with_ramps(field, widths)(s, x) if widths else rate, field.conserved(x)

    arguments = (eqx.filter_closure_convert(forms, times[0], x0), x0, times, scales, options)
    attempt = functools.partial(integrate, driven=field.inputs is not None, hold=field.hold)
    # The derivative of a jump is zero on both sides, and misses how the time of a crossing moves.
    smooth = functools.partial(attempt, smooth=True)
    if options.adjoint is None:
        plain = functools.partial(attempt, smooth=earlier is not None)
        xs, reached, failure, steps = differentiable(arguments, solve=plain, sloped=smooth)
    else:
        xs, reached, failure, steps = smooth(arguments, options.adjoint)
    good = valid & jnp.isfinite(xs).all()
    result = jnp.where(good, Result.successful, jnp.where(valid, failure, Result.nonfinite))
    xs = jnp.where(valid, xs, jnp.nan)
    reached = not_differentiable(field.time(reached), "the time reached", (xs, field.ts))
    return Simulation(xs, result.astype(jnp.int32), reached, steps)


def simulate_many(
    model: Any,
    x0: Any,
    ts: Any,
    inputs: Any = None,
    *,
    parameters: Any = None,
    hold: bool = False,
    chunk: int = 128,
    devices: Devices = None,
    **options: Any,
) -> Simulation:
    """`simulate` for each member of a batch, `chunk` at a time on each of `devices`.

    The batch is the leading axis of any of `x0` (members, dim), `parameters` (members, parameters),
    `ts` (members, samples) and `inputs` (members, samples, inputs), or of a model from `fit_many`;
    the others are shared. A member that fails does so alone. A shorter run repeats its last time.
    `devices` defaults to all, in every process.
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

    def run(options: Options, earlier: Simulation | None) -> Simulation:
        # diffrax computes constants as it is traced, which fails in a shard_map under set_mesh.
        manual = jax.sharding.get_abstract_mesh().empty
        common = (model, shared, hold, options)
        return map_members(_solve_one, (varied, earlier), common, chunk, devices, manual)

    return _with_fallback(run, Options(**options))


def _solve_one(member: Any, shared: Any) -> Simulation:
    (own, earlier), (model, given, hold, options) = member, shared
    given = given | own
    model = eqx.combine(given.pop("model"), model) if "model" in given else model
    values = given.pop("parameters")
    model = model if values is None else model.with_parameters(values)
    return _attempt(*prepare(model, **given, hold=hold), options, earlier)
