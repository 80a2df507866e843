"""What drives a system: inputs as users give them, sampled at the times of each run."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from ..data.interpolation import interpolate
from ..numerics.errors import DataError
from .arrays import as_names, as_numbers, as_series, for_each_run, refuse_infinities
from .frames import frame_columns, is_frame

Series = Float[np.ndarray, " samples"]

# An input is unknown over a gap this many times its usual step, and the steps on either side.
LONG_GAP = 8
FEW_LEVELS = 4


def by_name(inputs: Any) -> dict[str, Any] | None:
    """The entries of a dict or the columns of a frame. None if the inputs bring no names."""
    if is_frame(inputs):
        columns = frame_columns(inputs)
        as_names([name for name, _ in columns], "inputs")
        return dict(columns)
    if hasattr(inputs, "keys") and getattr(inputs, "ndim", 2) == 2:
        return {name: inputs[name] for name in as_names(inputs.keys(), "inputs")}
    return {} if inputs is None else None


def name_inputs(inputs: Any) -> dict[str, Any]:
    """The source of each input: values, a function of time, or None for a column or the time."""
    if (named := by_name(inputs)) is not None:
        return named
    axes = getattr(inputs, "ndim", 1 if hasattr(inputs, "__len__") else 0)
    if axes == 1 and all(isinstance(name, str) for name in inputs):
        return dict.fromkeys(as_names(inputs, "inputs"))
    if axes == 2 and inputs.shape[1] > 1:
        return {f"u{index}": column for index, column in enumerate(inputs.T)}
    return {"u": inputs}


def by_run(name: str, source: Any, times: list[Series]) -> list[Any]:
    """An input's source for each run, from one that all share or from a list of them."""
    if not (isinstance(source, list | tuple) and len(source) == len(times)):
        return for_each_run(source, len(times), f"input {name!r}")
    if all(map(np.isscalar, source)) and {len(ts) for ts in times} == {len(source)}:
        raise DataError(
            f"input {name!r} may hold a number for each run or for each time; give a list with "
            "an array for each run"
        )
    return list(source)


def sample(name: str, source: Any, ts: Series, where: str = "") -> Series:
    """An input at `ts`, from its values there, from one constant or from a function of time."""
    what = f"input {name!r}{where}"
    values = as_numbers([source(t) for t in ts.tolist()] if callable(source) else source, what)
    values = as_series(np.full(len(ts), values) if values.ndim == 0 else values, what)
    if len(values) != len(ts):
        raise DataError(f"{what} has {len(values)} values for {len(ts)} times; give one for each")
    refuse_infinities(values[:, None], [name], where)
    if np.isnan(values).all():
        raise DataError(f"{what} has no value that is known")
    return values


def fill_gaps(ts: Series, values: Series, hold: bool) -> Series:
    """Missing values from their neighbours, as between any two samples. The ends are held."""
    known = ~np.isnan(values)
    if known.all():
        return values
    inside = np.clip(ts, ts[known][0], ts[known][-1])
    filled = np.asarray(interpolate(ts[known], values[known, None], inside, hold))[:, 0]
    return np.where(known, values, filled)


def is_switched(values: Series) -> bool:
    """Whether a signal mostly rests, and jumps far when it moves, as a switch does."""
    steps = np.abs(np.diff(values[~np.isnan(values)]))
    # Small counts also move in steps, but take more values than a switch does.
    if not (steps.any() and np.unique(values).size <= FEW_LEVELS < len(values) / 5):
        return False
    return np.mean(steps == 0) >= 0.5 and 4 * steps.max() > np.nanmax(values) - np.nanmin(values)


def long_gaps(ts: Series, values: Series) -> Bool[np.ndarray, " samples-1"]:
    """The steps that lie in a stretch where the input was not recorded."""
    known = np.unique(ts[~np.isnan(values)])
    if known.size < 3 or np.nanmin(values) == np.nanmax(values):
        return np.zeros(len(ts) - 1, bool)
    gaps = np.diff([ts[0], *known, ts[-1]])
    beside = np.maximum(np.append(gaps[1:], 0), np.insert(gaps[:-1], 0, 0))
    long = gaps > LONG_GAP * np.maximum(beside, np.median(gaps[1:-1]))
    return long[np.searchsorted(known, ts[:-1], side="right")]
