"""Step sizes that follow a falling trend."""

# pyright: reportIncompatibleMethodOverride=false

from typing import Any

import diffrax
import jax
import jax.numpy as jnp

# A step with less error than this was cut short, and says little about how long it might have been.
_TELLING = 0.01


class Predictive(diffrax.PIDController):
    """Gustafsson's predictive rule (Hairer and Wanner, Solving ODEs II, section IV.8).

    diffrax shortens a step only after a rejection, so on the way into a spike or a blow-up every
    other step is wasted. Here a step that had to shrink is expected to shrink as much again.
    """

    def init(self, *arguments: Any) -> Any:
        t1, inner = super().init(*arguments)
        return t1, (inner, jnp.zeros_like(t1))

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
        inner, last = controller_state
        keep, start, end, jumped, inner, result = super().adapt_step_size(
            t0, t1, y0, y1_candidate, args, y_error, error_order, inner
        )
        size = jnp.maximum(jnp.abs(y0), jnp.abs(y1_candidate))
        error = self.norm(jax.lax.stop_gradient(y_error / (self.atol + self.rtol * size)))
        telling = keep & (error > _TELLING)
        # The step that would just have met the tolerance.
        ideal = jax.lax.stop_gradient((t1 - t0) * error ** (-1 / error_order)).astype(last.dtype)
        foreseen = self.safety * ideal * jnp.clip(ideal / last, 0.5, 1)
        end = jnp.where(telling, jnp.minimum(end, start + foreseen), end)
        last = jnp.where(telling, ideal, jnp.where(keep, 0, last))
        return keep, start, end, jumped, (inner, last), result
