"""From an experiment to a finding."""

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from threadpoolctl import ThreadpoolController

from ..numerics.errors import DataError
from . import diagnosis
from .admission import check_count, into_domain
from .choice import polished
from .conserving import Named, as_equations, with_invariants
from .descent import Search
from .experiment import Experiment, Knowledge, Run
from .finding import Explanation, Finding
from .first_guess import first_guess
from .fitting import Fit, settle
from .forecasting import forecast, period
from .growth import first_functions, grow
from .guessing import fit_known_form, guess_unknowns
from .record import Samples
from .structure import structure_of

Progress = Callable[[str], None]
_threads = functools.cache(ThreadpoolController)


def explain(
    experiment: Experiment, knowledge: Knowledge, *, seed: int = 0, progress: Progress | None = None
) -> Finding:
    """The best model of the experiment that agrees with `knowledge`, and its rivals. Needs float64."""
    progress = progress or (lambda _: None)
    # Threads slow small factorisations badly on a busy machine. Trial models may overflow.
    with _threads().limit(limits=1), np.errstate(all="ignore"):
        search = run_search(experiment, knowledge, seed, progress)
        progress("comparing forecasts")
        fits = search.finish()
        chosen = _describe(search, fits[0], knowledge, final=True)
        rivals = [_describe(search, fit, knowledge, final=False) for fit in fits[1:]]
        if chosen.skill < 0.9 and knowledge == Knowledge(degree=knowledge.degree, terms=knowledge.terms):
            chosen = _suggest_second_order(chosen, experiment, progress)
    LAST[:] = [fits[0]]
    return Finding(chosen, tuple(rivals))

LAST=[]

def run_search(
    experiment: Experiment, knowledge: Knowledge, seed: int, progress: Progress, screen: bool = True
) -> Search:
    """Fit what is known, and search for the rest."""
    progress("estimating the noise")
    structure, samples = structure_of(experiment, knowledge), Samples.of(experiment, knowledge.start)
    check_count(samples, structure)
    if structure.directions:
        first_functions(structure, knowledge)
    place = experiment.states.index
    velocities = {place(position): place(velocity) for position, velocity in experiment.velocities.items()}
    record, xs, noise = first_guess(samples, velocities)
    seen = samples.measured.any(0)
    seen[[velocity for position, velocity in velocities.items() if seen[position]]] = True
    record, xs, noise = guess_unknowns(structure, record, xs, noise, np.flatnonzero(~seen).tolist(), knowledge)
    xs = into_domain(structure, knowledge, record, xs, noise)
    if any(entry.has(*structure.constants) for _, entry in structure.offset) or not structure.directions:
        progress("fitting the known form")
        fit, *starts = fit_known_form(structure, record, xs, noise, knowledge, seed)
        search = Search(fit, starts)
        search.offer(fit)
    else:
        # One step fills in the fit; the search starts from the first guess all the same.
        fit = settle(structure, record, {}, xs, noise, iterations=1)
        search = Search(replace(fit, estimate=fit.estimate._replace(xs=record.pad(xs), noise=noise)))
    if np.isfinite(fit.deviance):
        if structure.directions:
            grow(search, knowledge, progress, screen)
        else:
            search.descend(lambda _: ())
    if not search.fits:
        raise DataError(
            "the equations are not finite along the data at any guess that was tried; check them, "
            "or give guesses or bounds in constants= and known first values in start="
        )
    return search


