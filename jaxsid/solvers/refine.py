"""`refine`: fit a model's simulated trajectory to the measurements."""

import functools
from collections.abc import Callable
from dataclasses import replace

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from ..data.arrays import as_columns, per_state
from ..data.grid import centre_and_scale, to_grid
from ..data.interpolation import nearest
from ..data.records import Trajectory
from ..likelihood.estimation import Bounds, Estimate, Point, StateSpace, between
from ..likelihood.field import ModelField
from ..likelihood.flow import Flow
from ..likelihood.noise import Noise
from ..likelihood.observation import Observation
from ..models.base import AbstractModel
from ..models.module import ModuleModel, as_model
from ..numerics.derivatives import not_differentiable, without_gradient
from ..numerics.errors import DataError
from ..numerics.gauss_newton import GaussNewton, Minimum, continuation
from ..numerics.status import Result, first_result, is_ok
from .base import AnyModel, Solution
from .network import Regularised

# The problem at a given variance of the gaps.
Shooting = Callable[[Array], StateSpace]
Optimizer = optax.GradientTransformation
# A Module with more parameters than this is fitted as a network.
_FEW = 16


def refine(
    model: AnyModel,
    trajectory: Trajectory,
    optimizer: Optimizer | None = None,
    *,
    noise: ArrayLike | None = None,
    states: ArrayLike | None = None,
    drift: float | None = None,
    hold: bool = False,
    solver: diffrax.AbstractSolver | None = None,
    max_steps: int = 300,
) -> Solution[AnyModel]:
    """Adjust the parameters until the model's own trajectories pass through the data.

    This is multiple shooting with a node at every sample. The gaps between the pieces are closed
    gradually, which avoids the local minima of one long simulation. Zero coefficients stay zero and
    bounds hold. The default optimiser is Gauss-Newton; an optax one takes `max_steps` steps.

    `model` may be any equinox Module with `__call__(x, u=None)`, whose arrays are then fitted. With
    more than 16 numbers it counts as a network. Gauss-Newton then adds weight decay, and the fit
    has no covariance and no derivative, since it stops short of the minimum.

    Args:
        noise: the scale of each state's misfit; by default its standard deviation.
        states: a first guess of the state at every sample, for states that were never measured.
        drift: how far the gaps may add up to over the record, in units of `noise`. Raise it for a
            model too rough to follow a long record. By default 0.01; 1 for a network under optax.
        hold: keep the inputs constant between samples.
        solver: the diffrax solver of each interval, such as `Rosenbrock()` for a stiff model.

    `.stats` holds `states`, `loss` (the mean squared misfit), `covariance` and `steps`. The
    parameters, `states` and `loss` have the derivatives of the minimum, in both modes.
    """
    if not isinstance(trajectory, Trajectory):
        raise DataError("refine takes a model and a Trajectory(ts, xs)")
    if trajectory.xs.ndim != 2:
        raise DataError(f"xs has shape {trajectory.xs.shape}; refine a batch with jax.vmap")
    if noise is not None:
        noise = per_state("noise", noise, trajectory.xs.shape[1])
    if states is not None:
        states = as_columns("states", states, trajectory.ts.shape)
    trajectory = trajectory.replace(hold=hold or trajectory.hold)
    fit = _refine(as_model(model), trajectory, noise, states, optimizer, drift, solver, max_steps)
    return fit if isinstance(model, AbstractModel) else replace(fit, model=fit.model.module)


