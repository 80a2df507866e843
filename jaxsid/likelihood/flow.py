"""The transition of multiple shooting: each step is integrated by an adaptive ODE solver."""

from collections.abc import Callable
from dataclasses import replace

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, DTypeLike, Float

from ..data.grid import Grid
from ..data.interpolation import parabola
from ..integrate.sensitivity import differentiable
from ..numerics.small import apply
from .field import ModelField, Parameters
from .transition import AbstractTransition, HermiteSimpson, Nodes, Steps

# Of one step between nodes.
_MAX_STEPS = 512
Interval = tuple[Callable[..., Array], diffrax.AbstractSolver, Parameters, Array, Array, Array]


class Flow(AbstractTransition):
    """x₁ = the solution from x₀, plus a gap whose variance is `slack`.

    Attributes:
        rough: Solve to single precision, and take the derivatives from Hermite-Simpson's rule
            between the solution's ends. Those of the solve itself cost one solve a parameter.
        moved: Parameters and a change in them, which is made to first order. No columns remain.
    """

    solver: diffrax.AbstractSolver
    slack: Float[Array, " dim"]
    rough: bool = eqx.field(static=True, default=False)
    moved: tuple[Parameters, Parameters] | None = None

    def linearise(  # pyright: ignore[reportIncompatibleMethodOverride]
        self,
        field: ModelField,
        parameters: Parameters,
        grid: Grid,
        ends: tuple[Nodes, Nodes],
        hindsight: Nodes,
        scale: Float[Array, " dim"],
    ) -> Steps:
        def rate(state: Array, u: Array, parameters: Parameters) -> Array:
            return field.rate(parameters, state * scale, u) / scale

        parameters, change = self.moved or (parameters, None)
        # Arrays that the model closes over become arguments, so that they have derivatives.
        closed = eqx.filter_closure_convert(rate, scale, grid.us[0, 0], parameters)
        given, intervals = (closed, self.solver, parameters), (ends[0] / scale, grid.steps, grid.us)
        if self.rough:
            reached = scale * jax.vmap(lambda *each: _end((*given, *each), jnp.float32))(*intervals)
            field = replace(field, along=change)
            rule = HermiteSimpson().linearise(field, parameters, grid, (ends[0], reached), 0, scale)
            transition, columns = rule[:2]
            change = None if change is None else jnp.ones(1, scale.dtype)
        else:
            solve = jax.vmap(lambda *each: differentiable((*given, *each), solve=_flow))
            (transition, columns), reached = solve(*intervals)
            transition, columns = transition * scale[:, None] / scale, columns * scale[:, None]
            reached *= scale
        if change is not None:
            reached, columns = reached + apply(columns, change), columns[..., :0]
        eye = jnp.broadcast_to(jnp.eye(len(scale), dtype=scale.dtype), transition.shape)
        gaps = ends[1] - reached, eye, 0 * eye, jnp.broadcast_to(self.slack, reached.shape)
        return Steps(transition, columns, *gaps, jnp.zeros_like(reached), ends[1], 0 * grid.steps)


def _flow(interval: Interval, adjoint: diffrax.AbstractAdjoint) -> tuple[tuple, Array]:
    """The derivatives of an interval's end in its first state and the parameters, and that end."""
    rate, solver, parameters, state, length, inputs = interval

    def end(state: Array, parameters: Parameters) -> tuple[Array, ...]:
        moved = rate, solver, parameters, state, length, inputs
        return (_end(moved, state.dtype, adjoint),) * 2

    return jax.jacfwd(end, (0, 1), has_aux=True)(state, parameters)


def _end(
    interval: Interval, precision: DTypeLike, adjoint: diffrax.AbstractAdjoint | None = None
) -> Float[Array, " dim"]:
    """The state at the end of the interval, or NaN."""
    rate, solver, parameters, state, length, inputs = interval
    dtype = state.dtype
    tolerance = float(jnp.finfo(precision).eps) ** (0.6 if precision == jnp.float64 else 0.8)

    def field(share: Array, state: Array, parameters: Parameters) -> Array:
        return length * rate(state, parabola(inputs, jnp.asarray(share, dtype)), parameters)

    # Every step from an undefined start would be rejected, while the rest of a batch waits.
    defined = jnp.isfinite(state + field(jnp.zeros((), dtype), state, parameters)).all()
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(field),  # pyright: ignore[reportArgumentType]
        solver,
        jnp.zeros((), dtype),
        defined.astype(dtype),
        jnp.ones((), dtype),
        state,
        parameters,
        stepsize_controller=diffrax.PIDController(tolerance, tolerance),
        adjoint=adjoint or diffrax.ForwardMode(),
        max_steps=_MAX_STEPS,
        throw=False,
    )
    arrived = defined & (solution.result == diffrax.RESULTS.successful)
    return jnp.where(arrived, jnp.asarray(solution.ys)[0], jnp.nan)
