"""The choice by long simulations, for a record that no short law fits.

On a real rig, what a model leaves is neither noise nor chance. The filter's likelihood then buys
terms that predict the next sample, and forgives an error that builds up slowly, such as that of a
frequency. So the search runs once more under the same score, with the noise model of multiple
shooting (Bock, 1983): long stretches with no process noise.
"""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..likelihood.noise import Noise
from ..models.terms import Term
from .forecast import NEGLIGIBLE, forecast, longest_stretch, swing
from .posterior import PROBABLE, Posterior, posterior_of
from .problem import Problem
from .proposers import Catalogue, Proposer
from .score import Fit
from .stepwise import Pool, Stepwise
from .survey.subsets import Offer


class _Shots(Pool):
    """Fits by shooting, of the record that `filtered` was fitted to by the filter."""

    def __init__(self, fits: Iterable[Fit], filtered: Fit) -> None:
        super().__init__(fits)
        # What a model misses varies no faster than the system does.
        samples_a_radian = 1 / (filtered.problem.rate * filtered.problem.step)
        self.filtered, self._pinned = filtered, dict[Fit, Fit]()
        self.least_temperature = max(self.coarsened(self.likeliest), samples_a_radian)

    def add(self, fit: Fit) -> Fit:
        """As for any pool, but a new leader must do about as well from the record's start."""
        if self.score(fit) < self.score(self.best) and not _follows(self.pinned(fit), fit):
            return fit
        return super().add(fit)

    def pinned(self, shot: Fit) -> Fit:
        """The shot with each run begun where the filter has put it, as a user's simulation is."""
        if shot in self._pinned:
            return self._pinned[shot]
        own = self.filtered.problem
        measured = np.pad(own.counts > 0, (0, len(own.scale) - len(own.counts)))
        problem = replace(shot.problem, resolution=own.resolution, known=own.known | measured)
        starts = self.filtered.point.xs[own.padded.first][:, measured]

        def begun(fit: Fit, problem: Problem) -> Fit:
            xs = fit.point.xs.copy()
            xs[np.ix_(problem.padded.first, measured)] = starts
            return fit.refit(fit.values, shot.point._replace(xs=xs), problem)

        pinned = begun(shot, problem)
        if not _follows(pinned, shot):
            # Near an unstable point, a small move of the start is a large one later on.
            again = self.reported(shot, steps=5)
            for share in (1 / 8, 1 / 3):
                length = share * longest_stretch(problem)
                again = begun(again, _in_stretches(problem, length, own.resolution))
            pinned = min(pinned, begun(again, problem), key=lambda fit: fit.deviance)
        return self._pinned.setdefault(shot, pinned)

    def reported(self, shot: Fit, steps: int) -> Fit:
        """The parameters of a shot, with the noise and the states that the filter gives them."""
        problem = replace(_joined(shot.problem), resolution=self.filtered.problem.resolution)
        point = shot.point._replace(noise=self.filtered.point.noise)
        fit = shot.refit(shot.values, point, problem, held=shot.values, steps=steps)
        # A report multiplies the covariance by the correlation time of its own fit.
        covariance = shot.estimate.covariance * shot.correlation / fit.correlation
        return replace(fit, estimate=fit.estimate._replace(covariance=covariance))


def _follows(fit: Fit, shot: Fit) -> bool:
    """Whether the fit's simulations err at most twice as much as the shot does."""
    stretch, measured = longest_stretch(shot.problem), np.flatnonzero(shot.problem.counts)
    misfit = np.mean((shot.point.noise.measurement[measured] / shot.problem.scale[measured]) ** 2)
    return bool(forecast(fit, stretch).error(stretch) < 4 * misfit)


