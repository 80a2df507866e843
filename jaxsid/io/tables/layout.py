"""Where the block of numbers lies among a sheet's rows, and which line names its columns."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from ...numerics.errors import DataError
from .cells import VALUES, Sheet, filled_width, holds_values, kind_of, spread
from .columns import Block, Column, is_even
from .text import SEPARATORS, read_lines, split
from .times import FEW_ROWS
from .vocabulary import PROSE, SUMMARY, TIME, UNIT, names_time

# Above another heading, no more rows of numbers than this are export details.
DETAILS = 3
# The header is among this many rows, or comments, above the data.
REACH = 8


class _Pattern:
    """What a row of data looks like: its usual number of cells, and which of them hold values."""

    def __init__(self, rows: list[list[str]]) -> None:
        sample = [[*map(kind_of, row[: filled_width(row)])] for row in [*spread(rows), *rows[-3:]]]
        sample = [kinds for kinds in sample if VALUES.intersection(kinds)]
        # The later rows, and those with little text, outvote any export details above the table.
        sample, widths = sample[len(sample) // 3 :], Counter[int]()
        for kinds in sample:
            widths[len(kinds)] += max(10 * (len(kinds) - 2 * kinds.count("text")), 1)
        self.width = max(widths, key=widths.__getitem__, default=0)
        columns = zip(*(kinds for kinds in sample if len(kinds) >= self.width), strict=False)
        votes = [sum((kind in VALUES) - (kind == "text") for kind in kinds) for kinds in columns]
        self.valued = [i for i, vote in enumerate(votes[: self.width]) if vote > 0]

    def kinds(self, row: list[str]) -> set[str]:
        return {kind_of(row[i]) for i in self.valued if i < len(row)} - {"missing"}

    def is_data(self, row: list[str]) -> bool:
        return len(row) >= self.width and set() < self.kinds(row) <= VALUES

    def is_heading(self, row: list[str]) -> bool:
        return self.kinds(row) == {"text"} and filled_width(row) >= self.width

    def is_labelled(self, row: list[str]) -> bool:
        """Whether words stand where the first value should, as in a row of means."""
        cell = row[self.valued[0]] if self.valued[0] < len(row) else row[0]
        if not cell:
            return any(map(SUMMARY.fullmatch, row[: self.valued[0]]))
        # In a full row, words with a digit among them may be a flawed number.
        worded = cell[:1].isalpha() if len(row) < self.width else not re.search(r"\d", cell)
        return worded and kind_of(cell) == "text"

    def is_remark(self, row: list[str]) -> bool:
        """Whether the row holds no sample: a logger's message, or a header once more."""
        labelled = self.is_labelled(row)
        return labelled and (filled_width(row) < self.width or not self.kinds(row) & VALUES)

    def is_footer(self, row: list[str]) -> bool:
        prose = len(self.valued) > 2 and len(row) > 2 and set(map(kind_of, row[1:])) == {"text"}
        return prose or self.is_labelled(row) or not self.kinds(row) & VALUES


