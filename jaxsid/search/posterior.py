"""The models that the data leave likely, each with its probability."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import sympy
from jaxtyping import Float

from ..likelihood.estimation import Point
from ..models.terms import Term, forms
from .conserving import conserving
from .problem import Problem
from .score import Fit, Values
from .stepwise import Pool
from .survey.remainder import Completion
from .survey.sieve import survey
from .survey.subsets import WINDOW, Offer, Subsets
from .variants import plainest_noise

# A model is taken as found once it is twice as likely as all others together.
PROBABLE = 2 / 3


class Member(NamedTuple):
    """One model of the posterior. Its score is a full fit's, or that of a survey."""

    score: float
    problem: Problem
    values: Values
    covariance: Float[np.ndarray, "parameters parameters"]

    @classmethod
    def of(cls, fit: Fit, score: float) -> "Member":
        """A fit at this score."""
        return cls(score, fit.problem, fit.values, fit.estimate.covariance[: fit.size, : fit.size])

    @property
    def terms(self) -> list[Term]:
        """The terms among its parameters."""
        return [key for key in self.values if isinstance(key, Term)]

    @property
    def numbers(self) -> dict[sympy.Symbol, float]:
        """The constants among its parameters."""
        return {key: value for key, value in self.values.items() if not isinstance(key, Term)}


@dataclass(frozen=True)
class Posterior:
    """The fit to report, and what else the data allow.

    Attributes:
        free: The fit before any invariant was imposed on it.
        members: The first has the terms of `free`, and the others follow by rising score.
        rivals: Full fits of the nearest other sizes, each with its score.
        ties: Other solutions of a known form.
        remainders: The first member with what its terms may have left out.
    """

    chosen: Fit
    free: Fit
    members: list[Member]
    rivals: list[tuple[Fit, float]]
    ties: list[Fit] = field(default_factory=list)
    remainders: list[Completion] = field(default_factory=list)

    @functools.cached_property
    def weights(self) -> Float[np.ndarray, " members"]:
        """The probability of each member."""
        scores = np.array([member.score for member in self.members])
        odds = np.exp((scores.min() - scores) / 2)
        return odds / odds.sum()

    def led_by(self, fit: Fit) -> "Posterior":
        """With another fit of the first member's terms to report."""
        first, *others = self.members
        return replace(self, chosen=fit, free=fit, members=[Member.of(fit, first.score), *others])

    def completed(self, completions: list[Completion]) -> "Posterior":
        """With remainders beside the first member's terms, and in place of some of them."""
        first, beside = self.members[0], [each for each in completions if not each.replaces]
        # Every member may have a remainder beside its terms, which multiplies its odds.
        whole = 1 + sum(each.odds for each in beside)
        others = [
            Member(first.score - 2 * np.log(odds / whole), first.problem, values, covariance)
            for odds, values, covariance, replaces in completions
            if replaces and odds > 1e-3 * whole
        ]
        members = [first, *sorted(self.members[1:] + others, key=lambda member: member.score)]
        return replace(self, members=members, remainders=beside)

    def probability(self, term: Term) -> float:
        """That the term belongs."""
        holds = [forms([term]) <= forms(member.terms) for member in self.members]
        return float(min(self.weights @ holds, 1))


def members_of(
    fits: Iterable[tuple[Fit, float]], subsets: Subsets | None, most: int = 200
) -> list[Member]:
    """The best account of each form: a full fit's where there is one, and else the survey's."""
    found: dict[frozenset, Member] = {}
    for fit, score in sorted(fits, key=lambda pair: pair[1]):
        if np.isfinite(score) or not found:
            found.setdefault(forms(fit.terms), Member.of(fit, score))
    best = min(member.score for member in found.values())
    for subset in subsets.ranked()[:most] if subsets else ():
        if subsets and (score := subsets.scores[subset]) < best + WINDOW:
            key = forms(subsets.offers[index].term for index in subset)
            if key not in found:
                # What has not been fitted in full does not come first.
                *_, values, covariance = subsets.proposal(subset)
                found[key] = Member(max(score, best + 1), subsets.fit.problem, values, covariance)
    likely = (member for member in found.values() if not member.score > best + 2 * WINDOW)
    return sorted(likely, key=lambda member: member.score)


