"""`refine`: fit a model's simulated trajectory to the measurements."""

from collections.abc import Callable

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, ArrayLike

from ..data.arrays import as_columns, per_state
from ..data.grid import centre_and_scale, to_grid
from ..data.interpolation import nearest
from ..data.records import Trajectory
from ..likelihood.estimation import Bounds, Estimate, Point, StateSpace, between
from ..likelihood.field import ModelField
from ..likelihood.filter import Filtered
from ..likelihood.flow import Flow
from ..likelihood.noise import Noise
from ..likelihood.observation import Observation
from ..models.base import AbstractModel
from ..numerics.derivatives import not_differentiable, without_gradient
from ..numerics.errors import DataError
from ..numerics.gauss_newton import GaussNewton, Minimum, continuation
from ..numerics.status import Result
from .base import Model, Solution

# The problem at a given variance of the gaps.
Shooting = Callable[[Array], StateSpace]
Optimizer = optax.GradientTransformation


def refine(
    model: Model,
    trajectory: Trajectory,
    optimizer: Optimizer | None = None,
    *,
    noise: ArrayLike | None = None,
    states: ArrayLike | None = None,
    drift: float = 0.01,
    hold: bool = False,
    solver: diffrax.AbstractSolver | None = None,
    max_steps: int = 300,
) -> Solution[Model]:
    """Adjust the parameters until the model's own trajectories pass through the data.

    This is multiple shooting with a node at every sample. The gaps between the pieces are closed
    gradually, which avoids the local minima of one long simulation. Zero coefficients stay zero and
    bounds hold. The default optimiser is Gauss-Newton; an optax one takes `max_steps` steps.

    Args:
        noise: the scale of each state's misfit; by default its standard deviation.
        states: a first guess of the state at every sample, for states that were never measured.
        drift: how far the gaps may add up to over the record, in units of `noise`. Raise it for a
            model too rough to follow a long record.
        hold: keep the inputs constant between samples.
        solver: the diffrax solver of each interval, such as `Rosenbrock()` for a stiff model.

    `.stats` holds `states`, `loss` (the mean squared misfit), `covariance` and `steps`. The
    parameters, `states` and `loss` have the derivatives of the minimum, in both modes.
    """
    if not isinstance(model, AbstractModel) or not isinstance(trajectory, Trajectory):
        raise DataError("refine takes a fitted model and a Trajectory(ts, xs)")
    if trajectory.xs.ndim != 2:
        raise DataError(f"xs has shape {trajectory.xs.shape}; refine a batch with jax.vmap")
    if noise is not None:
        noise = per_state("noise", noise, trajectory.xs.shape[1])
    if states is not None:
        states = as_columns("states", states, trajectory.ts.shape)
    solver = solver or diffrax.Tsit5()
    trajectory = trajectory.replace(hold=hold or trajectory.hold)
    return _refine(model, trajectory, noise, states, optimizer, drift, solver, max_steps)


@eqx.filter_jit
def _refine(
    model: AbstractModel,
    data: Trajectory,
    noise: Array | None,
    guess: Array | None,
    optimizer: Optimizer | None,
    drift: float,
    solver: diffrax.AbstractSolver,
    max_steps: int,
) -> Solution:
    dtype, prior = data.xs.dtype, model.prior()
    grid = to_grid(data.replace(mask=~jnp.isnan(data.xs) if data.mask is None else data.mask))
    xs = nearest(grid.ys, grid.observed) if guess is None else guess.astype(dtype)
    scale = centre_and_scale(xs, jnp.ones_like(grid.observed))[1]
    unit = scale if noise is None else jnp.where(noise > 0, noise, 1).astype(dtype)
    parameters, lower, upper = jnp.array([model.parameters, prior.lower, prior.upper], dtype)
    free = (parameters != 0) | prior.forced
    parameters = jnp.where(free, jnp.clip(parameters, lower, upper), 0)
    reach = lax.stop_gradient(jnp.where(parameters == 0, jnp.inf, 2 * jnp.abs(parameters)))
    spread = lax.stop_gradient(scale**2) * jnp.finfo(dtype).eps ** -0.4
    bounds = Bounds(free, lower, upper, reach)
    parts = ModelField(model, free), grid, Observation(spread, spread), scale, bounds
    # Gaps below the error of integration cannot be closed.
    floor = (30 * jnp.finfo(dtype).eps ** 0.8 * jnp.abs(xs / unit).max()) ** 2
    slack = lax.stop_gradient(jnp.maximum(drift**2 / len(xs), floor).astype(dtype))

    def frozen(slack: Array) -> StateSpace:
        gap = slack * lax.stop_gradient(unit) ** 2
        return StateSpace(*without_gradient(parts), transition=Flow(solver, gap))

    sensors = Noise(unit, 0 * unit)
    start = without_gradient(Point(xs, parameters, sensors, 0 * xs))
    if optimizer is None:
        found = _close_gaps(frozen, start, slack, max_steps)
    else:
        found = _run_optimizer(frozen, start, slack, max_steps, optimizer)
    best, result, steps = lax.stop_gradient(found)
    problem = StateSpace(*parts, transition=Flow(solver, slack * unit**2))
    point = problem.differentiable(best._replace(point=best.point._replace(noise=sensors)))

    count = grid.observed.sum()
    total = jnp.sum((jnp.where(grid.observed, grid.ys - point.xs, 0) / unit) ** 2)
    unknowns = free.sum() + grid.first.sum() * scale.size
    variance = total / jnp.maximum(count - unknowns, 1) if noise is None else 1
    result = jnp.maximum(result, best.result)
    result = jnp.where(jnp.isfinite(best.objective), result, Result.nonfinite)
    sources = model, data, noise
    covariance = not_differentiable(best.covariance * variance, "refine's covariance", sources)
    stats = {"states": point.xs, "loss": total / count, "covariance": covariance, "steps": steps}
    return Solution(model.with_parameters(point.parameters), result.astype(jnp.int32), stats)


