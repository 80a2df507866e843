"""From a text file or a workbook to rows of cells, within the limits of size."""

import csv
import io
import itertools
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ..numerics.errors import DataError
from .table_values import kind_of, spread

MAX_BYTES = 200 * 2**20
MAX_CELLS = 10_000_000
MAX_COLUMNS = 1000
MAX_LINE = 100_000

# In order of preference. A space stands for any run of white space.
SEPARATORS = ("\t", ";", ",", "|", " ")
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_COMMENT = re.compile(r"\s*(?:#(?![A-Z/0]+[!?]|N/A)|%|//|```)[#%\s]*")
# Quoted text, a date with its time of day, or a word with any unit in brackets after it.
_WORD = re.compile(
    r'"([^"]*)"|(\d+[-/.]\d+[-/.]\d+ \d+:\S+|[^\W\d]\S* [(\[][^)\]]{0,40}[)\]](?!\S)|[^ \t]+)'
)


class Sheet(NamedTuple):
    """The rows that hold anything, and the comments, by their line in the source."""

    rows: dict[int, list[str]]
    comments: dict[int, str]
    # Empty for a workbook.
    separator: str
    notes: list[str]


def check_size(rows: int, columns: int) -> None:
    """Refuse a table past the limits."""
    if columns > MAX_COLUMNS:
        raise DataError(
            f"the table has over {MAX_COLUMNS:,} columns; it needs a row for each time and a "
            "column for each variable"
        )
    if rows * columns > MAX_CELLS:
        raise DataError(f"the table has over {MAX_CELLS:,} cells; thin it out, or pass arrays")


def split(line: str, separator: str) -> list[str]:
    """The cells of one line."""
    if separator == " ":
        return [quoted or word for quoted, word in _WORD.findall(line)]
    return next(_split_lines([line], separator), (0, []))[1]


def read_sheet(path: Path, encoding: str | None, sheet: str | None) -> Sheet:
    """The cells of the file at `path`."""
    try:
        with path.open("rb") as file:
            _check_bytes(path.stat().st_size)
            data = file.read(path.stat().st_size or MAX_BYTES + 1)  # A pipe has no size.
    except OSError as error:
        raise DataError(f"cannot be read: {error.strerror}") from None
    _check_bytes(len(data))
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        return _read_workbook(data, sheet)
    return _read_text(data, encoding)


def _check_bytes(size: int) -> None:
    if size > MAX_BYTES:
        raise DataError(f"the file is over {MAX_BYTES >> 20} MiB; thin it out, or pass arrays")


def _read_text(data: bytes, encoding: str | None) -> Sheet:
    import chardet

    # Among all code pages, a few accented letters in a sea of digits are guessed wrongly.
    codec = encoding or chardet.detect(data, include_encodings=_ENCODINGS)["encoding"]
    if codec is None:
        raise DataError("this is not a text file; save the table as CSV or xlsx")
    try:
        text = data.decode(codec, errors="replace").removeprefix("\ufeff")
    except LookupError:
        raise DataError(f"unknown encoding {codec!r}") from None
    check_size(max(text.count("\n"), text.count("\r")), 1)
    lines = list(io.StringIO(text, newline=None))
    if max(map(len, lines), default=0) > MAX_LINE:
        raise DataError(f"a line is over {MAX_LINE:,} characters; a table has a row for each time")
    comments = {}
    for index, line in enumerate(lines):
        if mark := _COMMENT.match(line):
            comments[index + 1], lines[index] = line.strip(), "\n"
            if line[mark.end() : mark.end() + 1] not in (",", ";"):  # Else "#" names a column.
                comments[index + 1] = line[mark.end() :].strip()
    filled = [line.rstrip("\n") for line in lines if not line.isspace()]
    sample = spread(filled, 60)
    check_size(len(filled), max((min(_widths(line)) for line in sample), default=0))
    separator = _choose_separator(sample)
    rows = {}
    for number, cells in _split_lines(lines, separator):
        if any(cells):
            rows[number] = cells
            check_size(len(rows), len(cells))
    if separator == " " and rows:
        width = len(rows[max(rows)])
        for number in itertools.islice(rows, 100):
            # Aligned names may hold single spaces.
            spaced = re.split(r"\s{2,}", lines[number - 1].strip())
            if len(spaced) == width < len(rows[number]) and set(map(kind_of, spaced)) == {"text"}:
                rows[number] = spaced
    notes = [f"encoding {codec}"] if not text.isascii() and "1252" in codec else []
    return Sheet(rows, comments, separator, notes)


