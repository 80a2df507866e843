"""One Gauss-Newton step on the states, the parameters and the noise levels together.

The deviance is the filter's −2 log likelihood, linearised along the smoothed path: Laplace's
approximation. The step takes its array library from its point. The kernels trace it into one loop,
and the search calls it with NumPy arrays.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Int

from ..data.grid import Grid
from ..numerics.any_array import AnyArray
from ..numerics.compilation import stage
from ..numerics.derivatives import differentiable_rest, newton_step
from ..numerics.gauss_newton import GaussNewton, Minimum, Tree
from ..numerics.kalman import rebalance
from ..numerics.least_squares import matmul, solve_triangle
from ..numerics.small import largest
from .field import AbstractField, Parameters
from .filter import Filter, Filtered, SmoothedPath
from .noise import MEASUREMENT, PROCESS, Noise, Signal
from .observation import Linearised, Observation, revised_signal
from .transition import AbstractTransition, HermiteSimpson, Nodes

_solve_triangle = stage(solve_triangle)


class Change(NamedTuple):
    """A step in the parameters, with their covariance and a `Result`."""

    step: Parameters
    covariance: Float[AnyArray, "parameters parameters"]
    result: Int[AnyArray, ""]


Solve = Callable[[Filtered, Parameters], tuple[Parameters, AnyArray, AnyArray]]


class Point(NamedTuple):
    """Where the problem is linearised."""

    xs: Nodes
    parameters: Parameters
    noise: Noise
    # What later measurements have added to the states at the middle of each step.
    hindsight: Nodes
    signal: Signal | None = None
    # For each noise level, how hard its last change was pressed: see `rebalance`.
    pace: dict[str, AnyArray] | None = None

    def paced(self) -> "Point":
        """The point with no noise level pressed yet."""
        return self._replace(pace={name: 0 * level for name, level in self.noise.levels.items()})


class Pull(NamedTuple):
    """The squared pull of the misfit on a noise variance, and what chance would give.

    Their difference is minus the slope of the deviance in that variance.
    """

    seen: AnyArray
    expected: AnyArray


class Estimate(NamedTuple):
    """The problem linearised at `point`, and the `target` of a full step from there."""

    objective: Float[AnyArray, ""]
    remaining: Float[AnyArray, ""]
    point: Point
    target: Point
    # −2 log likelihood, less log 2π for each measurement.
    deviance: Float[AnyArray, ""]
    covariance: Float[AnyArray, "parameters parameters"]
    result: Int[AnyArray, ""]
    filtered: Filtered
    smoothed: SmoothedPath
    usual_variance: Float[AnyArray, "nodes outputs"]
    pulls: dict[str, Pull]

    def freedom(self, name: str) -> AnyArray:
        """The number of degrees of freedom that a noise level takes up."""
        return self.point.noise.levels[name] ** 2 * self.pulls[name].expected


class Bounds(NamedTuple):
    """Which parameters are fitted, and how far they may go."""

    free: Bool[AnyArray, " parameters"]
    lower: Float[AnyArray, " parameters"]
    upper: Float[AnyArray, " parameters"]
    # One step may halve or double a parameter, or move it this far.
    reach: Float[AnyArray, " parameters"]

    def solve(self, filtered: Filtered, parameters: Parameters) -> Change:
        """The best change within one step's reach, with its covariance and `Result`."""
        xp, triangle = parameters.__array_namespace__(), filtered.triangle
        down = xp.maximum(self.reach, xp.maximum(parameters / 2, -parameters))
        up = xp.maximum(self.reach, xp.maximum(parameters, -parameters / 2))
        box = xp.maximum(self.lower - parameters, -down), xp.minimum(self.upper - parameters, up)
        # Parameters that the data cannot separate would otherwise run off together.
        anchors = xp.diag(xp.append(0.1 / (up + down + 1e-30), 0))[:-1].astype(triangle.dtype)
        solution = _solve_triangle(xp.vstack([triangle, anchors]), self.free, *box)
        return Change(*map(xp.asarray, solution))


