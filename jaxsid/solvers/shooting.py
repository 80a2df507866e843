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
        return jnp.where(self.observed, self.data.xs / self.scale - states, 0)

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

        def one(*interval: Array) -> tuple[Any, Array]:
            flow = jax.jacfwd(self._flow, (0, 1), has_aux=True)
            return flow(states[interval[0]], parameters, *interval)

        (transition, columns), ends = jax.vmap(one)(before, here, first, last)
        transition = jnp.where(self.fresh[:, None, None], 0, transition)
        return Point(parameters, states, ends - states, transition, columns)

    def _flow(
        self, state: Array, parameters: Array, start: Array, end: Array, first: Array, last: Array
    ) -> tuple[Array, Array]:
        model, ts, us = self.model.with_parameters(parameters), self.data.ts, self.data.us

        def field(s: Any, state: Array, _: None) -> Array:
            u = None
            if us is not None:
                u = us[start] if self.hold else cubic(ts, us, ts[start] + s, start, first, last)
            return (model(state * self.scale, u) / self.scale).astype(state.dtype)

        tolerance = float(jnp.finfo(state.dtype).eps) ** (
            0.6 if state.dtype == jnp.float64 else 0.8
        )
        length = ts[end] - ts[start]
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(field),
            self.solver,
            jnp.zeros_like(length),
            length,
            jnp.where(length == 0, 1, length),
            state,
            stepsize_controller=diffrax.PIDController(tolerance, tolerance),
            adjoint=diffrax.ForwardMode(),
            max_steps=_MAX_STEPS,
            throw=False,
        )
        ends: Any = solution.ys
        final = jnp.where(solution.result == diffrax.RESULTS.successful, ends[0], jnp.nan)
        return final, final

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
        return Reduced(compress(rows.reshape(-1, rows.shape[-1])), gains, predicted, pull)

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
