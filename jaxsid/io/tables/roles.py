"""The part that each column plays: a label of runs, the time, or a state."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...numerics.errors import DataError
from . import vocabulary as words
from .cells import BLANKS, check_size, kind_of
from .columns import Block, Column, Rows, changes, find_column, share
from .dates import count_from
from .options import ReadOptions, as_list
from .times import Times, counts_rows, find_times, read_times, tells_time

# A run that a break in the table sets apart has at least this many rows.
SHORTEST_RUN = 3


class Roles(NamedTuple):
    """What was made of a table's columns."""

    labels: list[Column]
    # The rows of each run.
    groups: list[Rows]
    time: Column | None
    # The table's times, then those of sensors that have their own. Empty if none were asked for.
    times: list[Times]
    states: list[Column]
    # The columns that gave all those times.
    timing: list[Column]


def assign_roles(columns: list[Column], options: ReadOptions) -> Roles:
    """Give each column its part. Without a header, they also get their names."""
    headed = any(column.title for column in columns)
    given = None if options.time is None else find_column(columns, options.time)
    settings = _settings(columns)
    free = [c for c in columns if c.title not in options.measured and c not in settings]
    asked = as_list(options.run)
    labels = [find_column(columns, name) for name in asked if headed or name != "t"]
    # To name the time as a label asks for a new run wherever it goes back.
    labels = [c for c in labels if not (c is given if given else _is_time(c))]
    restart = len(labels) < len(asked)
    labels = labels if asked else list(filter(_labels_runs, free))
    groups, times = group_rows(labels, len(columns[0].cells)), []
    if options.timed:
        if not any(words.names_time(column.title) for column in free):
            # The time may itself be an input.
            free += [c for c in columns if c.title in options.keep and words.names_time(c.title)]
        time = find_times([c for c in free if c not in labels], given, groups, options)
        recurs = any(np.any(np.diff(rows) > 1) for rows in groups)
        if not asked and recurs and np.all(np.diff(time.ts) > 0):
            labels = [c for c in labels if not words.CONDITION.fullmatch(c.title)]
            groups = group_rows(labels, len(time.ts))
        if (restart or not labels) and all(column.own_rows is None for column in columns):
            groups = [run for rows in groups for run in _restarts(rows, time, restart)]
        times = [time, *_sensor_times(columns, time, groups, options)]
    main = times[0].sources[0] if times else given
    timing = [column for time in times for column in time.sources]
    taken = [main, *labels, *settings, *timing, *(c for time in times for c in time.spare)]
    rest = [column for column in columns if column not in taken]
    if not headed:
        rest = _name_columns(columns, rest, main, options)
    if options.names:
        kept = (find_column(columns, name) for name in options.keep)
        states = [find_column(columns, name) for name in options.names]
        states += [column for column in kept if column not in (*states, main)]
    else:
        states = [c for c in rest if c.title in options.keep or _is_state(c, columns, times)]
    if not states:
        raise DataError(f"no column of measurements was found among {[c.name for c in columns]}")
    names = [column.name for column in (*states, main, *labels) if column]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise DataError(
            f"the name {twice!r} stands for two things; give each column one role and a name "
            "of its own, if need be with columns= (--columns)"
        )
    return Roles(labels, groups, main, times, states, timing)


def widened(block: Block, claimed: Sequence[str]) -> Block:
    """A column for each variable, if one column holds all the values and another names them."""
    others = (words.TIME, words.PERHAPS_TIME, words.RUN, words.COUNTER, words.ROW_NUMBERS)
    numeric = [c for c in block.columns if c.kind == "number"]
    numeric = [c for c in numeric if not any(pattern.fullmatch(c.title) for pattern in others)]
    if len(numeric) != 1 or numeric[0].title in claimed:
        return block
    (values,) = numeric
    naming = words.VARIABLE_OF_VALUE if values.title.lower() == "value" else words.VARIABLE
    for key in (c for c in block.columns if naming.fullmatch(c.title) and c.title not in claimed):
        names = list(dict.fromkeys(filter(None, key.texts)))
        if len(names) > 1 and key.kind == "text" and is_label(key):
            check_size(len(key.cells), len(names))
            keys = np.array(key.texts, object)
            parts = [replace(values, title=n, name=n, own_rows=keys == n) for n in names]
            columns = [column for column in block.columns if column not in (key, values)]
            note = f"{values.name} parted by {key.name}"
            return Block([*columns, *parts], [*block.notes, note], block.skipped)
    return block


def group_rows(labels: Sequence[Column], size: int) -> list[Rows]:
    """The rows of each set of labels, in order of appearance. A blank continues the one above."""
    groups, current = {}, ("",) * len(labels)
    for row, cells in enumerate(zip(*(column.texts for column in labels), strict=True)):
        pairs = zip(current, cells, strict=True)
        current = tuple(old if new in ("", "nan") else new for old, new in pairs)
        groups.setdefault(current, []).append(row)
    return [np.array(rows) for rows in groups.values()] or [np.arange(size)]


