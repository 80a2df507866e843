"""A table's times: one column of numbers, or a date whose parts stand in one column or several."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...numerics.errors import DataError
from .choice import Choice
from .column import Rows, Values
from .dates import (
    FORMAT_ADVICE,
    SECONDS,
    Calendar,
    Moments,
    packed_form,
    read_moments,
    serial_moments,
)
from .fields import Fields
from .roles import find_time, tells_time
from .vocabulary import DATE, DATE_PARTS, TIME, names_time

DAY = SECONDS["days"]
# For each part of a date: its least value, one past its greatest, and its length in seconds.
_PARTS = {
    "year": (1000, 3000, None),
    "month": (1, 13, None),
    "day": (0, 367, DAY),
    "hour": (0, 25, 3600),
    "minute": (0, 60, 60),
    "second": (0, 61, 1),
    "fraction": (0, 1, DAY),
}
# Coarsest first, with the parts that each may follow.
_LADDER = {
    "date": (None,),
    "year": (None,),
    "month": ("year",),
    "day": (None, "year", "month"),
    "clock": (None, "date", "day"),
    "hour": (None, "date", "day"),
    "minute": (None, "hour"),
    "second": ("minute",),
    "fraction": ("date",),
}


class Clock(NamedTuple):
    """The time of each row."""

    ts: Values
    # The columns that gave it, and those that only repeat the date.
    sources: list[int]
    spare: list[int]
    # None unless the times were dates.
    calendar: Calendar | None = None
    # How columns that were open to doubt were read.
    remarks: tuple[str, ...] = ()


def find_clock(fields: Fields, free: Sequence[int], groups: list[Rows], choice: Choice) -> Clock:
    """The times, from the column that was chosen or from among those that are `free`."""
    parts = _date_parts(fields, free, groups)
    if choice.time is not None:
        time = fields.find(choice.time)
        if time == parts.get("date"):
            return _joined(fields, parts, groups, choice)
        return read_clock(fields, time, groups, choice)
    order = np.concatenate(groups)
    numbers = {i: fields.numbers[i][order] for i in free if i in fields.numbers}
    named = [i for i in numbers if tells_time(fields.written[i], numbers[i])]
    texts = [i for i in free if fields.columns[i].kind == "text" and names_time(fields.written[i])]
    if choice.time_format is not None and (texts or "date" not in parts):
        worded = [i for i in free if fields.columns[i].kind == "text"]
        for time in [*texts, *parts.values(), *named, *worded][:1]:
            return read_clock(fields, time, groups, choice)
    if len(parts) > 1 or {"date", "clock"}.intersection(parts):
        # Elapsed time beside the dates is preferred, unless it is coarser, as a column of years is.
        moments = len(set(zip(*(fields.columns[i].texts() for i in parts.values()), strict=True)))
        numbers = {i: numbers[i] for i in named if i not in parts.values()}
        if all(np.unique(values).size < moments for values in numbers.values()):
            return _joined(fields, parts, groups, choice)
    elif fields.faults and not named:
        raise next(iter(fields.faults.values()))
    time = find_time(numbers, fields.written, any(fields.written))
    if texts and time not in named:
        column = fields.columns[texts[0]]
        raise DataError(
            f"{column.place(0)}: {column.cells[0][:40]!r} is no number, nor a date of a usual "
            f"form; {FORMAT_ADVICE}, or name another column with time= (--time)"
        )
    if time is None:
        raise DataError(
            "no column looks like the time; name it with time= (--time), or give the step "
            "between rows with ts= (--step)"
        )
    spare = [i for i in parts.values() if i != time] if len(parts) > 1 or "date" in parts else []
    return read_clock(fields, time, groups, choice)._replace(spare=spare)


def read_clock(fields: Fields, time: int, groups: list[Rows], choice: Choice) -> Clock:
    """The times in one column."""
    moments, remarks = _moments(fields, time, choice.dayfirst, choice.time_format)
    if moments is None:
        return Clock(fields.values(time), [time], [])
    if moments.origin == 0 and (midnights := _midnights(moments.seconds, groups)).any():
        moments = Moments(moments.seconds + DAY * midnights)
        remarks += ("the clock passes midnight",)
    ts, calendar = moments.counted(choice.unit)
    return Clock(ts, [time], [], calendar, remarks)


def _moments(
    fields: Fields, i: int, dayfirst: bool | None, form: str | None
) -> tuple[Moments | None, tuple[str, ...]]:
    """The column's moments, or None for plain numbers, with the remarks of a `Clock`."""
    column = fields.columns[i]
    if form is None and column.kind == "number":
        if not DATE_PARTS["year"].fullmatch(column.name) and (
            form := packed_form(fields.values(i))
        ):
            return read_moments(column, None, form), (f"{column.name} read as {form}",)
        serial = DATE.fullmatch(column.name) and serial_moments(fields.values(i))
        return (serial, (f"{column.name} read as day numbers",)) if serial else (None, ())
    moments = read_moments(column, dayfirst, form)
    pairs = column.kind == "clock" and all(cell.count(":") < 2 for cell in column.texts())
    in_hours = pairs and form is None and not np.any(moments.seconds % 60 > 0)
    return moments, (f"{column.name} read as hours:minutes",) * in_hours


