"""What the data leave open or contradict, in plain words."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import sympy

from ..models.formula import derivative, evaluate
from .conserving import Named
from .families import monomials
from .fitting import Fit
from .residuals import dependent_variables
from .survey import Choice, Survey

_PROBES = 500
_MOST_MONOMIALS = 130
# The chance that a correct model is told that its errors depend on a variable, for each pair.
_LEVEL = 1e-5
LEAST_SKILL = 0.5


def confidence(fit: Fit, surveys: Sequence[Survey]) -> np.ndarray:
    """For each term, its probability against the best model that was weighed without it."""
    own = Survey(fit, ())
    choices: list[Choice] = [c for survey in surveys for c in survey.weighed.values()]
    if own.usable:
        choices += [
            own.weigh([other for other in fit.terms if other is not term]) for term in fit.terms
        ]
    gaps = [
        min((c.promise for c in choices if term not in c.coefficients), default=0)
        for term in fit.terms
    ]
    return np.append(1 / (1 + np.exp(-np.maximum(gaps, 0) / 2)), np.ones(len(fit.constants)))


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
    moving = [symbol for symbol, data in along.items() if np.ptp(data) > 1e-9 * np.abs(data).max()]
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
    noise = (
        np.sqrt(fit.estimate.noise[0] + fit.estimate.noise[1] * record.sizes.magnitude)
        / record.scale
    )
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


def _inseparable(named: Named, user_names: set[str]) -> list[str]:
    """The user's constants that are hardly determined, and mostly because of other parameters."""
    model, covariance = named.model, named.covariance
    errors = np.sqrt(covariance.diagonal())
    alone = 1 / (np.linalg.norm(named.fit.triangle[:, named.order], axis=0) + 1e-300)
    entangled = (errors > 30 * alone) | (alone > 3 * errors) | named.fit.record.hidden.any()
    vague = entangled & (errors > np.abs(model.parameters) / 2)
    return [
        name for name, flag in zip(model.names, vague, strict=True) if flag and name in user_names
    ]


def not_identifiable(named: Named, surveys: Sequence[Survey], user_names: set[str]) -> str | None:
    """Why other fields fit as well, if they do."""
    fit = named.fit
    if names := _inseparable(named, user_names):
        return (
            f"The data cannot separate the constants {', '.join(names)}: other values fit as well. "
            "Replace one of them by its known value, or measure more."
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


def poor_fit(fit: Fit, error: float) -> str | None:
    """What the model's errors still depend on. `error` is that of its forecasts."""
    # Structure in errors this small is that of a solver or of rounding.
    if not error > 1e-5:
        return None
    states = fit.structure.states
    found = [
        f"those of {state} depend on {', '.join(map(str, variables[:3]))}"
        for state, variables in zip(states, dependent_variables(fit, _LEVEL), strict=True)
        if variables
    ]
    if found:
        return (
            f"The model's errors are not plain noise: {'; '.join(found[:4])}. A term may be "
            "missing; suggest one with terms=, or add the input or state that acts there."
        )
    if fit.correlation > 3:
        return (
            "The model's errors are correlated in time. Something unmeasured may act on the "
            "system, or the sensor may smooth; add the missing input or state if there is one."
        )
    return None


def not_conserved(named: Named, given: int) -> str | None:
    """How far the estimated states drift in the first `given` invariants, or rise in the other."""
    fit, model, record = named.fit, named.model, named.fit.record
    if not fit.loose_states:
        return None
    values = fit.visited | {sympy.Symbol(name): value for name, value in model.constants.items()}
    variances = fit.estimate.noise[0] + fit.estimate.noise[1] * fit.xs**2
    variances = np.where(record.sizes.counts > 0, variances, fit.corrected.variance[: len(record)])
    falling = [] if model.decreasing is None else [model.decreasing]
    for index, quantity in enumerate([*model.invariants[:given], *falling]):
        level, *gradient = evaluate(
            [quantity, *(derivative(quantity, x) for x in fit.structure.states)], values, np
        )
        slopes = np.transpose(gradient) ** 2
        noise, size = (
            np.sqrt(np.nanmedian((slopes * each).sum(1))) for each in (variances, record.scale**2)
        )
        runs = np.split(level, np.flatnonzero(record.mesh.fresh)[1:])
        rises = (
            run - np.fmin.accumulate(run) if index >= given else np.abs(run - run[0])
            for run in runs
        )
        drift = max(np.nanmax(rise, initial=0) for rise in rises)
        if drift > max(2 * noise, 1e-3 * size):
            numbers = {sympy.Symbol(name): sympy.Float(v, 4) for name, v in model.constants.items()}
            verb, option = ("rises", "decreasing") if index >= given else ("drifts", "invariant")
            return (
                f"{quantity.xreplace(numbers)} {verb} by {drift:.3g} within a run, where noise "
                f"explains about {noise:.2g}. The model obeys it all the same, so it misfits. "
                f"Check the formula, or leave out {option}=."
            )
    return None
