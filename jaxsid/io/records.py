"""From arrays, tables and files to runs of named columns at times that never fall."""

import io
import os
from collections.abc import Iterator, Sequence, ValuesView
from typing import Any

import numpy as np

from ..data.experiment import HostTrajectory, host_record
from ..models.dictionary import variable_names
from ..numerics.errors import DataError
from . import arrays
from .arrays import as_numbers, is_nested, which_run
from .frames import is_table
from .tables.cells import plural
from .tables.runs import irregularities
from .tables.table import Records, read_table

# Samples times columns, over all runs.
MAX_VALUES = 10_000_000


def read_records(
    data: Any, ts: Any = None, keep: Sequence[str] = (), sampled: bool = False, **reading: Any
) -> Records:
    """Read one source or a list of them, under the options of `read_table`.

    A table also gives the columns in `keep`. If an input was `sampled` beside it, no rows merge.
    """
    if isinstance(data, Records):
        return data
    names, time = reading.pop("names", None), reading.pop("time", None)
    names = None if names is None else arrays.as_names(names, "names")
    sources = _sources(data, ts)
    tables = [is_tabular(source) for source in sources]
    if all(tables):
        reading |= dict(names=names, time=time, keep=keep, keep_duplicates=sampled)
        return _from_tables(sources, ts, reading)
    if any(tables):
        raise DataError("the runs must be all arrays, or all tables and files")
    if given := [option for option, value in reading.items() if value is not None]:
        raise DataError(f"{given[0]}= applies to tables and files; pass several arrays as a list")
    if ts is None:
        raise DataError("an array brings no times; give them, or the step between rows, as ts=")
    return _from_arrays(sources, ts, names, time or "t")


def is_tabular(source: object) -> bool:
    """Whether this is a table, or the path of one."""
    if type(source) is np.ndarray and not source.dtype.names:
        return False
    return isinstance(source, str | os.PathLike) or is_table(source)


def _sources(data: Any, ts: Any) -> list[Any]:
    """The runs in `data`. A list may also be one run, written out row by row."""
    if isinstance(data, io.IOBase):
        raise DataError("the data are an open file; give its path, or a DataFrame")
    if isinstance(data, Iterator | ValuesView):
        data = list(data)
    if not isinstance(data, list | tuple):
        return list(data) if getattr(data, "ndim", 0) == 3 else [data]
    if not data:
        raise DataError("the data are an empty list")
    first = data[0]
    if is_tabular(first) or is_nested(first) or getattr(first, "ndim", 0) > 1:
        return list(data)
    if not is_nested(data):
        return [data]
    if is_nested(ts) or getattr(ts, "ndim", 0) == 2:
        return list(data)
    if np.ndim(ts) == 1:
        # Where both readings fit, as many states as samples is the less likely.
        return [data] if len(ts) == len(data) != len(first) else list(data)
    # With only a step to go by, rows are many and short, and runs few and long.
    return [data] if len(data) > len(first) and isinstance(first, list | tuple) else list(data)


def _from_tables(sources: list[Any], ts: Any, reading: dict[str, Any]) -> Records:
    tables = [read_table(source, timed=ts is None, **reading) for source in sources]
    first, runs = tables[0], []
    for index, table in enumerate(tables):
        if set(table.names) != set(first.names):
            raise DataError(
                f"table {index + 1} has the columns {list(table.names)}, and the first has "
                f"{list(first.names)}; choose those that they share with names= (--names)"
            )
        if table.unit != first.unit:
            raise DataError(
                f"table {index + 1} counts time in {table.unit or 'numbers'}, and the first in "
                f"{first.unit or 'numbers'}; count all dates in one unit with unit= (--unit)"
            )
        order = [table.names.index(name) for name in first.names]
        runs += [host_record(run.ts, run.xs[:, order]) for run in table.runs]
    _check_size(sum(run.xs.size for run in runs))
    notes = tuple(dict.fromkeys(note for table in tables for note in table.notes))
    if len(tables) > 1:
        # The first line counts the unused rows of all tables.
        total = _count(first.names, runs, sum(table.skipped for table in tables))
        notes = (total,) if len(notes) > 3 else (total, *notes)
    runs = runs if ts is None else _timed(ts, [run.xs for run in runs])
    newest_first = any(table.newest_first for table in tables)
    labels = tuple(label for table in tables for label in table.labels)
    calendar = tables[-1].calendar
    return Records(first.names, runs, first.time, notes, calendar, newest_first, labels=labels)


def _from_arrays(sources: list[Any], ts: Any, names: tuple[str, ...] | None, time: str) -> Records:
    values, count = [], 0
    for index, source in enumerate(sources):
        where = which_run(index, len(sources))
        # An array that is mapped from a disk must be refused before it is copied.
        _check_size(count + getattr(source, "size", 0))
        xs = as_numbers(source, f"the data{where}")
        if xs.ndim not in (1, 2) or xs.size == 0:
            raise DataError(f"the data{where} must have shape (samples, states), not {xs.shape}")
        values.append(xs.reshape(len(xs), -1))
        count += xs.size
    _check_size(count)
    runs, width = _timed(ts, values), values[0].shape[1]
    names = variable_names(width, None, ())[0] if names is None else names
    if len(names) != width:
        raise DataError(
            f"{len(names)} names were given for {width} column(s); the data must have shape "
            "(samples, states), and a list of arrays is a list of runs"
        )
    for index, xs in enumerate(values):
        if xs.shape[1] != width:
            raise DataError(
                f"run {index} has {xs.shape[1]} columns, and run 0 has {width}; write NaN for a "
                "state that a run did not measure"
            )
        arrays.refuse_infinities(xs, names, which_run(index, len(values)))
    return Records(names, runs, time, (_count(names, runs),))


def _check_size(count: int) -> None:
    if count > MAX_VALUES:
        raise DataError(
            f"the data hold {count:,} values or more, and the limit is {MAX_VALUES:,}; use a part "
            "of the record, or average neighbouring samples"
        )


def _timed(ts: Any, values: list[np.ndarray]) -> list[HostTrajectory]:
    """The runs at their times, which are given as such, as a step, or as a list of either."""
    own = isinstance(ts, list | tuple) and 1 < len(ts) == len(values) != len(values[0])
    given, runs = ts if own else arrays.for_each_run(ts, len(values), "ts"), []
    for index, (entry, xs) in enumerate(zip(given, values, strict=True)):
        where = which_run(index, len(values))
        entry = as_numbers(entry, f"the times{where}")
        if entry.ndim == 0:
            if not 0 < entry < np.inf:
                raise DataError(f"the time step must be positive and finite, not {entry}")
            entry = entry * np.arange(len(xs))
        entry = arrays.as_series(entry, f"the times{where}")
        if len(entry) != len(xs):
            advice = "transpose the data" if len(entry) == xs.shape[1] else "give one for each row"
            raise DataError(
                f"there are {len(entry)} times for the {len(xs)} rows{where} of data with shape "
                f"{xs.shape}; {advice}"
            )
        arrays.check_times(entry, where)
        runs.append(host_record(entry, xs))
    return runs


def _count(names: Sequence[str], runs: list[HostTrajectory], skipped: int = 0) -> str:
    parts = [f"Read {sum(len(run.ts) for run in runs):,} samples of {', '.join(names)}"]
    parts += [f"{len(runs)} runs"] * (len(runs) > 1) + irregularities(runs)
    parts += [f"skipped {plural(skipped, 'row')}"] * (skipped > 0)
    return "; ".join(parts) + "."
