"""Multiple shooting with a node at every sample, and its Gauss-Newton linearisation.

The unknowns are θ and the state x[n] at each sample. With every state in units of its noise,

    misfit = Σ (measured[n] − x[n])² + Σ (flow(x[n−1], θ) − x[n])² / slack.

Linearised, that is a state-space model, and the Kalman passes eliminate the states.
"""

from typing import Any, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from ..data.interpolation import cubic
from ..data.trajectory import Trajectory
from ..integrate.sensitivity import differentiable
from ..models.base import AbstractModel
from ..numerics import kalman
from ..numerics.least_squares import compress
from ..numerics.small import apply, product

# Of one interval between samples.
_MAX_STEPS = 512


class Point(NamedTuple):
    """A guess, with the gap that each interval leaves and its derivatives. All are scaled."""

    parameters: Float[Array, " parameters"]
    states: Float[Array, "samples dim"]
    gaps: Float[Array, "samples dim"]
    transition: Float[Array, "samples dim dim"]
    columns: Float[Array, "samples dim parameters"]


class Reduced(NamedTuple):
    """The linearised misfit at the best states, as ‖triangle @ [−δθ, 1]‖²."""

    triangle: Float[Array, "parameters+1 parameters+1"]
    # What the triangle was compressed from. Unlike it, they have derivatives.
    rows: Float[Array, "samples*dim parameters+1"]
    gains: kalman.Gains
    predicted: Float[Array, "samples dim parameters+1"]
    pull: Float[Array, "samples dim"]


class Shooting(eqx.Module):
    """The misfit of a model to a trajectory."""

    model: AbstractModel
    data: Trajectory
    scale: Float[Array, " dim"]
    observed: Bool[Array, "samples dim"]
    # Whether a run begins at the sample.
    fresh: Bool[Array, " samples"]
    solver: diffrax.AbstractSolver
    hold: bool = eqx.field(static=True)

    def residuals(self, states: Array) -> Float[Array, "samples dim"]:
        """The measurements less the states, and zero where there is none."""
        measured = jnp.where(self.observed, self.data.xs, 0)
        return jnp.where(self.observed, measured / self.scale - states, 0)

    def misfit(self, point: Point, slack: Array) -> Float[Array, ""]:
        """Infinite where some interval could not be integrated."""
        total = jnp.sum(self.residuals(point.states) ** 2) + jnp.sum(point.gaps**2) / slack
        usable = jnp.isfinite(total + point.transition.sum() + point.columns.sum())
        return jnp.where(usable, total, jnp.inf)

    def shoot(self, parameters: Array, states: Array) -> Point:
        """Integrate every interval at once, with its sensitivities."""
        here = jnp.arange(len(states))
        first = lax.cummax(jnp.where(self.fresh, here, 0))
        last = lax.cummin(jnp.where(jnp.roll(self.fresh, -1), here, here[-1]), reverse=True)
        before = jnp.where(self.fresh, here, here - 1)
        ts, us = self.data.ts, self.data.us
        us = jnp.zeros((len(ts), 0), states.dtype) if us is None else us.astype(states.dtype)
        lengths = (ts - ts[before]).astype(states.dtype)

        def inputs_at(share: Array) -> Array:
            at = ts[before] + share * lengths
            return us[before] if self.hold else cubic(ts, us, at, before, first, last)

        def rate(state: Array, u: Array, parameters: Array) -> Array:
            model = self.model.with_parameters(parameters)
            return (model(state * self.scale, u if u.size else None) / self.scale).astype(
                state.dtype
            )

        # Arrays that the model closes over become arguments, so that they have derivatives.
        closed = eqx.filter_closure_convert(rate, states[0], us[0], parameters)

        def one(*interval: Array) -> Any:
            return differentiable((closed, self.solver, parameters, *interval), solve=_flow)

        inputs = jax.vmap(inputs_at, out_axes=1)(_shares(lengths.dtype)).astype(states.dtype)
        (transition, columns), ends = jax.vmap(one)(states[before], lengths, inputs)
        transition = jnp.where(self.fresh[:, None, None], 0, transition)
        return Point(parameters, states, ends - states, transition, columns)

    def reduce(self, point: Point, slack: Array, damping: Any) -> Reduced:
        """Eliminate the states, whose steps cost `damping` times their square."""
        dim, dtype = self.scale.size, point.states.dtype
        # The damping acts as one more measurement, which says that the state stays.
        noise = 1 / (self.observed + damping)
        pull = noise * self.residuals(point.states)
        wide = jnp.finfo(dtype).eps ** -0.5
        process = jnp.where(self.fresh, wide, slack)[:, None, None] * jnp.eye(dim, dtype=dtype)
        everywhere = jnp.ones_like(self.observed)
        gains = kalman.covariance_pass(
            process[0] * 0, point.transition, process, noise, everywhere
        )[1]
        forcing = jnp.concatenate([-point.columns, point.gaps[..., None]], axis=-1)
        predicted = kalman.mean_pass(jnp.zeros_like(forcing[0]), gains, forcing, pull)[1]
        rows = product(gains.whitener, kalman.innovations(predicted, pull))
        rows = rows.reshape(-1, rows.shape[-1])
        return Reduced(compress(rows), rows, gains, predicted, pull)

    def move(
        self, point: Point, reduced: Reduced, parameters: Array
    ) -> Float[Array, "samples dim"]:
        """The best states for the new `parameters`, to first order."""
        predicted = apply(reduced.predicted, jnp.append(point.parameters - parameters, 1))
        nothing = kalman.Adjoint(jnp.zeros_like(self.scale), jnp.zeros_like(point.transition[0]))
        return (
            point.states
            + kalman.smoothing_pass(nothing, reduced.gains, predicted, reduced.pull)[1].mean
        )


def _shares(dtype: Any) -> Float[Array, " 4"]:
    """The points of an interval at which its inputs are given. Four fix their cubic."""
    return jnp.linspace(0, 1, 4, dtype=dtype)


def _flow(arguments: Any, adjoint: diffrax.AbstractAdjoint) -> tuple[tuple[Array, Array], Array]:
    """The derivatives of an interval's end in its first state and the parameters, and that end."""
    rate, solver, parameters, state, length, inputs = arguments
    dtype, first = state.dtype, jnp.zeros((), int)
    tolerance = float(jnp.finfo(dtype).eps) ** (0.6 if dtype == jnp.float64 else 0.8)

    def field(share: Any, state: Array, parameters: Any) -> Array:
        u = cubic(_shares(dtype), inputs, jnp.asarray(share, dtype), first, 0, 3)
        return length * rate(state, u, parameters)

    # Every step from an undefined start would be rejected, while the rest of a batch waits.
    defined = jnp.isfinite(state + field(0, state, parameters)).all()

    def end(state: Array, parameters: Array) -> tuple[Array, Array]:
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(field),
            solver,
            jnp.zeros((), dtype),
            defined.astype(dtype),
            jnp.ones((), dtype),
            state,
            parameters,
            stepsize_controller=diffrax.PIDController(tolerance, tolerance),
            adjoint=adjoint,
            max_steps=_MAX_STEPS,
            throw=False,
        )
        ends: Any = solution.ys
        arrived = defined & (solution.result == diffrax.RESULTS.successful)
        final = jnp.where(arrived, ends[0], jnp.nan)
        return final, final

    return jax.jacfwd(end, (0, 1), has_aux=True)(state, parameters)
