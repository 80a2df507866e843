"""Many random paths of a report's model: sample paths, and the band of a forecast."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
import sympy
from jaxtyping import Float

from ..integrate.simulate import Simulation
from ..integrate.stepping import MAX_STEPS
from ..integrate.stochastic import sample_paths
from ..models.equations import Equations
from ..models.formula import derivative, evaluate
from ..numerics.errors import DataError
from ..search.finding import Explanation
from .driving import Drive, build_drive
from .fitted import Fitted, system_of
from .knowledge import whole_number
from .prediction import States, follow, future, padded, raise_on_failure, read_state, read_times

DRAWS = 400
MAX_PATH_VALUES = 500_000_000
# Beyond one for each time, a path in a band may take this many steps for each time constant of the
# forecast, within these limits. Without them, one runaway path would hold up all the others.
STEPS_PER_TIME_CONSTANT = 30
SPARE_STEPS = (1_000, 100_000)


class Band(NamedTuple):
    """A forecast, and the limits between which each state is expected."""

    forecast: States
    lower: States
    upper: States


def forecast_band(fitted: Fitted, ts: Any, inputs: Any, level: float, seed: int) -> Band:
    """Quantiles of paths that each draw a last state, parameters and process noise."""
    if not 0 < level <= 0.99:
        raise DataError(f"level must be a share above 0 and at most 0.99, not {level}")
    drive, rows = future(fitted, ts, inputs)
    chosen, dim = fitted.finding.chosen, len(fitted.states)
    end = chosen.states[-1][-1]
    central = follow(system_of(fitted), end, drive)
    draws = np.append(end, chosen.model.parameters) + _deviations(chosen.end_covariance, seed)
    parameters = draws[:, dim:].clip(*np.reshape(chosen.model.bounds, (-1, 2)).T)
    spare = (
        STEPS_PER_TIME_CONSTANT * _fastest_rate(chosen.model, central, drive) * np.ptp(drive.grid)
    )
    spare = np.clip(spare, *SPARE_STEPS)
    simulation = _paths(fitted, _loosened(chosen), draws[:, :dim], parameters, drive, seed, spare)
    paths, central = np.asarray(simulation.xs)[:, 0, rows], central[rows]
    # A path that failed may be anywhere, so it counts against both limits.
    tail = round(DRAWS * (1 - level) / 2)
    lower = np.sort(np.where(np.isnan(paths), -np.inf, paths), axis=0)[tail - 1]
    upper = np.sort(np.where(np.isnan(paths), np.inf, paths), axis=0)[-tail]
    return Band(central, np.minimum(lower, central), np.maximum(upper, central))


def random_paths(
    fitted: Fitted, x0: Any, ts: Any, inputs: Any, paths: int, seed: int
) -> Float[np.ndarray, "paths samples states"]:
    """Paths under the estimated process noise, at the fitted parameters."""
    system = system_of(fitted)
    x0, ts = read_state(system, x0), read_times(system, ts)
    if whole_number(paths, "paths") < 1:
        raise DataError("paths must be at least 1")
    drive = build_drive(system, ts, inputs)
    starts, parameters = (
        np.broadcast_to(row, (paths, len(row))) for row in (x0, np.asarray(fitted.model.parameters))
    )
    simulation = _paths(fitted, fitted.model, starts, parameters, drive, seed, MAX_STEPS)
    raise_on_failure(system, simulation)
    return np.asarray(simulation.xs)[:, 0, np.searchsorted(drive.grid, ts)]


def _loosened(chosen: Explanation) -> Equations:
    """The model with its given invariants alone. Its own error need not keep one that was found."""
    model = chosen.model
    return Equations(
        dict(zip(model.states, model.expressions, strict=True)),
        model.constants,
        inputs=model.inputs,
        invariants=[form for form in model.invariants if form not in chosen.discovered],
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


def _fastest_rate(model: Equations, xs: States, drive: Drive) -> float:
    """The largest spectral radius of |∂f/∂x| at some of the states `xs`."""
    variables = [sympy.Symbol(name) for name in (*model.states, *model.inputs)]
    points = np.hstack([xs, drive.values])[:: 1 + len(xs) // 100]
    values = dict(zip(variables, points.T, strict=True))
    constants = {sympy.Symbol(name): value for name, value in model.constants.items()}
    dim = len(model.states)
    slopes = [derivative(form, state) for form in model.expressions for state in variables[:dim]]
    with np.errstate(all="ignore"):
        jacobians = np.abs(evaluate(slopes, values | constants, np)).T.reshape(-1, dim, dim)
    return float(np.abs(np.linalg.eigvals(np.nan_to_num(jacobians, posinf=0))).max())


def _paths(
    fitted: Fitted,
    model: Equations,
    starts: np.ndarray,
    parameters: np.ndarray,
    drive: Drive,
    seed: int,
    spare: float,
) -> Simulation:
    grid, values = padded(system_of(fitted), drive)
    if starts.size * len(grid) > MAX_PATH_VALUES:
        raise DataError(
            f"{len(starts):,} paths over {len(drive.grid):,} times are too many; ask for fewer"
        )
    # As arrays, these compile nothing when they change.
    shared = {
        "ts": grid,
        "inputs": values,
        "noise": np.nan_to_num(fitted.finding.chosen.process_noise),
        "max_steps": np.array(len(drive.grid) + spare, np.int32),
    }
    with jax.enable_x64(True):
        keys = jax.random.split(jax.random.key(whole_number(seed, "seed")), len(starts))
        return _each_path(model, starts, parameters, keys, hold=drive.hold, **shared)


@eqx.filter_jit
def _each_path(model: Any, starts: Any, parameters: Any, keys: Any, **shared: Any) -> Simulation:
    def one(x0: Any, values: Any, key: Any) -> Simulation:
        return sample_paths(model.with_parameters(values), x0, key=key, **shared)

    return jax.vmap(one)(starts, parameters, keys)
