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
from .table_roles import (
    Rows,
    Values,
    counts_rows,
    find_time,
    group_rows,
    names_runs,
    repeats_time,
    tells_time,
)
from .table_runs import gather_runs
from .table_values import SECONDS, Calendar, Column, decimal_marks

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Table:
    """The runs in one table, and one line that says what was read as what."""

    names: tuple[str, ...]
    runs: tuple[Run, ...]
    time: str | None
    # None unless the times were dates.
    calendar: Calendar | None
    summary: str

    @property
    def unit(self) -> str | None:
        """Where the times were dates, the unit in which they are counted."""
        return self.calendar.unit if self.calendar else None


def read_table(
    source: "str | os.PathLike[str] | pd.DataFrame",
    *,
    names: Sequence[str] | None = None,
    time: str | None = None,
    run: str | None = None,
    timed: bool = True,
    columns: Sequence[str] | None = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    unit: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Table:
    """Read delimited or aligned text, an xlsx workbook or a DataFrame.

    `names`, `time` and `run` choose columns. Without `timed`, the times are the rows'
    positions within their run. The other options settle what a file leaves open: `columns` names
    every column in order, `decimal` is "." or ",", `dayfirst` reads 03/04/2020 as the third of
    April, and `unit` is what dates are counted in: days, hours, minutes or seconds.
    """
    if decimal not in (None, ".", ","):
        raise DataError(f"decimal must be '.' or ',', not {decimal!r}")
    if unit not in (None, *SECONDS):
        raise DataError(f"unit must be one of {', '.join(SECONDS)}, not {unit!r}")
    choice = _Choice(names, time, run, timed, decimal, dayfirst, unit)
    if not isinstance(source, str | os.PathLike):
        return _Reading(frame_block(source), "", choice).table()
    try:
        cells = read_sheet(Path(source).expanduser(), encoding, sheet)
        return _Reading(sheet_block(cells, columns), cells.separator, choice).table()
    except DataError as error:
        raise DataError(f"{source}: {error}") from None


@dataclass(frozen=True)
class _Choice:
    names: Sequence[str] | None
    time: str | None
    run: str | None
    timed: bool
    decimal: str | None
    dayfirst: bool | None
    unit: str | None


class _Reading:
    """A block's columns, and the part that each is found to play."""

    def __init__(self, block: Block, separator: str, choice: _Choice) -> None:
        self.choice, self.notes = choice, list(block.notes)
        self.written = [column.name for column in block.columns]
        self.headed = any(self.written)
        self.columns = [
            replace(column, name=column.name or f"column {i + 1}")
            for i, column in enumerate(block.columns)
        ]
        self.kinds = [column.kind() for column in self.columns]
        numeric = {i: self.columns[i] for i, kind in enumerate(self.kinds) if kind == "number"}
        self.marks = choice.decimal or decimal_marks(list(numeric.values()), separator)
        self.size = len(self.columns[0].cells) if self.columns else 0
        # A fault in a column matters only if the column is used.
        self.numbers, self.faults = {}, {}
        for i, column in numeric.items():
            try:
                self.numbers[i] = column.numbers(self.marks)
            except DataError as error:
                self.numbers[i], self.faults[i] = np.full(self.size, np.nan), error
        self.free = [i for i, name in enumerate(self.written) if name not in (choice.names or ())]

    def table(self) -> Table:
        """Give every column its part, and gather the runs."""
        choice, columns = self.choice, self.columns
        run = next((i for i in self.free if names_runs(columns[i])), None)
        run = run if choice.run is None else _find(columns, choice.run)
        groups = [np.arange(self.size)] if run is None else group_rows(columns[run])
        time = None if choice.time is None else _find(columns, choice.time)
        if time is None and choice.timed:
            time = self._time_column(run, np.concatenate(groups))
        if not self.headed:
            self._name_columns(time, run)
        states = [_find(columns, name) for name in choice.names or ()] or [
            i for i in self.numbers if i not in (time, run) and self._is_state(i, time)
        ]
        _check_roles(columns, states, [i for i in (time, run) if i is not None])
        clock, calendar, parts = None, None, []
        used = {time, run, *states}
        if time is not None and choice.timed:
            ts, calendar, sources = self._times(time)
            clock, used = (columns[time], ts), used | set(sources)
            counted = f", in {calendar.unit} from the earliest" if calendar else ""
            parts.append(f"time from {self._listed(sources)}{counted}")
        runs, notes = gather_runs(
            groups,
            clock,
            [(columns[i], self._values(i)) for i in states],
            [column for i, column in enumerate(columns) if i not in (time, run)],
        )
        if run is not None:
            parts.append(f"{len(runs)} run{'s' * (len(runs) > 1)} by {columns[run].name}")
        parts += ["decimal comma"] * (self.marks == ",") + notes + self.notes
        filled = [i for i, kind in enumerate(self.kinds) if self.written[i] or kind != "missing"]
        if aside := [i for i in filled if i not in used]:
            parts.append(f"left aside {self._listed(aside)}")
        head = f"Read {sum(len(one.ts) for one in runs):,} samples of {self._listed(states)}"
        return Table(
            names=tuple(columns[i].name for i in states),
            runs=runs,
            time=None if time is None else columns[time].name,
            calendar=calendar,
            summary=" ".join("; ".join([head, *parts]).split()) + ".",
        )

    def _listed(self, indices: Sequence[int]) -> str:
        return ", ".join(self.columns[i].name for i in indices)

    def _values(self, i: int) -> Values:
        if i in self.faults:
            raise self.faults[i]
        return self.numbers[i] if i in self.numbers else self.columns[i].numbers(self.marks)

    def _time_column(self, run: int | None, order: Rows) -> int:
        free = [i for i in self.free if i != run]
        numbers = {i: self.numbers[i][order] for i in free if i in self.numbers}
        named = [values for i, values in numbers.items() if tells_time(self.written[i], values)]
        dates = [i for kind in ("date", "clock") for i in free if self.kinds[i] == kind]
        # Elapsed time beside the dates is preferred, unless it is coarser, as a column of years is.
        finest = max((np.unique(values).size for values in named), default=0)
        if dates and finest < len(set(self.columns[dates[0]].cells)):
            return dates[0]
        if self.faults and not named:
            raise next(iter(self.faults.values()))
        return find_time(numbers, self.written, self.headed)

    def _name_columns(self, time: int | None, run: int | None) -> None:
        """Without a header the columns are t, x1, x2, …, or what `names` calls them."""
        others = [i for i in self.numbers if i not in (time, run)]
        titles = {time: "t"} | {i: f"x{place}" for place, i in enumerate(others, 1)}
        names = self.choice.names or ()
        if len(names) == len(others) and set(titles.values()).isdisjoint(names):
            titles |= dict(zip(others, names, strict=True))
        for i, column in enumerate(self.columns):
            if column.name not in names:
                self.columns[i] = replace(column, name=titles.get(i, column.name))

    def _is_state(self, i: int, time: int | None) -> bool:
        name, values = self.written[i], self.numbers[i]
        clock = self.numbers.get(time, np.arange(self.size))
        return i in self.faults or not (
            np.count_nonzero(~np.isnan(values)) < min(2, self.size)
            or (self.headed and counts_rows(name, values))
            or repeats_time(name, values, clock)
        )

    def _times(self, time: int) -> tuple[Values, Calendar | None, list[int]]:
        """The times, their calendar if they were dates, and the columns that gave them."""
        column, kind = self.columns[time], self.kinds[time]
        compact = "date" in column.name.lower() and all(
            re.fullmatch(r"\d{8}(\.0)?", str(cell)) for cell in column.cells
        )
        if kind not in ("date", "clock") and not compact:
            return self._values(time), None, [time]
        (seconds, origin), sources = column.seconds(self.choice.dayfirst), [time]
        if kind != "clock" and "clock" in self.kinds and not np.any(seconds % SECONDS["days"] > 0):
            sources.append(self.kinds.index("clock"))
            seconds = seconds + self.columns[sources[1]].seconds(None)[0]
        return *_in_units(seconds, origin, self.choice.unit), sources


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


def _check_roles(columns: list[Column], states: list[int], labels: list[int]) -> None:
    if not states:
        raise DataError(f"no column of measurements was found among {[c.name for c in columns]}")
    titles = [columns[i].name for i in states + labels]
    if twice := next((title for title in titles if titles.count(title) > 1), None):
        raise DataError(
            f"the name {twice!r} stands for two things; give each column one role and a name of "
            "its own, if need be with columns= (--columns)"
        )


def _in_units(seconds: Values, origin: float, unit: str | None) -> tuple[Values, Calendar]:
    """Times from the earliest, by default in the largest unit that the usual step fills."""
    moments = np.unique(seconds[np.isfinite(seconds)])
    step = np.median(np.diff(moments)) if moments.size > 1 else 0
    unit = unit or next((name for name, size in SECONDS.items() if step > 0.9 * size), "seconds")
    earliest = float(moments.min(initial=np.inf))
    return (seconds - earliest) / SECONDS[unit], Calendar(unit, origin + earliest)