@dataclass(frozen=True)
class StateSpace:
    """A field, its measurements, and which of the unknowns to estimate beside the states.

    Attributes:
        scale: The spread of each state, which no step exceeds.
        bounds: None to keep the parameters as they are.
        limits: The least and the most of any noise level that has them. None to keep the noise.
        length: The nodes that go through the filter at a time; all, by default.
    """

    field: AbstractField
    grid: Grid
    observation: Observation
    scale: Float[AnyArray, " dim"]
    bounds: Bounds | None = None
    limits: dict[str, tuple[AnyArray, AnyArray]] | None = None
    transition: AbstractTransition = HermiteSimpson()  # noqa: RUF009
    length: int | None = None

    def fit(self, start: Point, driver: GaussNewton, resume: bool = False) -> Minimum[Estimate]:
        """Iterate from `start`; to `resume`, at the pace that its noise levels have."""

        def move(estimate: Estimate, share: ArrayLike) -> Point:
            return between(estimate.point, estimate.target, share)

        def settle(estimate: Estimate, moved: Point) -> Point:
            # New noise levels leave the path behind, which counts against them until it follows.
            return moved._replace(noise=estimate.point.noise, pace=estimate.point.pace)

        return driver.minimise(self.linearise, move, start if resume else start.paced(), settle)

    def filter(self, point: Point) -> tuple[Filter, Linearised]:
        """The filter at `point`, and the noise that it works with."""
        around = self.observation.linearise(self.grid, point.noise, point.xs, point.signal)
        setting = self.field, self.transition, self.grid, self.scale, self.length or len(point.xs)
        path = point.xs, point.parameters, point.hindsight
        return Filter(*setting, *path, around.variances), around

    def linearise(self, point: Point, solve: Solve | None = None) -> Estimate:
        """Filter, solve for the parameters, smooth the states, and rebalance the noise."""
        xp, observed = point.xs.__array_namespace__(), self.grid.observed
        passes, around = self.filter(point)
        filtered, smooth = passes.forwards()
        change, fitted = 0 * point.parameters, 0
        covariance, result = xp.outer(change, change), xp.int32(0)
        if self.bounds is not None:
            change, covariance, result = (solve or self.bounds.solve)(filtered, point.parameters)
            fitted = self.bounds.free.sum()
        smoothed = smooth(change)

        # The parameters have absorbed part of the noise that would otherwise be seen (REML).
        inflation = 1.0
        if self.limits is not None:
            spare = xp.maximum(observed.sum() - fitted, 1)
            inflation = (observed.sum() / spare).astype(change.dtype)
        pulls = _pulls(around, smoothed, inflation)
        noise, pace, unsettled = self._rebalanced(point, around, pulls)
        signal = point.signal and revised_signal(point.noise, around, smoothed)
        hindsight = self._hindsight(point.noise, pulls, smoothed)
        moved = point.xs + smoothed.shift, point.parameters + change
        target = Point(*moved, noise, hindsight, signal, pace)

        # The deviance holds only near the path. Until that has settled, the way that it has still
        # to go is added, as in Fletcher's exact penalty.
        distance = self._distance(around, smoothed)
        gain = ((filtered.triangle[:, :-1] * change).sum(1) ** 2).sum()
        deviance = filtered.log_determinant + around.correction + filtered.misfit
        objective = inflation * filtered.misfit + around.correction + distance
        objective += 0 if self.limits is None else filtered.log_determinant
        step = largest(xp.abs(smoothed.shift / self.scale).ravel())[0]
        remaining = xp.maximum(distance, gain) + unsettled + step**2
        details = covariance, result, filtered, smoothed, around.usual, pulls
        target = between(point, target, 1 / xp.maximum(step, 1))
        return Estimate(objective, remaining, point, target, deviance, *details)

    def _distance(self, around: Linearised, smoothed: SmoothedPath) -> Float[AnyArray, ""]:
        """The squared shift of the path in units of the noise, hidden states included."""
        xp, observed = smoothed.shift.__array_namespace__(), self.grid.observed
        seen = xp.where(observed, smoothed.reading_shift**2 / around.variances.measurement, 0).sum()
        measured = observed.any(0)
        unmeasured = xp.concatenate([~measured, xp.ones(len(self.scale) - len(measured), bool)])
        shares = around.usual.mean(0) / self.scale[: len(measured)] ** 2
        usual = largest(xp.where(measured, shares, 0))
        hidden = smoothed.shift**2 / (usual * self.scale**2 + smoothed.variance)
        return seen + xp.where(unmeasured & self.grid.sampled[:, None], hidden, 0).sum()

    def _rebalanced(
        self, point: Point, around: Linearised, pulls: dict[str, Pull]
    ) -> tuple[Noise, dict[str, AnyArray] | None, ArrayLike]:
        """The next noise levels and their pace, and the deviance that they have still to gain."""
        if self.limits is None:
            return point.noise, point.pace, 0.0
        xp, levels, paces, gain = point.xs.__array_namespace__(), {}, {}, 0.0
        for name, level in point.noise.levels.items():
            (seen, expected), old = pulls[name], level**2
            pace = 0 * old if point.pace is None else point.pace[name]
            new, paces[name] = rebalance(old, pace, seen, expected, limit=30.0)
            # A variance too small to matter stays where it can still grow back.
            slight = 3e-3 * (expected > 0) / xp.where(expected > 0, expected, 1)
            new = xp.maximum(new, xp.minimum(30 * old, slight))
            least, most = self.limits.get(name, (0, np.inf))
            new = xp.where(old > 0, xp.clip(new, least**2, most**2), 0).astype(old.dtype)
            levels[name] = xp.sqrt(xp.where(old > 0, new, 1)) * (old > 0)
            # So small a variance hardly moves the deviance, however much it has to grow.
            growing = (seen > (1.15 if name == "measurement" else 1.5) * expected) & (new > old)
            gain += xp.abs((seen - expected) * (new - old)).sum() + growing.any() / 2
        if around.sizes is not None:
            levels["tails"] = (around.sizes + 0.05) / (around.sizes + 0.05).sum()
            gain += 2 * (around.sizes * xp.log(levels["tails"] / point.noise.tails)).sum().clip(0)
        return point.noise._replace(**levels), paces, gain

    def _hindsight(self, noise: Noise, pulls: dict[str, Pull], smoothed: SmoothedPath) -> Nodes:
        xp, levels = smoothed.shift.__array_namespace__(), noise.levels
        # Hindsight also tells of each run's first state, which is no error of the model's.
        work = sum((levels[n] ** 2 * pulls[n].expected).sum() for n in PROCESS if n in levels)
        work = work / (2 * len(self.scale) * self.grid.fresh.sum()).astype(self.scale.dtype)
        before, after = (smoothed.shift - past for past in (smoothed.filtered, smoothed.predicted))
        return (xp.roll(before, 1, 0) + after) / 2 * work**2 / (1 + work**2)

    def differentiable(self, estimate: Estimate) -> Point:
        """The point of a settled estimate, with the derivatives that it has as a fixed point."""
        point, problem = estimate.point._replace(pace=None), self
        errors = jnp.sqrt(jnp.diag(estimate.covariance))
        units, spread = jnp.where(errors > 0, errors, 1), 1e-2 * jax.lax.stop_gradient(self.scale)
        levels = {} if self.limits is None else point.noise.levels
        if self.bounds is not None:
            problem = replace(self, bounds=self.bounds._replace(free=errors > 0))

        def solve(filtered: Filtered, parameters: Parameters) -> Change:
            products = matmul(filtered.triangle.T, filtered.triangle)
            products = products.at[:, -1].set(filtered.products)
            moved = parameters - point.parameters
            change = newton_step(products, estimate.covariance, estimate.result, moved)
            return Change(change, estimate.covariance, estimate.result)

        def shifted(offsets: Point) -> Point:
            noise = {name: levels[name] * jnp.exp(offsets.noise.levels[name]) for name in levels}
            return Point(
                point.xs + spread * offsets.xs,
                point.parameters + jnp.where(errors > 0, units * offsets.parameters, 0),
                point.noise._replace(**noise),
                point.hindsight + spread * offsets.hindsight,
                jax.tree.map(jnp.add, point.signal, offsets.signal),
            )

        def step(offsets: Point) -> Point:
            start = shifted(offsets)
            end = problem.linearise(start, solve).target
            growth = {}
            for name, level in levels.items():
                moved = end.noise.levels[name] - start.noise.levels[name]
                share = moved / jnp.where(level > 0, level, 1)
                growth[name] = jnp.where(level > 0, share, -offsets.noise.levels[name])
            change = (end.parameters - start.parameters) / units
            return Point(
                (end.xs - start.xs) / spread,
                jnp.where(errors > 0, change, -offsets.parameters),
                jax.tree.map(jnp.negative, offsets.noise)._replace(**growth),
                (end.hindsight - start.hindsight) / spread,
                jax.tree.map(jnp.subtract, end.signal, start.signal),
            )

        return shifted(differentiable_rest(step, point))


