"""Descent over sets of terms: surveys propose them, and full fits judge them by the one score."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from ..data.interpolation import hermite
from ..likelihood.estimation import Point
from ..likelihood.noise import PROCESS, Signal
from ..models.terms import forms
from ..numerics.status import Result
from .problem import PIECE, pad
from .proposers import Proposer
from .score import Fit
from .survey.sieve import survey
from .survey.subsets import Subset, Subsets


class Pool:
    """Every model that has been fitted to one record.

    Where the likeliest is long and still wrong, no short law fits, and plain likelihood would go on
    buying terms for the quirks of one record. The posterior is then coarsened (Miller and Dunson,
    2019).

    Attributes:
        worth: A coarsened record counts as no more than so many independent measurements, or as
            few as the correlation of the errors leaves.
        least_worth: But never as fewer than this.
        doubt: A survey's score may be off by this much.
    """

    worth: ClassVar[int] = 300
    least_worth: ClassVar[int] = 50
    doubt: ClassVar[float] = 5

    def __init__(self, fits: Iterable[Fit], least_temperature: float = 1.0) -> None:
        self.fits, self.least_temperature = list(fits), least_temperature
        # The last survey around a fit at its own noise levels.
        self.survey: Subsets | None = None
        self._tried: set[Hashable] = set()

    @property
    def likeliest(self) -> Fit:
        """The fit of least score at temperature 1."""
        return min(self.fits, key=Fit.score)

    @property
    def temperature(self) -> float:
        """What every deviance is divided by."""
        fit = self.likeliest
        own = self.coarsened(fit) if fit.long and fit.imperfect else 1.0
        return max(own, self.least_temperature)

    @classmethod
    def coarsened(cls, fit: Fit) -> float:
        """The temperature for a record of which this fit is only an approximation."""
        rows = fit.problem.rows
        return max(1 + rows / cls.worth, min(fit.correlation, rows / cls.least_worth))

    def score(self, fit: Fit) -> float:
        """The number that ranks the fits."""
        return fit.score(self.temperature)

    @property
    def best(self) -> Fit:
        """The fit of least score."""
        temperature = self.temperature
        return min(self.fits, key=lambda fit: fit.score(temperature))

    def add(self, fit: Fit) -> Fit:
        """Remember the fit, and return it."""
        self.fits.append(fit)
        return fit

    def attempt(self, subsets: Subsets, subset: Subset, point: Point, **options: Any) -> Fit | None:
        """Fit a set of a survey in full, unless that promises nothing new."""
        fit, offers = subsets.fit, frozenset(subsets.offers[index] for index in subset)
        setting, terms = _setting(fit), [offer.term for offer in offers]
        ended = (f for f in self.fits if f.result != Result.max_steps_reached)
        alike = [f for f in ended if _setting(f) == setting and forms(f.terms) == forms(terms)]
        # Other guesses for its constants, or another centre, may lead to a better fit of a form.
        temperature, bar = subsets.temperature, subsets.scores[subset] + self.doubt
        known = any({*f.terms} == {*terms} or f.score(temperature) < bar for f in alike)
        if known or (setting, offers) in self._tried:
            return None
        self._tried.add((setting, offers))
        proposal = subsets.proposal(subset)
        room = self.best.score(temperature) - proposal.score + 4 * self.doubt
        hopeless = proposal.deviance + len(proposal.values) + temperature * room
        options.setdefault("hopeless", hopeless)
        return self.add(fit.refit(proposal.values, point, **options))


def _setting(fit: Fit) -> Hashable:
    return fit.problem, fit.point.noise.parts


@dataclass(frozen=True)
class Stepwise:
    """Survey the candidates around the best fit, refit the most promising sets, and repeat.

    Attributes:
        rounds: The most surveys that lead to a better fit.
        refits: The most sets that are fitted in full after one survey.
        margin: A set is fitted if it promises to score at most this much worse than the best.
        tightening: Process noise hides a missing term, whose gain comes only when the noise falls
            with its arrival. So a fit that has any is also surveyed with this much less.
        gain: A better fit of the same terms is surveyed again if it has gained this much.
    """

    rounds: int = 10
    refits: int = 3
    margin: float = 3.0
    tightening: float = 10.0
    gain: float = 10.0

    def descend(self, pool: Pool, propose: Proposer) -> Fit:
        """Add to `pool` until no survey improves on its best fit, and give that."""
        for _ in range(self.rounds):
            leader = pool.best
            offers = propose(leader)
            for point in self._noises(leader, each=pool.temperature == 1):
                if (subsets := survey(leader, offers, point, pool.temperature)) is not None:
                    self._judge(pool, subsets, point)
                    pool.survey = subsets if point is leader.point else pool.survey
                if {*pool.best.terms} != {*leader.terms}:
                    break
            if (finer := refined(pool.best)) is not None:
                pool.add(finer)
            gained = pool.score(leader) - pool.score(pool.best)
            if {*pool.best.terms} == {*leader.terms} and gained < self.gain:
                break
        return pool.best

    def _noises(self, fit: Fit, each: bool) -> Iterator[Point]:
        """The fit's point, then with less process noise, in all states and in `each` of a few."""
        point, loose = fit.point, np.flatnonzero(fit.loose)
        yield point
        if loose.size and fit.result != Result.max_steps_reached:
            for group in [loose, *(loose[:, None] if each and 1 < loose.size <= 3 else ())]:
                factors = np.ones(len(fit.loose))
                factors[group] /= self.tightening
                levels = {n: s * factors for n, s in point.noise.levels.items() if n in PROCESS}
                noise = point.noise._replace(**levels)
                yield point._replace(noise=noise, hindsight=0 * point.hindsight)

    def _judge(self, pool: Pool, subsets: Subsets, point: Point) -> None:
        done = 0
        for subset in subsets.ranked():
            bar = pool.best.score(subsets.temperature) + self.margin
            if done == self.refits or subsets.scores[subset] > bar:
                return
            done += pool.attempt(subsets, subset, point) is not None


