"""`read_table`: from a file or a data frame to runs of named states."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...data.experiment import HostTrajectory
from ...numerics.errors import DataError
from ..frames import as_frame, frame_columns, index_columns
from .cells import MAX_BYTES, NUMBER, PLAIN, Sheet, check_size, plural
from .columns import Block, Column, Entries, set_decimal_marks
from .dates import Calendar
from .layout import find_block, unwrapped, upright
from .options import ReadOptions, as_list
from .roles import Roles, assign_roles, widened
from .runs import channel, gather_runs
from .text import read_text

# How every zip archive, and so every workbook, begins.
_ZIP = b"PK\x03\x04"


@dataclass(frozen=True)
class Records:
    """Runs of named columns, with NaN where a value is missing."""

    names: tuple[str, ...]
    runs: Sequence[HostTrajectory]
    time: str
    # What was read as what: a line for each table.
    notes: tuple[str, ...]
    # Of the last table, if the times were dates.
    calendar: Calendar | None = None
    newest_first: bool = False
    # The number of rows that gave no sample.
    skipped: int = 0
    # What the table calls each run; empty where it does not.
    labels: tuple[str, ...] = ()

    def column(self, name: str) -> list[Entries]:
        """The values of one column in each run."""
        return [run.xs[:, self.names.index(name)] for run in self.runs]

    @property
    def unit(self) -> str | None:
        """Where the times were dates, the unit in which they are counted."""
        return self.calendar.unit if self.calendar else None


def read_table(source: object, **keywords: object) -> Records:
    """Read the path of text or of an xlsx workbook, or a data frame, under `ReadOptions`."""
    options = ReadOptions(**keywords)  # pyright: ignore[reportArgumentType]
    if not isinstance(source, str | os.PathLike):
        return _table(_frame_block(as_frame(source), options), "", options)
    notes = []
    try:
        sheet = upright(unwrapped(_read_sheet(Path(source).expanduser(), options)))
        notes = sheet.notes  # They may be the cause of what goes wrong next.
        return _table(find_block(sheet, options.columns), sheet.separator, options)
    except DataError as error:
        raise DataError("; ".join([f"{source}: {error}", *notes])) from None


def _read_sheet(path: Path, options: ReadOptions) -> Sheet:
    try:
        with path.open("rb") as file:
            check_size(size=path.stat().st_size)
            data = file.read(path.stat().st_size or MAX_BYTES + 1)  # A pipe has no size.
    except OSError as error:
        raise DataError(f"cannot be read: {error.strerror}") from None
    check_size(size=len(data))
    if not data.startswith(_ZIP):
        return read_text(data, options.encoding)
    from .workbook import read_workbook

    return read_workbook(data, options.sheet)


def _frame_block(frame: object, options: ReadOptions) -> Block:
    """The columns of a data frame, after any levels of its index that say something."""
    named = frame_columns(frame)
    titles = [str(name) for name in options.columns or (name for name, _ in named)]
    if len(titles) != (width := len(named)):
        raise DataError(f"columns= gives {len(titles)} names, but the table has {width} columns")
    if not named or not len(named[0][1]):
        raise DataError("the table is empty")
    check_size(len(named[0][1]), width)
    # The 0, 1, 2 over the columns of an array are no names, unless they are used as such.
    mentioned = {*options.measured, *as_list(options.run), str(options.time)}
    if titles == list(map(str, range(len(titles)))) and mentioned.isdisjoint(titles):
        titles = [""] * len(titles)
    named = [*index_columns(frame), *zip(titles, (values for _, values in named), strict=True)]
    columns, notes = [], []
    for place, (title, cells) in enumerate(named, 1):
        if cells.dtype.kind == "m":
            cells = cells / np.timedelta64(1, "s")
            notes.append(f"{title or 'the index'} in seconds")
        elif cells.dtype.kind == "c":
            cells = [f"{value.real:f}{value.imag:+f}j" for value in cells]
        elif cells.dtype.kind not in "fiu":
            cells = ["" if value is None else str(value).strip() for value in cells]
        columns.append(Column(title, title or f"column {place}", cells, range(len(cells)), "row"))
    return Block(columns, notes, [])


def _table(block: Block, separator: str, options: ReadOptions) -> Records:
    marks = as_list(options.missing)
    gap_numbers = [float(m.translate(PLAIN["."])) for m in marks if NUMBER["."].fullmatch(m)]
    if gap_words := [mark for mark in marks if not NUMBER["."].fullmatch(mark)]:
        for column in block.columns:
            if not isinstance(column.cells, np.ndarray):
                column.cells = ["" if cell in gap_words else cell for cell in column.cells]
    set_decimal_marks(block.columns, separator, options.decimal)
    columns, notes, skipped = widened(block, [*options.measured, *as_list(options.run)])
    roles = assign_roles(columns, options)
    signals = [channel(state, columns, roles.times, gap_numbers) for state in roles.states]
    others = [column for column in columns if column not in roles.timing]
    runs, unused, newest_first, remarks = gather_runs(roles.groups, signals, others, options)
    notes = [*remarks, *notes]
    if skipped := sorted([*skipped, *(columns[0].lines[row] for row in unused)]):
        listed = ", ".join(map(str, skipped[:5])) + ", …" * (len(skipped) > 5)
        notes.append(f"skipped {plural(len(skipped), columns[0].noun)} ({listed})")
    names, time = tuple(c.name for c in roles.states), roles.time.name if roles.time else "t"
    calendar = roles.times[0].calendar if roles.times else None
    summary = _summary(columns, roles, runs, notes)
    used = np.isin(np.arange(len(columns[0].cells)), unused, invert=True)
    firsts = [rows[0] for rows in roles.groups if used[rows].any()]
    labels = tuple(" ".join(str(column.texts[row]) for column in roles.labels) for row in firsts)
    return Records(names, runs, time, (summary,), calendar, newest_first, len(skipped), labels)


def _summary(
    columns: list[Column], roles: Roles, runs: list[HostTrajectory], notes: list[str]
) -> str:
    def listed(some: list[Column]) -> str:
        return ", ".join(column.name for column in some)

    parts = [f"Read {sum(len(run.ts) for run in runs):,} samples of {listed(roles.states)}"]
    for time in roles.times[:1]:
        counted = f", in {time.calendar.unit} from the earliest" if time.calendar else ""
        parts += [f"time from {listed(roles.timing)}{counted}", *time.notes]
    if roles.labels or len(runs) > 1:
        cause = f"by {listed(roles.labels)}" if roles.labels else "where time starts again"
        parts.append(f"{plural(len(runs), 'run')} {cause}")
    used = [*roles.timing, *roles.states]
    parts += ["decimal comma"] * any(column.decimal == "," for column in used)
    parts += [*(f"{column.name} in {column.unit}" for column in used if column.unit), *notes]
    filled = [column for column in columns if column.title or column.kind != "missing"]
    if aside := [column for column in filled if column not in (roles.time, *roles.labels, *used)]:
        parts.append(f"left aside {listed(aside)}")
    return " ".join("; ".join(parts).split()).removesuffix(".") + "."
