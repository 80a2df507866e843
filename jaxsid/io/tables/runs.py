"""From a table's rows to runs, in which time never falls."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...data.experiment import HostTrajectory, host_record
from ...numerics.errors import DataError
from .cells import check_size, plural
from .columns import Column, Entries, Rows, sentinels, share
from .options import ReadOptions
from .roles import SHORTEST_RUN, group_rows, is_label
from .times import Times
from .vocabulary import names_time

# Fewer repeated times than this may continue a curve by chance.
FEW_REPEATS = 10


class Channel(NamedTuple):
    """A state's value on each row, and its times if the table has any."""

    column: Column
    values: Entries
    times: Times | None
    # The numbers that were taken for marks of a lost value.
    lost: list[float]


def channel(state: Column, columns: list[Column], times: list[Times], gaps: list[float]) -> Channel:
    """The state without its `gaps`, at the nearest time column before it, or else the first."""
    values = np.where(True if state.own_rows is None else state.own_rows, state.values, np.nan)
    lost = sentinels(values)
    values[np.isin(values, lost + gaps)] = np.nan
    times = sorted(times, key=lambda time: columns.index(time.sources[0]))
    before = [time for time in times if columns.index(time.sources[0]) < columns.index(state)]
    return Channel(state, values, next(iter(before[-1:] or times), None), lost)


def gather_runs(
    groups: list[Rows], signals: list[Channel], others: list[Column], options: ReadOptions
) -> tuple[list[HostTrajectory], Rows, bool, list[str]]:
    """A run for each group, the rows that gave no sample, whether any ran newest first, and notes.

    A message may suggest one of the `others` as the label of runs.
    """
    for column, values, times, _ in signals:
        _check_values(column, values)
        if times:
            _check_values(times.sources[0], times.ts)
    used, newest_first = np.zeros(len(signals[0].values), bool), False
    orders = [[_in_order(group, signal, others) for signal in signals] for group in groups]
    # Unless some column has two values at one time, rows that share a time are duplicates.
    replicated = options.keep_duplicates
    for order in orders:
        for rows, signal in zip(order, signals, strict=True):
            used[rows] = True
            newest_first |= bool(rows.size and rows[0] > rows[-1])
            replicated |= _has_replicates(rows, signal, others)
    made = [_run(order, signals, replicated) for order in orders if any(map(len, order))]
    runs, merged = [run for run, _ in made], sum(count for _, count in made)
    notes = [f"{mark:.9g} in {s.column.name} taken as missing" for s in signals for mark in s.lost]
    notes += ["newest first"] * newest_first
    notes += [f"{plural(merged, 'row')} merged with another of the same time"] * (merged > 0)
    return runs, np.flatnonzero(~used), newest_first, notes + irregularities(runs)


def irregularities(runs: Sequence[HostTrajectory]) -> list[str]:
    """Notes that count the repeated times and the missing values."""
    repeats = sum(int(np.sum(np.diff(run.ts) == 0)) for run in runs)
    missing = sum(int(np.isnan(run.xs).sum()) for run in runs)
    notes = [f"{plural(repeats, 'sample')} at the time of the one before"] * (repeats > 0)
    return notes + [plural(missing, "missing value")] * (missing > 0)


def _check_values(column: Column, values: Entries) -> None:
    if np.isinf(values).any():
        raise DataError(
            f"{column.place(int(np.isinf(values).argmax()))}: the value is infinite; "
            "if it was not measured, say so with missing= (--missing inf)"
        )
    if np.isnan(values).all():
        raise DataError(f"column {column.name!r} holds no values")


def _run(order: list[Rows], signals: list[Channel], replicated: bool) -> tuple[HostTrajectory, int]:
    """The signals at all their times, and the number of rows that were merged with another.

    A signal's nth reading at a time goes to the nth sample of that time.
    """
    pairs = list(zip(order, signals, strict=True))
    times = [s.times.ts[rows] if s.times else np.arange(float(len(rows))) for rows, s in pairs]
    distinct = np.unique(np.concatenate(times))
    check_size(distinct.size, len(signals))
    counts, readings = np.ones(distinct.size, int), []
    for ts, (rows, signal) in zip(times, pairs, strict=True):
        known = ~np.isnan(signal.values[rows])
        places = np.searchsorted(distinct, ts[known])
        ranks = (np.arange(places.size) - np.searchsorted(places, places)) * replicated
        np.maximum.at(counts, places, ranks + 1)
        readings.append((places, ranks, signal.values[rows[known]]))
    check_size(counts.sum(), len(signals))
    xs, starts = np.full((counts.sum(), len(signals)), np.nan), np.cumsum(counts) - counts
    for state, (places, ranks, values) in enumerate(readings):
        xs[starts[places] + ranks, state] = values
    merged = [max(len(ts) - int(counts[np.isin(distinct, ts)].sum()), 0) for ts in times]
    shared_rows = all(signal.column.own_rows is None for signal in signals)
    return host_record(np.repeat(distinct, counts), xs), max(merged) if shared_rows else sum(merged)


