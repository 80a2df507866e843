"""Sample paths of dx = f dt + σ dW, and their long-run distribution."""

from typing import Any, NamedTuple

import diffrax
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from ..data.arrays import per_state
from ..numerics.compilation import jit_recent
from ..numerics.errors import DataError
from ..numerics.least_squares import matmul
from ..numerics.status import Result
from .field import Field, prepare
from .projection import Projecting, least_change
from .simulate import Simulation
from .stepping import MAX_STEPS

# The step, times the fastest rate. A linear system's variance is then 0.3 % short.
_RESOLUTION = 0.2


def sample_paths(
    model: Any,
    x0: Any,
    ts: Any,
    noise: Any,
    inputs: Any = None,
    *,
    key: PRNGKeyArray,
    paths: int = 1,
    hold: bool = False,
    max_steps: int | Int[ArrayLike, " samples"] = MAX_STEPS,
) -> Simulation:
    """Paths of dx = model(x, u) dt + σ dW, where `noise` is σ, for all states or for each.

    `.xs` has shape (paths, samples, dim). Where the model has invariants, the noise is confined to
    their level set, in Stratonovich's sense, and every path conserves them to round-off.

    `max_steps` limits each path, or as an array its steps towards each time. All paths wait for the
    slowest at every time, so only the latter bounds what a batch with runaways costs.
    """
    field, x0 = prepare(model, x0, ts, inputs, hold)
    noise = jnp.abs(per_state("noise", noise, x0.size)).astype(x0.dtype)
    if paths < 1:
        raise DataError(f"paths must be at least 1, not {paths}")
    if jnp.shape(max_steps) not in ((), field.ts.shape):
        raise DataError("max_steps must be one number, or one for each time")
    return _sample(field, x0, noise, jax.random.split(key, paths), max_steps)


class LongRun(NamedTuple):
    """Draws from the long-run distribution, with their moments. All are NaN if a path failed."""

    samples: Float[Array, "draws dim"]
    mean: Float[Array, " dim"]
    covariance: Float[Array, "dim dim"]
    ok: Bool[Array, ""]


def long_run(
    model: Any,
    x0: Any,
    duration: Any,
    noise: Any,
    *,
    key: PRNGKeyArray,
    paths: int = 64,
    samples: int = 100,
) -> LongRun:
    """`samples` states from the second half of each of `paths` paths that last for `duration`.

    Half of `duration` must be long enough for the system to forget `x0`.
    """
    ts = jnp.append(0.0, jnp.linspace(0.5, 1, samples)) * duration
    simulation = sample_paths(model, x0, ts, noise, key=key, paths=paths)
    ok = simulation.ok.all()
    # The paths that survive are a biased sample.
    draws = jnp.where(ok, simulation.xs[:, 1:].reshape(paths * samples, -1), jnp.nan)
    centred = draws - draws.mean(axis=0)
    covariance = matmul(centred.T, centred) / len(draws)
    return LongRun(draws, draws.mean(axis=0), covariance, ok)


class _Path(NamedTuple):
    time: Float[Array, ""]
    x: Float[Array, " dim"]
    solver_state: Any
    # The last step's ΔW / Δt, and the longest that the next step may be.
    kick: Float[Array, " dim"]
    limit: Float[Array, ""]
    steps: Int[Array, ""]
    alive: Bool[Array, ""]


@jit_recent
def _sample(field: Field, x0: Array, noise: Array, keys: Array, max_steps: ArrayLike) -> Simulation:
    """Hold ΔW / Δt over each step and solve that ODE, which converges to Stratonovich's solution.

    A step's length depends only on the past, and none is rejected, so the noise stays unbiased.
    """
    conserving = bool(jax.eval_shape(lambda x: field.conserved(x), x0).size)
    solver: Any = diffrax.Tsit5(scan_kind="lax")
    solver = Projecting(solver, field.conserved) if conserving else solver
    times = field.elapsed

    def forced(s: Any, x: Array, kick: Array) -> Array:
        push = noise * kick
        if conserving:
            gradients = jax.jacfwd(field.conserved)(x)
            push -= least_change(gradients, jnp.sum(gradients * push, axis=1), noise)
        return field(s, x) + push

    term = diffrax.ODETerm(forced)

    def step(path: _Path, end: Array, key: Array) -> _Path:
        # The step must also resolve the field wherever the noise may carry the state.
        reach = 2 * noise * jnp.sqrt(path.limit) * jnp.where(path.kick < 0, -1, 1)
        probes = jnp.stack([path.x, path.x + reach, path.x - reach])
        jacobians = jax.vmap(jax.jacfwd(forced, 1), (None, 0, None))(path.time, probes, path.kick)
        rate = jnp.nanmax(jax.vmap(_spectral_radius)(jacobians * path.limit)) / path.limit
        # Towards the zero of a root the rate has no bound, and the steps would never arrive.
        shortest = 16 * jnp.finfo(x0.dtype).eps * path.time
        longest = jnp.maximum(jnp.minimum(_RESOLUTION / rate, path.limit), shortest)
        longest = jax.lax.stop_gradient(longest)
        count = jnp.ceil((end - path.time) / longest)
        time = jnp.where(count > 1, path.time + (end - path.time) / count, end)
        draw = jax.random.normal(jax.random.fold_in(key, path.steps), x0.shape, x0.dtype)
        kick = draw / jnp.sqrt(time - path.time)
        x, *_, state, _ = solver.step(term, path.time, time, path.x, kick, path.solver_state, True)
        alive = jnp.isfinite(x).all() & jnp.isfinite(rate)
        time = jnp.where(alive, time, path.time)
        limit = jnp.minimum(1.5 * longest, times[-1])
        return _Path(time, x, state, kick, limit, path.steps + 1, alive)

    def one(key: Array) -> Simulation:
        def advance(path: _Path, index: Array) -> tuple[_Path, Array]:
            end, limit = times[index], jnp.asarray(max_steps)
            if limit.ndim:
                on_time = path.time >= times[jnp.maximum(index - 1, 0)]
                limit = path.steps + limit[index] * on_time
            path = jax.lax.while_loop(
                lambda path: path.alive & (path.time < end) & (path.steps < limit),
                lambda path: step(path, end, key),
                path,
            )
            return path, jnp.where(path.alive & (path.time >= end), path.x, jnp.nan)

        calm = jnp.zeros_like(x0)
        state = solver.init(term, times[0], times[-1], x0, calm)
        valid = jnp.isfinite(x0 + noise).all() & jnp.all(jnp.diff(times) >= 0)
        start = _Path(times[0], x0, state, calm, times[-1] * 2.0**-20, jnp.int32(0), valid)
        path, xs = jax.lax.scan(advance, start, jnp.arange(len(times)))
        result = jnp.where(path.time < times[-1], Result.max_steps_reached, Result.successful)
        result = jnp.where(path.alive, result, jnp.where(valid, Result.diverged, Result.nonfinite))
        return Simulation(xs, result.astype(jnp.int32), field.time(path.time), path.steps)

    return jax.vmap(one)(keys)


def _spectral_radius(jacobian: Float[Array, "dim dim"]) -> Float[Array, ""]:
    """About the spectral radius of |J|, from traces of its powers, which no unit changes."""
    first = jnp.abs(jax.lax.stop_gradient(jacobian))
    second = matmul(first, first)
    third, fourth = jnp.sum(second * first.T), jnp.sum(second * second.T)
    return jnp.maximum(jnp.cbrt(third), fourth**0.25)
