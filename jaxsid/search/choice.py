"""The choice among models of rising size, by their forecasts.

Likelihood assumes that what a model leaves is independent noise. On a real rig it is not, and
likelihood goes on buying terms that describe the quirks of one record.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from .candidates import FEW_VARIABLES, terms_of
from .families import DEGREE_PRICE, monomials
from .fitting import Fit, refit, settle
from .forecasting import Forecasts, forecast, longest_stretch, period
from .survey import Survey

# A forecast is not clearly worse while its error exceeds the best by less than this share of the
# data's variance, plus, if the errors are correlated, this share of the best and a standard error.
NEGLIGIBLE, _RELATIVE = 5e-4, 0.1
# Forecasts are compared as far ahead as it takes their error to grow by this much.
_USEFUL = 0.1
_FEW_STRETCHES = 3
# Noise with this share of a state's variance is heavy.
_HEAVY = 0.02
# A model with more parameters than this is pruned in long strides, and not refined by shooting.
_LARGE = 30


def smaller(fit: Fit, drops: int = 1, iterations: int = 12) -> Fit | None:
    """The fit without the terms that it would miss least."""
    survey = Survey(fit, ())
    if not (fit.terms and survey.usable):
        return None
    choice = survey.weigh(fit.terms)
    for _ in range(drops):
        choice = min(survey.smaller(choice), key=lambda each: each.misfit)
    child = refit(fit, choice.coefficients, iterations=iterations)
    return child if np.isfinite(child.deviance) else None


def by_size(best: Fit, others: Iterable[Fit]) -> dict[int, Fit]:
    """`best`, and the fit with the best score of each other size."""
    found = {best.size: best}
    for fit in others:
        rival = found.get(fit.size)
        if rival is not best and np.isfinite(fit.deviance) and (not rival or fit.excess(rival) < 0):
            found[fit.size] = fit
    return found


def simplest(
    best: Fit, others: Iterable[Fit], champions: Sequence[Fit]
) -> tuple[Fit, dict[Fit, float]]:
    """The smallest model that forecasts not clearly worse than any, and each one's error.

    They are `best`, ever smaller ones from `others` or by backward elimination, and `champions`.
    """
    record, known = best.record, by_size(best, others)
    far = max(period(record), 0.6 * longest_stretch(record))
    horizon = _useful_horizon(best, far)
    errors: dict[Fit, np.ndarray] = {}
    sound: list[Fit] = []

    def compare(fit: Fit) -> float:
        ahead = forecast(polished(fit, horizon), horizon, held_out=True)
        errors[fit] = ahead.by_start(horizon)
        sound.extend([fit] * (not ahead.diverged))
        return errors[fit].mean()

    fit, failures = best, 0
    while fit is not None and failures < 2:
        error, least = compare(fit), min((errors[each].mean() for each in sound), default=np.inf)
        failures = failures + 1 if error > 3 * least + 10 * NEGLIGIBLE else 0
        # Far from any likely size, several terms go at once.
        child = smaller(fit, 1 + len(fit.terms) // (20 if fit.size <= _LARGE else 4))
        fit = child and by_size(fit, [child, *known.values()])[child.size]
    for fit in champions:
        if all({*fit.terms} != {*other.terms} for other in errors):
            compare(fit)
    sound = sound or list(errors)
    leader = min(sound, key=lambda fit: errors[fit].mean())
    # A champion that forecasts far better than the fit with the best score takes its place.
    ahead = [
        fit
        for fit in champions
        if fit in sound and errors[fit].mean() < errors[sound[0]].mean() / 2
    ]
    first = min(ahead, key=lambda fit: errors[fit].mean(), default=sound[0])
    independent = max(record.sizes.duration / horizon, 2)

    def acceptable(fit: Fit) -> bool:
        excess, least = errors[fit] - errors[leader], errors[leader].mean()
        if best.correlation > 1.5:
            chance = min(excess.std() / np.sqrt(independent), least)
            return excess.mean() <= NEGLIGIBLE + _RELATIVE * least + chance
        # With white innovations the likelihood is sound. It yields only where nothing is at stake.
        return np.abs(errors[fit] - errors[first]).mean() <= NEGLIGIBLE

    good = sorted(filter(acceptable, sound), key=lambda fit: (fit.size, errors[fit].mean()))
    chosen = good[0] if good else best
    plain = _plainer(chosen)
    if (
        plain
        and compare(plain) < 1.5 * errors[chosen].mean()
        and plain in filter(acceptable, sound)
    ):
        chosen = plain
    return chosen, {fit: each.mean() for fit, each in errors.items()}


def _plainer(fit: Fit) -> Fit | None:
    """The fit with one term swapped for a linear one, where that costs least."""
    structure = fit.structure
    dear = [term for term in fit.terms if term.price > DEGREE_PRICE]
    linear = monomials(structure.variables, 1)[1:]
    offers = {term.direction: terms_of(structure, linear, term.direction) for term in dear}
    if not dear or len(offers) > FEW_VARIABLES:
        return None
    survey = Survey(fit, [term for terms in offers.values() for term in terms])
    swaps = [
        survey.weigh([new, *(term for term in fit.terms if term is not old)])
        for old in (dear if survey.usable else [])
        for new in offers[old.direction]
        if new not in fit.terms
    ]
    plain = refit(fit, min(swaps, key=lambda swap: swap.misfit).coefficients) if swaps else None
    return plain if plain and np.isfinite(plain.deviance) else None


def _useful_horizon(fit: Fit, far: float) -> float:
    """How far ahead, up to `far`, the fit's forecasts keep most of their skill."""
    short, horizon = period(fit.record), far
    ahead: Forecasts = forecast(fit, far)
    while horizon > short and not ahead.error(horizon) - ahead.error(short) < _USEFUL:
        horizon = max(horizon / 2, short)
    return horizon


