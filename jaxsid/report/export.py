"""A report for other programs: plain data, and a NumPy function."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..io.json_values import plain
from ..numerics.errors import DataError
from .driving import name_sources
from .printing.notation import parsable
from .summary import Summary, system_of

# The attributes that are plain values as they stand.
_PLAIN = ["constants", "standard_errors", "confidence", "noise", "relative_noise", "process_noise"]
_PLAIN += ["horizon", "warnings", "notes"]


def to_dict(summary: Summary) -> dict[str, Any]:
    """What `jaxsid identify --json` prints. SymPy parses the text in `equations`."""
    findings = {
        "states": summary.states,
        "inputs": summary.model.inputs,
        "time": summary._source.time_label,
        "invariants": [parsable(invariant) for invariant in summary.invariants],
        "decreasing": None if summary.decreasing is None else parsable(summary.decreasing),
        "start": dict(zip(summary.states, summary.start, strict=True)),
        "outliers": [outlier._asdict() for outlier in summary.outliers],
    }
    findings |= {name: getattr(summary, name) for name in _PLAIN}
    return plain(_model(summary) | findings | {"rivals": [*map(_model, summary.rivals)]})


def _model(summary: Summary) -> dict[str, Any]:
    equations = {state: parsable(form) for state, form in summary.to_sympy().items()}
    return dict(equations=equations, size=summary.size, skill=summary.skill, score=summary.score)


def to_numpy(summary: Summary, inputs: Any = None) -> Callable[[float, Any], np.ndarray]:
    """The derivative as a plain function f(t, x) in NumPy, for SciPy's `solve_ivp`."""
    model = summary.model.with_parameters(np.asarray(summary.model.parameters))
    sources = name_sources(system_of(summary), inputs)
    for name, source in sources.items():
        if not callable(source) and np.ndim(source) > 0:
            raise DataError(f"the input {name!r} must be a function of time, or one number")

    def derivative(t: float, x: Any) -> np.ndarray:
        values = (sources.get(name, t) for name in model.inputs)
        u = np.array([value(t) if callable(value) else value for value in values], float)
        return np.asarray(model(np.asarray(x, float).T, u.reshape(-1))).T

    return derivative