@eqx.filter_jit
def _refine(
    model: AbstractModel,
    data: Trajectory,
    noise: Array | None,
    guess: Array | None,
    optimizer: Optimizer | None,
    drift: float | None,
    solver: diffrax.AbstractSolver | None,
    max_steps: int,
) -> Solution:
    if not model.parameters.size:
        raise DataError("the model has no parameters to fit; those of a Module are its arrays")
    dtype, prior, module = data.xs.dtype, model.prior(), isinstance(model, ModuleModel)
    network = module and model.parameters.size > _FEW
    flow = functools.partial(Flow, solver or diffrax.Tsit5(), rough=network and solver is None)
    grid = to_grid(data.replace(mask=~jnp.isnan(data.xs) if data.mask is None else data.mask))
    xs = nearest(grid.ys, grid.observed) if guess is None else guess.astype(dtype)
    scale, count = centre_and_scale(xs, jnp.ones_like(grid.observed))[1], grid.observed.sum()
    unit = scale if noise is None else jnp.where(noise > 0, noise, 1).astype(dtype)
    parameters, lower, upper = jnp.array([model.parameters, prior.lower, prior.upper], dtype)
    free = (parameters != 0) | prior.forced
    parameters = jnp.where(free, jnp.clip(parameters, lower, upper), 0)
    field, reach = ModelField(model, free), jnp.where(parameters == 0, jnp.inf, 2 * abs(parameters))
    if not network:
        # However small a guess is, one step may change the field by as much as the data move.
        columns = field.rates(parameters, xs, grid.us[:, 2]).columns
        effect = (grid.steps[:, None, None] * jnp.abs(columns) / scale[:, None]).sum((0, 1))
        travel = jnp.abs(jnp.diff(xs, axis=0) / scale).sum()
        reach = jnp.where(effect > 0, jnp.maximum(reach, travel / effect), reach)
    spread = lax.stop_gradient(scale**2) * jnp.finfo(dtype).eps ** -0.4
    bounds = Bounds(free, lower, upper, lax.stop_gradient(reach))
    parts = field, grid, Observation(spread, spread), scale, bounds
    if drift is None:
        # Closed gaps make one long simulation, too ill-conditioned for a first-order method.
        drift = 1.0 if network and optimizer is not None else 0.01
    # Gaps below the error of integration cannot be closed.
    floor = (30 * jnp.finfo(dtype).eps ** 0.8 * jnp.abs(xs / unit).max()) ** 2
    slack = lax.stop_gradient(jnp.maximum(drift**2 / len(xs), floor).astype(dtype))

    def frozen(slack: Array) -> StateSpace:
        gap = slack * lax.stop_gradient(unit) ** 2
        if network and optimizer is None:
            # While the gaps are wide the misfit is no noise, and would hold the weights back.
            prior = {"centre": start.parameters, "width": 0.3 * jnp.sqrt(1 + 30 * slack)}
            return Regularised(*without_gradient(parts), transition=flow(gap), **prior)
        return StateSpace(*without_gradient(parts), transition=flow(gap))

    sensors = Noise(unit, 0 * unit)
    start = without_gradient(Point(xs, parameters, sensors, 0 * xs))
    if optimizer is None:
        best, result, steps = lax.stop_gradient(_close_gaps(frozen, start, slack, max_steps))
        point = best.point
    else:
        found = _run_optimizer(frozen, start, slack, max_steps, optimizer)
        point, result = lax.stop_gradient(found)
        best, steps = None if network else frozen(slack).linearise(point), jnp.int32(max_steps)
    sources, known = (model, data, noise), False
    if network or best is None:
        refuse = functools.partial(not_differentiable, name="a network's fit", sources=sources)
        point = point._replace(xs=refuse(point.xs), parameters=refuse(point.parameters))
    else:
        problem = StateSpace(*parts, transition=flow(slack * unit**2))
        point = problem.differentiable(best._replace(point=best.point._replace(noise=sensors)))

    errors = jnp.where(grid.observed, grid.ys - point.xs, 0)
    total = jnp.sum((errors / unit) ** 2)
    stats = {"states": point.xs, "loss": total / count, "steps": steps}
    if best is not None and not network:
        unknowns = free.sum() + grid.first.sum() * scale.size
        variance = total / jnp.maximum(count - unknowns, 1) if noise is None else 1
        covariance = not_differentiable(best.covariance * variance, "refine's covariance", sources)
        known = (covariance.diagonal() > 0) & (9 * covariance.diagonal() < point.parameters**2)
        result = jnp.where(jnp.isfinite(best.objective), result, Result.nonfinite)
        result, stats["covariance"] = jnp.maximum(result, best.result), covariance
    ran_off = ~(known | (jnp.abs(point.parameters) <= 1e6 * jnp.abs(parameters).max(initial=1)))
    missed = _missed(errors / scale, grid.observed)
    result = first_result(
        (result == Result.nonfinite, result),
        (ran_off.any(), Result.diverged),
        (module & is_ok(result) & (missed > 0.02), Result.stalled),
        # No network reaches a minimum, so one that follows the data may stop where it is.
        (network & (result == Result.stalled) & (missed < 1e-3), Result.successful),
        (True, result),
    )
    return Solution(model.with_parameters(point.parameters), result, stats)


def _missed(errors: Float[Array, "nodes dim"], observed: Bool[Array, "nodes dim"]) -> Array:
    """The share of the states' variance that a fit surely leaves unexplained, noise apart.

    Noise adds only chance to the product of successive errors, and is seldom 3/4 of the variance.
    """
    latest = lax.cummax(jnp.where(observed, jnp.arange(len(errors))[:, None], 0))
    count, earlier = observed.sum(), jnp.take_along_axis(errors, latest[:-1], 0)
    lasting, total = jnp.sum(errors[1:] * earlier) / count, jnp.sum(errors**2) / count
    return jnp.maximum(lasting - 3 * total / jnp.sqrt(count), total - 0.75)


