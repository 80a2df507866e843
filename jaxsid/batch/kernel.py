"""The compiled search of one record, which a batch maps over its members."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from ..data.grid import Grid
from ..likelihood.estimation import Bounds, Estimate, Point, StateSpace
from ..likelihood.field import AbstractField
from ..likelihood.observation import Observation
from ..models.base import Prior
from ..numerics.any_array import AnyArray
from ..search.score import SETTLED
from ..solvers.base import Regression
from ..solvers.rounds import CHANCE_WORK, Rounds, is_open, process_work, whitened
from .choice import Prices, Terms, choose


class Task(NamedTuple):
    """One record as arrays, with its first point and its prior."""

    grid: Grid
    observation: Observation
    scale: Float[AnyArray, " dim"]
    limits: dict[str, tuple[AnyArray, AnyArray]]
    point: Point
    paces: Float[AnyArray, "terms 2"]
    prices: Prices


class Answer(NamedTuple):
    """The fit of one record, with what the checks need."""

    point: Point
    covariance: Float[AnyArray, "terms terms"]
    confidence: Float[AnyArray, " terms"]
    # The regression for all terms around this fit, with unit errors.
    triangle: Float[AnyArray, "terms+1 terms+1"]
    # The deviance that a further step would gain: NaN if the fit failed.
    remaining: Float[AnyArray, ""]
    steps: Int[AnyArray, ""]
    innovations: Float[AnyArray, "nodes outputs"]
    # Each measurement less what the others predict for it, in standard deviations.
    residuals: Float[AnyArray, "nodes outputs"]
    work: Float[AnyArray, " dim"]
    open: Bool[AnyArray, ""]


def search_one(task: Task, shared: tuple[AbstractField, Prior, Terms, Bool[Array, ""]]) -> Answer:
    """The best terms of the field, or else the given terms if the flag says so."""
    (field, prior, given, fixed), prices = shared, task.prices
    free = jnp.isfinite(prices.own)
    bounds = Bounds(free, prior.lower, prior.upper, prior.upper)
    problem = StateSpace(field, task.grid, task.observation, task.scale, bounds, task.limits)

    def weigh(whole: Regression) -> tuple[Array, Terms, Array]:
        triangle = whole.triangle * lax.rsqrt(whole.variance)
        return triangle, *choose(triangle[None], task.paces[None], prices, whole.guess != 0)

    def select(whole: Regression) -> Terms:
        return lax.cond(fixed, lambda: given & free, lambda: weigh(whole)[1])

    def plainer(estimate: Estimate, point: Point) -> Point:
        """Without the parts of the noise that do no more than chance would have them do."""
        grows = estimate.freedom("relative") > 0.3 * estimate.freedom("measurement")
        noise, loose = point.noise, process_work(problem, estimate) > CHANCE_WORK
        noise = noise._replace(process=noise.process * loose, relative=noise.relative * grows)
        return point._replace(noise=noise)

    best, _, steps = Rounds(SETTLED).fit(problem, task.point, prior, select, plainer)
    whole = whitened(problem, best, prior)
    triangle, _, confidence = weigh(whole)
    smoothed, remaining = best.smoothed, best.remaining + 0 * best.objective
    errors = smoothed.innovations, smoothed.residuals * jnp.sqrt(smoothed.precision)
    fit = best.point._replace(pace=None), best.covariance, confidence, triangle, remaining, steps
    return Answer(*fit, *errors, process_work(problem, best), is_open(problem, best.point, whole))