@dataclass(frozen=True)
class Validation:
    """When the search runs once more by shooting, and from what.

    Attributes:
        useful: Forecasts are of use while their 1 − R² is below this, and has grown by less.
        leaders: The fits of so many sizes are forecast,
        starts: and so many of those are shot.
        likely: The terms of every model with this much probability are candidates.
    """

    useful: float = 0.1
    leaders: int = 5
    starts: int = 3
    likely: float = 0.01

    def is_due(self, pool: Pool, posterior: Posterior) -> bool:
        """Whether the best model is wrong, or only one of many that patch the record alike."""
        fit = pool.likeliest
        patched = posterior.weights[0] < PROBABLE and (fit.long or fit.loose.any())
        wrong = fit.correlated or pool.temperature > fit.plain_correlation
        return bool(fit.size and (wrong or patched))

    def posterior(
        self, pool: Pool, posterior: Posterior, others: Sequence[Fit], catalogue: Catalogue
    ) -> Posterior | None:
        """The posterior by shooting, from the pool's best fits and from `others` of a known form.

        None if no model can forecast, or if there is no need.
        """
        likeliest, short = pool.likeliest, swing(pool.likeliest.problem)
        # Where the filter is sure of the terms, only their coefficients are in question.
        settled = posterior.weights[0] >= PROBABLE and not pool.best.long
        alike = [f for f in pool.fits if f.problem.sensor is likeliest.problem.sensor and f.size]
        by_size = {fit.size: fit for fit in sorted(alike, key=Fit.score, reverse=True)}.values()
        leaders = sorted(by_size, key=lambda fit: fit.score(Pool.coarsened(likeliest)))
        leaders = [pool.best] if settled else leaders[: self.leaders]
        errors = {fit: forecast(fit, short).error(short) for fit in leaders}
        starts = sorted((f for f in errors if errors[f] < self.useful), key=errors.__getitem__)
        if not (starts := starts[: self.starts]):
            return None
        # Data without noise deserve better than the usual threshold.
        resolution = float(np.sqrt(np.clip(1e4 * errors[starts[0]], 1e-5, NEGLIGIBLE)))
        starts += others[: self.leaders] if likeliest.problem.sensor is None else ()
        shots = self._lengthened(starts, self.horizon(starts[0]), resolution, likeliest)
        # If even simulations leave plain noise, the model is no approximation.
        exact = not likeliest.imperfect and shots.likeliest.correlation == 1
        if exact or not np.isfinite(shots.best.deviance):
            return None
        if not settled or shots.best.correlation > 1:
            # The filter sees a term's shape better than simulations do, so it names the offers.
            likely = itertools.compress(posterior.members, posterior.weights > self.likely)
            seen = [term for model in (*likely, *by_size) for term in model.terms]
            Stepwise().descend(shots, _among(seen, catalogue))
            posterior = posterior_of(shots)
            rivals = [(shots.reported(fit, steps=5), score) for fit, score in posterior.rivals]
            posterior = replace(posterior, rivals=rivals)
        return posterior.led_by(shots.reported(shots.pinned(shots.best), steps=40))

    def horizon(self, fit: Fit) -> float:
        """How far ahead the fit's forecasts keep most of their skill."""
        # These forecasts cross the ends of a shot's stretches.
        fit = replace(fit, problem=_joined(fit.problem))
        short, horizon = swing(fit.problem), longest_stretch(fit.problem)
        ahead = forecast(fit, horizon)
        while horizon > short and not ahead.error(horizon) - ahead.error(short) < self.useful:
            horizon = max(horizon / 2, short)
        return horizon

    def _lengthened(self, fits: list[Fit], horizon: float, least: float, filtered: Fit) -> _Shots:
        """Shots whose stretches grow while the leader's forecasts do. The worst drop out."""
        cuts = {fit.problem: _in_stretches(fit.problem, 2 * horizon, least) for fit in fits}
        shots = _Shots((self._shot(fit, cuts[fit.problem]) for fit in fits), filtered)
        ranked = sorted(shots.fits, key=shots.score)
        if (further := self.horizon(shots.best)) > horizon:
            return self._lengthened(ranked[: max(len(fits) // 2, 2)], further, least, filtered)
        # The first leader must pass the test that all later ones do, unless none can.
        passing = (i for i, f in enumerate(ranked[: self.starts]) if _follows(shots.pinned(f), f))
        shots.fits = ranked[next(passing, 0) :]
        return shots

    def _shot(self, fit: Fit, problem: Problem) -> Fit:
        """The fit with no process noise, on `problem`."""
        noise, scale, values = fit.point.noise, problem.scale[: len(problem.counts)], fit.values
        if noise.process.any():
            values = {_dearer(k) if isinstance(k, Term) else k: v for k, v in values.items()}
        wide = np.maximum(np.sqrt(self.useful) * scale, noise.measurement)
        noise = Noise(wide, 0 * noise.process, tails=noise.tails if fit.outlying.any() else None)
        point = fit.point._replace(noise=noise, hindsight=0 * fit.point.xs)
        return fit.refit(values, point, problem)


def _among(terms: list[Term], catalogue: Catalogue) -> Proposer:
    """Offers these terms, where a fit has their constants, and the linear ones."""
    linear = replace(catalogue, degree=catalogue.degree and 1).given

    def propose(fit: Fit) -> list[Offer]:
        ready = [t for t in terms if all(c.symbol in fit.numbers for c in t.function.constants)]
        ready += [offer.term for offer in linear(fit) if not offer.guess]
        return [Offer(_dearer(term)) for term in ready]

    return propose


def _dearer(term: Term) -> Term:
    """Among hundreds of unusual functions, some always shorten an approximation a little.

    So whatever one costs beyond a sine counts twice.
    """
    if term.function.formula.is_polynomial():
        return term
    return replace(term, price=term.price + max(term.function.whole_price - 7, 0))


def _in_stretches(problem: Problem, length: float, resolution: float) -> Problem:
    """The problem with its states estimated afresh after every stretch of about this length."""
    problem = _joined(problem)
    grid, longest = problem.grid, longest_stretch(problem)
    count, clock = max(round(longest / length), 1), np.cumsum(grid.steps)
    clock -= np.maximum.accumulate(np.where(grid.fresh, clock, 0))
    stretch, cuts = np.minimum(clock // (longest / count), count - 1), np.zeros_like(grid.fresh)
    cuts[grid.sampled] = np.diff(stretch[grid.sampled], prepend=0) > 0
    return replace(problem, grid=grid._replace(fresh=grid.fresh | cuts), resolution=resolution)


def _joined(problem: Problem) -> Problem:
    """The problem without its stretches. Only those begin after a step that has a length."""
    grid = problem.grid
    return replace(problem, grid=grid._replace(fresh=grid.fresh & (grid.steps == 0)))
