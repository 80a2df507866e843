"""`simulate`: a model's trajectory, through diffrax."""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.core
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ..numerics.status import Result, is_ok
from .field import Field, prepare, without_jumps
from .implicit import Rosenbrock
from .sensitivity import differentiable
from .stepping import Closed, Options, integrate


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
    model: Callable[..., Array],
    x0: Any,
    ts: Any,
    inputs: Any = None,
    *,
    hold: bool = False,
    **options: Any,
) -> Simulation:
    """Integrate x' = model(x, u) from `x0` at `ts[0]`, and return the state at each of `ts`.

    `inputs` has a row for each time, joined by cubics or with `hold` kept constant, or is a JAX
    function of t. A model's invariants are kept to round-off, a stiff model is handed to an
    implicit solver, and a blow-up ends early with `Result.diverged`.

    Options:
        solver: a diffrax solver, to use alone.
        substeps: this many equal steps between times, in place of adaptive ones.
        project: False leaves the invariants to the solver.
        rtol, atol: by default 1e-10 in float64 and 1e-6 in float32, and in proportion to `x0`.
        max_steps: by default about a million.
        adjoint: a diffrax adjoint. The default differentiates in both modes.
    """
    field, x0 = prepare(model, x0, ts, inputs, hold)
    return with_fallback(functools.partial(solve, field, x0), Options(**options))


def with_fallback(
    run: Callable[[Options, Array | None], Simulation], options: Options
) -> Simulation:
    """Run the explicit solver, and then the implicit one wherever that ran out of steps."""
    first = run(options, None)
    if options.solver is not None or options.substeps is not None:
        return first
    # A step past the zero of a root is undefined, though the solution may come to rest there.
    undefined = first.result == Result.nonfinite
    stiff = (first.result == Result.max_steps_reached) | undefined
    # Outside a transformation, only a stiff model pays for compiling the second solver.
    if not isinstance(stiff, jax.core.Tracer) and not stiff.any():
        return first
    second = run(options._replace(solver=Rosenbrock()), stiff)
    stiff &= ~undefined | second.ok

    def choose(old: Array, new: Array) -> Array:
        return jnp.where(stiff.reshape(stiff.shape + (1,) * (old.ndim - stiff.ndim)), new, old)

    return jax.tree.map(choose, first, second)


@eqx.filter_jit
def solve(
    field: Field, x0: Float[Array, " dim"], options: Options, active: Array | None
) -> Simulation:
    """One solver's attempt. A second attempt takes steps only if `active`."""
    field = field if active is None else without_jumps(field, x0)
    times = field.elapsed
    valid = jnp.isfinite(x0).all() & jnp.isfinite(times).all() & jnp.all(jnp.diff(times) >= 0)
    times = jnp.where(valid if active is None else valid & active, times, 0)
    # Arrays that the user's functions close over become arguments, so that they have derivatives.
    closed = eqx.filter_closure_convert(
        lambda s, x: (field(s, x), field.conserved(x)), times[0], x0
    )
    knots = "jump_ts" if field.hold else None
    if not field.hold and (field.inputs is not None or isinstance(options.solver, Rosenbrock)):
        # A system at rest would stride over a pulse, and Rosenbrock has no accurate interpolant.
        knots = "step_ts"
    attempt = functools.partial(integrate, knots)
    arguments = (Closed(closed), x0, times, options)
    if options.adjoint is None:
        xs, reached, failure, steps = differentiable(arguments, solve=attempt)
    else:
        xs, reached, failure, steps = attempt(arguments, options.adjoint)
    good = valid & jnp.isfinite(xs).all()
    result = jnp.where(good, Result.successful, jnp.where(valid, failure, Result.nonfinite))
    xs = jnp.where(valid, xs, jnp.nan)
    return Simulation(xs, result.astype(jnp.int32), field.time(reached), steps)
