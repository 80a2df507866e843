"""Step-size controllers for diffrax: adaptive, watchful of a hopeless solve, and fixed."""

# pyright: reportIncompatibleMethodOverride=false

import dataclasses
from typing import Any, NamedTuple

import diffrax
import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ..numerics.derivatives import without_gradient
from ..numerics.status import Result, first_result
from .scales import Scales, State, Time

# A step with less error than this was cut short, and says little about how long it might have been.
_TELLING = 0.01
# Fewer explicit steps than this cost less than starting again with an implicit solver.
_CHEAP = 20_000
# No passing transient takes this many steps.
_PATIENCE = 30_000


class Predictive(diffrax.PIDController):
    """Gustafsson's predictive rule (Hairer and Wanner, Solving ODEs II, section IV.8).

    diffrax shortens a step only after a rejection, so on the way into a spike or a blow-up every
    other step is wasted. Here a step that had to shrink is expected to shrink as much again.

    No step passes one of the `knots`. diffrax's ClipStepSizeController compares each step with
    every one of them, at a cost that grows with the square of their number.
    """

    knots: Float[Array, " knots"] | None = None
    # The field jumps at the knots, so a step ends just before one and the next begins just after.
    jumps: bool = eqx.field(static=True, default=False)

    def init(self, terms: Any, t0: Any, *arguments: Any) -> Any:
        t1, inner = super().init(terms, t0, *arguments)
        t1, knot = self._clip(t0, t1)
        return t1, (inner, jnp.zeros_like(t1), knot)

    def adapt_step_size(
        self, t0: Any, t1: Any, y0: Any, y1: Any, args: Any, y_error: Any, order: Any, state: Any
    ) -> Any:
        inner, last, knot = state
        usual = super().adapt_step_size(t0, t1, y0, y1, args, y_error, order, inner)
        keep, start, end, jumped, inner, result = usual
        size = jnp.maximum(jnp.abs(y0), jnp.abs(y1))
        error = self.norm(jax.lax.stop_gradient(y_error / (self.atol + self.rtol * size)))
        telling = keep & (error > _TELLING)
        # The step that would just have met the tolerance.
        ideal = jax.lax.stop_gradient((t1 - t0) * error ** (-1 / order)).astype(last.dtype)
        foreseen = self.safety * ideal * jnp.clip(ideal / last, 0.5, 1)
        end = jnp.where(telling, jnp.minimum(end, start + foreseen), end)
        last = jnp.where(telling, ideal, jnp.where(keep, 0, last))
        if self.jumps:
            jumped = keep & (t1 >= eqxi.prevbefore(knot))
            start = jnp.where(jumped, jnp.maximum(t1, eqxi.nextafter(knot)), start)
        end, knot = self._clip(start, end)
        return keep, start, end, jumped, (inner, last, knot), result

    def _clip(self, start: Any, end: Any) -> tuple[Time, Time | None]:
        """The end of the step, and the next knot. An end has a derivative only at a knot."""
        end = jax.lax.stop_gradient(end)
        if self.knots is None:
            return end, None
        knot = _following(self.knots, start)
        end = jnp.minimum(end, eqxi.prevbefore(knot) if self.jumps else knot)
        return jnp.where(end > start, end, eqxi.nextafter(start)), knot


def _following(ts: Float[Array, " times"], t: Time) -> Time:
    """The first of the sorted `ts` after `t`, or the last of all."""
    return ts[jnp.minimum(jnp.searchsorted(ts, t, side="right"), ts.size - 1)]