def find_block(sheet: Sheet, names: Sequence[str] | None) -> Block:
    """The columns of a sheet, under `names` if given and else under its header."""
    noun, lines, rows = "line" if sheet.separator else "row", [*sheet.rows], [*sheet.rows.values()]
    pattern = _Pattern(rows)
    first, last = _extent(rows, pattern) if pattern.valued else (0, 0)
    if first == last:
        mark = sheet.separator or " "
        seen = [f" ({noun} {n} is {mark.join(sheet.rows[n])[:40]!r})" for n in lines[-1:]]
        raise DataError(
            f"no rows of numbers were found{''.join(seen)}; a table has commas, semicolons, tabs, "
            "bars or spaces between its cells"
        )
    body = {lines[i]: rows[i] for i in range(first, last) if not pattern.is_remark(rows[i])}
    width = max(map(filled_width, body.values()), default=0)
    header_line, header = _find_header(sheet, lines[first], width)
    if not header and _numbers_columns(rows[first : first + 3]):
        header_line, header = lines[first], body.pop(lines[first])
    # Files that were joined end to end repeat their header.
    body = {line: row for line, row in body.items() if row != header}
    index = [row[0] for row in body.values()] if len(header) == width - 1 else None
    if index and any(index == _counting(start, len(index)) for start in (0, 1)):
        header = ["", *header]  # R and pandas leave the row numbers without a name.
    least, most = pattern.width, max(pattern.width, len(names or header))
    if sheet.separator == " ":
        # Between spaces, a short row does not show which of its cells is absent.
        least += any(holds_values(row[least:]) for row in body.values() if len(row) <= most)
    for line, row in body.items():
        if len(row) < least or any(row[most:]):
            raise DataError(
                f"{noun} {line} has {filled_width(row)} cells where others have {least}; "
                "write NaN for a missing value, and quote a cell that holds the separator"
            )
    if names is not None and not width <= len(names) <= max(width, len(rows[first]), len(header)):
        raise DataError(f"columns= gives {len(names)} names, but the table has {width} columns")
    # Only a separator shows that the columns past the data's end are empty.
    fits = len(header) == width or (len(header) > width and sheet.separator != " ")
    if names is None and header and not fits:
        advice = "name them all, in order, with columns= (--columns)"
        if sheet.separator == "," and width == 2 * len(header) and "." not in "".join(rows[first]):
            advice = f"if the comma is the decimal mark too, save with semicolons; else {advice}"
        raise DataError(
            f"{noun} {header_line} names {len(header)} columns ({', '.join(header)[:80]}), but "
            f"the table has {width}; {advice}"
        )
    columns, kept = [], list(body)
    for i, title in enumerate(names or header or [""] * width):
        cells = [row[i] if i < len(row) else "" for row in body.values()]
        columns.append(Column(title, title or f"column {i + 1}", cells, kept, noun))
    # A comment below the header may be a row that was struck out.
    others = {*lines, *(line for line in sheet.comments if line > header_line)}
    return Block(columns, sheet.notes, sorted(others - {header_line, *body}))


def unwrapped(sheet: Sheet) -> Sheet:
    """The table inside a single column, where a spreadsheet left it for want of a separator."""
    rows = list(sheet.rows.values())
    if not rows or any(len(row) > 1 for row in rows) or kind_of(rows[-1][0]) != "text":
        return sheet
    inner = read_lines([sheet.rows.get(n + 1, [""])[0] + "\n" for n in range(max(sheet.rows))])
    return inner._replace(comments=sheet.comments | inner.comments, notes=sheet.notes + inner.notes)


def upright(sheet: Sheet) -> Sheet:
    """The sheet turned on its side, if time runs along its rows."""
    width = max(map(filled_width, sheet.rows.values()), default=0)
    if width <= 2 * len(sheet.rows):
        return sheet
    rows = [row + [""] * (width - len(row)) for row in sheet.rows.values() if filled_width(row) > 2]
    heads = [row[0] for row in rows]
    if len(rows) < 2 or kind_of(rows[0][2]) == "text":
        return sheet
    named = set(map(kind_of, heads)) == {"text"} and any(map(names_time, heads))
    if not (named or (_runs_evenly(rows[0][:width]) and not _runs_evenly(heads))):
        return sheet
    short = len(sheet.rows) + len(sheet.comments) - len(rows)
    note = "rows read as columns" + f", but for {short} without samples" * bool(short)
    turned = {i + 1: [row[i] for row in rows] for i in range(width)}
    return Sheet(turned, {}, "", [*sheet.notes, note])


def _runs_evenly(cells: list[str]) -> bool:
    numbers = [cell for cell in cells if re.fullmatch(r"[-+]?\d+\.?\d*(?:[eE][-+]?\d+)?", cell)]
    return len(numbers) >= FEW_ROWS and is_even(np.array(numbers, float))


def _extent(rows: list[list[str]], pattern: _Pattern) -> tuple[int, int]:
    """The first row of data, and one past the last."""
    clean = (i for i, row in enumerate(rows) if pattern.is_data(row))
    early = list(itertools.islice(clean, DETAILS + 1))
    first = early[0] if early else len(rows)
    for before, after in itertools.pairwise(early):
        between = (row for row in rows[before + 1 : after] if pattern.is_heading(row))
        if any(len(set(row)) == len(row) and row not in rows[:before] for row in between):
            first = after
    heading = next((i for i in reversed(range(first)) if pattern.is_heading(rows[i])), None)
    if heading is not None:
        # A flawed first row is still data, and is refused by its line later.
        flawed = (i for i in range(heading, first) if pattern.kinds(rows[i]) & VALUES)
        first = next((i for i in flawed if not UNIT.fullmatch(rows[i][pattern.valued[0]])), first)
    elif not early:
        first = 0
    # A logger that lost power leaves its last line short, and perhaps its last number too.
    last = len(rows) - (len(rows) > first + DETAILS and len(rows[-1]) < pattern.width)
    while last > first and pattern.is_footer(rows[last - 1]):
        last -= 1
    return first, last


