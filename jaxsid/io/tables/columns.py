"""A table's columns, and the numbers that their cells spell."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from ...numerics.errors import DataError
from .cells import BLANKS, NUMBER, PLAIN, QUANTITY, Kind, StoredNumber, kind_of, spread

Entries = Float[np.ndarray, " rows"]
Rows = Int[np.ndarray, " samples"]

_SWITCH = {"true": 1.0, "false": 0.0, "on": 1.0, "off": 0.0, "yes": 1.0, "no": 0.0}
# 12 %, (3.5), $4, <0.1, 2 ± 1: refused by line, since passing them over as text would lose them.
_DECORATED = re.compile(
    r"[-+(<>~$€£ ]{0,3}\d[\d.,]*(?: ?[-)%€*]| ?(?:±|\+/?-) ?[\d.,]+|[-+][\d.]+[ij])?"
)
# What loggers and archives write for a lost value, and instruments for an overload.
_NINES = [float("9" * count + tail) for count in range(3, 8) for tail in ("", ".9", ".99")]
_SENTINELS = [*_NINES, 9.9e37, 9.91e37]


@dataclass(eq=False)
class Column:
    """Cells as text, or as an array where a data frame held numbers."""

    # What stands in the header, if anything, and what options and messages call the column.
    title: str
    name: str
    cells: Sequence[str] | np.ndarray
    # Where each cell stands in the source, as in "line 12".
    lines: Sequence[int]
    noun: str
    # The decimal marks that are possible.
    decimal: str = ".,"
    # In a long table, the rows of this variable.
    own_rows: Bool[np.ndarray, " rows"] | None = None

    def place(self, row: int) -> str:
        """The cell's address, for a message."""
        return f"{self.noun} {self.lines[row]}, column {self.name!r}"

    @cached_property
    def texts(self) -> Sequence[str]:
        """The cells as they would be written."""
        if isinstance(self.cells, np.ndarray):
            return [str(value).removesuffix(".0") for value in self.cells]
        return self.cells

    @cached_property
    def words(self) -> list[str]:
        """The cells of text that are not missing."""
        cells = () if isinstance(self.cells, np.ndarray) else self.cells
        return [cell for cell in cells if cell.lower() not in BLANKS]

    @cached_property
    def unit(self) -> str:
        """The unit that stands after every number, as in 0.5 sec, if one does."""
        first = QUANTITY.fullmatch(self.words[0]) if self.words else None
        return first["unit"] if first and all(w.endswith(first["unit"]) for w in self.words) else ""

    @cached_property
    def kind(self) -> Kind:
        """What most of the filled cells hold. Quantities count as numbers or as text."""
        if isinstance(self.cells, np.ndarray):
            return "missing" if np.isnan(self.cells).all() else "number"
        sample = spread(self.words)
        kinds: dict[str, Kind] = {cell: kind_of(cell) for cell in sample}
        # A few doses, wells such as 1A and 2B, and a note such as "5 ml" are no measurements.
        quantities = [cell for cell in kinds if kinds[cell] == "quantity"]
        measured = len(quantities) > 2 and (self.unit or re.search(r"[ .,]", "".join(quantities)))
        for cell, kind in kinds.items():
            if kind == "quantity":
                kinds[cell] = "number" if measured else "text"
            elif kind == "text" and _DECORATED.fullmatch(cell):
                kinds[cell] = "number"
        # A word that recurs among varied numbers marks a gap, however often it does.
        if 3 * list(kinds.values()).count("number") > 2 * len(kinds):
            return "number"
        choices: list[Kind] = ["missing", "number", "date", "clock", "text"]
        return max(choices, key=[kinds[cell] for cell in sample].count)

    @cached_property
    def values(self) -> Entries:
        """The numbers, with NaN where one is missing. Raises at a cell that is neither."""
        if isinstance(self.cells, np.ndarray):
            return self.cells.astype(float)
        if self.decimal == "." and re.fullmatch(r"[-+.\deE]*", "".join(self.cells), re.ASCII):
            with suppress(ValueError):  # The loop below names the cell.
                return np.array([cell or "nan" for cell in self.cells], float)
        return np.array([self._number(row, cell) for row, cell in enumerate(self.cells)])

    @cached_property
    def numbers(self) -> Entries | None:
        """The values of a sound column of numbers. A flaw matters only if the column is used."""
        with suppress(DataError):
            return self.values if self.kind == "number" else None

    def readings(self, cell: str, marks: str) -> dict[str, str]:
        """The cell as Python would write it, under each decimal mark that makes it a number."""
        cell = cell.replace("．", ".").removesuffix(self.unit).rstrip()
        return {mark: cell.translate(PLAIN[mark]) for mark in marks if NUMBER[mark].fullmatch(cell)}

    def _number(self, row: int, cell: str) -> float:
        if isinstance(cell, StoredNumber):
            return float(cell)
        if cell.lower() in BLANKS:
            return np.nan
        if self.kind == "text" and cell.lower() in _SWITCH:
            return _SWITCH[cell.lower()]
        readings = set(map(float, self.readings(cell, self.decimal).values()))
        if len(readings) > 1:
            raise DataError(
                f"{self.place(row)}: {cell!r} may be {min(readings):g} or {max(readings):g}; "
                "give the decimal mark with decimal= (--decimal . or --decimal ,)"
            )
        if not readings:
            hint = f" with the decimal mark {self.decimal!r}" if kind_of(cell) == "number" else ""
            raise DataError(
                f"{self.place(row)}: {cell[:40]!r} is not a plain number{hint}; correct it, say "
                "that it marks a gap with missing= (--missing), or choose other columns with "
                "names= (--names)"
            )
        return readings.pop()


