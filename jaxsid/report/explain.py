"""A posterior as a user meets it: named parameters, errors, skill and warnings."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import sympy

from ..data.experiment import Experiment
from ..diagnostics.identifiability import not_identifiable
from ..diagnostics.next_start import nearby, next_start
from ..diagnostics.residuals import Checks, not_conserved
from ..models.space import Knowledge
from ..models.terms import Term
from ..search.admission import under_roots
from ..search.conserving import as_equations
from ..search.finding import Alternative, Explanation, Finding
from ..search.forecast import forecast, swing
from ..search.posterior import Member, Posterior
from ..search.score import Fit
from ..search.search import first_descent

LEAST_SKILL = 0.5
# The most other models that a report keeps for its bands.
_ALTERNATIVES = 12
_SENSORS = {
    "drift": "The equations allow for a sensor that drifts, per unit time",
    "colour": "The noise is coloured, with the correlation times",
    "lag": "The equations allow for slow sensors, with the time constants",
}


def explain(posterior: Posterior, knowledge: Knowledge, time: str) -> Finding:
    """The chosen model and its rivals. `time` is what the user calls the time."""
    chosen = _describe(posterior.chosen, posterior.members[0].score, posterior, time)
    chosen = replace(chosen, alternatives=_alternatives(posterior))
    free, experiment = posterior.free, posterior.free.problem.experiment
    warnings = dict(chosen.warnings)

    def advice() -> str:
        start = zip(chosen.model.states, suggest_start(chosen, experiment, None), strict=True)
        place = ", ".join(f"{state} = {value:.3g}" for state, value in start)
        return f"One more run would tell most if it started at {place}."

    unaided = knowledge == Knowledge(degree=knowledge.degree, terms=knowledge.terms)
    flawed = chosen.skill < 0.9 and (free.correlation > 1 or free.loose.any())
    if unaided and flawed and (hint := _second_order(chosen, experiment)):
        kind = "no-forecast-skill" if "no-forecast-skill" in warnings else "poor-fit"
        warnings[kind] = f"{warnings.get(kind, '')} {hint}".strip()
    first = {
        "not-identifiable": not_identifiable(posterior, advice),
        "not-conserved": not_conserved(free),
    }
    warnings = {kind: text for kind, text in first.items() if text} | warnings
    # A rival's flaw is its terms, so no other cause is sought for it.
    rivals = tuple(_describe(fit, score, posterior, None) for fit, score in posterior.rivals)
    return Finding(replace(chosen, warnings=warnings), rivals)


def suggest_start(
    chosen: Explanation, experiment: Experiment, bounds: np.ndarray | None
) -> np.ndarray:
    """`next_start` for a repeat of the longest run, by default from near the data."""
    if bounds is None:
        bounds = np.array([nearby(column) for column in np.concatenate(chosen.states).T])
    run = max(experiment.runs, key=lambda run: len(run.ts))
    return next_start(chosen.models, run, bounds, (chosen.noise, chosen.relative_noise))


def _describe(fit: Fit, score: float, posterior: Posterior, time: str | None) -> Explanation:
    problem, horizon = fit.problem, swing(fit.problem)
    model, keys = as_equations(problem, fit.values)
    forecasts, size, dim = forecast(fit, horizon), len(keys), len(model.states)
    error, warnings = forecasts.error(horizon), {}
    if cause := Checks().poor_fit(fit, error, time):
        warnings["poor-fit"] = cause
    if forecasts.diverged or 1 - error < LEAST_SKILL:
        how = "diverge" if forecasts.diverged else f"reach only R² = {1 - error:.2f}"
        warnings["no-forecast-skill"] = (
            f"Forecasts {float(f'{horizon:.3g}'):g} ahead {how}, so do not rely on these "
            "equations. The record may be mostly noise, or driven by something that was not "
            "measured."
        )
    covariance = fit.estimate.covariance * fit.correlation
    # The filter's mean holds minus the last state's sensitivity to each parameter.
    filtered = fit.estimate.filtered
    mapping = np.vstack([-filtered.mean[:dim, :-1], np.eye(size, len(covariance))])
    end = mapping @ covariance @ mapping.T
    end[:dim, :dim] += filtered.covariance[:dim, :dim]
    sampled, by_run = problem.padded.sampled, problem.experiment.by_run
    # The fit lets noise take a level below zero, but no simulation could start there.
    xs = fit.point.xs[sampled, :dim]
    xs = np.where(under_roots(problem.space.states, [*model.expressions]), np.maximum(xs, 0), xs)
    named = {constant.name for constant in fit.constants}
    lossy = [isinstance(key, Term) and key.direction.one_sided for key in keys]
    outliers = (np.argwhere(flags).tolist() for flags in by_run(fit.outlying[sampled]))
    return Explanation(
        model=model,
        covariance=covariance[:size, :size],
        confidence=_confidence(fit, keys, posterior),
        named=tuple(name for name in model.names if name in named),
        dissipative=tuple(itertools.compress(model.names, lossy)),
        states=tuple(by_run(xs)),
        state_errors=tuple(by_run(np.sqrt(fit.estimate.smoothed.variance[sampled, :dim]))),
        end_covariance=end,
        skill=1 - error,
        horizon=horizon,
        score=score,
        size=size,
        warnings=warnings,
        outliers=tuple((run, row, x) for run, places in enumerate(outliers) for row, x in places),
        discovered=model.invariants[len(posterior.free.problem.space.invariants) :],
        **_noise(fit),
    )


def _confidence(fit: Fit, keys: list[Term | sympy.Symbol], posterior: Posterior) -> np.ndarray:
    """For each parameter, the probability of its term."""
    if fit is posterior.chosen and fit is not posterior.free:
        # Under an invariant the coefficients that remain are constants, under their old names.
        model, own = as_equations(posterior.free.problem, posterior.free.values)
        keys = [dict(zip(model.names, own, strict=True))[str(key)] for key in keys]
    return np.array([posterior.probability(key) if isinstance(key, Term) else 1.0 for key in keys])


def _noise(fit: Fit) -> dict:
    """The noise levels of the model's states, and a sentence for each thing that is not plain."""
    problem, noise, dim = fit.problem, fit.point.noise, len(fit.problem.space.states)
    names, seen, notes = problem.experiment.states, problem.counts > 0, []
    relative = np.zeros(dim) if noise.relative is None else noise.relative

    def note(sentence: str, values: np.ndarray | None) -> None:
        if values is not None:
            shown = itertools.compress(zip(names, values, strict=False), seen)
            notes.append(f"{sentence}: {', '.join(f'{x} {v:.2g}' for x, v in shown if v)}.")

    # What has no figure of its own is given at its mean size.
    fixed, process = noise.measurement**2, noise.process[:dim] ** 2
    if noise.counting is not None or noise.jitter is not None:
        rest = fit.estimate.usual_variance - (relative * fit.estimate.smoothed.readings) ** 2
        total = (rest * problem.padded.observed).sum(0)
        fixed = np.maximum(total / np.maximum(problem.counts, 1), fixed)
    if noise.relative_process is not None:
        process += (noise.relative_process[:dim] * fit.xs[:, :dim]).mean(0) ** 2
    note("The noise is that of counts, per root of the signal", noise.counting)
    note("The sample times seem to jitter, by", noise.jitter)
    wide = 0 if noise.tails is None else noise.tails[1:].sum()
    if wide * problem.rows > 3 + 1.5 * fit.outlying.sum():
        notes.append(f"The noise has heavy tails: {100 * wide:.0f} % of the errors are far wider.")
    note("The process noise grows as a share of the state", noise.relative_process)
    for name, column in zip(names, problem.columns, strict=True):
        limits = filter(np.isfinite, column.limits)
        notes += [f"The sensor of {name} clips at {limit:.6g}." for limit in limits]
    if sensor := problem.sensor:
        values = np.zeros(dim)
        values[[*sensor.constants]] = [fit.values[c.symbol] for c in sensor.constants.values()]
        if sensor.kind == "colour":
            fixed[seen] += noise.process[dim:] ** 2 / (2 * values[seen])
        note(_SENSORS[sensor.kind], values if sensor.kind == "drift" else 1 / values)
    unseen = np.where(seen, 1, np.nan)
    levels = dict(noise=np.sqrt(fixed) * unseen, relative_noise=relative * unseen)
    return levels | dict(process_noise=np.sqrt(process), notes=tuple(notes))


