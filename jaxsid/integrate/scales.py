"""A size for each state and a time, in the model's own units, from which tolerances follow.

One state's value says nothing of another's, whose unit may be any other. So a state that starts at
zero takes its size from how fast the field can move it.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

State = Float[Array, " dim"]
Time = Float[Array, ""]

# The most times at which the inputs are looked at.
_INPUT_PROBES = 1024
_GOLDEN = (math.sqrt(5) - 1) / 2


class Scales(NamedTuple):
    """Estimates that err on the small side, which costs steps and no accuracy."""

    # Zero for a state that starts at zero, and that nothing near the start moves.
    sizes: State
    # Within this time no state acts back on itself.
    time: Time


def least_share(dtype: jnp.dtype) -> float:
    """The share of a state's travel that counts as its size while its value is smaller."""
    return float(jnp.finfo(dtype).eps) ** 0.25


class _Trial(NamedTuple):
    time: Time
    reach: State
    # The change of rate from which a state that had no reach got one.
    fed: State
    settled: Bool[Array, ""]


def natural_scales(
    field: Callable[[Time, State], State], x0: State, times: Float[Array, " samples"]
) -> Scales:
    """The longest time τ, and the reach r of each state in it, such that τ |δf| ≤ r within r of x0.

    The reach begins as `least_share` of τ times the state's speed. A state with no speed of its
    own, such as a position at rest, gets τ |δf| from the reach of the others.
    """
    share, eps = least_share(x0.dtype), float(jnp.finfo(x0.dtype).eps)
    # Unequal weights keep the terms of a difference from cancelling.
    weights = 1 - (jnp.arange(x0.size, dtype=x0.dtype) * _GOLDEN % 1) / 2

    def change(reach: State) -> State:
        # Both points lie to one side, so that a jump at x0 itself, as in sign(v), is not seen.
        points = x0 + jnp.stack([reach, 2 * reach]) * weights
        near, far = jax.vmap(field, (None, 0))(times[0], points)
        return far - near

    rates = jax.vmap(field, (0, None))(times[:: math.ceil(times.size / _INPUT_PROBES)], x0)
    # At an equilibrium the rate is round-off, and the speed is that of the terms that cancel.
    terms = change(share**2 * jnp.abs(x0)) / share**2
    speed = jnp.nan_to_num(jnp.abs(jnp.vstack([rates, terms])), posinf=0).max(axis=0)

    def begin(time: Time) -> _Trial:
        return _Trial(time, share * time * speed, jnp.zeros_like(x0), jnp.array(False))

    def spread(trial: _Trial) -> _Trial:
        time, reach, fed, _ = trial
        rate = change(reach)
        moved = time * jnp.abs(rate - fed)
        feeding = (fed == 0) & (reach < share**2 * moved)
        bounded = feeding | (moved <= jnp.maximum(reach, share * jnp.abs(x0)))
        reach, fed = jnp.where(feeding, moved, reach), jnp.where(feeding, rate, fed)
        wider = _Trial(time, reach, fed, ~feeding.any())
        short_enough = jnp.all(bounded & jnp.isfinite(moved))
        return jax.tree.map(lambda a, b: jnp.where(short_enough, a, b), wider, begin(time / 8))

    found = jax.lax.while_loop(
        lambda trial: ~trial.settled & (trial.time > eps**2 * times[-1]), spread, begin(times[-1])
    )
    return Scales(jnp.maximum(jnp.abs(x0), found.reach), found.time)