def _pulls(around: Linearised, smoothed: SmoothedPath, inflation: ArrayLike) -> dict[str, Pull]:
    on_sensors = (smoothed.residuals * smoothed.precision) ** 2, smoothed.precision
    on_steps = smoothed.process_seen, smoothed.process_expected
    pulls = {}
    for name, pattern in around.patterns.items():
        seen, expected = on_sensors if name in MEASUREMENT else on_steps
        pulls[name] = Pull(inflation * (pattern * seen).sum(0), (pattern * expected).sum(0))
    return pulls


def between(start: Point, end: Point, share: ArrayLike) -> Point:
    """A share of the way from one point to another. Noise levels move by ratios."""
    if isinstance(share, np.ndarray | np.floating) and share == 1:
        return end
    xp = start.xs.__array_namespace__()

    def ratio(old: AnyArray, new: AnyArray) -> AnyArray:
        return old * (xp.where(old > 0, new, 1) / xp.where(old > 0, old, 1)) ** share

    def moved(old: Tree, new: Tree, share: ArrayLike = share) -> Tree:
        return jax.tree.map(lambda old, new: old + share * (new - old), old, new)

    return Point(
        *moved((start.xs, start.parameters), (end.xs, end.parameters)),
        jax.tree.map(ratio, start.noise, end.noise),
        moved(start.hindsight, end.hindsight),
        # New weights need not lower the deviance, so a step that is cut back all but keeps the old.
        moved(start.signal, end.signal, share**4),
        jax.tree.map(lambda each: share * each, end.pace),
    )