def is_label(column: Column) -> bool:
    """Whether the column holds a few values, each repeated."""
    labels = {cell for cell in column.texts if cell.lower() not in BLANKS}
    return 0 < 2 * len(labels) <= len(column.cells)


def _labels_runs(column: Column) -> bool:
    if not (words.RUN.fullmatch(column.title) and is_label(column)):
        return False
    return not any(re.fullmatch(r"-?\d*[.,]\d*[1-9].*", label) for label in set(column.texts))


def _is_time(column: Column) -> bool:
    if column.numbers is None:
        return column.kind == "clock"
    # A column of years may label runs, and then changes seldom.
    rises = 2 * np.sum(np.diff(column.numbers) > 0) > len(column.cells)
    return bool(words.TIME.fullmatch(column.name) or (words.names_time(column.name) and rises))


def _settings(columns: list[Column]) -> list[Column]:
    """Values that stand beside the first rows, each after its name, as an oscilloscope's do."""
    found = []
    for key, column in itertools.pairwise(columns):
        if key.kind == "text" and (not column.title or kind_of(column.title) == "number"):
            pairs = zip(key.texts, column.texts, strict=True)
            if not key.texts[-1] and all(name or not value for name, value in pairs):
                found.append(column)
    return found


def _restarts(rows: Rows, time: Times, asked: bool) -> list[Rows]:
    """Runs that begin where time goes back: if not `asked` for, only after a break in the lines."""
    timed = np.flatnonzero(np.isfinite(time.ts[rows]))
    steps = np.diff(time.ts[rows][timed])
    starts = timed[1:][steps > 0 if np.sign(steps).sum() < 0 else steps < 0]
    if starts.size and not asked:
        breaks = np.flatnonzero(np.diff(np.asarray(time.sources[0].lines)[rows]) > 1) + 1
        marked = np.isin(starts, breaks).all() and SHORTEST_RUN * breaks.size < rows.size
        if not marked or np.diff([0, *starts, rows.size]).min() < SHORTEST_RUN:
            return [rows]
    return np.split(rows, starts)


def _sensor_times(
    columns: list[Column], time: Times, groups: list[Rows], options: ReadOptions
) -> list[Times]:
    """The times in other columns that are named like the first, as in t1, x, t2, y."""
    titles, place = [column.title for column in columns], columns.index(time.sources[0])
    pairs = zip(titles, [*titles[1:], ""], strict=True)
    stems = [re.sub(r"\.?\d+", "", title.removesuffix(following)) for title, following in pairs]
    found = []
    for i, column in enumerate(columns[:-1]):
        alike = stems[i] == stems[place] != "" and column.kind == columns[place].kind
        timely = column.numbers is None or tells_time(column.title, column.numbers)
        if alike and timely and abs(i - place) > 1 and len(time.sources) == 1:
            own = read_times(column, groups, options)
            if own.instants is not None and time.instants is not None and time.calendar:
                ts, _ = count_from(time.instants, own.instants, time.calendar.unit)
                own = own._replace(ts=ts)
            found.append(own)
    return found


def _name_columns(
    columns: list[Column], rest: list[Column], time: Column | None, options: ReadOptions
) -> list[Column]:
    """Call the time t, and return the states as x1, x2, … or as `names` calls them."""
    rest = [column for column in rest if column.kind == "number"]
    if time and rest and columns.index(rest[0]) < columns.index(time):
        rest = rest[counts_rows("", rest[0].values) :]
    names = [f"x{place}" for place in range(1, len(rest) + 1)]
    asked = options.measured if options.names else []
    if len(asked) == len(rest) and {"t", *names}.isdisjoint(asked):
        names = asked
    for column, name in [*zip(rest, names, strict=True), (time, "t")]:
        if column and column.name not in asked:
            column.name = name
    return rest


def _is_state(column: Column, columns: list[Column], times: list[Times]) -> bool:
    name, values, titles = column.title, column.numbers, [c.title for c in columns if c.title]
    stem, marks = words.ERROR_BAR.subn("", name)
    if column.kind != "number" or (marks and {stem, f"{stem}_mean", f"mean_{stem}"} & {*titles}):
        return False
    if values is None or column.own_rows is not None:
        return True
    known = np.isfinite(values)
    # Results that were typed beside the table fill only its first rows, under no name.
    if titles and (counts_rows(name, values) or not (name or known[known.size // 2 :].any())):
        return False
    ts = times[0].ts if times else np.arange(values.size)
    if np.count_nonzero(~np.isnan(values)) < min(2, values.size):
        return False
    if not tells_time(name, values):
        return bool(name) or not (times and np.array_equal(values, ts))
    # It may be one more clock.
    known &= np.isfinite(ts)
    if known.sum() < 3 or np.ptp(values[known]) == 0 or np.ptp(ts[known]) == 0:
        return True
    dated = any(pattern.fullmatch(name) for pattern in (words.TIME, *words.DATE_PARTS.values()))
    rising = dated and share(changes(values) > 0) > 0.9
    return not rising and abs(np.corrcoef(values[known], ts[known])[0, 1]) <= 0.9999
