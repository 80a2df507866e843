"""A report for other programs: plain data, and a NumPy function."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..numerics.errors import DataError
from .driving import name_sources
from .fitted import Fitted, system_of
from .json_values import plain
from .notation import parsable


def to_dict(fitted: Fitted) -> dict[str, Any]:
    """The findings as strict JSON values."""
    decreasing = fitted.decreasing
    return plain(
        _model(fitted)
        | {
            "states": fitted.states,
            "inputs": fitted.model.inputs,
            "time": fitted.source.time_label,
            "constants": fitted.constants,
            "standard_errors": fitted.standard_errors,
            "confidence": fitted.confidence,
            "invariants": [parsable(invariant) for invariant in fitted.invariants],
            "decreasing": None if decreasing is None else parsable(decreasing),
            "noise": fitted.noise,
            "relative_noise": fitted.relative_noise,
            "process_noise": fitted.process_noise,
            "horizon": fitted.horizon,
            "start": dict(zip(fitted.states, fitted.start, strict=True)),
            "outliers": [outlier._asdict() for outlier in fitted.outliers],
            "warnings": fitted.warnings,
            "notes": fitted.source.notes,
            "rivals": [_model(rival) for rival in fitted.rivals],
        }
    )


def _model(fitted: Fitted) -> dict[str, Any]:
    return {
        "equations": {state: parsable(form) for state, form in fitted.to_sympy().items()},
        "size": fitted.size,
        "skill": fitted.skill,
        "score": fitted.finding.chosen.score,
    }


def to_numpy(fitted: Fitted, inputs: Any) -> Callable[[float, Any], np.ndarray]:
    """f(t, x), computed by NumPy alone."""
    model = fitted.model.with_parameters(np.asarray(fitted.model.parameters))
    sources = name_sources(system_of(fitted), inputs)
    for name, source in sources.items():
        if not callable(source) and np.ndim(source) > 0:
            raise DataError(f"the input {name!r} must be a function of time, or one number")

    def derivative(t: float, x: Any) -> np.ndarray:
        values = (sources.get(name, t) for name in model.inputs)
        u = np.array([value(t) if callable(value) else value for value in values], float)
        return np.asarray(model(np.asarray(x, float).T, u.reshape(-1))).T

    return derivative
