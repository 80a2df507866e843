"""The final choice among models of rising size, by their forecasts."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .descent import Search
from .fitting import DEBUG, Fit, refit, settle, show
from .forecasting import Forecasts, forecast, longest_stretch, period
from .survey import Survey

# A forecast is not clearly worse while its error exceeds the best by less than this share of the
# best, plus this share of the data's variance, plus the standard error of the difference.
_RELATIVE, _ABSOLUTE = 0.1, 2e-4
# Forecasts are compared as far ahead as the best of them has this much error.
_USEFUL = 0.1


class Ranked(NamedTuple):
    """The chosen fit first, then its rivals."""

    fits: list[Fit]
    forecasts: list[Forecasts]
    horizon: float


def choose(search: Search) -> Ranked:
    """The best fit by its score, unless it misfits or diverges; then the simplest that forecasts.

    Likelihood assumes that what is left is independent noise. On a real rig it is not, and
    likelihood goes on buying terms that describe this record's quirks.
    """
    best, short = search.best, period(search.best.record)
    doubtful = best.redundancy > 1
    far = max(short, 0.3 * longest_stretch(best.record)) if doubtful or best.loose_states else short
    forecasts = {best: forecast(best, far)}
    doubtful |= forecasts[best].diverged
    fits = _by_size(search, best.size if doubtful else 1)
    chosen = best
    if doubtful:
        forecasts |= {fit: forecast(fit, far) for fit in fits if fit not in forecasts}
        sound = [fit for fit in fits if not forecasts[fit].diverged] or fits
        horizon = _useful_horizon([forecasts[fit] for fit in sound], short, far)
        errors = {fit: forecasts[fit].by_start(horizon) for fit in sound}
        leader = min(sound, key=lambda fit: errors[fit].mean())
        independent = max(best.record.sizes.duration / horizon, 2)
        chosen = next(fit for fit in sound if not _worse(errors[fit], errors[leader], independent))
        if DEBUG:
            for fit in fits: print(fit.size, f"{forecasts[fit].error(short):.5f} {forecasts[fit].error(horizon):.5f} {forecasts[fit].error(far):.5f}", forecasts[fit].diverged, fit is chosen, show(fit)[:100])
    rivals = [fit for fit in fits if fit is not chosen]
    rivals = sorted(rivals, key=lambda fit: abs(fit.size - chosen.size))[: 4 if doubtful else 2]
    ranked = [chosen, *sorted(rivals, key=lambda fit: fit.size)]
    return Ranked(ranked, [forecasts.get(fit) or forecast(fit, short) for fit in ranked], short)


def _by_size(search: Search, depth: int) -> list[Fit]:
    """The best fit of each size near the best, after up to `depth` steps of backward elimination."""
    best = fit = search.best
    surveys = [survey for survey in search.surveys if survey.noise is None]
    larger = [(c, s) for s in surveys for c in s.weighed.values() if len(c.coefficients) > len(best.terms)]
    found = list(search.fits.values())
    if larger and not any(other.size > best.size for other in found):
        choice = min(larger, key=lambda pair: pair[0].promise)[0]
        found.append(refit(best, choice.coefficients, iterations=4))
    for _ in range(depth):
        survey = Survey(fit, ())
        if not (fit.terms and survey.usable):
            break
        choice = survey.weigh(fit.terms)
        # Far from any likely size, several terms go at once.
        for _ in range(1 + len(fit.terms) // 12 if depth > 1 else 1):
            choice = min(survey.smaller(choice), key=lambda each: each.misfit)
        fit = search.fits.get(frozenset(choice.coefficients)) or refit(fit, choice.coefficients, iterations=12 if depth > 1 else 6)
        if not np.isfinite(fit.deviance):
            break
        found.append(fit)
    by_size = {best.size: best}
    for fit in found:
        if fit.size != best.size and np.isfinite(fit.deviance) and (fit.size not in by_size or fit.excess(by_size[fit.size]) < 0):
            by_size[fit.size] = fit
    sizes = sorted(by_size)
    return [by_size[size] for size in sizes[: sizes.index(best.size) + 2]]


def _useful_horizon(forecasts: list[Forecasts], short: float, far: float) -> float:
    horizon = far
    while horizon > short and not min(each.error(horizon) - each.error(short) for each in forecasts if each.error(short) <= 2 * min(f.error(short) for f in forecasts)) < _USEFUL:
        horizon = max(horizon / 2, short)
    return horizon


def _worse(errors: np.ndarray, least: np.ndarray, independent: float) -> bool:
    excess = errors - least
    chance = excess.std() / np.sqrt(independent)
    return bool(excess.mean() > _RELATIVE * least.mean() + _ABSOLUTE + min(chance, least.mean()))


def polish(fit: Fit) -> Fit:
    """The fit with its parameters and states from multiple shooting, if that forecasts better.

    Process noise forgives an error that builds up slowly, such as that of a frequency. Shooting
    forbids it over long stretches. The noise levels and standard errors stay those of `fit`.
    """
    record, longest = fit.record, longest_stretch(fit.record)
    if not (fit.size and fit.loose_states):
        return fit
    before = forecast(fit, longest)
    horizon = _useful_horizon([before], period(record), longest)
    horizon = min(2 * horizon, longest)
    clock = np.cumsum(record.mesh.steps)[record.at_samples]
    clock = clock - np.maximum.accumulate(np.where(record.samples.first | record.restarts, clock, 0))
    segment = np.minimum(clock // (longest / round(longest / horizon)), round(longest / horizon) - 1)
    cut = replace(record, restarts=record.restarts | (np.diff(segment, prepend=0) > 0))
    # The gap before each new segment is closed to nothing, so the nodes stay the same.
    noise = np.asarray(fit.estimate.noise) * [[1], [0], [0]]
    noise[0] = before.error(horizon) * record.scale**2 + record.least_noise
    shot = settle(fit.structure, cut, fit.values, fit.xs, noise)
    if not np.isfinite(shot.deviance):
        return fit
    trial = replace(fit, estimate=fit.estimate._replace(parameters=shot.estimate.parameters, xs=shot.estimate.xs))
    old, new = before.error(horizon), forecast(replace(trial, estimate=trial.estimate._replace(noise=noise), corrected=shot.corrected), longest).error(horizon)
    if DEBUG: print("polish", horizon, longest, old, new, show(trial))
    return trial if new < 0.7 * old else fit