class Watch(NamedTuple):
    """What has been seen so far. The counts are of steps in a row."""

    reached: Time
    result: Int[Array, ""]
    # Stability, and not accuracy, sets the step.
    stiff: Int[Array, ""]
    # Time does not advance.
    stalled: Int[Array, ""]
    # The pace rises.
    quickening: Int[Array, ""]
    # The steps are too short ever to reach the end.
    crawling: Int[Array, ""]
    # The fastest change of a state in the last step, as a share of its peak per unit of time.
    pace: Float[Array, ""]
    # The largest size of each state: so far, when the pace was last calm, and before the crawl.
    peak: State
    calm_peak: State
    peak_before_crawl: State

    @property
    def racing(self) -> Bool[Array, ""]:
        """Whether a state is outgrowing its past at the pace of a singularity."""
        return jnp.any((self.calm_peak > 0) & (self.peak > 1.05 * self.calm_peak))

    @property
    def singular(self) -> Bool[Array, ""]:
        """Whether the solution itself shortens the steps. On the way to a jump its pace is even."""
        return self.racing | (self.quickening > 10)


class Watchdog(Predictive):
    """Stops a hopeless solve early, and says why. The solve's `args` must be its field f(t, y).

    Each state is compared with its own past alone, and each time with another time, so no verdict
    depends on units.
    """

    _: dataclasses.KW_ONLY
    end: Time
    scales: Scales
    # The absolute tolerance rises to this share of each state's peak.
    peak_tolerance: float | Float[Array, ""]
    max_steps: int = eqx.field(static=True)
    # Stop a stiff solve as `max_steps_reached`, since an implicit solver stands by.
    impatient: bool = eqx.field(static=True)

    def init(self, *arguments: Any) -> Any:
        t1, inner = super().init(*arguments)
        none, zero, sizes = jnp.zeros((), jnp.int32), jnp.zeros_like(self.end), self.scales.sizes
        never = jnp.full_like(sizes, jnp.inf)
        return t1, (inner, Watch(zero, none, none, none, none, none, zero, sizes, sizes, never))

    def adapt_step_size(
        self, t0: Any, t1: Any, y0: Any, y1: Any, args: Any, y_error: Any, order: Any, state: Any
    ) -> Any:
        inner, watch = state
        # diffrax rejects a step that ends in NaN, but makes a step size of NaN from an overflow.
        y1 = jnp.where(jnp.isfinite(y1), y1, jnp.nan)
        atol = jnp.maximum(self.atol, self.peak_tolerance * watch.peak)
        dog = eqx.tree_at(lambda dog: dog.atol, self, atol)
        # No step is short enough for a jump in the field, so the shortest is taken as it is.
        forced = (t1 - t0 <= self._shortest(t0)) & ~watch.singular & jnp.isfinite(y1).all()
        # Under a steep input, or as a state first leaves zero, rounding the time makes an error
        # that no shorter step removes.
        error = jnp.abs(y_error)
        blurred = error * (t1 - t0) < self._shortest(t0) * jnp.abs(y1 - y0)
        blurred &= (error < self.rtol * watch.peak) | (watch.calm_peak == 0)
        blurred &= error > atol + self.rtol * jnp.maximum(jnp.abs(y0), jnp.abs(y1))
        y_error = jnp.where(forced | blurred, 0, y_error)
        attempt = t0, t1, y0, y1, args, y_error
        keep, *times, inner, outcome = Predictive.adapt_step_size(dog, *attempt, order, inner)
        watch = without_gradient(dog)._observe(watch, keep, without_gradient(attempt))
        outcome = diffrax.RESULTS.where(watch.result == 0, outcome, diffrax.RESULTS.dt_min_reached)
        return keep, *times, (inner, watch), outcome

    def _shortest(self, t: Time) -> Time:
        return 16 * jnp.finfo(self.end.dtype).eps * jnp.maximum(t, self.scales.time)

    def _observe(self, watch: Watch, keep: Array, attempt: tuple) -> Watch:
        t0, t1, y0, y1, field, error = attempt
        step, left, eps = t1 - t0, self.end - t0, jnp.finfo(y0.dtype).eps
        moved = keep & (step > self._shortest(t0))
        stalled = jnp.where(moved, 0, watch.stalled + 1)
        crawling = jnp.where(step * self.max_steps < left, watch.crawling + 1, 0)
        peak = jnp.where(keep, jnp.maximum(watch.peak, jnp.abs(y1)), watch.peak)
        pace = jnp.max(jnp.where(peak > 0, jnp.abs(y1 - y0) / peak, 0)) / step
        calm = pace * t0 < eps**-0.5
        quickening = jnp.where(pace > 1.01 * watch.pace, watch.quickening + 1, 0)
        stiff = watch.stiff
        if self.impatient:
            damped = self._is_damped(t0, y0, field, error, step)
            stiff = jnp.where(damped, stiff + 1, jnp.maximum(stiff - 1, 0))
        watch = watch._replace(
            reached=jnp.where(keep, t1, t0).astype(self.end.dtype),
            stiff=stiff,
            stalled=stalled,
            quickening=jnp.where(moved, quickening, watch.quickening),
            crawling=crawling,
            pace=jnp.where(moved, pace, watch.pace).astype(self.end.dtype),
            peak=peak,
            calm_peak=jnp.where(moved & calm, peak, watch.calm_peak),
            peak_before_crawl=jnp.where(crawling == 0, peak, watch.peak_before_crawl),
        )
        return watch._replace(result=self._verdict(watch, left / step, ~jnp.isfinite(y1).all()))

    def _verdict(
        self, watch: Watch, steps_left: Float[Array, ""], undefined: Bool[Array, ""]
    ) -> Int[Array, ""]:
        """The reason to stop, or 0."""
        sizes, peak = self.scales.sizes, watch.peak
        stuck, hopeless = watch.stalled > 60, watch.crawling > _PATIENCE
        growth = jnp.where(sizes > 0, peak / sizes, 0)
        overflowed = undefined & jnp.any(growth * jnp.finfo(peak.dtype).eps > 1)
        growing = jnp.any((growth > 10) & (peak > 1.2 * watch.peak_before_crawl))
        return first_result(
            ((watch.stiff > 30) & (steps_left > _CHEAP), Result.max_steps_reached),
            # A stiff model's spike may look like an escape for thousands of steps.
            (self.impatient & (watch.quickening > 10) & watch.racing, Result.diverged),
            (stuck & (watch.racing | overflowed), Result.diverged),
            (stuck & (undefined | watch.singular), Result.nonfinite),
            (hopeless & growing & (watch.stiff == 0), Result.diverged),
            (stuck | hopeless, Result.max_steps_reached),
        )

    def _is_damped(
        self, t: Time, y: State, field: Any, error: State, step: Time
    ) -> Bool[Array, ""]:
        """Whether the error decays within one step. In a stiff solve it lies along a fast mode."""
        scale = self.atol + self.rtol * jnp.abs(y)
        _, change = jax.jvp(lambda y: field(t, y), (y,), (error,))
        return -jnp.sum(step * change / scale * (error / scale)) > jnp.sum((error / scale) ** 2)


class FixedSteps(diffrax.AbstractStepSizeController):
    """Steps to each of `ts`. Unlike diffrax's StepTo, it lets times repeat."""

    ts: Float[Array, " nodes"]
    # The field may jump at each of them, so a step ends just short of it.
    jumps: bool = eqx.field(static=True)

    def wrap(self, direction: Any) -> "FixedSteps":
        return self

    def init(self, *_: Any) -> Any:
        return self._end(self.ts[0]), None

    def adapt_step_size(self, t0: Any, t1: Any, *_: Any) -> Any:
        start, jumped = (_following(self.ts, t0), jnp.array(True)) if self.jumps else (t1, False)
        return True, start, self._end(start), jumped, None, diffrax.RESULTS.successful

    def _end(self, start: Time) -> Time:
        node = _following(self.ts, start)
        return jnp.where(self.jumps & (node < self.ts[-1]), eqxi.prevbefore(node), node)
