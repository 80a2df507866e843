"""From the arguments of `identify` to an `Experiment` and a `Knowledge`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data.experiment import Experiment, joined
from ..models.polynomial import Polynomial
from ..models.space import Knowledge
from ..models.structure import AbstractStructure
from ..numerics.errors import DataError
from .arrays import as_mapping, as_names
from .assembly import build_runs, is_column
from .inputs import is_switched, name_inputs
from .knowledge import read_knowledge, symbol_names
from .records import read_records
from .subdivision import Functions
from .tables.dates import Calendar
from .tables.table import Records

MAX_STATES = 200


@dataclass(frozen=True)
class Source:
    """What a report needs to know of the data, beyond the `Experiment`."""

    time: str
    # The inputs that are the time itself.
    clocks: tuple[str, ...]
    # What was read as what, and what was set aside.
    notes: tuple[str, ...]
    # Of the last run, if the times were dates.
    calendar: Calendar | None = None

    @property
    def time_label(self) -> str:
        """The time's name, with the unit that dates were counted in."""
        return f"{self.time} ({self.calendar.unit})" if self.calendar else self.time


def read_arguments(
    data: Any, ts: Any, inputs: Any, reading: dict[str, Any], order: int, hold: bool, **known: Any
) -> tuple[Experiment, Sequence[Functions], Knowledge, Source]:
    """`reading` goes on to `read_records`, and what is `known` to `read_knowledge`."""
    if order not in (1, 2):
        raise DataError(f"order must be 1 or 2, not {order!r}")
    sources, structure = name_inputs(inputs), known.get("structure")
    records = read_data(data, ts, sources, reading, known | {"order": order == 2 or None})
    forms = dict(known.pop("equations", None) or {})
    sources |= {name: None for name in sources if is_column(name, sources[name], records)}
    measured = [name for name in records.names if name not in sources or sources[name] is not None]
    states, velocities, forms = _arrange_states(measured, forms, order)
    if both := [name for name in sources if name in states]:
        raise DataError(f"{both[0]!r} is both a state and an input; an input gets no equation")
    unseen = {*forms, *velocities.values(), *(x for x, v in velocities.items() if v in forms)}
    _check_states(records, measured, states, unseen)

    constants = as_mapping(known.pop("constants", None), "constants", '{"a": 0.5, "b": (0, None)}')
    # A formula may use the time under these names, without listing it among the inputs.
    taken = (*states, *sources, *constants)
    spare = [name for name in dict.fromkeys([records.time, "t"]) if name not in taken]
    knowledge = read_knowledge(states, [*sources, *spare], forms, constants, **known)
    used = symbol_names([*knowledge.equations.values(), *knowledge.terms])
    if structure is not None:
        dim, needed = structure.dictionary.dim, structure.dictionary.inputs
        used.update(needed)
        if dim != len(states):
            listed = ", ".join(states)
            raise DataError(f"the structure has {dim} states, and the data have {listed}")
        if lacking := [name for name in needed if name not in (*sources, *spare)]:
            raise DataError(f"the structure needs the input {lacking[0]!r}; give it with inputs=")
    sources |= {name: None for name in spare if name in used}
    # A known start belongs to a whole run, so that none may be cut.
    whole = bool(knowledge.start)
    runs, functions, clocks, notes = build_runs(records, states, sources, hold, whole)
    if hidden := [name for name in states if name not in (*measured, *velocities.values())]:
        notes.append(f"Hidden: {', '.join(hidden)}.")
    if len(measured) > 1:
        notes += [
            f"{name} moves in steps; if it drives the system, name it with inputs= (--inputs)."
            for name in measured
            if name not in forms and is_switched(np.concatenate(records.column(name)))
        ]
    experiment = Experiment(joined(runs, hold), states, tuple(sources), velocities)
    source = Source(records.time, clocks, (*records.notes, *notes), records.calendar)
    return experiment, functions, knowledge, source


