"""The call of `diffeqsolve`: its solver, its tolerances and its steps."""

# pyright: reportIncompatibleMethodOverride=false, reportIncompatibleVariableOverride=false

from typing import Any, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.core
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..numerics.errors import DataError
from ..numerics.status import Result
from .controller import Predictive
from .projection import Projecting
from .watchdog import Watchdog

MAX_STEPS = 16**5


class Options(NamedTuple):
    """The keywords of `simulate`."""

    solver: diffrax.AbstractSolver | None = None
    substeps: int | None = None
    project: bool = True
    rtol: float | None = None
    atol: Any = None
    max_steps: int | None = None
    adjoint: diffrax.AbstractAdjoint | None = None


class Closed(eqx.Module):
    """The field and the invariants, from one traced function that returns both."""

    both: Any

    def __call__(self, s: Any, x: Array) -> Array:
        return self.both(jnp.asarray(s, x.dtype), x)[0]

    def conserved(self, x: Array) -> Array:
        return self.both(jnp.zeros((), x.dtype), x)[1]


def integrate(knots: str | None, arguments: Any, adjoint: diffrax.AbstractAdjoint) -> Any:
    """The states, the time reached, the reason for any failure, and the number of steps."""
    field, x0, times, options = arguments
    double = x0.dtype == jnp.float64
    solver = options.solver or (diffrax.Dopri8() if double else diffrax.Tsit5())
    rtol = options.rtol or (1e-6 if not double else 1e-10 if options.solver is None else 1e-9)
    if options.project and jax.eval_shape(lambda x: field.conserved(x), x0).size:
        tight = options.rtol is None and options.solver is None and options.substeps is None
        solver = Projecting(solver, field.conserved, 1 if tight else 4)
    max_steps = options.max_steps or MAX_STEPS * (1 if 8 * times.size < MAX_STEPS else 16)
    if options.substeps is None:
        controller = _adaptive(x0, times, knots, rtol, max_steps, options)
    elif options.substeps < 1:
        raise DataError(f"substeps must be at least 1, not {options.substeps}")
    else:
        fractions = jnp.arange(options.substeps, dtype=times.dtype) / options.substeps
        grid = jnp.append(times[:-1, None] + jnp.diff(times)[:, None] * fractions, times[-1])
        controller, max_steps = _Grid(jax.lax.stop_gradient(grid)), grid.size
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(_call),
        solver,
        times[0],
        times[-1],
        None,
        x0,
        field,
        saveat=diffrax.SaveAt(ts=times, controller_state=True),
        stepsize_controller=controller,
        adjoint=adjoint,
        max_steps=max_steps,
        throw=False,
    )
    xs: Any = solution.ys
    good = jnp.cumsum(~jnp.isfinite(xs).all(axis=1)) == 0
    reached = jnp.max(jnp.where(good, times, 0))
    failure = jnp.int32(Result.diverged)
    if options.substeps is None:
        watch = solution.controller_state[1]  # pyright: ignore[reportOptionalSubscript]
        reached = jnp.where(good[-1], reached, watch.reached)
        failure = jnp.where(watch.result > 0, watch.result, Result.max_steps_reached)
    return jnp.where(good[:, None], xs, jnp.nan), reached, failure, solution.stats["num_steps"]


def _call(s: Any, x: Array, field: Closed) -> Array:
    return field(s, x)


class _Grid(diffrax.AbstractStepSizeController):
    """Steps to each of `ts`. Unlike diffrax's StepTo, it lets times repeat."""

    ts: Float[Array, " nodes"]

    def wrap(self, direction: Any) -> "_Grid":
        return self

    def init(self, *_: Any) -> Any:
        return self._after(self.ts[0]), None

    def adapt_step_size(self, t0: Any, t1: Any, *_: Any) -> Any:
        return True, t1, self._after(t1), False, None, diffrax.RESULTS.successful

    def _after(self, t: Any) -> Array:
        return self.ts[jnp.minimum(jnp.searchsorted(self.ts, t, side="right"), self.ts.size - 1)]


def _adaptive(
    x0: Array, times: Array, knots: str | None, rtol: float, max_steps: int, options: Options
) -> Watchdog:
    x0, times = jax.lax.stop_gradient((x0, times))
    # Tolerances follow each state's first value, so that the units do not matter.
    largest = jnp.abs(x0).max()
    floor = jnp.finfo(x0.dtype).eps ** 0.25
    size = jnp.maximum(jnp.abs(x0), floor * jnp.where(largest > 0, largest, floor))
    atol = 0.1 * rtol * size if options.atol is None else jnp.asarray(options.atol, x0.dtype)
    controller: Any = Predictive(rtol, atol)  # pyright: ignore[reportArgumentType]
    if knots:
        clipping: dict[str, Any] = {knots: times}
        controller = diffrax.ClipStepSizeController(controller, **clipping)
    size = jnp.where(largest > 0, largest, 1)
    return Watchdog(controller, times[-1], size, max_steps, options.solver is None)  # pyright: ignore[reportCallIssue]
