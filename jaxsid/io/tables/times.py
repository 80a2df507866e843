"""A table's times: one column of numbers, or a date whose parts stand in one column or several."""

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from ...numerics.errors import DataError
from . import dates
from .columns import Column, Entries, Rows, changes, is_even, share
from .dates import DAY, Calendar, Instants
from .options import ReadOptions
from .vocabulary import COUNTER, DATE, DATE_PARTS, PERHAPS_TIME, ROW_NUMBERS, TIME, names_time

# Fewer rows than this may count up by chance.
FEW_ROWS = 6


class Times(NamedTuple):
    """The time of each row."""

    ts: Entries
    # The columns that gave it, and those that only repeat the date.
    sources: list[Column]
    spare: Sequence[Column] = ()
    # How columns that were open to doubt were read.
    notes: Sequence[str] = ()
    # None unless the times were dates or clock readings.
    calendar: Calendar | None = None
    instants: Instants | None = None


class _Part(NamedTuple):
    """A part of a date: the parts that it may follow, its range, and its length in seconds."""

    follows: tuple[str | None, ...]
    low: float = 0
    high: float = 0
    seconds: float = 0


# Coarsest first.
_PARTS = {
    "date": _Part((None,)),
    "year": _Part((None,), 1000, 3000),
    "month": _Part(("year",), 1, 13),
    "day": _Part((None, "year", "month"), 0, 367, DAY),
    "week": _Part(("year",), 1, 54),
    "clock": _Part((None, "date", "day")),
    "hour": _Part((None, "date", "day"), 0, 25, 3600),
    "minute": _Part((None, "hour"), 0, 60, 60),
    "second": _Part(("minute",), 0, 61, 1),
    "fraction": _Part(("date",), 0, 1, DAY),
}


def find_times(
    free: list[Column], given: Column | None, groups: list[Rows], options: ReadOptions
) -> Times:
    """The times, from the column that was `given` or from among those that are `free`."""
    parts = _date_parts(free, groups)
    if given is not None:
        whole = given is parts.get("date")
        return _joined(parts, groups, options) if whole else read_times(given, groups, options)
    order = np.concatenate(groups)
    numbers = {c: c.numbers[order] for c in free if c.numbers is not None}
    named = [column for column in numbers if tells_time(column.title, numbers[column])]
    flawed = [c for c in free if c.kind == "number" and c not in numbers]
    texts = [c for c in free if c.kind == "text"]
    worded = [c for c in texts if names_time(c.title)]
    candidates = [*worded, *parts.values(), *named, *texts]
    if options.time_format is not None and candidates and (worded or "date" not in parts):
        return read_times(candidates[0], groups, options)
    if len(parts) > 1 or {"date", "clock"}.intersection(parts):
        # Elapsed time beside the dates is preferred, unless it is coarser, as a column of years is.
        count = len(set(zip(*(column.texts for column in parts.values()), strict=True)))
        numbers = {column: numbers[column] for column in named if column not in parts.values()}
        if all(np.unique(values).size < count for values in numbers.values()):
            return _joined(parts, groups, options)
    elif flawed := [c for c in flawed if not named or TIME.fullmatch(c.title)]:
        return Times(flawed[0].values, flawed)  # This raises at the flaw.
    time = _numeric_time(numbers, any(column.title for column in free))
    if worded and time not in named:
        raise DataError(
            f"{worded[0].place(0)}: {worded[0].cells[0][:40]!r} is no number, nor a usual date; "
            f"{dates.FORMAT_ADVICE}, or name another column with time= (--time)"
        )
    if time is None:
        raise DataError(
            "no column looks like the time; name it with time= (--time), or give the step "
            "between rows with ts= (--step)"
        )
    spare = list(parts.values()) if len(parts) > 1 or "date" in parts else []
    return read_times(time, groups, options)._replace(spare=spare)


def read_times(column: Column, groups: list[Rows], options: ReadOptions) -> Times:
    """The times in one column."""
    instants, notes = _instants(column, options.dayfirst, options.time_format)
    if instants is None:
        return _plain_times(column)
    if (midnights := _midnights(instants.sum(0), groups)).any():
        instants[0] += DAY * midnights
        notes.append("the clock passes midnight")
    ts, calendar = dates.count_from(instants, instants, options.unit)
    return Times(ts, [column], (), notes, calendar, instants)