def read_data(
    data: Any, ts: Any, sources: Mapping[str, Any], reading: dict[str, Any], known: dict[str, Any]
) -> Records:
    """The columns that the inputs' `sources` and what is `known` call for."""
    names = reading.get("names")
    if (structure := known.get("structure")) is not None:
        _check_structure(structure, known)
        own = structure.dictionary.names
        names = own if names is None and own != Polynomial(len(own), 0).names else names
    forms = as_mapping(known.get("equations"), "equations", '{"x": "a*x + ..."}')
    keep = [n for n in sources if sources[n] is None and n not in ("t", reading.get("time"))]
    # A column with an equation is a state, even one that is called T or counts up.
    keep += [key.rstrip("' ") for key in forms if names is None]
    sampled = any(hasattr(source, "__len__") for source in sources.values())
    return read_records(data, ts, keep, sampled, **reading | {"names": names})


def _check_structure(structure: object, options: Mapping[str, object]) -> None:
    """Refuse what is no structure, and options that say something else about the same field."""
    if not isinstance(structure, AbstractStructure):
        raise DataError(
            "structure takes an AbstractStructure, such as Unstructured(Polynomial(2, 3)), not "
            f"{structure if isinstance(structure, str) else type(structure).__name__!r}"
        )
    if type(structure).__call__ is not AbstractStructure.__call__:
        raise DataError(
            f"{type(structure).__name__} has a __call__ of its own, and identify reads only its "
            "directions and its dictionary; give a known part in equations= instead"
        )
    others = ("invariant", "decreasing", "equations", "order")
    if given := [name for name in others if options.get(name) is not None]:
        raise DataError(f"structure= fixes the form of the whole field; leave out {given[0]}=")


def _arrange_states(
    measured: Sequence[str], forms: Mapping[str, Any], order: int
) -> tuple[tuple[str, ...], dict[str, str], dict[str, Any]]:
    """The states, each position's velocity, and the forms by the state whose slope they give."""
    # The left side may be written as it is printed: x' or x''.
    keys = [key if key in measured else key.rstrip("' ") for key in forms]
    primes = {key: left[len(key) :].count("'") for key, left in zip(keys, forms, strict=True)}
    for key in keys:
        twins = [n for n in measured if n.casefold() == key.casefold() and n not in keys]
        if (key not in measured and twins) or primes[key] > order:
            advice = f"did you mean {twins[0]!r}?" if twins else "set order= to match its primes"
            raise DataError(f"equations names {key!r}, which was not measured; {advice}")
    names = list(dict.fromkeys([*measured, *keys]))
    velocities = {}
    if order == 2:
        rates = {n for n in names if n.endswith("_t") and n[:-2] in names}
        # One prime marks a state that has no velocity, such as the current in a motor.
        plain = [n for n in names if primes.get(n) == 1 and n not in rates]
        velocities = {n: f"{n}_t" for n in names if n not in (*rates, *plain)}
        if not velocities:
            raise DataError("with order=2, a position's equation is written as x or x'', not as x'")
        if lost := set(names) - {*velocities, *velocities.values(), *plain}:
            raise DataError(f"{min(lost)!r} would be an acceleration; leave it out with names=")
        names = [*velocities, *velocities.values(), *plain]
    keys = as_names([velocities.get(key, key) for key in keys], "equations")
    return tuple(names), velocities, dict(zip(keys, forms.values(), strict=True))


def _check_states(
    records: Records, measured: Sequence[str], states: Sequence[str], may_hide: set[str]
) -> None:
    if len(states) > MAX_STATES:
        raise DataError(
            f"there are {len(states):,} states, and the limit is {MAX_STATES}; the data must have "
            "shape (samples, states), and names= (--names) chooses columns of a table"
        )
    empty = [name for name in measured if np.isnan(np.concatenate(records.column(name))).all()]
    if len(empty) == len(measured):
        raise DataError("no state was measured: every column is an input, or holds only NaN")
    if lost := [name for name in empty if name not in may_hide]:
        raise DataError(
            f"column {lost[0]!r} holds only NaN; leave it out, or give it a form in equations= to "
            "make it a hidden state"
        )
