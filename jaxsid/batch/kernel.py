"""The compiled search of one record, which a batch maps over its members."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float

from ..data.grid import Grid
from ..likelihood.estimation import Bounds, Estimate, Point, StateSpace
from ..likelihood.field import AbstractField
from ..likelihood.observation import Observation
from ..models.base import Prior
from ..numerics.any_array import AnyArray
from ..numerics.gauss_newton import Minimum, continuation
from ..numerics.least_squares import matmul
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
    # The pace of a term that adds 1 to the derivative of one state.
    unit_paces: Float[AnyArray, "dim 2"]
    prices: Prices


class Answer(NamedTuple):
    """The fit of one record, with what the checks need."""

    point: Point
    covariance: Float[AnyArray, "terms terms"]
    confidence: Float[AnyArray, " terms"]
    # The regression for all terms around this fit, with unit errors.
    triangle: Float[AnyArray, "terms+1 terms+1"]
    paces: Float[AnyArray, "terms 2"]
    # As in `Estimate`.
    objective: Float[AnyArray, ""]
    remaining: Float[AnyArray, ""]
    innovations: Float[AnyArray, "nodes outputs"]
    # Each measurement less what the others predict for it, in standard deviations.
    residuals: Float[AnyArray, "nodes outputs"]
    work: Float[AnyArray, " dim"]
    # See `is_open` and `Regression.lacks_terms`.
    open: Bool[AnyArray, ""]
    lacking: Bool[AnyArray, ""]


def search_one(task: Task, shared: tuple[AbstractField, Prior, Terms, Bool[Array, ""]]) -> Answer:
    """The best terms of the field, or else the given terms if the flag says so."""
    (field, prior, given, fixed), prices = shared, task.prices
    free = jnp.isfinite(prices.own)
    bounds = Bounds(free, prior.lower, prior.upper, prior.upper)
    problem = StateSpace(field, task.grid, task.observation, task.scale, bounds, task.limits)

    # How fast each term moves the states at coefficient 1: see `Fit.paces`.
    columns = field.rates(task.point.parameters, task.point.xs, task.grid.us[:, 2]).columns
    squares = jnp.mean(columns**2, 0, where=task.grid.sampled[:, None, None])
    paces = jnp.sqrt(matmul(squares.T, task.unit_paces**2) + 1e-150)

    def weigh(whole: Regression, thorough: ArrayLike) -> tuple[Terms, Array]:
        return choose(whole.triangle[None], paces[None], prices, whole.guess != 0, thorough)

    def plainer(estimate: Estimate, point: Point) -> Point:
        """Without the parts of the noise that do no more than chance would have them do."""
        grows = estimate.freedom("relative") > 0.3 * estimate.freedom("measurement")
        noise, loose = point.noise, process_work(problem, estimate) > CHANCE_WORK
        noise = noise._replace(process=noise.process * loose, relative=noise.relative * grows)
        return point._replace(noise=noise)

    def attempt(_: None, count: Array) -> tuple[None, Minimum, Array]:
        """A quick search. Where it leaves any doubt, a thorough one takes its place."""

        def select(whole: Regression) -> Terms:
            return lax.cond(fixed, lambda: given & free, lambda: weigh(whole, count > 0)[0])

        best, result, steps = Rounds(SETTLED).fit(problem, task.point, prior, select, plainer)
        whole, work = whitened(problem, best, prior), process_work(problem, best)
        keep, confidence = weigh(whole, True)
        fit = best.point._replace(pace=None), best.covariance, confidence, whole.triangle, paces
        smoothed = best.smoothed
        errors = smoothed.innovations, smoothed.residuals * jnp.sqrt(smoothed.precision)
        doubts = is_open(problem, best.point, whole), whole.lacks_terms()
        answer = Answer(*fit, best.objective, best.remaining, *errors, work, *doubts)
        plain = (keep == (whole.guess != 0)).all() & (work < CHANCE_WORK).all() & ~answer.lacking
        return None, Minimum(answer, result, steps), (count == 0) & ~fixed & ~plain

    return continuation(attempt, None).best