def tells_time(name: str, values: Entries) -> bool:
    """Whether the name is one for time, and the values bear it out."""
    if TIME.fullmatch(name) or not PERHAPS_TIME.fullmatch(name):
        return bool(TIME.fullmatch(name))
    if re.match(r"T(?![^\W_])", name):  # A body that cools or warms also runs one way.
        return is_even(values)
    return max(share(changes(values) > 0), share(changes(values) < 0)) > 0.9


def counts_rows(name: str, values: Entries) -> bool:
    """Whether this is an index, as pandas, R or a logger writes one."""
    if not np.all(values == np.round(values)):
        return False
    # R calls its row numbers X, but so do people their states: that must count up exactly.
    if COUNTER.fullmatch(name) or (ROW_NUMBERS.fullmatch(name) and name != "X"):
        return share(np.diff(values) >= 1) > 0.7
    return values.size >= FEW_ROWS and values[0] in (0, 1) and bool(np.all(np.diff(values) == 1))


def _numeric_time(numbers: dict[Column, Entries], headed: bool) -> Column | None:
    """The time, among the columns of numbers: by its name, or else by its even steps."""

    def merit(column: Column) -> tuple[bool, bool, int]:
        values = numbers[column]
        rises = share(changes(values) > 0) > 0.5 or is_even(values)
        return rises, bool(TIME.fullmatch(column.title)), np.unique(values).size

    if named := [column for column in numbers if tells_time(column.title, numbers[column])]:
        return max(named, key=merit)
    counters = [column for column in numbers if counts_rows(column.title, numbers[column])]
    even = [column for column in numbers if is_even(numbers[column])]
    first = [c for c in list(numbers)[:1] if not c.title and share(changes(numbers[c]) > 0) > 0.9]
    # Row numbers that a program added say nothing of the step. Others may count days.
    added = [c for c in counters if COUNTER.fullmatch(c.title)]
    added += [c for c in counters if ROW_NUMBERS.fullmatch(c.title) and numbers[c][0] <= 1]
    candidates = [*(column for column in even if column not in counters), *first, *even]
    return next((column for column in candidates if not (headed and column in added)), None)


def _plain_times(column: Column) -> Times:
    """Entries as they are, unless floats would blur their steps, as of nanoseconds since 1970."""
    ts = column.values
    known = np.flatnonzero(np.isfinite(ts))
    blurred = known.size and np.ptp(ts[known]) < 1000 * known.size * np.spacing(abs(ts[known[0]]))
    if not blurred or (isinstance(column.cells, np.ndarray) and column.cells.dtype.kind == "f"):
        return Times(ts, [column])
    readings = (column.readings(column.texts[int(row)], column.decimal + ".") for row in known)
    exact = np.array([Decimal(next(iter(reading.values()))) for reading in readings])
    ts = ts.copy()
    ts[known] = exact - exact.min()
    return Times(ts, [column], notes=[f"{column.name} counted from {exact.min()}"])


def _instants(
    column: Column, dayfirst: bool | None, form: str | None
) -> tuple[Instants | None, list[str]]:
    """The column's instants, or None for plain numbers, with the notes of `Times`."""
    if form is None and column.kind == "number":
        years = DATE_PARTS["year"].fullmatch(column.name)
        if packed := None if years else dates.packed_form(column.values):
            return dates.read_instants(column, None, packed), [f"{column.name} read as {packed}"]
        serial = dates.serial_instants(column.values) if DATE.fullmatch(column.name) else None
        return serial, [f"{column.name} read as day numbers"]
    instants = dates.read_instants(column, dayfirst, form)
    pairs = column.kind == "clock" and all(cell.count(":") < 2 for cell in column.texts)
    in_hours = pairs and form is None and not np.any(instants.sum(0) % 60 > 0)
    return instants, [f"{column.name} read as hours:minutes"] * in_hours


def _midnights(seconds: Entries, groups: list[Rows]) -> Entries:
    """The days to add to times of day, which start again where a usual step passes midnight."""
    days = np.zeros(len(seconds))
    for rows in groups:
        rows = rows[np.isfinite(seconds[rows])]
        if changes(seconds[rows]).size > 1 and np.abs(seconds[rows]).max() < DAY:
            direction = np.sign(np.median(changes(seconds[rows])))
            steps = direction * np.diff(seconds[rows])
            days[rows[1:]] = direction * np.cumsum((steps < 0) & (steps + DAY <= 2 * steps.max()))
    return days