def _widths(line: str) -> list[int]:
    return [line.count(mark) for mark in SEPARATORS[:-1] if mark in line] or [len(line.split())]


def _split_lines(lines: list[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    if separator == " ":
        yield from enumerate((split(line.rstrip(), " ") for line in lines), 1)
        return
    reader, start = csv.reader(lines, delimiter=separator, skipinitialspace=True), 1
    try:
        for cells in reader:
            if (
                reader.line_num > start
                and "".join(lines[start - 1 : reader.line_num]).count('"') % 2
            ):
                raise csv.Error
            yield start, [cell.strip() for cell in cells]
            start = reader.line_num + 1
    except csv.Error:
        raise DataError(f"line {start}: a quotation mark is never closed") from None


def _choose_separator(lines: Sequence[str]) -> str:
    """The separator that frees values on most lines and leaves the fewest run together."""
    merits = {}
    for separator in SEPARATORS:
        rows = [split(line, separator) for line in lines]
        kinds = [[kind_of(cell) for cell in row] for row in rows]
        valued = [len(row) for row in kinds if set(row) - {"text", "missing"}]
        garbled = sum(
            kind == "text" and not re.search(r"[^\W\deE]", cell)
            for row, row_kinds in zip(rows, kinds, strict=True)
            if "number" in row_kinds or len(row) == 1
            for cell, kind in zip(row, row_kinds, strict=True)
        )
        width = max(set(valued), key=valued.count, default=0)
        headed = any(len(row) == width and "number" not in row for row in kinds)
        # Under "t,x", the line 1,5 is two numbers; under "x" it is one.
        merits[separator] = (len(valued), -garbled, headed and width > 1, headed, width > 1)
    most = max(merit[0] for merit in merits.values())
    usable = [separator for separator in SEPARATORS if 2 * merits[separator][0] > most]
    return max(usable, key=lambda separator: merits[separator][1:], default=",")


def _read_workbook(data: bytes, name: str | None) -> Sheet:
    import openpyxl

    try:
        _check_bytes(sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(data)).infolist()))
        book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
        pages = {page.title: page for page in book.worksheets}
        if name is not None and name not in pages:
            raise DataError(f"there is no sheet {name!r}; the sheets are {', '.join(pages)}")
        found = {}
        for title in pages if name is None else [name]:
            pages[title].reset_dimensions()  # pyright: ignore[reportAttributeAccessIssue]
            rows = _read_page(pages[title].iter_rows(values_only=True))
            if sum("number" in map(kind_of, row) for row in spread(list(rows.values()))) > 1:
                found[title] = rows
            if len(found) > 1:
                raise DataError(
                    f"the sheets {' and '.join(map(repr, found))} both hold numbers; choose one "
                    "with sheet= (--sheet)"
                )
    except DataError:
        raise
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError, OSError) as error:
        raise DataError(f"this is not a readable xlsx workbook ({error})") from None
    title, rows = found.popitem() if found else ("", {})
    return Sheet(rows, {}, "", [f"sheet {title!r}"] if len(pages) > 1 else [])


def _read_page(values: Iterable[tuple]) -> dict[int, list[str]]:
    rows, width = {}, 0
    for number, row in enumerate(values, 1):
        width = max(width, len(row))
        check_size(number, width)
        if any(cells := ["" if value is None else str(value).strip() for value in row]):
            rows[number] = cells
    return {number: cells + [""] * (width - len(cells)) for number, cells in rows.items()}