def _close_gaps(problem: Shooting, start: Point, slack: Array, max_steps: int) -> Minimum[Estimate]:
    """Gauss-Newton steps. The gaps' variance falls thirtyfold whenever the steps stop gaining."""
    # The last stage goes on until its steps are lost in round-off. A network's would never be, so
    # it ends at the noise of one measurement, or at a small share of the states' spread.
    share, near, least = float(jnp.finfo(slack.dtype).eps) ** 1.25, 0.02, 0
    if isinstance(tight := problem(slack), Regularised):
        count = tight.grid.observed.sum().astype(slack.dtype)
        share, near = 1 / count, 0.1
        least = count * jnp.mean((3e-3 * tight.scale / start.noise.measurement) ** 2)

    def stage(carry: tuple[Point, Array, Array], index: Array) -> tuple:
        point, misfit, spent = carry
        loose = jnp.maximum(30.0 ** -index.astype(slack.dtype), slack)
        last = (loose == slack) & (index > 0)
        # The first few steps give the misfit its scale.
        steps = jnp.where(index == 0, 4, max_steps - spent)
        driver = GaussNewton(jnp.where(last, share, 0.02) * misfit, steps, near=near * misfit)
        minimum = problem(loose).fit(point, driver)
        best, spent = minimum.best, spent + minimum.steps
        going = ~last & jnp.isfinite(best.objective) & (spent < max_steps)
        minimum = minimum._replace(result=jnp.where(last, minimum.result, Result.max_steps_reached))
        return (best.point._replace(pace=None), best.objective + least, spent), minimum, going

    return continuation(stage, (start, jnp.zeros_like(slack), jnp.int32(0)))


def _run_optimizer(
    problem: Shooting, start: Point, slack: Array, max_steps: int, optimizer: Optimizer
) -> tuple[Point, Int[Array, ""]]:
    """The optimiser sees only θ: the states follow it by one Gauss-Newton step each time.

    The gaps close during the first half of the steps, and the best of the second half is kept.
    """
    optimizer, half = optax.with_extra_args_support(optimizer), max(max_steps // 2, 1)
    tight = problem(slack)
    assert tight.bounds is not None
    (free, lower, upper, _), count = tight.bounds, tight.grid.observed.sum().astype(slack.dtype)

    def step(carry: tuple, index: Array) -> tuple[tuple, None]:
        point, memory, last, stride, best = carry
        loose = problem(slack ** jnp.minimum((index + 1) / half, 1).astype(slack.dtype))
        here, states = point.parameters, point._replace(parameters=point.parameters[:0])

        def loss(parameters: Array) -> tuple[Array, Estimate]:
            # With no columns the filter has one right-hand side, however many the parameters.
            moved = replace(loose.transition, moved=(here, jnp.where(free, parameters - here, 0)))
            new = replace(loose, bounds=None, transition=moved).linearise(states)
            return new.filtered.misfit / count, new

        (value, new), slope = jax.value_and_grad(loss, has_aux=True)(here)
        # A gradient that only presses on a bound must not build up momentum.
        pressed = jnp.where(slope > 0, here <= lower, here >= upper)
        slope = jnp.where(pressed | ~jnp.isfinite(slope), 0, slope)
        extras = {"value": value, "grad": slope, "value_fn": lambda each: loss(each)[0]}
        update, memory = optimizer.update(slope, memory, here, **extras)
        there = jnp.where(free, jnp.clip(here + jnp.asarray(update), lower, upper), here)
        target = new.target._replace(parameters=there.astype(here.dtype))
        usable = jnp.isfinite(new.objective)
        better = usable & (index + 1 >= half) & (value < best[0])
        best = optax.tree.where(better, (value, point._replace(xs=target.xs)), best)
        last = optax.tree.where(usable, (point, target), last)
        stride = jnp.where(usable, stride, stride / 2)
        return (between(last[0], last[1], stride), memory, last, stride, best), None

    one = jnp.ones_like(slack)
    carry = start, optimizer.init(start.parameters), (start, start), one, (jnp.inf * one, start)
    value, point = lax.scan(step, carry, jnp.arange(max_steps))[0][-1]
    return point, first_result((~jnp.isfinite(value), Result.nonfinite))
