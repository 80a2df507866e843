"""Dates and clock readings as seconds, and the unit in which they are then counted."""

import re
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ...numerics.errors import DataError
from .cells import BLANKS, CALENDAR_DAY, CLOCK, TIME_OF_DAY
from .columns import Column, Entries, changes

# Whole POSIX seconds over their fractions: one float would resolve only 0.2 µs.
Instants = Float[np.ndarray, "2 rows"]

SECONDS = {"days": 86400.0, "hours": 3600.0, "minutes": 60.0, "seconds": 1.0}
DAY = SECONDS["days"]
FORMAT_ADVICE = "give its form with time_format= (--time-format), such as '%Y-%m-%d %H:%M'"

_DAY_AND_MONTH = re.compile(r"^(\d\d?)([/.-])(\d\d?)\2(\d{4}|\d\d)(?![\d.])")
_NO_MONTH = re.compile(r"(?:1[3-9]|[2-9]\d)/|\d{4}\W(?:1[3-9]|[2-9]\d)")
_STOPWATCH = re.compile(r"(?<![:\w])(?:mm?|min):s", re.IGNORECASE)
# Digits with nothing between them, by their count. The short ones may well be plain numbers.
_PACKED = {"%Y%m%d": 8, "%Y%m%d%H%M": 12, "%Y%m%d%H%M%S": 14, "%Y%m": 6, "%H%M": 4, "%H%M%S": 6}
# The day number of 1 January 1970 in spreadsheets and in MATLAB.
_SERIAL_EPOCHS = (25_569, 719_529)


class Calendar(NamedTuple):
    """How dates became numbers: their unit, and the POSIX time that counts as 0."""

    unit: str
    origin: float

    def time_of(self, posix: float | np.ndarray) -> np.ndarray:
        """POSIX times as numbers. They carry microseconds, and round-off below that."""
        return np.round(np.subtract(posix, self.origin), 6) / SECONDS[self.unit]


def as_instants(seconds: Entries) -> Instants:
    """Seconds, split into whole ones and fractions."""
    return np.array([np.floor(seconds), seconds - np.floor(seconds)])


def count_from(start: Instants, instants: Instants, unit: str | None) -> tuple[Entries, Calendar]:
    """Times from the earliest of `start`, by default in the largest unit that its step fills."""
    earliest = start[:, np.lexsort(start[::-1])[:1]]
    steps = changes(np.sort((start - earliest).sum(0)))
    step = np.median(steps) if steps.size else 0
    unit = unit or next((unit for unit, size in SECONDS.items() if step > 0.9 * size), "seconds")
    return (instants - earliest).sum(0) / SECONDS[unit], Calendar(unit, float(earliest.sum()))


def read_instants(column: Column, dayfirst: bool | None, form: str | None) -> Instants:
    """The cells in the `strptime` form given, or else as they look. Clocks count from 0:00."""
    if form is None:
        _check_zones(column)
        dayfirst = _day_is_first(column) if dayfirst is None else dayfirst
    stopwatch = bool(_STOPWATCH.search(column.name))
    instants = np.full((2, len(column.cells)), np.nan)
    for row, cell in enumerate(column.texts):
        try:
            if form is None and (clock := CLOCK.fullmatch(cell)):
                instants[:, row] = _clock(clock, stopwatch)
            elif cell.lower() not in BLANKS:
                instants[:, row] = _formatted(cell, form) if form else _date(cell, bool(dayfirst))
        except (ValueError, OverflowError, re.error):
            advice = f" of the form {form!r}" if form else f"; correct it, or {FORMAT_ADVICE}"
            raise DataError(f"{column.place(row)}: {cell[:40]!r} is not a date{advice}") from None
    return instants


def packed_form(values: Entries) -> str | None:
    """The form of numbers such as 20200403 or 1359, if they are dates or times of day."""
    known = values[np.isfinite(values) & (np.diff(values, prepend=np.nan) != 0)][:200]
    if known.size < 2 or np.any(known % 1) or not 0 <= known.min() <= known.max() < 1e14:
        return None
    for form, width in _PACKED.items():
        texts = [f"{value:0{width}.0f}" for value in known]
        try:
            dates = [datetime.strptime(text, form) for text in texts]
        except ValueError:
            continue
        if texts == [date.strftime(form) for date in dates] and 1800 < dates[0].year < 2200:
            steps = np.diff([(date - dates[0]).total_seconds() for date in dates])
            steps = steps % DAY if "%H" in form else np.abs(steps)
            # The short forms show by a jump at each carry, which decoding makes a usual step.
            jumps = known.size >= 12 and np.ptp(np.diff(known)) >= 40
            if width > 6 or (jumps and np.ptp(steps) < 0.12 * steps.min()):
                return form
    return None


