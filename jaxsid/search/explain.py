"""From an experiment to a finding."""

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from threadpoolctl import ThreadpoolController

from ..numerics.errors import DataError
from .admission import check_count, into_domain
from .candidates import in_blocks, usable
from .descent import Search
from .description import describe
from .excerpt import excerpt
from .experiment import Experiment, Knowledge, Run
from .finding import Explanation, Finding
from .first_guess import first_guess
from .fitting import Fit, refit, settle
from .forecasting import forecast, period
from .growth import first_functions, grow
from .guessing import fit_known_form, guess_unknowns
from .record import Record, Samples
from .structure import Structure, structure_of
from .verdict import choose, rivals

Progress = Callable[[str], None]
_threads = functools.cache(ThreadpoolController)


def explain(
    experiment: Experiment, knowledge: Knowledge, *, seed: int = 0, progress: Progress | None = None
) -> Finding:
    """The best model that agrees with `knowledge`, and its rivals. Needs float64."""
    progress = progress or (lambda _: None)
    # Threads slow small factorisations badly on a busy machine. Trial models may overflow.
    with _threads().limit(limits=1), np.errstate(all="ignore"):
        search = run_search(experiment, knowledge, seed, progress)
        progress("comparing forecasts")
        fit, compared = choose(search)
        chosen = describe(search, fit, knowledge, final=True)
        others = [
            describe(search, f, knowledge, final=False) for f in rivals(search, fit, compared)
        ]
        unaided = knowledge == Knowledge(degree=knowledge.degree, terms=knowledge.terms)
        if chosen.skill < 0.9 and unaided and fit.imperfect:
            chosen = _suggest_second_order(chosen, experiment, progress)
    return Finding(chosen, tuple(others))


def run_search(
    experiment: Experiment, knowledge: Knowledge, seed: int, progress: Progress, screen: bool = True
) -> Search:
    """Fit what is known, and search for the rest: in a long record, on an excerpt first."""
    progress("estimating the noise")
    structure = structure_of(experiment, knowledge)
    samples = Samples.of(experiment, knowledge.start)
    check_count(samples, structure)
    base = first_functions(structure, knowledge) if structure.directions else []
    place = experiment.states.index
    velocities = {place(x): place(velocity) for x, velocity in experiment.velocities.items()}
    whole = _prepared(structure, samples, velocities, knowledge)
    part = excerpt(whole[0])
    start = whole if part is None else _prepared(structure, part, velocities, knowledge)
    search = _begin(structure, *start, knowledge, seed, progress)
    if structure.directions:
        grow(search, base, knowledge, progress, screen)
    else:
        search.descend(lambda _: ())
    if part is not None:
        progress("fitting the whole record")
        found, (record, xs, noise) = choose(search)[0], whole
        # The excerpt has shown the noise, but raw states must first be smoothed under more of it.
        loose = np.maximum(found.estimate.noise, noise * [[0], [0], [1e-2]])
        rough = _finite(settle(structure, record, found.values, xs, loose, iterations=2))
        fit = refit(
            rough, {t: rough.values[t] for t in rough.terms}, np.asarray(found.estimate.noise)
        )
        search = Search(
            fit := min(
                _finite(rough), fit, key=lambda each: np.nan_to_num(each.deviance, nan=np.inf)
            )
        )
        search.offer(fit)
        search.budget = found.size if found.imperfect else np.inf
        search.descend(lambda fit: in_blocks(fit, usable(base, fit), {}), thorough=False)
    return search


def _prepared(
    structure: Structure, samples: Samples, velocities: dict[int, int], knowledge: Knowledge
) -> tuple[Record, np.ndarray, np.ndarray]:
    """The record, with first states and noise levels. Constants in `structure` get guesses."""
    seen = samples.measured.sum(0) > 0
    seen[[velocity for position, velocity in velocities.items() if seen[position]]] = True
    hidden = np.flatnonzero(~seen).tolist()
    record, xs, noise = guess_unknowns(
        structure, *first_guess(samples, velocities), hidden, knowledge
    )
    return record, into_domain(structure, knowledge, record, xs, noise), noise


def _begin(
    structure: Structure,
    record: Record,
    xs: np.ndarray,
    noise: np.ndarray,
    knowledge: Knowledge,
    seed: int,
    progress: Progress,
) -> Search:
    """A search that stands at the known part of the field."""
    if structure.directions and not any(e.has(*structure.constants) for _, e in structure.offset):
        # One step fills in the fit; the search starts from the first guess all the same.
        fit = _finite(settle(structure, record, {}, xs, noise, iterations=1))
        estimate = fit.estimate._replace(
            xs=record.pad(xs), noise=noise, hindsight=0 * fit.estimate.xs
        )
        return Search(replace(fit, estimate=estimate))
    progress("fitting the known form")
    fit, *starts = fit_known_form(structure, record, xs, noise, knowledge, seed)
    search = Search(_finite(fit), starts)
    search.offer(fit)
    return search


def _finite(fit: Fit) -> Fit:
    if not np.isfinite(fit.deviance):
        raise DataError(
            "the equations are not finite along the data at any guess that was tried; check them, "
            "or give guesses or bounds in constants= and known first values in start="
        )
    return fit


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
