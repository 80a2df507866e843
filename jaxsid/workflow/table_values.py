"""The numbers and dates that a table's cells spell."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from ..numerics.errors import DataError

MISSING = frozenset({"", "nan", "na", "n/a", "#n/a", "<na>", "nat", "null", "none", "-", "--", "?"})
SECONDS = {"days": 86400.0, "hours": 3600.0, "minutes": 60.0, "seconds": 1.0}

_SPACES = " '’\u00a0\u202f\u2009"
_THOUSANDS = {".": "," + _SPACES, ",": "." + _SPACES}
_NUMBER = {
    mark: re.compile(
        rf"[-+−]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{groups}]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:[ed][-+−]?\d+)?|[-+−]?inf(?:inity)?",
        re.IGNORECASE,
    )
    for mark, groups in _THOUSANDS.items()
}
_PLAIN = {
    mark: str.maketrans({**dict.fromkeys(groups), mark: ".", "−": "-", "d": "e", "D": "e"})
    for mark, groups in _THOUSANDS.items()
}
# 12 %, (3.5), $4, 2.5 kg: refused by line, since passing the column over as text would lose it.
_DECORATED = re.compile(r"[-+(<>~$€£ ]{0,3}\d[\d.,]*(?: ?[-)%€°]| [^\W\d][\w/°]{0,5})?")
_CLOCK = re.compile(r"(\d+):(\d\d)(?::(\d\d))?([.,]\d+)?(?: ?([ap])m)?", re.IGNORECASE)
_DAY_AND_MONTH = re.compile(r"(\d\d?)([/.-])(\d\d?)\2(?:\d{4}|\d\d)(?![\d.])")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    r"\d{4}-\d\d$|\d{4}([/.-])\d\d?\1\d\d?|\d\d?([/.-])\d\d?\2\d\d"
    rf"|(?:[a-z]+,? )?(?:\d\d?[ .-]+{_MONTH}[ ,.-]+\d\d|{_MONTH}[ .-]+(?:\d\d?,? )?\d{{4}})",
    re.IGNORECASE,
)
_TIME_OF_DAY = re.compile(r"\d*(?:,?[ T]+\d\d?:[\d:.,]+ ?(?:[AaPp][Mm]|Z|UTC)? ?(?:[-+][\d:]+)?)?")


class Calendar(NamedTuple):
    """How dates became numbers: their unit, and the POSIX time that counts as 0."""

    unit: str
    origin: float

    def time_of(self, posix: Any) -> Any:
        """POSIX times as numbers. They carry microseconds, and round-off below that."""
        return np.round(posix - self.origin, 6) / SECONDS[self.unit]


def kind_of(cell: str) -> str:
    """One of missing, number, date, clock and text."""
    if cell.lower() in MISSING:
        return "missing"
    if _NUMBER["."].fullmatch(cell) or _NUMBER[","].fullmatch(cell):
        return "number"
    if _CLOCK.fullmatch(cell):
        return "clock"
    date = _DATE.match(cell)
    return "date" if date and _TIME_OF_DAY.fullmatch(cell, date.end()) else "text"


def spread(items: Sequence, count: int = 200) -> Sequence:
    """About `count` of the items, from first to last."""
    return items[:: max(1, len(items) // count) | 1]


@dataclass(frozen=True)
class Column:
    """A named column: its cells as text, or as numbers where the source was typed."""

    name: str
    cells: Sequence[str] | Float[np.ndarray, " rows"]
    # Where each cell stands in the source, as in "line 12".
    lines: Sequence[object]
    noun: str

    def place(self, row: int) -> str:
        """The cell's address, for a message."""
        return f"{self.noun} {self.lines[row]}, column {self.name!r}"

    def kind(self) -> str:
        """What most of the filled cells hold."""
        if isinstance(self.cells, np.ndarray):
            return "missing" if np.isnan(self.cells).all() else "number"
        filled = spread([cell for cell in self.cells if cell.lower() not in MISSING])
        kinds = [kind_of(cell) for cell in filled]
        kinds = [
            "number" if kind == "text" and _DECORATED.fullmatch(cell) else kind
            for cell, kind in zip(filled, kinds, strict=True)
        ]
        return max(("missing", "number", "date", "clock", "text"), key=kinds.count)

    def numbers(self, marks: str) -> Float[np.ndarray, " rows"]:
        """The values, with NaN where one is missing. `marks` are the possible decimal marks."""
        if isinstance(self.cells, np.ndarray):
            return self.cells
        if marks == "." and re.fullmatch(r"[-+.\deE]*", "".join(self.cells), re.ASCII):
            try:
                return np.array([cell or "nan" for cell in self.cells], float)
            except ValueError:
                pass  # The loop below names the cell.
        return np.array([self._number(row, marks) for row in range(len(self.cells))])

    def _number(self, row: int, marks: str) -> float:
        cell = str(self.cells[row]).replace("．", ".")
        if cell.lower() in MISSING:
            return np.nan
        readings = {float(cell.translate(_PLAIN[m])) for m in marks if _NUMBER[m].fullmatch(cell)}
        if len(readings) > 1:
            raise DataError(
                f"{self.place(row)}: {cell!r} may be {min(readings):g} or {max(readings):g}; "
                "give the decimal mark with decimal= (--decimal . or --decimal ,)"
            )
        if not readings:
            hint = f" with the decimal mark {marks!r}" if kind_of(cell) == "number" else ""
            raise DataError(
                f"{self.place(row)}: {cell[:40]!r} is not a plain number{hint}; correct it, empty "
                "the cell if it was not measured, or choose other columns with names= (--names)"
            )
        return readings.pop()

    def seconds(self, dayfirst: bool | None) -> tuple[Float[np.ndarray, " rows"], float]:
        """Seconds since the first date, and its POSIX time. Clock readings count from 0:00."""
        cells = [f"{c:.0f}" if isinstance(c, float) else c for c in self.cells]
        dayfirst = self._day_is_first(cells) if dayfirst is None else dayfirst
        seconds, origin = np.full(len(cells), np.nan), None
        for row, cell in enumerate(cells):
            if clock := _CLOCK.fullmatch(cell):
                seconds[row] = _clock_seconds(clock)
            elif cell.lower() not in MISSING:
                try:
                    moment = _moment(cell, dayfirst)
                except (ValueError, OverflowError):
                    raise DataError(f"{self.place(row)}: {cell[:40]!r} is not a date") from None
                origin = origin or moment
                seconds[row] = (moment - origin).total_seconds()
        return seconds, origin.timestamp() if origin else 0.0

    def _day_is_first(self, cells: Sequence[str]) -> bool:
        dates = {
            row: date for row, cell in enumerate(cells) if (date := _DAY_AND_MONTH.match(cell))
        }
        for date in dates.values():
            if date[2] == "." or max(int(date[1]), int(date[3])) > 12:
                return int(date[3]) <= 12
        if len({date[0] for date in dates.values()}) > 1:
            row = next((row for row, date in dates.items() if date[1] != date[3]), min(dates))
            raise DataError(
                f"{self.place(row)}: {cells[row]!r} may have the day or the month first; say "
                "which with dayfirst= (--dayfirst or --monthfirst)"
            )
        return False


