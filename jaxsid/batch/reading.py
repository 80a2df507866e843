"""The arguments of `identify_many` as one entry for each record, each read apart from the rest."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sized
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

from ..data.experiment import Experiment
from ..io.arguments import Source, read_arguments, read_data
from ..io.arrays import for_each_run
from ..io.inputs import by_run, name_inputs
from ..io.records import is_tabular
from ..io.subdivision import subdivide
from ..models.space import Knowledge
from ..numerics.errors import DataError


@dataclass(frozen=True)
class Entry:
    """One record as it was given, and as it is fitted: with each step in so many `parts`."""

    experiment: Experiment
    knowledge: Knowledge
    source: Source
    divided: Experiment
    parts: int

    @property
    def columns(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The states and the inputs."""
        return self.experiment.states, self.experiment.inputs


def read_entries(
    records: Any, ts: Any, inputs: Any, reading: dict[str, Any], *how: Any, **known: Any
) -> tuple[list[Any], list[Entry | str]]:
    """Each record's label, and its entry or else what is wrong with it. See `read_arguments`."""
    sources = name_inputs(inputs)
    if is_tabular(records) and not _holds_records(records):
        whole = read_data(records, ts, sources, reading, known)
        items, ts = [replace(whole, runs=[run], notes=()) for run in whole.runs], None
        named = all(whole.labels) and len({*whole.labels}) == len(items)
        labels = [*whole.labels] if named else [*range(len(items))]
    elif isinstance(records, Mapping):
        labels, items = [*records], [*records.values()]
    elif isinstance(records, Iterable) and getattr(records, "ndim", 3) in (1, 3):
        items = list(records)
        paths = all(isinstance(item, str | PathLike) for item in items)
        labels = [*map(str, items)] if paths else [*range(len(items))]
    else:
        raise DataError(
            "records must be a list, a dict, an array of shape (records, samples, states), or one "
            "table that holds several runs; for a single record call identify"
        )
    if not items:
        raise DataError("the batch is empty; give at least one record")
    rows = tuple(item if isinstance(item, Sized) else () for item in items)
    shares = {name: by_run(name, source, rows) for name, source in sources.items()}  # pyright: ignore[reportArgumentType]

    def read(index: int, times: Any) -> Entry | str:
        own = {name: share[index] for name, share in shares.items()}
        try:
            arguments = read_arguments(items[index], times, own or None, reading, *how, **known)
            experiment, functions, knowledge, source = arguments
            return Entry(experiment, knowledge, source, *subdivide(experiment, functions))
        except DataError as error:
            return str(error)

    entries = [read(*each) for each in enumerate(for_each_run(ts, len(items), "ts"))]
    counts = Counter(entry.columns for entry in entries if isinstance(entry, Entry))
    usual = max(counts, key=counts.__getitem__, default=((), ()))
    for index, entry in enumerate(entries):
        if isinstance(entry, Entry) and entry.columns != usual:
            own, others = (", ".join(sum(each, ())) for each in (entry.columns, usual))
            entries[index] = (
                f"it has the columns {own}, and most records have {others}; choose them, in one "
                "order, with names= (--names)"
            )
    return labels, entries


def _holds_records(data: Any) -> bool:
    """Whether this is a dict of records, and not one of columns."""
    values = data.values() if isinstance(data, Mapping) else ()
    return any(getattr(v, "ndim", 1) > 1 or isinstance(v, str | PathLike) for v in values)