def _midnights(seconds: Values, groups: list[Rows]) -> Values:
    """The days to add to times of day, which start again where a usual step passes midnight."""
    days = np.zeros(len(seconds))
    for rows in groups:
        rows = rows[np.isfinite(seconds[rows])]
        if rows.size > 2 and seconds[rows].max() < DAY:
            steps = np.diff(seconds[rows])
            direction = np.sign(np.median(steps))
            steps *= direction
            days[rows[1:]] = direction * np.cumsum((steps < 0) & (steps + DAY <= 2 * steps.max()))
    return days


def _date_parts(fields: Fields, free: Sequence[int], groups: list[Rows]) -> dict[str, int]:
    """The columns that together give a date, coarsest first."""
    found = {}
    for i in free:
        name, kind, values = fields.written[i], fields.columns[i].kind, fields.numbers.get(i)
        if values is None or np.isnan(values).all():
            found.setdefault(kind, i)
        elif DATE.fullmatch(name) and (packed_form(values) or serial_moments(values)):
            found.setdefault("date", i)
        else:
            for part, words in (*DATE_PARTS.items(), ("fraction", TIME)):
                low, high, _ = _PARTS[part]
                if words.fullmatch(name) and low <= np.nanmin(values) <= np.nanmax(values) < high:
                    found.setdefault(part, i)
    if "date" not in found and "clock" in found and "day" not in found:
        return {"clock": found["clock"]}
    parts: dict[str, int] = {}
    for part, above in _LADDER.items():
        last = next(reversed(parts), None)
        if part not in found or last not in above:
            continue
        if last is not None and part != "clock":
            # A coarser part with a fraction holds all that is finer.
            whole = not np.any(fields.numbers.get(parts[last], 0) % 1 > 0)
            # A word such as hours or min may name a measurement, unless the time needs it.
            plain = fields.written[found[part]].lower() == part
            if not (whole and (plain or _repeats(fields, parts, groups))):
                continue
        if part != "fraction" or parts["date"] in fields.numbers:
            parts[part] = found[part]
    return parts


def _repeats(fields: Fields, parts: Mapping[str, int], groups: list[Rows]) -> bool:
    """Whether these columns together are the same on two rows of one run."""
    stamps = list(zip(*(fields.columns[i].texts() for i in parts.values()), strict=True))
    return any(len({stamps[row] for row in rows}) < len(rows) for rows in groups)


def _joined(fields: Fields, parts: Mapping[str, int], groups: list[Rows], choice: Choice) -> Clock:
    """The sum of a date's parts, or the finest alone if that never starts again."""
    *coarser, finest = parts.values()
    if not coarser:
        return read_clock(fields, finest, groups, choice)
    seconds, origin, remarks = np.zeros(fields.size), 0.0, ()
    for place, (part, i) in enumerate(parts.items()):
        if part in ("date", "clock"):
            moments, words = _moments(
                fields, i, choice.dayfirst, choice.time_format if part == "date" else None
            )
            assert moments is not None
            own, origin, remarks = moments.seconds, origin + moments.origin, remarks + words
            if part == "date" and np.any(own % DAY > 0):
                return read_clock(fields, i, groups, choice)._replace(
                    spare=list(parts.values())[1:]
                )
        elif part in ("year", "month"):
            months = 12 * (_continued(fields.numbers[parts["year"]]) - 1970)
            months += _continued(fields.numbers[i]) - 1 if part == "month" else 0
            first = np.nan_to_num(months).astype(int).astype("M8[M]").astype("M8[s]").astype(float)
            own = np.where(np.isnan(months), np.nan, first) - seconds
        else:
            own = (fields.numbers[i] - (part == "day" and place > 0)) * _PARTS[part][2]
        if i != finest:
            own = _continued(own)
        elif (
            all(np.all(np.diff(own[rows]) > 0) for rows in groups)
            and np.unique(seconds).size < max(map(len, groups))
            and part not in ("month", "day")
        ):
            return read_clock(fields, i, groups, choice)._replace(spare=coarser)
        seconds = seconds + own
    ts, calendar = Moments(seconds, origin).counted(choice.unit)
    return Clock(ts, list(parts.values()), [], calendar, remarks)


def _continued(values: Values) -> Values:
    """A date that is written once holds for the rows below it."""
    return values[np.maximum.accumulate(np.where(np.isnan(values), 0, np.arange(len(values))))]
