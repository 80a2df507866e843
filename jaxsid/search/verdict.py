"""The end of a search: the model to report, and its rivals."""

from collections.abc import Iterable

from .descent import CROWDED, MARGIN, Search, crowded
from .fit import Fit
from .fitting import refit
from .forecasting import forecast, period
from .simpler import by_size, smaller
from .survey import Choice

# A model with more extra terms than this is no near rival.
_MOST_EXTRA = 5


def choose(search: Search) -> tuple[Fit, list[Fit]]:
    """The model to report, and those whose forecasts it was compared with, if any."""
    if not (search.best.terms and _doubtful(search)):
        return search.best, []
    contest = search.contest()
    return contest.plainest(), [*contest.errors]


def rivals(search: Search, chosen: Fit, compared: Iterable[Fit]) -> list[Fit]:
    """The best models of the sizes next to the chosen one's, by rising size."""
    best = search.best
    known = by_size(chosen, search.fits.values()) | {fit.size: fit for fit in [*compared, chosen]}
    if min(known) == chosen.size and (
        fit := smaller(chosen, iterations=3 if chosen.record.large else 5)
    ):
        known[fit.size] = fit
    larger = [
        choice
        for choice in _weighed(search)
        if 0 < len(choice.coefficients) - len(best.terms) <= _MOST_EXTRA
    ]
    if max(known) == chosen.size and larger:
        likeliest = min(larger, key=lambda choice: choice.promise)
        fit = refit(best, likeliest.coefficients, iterations=3)
        known = by_size(chosen, [*known.values(), fit])
    sizes = sorted(known)
    place, reach = sizes.index(chosen.size), 2 if compared else 1
    return [
        known[size]
        for size in sizes[max(place - reach, 0) : place + 1 + reach]
        if size != chosen.size
    ]


def _weighed(search: Search) -> list[Choice]:
    """The choices that were weighed at the best fit's own noise levels."""
    return [c for each in search.surveys if each.noise is None for c in each.weighed.values()]


def _doubtful(search: Search) -> bool:
    """Whether the best score may belong to an approximation of this record, and not to a law."""
    best = search.best
    near = [choice for choice in _weighed(search) if choice.promise < MARGIN]
    replaceable = crowded(best, CROWDED - 2) and any(
        c.coefficients.keys() ^ {*best.terms} for c in near
    )
    unusual = crowded(best) or not best.polynomial
    return (
        best.imperfect
        or (best.heavy and not best.polynomial)
        or (unusual and (replaceable or bool(best.loose_states)))
        or (bool(search.contested) and crowded(best, CROWDED - 1))
        or forecast(best, period(best.record)).diverged
    )