class Block(NamedTuple):
    """Columns of one length."""

    columns: list[Column]
    notes: list[str]
    # The lines of the source that are no part of the columns.
    skipped: list[int]


def set_decimal_marks(columns: Sequence[Column], separator: str, given: str | None) -> None:
    """Give each column of numbers the decimal mark that the cells prove, if they prove one."""
    numeric = [column for column in columns if column.kind == "number"]
    # Only programs set to a decimal comma write points between thousands, and they use semicolons.
    if separator != ";" and not any("," in "".join(column.words) for column in numeric):
        given = given or "."
    proofs: dict[Column, list[str]] = {column: [] for column in numeric}
    for column in () if given else numeric:
        marked = [c for c in column.words if not (c.isdigit() or isinstance(c, StoredNumber))]
        proofs[column] = ["".join(column.readings(cell, ".,")) for cell in spread(marked)]
    proven = [marks for own in proofs.values() for marks in own if len(marks) == 1]
    usual = given or (max(".,", key=proven.count) if proven else ".,")
    for column, own in proofs.items():
        # A column that was pasted in from elsewhere may have the other mark throughout.
        column.decimal = next((m for m in ".," if own.count(m) > max(2, len(own) / 2)), usual)


def find_column(columns: Sequence[Column], name: str) -> Column:
    """The column of this name, or failing that of this name in other case."""
    wanted = str(name).strip()
    matches = [column for column in columns if column.name == wanted]
    matches = matches or [c for c in columns if c.name.casefold() == wanted.casefold()]
    if len(matches) != 1:
        count, names = "more than one" if matches else "no", [column.name for column in columns]
        raise DataError(f"there is {count} column {name!r}; the columns are {names}")
    return matches[0]


def sentinels(values: Entries) -> list[float]:
    """Values such as -9999 that lie too far from all the others to have been measured."""
    suspect = np.isin(np.abs(values), _SENTINELS)
    rest = values[~suspect & np.isfinite(values)]
    if not suspect.any() or rest.size < 3 or np.ptp(rest) == 0:
        return []
    low, high = rest.min(), rest.max()
    lowest = 0 if low >= 0 else low - 3 * (high - low)
    # A population may well begin at 999.
    suspect[0] &= values[0] < 0
    return [v for v in np.unique(values[suspect]) if not lowest <= v <= high + 10 * (high - low)]


def changes(values: Entries) -> Float[np.ndarray, " steps"]:
    """The steps between known values, without those of length zero."""
    steps = np.diff(values[np.isfinite(values)])
    return steps[steps != 0]


def share(flags: Bool[np.ndarray, " count"]) -> float:
    """The fraction that is true, or 0 of none."""
    return float(flags.mean()) if flags.size else 0.0


def is_even(values: Entries) -> bool:
    """Whether nearly all steps are alike."""
    steps = changes(values)
    if 2 * steps.size < values.size - 1 or steps.size < 2:
        return False
    return share(np.abs(steps / (np.median(steps) or 1) - 1) < 0.04) > 0.9
