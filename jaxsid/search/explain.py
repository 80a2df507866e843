"""From an experiment to a finding."""

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from threadpoolctl import ThreadpoolController

from ..numerics.errors import DataError
from .admission import check_count, into_domain
from .descent import Search
from .description import describe
from .experiment import Experiment, Knowledge, Run
from .finding import Explanation, Finding
from .first_guess import first_guess
from .fitting import settle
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
        chosen = describe(search, fits[0], knowledge, final=True)
        rivals = [describe(search, fit, knowledge, final=False) for fit in fits[1:]]
        if chosen.skill < 0.9 and knowledge == Knowledge(
            degree=knowledge.degree, terms=knowledge.terms
        ):
            chosen = _suggest_second_order(chosen, experiment, progress)
    return Finding(chosen, tuple(rivals))


def run_search(
    experiment: Experiment, knowledge: Knowledge, seed: int, progress: Progress, screen: bool = True
) -> Search:
    """Fit what is known, and search for the rest."""
    progress("estimating the noise")
    structure, samples = (
        structure_of(experiment, knowledge),
        Samples.of(experiment, knowledge.start),
    )
    check_count(samples, structure)
    if structure.directions:
        first_functions(structure, knowledge)
    place = experiment.states.index
    velocities = {
        place(position): place(velocity) for position, velocity in experiment.velocities.items()
    }
    record, xs, noise = first_guess(samples, velocities)
    seen = samples.measured.any(0)
    seen[[velocity for position, velocity in velocities.items() if seen[position]]] = True
    record, xs, noise = guess_unknowns(
        structure, record, xs, noise, np.flatnonzero(~seen).tolist(), knowledge
    )
    xs = into_domain(structure, knowledge, record, xs, noise)
    if (
        any(entry.has(*structure.constants) for _, entry in structure.offset)
        or not structure.directions
    ):
        progress("fitting the known form")
        fit, *starts = fit_known_form(structure, record, xs, noise, knowledge, seed)
        search = Search(fit, starts)
        search.offer(fit)
    else:
        # One step fills in the fit; the search starts from the first guess all the same.
        fit = settle(structure, record, {}, xs, noise, iterations=1)
        search = Search(
            replace(
                fit,
                estimate=fit.estimate._replace(
                    xs=record.pad(xs), noise=noise, hindsight=0 * fit.estimate.xs
                ),
            )
        )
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


def _suggest_second_order(
    chosen: Explanation, experiment: Experiment, progress: Progress
) -> Explanation:
    """Add to the warnings if the columns, taken as positions, forecast far better."""
    if experiment.velocities or len(experiment.states) > 2:
        return chosen
    progress("trying a second-order model")
    velocities = {name: f"{name} per unit time" for name in experiment.states}
    runs = tuple(
        Run(run.ts, np.hstack([run.xs, np.nan * run.xs]), run.us) for run in experiment.runs
    )
    second = replace(
        experiment, runs=runs, states=(*velocities, *velocities.values()), velocities=velocities
    )
    fit = run_search(
        second, Knowledge(degree=3 if len(velocities) == 1 else 1), 0, lambda _: None
    ).best
    skill = 1 - forecast(fit, period(fit.record)).error(chosen.horizon)
    if not (skill > 0.7 and 1 - skill < (1 - chosen.skill) / 3):
        return chosen
    kind = "no-forecast-skill" if "no-forecast-skill" in chosen.warnings else "poor-fit"
    advice = (
        f"A second-order model forecasts at R² = {skill:.3f}: if these are positions, give order=2."
    )
    return replace(
        chosen,
        warnings=chosen.warnings | {kind: f"{chosen.warnings.get(kind, '')} {advice}".strip()},
    )
