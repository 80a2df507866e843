"""Arrays as users pass them, checked and turned into float64."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

from ..numerics.errors import DataError


def as_numbers(values: Any, what: str) -> Float[np.ndarray, "..."]:
    """A float64 copy of `values`, with NaN for None and for masked entries."""
    try:
        array = np.asanyarray(values)
        if array.dtype.kind not in "cmM":
            return np.ma.filled(array.astype(float), np.nan)
    except (TypeError, ValueError, OverflowError) as error:
        raise DataError(f"{what} must be a rectangular array of numbers ({error})") from None
    if array.dtype.kind == "c":
        raise DataError(f"{what} must be real; give the real and imaginary parts as two columns")
    raise DataError(f"{what} must be numbers; dates can be a column of a DataFrame or a file")


def as_series(values: Any, what: str) -> Float[np.ndarray, " samples"]:
    """One value for each sample, from a vector or a single column."""
    array = as_numbers(values, what)
    if array.ndim == 0 or array.size != len(array):
        raise DataError(f"{what} must be one value for each sample, not of shape {array.shape}")
    return array.reshape(-1)


def as_names(names: str | Iterable[str], what: str) -> tuple[str, ...]:
    """Distinct names, from one or from several."""
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    for name in listed:
        if not isinstance(name, str) or name.strip() in ("", "..."):
            raise DataError(f"{name!r} in {what} is not a name; give text such as 'x'")
    for name, count in Counter(listed).items():
        if count > 1:
            raise DataError(f"{name!r} stands {count} times in {what}; give each its own name")
    return tuple(map(str, listed))


def as_mapping(value: Any, what: str, example: str) -> dict[str, Any]:
    """A dict under distinct names, which is empty for None."""
    value = {} if value is None else value
    if not isinstance(value, Mapping):
        raise DataError(f"{what} must be a dict, such as {example}")
    return dict(zip(as_names(map(str, value), what), value.values(), strict=True))


def refuse_infinities(
    values: Float[np.ndarray, "samples columns"], names: Iterable[str], where: str = ""
) -> None:
    """Raise at the first infinite entry, naming its row and column."""
    rows, columns = np.nonzero(np.isinf(values))
    if rows.size:
        raise DataError(
            f"column {list(names)[columns[0]]!r} is infinite at row {rows[0]}{where}; "
            "write NaN for a value that is missing"
        )


def check_times(
    ts: Float[np.ndarray, " samples"], where: str = "", advice: str = "several runs go in a list"
) -> None:
    """Raise unless the times are finite and never fall."""
    if (bad := np.flatnonzero(~np.isfinite(ts))).size:
        raise DataError(f"the time at row {bad[0]}{where} is {ts[bad[0]]}; times must be finite")
    if (bad := np.flatnonzero(np.diff(ts) < 0) + 1).size:
        before, after = ts[bad[0] - 1], ts[bad[0]]
        raise DataError(
            f"time goes backwards at row {bad[0]}{where} ({before:.12g}, then {after:.12g}); "
            f"times must not fall, and {advice}"
        )


def is_nested(values: Any) -> bool:
    """Whether `values` is a list of sequences, and not of numbers."""
    first = values[0] if isinstance(values, list | tuple) and values else None
    return hasattr(first, "__len__") and getattr(first, "ndim", 1) > 0


def for_each_run(values: Any, runs: int, what: str) -> list[Any]:
    """A value for each run, from one that all share or from a list of them."""
    if is_nested(values) or (getattr(values, "ndim", 0) == 2 and values.shape[1] > 1):
        values = values if isinstance(values, list | tuple) else np.asarray(values)
        if len(values) != runs:
            raise DataError(f"{what} holds {len(values)} series, but the data hold {runs} run(s)")
        return list(values)
    return [values] * runs


def which_run(index: int, runs: int) -> str:
    """The words that place a row among several runs."""
    return f" of run {index}" if runs > 1 else ""