def _in_order(rows: Rows, signal: Channel, others: list[Column]) -> Rows:
    """The signal's rows that have a time, oldest first."""
    rows = rows if signal.column.own_rows is None else rows[signal.column.own_rows[rows]]
    if signal.times is None:
        return rows
    ts, column = signal.times.ts, signal.times.sources[0]
    if (lost := rows[np.isnan(ts[rows]) & ~np.isnan(signal.values[rows])]).size:
        raise DataError(f"{column.place(lost[0])}: the time is missing; give it or remove the row")
    rows = rows[~np.isnan(ts[rows])]
    steps = np.sign(np.diff(ts[rows]))
    direction = -1 if steps.sum() < 0 else 1
    if (wrong := np.flatnonzero(steps == -direction)).size:
        before, row = rows[wrong[0] : wrong[0] + 2]
        advice = "if the table holds several runs, name their column with run= (--run)"
        if abs(ts[row] - ts[rows[0]]) < abs(ts[row] - ts[before]) and wrong[0] + 1 >= SHORTEST_RUN:
            advice = f"if a run begins there, name {column.name!r} itself with run= (--run)"
            advice += "" if names_time(column.name) else " and with time= (--time)"
        raise DataError(
            f"time {'goes backwards' if direction > 0 else 'turns forwards'} at "
            f"{column.place(row)} ({column.cells[before]}, then {column.cells[row]}); "
            + (_label_advice(np.arange(len(ts)), ts, others) or advice)
        )
    return rows[::direction]


def _has_replicates(rows: Rows, signal: Channel, others: list[Column]) -> bool:
    """Whether a time has two values. Raises if they look like two runs, or like rounded times."""
    column, values, times, _ = signal
    known = rows[~np.isnan(values[rows])]
    if times is None:
        return False
    repeated, steps = np.diff(times.ts[known]) == 0, np.diff(values[known])
    if not np.any(clashes := repeated & (steps != 0)):
        return False
    # Runs that take turns change their label as time moves on. A switched input does not.
    moves = np.flatnonzero(np.diff(times.ts[rows]))
    turns = np.array([rows[moves], rows[moves + 1]])
    labels = [c for c in others if share(np.not_equal(*np.array(c.texts, object)[turns])) > 0.5]
    advice = _label_advice(rows, times.ts, [c for c in labels if c is not column])
    # Replicates scatter. Readings under a rounded time go on along the curve, into the next time.
    last = np.flatnonzero(repeated[:-1] & ~repeated[1:])
    bends = np.abs(steps[last + 1] - steps[last])
    if last.size >= FEW_REPEATS and np.median(bends) < np.median(np.abs(steps[last])) / 2:
        advice = "the times look rounded, so give the step between rows with ts= (--step)"
    if advice:
        (before, row), time = known[clashes.argmax() :][:2], times.sources[0]
        raise DataError(
            f"the time {time.cells[row]} is repeated at {time.place(row)}, with two values of "
            f"{column.name!r} ({values[before]:g} and {values[row]:g}); {advice}"
        )
    return True


def _label_advice(rows: Rows, ts: Entries, others: list[Column]) -> str | None:
    """Advice on the column, or the columns together, within whose labels time always rises."""
    labels = list(filter(is_label, others))
    inside = np.isin(np.arange(len(ts)), rows)
    for columns in [*([column] for column in labels), labels]:
        groups = [group[inside[group]] for group in group_rows(columns, len(ts))]
        if 1 < len(groups) <= len(ts) / 2 and all(np.all(np.diff(ts[g]) > 0) for g in groups):
            listed = " with ".join(repr(column.name) for column in columns)
            return f"if column {listed} labels several runs, say so with run= (--run)"
    return None
