"""From delimited or aligned text to a sheet."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from ...numerics.errors import DataError
from .cells import VALUES, Lines, Sheet, check_size, holds_values, kind_of, plural, spread

MAX_LINE = 100_000
# In order of preference. A space stands for any run of white space.
SEPARATORS = ("\t", ";", ",", "|", " ")

_COMMENT = re.compile(r"\s*(?:#(?![A-Z/0]+[!?]|N/A|NV)|%|//|```|!|;(?=[^;]*$)(?= ))[#%\s]*")
_SPACED = re.compile(r"\s*[#%/!;]+ +\D")
_REMARK = re.compile(r"(?<=\d)[ \t]+# [^,;\t\"\n]*$")
_RULE = re.compile(r"(?=.*[-=_]{3})[-+=_|: ]*\n?")
# Between spaces, a date with its time of day is one cell, as is a name with its unit in brackets.
_PHRASE = re.compile(
    r"(?<!\S)(?:\d+[-/.]\d+[-/.]\d+ \d+:\S+|[^\W\d]\S* [(\[][^)\]]{0,40}[)\]])(?!\S)"
)
# The quotes of Python and MATLAB, and those that keep a spreadsheet from converting a cell.
_QUOTED = re.compile(r"^(?:'(.*)'|=\"(.*)\")$")


def read_text(data: bytes, encoding: str | None) -> Sheet:
    """The cells of a text file."""
    import ftfy

    try:
        text, guess = (data.decode(encoding, "replace"), "") if encoding else ftfy.guess_bytes(data)
    except (LookupError, UnicodeError) as error:
        raise DataError(f"{error}; check the encoding= (--encoding)") from None
    if "\0" in text and re.search("[\x01-\x08]", text):
        raise DataError(
            "this is neither text nor an xlsx workbook; save the table as one of them or, if it "
            "is text, give its encoding= (--encoding)"
        )
    # NUL pads the files of loggers that lost power, and the Latin letters of unmarked UTF-16.
    text = text.replace("\0", "").replace("\ufeff", "")
    check_size(max(text.count("\n"), text.count("\r")))
    sheet = read_lines(list(io.StringIO(text, newline=None)))
    if guess and "utf" not in guess:
        sheet.notes.append(f"encoding {guess.removeprefix('sloppy-')} (see --encoding)")
    return sheet


def read_lines(lines: list[str]) -> Sheet:
    """The cells of lines, under the separator that suits them best."""
    if max(map(len, lines), default=0) > MAX_LINE:
        raise DataError(f"a line is over {MAX_LINE:,} characters; a table has a row for each time")
    filled = [line for line in lines if not (line.isspace() or _SPACED.match(line))]
    separator = _choose_separator([*spread(filled, 60), *filled[-10:]])
    check_size(len(filled), min((len(split(line, separator)) for line in filled[-10:]), default=0))
    rows, comments, quoted = _parse(lines, separator)
    labelled = _labelled_rows(rows, comments, separator)
    rows = dict(sorted((rows | labelled).items()))
    if separator == " ":
        rows |= _aligned_rows(rows, lines)
    # A stray pair of quotation marks would swallow the rows between them.
    notes = [f"{plural(len(quoted), 'line')} inside quotes, from line {n}" for n in quoted[:1]]
    if labels := [row[0] for row in labelled.values()]:
        notes.append(f"{plural(len(labels), 'row')} with a label such as {labels[0]}")
    comments = {n: _comment_text(line) for n, line in comments.items() if n not in rows}
    return Sheet(rows, comments, separator, notes)


def split(line: str, separator: str) -> list[str]:
    """The cells of one line."""
    return next(_reader([line.replace("\n", " ")], separator), [])


def _reader(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
        lines = (line if '"' in line else _PHRASE.sub(r'"\g<0>"', line) for line in lines)
    for cells in csv.reader(lines, delimiter=separator, skipinitialspace=True):
        cells = [cell.strip() for cell in cells]
        yield [_QUOTED.sub(r"\1\2", c) if c.startswith(("'", "=")) else c for c in cells]


def _parse(lines: list[str], separator: str) -> tuple[Lines, dict[int, str], list[int]]:
    """The rows by their first line, the comments, and the lines that continue a quoted cell."""
    rows, comments, quoted, current = {}, {}, [], []

    def feed() -> Iterator[str]:
        for number, line in enumerate(lines, 1):
            # The reader takes all lines of a row, so comments are sought only between rows.
            if not current and _COMMENT.match(line):
                comments[number] = line.strip()
            elif current or not _RULE.fullmatch(line):
                current.append(number)
                yield _REMARK.sub("", line) if "#" in line else line
        if current:
            raise csv.Error  # Only an open quotation mark makes the reader ask past the end.

    try:
        for cells in _reader(feed(), separator):
            if any(cells):
                rows[current[0]] = cells
                check_size(len(rows), len(cells))
            quoted += current[1:]
            current.clear()
    except csv.Error:
        raise DataError(f"line {current[0]}: a quotation mark is never closed") from None
    return rows, comments, quoted


def _comment_text(line: str) -> str:
    text = _COMMENT.sub("", line, 1)
    return line if text.startswith((",", ";")) else text  # There, "#" names a column.


def _labelled_rows(rows: Lines, comments: dict[int, str], separator: str) -> Lines:
    """The comments that are rows with a label such as #1, and not rows that were struck out."""
    data = [row for row in spread(list(rows.values())) if holds_values(row[1:])]
    if 2 * sum(kind_of(row[0]) in VALUES for row in data) > len(data):
        return {}
    plain, least = {"", *(row[0] for row in rows.values())}, min(map(len, data), default=0)
    marked = {number: split(line, separator) for number, line in comments.items()}
    marked = {n: row for n, row in marked.items() if len(row) >= least and holds_values(row[1:])}
    counts = Counter(row[0] for row in marked.values())

    def is_label(cell: str) -> bool:
        text, recurs = _comment_text(cell), counts[cell] > 1 and not _SPACED.match(cell)
        return text not in plain and (text[0].isdigit() or not data or recurs)

    return {number: row for number, row in marked.items() if is_label(row[0])}


