"""Why other equations fit the data as well, if they do."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import sympy

from ..models.formula import evaluate
from ..solvers.whitening import whiten
from .candidates import continuous
from .families import monomials
from .fit import Fit
from .survey import Survey

_PROBES = 500
_MOST_MONOMIALS = 130
# How much wider than usual the first states and the constants may range in a test of what is known.
_WIDER = 100.0
# Constants that differ by this many standard errors are another solution.
_APART = 5.0


def _probes(fit: Fit) -> tuple[dict[Any, np.ndarray], dict[Any, np.ndarray]]:
    """Values of the variables along the data, and all over the box that the data span."""
    rows = fit.record.at_samples[:: 1 + len(fit.record.at_samples) // _PROBES]
    rng = np.random.default_rng(0)
    along = {symbol: data[rows] for symbol, data in fit.visited.items()}
    return along, {
        symbol: rng.uniform(data.min(), data.max(), _PROBES) for symbol, data in along.items()
    }


def _relation(fit: Fit) -> Any:
    """A polynomial that vanishes on the data, within the precision of the fit, or None.

    Adding it to any equation changes nothing along the data. It counts if it is no more complex
    than the terms of the model.
    """
    record, (along, box) = fit.record, _probes(fit)
    moving = [
        symbol
        for symbol, data in continuous(fit, along).items()
        if np.ptp(data) > 1e-9 * np.abs(data).max()
    ]
    entries = [entry for term in fit.terms for _, entry in term.vector]
    parts = [
        part
        for entry in entries
        for part in sympy.Add.make_args(entry.expand() if fit.structure.constrained else entry)
    ]
    degree = max(
        (
            sum(p for b, p in part.as_powers_dict().items() if b in along and p % 1 == 0)
            for part in parts
        ),
        default=0,
    )
    noise = np.sqrt(fit.usual_variances) / record.scale
    precision = max(
        5 * float(noise[record.sizes.counts > 0].mean()) / np.sqrt(len(record.at_samples)), 1e-6
    )
    for order in range(1, int(degree) + 1):
        functions = [function for function, _ in monomials(tuple(moving), order)]
        if len(moving) < 2 or len(functions) > min(_MOST_MONOMIALS, len(along[moving[0]]) / 3):
            break
        on_data, in_box = (np.array(evaluate(functions, values, np)).T for values in (along, box))
        sizes = np.linalg.norm(in_box, axis=0)
        whitener = np.linalg.pinv(np.linalg.qr(in_box / sizes, mode="r")) * np.sqrt(
            _PROBES / len(on_data)
        )
        _, thinness, axes = np.linalg.svd(on_data / sizes @ whitener, full_matrices=False)
        if (thin := thinness < min(precision, 0.02)).any():
            weights = _sparsest(whitener @ axes[thin].T)
            # Some long polynomial comes near any thin attractor. It counts only if it is exact.
            if np.count_nonzero(weights) > len(moving) + 2 and thinness[-1] > precision / 30:
                continue
            weights = weights / sizes / (weights / sizes)[np.flatnonzero(weights)[-1]]
            return sympy.Add(
                *(
                    sympy.Float(w, 3) * f if w != 1 else f
                    for w, f in zip(weights, functions, strict=True)
                    if w
                )
            )
    return None


def _sparsest(basis: np.ndarray) -> np.ndarray:
    """The vector of the span with the fewest entries that matter, by Gauss-Jordan elimination."""
    rows = basis.T.copy()
    for index in range(len(rows)):
        pivot = np.abs(rows[index]).argmax()
        rows[index] /= rows[index, pivot]
        others = np.arange(len(rows)) != index
        rows[others] -= np.outer(rows[others, pivot], rows[index])
    rows[np.abs(rows) < 0.03] = 0
    return rows[np.count_nonzero(rows, axis=1).argmin()]


def _rival(fit: Fit, surveys: Sequence[Survey]) -> str | None:
    """Other terms that score about as well, and give a different field near the data."""
    _, box = _probes(fit)
    wider = {z: data.mean() + 1.5 * (data - data.mean()) for z, data in box.items()}
    values = wider | {s: fit.values.get(s, c.guess) for s, c in fit.structure.constants.items()}

    def field(coefficients: Any) -> np.ndarray:
        total = np.zeros((len(fit.structure.states), _PROBES))
        for term, coefficient in coefficients.items():
            for state, entry in term.vector:
                total[state] += coefficient * evaluate([entry], values, np)[0]
        return total

    close = [c for survey in surveys for c in survey.weighed.values() if abs(c.promise) < 2]
    close = [choice for choice in close if not {*fit.terms} <= choice.coefficients.keys()]
    own = field({term: fit.values[term] for term in fit.terms}) if close else 0
    for choice in sorted(close, key=lambda choice: choice.promise)[:5]:
        if (
            np.nanmean((field(choice.coefficients) - own) ** 2, 1) > 0.04 * np.nanmean(own**2, 1)
        ).any():
            lost, new = (
                {*a} - {*b} for a, b in itertools.permutations([fit.terms, choice.coefficients])
            )
            return (
                f"with {_listed(fit, new, values)} in place of {_listed(fit, lost, values)}"
                if new
                else f"without {_listed(fit, lost, values)}"
            )
    return None


def _listed(fit: Fit, terms: Any, values: dict[Any, Any]) -> str:
    numbers = {symbol: sympy.Float(values[symbol], 3) for symbol in fit.structure.constants}
    return " and ".join(sorted({str(term.function.xreplace(numbers)) for term in terms}))


def _unaided_errors(fit: Fit) -> np.ndarray:
    """The parameters' standard errors without the priors that hold a hidden state's scale."""
    record, size = fit.record, fit.size
    whitened = whiten(
        fit.field, record.pieces, fit.estimate.point, _WIDER * record.sizes.scale, remember=False
    )
    units = np.abs(fit.estimate.parameters[:size]) + np.sqrt(fit.covariance.diagonal()[:size])
    design = np.vstack([np.nan_to_num(whitened.triangle[:, :size]) * units, np.eye(size) / _WIDER])
    return units * np.linalg.norm(np.linalg.pinv(design), axis=1)


def _inseparable(fit: Fit) -> list[str]:
    """The user's constants that are hardly determined, and mostly because of other parameters."""
    errors = np.sqrt(fit.covariance.diagonal()[: fit.size])
    alone = 1 / (np.linalg.norm(fit.triangle[:, : fit.size], axis=0) + 1e-300)
    phases = fit.structure.phases
    sizes = np.array([np.pi if key in phases else abs(value) for key, value in fit.values.items()])
    vague = ((errors > 30 * alone) | (alone > 3 * errors)) & (errors > sizes / 2)
    if fit.constants and fit.record.hidden.any():
        vague |= _unaided_errors(fit) > sizes / 2
    flagged = itertools.compress(fit.constants, vague[len(fit.terms) :])
    return [name for symbol in flagged if (name := fit.structure.constants[symbol].name)]


