"""From an xlsx workbook to a sheet."""

import io
import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timedelta

import openpyxl
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.styles.numbers import is_timedelta_format

from ...numerics.errors import DataError
from .cells import Lines, Sheet, StoredNumber, check_size, kind_of, plural, spread

# Beside a long table, a sheet with no more rows of numbers than this holds its settings.
SETTINGS_ROWS = 5


def read_workbook(data: bytes, name: str | None) -> Sheet:
    """The cells of the sheet of this name, or of the only one that holds a table."""
    try:
        check_size(size=sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(data)).filelist))
        book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
        # Leave dates as day numbers: openpyxl would round them to milliseconds.
        vars(book)["_date_formats"] = set()
        titles = [page.title for page in book.worksheets]
        if name is not None and name not in titles:
            raise DataError(f"there is no sheet {name!r}; the sheets are {', '.join(titles)}")
        title, rows, blanks = _choose_sheet(book, titles if name is None else [name])
        notes = [f"sheet {title!r}"] * (len(titles) > 1)
        return Sheet(rows, {}, "", notes + (_formula_notes(data, title, blanks) if blanks else []))
    except DataError:
        raise
    except Exception as error:  # Damage shows as any error of zipfile, zlib, XML or openpyxl.
        raise DataError(f"this is not a readable xlsx workbook ({error})") from None


def _choose_sheet(book: openpyxl.Workbook, titles: list[str]) -> tuple[str, Lines, set[str]]:
    """The title of the sheet with the table, its rows, and the addresses of its blank cells."""
    sheets, counts = {}, {}
    for title in titles:
        rows, blanks = {}, set()
        for number, row in enumerate(_rows(book, title), 1):
            if any(cells := [_text(cell, book.epoch) for cell in row]):
                rows[number] = cells
            stored = (cell for cell in row if isinstance(cell, ReadOnlyCell))
            blanks |= {c.coordinate for c in stored if c.value is None and c.data_type == "n"}
        width = max(map(len, rows.values()), default=0)
        sheets[title] = {n: row + [""] * (width - len(row)) for n, row in rows.items()}, blanks
        # A column may hold whole lines of CSV.
        sample = [re.split("[,;]", row[0]) + row for row in spread(list(rows.values()))]
        counts[title] = sum("number" in map(kind_of, row) for row in sample)
        if sum(count > SETTINGS_ROWS for count in counts.values()) > 1:
            break
    least = SETTINGS_ROWS if max(counts.values()) > SETTINGS_ROWS else 1
    if len(rivals := [title for title in counts if counts[title] > least]) > 1:
        raise DataError(
            f"the sheets {rivals[0]!r} and {rivals[1]!r} both hold numbers; choose one with "
            "sheet= (--sheet)"
        )
    title = max(sheets, key=lambda title: (counts[title], len(sheets[title][0])))
    return title, *sheets[title]


def _rows(book: openpyxl.Workbook, title: str) -> Iterator[tuple[ReadOnlyCell, ...]]:
    width = 0
    # Some programs record a wrong extent.
    book[title].reset_dimensions()  # pyright: ignore[reportAttributeAccessIssue]
    for number, row in enumerate(book[title].iter_rows(), 1):
        check_size(number, width := max(width, len(row)))
        yield row  # pyright: ignore[reportReturnType]


def _formula_notes(data: bytes, title: str, blanks: set[str]) -> list[str]:
    """A note on the formulas among the blank cells, which no spreadsheet program has computed."""
    rows = _rows(openpyxl.load_workbook(io.BytesIO(data), read_only=True), title)
    formulas = (cell for row in rows for cell in row if cell.data_type == "f")
    columns = Counter(cell.column_letter for cell in formulas if cell.coordinate in blanks)
    note = (
        f"no stored value for {plural(columns.total(), 'formula')} in column {', '.join(columns)} "
        "(open the workbook in a spreadsheet program and save it)"
    )
    return [note] if columns else []


def _text(cell: ReadOnlyCell, epoch: datetime) -> str:
    value = cell.value
    if isinstance(value, bool) or not isinstance(value, int | float):
        return "" if value is None else str(value).strip()
    if not cell.is_date:
        return StoredNumber(value)
    # A duration of a day or more may be formatted as a date just after the workbook's day 0.
    dated = value > 60 and not is_timedelta_format(cell.number_format)
    days = int(value) if dated else 0
    seconds = abs(value - days) * 86400
    # Spreadsheets keep 15 digits, so a time that close to a whole millisecond is one.
    whole = abs(seconds - round(seconds, 3)) <= 5e-15 * 86400 * abs(value)
    seconds, nanoseconds = divmod(round(round(seconds, 3 if whole else 9) * 1e9), 10**9)
    if dated:
        clock = str(epoch + timedelta(days, seconds))
    else:
        clock = f"{'-' * (value < 0)}{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return clock + f".{nanoseconds:09}".rstrip("0").rstrip(".")
