"""Descent over sets of terms: surveys propose them, and full fits judge them."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from .choice import Contest
from .fit import Fit
from .fitting import refit
from .revision import revise
from .survey import Choice, Survey, surveys
from .terms import Term

# A proposal is fitted in full if it promises to be at most this much worse than the best.
MARGIN = 3.0
_ROUNDS = 12
_REVISIONS = 3
# A descent that grows back after this many comparisons by forecast would only go on doing so.
_CONTESTS = 2
# An imperfect model with more terms than this in one direction must earn them by its forecasts.
CROWDED = 6

Blocks = Callable[[Fit], Iterable[Sequence[Term]]]


class Search:
    """The best fit so far, and the others on the same record. It starts from a rough fit."""

    def __init__(self, fit: Fit, starts: Sequence[Fit] = (), ties: Sequence[Fit] = ()) -> None:
        self.best = fit
        self.fits: dict[frozenset[Term], Fit] = {}
        # The surveys made around `best`, which know its near rivals.
        self.surveys: list[Survey] = []
        # The known form alone, and the best fits of earlier descents.
        self.champions: list[Fit] = []
        self.contested: set[frozenset[Term]] = set()
        # Other fits of a known form: from which to shoot, and those that are as likely.
        self.starts, self.ties = starts, ties
        self._beaten: set[frozenset[Term]] = set()
        # The most parameters that an imperfect model may have.
        self.budget = np.inf
        # Its forecasts leave nothing to gain, so only a simpler or an exact model is of use.
        self.content = False

    def offer(self, fit: Fit) -> None:
        """Remember a fit, and take it if it is better."""
        key, first = frozenset(fit.terms), not self.fits
        if first and not np.isfinite(fit.deviance):
            return
        if not first and (fit.erratic or not self._affords(fit)):
            return
        if key not in self.fits or not self.fits[key].deviance < fit.deviance:
            self.fits[key] = fit
        # Scores are compared in pairs, so a model that has lost once must not come round again.
        fresh = key not in self._beaten or key == frozenset(self.best.terms)
        if first or (fresh and fit.excess(self.best) < (-1 if fit.imperfect else -0.05)):
            self._beaten = set() if first else {*self._beaten, frozenset(self.best.terms)}
            self.best, self.surveys = fit, []

    def attempt(self, survey: Survey, choice: Choice) -> Fit:
        """Fit a choice in full, unless that was done before."""
        if (known := self.fits.get(frozenset(choice.coefficients))) is not None:
            return known
        best = self.best
        hopeless = best.deviance + best.correlation * (best.price + 20) if self.fits else np.inf
        fit = refit(survey.fit, choice.coefficients, noise=survey.noise, hopeless=hopeless)
        self.offer(fit)
        return fit

    def judge(self, survey: Survey, choices: Iterable[Choice], most: int = 3) -> None:
        """Fit the most promising of the choices in full."""
        nearly_exact = 0.02 * survey.misfit + survey.fit.settled_misfit
        choices = [
            c for c in choices if len(c.coefficients) <= self.budget or c.misfit < nearly_exact
        ]
        ranked = sorted({frozenset(c.coefficients): c for c in choices}.values(), key=_promise)
        leading = [
            choice for choice in ranked[:5] if choice.promise < max(ranked[0].promise, 0) + 30
        ]
        distinct = {frozenset(c.coefficients): c for c in [*map(survey.pruned, leading), *leading]}
        fresh = [choice for key, choice in distinct.items() if key not in self.fits]
        for choice in sorted(fresh, key=_promise)[:most]:
            if self.fits and not choice.promise < MARGIN + self.best.excess(survey.fit):
                break
            self.attempt(survey, choice)

    def descend(self, blocks: Blocks, thorough: bool = True) -> None:
        """Survey and refit until no block of candidates improves the best fit."""
        contests = 0
        for count in range(_ROUNDS):
            before = self.best
            for block in blocks(before):
                self._improve(block, thorough)
            if not self.fits:
                self.offer(empty if np.isfinite((empty := refit(before, {})).deviance) else before)
            self._revise()
            done = self.best is before
            if (done or count > 1) and self.best.imperfect and crowded(self.best):
                if frozenset(self.best.terms) in self.contested:
                    break
                self._simplify()
                if (contests := contests + 1) == _CONTESTS:
                    break
            if done or (count > 1 and {*self.best.terms} == {*before.terms}):
                break
        self.champions.append(self.best)

    def contest(self) -> Contest:
        """The best fit against simpler ones and the earlier champions."""
        return Contest(self.best, self.fits.values(), self.champions, self.starts)

    def _affords(self, fit: Fit) -> bool:
        """Past the budget, each term must cut the errors of an equation tenfold."""
        gain = (self.best.deviance - fit.deviance) / fit.record.sizes.counts.max()
        return not fit.imperfect or bool(fit.size <= self.budget + max(gain, 0) / np.log(100))

    def _simplify(self) -> None:
        """Take the simplest model that forecasts, and from now on allow few more terms."""
        contest = self.contest()
        chosen = contest.winner
        self.contested |= {frozenset(self.best.terms), frozenset(chosen.terms)}
        self.champions.append(chosen)
        spare = max(3, 2 * len(chosen.structure.directions))
        self.content = contest.error(chosen) <= contest.negligible
        self.budget = chosen.size + spare * (not self.content)
        self.fits = {}
        self.offer(chosen)

    def _improve(self, block: Sequence[Term], thorough: bool) -> None:
        fit = self.best
        for survey in surveys(fit, block):
            self.surveys.append(survey)
            self.judge(survey, _proposals(survey, thorough))
            if self.best is fit:
                self.judge(survey, _restarts(survey, thorough), 2)
            if self.best is not fit:
                break

    def _revise(self) -> None:
        """Revise the record by the best fit. Older fits then no longer compare."""
        for _ in range(_REVISIONS):
            fit = revise(self.best)
            if fit is self.best or fit.erratic or not np.isfinite(fit.deviance):
                break
            self.fits = {}
            self.offer(fit)


def crowded(fit: Fit, most: int = CROWDED) -> bool:
    """Whether some direction has more terms than `most`."""
    return max(Counter(term.direction for term in fit.terms).values(), default=0) > most


def _promise(choice: Choice) -> float:
    return choice.promise


def _proposals(survey: Survey, thorough: bool) -> Iterator[Choice]:
    """Local searches from the present terms, from none and from all, at several prices."""
    fit, everything = survey.fit, list(survey.column)
    unexplained = survey.least_misfit / fit.record.rows
    level = max(1.0, unexplained)
    yield survey.choose(fit.terms, level)
    yield survey.choose((), level)
    if thorough:
        yield survey.choose(everything, level)
    if unexplained < 0.5 * min(1, survey.misfit / fit.record.rows):
        # The noise levels are about to fall, and weaker terms will then count.
        yield survey.choose(everything if thorough else fit.terms, max(unexplained, 1e-6))
    yield survey.choose(fit.terms, level * 0.5)
    yield survey.choose(fit.terms, level * 3 * fit.correlation)
    if fit.correlation > 1:
        yield survey.choose(fit.terms, level * fit.correlation)


def _restarts(survey: Survey, thorough: bool) -> Iterator[Choice]:
    """Ways out of a local minimum: bar a term, take too many, or begin one equation anew."""
    fit = survey.fit
    level = 0.7 * fit.correlation * max(1.0, survey.least_misfit / fit.record.rows)
    directions = dict.fromkeys(term.direction for term in survey.candidates)
    for term in [term for term in fit.terms if term.direction in directions][:20]:
        yield survey.choose(fit.terms, level, [term])
    yield survey.choose(survey.subset(fit.terms, 0.15 * level), level)
    for direction in list(directions)[:10]:
        rest = [term for term in fit.terms if term.direction != direction]
        own = [term for term in survey.column if term.direction == direction]
        for dearest in (-1, 3, 4.5) if thorough else (-1, 3):
            yield survey.choose([*rest, *(term for term in own if term.price <= dearest)], level)
