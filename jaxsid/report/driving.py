"""Inputs for a simulation, as values on a grid of times.

A function is sampled on a grid that is refined until cubics follow it. So it may be any Python
function, jumps included, and a new function compiles nothing.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from ..data.experiment import HostTrajectory
from ..data.interpolation import interpolate
from ..io.arrays import as_numbers
from ..io.inputs import Series, by_name, fill_gaps, long_gaps, sample
from ..numerics.errors import DataError
from .summary import System

FIRST_GRID = 1001
MAX_GRID = 1_000_000
# Of the interpolation, as a share of the input's range.
TOLERANCE = 1e-7
# Near the middle but irrational, so that no periodic input hides between the probes.
PROBE = np.sqrt(2) / 3


class Vectorised(NamedTuple):
    """An input that takes many times at once."""

    at: Callable[[Series], Series]


class Drive(NamedTuple):
    """Inputs on a grid that holds the times asked for."""

    grid: Series
    values: Float[np.ndarray, "grid inputs"]
    hold: bool


def interpolated(ts: Series, values: Series, hold: bool) -> Vectorised:
    """Samples as a function of time, as the fit read them."""
    column = fill_gaps(ts, values, hold)[:, None]
    return Vectorised(lambda at: np.asarray(interpolate(ts, column, at, hold))[:, 0])


def name_sources(system: System, inputs: Any) -> dict[str, Any]:
    """The source of each input but the time, from a dict or from columns in the model's order."""
    names = [name for name in system.model.inputs if name not in system.clocks]
    if (given := by_name(inputs)) is None:
        given = dict(zip(names, _in_columns(inputs, names), strict=True))
    if lacking := [name for name in names if name not in given]:
        raise DataError(f"the model needs the input {lacking[0]!r}; pass it in inputs= (--inputs)")
    # A table may hold other columns too. In a dict, another name is a slip.
    if isinstance(inputs, dict) and (unknown := sorted(set(given) - set(system.model.inputs))):
        raise DataError(f"the model has no input {unknown[0]!r}; its inputs are {names}")
    return {name: given[name] for name in names}


def _in_columns(inputs: Any, names: list[str]) -> Sequence[Any]:
    """A source for each name, from one function of them all, a list, or an array."""
    if not names:
        raise DataError("the model takes no inputs; leave them out")
    if callable(inputs):
        return [partial(_entry, inputs, index, len(names)) for index in range(len(names))]
    if not (isinstance(inputs, list | tuple) and any(map(callable, inputs))):
        array = as_numbers(inputs, "inputs")
        # A row for each time, unless only a series for each input fits.
        listed = array.ndim == 2 and len(array) == len(names) != array.shape[1]
        inputs = [array] if array.ndim < 2 else list(array if listed else array.T)
    if len(inputs) != len(names):
        raise DataError(f"inputs needs a column for each of {names}, and has {len(inputs)}")
    return inputs


def _entry(function: Callable, index: int, count: int, t: float) -> Any:
    values = np.ravel(function(t))
    if values.size != count:
        raise DataError(f"the inputs' function must return {count} value(s), not {values.size}")
    return values[index]


def build_drive(
    system: System, ts: Series, inputs: Any, after: HostTrajectory | None = None
) -> Drive:
    """The inputs from `ts[0]` on or from the end of the run that they come `after`."""
    last = after if after is not None and ts[0] > after.ts[-1] else None
    grid, hold = ts if last is None else np.append(last.ts[-1], ts), system.hold
    sources, signals, sampled = name_sources(system, inputs), [], True
    for column, name in enumerate(system.model.inputs):
        source: Any = sources.get(name)
        if name not in sources:
            signals.append(lambda at: at)
        elif isinstance(source, Vectorised) or callable(source):
            signals.append(partial(sample, name, source) if callable(source) else source.at)
            sampled = False
        else:
            values = sample(name, source, ts)
            if last is not None:
                # A constant holds from the start. Samples go on from the last one recorded.
                values = np.append(last.us[-1, column] if np.ndim(source) else values[0], values)
                if np.ndim(source) and not hold:
                    _refuse_gap(name, last, column, ts, values[1:])
            signals.append(interpolated(grid, values, hold).at)

    def evaluate(at: Series) -> np.ndarray:
        with jax.enable_x64(True):  # For a function that uses jax.numpy.
            values = np.array([signal(at) for signal in signals]).reshape(-1, len(at)).T
        if (bad := np.argwhere(~np.isfinite(values))).size:
            name = system.model.inputs[bad[0, 1]]
            raise DataError(f"the input {name!r} is not finite at time {at[bad[0, 0]]:.6g}")
        return values

    return Drive(grid, evaluate(grid), hold) if sampled else _resolve(evaluate, grid)


def _refuse_gap(name: str, past: HostTrajectory, column: int, ts: Series, values: Series) -> None:
    """Raise if an input's samples begin so long after the data that a fit would not join them."""
    gaps = long_gaps(np.append(past.ts, ts), np.append(past.us[:, column], values))
    if gaps[len(past.ts) - 1]:
        raise DataError(
            f"the input {name!r} is unknown from the end of the data, {past.ts[-1]:.12g}, to the "
            f"first time, {ts[0]:.12g}; begin ts where the data end, or give a function of time"
        )


def _resolve(evaluate: Callable[[Series], np.ndarray], ts: Series) -> Drive:
    """Split each step until the cubic through the grid agrees with `evaluate` inside it."""
    # Even parts of each step, so that no two nodes differ by round-off alone.
    parts = np.ceil(np.diff(ts) * FIRST_GRID / (np.ptp(ts) or 1)).astype(int)
    steps = map(partial(np.linspace, endpoint=False), ts, ts[1:], parts)
    grid = np.unique(np.concatenate([*steps, ts[-1:]]))
    values, starts = evaluate(grid), grid[:-1]
    while starts.size:
        ends = grid[np.searchsorted(grid, starts) + 1]
        probes = starts + PROBE * (ends - starts)
        truth = evaluate(probes)
        # An error counts for as long as it lasts, so kinks and round-off are not chased for ever.
        brevity = np.maximum(np.ptp(ts) / FIRST_GRID / (ends - starts), 1)[:, None]
        tolerance = TOLERANCE * np.ptp(values, axis=0) * brevity + 1e-13 * np.abs(truth)
        wrong = (np.abs(interpolate(grid, values, probes) - truth) > tolerance).any(axis=1)
        wrong &= (starts < probes) & (probes < ends)
        grid, order = np.unique(np.concatenate([grid, probes[wrong]]), return_index=True)
        values = np.concatenate([values, truth[wrong]])[order]
        starts = np.concatenate([starts[wrong], probes[wrong]])
        if grid.size > MAX_GRID + ts.size:
            raise DataError(
                f"an input is too rough to follow with {MAX_GRID:,} points; give its values as an "
                "array, or simulate a shorter time"
            )
    return Drive(grid, values, False)