def settle(pool: Pool, refits: int = 5) -> Subsets | None:
    """Fit the leading sets around the best fit and its neighbours by size, and give that survey."""
    subsets = pool.survey
    if subsets is None:
        return None
    for _ in range(3):
        best, temperature = pool.best, pool.temperature
        if subsets.fit is not best or subsets.temperature != temperature:
            offers = [offer for offer in subsets.offers if _fits_beside(offer, best)]
            offers += [Offer(t) for t in subsets.fit.terms if not t.function.constants]
            if (subsets := survey(best, offers, best.point, temperature)) is None:
                return None
        subsets.surround()
        ranked, scores, own = subsets.ranked(), subsets.scores, {*subsets.own}
        for subset in [s for s in ranked if scores[s] < best.score(temperature) + 4][:refits]:
            pool.attempt(subsets, subset, best.point)
        smaller, larger = [s for s in ranked if {*s} < own], [s for s in ranked if {*s} > own]
        for nearest in smaller[:1] + larger[:1]:
            alike = (fit for fit in pool.fits[1:] if len(fit.terms) == len(nearest))
            if not any(fit.score(temperature) < scores[nearest] + pool.doubt for fit in alike):
                gone = [subsets.offers[index].term for index in own.difference(nearest)]
                far = (
                    scores[nearest] - best.score(temperature)
                ) * temperature > best.problem.rows / 4
                point = _loosened(best, gone) if far else best.point
                # A rival so far behind needs no exact score.
                pool.attempt(subsets, nearest, point, steps=4 - far, hopeless=np.inf)
        if pool.best is best:
            break
    return subsets


def _fits_beside(offer: Offer, fit: Fit) -> bool:
    """Whether the offer guesses just those of its constants that the fit lacks."""
    lacking = {c.symbol for c in offer.term.function.constants}.difference(fit.numbers)
    return lacking <= {*dict(offer.guess)} and fit.numbers.keys().isdisjoint(dict(offer.guess))


def _loosened(fit: Fit, terms: list[Term]) -> Point:
    """The fit's point, with process noise enough to stand in for these terms."""
    problem, noise = fit.problem, fit.point.noise
    squares = fit.mean_squares([term.vector for term in terms])
    forces = np.square([fit.values[term] for term in terms]) @ squares
    extra = np.pad(forces, (0, len(noise.process) - len(forces))) * (noise.process > 0)
    process = np.sqrt(noise.process**2 + 0.1 * extra * np.sqrt(problem.step / problem.rate))
    return fit.point._replace(noise=noise._replace(process=process))


def neighbours(fits: Iterable[tuple[Fit, float]], chosen: Fit) -> list[tuple[Fit, float]]:
    """The best other model, and the best of the sizes on either side of the chosen one's."""
    others = [(f, s) for f, s in fits if np.isfinite(s) and forms(f.terms) != forms(chosen.terms)]
    others.sort(key=lambda pair: pair[1])
    by_size = {fit.size: (fit, score) for fit, score in reversed(others)}
    below, above = [s for s in by_size if s < chosen.size], [s for s in by_size if s > chosen.size]
    sizes = {max(below, default=None), min(above, default=None)}
    sizes |= {fit.size for fit, _ in others[:1]}
    return [by_size[size] for size in sorted(by_size) if size in sizes]


def posterior_of(pool: Pool) -> Posterior:
    """The posterior over the fits of `pool` and the sets near its best."""
    subsets = settle(pool)
    best, temperature = pool.best, pool.temperature
    scored = [(fit, fit.score(temperature)) for fit in pool.fits]
    return Posterior(best, best, members_of(scored, subsets), neighbours(scored[1:], best))


def finished(posterior: Posterior) -> Posterior:
    """With the best fit's noise at its plainest, and with the invariants that it nearly has.

    Those are kept if the model that has them is probable.
    """
    plain = posterior.led_by(plainest_noise(posterior.free, tolerance=0.02))
    free, members = plain.free, plain.members
    if free.correlation > 1 or (tied := conserving(free)) is None or not np.isfinite(tied.deviance):
        return plain
    if tied.size < free.size:
        # The free model stays in the posterior beside the one that has fewer parameters.
        members = [Member.of(free, members[0].score + tied.score() - free.score()), *members]
    bound = replace(plain, chosen=tied, members=members)
    return bound if bound.weights[0] >= PROBABLE else plain
