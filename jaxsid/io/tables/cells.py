"""A sheet's cells, and what each spells: a number, a date, a clock reading, or no value."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeVar

from ...numerics.errors import DataError

MAX_BYTES = 200 * 2**20
MAX_CELLS = 10_000_000
MAX_COLUMNS = 1000

Item = TypeVar("Item")
# The cells of each row, by its line in the source.
Lines = dict[int, list[str]]
# A quantity is a number with its unit.
Kind = Literal["missing", "number", "quantity", "date", "clock", "text"]
VALUES = frozenset({"number", "quantity", "date", "clock"})

BLANKS = frozenset(
    {"", "?", "*", ".", "..", "...", "-", "--", "---", "----", "–", "—"}
    | {"na", "n/a", "n.a.", "n.a", "nd", "n/d", "n.d.", "n.d", "k.a.", "missing", "not measured"}
    | {"nan", "-nan", "nat", "<na>", "null", "none", "nil", "no data", "\\n", "missing[]"}
    # The NaN of Microsoft's C library, and the errors of spreadsheets.
    | {"nan(ind)", "-nan(ind)", "1.#qnan", "-1.#qnan", "1.#ind", "-1.#ind"}
    | {"#n/a", "#nv", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!"}
)
# By decimal mark: what may stand between thousands, a number, and its spelling in Python.
_THOUSANDS = {".": ", '’\u00a0\u202f\u2009", ",": ". '’\u00a0\u202f\u2009"}
NUMBER = {
    mark: re.compile(
        rf"[-+−]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{groups}]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:[ed][-+−]?\d+)?|[-+−]?inf(?:inity)?",
        re.IGNORECASE,
    )
    for mark, groups in _THOUSANDS.items()
}
PLAIN = {
    mark: str.maketrans({**dict.fromkeys(groups), mark: ".", "−": "-", "d": "e", "D": "e"})
    for mark, groups in _THOUSANDS.items()
}
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
QUANTITY = re.compile(
    rf"[-+−]?\d+(?:[.,]\d+)?(?:[eE][-+]?\d+)? ?(?!(?i:{_MONTH})$)"
    r"(?P<unit>(?:°|[^\W\d_])[^\W\d_]{0,6}(?:/[^\W\d_]{1,4})?[²³]?)"
)
CLOCK = re.compile(
    r"(?:(?P<days>-?\d+)(?: days?,? \+?|\.(?=\d\d:\d\d:)))?(?P<minus>-)?"
    r"(?P<first>\d+):(?P<second>\d\d)(?::(?P<third>\d\d))?"
    r"(?P<fraction>[.,]\d+|:\d{3})?(?:\s?(?P<half>[ap])m)?",
    re.IGNORECASE,
)
# The time of day within a date. After an offset, a zone's name adds nothing.
TIME_OF_DAY = re.compile(
    r",?[\sT]+(?P<time>\d\d?:\d\d(?::\d\d)?)(?:(?<=:\d\d:\d\d)(?P<fraction>[.,]\d+|:\d{3}))?"
    r"(?P<half>\s?[AaPp][Mm]\b)? ?(?P<zone>[A-Za-z]{1,5}(?:/\w+)?)?"
    r"(?: ?(?P<offset>[-+]\d[\d:]*)(?: ?[(\[].*[)\]]| [A-Z]+)?)?"
)
CALENDAR_DAY = re.compile(
    r"\d{4}[-/]\d\d|\d\d?/\d{4}|\d{8}T\d{4}(?:\d\d)?(?:Z|[-+]\d{4})?"
    r"|\d{4}([/.-])\d\d?\1\d\d?|\d\d?([/.-])\d\d?\2(?:\d\d){1,2}"
    rf"|(?:[a-z]+,? )?(?:\d\d?[ .-]+{_MONTH}[ ,.-]+(?:\d\d){{1,2}}"
    rf"|{_MONTH}[ .-]+(?:\d\d?,? +)?\d{{4}})",
    re.IGNORECASE,
)


class StoredNumber(str):
    """A number that a workbook stored as one, so that no decimal mark is in doubt."""


class Sheet(NamedTuple):
    """The rows that hold anything, and the comments, by their line in the source."""

    rows: Lines
    comments: dict[int, str]
    # Empty for a workbook.
    separator: str
    notes: list[str]


def kind_of(cell: str) -> Kind:
    """What the cell's text looks like."""
    if cell.lower() in BLANKS:
        return "missing"
    if NUMBER["."].fullmatch(cell) or NUMBER[","].fullmatch(cell):
        return "number"
    if CLOCK.fullmatch(cell):
        return "clock"
    if QUANTITY.fullmatch(cell):
        return "quantity"
    return "date" if CALENDAR_DAY.fullmatch(TIME_OF_DAY.sub(" ", cell, 1).rstrip()) else "text"


def holds_values(cells: Sequence[str]) -> bool:
    """Whether any cell is a number, a date or a clock reading."""
    return any(kind_of(cell) in VALUES for cell in cells)


def filled_width(row: Sequence[str]) -> int:
    """The number of cells, without the empty ones at the end."""
    return next((width for width in range(len(row), 0, -1) if row[width - 1]), 0)


def spread(items: Sequence[Item], count: int = 200) -> Sequence[Item]:
    """About `count` of the items, from first to last."""
    return items[:: max(1, len(items) // count) | 1]


def plural(count: int, noun: str) -> str:
    """As in "1 row" and "2,500 rows"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def check_size(rows: int = 0, columns: int = 1, size: int = 0) -> None:
    """Refuse a table past the limits, or a file of too great a `size` in bytes."""
    if size > MAX_BYTES:
        raise DataError(f"the file is over {MAX_BYTES >> 20} MiB; thin it out, or pass arrays")
    if columns > MAX_COLUMNS:
        raise DataError(
            f"the table has over {MAX_COLUMNS:,} columns; it needs a row for each time and a "
            "column for each variable"
        )
    if rows * columns > MAX_CELLS:
        raise DataError(f"the table has over {MAX_CELLS:,} cells; thin it out, or pass arrays")
