"""Simulations and forecasts: float64 inside, NumPy outside, and errors raised."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from ..integrate.simulate import Simulation, simulate
from ..io.arrays import as_numbers, as_series, check_times
from ..io.frames import frame_columns, is_frame
from ..numerics.errors import DataError, DivergenceError
from ..numerics.status import Result
from .driving import Drive, build_drive
from .summary import Summary, System, system_of

States = Float[np.ndarray, "samples states"]

_FAILURES = {
    Result.diverged: "the solution grows without bound",
    Result.nonfinite: "the solution leaves the states at which the equations are defined",
    Result.max_steps_reached: "the solver's steps become too short to go on",
}


def simulate_from(system: System, x0: Any, ts: Any, inputs: Any) -> States:
    """The states at `ts`, from `x0` at the first of them."""
    x0, ts = read_state(system, x0), read_ts(system, ts)
    drive = build_drive(system, ts, inputs)
    return follow(system, x0, drive)[np.searchsorted(drive.grid, ts)]


def forecast_from_end(summary: Summary, ts: Any, inputs: Any) -> States:
    """The states at `ts`, from the estimate at the end of the last run."""
    drive, rows = future(summary, ts, inputs)
    return follow(system_of(summary), summary._chosen.states[-1][-1], drive)[rows]


def _in_order(states: tuple[str, ...], values: Any, what: str) -> np.ndarray:
    """The states' values, from a list or by name from a dict."""
    if isinstance(values, Mapping):
        if odd := set(values) ^ set(states):
            raise DataError(f"{what} must name exactly {list(states)}; check {odd.pop()!r}")
        values = [values[name] for name in states]
    return as_numbers(values, what)


def read_bounds(states: tuple[str, ...], bounds: Any) -> Float[np.ndarray, "states 2"]:
    """A (low, high) for each state, from a list, or by name from a dict."""
    box = np.atleast_2d(_in_order(states, bounds, "bounds"))
    if box.shape != (len(states), 2) or not (np.isfinite(box).all() and (np.diff(box) >= 0).all()):
        raise DataError(f"bounds must be a finite (low, high) for each of {', '.join(states)}")
    return box


def read_state(system: System, x0: Any) -> Float[np.ndarray, " states"]:
    """One finite state, from a vector, or by name from a dict or a table's row."""
    states = system.model.states
    if is_frame(x0):
        x0 = {name: cells.squeeze() for name, cells in frame_columns(x0) if name in states}
    if hasattr(x0, "iloc") and x0.ndim == 1 and set(states) <= set(x0.index):
        x0 = x0[list(states)]
    x0 = np.atleast_1d(_in_order(states, x0, "the start"))
    if x0.shape != (len(states),) or not np.isfinite(x0).all():
        raise DataError(f"the start must be a finite value for each of {', '.join(states)}")
    return x0


def read_ts(system: System, ts: Any) -> Float[np.ndarray, " samples"]:
    """Rising times, as a copy. Dates are counted as those of the data were."""
    if system.calendar:
        import pandas as pd

        given = list(ts) if pd.api.types.is_list_like(ts) else [ts]
        if pd.api.types.infer_dtype(given) in ("datetime64", "datetime", "date"):
            since = pd.to_datetime(given, utc=True) - pd.Timestamp(0, tz="UTC")
            ts = system.calendar.time_of(np.asarray(since.total_seconds()))  # type: ignore[attr-defined]
    ts = as_series(np.atleast_1d(as_numbers(ts, "ts")), "ts")
    if ts.size == 0:
        raise DataError("ts is empty; give the times at which the state is wanted")
    check_times(ts, advice="only the kernel jaxsid.simulate runs backwards")
    return ts


def future(summary: Summary, ts: Any, inputs: Any) -> tuple[Drive, np.ndarray]:
    """The inputs from the end of the data on, and the rows of `ts` in their grid."""
    ts, past = read_ts(system_of(summary), ts), summary._experiment.runs[-1].ts
    if abs(ts[0] - past[-1]) < 1e-6 * np.diff([*past[-2:], *ts[:2]])[::2].min():
        ts[0] = past[-1]
    if ts[0] < past[-1]:
        raise DataError(
            f"a forecast begins where the data end, at {past[-1]:.12g}, and ts begins at "
            f"{ts[0]:.12g}; use simulate for earlier times"
        )
    drive = build_drive(system_of(summary), ts, inputs, summary._experiment.runs[-1])
    return drive, np.searchsorted(drive.grid, ts)


def padded(system: System, drive: Drive) -> tuple[np.ndarray, np.ndarray | None]:
    """Times and inputs with the last repeated, so that most lengths share a compiled program."""
    count = len(drive.grid)
    rows = np.arange(max(1024, 1 << (count - 1).bit_length())).clip(max=count - 1)
    return drive.grid[rows], drive.values[rows] if system.model.inputs else None


def follow(system: System, x0: np.ndarray, drive: Drive, strict: bool = True) -> States:
    """The states on the whole grid. Unless `strict`, they are NaN from a failure on."""
    if len(drive.grid) == 1:
        return x0[None].copy()
    with jax.enable_x64(True):
        simulation = simulate(system.model, x0, *padded(system, drive), hold=drive.hold)
    if strict:
        raise_on_failure(system, simulation)
    return np.array(simulation.xs)[: len(drive.grid)]


def raise_on_failure(system: System, simulation: Simulation) -> None:
    """Raise `DivergenceError` for the earliest failure, if there is one."""
    results, reached = np.ravel(simulation.result), np.ravel(simulation.reached)
    if (failed := np.flatnonzero(results != Result.successful)).size:
        first = failed[reached[failed].argmin()]
        time = float(reached[first])
        raise DivergenceError(
            f"{_FAILURES[Result(results[first])]} at {system.time} = {time:.6g}; the model "
            "may not hold this far from its data",
            time,
        )