def _alternatives(posterior: Posterior) -> tuple[Alternative, ...]:
    """A sample of the other members, and one of the first member with a remainder."""
    first, *others = posterior.members
    completed = [first._replace(values=v, covariance=c) for _, v, c, _ in posterior.remainders]
    # Its remainders stand for those that any member may have.
    odds = np.array([each.odds for each in posterior.remainders])
    shares = odds / (1 + odds.sum())
    plain = _sample(others, posterior.weights[1:] * (1 - shares.sum()))
    return (*plain, *_sample(completed, shares))


def _sample(members: list[Member], weights: np.ndarray) -> Iterator[Alternative]:
    """A systematic sample of the members, which together keep their probability."""
    if (total := weights.sum()) < 2e-3:
        return
    count = min(_ALTERNATIVES, int(np.ceil(100 * total)))
    picks = np.searchsorted(np.cumsum(weights), (np.arange(count) + 0.5) / count * total)
    for index, many in zip(*np.unique(picks, return_counts=True), strict=True):
        _, problem, values, covariance = members[index]
        model, keys = as_equations(problem, values)
        order = [*map(list(values).index, keys)]
        yield Alternative(float(many * total / count), model, covariance[np.ix_(order, order)])


def _second_order(chosen: Explanation, experiment: Experiment) -> str | None:
    """Advice, if the columns forecast far better when they are taken as positions."""
    if experiment.velocities or len(experiment.states) > 2:
        return None
    velocities = {name: f"{name} per unit time" for name in experiment.states}
    record = experiment.trajectory
    xs = np.hstack([record.xs, np.nan * record.xs])
    record = record.replace(xs=xs, mask=np.isfinite(xs))
    second = Experiment(record, (*velocities, *velocities.values()), experiment.inputs, velocities)
    fit = first_descent(second, Knowledge(degree=3 if len(velocities) == 1 else 1))
    skill = 1 - forecast(fit, chosen.horizon).error(chosen.horizon)
    if not (skill > 0.7 and 1 - skill < (1 - chosen.skill) / 3):
        return None
    return (
        f"A second-order model forecasts at R² = {skill:.3f}: if these are positions, give order=2."
    )
