"""From records and inputs to the runs of an `Experiment`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..data.experiment import HostTrajectory, host_record
from ..numerics.errors import DataError
from .arrays import as_numbers, which_run
from .inputs import Series, by_run, fill_gaps, long_gaps, sample
from .subdivision import Functions
from .tables.table import Records

MAX_INPUTS = 100


def build_runs(
    records: Records, states: Sequence[str], sources: Mapping[str, Any], hold: bool, whole: bool
) -> tuple[list[HostTrajectory], Sequence[Functions], tuple[str, ...], list[str]]:
    """The runs, cut at gaps unless `whole`; their functions; the inputs that are time; notes."""
    if len(sources) > MAX_INPUTS:
        raise DataError(f"there are {len(sources)} inputs, and the limit is {MAX_INPUTS}")
    times, own, signals = [run.ts for run in records.runs], {}, {}
    for name, source in sources.items():
        own[name] = by_run(name, _source(name, source, records), times)
        runs = enumerate(zip(own[name], times, strict=True))
        signals[name] = [sample(name, *run, which_run(i, len(times))) for i, run in runs]
    named = [name for name in signals if name in (records.time, "t")]
    clocks = tuple(name for name in named if all(map(np.array_equal, signals[name], times)))
    if hold and clocks:
        raise DataError(f"hold would also hold the time, {clocks[0]!r}; leave one of them out")
    recorded = [name for name in signals if name not in clocks and not callable(sources[name])]
    # A held input is known until its next sample, however late that is.
    pieces, notes = _assemble(records, states, signals, [] if whole or hold else recorded, hold)
    functions = [{n: own[n][i] for n in own if callable(own[n][i])} for i, _ in pieces]
    if signals:
        listed = ", ".join(name + " (the time)" * (name in clocks) for name in signals)
        notes.insert(0, f"Inputs{', held between samples' if hold else ''}: {listed}.")
    return [run for _, run in pieces], functions, clocks, notes


def is_column(name: str, source: Any, records: Records) -> bool:
    """Whether an input only repeats the column of its name, as in {"u": table["u"]}."""
    if name not in records.names or not hasattr(source, "shape"):
        return False
    column = np.concatenate(records.column(name))
    return np.array_equal(as_numbers(source, f"input {name!r}").ravel(), column, equal_nan=True)


def _source(name: str, source: Any, records: Records) -> Any:
    """The input as it was given, or else the column or the times that have its name."""
    if source is not None:
        if records.newest_first and not (callable(source) or np.isscalar(source)):
            raise DataError(
                f"the table runs newest first, so the order of input {name!r} is unclear; make it "
                "a column of the table"
            )
        return source
    if name in records.names:
        return records.column(name)
    if name in (records.time, "t"):
        return [run.ts for run in records.runs]
    raise DataError(
        f"inputs names {name!r}, which is neither the time ({records.time!r}) nor one of the "
        f"columns {list(records.names)}"
    )


def _assemble(
    records: Records,
    states: Sequence[str],
    signals: Mapping[str, list[Series]],
    recorded: Sequence[str],
    hold: bool,
) -> tuple[list[tuple[int, HostTrajectory]], list[str]]:
    """Each record's index and runs, cut where a `recorded` input is unknown for long, and notes."""
    present = [index for index, name in enumerate(states) if name in records.names]
    columns = [records.names.index(states[index]) for index in present]
    runs, cuts, filled = [], 0, 0
    for index, (ts, values) in enumerate((run.ts, run.xs) for run in records.runs):
        xs, us = np.full((len(ts), len(states)), np.nan), np.empty((len(ts), len(signals)))
        xs[:, present] = values[:, columns]
        unknown, missing = np.zeros(len(ts) - 1, bool), np.zeros(len(ts), int)
        for column, (name, signal) in enumerate(signals.items()):
            us[:, column] = fill_gaps(ts, signal[index], hold)
            missing += np.isnan(signal[index])
            if name in recorded:
                unknown |= long_gaps(ts, signal[index])
        cuts += int(np.sum(np.diff(unknown, prepend=False) & unknown))
        for rows in np.split(np.arange(len(ts)), np.flatnonzero(unknown) + 1):
            # One instant alone says nothing of change.
            if ts[rows[-1]] > ts[rows[0]] and not np.isnan(xs[rows]).all():
                runs.append((index, host_record(ts[rows], xs[rows], us[rows])))
                filled += missing[rows].sum()
    if not runs:
        raise DataError("too few samples: every run needs at least 2 times, and a fit needs more")
    lost = sum(len(run.ts) for run in records.runs) - sum(len(run.ts) for _, run in runs)
    notes = [f"Filled {filled:,} missing input value(s) from their neighbours."] * bool(filled)
    notes += [f"Cut the record at {cuts} long gap(s) in an input."] * bool(cuts)
    notes += [f"Set aside {lost:,} sample(s) with no known step to another."] * bool(lost)
    return runs, notes