def serial_instants(values: Entries) -> Instants | None:
    """Day numbers as spreadsheets or MATLAB keep dates, if these are such, from 1954 to 2079."""
    known = values[np.isfinite(values)]
    for epoch in _SERIAL_EPOCHS:
        if known.size and -5_600 < known.min() - epoch <= known.max() - epoch < 40_000:
            days, fractions = as_instants(values - epoch)
            seconds = fractions * DAY
            # Times within the last written digit of whole milliseconds are those.
            digits = next((n for n in range(10) if np.all(known.round(n) == known)), 10)
            if np.nanmax(np.abs(seconds - seconds.round(3))) <= DAY / 10**digits:
                seconds = seconds.round(3)
            return as_instants(days * DAY) + as_instants(seconds)
    return None


def _check_zones(column: Column) -> None:
    """A name such as CST stands for several offsets, which matters only if the name changes."""
    zones: dict[str, int] = {}
    for row, time in enumerate(map(TIME_OF_DAY.search, column.texts)):
        if time:
            named = not time["offset"] and time["zone"] not in (None, "Z", "z", "UTC")
            zones.setdefault(time["zone"] if named else "GMT", row)
    if len(zones) > 1:
        raise DataError(
            f"{column.place(sorted(zones.values())[1])}: the time zone changes "
            f"({', '.join(zones)}); write offsets such as +01:00, or give the step between rows "
            "with ts= (--step)"
        )


def _day_is_first(column: Column) -> bool:
    matches = enumerate(map(_DAY_AND_MONTH.match, column.texts))
    dates = {row: date for row, date in matches if date}
    firsts, lasts = ({int(date[part]) for date in dates.values()} for part in (1, 4))
    if len(firsts) < len(lasts) and max(lasts) <= 31:
        raise DataError(
            f"{column.place(min(dates))}: {dates[min(dates)][0]!r} may have the year first or "
            "last; give its form with time_format= (--time-format), such as '%y-%m-%d'"
        )
    for date in dates.values():
        if date[2] == "." or max(int(date[1]), int(date[3])) > 12:
            return int(date[3]) <= 12
    if len({date[0] for date in dates.values()}) > 1:
        row = next((row for row, date in dates.items() if date[1] != date[3]), min(dates))
        raise DataError(
            f"{column.place(row)}: {column.texts[row]!r} may have the day or the month first; say "
            "which with dayfirst= (--dayfirst or --monthfirst)"
        )
    return False


def _date(cell: str, dayfirst: bool) -> tuple[float, float]:
    import pandas as pd

    time = TIME_OF_DAY.search(cell)
    text = f"{cell[: time.start()]} {cell[time.end() :]}".rstrip() if time else cell
    if date := _DAY_AND_MONTH.fullmatch(text):
        text = "/".join(date.group(3, 1, 4) if dayfirst else date.group(1, 3, 4))
    # pandas would swap the day with a month that is impossible.
    if not CALENDAR_DAY.fullmatch(text) or _NO_MONTH.match(text):
        raise ValueError(cell)
    # It would also read GMT+1 as POSIX does, an hour behind, and drop a fraction after a comma.
    if time:
        text += f" {time['time']}{(time['half'] or '').strip()}{time['offset'] or ''}"
    seconds = pd.Timestamp(text).timestamp()  # pyright: ignore[reportAttributeAccessIssue]
    return seconds, _fraction(time) if time else 0.0


def _formatted(cell: str, form: str) -> tuple[float, float]:
    if cell.isdigit():  # As a number, it may have lost its leading zeros.
        cell = cell.zfill(len(datetime(2000, 10, 10).strftime(form)))
    if not re.search("%[YyGcx]", form):
        cell, form = f"1970 {cell}", f"%Y {form}"
    date = datetime.strptime(cell, form)
    whole = date.replace(microsecond=0, tzinfo=date.tzinfo or UTC)
    return whole.timestamp(), date.microsecond / 1e6


def _clock(clock: re.Match[str], stopwatch: bool) -> tuple[float, float]:
    first, second, half = int(clock["first"]), int(clock["second"]), clock["half"]
    first = first % 12 + 12 * (half in "pP") if half else first
    if not clock["third"] and (stopwatch or clock["fraction"]):
        seconds = 60 * first + second
    else:
        seconds = 3600 * first + 60 * second + int(clock["third"] or 0)
    sign = -1 if clock["minus"] else 1
    return int(clock["days"] or 0) * DAY + sign * seconds, sign * _fraction(clock)


def _fraction(time: re.Match[str]) -> float:
    return float("." + time["fraction"][1:]) if time["fraction"] else 0.0
