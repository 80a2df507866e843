"""The call of `diffeqsolve`: its solver, its tolerances and its steps."""

from collections.abc import Callable
from typing import Any, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..numerics.derivatives import without_gradient
from ..numerics.errors import DataError
from ..numerics.status import Result
from .controllers import FixedSteps, Watchdog
from .implicit import Rosenbrock
from .projection import Projecting
from .scales import State, Time, least_share

MAX_STEPS = 16**5
_TERM = diffrax.ODETerm(lambda s, x, field: field(s, x))


class Options(NamedTuple):
    """The keywords of `simulate`."""

    solver: diffrax.AbstractSolver | None = None
    substeps: int | None = None
    project: bool = True
    rtol: float | None = None
    atol: Any = None
    max_steps: int | None = None
    adjoint: diffrax.AbstractAdjoint | None = None

    def check(self) -> None:
        """Refuse options that cannot work together."""
        solver, substeps = self.solver, self.substeps
        if substeps is not None and substeps < 1:
            raise DataError(f"substeps must be at least 1, not {substeps}")
        if substeps is None and not isinstance(solver, diffrax.AbstractAdaptiveSolver | None):
            raise DataError(
                f"{type(solver).__name__} has no error estimate from which to choose its steps; "
                "give substeps=, the number of equal steps between times"
            )
        if isinstance(self.adjoint, diffrax.ImplicitAdjoint):
            raise DataError(
                "ImplicitAdjoint differentiates a steady state, not a trajectory; "
                "leave out adjoint="
            )


class Closed(eqx.Module):
    """The field, from one traced function that returns it, it without jumps, and the invariants."""

    traced: Callable[[Time, State], tuple[State, State, Float[Array, " invariants"]]]
    smooth: bool = eqx.field(static=True)

    def __call__(self, s: Any, x: State) -> State:
        return self.traced(jnp.asarray(s, x.dtype), x)[self.smooth]

    def conserved(self, x: State) -> Float[Array, " invariants"]:
        return self.traced(jnp.zeros((), x.dtype), x)[2]


def integrate(
    arguments: Any, adjoint: diffrax.AbstractAdjoint, *, driven: bool, hold: bool, smooth: bool
) -> Any:
    """The states, the time reached, the reason for any failure, and the number of steps."""
    traced, x0, times, scales, options = arguments
    field, double = Closed(traced, smooth), x0.dtype == jnp.float64
    usual = diffrax.Dopri8() if double else diffrax.Tsit5()
    solver = options.solver or usual
    rtol = options.rtol or (1e-6 if not double else 1e-10 if options.solver is None else 1e-9)
    projected = field
    if isinstance(adjoint, diffrax.BacksolveAdjoint):
        # The pass backwards is of a tuple, which only diffrax's own parts can step.
        suits = isinstance(solver, diffrax.AbstractAdaptiveSolver)
        suits &= not isinstance(solver, Rosenbrock)
        backward = {"solver": solver if suits else usual, "dt0": None, "max_steps": MAX_STEPS}
        backward["stepsize_controller"] = diffrax.PIDController(rtol, 0.1 * rtol)
        adjoint = diffrax.BacksolveAdjoint(**backward | adjoint.kwargs)
        projected = without_gradient(field)
    if options.project and jax.eval_shape(lambda x: field.conserved(x), x0).size:
        tight = options.rtol is None and options.solver is None and options.substeps is None
        solver = Projecting(solver, projected.conserved, 1 if tight else 4)
    max_steps = options.max_steps or MAX_STEPS * (1 if 8 * times.size < MAX_STEPS else 16)
    if options.substeps is None:
        # A system at rest would stride over a pulse, and Rosenbrock has no accurate interpolant.
        knots = times if driven or hold or isinstance(options.solver, Rosenbrock) else None
        atol = jnp.maximum(0.1 * rtol * scales.sizes, jnp.finfo(x0.dtype).tiny)
        controller = Watchdog(
            rtol,
            atol if options.atol is None else jnp.asarray(options.atol, x0.dtype),
            knots=knots,
            jumps=hold,
            end=jax.lax.stop_gradient(times[-1]),
            scales=scales,
            peak_tolerance=0.1 * rtol * least_share(x0.dtype) if options.atol is None else 0.0,
            max_steps=max_steps,
            impatient=options.solver is None,
        )
    else:
        fractions = jnp.arange(options.substeps, dtype=times.dtype) / options.substeps
        grid = jnp.append(times[:-1, None] + jnp.diff(times)[:, None] * fractions, times[-1])
        controller, max_steps = FixedSteps(grid, hold), grid.size
    solution = diffrax.diffeqsolve(
        _TERM,
        solver,
        times[0],
        times[-1],
        scales.time / 16,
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