def polished(fit: Fit, horizon: float | None = None, starts: Iterable[Fit] = ()) -> Fit:
    """The fit with the parameters and states of multiple shooting, if it forecasts clearly better.

    Process noise forgives an error that builds up slowly, such as that of a frequency. Shooting
    forbids it over stretches of twice the horizon. The noise levels stay as they were, and the
    distance between the two estimates is added to the standard errors. Shooting begins from
    `fit`, and from any other `starts` with the same terms.
    """
    record, longest = fit.record, longest_stretch(fit.record)
    # Noise that grows with the signal can likewise excuse a misfit where the signal is large.
    noise = np.asarray(fit.estimate.noise)
    heavy = (
        noise[1] * record.sizes.magnitude > np.maximum(noise[0], _HEAVY * record.scale**2)
    ).any()
    if not (0 < fit.size <= _LARGE and (fit.loose_states or heavy)):
        return fit
    horizon = horizon or _useful_horizon(fit, longest)
    count = max(round(longest / (2 * horizon)), 1)
    clock = np.cumsum(record.mesh.steps)[record.at_samples]
    clock -= np.maximum.accumulate(np.where(record.samples.first | record.restarts, clock, 0))
    segment = np.minimum(clock // (longest / count), count - 1)
    cut = replace(record, restarts=record.restarts | (np.diff(segment, prepend=0) > 0))
    before = forecast(fit, horizon).error(horizon)
    noise = np.outer([1, 0, 0], before * record.scale**2 + record.least_noise)
    best, least = fit, 0.7 * before
    for start in [fit, *(start for start in starts if start.terms == fit.terms)]:
        xs = fit.xs if start is fit else start.xs[start.record.at_samples][record.sample]
        shot = settle(
            fit.structure, cut, start.values, xs, noise, iterations=20 if fit.terms else 60
        )
        if not np.isfinite(shot.deviance):
            continue
        estimate = fit.estimate._replace(parameters=shot.estimate.parameters, xs=shot.estimate.xs)
        moved = estimate.parameters - fit.estimate.parameters
        covariance = fit.covariance + np.outer(moved, moved)
        trial = replace(fit, estimate=estimate, covariance=covariance, shot=shot)
        # Over many short stretches the fitted first states alone would flatter any parameters.
        unaided = replace(trial, estimate=estimate._replace(xs=fit.estimate.xs))
        if count > _FEW_STRETCHES and not forecast(unaided, horizon).error(horizon) < before:
            continue
        if (after := forecast(trial, horizon).error(horizon)) < least:
            best, least = trial, after
    return best
