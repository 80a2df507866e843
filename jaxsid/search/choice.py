"""The choice among models of rising complexity, by their forecasts.

Likelihood assumes that what a model leaves is independent noise. On a real rig it is not, and
likelihood goes on buying terms that describe the quirks of one record.
"""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from .fit import Fit
from .forecasting import forecast, longest_stretch, period
from .polishing import LARGE, polished, useful_horizon
from .simpler import by_size, complexity, plainer, smaller

# A forecast is not clearly worse while its error exceeds the best by less than this share of what
# the terms explain. Where the likelihood is unsound, add this share of the best, and chance.
_NEGLIGIBLE, _RELATIVE = 5e-4, 0.1
# Terms that explain this share of the variance count as explaining all of it.
_AMPLE = 0.25
# Data without noise deserve better: the share is at most this many times the least error.
_ROOM, _FINEST = 1e3, 1e-6
# Innovations with a longer correlation time than this make the likelihood unsound.
_CORRELATED = 1.5
# How many plainer models are tried before the search for one gives up.
_SWAPS = 3
# A swap saves less than a whole term, so a sound likelihood lets it cost only this much score.
_SWAP_LOSS = 20.0


class Contest:
    """The forecasts of `best`, of ever smaller models, and of `champions`.

    The smaller ones come from `others`, or by backward elimination. `starts` are for shooting.
    """

    def __init__(
        self, best: Fit, others: Iterable[Fit], champions: Sequence[Fit], starts: Sequence[Fit]
    ) -> None:
        record, known = best.record, by_size(best, others)
        self._horizon = useful_horizon(best, max(period(record), 0.6 * longest_stretch(record)))
        self._best, self._champions, self._starts = best, champions, starts
        # Over short stretches the first state alone explains nearly everything.
        idle = np.where(np.arange(len(best.estimate.parameters)) < len(best.terms), 0, 1)
        empty = replace(
            best, estimate=best.estimate._replace(parameters=idle * best.estimate.parameters)
        )
        at_stake = forecast(empty, self._horizon).error(self._horizon)
        self._at_stake = float(np.fmax(np.fmin(at_stake / _AMPLE, 1), _FINEST))
        # The error from each start.
        self.errors: dict[Fit, np.ndarray] = {}
        self._diverged: set[Fit] = set()

        fit, failures = best, 0
        while fit is not None and failures < 2:
            self._enter(fit)
            failed = self.error(fit) > 2 * self.error(self._leader) + 10 * self.negligible
            failures = (failures + 1) * failed
            # Far from any likely size, several terms go at once.
            child = smaller(fit, 1 + len(fit.terms) // (20 if fit.size <= LARGE else 4))
            fit = child and by_size(fit, [child, *known.values()])[child.size]
        for fit in champions:
            self._enter(fit)

    def error(self, fit: Fit) -> float:
        """1 − R² of an entrant's forecasts."""
        return float(self.errors[fit].mean())

    @property
    def negligible(self) -> float:
        """An error too small to be worth a term."""
        least = min(map(self.error, self._sound), default=np.inf) / self._at_stake
        return self._at_stake * float(np.clip(_ROOM * least, _FINEST, _NEGLIGIBLE))

    @property
    def winner(self) -> Fit:
        """The simplest entrant that forecasts not clearly worse than any."""
        good = filter(self._acceptable, self._sound)
        return min(good, key=lambda fit: (complexity(fit), self.error(fit)), default=self._best)

    def plainest(self) -> Fit:
        """The winner, once no swap for a plainer term wins in its place."""
        winner, unsound = self.winner, self._best.correlation > _CORRELATED or self._best.heavy
        for fit in itertools.islice(plainer(winner), _SWAPS):
            if unsound or fit.excess(winner) < _SWAP_LOSS:
                self._enter(fit)
            if self.winner is not winner:
                return self.plainest()
        return winner

    def _enter(self, fit: Fit) -> None:
        # With a hidden state, the same terms may have settled far apart.
        rivals = [] if fit in self._champions and fit.record.hidden.any() else self.errors
        if fit in self.errors or any({*fit.terms} == {*other.terms} for other in rivals):
            return
        horizon = self._horizon
        ahead = forecast(fit, horizon, held_out=True)
        if (
            ahead.error(horizon) > self.negligible / 20
            and (shot := polished(fit, horizon, self._starts)).shot
        ):
            ahead = forecast(shot, horizon)
        self.errors[fit] = ahead.by_start(self._horizon)
        if ahead.diverged:
            self._diverged.add(fit)

    @property
    def _sound(self) -> list[Fit]:
        return [fit for fit in self.errors if fit not in self._diverged] or [*self.errors]

    @property
    def _leader(self) -> Fit:
        return min(self._sound, key=self.error)

    def _acceptable(self, fit: Fit) -> bool:
        best, errors = self._best, self.errors
        # Under heavy noise the few smallest values decide the shape of an unusual function.
        reshaped = best.heavy and not best.polynomial and len(fit.terms) >= len(best.terms)
        if best.correlation > _CORRELATED or reshaped:
            excess, least = errors[fit] - errors[self._leader], self.error(self._leader)
            independent = max(best.record.sizes.duration / self._horizon, 2)
            chance = min(excess.std() / np.sqrt(independent), least)
            # The leader's terms were picked on these very data, which flatters it as BIC says.
            flattery = max(complexity(self._leader) - complexity(fit), 0) / best.record.rows
            return excess.mean() <= self.negligible + (_RELATIVE + flattery) * least + chance
        # Here the likelihood is sound. It yields only where nothing is at stake, or to far better
        # forecasts: a champion's, or any if process noise may have hidden an overfit.
        likeliest, *others = self._sound
        ahead = [
            other
            for other in others
            if (best.loose_states or other in self._champions)
            and self.error(other) < self.error(likeliest) / 2
        ]
        standard = min(ahead, key=self.error, default=likeliest)
        return np.abs(errors[fit] - errors[standard]).mean() <= self.negligible
