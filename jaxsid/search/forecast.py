"""How well a fit forecasts stretches of its record."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ..formulas.evaluate import evaluate
from ..likelihood.lanes import LANES, advance
from ..likelihood.program_field import ProgramField
from .problem import Problem
from .score import Fit

_MOST_STEPS = 4096
# A misfit below this share of a state's variance is of no practical account.
NEGLIGIBLE = 1e-3


class Forecasts(NamedTuple):
    """Squared errors as shares of each state's variance, NaN where nothing was measured."""

    errors: Float[np.ndarray, "steps lanes"]
    leads: Float[np.ndarray, "steps lanes"]
    diverged: bool

    def error(self, horizon: float) -> float:
        """1 − R² up to `horizon` ahead."""
        counted = np.isfinite(self.errors) & (self.leads <= horizon * (1 + 1e-9))
        means = (np.where(counted, self.errors, 0).sum(0) / counted.sum(0))[counted.any(0)]
        return float(means.mean()) if means.size else np.nan


def longest_stretch(problem: Problem) -> float:
    """The longest time that the record covers without a break."""
    return float(np.bincount(np.cumsum(problem.grid.fresh), problem.grid.steps).max())


def swing(problem: Problem) -> float:
    """The time of one typical swing, but at most half the record and at least two samples."""
    longest = longest_stretch(problem)
    return min(max(min(2 * np.pi / problem.rate, longest / 2), 2 * problem.step), longest)


def forecast(fit: Fit, horizon: float) -> Forecasts:
    """Forecasts `horizon` ahead, from estimated states spread over the record."""
    problem, grid, field = fit.problem, fit.problem.grid, fit.system.field
    assert isinstance(field, ProgramField)
    clock, stretch = np.cumsum(grid.steps), np.cumsum(grid.fresh)
    last = np.searchsorted(stretch, stretch, "right") - 1
    ahead = clock[last] - clock
    room = np.minimum(horizon, np.bincount(stretch, grid.steps)[stretch])
    starts = np.flatnonzero(grid.sampled & (ahead > 0) & (ahead >= room * (1 - 1e-9)))
    starts = np.unique(starts[np.linspace(0, len(starts) - 1, LANES).round().astype(int)])
    used, starts = len(starts), np.pad(starts, (0, LANES - len(starts)), "edge")
    ends = np.searchsorted(clock, clock[starts] + horizon * (1 + 1e-9), "right") - 1
    ends = np.clip(ends, starts + 1, np.minimum(last[starts], starts + _MOST_STEPS))
    nodes = starts + 1 + np.arange((ends - starts).max())[:, None]
    live, nodes = (nodes <= ends) & (np.arange(LANES) < used), np.minimum(nodes, ends)

    substeps = np.ceil(2 * np.nan_to_num(fit.estimate.smoothed.stiffness)).clip(1, 40)
    parameters = np.tile(fit.point.parameters, (LANES, 1))
    steps, parts = grid.steps[nodes] * live, (substeps[nodes] * live).max(1)
    path = advance(field, parameters, fit.xs[starts], steps, grid.us[nodes], parts)
    low, high, readings = fit.xs.min(0), fit.xs.max(0), path
    escaped = ~(np.abs(path - (low + high) / 2) <= 10 * (high - low + problem.scale))
    if sensor := problem.sensor:
        states = zip((*problem.space.states, *sensor.rates), np.moveaxis(path, -1, 0), strict=True)
        readings = np.stack(evaluate(sensor.readings, dict(states), np), -1)
    measured = np.where(grid.observed, grid.ys, np.nan)
    varies = np.fmax.reduce(measured) > np.fmin.reduce(measured)
    counted = (grid.observed & ~fit.outlying[: len(clock)])[nodes] & live[..., None] & varies
    # A forecast three standard deviations off has failed, and it does not matter by how much.
    squares = np.fmin(((readings - grid.ys[nodes]) / problem.scale[: len(varies)]) ** 2, 9)
    errors = (squares * counted).sum(2) / counted.sum(2)
    return Forecasts(errors, clock[nodes] - clock[starts], bool(escaped[live].any()))
