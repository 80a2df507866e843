"""Simulations, forecasts and their bands: float64 inside, NumPy outside, and errors raised."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float

from ..integrate.simulate import Simulation, simulate
from ..integrate.stochastic import sample_paths
from ..numerics.errors import DataError, DivergenceError
from ..numerics.status import Result
from .arrays import as_numbers, as_series, check_times
from .driving import Drive, build_drive
from .fitted import Fitted, System, system_of
from .knowledge import whole_number

States = Float[np.ndarray, "samples states"]

# Paths in a band, and the steps beyond its times that each may take.
DRAWS = 400
SPARE_STEPS = 50_000
MAX_PATH_VALUES = 500_000_000

_FAILURES = {
    Result.diverged: "the solution grows without bound",
    Result.nonfinite: "the solution leaves the states at which the equations are defined",
    Result.max_steps_reached: "the solver's steps become too short to go on",
}


class Band(NamedTuple):
    """A forecast, and the limits between which each state is expected."""

    forecast: States
    lower: States
    upper: States


def simulate_from(system: System, x0: Any, ts: Any, inputs: Any) -> States:
    """The states at `ts`, from `x0` at the first of them."""
    x0, ts = _state(system, x0), _times(ts)
    drive = build_drive(system, ts, inputs)
    return _follow(system, x0, drive)[np.searchsorted(drive.grid, ts)]


def forecast(fitted: Fitted, ts: Any, inputs: Any) -> States:
    """The states at `ts`, from the estimate at the end of the last run."""
    drive, rows = _future(fitted, ts, inputs)
    return _follow(system_of(fitted), fitted.finding.chosen.states[-1][-1], drive)[rows]


def forecast_band(fitted: Fitted, ts: Any, inputs: Any, level: float, seed: int) -> Band:
    """Quantiles of paths that each draw a last state, parameters and process noise."""
    if not 0 < level <= 0.99:
        raise DataError(f"level must be a share above 0 and at most 0.99, not {level}")
    drive, rows = _future(fitted, ts, inputs)
    chosen, dim = fitted.finding.chosen, len(fitted.states)
    end = chosen.states[-1][-1]
    central = _follow(system_of(fitted), end, drive)[rows]
    draws = np.append(end, chosen.model.parameters) + _deviations(chosen.end_covariance, seed)
    parameters = draws[:, dim:].clip(*np.reshape(chosen.model.bounds, (-1, 2)).T)
    paths = _paths(fitted, draws[:, :dim], parameters, drive, seed)[0][:, rows]
    # A path that failed may be anywhere, so it counts against both limits.
    tail = round(DRAWS * (1 - level) / 2)
    lower = np.sort(np.where(np.isnan(paths), -np.inf, paths), axis=0)[tail - 1]
    upper = np.sort(np.where(np.isnan(paths), np.inf, paths), axis=0)[-tail]
    return Band(central, np.minimum(lower, central), np.maximum(upper, central))


def random_paths(
    fitted: Fitted, x0: Any, ts: Any, inputs: Any, paths: int, seed: int
) -> Float[np.ndarray, "paths samples states"]:
    """Paths under the estimated process noise, at the fitted parameters."""
    x0, ts = _state(system_of(fitted), x0), _times(ts)
    if whole_number(paths, "paths") < 1:
        raise DataError("paths must be at least 1")
    drive = build_drive(system_of(fitted), ts, inputs)
    starts, parameters = (
        np.broadcast_to(row, (paths, len(row))) for row in (x0, np.asarray(fitted.model.parameters))
    )
    xs, simulation = _paths(fitted, starts, parameters, drive, seed, 20 * SPARE_STEPS)
    _raise_on_failure(system_of(fitted), simulation)
    return xs[:, np.searchsorted(drive.grid, ts)]


def _state(system: System, x0: Any) -> Float[np.ndarray, " states"]:
    if isinstance(x0, Mapping):
        if odd := set(x0) ^ set(system.model.states):
            raise DataError(
                f"the start must name exactly {list(system.model.states)}; check {odd.pop()!r}"
            )
        x0 = [x0[name] for name in system.model.states]
    x0 = np.atleast_1d(as_numbers(x0, "the start"))
    if x0.shape != (len(system.model.states),) or not np.isfinite(x0).all():
        raise DataError(
            f"the start must be a finite value for each of {', '.join(system.model.states)}"
        )
    return x0


def _times(ts: Any) -> Float[np.ndarray, " samples"]:
    ts = as_series(np.atleast_1d(as_numbers(ts, "ts")), "ts")
    if ts.size == 0:
        raise DataError("ts is empty; give the times at which the state is wanted")
    check_times(ts)
    return ts


def _future(fitted: Fitted, ts: Any, inputs: Any) -> tuple[Drive, np.ndarray]:
    ts, past = _times(ts), fitted.experiment.runs[-1].ts
    if abs(ts[0] - past[-1]) < 1e-6 * np.diff([*past[-2:], *ts[:2]])[::2].min():
        ts[0] = past[-1]
    if ts[0] < past[-1]:
        raise DataError(
            f"a forecast begins where the data end, at {past[-1]:.12g}, and ts begins at "
            f"{ts[0]:.12g}; use simulate for earlier times"
        )
    drive = build_drive(system_of(fitted), ts, inputs, fitted.experiment.runs[-1])
    return drive, np.searchsorted(drive.grid, ts)


def _padded(system: System, drive: Drive) -> tuple[np.ndarray, np.ndarray | None]:
    """Times and inputs with the last repeated, so that most lengths share a compiled program."""
    count = len(drive.grid)
    rows = np.arange(max(1024, 1 << (count - 1).bit_length())).clip(max=count - 1)
    return drive.grid[rows], drive.values[rows] if system.model.inputs else None


def _follow(system: System, x0: np.ndarray, drive: Drive) -> States:
    if len(drive.grid) == 1:
        return x0[None].copy()
    with jax.enable_x64(True):
        simulation = simulate(system.model, x0, *_padded(system, drive), hold=drive.hold)
    _raise_on_failure(system, simulation)
    return np.array(simulation.xs)[: len(drive.grid)]


def _raise_on_failure(system: System, simulation: Simulation) -> None:
    results, reached = np.ravel(simulation.result), np.ravel(simulation.reached)
    if (failed := np.flatnonzero(results != Result.successful)).size:
        first = failed[reached[failed].argmin()]
        time = float(reached[first])
        raise DivergenceError(
            f"{_FAILURES[Result(results[first])]} at {system.time} = {time:.6g}; the model "
            "may not hold this far from its data",
            time,
        )


def _deviations(covariance: Float[np.ndarray, "n n"], seed: int) -> Float[np.ndarray, "draws n"]:
    """Normal draws in opposite pairs. NaN where the covariance is not finite."""
    if not np.isfinite(covariance).all():
        return np.full((DRAWS, len(covariance)), np.nan)
    # As a correlation, its small variances are not lost beside its large ones.
    scale = np.sqrt(np.where(np.diag(covariance) > 0, np.diag(covariance), 1))
    variances, axes = np.linalg.eigh(covariance / np.outer(scale, scale))
    normal = np.random.default_rng(whole_number(seed, "seed")).normal(size=(DRAWS // 2, len(scale)))
    half = (normal * np.sqrt(variances.clip(0))) @ axes.T * scale * (np.diag(covariance) > 0)
    return np.concatenate([half, -half])


def _paths(
    fitted: Fitted,
    starts: np.ndarray,
    parameters: np.ndarray,
    drive: Drive,
    seed: int,
    spare_steps: int = SPARE_STEPS,
) -> tuple[Float[np.ndarray, "paths grid states"], Simulation]:
    grid, values = _padded(system_of(fitted), drive)
    if starts.size * len(grid) > MAX_PATH_VALUES:
        raise DataError(
            f"{len(starts):,} paths over {len(drive.grid):,} times are too many; ask for fewer"
        )
    noise = np.nan_to_num(fitted.finding.chosen.process_noise)
    with jax.enable_x64(True):
        keys = jax.random.split(jax.random.key(whole_number(seed, "seed")), len(starts))
        simulation = _each_path(
            fitted.model,
            starts,
            parameters,
            keys,
            grid,
            values,
            noise,
            drive.hold,
            len(grid) + spare_steps,
        )
    return np.array(simulation.xs)[:, 0, : len(drive.grid)], simulation


@eqx.filter_jit
def _each_path(
    model: Any,
    starts: Any,
    parameters: Any,
    keys: Any,
    ts: Any,
    inputs: Any,
    noise: Any,
    hold: bool,
    max_steps: int,
) -> Simulation:
    def one(x0: Any, values: Any, key: Any) -> Simulation:
        drawn = model.with_parameters(values)
        return sample_paths(drawn, x0, ts, noise, inputs, key=key, hold=hold, max_steps=max_steps)

    return jax.vmap(one)(starts, parameters, keys)
