"""Where one more run would best tell the likely models apart."""

from collections.abc import Sequence

import numpy as np
import sympy
from jaxtyping import Float

from ..data.experiment import HostTrajectory
from ..data.grid import to_grid
from ..likelihood.lanes import LANES, advance
from ..likelihood.program_field import assemble
from ..models.equations import Equations
from ..models.terms import as_vector
from ..search.finding import Alternative

_STEPS = 128


def nearby(values: Float[np.ndarray, " samples"]) -> tuple[float, float]:
    """The range around some data in which a user may well apply the equations.

    It is half their span wider on each side. An amount keeps its sign, and may come near zero
    unless it is so far from zero that its origin is arbitrary.
    """
    low, high = float(values.min()), float(values.max())
    if high <= 0 and low < 0:
        top, bottom = nearby(-values)
        return -bottom, -top
    margin = (high - low) / 2
    if low < 0 or low > 40 * margin:
        return low - margin, high + margin
    return low / 4, max(high + margin, 1.5 * high)


def next_start(
    models: Sequence[Alternative],
    run: HostTrajectory,
    bounds: Float[np.ndarray, "states 2"],
    noise: tuple[Float[np.ndarray, " states"], Float[np.ndarray, " states"]],
) -> Float[np.ndarray, " states"]:
    """The start within `bounds` from which a repeat of `run` is expected to teach the most.

    That is where the models' paths differ most, in the mean over pairs of log(1 + χ²). `noise` has
    each state's fixed and relative standard deviation, which are NaN where it is not measured.
    """
    from scipy.stats import qmc  # Slow to import, and most reports never come here.

    grid, rng, dim = to_grid(run), np.random.default_rng(0), len(bounds)
    # The steps of the run, as many to one as it takes.
    edges = np.unique(np.linspace(0, len(grid.steps) - 1, _STEPS + 1).round().astype(int))
    steps = np.diff(np.cumsum(grid.steps)[edges])[:, None].repeat(LANES, 1)
    thirds = np.stack([edges[:-1], (edges[:-1] + edges[1:] + 1) // 2, edges[1:]], 1)
    us = grid.us[thirds, 2][:, None].repeat(LANES, 1)
    # Points crowd towards the faces of the box, where models differ most.
    spread = np.sin(np.pi / 2 * qmc.Halton(dim, scramble=False).random(LANES + 1)[1:]) ** 2
    starts, paths, weights = bounds[:, 0] + spread * np.ptp(bounds, axis=1), [], []
    for weight, model, covariance in models:
        groups = model.states, model.inputs, model.names
        states, inputs, constants = ([*map(sympy.Symbol, names)] for names in groups)
        field = assemble(states, inputs, as_vector(model.expressions), (), constants)
        # The doubt within a model counts only where it is a likely one.
        draws = drawn(model, np.nan_to_num(deviations(covariance, 1 + (weight > 0.1), rng)))
        for draw in draws:
            parameters = np.tile(np.pad(draw, (0, field.field[2].shape[1] - len(draw))), (LANES, 1))
            paths.append(advance(field, parameters, starts, steps, us, np.full(len(steps), 4)))
            weights.append(weight / len(draws))
    # Paths count until they leave the neighbourhood of the box, and a start is no use if all do.
    reach = 2 * np.ptp(bounds, axis=1) + 1e-300
    inside = (np.abs(np.array(paths) - bounds.mean(1)) <= reach).all(-1)
    paths = np.clip(np.nan_to_num(paths), bounds.mean(1) - reach, bounds.mean(1) + reach)
    gains = np.zeros(LANES)
    for weight, path in zip(weights, paths, strict=True):
        variance = noise[0] ** 2 + (noise[1] * path) ** 2 + (1e-3 * reach) ** 2
        squares = np.nansum((paths - path) ** 2 / variance, axis=(1, 3))
        gains += weight * (weights @ np.log1p(squares))
    return starts[np.argmax(gains * (weights @ inside.all(1) + 1e-3))]


def drawn(model: Equations, moves: Float[np.ndarray, "count n"]) -> Float[np.ndarray, "count n"]:
    """The model's parameters after each move, within their bounds."""
    return np.clip(model.parameters + moves, *np.reshape(model.bounds, (-1, 2)).T)


def deviations(
    covariance: Float[np.ndarray, "n n"], count: int, rng: np.random.Generator
) -> Float[np.ndarray, "count n"]:
    """Normal draws in opposite pairs. NaN where the covariance is not finite."""
    if not np.isfinite(covariance).all():
        return np.full((count, len(covariance)), np.nan)
    # As a correlation, its small variances are not lost beside its large ones.
    scale = np.sqrt(np.where(np.diag(covariance) > 0, np.diag(covariance), 1))
    variances, axes = np.linalg.eigh(covariance / np.outer(scale, scale))
    normal = rng.normal(size=(-(-count // 2), len(scale)))
    half = (normal * np.sqrt(variances.clip(0))) @ axes.T * scale * (np.diag(covariance) > 0)
    return np.concatenate([half, -half])[:count]