def _describe(search: Search, fit: Fit, knowledge: Knowledge, final: bool) -> Explanation:
    """The fit as a user meets it. Only the `final` one is searched for invariants."""
    structure, horizon = fit.structure, period(fit.record)
    surveys = [s for s in search.surveys if s.fit is fit and s.noise is None]
    named = free = as_equations(polished(fit, starts=search.starts) if final or search.best.imperfect else fit)
    forecasts = forecast(free.fit, horizon)
    error = forecasts.error(horizon)
    user_names = {structure.constants[symbol].name or "" for symbol in fit.constants} & {*free.model.names}
    # Identifiability is judged before any constraint hides the lack of it.
    warnings = {
        "not-identifiable": diagnosis.not_identifiable(free, surveys, user_names),
        "not-conserved": diagnosis.not_conserved(free, len(knowledge.invariants)),
        "poor-fit": diagnosis.poor_fit(fit, error),
    }
    if forecasts.diverged or 1 - error < diagnosis.LEAST_SKILL:
        how = "diverge" if forecasts.diverged else f"reach only R² = {1 - error:.2f}"
        warnings["no-forecast-skill"] = (
            f"Forecasts {horizon:.3g} ahead {how}, so do not rely on these equations. The record may "
            "be mostly noise, or driven by something that was not measured."
        )
    elif final and fit.size and structure.decreasing is None and len(structure.states) > 1:
        named = with_invariants(free, user_names)
    sure = dict(zip(free.model.names, diagnosis.confidence(fit, surveys), strict=True))
    damping = [name for name, term in zip(free.model.names, fit.terms, strict=False) if term.direction.damping]
    return Explanation(
        model=named.model,
        covariance=named.covariance * fit.correlation,
        confidence=np.array([sure[name] for name in named.model.names]),
        named=tuple(name for name in named.model.names if name in user_names),
        dissipative=tuple(damping),
        skill=1 - error,
        horizon=horizon,
        score=fit.deviance + fit.price,
        size=fit.size,
        warnings={kind: text for kind, text in warnings.items() if text},
        discovered=named.discovered,
        **_estimates(named, fit.correlation),
    )


def _estimates(named: Named, redundancy: float) -> dict:
    """The noise levels, states and outliers of a fit, by run."""
    fit, record = named.fit, named.fit.record
    nodes, firsts = record.at_samples, np.flatnonzero(record.samples.first)
    fixed, growing, process = np.asarray(fit.estimate.noise)
    # A part that no measurement could show is reported as absent.
    spread = growing * (record.magnitude.max(0) - record.magnitude.min(0))
    slight = spread < (fixed + growing * record.sizes.magnitude) * 10 / np.sqrt(record.sizes.counts + 1)
    fixed, growing = fixed + slight * growing * record.sizes.magnitude, growing * ~slight
    unseen = np.where(record.sizes.counts > 0, 1, np.nan)
    covariance, (last, mean) = named.covariance * redundancy, fit.end
    # The filter's mean holds minus the last state's sensitivity to each parameter.
    mapping = np.vstack([-mean[:, named.order], np.eye(len(named.order))])
    end = mapping @ covariance @ mapping.T
    end[: len(last), : len(last)] += last
    runs = record.samples.run
    return dict(
        noise=np.sqrt(fixed) * unseen,
        relative_noise=np.sqrt(growing) * unseen,
        process_noise=np.sqrt(process) * np.isin(np.arange(len(process)), [*fit.loose_states]),
        states=tuple(np.split(fit.xs[nodes], firsts[1:])),
        state_errors=tuple(np.split(np.sqrt(np.asarray(fit.corrected.variance)[nodes]), firsts[1:])),
        end_covariance=end,
        outliers=tuple((int(runs[i]), int(i - firsts[runs[i]]), int(j)) for i, j in np.argwhere(record.excluded)),
    )


def _suggest_second_order(chosen: Explanation, experiment: Experiment, progress: Progress) -> Explanation:
    """Add to the warnings if the columns, taken as positions, forecast far better."""
    if experiment.velocities or len(experiment.states) > 2:
        return chosen
    progress("trying a second-order model")
    velocities = {name: f"{name} per unit time" for name in experiment.states}
    runs = tuple(Run(run.ts, np.hstack([run.xs, np.nan * run.xs]), run.us) for run in experiment.runs)
    second = replace(experiment, runs=runs, states=(*velocities, *velocities.values()), velocities=velocities)
    fit = run_search(second, Knowledge(degree=3 if len(velocities) == 1 else 1), 0, lambda _: None).best
    skill = 1 - forecast(fit, period(fit.record)).error(chosen.horizon)
    if not (skill > 0.7 and 1 - skill < (1 - chosen.skill) / 3):
        return chosen
    kind = "no-forecast-skill" if "no-forecast-skill" in chosen.warnings else "poor-fit"
    advice = f"A second-order model forecasts at R² = {skill:.3f}: if these are positions, give order=2."
    return replace(chosen, warnings=chosen.warnings | {kind: f"{chosen.warnings.get(kind, '')} {advice}".strip()})
