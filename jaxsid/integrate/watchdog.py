"""A step-size controller that stops a hopeless solve early, and says why."""

# pyright: reportIncompatibleMethodOverride=false, reportIncompatibleVariableOverride=false

from typing import Any, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ..numerics.status import Result

# Fewer explicit steps than this cost less than starting again with an implicit solver.
_CHEAP = 20_000
# No passing transient takes this many steps.
_PATIENCE = 30_000


class Watch(NamedTuple):
    """What has been seen so far. The counts are of steps in a row."""

    reached: Float[Array, ""]
    result: Int[Array, ""]
    # Stability, and not accuracy, sets the step.
    stiff: Int[Array, ""]
    # Time does not advance.
    stalled: Int[Array, ""]
    # The state has grown hugely, and the steps have collapsed.
    escaping: Int[Array, ""]
    # The steps are too short ever to reach the end.
    crawling: Int[Array, ""]
    # The largest entry of the state when the crawl began.
    anchor: Float[Array, ""]
    # Whether the last accepted step was at the speed of a singularity.
    fast: Bool[Array, ""]


def _is_shortest(t0: Any, t1: Any) -> Bool[Array, ""]:
    return t1 - t0 <= 16 * jnp.finfo(jnp.result_type(t1)).eps * t0


class Watchdog(diffrax.AbstractAdaptiveStepSizeController):
    """Steps as `controller` does. The solve's `args` must be its field, a function of (t, y)."""

    controller: Any
    end: Float[Array, ""]
    # The largest entry of the first state.
    size: Float[Array, ""]
    max_steps: int = eqx.field(static=True)
    # Stop a stiff solve as `max_steps_reached`, since an implicit solver stands by.
    impatient: bool = eqx.field(static=True)

    @property
    def rtol(self) -> Any:
        return self.controller.rtol

    @property
    def atol(self) -> Any:
        return self.controller.atol

    @property
    def norm(self) -> Any:
        return self.controller.norm

    def wrap(self, direction: Any) -> "Watchdog":
        return eqx.tree_at(lambda s: s.controller, self, self.controller.wrap(direction))

    def init(self, terms: Any, t0: Any, *rest: Any) -> Any:
        t1, inner = self.controller.init(terms, t0, *rest)
        zero, start = jnp.zeros((), jnp.int32), jnp.zeros_like(self.end)
        return t1, (inner, Watch(start, zero, zero, zero, zero, zero, start, jnp.array(False)))

    def adapt_step_size(
        self,
        t0: Any,
        t1: Any,
        y0: Any,
        y1_candidate: Any,
        args: Any,
        y_error: Any,
        error_order: Any,
        controller_state: Any,
    ) -> Any:
        inner, watch = controller_state
        # No step is short enough for a jump in the field, so the shortest is taken as it is.
        forced = _is_shortest(t0, t1) & ~watch.fast & jnp.isfinite(y1_candidate).all()
        # Under a steep input, rounding the time makes an error that no shorter step removes.
        blur = 16 * jnp.finfo(jnp.result_type(t1)).eps * t0 * jnp.abs(y1_candidate - y0)
        blurred = (jnp.abs(y_error) * (t1 - t0) < blur) & (jnp.abs(y_error) < self.rtol * self.size)
        y_error = jnp.where(forced | blurred, 0, y_error)
        keep, *times, inner, outcome = self.controller.adapt_step_size(
            t0, t1, y0, y1_candidate, args, y_error, error_order, inner
        )
        arrays, rest = eqx.partition((self, t0, t1, y0, y1_candidate, args, y_error), eqx.is_array)
        dog, t0, t1, y0, y1, field, error = eqx.combine(jax.lax.stop_gradient(arrays), rest)
        watch = dog._observe(t0, t1, y0, y1, field, error, keep, watch)
        outcome = diffrax.RESULTS.where(watch.result == 0, outcome, diffrax.RESULTS.dt_min_reached)
        return keep, *times, (inner, watch), outcome

    def _observe(
        self, t0: Any, t1: Any, y0: Any, y1: Any, field: Any, error: Any, keep: Any, watch: Watch
    ) -> Watch:
        step, left = t1 - t0, self.end - t0
        largest = jnp.abs(y0).max()
        growth = largest / self.size
        moved = keep & ~_is_shortest(t0, t1)
        stalled = jnp.where(moved, 0, watch.stalled + 1)
        crawling = jnp.where(step * self.max_steps < left, watch.crawling + 1, 0)
        # A stiff model's spike may look like an escape for thousands of steps.
        huge = growth > (1e3 if self.impatient else 1e9)
        collapsed = step * self.max_steps < jnp.minimum(left, t0)
        fast = jnp.abs(y1 - y0).max() * t0 > 1e3 * jnp.maximum(largest, self.size) * step
        fast = jnp.where(keep, fast, watch.fast)
        escaping = jnp.where(huge & collapsed & fast, watch.escaping + keep, 0)
        anchor = jnp.where(crawling <= 1, largest, watch.anchor)
        stiff = watch.stiff
        if self.impatient:
            damped = self._is_damped(t0, y0, field, error, step)
            stiff = jnp.where(damped, stiff + 1, jnp.maximum(stiff - 1, 0))
        undefined = ~jnp.isfinite(y1).all()
        verdicts = (
            ((stiff > 30) & (left > _CHEAP * step), Result.max_steps_reached),
            (escaping > 10, Result.diverged),
            ((stalled > 60) & (fast | (huge & undefined)), Result.diverged),
            ((stalled > 60) & undefined, Result.nonfinite),
            (
                (crawling > _PATIENCE) & (growth > 10) & (largest > 1.2 * anchor) & (stiff == 0),
                Result.diverged,
            ),
            ((crawling > _PATIENCE) | (stalled > 60), Result.max_steps_reached),
        )
        result = jnp.zeros((), jnp.int32)
        for holds, verdict in reversed(verdicts):
            result = jnp.where(holds, jnp.int32(verdict), result)
        reached = jnp.where(keep, t1, t0).astype(self.end.dtype)
        return Watch(reached, result, stiff, stalled, escaping, crawling, anchor, fast)

    def _is_damped(self, t: Any, y: Any, field: Any, error: Any, step: Any) -> Bool[Array, ""]:
        """Whether the error decays within one step. In a stiff solve it lies along a fast mode."""
        scale = self.atol + self.rtol * jnp.abs(y)
        _, change = jax.jvp(lambda y: field(t, y), (y,), (error,))
        return -step * jnp.sum(change / scale * (error / scale)) > jnp.sum((error / scale) ** 2)
