"""From the arguments of `identify` to an `Experiment` and a `Knowledge`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..numerics.errors import DataError
from ..search.experiment import Experiment, Knowledge, Run
from .arrays import as_names
from .inputs import Series, fill_gaps, long_gaps, name_inputs, sample_runs
from .knowledge import read_knowledge, symbol_names
from .records import Records, read_records

MAX_STATES = 200
MAX_INPUTS = 100
# Samples times variables, over all runs.
MAX_VALUES = 10_000_000


@dataclass(frozen=True)
class Source:
    """What a report needs to know of the data, beyond the `Experiment`."""

    time: str
    # The inputs that are the time itself.
    clocks: tuple[str, ...]
    # What was read as what, and what was set aside.
    notes: tuple[str, ...]


def read_arguments(
    data: Any,
    ts: Any,
    *,
    inputs: Any,
    order: int,
    hold: bool,
    equations: Mapping[str, Any] | None,
    constants: Mapping[str, Any] | None,
    start: Mapping[str, float] | None,
    formulas: Mapping[str, Any],
    reading: Mapping[str, Any],
) -> tuple[Experiment, Knowledge, Source]:
    """`formulas` go on to `read_knowledge`, and `reading` to `read_records`."""
    if order not in (1, 2):
        raise DataError(f"order must be 1 or 2, not {order!r}")
    sources = name_inputs(inputs)
    columns = [name for name, source in sources.items() if source is None]
    records = read_records(
        data, ts, also=[n for n in columns if n not in ("t", reading["time"])], **reading
    )
    _check_size(records)
    measured = [name for name in records.names if name not in columns]
    forms = _as_mapping(equations, "equations", '{"x": "a*x + ..."}')
    states, velocities, forms = _arrange_states(measured, forms, order)
    if both := [name for name in sources if name in states]:
        raise DataError(f"{both[0]!r} is both a state and an input; an input gets no equation")
    unseen = {*forms, *velocities.values(), *(x for x, v in velocities.items() if v in forms)}
    _check_states(records, measured, states, unseen)

    constants = _as_mapping(constants, "constants", '{"a": 0.5, "b": (0, None)}')
    # A formula may use the time under these names, without listing it among the inputs.
    spare = [
        n for n in dict.fromkeys([records.time, "t"]) if n not in (*states, *sources, *constants)
    ]
    knowledge = read_knowledge(
        states,
        [*sources, *spare],
        equations=forms,
        constants=constants,
        start=_as_mapping(start, "start", '{"x": 1.0}'),
        **formulas,
    )
    used = symbol_names([*knowledge.equations.values(), *knowledge.terms])
    sources |= {name: None for name in spare if name in used}
    if len(sources) > MAX_INPUTS:
        raise DataError(f"there are {len(sources)} inputs, and the limit is {MAX_INPUTS}")
    signals = {name: _signal(name, source, records) for name, source in sources.items()}
    clocks = tuple(
        name for name in signals if all(map(np.array_equal, signals[name], records.times))
    )
    if hold and clocks:
        raise DataError(
            f"hold would also hold the time, {clocks[0]!r}, between samples; leave one out"
        )

    # A known start belongs to a whole run, and a held input is known until its next sample.
    recorded = (
        []
        if knowledge.start or hold
        else [n for n in signals if n not in clocks and not callable(sources[n])]
    )
    runs, notes = _assemble(records, states, signals, recorded, hold)
    hidden = [name for name in states if name not in measured and name not in velocities.values()]
    notes = [f"Hidden: {', '.join(hidden)}."] * bool(hidden) + notes
    if signals:
        listed = ", ".join(name + " (the time)" * (name in clocks) for name in signals)
        notes.insert(0, f"Inputs{', held between samples' * hold}: {listed}.")
    experiment = Experiment(runs, states, tuple(signals), velocities, bool(hold))
    return experiment, knowledge, Source(records.time, clocks, (*records.notes, *notes))


def _as_mapping(value: Any, what: str, example: str) -> dict[str, Any]:
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        raise DataError(f"{what} must be a dict, such as {example}")
    return dict(zip(as_names(map(str, value), what), value.values(), strict=True))


def _arrange_states(
    measured: Sequence[str], forms: Mapping[str, Any], order: int
) -> tuple[tuple[str, ...], dict[str, str], dict[str, Any]]:
    """The states, each position's velocity, and the forms by the state whose slope they give."""
    # The left side may be written as it is printed: x' or x''.
    keys = [key if key in measured else key.removesuffix("'" * order).strip() for key in forms]
    for key in keys:
        twins = [
            name for name in measured if name.casefold() == key.casefold() and name not in keys
        ]
        if key not in measured and (twins or key.endswith("'")):
            advice = f"did you mean {twins[0]!r}?" if twins else "set order= to match its primes"
            raise DataError(f"equations names {key!r}, which was not measured; {advice}")
    names = list(dict.fromkeys([*measured, *keys]))
    velocities = {}
    if order == 2:
        velocities = {n: f"{n}_t" for n in names if not (n.endswith("_t") and n[:-2] in names)}
        if lost := set(names) - {*velocities, *velocities.values()}:
            raise DataError(f"{min(lost)!r} would be an acceleration; leave it out with names=")
        names = [*velocities, *velocities.values()]
    keys = as_names([velocities.get(key, key) for key in keys], "equations")
    return tuple(names), velocities, dict(zip(keys, forms.values(), strict=True))


