"""Where the block of numbers lies among a sheet's rows, and what its columns are called."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..numerics.errors import DataError
from .table_cells import SEPARATORS, Sheet, check_size, split
from .table_values import Column, kind_of, spread

if TYPE_CHECKING:
    import pandas as pd

_VALUES = {"number", "date", "clock"}
_UNIT = re.compile(
    r"[(\[].*[)\]]|.*[/%°].*|-|[kmcµun]?(?:s|m|g|l|L|V|A|N|Pa|Hz|mol|M)|K|h|d|sec|min|rad|deg"
    r"|(?:second|minute|hour|day|year|unit|count)s"
)


class Block(NamedTuple):
    """Columns of one length. A column without a name is called ""."""

    columns: list[Column]
    notes: list[str]


def frame_block(frame: "pd.DataFrame") -> Block:
    """The columns of a DataFrame, after any levels of its index that say something."""
    check_size(*frame.shape)
    levels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
    series = [
        (level.name or "", level.to_series())
        for level in levels
        if level.name not in frame.columns and (level.name or level.dtype.kind in "fmM")
    ]
    columns, notes = [], []
    for name, values in [*series, *frame.items()]:
        if values.dtype.kind == "m":
            values = values.dt.total_seconds()
            notes.append(f"{name or 'the index'} in seconds")
        if values.dtype.kind in "fiub":
            cells = values.to_numpy(float, na_value=np.nan)
        else:
            cells = [str(value).strip() for value in values]
        columns.append(Column(str(name), cells, range(len(frame)), "row"))
    return Block(columns, notes)


def sheet_block(sheet: Sheet, names: Sequence[str] | None) -> Block:
    """The columns of a sheet, under `names` if given and else under its header."""
    noun = "line" if sheet.separator else "row"
    lines, rows = list(sheet.rows), list(sheet.rows.values())
    first, last, usual = _extent(rows)
    if first == last:
        raise DataError("no rows of numbers were found")
    above = {line: sheet.rows[line] for line in lines[:first]}
    width = max(map(_filled_width, rows[first:last]))
    header_line, header = _header(sheet, above, lines[first], usual, width)
    # Files that were joined end to end repeat their header.
    body = {lines[i]: rows[i] for i in range(first, last) if rows[i] != header}
    allowed = max(usual, len(names or header))
    for line, row in body.items():
        if len(row) < usual or (len(row) > allowed and any(row[allowed:])):
            raise DataError(
                f"{noun} {line} has {_filled_width(row)} cells where the others have {usual}; "
                "write NaN for a missing value, and quote a cell that holds the separator"
            )
    if names is not None and not width <= len(names) <= max(width, len(rows[first])):
        raise DataError(f"columns= gives {len(names)} names, but the table has {width} columns")
    if names is None and header and not width <= len(header) <= max(width, len(rows[first])):
        raise DataError(
            f"{noun} {header_line} names {len(header)} columns ({', '.join(header)[:80]}), but "
            f"the table has {width}; name them all, in order, with columns= (--columns)"
        )
    titles = list(names or header or [""] * width)
    kept = list(body)
    columns = [
        Column(title, [row[i] if i < len(row) else "" for row in body.values()], kept, noun)
        for i, title in enumerate(titles)
    ]
    skipped = [str(line) for line in [*above, *lines[last:]] if line != header_line]
    listed = ", ".join(skipped[:5]) + ", ..." * (len(skipped) > 5)
    note = f"skipped {noun}{'s' * (len(skipped) > 1)} {listed}"
    return Block(columns, sheet.notes + [note] * bool(skipped))


def _filled_width(row: list[str]) -> int:
    width = len(row)
    while width and not row[width - 1]:
        width -= 1
    return width


def _extent(rows: list[list[str]]) -> tuple[int, int, int]:
    """The first row of data, one past the last, and the usual number of cells."""
    sample = [row for row in spread(rows) if _VALUES & set(map(kind_of, row))]
    if not sample:
        return 0, 0, 0
    # The later rows outvote any export details above the table.
    sample = sample[len(sample) // 3 :]
    usual = Counter(map(_filled_width, sample)).most_common(1)[0][0]
    votes = Counter((i, kind_of(cell)) for row in sample for i, cell in enumerate(row))
    valued = [i for i in range(usual) if sum(votes[i, k] for k in _VALUES) > votes[i, "text"]]

    def kinds(index: int) -> set[str]:
        return {kind_of(rows[index][i]) for i in valued if i < len(rows[index])} - {"missing"}

    def is_heading(index: int) -> bool:
        return kinds(index) == {"text"} and _filled_width(rows[index]) >= usual

    clean = (i for i in range(len(rows)) if len(rows[i]) >= usual and kinds(i) <= _VALUES)
    first = next((i for i in clean if kinds(i)), len(rows))
    heading = next((i for i in reversed(range(first)) if is_heading(i)), None)
    if heading is not None:
        # A flawed first row is still data, and is refused by its line later.
        first = next((i for i in range(heading, first) if kinds(i) & _VALUES), first)
    elif first == len(rows):
        first = 0
    elif rows[first] == ["", *map(str, range(usual - 1))]:
        first += 1  # pandas numbers the columns of an array.
    last = next((i + 1 for i in reversed(range(first, len(rows))) if kinds(i) & _VALUES), first)
    return first, last, usual


def _header(
    sheet: Sheet, above: dict[int, list[str]], start: int, usual: int, width: int
) -> tuple[int, list[str]]:
    """The line that names the columns, and the names. No names if there is none."""
    candidates = {}
    for line in list(above)[-3:]:
        cells = above[line][: _filled_width(above[line])]
        if len(cells) > 1 or usual == 1:
            # A blank over the last columns leaves them unnamed; a short line leaves it unclear.
            candidates[line] = above[line][: max(width, len(cells))]
    named = max((line for line, cells in candidates.items() if len(cells) == width), default=0)
    # Comments are consulted only where no plain header fits, nor stands below them.
    after = start if named else max(above, default=0)
    comments = [line for line, text in sheet.comments.items() if after < line < start and text]
    for line in reversed(comments[-3:]):
        text = re.sub(r"(?i)^(?:columns|fields|variables) ?[:=] *", "", sheet.comments[line])
        splits = [split(text, mark) for mark in (sheet.separator, *SEPARATORS)]
        for cells in [*splits, re.split(r"\s{2,}", text)]:
            if len(cells) == width and "number" not in map(kind_of, cells):
                candidates.setdefault(line, cells)
    if candidates:
        line = max(candidates, key=lambda n: (*_merit(candidates[n], width), n))
        return line, candidates[line]
    words = split(sheet.comments[comments[-1]], " ") if comments else []
    if 1 < len(words) < width and "number" not in map(kind_of, words):
        return comments[-1], words
    return 0, []


def _merit(cells: list[str], width: int) -> tuple[bool, bool, int]:
    """Names beat a title, a row of units under them, and a row of groups over them."""
    filled = [cell for cell in cells if cell]
    names = 2 * sum(bool(_UNIT.fullmatch(cell)) for cell in filled) <= len(filled)
    return len(cells) == width and len(filled) >= width - 1, names, len(set(filled))
