"""`read_table`: from a file or a DataFrame to runs of named states."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..numerics.errors import DataError
from ..search.experiment import Run
from .table_cells import read_sheet
from .table_layout import Block, frame_block, sheet_block
from .table_roles import Values, counts_rows, find_time, group_rows, names_runs, tells_time
from .table_runs import gather_runs
from .table_values import SECONDS, Column, decimal_marks

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Table:
    """The runs in one table, and one line that says what was read as what."""

    names: tuple[str, ...]
    inputs: tuple[str, ...]
    runs: tuple[Run, ...]
    time: str | None
    # Where the times were dates, the unit in which they are counted.
    unit: str | None
    summary: str


def read_table(
    source: "str | os.PathLike[str] | pd.DataFrame",
    *,
    names: Sequence[str] | None = None,
    time: str | None = None,
    run: str | None = None,
    inputs: Sequence[str] | None = None,
    timed: bool = True,
    columns: Sequence[str] | None = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    unit: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Table:
    """Read delimited or aligned text, an xlsx workbook or a DataFrame.

    `names`, `time`, `run` and `inputs` choose columns. Without `timed`, the times are the rows'
    positions within their run. The other options settle what a file leaves open: `columns` names
    every column in order, `decimal` is "." or ",", `dayfirst` reads 03/04/2020 as the third of
    April, and `unit` is what dates are counted in: days, hours, minutes or seconds.
    """
    if decimal not in (None, ".", ","):
        raise DataError(f"decimal must be '.' or ',', not {decimal!r}")
    if unit not in (None, *SECONDS):
        raise DataError(f"unit must be one of {', '.join(SECONDS)}, not {unit!r}")
    choice = _Choice(names, time, run, tuple(inputs or ()), timed, decimal, dayfirst, unit)
    if not isinstance(source, str | os.PathLike):
        return _interpret(frame_block(source), "", choice)
    try:
        cells = read_sheet(Path(source).expanduser(), encoding, sheet)
        return _interpret(sheet_block(cells, columns), cells.separator, choice)
    except DataError as error:
        raise DataError(f"{source}: {error}") from None


@dataclass(frozen=True)
class _Choice:
    names: Sequence[str] | None
    time: str | None
    run: str | None
    inputs: tuple[str, ...]
    timed: bool
    decimal: str | None
    dayfirst: bool | None
    unit: str | None


def _interpret(block: Block, separator: str, choice: _Choice) -> Table:
    written = [column.name for column in block.columns]
    columns = [replace(c, name=c.name or f"column {i + 1}") for i, c in enumerate(block.columns)]
    kinds = [column.kind() for column in columns]
    numeric = [i for i, kind in enumerate(kinds) if kind == "number"]
    marks = choice.decimal or decimal_marks([columns[i] for i in numeric], separator)
    numbers, faults = {}, {}
    for i in numeric:
        try:
            numbers[i] = columns[i].numbers(marks)
        except DataError as error:
            faults[i] = error  # It matters only if the column is used.
            numbers[i] = np.full(len(columns[i].cells), np.nan)

    def values(i: int) -> Values:
        if i in faults:
            raise faults[i]
        return numbers[i] if i in numbers else columns[i].numbers(marks)

    headed = any(written)
    claimed = {*(choice.names or ()), *choice.inputs} if headed else set()
    free = [i for i in range(len(columns)) if written[i] not in claimed]
    run = next((i for i in free if names_runs(columns[i])), None)
    run = run if choice.run is None else _find(columns, choice.run)
    groups = [np.arange(len(columns[0].cells))] if run is None else group_rows(columns[run])
    clocks = [i for kind in ("date", "clock") for i in free if kinds[i] == kind and i != run]
    time = None if choice.time is None else _find(columns, choice.time)
    if time is None and choice.timed:
        order = np.concatenate(groups)
        usable = [i for i in numeric if i != run and written[i] not in (choice.names or ())]
        named = [i for i in usable if tells_time(written[i], numbers[i][order])]
        if clocks and not any(
            len(set(numbers[i])) >= len(set(columns[clocks[0]].cells)) for i in named
        ):
            time = clocks[0]
        elif faults and not named:
            raise next(iter(faults.values()))
        else:
            time = find_time({i: numbers[i][order] for i in usable}, written, headed)
    if not headed:
        others = [i for i in numeric if i not in (time, run)]
        titles = {time: "t"} | {i: f"x{place}" for place, i in enumerate(others, 1)}
        known = {*titles.values(), *(column.name for column in columns)}
        if choice.names and len(choice.names) == len(others) and known.isdisjoint(choice.names):
            titles |= dict(zip(others, choice.names, strict=True))
        columns = [replace(c, name=titles.get(i, c.name)) for i, c in enumerate(columns)]

    inputs = [_find(columns, name) for name in choice.inputs]
    if choice.names is not None:
        states = [_find(columns, name) for name in choice.names]
    else:
        states = [
            i
            for i in numeric
            if i not in (time, run, *inputs)
            and (i in faults or np.count_nonzero(~np.isnan(numbers[i])) > 1)
            and not (headed and counts_rows(written[i], numbers[i]))
            and not _repeats_time(
                written[i], numbers[i], numbers.get(time) if time is not None else None
            )
        ]
    _check_roles(columns, states, [i for i in (time, run) if i is not None], inputs)

    ts, unit, used = None, None, {time, run, *states, *inputs}
    if time is not None and choice.timed:
        compact = "date" in written[time].lower() and all(
            re.fullmatch(r"\d{8}(\.0)?", str(cell)) for cell in columns[time].cells
        )
        if kinds[time] in ("date", "clock") or compact:
            ts = columns[time].seconds(choice.dayfirst)
            hours = [i for i in clocks if kinds[i] == "clock" != kinds[time]]
            if hours and not np.any(ts % SECONDS["days"] > 0):
                ts = ts + columns[hours[0]].seconds(None)
                used.add(hours[0])
            ts, unit = _in_units(ts, choice.unit)
        else:
            ts = values(time)
    runs, notes = gather_runs(
        groups,
        None if time is None or ts is None else (columns[time], ts),
        [(columns[i], values(i)) for i in states],
        [(columns[i], values(i)) for i in inputs],
        [c for i, c in enumerate(columns) if i not in used or (i in states and run is None)],
    )

    def listed(indices: Sequence[int]) -> str:
        return ", ".join(columns[i].name for i in indices)

    aside = [
        i for i in range(len(columns)) if i not in used and (written[i] or kinds[i] != "missing")
    ]
    parts = [f"{sum(len(one.ts) for one in runs):,} samples of {listed(states)}"]
    if time is not None and ts is not None:
        parts.append(
            f"time from {listed([time])}" + (f", in {unit} from the earliest" if unit else "")
        )
    parts += [f"inputs {listed(inputs)}"] * bool(inputs)
    parts += [] if run is None else [f"{len(runs)} run{'s' * (len(runs) > 1)} by {listed([run])}"]
    parts += ["decimal comma"] * (marks == ",") + notes + block.notes
    parts += [f"left aside {listed(aside)}"] * bool(aside)
    return Table(
        names=tuple(columns[i].name for i in states),
        inputs=tuple(columns[i].name for i in inputs),
        runs=runs,
        time=None if time is None else columns[time].name,
        unit=unit,
        summary=" ".join(("Read " + "; ".join(parts) + ".").split()),
    )


def _find(columns: list[Column], name: str) -> int:
    """The column of this name, or failing that of this name in other case."""
    titles = [column.name for column in columns]
    wanted = str(name).strip()
    matches = [i for i, title in enumerate(titles) if title == wanted] or [
        i for i, title in enumerate(titles) if title.casefold() == wanted.casefold()
    ]
    if len(matches) != 1:
        count = "more than one" if matches else "no"
        raise DataError(f"there is {count} column {name!r}; the columns are {titles}")
    return matches[0]


def _repeats_time(name: str, values: Values, ts: Values | None) -> bool:
    """Whether a column with a name for time is one more clock, and no state."""
    if not tells_time(name, values):
        return False
    clock = np.arange(values.size) if ts is None else ts
    known = np.isfinite(values) & np.isfinite(clock)
    if known.sum() < 3 or np.ptp(values[known]) == 0 or np.ptp(clock[known]) == 0:
        return False
    named = ts is None and name.lower().startswith("time")
    return named or name == "t" or abs(np.corrcoef(values[known], clock[known])[0, 1]) > 0.9999


def _check_roles(
    columns: list[Column], states: list[int], labels: list[int], inputs: list[int]
) -> None:
    if not states:
        raise DataError(f"no column of measurements was found among {[c.name for c in columns]}")
    for chosen in (states + labels, states + inputs):
        titles = [columns[i].name for i in chosen]
        if twice := next((title for title in titles if titles.count(title) > 1), None):
            raise DataError(
                f"the name {twice!r} stands for two things; give each column one role and a name "
                "of its own, if need be with columns= (--columns)"
            )


def _in_units(seconds: Values, unit: str | None) -> tuple[Values, str]:
    """Times from the earliest, by default in the largest unit that the usual step fills."""
    moments = np.unique(seconds[np.isfinite(seconds)])
    step = np.median(np.diff(moments)) if moments.size > 1 else 0
    unit = unit or next((name for name, size in SECONDS.items() if step > 0.9 * size), "seconds")
    return (seconds - moments.min(initial=np.inf)) / SECONDS[unit], unit