def _twin(fit: Fit, ties: Sequence[Fit]) -> str | None:
    """Constants far from the fit's that other starts led to, and that fit as well."""
    if fit.terms or not ties:
        return None
    along, _ = _probes(fit)
    errors = np.sqrt(fit.covariance.diagonal() * fit.correlation)

    def field(values: dict[Any, float]) -> np.ndarray:
        return np.array(evaluate((entry for _, entry in fit.structure.offset), along | values, np))

    own = field(fit.values)
    for tie in ties:
        # The sign of a hidden state, or a whole turn of a phase, makes no other solution.
        moved = [
            symbol
            for symbol, error in zip(fit.constants, errors, strict=False)
            if abs(abs(tie.values[symbol]) - abs(fit.values[symbol]))
            > _APART * error + 0.05 * abs(fit.values[symbol])
        ]
        if moved and ((own - field(tie.values)).std(1) > 0.05 * own.std(1)).any():
            return ", ".join(f"{symbol} = {tie.values[symbol]:.3g}" for symbol in moved)
    return None


def not_identifiable(
    fit: Fit, shot: Fit | None, surveys: Sequence[Survey], ties: Sequence[Fit]
) -> str | None:
    """The warning, for a fit, its refit by shooting, and what the search met near it."""
    # Process noise of a set size would fix a hidden state's scale, and shooting has none.
    if names := _inseparable(shot or fit):
        return (
            f"The data cannot separate the constants {', '.join(names)}: other values fit as well. "
            "Replace one of them by its known value, or measure more."
        )
    if twin := _twin(fit, ties):
        return (
            f"Another solution fits as well: {twin}. Choose between them with guesses or bounds "
            "in constants=, or measure another state."
        )
    if fit.terms and (relation := _relation(fit)) is not None:
        return (
            f"The data stay on {relation} = 0, so other equations fit them as well, and these are "
            "only the simplest. Add a run that starts somewhere else."
        )
    if rival := _rival(fit, surveys):
        return (
            f"A model {rival} fits as well, but behaves differently near these data. "
            "Measure for longer, or add a run that starts somewhere else."
        )
    return None