def _date_parts(free: list[Column], groups: list[Rows]) -> dict[str, Column]:
    """The columns that together give a date, coarsest first."""
    found: dict[str, Column] = {}
    for column in free:
        found.setdefault(_part_of_date(column), column)
    if "clock" in found and not {"date", "day"}.intersection(found):
        return {"clock": found["clock"]}
    parts: dict[str, Column] = {}
    for part in _PARTS:
        last = next(reversed(parts), None)
        if part not in found or last not in _PARTS[part].follows:
            continue
        coarser = parts[last].numbers if last else None
        # A coarser part with a fraction holds all that is finer.
        if np.any(coarser % 1 > 0) if coarser is not None else part == "fraction":
            continue
        # A word such as hours or min may name a measurement, unless the time needs it.
        stamps = list(zip(*(column.texts for column in parts.values()), strict=True))
        plain = not last or part in ("clock", found[part].title.lower())
        if plain or any(len({stamps[row] for row in rows}) < len(rows) for rows in groups):
            parts[part] = found[part]
    return parts


def _part_of_date(column: Column) -> str:
    """A key of `_PARTS`, or else the column's kind."""
    if (values := column.numbers) is None:
        return column.kind
    dated = DATE.fullmatch(column.title)
    if dated and (dates.packed_form(values) or dates.serial_instants(values) is not None):
        return "date"
    for part, words in (*DATE_PARTS.items(), ("fraction", TIME)):
        _, low, high, _ = _PARTS[part]
        if words.fullmatch(column.title) and low <= np.nanmin(values) <= np.nanmax(values) < high:
            return part
    return column.kind


def _joined(parts: dict[str, Column], groups: list[Rows], options: ReadOptions) -> Times:
    """The sum of a date's parts, unless the date has its time, or the time never starts again."""
    *coarser, finest = columns = list(parts.values())
    if not coarser:
        return read_times(finest, groups, options)
    total, notes = np.zeros((2, len(finest.cells))), []
    for part, column in parts.items():
        form, own = options.time_format if part == "date" else None, None
        if part in ("date", "clock"):
            own, remarks = _instants(column, options.dayfirst, form)
            notes += remarks
        own = dates.as_instants(_part_seconds(parts, part)) if own is None else own
        both = np.array([own, total]).sum(1)
        seconds, days = np.hstack([np.diff(both[:, rows]) for rows in groups])
        elapsed = column is finest and part not in ("month", "week", "day")
        elapsed &= np.all((seconds > 0) | (seconds == 0) & (days == 0)) and any(seconds[days == 0])
        if elapsed or (part == "date" and np.any(own.sum(0) % DAY > 0)):
            return read_times(column, groups, options)._replace(spare=columns)
        total += own if column is finest else _filled_down(own)
    ts, calendar = dates.count_from(total, total, options.unit)
    return Times(ts, columns, (), notes, calendar, total)


def _part_seconds(parts: dict[str, Column], part: str) -> Entries:
    """What a part that is a number adds to the POSIX time."""
    values = parts[part].values
    if length := _PARTS[part].seconds:
        return (values - (part == "day" and "year" in parts)) * length
    months = 12 * (_filled_down(parts["year"].values) - 1970)
    later = months + (_filled_down(values) - 1 if part == "month" else 0)
    starts = np.array([months, later]).astype("datetime64[M]")
    january, first = (starts - np.datetime64("1970-01-01")) / np.timedelta64(1, "D")
    if part == "week":
        # Week 1 holds the fourth of January, and 1970 began on a Thursday.
        return (3 - (january + 6) % 7 + 7 * (values - 1)) * DAY
    return (january if part == "year" else first - january) * DAY


def _filled_down(values: np.ndarray) -> np.ndarray:
    """A date that is written once holds for the rows below it."""
    written = np.where(np.isnan(values), 0, np.arange(values.shape[-1]))
    return np.take_along_axis(values, np.maximum.accumulate(written, axis=-1), axis=-1)
