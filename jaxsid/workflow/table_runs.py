"""From a table's rows to runs at rising times."""

import numpy as np

from ..numerics.errors import DataError
from ..search.experiment import Run
from .table_roles import Rows, Values, group_rows, is_label
from .table_values import Column

Series = tuple[Column, Values]


def gather_runs(
    groups: list[Rows],
    time: Series | None,
    series: list[Series],
    others: list[Column],
) -> tuple[tuple[Run, ...], list[str]]:
    """A run for each group of rows, and notes on what was done. `others` may label runs."""
    for column, values in series + ([time] if time else []):
        if np.isinf(values).any():
            raise DataError(
                f"{column.place(int(np.isinf(values).argmax()))}: the value is infinite; "
                "empty the cell if it was not measured"
            )
        if np.isnan(values).all():
            raise DataError(f"column {column.name!r} holds no values")
    table = np.column_stack([values for _, values in series])
    runs, notes = [], {}
    for rows in groups:
        ts, block = np.arange(rows.size, dtype=float), table[rows]
        if time is not None:
            ordered = _in_order(rows, time, table, others)
            if ordered.size == 0:
                continue
            notes["newest first"] = notes.get("newest first") or ordered[0] > ordered[-1]
            ts, block = _merge(ordered, time, table, [column for column, _ in series], others)
            if ts.size < ordered.size:
                notes["rows that share a time merged"] = True
        runs.append(Run(ts, block, block[:, :0]))
    if missing := sum(int(np.isnan(run.xs).sum()) for run in runs):
        notes[f"{missing:,} missing value{'s' * (missing > 1)}"] = True
    return tuple(runs), [note for note, holds in notes.items() if holds]


def _in_order(rows: Rows, time: Series, table: np.ndarray, others: list[Column]) -> Rows:
    """The rows that have a time, oldest first."""
    column, ts = time
    timeless = np.isnan(ts[rows])
    if (lost := rows[timeless & ~np.isnan(table[rows]).all(axis=1)]).size:
        raise DataError(f"{column.place(lost[0])}: the time is missing; give it or remove the row")
    rows = rows[~timeless]
    steps = np.sign(np.diff(ts[rows]))
    direction = -1 if steps.sum() < 0 else 1
    if (wrong := np.flatnonzero(steps == -direction)).size:
        before, row = rows[wrong[0] : wrong[0] + 2]
        raise DataError(
            f"time {'goes backwards' if direction > 0 else 'turns forwards'} at "
            f"{column.place(row)} ({column.cells[before]}, then {column.cells[row]}); "
            + _advice(ts, others)
        )
    return rows[::direction]


def _merge(
    rows: Rows, time: Series, table: np.ndarray, columns: list[Column], others: list[Column]
) -> tuple[Values, np.ndarray]:
    """One row for each time, from sensors that may have been written on separate rows."""
    ts, starts = np.unique(time[1][rows], return_index=True)
    low, high = np.fmin.reduceat(table[rows], starts), np.fmax.reduceat(table[rows], starts)
    if (clashes := np.argwhere(low < high)).size:
        sample, index = clashes[0]
        row = int(rows[starts[sample] + 1])
        raise DataError(
            f"the time {time[0].cells[row]} is repeated at {time[0].place(row)}, with two values "
            f"of {columns[index].name!r} ({low[sample, index]:g} and {high[sample, index]:g}); "
            + _advice(time[1], others)
        )
    return ts, low


def _advice(ts: Values, others: list[Column]) -> str:
    for column in filter(is_label, others):
        if all(np.all(np.diff(ts[rows]) > 0) for rows in group_rows(column)):
            return f"if column {column.name!r} labels several runs, say so with run= (--run)"
    return "if the table holds several runs, name their column with run= (--run)"
