"""Tests on a fit's innovations, which are independent noise if the model is right.

Each test is a score test against one kind of flaw. The most significant names the cause.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import sympy
from jaxtyping import Float
from scipy.special import chdtrc

from ..formulas.evaluate import derivative, evaluate
from ..numerics.status import Result
from ..search.forecast import NEGLIGIBLE
from ..search.proposers import dependent_variables
from ..search.score import Fit
from ..search.survey.screen import own_rows

# The whitened columns of the parameters, and the innovations.
WhiteRows = Float[np.ndarray, "nodes outputs parameters+1"]
# The stretches into which a record is cut, in the search for a change.
_BINS = 24
# The cosines of a variable's rank that stand for any smooth function of it.
_WAVES = 10


class Flaw(NamedTuple):
    """A way in which the errors are not plain noise."""

    # The χ² that it explains, and how many independent places were searched for it.
    statistic: float
    freedom: int
    tries: float
    sentence: str
    # The errors at large raise that χ² by this factor.
    background: float = 1.0

    def surprise(self, inflation: float = 1.0) -> float:
        """−log of the chance of so large a statistic, over all tries."""
        statistic = self.statistic / self.background / inflation
        chance = chdtrc(self.freedom, statistic)
        each = -np.log(chance) if chance > 1e-300 else (statistic - self.freedom) / 2
        return float(np.nan_to_num(each - np.log(self.tries), nan=-np.inf))


@dataclass(frozen=True)
class Checks:
    """The tests for a poor fit.

    Attributes:
        level: The chance that one test faults a right model.
        unsettled: A fit has not converged while a step would still gain this much deviance.
        exact: Structure in errors below this share of the variance is that of a solver.
    """

    level: float = 1e-4
    unsettled: float = 20.0
    exact: float = 1e-5

    def poor_fit(self, fit: Fit, error: float, time: str | None) -> str | None:
        """The likeliest cause of a misfit, if there is one. `error` is that of the fit's forecasts.

        Causes outside the model are sought only if `time` gives the user's name for the time.
        """
        problem, stopped = fit.problem, fit.result != Result.successful
        if stopped and fit.estimate.remaining > self.unsettled and not error < 0.01:
            return (
                "The fit did not converge, so neither the values nor their errors can be trusted. "
                "Check the equations, or give guesses or bounds in constants=."
            )
        variances, seen = fit.estimate.usual_variance.mean(0), problem.counts > 0
        # Rounding errors have a structure of their own.
        rounded = variances < 1.5 * problem.limits["measurement"][0] ** 2
        as_large = (error * problem.scale[: len(seen)] ** 2 < 3 * variances).any()
        if not error > self.exact or (rounded[seen].all() and as_large):
            return None
        causes = dependent_variables(fit, self.level / 10)
        found = [
            f"those of {x} depend on {', '.join(map(str, zs[:3]))}"
            for x, zs, excused in zip(problem.space.states, causes, rounded, strict=True)
            if zs and not excused
        ]
        if time is not None and (flaw := self._outside_cause(fit, time, bool(found))):
            return flaw.sentence
        if found:
            return (
                f"The model's errors are not plain noise: {'; '.join(found[:4])}. A term may be "
                "missing; suggest one with terms=, or add the input or state that acts there."
            )
        # The standard errors allow for correlation, so it is no fault where it moves no forecast.
        if fit.correlated and not error < NEGLIGIBLE:
            hint = "" if problem.experiment.velocities else " If these are positions, give order=2."
            return (
                "The model's errors are correlated in time, as they are when a state is missing. "
                f"Measure it, or give its equation in equations=.{hint}"
            )
        return None

    def _outside_cause(self, fit: Fit, time: str, lacks_a_term: bool) -> Flaw | None:
        rows = np.nan_to_num(own_rows(fit))
        rows[..., -1] = rows[..., -1].clip(-3, 3) * fit.problem.ordinary
        flaws = *_changes(fit, rows, time), *_periodic_forces(fit, rows[..., -1]), *_lags(fit, rows)
        worst = max(flaws, key=Flaw.surprise, default=None)
        # Correlated errors raise every statistic, so that only a large one names a cause.
        level = 100 * self.level if fit.correlated else self.level
        if worst is None or worst.surprise(fit.correlation**0.5) < -np.log(level):
            return None
        # A missing term also looks like a change or a force, so they must explain more than it.
        beaten = lacks_a_term and _by_a_term(fit, rows) > worst.statistic - worst.freedom
        return None if beaten else worst


def _parameter_names(fit: Fit) -> list[str]:
    states = fit.problem.space.states
    numbers = {s: sympy.Float(v, 3) for s, v in fit.numbers.items()}
    entries = (term.vector[0] for term in fit.terms)
    terms = [f"the coefficient of {f.xreplace(numbers)} in {states[row]}'" for row, f in entries]
    return [*terms, *(constant.name or "a constant" for constant in fit.constants)]


def _beyond(
    extra: np.ndarray, across: np.ndarray, own: np.ndarray, inverse: np.ndarray
) -> np.ndarray:
    """The χ² that more columns explain, from their products with the innovations."""
    left = own - np.einsum("...i,ij,...j", across, inverse, across)
    return np.where(left > 1e-6 * own, extra**2 / np.maximum(left, 1e-300), 0)


def _by_a_term(fit: Fit, rows: WhiteRows) -> float:
    """The most χ² beyond chance that a smooth function of one variable explains in one equation."""
    problem, waves, most = fit.problem, np.pi * np.arange(_WAVES), 0.0
    for state, seen in enumerate(problem.ordinary[: len(fit.xs)].T):
        nodes = np.flatnonzero(seen)[:20_000]
        innovations = rows[nodes, state, -1]
        for values in fit.visited.values() if len(nodes) > _WAVES else ():
            if not problem.rises(values):
                ranks = np.searchsorted(np.sort(values[nodes]), values[nodes])
                basis = np.cos(np.outer(ranks / len(nodes), waves))
                most = max(most, ((innovations @ np.linalg.qr(basis)[0]) ** 2).sum() - _WAVES)
    return most


def _changes(fit: Fit, rows: WhiteRows, time: str) -> Iterator[Flaw]:
    """A parameter that changes at some time (Andrews, 1993), or from run to run."""
    problem, size = fit.problem, fit.size
    if not size:
        return
    record, nodes = problem.experiment.trajectory, len(problem.clock)
    rows, names, run = rows[:nodes], _parameter_names(fit), problem.run
    rows = rows / np.append(np.sqrt((rows[..., :-1] ** 2).sum((0, 1))) + 1e-300, 1)

    def sums(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        order = np.argsort(labels, kind="stable")
        parts = np.split(rows[order], np.flatnonzero(np.diff(labels[order])) + 1)
        grams = np.array([(flat := part.reshape(-1, size + 1)).T @ flat for part in parts])
        return grams[:, :-1, -1], grams[:, :-1, :-1], grams[:, :-1, :-1].diagonal(0, 1, 2)

    edges = np.unique(np.quantile(problem.clock, np.arange(1, _BINS) / _BINS, method="higher"))
    bins = np.searchsorted(edges, problem.clock, "right")
    pulls, grams, own = (np.cumsum(each[::-1], 0)[::-1] for each in sums(bins))
    inverse = np.linalg.pinv(grams[0], 1e-10, hermitian=True)
    solved = inverse @ pulls[0]
    statistics = _beyond(pulls - grams @ solved, grams, own, inverse)
    cut, parameter = np.unravel_index(statistics.argmax(), statistics.shape)
    starts = {each.ts[0] for each in problem.experiment.runs}
    when = f"near {time} = {min(starts) + edges[cut - 1]:.3g}"
    when = when if len(starts) == 1 else f"about {edges[cut - 1]:.3g} into each run"
    sentence = (
        f"The system seems to change {when}, most of all {names[parameter]}. Fit the parts before "
        "and after apart, or give what changed in inputs=."
    )
    yield Flaw(statistics.max(), 1, size * _BINS / 3, sentence)
    if run[-1]:
        pulls, grams, own = sums(run)
        statistics = _beyond(pulls - grams @ solved, grams, own, inverse)
        parameter = statistics.sum(0).argmax()
        total = statistics[:, parameter].sum() * run[-1] / (run[-1] + 1)
        odd = np.unique(record.run)[statistics[:, parameter].argmax()]
        sentence = (
            f"The runs seem to differ in {names[parameter]}, run {odd} most of all. Fit them "
            "apart, or give what differs in inputs=, with one number for each run."
        )
        yield Flaw(total, int(run[-1]), size, sentence)


def _periodic_forces(fit: Fit, innovations: Float[np.ndarray, "nodes outputs"]) -> Iterator[Flaw]:
    """A peak in the periodogram that stands above its surroundings (Fisher, 1929)."""
    problem = fit.problem
    ticks = np.round(problem.clock / problem.step).astype(int)
    run, length = problem.run, int(ticks.max()) + 1
    if length < 32 or length * (run[-1] + 1) > 20 * len(ticks):
        return
    for state in np.flatnonzero(problem.counts):
        series = np.zeros((run[-1] + 1, length))
        np.add.at(series, (run, ticks), innovations[: len(ticks), state])
        # Fewer than two periods are a change. At Nyquist's frequency a wave has one phase only.
        power = 2 * (np.abs(np.fft.rfft(series, 4 * length)) ** 2).sum(0)[8:-4]
        power /= max((series**2).sum(), problem.counts[state])
        peak = int(power.argmax())
        around = np.delete(power, np.s_[max(peak - 6, 0) : peak + 7])[max(peak - 30, 0) : peak + 18]
        period = 4 * length * problem.step / (peak + 8)
        sentence = (
            f"Something with a period of about {period:.3g} seems to act on "
            f"{problem.space.states[state]}. Give it in inputs=, or give the time, as "
            'inputs=["t"], to have it searched for.'
        )
        tries, background = length * len(innovations.T), max(around.mean() / 2, 1)
        yield Flaw(len(series) * power[peak], 2 * len(series), tries, sentence, background)


def _lags(fit: Fit, rows: WhiteRows) -> Iterator[Flaw]:
    """Errors that follow how a variable has changed over some time: it may act with that delay."""
    problem = fit.problem
    nodes = np.flatnonzero(problem.grid.sampled)[:20_000]
    run, clock = problem.run[nodes], problem.clock[nodes]
    first = np.searchsorted(run, run)
    lags = np.unique(np.geomspace(1, max(np.bincount(run).max() / 4, 1), 24).astype(int))
    past = np.maximum(np.arange(len(nodes)) - lags[:, None], first)
    # A state's own past explains any error with memory, and a present state knows its own noise.
    signals = {u: fit.visited[u] for u in problem.space.inputs if not problem.rises(fit.visited[u])}
    for state in np.flatnonzero(problem.counts) if signals else ():
        table = rows[nodes, state] * problem.grid.observed[nodes, state, None]
        table[:, :-1] /= np.linalg.norm(table[:, :-1], axis=0) + 1e-300
        inverse = np.linalg.pinv(table[:, :-1].T @ table[:, :-1], 1e-10, hermitian=True)
        left = table[:, -1] - table[:, :-1] @ (inverse @ (table[:, -1] @ table[:, :-1]))
        for u, values in signals.items():
            changes = (values[nodes][past] - values[nodes]) * problem.grid.observed[nodes, state]
            products = changes @ left, changes @ table[:, :-1], (changes**2).sum(1)
            statistics = _beyond(*products, inverse)
            delay = np.median(clock - clock[past[statistics.argmax()]])
            sentence = (
                f"{u} seems to act on {problem.space.states[state]} with a lag of about "
                f"{delay:.2g}. Shift that input by so much, or add the state between them in "
                "equations=."
            )
            yield Flaw(statistics.max(), 1, len(lags) * len(signals) * len(rows[0]) / 3, sentence)


def not_conserved(fit: Fit) -> str | None:
    """How far the estimated states drift in a given invariant, or rise in the falling quantity."""
    problem, space = fit.problem, fit.problem.space
    if not fit.loose.any():
        return None
    dim, smoothed = len(space.states), fit.estimate.smoothed
    variances = np.where(problem.counts, fit.estimate.usual_variance, smoothed.variance[:, :dim])
    for quantity in space.quantities:
        formulas = [quantity, *(derivative(quantity, x) for x in space.states)]
        level, *gradient = evaluate(formulas, fit.visited | fit.numbers, np)
        noise, size = (
            np.sqrt(np.nanmedian((np.transpose(gradient) ** 2 * each).sum(1)))
            for each in (variances[: len(fit.xs)], problem.scale[:dim] ** 2)
        )
        runs = np.split(level, np.flatnonzero(problem.grid.fresh)[1:])
        falls = quantity is space.decreasing
        moves = (run - np.fmin.accumulate(run) if falls else np.abs(run - run[0]) for run in runs)
        drift = max(np.nanmax(move, initial=0) for move in moves)
        if drift > max(2 * noise, 1e-3 * size):
            numbers = {symbol: sympy.Float(value, 4) for symbol, value in fit.numbers.items()}
            verb, option = ("rises", "decreasing") if falls else ("drifts", "invariant")
            return (
                f"{quantity.xreplace(numbers)} {verb} by {drift:.3g} within a run, where noise "
                f"explains about {noise:.2g}. The model obeys it all the same, so it misfits. "
                f"Check the formula, or leave out {option}=."
            )
    return None
