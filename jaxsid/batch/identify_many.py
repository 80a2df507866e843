"""`identify_many`: a batch of time series in, the equations of each out."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import jax
import numpy as np

from ..identify import one_thread
from ..io.knowledge import FormulaLike
from ..models.structure import AbstractStructure
from ..numerics.batches import Devices
from ..numerics.errors import DataError
from ..report.printing.terminal import progress_display
from .candidates import Candidates
from .reading import Entry, read_entries
from .reports import Reports
from .sweep import Sweep

_READING = {"names", "time", "run", "columns", "decimal", "missing", "dayfirst", "time_format"}
_READING |= {"unit", "encoding", "sheet"}


def identify_many(
    records: Any,
    ts: Any = None,
    *,
    shared_terms: bool = False,
    degree: int | None = None,
    terms: Sequence[FormulaLike] = (),
    structure: AbstractStructure | None = None,
    invariant: FormulaLike | Sequence[FormulaLike] | None = None,
    decreasing: FormulaLike | None = None,
    equations: Mapping[str, Any] | None = None,
    inputs: Sequence[str] | Mapping[str, Any] | None = None,
    order: int = 1,
    hold: bool = False,
    chunk: int | None = None,
    devices: Devices = None,
    progress: Callable[[str], None] | None = None,
    **reading: Any,
) -> Reports:
    """Find the equations of each of many records, among the terms of one fixed dictionary.

    What is not listed here means what it does in `identify`, and so do `names` and the other
    options for reading tables. No formula may hold a constant to fit.

    Args:
        records: A list or a dict of what `identify` takes, a (records, samples, states) array, or
            one table or file, whose runs are then the records.
        ts: The times or the step that all share, or a list with the times of each.
        shared_terms: Choose one set of terms for all, and fit each record's own coefficients.
        inputs: Column names, or {name: a source that all share, or a list with one for each}.
        chunk: The records that a device fits at a time.
        devices: By default all, in every process.
        progress: Called with a line that says how far the work is. By default a terminal shows it.

    Raises:
        DataError: On bad options, or if no record can be read. A bad record fails alone.
    """
    if unknown := sorted(reading.keys() - _READING):
        raise TypeError(f"identify_many() got an unexpected keyword argument {unknown[0]!r}")
    known = dict(structure=structure, invariant=invariant, decreasing=decreasing, degree=degree)
    known |= dict(equations=equations, terms=terms)
    display = progress_display() if progress is None else nullcontext(progress)
    with display as show, jax.enable_x64(True), one_thread(), np.errstate(all="ignore"):
        labels, entries = read_entries(records, ts, inputs, reading, order, bool(hold), **known)
        read = {index: entry for index, entry in enumerate(entries) if isinstance(entry, Entry)}
        if not read:
            raise DataError(f"no record could be read; record {labels[0]}: {entries[0]}")
        experiments = {index: entry.divided for index, entry in read.items()}
        candidates = Candidates([*experiments.values()], read[min(read)].knowledge)
        sweep = Sweep(candidates, chunk, devices, show)
        shared = sweep.shared_terms(experiments) if shared_terms else None
        outcomes = sweep.each(experiments, shared)
    found: list[Any] = list(entries)
    for index, outcome in outcomes.items():
        found[index] = outcome if isinstance(outcome, str) else (read[index], outcome)
    return Reports(labels, found, candidates, shared_terms)
