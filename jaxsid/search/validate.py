"""The choice by long simulations, for a record that no short law fits.

On a real rig, what a model leaves is neither noise nor chance. The filter's likelihood then buys
terms that predict the next sample, and forgives an error that builds up slowly, such as that of a
frequency. So the search runs once more under the same score, with the noise model of multiple
shooting (Bock, 1983): long stretches with no process noise.
"""

import itertools
from collections.abc import Sequence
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


@dataclass(frozen=True)
class Validation:
    """When the search runs once more by shooting, and from what.

    Attributes:
        useful: Forecasts are of use while their 1 − R² is below this, and has grown by less.
        leaders: The fits of so many sizes are forecast,
        starts: and so many of those are shot.
        likely: The terms of every model with this much probability are candidates.
        loss: The result may have this many times the forecast error of the best of those fits.
    """

    useful: float = 0.1
    leaders: int = 5
    starts: int = 3
    likely: float = 0.01
    loss: float = 10.0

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

        None if no model can forecast, if there is no need, or if its choice forecasts far worse.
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
        shots = self._lengthened(starts, self.horizon(starts[0]), resolution)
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
            rivals = [(_reported(f, likeliest, steps=5), score) for f, score in posterior.rivals]
            posterior = replace(posterior, rivals=rivals)
        chosen = _reported(shots.best, likeliest, steps=40)
        bar = max(self.loss * errors[starts[0]], NEGLIGIBLE)
        return posterior.led_by(chosen) if forecast(chosen, short).error(short) < bar else None

    def horizon(self, fit: Fit) -> float:
        """How far ahead the fit's forecasts keep most of their skill."""
        # These forecasts cross the ends of a shot's stretches.
        fit = replace(fit, problem=_joined(fit.problem))
        short, horizon = swing(fit.problem), longest_stretch(fit.problem)
        ahead = forecast(fit, horizon)
        while horizon > short and not ahead.error(horizon) - ahead.error(short) < self.useful:
            horizon = max(horizon / 2, short)
        return horizon

    def _lengthened(self, fits: list[Fit], horizon: float, resolution: float) -> Pool:
        """Shots whose stretches grow while the leader's forecasts do. The worst drop out."""
        cuts = {fit.problem: _in_stretches(fit.problem, 2 * horizon, resolution) for fit in fits}
        shots = Pool(self._shot(fit, cuts[fit.problem]) for fit in fits)
        # What a model misses varies no faster than the system does.
        samples_a_radian = 1 / (fits[0].problem.rate * fits[0].problem.step)
        shots.least_temperature = max(Pool.coarsened(shots.likeliest), samples_a_radian)
        if (further := self.horizon(shots.best)) <= horizon:
            return shots
        leaders = sorted(shots.fits, key=shots.score)[: max(len(fits) // 2, 2)]
        return self._lengthened(leaders, further, resolution)

    def _shot(self, fit: Fit, problem: Problem) -> Fit:
        """The fit with no process noise, on `problem`."""
        noise, scale, values = fit.point.noise, problem.scale[: len(problem.counts)], fit.values
        if noise.process.any():
            values = {_dearer(k) if isinstance(k, Term) else k: v for k, v in values.items()}
        wide = np.maximum(np.sqrt(self.useful) * scale, noise.measurement)
        noise = Noise(wide, 0 * noise.process, tails=noise.tails if fit.outlying.any() else None)
        point = fit.point._replace(noise=noise, hindsight=0 * fit.point.xs)
        return fit.refit(values, point, problem)


def _reported(shot: Fit, filtered: Fit, steps: int) -> Fit:
    """The parameters and the starts of a shot, with the noise and later states of the filter."""
    problem = replace(_joined(shot.problem), resolution=filtered.problem.resolution)
    point = shot.point._replace(noise=filtered.point.noise)
    fit = shot.refit(shot.values, point, problem, held=shot.values, steps=steps)
    if fit.outlying.sum() > problem.rows / 2:
        # That is the model's own error, which was too far beyond the noise to be taken for it.
        plain = point._replace(noise=point.noise._replace(tails=None))
        fit = shot.refit(shot.values, plain, problem, held=shot.values, steps=steps)
    # Near an unstable point, a small move of the start is a large one later on.
    point = fit.point._replace(xs=np.where(problem.padded.first[:, None], point.xs, fit.point.xs))
    # A report multiplies the covariance by the correlation time of its own fit.
    covariance = shot.estimate.covariance * shot.correlation / fit.correlation
    return replace(fit, estimate=fit.estimate._replace(point=point, covariance=covariance))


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