def _numbers_columns(rows: list[list[str]]) -> bool:
    """Whether the first row is the 0, 1, 2 that pandas writes over the columns of an array."""
    head, *others = rows
    if head[:1] == [""]:
        return len(head) > 1 and head[1:] == _counting(0, len(head) - 1)
    # As a sample, it would be at time 0, and a step before the next.
    times = [float(row[0]) for row in others if re.fullmatch(r"-?\d+\.\d+", row[0])]
    apart = len(times) == 2 and not 0 < times[0] <= 10 * (times[1] - times[0])
    return apart and head == _counting(0, len(head))


def _counting(start: int, count: int) -> list[str]:
    return [str(start + i) for i in range(count)]


def _find_header(sheet: Sheet, start: int, width: int) -> tuple[int, list[str]]:
    """The line above `start` that names the columns, and its names. No names if there is none."""
    above = [line for line in sheet.rows if line < start]
    candidates, plain = {}, False
    for line in above[-REACH:]:
        row = sheet.rows[line]
        if filled_width(row) == 1 < width and (cells := _as_names(row[0], width)):
            candidates[line] = cells
            continue
        if sheet.separator == " " and len(row) == width + 1:
            candidates[line] = _as_names(" ".join(row), width) or row
        elif (filled_width(row) > 1 or width == 1) and set(map(kind_of, row)) != {"number"}:
            # A blank over the last columns leaves them unnamed; a short line leaves it unclear.
            candidates[line] = row[: max(width, filled_width(row))]
        plain |= len(candidates.get(line, ())) == width
    # Comments are consulted only where no plain header fits, nor stands below them.
    after = start if plain else max(above, default=0)
    comments = [line for line, text in sheet.comments.items() if after < line < start and text]
    for line in comments[-REACH:]:
        text = re.sub(r"(?i)^(?:columns|fields|variables) ?[:=] *", "", sheet.comments[line])
        if cells := _as_names(text, width):
            candidates[line] = cells

    def merit(line: int) -> tuple[int, ...]:
        joined = all(n in sheet.rows or n in sheet.comments for n in range(line, max(candidates)))
        return *_header_merit(candidates[line], width), joined, line

    if candidates:
        line = max(candidates, key=merit if max(map(len, candidates.values())) >= width else None)
        return line, candidates[line]
    words = split(sheet.comments[comments[-1]], " ") if comments else []
    partial = 1 < len(words) < width and "number" not in map(kind_of, words)
    return (comments[-1], words) if partial and not PROSE.search(" ".join(words)) else (0, [])


def _as_names(text: str, width: int) -> list[str]:
    """The text as `width` names, under whichever separator gives that many."""
    splits = [split(text, mark) for mark in SEPARATORS if mark != " " and mark in text]
    splits.append(re.split(r"\s{2,}", text))
    words = split(text, " ")
    if any(map(names_time, words)) or not PROSE.search(text):
        # A date and its time of day are one cell.
        splits += [words, split(re.sub(r"(?i)\b(date)\s+(time)\b", r'"\1 \2"', text), " ")]
    fitting = (cells for cells in splits if len(cells) == width)
    return next((cells for cells in fitting if "number" not in map(kind_of, cells)), [])


def _header_merit(cells: list[str], width: int) -> tuple[bool, ...]:
    """Names beat a title, export details, units under them, and groups over them."""
    filled = [cell for cell in cells if cell]
    times = list(filter(names_time, filled))
    return (
        len(cells) >= width and len(filled) >= width - 1,
        not {"date", "clock"}.intersection(map(kind_of, filled)),
        bool(times) and len(set(filled)) > len(filled) - len(times),
        len(set(filled)) == len(filled),
        "number" not in map(kind_of, filled),
        len(cells) == width,
        not PROSE.search(" ".join(filled)),
        2 * sum(bool(UNIT.fullmatch(cell)) for cell in filled) <= len(filled),
        not all(map(UNIT.fullmatch, times)),
        any(map(TIME.fullmatch, times)),
    )