def refined(fit: Fit) -> Fit | None:
    """The fit with nodes added where the transition's error would show beside the noise, if any."""
    problem, point, grid = fit.problem, fit.point, fit.problem.grid
    nodes, dim = len(grid.steps), len(problem.space.states)
    slack, rates = fit.estimate.smoothed.slack[:nodes], fit.estimate.smoothed.rate[:nodes]
    # An unmeasured state is held to the precision of the best measured one.
    relative = fit.estimate.usual_variance[:nodes] / problem.scale[:dim] ** 2
    finest = relative[:, problem.counts > 0].min(1, keepdims=True)
    sensors = finest.repeat(len(problem.scale) - dim, 1)
    relative = np.hstack([np.where(problem.counts > 0, relative, finest), sensors])
    allowed = 1e-2 * relative * problem.scale**2 + point.noise.process**2 * grid.steps[:, None]
    excess = np.nan_to_num(slack / allowed)
    if not np.isfinite(fit.deviance) or (np.log1p(excess) ** 2).sum() < 10:
        return None
    # Cutting a step into k parts divides what is left of its error by k⁶.
    need, most = excess.max(1) ** (1 / 12), max(6 * PIECE, 2 * grid.sampled.sum())
    while (parts := np.ceil(np.clip(need, 1, 6)).astype(int)).sum() > max(most, nodes):
        need = need * 0.9
    if parts.sum() < nodes + 2:
        return None
    finer, step, share = grid.divided(parts)
    before, after = np.roll(fit.xs, 1, 0)[step], fit.xs[step]
    slopes = np.roll(rates, 1, 0)[step], rates[step]
    curve = np.nan_to_num(hermite(share[:, None], grid.steps[step, None], (before, after), slopes))
    # On a stiff step the cubic overshoots wildly.
    room = np.abs(after - before) / 4 + np.minimum(np.abs(before), np.abs(after)) / 2
    curve = curve.clip(np.minimum(before, after) - room, np.maximum(before, after) + room)
    xs = pad(np.where(share[:, None] == 1, after, curve))
    signal = point.signal and Signal(*(pad(each[step]) for each in point.signal))
    point = point._replace(xs=xs, hindsight=0 * xs, signal=signal)
    return fit.refit(fit.values, point, replace(problem, grid=finer))