def decimal_marks(columns: Sequence[Column], separator: str) -> str:
    """The decimal mark that the cells prove, or both marks if they leave it open."""
    texts = [column.cells for column in columns if not isinstance(column.cells, np.ndarray)]
    commas = [cell for cells in texts for cell in cells if "," in cell]
    # Only programs set to a decimal comma write points between thousands, and they use semicolons.
    if not commas and separator != ";":
        return "."
    proofs = {".": 0, ",": 0}
    for cell in [*spread(commas), *spread([c for cells in texts for c in cells if "." in c])]:
        marks = [mark for mark in proofs if _NUMBER[mark].fullmatch(cell)]
        if len(marks) == 1:
            proofs[marks[0]] += 1
    return max(proofs, key=proofs.__getitem__) if any(proofs.values()) else ".,"


def _clock_seconds(clock: re.Match[str]) -> float:
    first, second, third, fraction, half = clock.groups()
    hours = int(first) % 12 + 12 * (half in "pP") if half else int(first)
    part = float(fraction.replace(",", ".")) if fraction else 0.0
    if fraction and not third:  # A stopwatch: minutes, then seconds.
        return 60 * hours + int(second) + part
    return 3600 * hours + 60 * int(second) + int(third or 0) + part


def _moment(cell: str, dayfirst: bool) -> datetime:
    if re.match(r"\d{4}-\d\d-\d\d|\d{8}$", cell):
        moment = datetime.fromisoformat(cell)
    else:
        from dateutil.parser import parse

        written = _DAY_AND_MONTH.match(cell)
        moment = parse(cell, default=datetime(2000, 1, 1), dayfirst=dayfirst and bool(written))
        # dateutil swaps day and month when the order that it was asked for is impossible.
        if kind_of(cell) != "date" or (written and moment.day != int(written[3 - 2 * dayfirst])):
            raise ValueError(cell)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