def _choose_separator(lines: list[str]) -> str:
    """The separator that frees values on most lines and leaves the fewest run together."""
    counts, merits = {}, {}
    for separator in SEPARATORS:
        widths, headings, garbled = [], set(), 0
        for row in (split(line, separator) for line in lines):
            kinds = list(map(kind_of, row))
            values = sum(kind in VALUES for kind in kinds)
            # Prose, which any space splits, also holds a number now and then.
            widths += [len(row)] * (values > (separator == " " and kinds.count("text") > 1))
            if "number" not in kinds:
                # A tab may also end the name of a last column that stayed empty.
                headings |= {len(row), len(row) - (separator == "\t")}
            if values or len(row) == 1:
                texts = (cell for cell, kind in zip(row, kinds, strict=True) if kind == "text")
                garbled += sum(not re.search(r"[^\W\deE]|#", cell) for cell in texts)
        width = max(widths, key=widths.count, default=-1)
        # Under "t,x", the line 1,5 is two numbers; under "x" it is one.
        counts[separator], merits[separator] = len(widths), (-garbled, width in headings, width > 1)
    usable = [separator for separator in SEPARATORS if 2 * counts[separator] > max(counts.values())]
    return max(usable, key=merits.__getitem__, default=",")


def _aligned_rows(rows: Lines, lines: list[str]) -> Lines:
    """Where columns are padded to line up: names that hold a space, and rows with a blank."""
    data = [n for n, row in rows.items() if kind_of(row[0]) != "text"]
    width = max((len(rows[n]) for n in spread(data)), default=0)
    found = {}
    for n in (n for n, row in rows.items() if len(row) > width):
        names = re.split(r"\s{2,}", lines[n - 1].strip())
        if len(names) == width and set(map(kind_of, names)) == {"text"}:
            found[n] = names
    if any(len(rows[n]) < width and "  " in lines[n - 1] for n in data):
        import pandas as pd

        text = io.StringIO("".join(lines[n - 1] for n in data))
        table = pd.read_fwf(text, header=None, dtype=str, na_filter=False, infer_nrows=len(data))
        for n, cells in zip(data, table.to_numpy().tolist(), strict=False):
            if len(cells) == width and list(filter(None, cells)) == rows[n]:
                found[n] = cells
    return found
