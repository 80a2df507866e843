"""Terms and states together: a few Gauss-Newton steps, a new choice of terms, and so on."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from ..likelihood.estimation import Estimate, Point, StateSpace
from ..models.base import Prior
from ..models.dictionary import PRICE_PER_DEGREE
from ..numerics.gauss_newton import GaussNewton, Minimum, continuation
from ..numerics.least_squares import matmul, solve_triangle
from ..numerics.status import Result
from .base import Regression

# The degrees of freedom that process noise takes up in a run by chance.
CHANCE_WORK = 2.0
_OPEN = 0.3
Select = Callable[[Regression], Bool[Array, " parameters"]]


def whitened(problem: StateSpace, estimate: Estimate, prior: Prior) -> Regression:
    """The regression for all the parameters that `problem` frees, linearised as `estimate` is.

    Its errors have unit variance.
    """
    assert problem.bounds is not None
    rows, mask, values = problem.grid.observed.sum(), problem.bounds.free, estimate.point.parameters
    whole = Regression(estimate.filtered.triangle, rows, prior, mask, values).finite().from_zero()
    # Where even the full dictionary misfits, the noise is still underestimated.
    variance = whole.triangle[-1, -1] ** 2 / jnp.maximum(rows - mask.sum(), 1)
    triangle = whole.triangle * lax.rsqrt(jnp.maximum(variance, 1))
    return whole._replace(triangle=triangle, variance=jnp.ones_like(variance))


def process_work(problem: StateSpace, estimate: Estimate) -> Float[Array, " dim"]:
    """The degrees of freedom that process noise takes up. Over runs they add up as chance does."""
    return estimate.freedom("process") / jnp.sqrt(problem.grid.fresh.sum())


def is_open(problem: StateSpace, point: Point, whole: Regression) -> Bool[Array, ""]:
    """Whether the data allow terms that were left out, and that would change the field nearby.

    So it is on one closed orbit, which a centre and a limit cycle both follow. The terms that count
    are the quadratics and those no dearer than a term of the model. Fitted too, they must not add
    a standard error of `_OPEN` times the field, in the mean over the box around the data.
    """
    keep, price, dim = point.parameters != 0, whole.prior.price, point.xs.shape[1]
    simple = price <= jnp.where(keep, price, 0).max(initial=2 * PRICE_PER_DEGREE)
    visited = jnp.hstack([point.xs, problem.grid.us[:, 2]])
    shares = np.random.default_rng(0).random((64, visited.shape[1])).astype(visited.dtype)
    box = visited.min(0) + shares * jnp.ptp(visited, 0)
    value, _, columns = problem.field.rates(point.parameters, box[:, :dim], box[:, dim:])
    wide, own = (solve_triangle(whole.triangle, each)[1] for each in (whole.mask & simple, keep))
    variances = (matmul(columns, wide - own) * columns).sum((0, 2)) / problem.scale**2
    squares = (value**2).sum(0) / problem.scale**2
    # A state that hardly moves is held to the pace of the others.
    return (variances > _OPEN**2 * jnp.maximum(squares, squares.max() / 100)).any()


class _Round(NamedTuple):
    point: Point
    keep: Bool[Array, " parameters"]
    steps: Int[Array, ""]
    spent: Int[Array, ""]
    tightened: Int[Array, ""]
    last: Bool[Array, ""]


@dataclass(frozen=True)
class Rounds:
    """One traced loop, which ends once a round has changed neither the terms nor the fit.

    Attributes:
        tolerance: That of the last round, in χ².
        linear: Whether the regression also gives the values from which a round starts.
        most: After this many rounds the terms stay as they are.
        steps: The most in one round,
        rough: and its tolerance.
        near: A fit has settled when a step would gain less than this.
        tightening: Process noise hides a missing term. So where a fit has some, the terms are
            also chosen under this much less: once they first repeat, and once it has settled.
    """

    tolerance: float
    max_steps: int = 100
    linear: bool = True
    most: int = 12
    steps: int = 3
    rough: float = 2.0
    near: float = 5.0
    tightening: float = 10.0

    def fit(
        self,
        problem: StateSpace,
        first: Point,
        prior: Prior,
        select: Select,
        finish: Callable[[Estimate, Point], Point] = lambda _, point: point,
    ) -> Minimum[Estimate]:
        """Fit the parameters that `select` keeps. `finish` may move the last round's start."""
        bounds = problem.bounds
        assert bounds is not None

        def stage(now: _Round, index: Array) -> tuple[_Round, Minimum[Estimate], Array]:
            steps = jnp.where(now.last, self.max_steps - now.spent, now.steps)
            driver = GaussNewton(jnp.where(now.last, self.tolerance, self.rough), steps, near=25.0)
            chosen = replace(problem, bounds=bounds._replace(free=now.keep))
            minimum = chosen.fit(now.point, driver, resume=True)
            best, whole = minimum.best, whitened(problem, minimum.best, prior)
            keep, values = lax.cond(now.last, lambda _: now.keep, select, whole), whole.guess
            same, loose = (keep == now.keep).all(), process_work(problem, best) > CHANCE_WORK
            settled, spent = same & (best.remaining < self.near), now.spent + minimum.steps
            tighten = same & loose.any() & (now.tightened < 1 + settled)
            last = (settled & ~tighten) | (index >= self.most)
            last |= spent + 3 * self.steps > self.max_steps

            # A round begins with the step that the one before would have taken next.
            point = best.target if self.linear else best.point._replace(pace=best.target.pace)
            if self.linear:
                values = solve_triangle(whole.triangle, keep, prior.lower, prior.upper)[0]
            process = point.noise.process / jnp.where(loose & tighten & ~last, self.tightening, 1)
            noise = point.noise._replace(process=process)
            point = point._replace(parameters=jnp.where(keep, values, 0), noise=noise)
            point = lax.cond(last, finish, lambda _, point: point, best, point)
            steps = jnp.where(tighten, 1, self.steps).astype(jnp.int32)
            going = ~now.last & (minimum.result != Result.nonfinite)
            return _Round(point, keep, steps, spent, now.tightened + tighten, last), minimum, going

        zero, first = jnp.int32(0), first.paced()
        return continuation(stage, _Round(first, bounds.free, zero + 1, zero, zero, zero > 0))