def _close_gaps(problem: Shooting, start: Point, slack: Array, max_steps: int) -> Minimum[Estimate]:
    """Gauss-Newton steps. The gaps' variance falls thirtyfold whenever the steps stop gaining."""
    # The last stage goes on until its steps are lost in round-off.
    round_off = float(jnp.finfo(slack.dtype).eps) ** 1.25

    def stage(carry: tuple[Point, Array, Array], index: Array) -> tuple:
        point, misfit, spent = carry
        loose = jnp.maximum(30.0 ** -index.astype(slack.dtype), slack)
        last = (loose == slack) & (index > 0)
        # The first few steps give the misfit its scale.
        steps = jnp.where(index == 0, 4, max_steps - spent)
        driver = GaussNewton(jnp.where(last, round_off, 0.02) * misfit, steps, near=0.02 * misfit)
        minimum = problem(loose).fit(point, driver)
        best, spent = minimum.best, spent + minimum.steps
        going = ~last & jnp.isfinite(best.objective) & (spent < max_steps)
        minimum = minimum._replace(result=jnp.where(last, minimum.result, Result.max_steps_reached))
        return (best.point._replace(pace=None), best.objective, spent), minimum, going

    return continuation(stage, (start, jnp.zeros_like(slack), jnp.int32(0)))


def _run_optimizer(
    problem: Shooting, start: Point, slack: Array, max_steps: int, optimizer: Optimizer
) -> Minimum[Estimate]:
    """The optimiser sees only θ: the states follow it by one Gauss-Newton step each time.

    The gaps close during the first half of the steps, and the best of the second half is kept.
    """
    optimizer, half = optax.with_extra_args_support(optimizer), max(max_steps // 2, 1)
    tight = problem(slack)
    assert tight.bounds is not None
    (free, lower, upper, _), count = tight.bounds, tight.grid.observed.sum().astype(slack.dtype)

    def step(carry: tuple, index: Array) -> tuple[tuple, None]:
        point, memory, last, stride, best = carry
        memories = []

        def solve(filtered: Filtered, here: Array) -> tuple[Array, Array, Array]:
            def loss(parameters: Array) -> Array:
                change = jnp.append(jnp.where(free, here - parameters, 0), 1)
                return jnp.sum((filtered.triangle * change).sum(1) ** 2) / count

            value, slope = jax.value_and_grad(loss)(here)
            # A gradient that only presses on a bound must not build up momentum.
            pressed = jnp.where(slope > 0, here <= lower, here >= upper)
            slope = jnp.where(pressed | ~jnp.isfinite(slope), 0, slope)
            update, after = optimizer.update(
                slope, memory, here, value=value, grad=slope, value_fn=loss
            )
            memories.append(after)
            change = jnp.where(free, jnp.clip(here + jnp.asarray(update), lower, upper) - here, 0)
            return change.astype(here.dtype), jnp.outer(here, here), jnp.int32(0)

        loose = slack ** jnp.minimum((index + 1) / half, 1).astype(slack.dtype)
        new = problem(loose).linearise(point, solve)
        usable = jnp.isfinite(new.objective)
        better = usable & ((index < half) | (new.filtered.misfit < best[0]))
        best = optax.tree.where(better, (new.filtered.misfit, point), best)
        last = optax.tree.where(usable, (point, new.target), last)
        stride = jnp.where(usable, stride, stride / 2)
        return (between(last[0], last[1], stride), memories[0], last, stride, best), None

    one = jnp.ones_like(slack)
    carry = start, optimizer.init(start.parameters), (start, start), one, (jnp.inf * one, start)
    point = lax.scan(step, carry, jnp.arange(max_steps))[0][-1][1]
    return Minimum(tight.linearise(point), jnp.int32(Result.successful), jnp.int32(max_steps))
