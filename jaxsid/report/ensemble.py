"""Many random paths of a report's model: sample paths, and bands that hold its doubts."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import sympy
from jaxtyping import Array, Float, Int

from ..diagnostics.next_start import deviations, drawn
from ..formulas.evaluate import derivative, evaluate
from ..integrate.simulate import Simulation
from ..integrate.stepping import MAX_STEPS
from ..integrate.stochastic import sample_paths
from ..io.knowledge import whole_number
from ..models.equations import Equations
from ..numerics.compilation import jit_recent
from ..numerics.errors import DataError
from .driving import Drive, build_drive
from .prediction import States, follow, future, padded, raise_on_failure, read_state, read_ts
from .summary import Summary, system_of

DRAWS = 400
MAX_PATH_VALUES = 500_000_000
# A path in a band may take this many steps towards each time, and this many more for each time
# constant of the forecast, within limits. Without them, runaway paths would hold up all the others.
STEPS_PER_TIME, STEPS_PER_TIME_CONSTANT = 100, 30
SPARE_STEPS = (1_000, 100_000)


class Band(NamedTuple):
    """A forecast, and the limits between which each state is expected."""

    forecast: States
    lower: States
    upper: States


class _Mixture(eqx.Module):
    """One of several models, so that the paths of all of them are one compiled batch."""

    models: tuple[Equations, ...]
    pick: Int[Array | np.ndarray, "*paths"]

    def __call__(self, x: Array, u: Array | None = None) -> Array:
        return jnp.stack([model(x, u) for model in self.models])[self.pick]

    def conserved(self, x: Array) -> Array:
        return jnp.stack([model.conserved(x) for model in self.models])[self.pick]


def forecast_band(summary: Summary, ts: Any, inputs: Any, level: float, seed: int) -> Band:
    """The band from the estimated last state, which each path draws anew."""
    drive, rows = future(summary, ts, inputs)
    chosen = summary._chosen
    central = follow(system_of(summary), chosen.states[-1][-1], drive)
    return _band(summary, central, chosen.end_covariance, drive, rows, level, seed)


def simulate_band(summary: Summary, x0: Any, ts: Any, inputs: Any, level: float, seed: int) -> Band:
    """The band from a start that is known exactly. The centre is NaN once it has diverged."""
    system = system_of(summary)
    x0, ts = read_state(system, x0), read_ts(system, ts)
    drive = build_drive(system, ts, inputs)
    central, rows = follow(system, x0, drive, strict=False), np.searchsorted(drive.grid, ts)
    covariance = np.pad(summary.covariance, (len(x0), 0))
    return _band(summary, central, covariance, drive, rows, level, seed)


def _band(
    summary: Summary,
    central: States,
    covariance: Float[np.ndarray, "states+parameters states+parameters"],
    drive: Drive,
    rows: Int[np.ndarray, " samples"],
    level: float,
    seed: int,
) -> Band:
    """Quantiles of paths that each draw a model, its parameters, a start and process noise."""
    if not 0 < level <= 0.99:
        raise DataError(f"level must be a share above 0 and at most 0.99, not {level}")
    chosen, dim = summary._chosen, len(summary.states)
    rng = np.random.default_rng(whole_number(seed, "seed"))
    joint, edges = deviations(covariance, DRAWS, rng), np.cumsum([m.weight for m in chosen.models])
    picks = np.searchsorted(edges[:-1], (np.arange(DRAWS) + 0.5) / DRAWS)
    # Models that differ only in their parameters are compiled once.
    forms, form_of = {}, np.zeros(DRAWS, int)
    for index, (_, model, own) in enumerate(chosen.models):
        values = drawn(model, deviations(own, DRAWS, rng) if index else joint[:, dim:])
        place, _, shared = forms.setdefault(model.expressions, (len(forms), model, values))
        shared[picks == index], form_of[picks == index] = values[picks == index], place
    models = (_loosened(m, chosen.discovered).with_parameters(v) for _, m, v in forms.values())
    mixture = _Mixture(tuple(models), form_of)
    spare = STEPS_PER_TIME_CONSTANT * _fastest_rate(chosen.model, central, drive)
    spare = np.clip(spare * np.ptp(drive.grid), *SPARE_STEPS)
    gaps = np.diff(padded(system_of(summary), drive)[0], prepend=drive.grid[0])
    steps = STEPS_PER_TIME + spare * gaps / (np.ptp(drive.grid) or 1)
    simulation = _paths(summary, mixture, central[0] + joint[:, :dim], drive, seed, steps)
    paths, central = np.asarray(simulation.xs)[:, 0, rows], central[rows]
    # A path that failed may be anywhere, so it counts against both limits.
    tail = round(DRAWS * (1 - level) / 2)
    lower = np.sort(np.where(np.isnan(paths), -np.inf, paths), axis=0)[tail - 1]
    upper = np.sort(np.where(np.isnan(paths), np.inf, paths), axis=0)[-tail]
    return Band(central, np.fmin(lower, central), np.fmax(upper, central))


def random_paths(
    summary: Summary, x0: Any, ts: Any, inputs: Any, paths: int, seed: int
) -> Float[np.ndarray, "paths samples states"]:
    """Paths under the estimated process noise, at the fitted parameters."""
    system = system_of(summary)
    x0, ts = read_state(system, x0), read_ts(system, ts)
    if whole_number(paths, "paths") < 1:
        raise DataError("paths must be at least 1")
    drive = build_drive(system, ts, inputs)
    starts, parameters = (
        np.broadcast_to(row, (paths, len(row)))
        for row in (x0, np.asarray(summary.model.parameters))
    )
    models = summary.model.with_parameters(parameters)
    simulation = _paths(summary, models, starts, drive, seed, len(drive.grid) + MAX_STEPS)
    raise_on_failure(system, simulation)
    return np.asarray(simulation.xs)[:, 0, np.searchsorted(drive.grid, ts)]


def _loosened(model: Equations, discovered: tuple[sympy.Expr, ...]) -> Equations:
    """The model with its given invariants alone. Its own error need not keep one that was found."""
    return Equations(
        dict(zip(model.states, model.expressions, strict=True)),
        model.constants,
        inputs=model.inputs,
        invariants=[form for form in model.invariants if form not in discovered],
    )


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
    summary: Summary,
    models: eqx.Module,
    starts: np.ndarray,
    drive: Drive,
    seed: int,
    max_steps: Any,
) -> Simulation:
    """A path for each start, and for each member of a batch of models."""
    grid, values = padded(system_of(summary), drive)
    if starts.size * len(grid) > MAX_PATH_VALUES:
        raise DataError(
            f"{len(starts):,} paths over {len(drive.grid):,} times are too many; ask for fewer"
        )
    # As arrays, these compile nothing when they change.
    shared = {
        "ts": grid,
        "inputs": values,
        "noise": np.nan_to_num(summary._chosen.process_noise),
        "max_steps": np.array(max_steps, np.int32),
    }
    with jax.enable_x64(True):
        keys = jax.random.split(jax.random.key(whole_number(seed, "seed")), len(starts))
        return _each_path(models, starts, keys, hold=drive.hold, **shared)


@jit_recent
def _each_path(models: eqx.Module, starts: np.ndarray, keys: Array, **shared: Any) -> Simulation:
    def one(model: eqx.Module, x0: np.ndarray, key: Array) -> Simulation:
        return sample_paths(model, x0, key=key, **shared)

    return jax.vmap(one)(models, starts, keys)