def _check_size(records: Records) -> None:
    if (count := sum(xs.size for xs in records.values)) > MAX_VALUES:
        raise DataError(
            f"the data hold {count:,} values, and the limit is {MAX_VALUES:,}; use a part of the "
            "record, or average neighbouring samples"
        )


def _check_states(
    records: Records, measured: Sequence[str], states: Sequence[str], may_hide: set[str]
) -> None:
    if len(states) > MAX_STATES:
        raise DataError(
            f"there are {len(states):,} states, and the limit is {MAX_STATES}; the data must have "
            "shape (samples, states), and names= (--names) chooses columns of a table"
        )
    seen = np.any([~np.isnan(xs).all(axis=0) for xs in records.values], axis=0)
    empty = [name for name in measured if not seen[records.names.index(name)]]
    if len(empty) == len(measured):
        raise DataError("no state was measured: every column is an input, or holds only NaN")
    if lost := [name for name in empty if name not in may_hide]:
        raise DataError(
            f"column {lost[0]!r} holds only NaN; leave it out, or give it a form in equations= to "
            "make it a hidden state"
        )


def _signal(name: str, source: Any, records: Records) -> list[Series]:
    if source is not None:
        return sample_runs(name, source, records.times)
    if name in records.names:
        return sample_runs(
            name, [xs[:, records.names.index(name)] for xs in records.values], records.times
        )
    if name in (records.time, "t"):
        return list(records.times)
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
) -> tuple[tuple[Run, ...], list[str]]:
    """The runs, cut where a `recorded` input is unknown for long, and notes on what was done."""
    present = [index for index, name in enumerate(states) if name in records.names]
    columns = [records.names.index(states[index]) for index in present]
    runs, cuts, filled = [], 0, 0
    for index, (ts, values) in enumerate(zip(records.times, records.values, strict=True)):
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
            # One sample alone says nothing of change.
            if len(rows) > 1 and not np.isnan(xs[rows]).all():
                runs.append(Run(ts[rows], xs[rows], us[rows]))
                filled += missing[rows].sum()
    if not runs:
        raise DataError("too few samples: every run needs at least 2, and a fit needs several more")
    lost = sum(map(len, records.times)) - sum(len(run.ts) for run in runs)
    notes = [f"Filled {filled:,} missing input value(s) from their neighbours."] * bool(filled)
    notes += [f"Cut the record at {cuts} long gap(s) in an input."] * bool(cuts)
    notes += [f"Set aside {lost:,} sample(s) with no known step to another."] * bool(lost)
    return tuple(runs), notes
